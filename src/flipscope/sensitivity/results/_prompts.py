"""What all the draws' answers say of a prompt: the places that are favoured, and its formats."""

import math
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import special

from flipscope.core import TAIL, Floats, Indices, binomial_interval, finite_or_none
from flipscope.sensitivity.experiment import ListSite, ReformatSite
from flipscope.sensitivity.pieces import Ledger
from flipscope.sensitivity.results._flip_rows import BY_DRAW
from flipscope.sensitivity.results._labels import Labels
from flipscope.sensitivity.results._records import FormatResult, PlaceResult


def about_the_prompt(
    ledger: Ledger, examples: Indices, labels: Labels, right: Floats
) -> dict[str, Any]:
    """Fields of the `Measurement`. `right` is for the clean answers of the sorted `examples`."""
    site, tables = ledger.setup.experiment.site, list(ledger.answers)
    answers = pa.concat_tables(tables) if tables else None
    answers = answers and answers.filter(np.isin(answers["example"].to_numpy(), examples))
    if not answers:
        return {}
    answers = answers.sort_by(BY_DRAW)
    owner = np.searchsorted(examples, answers["example"].to_numpy())
    if isinstance(site, ListSite):
        return _places(site, answers, ledger.clean(examples)["answer"].take(owner).to_pylist())
    assert isinstance(site, ReformatSite)
    positions, gain = answers["position"].to_numpy(), labels.right(answers["key"], owner)
    gain -= right[owner]
    accuracy, formats = _mean(right), []
    for position in np.unique(positions).tolist():
        mine = positions == position
        formats.append(
            FormatResult(
                name=site.names[position],
                examples=len(np.unique(owner[mine])),
                sensitivity=max(answers["value"].to_numpy()[mine].mean(), 0),
                # Paired with the clean answers, so that formats tried on different examples differ
                # only by what they changed.
                accuracy=finite_or_none(np.clip(accuracy + _mean(gain[mine]), 0, 1)),
            )
        )
    every = [accuracy, *(each.accuracy for each in formats if each.accuracy is not None)]
    return {"formats": formats, "accuracy_spread": finite_or_none(np.ptp(every))}


def _mean(values: Floats) -> float:
    return math.nan if np.isnan(values).all() else float(np.nanmean(values))


def _places(site: ListSite, answers: pa.Table, clean: list[str]) -> dict[str, Any]:
    """Each place's share of the answers, over all the orders of each example.

    The draws leave out the clean order, so that gets its own 1 / n! of the weight.
    """
    rows = answers.to_pylist()
    draws = Counter(row["example"] for row in rows)
    chosen, expected = Counter[int](), Counter[int]()
    for row, before in zip(rows, clean, strict=True):
        change = site.change_of(row["example"], row["repeat"])
        movable, weight = site.movable(change.clean), 1 / draws[row["example"]] / len(draws)
        unmoved = 1 / math.factorial(movable)
        for answer, order, share in (
            (before, sorted(change.order), weight * unmoved),
            (row["answer"], change.order, weight * (1 - unmoved)),
        ):
            for item in site.picked(change.clean, answer):
                chosen.update({order.index(item): share})
                places = range(movable) if item < movable else [item]
                expected.update(dict.fromkeys(places, share / len(places)))
    if not chosen:
        return {}
    count = len(draws)
    found = [
        PlaceResult(
            name=name,
            share=(share := min(chosen[at], 1.0)),
            interval=binomial_interval(share * count, count),
            expected=expected[at],
        )
        for at, name in enumerate(site.place_names(max(expected) + 1))
    ]
    # The chance of so large a share, if each example gave one answer and no place were favoured.
    best = max(found, key=lambda place: place.share - place.expected)
    by_chance = special.betainc(best.share * count, (1 - best.share) * count + 1, best.expected)
    return {"places": found, "favoured_place": best.name if by_chance < TAIL / len(found) else None}
