"""The cheapest way to finish an adaptive run: which floor, and all the examples or a sample."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from flipscope.core import Floats
from flipscope.sensitivity.plans.adaptive._cells import CellTable
from flipscope.sensitivity.plans.adaptive._design import Design
from flipscope.sensitivity.plans.adaptive._weights import WeightedRounds

SHARE_FOR_RANKING = 0.45
"""The most of the budget that clean passes may take before any flips have been seen."""

_FLOORS = (0.12, 0.22, 0.35, 0.5, 0.8, 3.0)
_MORE_FLOORS_WITH_DRAFTS = (1.2, 1.8)
_FLOOR_BEFORE_FLIPS = 0.6


@dataclass(frozen=True)
class Forecast:
    floor: float
    examples_per_sample: float
    """How many examples to sample for each draw; 0 to use them all."""
    samples: float
    passes: float
    setup: float = 0.0
    """The part of `passes` that prepares examples for drafts."""


def best_forecast(
    table: CellTable, chances: Floats, history: WeightedRounds, error: float, left: float
) -> Forecast:
    """`left` is the work that the budget still allows."""
    cost, cells = table.example_cost, table.engines.cells_per_example
    unseen = int((~table.seen).sum()) * cost

    def priced(floor: float, ratio: float, samples: float, setup: float = 0) -> Forecast:
        passes = samples * (1 + ratio * cost) if ratio else samples + unseen
        return Forecast(floor, ratio, samples, passes + setup, setup)

    def on_budget(floor: float, ratio: float, setup: float = 0) -> Forecast:
        samples = left / (1 + ratio * cost) if ratio else left - unseen - setup
        return Forecast(floor, ratio, samples, left, setup)

    if not table.enough_flips:
        take_all = unseen <= min(history.samples, SHARE_FOR_RANKING * left)
        return on_budget(_FLOOR_BEFORE_FLIPS, 0 if take_all else 1 / min(4, cells))

    # The predictions are fitted to the same draws, so they are checked against recent rounds.
    observed, predicted = np.sum([done.unit_variance for done in history.rounds[-3:]], axis=0)
    correction = np.clip((observed + 1e-12) / (predicted + 1e-12), 0.5, 4)
    between = history.by_size().total("between")

    def forecasts_at(floor: float, error: float) -> Iterator[Forecast]:
        design, needed = Design.of(table, chances, table.seen, floor), history.samples_needed(error)
        variance, unit_weight = correction * design.unit_variance(), design.unit_flip_weight()
        if unseen <= 0.6 * left:
            finite = table.deterministic and not unseen
            census = correction * design.census_variance(0) if finite else 0.0
            samples = needed(variance, census, unit_weight)
            setup = 0.0
            # Which examples repay their drafts depends on how long the run has to go.
            for _ in range(2 if table.residuals() else 0):
                horizon = min(samples, left - unseen)
                drafted = Design.of(table, chances, table.seen, floor, horizon * table.seen.mean())
                census = correction * drafted.census_variance(horizon) if finite else 0.0
                unit_variance = correction * drafted.unit_variance()
                samples = needed(unit_variance, census, drafted.unit_flip_weight())
                setup = min(drafted.setup / table.seen.mean(), horizon / 2)
            yield priced(floor, 0, samples, setup)
        if unseen:
            best = math.sqrt((between / np.maximum(variance, 1e-100)).max() / cost)
            ratio = float(np.clip(best, 1 / min(10, cells), 1))
            samples = needed(variance + between / ratio, 0.0, max(unit_weight, 0.5 / ratio))
            yield priced(floor, ratio, samples)

    def cheapest_for(error: float) -> Forecast:
        floors = _FLOORS + (_MORE_FLOORS_WITH_DRAFTS if table.residuals() else ())
        every = (forecast for floor in floors for forecast in forecasts_at(floor, error))
        return min(every, key=lambda forecast: forecast.passes)

    cheapest = cheapest_for(error)
    if cheapest.passes <= left:
        return cheapest
    if cheapest.passes > 2 * left > 0:
        # A shorter run needs a higher floor, so it is planned for the precision that it can reach.
        cheapest = cheapest_for(min(error * math.sqrt(cheapest.passes / left), 1))
    return on_budget(cheapest.floor, cheapest.examples_per_sample, cheapest.setup)
