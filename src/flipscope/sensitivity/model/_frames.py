"""A data frame as a table of numbers, which perturbations can change, and back again."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from flipscope.core import Bools, Floats, InputError, import_extra, some
from flipscope.runtime import Batch, Outputs, as_array, outputs_in
from flipscope.sensitivity.model._forward import Capabilities, Forward

_EXACT = 2**53


@dataclass(frozen=True, eq=False)
class Schema:
    """What the numbers in a table's columns stand for."""

    names: Sequence[Any]
    dtypes: Sequence[Any]
    categories: dict[int, Any] = field(default_factory=dict)
    """For each column that holds no numbers: its distinct values, which its numbers index."""

    @classmethod
    def coding(cls, frame: Any) -> tuple["Schema", Floats]:
        """The frame's schema and its numbers. A missing value is a category of its own."""
        numbers, schema = np.zeros(frame.shape), cls(list(frame.columns), list(frame.dtypes))
        for at, (_, column) in enumerate(frame.items()):
            kind = column.dtype.kind
            if kind == "f" or (kind in "iu" and not (column.abs() > _EXACT).any()):
                numbers[:, at] = column.to_numpy(float, na_value=np.nan)
            else:
                codes = column.factorize(use_na_sentinel=False)[0]
                firsts = np.unique(codes, return_index=True)[1]
                numbers[:, at], schema.categories[at] = codes, column.iloc[firsts]
        return schema, numbers

    def __flipscope_identity__(self) -> str:
        values = {at: column.tolist() for at, column in self.categories.items()}
        return ascii((self.names, list(map(str, self.dtypes)), values))

    def frame(self, numbers: Floats) -> Any:
        pandas, columns = import_extra("pandas", "pandas"), []
        for at, (values, dtype) in enumerate(zip(numbers.T, self.dtypes, strict=True)):
            if at in self.categories:
                column = self.categories[at].iloc[self._codes(at, values)].reset_index(drop=True)
            else:
                column = pandas.Series(values)
                with suppress(TypeError, ValueError):  # Noise on whole numbers isn't rounded away.
                    cast = column.astype(dtype)
                    if dtype.kind == "f" or cast.astype(values.dtype).equals(column):
                        column = cast
            columns.append(column)
        return pandas.concat(columns, axis=1).set_axis(self.names, axis=1)

    def _codes(self, column: int, values: Any) -> Any:
        if not np.isin(values, np.arange(len(self.categories[column]))).all():
            raise InputError(
                f"The change gave {self.names[column]!r} a value that isn't among its categories. "
                "Use Resample() or Swap(), which keep each column to its own values."
            )
        return values.astype(int)

    def value(self, column: int, number: Any) -> str:
        """For people."""
        if column not in self.categories:
            return "(missing)" if number != number else f"{number:.15g}"
        cell = self.categories[column].iloc[[int(number)]]
        return "(missing)" if cell.isna().all() else str(cell.iloc[0])


class OnFrames(Forward):
    """For a function of data frames. An estimator is given only the `columns` it was fitted on."""

    can = Capabilities(gives_labels=True)

    def __init__(self, function: Callable[..., Any], columns: Any, schema: Any = None) -> None:
        super().__init__(function)
        self.columns, self._schema = None if columns is None else list(columns), schema

    def __call__(self, function: Callable[..., Any], inputs: Batch) -> Outputs:
        if self._schema is None:
            frame = import_extra("pandas", "pandas").DataFrame(
                as_array(inputs), columns=self.columns
            )
        else:
            frame = self._schema.frame(as_array(inputs))[self.columns or self._schema.names]
        return outputs_in(function(frame))


class _FramesAtLast(Forward):
    """For a function of a table of numbers, which may want its columns by name."""

    def __init__(self, forward: Forward, schema: Schema) -> None:
        super().__init__(forward._own)
        self._first, self._last = forward, OnFrames(forward._own, None, schema)

    def probed(self, inputs: Batch) -> Forward:
        try:
            return self._first.probed(inputs)
        except Exception:
            with suppress(Exception):
                self._last(self._own, inputs)
                return self._last
            raise


def on_frames(forward: Forward, schema: Schema) -> Forward:
    """The forward for a function or an estimator, when the data is a frame."""
    if missing := [name for name in forward.columns or () if name not in schema.names]:
        if not schema.categories:
            return forward
        raise InputError(
            f"The model was fitted on the columns {some(list(map(repr, missing)))}, which the data "
            "lacks. Give a table that has them."
        )
    if forward.columns or schema.categories:
        return OnFrames(forward._own, forward.columns, schema)
    return _FramesAtLast(forward, schema)


def columns_left_out(forward: Forward, schema: Schema | None, acts_on: Any) -> dict[str, Bools]:
    """By reason: the columns that the model doesn't read, or that the change has no meaning for."""
    if schema is None:
        return {}
    fitted = set(forward.columns or ())
    unread = [bool(fitted) and fitted <= {*schema.names} and n not in fitted for n in schema.names]
    coded = [at in schema.categories and acts_on != "symbols" for at in range(len(schema.names))]
    found = {"columns that the model doesn't read": unread, "categorical columns": coded}
    return {reason: np.array(columns) for reason, columns in found.items() if any(columns)}
