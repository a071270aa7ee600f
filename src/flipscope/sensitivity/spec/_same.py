"""Answers that aren't scores, and the decision that compares them."""

import enum
import functools
import json
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from torch import Tensor

from flipscope.core import InputError, ModelUnavailable
from flipscope.runtime import awaited, plain
from flipscope.sensitivity.spec._canonical import canonical, json_text
from flipscope.sensitivity.spec._patterns import matched

_NAME_OF_A_SCORE = re.compile("score|confidence|prob|logit", re.IGNORECASE)
_MOST_DECIMALS = 4
"""Of a number in a record, such as a price. One with more was computed, like a score."""


class Noted:
    """An answer, with what is known of how it came about."""

    cut_short = False
    """Whether it stopped at the limit on its length."""
    failed = False
    """Whether there is no answer, because a request failed or was filtered. It is never a flip."""
    margin = math.nan
    """How far the clean answer is from changing, negative once it has."""
    scores: Tensor | None = None
    """Numbers behind it, by which the controls and the shortcuts can compare two passes."""


class Reply(Noted, str):
    """Generated text."""


_NOTHING_KNOWN = Noted()


def notes_on(answer: Any) -> Noted:
    return answer if isinstance(answer, Noted) else _NOTHING_KNOWN


@dataclass(frozen=True)
class Same:
    """For answers that aren't scores: the answer changes when it is no longer equal.

    Texts are compared without their case and their wrapping: space, quotes, emphasis and a final
    full stop. One that is only a number is compared as a number, and one that is only JSON as JSON.

    With `pattern`, a regular expression, only its first match counts, or the group in it that
    plainly holds the answer. Texts that it doesn't match all have the same answer, `None`.

    With `key`, only a part of each reply counts: the field of that name, or what that function
    returns. With `judge`, answers that differ are still the same if `judge(clean, changed)` is
    true. It may be async, and is asked once about each distinct pair.

    >>> Same().answer([" Paris.", "**PARIS**", "-4.0"])
    ['paris', 'paris', '-4']
    >>> Same("is ([A-D])").answer(["It is B.", "Hm"])
    ['b', None]
    >>> Same(key="city").answer([{"city": "Rome", "ms": 1.5}, '{"city": "Oslo"}', "Sorry"])
    ['rome', 'oslo', None]
    """

    pattern: str | None = None
    _: KW_ONLY
    key: str | Callable[[Any], Any] | None = None
    judge: Callable[[Any, Any], Any] | None = None

    compares: ClassVar[bool] = True

    def __post_init__(self) -> None:
        try:
            re.compile("" if self.pattern is None else self.pattern)
        except (re.error, TypeError) as error:
            raise InputError(
                f"The pattern {self.pattern!r} isn't a regular expression: {error}. "
                "Put a backslash before any bracket or other sign that is meant literally."
            ) from error
        if not (isinstance(self.key, str | None) or callable(self.key)):
            raise InputError(f"key is a field's name or a function of a reply, not {self.key!r}.")
        if not (self.judge is None or callable(self.judge)):
            raise InputError(f"judge is a function of two answers, not {self.judge!r}.")

    def _settings(self) -> dict[str, Any]:
        given = {"key": self.key, "judge": self.judge}
        return {"pattern": self.pattern} | {k: v for k, v in given.items() if v is not None}

    @property
    def whole_reply(self) -> bool:
        return self.pattern is None and self.key is None

    @property
    def keyed_part(self) -> Callable[[Any], Any] | None:
        return None if self.key is None else self._part

    @property
    def judged_to_differ(self) -> Callable[[Any, Any], bool] | None:
        return None if self.judge is None else self._judged_to_differ

    def check_replies(self, outputs: Sequence[Any]) -> None:
        """A key that suits none of the first replies is a mistake, and would measure 0."""
        replies = [output for output in outputs if not notes_on(output).failed]
        if self.key is None or not replies or any(self._part(r) is not None for r in replies):
            return
        try:
            self._picked(replies[0])
        except Exception as error:
            raise InputError(
                f"The key (--key) fails on the reply {replies[0]!r:.100}, with {error!r:.100}. "
                "Correct it or, if such replies are expected, give a function that allows for them."
            ) from error

    def _picked(self, reply: Any) -> Any:
        if not isinstance(self.key, str):
            return reply if self.key is None else self.key(reply)
        fields = json.loads(canonical(reply)) if isinstance(reply, str) else reply
        getter = operator.itemgetter if isinstance(fields, Mapping) else operator.attrgetter
        return getter(self.key)(fields)

    def _part(self, reply: Any) -> Any:
        """`None` for a reply that lacks it, which differs from a part that is null."""
        try:
            part = self._picked(reply)
        except Exception:
            return None
        return "null" if part is None else part

    def answer(self, outputs: Sequence[Any]) -> list[Any]:
        if self.key is None and self.judge is None:
            return [self._answer(output) for output in outputs]
        parts = [None if notes_on(output).failed else self._part(output) for output in outputs]
        if self.judge is None:
            return [self._answer(part) for part in parts]
        # A judge reads the answers as they were written.
        return [
            matched(self.pattern, part) if self.pattern and isinstance(part, str) else plain(part)
            for part in parts
        ]

    def changed(self, outputs: Sequence[Any], answer: Sequence[Any]) -> list[bool]:
        differ = self.judged_to_differ or operator.ne
        return [bool(differ(*pair)) for pair in zip(answer, self.answer(outputs), strict=True)]

    @functools.cached_property
    def _verdicts(self) -> dict[tuple[str, ...], tuple[Any, ...]]:
        """Each keeps its answers, which may be spelt by an address that another could take."""
        return {}

    def _judged_to_differ(self, old: Any, new: Any) -> bool:
        pair = tuple(canonical(a) if isinstance(a, str) else json_text(a) for a in (old, new))
        if self.judge is None or old is None or new is None or pair[0] == pair[1]:
            return (old is None) != (new is None)
        if pair not in self._verdicts:
            try:
                same = plain(awaited(self.judge(old, new)))
            except Exception as error:
                raise ModelUnavailable(f"The judge raised {error!r:.200}. Mend that.") from error
            if not isinstance(same, bool):
                raise InputError(
                    f"The judge returned {same!r:.60}. It must return True if the two answers are "
                    "the same, and False if not."
                )
            self._verdicts[pair] = same, old, new
        return not self._verdicts[pair][0]

    def _answer(self, output: Any) -> Any:
        output = plain(output)
        if isinstance(output, Mapping):
            output = json_text(_comparable(output))
        if isinstance(output, str):
            part = output if self.pattern is None else matched(self.pattern, output)
            return None if part is None else canonical(part)
        if isinstance(output, list | tuple):
            return tuple(map(self._answer, output))
        return _comparable(output)


def _comparable(value: Any, field: str | None = None) -> Any:
    """`value` as plain Python, unless any change at all would move it. `field` is its name."""
    value = plain(value)
    if isinstance(value, Mapping):
        return {name: _comparable(part, str(name)) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [_comparable(part, field) for part in value]
    if isinstance(value, float) and not value.is_integer():
        rounded = round(value, _MOST_DECIMALS)
        is_short = math.isclose(value, rounded, rel_tol=1e-12)
        if field is not None and is_short and not _NAME_OF_A_SCORE.search(field):
            return rounded
        raise InputError(
            f"An answer is or holds the number {value:.6g}, and any change at all would move "
            "that. Return the label alone, or the scores alone; to compare numbers, pass "
            "decision=Tolerance(within) (--tolerance)."
        )
    has_no_equal = type(value).__eq__ is object.__eq__ and not isinstance(value, enum.Enum | None)
    if has_no_equal:
        raise InputError(
            f"The model's answers are of type {type(value).__name__}, of which no two are "
            "equal. Return what matters in them, such as a string."
        )
    return value
