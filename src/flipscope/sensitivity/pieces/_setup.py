"""What an engine settles as it starts. None of it changes afterwards."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from flipscope.sensitivity.experiment import Experiment
from flipscope.sensitivity.spec import DecisionSpec


class DraftCosts(NamedTuple):
    """In real passes."""

    draft: float
    setup: float
    """Of preparing an example."""
    visit: float = 0.0
    """Of coming back to a prepared example."""
    capacity: float = math.inf
    """How many examples can stay prepared."""


class Tuning(NamedTuple):
    """All that timing decided. A worker or a resumed run is given it, and times nothing."""

    shortcuts: tuple[str, ...]
    costs: tuple[DraftCosts, ...] = ()
    """Of each approximate shortcut. The last one makes the drafts."""


@dataclass(frozen=True, eq=False)
class Setup:
    experiment: Experiment
    decision: DecisionSpec
    class_names: Sequence[str] | None
    """What the model calls its answers."""
    outputs: int
    """The scores for one example."""
    dtype: torch.dtype | None
    """Of those scores; `None` for other answers."""
    device: torch.device
    stochastic: bool
    tuning: Tuning
    ranking_cost: float
    """The passes for an example's clean answer and its gradient."""
    cells: float
    """The mean number in the first examples."""
    batch: int
    """The rows in a usual batch."""
    window: int
    """The examples that fit in memory together."""
