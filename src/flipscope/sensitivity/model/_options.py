"""The options of a multiple-choice record, and their letters."""

import string
from collections.abc import Mapping, Sequence
from typing import Any

from flipscope.core import InputError
from flipscope.data import OPTIONS
from flipscope.runtime import plain
from flipscope.sensitivity.model._framed import Framed

LETTERS = string.ascii_uppercase


def options_of(example: Any) -> dict[str, str]:
    """An example's options, by the data's own name for each, or else by letter."""
    example = example.example if isinstance(example, Framed) else example
    names = [name for name in OPTIONS if isinstance(example, Mapping) and name in example]
    if not names:
        return {}
    given = example[names[0]]
    keys: Any = None
    if isinstance(given, Mapping):  # Either {"A": ..., "B": ...} or, as in ARC, two lists.
        listed = "text" in given
        keys, given = (given.get("label"), given["text"]) if listed else (given, [*given.values()])
    texts = plain(given)
    if (
        len(names) > 1
        or not isinstance(texts, list | tuple)
        or not 2 <= len(texts) <= len(LETTERS)
        or not all(isinstance(text, str | int | float) and str(text).strip() for text in texts)
        or (keys is not None and len(set(keys)) != len(texts))
    ):
        raise InputError(
            f"An example's {' and '.join(names)} are {example[names[0]]!r:.80}. Give each example "
            f"one list of 2 to {len(LETTERS)} options, none of them empty."
        )
    named = zip(LETTERS if keys is None else keys, texts, strict=False)
    return {str(name): str(text) for name, text in named}


def lettered(labels: Sequence[Any], examples: Sequence[Any]) -> list[Any]:
    """Each label as its option's letter, if all of them name an option in one and the same way.

    A label may be the option's number from 0, its name in the data, or its text.
    """
    options = [options_of(example) for example in examples]
    given = {
        at: str(int(label) if isinstance(label, float) and label % 1 == 0 else label).casefold()
        for at, label in enumerate(labels)
        if label is not None and label == label and options[at]
    }
    ways: list[Any] = [lambda own: range(len(own)), dict.keys, dict.values]
    if all(isinstance(labels[at], str) for at in given):  # Then "2" is a name or a text first.
        ways = [*ways[1:], ways[0]]
    # If no way fits, the labels are reworded, so that numbers from 1 aren't read as from 0.
    found = {at: f"option {text}" for at, text in given.items()}
    for way in ways:
        known = {at: [str(name).casefold() for name in way(options[at])] for at in given}
        if all(text in known[at] for at, text in given.items()):
            found = {at: LETTERS[known[at].index(text)] for at, text in given.items()}
            break
    return [found.get(at, label) for at, label in enumerate(labels)]
