"""The cells of the examples that the adaptive plan has looked at, and the draws made on them."""

import math
from collections.abc import Iterator

import numpy as np

from flipscope.core import Bools, Floats, Indices, row_keys
from flipscope.sensitivity.experiment import Draws
from flipscope.sensitivity.plans._evidence import HIGHLIGHTS, State
from flipscope.sensitivity.plans._paired import PairedEngines, Windows
from flipscope.sensitivity.plans._shared import by_group, observe_all, occurrence, padded_sum
from flipscope.sensitivity.plans.adaptive import _economy, _predictor
from flipscope.sensitivity.plans.adaptive._draft_model import FEWEST_CHECKS, FIELDS, DraftModel

_MOST_CELLS_AT_ONCE = 1 << 18
# The spans in one example. Without gradients its cells differ only in place, so few are enough.
_FEWEST_SPANS, _MOST_SPANS_WITHOUT_GRADIENTS = 4, 64
_ARRAYS = (
    *("seen", "cells_of", "width_of", "at_position"),
    *("example", "position", "size", "features", "samples", "flips", "margin_change"),
    *("sampled_row", "sampled_position", "sampled_flip"),
    *("unmade", "unmade_flips", "prepared", "checks", "check_kind"),
)


class CellTable:
    """A table with a row for each cell. An example is named by its place in `order`.

    Beyond `most_rows`, a row is a span of neighbouring cells of one example. Each draw on it takes
    one of them at random, so it flips at their mean rate, and estimates stay unbiased.

    Arrays are replaced, never written to, so that `state` needs no copy.
    """

    def __init__(
        self, engines: PairedEngines, order: Indices, gradients: bool, most_rows: int, seed: int
    ) -> None:
        self.engines, self.order, self.gradients = engines, order, gradients
        self.most_rows, self.seed = most_rows, seed
        self.span = 1
        """The most cells in a new row."""
        none, none_each = np.zeros(0, dtype=np.int64), np.zeros((len(engines), 0))
        # For each example: whether it was added, its cells, and its positions up to the last cell.
        self.seen = np.zeros(len(order), dtype=bool)
        self.cells_of = self.width_of = np.zeros(len(order), dtype=np.int64)
        # For each position: the examples in which it counts.
        self.at_position = none
        # For each row: its example, first position and cells, and the sums over its draws.
        self.example = self.position = self.size = self.samples = none
        self.flips = self.margin_change = none_each
        self.features = np.zeros((len(engines), 0, 0), dtype=np.float32)
        # For each draw made.
        self.sampled_row = self.sampled_position = none
        self.sampled_flip = none_each
        # For each row: the draws that had a draft and no real pass, and their chances' sum.
        self.unmade, self.unmade_flips = none, none_each
        self.prepared = np.zeros((len(engines.drafters), len(order)), dtype=bool)
        """[kind of draft, example]: whether it has had one."""
        # For each draw that had both a draft and a real pass.
        self.checks, self.check_kind = np.zeros((len(engines), len(FIELDS), 0)), none
        self._regressors: list[Floats] = []
        self._draft_models: dict[int, tuple[list[DraftModel], Floats]] | None = None

    def add(self, examples: Indices) -> bool:
        """Run the clean pass on those not yet seen. Returns whether there were any."""
        new = examples[~self.seen[examples]]
        if not len(new):
            return False
        cells_of, width_of = self.cells_of.copy(), self.width_of.copy()
        at_position, total, parts = self.at_position, len(self.example), []
        at_once = math.ceil(_MOST_CELLS_AT_ONCE / self.engines.cells_per_example)
        at_once = min(at_once, self.engines.window_size)
        starts = range(0, len(new), at_once)
        opened = ((at, self.engines.open(self.order[new[at : at + at_once]])) for at in starts)
        for start, windows in self.engines.ahead(
            "describe", opened, lambda entry: (entry[1], self.gradients)
        ):
            some = new[start : start + at_once]
            owners, positions = np.nonzero(windows.counted)
            cells_of[some] = cells = windows.counted.sum(axis=1)
            np.maximum.at(width_of, some[owners], positions + 1)
            at_position = padded_sum(at_position, np.bincount(positions))
            self._widen_spans(cells.mean(), (self.most_rows - total) / (len(new) - start))
            place = np.arange(len(owners)) - (cells.cumsum() - cells)[owners]
            first = np.flatnonzero(place % self.span == 0)
            size = np.diff(first, append=len(owners))
            features = self.engines.describe(windows, self.gradients)
            means = np.add.reduceat(features, first, axis=1) / size[:, None]
            parts.append((some[owners[first]], positions[first], size, means.astype(np.float32)))
            total += len(first)
        owners_of, places, sizes, described = zip(*parts, strict=True)
        added = total - len(self.example)
        earlier = [self.features] if len(self.example) else []
        self.features = np.concatenate([*earlier, *described], axis=1)
        self.example = np.concatenate([self.example, *owners_of])
        self.position = np.concatenate([self.position, *places])
        self.size = np.concatenate([self.size, *sizes])
        self.samples = np.pad(self.samples, (0, added))
        self.unmade = np.pad(self.unmade, (0, added))
        self.unmade_flips = np.pad(self.unmade_flips, ((0, 0), (0, added)))
        self.flips = np.pad(self.flips, ((0, 0), (0, added)))
        self.margin_change = np.pad(self.margin_change, ((0, 0), (0, added)))
        self.cells_of, self.width_of, self.at_position = cells_of, width_of, at_position
        self.seen = self.seen | (np.bincount(new, minlength=len(self.seen)) > 0)
        if self.gradients:
            by_ranking = np.array([d.uses_gradients for d in self.engines.drafters], dtype=bool)
            self.prepared = self.prepared | np.outer(by_ranking, self.seen)
        self._regressors = []
        return True

    def _widen_spans(self, cells: float, room: float) -> None:
        """Make an example of so many `cells` fit in the `room` that is left for it, in rows."""
        if cells > room and not self.gradients:
            room = min(room, _MOST_SPANS_WITHOUT_GRADIENTS)
        self.span = max(self.span, math.ceil(cells / max(room, _FEWEST_SPANS)))

    @property
    def example_cost(self) -> float:
        """The passes that it takes to rank one example."""
        return self.engines.ranking_cost if self.gradients else 1

    @property
    def deterministic(self) -> bool:
        """Whether one draw gives a row's outcome for certain."""
        return self.engines.deterministic and self.span == 1

    @property
    def enough_flips(self) -> bool:
        """Whether every model has flipped often enough to plan by."""
        return bool((self.flips.sum(axis=1) >= _predictor.FEWEST_FLIPS).all())

    @property
    def known(self) -> Bools:
        """The rows whose outcome is certain."""
        return (self.samples > 0) & self.deterministic

    @property
    def draftable(self) -> Bools:
        """The rows on which a draft would tell something new."""
        return (self.samples + self.unmade == 0) | (not self.deterministic)

    def chances(self) -> Floats:
        """[model, row]: the predicted chance of a flip."""
        if not self._regressors:
            self._regressors = [_predictor.basis(each.astype(float)) for each in self.features]
        samples, counts = (self.samples + self.unmade).astype(float), self.flips + self.unmade_flips
        guesses = [
            _predictor.predict(regressors, self.example, self.position, samples, flips)
            for regressors, flips in zip(self._regressors, counts, strict=True)
        ]
        return np.where(
            self.known, self.flips, np.where(self.draftable, guesses, self.unmade_flips)
        )

    def residuals(self) -> dict[int, Floats]:
        """For each kind of draft that has been checked enough, [model]: what it leaves in doubt."""
        return {kind: residuals for kind, (_, residuals) in self._fitted().items()}

    def chances_given(self, kind: int, drafts: Floats, chance: Floats) -> Floats:
        """[model, entry]: each draw's chance of a flip, from its draft and its cell's chance."""
        if kind not in self._fitted():
            return chance
        models = enumerate(self._fitted()[kind][0])
        return np.array(
            [model.chances(drafts[0, at], drafts[1, at], chance[at]) for at, model in models]
        )

    def _fitted(self) -> dict[int, tuple[list[DraftModel], Floats]]:
        if self._draft_models is None:
            self._draft_models = {}
            for kind in np.flatnonzero(np.bincount(self.check_kind) >= FEWEST_CHECKS).tolist():
                checks = self.checks[:, :, self.check_kind == kind]
                models = [DraftModel.fitted(each) for each in checks]
                residuals = [
                    _economy.residual_of(each[2], model.chances(*each[:3]), each[5])
                    for model, each in zip(models, checks, strict=True)
                ]
                self._draft_models[kind] = models, np.array(residuals)
        return self._draft_models

    def next_repeats(self, rows: Indices) -> Indices:
        """For each entry of `rows`, a repeat that its row hasn't had, if repeats differ."""
        return ((self.samples + self.unmade)[rows] + occurrence(rows)) * (not self.deterministic)

    def _windows(self, rows: Indices, repeats: Indices) -> Iterator[tuple[Indices, Windows, Draws]]:
        """A window at a time: the places of some entries, and their draws."""
        by_example = np.argsort(self.example[rows], kind="stable")
        rows, repeats = rows[by_example], repeats[by_example]
        keys = row_keys(self.seed, self.order[self.example[rows]], self.position[rows], repeats, 0)
        offsets = keys % self.size[rows]
        examples, owner = np.unique(self.example[rows], return_inverse=True)
        for start in range(0, len(examples), self.engines.window_size):
            some = examples[start : start + self.engines.window_size]
            part = slice(*np.searchsorted(owner, [start, start + len(some)]))
            windows = self.engines.open(self.order[some])
            owners, width = owner[part] - start, windows.counted.shape[1]
            cells = np.flatnonzero(windows.counted)
            first = np.searchsorted(cells, owners * width + self.position[rows[part]])
            positions = cells[first + offsets[part]] % width
            yield by_example[part], windows, Draws(owners, positions, repeats[part])

    def draft(self, kind: int, rows: Indices, repeats: Indices) -> Floats:
        """[3, model, entry], as `Engine.draft` gives them."""
        found = np.zeros((3, len(self.engines), len(rows)))
        calls = self.engines.ahead("draft", self._windows(rows, repeats), lambda c: (*c[1:], kind))
        for entries, windows, draws in calls:
            found[:, :, entries] = self.engines.draft(windows, draws, kind)
        prepared = self.prepared.copy()
        prepared[kind, self.example[rows]] = True
        self.prepared = prepared
        return found

    def draw(self, rows: Indices, repeats: Indices) -> tuple[Floats, Indices]:
        """Make a real pass for each entry of `rows`, unless its outcome is known.

        Gives [3, model, entry] flips, margin changes and margins, and each entry's position.
        """
        found = np.stack([self.flips[:, rows], self.margin_change[:, rows], self.flips[:, rows]])
        flips, change, margin = found
        margin[:], positions = np.nan, self.position[rows]
        fresh = np.flatnonzero(~self.known[rows])
        wanted, count = rows[fresh], len(self.samples)
        calls = self.engines.ahead("run", self._windows(wanted, repeats[fresh]), lambda c: c[1:])
        for entries, windows, draws in calls:
            positions[fresh[entries]] = draws.positions
            found[:, :, fresh[entries]] = self.engines.run(windows, draws)
        self.samples = self.samples + np.bincount(wanted, minlength=count)
        self.flips = self.flips + by_group(wanted, flips[:, fresh], count)
        self.margin_change = self.margin_change + by_group(wanted, change[:, fresh], count)
        self.sampled_row, self.sampled_position, self.sampled_flip = (
            np.append(self.sampled_row, wanted),
            np.append(self.sampled_position, positions[fresh]),
            np.hstack([self.sampled_flip, flips[:, fresh]]),
        )
        if self.deterministic:  # The real pass has replaced any earlier draft of the same draw.
            self.unmade, self.unmade_flips = (
                self.unmade * ~self.known,
                self.unmade_flips * ~self.known,
            )
        return found, positions

    def note_drafts(self, unmade: Indices, chances: Floats, kinds: Indices, checks: Floats) -> None:
        """Keep the `chances` of draws with only a draft, and `checks` of those with both."""
        self.unmade = self.unmade + np.bincount(unmade, minlength=len(self.unmade))
        self.unmade_flips = self.unmade_flips + by_group(unmade, chances, len(self.unmade))
        self.checks = np.concatenate([self.checks, checks], axis=2)
        self.check_kind, self._draft_models = np.append(self.check_kind, kinds), None

    def most_sensitive(self) -> list[dict[int, Floats]]:
        """The flip rates seen by position, in the examples that look most sensitive.

        Real passes go mostly to likely flips, so a draw that had only a draft counts as its chance.
        """
        found: list[dict[int, Floats]] = [{} for _ in self.flips]
        rates = (self.flips + self.unmade_flips) / np.maximum(self.samples + self.unmade, 1)
        totals = by_group(self.example, rates * self.size, len(self.order))
        totals *= by_group(self.example, self.flips, len(self.order)) > 0
        sampled_example = self.example[self.sampled_row]
        for model, means in enumerate(totals / np.maximum(self.cells_of, 1)):
            for example in np.argsort(-means)[:HIGHLIGHTS]:
                if means[example]:
                    mine, width = sampled_example == example, self.width_of[example]
                    rows, positions = self.sampled_row[mine], self.sampled_position[mine]
                    unmade = np.stack([self.unmade[rows], self.unmade_flips[model, rows]])
                    made = np.stack([np.ones(len(rows)), self.sampled_flip[model, mine]])
                    samples, flips = by_group(positions, made + unmade / self.samples[rows], width)
                    found[model][int(self.order[example])] = flips / np.where(
                        samples, samples, np.nan
                    )
        return found

    def state(self) -> State:
        return {name: getattr(self, name) for name in _ARRAYS} | {"span": self.span}

    def restore(self, state: State) -> None:
        vars(self).update({name: state[name] for name in _ARRAYS}, span=int(state["span"]))
        self._draft_models = None
        observe_all(self.engines, self.order[self.seen])
