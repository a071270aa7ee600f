"""The order of each kernel's spectrum, and the slack of the bounds."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flipscope.core import TAIL, mean_interval
from flipscope.studies.spec import Outcome, Verdict

from ..shared.estimates import Estimate, across, grouped
from ..shared.verdicts import above
from .config import RHOS

SHOWN = RHOS.index(0.9)
_FLOOR = 1e-30  # Relative to the largest eigenvalue, anything less is rounding error.

Runs = list[dict[str, Any]]
"""The values of one arm's trials, a seed each."""


def log_spectra(runs: Runs, kernel: str) -> NDArray[np.float64]:
    """(seed, degree): log₁₀ of μ_k / μ_0."""
    spectra = np.array([run[kernel]["by_degree"] for run in runs])
    return np.log10(np.maximum(spectra / spectra[:, :1], _FLOOR))


def log_steps(runs: Runs, kernel: str) -> NDArray[np.float64]:
    """(seed, k): log₁₀ of μ_k / μ_(k+2), which the ordering says is never negative."""
    logs = log_spectra(runs, kernel)
    return logs[:, :-2] - logs[:, 2:]


def from_logs(logs: Any) -> Estimate:
    """The geometric mean, and its interval, of values given as log₁₀."""
    return across(logs).map(lambda log: 10**log)


def least_ratio(steps: Iterable[NDArray[np.float64]]) -> Estimate:
    return min(map(from_logs, steps), key=lambda ratio: ratio.value)


def ordered_each(steps: Sequence[NDArray[np.float64]]) -> list[Verdict]:
    """Whether each ratio exceeds 1, by intervals that hold all together (Bonferroni)."""
    return [above(mean_interval(step, tail=TAIL / len(steps))) for step in steps]


def spectrum(runs: Runs, kernel: str) -> list[Estimate]:
    return [from_logs(logs) for logs in log_spectra(runs, kernel).T]


def misalignment(runs: Runs) -> list[Estimate]:
    return [across(each) for each in np.array([run["ntk"]["misalignment"] for run in runs]).T]


def values_by(outcomes: Iterable[Outcome], key: Callable[[Outcome], str]) -> dict[str, Runs]:
    return {name: [dict(o.values) for o in own] for name, own in grouped(outcomes, key).items()}


def distance(runs: Runs, kernel: str, key: str = "distance") -> Estimate:
    return across(run[kernel][key] for run in runs)


def slack_of(runs: Runs, bound: str) -> Estimate:
    return from_logs([np.log10(run[bound][SHOWN] / run["exact"][SHOWN]) for run in runs])
