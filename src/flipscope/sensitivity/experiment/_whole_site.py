"""A change whose unit is the whole example, and `Rewrite`, the plainest of them."""

import abc
import copy
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from flipscope.core import InputError
from flipscope.sensitivity.experiment._blocks import Block
from flipscope.sensitivity.experiment._draws import Draws
from flipscope.sensitivity.experiment._editable import routes_in
from flipscope.sensitivity.experiment._text_site import TextSite
from flipscope.sensitivity.model import (
    Change,
    Encoded,
    is_chat,
    is_record,
    is_text,
    reading_text,
    text_at,
    with_text,
)
from flipscope.sensitivity.spec import Words, describe


class WholeSite(TextSite):
    """A position numbers the ways of changing an example, where they can be listed."""

    counted: ClassVar[str]
    unit = None

    def _set_up(self, tokens: Any) -> None:
        self.tokens, self.given = tokens or Words(), self.perturbation.given
        if self._needs_text():
            self.model = reading_text(self.model)
        if not isinstance(self.tokens, Words):
            raise InputError(
                f"{self.perturbation.name} changes a whole example, so it takes no "
                f"{type(tokens).__name__}. Leave out tokens=."
            )
        self._check()

    def _needs_text(self) -> bool:
        return True

    @abc.abstractmethod
    def _check(self) -> None:
        """Refuse a model or data that the change doesn't suit."""

    @abc.abstractmethod
    def _ways(self, example: Any, index: int) -> Sequence[bool]:
        """For each position, whether it counts."""

    @abc.abstractmethod
    def _change(self, example: Any, index: int, position: int, key: int) -> Change: ...

    def example(self, index: int) -> Any:
        return self.model.encoder.example(self.data, index)

    def _framed(self, example: Any) -> Any:
        return self.model.encoder.framed(example)

    def token_space(self) -> Hashable:
        return "examples"

    def _block(self, encoded: Encoded) -> Block:
        examples = list(map(self.example, indices := encoded.indices.tolist()))
        return self._with_units(encoded, examples, list(map(self._ways, examples, indices)))

    def _changes(self, block: Block, draws: Draws) -> Sequence[Change]:
        examples = [(block.encoded.examples or ())[row] for row in draws.rows]
        places = block.indices[draws.rows].tolist(), draws.positions.tolist()
        keys = self.keys(block, draws).view(np.uint64).tolist()
        return list(map(self._change, examples, *places, keys))

    def definition(self, block: Block) -> dict[str, Any]:
        tokens = {"kind": "examples"}
        return {"perturbation": describe(self.given), "tokens": tokens, "counted": self.counted}


class RewriteSite(WholeSite):
    counted = "each of an example's variants, or its one rewriting"

    def _needs_text(self) -> bool:
        """Numbers and pictures can be rewritten too. The model reads them as it always does."""
        first = self.data.example(0)
        return is_text(first) or is_record(first) or is_chat(first)

    def _check(self) -> None:
        if (variants := self.given.variants) is not None and len(variants) != len(self.data):
            raise InputError(
                f"There are variants for {len(variants):,} examples, and the data has "
                f"{len(self.data):,}. Give a list for each example, empty if it has none."
            )
        if variants is not None and not any(variants):
            raise InputError("No example has a variant. Check that their column isn't blank.")

    def _ways(self, example: Any, index: int) -> Sequence[bool]:
        return [True] * (1 if self.given.variants is None else len(self.given.variants[index]))

    def _change(self, example: Any, index: int, position: int, key: int) -> Change:
        named = self.tokens.field or isinstance(self.tokens.where, str)
        if self.given.variants is not None:
            new = self.given.variants[index][position]
        else:
            part = text_at(example, self._route(example, index)) if named else example
            new = self.given(copy.deepcopy(part), key=key)
        reads_text = self.model.encoder.reads_text
        if reads_text and isinstance(new, str):
            route = self._route(example, index)
            return Change(example, whole=with_text(example, route, new), route=route)
        if new is None or (reads_text and not _is_like(new, example)):
            raise InputError(
                f"Example {index} was rewritten as {new!r:.60}. Give a text, or an example of the "
                f"same form as {example!r:.60}."
            )
        return Change(example, whole={**example, **new} if isinstance(new, Mapping) else new)

    def _route(self, example: Any, index: int) -> tuple[Any, ...]:
        route, *others = routes_in(example, index, self.tokens, self.model.encoder.edited_part)
        if others:
            raise InputError(
                f"Example {index} is a pair, and is rewritten as one text. Say which of the two "
                "that replaces, with tokens=Words(where='first') (--where first)."
            )
        return route


def _is_like(new: Any, example: Any) -> bool:
    return any(isinstance(new, k) and isinstance(example, k) for k in (Mapping, list | tuple))
