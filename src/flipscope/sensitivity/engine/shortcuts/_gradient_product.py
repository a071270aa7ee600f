"""The cheapest draft: the clean margin, plus the gradient's product with the draw's own change."""

import itertools
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from flipscope.core import Floats, Indices
from flipscope.runtime import as_array
from flipscope.sensitivity.engine._answers import CleanAnswers
from flipscope.sensitivity.engine._drafts import Drafter
from flipscope.sensitivity.engine._gradients import (
    PASSES_FOR_A_GRADIENT,
    BackwardFailed,
    Gradients,
    margin_gradients,
)
from flipscope.sensitivity.engine._probe import Probe
from flipscope.sensitivity.engine._scorer import Scorer, in_order
from flipscope.sensitivity.engine.shortcuts._shortcut import Approximation
from flipscope.sensitivity.experiment import Block, Draws

MOST_BYTES = 512 << 20
"""Of the gradients and tokens that are kept."""
_SHARE_IN_USE = 0.25
"""Of that: what one group of batches may need besides."""
_FEWEST_PASSES = 1000
_MOST_COST = 0.1
_OPERATIONS_A_NUMBER = 800
"""Copying, changing and multiplying one number of the tokens takes as long as so many products."""


class GradientProduct(Approximation):
    """Too rough to screen by, so it serves `error=` alone."""

    name = "gradient"

    def applies(self, probe: Probe) -> bool:
        forward, site = probe.model.forward, probe.plain.experiment.site
        simple = forward.calls == 1 and not forward.continues and hasattr(site, "as_watched")
        return simple and probe.clean.has_margins and probe.draws_an_example is None

    def promising(self, probe: Probe, scorer: Scorer) -> bool:
        return probe.worth_checking and probe.planned >= _FEWEST_PASSES

    def wrap(self, scorer: Scorer) -> Scorer:
        return replace(scorer, contexts=(), schedule=None)

    def drafter(self, probe: Probe, wrapped: Scorer, pinned: bool) -> Drafter | None:
        site: Any = wrapped.experiment.site
        drafter, block, draw = _Products(wrapped, probe.clean), probe.block, probe.draws(1)
        with FlopCounterMode(display=False) as whole:
            scores = in_order(probe.plain.clean(block, draw.rows))
        probe.clean.remember(block.indices[draw.rows], scores)
        drafter.prepare(block, draw.rows)
        with FlopCounterMode(display=False) as begun:
            numbers = site.as_watched(block, draw).numel()
        operations = begun.get_total_flops() + _OPERATIONS_A_NUMBER * numbers
        cost = operations / max(whole.get_total_flops(), 1)
        drafter.cost, drafter.capacity = min(cost, _MOST_COST), MOST_BYTES // (8 * numbers)
        return drafter if pinned or cost <= _MOST_COST else None


class _Products(Drafter):
    name = "gradient"
    rounds_only = False
    uses_gradients = True
    setup = PASSES_FOR_A_GRADIENT

    def __init__(self, scorer: Scorer, clean: CleanAnswers) -> None:
        self.scorer, self.clean, self.shortcuts = scorer, clean, scorer.shortcuts
        self._kept: dict[int, Tensor] = {}
        """For each example, its gradient and its tokens, stacked."""
        self._bytes = 0

    def ranked(self, block: Block, rows: Indices, found: Gradients) -> None:
        self._keep(block, rows, found)

    def _keep(self, block: Block, rows: Indices, found: Gradients) -> dict[int, Tensor]:
        lengths = [None] * len(rows) if block.lengths is None else block.lengths[rows].tolist()
        new = {
            example: torch.stack([found.gradient[at, :length], found.values[at, :length]])
            for at, (example, length) in enumerate(
                zip(block.indices[rows].tolist(), lengths, strict=True)
            )
        }
        self._bytes += sum(both.nbytes for at, both in new.items() if at not in self._kept)
        self._kept |= new
        while self._bytes > MOST_BYTES:  # The surest examples get the fewest drafts.
            self._bytes -= self._kept.pop(max(self._kept, key=self.clean.margin.__getitem__)).nbytes
        return new

    def prepare(self, block: Block, rows: Indices) -> dict[int, Tensor]:
        """Those examples' entries, computed again where they weren't kept."""
        examples, batcher = block.indices[rows].tolist(), self.scorer.batcher
        found = {example: self._kept[example] for example in examples if example in self._kept}
        missing = rows[[example not in found for example in examples]]
        for _, new in batcher.map(
            lambda part: self._keep(
                block, part, margin_gradients(self.scorer, self.clean, block, part)
            ),
            missing,
            batcher.sizes(block, missing),
            across_lengths=self.scorer.across_lengths,
        ):
            found |= new
        return found

    def _draft(self, block: Block, draws: Draws, keep: bool) -> Floats:
        found = np.full((2, len(draws)), np.nan)
        in_use = max(self.capacity * _SHARE_IN_USE, 1)
        groups = np.unique(draws.rows, return_inverse=True)[1] // in_use
        for group in np.unique(groups):
            mine = np.flatnonzero(groups == group)
            with suppress(BackwardFailed):  # Real passes will make these draws.
                found[:, mine] = self._products(block, draws[mine])
        return found

    def _products(self, block: Block, draws: Draws) -> Floats:
        site: Any = self.scorer.experiment.site
        prepared, batcher = self.prepare(block, np.unique(draws.rows)), self.scorer.batcher

        def work(part: Indices) -> Tensor:
            changed, found = site.as_watched(block, draws[part]), []
            examples = block.indices[draws.rows[part]].tolist()
            runs = [(example, len(list(run))) for example, run in itertools.groupby(examples)]
            for (example, _), own in zip(runs, changed.split([n for _, n in runs]), strict=True):
                gradient, clean = prepared[example]
                terms = (own[:, : len(clean)] - clean).mul_(gradient).flatten(1)
                found.append(torch.stack([terms.sum(dim=1), terms.norm(dim=1)], dim=1))
            self.scorer.spend(self.cost * len(part))
            return torch.cat(found)

        order = np.argsort(draws.rows, kind="stable")
        sizes, across = batcher.sizes(block, draws.rows[order]), self.scorer.across_lengths
        scored = batcher.map(work, order, sizes, across_lengths=across)
        product, spread = as_array(in_order(scored)).T
        margin = self.clean.margin[block.indices[draws.rows]] + product
        return np.stack([margin, np.abs(product) + spread])
