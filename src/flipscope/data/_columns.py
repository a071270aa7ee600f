"""Decide which columns of a table are its inputs and which is its label."""

import re
from collections.abc import Sequence
from itertools import filterfalse, islice
from typing import Any, Literal

from flipscope.core import InputError, some
from flipscope.data._conll import are_tags
from flipscope.data._examples import ReadOptions
from flipscope.data._images import is_image_name
from flipscope.data._names import (
    ANSWERS,
    ARRAYS,
    IDENTIFIERS,
    IMAGES,
    PAIRS,
    TEXTS,
    is_known,
    key,
    known_label,
    label_names,
)
from flipscope.data._shapes import locate
from flipscope.data._tables import Frame
from flipscope.data._values import has_fractions, is_missing, is_number

Content = Literal["image", "vector", "number", "prose", "word", "other"]
BITS = re.compile(r"[01]{2,}")
# Chinese and Japanese have no spaces, so their characters count as words.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\d_]{2,}\S*")
_ID_NAME = re.compile(r"(?:.*[\W_])?(?i:(?:q|u|uu|gu)?id|idx|ind)|.*[a-z]I[Dd]")
_ID_VALUE = re.compile(r"[A-Za-z_-]*(?:: )?\d[\d_-]*|[0-9a-f-]{16,}")


def _sample(column: Sequence[Any]) -> list[Any]:
    """Up to a few hundred of the cells that hold something, from the whole column."""
    cells = [cell for cell in column[:: max(1, len(column) // 200)] if not is_missing(cell)]
    return cells or list(islice(filterfalse(is_missing, column), 200))


def content_of(column: Sequence[Any]) -> Content:
    """What most of a column's cells hold."""
    cells = _sample(column)
    strings = [cell.strip() for cell in cells if isinstance(cell, str)]

    def most(count: int) -> bool:
        return 2 * count > len(cells)

    if most(sum(isinstance(cell, bytes) for cell in cells) + sum(map(is_image_name, strings))):
        return "image"
    lists = [cell for cell in cells if isinstance(cell, list) and cell]
    if most(sum(not isinstance(cell[0], str | dict) for cell in lists)):
        return "vector"
    bits = [cell for cell in strings if BITS.fullmatch(cell)]
    if most(len(bits)) and len(set(map(len, bits))) == 1 and any(b[0] == "0" for b in bits):
        return "vector"
    if most(sum(map(is_number, cells))):
        return "number"
    if not most(len(strings)):
        return "other"
    return "prose" if _mean_words(strings) >= 2 else "word"


def _mean_words(cells: Sequence[Any]) -> float:
    return sum(len(_WORD.findall(str(cell))) for cell in cells) / max(1, len(cells))


def _is_categorical(column: Sequence[Any]) -> bool:
    cells = _sample(column)
    return 0 < len({str(cell).casefold() for cell in cells}) <= max(2, len(cells) / 2)


def choose_columns(table: Frame, options: ReadOptions) -> tuple[dict[str, Content], str | None]:
    """The input columns with what they hold, and the label column. Guesses join the warnings."""
    asked = [table.find(wanted) for wanted in options.columns]
    names = [name for name in table.columns if name not in asked]
    # A `y` that holds fractions can't be classes, and is as often a coordinate as a target.
    ys = [name for name in names if key(name) == "y" and has_fractions(table.columns[name])]
    usual = label_names(name for name in names if name not in ys)
    answers = [*locate(" ".join(ANSWERS), names).values()]
    # A question's label is its answer, whatever `category` it has.
    answered = answers and locate("question", table.columns) and not locate("label labels", names)
    usual = answers if answered else usual
    label = options.label and table.find(options.label)
    if label in asked:
        raise InputError(f"{label!r} can't be both an input (--column) and the --label.")
    if label is None and options.own_labels:
        label = answers[0] if answered else known_label(usual, table.source)
    # Even when labels aren't wanted, a column of them is no input.
    names = [name for name in names if name not in ([label] if label else usual)]
    identifiers = [name for name in names if IDENTIFIERS.fullmatch(key(name))]
    free = {name: content_of(table.columns[name]) for name in names if name not in identifiers}
    kept = set(table.kept(options.keep).values())
    free = {name: free[name] for name in free if name not in kept or free[name] == "number"}
    chosen = {name: content_of(table.fields[name]) for name in asked or _inputs(free, table)}
    others = {name: content for name, content in free.items() if name not in chosen}
    if label is None and options.own_labels:
        label = _guess_label(table, {n: others[n] for n in others if n not in {*ys, *kept}})
        if label is None and {*ys} & {*chosen} and not {"x", "z"} <= {*map(key, chosen)}:
            raise InputError(
                f"{table.source}: {ys[0]!r} holds fractions, so it could be an input or a "
                f"regression's target. Give `--label none` for an input, or --label {ys[0]}."
            )
    if not asked:
        unused = [name for name in (*identifiers, *others) if name != label]
        _report(table, chosen, {name: free.get(name) for name in unused}, label, options)
    return chosen, label


def _report(
    table: Frame,
    chosen: dict[str, Content],
    unused: dict[str, Content | None],
    label: str | None,
    options: ReadOptions,
) -> None:
    """Warn of the `unused` columns that could have been inputs."""
    by_name = any(is_known(name.rpartition(".")[2]) for name in chosen)
    numeric = set(chosen.values()) == {"number"}
    rivals = [
        repr(name)
        for name, content in unused.items()
        if numeric
        or (content == "number" and not by_name)
        or (content == "prose" and not _is_categorical(table.columns[name]))
    ]
    if rivals or (numeric and label and not options.label and key(label) != "label"):
        table.warnings.append(
            f"{table.source}: took {some([*map(repr, chosen)])} as the input and "
            + (f"{label!r} as the label" if label else "none as the label")
            + (f", leaving out {some(rivals)}" if rivals else "")
            + ". Choose others with --column and --label."
        )


def _inputs(contents: dict[str, Content], table: Frame) -> list[str]:
    def holding(*wanted: Content) -> list[str]:
        return [name for name, content in contents.items() if content in wanted]

    def called(names: list[str], usual: frozenset[str]) -> list[str]:
        return [name for name in names if key(name.rpartition(".")[2]) in usual]

    strings, numbers = holding("prose", "word"), holding("number")
    keys = {key(name): name for name in strings}
    if pair := next(([keys[a], keys[b]] for a, b in PAIRS if a in keys and b in keys), None):
        return pair
    images, vectors, texts = holding("image"), holding("vector"), called(strings, TEXTS)
    if (unusable := called(holding("other"), TEXTS)) and not (texts or images or vectors):
        raise InputError(
            f"Column {unusable[0]!r} of {table.source} holds no plain text. "
            "Fill it, or choose another with --column NAME."
        )
    varied = [name for name in strings if not _is_categorical(table.columns[name])]
    prose = [name for name in holding("prose") if name in varied]
    pictures = called(images, frozenset({"image", "img"})) or called(images, IMAGES) or images
    by_name = images + texts if images and texts else pictures or texts or called(vectors, ARRAYS)
    if not (by_name or vectors or prose) and (len(numbers) > 1 or (numbers and not strings)):
        check_guess(table, *numbers)
        return numbers
    candidates = by_name or vectors or prose or holding("prose") or varied or strings
    if len(candidates) != 1:
        listed = some([repr(name) for name in candidates or table.columns], 12)
        raise InputError(
            f"Can't tell which column of {table.source} holds the inputs: {listed}. Choose "
            "with --column NAME (twice for a pair of texts). If each line is one text, give "
            "`--separator none`. If all are inputs, give --frame."
        )
    if not images:
        check_guess(table, *candidates, by_name=bool(by_name))
    return candidates


def check_guess(table: Frame, name: str, *more: str, by_name: bool = False) -> None:
    """Refuse columns that can't be the input, whether chosen `by_name` or by what they hold."""
    samples = {other: _sample(table.columns[other]) for other in table.columns.keys() - more}
    cells = samples.pop(name)
    one_word = content_of(cells) == "word"
    doubtful = not by_name or (one_word and len(cells) > 3 and _is_categorical(cells))
    # Text of any kind outweighs single words, and what couldn't be read outweighs a guess.
    unread = [
        other
        for other, own in samples.items()
        if content_of(own) in (("other", "prose") if by_name else ("other",))
        and _mean_words(own) > _mean_words(cells) + 1
    ]
    ids = all(map(_ID_NAME.fullmatch, (name, *more))) or (
        one_word and all(_ID_VALUE.fullmatch(str(cell)) for cell in cells)
    )
    cure = "Choose the input with --column NAME"
    if one_word and any(map(are_tags, samples.values())):
        fault = "has a row for each word, beside its tag"
        cure = "Give sentences, lists of tokens, or CoNLL's tabs with a blank line after a sentence"
    elif ids and not by_name:
        fault = "holds identifiers"
    elif doubtful and unread:
        fault = f"holds less of the text than {unread[0]!r} does"
    elif not by_name and (asked := locate("questions", samples)):
        fault = f"leaves out the lists in {asked['']!r}"
        cure = "Give a row for each question, or choose the input with --column NAME"
    elif all(str(cell).startswith(("['", "{'", "[{'")) for cell in cells):
        fault = "holds Python's lists or objects"
    elif key(name) not in TEXTS and any(key(name) in pair for pair in PAIRS):
        fault = "is half of a pair, whose other half is missing or empty"
    else:
        return
    raise InputError(f"{table.source}: the likeliest input, {name!r}, {fault}. {cure}.")


def _guess_label(table: Frame, contents: dict[str, Content]) -> str | None:
    """The column of answers, or else the only one left that has few distinct values."""
    if answers := locate(" ".join(ANSWERS), contents):
        return answers[""]
    candidates = [
        name
        for name, content in contents.items()
        if content in ("number", "word", "prose")
        and _mean_words(_sample(table.columns[name])) < 6  # A longer one is a prompt or a reply.
        and (_is_categorical(table.columns[name]) or (len(contents) == 1 and content != "prose"))
    ]
    if len(candidates) == 1:
        table.warnings.append(
            f"{table.source}: took column {candidates[0]!r} for the labels. If that is wrong, "
            "give --label NAME or `--label none`."
        )
        return candidates[0]
    if candidates:
        table.warnings.append(
            f"{table.source}: read no labels, as they could be any of "
            f"{some([repr(name) for name in candidates], 12)}. Choose with --label NAME."
        )
    return None
