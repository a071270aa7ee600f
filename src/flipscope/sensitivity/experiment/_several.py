"""`Several`: a draw is a random set of an example's units, each changed by a draw of its own.

Those are the draws that the perturbation would make alone, and a larger count or rate keeps the
units that a smaller one chose. So the points of a sweep differ only by what is added.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from flipscope.core import Indices, row_keys
from flipscope.sensitivity.experiment._blocks import Block
from flipscope.sensitivity.experiment._draws import Draws
from flipscope.sensitivity.experiment._each_site import EachSite
from flipscope.sensitivity.experiment._site import Site
from flipscope.sensitivity.experiment._tensor_site import TensorSite
from flipscope.sensitivity.experiment._word_site import WordSite
from flipscope.sensitivity.model import Change
from flipscope.sensitivity.spec import Several

_LOTS_AT_ONCE = 1 << 22


@dataclass(frozen=True, eq=False, kw_only=True)
class SetsBlock(Block):
    """Each example has one position, which holds all the units that it has in `single`."""

    single: Block
    several: Several
    seed: int

    @classmethod
    def of(cls, single: Block, several: Several, seed: int) -> "SetsBlock":
        own = single.encoded, single.lengths, single.lead, single.allowed, single.columns
        bounds = single.bounds[:, [0, -1]]
        return cls(
            *own, bounds, single.moved, single.answered, single=single, several=several, seed=seed
        )

    def chosen(self, draws: Draws) -> tuple[Indices, Draws]:
        """The draws on single units that make up these, in order, and whose each is."""
        found, width = [np.zeros((2, 0), dtype=np.int64)], self.single.counted.shape[1]
        step = max(1, _LOTS_AT_ONCE // width)
        for start in range(0, len(draws), step):
            some = draws[start : start + step]
            counted, examples = self.single.counted[some.rows], self.indices[some.rows, None]
            keys = row_keys(self.seed, examples, np.arange(width), some.repeats[:, None], 0)
            lots = np.where(counted, keys.view(np.uint64) / 2**64, np.inf)
            limit: Any = self.several.rate
            if self.several.count is not None:
                limit = np.sort(lots, axis=1)[:, [min(self.several.count, width) - 1]]
            found.append(np.add(np.nonzero(counted & (lots <= limit)), [[start], [0]]))
        owners, units = np.hstack(found)
        return owners, Draws(draws.rows[owners], units, draws.repeats[owners])

    def rounds(self, draws: Draws) -> Iterator[tuple[Indices, Draws]]:
        """For a set's first unit, its second and so on: the draws that have one, and its draw."""
        owners, singles = self.chosen(draws)
        sizes = np.bincount(owners, minlength=len(draws))
        starts = sizes.cumsum() - sizes
        for turn in range(sizes.max(initial=0)):
            present = np.flatnonzero(sizes > turn)
            yield present, singles[starts[present] + turn]

    def members(self, draws: Draws) -> Iterator[tuple[Indices, Indices]]:
        """A draw that changes nothing is given its example's last column, so that each has one."""
        empty = np.ones(len(draws), dtype=bool)
        for present, singles in self.rounds(draws):
            empty[present] = False
            for places, columns in self.single.members(singles):
                yield present[places], columns
        if len(rows := draws.rows[empty]):
            yield np.flatnonzero(empty), self.columns[rows, self.bounds[rows, 1] - 1]


class _OnSets(Site):
    """Listed before a site of single units, it makes that one's blocks into `SetsBlock`s."""

    def blocks(self, indices: Indices) -> Iterator[Block]:
        assert self.several is not None
        return (SetsBlock.of(each, self.several, self.seed) for each in super().blocks(indices))

    def appearance(self, block: Block) -> dict[str, Any]:
        return {}

    def layout(self, block: Block) -> dict[str, Any]:
        return {"grid": None}


class SeveralWords(_OnSets, WordSite):
    def _changes(self, block: Any, draws: Draws) -> Sequence[Change]:
        owners, singles = block.chosen(draws)
        splices: list[list[Any]] = [[] for _ in range(len(draws))]
        for owner, change in zip(owners, super()._changes(block, singles), strict=True):
            splices[owner] += change.splices
        examples = block.encoded.examples
        return [Change(examples[row], own) for row, own in zip(draws.rows, splices, strict=True)]


class SeveralTokens(_OnSets, TensorSite):
    def changed(self, block: Block, draws: Draws, values: Tensor) -> Tensor:
        if not isinstance(block, SetsBlock):
            return super().changed(block, draws, values)
        values = values.clone()
        for present, own in block.rounds(draws):
            values[present] = super().changed(block.single, own, values[present])
        return values

    def describe(self, block: Any, draws: Draws) -> dict[str, Any]:
        owners, singles = block.chosen(draws)
        names = TensorSite.layout(self, block)["position_names"]
        sets = np.split(singles.positions, np.searchsorted(owners, np.arange(1, len(draws))))
        listed = [", ".join(names[at] if names else str(at) for at in own) for own in sets]
        return super().describe(block, draws) | {
            "position_name": listed if names else [f"positions {text}" for text in listed]
        }

    def shown(self, block: Any, draw: Draws, row: dict[str, Any]) -> dict[str, Any]:
        singles = block.chosen(draw)[1]
        if self.arrangement == "image":
            return self._pictured(block.single, singles)
        pieces = TensorSite.appearance(self, block.single).get("pieces")
        if not pieces or self._column_names() or not len(singles):
            return {}
        new = super().describe(block.single, singles).get("replacement", [None] * len(singles))
        changed, parts = dict(zip(singles.positions.tolist(), new, strict=True)), []
        for text, position in pieces:
            if position not in changed:
                parts.append((text, text))
                continue
            token, space = changed[position], text.removesuffix(text.lstrip())
            token = None if token is None else str(token).removesuffix(".0")
            parts += [(space, space), (text.lstrip(), token)]
            changed[position] = token and ""  # A group's first piece shows all that replaced it.
        return {"differences": parts}

    def definition(self, block: Any) -> dict[str, Any]:
        return super().definition(block.single)


class SeveralEach(SeveralTokens, EachSite):
    """Judged by the answers at the positions that the set leaves, from its first one on."""
