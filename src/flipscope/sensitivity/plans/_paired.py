"""One or more models that face the same draws. A plan sees nothing else."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from flipscope.core import Bools, Floats, Indices, InputError, Progress
from flipscope.sensitivity.engine import Engine, FlipLog, Window, disagreements
from flipscope.sensitivity.experiment import Draws
from flipscope.sensitivity.plans._evidence import State
from flipscope.sensitivity.plans.adaptive import Ranker

_Item = TypeVar("_Item")


@dataclass(frozen=True, eq=False)
class Windows:
    """The same examples, as each model encodes them."""

    indices: Indices
    counted: Bools
    each: Sequence[Window]


class PairedEngines:
    def __init__(self, engines: Sequence[Engine], first: Sequence[Window]) -> None:
        """`first` is the window on which each engine was started."""
        self.engines = engines
        self.deterministic = bool(engines[0].experiment.perturbation.deterministic)
        self.calls = max(engine.experiment.model.forward.calls for engine in engines)
        self.ranking_cost = max(engine.ranking_cost for engine in engines)
        self.cells_per_example = max(float(first[0].counted.sum(axis=1).mean()), 1.0)
        blocks = [window.blocks[0][0] for window in first]
        self.window_size = min(e.window_size(b) for e, b in zip(engines, blocks, strict=True))
        size = engines[0].batcher.sizes(blocks[0], np.arange(len(blocks[0].indices))).mean()
        batch = engines[0].batcher.usual_rows(int(size))
        # A causal model's batches are filled by suffix length, which takes many examples.
        self.window_rows = (
            (32 if engines[0].experiment.model.prefix_cache else 4) * batch,
            64 * batch,
        )
        """The draws in the first window, which should end soon, and in the largest."""
        offered = [{drafter.name: drafter for drafter in engine.drafters} for engine in engines]
        self.drafters = [
            max((each[name] for each in offered), key=lambda drafter: drafter.cost)
            for name in offered[0]
            if all(name in each for each in offered)
        ]
        """The kinds of draft that every model has, each at its dearest."""
        self._rankers: list[Ranker] = []

    def __len__(self) -> int:
        return len(self.engines)

    @property
    def passes(self) -> int:
        """The most that any one model has made, counting a repeated edit as if it were run again.

        What an engine remembers depends on workers and interruptions, and a plan's draws must not.
        """
        return max(engine.passes + engine.reused for engine in self.engines)

    @property
    def mean_passes(self) -> float:
        return sum(engine.passes for engine in self.engines) / len(self)

    def show(self, progress: Progress, stage: str, more: float) -> None:
        """From now on report to `progress`, expecting `more` rows of work from each model."""
        total = self.mean_passes + more * self.calls
        for engine in self.engines:
            engine.on_work = lambda: progress(stage, self.mean_passes, max(total, self.mean_passes))

    def open(self, indices: Indices) -> Windows:
        each = [engine.open(indices) for engine in self.engines]
        if any(not np.array_equal(window.counted, each[0].counted) for window in each):
            raise InputError(
                "The models count different tokens in some examples, so their draws can't be "
                "paired. Give them the same padding symbol and maximum length."
            )
        return Windows(indices, each[0].counted, each)

    def observe(self, windows: Windows) -> None:
        for engine, window in zip(self.engines, windows.each, strict=True):
            engine.observe(window)

    def unobserved(self, examples: Indices) -> Indices:
        """Those whose clean answer some engine lacks."""
        return examples[~np.all([engine.clean.known[examples] for engine in self.engines], axis=0)]

    def describe(self, windows: Windows, gradients: bool) -> Floats:
        """Observe, and give [model, cell, feature] for ranking the cells."""
        self._rankers = self._rankers or [Ranker(engine, gradients) for engine in self.engines]
        return np.stack([r.describe(w) for r, w in zip(self._rankers, windows.each, strict=True)])

    def flip_logs(self) -> State:
        """The flips that the engines have recorded so far, for a plan's state."""
        logs = {f"flip_log.{at}": engine.flip_log for at, engine in enumerate(self.engines)}
        return {name: log.content() for name, log in logs.items() if log is not None}

    def restore_flip_logs(self, state: State) -> State:
        """Go back to the flips in `state`, and give them. A new plan starts from none."""
        for at, engine in enumerate(self.engines):
            if engine.flip_log is not None:
                engine.flip_log = FlipLog(state.get(f"flip_log.{at}", b""))
        return self.flip_logs()

    def run(self, windows: Windows, draws: Draws) -> Floats:
        """[3, model, draw]: 1 for a flip, how far the margin moved, and the margin."""
        found = []
        for engine, window in zip(self.engines, windows.each, strict=True):
            expected = engine.passes + len(draws) * engine.experiment.model.forward.calls
            found.append(engine.run(window, draws))
            if engine.experiment.site.rewrites and not engine.screens:
                engine.reused += max(expected - engine.passes, 0)
        return np.array(found, dtype=float).transpose(1, 0, 2)

    def draft(self, windows: Windows, draws: Draws, kind: int) -> Floats:
        """[3, model, draw]: `Engine.draft`, by that one of `drafters`."""
        name, pairs = self.drafters[kind].name, zip(self.engines, windows.each, strict=True)
        return np.stack([e.draft(name, w, draws) for e, w in pairs], axis=1)

    def disagreements(self, windows: Windows, draws: Draws, visits: Indices) -> Floats:
        """[field of `Disagreements`, model, draw]. Each draw's visit goes into the calls' seed."""
        step = int(visits.min()) * len(self) if len(visits) else 0
        found = [
            list(vars(disagreements(engine, window, draws, step + at)).values())
            for at, (engine, window) in enumerate(zip(self.engines, windows.each, strict=True))
        ]
        return np.array(found, dtype=float).transpose(1, 0, 2)

    def ahead(
        self, method: str, items: Iterable[_Item], arguments: Callable[[_Item], tuple[Any, ...]]
    ) -> Iterator[_Item]:
        """The items, for each of which the plan is about to call `method(*arguments(item))`.

        Engines that have workers read ahead, and begin those calls early.
        """
        return iter(items)
