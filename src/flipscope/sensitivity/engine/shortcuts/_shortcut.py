"""What every shortcut is."""

import abc

from flipscope.sensitivity.engine._drafts import Drafter
from flipscope.sensitivity.engine._probe import Probe
from flipscope.sensitivity.engine._scorer import Scorer


class Shortcut(abc.ABC):
    """A faster way to make the same draws."""

    name: str
    always = False
    """Whether it is taken without being named or tried."""
    share_of_time: float | None = None
    """If its gain depends on the hardware: the most of the usual time that it may take."""
    changes_products = False
    """Whether that gain is in matrix products, so that one of them can show it."""

    def applies(self, probe: Probe) -> bool:
        """Whether the model and the experiment have what it needs."""
        return True

    def promising(self, probe: Probe, scorer: Scorer) -> bool:
        """Whether it is worth trying on top of `scorer`, when the user hasn't asked for it."""
        return True

    @abc.abstractmethod
    def wrap(self, scorer: Scorer) -> Scorer: ...

    def established(self, probe: Probe, wrapped: Scorer) -> bool:
        """Whether the model's structure makes it right. Agreeing on a few draws may be luck, so a
        shortcut that leaves work out must also show that nothing depends on that work."""
        return probe.agrees(wrapped)


class Approximation(Shortcut):
    """A shortcut whose scores aren't the plain pass's. It gives drafts, which real passes check."""

    @abc.abstractmethod
    def drafter(
        self, probe: Probe, wrapped: Scorer, share: float, exact: Scorer | None
    ) -> Drafter | None:
        """`None` if it wouldn't pay.

        A pass of the scorer that it wrapped costs that `share` of a real one. Its own costs follow
        from sizes, and are then timed against `exact`, unless it was pinned and there is none.
        """
