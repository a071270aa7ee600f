"""From `by=` to the slice of the data that each example belongs to."""

import numbers
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np

from flipscope.core import Indices, InputError, some
from flipscope.data import Examples
from flipscope.runtime import is_pandas, plain
from flipscope.sensitivity.model import IndexedData
from flipscope.sensitivity.spec import Words, word_spans

_MOST_SLICES, _MOST_NUMBERS_APART = 1000, 20
_NOT_INPUTS = {"label", "labels", "idx"}


@dataclass(frozen=True)
class Slicing:
    name: str
    values: list[Any] | None
    """One for each example, or `None` to take their lengths."""

    def slices(self, source: IndexedData, examples: Indices) -> dict[str, list[int]]:
        """Each slice's places among `examples`. Lengths, and many numbers, go by quartiles."""
        values = [
            _length(source.example(at)) if self.values is None else self.values[at]
            for at in examples.tolist()
        ]
        distinct = sorted(set(values) - {None}, key=lambda v: (isinstance(v, str), v))
        titles = {value: str(value) for value in distinct}
        if self.values is None or _are_measures(distinct):
            known = [value for value in values if value is not None]
            edges = np.quantile(known, [0.25, 0.5, 0.75], method="lower")
            for part in np.split(distinct, np.searchsorted(distinct, edges, side="right")):
                ends = dict.fromkeys(f"{end:.10g}" for end in (*part[:1], *part[-1:]))
                titles |= dict.fromkeys(part.tolist(), " to ".join(ends))
        found: dict[str, list[int]] = {title: [] for title in titles.values()}
        for place, value in enumerate(values):
            found.setdefault(titles.get(value, "(blank)"), []).append(place)
        return found


def sliced(data: Any, labels: Any, by: Any, tokens: Any) -> tuple[IndexedData, Slicing | None]:
    """The data, less a column that only names its slices; and those slices."""
    if by is None:
        return IndexedData(data, labels), None
    name, columns = "slice", _columns(data) if isinstance(by, str) else {}
    if isinstance(by, str):
        if by == "length" and by not in columns:
            return IndexedData(data, labels), Slicing(by, None)
        if by not in columns:
            raise InputError(
                f"by={by!r} is none of the data's columns ({some(list(columns)) or 'it has none'})"
                ". Give one value for each example, or 'length'. To keep a file's column, use "
                f"flipscope.data.read(path, keep=[{by!r}])."
            )
        name, by = by, columns[by]
        names_a_field = isinstance(tokens, Words) and tokens.field is not None
        if not (names_a_field or isinstance(data, Examples)) and _is_no_input(name, columns):
            rest = {key: column for key, column in columns.items() if key != name}
            data = data.drop(columns=name) if is_pandas(data) else rest
    source = IndexedData(data, labels)
    listed = isinstance(by, Sized) and not isinstance(by, Mapping)
    if not listed or len(by) != len(source):
        raise InputError(
            f"by= takes a column's name, 'length', or one value for each of the {len(source):,} "
            f"examples; not {by!r:.60}."
        )
    values = [_value(cell) for cell in (by.tolist() if is_pandas(by) else by)]
    if len(distinct := set(values) - {None}) > _MOST_SLICES and not _are_measures(distinct):
        raise InputError(
            f"by= (--by) would cut the data into {len(distinct):,} slices, and the most is "
            f"{_MOST_SLICES:,}. Give a column with fewer values, such as a topic."
        )
    return source, Slicing(name, values)


def _columns(data: Any) -> Mapping[str, Any]:
    if isinstance(data, Examples):
        features = {
            name: np.asarray(data.inputs)[:, at] for at, name in enumerate(data.columns or ())
        }
        return {**_columns(data.inputs), **features, **data.kept}
    if isinstance(data, Mapping) or (is_pandas(data) and data.ndim == 2):
        return dict(data.items())
    if names := getattr(data, "column_names", None):  # A hub data set.
        return {name: data[name] for name in names}
    if isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data):
        names = dict.fromkeys(name for row in data for name in row)
        return {name: [row.get(name) for row in data] for name in names}
    return {}


def _is_no_input(name: str, columns: Mapping[str, Any]) -> bool:
    """Whether it is a column of texts beside one input, or beside a table of numbers."""
    rest = [next(iter(columns[key])) for key in columns.keys() - {name, *_NOT_INPUTS}]
    whole = len(rest) == 1 or (bool(rest) and all(isinstance(v, numbers.Real) for v in rest))
    return whole and name not in _NOT_INPUTS and any(isinstance(v, str) for v in columns[name])


def _value(cell: Any) -> Any:
    cell = plain(cell)
    if isinstance(cell, float):
        return None if np.isnan(cell) else int(cell) if cell.is_integer() else cell
    return cell if isinstance(cell, int | None) else None if str(cell) == "<NA>" else str(cell)


def _are_measures(distinct: Sequence[Any] | set[Any]) -> bool:
    return len(distinct) > _MOST_NUMBERS_APART and not any(isinstance(v, str) for v in distinct)


def _length(example: Any) -> int:
    """The words in all its texts or, if it has none, its positions."""
    if words := _words(example):
        return words
    if isinstance(example, Mapping):
        mask = example.get("attention_mask")
        return max(map(_length, example.values())) if mask is None else int(sum(mask))
    sized = isinstance(example, Sized)
    return len(example) if sized and np.ndim(example) else 0


def _words(part: Any) -> int:
    if isinstance(part, Mapping):
        return _words([value for name, value in part.items() if name != "role"])
    if isinstance(part, list | tuple):
        return sum(map(_words, part))
    return len(word_spans(part)) if isinstance(part, str) else 0
