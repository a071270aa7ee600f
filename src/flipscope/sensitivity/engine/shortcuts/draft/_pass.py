"""One batch of drafts: the model's own code, on a sequence narrowed to its active tokens."""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flipscope.sensitivity.engine.shortcuts.draft._attention import Active, AttentionCall
from flipscope.sensitivity.engine.shortcuts.draft._layers import layers_of, rerouted
from flipscope.sensitivity.engine.shortcuts.draft._tables import CleanTables

_ROUNDING = 1e-4
"""A token has changed if it has moved by more than this share of its length."""


@functools.cache
def _directions(width: int) -> Tensor:
    """[width, 4]: a projection that roughly keeps lengths, so that changes show without a copy."""
    random = np.random.default_rng(0)
    return torch.as_tensor(random.choice([-0.5, 0.5], size=(width, 4)), dtype=torch.float32)


class DraftPass:
    """A draw's active tokens are those that it changed, the first one's companions, and those that
    the head reads.

    The first `counts[0]` rows of the batch belong to `tables[0]`, and so on. `also` makes every
    token at such an interval active too.
    """

    def __init__(self, tables: Sequence[CleanTables], counts: Sequence[int], also: int = 0) -> None:
        self.tables, self.counts, self.also = tables, list(counts), also
        self._calls = 0
        self._narrowed: dict[int, tuple[Tensor, Tensor]] = {}
        self._others: list[list[Tensor]] = [[] for _ in tables]

    def __call__(self, function: Any) -> AbstractContextManager[None]:
        return rerouted(
            layers_of(function),
            entering=self._narrow,
            attention=self._attend,
            leaving=self._widen,
            beside=self._narrow_argument,
        )

    def _narrow(self, hidden: Tensor) -> Tensor:
        self._length = hidden.shape[1]
        wanted = hidden.new_zeros(hidden.shape[:2], dtype=torch.bool)
        directions = _directions(hidden.shape[2]).to(hidden)
        for table, rows, marks in zip(self.tables, *self._split(hidden, wanted), strict=True):
            tokens, clean = len(table.read), table.entering
            rounding = max(_ROUNDING, 2 * torch.finfo(hidden.dtype).eps) * clean.norm(dim=1)
            moved = ((rows @ directions)[:, :tokens] - clean @ directions).norm(dim=2)
            changed = ~(moved <= rounding)
            marks[:, :tokens] = changed | table.read
            marks.scatter_(1, table.companions[changed.byte().argmax(dim=1)], True)
            if self.also:
                marks[:, 1 : tokens : self.also] = True
        # With one token, models take the path that they use for generating.
        self.slots = min(max(int(wanted.sum(dim=1).max()), 2), self._length)
        self._tokens = torch.argsort(~wanted, dim=1, stable=True)[:, : self.slots]
        self._used = wanted.gather(1, self._tokens)
        self._active = [
            Active.of(tokens.clamp(max=len(table.read) - 1), used, ~marks[:, : len(table.read)])
            for table, tokens, used, marks in zip(
                self.tables, *self._split(self._tokens, self._used, wanted), strict=True
            )
        ]
        self._rows = torch.arange(len(hidden), device=hidden.device)[:, None]
        return hidden[self._rows, self._tokens]

    def _narrow_argument(self, given: Tensor) -> Tensor:
        """Positions and rotary angles follow their tokens. Masks are in the clean tables."""
        rows = len(self._rows)
        if given.ndim not in (2, 3) or given.shape[:2] not in (
            (1, self._length),
            (rows, self._length),
        ):
            return given
        if id(given) not in self._narrowed:  # Holding `given` keeps its id from being reused.
            every = given.expand(rows, *given.shape[1:])
            self._narrowed[id(given)] = given, every[self._rows, self._tokens]
        return self._narrowed[id(given)][1]

    def _attend(self, call: AttentionCall, _attend: Callable[[], Tensor]) -> Tensor:
        by_head = [
            x.transpose(0, 1).contiguous().split(self.counts, dim=1)
            for x in (call.queries, call.keys, call.values)
        ]
        outputs = []
        for table, active, others, q, k, v in zip(
            self.tables, self._active, self._others, *by_head, strict=True
        ):
            clean = table.attention[self._calls].to(torch.float32)
            outputs.append(clean.attend(q, k, v, active))
            others.append(clean.others(k, v, active))
        self._calls += 1
        return torch.cat(outputs, dim=1).transpose(0, 1)

    def _widen(self, hidden: Tensor) -> Tensor:
        whole = hidden.new_empty(len(hidden), self._length, hidden.shape[2])
        for table, rows in zip(self.tables, whole.split(self.counts), strict=True):
            rows[:, : len(table.leaving)] = table.leaving
            rows[:, len(table.leaving) :] = 0
        at = self._rows, self._tokens
        whole[at] = torch.where(self._used[..., None], hidden, whole[at])
        return whole

    def _split(self, *tensors: Tensor) -> list[tuple[Tensor, ...]]:
        return [tensor.split(self.counts) for tensor in tensors]

    def finish(self, margins: Tensor) -> Tensor:
        """From the [draw, rival] margins of the pass's scores to [2, draw]: the nearest margin with
        the other tokens' effects added, and the size of the changes that it is the sum of."""
        found = []
        for table, others, own in zip(
            self.tables, self._others, *self._split(margins), strict=True
        ):
            effects = torch.stack(others).to(own)  # [layer, rival, draw]
            corrected = own.index_add(1, table.rivals, effects.sum(dim=0).T)
            size = (own.amin(dim=1) - table.margin).abs() + effects[:, 0].abs().sum(dim=0)
            found.append(torch.stack([corrected.amin(dim=1) + table.rounding, size]))
        return torch.cat(found, dim=1)
