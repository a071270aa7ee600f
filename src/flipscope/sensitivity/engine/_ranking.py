"""What the clean pass says about where flips are likely."""

from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor

from flipscope.core import FlipscopeError, Floats, Indices
from flipscope.sensitivity.engine._answers import CleanAnswers
from flipscope.sensitivity.engine._batching import is_out_of_memory
from flipscope.sensitivity.engine._drafts import Drafter
from flipscope.sensitivity.engine._gradients import (
    PASSES_FOR_A_GRADIENT,
    BackwardFailed,
    Gradients,
    margin_gradients,
)
from flipscope.sensitivity.engine._scorer import Scorer
from flipscope.sensitivity.experiment import Block, Draws, TensorSite

FEATURES = 7
_TINY = 1e-12


class _NoGradient(Exception):
    pass


class Ranker:
    """Describes each cell by a few numbers, of which the first is low where flips are likely.

    With noise of scale σ, a linear model flips with probability Φ(-margin / σ‖g‖), where g is the
    margin's gradient at the token. One backward pass gives g for every token of an example. A
    model without gradients is described by its margins alone.
    """

    def __init__(self, scorer: Scorer, clean: CleanAnswers, drafters: list[Drafter]) -> None:
        self.scorer, self.clean = scorer, clean
        self.site: Any = scorer.experiment.site
        self.warnings: list[str] = []
        self._of_text = scorer.experiment.model.vocabulary is not None
        self._differentiable = clean.has_margins and isinstance(self.site, TensorSite)
        # A rounded pass can rank, but can't give the clean answer.
        rounded = next((drafter for drafter in drafters if drafter.whole_pass), None)
        self._rounded = rounded and rounded.whole_pass
        with_gradient = (
            1 + PASSES_FOR_A_GRADIENT * rounded.costs.draft if rounded else PASSES_FOR_A_GRADIENT
        )
        self.cost = with_gradient if self._differentiable else 1
        """The passes for an example's clean answer and its gradient."""

    def __call__(self, block: Block, cells: Draws, gradients: bool) -> Floats:
        """[feature, cell]. Also finds the clean answers."""
        rows, at = np.unique(cells.rows, return_inverse=True)
        counted, positions = block.counted[rows], cells.positions
        # For each position: ‖g‖, what the token adds to the margin, and the first-order chance.
        local = np.zeros((3, *counted.shape))
        if gradients and self._differentiable:
            try:
                local = self._differentiate(block, rows)
            except _NoGradient:
                self._differentiable = False
        self.clean.observe(self.scorer, block, rows)
        margin = np.nan_to_num(self.clean.margin[block.indices[cells.rows]], nan=1.0).clip(_TINY)
        norm, support, chance = local[:, at, positions]
        count = counted.sum(axis=1)[at]
        typical = local[0].sum(axis=1)[at] / count
        features = [
            np.log(margin) - np.log(norm + _TINY),
            np.log(margin),
            np.log((norm + _TINY) / (typical + _TINY)),
            np.arcsinh(30 * support / margin),
            special.logit(np.clip(chance, 1e-5, 0.99)),
            np.log(count),
            np.log(counted[:, ::-1].cumsum(axis=1)[:, ::-1][at, positions]),
        ]
        # Coarse steps keep rounding, which varies with the batch, from steering the draws.
        return np.round(np.array(features) * 16) / 16

    def _differentiate(self, block: Block, rows: Indices) -> Floats:
        found, scorer = (
            np.zeros((3, len(rows), block.counted.shape[1])),
            self._rounded or self.scorer,
        )
        if self._rounded:
            self.clean.observe(self.scorer, block, rows)

        def work(part: Indices) -> Floats:
            try:
                gradients = margin_gradients(scorer, self.clean, block, rows[part])
                return self._by_position(block, rows[part], gradients)
            except FlipscopeError:
                raise
            except Exception as error:
                if is_out_of_memory(error) and len(part) > 1:
                    raise
                if isinstance(error, BackwardFailed):
                    self.warnings.append(
                        f"The backward pass failed ({error}), so tokens were ranked by margins "
                        "alone. The estimate is sound, but may have taken more passes."
                    )
                raise _NoGradient from error

        sizes, across = scorer.batcher.sizes(block, rows), scorer.across_lengths
        for part, local in scorer.batcher.map(
            work, np.arange(len(rows)), sizes, across_lengths=across
        ):
            found[:, part] = local
        return np.nan_to_num(found, posinf=0, neginf=0)

    def _by_position(self, block: Block, rows: Indices, found: Gradients) -> Floats:
        gradient, values, rivals = found.gradient, found.values, found.rivals
        site, shape = self.site, (len(rows), block.counted.shape[1])
        origin = torch.as_tensor(site.units.origin).to(values)
        if self._of_text:  # What tells a word from the rest of its text.
            real = torch.as_tensor(block.allowed[rows, : values.shape[1], None]).to(values)
            origin = (values * real).sum(dim=1, keepdim=True) / real.sum(dim=1, keepdim=True)
        squares = (gradient * torch.as_tensor(site.units.scale).to(gradient)).square()
        places, positions, columns = block.entries(rows)
        square, support = (
            np.bincount(
                places * shape[1] + positions,
                self._by_column(numbers, block.allowed.shape[1])[places, columns],
                minlength=shape[0] * shape[1],
            ).reshape(shape)
            for numbers in (squares, gradient * (values - origin))
        )
        norm = np.sqrt(square)
        chance = np.zeros_like(norm)
        if site.perturbation.sigma is not None:
            spread = site.perturbation.sigma * norm[:, :, None] + _TINY
            chance = special.ndtr(-rivals.cpu().double().numpy()[:, None] / spread).sum(axis=2)
        return np.stack([norm, support, chance])

    def _by_column(self, numbers: Tensor, width: int) -> Floats:
        """[row, column]: the sum over each token."""
        tokens, rows = self.site.tokens, len(numbers)
        if self.site.arrangement != "sequence":
            at = torch.arange(min(tokens.count(numbers), width), device=numbers.device)
            numbers = torch.stack(
                [tokens.get(numbers, column.expand(rows)) for column in at], dim=1
            )
        totals = numbers.reshape(*numbers.shape[:2], -1).sum(dim=2).cpu().numpy()[:, :width]
        return np.pad(totals, ((0, 0), (0, width - totals.shape[1])))
