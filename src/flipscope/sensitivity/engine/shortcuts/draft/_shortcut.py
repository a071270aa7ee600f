"""Whether the draft pass fits a model, and what it costs there."""

from dataclasses import replace

import numpy as np
from torch import Tensor, nn

from flipscope.core import Indices
from flipscope.runtime import values_of
from flipscope.sensitivity.engine._drafts import Drafter, as_timed
from flipscope.sensitivity.engine._inspection import alike
from flipscope.sensitivity.engine._probe import Probe, least_time
from flipscope.sensitivity.engine._scorer import Scorer, in_order
from flipscope.sensitivity.engine.shortcuts._shortcut import Approximation
from flipscope.sensitivity.engine.shortcuts.draft._drafter import (
    MOST_BYTES,
    PASSES_FOR_TABLES,
    NarrowedPasses,
)
from flipscope.sensitivity.engine.shortcuts.draft._layers import layers_of
from flipscope.sensitivity.engine.shortcuts.draft._pass import DraftPass
from flipscope.sensitivity.engine.shortcuts.draft._tables import (
    CleanTables,
    clean_tables,
    companions_in,
)
from flipscope.sensitivity.experiment import Draws
from flipscope.sensitivity.pieces import DraftCosts

_BYTES_ON_A_CPU = 28 << 20
"""Of a batch's embeddings. The allocator gets each larger block afresh from the system."""
_FEWEST_PASSES = 1000
_MOST_COST = 0.12
"""Of a draft. On short sentences it costs more, and can't repay its tables."""
_MOST_COST_WITH_TABLES = 0.5
# What isn't a product with the weights, as the multiplications that would take as long.
_ATTENTION, _EMBEDDING = 14, 300
"""For each number of the sequence: an active token's work in a layer, and a draft's outside."""
_PIXEL = 1000
"""For each number of an image, which is copied and compared several times."""
_CALLS_ON_A_CPU, _CALLS_ELSEWHERE = 3.5e7, 3e9
"""Issuing one layer's operations for one example."""


class Drafting(Approximation):
    name = "draft"

    def applies(self, probe: Probe) -> bool:
        site, layers = probe.plain.experiment.site, layers_of(probe.model.function)
        inside = any(site.module is part for layer in layers for part in layer.modules())
        simple = probe.model.forward.can.calls == 1 and not (site.rewrites or site.several)
        return bool(layers) and not inside and simple and probe.clean.has_margins

    def promising(self, probe: Probe, scorer: Scorer) -> bool:
        if not probe.worth_checking or probe.planned < _FEWEST_PASSES:
            return False
        convolves = any(
            isinstance(part, nn.modules.conv._ConvNd)
            for layer in layers_of(probe.model.function)
            for part in layer.modules()
        )
        active = 2 + _companions(probe)
        return not convolves and _affordable(probe, active / probe.sizes.mean(), 0)

    def wrap(self, scorer: Scorer) -> Scorer:
        """A schedule that shares tokens has nothing to share among drafts."""
        return replace(scorer, schedule=None)

    def drafter(
        self, probe: Probe, wrapped: Scorer, share: float, exact: Scorer | None
    ) -> Drafter | None:
        block, site = probe.block, wrapped.experiment.site
        rows = np.flatnonzero(block.counted.any(axis=1))
        rows = rows[np.argsort(probe.sizes[rows])[[len(rows) // 2]]]
        size, wrapped = int(probe.sizes[rows[0]]), replace(wrapped, spend=probe.plain.spend)
        drafter = NarrowedPasses(wrapped, probe.clean, _companions(probe), share)
        table = _checked_tables(probe, rows)
        if wrapped.function is not probe.plain.function:
            (table,) = drafter.tables(block, rows).values()

        given = values_of(block.encoded.inputs, site.field) if site.module is None else None
        pixels = given[0].numel() if given is not None and given.ndim == 4 else 0
        drafter.patches, drafter.bytes_a_token = pixels > 0, table.most_bytes / size
        usual = wrapped.batcher.usual_rows(size)
        if probe.device.type == "cpu":
            most = _BYTES_ON_A_CPU / (usual * table.entering.nbytes)
            drafter.times = float(np.clip(most, 1, drafter.times))

        def batch(count: int, visits: int = 1) -> tuple[Tensor, DraftPass]:
            positions = np.flatnonzero(block.counted[rows[0]])
            positions = positions[np.linspace(0, len(positions) - 1, count).astype(int)]
            draws, runs = Draws(rows.repeat(count), positions, np.arange(count)), np.arange(count)
            return drafter.batch(block, draws, {int(rows[0]): table}, runs * visits // count)

        slots = batch(4)[1].slots
        draft, visit = _costs(probe, wrapped, table, slots, pixels)
        if exact is not None:
            drafter.costs = drafter.costs._replace(draft=share * draft)  # The timed ones count too.
            count = max(2, int(wrapped.batcher.rows_in_a_batch(size) * drafter.times))
            a_draw_each = count * share * probe.seconds(exact)
            together = least_time(lambda: batch(count)[0].tolist()) / a_draw_each
            apart = least_time(lambda: batch(count, visits=count)[0].tolist()) / a_draw_each
            # A cheaper visit than expected would be lost in the noise.
            draft, visit = as_timed(draft, together), as_timed(visit, max(apart - together, visit))
        elif draft > _MOST_COST:  # It counts as it would in a large model.
            draft, visit = min(draft, (slots + 3) / len(table.read)), 0
        drafter.costs = DraftCosts(
            share * draft, drafter.costs.setup, share * visit, MOST_BYTES // table.bytes
        )
        drafter.report_work()
        return drafter if exact is None or _affordable(probe, draft, visit) else None


def _checked_tables(probe: Probe, rows: Indices) -> CleanTables:
    """With nothing changed, any tokens run alone must give the clean scores. That fails if tokens
    meet outside attention, or if the layers work out positions for themselves."""
    plain, block = probe.plain, probe.block
    scores = in_order(plain.clean(block, rows))
    probe.clean.remember(block.indices[rows], scores)
    (table,) = clean_tables(plain, probe.clean, block, rows, _companions(probe))
    unchanged = DraftPass([table], [2], also=max(2, len(table.read) // 3))
    again = replace(plain, contexts=(unchanged,)).call(block.batch(rows.repeat(2)))
    if not alike(scores, again[1:]):
        raise ValueError("a few tokens run alone don't give the clean scores")
    return table


def _companions(probe: Probe) -> int:
    return 0 if probe.plain.batcher.images else companions_in(probe.sizes.mean())


def _affordable(probe: Probe, cost: float, visit: float) -> bool:
    if probe.draws_an_example is None:  # The plan chooses which examples repay their tables.
        return cost <= _MOST_COST
    cost += (PASSES_FOR_TABLES + visit) / probe.draws_an_example
    return cost <= _MOST_COST_WITH_TABLES


def _costs(
    probe: Probe, scorer: Scorer, table: CleanTables, active: int, pixels: int
) -> tuple[float, float]:
    """Of a draft and of a visit to an example, as shares of a pass by `scorer`."""
    layers, (tokens, width) = layers_of(scorer.function), table.entering.shape
    inside = {id(weight): weight.numel() for layer in layers for weight in layer.parameters()}
    a_token, calls = sum(inside.values()), len(table.attention)
    head = sum(
        part.weight.numel()
        for part in probe.parts
        if isinstance(part, nn.Linear) and id(part.weight) not in inside
    )
    usual = scorer.share * tokens * (a_token + 2 * calls * tokens * width)
    draft = active * a_token + tokens * width * (_ATTENTION * calls * active + _EMBEDDING)
    draft += _PIXEL * pixels
    visit = calls * (_CALLS_ON_A_CPU if probe.device.type == "cpu" else _CALLS_ELSEWHERE)
    return (draft + head) / (usual + head), visit / (usual + head)
