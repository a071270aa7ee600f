"""Truth tables with a row for each string: the inputs' columns, and then the outputs'."""

import functools
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from flipscope.boolean import _packed
from flipscope.boolean._limits import MAX_ROW_BITS, table_bits
from flipscope.boolean._reading import (
    Output,
    PartialFunction,
    choose_output,
    cover,
    refuse_conflicts,
)
from flipscope.core import InputError, Rows, Text, split_rows

_MINUS_ONE = "m"
_SYMBOLS = {
    **dict.fromkeys(("false", "f", "no"), "0"),
    **dict.fromkeys(("true", "t", "yes"), "1"),
    **dict.fromkeys(("-", "–", "x", "?", "*"), "-"),
}
_NUMBER = re.compile(r"(\+?[01]|[-−]1)([.,]0*)?(e[-+]?0+)?")
_STRING = re.compile(r"[01-]{2,}")


@dataclass(frozen=True)
class Column:
    """A column of a table, with one of the characters 0, 1 and - for each row."""

    name: str
    values: str


def read_csv(
    text: Text, output: Output, bits: int | None, separator: str | None
) -> PartialFunction:
    if text.utf8.count(b"\n") > 3 << MAX_ROW_BITS:
        raise InputError(
            f"{text.name} is too long: tables of rows go up to {MAX_ROW_BITS} bits. "
            "Save the output column alone as a .npy file."
        )
    return read_rows(split_rows(text, separator=separator, spaces=True), text.name, output, bits)


def read_rows(table: Rows, file: str, output: Output, bits: int | None) -> PartialFunction:
    rows: list[Sequence[str]] = list(zip(*table.columns, strict=True))
    # A row of dashes says nothing, whether it is a rule under the header or all don't-cares.
    kept = [i for i, row in enumerate(rows) if len(row) == 1 or not all(map(_is_rule, row))]
    if not kept:
        raise InputError(f"{file} has no rows of 0 and 1.")
    rows, lines = [rows[i] for i in kept], [table.lines[i] for i in kept]
    warnings = list(table.warnings)
    names: Sequence[str] = [""] * len(rows[0])
    if _is_header(rows[0]):
        names, rows, lines = rows[0], rows[1:], lines[1:]
    elif len(rows) == 1:  # The values alone, along one line.
        names, rows, lines = [""], [[cell] for cell in rows[0]], lines * len(rows[0])
    if not rows:
        raise InputError(f"{file} has a header but no rows of 0 and 1 under it.")
    cells = list(zip(*rows, strict=True))
    if len(cells) > 1 and _numbers_the_rows(cells[0]):
        names, cells = names[1:], cells[1:]
    while len(cells) > 2 and not any(_symbol(c) or _STRING.fullmatch(c) for c in cells[-1]):
        warnings.append(f"{file}: left out the column {names[-1][:20]!r}, which has no bits.")
        names, cells = names[:-1], cells[:-1]
    columns = []
    for name, column in zip(names, cells, strict=True):
        columns += _columns(name, column, lines, file, warnings)
    return read_columns(columns, file, output, bits, warnings)


def read_columns(
    columns: Sequence[Column], file: str, output: Output, bits: int | None, warnings: Sequence[str]
) -> PartialFunction:
    """A lone column lists the values in the order of the strings."""
    if len(columns) == 1:
        values = columns[0].values
        bits = _packed.bits_of_length(len(values), f"The one column of {file}")
        choose_output(output, 1, file)
        ones, unspecified = (_packed.pack(_packed.matches(values, symbol)) for symbol in "1-")
        return PartialFunction(ones, bits, 0, 1, None, None, unspecified, warnings)
    guessed = False
    if bits is None:
        complete = complete_inputs(columns)
        guessed, bits = not complete, complete or len(columns) - 1
        if guessed and complete_inputs(columns[::-1]):
            raise InputError(
                f"The last columns of {file} list every string, so they look like its inputs. Put "
                f"the outputs last; or, if they are, give --bits {bits}."
            )
    if table_bits(bits) >= len(columns):
        raise InputError(
            f"{file} has {len(columns)} columns: too few for {bits} bits and an output."
        )
    inputs, outputs = columns[:bits], columns[bits:]
    names = [column.name for column in outputs] if all(c.name for c in outputs) else []
    chosen = choose_output(output, len(outputs), file, names)
    rows = list(zip(_strings(inputs), outputs[chosen].values, strict=True))
    ones, zeros = (cover((cube for cube, value in rows if value == v), bits) for v in "10")
    hint = f" Its first {bits} columns were taken for the inputs; --bits gives another number."
    refuse_conflicts(ones, zeros, bits, file, hint)
    variables = [column.name or f"x{j}" for j, column in enumerate(inputs)]
    name = names[chosen] if names else None
    zeros |= ones
    if guessed and (~zeros).any():
        warnings = [*warnings, f"{file} doesn't list every string.{hint}"]
    return PartialFunction(
        ones, bits, chosen, len(outputs), name, variables, ~zeros, warnings, hint
    )


def complete_inputs(columns: Sequence[Column]) -> int | None:
    """The n for which the first n columns hold every string once, if there is one."""
    rows = len(columns[0].values)
    bits = rows.bit_length() - 1
    if not 0 < bits < len(columns) or any("-" in column.values for column in columns[:bits]):
        return None
    return bits if len(set(_strings(columns[:bits]))) == rows == 1 << bits else None


def _strings(columns: Sequence[Column]) -> list[str]:
    return ["".join(row) for row in zip(*(column.values for column in columns), strict=True)]


@functools.lru_cache(maxsize=256)
def _symbol(cell: str) -> str | None:
    cell = unicodedata.normalize("NFKC", cell).lower()
    if number := _NUMBER.fullmatch(cell):
        return _MINUS_ONE if number[1][0] in "-−" else number[1][-1]
    return _SYMBOLS.get(cell)


def _is_rule(cell: str) -> bool:
    return not cell.strip("-–:=")


def _is_header(cells: Sequence[str]) -> bool:
    """Whether a first row names the columns. Names such as `x` and `f` are also values."""
    if cells[0] == "" and len(cells) > 2:  # pandas leaves the column of row numbers unnamed.
        return True
    if len(cells) > 2 and list(cells) == [str(j) for j in range(len(cells))]:
        return True
    words = [cell for cell in cells if re.search(r"[^\W\d]", cell) and _symbol(cell) is None]
    letters = sorted(cell.lower() for cell in cells)
    return letters == ["f", "x"] or (bool(words) and not {"0", "1"} & set(cells))


def _numbers_the_rows(cells: Sequence[str]) -> bool:
    if len(cells) <= 2:
        return False
    return any(all(cell == str(i) for i, cell in enumerate(cells, start)) for start in (0, 1))


def _columns(
    name: str, cells: Sequence[str], lines: Sequence[int], file: str, warnings: list[str]
) -> list[Column]:
    """One column of bits, or several if its cells are whole strings such as 0110."""
    length = len(cells[0])
    if _symbol(cells[0]) is None and all(len(c) == length and _STRING.fullmatch(c) for c in cells):
        return [Column("", "".join(values)) for values in zip(*cells, strict=True)]
    symbols = [_symbol(cell) or "!" for cell in cells]
    values = "".join(symbols)
    if "!" in values or (_MINUS_ONE in values and "0" in values):
        row = values.index("!" if "!" in values else _MINUS_ONE)
        found = repr(cells[row][:20]) if cells[row] else "an empty cell"
        raise InputError(
            f"Line {lines[row]} of {file} has {found} where a bit should be. A column "
            "holds 0 and 1, true and false, or +1 and -1, with - for a don't-care."
        )
    if _MINUS_ONE in values:
        if (note := f"{file}: read +1 as 0 and -1 as 1, the signs being (-1)^bit.") not in warnings:
            warnings.append(note)
        values = values.translate(str.maketrans("1" + _MINUS_ONE, "01"))
    return [Column(name, values)]
