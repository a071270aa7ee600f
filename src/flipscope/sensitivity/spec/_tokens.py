"""What one token is."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal, Protocol

import torch
from torch import Tensor, nn

from flipscope.core import InputError, one_of, whole_number


class Tokens(Protocol):
    """A way to cut a batch [row, ...] into numbered tokens, all of one shape.

    An implementation may also have the attributes `field`, `where` and `special` of `Positions`,
    and may declare an `arrangement`. "sequence" says that token i is index i along axis 1, so that
    padding can be left out. "image" says that it has `grid`, `box` and `pixels`, as `Patches` does.
    """

    def count(self, values: Tensor) -> int:
        """How many tokens each row has."""

    def get(self, values: Tensor, positions: Tensor) -> Tensor:
        """Token `positions[i]` of each row i, as [row, *token]."""

    def put(self, values: Tensor, positions: Tensor, tokens: Tensor) -> Tensor:
        """A copy of `values` in which those tokens are replaced."""


@dataclass(frozen=True, kw_only=True)
class _Scope:
    field: str | None = None
    where: Any = None
    special: bool = False


@dataclass(frozen=True)
class Positions(_Scope):
    """Each index along axis 1 is a token: a bit, a symbol, a word piece or a vector.

    Args:
        field: The entry to change, when a batch is a mapping.
        where: The positions that count: a list or slice of them; a Boolean mask, [position] or
            [example, position]; the name of a field that holds a mask (text has "first" and
            "second"); or a function from a batch to a mask.
        special: Count special tokens too, such as [CLS]. Padding never counts.
        axis: Of the batch, if not 1: -1 for the [example, channel, step] that `Conv1d` takes.
    """

    _: KW_ONLY
    axis: int | None = None

    @property
    def arrangement(self) -> str | None:
        return "sequence" if self.axis in (None, 1) else None

    def count(self, values: Tensor) -> int:
        return self._along(values).shape[1]

    def get(self, values: Tensor, positions: Tensor) -> Tensor:
        return self._along(values)[_rows(positions), positions]

    def put(self, values: Tensor, positions: Tensor, tokens: Tensor) -> Tensor:
        changed = self._along(values).index_put((_rows(positions), positions), tokens)
        return changed.movedim(1, self.axis or 1)

    def _along(self, values: Tensor) -> Tensor:
        """A view with the positions on axis 1."""
        axis = 1 if self.axis is None else self.axis
        if not 0 < abs(axis) < values.ndim:
            raise InputError(
                f"The data has shape {tuple(values.shape)}, with no axis of positions at {axis}. "
                "Give [example, position, ...]; for one example, add an axis with x[None]."
            )
        return values.movedim(axis, 1)


@dataclass(frozen=True)
class Embeddings(Positions):
    """Each position of a module's output [row, position, width] is a token.

    The change is made by a forward hook, so the model is not edited. `module` is the module or its
    dotted name; a loaded text model knows its own. `Flip`, `Resample` and `Swap` change the symbol
    that goes in instead, and so do `Mask` and `Replace` for a loaded text model.
    The other options are those of `Positions`.
    """

    module: nn.Module | str | None = None
    at_module: ClassVar[bool] = True


@dataclass(frozen=True)
class Patches(_Scope):
    """Each `size` × `size` square of pixels is a token, numbered row by row.

    Only whole squares count. Pixels before `offset`, or left over at the right and bottom, are
    never changed, and the result says how many there are.

    Args:
        offset: Where the grid starts, in pixels: one number, or (down, across).
        layout: An image's axes: "chw", "hwc" or "hw". By default "chw", unless only the last axis
            is short enough to be channels. The other options are those of `Positions`.

    >>> Patches(4).count(torch.zeros(1, 3, 10, 32))
    16
    """

    size: int
    _: KW_ONLY
    offset: int | tuple[int, int] = 0
    layout: Literal["chw", "hwc", "hw"] | None = None
    arrangement: ClassVar[str] = "image"

    def __post_init__(self) -> None:
        whole_number("The patch size", self.size)
        for start in self._start:
            whole_number("The patch offset", start, minimum=0)
        if self.layout is not None:
            one_of("layout", self.layout, ["chw", "hwc", "hw"])

    @property
    def _start(self) -> tuple[int, int]:
        """The grid's top left pixel."""
        down, across = self.offset if isinstance(self.offset, Sequence) else [self.offset] * 2
        return down, across

    def grid(self, values: Tensor) -> tuple[int, int]:
        """How many patches fit down and across."""
        height, width = self.pixels(values).shape[1:3]
        down, across = (height - self._start[0]) // self.size, (width - self._start[1]) // self.size
        if min(down, across) < 1:
            raise InputError(
                f"No {self.size}-pixel patch at offset {self.offset} fits in a {height}×{width} "
                "image. Use a smaller patch or offset."
            )
        return down, across

    def box(self, values: Tensor, position: int) -> tuple[int, int, int, int]:
        """A patch's left, top, right and bottom edges, in pixels."""
        down, across = divmod(position, self.grid(values)[1])
        top, left = self._start[0] + down * self.size, self._start[1] + across * self.size
        return left, top, left + self.size, top + self.size

    def count(self, values: Tensor) -> int:
        down, across = self.grid(values)
        return down * across

    def get(self, values: Tensor, positions: Tensor) -> Tensor:
        squares = self.pixels(values)[self._squares(values, positions)]
        layout = self._layout(values)
        if layout == "hw":
            return squares.squeeze(-1)
        return squares.movedim(-1, 1) if layout == "chw" else squares

    def put(self, values: Tensor, positions: Tensor, tokens: Tensor) -> Tensor:
        changed = values.clone()
        squares = _channels_last(tokens, self._layout(values))
        self.pixels(changed)[self._squares(values, positions)] = squares
        return changed

    def pixels(self, values: Tensor) -> Tensor:
        """A view of the images as [row, height, width, channel]."""
        return _channels_last(values, self._layout(values))

    def _layout(self, values: Tensor) -> str:
        channels_last = values.ndim == 4 and values.shape[3] <= 4 < values.shape[1]
        layout = self.layout or ("hw" if values.ndim == 3 else "hwc" if channels_last else "chw")
        if values.ndim != 1 + len(layout):
            raise InputError(
                f"Patches needs images with axes {layout!r}, but an example has shape "
                f"{tuple(values.shape[1:])}. Use Positions for sequences, or set layout=."
            )
        return layout

    def _squares(self, values: Tensor, positions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        across = self.grid(values)[1]
        within = torch.arange(self.size, device=positions.device)
        ys = self._start[0] + self.size * (positions // across)[:, None] + within
        xs = self._start[1] + self.size * (positions % across)[:, None] + within
        return _rows(positions)[:, None, None], ys[:, :, None], xs[:, None, :]


@dataclass(frozen=True)
class Groups(_Scope):
    """Positions that change together, each with its own draw: a word, or two operands.

    Args:
        groups: Lists of positions, such as `[[0, 1]]`; "words", for a loaded text model; or the
            name of a field that gives each position's group number, with -1 for none.
        of: The tokens that are grouped. By default, those that `measure` would choose.
            The other options are those of `Positions`, and refer to the ungrouped positions.
    """

    groups: Sequence[Sequence[int]] | str
    _: KW_ONLY
    of: Tokens | None = None

    def __post_init__(self) -> None:
        if isinstance(self.of, Groups):
            raise InputError("Groups can't hold other Groups. List the positions directly.")
        if isinstance(self.groups, str):
            return
        try:
            groups = [[whole_number("A position", p, minimum=0) for p in g] for g in self.groups]
        except TypeError:
            groups = []
        if not groups or any(not group or len(set(group)) < len(group) for group in groups):
            raise InputError(
                "Groups needs lists of distinct positions, such as [[0, 1], [2]], not "
                f"{self.groups!r}."
            )
        object.__setattr__(self, "groups", groups)


def _rows(positions: Tensor) -> Tensor:
    return torch.arange(len(positions), device=positions.device)


def _channels_last(images: Tensor, layout: str) -> Tensor:
    if layout == "hw":
        return images[..., None]
    return images.movedim(1, -1) if layout == "chw" else images


def ungrouped(tokens: Tokens | Groups | None) -> Tokens | None:
    return tokens.of if isinstance(tokens, Groups) else tokens
