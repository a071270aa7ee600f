"""Each remedy against its control, seed by seed."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flipscope.studies.spec import Outcome, Outcomes

from ..shared.boolean_runs import count
from ..shared.claims import Claim
from ..shared.estimates import Estimate, geometric
from . import claims
from .config import BASELINE, CONTROL, Config, arms, control_of, scale_arm, targets


@dataclass(frozen=True)
class Comparison:
    """A remedy and its control, on one function at one length."""

    control: Outcome
    remedy: Outcome

    @property
    def speed_up(self) -> Estimate:
        """It has no interval if neither arm ever learnt: the budget then hides any difference."""
        ratio = geometric(np.log(costs(self.control) / costs(self.remedy)))
        learnt = count([*self.control.values["runs"], *self.remedy.values["runs"]])
        return ratio if learnt else Estimate(ratio.value)


def costs(training: Outcome) -> NDArray[np.float64]:
    """The share of its budget that each seed used: all of it, unless it learnt the function.

    The arms' budgets are equal in FLOPs. An arm that failed at a shorter length has no runs.
    """
    if not training.values["runs"]:
        return np.ones(training["seeds"])
    steps = np.array([run["steps"] for run in training.values["runs"]])
    return steps / training.values["steps_allowed"]


def tested_length(control: Outcomes) -> int:
    """The longest length that at least half of the control's seeds learn, or else the shortest."""
    learnt = [o["bits"] for o in control if 2 * count(o.values["runs"]) >= o["seeds"]]
    return max(learnt, default=control[0]["bits"])


def comparisons(config: Config, trainings: Outcomes) -> dict[tuple[str, str], Comparison]:
    """By function and remedy."""
    found = {}
    for family, target in targets(config).items():
        for arm in arms(config, target.remedies):
            if arm not in (BASELINE, CONTROL):
                own = trainings.of(family=family)
                own = own.of(bits=tested_length(own.of(arm=control_of(arm))))
                found[family, arm] = Comparison(own.of(arm=control_of(arm))[0], own.of(arm=arm)[0])
    return found


def claimed(config: Config) -> Iterator[tuple[Claim, str, str]]:
    """Each claim about speed that these settings test, with its function and arm."""
    parity = "sparse-parity" if config.sparse_parity else "parity"
    least, most = min(config.scales, default=1), max(config.scales, default=1)
    candidates = [
        *([(claims.SMALLER, parity, scale_arm(least))] if least < 1 else []),
        *([(claims.LARGER, parity, scale_arm(most))] if most > 1 else []),
        (claims.EPS, parity, "ε = 0"),
        (claims.CURRICULUM, parity, "curriculum"),
        (claims.SCRATCHPAD, "parity", "scratchpad"),
        (claims.LOG_LENGTH, "first", "log-length"),
    ]
    for claim, family, arm in candidates:
        if arm in arms(config, targets(config)[family].remedies):
            yield claim, family, arm


def where_both_learnt(longer: Outcomes) -> dict[str, dict[int, list[float]]]:
    """By arm and length, the accuracies of the seeds that learnt FIRST in every arm."""
    seeds = zip(*(o.needs["rung"].values["runs"] for o in longer), strict=True)
    kept = [seed for seed, runs in enumerate(seeds) if count(runs) == len(runs)]
    return {
        o["arm"]: {
            int(n): [each[seed] for seed in kept] for n, each in o.values["accuracy"].items()
        }
        for o in longer
    }
