"""The plan behind `error=`: rounds of draws, spent where flips are likely, until it is met.

Each round gives an unbiased estimate, whatever came before. The result is their weighted mean.
A round's size and its weight are both fixed before it runs, and the last round takes all the weight
that is left, so stopping adds no bias. There are two exceptions. A run that has used up its weight
and is still short of the precision shrinks the earlier weights to make room for another round. And
a last round that the budget has cut short leaves most of its weight to the earlier ones.
"""

import json
from collections.abc import Callable

import numpy as np

from flipscope.core import Bools, Indices, Progress, generator
from flipscope.sensitivity.plans._evidence import Evidence, State
from flipscope.sensitivity.plans._paired import PairedEngines
from flipscope.sensitivity.plans._uncertainty import Uncertainty, Z, population_uncertainty
from flipscope.sensitivity.plans.adaptive._cells import CellTable
from flipscope.sensitivity.plans.adaptive._design import Design
from flipscope.sensitivity.plans.adaptive._economy import MOST_DRAFTS_TO_A_PASS
from flipscope.sensitivity.plans.adaptive._forecast import SHARE_FOR_RANKING, best_forecast
from flipscope.sensitivity.plans.adaptive._rounds import run_round
from flipscope.sensitivity.plans.adaptive._weights import WeightedRounds

_RANKED_AT_ONCE, _PILOT_EXAMPLES = 2000, 1000
_MOST_WEIGHT_FOR_ITS_SIZE = 2
"""Of a round that ends the budget, as a multiple of its share of all the draws."""
_FEWEST_SAMPLES, _FIRST_SAMPLES, _MOST_SAMPLES = 40, 200, 500_000
# A row takes a few hundred bytes. Within these limits there is one for each pass of the budget, so
# that a deterministic perturbation can be counted exactly where the budget allows it.
_ROW_LIMITS = 1 << 19, 1 << 20


class Adaptive:
    """The first step ranks some or all of the examples. Each later step is one round."""

    def __init__(
        self,
        engines: PairedEngines,
        order: Indices,
        error: float,
        max_passes: int,
        seed: int,
        progress: Progress,
    ) -> None:
        self.engines, self.order, self.error, self.progress = engines, order, error, progress
        self.budget = max_passes
        self.random = generator(seed, "adaptive")
        # Gradients pay when they cost less than the draws that they are likely to save.
        affordable = min(2 * _RANKED_AT_ONCE, max_passes / engines.calls / 4, 10 * (Z / error) ** 2)
        gradients = 2 * len(order) <= affordable and engines.cells_per_example > 1
        most_rows = int(np.clip(max_passes, *_ROW_LIMITS))
        self.table = CellTable(engines, order, gradients, most_rows, seed)
        self.history = WeightedRounds()
        self.finished = False
        self._earlier_passes = 0
        """What was spent before `restore`, less what the engines count themselves."""
        engines.restore_flip_logs({})
        self._state = self._snapshot()

    @property
    def _passes(self) -> int:
        return self.engines.passes + self._earlier_passes

    @property
    def _left(self) -> float:
        """The draws that the budget still allows."""
        return max(self.budget - self._passes, 0) / self.engines.calls

    def run(self, after_step: Callable[[], None] = lambda: None) -> None:
        while not self.finished:
            if self.table.seen.any():
                self._next_round()
            else:
                self._rank_first_examples()
            self._state = self._snapshot()
            after_step()

    def _rank_first_examples(self) -> None:
        count, cost = len(self.order), self.table.example_cost
        if count > _RANKED_AT_ONCE or count * cost > SHARE_FOR_RANKING * self._left:
            count = min(count, _PILOT_EXAMPLES, max(2, int(self._left / 5 / cost)))
        self.engines.show(self.progress, "Ranking", count * cost)
        self.table.add(np.arange(count))
        self.finished = not len(self.table.example)

    def _next_round(self) -> None:
        table, drawn, chances = self.table, self.history.samples, self.table.chances()
        forecast = best_forecast(table, chances, self.history, self.error, self._left)
        # Rounds double at most, and shrink near the end, so that each is planned on fresh evidence.
        in_all = drawn + forecast.samples
        largest = _MOST_SAMPLES / (MOST_DRAFTS_TO_A_PASS if table.residuals() else 1)
        most = np.clip(min(drawn, in_all / 5), _FIRST_SAMPLES, largest)
        on_budget = forecast.passes >= self._left
        nearly_done = on_budget or forecast.samples <= max(_FEWEST_SAMPLES, in_all / 8)
        last = nearly_done and forecast.samples <= most
        samples = max(2, int(forecast.samples if last else min(most, forecast.samples / 2)))
        if last and on_budget:
            fair = _MOST_WEIGHT_FOR_ITS_SIZE * samples / (drawn + samples)
            if fair < self.history.remaining:
                self.history = self.history.scaled(1 - fair)
        weight = self.history.remaining * (1 if last else samples / forecast.samples)

        self.engines.show(self.progress, "Sampling", forecast.passes)
        chosen = self._choose_examples(samples * forecast.examples_per_sample)
        if table.add(np.flatnonzero(chosen)):
            chances = table.chances()
        if not table.cells_of[chosen].any():
            self.finished = self._left < _FEWEST_SAMPLES and bool(self.history.rounds)
            return
        horizon = forecast.samples if chosen.all() else samples
        design = Design.of(table, chances, chosen, forecast.floor, horizon)
        unknown = int(design.unknown.sum())
        likely = forecast.samples if table.enough_flips else samples
        if table.deterministic and chosen.all() and unknown <= min(2 * likely, self._left):
            design = Design.of(table, chances, chosen, forecast.floor)
            self.history = WeightedRounds().plus(
                run_round(table, design, chosen, None, self.random), 1
            )
            self.finished = True
            return
        until = self.budget - self._earlier_passes
        done = run_round(
            table, design, chosen, samples, self.random, to_come=forecast.samples, until=until
        )
        self.history = self.history.plus(done, weight)
        if last:
            excess = self.history.excess(self.error)
            self.finished = excess <= 1 or self._left < _FEWEST_SAMPLES
            if not self.finished:
                affordable = self._left / (self._left + self.history.samples)
                kept = max(np.clip(0.95 / excess**2, 0.2, 0.9), 1 - affordable)
                self.history = self.history.scaled(kept)

    def _choose_examples(self, wanted: float) -> Bools:
        """A simple random sample of about that many examples; all of them for 0."""
        count = len(self.order)
        if not wanted or wanted >= count:
            return np.ones(count, dtype=bool)
        if not self.history.rounds:
            # The first examples are such a sample, and nothing has used it yet.
            return self.table.seen
        return self.random.permutation(count) < max(int(wanted), 2)

    def evidence(self) -> Evidence | None:
        if not self.history.rounds:
            return None
        table, history = self.table, self.history.scaled(1)
        sampling = history.uncertainty()
        kept = np.flatnonzero(table.cells_of)
        kept = kept[np.argsort(self.order[kept])]
        per_example = per_position = at_position = None
        if all(done.per_example is not None for done in history.rounds):
            per_example = history.total("per_example")[:, kept]
            at_position = table.at_position
            per_position = history.total("by_position") / np.where(at_position, at_position, np.nan)
            population = population_uncertainty(per_example)
        else:
            covariance = sampling.covariance + np.diag(history.total("between")) / len(self.order)
            population = Uncertainty(covariance, sampling.flip_weight, 1 / len(kept))
        return Evidence(
            sensitivity=history.total("estimate").clip(0, 1),
            margin_change=history.total("margin_change").clip(0),
            sampling=sampling,
            population=population,
            examples=self.order[kept],
            empty=np.sort(self.order[table.seen & (table.cells_of == 0)]),
            per_example=per_example,
            per_position=per_position,
            position_examples=at_position,
            most_sensitive=table.most_sensitive(),
            flips=table.flips.sum(axis=1).astype(int),
            samples=int(table.samples.sum()),
            partial=not self.finished,
            met_target=history.excess(self.error) <= 1,
            weight_by_draw=history.weight_by_draw(),
        )

    def state(self) -> State:
        return self._state

    def _snapshot(self) -> State:
        """A round changes the table and the generator as it goes, so this is taken between them."""
        random = json.dumps(self.random.bit_generator.state)
        own = {"finished": self.finished, "passes": self._passes, "random": random}
        return own | self.table.state() | self.history.state() | self.engines.flip_logs()

    def restore(self, state: State) -> None:
        self.table.restore(state)
        self.engines.restore_flip_logs(state)
        self.history, self.finished = WeightedRounds.restored(state), bool(state["finished"])
        self.random.bit_generator.state = json.loads(str(state["random"]))
        self._earlier_passes = int(state["passes"]) - self.engines.passes
        self._state = self._snapshot()
