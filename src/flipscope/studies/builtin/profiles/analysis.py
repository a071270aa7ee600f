"""Each function's volume and training steps, and their correlations within matched sets."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats

from flipscope.studies.spec import Outcomes

from ..shared.correlations import rank_correlation
from ..shared.estimates import UNKNOWN, Estimate, across, grouped
from ..volume.trials import measure_volume
from .functions import Function
from .trials import fit

Case = dict[str, Any]


def cases_of(outcomes: Outcomes, most_steps: int) -> list[Case]:
    """One for each function. A run that never got every string right counts as `most_steps`."""
    runs = [outcome.values["steps"] for outcome in outcomes.of(fit)]
    logs = np.log10([[most_steps if n is None else max(n, 1) for n in own] for own in runs])
    # All functions share their seeds, so a seed's overall speed is no error in comparing them.
    paired = logs - logs.mean(axis=0) + logs.mean()
    cases = []
    for volume, steps, own in zip(outcomes.of(measure_volume), runs, paired, strict=True):
        mean, repeats = across(own), [run for run in volume.values["repeats"] if run is not None]
        cases.append(
            {name: volume[name] for name in Function._fields}
            | {name: value for name, value in volume.values.items() if name != "repeats"}
            | {"log10_steps": mean.value, "steps_interval": mean.interval}
            | {"log10_steps_error": _error(own), "log10_volume_error": _error(repeats)}
            | {"unfinished": steps.count(None)}
        )
    return cases


def _error(values: Sequence[float]) -> float:
    return float(stats.sem(values)) if len(values) > 1 else 0.0


def set_of(case: Case) -> tuple[int, float]:
    return case["minority"], case["average_sensitivity"]


def within_sets(cases: Sequence[Case], x: str, y: str, given: Sequence[str] = ()) -> Estimate:
    """The rank correlation of two fields, with the set and the fields in `given` held fixed.

    Its interval covers those found with every unconverged volume at its lowest, and at its highest.
    """
    sets = list(grouped(cases, set_of))[1:]
    indicators = [[set_of(case) == each for case in cases] for each in sets]
    value, *extremes = (
        rank_correlation(first, second, [*indicators, *controls])
        for end in (None, 0, 1)
        for first, second, *controls in [[_column(cases, name, end) for name in (x, y, *given)]]
    )
    intervals = [estimate.interval for estimate in (value, *extremes) if estimate.interval]
    if len(intervals) < 3:
        return UNKNOWN
    lows, highs = zip(*intervals, strict=True)
    return Estimate(value.value, (min(lows), max(highs)))


def overall(cases: Sequence[Case], x: str, y: str, given: Sequence[str] = ()) -> Estimate:
    first, second, *controls = (_column(cases, name, None) for name in (x, y, *given))
    return rank_correlation(first, second, controls)


def _column(cases: Sequence[Case], name: str, end: int | None) -> list[float]:
    """With `end`, unconverged volumes take that end of their interval. A stall has no limits."""

    def volume(case: Case) -> float:
        if case["status"] == "stalled":
            return 0.0 if end else -1000.0
        return case[name] if end is None or case["status"] == "converged" else case["interval"][end]

    return [volume(case) if name == "log10_volume" else case[name] for case in cases]


def centred(cases: Sequence[Case], name: str) -> list[float]:
    """Each case's value less the mean of its set."""
    sets = grouped(cases, set_of)
    return [case[name] - np.mean([peer[name] for peer in sets[set_of(case)]]) for case in cases]


def slope(cases: Sequence[Case], x: str, y: str) -> Estimate:
    """The least-squares slope of `y` on `x`, with an intercept for each set."""
    across_x, across_y = np.array(centred(cases, x)), np.array(centred(cases, y))
    freedom, size = len(cases) - len(grouped(cases, set_of)) - 1, across_x @ across_x
    if freedom < 1 or size < 1e-12:
        return UNKNOWN
    value = float(across_x @ across_y / size)
    error = math.sqrt(np.square(across_y - value * across_x).sum() / freedom / size)
    half = float(stats.t.ppf(0.975, freedom)) * error
    return Estimate(value, (value - half, value + half))


def noise_share(cases: Sequence[Case], name: str) -> float:
    """The share of a field's variance within sets that its standard errors account for."""
    freedom = len(cases) - len(grouped(cases, set_of))
    variance = np.square(centred(cases, name)).sum() / max(freedom, 1)
    noise = np.mean([case[f"{name}_error"] ** 2 for case in cases])
    return float(min(1, noise / variance)) if variance else math.nan
