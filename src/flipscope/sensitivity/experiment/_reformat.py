"""`Reformat`: the same example, in each other template."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from flipscope.core import InputError
from flipscope.sensitivity.experiment._whole_site import WholeSite
from flipscope.sensitivity.model import Change

_HEADING = re.compile(r"^(?P<heading>[^\W\d_][^\n:{}]{0,40}):(?P<space> |\n(?!\n)|\Z)", re.M)
_LINE_BREAK = re.compile(r"(?<=[^\n])\n(?=[^\n])")
_EXAMPLES_TO_CHECK = 8


def _separated(separator: str, template: str) -> str:
    """The last heading, which asks for the answer, keeps the space that it had."""

    def heading(found: re.Match[str]) -> str:
        last = found.end() == len(template)
        return found["heading"] + (separator.rstrip() + found["space"] if last else separator)

    return _HEADING.sub(heading, template)


def _recased(case: Callable[[str], str], template: str) -> str:
    return _HEADING.sub(lambda found: f"{case(found['heading'])}:{found['space']}", template)


_FORMATS: dict[str, Callable[[str], str]] = {
    "a dash after headings": functools.partial(_separated, " - "),
    "two colons after headings": functools.partial(_separated, ":: "),
    "a space before colons": functools.partial(_separated, " : "),
    "no space after colons": functools.partial(_separated, ":"),
    "a new line after headings": functools.partial(_separated, ":\n"),
    "headings in upper case": functools.partial(_recased, str.upper),
    "headings in lower case": functools.partial(_recased, str.lower),
    "blank lines between lines": functools.partial(_LINE_BREAK.sub, "\n\n"),
    "spaces for line breaks": functools.partial(_LINE_BREAK.sub, " "),
    "a space before line breaks": functools.partial(_LINE_BREAK.sub, " \n"),
}
"""A format's place here is its position in a result, so new ones go at the end."""


class ReformatSite(WholeSite):
    counted = "each template that differs from the model's own"
    keeps_answers = True

    @property
    def names(self) -> Sequence[str]:
        """Of the formats, by position."""
        return self.given.templates or list(_FORMATS)

    def _check(self) -> None:
        first = [self.example(at) for at in range(min(len(self.data), _EXAMPLES_TO_CHECK))]
        if (framed := self._framed(first[0])) is None:
            raise InputError(
                f"Reformat changes the template of a language model or an Endpoint, and "
                f"{self.model.name} is neither. If it writes its own prompt, use Rewrite."
            )
        if not any(any(self._ways(example, 0)) for example in first):
            raise InputError(
                f"There is no other format of the template {framed.template!r:.80}. Give the model "
                "one with headings, such as 'Review: {}\\nSentiment:' (--template), or give "
                "Reformat other templates (--other-template)."
            )

    def _templates(self, own: str) -> Sequence[str]:
        return self.given.templates or [change(own) for change in _FORMATS.values()]

    def _ways(self, example: Any, index: int) -> Sequence[bool]:
        own = self._framed(example).template
        others = self._templates(own)
        return [other not in (own, *others[:at]) for at, other in enumerate(others)]

    def _change(self, example: Any, index: int, position: int, key: int) -> Change:
        framed = self._framed(example)
        other = replace(framed, template=self._templates(framed.template)[position])
        return Change(example, whole=other, name=self.names[position])

    def _in_words(self, change: Change) -> dict[str, Any]:
        old, new = self._framed(change.clean).message(), change.whole.message()
        return {"text": old, "edited_text": new, "position_name": change.name}
