"""Slips on a keyboard."""

import functools
import itertools
import unicodedata
from dataclasses import dataclass

import regex

from flipscope.sensitivity.spec._edits import Edit
from flipscope.sensitivity.spec._words import Span

_AROUND = (0, -1), (0, 1), (-1, 0), (-1, 1), (1, -1), (1, 0)


def _neighbours(*keyboards: str) -> dict[str, str]:
    """The keys that touch each key. A row lies half a key to the right of the row above."""
    found = {}
    for rows in (keyboard.split() for keyboard in keyboards):
        keys = {
            (r, c): key for r, row in enumerate(rows) for c, key in enumerate(row) if key != "."
        }
        for (r, c), key in keys.items():
            found[key] = "".join(keys.get((r + down, c + right), "") for down, right in _AROUND)
    return found


_NEIGHBOURS = _neighbours(
    "1234567890",
    "qwertyuiop asdfghjkl zxcvbnm",
    "йцукенгшщзхъ фывапролджэ ячсмитьбю",
    ".ςερτυθιοπ ασδφγηξκλ ζχψωβνμ",
    "ㅂㅈㄷㄱㅅㅛㅕㅑㅐㅔ ㅁㄴㅇㄹㅎㅗㅓㅏㅣ ㅋㅌㅊㅍㅠㅜㅡ",
    "ौैाीूबहगदजड ोे्िुपरकतचट .ंमनवलस",
)
# Latin, Greek and Cyrillic letters are typed with their accents. Elsewhere each sign is a key.
_KEY = regex.compile(r"(?=[\p{Latin}\p{Greek}\p{Cyrillic}\p{Common}])\X|.", regex.DOTALL)
_SYLLABLE = regex.compile("[가-힣]")
_KEYS_OF_A_SYLLABLE = regex.compile("[ㄱ-ㅎ][ㅏ-ㅣ]{1,2}(?:[ㄱ-ㅎ](?![ㅏ-ㅣ])){0,2}")
_STARTS = "ㄱㄲㄴㄷㄸㄹㅁㅂㅃㅅㅆㅇㅈㅉㅊㅋㅌㅍㅎ"
_VOWELS = "ㅏ ㅐ ㅑ ㅒ ㅓ ㅔ ㅕ ㅖ ㅗ ㅗㅏ ㅗㅐ ㅗㅣ ㅛ ㅜ ㅜㅓ ㅜㅔ ㅜㅣ ㅠ ㅡ ㅡㅣ ㅣ"
_ENDS = (
    " ㄱ ㄲ ㄱㅅ ㄴ ㄴㅈ ㄴㅎ ㄷ ㄹ ㄹㄱ ㄹㅁ ㄹㅂ ㄹㅅ ㄹㅌ ㄹㅍ ㄹㅎ"
    " ㅁ ㅂ ㅂㅅ ㅅ ㅆ ㅇ ㅈ ㅊ ㅋ ㅌ ㅍ ㅎ"
)


@dataclass(frozen=True)
class Typo(Edit):
    """One keyboard slip: a neighbouring key, a swap, or a dropped or a doubled key.

    The kind is drawn uniformly from those that would change the word, and then its place. Keys
    have neighbours among the digits and on the QWERTY, Russian, Greek, Korean and Devanagari
    layouts. A word never loses its only key.
    """

    def __call__(self, text: str, span: Span, *, key: int) -> str:
        word = text[span[0] : span[1]]
        if not _SYLLABLE.search(composed := unicodedata.normalize("NFC", word)):
            return _slipped(_KEY.findall(word), key)
        keys_of, _ = _hangul()
        typed = _slipped(_KEY.findall(composed.translate(keys_of)), key)
        return _KEYS_OF_A_SYLLABLE.sub(_as_a_syllable, typed)


def _slipped(letters: list[str], key: int) -> str:
    places = range(len(letters))
    kinds: list[list[tuple[int, int, str]]] = [  # Each slip replaces some letters by a string.
        [
            (i, 1, near.upper() if letters[i].isupper() else near)
            for i in places
            for near in _NEIGHBOURS.get(letters[i].lower(), "")
        ],
        [(i, 2, b + a) for i, (a, b) in enumerate(itertools.pairwise(letters)) if a + b != b + a],
        [(i, 1, "") for i in places if len(letters) > 1],
        [(i, 1, 2 * letters[i]) for i in places],
    ]
    kinds = [slips for slips in kinds if slips]
    key, kind = divmod(key, len(kinds))
    start, count, typed = kinds[kind][key % len(kinds[kind])]
    return "".join([*letters[:start], typed, *letters[start + count :]])


@functools.cache
def _hangul() -> tuple[dict[int, str], dict[str, str]]:
    """Each Korean syllable's keys, and the reverse. Unicode lists the syllables in this order."""
    every = itertools.product(_STARTS, _VOWELS.split(" "), _ENDS.split(" "))
    keys_of = {code: "".join(keys) for code, keys in enumerate(every, start=ord("가"))}
    return keys_of, {keys: chr(code) for code, keys in keys_of.items()}


def _as_a_syllable(match: regex.Match[str]) -> str:
    """As an input method shows these keys: the longest syllable that they start, and the rest."""
    keys, (_, syllables) = match[0], _hangul()
    length = next((n for n in range(len(keys), 1, -1) if keys[:n] in syllables), 0)
    return syllables.get(keys[:length], "") + keys[length:]
