"""When each run jumps, and how well its early readings rank those times."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from flipscope.core import generator
from flipscope.studies.spec import Outcomes

from ..shared.correlations import rank_correlation
from ..shared.estimates import UNKNOWN, Estimate, geometric
from .claims import RIVALS, SOONER
from .config import Recipe
from .trials import calibrate, train

Floats = NDArray[np.float64]
Run = Mapping[str, Any]
"""What `train` returned."""
SENSITIVITY = "sensitivity"
_RESAMPLES = 2000
_TAIL = 0.025


def jump_step(run: Run, threshold: float) -> float:
    """When held-out accuracy first reaches `threshold`, between two checks; ∞ if it never does.

    >>> jump_step({"step": [0, 20, 40, 60], "accuracy": [0.2, 0.25, 0.75, 0.4]}, 0.5)
    30.0
    """
    steps, accuracy = run["step"], run["accuracy"]
    index = next((i for i, share in enumerate(accuracy) if share >= threshold), None)
    if index is None:
        return math.inf
    around = slice(max(index - 1, 0), index + 1)
    return float(np.interp(threshold, accuracy[around], steps[around]))


@dataclass(frozen=True)
class Cohort:
    """The runs of one task, by seed."""

    task: str
    recipe: Recipe
    sigma: float
    runs: Mapping[int, Run]
    """Those that hadn't jumped by the early step."""
    too_soon: int
    """The number that had."""
    controls: Mapping[int, Run]

    @classmethod
    def of(cls, task: str, recipe: Recipe, outcomes: Outcomes) -> Self | None:
        """None if no run of the task has finished with its jump still to come."""
        every, controls = (
            {each["seed"]: each.values for each in outcomes.of(train, task=task, control=control)}
            for control in (False, True)
        )
        runs = {s: run for s, run in every.items() if jump_step(run, recipe.jump) > recipe.early}
        if not runs:
            return None
        sigma = outcomes.of(calibrate, task=task)[0].values["sigma"]
        return cls(task, recipe, sigma, runs, len(every) - len(runs), controls)

    @property
    def jumps(self) -> Floats:
        return np.array([jump_step(run, self.recipe.jump) for run in self.runs.values()])

    def level(self, name: str) -> Floats:
        return np.array([run["early"][name] for run in self.runs.values()], dtype=float)

    def correlation(self, name: str, given: Sequence[str] = ()) -> Estimate:
        """Positive if runs with a higher early reading jump sooner."""
        return rank_correlation(self.level(name), -self.jumps, [self.level(g) for g in given])

    def directed(self, name: str = SENSITIVITY, given: Sequence[str] = ()) -> Estimate:
        """Sensitivity's in the direction predicted, or a rival's in the direction that suits it."""
        found = self.correlation(name, given)
        backwards = SOONER[self.task] < 0 if name == SENSITIVITY else found.value < 0
        return _negated(found) if backwards else found

    def best_rival(self) -> str:
        return max(RIVALS, key=lambda name: np.nan_to_num(self.directed(name).value))

    def correlation_of_change(self, name: str) -> Estimate:
        """Like `correlation`, for the rise since the start, among the runs that were read then."""
        read = [run for run in self.runs.values() if "start" in run]
        rises = [run["early"][name] - run["start"][name] for run in read]
        return rank_correlation(rises, [-jump_step(run, self.recipe.jump) for run in read])

    def agreement(self) -> Estimate:
        """The rank correlation between sensitivity on the two halves of the examples."""
        return rank_correlation(*self.level("halves").T)

    def growths(self) -> Floats:
        """[pair, 2]: the log of sensitivity's growth since the start, in a run and its control.

        A pair with a reading of zero has no such ratio.
        """
        readings = np.array(
            [
                [[run[when][SENSITIVITY] for when in ("start", "early")] for run in pair]
                for pair in ((self.runs[s], c) for s, c in self.controls.items() if s in self.runs)
            ]
        ).reshape(-1, 2, 2)
        return np.diff(np.log(readings[(readings > 0).all(axis=(1, 2))]))[..., 0]

    def excess_growth(self) -> Estimate:
        return geometric(run - control for run, control in self.growths())


def _negated(found: Estimate) -> Estimate:
    ends = found.interval
    return found if ends is None else Estimate(-found.value, (-ends[1], -ends[0]))


def pooled(correlations: Sequence[Estimate]) -> Estimate:
    """The mean of independent correlations, on Fisher's scale."""
    if not correlations or any(each.interval is None for each in correlations):
        return UNKNOWN
    ends = np.arctanh(np.array([each.interval for each in correlations]))
    middle, half = float(ends.mean()), math.hypot(*np.diff(ends)[:, 0] / 2) / len(ends)
    return Estimate(middle, (middle - half, middle + half)).map(math.tanh)


def advantage(cohorts: Sequence[Cohort]) -> Estimate:
    """Sensitivity's directed correlation minus its best rival's, averaged over the cohorts.

    That is the least of many paired differences, one for each choice of rival and direction.
    Resampling the runs gives each its standard error. The least is above a value only if all are,
    so the lower end needs no allowance for their number (an intersection-union test). It is below
    a value if any is, so the upper end has Bonferroni's allowance.
    """
    if not cohorts or any(cohort.directed().interval is None for cohort in cohorts):
        return UNKNOWN
    choices = itertools.product(*map(_differences, cohorts))
    differences = np.array([np.mean(choice, axis=0) for choice in choices])
    found, error = differences[:, 0], differences[:, 1:].std(axis=1, ddof=1)
    student = stats.t(sum(len(cohort.runs) - 3 for cohort in cohorts))
    lower, upper = student.isf([_TAIL, _TAIL / len(found)])
    ends = (found - lower * error).min(), (found + upper * error).min()
    return Estimate(float(found.min()), (float(ends[0]), float(ends[1]))).cut(-2, 1)


def _differences(cohort: Cohort) -> Floats:
    """[rival and direction, sample]. The first sample is the runs themselves."""
    own = SOONER[cohort.task] * cohort.level(SENSITIVITY)
    columns = np.array([-cohort.jumps, own, *map(cohort.level, RIVALS)])
    count = len(own)
    drawn = generator(0, "resamples", cohort.task).integers(count, size=(_RESAMPLES, count))
    ranks = stats.rankdata(columns[:, np.vstack([np.arange(count), drawn])], axis=-1)
    # A column that doesn't vary has no correlation, and predicts nothing.
    ranks = np.nan_to_num(ranks - (count + 1) / 2)
    ranks /= np.maximum(np.linalg.norm(ranks, axis=-1, keepdims=True), 1e-12)
    correlations = (ranks[0] * ranks[1:]).sum(axis=-1)
    return correlations[0] - np.concatenate([correlations[1:], -correlations[1:]])
