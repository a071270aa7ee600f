"""What a report says, apart from how it looks. The terminal and the HTML page both render this.

All strings are plain text: the renderers escape them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Grid:
    """Rows of text. With `terminal`, the command line prints it too."""

    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    terminal: bool = False

    def filled(self) -> "Grid":
        """Without the columns that have only blanks and dashes."""
        used = [set(cells) - {"", "–"} for cells in zip(*self.rows, strict=True)]
        columns, *rows = (list(compress(row, used)) for row in (self.columns, *self.rows))
        return Grid(columns, rows, self.terminal)


@dataclass(frozen=True)
class Plot:
    """A figure, drawn only when a page is written. `caption` says how to read it."""

    draw: Callable[[], "Figure"]
    caption: str


@dataclass(frozen=True)
class ShadedText:
    """Pieces of text, each with a shade from 0 to 1, or `None` where nothing was measured."""

    pieces: Sequence[tuple[str, float | None]]
    caption: str


@dataclass(frozen=True)
class Gallery:
    """Small pictures side by side: (PNG or JPEG bytes, caption)."""

    pictures: Sequence[tuple[bytes, str]]


@dataclass(frozen=True)
class Line:
    """A text with some parts marked, and the answer that it got."""

    label: str
    pieces: Sequence[tuple[str, Literal["", "marked", "gone"]]]
    """What is "gone" was deleted."""
    answer: str | None = None

    @property
    def is_long(self) -> bool:
        """Whether the answer needs a line of its own."""
        return len(self.answer or "") > 22


@dataclass(frozen=True)
class Picture:
    image: bytes
    caption: str
    boxes: Sequence[tuple[float, float, float, float]] = ()
    """To be outlined: left, top, right and bottom, as shares of its size."""


@dataclass(frozen=True)
class Card:
    """One change to one example."""

    caption: str
    lines: Sequence[Line] = ()
    pictures: Sequence[Picture] = ()
    facts: Sequence[tuple[str, str]] = ()
    effect: str | None = None
    """"harmful", "helpful" or "neither", which sets its colours."""


@dataclass(frozen=True)
class Cards:
    """The terminal shows the first few, without their pictures."""

    cards: Sequence[Card]


Block = str | Grid | Plot | ShadedText | Gallery | Cards


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    folded: bool = False


@dataclass(frozen=True)
class Page:
    """The terminal shows everything above `sections`, and the tables that ask for it."""

    title: str
    headline: str
    facts: Sequence[tuple[str, str]] = ()
    warnings: Sequence[str] = ()
    sections: Sequence[Section] = ()
    settings: Sequence[tuple[str, str]] = ()
    """What the terminal ends with, since it shows no folded section."""
