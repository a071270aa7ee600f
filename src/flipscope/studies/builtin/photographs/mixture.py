"""Several changes in one measurement, so that they share each photograph's clean pass and tables.

Every patch is listed once for each change: position p is patch p % n under change p // n.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from flipscope.core import Bools
from flipscope.sensitivity import Context, Gaussian

from .config import Change


@dataclass(frozen=True)
class RepeatedPatches:
    """Tokens of square images, [row, channel, height, width]."""

    changes: tuple[Change, ...]
    patch: int
    across: int
    """The patches in a row of the grid."""

    @property
    def each(self) -> int:
        """The positions of one change."""
        return self.across**2

    @property
    def where(self) -> Bools:
        """Off the grid, the last row and column would overhang the image."""
        inner = (np.indices((self.across, self.across)) < self.across - 1).all(axis=0).ravel()
        return np.concatenate([inner | change.on_grid for change in self.changes])

    def count(self, values: Tensor) -> int:
        return len(self.changes) * self.each

    def get(self, values: Tensor, positions: Tensor) -> Tensor:
        return values.movedim(1, -1)[self._squares(positions)].movedim(-1, 1)

    def put(self, values: Tensor, positions: Tensor, tokens: Tensor) -> Tensor:
        changed = values.clone()
        changed.movedim(1, -1)[self._squares(positions)] = tokens.movedim(1, -1)
        return changed

    def _squares(self, positions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        offsets = positions.new_tensor([0 if c.on_grid else self.patch // 2 for c in self.changes])
        place, offset = positions % self.each, offsets[positions // self.each]
        within = torch.arange(self.patch, device=positions.device)
        ys, xs = (
            ((line * self.patch + offset)[:, None] + within).clamp(max=self.across * self.patch - 1)
            for line in (place // self.across, place % self.across)
        )
        rows = torch.arange(len(positions), device=positions.device)
        return rows[:, None, None], ys[:, :, None], xs[:, None, :]


@dataclass(frozen=True)
class ChangeByPosition:
    tokens: RepeatedPatches
    deterministic: ClassVar[bool] = False

    def __call__(self, tokens: Tensor, *, keys: Tensor, context: Context) -> Tensor:
        changes = [self.tokens.changes[at] for at in context.positions // self.tokens.each]
        sigmas = tokens.new_tensor([change.sigma or 0 for change in changes]).view(-1, 1, 1, 1)
        noisy = tokens + sigmas * Gaussian(1.0)(0 * tokens, keys=keys, context=context)
        if all(change.sigma for change in changes):
            return noisy
        return torch.where(sigmas > 0, noisy, context.donors)
