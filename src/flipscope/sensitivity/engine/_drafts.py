"""What a draft is: a draw's margin, found approximately and for less than a pass."""

import abc
import math

import numpy as np

from flipscope.core import Floats, Indices
from flipscope.sensitivity.engine._gradients import Gradients
from flipscope.sensitivity.engine._scorer import Scorer
from flipscope.sensitivity.experiment import Block, Draws


class Drafter(abc.ABC):
    """Its costs are in passes. They follow from sizes, not timings, so that a seed repeats."""

    name: str
    shortcuts: frozenset[str]
    """Those that its own passes take."""
    cost: float
    """Of one draft."""
    setup: float
    """Of preparing an example."""
    visit = 0.0
    """Of coming back to a prepared example."""
    capacity: float = math.inf
    """How many examples can stay prepared."""
    rounds_only: bool
    """Whether its errors are rounding, which is much the same for large changes as for small."""
    pinned = False
    """Whether the user asked for it."""
    made = 0
    whole_pass: Scorer | None = None
    """What makes its drafts, if each is a whole pass. That can rank the cells too."""
    uses_gradients = False
    """Whether ranking an example by its gradient prepares it."""

    def ranked(self, block: Block, rows: Indices, found: Gradients) -> None:  # noqa: B027
        """Told of the gradients that ranking finds."""

    def __call__(self, block: Block, draws: Draws, *, keep: bool) -> Floats:
        """[2, draw]: the drafted margin, and the size of the changes that went into it.

        Both are NaN where the draft failed. The clean answers must be known. `keep` says that later
        calls may come back to these examples.
        """
        found = self._draft(block, draws, keep) if len(draws) else np.zeros((2, 0))
        self.made += len(draws)
        return np.where(np.isfinite(found).all(axis=0), found, np.nan)

    @abc.abstractmethod
    def _draft(self, block: Block, draws: Draws, keep: bool) -> Floats: ...
