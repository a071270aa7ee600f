"""One round of the adaptive plan: an unbiased estimate from an unequal-probability sample.

Cell c has weight w in the sensitivity and is given n draws on average, so each flip there counts
w/n (Horvitz and Thompson, 1952). The draws are spread evenly along the cells sorted by predicted
contribution. The sample then reproduces the sum of the predictions, which removes the variance
that subtracting them as a control variate would, and the estimate can't go negative.

Where a cell has drafts, that sample is the first of two phases. Each draft gives its draw a chance
p of a flip, and the draw gets a real pass with probability q, which is high where p is in doubt and
never zero. A flip then counts w/nq. These passes are spread evenly along p/q, so the estimate is
as precise as counting p + (flip − p)/q, and still consists of real flips alone.
"""

from dataclasses import dataclass

import numpy as np

from flipscope.core import Bools, Floats, Indices
from flipscope.sensitivity.plans._shared import by_group, occurrence
from flipscope.sensitivity.plans.adaptive._cells import CellTable
from flipscope.sensitivity.plans.adaptive._design import NO_DRAFT, Design
from flipscope.sensitivity.plans.adaptive._draft_model import FEWEST_CHECKS

_FEWEST_TO_DIFFERENCE = 20
_SHARE_FOR_TRIALS = 0.04
"""Of the passes still to come: what may go on finding out how good a kind of draft is."""


@dataclass(frozen=True, eq=False)
class Round:
    """The first axis of each array is the model."""

    samples: int
    estimate: Floats
    margin_change: Floats
    covariance: Floats
    flip_weight: float
    """What a flip in the least sampled cell would add to the estimate."""
    unit_variance: Floats
    """[2, model]: the variance within examples, observed and predicted, times `samples`."""
    between: Floats
    """The variance of the examples' own sensitivities."""
    flipped: Floats
    """A row for each draw that flipped, as in `Evidence.weight_by_draw`."""
    per_example: Floats | None = None
    by_position: Floats | None = None


@dataclass(frozen=True, eq=False)
class _Outcomes:
    """For each draw of a round. Arrays of floats, but for `checked`, begin with the model."""

    flips: Floats
    """0 where there was no real pass."""
    made: Bools
    checked: Floats
    """The probability of a real pass."""
    chance: Floats
    change: Floats
    """Unbiased for |margin change|."""
    positions: Indices
    repeats: Indices
    order: Indices
    """The draws whose real pass was left to chance and made, in the order of that sample."""
    afforded: float
    """The share of the drafted draws' real passes that the budget allowed."""


def run_round(
    table: CellTable,
    design: Design,
    chosen: Bools,
    samples: int | None,
    random: np.random.Generator,
    *,
    to_come: float = 0,
    until: float = np.inf,
) -> Round:
    """Spend about `samples` passes on the `chosen` examples, a simple random sample of them all.

    `None` visits every cell whose outcome isn't known yet. The run expects `to_come` more passes,
    and its budget ends when the engines have made `until`.
    """
    deterministic, drafted = table.deterministic, design.kind != NO_DRAFT
    expected = design.unknown.astype(np.float64) if samples is None else design.share * samples
    samples = samples or max(int(design.unknown.sum()), 1)
    if deterministic:
        expected = np.where(drafted, np.minimum(expected, 1), _capped(expected * ~drafted))
        expected = np.where(design.unknown, expected, 1.0)
    contribution = (design.chance * design.weight / expected).sum(axis=0)
    picks = _spread_evenly(contribution, expected, deterministic, random)
    rows, weights = design.rows[picks], design.weight[picks] / expected[picks]
    found = _make(table, design, picks, samples / expected[picks], random, to_come, until)

    counted = found.flips * weights / found.checked
    unsure = 1 - expected[picks] if deterministic else np.ones(len(picks))
    surprise = weights * found.made * (found.flips - found.chance) / found.checked
    within = _scatter(((weights * found.chance + surprise) * np.sqrt(unsure))[:, unsure > 0])
    # The second phase is a sample even of draws that the first was sure to take.
    surprise *= np.sqrt((1 - found.checked) * (1 - unsure))
    foreseen = weights * found.chance / found.checked * np.sqrt(1 - found.checked)
    within += surprise @ surprise.T + _scatter(foreseen[:, found.order])
    least = np.where(
        drafted, found.afforded * np.minimum(expected, samples * design.sure_share), expected
    )
    may_be_missed = design.unknown & (least < 1 if deterministic else True)
    flip_weight = float((design.weight / least)[may_be_missed].max(initial=0))

    members = np.flatnonzero(chosen & (table.cells_of > 0))
    count, share = len(members), chosen.mean()
    per_example = by_group(table.example[rows], counted * count, len(chosen))
    scatter = np.atleast_2d(np.cov(per_example[:, members])) if count > 1 else within
    taken = np.minimum(expected[picks] * found.checked, 1)
    noise = count * (counted**2 * (1 - design.chance[:, picks] * taken)).sum(axis=1)
    predicted = design.unit_variance() - deterministic * samples * design.census_variance(samples)
    whole = bool(chosen.all())
    if not whole:
        largest = min(1.0, float(per_example.max()) or 1.0)
        flip_weight = max(flip_weight, (1 - share) * largest / count / 2)
    by_position = counted * count * table.cells_of[table.example[rows]]
    drawn = [table.order[table.example[rows]], found.positions, found.repeats, counted.T]
    return Round(
        flipped=np.column_stack(drawn)[found.flips.any(axis=0)],
        samples=samples,
        estimate=counted.sum(axis=1),
        margin_change=found.change @ weights,
        covariance=share * within + (1 - share) * scatter / count,
        flip_weight=flip_weight,
        unit_variance=np.array([np.diag(within) * samples, np.maximum(predicted, 0)]),
        between=np.maximum(np.diag(scatter) - noise, 0),
        per_example=per_example if whole else None,
        by_position=by_group(found.positions, by_position, len(table.at_position))
        if whole
        else None,
    )


def _make(
    table: CellTable,
    design: Design,
    picks: Indices,
    passes_a_draw: Floats,
    random: np.random.Generator,
    to_come: float,
    until: float,
) -> _Outcomes:
    """Draft the draws that get drafts, choose which of those get a real pass, and make them."""
    rows, before, kinds = design.rows[picks], design.chance[:, picks], design.kind[picks]
    relied_on, repeats = kinds != NO_DRAFT, table.next_repeats(rows)
    _add_trials(table, rows, kinds, to_come)
    drafts, chance = np.zeros((3, *before.shape)), before.copy()
    for kind in np.unique(kinds[kinds != NO_DRAFT]).tolist():
        mine = kinds == kind
        drafts[:, :, mine] = table.draft(kind, rows[mine], repeats[mine])
        chance[:, mine] = table.chances_given(kind, drafts[:, :, mine], before[:, mine])

    checked = np.where(
        relied_on, np.minimum(design.real_share(picks, chance) * passes_a_draw, 1), 1
    )
    room = (until - table.engines.passes) / table.engines.calls - (
        ~relied_on & ~table.known[rows]
    ).sum()
    afforded = float(np.clip((room - 1) / max(checked[relied_on].sum(), 1), 0.1, 1))
    checked[relied_on] *= afforded
    made, order = checked == 1, np.flatnonzero(checked < 1)
    if len(order):
        contribution = (chance * design.weight[picks] * passes_a_draw / checked).sum(axis=0)
        order = order[_spread_evenly(contribution[order], checked[order], True, random)]
        made[order] = True

    real, positions = np.zeros((3, *before.shape)), table.position[rows]
    real[:, :, made], positions[made] = table.draw(rows[made], repeats[made])
    flips, change, margin = real
    checks = np.stack(
        [*drafts[:2], before, drafts[0] - margin, flips, np.ones_like(flips) / checked], axis=1
    )
    both = made & (kinds != NO_DRAFT)
    table.note_drafts(rows[~made], chance[:, ~made], kinds[both], checks[:, :, both])
    guess = np.nan_to_num(drafts[2]) * (checked < 1)
    change = guess + made * (change - guess) / checked
    return _Outcomes(flips, made, checked, chance, change, positions, repeats, order, afforded)


def _add_trials(table: CellTable, rows: Indices, kinds: Indices, to_come: float) -> None:
    """Give each untried kind of draft to some draws that will have a real pass anyway: those of
    the examples that have the most, since each example has to be prepared."""
    for kind, drafter in enumerate(table.engines.drafters):
        if kind in table.residuals() or not table.enough_flips:
            continue
        free = np.flatnonzero((kinds == NO_DRAFT) & ~table.known[rows])
        examples = table.example[rows[free]]
        # A few examples may not be like the rest, so none gives more than an eighth.
        turn = occurrence(examples) < FEWEST_CHECKS / 4
        free, examples = free[turn], examples[turn]
        order = np.lexsort((examples, -np.bincount(examples)[examples]))[: 2 * FEWEST_CHECKS]
        first = np.diff(examples[order], prepend=-1) != 0
        setup = drafter.setup * ~table.prepared[kind, examples[order]]
        costs = (drafter.cost + first * (setup + drafter.visit)).cumsum()
        affordable = drafter.pinned | (costs <= _SHARE_FOR_TRIALS * to_come)
        if affordable.sum() >= FEWEST_CHECKS / 2:
            kinds[free[order[affordable]]] = kind


def _scatter(ordered: Floats) -> Floats:
    """[model, model]: the variance of the total of an evenly spread sample, [model, entry].

    Neighbours in the sorted sample are alike: their differences show the variance that is left.
    """
    if ordered.shape[1] < _FEWEST_TO_DIFFERENCE:
        return ordered @ ordered.T
    gaps = np.diff(ordered, axis=1, prepend=0)
    return gaps @ gaps.T / 2


def _capped(expected: Floats) -> Floats:
    """The same total, with no cell over one draw."""
    total = expected.sum()
    for _ in range(20):
        full = expected >= 1
        if expected.max(initial=0) <= 1 or not expected[~full].any():
            break
        expected = np.where(full, 1.0, expected * (total - full.sum()) / expected[~full].sum())
    return np.minimum(expected, 1)


def _spread_evenly(
    contribution: Floats, expected: Floats, without_replacement: bool, random: np.random.Generator
) -> Indices:
    """Cells, each `expected` times on average: one from each unit of the sorted running total."""
    certain = expected >= 1 if without_replacement else np.zeros(len(expected), dtype=bool)
    rest = random.permutation(np.flatnonzero(~certain))
    rest = rest[np.argsort(contribution[rest], kind="stable")]
    edges = expected[rest].cumsum()
    total = edges[-1] if len(rest) else 0.0
    count = int(np.ceil(total))
    # One offset for all (systematic sampling) can't land twice in a cell of less than one draw.
    points = np.arange(count) + random.random(1 if without_replacement else count)
    return np.concatenate(
        [np.flatnonzero(certain), rest[np.searchsorted(edges, points[points < total])]]
    )
