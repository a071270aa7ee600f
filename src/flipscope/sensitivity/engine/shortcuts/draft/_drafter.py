"""Making drafts in batches, from clean tables that are kept within a bound."""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from torch import Tensor

from flipscope.core import Floats, Indices
from flipscope.runtime import Batch, as_array, values_of, with_values
from flipscope.sensitivity.engine._answers import CleanAnswers
from flipscope.sensitivity.engine._drafts import Drafter
from flipscope.sensitivity.engine._scorer import Scorer, in_order
from flipscope.sensitivity.engine.shortcuts._feature_maps import patched, whole
from flipscope.sensitivity.engine.shortcuts.draft._pass import DraftPass
from flipscope.sensitivity.engine.shortcuts.draft._tables import CleanTables, clean_tables
from flipscope.sensitivity.experiment import Block, Draws
from flipscope.sensitivity.pieces import DraftCosts

PASSES_FOR_TABLES = 2.5
"""One forwards, and on average one and a half rivals' gradients."""
MOST_BYTES = 2 << 30
"""Of the clean tables that are kept between calls."""
_MOST_BYTES_IN_USE = 256 << 20
"""Of those that one group of batches needs besides, or one example's if that is more."""
_ROWS_TO_A_PASS = 8
"""A batch of drafts holds this many times the usual rows, and a batch that makes tables 1/this."""


class NarrowedPasses(Drafter):
    def __init__(self, scorer: Scorer, clean: CleanAnswers, companions: int, share: float) -> None:
        """A pass of `scorer` costs that `share` of a real one."""
        self._unreported: list[float] = []
        self.scorer, self._spend = replace(scorer, spend=self._count_tables), scorer.spend
        self.clean, self.shortcuts = clean, scorer.shortcuts
        self.companions, self.costs = companions, DraftCosts(0.0, share * PASSES_FOR_TABLES)
        self.bytes_a_token = 0.0
        self.patches = False
        """Whether the draws change a part of an image."""
        self.times: float = _ROWS_TO_A_PASS
        self._kept: dict[int, CleanTables] = {}
        self._uses: Counter[int] = Counter()

    def _draft(self, block: Block, draws: Draws, keep: bool) -> Floats:
        found = np.full((2, len(draws)), np.nan)
        for rows in self._groups(block, np.unique(draws.rows)):
            mine = np.flatnonzero(np.isin(draws.rows, rows))
            mine = mine[np.argsort(draws.rows[mine], kind="stable")]
            try:
                tables = self.tables(block, rows)
                found[:, mine] = self._batches(block, draws[mine], tables)
            except Exception:  # Real passes will make these draws, and raise if it is their fault.
                self._kept.clear()  # Memory may have run out.
                tables = {}
            if keep:
                self._uses.update(block.indices[draws.rows[mine]].tolist())
                self._keep({int(block.indices[row]): table for row, table in tables.items()})
            self.report_work()
        return found

    def _count_tables(self, passes: float) -> None:
        self._unreported.append(passes * self.costs.setup / PASSES_FOR_TABLES)

    def report_work(self) -> None:
        """Apart from the passes, so that an error in a progress callback isn't taken for theirs."""
        work, self._unreported[:] = sum(self._unreported), []
        self._spend(work)

    def _groups(self, block: Block, rows: Indices) -> Iterator[Indices]:
        """Examples of like length whose tables may be in memory together."""
        sizes = self.scorer.batcher.sizes(block, rows)
        order = np.argsort(-sizes, kind="stable")
        group = (sizes[order] * self.bytes_a_token).cumsum() // _MOST_BYTES_IN_USE
        return iter(np.split(rows[order], np.flatnonzero(np.diff(group)) + 1))

    def tables(self, block: Block, rows: Indices) -> dict[int, CleanTables]:
        """By row."""
        known = {row: self._kept.get(int(block.indices[row])) for row in rows.tolist()}
        found = {row: table for row, table in known.items() if table is not None}
        missing, batcher = rows[[row not in found for row in known]], self.scorer.batcher
        for part, tables in batcher.map(
            lambda part: clean_tables(self.scorer, self.clean, block, part, self.companions),
            missing,
            batcher.sizes(block, missing),
            across_lengths=self.scorer.across_lengths,
            times=1 / _ROWS_TO_A_PASS,
        ):
            found |= dict(zip(part.tolist(), tables, strict=True))
        return found

    def _keep(self, tables: dict[int, CleanTables]) -> None:
        """The examples that have had the most drafts are the likeliest to have more."""
        every = sorted((self._kept | tables).items(), key=lambda entry: -self._uses[entry[0]])
        totals = itertools.accumulate(table.bytes for _, table in every)
        self._kept = dict(every[: sum(total <= MOST_BYTES for total in totals)])

    def _batches(self, block: Block, draws: Draws, tables: dict[int, CleanTables]) -> Floats:
        batcher = self.scorer.batcher
        found = batcher.map(
            lambda part: self.batch(block, draws[part], tables)[0].T,
            np.arange(len(draws)),
            batcher.sizes(block, draws.rows),
            across_lengths=self.scorer.across_lengths,
            times=self.times,
        )
        return as_array(in_order(found)).T

    def batch(
        self,
        block: Block,
        draws: Draws,
        tables: dict[int, CleanTables],
        visits: Indices | None = None,
    ) -> tuple[Tensor, DraftPass]:
        """Each run of equal `visits`, by default the draws' rows, shares one visit to a table."""
        visits = draws.rows if visits is None else visits
        starts = np.flatnonzero(np.diff(visits, prepend=-1))
        counts = np.diff(starts, append=len(draws)).tolist()
        narrowed = DraftPass([tables[row] for row in draws.rows[starts].tolist()], counts)
        scorer = replace(
            self.scorer,
            contexts=(narrowed,),
            spend=lambda rows: self._unreported.append(rows * self.costs.draft),
        )
        model, site = scorer.experiment.model, scorer.experiment.site

        def embedding_only_the_patch(inputs: Batch) -> Tensor:
            rows, sources = np.unique(draws.rows, return_inverse=True)
            clean = scorer.converted(values_of(block.batch(rows).inputs, site.field))
            images = patched(values_of(inputs, site.field), clean, sources)
            return whole(model.forward(scorer.function, with_values(inputs, site.field, images)))

        scores = scorer.perturbed(block, draws, embedding_only_the_patch if self.patches else None)
        margins = self.clean.rival_margins(block.indices[draws.rows], scores.float())
        return narrowed.finish(margins), narrowed
