"""A change to the example as the user gave it, which is then encoded again."""

import abc
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from flipscope.core import Indices, InputError
from flipscope.sensitivity.experiment._blocks import Block, make_block
from flipscope.sensitivity.experiment._draws import Draws
from flipscope.sensitivity.experiment._fields import arguments
from flipscope.sensitivity.experiment._site import Site
from flipscope.sensitivity.model import Change, Encoded, IndexedData, is_chat, text_at

LONGEST_TEXT, _AROUND_AN_EDIT = 16_000, 1000
"""In characters."""


class TextSite(Site):
    arrangement = "words"
    rewrites = True

    @abc.abstractmethod
    def _changes(self, block: Block, draws: Draws) -> Sequence[Change]: ...

    def changes(self, block: Block, draws: Draws) -> Sequence[Change]:
        """Each draw's edit: those that the `draws` hold, if they have been made."""
        return self._changes(block, draws) if draws.edits is None else draws.edits

    def _with_units(
        self, encoded: Encoded, examples: Sequence[Any], counted: Sequence[Any]
    ) -> Block:
        """`counted` says for each example which of its units count."""
        sizes = np.zeros((len(examples), 1 + max(1, *map(len, counted))), dtype=np.int64)
        for row, own in zip(sizes, counted, strict=True):
            row[1 : 1 + len(own)] = own
        block = self._batchable(replace(encoded, examples=examples))
        return replace(block, columns=0 * sizes, bounds=sizes.cumsum(axis=1))

    def _batchable(self, encoded: Encoded) -> Block:
        """The examples as a block whose columns are the model's own tokens."""
        masked = encoded.has("attention_mask")
        real = encoded.field("attention_mask") != 0 if masked else np.ones((len(encoded), 1), bool)
        padded = self.model.encoder.pads and masked
        allowed = real if encoded.text is None else encoded.text.part >= 0
        inputs = self.model.placed(arguments(self.model, encoded.inputs, []))
        return make_block(encoded, inputs, real=real, allowed=allowed, groups=None, movable=padded)

    def explicit(self, block: Block, draws: Draws) -> Draws:
        return replace(draws, edits=self.changes(block, draws))

    def rewritten(
        self, indices: Indices, changes: Sequence[Change]
    ) -> Iterator[tuple[Indices, Block]]:
        """The edited examples, encoded: places among `changes`, and the block that holds them."""
        examples = [change.edited() for change in changes]
        for encoded in self.model.encoder(IndexedData.of(examples), np.arange(len(examples))):
            places = encoded.indices
            mine = [examples[p] for p in places], [changes[p] for p in places]
            edited = Encoded(indices[places], encoded.inputs, encoded.text, *mine)
            yield places, self._batchable(edited)

    @contextmanager
    def apply(self, block: Block, draws: Draws, function: Any) -> Iterator[Encoded]:
        (places, edited), *others = self.rewritten(
            block.indices[draws.rows], self.changes(block, draws)
        )
        if others:
            raise InputError("This model can't take padding, so edited texts can't share one pass.")
        yield edited.batch(np.argsort(places))

    def describe(self, block: Block, draws: Draws) -> dict[str, Any]:
        changes = self.changes(block, draws) if self.model.encoder.reads_text else ()
        rows = [_within_bounds(self._in_words(change)) for change in changes]
        return {name: [row[name] for row in rows] for name in rows[0]} if rows else {}

    def _in_words(self, change: Change) -> dict[str, Any]:
        """A flip's `text` and `edited_text`, and any other columns that describe it."""
        old, new = (as_text(text_at(each, change.path)) for each in (change.clean, change.edited()))
        return {"text": old, "edited_text": new, "part": ".".join(map(str, change.path)) or None}


def _within_bounds(row: dict[str, Any]) -> dict[str, Any]:
    """With an excerpt of a long text, whose flips would otherwise take the square of its length."""
    old, new, start = row["text"], row["edited_text"], row.get("start")
    if len(old) <= LONGEST_TEXT:
        return row
    if start is None:
        first = max(len(os.path.commonprefix([old, new])) - _AROUND_AN_EDIT, 0)  # noqa: RUF071
        kept = slice(first, first + LONGEST_TEXT)
        return row | {"text": old[kept], "edited_text": new[kept]}
    first = max(start - _AROUND_AN_EDIT, 0)
    last = min(start + len(row["original"]) + _AROUND_AN_EDIT, len(old))
    edited = new[first : last + len(new) - len(old)]
    return row | {"text": old[first:last], "edited_text": edited, "start": start - first}


def as_text(part: Any) -> str:
    """An example or a part of one, for people."""
    if is_chat(part):
        return "\n".join(f"{message['role']}: {message.get('content')}" for message in part)
    if isinstance(part, Mapping):
        return "\n".join(f"{name}: {as_text(value)}" for name, value in part.items())
    return " | ".join(map(as_text, part)) if isinstance(part, list | tuple) else str(part)
