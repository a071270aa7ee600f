"""Replacing words and phrases by a user's own alternatives."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from flipscope.core import InputError
from flipscope.sensitivity.spec._edits import Edit, capitalised_like, lowered
from flipscope.sensitivity.spec._words import Span, word_edges, word_spans

_EXAMPLE = "such as {'good': ['fine', 'decent']}"
# Where a word ends inside one of Unicode's: after a French or Italian elision, or before 's.
_CLITIC = re.compile(
    r"\b(?:[cdjlmnst]|\w*qu|un|(?:a|da|de|ne|su|que)ll|quest)['’ʼ](?=\w)|(?=['’ʼ]s\b)",
    re.IGNORECASE,
)
_APOSTROPHES = str.maketrans("’ʼ", "''")
_BARE_POSSESSIVE = re.compile(r"(?<=[sS])['’ʼ](?=\s+\w)")
_OPENING_QUOTE = re.compile(r"(?<!\w)['‘](?=\w)")


@dataclass(frozen=True)
class Substitute(Edit):
    """One of your alternatives for a word or a phrase, drawn uniformly. Other words don't count.

    An entry in lower case is found whatever its capitals, and any entry is found in upper case.
    The alternative then takes those capitals. Where entries overlap, the longer is found.

    With `everywhere`, a draw changes all the mentions of one entry, in all of an example's texts,
    to the same alternative.

    >>> Substitute({"good": ["fine"]})("Good food", (0, 4), key=0)
    'Fine'
    """

    mapping: Mapping[str, Sequence[str] | str]
    _: KW_ONLY
    everywhere: bool = False
    _in_upper_case: dict[str, str] = field(init=False, repr=False, compare=False)
    _most_edges: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not isinstance(self.mapping, Mapping) or not self.mapping:
            raise InputError(f"Substitute needs a mapping from words to alternatives, {_EXAMPLE}.")
        mapping = {_spelling(word): _others(word, given) for word, given in self.mapping.items()}
        vars(self).update(
            mapping=mapping,
            deterministic=all(len(others) <= 1 for others in mapping.values()),
            _in_upper_case={word.upper(): word for word in mapping},
            _most_edges=max(len(_edges(word)) for word in mapping),
        )

    def _settings(self) -> dict[str, Any]:
        mapping = {"mapping": sorted(self.mapping.items())}
        return mapping | {"everywhere": True} if self.everywhere else mapping

    @property
    def entry(self) -> Callable[[str], str] | None:
        return self._entry if self.everywhere else None

    def applies(self, word: str) -> bool:
        return bool(self._alternatives(word))

    def find(self, text: str) -> list[Span]:
        """Where the entries stand in the text."""
        edges, found = _edges(text), [(0, 0)]
        for at, start in enumerate(edges[:-1]):
            if start >= found[-1][1] and not text[start].isspace():
                ends = reversed(edges[at + 1 : at + self._most_edges])
                spans = ((start, end) for end in ends if self._is_an_entry(text[start:end]))
                found += [span for span in [next(spans, None)] if span]
        quote = _OPENING_QUOTE.search(text)  # After one, an apostrophe may close it instead.
        last = quote.start() if quote else len(text)
        return [(a, b + (b < last and bool(_BARE_POSSESSIVE.match(text, b)))) for a, b in found[1:]]

    def __call__(self, text: str, span: Span, *, key: int) -> str:
        written = text[span[0] : span[1]]
        others, mark = self._alternatives(written), written.removeprefix(self._bare(written))
        other = others[key % len(others)]
        if mark and other[-1:] not in "sS":  # James' becomes Jamal's.
            mark += "S" if other.isupper() else "s"
        return other + mark * bool(other)

    def _is_an_entry(self, written: str) -> bool:
        return bool(self.mapping.get(self._key(written)))

    def _key(self, written: str) -> str:
        word = _spelling(written)
        return word if word in self.mapping else self._in_upper_case.get(word, lowered(word))

    def _bare(self, written: str) -> str:
        """Without the apostrophe of a possessive."""
        return written if self._is_an_entry(written) else written.rstrip("'’ʼ")

    def _entry(self, written: str) -> str:
        return self._key(self._bare(written))

    def _alternatives(self, written: str) -> Sequence[str]:
        word, others = _spelling(self._bare(written)), self.mapping.get(self._entry(written), ())
        return others if word in self.mapping else [capitalised_like(word, each) for each in others]


def _others(word: str, given: Any) -> list[str]:
    others = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(text, str) for text in others):
        raise InputError(f"Substitute takes strings, {_EXAMPLE}; not {word!r}: {given!r}.")
    if not word_spans(word) or word != word.strip():
        raise InputError(
            f"Substitute finds words and phrases, and {word!r} has no word, or has space around "
            "it, so it would never be found. Mend it, or leave it out."
        )
    ordered = sorted(others) if isinstance(given, set | frozenset) else others
    return [other for other in ordered if _spelling(other) != _spelling(word)]


def _spelling(text: str) -> str:
    """With one kind of accent, of apostrophe and of space."""
    if not isinstance(text, str):
        raise InputError(f"Substitute takes strings, {_EXAMPLE}; not {text!r}.")
    return re.sub(r"\s+", " ", unicodedata.normalize("NFC", text).translate(_APOSTROPHES))


def _edges(text: str) -> list[int]:
    """The places at which an entry may start or end. A run of white space has none inside it."""
    edges = {*word_edges(text), *(match.end() for match in _CLITIC.finditer(text))}
    return sorted(
        at for at in edges if not (0 < at < len(text) and text[at - 1 : at + 1].isspace())
    )
