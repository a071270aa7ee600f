"""Scoring the draws that a plan asks for.

The engine returns values. It keeps clean answers and encoded examples at hand, but they can all be
found again, so nothing in it is ever saved or sent.
"""

import functools
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from flipscope.core import Floats, Indices, InputError, derive_seed
from flipscope.runtime import fields, reseed
from flipscope.sensitivity.engine._answers import CleanAnswers
from flipscope.sensitivity.engine._batching import Batcher
from flipscope.sensitivity.engine._controls import check_and_settle
from flipscope.sensitivity.engine._drafts import Drafter
from flipscope.sensitivity.engine._each import score_each
from flipscope.sensitivity.engine._edited import EditedTexts
from flipscope.sensitivity.engine._naming import class_names, clean_rows
from flipscope.sensitivity.engine._probe import Probe
from flipscope.sensitivity.engine._ranking import FEATURES, Ranker
from flipscope.sensitivity.engine._recording import FlipRecorder
from flipscope.sensitivity.engine._scorer import Scorer, in_order
from flipscope.sensitivity.engine._scoring import score_once, score_twice
from flipscope.sensitivity.engine.shortcuts import SHORTCUTS, choose_shortcuts
from flipscope.sensitivity.experiment import Block, Draws, Experiment
from flipscope.sensitivity.pieces import DraftCosts, Drafts, Method, Piece, Scores, Setup, Tuning
from flipscope.sensitivity.spec import Decision

_FIRST_EXAMPLES = 8
_MOST_NUMBERS, _MOST_TEXTS, _MOST_EXAMPLES = 1 << 24, 2048, 16384
"""In a window: about 64 MB of inputs and cells."""


@dataclass(frozen=True)
class EngineOptions:
    batch_size: int | None = None
    shortcuts: Sequence[str] | None = None
    """Those to take; `None` leaves the choice to the self-check."""
    costs: Sequence[DraftCosts] = ()
    """Of the approximate ones, if another engine has timed them."""
    plain: bool = False
    stochastic: bool = False
    record_flips: bool = False
    drafts: bool = False
    """Whether the plan can use approximate shortcuts."""
    repeats: int | None = None
    """The draws on each cell; `None` if the plan will choose where to spend its `passes`."""
    passes: float = 0
    controls: bool = True
    """They may be left out if the model has passed them before, and the decision is stated."""


class Engine:
    """One model under one perturbation. It starts by checking the model on the first of `order`."""

    def __init__(
        self,
        experiment: Experiment,
        decision: Decision | None,
        order: Indices,
        options: EngineOptions,
    ) -> None:
        self.experiment, self.options = experiment, options
        self.on_work: Callable[[float], None] = lambda passes: None
        """Told of the passes made so far in the current piece."""
        self._counts: Counter[str] = Counter()
        self._window = blocks = list(experiment.site.blocks(order[:_FIRST_EXAMPLES]))
        block = max(blocks, key=lambda block: len(block.indices))
        self.spend(experiment.probe(block))
        self.batcher, window = Batcher(experiment, block, options.batch_size), _window(self, block)
        decision = experiment.site.deciding(decision)
        self.clean = clean = CleanAnswers(decision, len(experiment.data), experiment.model.forward)
        if options.stochastic and clean.stated and clean.stated.by_position:
            raise InputError(
                "Each() compares scores, which must repeat. Leave out stochastic=True "
                "(--stochastic), and return the logits, not a sample from them."
            )
        plain = Scorer(
            experiment, self.batcher, self.spend, experiment.model.function, clean.outputs
        )
        cells = float(np.concatenate([each.counted.sum(axis=1) for each in blocks]).mean())
        per_example = options.repeats and cells * options.repeats
        planned = options.passes if per_example is None else per_example * len(order)
        warnings = []
        if options.controls:
            more = order[:window]
            warnings = check_and_settle(plain, clean, block, more, planned, options.stochastic)
        else:
            clean.settle(in_order(plain.clean(block, np.zeros(1, dtype=np.int64))))
        probe = Probe(plain, clean, blocks, planned, per_example)
        self.scorer, drafters = _with_shortcuts(probe, options)
        self._drafter = drafters[-1] if drafters else None
        self._ranker = Ranker(self.scorer, clean, drafters)
        taken = self.scorer.shortcuts.union(*(each.shortcuts for each in drafters))
        size = self.batcher.sizes(block, np.arange(len(block.indices))).mean()
        self.setup = Setup(
            experiment=experiment,
            decision=clean.decision,
            class_names=class_names(experiment.model, clean),
            outputs=clean.width,
            dtype=clean.dtype,
            device=self.batcher.device,
            stochastic=options.stochastic,
            tuning=Tuning(
                tuple(name for name in SHORTCUTS if name in taken),
                tuple(drafter.costs for drafter in drafters),
            ),
            ranking_cost=self._ranker.cost,
            cells=max(cells, 1.0),
            batch=self.batcher.usual_rows(int(size)),
            window=window,
        )
        self.started = self.piece(warnings=warnings)
        """What starting took."""

    def spend(self, passes: float) -> None:
        self._counts["passes"] += passes * self.experiment.model.forward.can.calls  # type: ignore[assignment]
        self.on_work(self._counts["passes"])

    def piece(
        self,
        values: np.ndarray | None = None,
        clean: Sequence[pa.Table] = (),
        flips: Sequence[pa.Table] = (),
        warnings: Sequence[str] = (),
    ) -> Piece:
        """With the work done since the last one."""
        counts, self._counts = self._counts + self.experiment.model.forward.spent(), Counter()
        values = np.zeros((0, 0)) if values is None else values
        return Piece(values, clean, flips, dict(counts), warnings, self.batcher.largest)

    def blocks(self, examples: Indices) -> Iterator[Block]:
        """Blocks that hold those distinct examples, a window at a time. The last stays open."""
        held = np.concatenate([block.indices for block in self._window])
        missing = examples[~np.isin(examples, held)]
        # Scraps of two windows would batch badly, so those that fit in one are opened together.
        if not len(missing) or len(examples) > self.setup.window:
            yield from self._window
        else:
            missing = examples
        for start in range(0, len(missing), self.setup.window):
            some = missing[start : start + self.setup.window]
            self._window = list(self.experiment.site.blocks(some))
            yield from self._window

    def cells(self, examples: Indices) -> Piece:
        """The example and the position of each of their cells, in the order given."""
        found = [np.zeros((2, 0), dtype=np.int32)]
        for block, places, draws in self._by_block(Draws.on(examples)):
            rows, positions = np.nonzero(block.counted[draws.rows])
            found.append(np.array([places[rows], positions], dtype=np.int32))
        cells = np.hstack(found)
        places, positions = cells[:, np.argsort(cells[0], kind="stable")]
        return self.piece(np.array([examples[places], positions], dtype=np.int32))

    def score(self, draws: Draws) -> Piece:
        """Make the draws, with real passes."""
        values, clean = np.zeros((len(Scores._fields), len(draws)), dtype=np.float32), []
        flips = FlipRecorder(self.experiment, self.clean, self.options.record_flips)
        score = score_twice if self.options.stochastic else score_once
        if self.clean.decision.by_position:
            score = functools.partial(score_each, every_cell=self.options.repeats is not None)
        for block, places, own in self._by_block(draws):
            if score is score_once:
                self.clean.observe(self.scorer, block, own.rows)
            own = self.experiment.site.explicit(block, own)
            values[:, places], problems = score(self.scorer, self.clean, block, own, flips)
            self._counts.update(problems)
            clean.append(clean_rows(self.experiment.model, self.clean, block, own.rows))
        return replace(self.piece(values, clean, flips.tables), answers=flips.answers)

    def draft(self, draws: Draws) -> Piece:
        """Foresee the draws' margins, for less than a pass each."""
        drafter, revisits = self._drafter, self.options.repeats is None
        assert drafter is not None

        def drafted(block: Block, own: Draws) -> Floats:
            self.clean.observe(self.scorer, block, own.rows)
            margin, size = drafter(block, own, keep=revisits)
            change = np.abs(margin - self.clean.margin[block.indices[own.rows]])
            return np.array(Drafts(margin, size, change))

        self._counts["drafts"] += len(draws)
        return self._described(draws, len(Drafts._fields), drafted)

    def rank(self, cells: Draws, *, gradients: bool) -> Piece:
        """What the clean pass says of each cell's chance of a flip."""
        piece = self._described(
            cells, FEATURES, lambda block, own: self._ranker(block, own, gradients)
        )
        return replace(piece, warnings=self._ranker.warnings)

    def _described(
        self, draws: Draws, count: int, describe: Callable[[Block, Draws], Floats]
    ) -> Piece:
        values, clean = np.zeros((count, len(draws)), dtype=np.float32), []
        for block, places, own in self._by_block(draws):
            values[:, places] = describe(block, own)
            clean.append(clean_rows(self.experiment.model, self.clean, block, own.rows))
        return self.piece(values, clean)

    def _by_block(self, draws: Draws) -> Iterator[tuple[Block, Indices, Draws]]:
        """Each block that has some of the draws, their places, and those draws on its own rows."""
        examples, first, example = np.unique(draws.rows, return_index=True, return_inverse=True)
        for block in self.blocks(examples[np.argsort(first)]):
            row = np.full(len(examples), -1)
            _, wanted, held = np.intersect1d(examples, block.indices, True, return_indices=True)
            row[wanted] = held
            if len(places := np.flatnonzero(row[example] >= 0)):
                yield block, places, replace(draws[places], rows=row[example[places]])


def _window(engine: Engine, block: Block) -> int:
    numbers = sum(field[0].numel() for field in fields(block.encoded.inputs))
    numbers += max(block.columns.shape[1], 8 * block.counted.shape[1] - 1024)
    texts = block.lengths is not None or engine.experiment.site.rewrites
    return int(np.clip(_MOST_NUMBERS // numbers, 1, _MOST_TEXTS if texts else _MOST_EXAMPLES))


def _with_shortcuts(probe: Probe, options: EngineOptions) -> tuple[Scorer, list[Drafter]]:
    scorer, drafters = probe.plain, list[Drafter]()
    if not options.plain:
        # No two passes of a stochastic model need agree, so no shortcut can be checked on it.
        pinned = () if options.stochastic else options.shortcuts
        scorer, drafters = choose_shortcuts(probe, pinned, options.drafts)
    for drafter, costs in zip(drafters, options.costs, strict=False):
        drafter.costs = costs
    repeats_itself = probe.model.encoder.reads_text and not options.stochastic
    return replace(scorer, seen=EditedTexts() if repeats_itself else None), drafters


def perform(engines: Sequence[Engine], method: Method, draws: Draws) -> list[Piece]:
    """One piece of work by each engine. The rows of `draws` are examples."""
    if method == "cells":
        return [engine.cells(draws.rows) for engine in engines]
    if method == "draft":
        return [engine.draft(draws) for engine in engines]
    if method != "score":
        return [engine.rank(draws, gradients=method != "rank") for engine in engines]
    if any(engine.options.stochastic for engine in engines):
        _seed_the_calls(engines, draws)
    return [engine.score(draws) for engine in engines]


def _seed_the_calls(engines: Sequence[Engine], draws: Draws) -> None:
    """Or a resumed run could replay the random numbers of its first pieces."""
    first = (int(each[0]) for each in (draws.rows, draws.positions, draws.repeats))
    seed = derive_seed(engines[0].experiment.seed, "calls", *first)
    for engine in engines:
        reseed(seed, engine.batcher.device)
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002
