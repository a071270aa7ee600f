"""How often the runs side with the less sensitive rule, and their means."""

from collections.abc import Iterable, Sequence

import numpy as np

from flipscope.geometry import share_interval
from flipscope.studies.spec import Outcome

from ..shared.estimates import UNKNOWN, Estimate, across, grouped
from .tasks import less_sensitive


def share(values: Iterable[float]) -> Estimate:
    """The mean of independent shares. Its interval has a width even if they all agree."""
    shares = np.fromiter(values, float)
    return Estimate(float(shares.mean()), share_interval(shares)) if len(shares) else UNKNOWN


def siding(run: Outcome) -> float:
    """The share of shifted inputs on which the model answers as the less sensitive rule does."""
    shifted = run.values["shifted"]
    return shifted if less_sensitive(run["task"]) == "frequent" else 1 - shifted


def siding_by_seed(runs: Iterable[Outcome]) -> list[float]:
    """A seed's runs start from the same weights, so they count as one."""
    by_seed = grouped(runs, lambda run: run["seed"])
    return [float(np.mean([siding(run) for run in own])) for own in by_seed.values()]


def mean_of(runs: Sequence[Outcome], name: str) -> Estimate:
    values = [run.values[name] for run in runs]
    return across(values).cut(-1.0, 1.0) if name.startswith("alignment") else share(values)
