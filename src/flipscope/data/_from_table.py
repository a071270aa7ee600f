"""Turn a table's chosen columns into examples, accounting for every row."""

import json
from array import array
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flipscope.core import InputError, some
from flipscope.data._columns import BITS, Content, check_guess, choose_columns
from flipscope.data._examples import Examples, ReadOptions, check_count
from flipscope.data._frames import to_frame
from flipscope.data._images import Images, check_image
from flipscope.data._labels import as_answers, as_labels, from_zero
from flipscope.data._names import ANSWERS, IDENTIFIERS, key, known_label, label_names
from flipscope.data._numbers import to_array
from flipscope.data._records import each, read_records, shaped_texts
from flipscope.data._shapes import Layout, Shape, locate, plain_text, recognise
from flipscope.data._tables import Frame
from flipscope.data._values import cleaned, is_blank, parsed


def from_table(table: Frame, options: ReadOptions) -> Examples:
    """Records if they are asked for, else a standard shape's texts, else the likeliest columns."""
    if not len(table):
        raise InputError(f"{table.source} holds no examples.")
    asked = [table.find(name) for name in options.columns]
    if options.frame:
        return _from_every_column(table, asked, options)
    layout = recognise(table.fields, asked)
    if layout and asked and not options.fields and len(asked) + len(layout.roles) > 2:
        layout = None  # The user has chosen among its parts.
    if layout is None and not options.fields:
        return _from_columns(table, *choose_columns(table, options), options)

    label = _label_column(table, layout, options)
    if layout and layout.is_record and not asked and {*options.fields} <= {*layout.roles}:
        check_guess(table, layout.text, by_name=True)
    if layout is None or options.fields or (options.records and layout.is_record):
        return _texts(table, read_records(table, layout, options.fields, label), label, options)
    if layout.is_record:
        table.warnings.append(
            f"{table.source}: read {layout.text!r} alone, without its {[*layout.roles][-1]}. To "
            "keep a row's fields together, give --field question (in Python, records=True)."
        )
    if "options" in layout.roles and not options.label:
        label = None  # It points at an option that the model doesn't see.
    return _texts(table, shaped_texts(table, layout), label, options)


def _from_every_column(table: Frame, asked: list[str], options: ReadOptions) -> Examples:
    others = [name for name in table.columns if name not in asked]
    label = options.label and table.find(options.label)
    if label is None and options.own_labels:
        label = known_label(others, table.source)
    unused = [label] if label else label_names(others)
    unused += [name for name in others if IDENTIFIERS.fullmatch(key(name))]
    names = asked or [name for name in others if name not in unused]
    if not names or label in names:
        raise InputError(f"{table.source}: choose inputs other than the label, with --column.")
    frame = to_frame(table, names, options.decimal)
    return _examples(table, label, options, kind="frame", inputs=frame, columns=names)


def _label_column(table: Frame, layout: Layout | None, options: ReadOptions) -> str | None:
    if options.label or not options.own_labels:
        return options.label and table.find(options.label)
    names = [name for name in table.columns if key(name) not in map(key, options.fields)]
    if layout:
        return locate(layout.shape.label, names).get("")
    return locate(Shape.label, names).get("") or known_label(names, table.source)


def _from_columns(
    table: Frame, chosen: dict[str, Content], label: str | None, options: ReadOptions
) -> Examples:
    columns, contents = list(chosen), set(chosen.values())
    if contents == {"number"}:
        numbers = to_array(table, columns, options.decimal)
        names = columns if table.has_header else None
        return _examples(table, label, options, kind="array", inputs=numbers, columns=names)
    if contents == {"vector"} and len(columns) == 1:
        return _examples(table, label, options, kind="array", inputs=_vectors(table, *columns))
    if contents == {"image"} and len(columns) == 1:
        images, rows, names = _images(table, *columns)
        return _examples(table, label, options, rows, kind="image", inputs=images, names=names)
    if contents <= {"prose", "word", "number"} and len(columns) <= 2:
        texts = [each(table, repr(name), plain_text, table.columns[name]) for name in columns]
        pairs = (pair if all(pair) else None for pair in zip(*texts, strict=True))
        return _texts(table, texts[0] if len(texts) == 1 else list(pairs), label, options)
    raise InputError(
        f"Can't make inputs of {some([repr(name) for name in columns])} in {table.source}. "
        "With --column, give one or two columns of text, one of images or of lists of "
        "numbers, or any number of columns of numbers. For a mixture, add --frame."
    )


def _texts(table: Frame, inputs: list[Any], label: str | None, options: ReadOptions) -> Examples:
    """The examples of the rows whose `inputs` aren't empty."""
    for row, example in enumerate(inputs):
        try:
            json.dumps(example, ensure_ascii=False, default=str).encode()
        except UnicodeError as error:
            raise InputError(
                f"{table.source}: {table.where(row)} holds {example!a:.60}, which isn't valid "
                "text. Correct or remove it."
            ) from error
    if empty := [row for row, example in enumerate(inputs) if not example]:
        table.warnings.append(f"{table.source}: skipped {table.where(*empty)}, for lack of text.")
    rows = array("I", compress(range(len(inputs)), inputs))
    return _examples(table, label, options, rows, kind="text", inputs=list(filter(None, inputs)))


def _examples(
    table: Frame,
    label: str | None,
    options: ReadOptions,
    rows: Sequence[int] | None = None,
    **parts: Any,
) -> Examples:
    """`Examples` of those `parts`, which come from those `rows` or from all, with their labels."""
    chosen = range(len(table)) if rows is None else rows

    def own(cells: Sequence[Any]) -> Sequence[Any]:
        return cells if len(chosen) == len(table) else list(map(list(cells).__getitem__, chosen))

    labels, class_names = options.labels, table.class_names.get(label or "")
    if labels is not None:
        check_count(labels, len(table), table.source)
        labels = own(labels)
    elif label is not None:
        cells = own(table.fields[label])
        if class_names:  # The hub's data sets mark an unlabelled example with -1.
            cells = [None if cell == -1 else cell for cell in cells]
        if key(label) in ANSWERS and parts["kind"] == "text":
            labels = as_answers(cells, parts["inputs"], table.source, table.warnings)
        else:
            labels = as_labels(cells, table.source, table.warnings)
    if labels and parts["kind"] == "text":
        labels = from_zero(labels, parts["inputs"], table.source, table.warnings)
    kept = {name: own(table.fields[found]) for name, found in table.kept(options.keep).items()}
    return Examples(
        **parts,
        labels=labels,
        class_names=class_names if labels else None,
        kept={n: [None if is_blank(c) else parsed(cleaned(c)) for c in kept[n]] for n in kept},
        source=table.source,
        warnings=tuple(table.warnings),
    )


def _vectors(table: Frame, name: str) -> NDArray[Any]:
    vectors: list[NDArray[Any]] = []
    for row, cell in enumerate(table.columns[name]):
        if isinstance(cell, str) and BITS.fullmatch(cell.strip()):
            cell = [int(bit) for bit in cell.strip()]
        try:
            vector = np.array(cell)
        except ValueError:  # Ragged.
            vector = np.array(None)
        if vector.dtype.kind not in "biuf" or (vectors and vector.shape != vectors[0].shape):
            raise InputError(
                f"{table.source}: {name!r} on {table.where(row)} isn't a list of numbers of the "
                "same shape as the others. Give every example the same length."
            )
        vectors.append(vector)
    stacked = np.stack(vectors)
    if stacked.dtype.kind == "f":
        for row in np.flatnonzero([(abs(vector) >= 2**53).any() for vector in stacked]).tolist():
            if stacked[row].tolist() != table.columns[name][row]:
                raise InputError(
                    f"{table.source}: {name!r} on {table.where(row)} has a number with too many "
                    "digits to be held exactly beside the others. Scale it or leave it out."
                )
    return stacked


def _images(table: Frame, name: str) -> tuple[Images, list[int], list[str]]:
    """The images that can be read. Finding the others now saves failing an hour into a run."""
    sources = table.columns[name]
    names = [
        cell.strip() if isinstance(cell, str) and cell.strip() else f"The image on {table.where(i)}"
        for i, cell in enumerate(sources)
    ]
    if any(isinstance(cell, str) for cell in sources):
        sources = [
            table.folder / cell.strip().replace("\\", "/") if isinstance(cell, str) else cell
            for cell in sources
        ]
    rows, faults = [], []
    for row, source in enumerate(sources):
        try:
            check_image(source or b"", names[row])
            rows.append(row)
        except InputError as error:
            faults.append(str(error))
    if faults:
        more = f" ({len(faults) - 10:,} more are not listed.)" if len(faults) > 10 else ""
        table.warnings.append(
            f"Skipped {len(faults):,} of the {len(table):,} images of {table.source}. "
            + " ".join(faults[:10])
            + more
        )
    shown = [names[row].removeprefix("The image on ") for row in rows]
    return Images(sources, names, rows), rows, shown
