"""Making the draws that a plan asks for, and telling which of them flipped."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from flipscope.core import Bools, Floats, Indices
from flipscope.runtime import fields, half_type, joined, random_state
from flipscope.sensitivity.engine._answers import CleanAnswers
from flipscope.sensitivity.engine._batching import Batcher
from flipscope.sensitivity.engine._controls import check_many_examples, check_two_examples
from flipscope.sensitivity.engine._drafts import Drafter
from flipscope.sensitivity.engine._edited import EditedTexts
from flipscope.sensitivity.engine._flip_log import FlipLog
from flipscope.sensitivity.engine._gradients import (
    PASSES_FOR_A_GRADIENT,
    Gradients,
    margin_gradients,
)
from flipscope.sensitivity.engine._inspection import inspected
from flipscope.sensitivity.engine._probe import Probe
from flipscope.sensitivity.engine._recording import recorded
from flipscope.sensitivity.engine._scorer import Scorer, in_order
from flipscope.sensitivity.engine._screening import Decide, Screen
from flipscope.sensitivity.engine._usage import EngineUsed
from flipscope.sensitivity.engine.shortcuts import SHORTCUTS, choose_shortcuts
from flipscope.sensitivity.experiment import Block, Draws, Experiment
from flipscope.sensitivity.spec import Decision

_EXAMPLES_TO_SETTLE = 256
_TEXTS_TO_CHECK = 32
"""Fewer, since a function of texts may be slow, or paid for."""
_WIDEST_SURELY_CLASSES = 63


@dataclass(frozen=True, eq=False)
class Window:
    """Examples that are in memory together."""

    indices: Indices
    blocks: list[tuple[Block, Indices]]
    """Each block, and where its examples stand in `indices`."""
    counted: Bools
    """[example, position]: the cells."""


class Engine:
    """One model's scorer and clean answers.

    `shortcuts` names those to take, `None` leaves the choice to the self-check, and `plain` takes
    none.
    """

    def __init__(
        self,
        experiment: Experiment,
        decision: Decision | None,
        batch_size: int | None,
        shortcuts: Sequence[str] | None = None,
        *,
        plain: bool = False,
        stochastic: bool = False,
    ) -> None:
        self.stochastic = stochastic
        self.experiment = experiment
        self.clean = CleanAnswers(decision, len(experiment.data), experiment.model.forward)
        self._work = 0.0
        self.reused = 0
        """The passes saved by answering a repeated edit from memory."""
        self.on_work: Callable[[], None] = lambda: None
        self.warnings: list[str] = []
        self.flip_log: FlipLog | None = None
        """Where `run` records its flips, if it does."""
        self.drafters: list[Drafter] = []
        self._screens: list[Screen] = []
        self._batch_size, self._pinned, self._plain = batch_size, shortcuts, plain
        self.batcher: Batcher
        self.scorer: Scorer

    def open(self, indices: Indices) -> Window:
        order = np.argsort(indices)
        blocks = [
            (block, order[np.searchsorted(indices, block.indices, sorter=order)])
            for block in self.experiment.site.blocks(indices)
        ]
        counted = np.zeros((len(indices), max(b.counted.shape[1] for b, _ in blocks)), dtype=bool)
        for block, places in blocks:
            counted[places, : block.counted.shape[1]] = block.counted
        return Window(indices, blocks, counted)

    def window_size(self, block: Block) -> int:
        """How many examples may be in memory together: about 64 MB of inputs and cells."""
        numbers = sum(field[0].numel() for field in fields(block.encoded.inputs))
        numbers += max(block.columns.shape[1], 8 * block.counted.shape[1] - 1024)
        return int(
            np.clip(
                2**24 // numbers,
                1,
                256 if block.lengths is not None or self.experiment.site.rewrites else 16384,
            )
        )

    def start(
        self,
        window: Window,
        order: Indices,
        planned: float,
        *,
        screen: bool = True,
        controls: bool = True,
    ) -> None:
        """Run the controls on `window`, the start of `order`, and prepare for `planned` passes.

        With `screen`, `run` settles what it can by drafts. Without, the plan asks for them itself.
        `controls` may be left out if the model has passed them before, and the decision is stated.
        """
        block = max((block for block, _ in window.blocks), key=lambda block: len(block.indices))
        self.batcher = Batcher(self.experiment, block, self._batch_size)
        self.scorer = Scorer(
            self.experiment, self.batcher, self.spend, self.experiment.model.function
        )
        if controls:
            more = order[: min(_EXAMPLES_TO_SETTLE, self.window_size(block))]
            self._check_and_settle(block, more, planned)
        else:
            self.clean.settle(in_order(self.scorer.clean(block, np.zeros(1, dtype=np.int64))))
        if self.stochastic:  # No two passes need agree, so no shortcut can be checked.
            if not self._plain:
                batching = frozenset(["batching"])
                self.scorer = replace(self.scorer, across_examples=True, shortcuts=batching)
            return
        if not self._plain:
            blocks = [block for block, _ in window.blocks]
            probe = Probe(
                self.scorer, self.clean, blocks, planned, planned / len(order) if screen else None
            )
            self.scorer, self.drafters = choose_shortcuts(probe, self._pinned)
        self.scorer = replace(self.scorer, seen=EditedTexts())
        real: Decide = self._decide
        for at, drafter in enumerate(self.drafters if screen else ()):
            inner = self.drafters[at - 1] if at else None
            real = Screen(drafter, real, self.experiment.site, self.clean, inner)
            self._screens.append(real)

    def _check_and_settle(self, block: Block, more: Indices, planned: float) -> None:
        scorer, clean = replace(self.scorer, across_examples=True), self.clean
        before = random_state(self.batcher.device)
        if self.stochastic:
            first = inspected(scorer, lambda s: s.clean(block, np.zeros(1, dtype=np.int64)))
        else:
            first = check_two_examples(scorer, block, clean)
        doubtful = random_state(self.batcher.device) != before or (first.opaque and planned)
        if doubtful and not self.stochastic:
            count = _TEXTS_TO_CHECK if self.experiment.site.rewrites else _EXAMPLES_TO_SETTLE
            for other in self.experiment.site.blocks(more[:count]):
                rows = np.arange(len(other.indices)).repeat(count // len(more[:count]))
                check_many_examples(scorer, other, rows)
        outputs = first.outputs
        if half_type(self.experiment.model.module):  # The controls ran in float32.
            outputs = in_order(scorer.clean(block, np.zeros(1, dtype=np.int64)))
        if clean.stated is not None or not isinstance(outputs, Tensor) or outputs[0].numel() > 1:
            clean.settle(outputs)
        else:  # Whether one score is a probability shows only over many examples.
            blocks = list(self.experiment.site.blocks(more))
            every = [in_order(scorer.clean(b, np.arange(len(b.indices)))) for b in blocks]
            clean.settle(joined(every), signs=first.signs)
            for other, scores in zip(blocks, every, strict=True):
                clean.remember(other.indices, scores)
        named = clean.stated is not None or self.experiment.model.class_names
        if first.pooled and not named and clean.outputs > _WIDEST_SURELY_CLASSES:
            self.warnings.append(
                f"The model's {clean.outputs:,} outputs don't come from a linear head, so they may "
                "be an embedding, whose largest entry is no answer. If they are class scores, pass "
                "decision=Argmax(); if not, Nearest(documents) (--documents FILE) or "
                "Tolerance(within) (--tolerance)."
            )

    def observe(self, window: Window) -> None:
        """Make sure that the clean answers of these examples are known."""
        for block, _ in window.blocks:
            rows = np.flatnonzero(~self.clean.known[block.indices] & block.counted.any(axis=1))
            for part, outputs in self.scorer.clean(block, rows):
                self.clean.remember(block.indices[rows[part]], outputs)

    @property
    def rounded(self) -> Drafter | None:
        """The drafter whose drafts are whole passes in 16 bits, if there is one."""
        return next((drafter for drafter in self.drafters if drafter.whole_pass), None)

    @property
    def ranking_cost(self) -> float:
        """The passes for an example's clean answer and its gradient."""
        rounded = self.rounded
        return 1 + PASSES_FOR_A_GRADIENT * rounded.cost if rounded else PASSES_FOR_A_GRADIENT

    def gradients(self, block: Block, rows: Indices) -> Gradients:
        """In 16 bits if possible, in which case the clean answers must be known."""
        scorer = (self.rounded and self.rounded.whole_pass) or self.scorer
        found = margin_gradients(scorer, self.clean, block, rows)
        for drafter in self.drafters:
            drafter.ranked(block, rows, found)
        return found

    def run(self, window: Window, draws: Draws) -> tuple[Bools, Floats, Floats]:
        """For each draw on the window's rows: whether the answer flipped, |margin change|, and the
        margin."""
        flips, (change, margin) = np.zeros(len(draws), dtype=bool), np.zeros((2, len(draws)))
        decide = self._screens[-1] if self._screens else self._decide
        for block, mine, own in _by_block(window, draws):
            with recorded(self, block):
                flips[mine], margin[mine], change[mine] = decide(block, own)
        return flips, change, margin

    def _decide(self, block: Block, draws: Draws) -> tuple[Bools, Floats, Floats]:
        flips, margin = self.clean.decide(self.scorer, block, draws)
        return flips, margin, np.abs(margin - self.clean.margin[block.indices[draws.rows]])

    def draft(self, name: str, window: Window, draws: Draws) -> Floats:
        """[3, draw]: that drafter's margin and size, and the |margin change| that it foresees."""
        (drafter,), found = (d for d in self.drafters if d.name == name), np.zeros((2, len(draws)))
        for block, mine, own in _by_block(window, draws):
            found[:, mine] = drafter(block, own, keep=True)
        return np.vstack([found, np.abs(found[0] - self.clean.margin[window.indices[draws.rows]])])

    def rewind(self) -> None:
        """After `AuditFailed`, prepare for the plan to begin again."""
        for screen in self._screens:
            screen.rewind()

    @property
    def shortcuts_taken(self) -> tuple[str, ...]:
        """What to pin for another engine to be as this one was when it started."""
        return tuple(sorted(self.scorer.shortcuts.union(*(d.shortcuts for d in self.drafters))))

    @property
    def screens(self) -> bool:
        return bool(self._screens)

    def check_screens(self, disagreed: bool) -> None:
        """Raise `AuditFailed` if the errors that other engines saw overturn a settled draw."""
        for screen in self._screens:
            screen.check(disagreed)

    def used(self) -> EngineUsed:
        ranking = None if self._screens else self.rounded
        drafters = [d for d in self.drafters if d.made or d.pinned or d is ranking]
        taken = self.scorer.shortcuts.union(*(drafter.shortcuts for drafter in drafters))
        audits = {s.drafter.rounds_only: s.audit() for s in self._screens if s.drafter in drafters}
        return EngineUsed(
            name="plain" if self._plain else "auto",
            shortcuts=[name for name in SHORTCUTS if name in taken],
            batch_size=self.batcher.largest,
            audit=audits.get(True),
            draft_audit=audits.get(False),
        )

    @property
    def passes(self) -> int:
        """All the work so far, with a draft as its share of a pass."""
        return math.ceil(round(self._work, 6))

    @property
    def drafts(self) -> int:
        return sum(drafter.made for drafter in self.drafters)

    def spend(self, passes: float) -> None:
        self._work += passes * self.experiment.model.forward.calls
        self.on_work()


def _by_block(window: Window, draws: Draws) -> Iterator[tuple[Block, Indices, Draws]]:
    """Each block that has some of the draws, their places, and the same draws on its own rows."""
    for block, places in window.blocks:
        row_in_block = np.full(len(window.indices), -1)
        row_in_block[places] = np.arange(len(places))
        mine = np.flatnonzero(row_in_block[draws.rows] >= 0)
        if len(mine):
            yield block, mine, replace(draws[mine], rows=row_in_block[draws.rows[mine]])
