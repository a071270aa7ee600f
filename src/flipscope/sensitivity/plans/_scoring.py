"""One or more models that face the same draws. A plan sees nothing else of them."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from flipscope.core import Floats, Indices, InputError, Progress, silent
from flipscope.sensitivity.experiment import Draws
from flipscope.sensitivity.pieces import DraftCosts, Drafts, Ledger, Method, Piece, Scores, Setup

Perform = Callable[[Method, Draws], Iterable[Sequence[Piece]]]
"""Gives each model's piece for the first few draws, then for the next few, and so on."""


class Scoring:
    """Asks for work, and enters what comes back in each model's ledger.

    Its arrays are [model, draw], and the rows of its draws are examples.
    """

    def __init__(
        self,
        setups: Sequence[Setup],
        started: Sequence[Piece],
        perform: Perform,
        progress: Progress = silent,
    ) -> None:
        self.setups, self.ledgers = setups, [Ledger(setup) for setup in setups]
        self._perform, self._progress = perform, progress
        self._stage, self._expected = "Starting", 0.0
        self.deterministic = bool(setups[0].experiment.perturbation.deterministic)
        self._calls = [setup.experiment.model.forward.can.calls for setup in setups]
        self.calls = max(self._calls)
        self.ranking_cost = max(setup.ranking_cost for setup in setups)
        self.cells_per_example = setups[0].cells
        self.window = min(setup.window for setup in setups)
        costs = [setup.tuning.costs[-1] for setup in setups if setup.tuning.costs]
        self.drafts: DraftCosts | None = None
        """The dearest, if every model has drafts."""
        if len(costs) == len(setups):
            self.drafts = max(costs, key=lambda each: each.draft)
        self._spent = np.zeros(len(setups))
        self.enter(started)

    def __len__(self) -> int:
        return len(self.setups)

    @property
    def spent(self) -> float:
        """The most passes that one model has made, with a repeated edit as if it were run again."""
        return float(self._spent.max())

    def enter(self, pieces: Sequence[Piece], draws: int = 0) -> None:
        for model, (ledger, piece) in enumerate(zip(self.ledgers, pieces, strict=True)):
            ledger.add(piece)
            self._spent[model] += max(piece.counts.get("passes", 0), draws * self._calls[model])

    def expect(self, stage: str, more: float) -> None:
        """For the progress bar: each model has about so many `more` rows of work to do."""
        self._stage, self._expected = stage, self._mean_passes() + more * self.calls

    def report(self, unfinished: float = 0) -> None:
        """With the passes of the piece that is being made."""
        done = self._mean_passes() + unfinished / len(self)
        self._progress(self._stage, done, max(self._expected, done))

    def _mean_passes(self) -> float:
        return sum(ledger.counts["passes"] for ledger in self.ledgers) / len(self)

    def cells(self, examples: Indices) -> tuple[Indices, Indices]:
        """For each of their cells in turn: its example's place among them, and its position."""
        parts = [
            _in_common(self.setups, pieces) for pieces in self._pieces("cells", Draws.on(examples))
        ]
        owners, positions = np.hstack(parts).astype(np.int64)
        order = np.argsort(examples)
        return order[np.searchsorted(examples, owners, sorter=order)], positions

    def rank(self, cells: Draws, gradients: bool) -> Floats:
        """[feature, model, cell]."""
        return self._joined("rank by gradient" if gradients else "rank", cells)

    def draft(self, draws: Draws) -> Drafts:
        return Drafts(*self._joined("draft", draws))

    def score(self, draws: Draws) -> Scores:
        return Scores(*self._joined("score", draws))

    def scored(self, draws: Draws) -> Iterator[Scores]:
        """`score`, a piece at a time."""
        return (Scores(*_values(pieces)) for pieces in self._pieces("score", draws))

    def _joined(self, method: Method, draws: Draws) -> Floats:
        if not len(draws):
            return np.zeros((len((Drafts if method == "draft" else Scores)._fields), len(self), 0))
        return np.concatenate([_values(each) for each in self._pieces(method, draws)], axis=2)

    def _pieces(self, method: Method, draws: Draws) -> Iterator[Sequence[Piece]]:
        for pieces in self._perform(method, draws) if len(draws) else ():
            self.enter(pieces, pieces[0].values.shape[1] * (method == "score"))
            yield pieces
            if method != "cells":
                self.report()


def _values(pieces: Sequence[Piece]) -> Floats:
    return np.stack([piece.values for piece in pieces], axis=1, dtype=np.float64)


def _in_common(setups: Sequence[Setup], pieces: Sequence[Piece]) -> Indices:
    """Models may cut a long text at different words. Those that all of them read are compared."""
    cells = pieces[0].values
    for other in (piece.values for piece in pieces if not np.array_equal(piece.values, cells)):
        if not setups[0].experiment.site.rewrites:
            raise InputError(
                "The models count different tokens in some examples, so their draws can't be "
                "paired. Give them the same padding symbol and maximum length."
            )
        cells = cells[:, np.isin(*([1 << 32, 1] @ each for each in (cells, other)))]
    return cells
