"""`Reorder`: another order of a record's options, of its other lists, or of the shots."""

import random
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from flipscope.core import InputError, row_keys, some
from flipscope.data import OPTIONS
from flipscope.runtime import plain
from flipscope.sensitivity.experiment._blocks import Block
from flipscope.sensitivity.experiment._chosen import InCleanOrder, OptionChosen, place_named
from flipscope.sensitivity.experiment._draws import Draws
from flipscope.sensitivity.experiment._text_site import as_text
from flipscope.sensitivity.experiment._whole_site import WholeSite
from flipscope.sensitivity.model import LETTERS, Change, options_of
from flipscope.sensitivity.spec import Same, answer_key, as_decision

# An option that speaks of those above it, or of others by their letters.
_OF_THE_ABOVE = re.compile(r"\b(?:all|none|both|neither|either) (?:of )?(?:the )?above\b", re.I)
_OF_LETTERS = re.compile(
    r"(?i:both |only |neither |either |options |answers )*\(?[A-E]\)?"
    r"(?:(?:,| and| or| nor| &)+ \(?[A-E]\)?)+(?: only| are \w+)?\.?"
)


class ListSite(WholeSite):
    """The list in a field of a record. Each draw is uniform over its other orders."""

    counted = "the examples with two or more to reorder"

    def _check(self) -> None:
        example, field = self.example(0), self._field(self.example(0))
        if not isinstance(example, Mapping) or field not in example:
            has = f"the fields {some(list(example), 12)}" if isinstance(example, Mapping) else None
            raise InputError(
                f"Reorder({self.given.what!r}) needs records with a list in the field {field!r}, "
                f"but the first example {f'has {has}' if has else f'is {example!r:.60}'}."
            )
        if (framed := self._framed(example)) and not framed.shows(field):
            cure = ", or choose among their letters: Choices(['A', 'B', ...]) (--choice A ...)"
            raise InputError(
                f"The prompt {framed.template!r:.80} doesn't list the {field}, so their order "
                f"can't matter. Put {{{field}}} in a template{cure * (field in OPTIONS)}."
            )

    def _field(self, example: Any) -> str:
        return str(self.given.what)

    def items(self, example: Any) -> Sequence[Any]:
        items = plain(example.get(self.given.what))
        if not isinstance(items, list | tuple | None):
            raise InputError(
                f"Reorder needs a list in the field {self.given.what!r}, not {items!r:.60}. In a "
                "CSV file, write it as JSON."
            )
        return items or []

    def movable(self, example: Any) -> int:
        """How many of the first items may move."""
        return len(self.items(example))

    def _reordered(self, example: Any, order: Sequence[int]) -> Any:
        return {**example, self.given.what: _in_order(self.items(example), order)}

    def _ways(self, example: Any, index: int) -> Sequence[bool]:
        return [self.movable(example) > 1]

    def _change(self, example: Any, index: int, position: int, key: int) -> Change:
        count, chance = self.movable(example), random.Random(key)
        order = list(range(count))
        while order == sorted(order):
            order = sorted(order, key=lambda _: chance.random())
        order += range(count, len(self.items(example)))
        return Change(example, whole=self._reordered(example, order), order=order)

    def change_of(self, index: int, repeat: int) -> Change:
        """One draw's, without encoding its example."""
        key = row_keys(self.seed, index, 0, repeat).view(np.uint64).item()
        return self._change(self.example(index), index, 0, key)

    def place_names(self, count: int) -> Sequence[str]:
        return [str(place + 1) for place in range(count)]

    def _lines(self, items: Sequence[Any]) -> str:
        lines = zip(self.place_names(len(items)), items, strict=True)
        return "\n".join(f"{name}. {' '.join(as_text(item).split())}" for name, item in lines)

    def _in_words(self, change: Change) -> dict[str, Any]:
        items = self.items(change.clean)
        names = self.place_names(len(items))
        return {
            "text": self._lines(items),
            "edited_text": self._lines(_in_order(items, change.order)),
            "original": " ".join(names),
            "replacement": " ".join(_in_order(names, change.order)),
            "part": self._field(change.clean),
        }

    def picked(self, example: Any, answer: str) -> list[int]:
        """The items that an answer stands for."""
        return []

    def shown(self, block: Block, draw: Draws, row: dict[str, Any]) -> dict[str, Any]:
        example = self.example(row["example"])
        about = example.get("question") if isinstance(example, Mapping) else example
        return {"about": about and as_text(about)}


class ShotsSite(ListSite):
    keeps_answers = True

    def _check(self) -> None:
        framed = self._framed(self.example(0))
        if framed is None or len(framed.shots) < 2:
            raise InputError(
                f"Reorder('shots') needs two or more shots, and {self.model.name} has "
                f"{len(framed.shots) if framed else 'none'}. Give a language model or an Endpoint "
                "shots= (--shots FILE); for a function of records, name the field that lists them."
            )

    def _field(self, example: Any) -> str:
        return "shots"

    def items(self, example: Any) -> Sequence[Any]:
        return self._framed(example).shots

    def _reordered(self, example: Any, order: Sequence[int]) -> Any:
        return replace(self._framed(example), shots=tuple(_in_order(self.items(example), order)))

    def _lines(self, items: Sequence[Any]) -> str:
        return super()._lines([f"{as_text(text)} → {answer}" for text, answer in items])

    def picked(self, example: Any, answer: str) -> list[int]:
        keys = [answer_key(own) for _, own in self.items(example)]
        return [at for at, key in enumerate(keys) if key == answer_key(answer)]


class OptionsSite(ListSite):
    """The model's answers are put in terms of the clean order, and compared there."""

    counted = "the examples with two or more options that can move"
    keeps_answers = True

    def _check(self) -> None:
        super()._check()
        if not self.model.readout.classifies:
            raise InputError(
                f"{self.model.name} answers with its {self.model.readout.description}, which names "
                "no option. Give it Choices (--choice A --choice B ...) or generate= (--generate)."
            )
        self._readout = InCleanOrder(self.model.readout, self.model.class_names)
        self.model = replace(self.model, readout=self._readout)

    def deciding(self, decision: Any) -> Any:
        self._readout.compares = decision is None or as_decision(decision).compares
        if not self._readout.compares or isinstance(decision, OptionChosen):
            return decision
        return OptionChosen(decision or Same())

    def _field(self, example: Any) -> str:
        fields = example if isinstance(example, Mapping) else ()
        return next((name for name in OPTIONS if name in fields), OPTIONS[0])

    def items(self, example: Any) -> Sequence[Any]:
        return list(options_of(example).values())

    def movable(self, example: Any) -> int:
        options = self.items(example)
        if any(_OF_LETTERS.fullmatch(text.strip()) for text in options):
            return 0
        return next((at for at, t in enumerate(options) if _OF_THE_ABOVE.search(t)), len(options))

    def _reordered(self, example: Any, order: Sequence[int]) -> Any:
        """The options keep their form and their types, and any names stay in their places."""
        given = example[field := self._field(example)]
        if not isinstance(given, Mapping):
            new: Any = _in_order(plain(given), order)
        elif "text" in given:
            new = {**given, "text": _in_order(plain(given["text"]), order)}
        else:
            new = dict(zip(given, _in_order(list(given.values()), order), strict=True))
        return {**example, field: new}

    def place_names(self, count: int) -> Sequence[str]:
        return LETTERS[:count]

    def picked(self, example: Any, answer: str) -> list[int]:
        return [at for at in [place_named(answer, options_of(example))] if at is not None]

    def shown(self, block: Block, draw: Draws, row: dict[str, Any]) -> dict[str, Any]:
        """Each answer with its text, under the letter that the model saw."""
        (change,), found = self.changes(block, draw), super().shown(block, draw, row)
        texts = self.items(change.clean)
        for name, order in (("answer", sorted(change.order)), ("new_answer", change.order)):
            for at in self.picked(change.clean, row[name]):
                found[name] = f"{LETTERS[order.index(at)]}. {texts[at]:.300}"
        if max(len(row["reply"] or ""), len(row["new_reply"] or "")) <= len("A."):
            found |= {"reply": None, "new_reply": None}
        return found


def _in_order(items: Sequence[Any], order: Sequence[int]) -> list[Any]:
    return [items[at] for at in order]
