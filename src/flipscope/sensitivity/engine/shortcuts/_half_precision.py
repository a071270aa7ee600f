"""Drafting draws on a 16-bit copy of the model."""

from dataclasses import replace

import numpy as np
import torch

from flipscope.core import Floats, Indices
from flipscope.runtime import dtype_name, native_half_types
from flipscope.sensitivity.engine._answers import CleanAnswers
from flipscope.sensitivity.engine._drafts import Drafter, as_timed
from flipscope.sensitivity.engine._edited import EditedTexts
from flipscope.sensitivity.engine._probe import Probe
from flipscope.sensitivity.engine._scorer import Scored, Scorer, in_order, merged
from flipscope.sensitivity.engine.shortcuts._shortcut import Approximation
from flipscope.sensitivity.experiment import Block, Draws
from flipscope.sensitivity.pieces import DraftCosts

_SHARE_OF_A_PASS = 0.4
"""What a 16-bit pass is expected to cost."""


class HalfPrecision(Approximation):
    share_of_time = 0.7
    changes_products = True

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype, self.name = dtype, dtype_name(dtype)

    def applies(self, probe: Probe) -> bool:
        wide = all(weight.element_size() >= 4 for weight in probe.weights)
        return probe.can_copy and wide and probe.clean.has_margins

    def promising(self, probe: Probe, scorer: Scorer) -> bool:
        can_time = probe.worth_timing or probe.in_large_products
        return can_time and native_half_types(probe.device)[:1] == (self.dtype,)

    def wrap(self, scorer: Scorer) -> Scorer:
        return scorer.copied(lambda x: x.to(self.dtype) if x.is_floating_point() else x)

    def drafter(self, probe: Probe, wrapped: Scorer, share: float, exact: Scorer | None) -> Drafter:
        cost = _SHARE_OF_A_PASS
        if exact is not None:
            cost = as_timed(cost, probe.share_of_time(wrapped, exact, in_products=True))
        drafter = _RoundedPasses(cost, wrapped, probe.clean)
        in_order(drafter.scorer(probe.block, probe.draws(2)))  # Some models can't run in 16 bits.
        return drafter


class _RoundedPasses(Drafter):
    """Much of an example's rounding error is the same with and without the change, so each margin
    is corrected by the error of its clean pass."""

    def __init__(self, cost: float, scorer: Scorer, clean: CleanAnswers) -> None:
        self.clean, self.shortcuts = clean, scorer.shortcuts
        self.costs = DraftCosts(draft=cost, setup=cost)
        self.whole_pass = self.scorer = replace(
            scorer, seen=EditedTexts(), spend=lambda rows: scorer.spend(rows * self.costs.draft)
        )
        self._correction = np.full(len(clean.known), np.nan)

    def _draft(self, block: Block, draws: Draws, keep: bool) -> Floats:
        examples = block.indices[draws.rows]
        rows = np.unique(draws.rows[np.isnan(self._correction[examples])])
        new = block.indices[rows]
        error = self.clean.margin[new] - self._margins(new, self.scorer.clean(block, rows))
        self._correction[new] = np.nan_to_num(error, posinf=0, neginf=0)
        margins = self._margins(examples, self.scorer(block, draws)) + self._correction[examples]
        return np.stack([margins, np.abs(margins - self.clean.margin[examples])])

    def _margins(self, examples: Indices, scored: Scored) -> Floats:
        found = np.zeros(len(examples))
        for part, scores in merged(scored):
            found[part] = self.clean.nearest_margin(examples[part], torch.as_tensor(scores).float())
        return np.where(np.isfinite(found), found, np.nan)
