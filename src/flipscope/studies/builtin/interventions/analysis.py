"""Each intervention's effect, from models that share a seed."""

import math
from collections.abc import Sequence

import numpy as np

from ..shared.estimates import UNKNOWN, Estimate, across, geometric, grouped
from ..shared.readings import ACCURACIES, Row
from .claims import Contrast


def whole_seeds(rows: Sequence[Row], models_a_seed: int) -> list[Row]:
    """The rows of the seeds whose every model was trained, and beats the commonest answer."""
    seeds = grouped((row for row in rows if row["learnt"]), lambda row: row["seed"])
    return [row for own in seeds.values() if len(own) == models_a_seed for row in own]


def effect(rows: Sequence[Row], contrast: Contrast) -> Estimate:
    """A difference in points for an accuracy, and otherwise a ratio.

    A seed is one unit however many architectures `rows` has, since they share its batches.
    """
    in_points = contrast.measure in ACCURACIES
    changes = []
    for own in grouped(rows, lambda row: row["seed"]).values():
        new, old = (
            np.array([row[contrast.measure] for row in own if row["arm"] == arm])
            for arm in (contrast.arm, contrast.against)
        )
        if not in_points and not (new.all() and old.all()):
            return UNKNOWN
        change = new.mean() - old.mean() if in_points else np.log(new).mean() - np.log(old).mean()
        if math.isnan(change):
            return UNKNOWN
        changes.append(round(float(change), 9))  # Gains and losses can cancel exactly.
    return across(changes) if in_points else geometric(changes)


def level(rows: Sequence[Row], arm: str, measure: str) -> Estimate:
    """The mean of one architecture's `rows` in one arm."""
    return across(row[measure] for row in rows if row["arm"] == arm)
