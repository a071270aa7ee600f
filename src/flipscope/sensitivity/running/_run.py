"""One call of `measure` or `compare`, with the folder and the workers that it asked for."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from flipscope.core import Record, notes, reserved, sigterm_interrupts
from flipscope.jobs import Pool
from flipscope.sensitivity.engine import Engine
from flipscope.sensitivity.pieces import Tuning
from flipscope.sensitivity.plans import Scoring
from flipscope.sensitivity.running._folder import JobFolder
from flipscope.sensitivity.running._identity import identify
from flipscope.sensitivity.running._journal import Journal
from flipscope.sensitivity.running._pieces import InPieces
from flipscope.sensitivity.running._repeating import repeats
from flipscope.sensitivity.running._request import Request
from flipscope.sensitivity.running._workers import Lineup, start_workers

_FEWEST_REPEATED, _MOST_REPEATED = 4, 32


@dataclass(frozen=True, eq=False)
class Group:
    """Models that cut the data into the same tokens, and so face the same draws."""

    models: Sequence[int]
    engines: Sequence[Engine]
    scoring: Scoring
    earlier_seconds: float


class Run:
    """Without `out`, `workers` or `scheduler`, it only starts the engines."""

    def __init__(self, request: Request, stack: ExitStack) -> None:
        """What it opens is closed with `stack`."""
        self.request = request
        self.finished: Any = None
        """Its result, if an earlier run left that in the folder."""
        self._folder: JobFolder | None = None
        self._pool: Pool | None = None
        self._journals: dict[tuple[int, int], Journal] = {}
        """Of an earlier run, by perturbation and first model."""
        if request.options.out is not None:
            stack.enter_context(sigterm_interrupts())
            path = stack.enter_context(reserved(request.options.out))
            self._folder = JobFolder(path, identify(request))
            self.finished = self._folder.finished_result()
            if self.finished is None and self._folder.resumes:
                self._take_up(self._folder)
        if self.finished is None and (pool := start_workers(request)) is not None:
            self._pool = pool
            stack.callback(pool.close)

    def _take_up(self, folder: JobFolder) -> None:
        """Use an earlier run's work, if the models are provably the same or repeat a sample of
        it."""
        places = itertools.product(range(len(self.request.sweep)), range(len(self.request.models)))
        journals = {at: folder.journal(*at) for at in places}
        for (perturbation, _), journal in journals.items() if not folder.is_provable else ():
            if journal.samples and not self._repeats(perturbation, journal):
                folder.start_afresh("the model no longer gives the answers that it gave")
                return
        # Without a finished draw to repeat, nothing shows that the rest is this model's.
        self._journals = {at: j for at, j in journals.items() if j.samples or folder.is_provable}
        if seconds := sum(journal.earlier_seconds for journal in self._journals.values()):
            notes.info("Resuming after %.0f s of earlier work.", seconds)

    def _repeats(self, perturbation: int, journal: Journal) -> bool:
        count = int(np.clip(len(journal.samples) // 4, _FEWEST_REPEATED, _MOST_REPEATED))
        places = np.unique(np.linspace(0, len(journal.samples) - 1, count).astype(int))
        sample = [journal.samples[place] for place in places]
        engines = [self.request.start(model, perturbation, Tuning(())) for model in journal.tunings]
        return repeats(engines, sample)

    def groups(self, perturbation: int) -> Iterator[Group]:
        earlier = {at[1]: j for at, j in self._journals.items() if at[0] == perturbation}
        taken = {at: own for journal in earlier.values() for at, own in journal.tunings.items()}
        every = [
            self.request.start(model, perturbation, taken.get(model))
            for model in range(len(self.request.models))
        ]
        if self._folder:
            self._folder.claim()
        for models in _alike(every, self.request):
            engines = [every[model] for model in models]
            lineup = Lineup(perturbation, models, tuple(e.setup.tuning for e in engines))
            started, journal = [engine.started for engine in engines], None
            if self._folder:
                journal = earlier.get(models[0]) or self._folder.journal(
                    perturbation, models[0], new=True
                )
                journal.begin(dict(zip(models, lineup.tunings, strict=True)), started)
            pieces = InPieces(engines, lineup, journal, self._pool)
            setups, progress = [engine.setup for engine in engines], self.request.options.progress
            scoring = Scoring(setups, journal.started if journal else started, pieces, progress)
            for engine in engines:
                engine.on_work = scoring.report
            yield Group(models, engines, scoring, journal.earlier_seconds if journal else 0)

    def keep(self, result: Record, finished: bool) -> None:
        if self._folder:
            self._folder.save(result, finished)
            if not finished:
                notes.info("Run the same again to resume.")


def _alike(engines: Sequence[Engine], request: Request) -> list[tuple[int, ...]]:
    groups: dict[Any, list[int]] = {}
    for at, engine in enumerate(engines):
        site = engine.experiment.site
        apart = len(engines) > 1 and not site.rewrites
        cells = engine.cells(request.order[:8]).values.tobytes() if apart else None
        groups.setdefault(len(engines) > 1 and (site.token_space(), cells), []).append(at)
    return [tuple(group) for group in groups.values()]
