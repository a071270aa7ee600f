"""Differences between models, and what they say about their ranking."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from flipscope.core import TAIL, Interval
from flipscope.sensitivity.pieces import Ledger
from flipscope.sensitivity.plans import Evidence, difference_interval, hull, paired_interval
from flipscope.sensitivity.results._flip_records import Contrast
from flipscope.sensitivity.results._independence import if_independent
from flipscope.sensitivity.results._pairing import disagreement, paired_rates
from flipscope.sensitivity.results._records import (
    Comparison,
    Difference,
    Measurement,
    Ranking,
    in_words,
)


@dataclass(frozen=True, eq=False)
class Measured:
    """One model's measurement, and its place in the evidence that it shares with others."""

    measurement: Measurement
    evidence: Evidence
    place: int
    ledger: Ledger
    contrasts: Sequence[Contrast] = ()
    """Between all the models of its run."""


def compared(
    rows: list[list[Measured]], names: list[str], sweep: Sequence[Any], seconds: float
) -> Comparison:
    """`rows` is [perturbation][model], for as much of the `sweep` as was run."""
    pairs = list(itertools.combinations(range(len(names)), 2))
    partial = len(rows) < len(sweep) or any(o.measurement.partial for row in rows for o in row)
    rankings = [_ranking(rows, *pair, len(sweep), partial) for pair in pairs]
    reverses = any(
        _ranking(rows, r.first, r.second, len(sweep) * len(pairs), partial).verdict == "reverses"
        for r in rankings
        if r.verdict == "reverses"
    )
    holds = bool(rankings) and all(ranking.verdict == "holds" for ranking in rankings)
    return Comparison(
        models=names,
        perturbations=[in_words(row[0].measurement.definition.perturbation) for row in rows],
        measurements=[[outcome.measurement for outcome in row] for row in rows],
        differences=[_difference(row, at, *pair) for at, row in enumerate(rows) for pair in pairs],
        rankings=rankings,
        verdict="reverses" if reverses else "holds" if holds else "undecided",
        judged_by="population_interval",
        seconds=seconds,
        partial=partial,
        warnings=_warnings(rows, names, sweep),
        if_independent=_predictions(rows),
        contrasts=[
            contrast.model_copy(update={"perturbation": at})
            for at, row in enumerate(rows)
            for contrast in row[0].contrasts
        ],
    )


def _predictions(rows: list[list[Measured]]) -> list[list[float | None]] | None:
    by_model = [[(run.measurement, run.ledger) for run in runs] for runs in zip(*rows, strict=True)]
    found = [list(map(if_independent, (run.measurement for run in row), by_model)) for row in rows]
    return found if any(value is not None for row in found for value in row) else None


def population_difference(
    first: Measurement, second: Measurement, tail: float = TAIL, correlation: float = 0.0
) -> Interval | None:
    """An interval for first's sensitivity minus second's, on endless examples like theirs.

    It is paired by example where both have rates for shared examples, and otherwise comes from
    their own intervals and their `correlation`. `tail` is the chance left on each side. There is
    no interval if either has only one example.
    """
    ours, theirs = first.population_interval, second.population_interval
    if ours is None or theirs is None:
        return None
    if (rates := paired_rates(first, second)) is not None:
        return paired_interval(rates[0], rates[1], tail) if rates.shape[1] > 1 else None
    interval = difference_interval(first.sensitivity, ours, second.sensitivity, theirs, correlation)
    return stretched(first.sensitivity - second.sensitivity, interval, tail)


def stretched(middle: float, interval: Interval, tail: float) -> Interval:
    """A 95% interval at another `tail`, as an exponential tail would be: log(tail) / log(2.5%)
    times as wide. That is the slowest that these intervals' tails fall."""
    (low, high), stretch = interval, math.log(tail) / math.log(TAIL)
    return middle - stretch * (middle - low), middle + stretch * (high - middle)


def _difference(
    row: list[Measured], perturbation: int, first: int, second: int, tail: float = TAIL
) -> Difference:
    """`tail` is that of the population interval."""
    one, other = row[first], row[second]
    a, b, places = one.measurement, other.measurement, (one.place, other.place)
    shared = one.evidence is other.evidence
    correlation = one.evidence.sampling.correlation(*places) if shared else 0.0
    interval = difference_interval(
        a.sensitivity, a.interval, b.sensitivity, b.interval, correlation
    )
    # Where `error=` sampled the examples, only the evidence knows how the models vary together.
    joint = one.evidence.population if shared and a.per_example is None else None
    population = population_difference(a, b, tail, joint.correlation(*places) if joint else 0.0)
    return Difference(
        perturbation=perturbation,
        first=first,
        second=second,
        difference=a.sensitivity - b.sensitivity,
        interval=interval,
        population_interval=population and hull(population, interval),
        same_draws=shared,
        disagreement=disagreement(a, b),
    )


def _ranking(
    rows: list[list[Measured]], first: int, second: int, comparisons: int, partial: bool
) -> Ranking:
    """Judge a pair by the population intervals of its differences.

    "Holds" needs every difference to agree, which chance does no more often than for one. Any other
    claim picks among the differences, so each gets 1 / `comparisons` of the tail (Bonferroni).
    """

    def more_sensitive(tail: float) -> list[int | None]:
        tail /= rows[0][0].measurement.looks
        differences = [_difference(row, at, first, second, tail) for at, row in enumerate(rows)]
        ends = [difference.population_interval or (0, 0) for difference in differences]
        return [first if low > 0 else second if high < 0 else None for low, high in ends]

    higher = more_sensitive(TAIL)
    if not partial and set(higher) in ({first}, {second}):
        return Ranking(first=first, second=second, verdict="holds", more_sensitive=higher)
    higher = more_sensitive(TAIL / comparisons)
    verdict: Any = "reverses" if first in higher and second in higher else "undecided"
    return Ranking(first=first, second=second, verdict=verdict, more_sensitive=higher)


def _warnings(rows: list[list[Measured]], names: list[str], sweep: Sequence[Any]) -> list[str]:
    """Each warning once, with the runs that it concerns unless it concerns them all."""
    concerned: dict[str, list[str]] = {}
    for row in rows:
        for name, outcome in zip(names, row, strict=True):
            setting = in_words(outcome.measurement.definition.perturbation)
            for warning in outcome.measurement.warnings:
                concerned.setdefault(warning, []).append(
                    f"{name} ({setting})" if len(rows) > 1 else name
                )
    runs = len(rows) * len(names)
    found = [
        text if len(who) == runs else f"{', '.join(who)}: {text}" for text, who in concerned.items()
    ]
    if len(rows) < len(sweep):
        found.append(f"Partial: interrupted after {len(rows)} of {len(sweep)} perturbations.")
    noisy = [row for row in rows if row[0].ledger.setup.experiment.perturbation.sigma is not None]
    if any(len({o.measurement.definition.units for o in row}) > 1 for row in noisy):
        found.append("The models state σ in different units, so equal σ is unequal noise.")
    return found
