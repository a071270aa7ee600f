"""Named columns, and how to get them from text files and workbooks."""

import re
import statistics
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress, islice
from pathlib import Path
from typing import Any

from flipscope.core import Cells, InputError, Rows, Text, read_sheet, some, split_rows
from flipscope.data._conll import read_sentences, word_column
from flipscope.data._examples import ReadOptions
from flipscope.data._images import is_image_name
from flipscope.data._labels import FASTTEXT
from flipscope.data._names import IDENTIFIERS, choose_split, find, is_known, key
from flipscope.data._shapes import IMPLIED_HEADERS
from flipscope.data._values import is_missing, is_number, parsed

_ENDS_WITH_LABEL = re.compile(r"\D[,;|]( ?-?\d{1,3}|[A-Za-z_]+)$")
# fastText's own scripts put a comma between the label and the text.
_FASTTEXT = re.compile(rf"(?<!\w){FASTTEXT}(\S+?)(?:\s*,)?(?:\s+|$)")
_LABEL_WORD = re.compile(rf"(?:^| ){FASTTEXT}[^\s,;|]+(?: |$)")
_LABEL_CELL = re.compile(rf'"?{FASTTEXT}[^\s,;|]+[,;|]\S')


@dataclass(kw_only=True)
class Frame:
    """Columns of one length, whatever format they came from."""

    #: A column of objects is opened into a column for each key, such as `meta.text`.
    columns: dict[str, Sequence[Any]]
    source: str
    #: Where relative paths in it start.
    folder: Path = Path()
    #: The line of the file on which each row starts.
    lines: Sequence[int] | None = None
    #: For each column of class indices, the names that they stand for.
    class_names: dict[str, Sequence[str]] = field(default_factory=dict)
    #: The decimal mark that the format implies, if the values leave it open.
    decimal: str | None = None
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.whole, self.columns = self.columns, _opened(self.columns)
        #: All that can be asked for by name: the objects, and their parts.
        self.fields = self.columns | self.whole

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    @property
    def has_header(self) -> bool:
        """False if the names are only the numbers that `name_columns` gave."""
        return list(self.columns) != [str(j + 1) for j in range(len(self.columns))]

    def find(self, wanted: str) -> str:
        source = self.source + ("" if self.has_header else ", which has no header")
        return find(wanted, list(self.fields), source)

    def kept(self, names: Sequence[str]) -> dict[str, str]:
        """The column that each name means. "length" needs none, since examples have their own."""
        has_length = "length" in map(key, self.fields)
        return {name: self.find(name) for name in names if name != "length" or has_length}

    def where(self, *rows: int) -> str:
        """How a user would find these rows in the file."""
        if self.lines is None:
            return f"row {some([row + 1 for row in rows])}"
        return f"line {some([self.lines[row] for row in rows])}"


def _opened(columns: dict[str, Sequence[Any]]) -> dict[str, Sequence[Any]]:
    opened: dict[str, Sequence[Any]] = {}
    for name, cells in columns.items():
        if isinstance(first := parsed(next(iter(cells), None)), dict) and "choices" in first:
            cells = list(map(parsed, cells))  # A quiz's object, which a CSV file holds as text.
        objects = isinstance(cells, list) and all(isinstance(c, dict | None) for c in cells)
        keys = Counter(part for cell in cells for part in cell or ()) if objects else Counter()
        # Keys that differ from row to row are data, and would make a column each.
        if keys and len(keys) * len(cells) <= 1000 * keys.total():
            opened |= _opened({f"{name}.{k}": [(c or {}).get(k) for c in cells] for k in keys})
        else:
            opened[name] = cells
    return opened


def name_columns(
    header: Iterable[object] | None, columns: Iterable[Sequence[Any]], source: str
) -> dict[str, Sequence[Any]]:
    """Pair names with columns. Without a header, the names are 1, 2, 3, …"""
    if header is None:
        return {str(j): column for j, column in enumerate(columns, 1)}
    names = [str(name).strip() or f"unnamed {j}" for j, name in enumerate(header, 1)]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"{source} has two columns named {twice[0]!r}. Rename one, or give --no-header "
            "if the first row is data."
        )
    return dict(zip(names, columns, strict=True))


def looks_like_header(cells: Sequence[str], options: ReadOptions) -> bool:
    """Whether a row names a column that is usual or was asked for, and holds no sentence."""
    asked = {key(name) for name in (*options.columns, options.label) if name}
    named = any(is_known(c) or (key(c) in asked and not is_number(c)) for c in cells)
    return named and all(len(cell.split()) <= 4 for cell in cells)


def _header_test(options: ReadOptions) -> Callable[[list[str]], bool] | None:
    return None if options.header is False else lambda row: looks_like_header(row, options)


def _delimited_table(text: Text, options: ReadOptions, *, spaces: bool = False) -> Frame:
    """The table in a CSV, TSV or similar file."""
    is_header = _header_test(options)
    rows = split_rows(text, separator=options.separator, is_header=is_header, spaces=spaces)
    return _from_rows(rows, text.name, options)


def sheet_table(path: Path, options: ReadOptions) -> Frame:
    """The table in a workbook, whose sheets are its splits."""
    warnings: list[str] = []

    def choose(sheets: list[str]) -> str:
        return choose_split(options.split, sheets, path, warnings, "sheet")

    rows = read_sheet(path, choose, _header_test(options))
    rows.warnings[:0] = warnings
    return _from_rows(rows, str(path), options)


def _from_rows(rows: Rows, source: str, options: ReadOptions) -> Frame:
    columns, lines, warnings = rows.columns, rows.lines, rows.warnings
    first = [column[0] for column in columns]
    # Files joined end to end repeat their header. Numbers could as well be data.
    repeats: set[int] = set()
    if not all(map(is_number, first)):
        repeats = {i for i, cell in enumerate(columns[0]) if i and cell == first[0]}
        for name, column in zip(first[1:], columns[1:], strict=True):
            repeats = repeats and {i for i, c in enumerate(column) if c == name and i in repeats}
    in_body = bytes(i > 0 and i not in repeats for i in range(len(lines)))

    numbered = _is_numbering(first)
    implied = None if options.header else _implied_header(columns, int(numbered))
    has_header = numbered if implied else options.header
    if has_header is None:
        heads = (list(islice(compress(column, in_body), 1000)) for column in columns)
        has_header, sure = _first_is_header(first, heads, options)
        if not sure:
            taken, flag = ("names", "--no-header") if has_header else ("data", "--header")
            warnings.append(
                f"{source}: took line {lines[0]} for {taken}. If that is wrong, give {flag}."
            )
    if has_header:
        if again := [lines[i] for i in sorted(repeats)]:
            warnings.append(f"{source}: skipped line {some(again)}, which repeats the header.")
        if not any(in_body):
            raise InputError(f"{source} has a header but no examples.")
        lines = array("I", compress(lines, in_body))
        for j, column in enumerate(columns):  # One at a time, to save memory.
            columns[j] = Cells(compress(column, in_body))
    return Frame(
        columns=name_columns(implied or (first if has_header else None), columns, source),
        source=source,
        folder=Path(source).parent,
        lines=lines,
        decimal="." if rows.separator in (",", " ") else None,
        warnings=warnings,
    )


def _is_numbering(row: list[str]) -> bool:
    """Whether this is what pandas writes for columns that have no names."""
    counting = list(filter(None, row))
    return len(counting) > 2 and counting == [str(j) for j in range(len(counting))]


def _implied_header(columns: list[Cells], start: int) -> Sequence[str] | None:
    for header, answers in IMPLIED_HEADERS.items():
        keys = columns[len(header) - 1] if len(columns) >= len(header) else Cells()
        questions = (len(cell.split()) > 3 or "?" in cell for cell in columns[0])
        lettered = all(cell.upper() in answers for cell in islice(keys, start, None))
        if len(keys) > start and lettered and any(questions):
            return [*header, *map(str, range(len(header) + 1, len(columns) + 1))]
    return None


def _first_is_header(
    first: list[str], columns: Iterable[list[str]], options: ReadOptions
) -> tuple[bool, bool]:
    """Whether the first row holds names, and whether that is sure. `columns` are below it."""
    recurring, numeric, longest = set(), [], 0.0
    for name, cells in zip(first, columns, strict=True):
        if name and name in cells:
            recurring.add(name)
        given = [cell for cell in set(cells) if not is_missing(cell)]
        if given and all(map(is_number, given)):
            numeric.append(name)
        elif cells:
            longest = max(longest, statistics.median(len(cell.split()) for cell in cells))
    if looks_like_header([name for name in first if name not in recurring], options):
        return True, not any(map(is_number, first))
    if _is_numbering(first):
        return True, False
    if any(not is_number(name) and not is_missing(name) for name in numeric):
        return True, all(len(name.split()) <= 4 for name in first)
    if recurring or not all(map(is_missing, numeric)):
        return False, True
    return max(len(name.split()) for name in first) <= min(3, longest / 2), False


def text_table(text: Text, options: ReadOptions, *, delimited: bool) -> Frame:
    """The table in a text file. Unless it is, or should be, `delimited`, a line is an example."""
    head = list(islice(filter(None, map(str.strip, text.lines())), 200))
    if not head:
        raise InputError(f"{text.name} is empty.")

    def cells(line: str, separators: str) -> list[str]:
        return re.split(f"[{separators}]", line)

    def is_header(line: str) -> bool:
        names = cells(line, "\t,;|")
        return sum(is_known(name) or bool(IDENTIFIERS.fullmatch(key(name))) for name in names) > 1

    def mostly(test: Callable[[str], object]) -> bool:
        return sum(bool(test(line)) for line in head) >= 0.75 * len(head)

    if not options.columns and not options.separator and (at := word_column(text)) is not None:
        return _list_table(text, "text", read_sentences(text, at))
    if delimited and not _LABEL_WORD.search(head[0]):
        return _delimited_table(text, options)
    headed = options.header or any(map(is_header, head[:5]))
    delimited = headed or mostly(_LABEL_CELL.match) or options.separator is not None
    if not delimited and any(map(_FASTTEXT.search, head)):
        return _with_labels_apart(_list_table(text, "text"))
    if mostly(lambda line: all(is_number(cell) for cell in cells(line, "\t ,;|") if cell)):
        return _delimited_table(text, options, spaces=True)
    asked = options.columns or options.label
    if delimited or asked or mostly(lambda line: "\t" in line) or mostly(_ENDS_WITH_LABEL.search):
        return _delimited_table(text, options)
    table = _list_table(text, "image" if mostly(is_image_name) else "text")
    if options.header is None and is_known(head[0]):
        table.warnings.append(
            f"{text.name}: took {head[0]!r} for an example. If it is a heading, give --header."
        )
    return table


def _list_table(text: Text, name: str, entries: Iterable[tuple[int, str]] | None = None) -> Frame:
    """One column, of the `entries` after their line numbers, or else of the lines themselves."""
    column, lines = Cells(), array("I")
    for line, entry in enumerate(text.lines(), 1) if entries is None else entries:
        if entry.strip():
            column.extend([entry.strip()])
            lines.append(line)
    return Frame(
        columns={name: column},
        source=text.name,
        folder=Path(text.name).parent,
        lines=lines,
        warnings=list(text.warnings),
    )


def _with_labels_apart(table: Frame) -> Frame:
    """To fastText, every word that starts with `__label__` is a label, wherever it stands."""
    lines = table.columns["text"]
    labels = [set(_FASTTEXT.findall(line)) for line in lines]
    if several := [row for row, found in enumerate(labels) if len(found) > 1]:
        table.warnings.append(
            f"{table.source}: {table.where(*several)} has several labels. An answer is checked "
            "against one, so such lines are measured without a label."
        )
    texts = Cells(_FASTTEXT.sub("", line) for line in lines)
    single = Cells(found.pop() if len(found) == 1 else "" for found in labels)
    return replace(table, columns={"text": texts, "label": single})
