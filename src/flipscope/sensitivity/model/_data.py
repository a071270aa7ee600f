"""Users' data in any form, as numbered examples that can be read in any order."""

import copy
import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, RandomSampler

from flipscope.core import Indices, InputError
from flipscope.data import Examples
from flipscope.runtime import Batch, apply, exact_tensor, fields, holds_objects, is_pandas, plain
from flipscope.sensitivity.model._frames import Schema

_LABEL_FIELDS = ("label", "labels")
_FINGERPRINTED = 512


class IndexedData:
    """Examples before any model has encoded them.

    `items[i]` is a tensor, an array, a mapping of them, a string, a pair of strings or a picture,
    or else one of those with its label. `columns` is set when the data is one array, or a mapping
    of arrays, from which a batch can be cut in one step.
    """

    def __init__(self, data: Any, labels: Any = None) -> None:
        self.name: str | None = None
        self.names: Sequence[str] | None = None
        self.class_names: Sequence[str] | None = None
        self.column_names: Sequence[str] | None = None
        self.warnings: Sequence[str] = ()
        self.schema: Schema | None = None
        """What the numbers in `columns` stand for, if they came from a data frame."""
        self._frame: Any = None
        own: Any = None
        if isinstance(data, Examples):
            self.name, self.names, self.class_names = data.source, data.names, data.class_names
            self.column_names = data.columns
            self.warnings, own, data = data.warnings, data.labels, data.inputs
            if is_pandas(data):
                self.schema, data = Schema.coding(data)
        elif type(data) is torch.utils.data.TensorDataset and len(data.tensors) <= 2:
            data, own = (*data.tensors, None)[:2]
        elif is_pandas(data):
            data, own, self._frame = _from_pandas(data)
            if _is_array(data):
                self.column_names = [str(name) for name in self._frame.columns]
                self.schema = Schema(list(self._frame.columns), list(self._frame.dtypes))
        elif isinstance(features := getattr(data, "features", None), Mapping):  # A hub data set.
            self.class_names = getattr(_without_label(features)[1], "names", None)
        if is_inputs_and_labels(data):
            data, own = data
        if isinstance(data, Mapping):
            data, own = _without_label(data)
            data = _columns(data)
        self.columns = data if _is_array(data) or isinstance(data, dict) else None
        self.items = _indexable(data)
        labels = own if labels is None else labels
        self.given_labels: Any = labels.tolist() if is_pandas(labels) else labels
        self.file_bytes: Callable[[int], bytes] | None = getattr(
            self.items, "fingerprint_bytes", None
        )
        """For examples that are files: what one holds, which is quicker to read than to decode."""
        if not len(self):
            raise InputError("The data has no examples. Give at least one.")
        if _look_like_labels(self.items):
            self.warnings = [
                *self.warnings,
                "Each example was read as a pair of texts, but the second ones look like labels. "
                "If they are, give the texts alone, and pass labels=.",
            ]
        if self.given_labels is not None and len(self.given_labels) != len(self):
            raise InputError(
                f"There are {len(self.given_labels):,} labels for {len(self):,} examples. "
                "Give one label for each example, or none."
            )

    def __len__(self) -> int:
        return len(self.items)

    @classmethod
    def of(cls, examples: Sequence[Any]) -> "IndexedData":
        """Examples that came from `example`, and so hold no labels."""
        return cls([(example, None) for example in examples])

    def as_table(self) -> "IndexedData":
        """If it is a data frame with categories: with a token for each column, not as records."""
        frame, table = self._frame, copy.copy(self)
        if frame is not None and (self.schema is None or "category" in map(str, frame.dtypes)):
            with suppress(TypeError):  # Its cells are lists, or pictures.
                table.schema, table.columns = Schema.coding(frame)
                table.items, table.column_names = table.columns, list(map(str, frame.columns))
        return table

    def example(self, index: int) -> Any:
        """An item without its label. A record's only text or picture stands for the record."""
        return _split(self.items[int(index)])[0]

    def record(self, index: int) -> Any:
        """`example`, with all the fields of a record that has several, whatever their types."""
        item = self.items[int(index)]
        item = item[0] if isinstance(item, tuple) and isinstance(item[0], Mapping) else item
        whole = _without_label(item)[0] if isinstance(item, Mapping) else {}
        return whole if len(whole.keys() - {"idx"}) > 1 else self.example(index)

    def input(self, index: int) -> Any:
        """`example`, for a model that doesn't read records."""
        example = self.example(index)
        if is_record(example):
            raise InputError(
                f"Each example has the fields {', '.join(example)}, and any could be the input. "
                "Give a list of texts, of pairs of texts, or of pictures, and pass labels=."
            )
        return example

    def labels(self, indices: Indices) -> list[Any] | None:
        """Those examples' labels as plain Python values, if the data has labels."""
        if self.given_labels is None:
            if _split(self.items[int(indices[0])])[1] is None:
                return None
            found = [_split(self.items[int(index)])[1] for index in indices]
        elif _is_array(self.given_labels):
            return self.given_labels[indices].tolist()
        else:
            found = [self.given_labels[int(index)] for index in indices]
        return [plain(label) for label in found]

    def tensors(self, indices: Indices) -> Iterator[tuple[Indices, Batch]]:
        """Those examples as batches, one for each shape among them."""
        if self.columns is not None:
            yield indices, apply(self.columns, lambda column: as_tensor(column[indices]))
        else:
            yield from stack_by_shape(indices, [apply(self.input(i), as_tensor) for i in indices])

    def check_repeatable(self) -> None:
        if _content(self.example(0)) != _content(self.example(0)):
            raise InputError(
                "Reading the same example twice gave different values; that noise would be counted "
                "as sensitivity. Turn off random augmentation in the data set."
            )

    def fingerprint(self) -> str:
        """A hash of the inputs. Of data that is read lazily, 512 evenly spaced examples count."""
        digest = hashlib.blake2b(str(len(self)).encode(), digest_size=12)
        if self.schema is not None and self.schema.categories:
            digest.update(self.schema.__flipscope_identity__().encode())
        if self.columns is not None:
            step = max(1, (1 << 24) // len(_content(self.example(0))))
            for start in range(0, len(self), step):
                digest.update(_content(_row(self.columns, slice(start, start + step))))
            return digest.hexdigest()
        in_memory = isinstance(self.items, list | tuple)
        count = len(self) if in_memory else min(len(self), _FINGERPRINTED)
        for content in self._contents(np.linspace(0, len(self) - 1, count).round().astype(int)):
            digest.update(content)
        return digest.hexdigest()

    def hashes(self, indices: Indices) -> list[int]:
        """48 bits of each example's content, which JSON holds exactly."""
        digests = (hashlib.blake2b(each, digest_size=6) for each in self._contents(indices))
        return [int.from_bytes(digest.digest()) for digest in digests]

    def _contents(self, indices: Indices) -> Iterator[Any]:
        """Each example's bytes. Rows of `columns` are cut out many at a time."""
        if self.columns is None:
            read = self.file_bytes or (lambda index: _content(self.example(index)))
            yield from map(read, indices.tolist())
            return
        columns: Any = self.columns if isinstance(self.columns, dict) else {"": self.columns}
        step = max(1, (1 << 24) // len(_content(self.example(0))))
        for part in np.split(indices, range(step, len(indices), step)):
            yield from np.hstack([_rows_of_bytes(columns[name][part]) for name in sorted(columns)])


def _rows_of_bytes(values: Any) -> np.ndarray:
    rows = as_tensor(values).cpu().contiguous()
    return rows.flatten().view(torch.uint8).reshape(len(rows), -1).numpy()


def as_tensor(values: Any) -> Tensor:
    if isinstance(values, Tensor):
        return values.detach()
    if isinstance(values, Image.Image):
        pixels = torch.from_numpy(np.array(values if values.mode == "L" else values.convert("RGB")))
        return torch.atleast_3d(pixels).movedim(-1, 0) / 255
    if is_text(values):
        raise InputError(
            "The data is text, but this model has no tokenizer. Use a text model: "
            "load_model(name), load_model(model, processor=tokenizer), or a file.py:function "
            "that returns (model, tokenizer). For a function of strings, use an edit such as "
            "Typo()."
        )
    try:
        if isinstance(values, np.ndarray):
            return torch.from_numpy(values.astype(values.dtype.newbyteorder("="), order="C"))
        tensor = torch.as_tensor(values)
        # Past 2²⁴, float32 would merge neighbouring whole numbers.
        too_large = tensor.is_floating_point() and (tensor.abs() >= 2**24).any()
        return exact_tensor(values) if too_large else tensor
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"Can't make a tensor of an example of type {type(values).__name__} ({error}). Give "
            "numbers, arrays or tensors, or a mapping of them."
        ) from error


def is_text(item: Any) -> bool:
    """Whether `item` is a string, or a pair of them."""
    if isinstance(item, list | tuple):
        return len(item) == 2 and all(isinstance(part, str) for part in item)
    return isinstance(item, str)


def is_chat(item: Any) -> bool:
    """Whether `item` is a list of chat messages."""
    listed = isinstance(item, list | tuple) or (holds_objects(item) and item.ndim == 1)
    return listed and len(item) > 0 and all(isinstance(m, Mapping) and "role" in m for m in item)


def is_record(item: Any) -> bool:
    """Whether `item` has named fields, among which is a text or a picture."""
    values = item.values() if isinstance(item, Mapping) else ()
    return any(isinstance(value, str | Image.Image) for value in values)


def _holds_texts(value: Any) -> bool:
    """Whether `value` is something like a question's options."""
    parts = value.values() if isinstance(value, Mapping) else value
    listed = isinstance(value, list | tuple | Mapping) or holds_objects(value)
    return listed and any(isinstance(part, str) or _holds_texts(part) for part in parts)


def stack_by_shape(indices: Indices, examples: Sequence[Any]) -> Iterator[tuple[Indices, Batch]]:
    alike: dict[tuple[torch.Size, ...], list[int]] = {}
    for at, example in enumerate(examples):
        alike.setdefault(tuple(field.shape for field in fields(example)), []).append(at)
    for members in alike.values():
        yield indices[members], torch.utils.data.default_collate([examples[at] for at in members])


class _Lazy:
    def __init__(self, length: int, read: Callable[[int], Any]) -> None:
        self._length, self._read = length, read

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Any:
        return self._read(index)


def _indexable(data: Any) -> Any:
    if isinstance(data, str | bytes | Image.Image | os.PathLike):
        raise InputError(
            f"The data is a single {type(data).__name__}. Give a list of examples; "
            "to read a file or folder, use flipscope.data.read(path)."
        )
    if _is_array(data) and data.ndim == 0:
        raise InputError("The data is a single number. Give [example, position, ...].")
    if isinstance(data, dict):
        return _Lazy(_rows_of(data), lambda i: _row(data, i))
    if isinstance(data, DataLoader):
        return _from_loader(data)
    indexable = isinstance(data, Sized) and hasattr(data, "__getitem__")
    if indexable and not isinstance(data, IterableDataset):
        return data
    if isinstance(data, Iterable):
        return list(data)
    raise InputError(
        f"Can't use a {type(data).__name__} as data. Give a tensor, an array, a mapping of them, "
        "a list of examples, a Dataset or a DataLoader."
    )


def _from_loader(loader: DataLoader[Any]) -> Any:
    """The loader's examples in its data set's order, so that shuffling doesn't change a draw."""
    data: Any = loader.dataset
    if isinstance(data, IterableDataset) or loader.batch_sampler is None:
        return [_row(batch, row) for batch in loader for row in range(_rows_of(batch))]
    everything = isinstance(loader.sampler, RandomSampler)
    if loader.batch_size is None:
        order = sorted({index for batch in loader.batch_sampler for index in batch})
    else:
        order = list(range(len(data))) if everything else sorted(set(loader.sampler))
    if loader.collate_fn is torch.utils.data.default_collate:
        return _Lazy(len(order), lambda i: data[order[i]])
    return _Lazy(len(order), lambda i: _row(loader.collate_fn([data[order[i]]]), 0))


def _from_pandas(table: Any) -> tuple[Any, Any, Any]:
    """The inputs, any labels and the inputs' frame, by place rather than by the table's index."""
    if table.ndim == 1:
        return table.tolist(), None, None
    columns, labels = _without_label(dict(table.items()))
    inputs = table[list(columns)]
    numbers = inputs.to_numpy()
    return numbers if _is_array(numbers) else inputs.to_dict("records"), labels, inputs


def _look_like_labels(items: Any) -> bool:
    """Whether these pairs of texts are more likely (text, label)."""
    listed = isinstance(items, list | tuple)
    if not (listed and all(is_text(item) and not isinstance(item, str) for item in items)):
        return False
    seconds = {second for _, second in items}
    return 2 * len(seconds) <= len(items) and all(len(second.split()) == 1 for second in seconds)


def _is_array(data: Any) -> bool:
    return isinstance(data, Tensor) or (isinstance(data, np.ndarray) and data.dtype.kind in "biuf")


def is_inputs_and_labels(data: Any) -> bool:
    """Whether this is one labelled batch, such as a DataLoader gives, and not two examples."""
    if not (isinstance(data, tuple | list) and len(data) == 2 and _is_array(data[1])):
        return False
    inputs, labels = data
    if isinstance(inputs, Mapping):
        return True
    if isinstance(inputs, list | tuple):
        return all(isinstance(text, str) for text in inputs)
    if not _is_array(inputs) or inputs.shape[:1] != labels.shape[:1]:
        return False
    sure = isinstance(data, tuple) or labels.shape[1:] == (1,)
    return inputs.ndim != labels.ndim or (sure and inputs.shape != labels.shape)


def _columns(data: Mapping[str, Any]) -> Any:
    """A mapping of equally long arrays; or, if its rows are ragged, a list of mappings."""
    lengths = {name: len(column) for name, column in data.items()}
    if len(set(lengths.values())) != 1:
        raise InputError(f"Every field needs one row for each example, but they have {lengths}.")
    if all(map(_is_array, data.values())):
        return dict(data)
    return [_row(data, row) for row in range(_rows_of(data))]


def _row(batch: Any, row: int | slice) -> Any:
    if isinstance(batch, Mapping):
        return {name: column[row] for name, column in batch.items()}
    if isinstance(batch, list | tuple) and not isinstance(batch[0], str):
        return tuple(_row(part, row) for part in batch)
    return batch[row]


def _rows_of(batch: Any) -> int:
    if isinstance(batch, Mapping):
        return len(next(iter(batch.values())))
    if isinstance(batch, list | tuple) and not isinstance(batch[0], str):
        return _rows_of(batch[0])
    return len(batch)


def _without_label(item: Mapping[str, Any]) -> tuple[dict[str, Any], Any]:
    inputs = {name: value for name, value in item.items() if name not in _LABEL_FIELDS}
    return inputs, next((item[name] for name in _LABEL_FIELDS if name in item), None)


def _split(item: Any) -> tuple[Any, Any]:
    """An item's input and its label, if it has one."""
    if isinstance(item, Mapping):
        inputs, label = _without_label(item)
        raw = {name: v for name, v in inputs.items() if isinstance(v, str | Image.Image)}
        if not raw:
            chats = [value for value in inputs.values() if is_chat(value)]
            return chats[0] if len(chats) == 1 else inputs, label
        if "input_ids" not in inputs and any(map(_holds_texts, inputs.values())):
            return inputs, label
        if any(isinstance(v, list) or (_is_array(v) and v.ndim) for v in inputs.values()):
            return {name: value for name, value in inputs.items() if name not in raw}, label
        return next(iter(raw.values())) if len(raw) == 1 else inputs, label
    if not isinstance(item, list | tuple) or not item or is_text(item) or is_chat(item):
        return item, None
    if np.isscalar(item[0]) and not isinstance(item[0], str):
        return item, None
    if len(item) == 3 and is_text(item[:2]):
        return tuple(item[:2]), item[2]
    if isinstance(item, list) and all(isinstance(part, list) for part in item):
        return item, None
    if len(item) > 2:
        raise InputError(
            f"Each example has {len(item)} parts, but only (input, label) is understood. "
            "For a model with several inputs, give a mapping from their names."
        )
    return item[0], item[1] if len(item) == 2 else None


def _content(item: Any) -> bytes:
    if item is None:
        raise InputError("One of the examples is None. Leave out the missing ones.")
    if is_chat(item) or is_record(item):
        return json.dumps(item, sort_keys=True, default=_for_json).encode()
    if isinstance(item, Mapping):
        return b"".join(name.encode() + _content(item[name]) for name in sorted(item))
    if is_text(item):
        return ascii(str(item) if isinstance(item, str) else tuple(map(str, item))).encode()
    if isinstance(item, Image.Image):
        return item.tobytes()
    if isinstance(item, os.PathLike):
        return ascii(item).encode()
    values = as_tensor(item).cpu().contiguous()
    header = f"{values.dtype}{values.shape[1:]}".encode()
    return header + values.flatten().view(torch.uint8).numpy().tobytes()


def _for_json(part: Any) -> Any:
    if isinstance(part, Image.Image):
        return hashlib.blake2b(part.tobytes()).hexdigest()
    return ascii(part) if plain(part) is part else plain(part)
