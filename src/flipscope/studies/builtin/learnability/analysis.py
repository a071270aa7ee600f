"""What training found, and how long it took."""

import math
from collections.abc import Sequence
from statistics import mean, median_low
from typing import Any

import numpy as np

from flipscope.studies.spec import Outcomes

from ..shared.boolean_runs import RunsByLength, SeedRun, pooled
from ..shared.estimates import geometric, grouped

Tried = dict[str, RunsByLength]


def log_step_ratios(first: RunsByLength, second: RunsByLength) -> list[float]:
    """For each seed, the mean log of first ÷ second, over the lengths that both were tried at."""
    logs = [
        [math.log(a["steps"] / b["steps"]) for a, b in zip(first[n], second[n], strict=True)]
        for n in first.keys() & second.keys()
    ]
    return np.mean(logs, axis=0).tolist()


def failed_runs(tried: Tried) -> list[SeedRun]:
    return [run for each in tried.values() for run in pooled(each) if run["outcome"] == "failed"]


def relative_sensitivities(tried: Tried) -> list[float]:
    """For each seed that failed, the mean over its failures of the quantity in `claims.BIAS`."""
    ratios = [
        (seed, run["after"]["sensitivity"] / min(run["target"]["sensitivity"], 0.5))
        for lengths in tried.values()
        for runs in lengths.values()
        for seed, run in enumerate(runs)
        if run["outcome"] == "failed" and run["target"]["sensitivity"] > 0
    ]
    return [mean(r for _, r in own) for own in grouped(ratios, lambda pair: pair[0]).values()]


def typical(runs: Sequence[SeedRun], when: str, quantity: str) -> float | None:
    """The geometric mean of the positive values. An infinite blowup is recorded as `None`."""
    values = [run[when][quantity] for run in runs if run[when][quantity]]
    return geometric(np.log(values)).value if values else None


def volume_cases(estimates: Outcomes, trained_runs: Outcomes) -> list[dict[str, Any]]:
    """Each volume that has an estimate, largest first, with the steps of the runs towards it.

    `median` is `None` if most runs didn't get there.
    """
    steps = {(o["family"], o["bits"]): o.values["steps"] for o in trained_runs}
    found = []
    for o in estimates:
        if o.values["log10_volume"] is not None:
            runs = steps[o["family"], o["bits"]]
            middle = median_low(math.inf if step is None else step for step in runs)
            found.append(
                {"family": o["family"], "bits": o["bits"]}
                | {name: o.values[name] for name in ("log10_volume", "interval", "status")}
                | {"steps": runs, "median": None if middle == math.inf else middle}
            )
    return sorted(found, key=lambda case: -case["log10_volume"])
