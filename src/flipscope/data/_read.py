"""Find a source's format and hand it to the right reader."""

import re
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path

from flipscope.core import MAX_LINE, MAX_TEXT_BYTES, WORKBOOKS, InputError, read_text, some
from flipscope.data._arrays import IDX_MAGIC, NPY_MAGIC, load_array, read_array, read_npz
from flipscope.data._columns import content_of
from flipscope.data._conll import SUFFIXES as CONLL
from flipscope.data._examples import Examples, Labels, ReadOptions
from flipscope.data._folders import first_bytes, is_note, is_saved_dataset, list_files, read_images
from flipscope.data._from_table import from_table
from flipscope.data._images import is_image_name
from flipscope.data._json import json_table
from flipscope.data._labels import as_labels
from flipscope.data._names import IDENTIFIERS, choose_split, find, key, known_label, split_of
from flipscope.data._tables import Frame, sheet_table, text_table

# Each format's suffixes. Any other file is read as lines.
_SUFFIXES = {
    "delimited": ".csv .tsv .tab .psv",
    "json": ".json .jsonl .ndjson",
    "lines": " ".join([".txt", *CONLL]),
    "workbook": " ".join(WORKBOOKS),
    "parquet": ".parquet",
    "array": ".npy",
    "npz": ".npz",
}
_FORMATS = {suffix: kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_REFUSED = {
    ".xls .xlsb .ods .numbers": "a kind of workbook that isn't read. Save it as .xlsx or CSV",
    ".docx .doc .rtf .pdf": "a document. Save it as plain text",
    ".zip .tar .tgz .7z .bz2 .xz": "an archive. Unpack it",
    ".pkl .pickle .pt .pth": "a pickle, and opening one can run any code. Save it as .npz or CSV",
}


def read(
    source: str | PathLike[str],
    *,
    columns: Sequence[str] | None = None,
    label: str | None = None,
    labels: str | PathLike[str] | None = None,
    split: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    records: bool | Sequence[str] = False,
    keep: Sequence[str] | None = None,
    frame: bool = False,
) -> Examples:
    """Read the examples in a file, a folder or `hf:NAME[:CONFIG]`.

    Whatever isn't given is found if it is unambiguous, and is an `InputError` naming the
    candidates if not. Everything guessed or skipped is listed in the result's `warnings`.

    Args:
        source: Text lines, CoNLL, CSV, TSV, .xlsx, JSON, JSON Lines, Parquet, .npy, .npz, IDX, an
            image, a folder of images or of splits, or a data set on the Hugging Face hub.
        columns: The input column, by name or by number from 1; two for pairs of texts; any
            number of numeric ones; or the array of a .npz file.
        label: The column or array of labels, or "none".
        labels: A separate file of labels: one for each example, in order, or for a folder of
            images a table that names them.
        split: Which split or sheet, where there are several. By default, a held-out one.
        encoding: Of a text file, such as "cp1250".
        separator: One character, "tab", "space", or "none" for a single column.
        header: Whether a table's first row holds names.
        decimal: The decimal mark, "." or ",", for numbers such as 1,400 that don't show it.
        records: Keep each row's fields together, by name. `True` does so for a table that has a
            question with options or a passage; a list names fields that any table must have.
            A column of chat messages is read as chats without this.
        keep: Further columns of a table, such as a topic, to give in the result's `kept`.
        frame: Read a table's `columns`, or all but its label and identifiers, as a data frame whose
            columns may be numbers, texts or Booleans. It needs the `pandas` extra.
    """
    unlabelled = label is not None and label.lower() == "none"
    if unlabelled and labels is not None:
        raise InputError("`--label none` and --labels contradict each other. Give one of them.")
    if decimal not in (None, ".", ","):
        raise InputError(f"--decimal must be '.' or ',', not {decimal!r}.")
    options = ReadOptions(
        columns=_listed(columns),
        label=None if unlabelled else label,
        own_labels=not unlabelled and labels is None,
        split=split,
        encoding=encoding,
        separator=separator,
        header=header,
        decimal=decimal,
        records=bool(records),
        fields=() if isinstance(records, bool) else _listed(records),
        keep=_listed(keep),
        frame=frame,
    )
    try:
        return _read(fspath(source), labels, options)
    except MemoryError as error:
        raise InputError(f"{source} doesn't fit in memory. Give a part of it.") from error


def _listed(names: Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _read(name: str, labels: str | PathLike[str] | None, options: ReadOptions) -> Examples:
    path = None if name.startswith("hf:") else _existing(name)
    files = list_files(path) if path and path.is_dir() else []
    warnings: list[str] = []
    label_file = None if labels is None else _existing(labels)
    if label_file and not (any(map(is_image_name, files)) and _names_its_rows(label_file, options)):
        options = replace(options, labels=_read_labels(label_file, options, warnings), label=None)
        label_file = None

    if path is None or is_saved_dataset(path):
        from flipscope.data._arrow import hub_table

        spec = str(path or name.removeprefix("hf:"))
        examples = from_table(hub_table(spec, options.split), options)
    elif not path.is_dir():
        examples = _read_file(path, options)
    elif _holds_images(files):
        own = replace(options, split=None)
        examples = read_images(path, files, options, label_file, lambda file: _table(file, own))
    else:
        examples = _read_split(path, files, options, warnings)
    if options.frame and examples.kind != "frame":
        raise InputError(f"{name} isn't a table, so it makes no data frame. Leave out --frame.")
    if set(options.keep) - {"length"} and not examples.kept:
        raise InputError(f"{name} isn't a table, so it has no column {options.keep[0]!r}.")
    return replace(examples, warnings=(*warnings, *examples.warnings))


def _existing(name: str | PathLike[str]) -> Path:
    path = Path(name).expanduser()
    try:
        if fspath(name) and path.exists():
            return path
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from error
    hub = re.fullmatch(r"[\w-]+/[\w:-]+", fspath(name))
    hint = f" For a data set on the hub, write hf:{name}." if hub else ""
    raise InputError(f"There is no file or folder {fspath(name)!r}.{hint}")


def _suffix(name: str | Path) -> str:
    return Path(str(name).lower().removesuffix(".gz")).suffix


def _format(path: Path) -> str:
    """By content for binary formats, else by name."""
    start = first_bytes(path) if path.is_file() else b"?"  # Looking would use up a pipe's start.
    suffix = _suffix(path)
    for suffixes, reason in _REFUSED.items():
        if suffix in suffixes.split():
            raise InputError(f"{path} is {reason} first.")
    if not start:
        raise InputError(f"{path} is empty.")
    if start.startswith(NPY_MAGIC) or IDX_MAGIC.match(start):
        return "array"
    if start.startswith(b"PK\x03\x04"):
        return "workbook" if suffix in WORKBOOKS else "npz"
    if start.startswith(b"PAR1\x15"):
        return "parquet"
    if _FORMATS.get(suffix) in ("array", "npz", "parquet"):
        raise InputError(f"{path} is damaged or isn't a {suffix} file. Save it again.")
    return "image" if is_image_name(path) else _FORMATS.get(suffix, "lines")


def _table(path: Path, options: ReadOptions, shards: Sequence[Path] = ()) -> Frame:
    kind, *_ = map(_format, (path, *shards))
    if kind == "workbook":
        return sheet_table(path, options)
    if kind != "json":
        options.refuse(path, "split")
    if kind == "parquet":
        from flipscope.data._arrow import parquet_table

        return parquet_table([path, *shards])
    if kind == "image":
        options.refuse(path, "column", "label")
        return Frame(columns={"image": [path.name]}, source=str(path), folder=path.parent)
    # A whole JSON document is often on one line.
    max_line = MAX_TEXT_BYTES if _suffix(path) == ".json" else MAX_LINE
    text = read_text(path, encoding=options.encoding, max_line=max_line)
    if kind == "json" or (kind == "lines" and re.match(rb'\s*(\[\s*)?\{\s*"', text.utf8)):
        return json_table(text, options)
    return text_table(text, options, delimited=kind == "delimited")


def _read_file(path: Path, options: ReadOptions) -> Examples:
    kind = _format(path)
    if kind == "array":
        return read_array(path, options)
    if kind == "npz":
        return read_npz(path, options)
    return from_table(_table(path, options), options)


def _is_data_file(name: str) -> bool:
    known = _suffix(name) in _FORMATS or "images-idx" in name.replace(".", "-")
    return known and not is_note(name)


def _holds_images(files: list[str]) -> bool:
    """Whether a folder's examples are its images, rather than splits with a chart beside them."""
    images = sum(map(is_image_name, files))
    return images > sum(_is_data_file(n) and split_of(Path(n).name) is not None for n in files)


def _read_split(
    folder: Path, files: list[str], options: ReadOptions, warnings: list[str]
) -> Examples:
    """A folder that holds one data file, or one for each split, or Parquet shards of each."""
    data = [name for name in files if _is_data_file(name)]
    if not data:
        raise InputError(f"{folder} holds no images and no data files.")
    # Beside other files, workbooks are notes on the data.
    data = [name for name in data if _suffix(name) not in WORKBOOKS] or data
    splits = {name: split_of(Path(name).name) or split_of(name) for name in data}
    if any(splits.values()):
        split = choose_split(options.split, filter(None, splits.values()), folder, warnings)
        data = [name for name in data if splits[name] == split]
        options = replace(options, split=None)
    first, *shards = (folder / name for name in data)
    if not shards:
        return _read_file(first, options)
    if _suffix(first) != ".parquet" or len({re.sub(r"\d+(?!.*/)", "", n) for n in data}) > 1:
        raise InputError(f"{folder} holds several data files: {some(data)}. Give the one to read.")
    return from_table(_table(first, options, shards), options)


def _label_table(path: Path, options: ReadOptions) -> Frame:
    return _table(path, ReadOptions(encoding=options.encoding, label=options.label))


def _names_its_rows(path: Path, options: ReadOptions) -> bool:
    if _format(path) in ("array", "npz"):
        return False
    table = _label_table(path, options)
    return len(table.columns) > 1 or "image" in map(content_of, table.columns.values())


def _read_labels(path: Path, options: ReadOptions, warnings: list[str]) -> Labels | None:
    """The labels in a file of their own, in order."""
    kind = _format(path)
    if kind in ("npz", "image"):
        raise InputError(f"--labels takes a .npy, IDX, text, CSV, .xlsx or JSON file, not {path}.")
    if kind == "array":
        return as_labels(load_array(path), str(path), warnings)
    table = _label_table(path, options)
    warnings += table.warnings
    names = [name for name in table.columns if not IDENTIFIERS.fullmatch(key(name))]
    name = find(options.label, names, path) if options.label else known_label(names, path)
    if name is None and len(names) != 1:
        raise InputError(
            f"Can't tell which column of {path} holds the labels: {some(list(table.columns), 12)}. "
            "Choose with --label NAME."
        )
    cells = table.columns[name or names[0]]
    if name is None and known_label([cells[0]], path) and cells[0] not in cells[1:]:
        cells = cells[1:]  # A heading in a plain list.
    return as_labels(cells, str(path), warnings)
