"""What a result records about its engine."""

from typing import Literal

from flipscope.core import Fields


class Audit(Fields):
    """How screening by drafts was checked. A disagreement widened the band of near-ties."""

    precision: str
    """The shortcut that made the drafts."""
    screened: int
    redone: int
    """Flips and near-ties, decided again by a real pass."""
    audited: int
    """Other draws, chosen at random and decided again."""
    disagreements: int
    largest_error: float
    """The most that a screened margin was seen to be off."""


class EngineUsed(Fields):
    name: Literal["auto", "plain"]
    shortcuts: list[str]
    batch_size: int
    """The largest batch that ran."""
    audit: Audit | None
    """Of screening in 16 or 8 bits."""
    draft_audit: Audit | None = None
    """Of screening by the draft pass."""
