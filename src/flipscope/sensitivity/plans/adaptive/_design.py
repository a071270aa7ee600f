"""How a round shares its work among the cells, and which of them get drafts."""

from dataclasses import dataclass

import numpy as np

from flipscope.core import Bools, Floats, Indices
from flipscope.sensitivity.plans.adaptive import _economy
from flipscope.sensitivity.plans.adaptive._cells import CellTable

NO_DRAFT = -1
_ROUNDS_TO_COME = 4
_SHARE_OF_FLOOR_IF_ROUNDED = 0.1
"""Drafts that only round can stand in for most of the real passes that look for hidden flips."""


@dataclass(frozen=True, eq=False)
class Design:
    """How to share draws among some examples' cells. Its size is counted in passes."""

    rows: Indices
    """Of the table. Below, "cell" stands for a span of cells too."""
    weight: Floats
    chance: Floats
    unknown: Bools
    """The cells whose outcome isn't certain."""
    kind: Indices
    """Of each cell's drafts, as a place in the table's `drafters`, or `NO_DRAFT`."""
    way: _economy.Way
    level: Floats
    """[model]: the predicted sensitivity."""
    floor: float
    """The least density of draws."""
    rounded: Bools
    """The cells whose drafts only round."""
    setup: float
    """The passes that it will take to prepare examples for their drafts."""

    @classmethod
    def of(
        cls, table: CellTable, chances: Floats, chosen: Bools, floor: float, horizon: float = 0
    ) -> "Design":
        """Neyman's allocation, but no cell gets less than `floor` times the average.

        An example gets drafts if they repay its preparation within `horizon` passes in all.
        """
        rows = np.flatnonzero(chosen[table.example])
        examples = table.example[rows]
        weight = table.size[rows] / table.cells_of[examples]
        weight /= weight.sum()
        chance, unknown = chances[:, rows], ~table.known[rows]
        level, variance = np.maximum(chance @ weight, 1e-12), chance * (1 - chance)
        need = np.sqrt((variance / level[:, None] ** 2).sum(axis=0))
        floor = floor * (need @ weight) + 1e-12
        density = np.maximum(need, floor)
        way = _economy.Way(density, density, variance / density, 0 * variance)
        kind, setup = np.full(len(rows), NO_DRAFT), 0.0
        # A kind that needs preparing has to repay that by what it adds to the kinds that don't.
        drafters = table.engines.drafters
        kinds = sorted(table.residuals(), key=lambda at: not drafters[at].uses_gradients)
        for at in kinds if horizon else ():
            drafter, residuals = drafters[at], table.residuals()[at]
            least = floor * (_SHARE_OF_FLOOR_IF_ROUNDED if drafter.rounds_only else 1)
            other = _economy.drafted(chance, level, floor, least, drafter.cost, residuals)
            gain = np.maximum(way.loss(level) - other.loss(level), 0) * table.draftable[rows]
            cost = float(np.where(gain > 0, other.cost, way.cost) @ (weight * unknown))
            scale = horizon / max(cost, 1e-12)
            gains = np.bincount(examples, scale * weight * gain, minlength=len(chosen))
            fits = np.argsort(np.argsort(-gains, kind="stable")) < drafter.capacity
            costs = _ROUNDS_TO_COME * drafter.visit + drafter.setup * np.where(
                fits, ~table.prepared[at], _ROUNDS_TO_COME
            )
            better = (gain > 0) & (gains > costs)[examples]
            setup += float(costs[gains > costs].sum())
            kind[better] = at
            way = _economy.Way(
                *(np.where(better, new, vars(way)[name]) for name, new in vars(other).items())
            )
        rounded = np.array([*(d.rounds_only for d in table.engines.drafters), False])[kind]
        return cls(rows, weight, chance, unknown, kind, way, level, floor, rounded, setup)

    @property
    def _cost(self) -> float:
        return max(float(self.way.cost @ (self.weight * self.unknown)), 1e-300)

    @property
    def share(self) -> Floats:
        """Each cell's draws, for each pass."""
        return self.unknown * self.weight * self.way.density / self._cost

    def real_share(self, cells: Indices, chance: Floats) -> Floats:
        """The real passes that these cells would get, for each pass, if every draw of theirs had
        this [model, entry] chance after its draft."""
        need = np.sqrt(((_economy.deviation(chance) / self.level[:, None]) ** 2).sum(axis=0))
        least = self.floor * np.where(self.rounded[cells], _SHARE_OF_FLOOR_IF_ROUNDED, 1)
        return self.weight[cells] * np.maximum(need, least) / self._cost

    @property
    def sure_share(self) -> Floats:
        """Each cell's draws that would show a flip whatever their drafts said, for each pass."""
        trusted = (self.kind == NO_DRAFT) | self.rounded
        return self.weight * np.where(trusted, self.way.density, self.floor) / self._cost

    def unit_variance(self) -> Floats:
        """[model]: the predicted variance of the estimate, times the number of passes made."""
        return self.way.variance @ (self.weight * self.unknown) * self._cost

    def census_variance(self, passes: float) -> Floats:
        """[model]: what drawing without replacement takes off that variance, after so many."""
        # A cell has only one draw, however many its drafts would deserve.
        beyond = self.way.explained * (1 - 1 / np.maximum(passes * self.share, 1))
        return (self.chance * (1 - self.chance) - beyond) @ self.weight**2

    def unit_flip_weight(self) -> float:
        """What a flip in the least sampled draws would add, times the number of passes made."""
        return float((self.weight / self.sure_share)[self.unknown].max(initial=0))
