"""Characters of the raw text as tokens, for DNA and the like."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import regex

from flipscope.core import InputError
from flipscope.sensitivity.spec._edits import Edit
from flipscope.sensitivity.spec._perturbations import Replace, Resample
from flipscope.sensitivity.spec._words import Span

_CHARACTER = regex.compile(r"(?!\s)\X")


@dataclass(frozen=True)
class Characters:
    """A token is a character of the raw text, with its accents. White space doesn't count.

    They take edits, and also `Resample()` and `Replace(text)`.

    Args:
        alphabet: The characters that count, and that `Resample()` draws from, such as "ACGT". By
            default, all those in the data. The other options are those of `Words`.
    """

    alphabet: str | Sequence[str] | None = None
    _: KW_ONLY
    field: str | None = None
    where: Any = None
    arrangement: ClassVar[str] = "words"

    def __post_init__(self) -> None:
        if self.alphabet is None:
            return
        given = self.alphabet if isinstance(self.alphabet, list | tuple | set) else [self.alphabet]
        symbols = characters_in(" ".join(map(str, given)))
        if not symbols or (len(given) > 1 and set(symbols) != set(given)):
            raise InputError(
                f"An alphabet is single characters, such as 'ACGT', not {self.alphabet!r:.60}."
            )
        object.__setattr__(self, "alphabet", symbols)


def character_spans(text: str) -> list[Span]:
    return [match.span() for match in _CHARACTER.finditer(text)]


def characters_in(text: str) -> tuple[str, ...]:
    """The distinct ones, in order."""
    return tuple(sorted(set(_CHARACTER.findall(text))))


@dataclass(frozen=True)
class Redraw(Edit):
    """`Resample` or `Replace`, on characters."""

    alphabet: Sequence[str]

    def __call__(self, text: str, span: Span, *, key: int) -> str:
        return self.alphabet[key % len(self.alphabet)]


def suits_characters(perturbation: Any) -> bool:
    """Whether it is a change to a token that `Redraw` can make."""
    if isinstance(perturbation, Replace):
        return isinstance(perturbation.value, str)
    return isinstance(perturbation, Resample) and perturbation.vocabulary is None
