"""What the clean pass says about where flips are likely."""

from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor

from flipscope.core import FlipscopeError, Floats, Indices
from flipscope.sensitivity.engine import BackwardFailed, Engine, Gradients, Window, is_out_of_memory
from flipscope.sensitivity.experiment import Block

_TINY = 1e-12


class _NoGradient(Exception):
    pass


class Ranker:
    """Describes each cell by a few numbers, of which the first is low where flips are likely.

    With noise of scale σ, a linear model flips with probability Φ(-margin / σ‖g‖), where g is the
    margin's gradient at the token. One backward pass gives g for every token of an example. A
    model without gradients is described by its margins alone.
    """

    def __init__(self, engine: Engine, gradients: bool) -> None:
        self.engine = engine
        self.site: Any = engine.experiment.site
        self._of_text = engine.experiment.model.vocabulary is not None
        self.gradients = gradients and engine.clean.has_margins and hasattr(self.site, "watched")

    def describe(self, window: Window) -> Floats:
        """[cell, feature], for the window's cells row by row. Also finds the clean answers."""
        clean = self.engine.clean
        # For each position: ‖g‖, what the token adds to the margin, and the first-order chance.
        local = np.zeros((3, *window.counted.shape))
        if self.gradients and self.engine.rounded is not None:
            self.engine.observe(window)  # A 16-bit pass can rank, but can't give the clean answer.
        for block, places in window.blocks if self.gradients else ():
            try:
                local[:, places, : block.counted.shape[1]] = self._differentiate(block)
            except _NoGradient:
                self.gradients = False
                break
        self.engine.observe(window)
        rows, positions = np.nonzero(window.counted)
        margin = np.maximum(np.nan_to_num(clean.margin[window.indices], nan=1.0), _TINY)[rows]
        norm, support, chance = local[:, rows, positions]
        cells = window.counted.sum(axis=1)[rows]
        typical = np.bincount(rows, norm, minlength=len(window.indices))[rows] / cells
        features = np.column_stack(
            [
                np.log(margin) - np.log(norm + _TINY),
                np.log(margin),
                np.log((norm + _TINY) / (typical + _TINY)),
                np.arcsinh(30 * support / margin),
                special.logit(np.clip(chance, 1e-5, 0.99)),
                np.log(cells),
                np.log(window.counted[:, ::-1].cumsum(axis=1)[:, ::-1][rows, positions]),
            ]
        )
        # Coarse steps keep rounding, which varies with the batch, from steering the draws.
        return np.round(features * 16) / 16

    def _differentiate(self, block: Block) -> Floats:
        found = np.zeros((3, *block.counted.shape))
        rows, batcher = np.flatnonzero(block.counted.any(axis=1)), self.engine.batcher

        def work(part: Indices) -> Floats:
            try:
                return self._by_position(block, part, self.engine.gradients(block, part))
            except FlipscopeError:
                raise
            except Exception as error:
                if is_out_of_memory(error) and len(part) > 1:
                    raise
                if isinstance(error, BackwardFailed):
                    self.engine.warnings.append(
                        f"The backward pass failed ({error}), so tokens were ranked by margins "
                        "alone. The estimate is sound, but may have taken more passes."
                    )
                raise _NoGradient from error

        across = self.engine.scorer.across_lengths
        for part, local in batcher.map(
            work, rows, batcher.sizes(block, rows), across_lengths=across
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
        if hasattr(site.perturbation, "sigma"):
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
