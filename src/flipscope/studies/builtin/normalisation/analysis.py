"""From the readings to paired ratios, and the share of a gap that a norm closes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
from scipy import stats

from flipscope.core import Floats
from flipscope.studies.builtin.shared.claims import Claim
from flipscope.studies.builtin.shared.estimates import (
    UNKNOWN,
    Estimate,
    geometric,
    grouped,
    proportion,
)
from flipscope.studies.spec import Outcome

from .changes import Change
from .config import Task, TextTask

_Key = TypeVar("_Key")
NOISE = Change(kind="noise")


class Condition(NamedTuple):
    """An architecture, and whether a norm follows the change to its token."""

    architecture: str
    normed: bool


AUTHORS_VIT = Condition("vit+norms", True)
AUTHORS_ENCODER, AUTHORS_LSTM = Condition("encoder", True), Condition("frozen-lstm", False)


@dataclass(frozen=True)
class Readings:
    """One task's `read` trials: for each arm, those of the seeds that every arm finished."""

    task: Task
    arms: Mapping[str, Sequence[Outcome]]

    @classmethod
    def of(cls, task: Task, outcomes: Sequence[Outcome]) -> "Readings":
        by_arm = grouped(outcomes, lambda outcome: outcome["arm"])
        by_seed = grouped(outcomes, lambda outcome: outcome["seed"])
        whole = {seed for seed, own in by_seed.items() if len(own) == len(by_arm)}
        kept = {arm: [o for o in own if o["seed"] in whole] for arm, own in by_arm.items()}
        return cls(task, {arm: own for arm, own in kept.items() if own})

    @property
    def is_text(self) -> bool:
        return isinstance(self.task, TextTask)

    @property
    def seeds(self) -> int:
        return min(map(len, self.arms.values()), default=0)

    def trained(self, arm: str, name: str) -> list[float]:
        return [outcome.needs["run"].values[name] for outcome in self.arms[arm]]

    def beats_the_commonest(self, arm: str) -> bool:
        """Whether the interval of its mean held-out accuracy lies above the commonest label's."""
        size = int(self.trained(arm, "test_examples")[0])
        right = round(float(np.mean(self.trained(arm, "test_accuracy"))) * size)
        return proportion(right, size).side(self.trained(arm, "commonest_label")[0]) == 1

    def arm(self, condition: Condition) -> str:
        """A text model serves with and without the norm. An image model is trained with it."""
        name, normed = condition
        return f"{name}+norm" if normed and not self.is_text and "+" not in name else name

    def conditions(self) -> list[Condition]:
        """All that were read, each architecture's normed one first."""
        if self.is_text:
            return [Condition(arm, normed) for arm in self.arms for normed in (True, False)]
        return [Condition(arm.removesuffix("+norm"), "+" in arm) for arm in self.arms]

    def logs(self, condition: Condition, change: Change = NOISE) -> Floats | None:
        """Each seed's log sensitivity, if it was read. No flip at all counts as half of one."""
        if self.is_text and condition.normed and change.kind == "noise":
            change = change.model_copy(update={"kind": "normed"})
        own = self.arms.get(self.arm(condition))
        if not own or change not in own[0]["changes"]:
            return None
        found = [o.values["readings"][o["changes"].index(change)] for o in own]
        return np.log([each["sensitivity"] or 0.5 / each["draws"] for each in found])

    def sensitivity(self, condition: Condition, change: Change = NOISE) -> Estimate:
        logs = self.logs(condition, change)
        return UNKNOWN if logs is None else geometric(logs).cut(0, 1)

    def ranked(self, condition: Condition) -> bool:
        return self.arm(condition) in self.arms and self.beats_the_commonest(self.arm(condition))

    def gaps(
        self, rivals: Sequence[Condition], base: Condition, change: Change = NOISE
    ) -> Floats | None:
        """Each seed's log of (the rivals' geometric mean ÷ `base`), if all of them are ranked."""
        logs = [self.logs(each, change) for each in (base, *rivals) if self.ranked(each)]
        known = [each for each in logs if each is not None]
        if not rivals or len(known) <= len(rivals):
            return None
        return np.mean(known[1:], axis=0) - known[0]

    def ratio(
        self, rivals: Sequence[Condition], base: Condition, change: Change = NOISE
    ) -> Estimate:
        gaps = self.gaps(rivals, base, change)
        return UNKNOWN if gaps is None else geometric(gaps)

    def closed(self, architectures: Sequence[str], base: Condition) -> Estimate:
        """The share of those architectures' log gap to `base` that giving them the norm closes."""
        before, after = (
            self.gaps(conditions(architectures, normed), base) for normed in (False, True)
        )
        return UNKNOWN if before is None or after is None else share(before - after, before)

    def rivals(self) -> list[str]:
        """The ranked architectures without attention."""
        names = ("frozen-lstm", "lstm", "bag") if self.is_text else ("cnn", "convmixer", "mlp")
        return [name for name in names if self.ranked(Condition(name, False))]

    @property
    def transformer(self) -> Condition:
        """As the authors have it."""
        return AUTHORS_ENCODER if self.is_text else AUTHORS_VIT


def conditions(architectures: Sequence[str], normed: bool) -> list[Condition]:
    return [Condition(name, normed) for name in architectures]


def share(part: Floats, whole: Floats) -> Estimate:
    """mean(part) ÷ mean(whole) over paired runs, with Fieller's 95% interval.

    That is every r at which Student's test accepts mean(part - r·whole) = 0. There is a share only
    of a gap that is surely positive, which is also when that set is bounded.
    """
    runs, a, b = len(whole), float(np.mean(part)), float(np.mean(whole))
    if runs < 2:
        return Estimate(a / b) if b > 0 else UNKNOWN
    (aa, ab), (_, bb) = np.cov(part, whole) * stats.t.ppf(0.975, runs - 1) ** 2 / runs
    if b <= math.sqrt(bb):
        return UNKNOWN
    centre = (a * b - ab) / (b * b - bb)
    half = math.sqrt(max(centre**2 - (a * a - aa) / (b * b - bb), 0))
    return Estimate(a / b, (centre - half, centre + half))


def weakest(claim: Claim, estimates: Mapping[_Key, Estimate]) -> _Key:
    """The comparison that settles a claim about all of them: the lowest of the worst verdict."""
    order = ("contradicted", "undecided", "reproduced")

    def strength(key: _Key) -> tuple[int, float]:
        estimate = estimates[key]
        value = math.inf if estimate is UNKNOWN else estimate.value
        return order.index(claim.verdict(estimate)), value

    return min(estimates, key=strength)
