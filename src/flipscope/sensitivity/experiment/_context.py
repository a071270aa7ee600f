"""The answers to a perturbation's questions about the model and the data."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from flipscope.core import Indices, InputError, row_keys
from flipscope.runtime import exact_tensor, fields
from flipscope.sensitivity.experiment._scales import own_values
from flipscope.sensitivity.experiment._site import Site
from flipscope.sensitivity.model import Encoded

_DONOR_ATTEMPTS = 200
_MOST_SYMBOLS = 1 << 20


class DataValues:
    """The values that a site's tokens take in all the data, of which `first` is an example."""

    def __init__(self, site: Site, first: Encoded) -> None:
        self._site, self._first = site, first

    @property
    def in_columns(self) -> bool:
        """Whether an example is a row of numbers, without padding."""
        plain = self._site.arrangement == "sequence" and not self._first.has("attention_mask")
        return plain and self._site.values(self._first).ndim == 2

    def table(self, most: int | None = None) -> Iterator[Tensor]:
        for indices in self._in_steps(most):
            yield from map(self._site.values, self._site.model.encoder(self._site.data, indices))

    def _in_steps(self, most: int | None = None) -> Iterator[Indices]:
        """The examples, or `most` evenly spaced ones, a few million numbers at a time."""
        step = max(1, (1 << 22) // sum(field.numel() for field in fields(self._first.inputs)))
        count = len(self._site.data)
        every = np.arange(0, count, -(-count // (most or count)))
        return (every[start : start + step] for start in range(0, len(every), step))

    @functools.cached_property
    def vocabulary(self) -> Tensor:
        site, found = self._site, list[Tensor]()
        if site.model.vocabulary is not None:
            return site.model.vocabulary.symbols()
        for indices in self._in_steps():
            for block in site.blocks(indices):
                values = site.values(block.encoded).cpu()
                if site.arrangement == "sequence":
                    values = values[torch.as_tensor(block.allowed)]
                found = [torch.cat([*found, values.flatten()]).unique()]
            if len(found[0]) > _MOST_SYMBOLS:
                raise InputError(
                    f"{site.perturbation.name} needs symbols, but the data takes over a "
                    "million values. Use Gaussian, Mask or Swap."
                )
        return found[0]

    @functools.cached_property
    def by_column(self) -> list[Tensor] | None:
        """Each column's distinct values, if the data is a table whose columns differ in kind."""
        model = self._site.model
        parts = () if model.module is None else model.module.modules()
        embeds = any(isinstance(part, nn.Embedding) for part in parts)
        if embeds or not self.in_columns or model.vocabulary is not None:
            return None
        return own_values(self.table(), named=bool(self._site.data.column_names))

    def drawn_from(self) -> dict[str, Any]:
        """For a result's definition: which of those the draws so far have asked for."""
        asked, found = vars(self), dict[str, Any]()  # A cached property is there once computed.
        if "vocabulary" in asked and not self._site.perturbation.given.deterministic:
            found["vocabulary_size"] = len(self.vocabulary)
        if "by_column" in asked and self.by_column:
            found["vocabulary"] = "each column's own values"
        return found


@dataclass(frozen=True, eq=False)
class RowContext:
    """The `Context` of the tokens at `columns` of `values`, which hold `examples`."""

    site: Site
    data: DataValues
    values: Tensor
    columns: Tensor
    examples: Indices
    draw_keys: Indices
    """One key for each row, shared by the members of a group so that they share a donor."""
    positions: Indices
    """The tokens' positions, before any grouping."""

    @property
    def scale(self) -> Tensor | float:
        return self._at_tokens(self.site.units.scale)

    @property
    def mask(self) -> Tensor | float:
        if self.values.is_floating_point():
            return self._at_tokens(self.site.units.origin)
        if self.site.model.vocabulary is None:
            raise InputError(
                "The tokens are symbols, and this model names no mask symbol. "
                "Use Replace(symbol) (--perturb replace --value), or Resample."
            )
        return self.site.model.vocabulary.mask()

    @property
    def vocabulary(self) -> Tensor:
        return self.data.vocabulary

    @property
    def column_values(self) -> list[Tensor] | None:
        return self.data.by_column

    def encode(self, value: Any) -> Tensor:
        if isinstance(value, str):
            if self.site.model.vocabulary is None:
                raise InputError(
                    f"Only a loaded text model can take the word {value!r}. Give a number."
                )
            value = self.site.model.vocabulary.symbol(value)
        if not self.values.is_floating_point():
            return exact_tensor(value)
        value = self._beside_the_tokens(exact_tensor(value))
        return value if self.site.units.name == "native" else self.mask + self.scale * value

    @property
    def donors(self) -> Tensor:
        site = self.site
        others = len(site.data) - 1
        found = site.tokens.get(self.values, self.columns).clone()
        waiting = np.ones(len(found), dtype=bool)
        # An example with no counted token has nothing to give, and is drawn again.
        for attempt in range(_DONOR_ATTEMPTS if others else 0):
            drawn = (row_keys(attempt, self.draw_keys).view(np.uint64) % others).astype(np.int64)
            drawn += drawn >= self.examples
            for block in site.blocks(np.unique(drawn[waiting])):
                usable = block.indices[block.allowed.any(axis=1)]
                rows = np.flatnonzero(waiting & np.isin(drawn, usable))
                if len(rows):
                    within = np.searchsorted(block.indices, drawn[rows])
                    wanted = self.positions[rows] + block.lead[within]
                    columns = _same_or_wrapped(block.allowed[within], wanted, self.positions[rows])
                    values = site.values(block.batch(within))
                    tokens = site.tokens.get(values, torch.as_tensor(columns).to(values.device))
                    found[torch.as_tensor(rows)] = tokens.to(found.dtype)
                    waiting[rows] = False
            if not waiting.any():
                return found
        raise InputError(
            "Swap takes tokens from other examples, and there are none. Give more data."
        )

    def _beside_the_tokens(self, numbers: Tensor) -> Tensor:
        # The type changes first, because the device may have no float64.
        dtype = torch.promote_types(self.values.dtype, torch.float32)
        return numbers.to(dtype).to(self.values.device)

    def _at_tokens(self, constant: Tensor | float) -> Tensor | float:
        """A constant that may differ by channel, cut up as the tokens are."""
        if not isinstance(constant, Tensor):
            return constant
        spread = self._beside_the_tokens(constant).expand_as(self.values)
        return self.site.tokens.get(spread, self.columns)


def _same_or_wrapped(allowed: Any, wanted: Indices, positions: Indices) -> Indices:
    width = allowed.shape[1]
    has_it = (wanted < width) & allowed[np.arange(len(wanted)), np.minimum(wanted, width - 1)]
    ordinal = positions % allowed.sum(axis=1)
    return np.where(has_it, wanted, (allowed.cumsum(axis=1) > ordinal[:, None]).argmax(axis=1))
