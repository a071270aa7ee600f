"""What a draft is: a draw's margin, found approximately and for less than a pass."""

import abc
import math

import numpy as np

from flipscope.core import Floats
from flipscope.sensitivity.engine._scorer import Scorer
from flipscope.sensitivity.experiment import Block, Draws
from flipscope.sensitivity.pieces import DraftCosts


class Drafter(abc.ABC):
    shortcuts: frozenset[str]
    """Those that its own passes take."""
    costs: DraftCosts
    whole_pass: Scorer | None = None
    """What makes its drafts, if each is a whole pass. That can rank the cells too, and a later
    approximation builds on it."""

    def __call__(self, block: Block, draws: Draws, *, keep: bool) -> Floats:
        """[2, draw]: the drafted margin, and the size of the changes that went into it.

        Both are NaN where the draft failed. The clean answers must be known. `keep` says that later
        calls may come back to these examples.
        """
        found = self._draft(block, draws, keep)
        return np.where(np.isfinite(found).all(axis=0), found, np.nan)

    @abc.abstractmethod
    def _draft(self, block: Block, draws: Draws, keep: bool) -> Floats: ...


def as_timed(expected: float, timed: float) -> float:
    """A cost, moved by factors of three until it is within one such factor of its timing.

    Costs steer the draws. With such coarse steps, the noise in a timing seldom changes a result.
    Little is lost, since the best number of drafts goes as the square root of their cost.

    >>> as_timed(0.75, 0.3), as_timed(0.75, 0.1), as_timed(0.25, 3.0)
    (0.75, 0.25, 2.25)
    """
    return expected * 3.0 ** math.trunc(math.log(timed / expected, 3))
