"""The page of a `Comparison`."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from flipscope.report import _architectures
from flipscope.report._comparison_figure import figure
from flipscope.report._flips import contrast_card
from flipscope.report._numbers import exact_or, number, percent
from flipscope.report._page import Block, Cards, Grid, Page, Plot, Section
from flipscope.report._prompts import prompt_facts
from flipscope.report._slices import slices
from flipscope.report._wording import (
    change_text,
    definition_rows,
    meaning,
    sentence,
    short_names,
    token_text,
    units_text,
    usage_text,
)
from flipscope.sensitivity import Comparison, Measurement, Ranking, same_examples

_HOW_JUDGED = {
    "interval": "The ranking is judged on this data, each interval alone. The last column treats "
    "the examples as a sample too.",
    "population_interval": "The ranking is judged by the last column, which treats the examples as "
    "a sample. It holds if all those intervals lie on one side of zero. For any other claim they "
    "are widened to allow for the number of perturbations, and for the headline also the number "
    "of pairs. If these examples are all that matter, read the 95% interval instead.",
}
_MOST_CONTRASTS, _MOST_WORDS = 12, 5


def page(result: Comparison) -> Page:
    names, first = short_names(result.models), result.measurements[0]
    runs = _runs(result, names)
    definitions = [m.definition for _, _, m in runs]
    units = [units_text(each) for each in definitions if "sigma" in each.perturbation]
    settings = {
        "Tokens": "; ".join(dict.fromkeys(token_text(each.tokens) for each in definitions)),
        "σ is in": "; ".join(dict.fromkeys(units)),
        "Work": f"{sum(m.passes for _, _, m in runs):,} passes in {number(result.seconds)} s",
    }
    caption = "Bars are 95% intervals on these examples. Accuracy is without any change."
    if result.if_independent:
        caption += (
            " A dashed line is what single changes would give, if each flipped the answer by "
            "itself. Above it, changes add up; below it, they cancel."
        )
    plots = [Section("Plots", [Plot(lambda: figure(result), caption)])]
    return Page(
        title=" against ".join(
            _titled(name, m.definition.model) for name, m in zip(result.models, first, strict=True)
        )
        + (f" on {first[0].definition.data}" if first[0].definition.data else ""),
        headline=sentence(
            "Partial result: " * result.partial
            + (_architectures.headline(result) or _headline(result, names))
        ),
        facts=list(_facts(result, names)),
        warnings=result.warnings,
        sections=[
            *_architectures.sections(result),
            Section("Sensitivity", [_measured(result, names)]),
            *plots * bool(result.if_independent),
            *(_where_they_differ(result, names) if result.rankings else ()),
            *slices([(name + f" ({setting})" * bool(setting), m) for setting, name, m in runs]),
            *_what_flips_most(result, names),
            *[_differences(result, names)] * bool(result.rankings),
            *plots * (not result.if_independent),
            _definition(result, names, settings["Work"]),
        ],
        settings=[(name, text) for name, text in settings.items() if text],
    )


def _runs(result: Comparison, names: list[str]) -> list[tuple[str, str, Measurement]]:
    """Each measurement, after the names of its perturbation and its model."""
    return [
        (_setting(result, at), name, m)
        for at, row in enumerate(result.measurements)
        for name, m in zip(names, row, strict=True)
    ]


def _setting(result: Comparison, at: int) -> str:
    """A perturbation's name, unless it is the only one."""
    return result.perturbations[at] if len(result.perturbations) > 1 else ""


def _titled(name: str, model: str) -> str:
    """The name given in the comparison, with the model's own if that adds anything."""
    return name if name.startswith(model) or model == "<lambda>" else f"{name} ({model})"


def _headline(result: Comparison, names: list[str]) -> str:
    """The rates under the first perturbation, and whether their order can be relied on."""
    row, count = result.measurements[0], len(result.measurements)
    if len(names) == 1:
        swept = sorted(own[0].sensitivity for own in result.measurements)
        span = f"{percent(swept[0])} to {percent(swept[-1])}"
        return f"over {count} perturbations, the answer of {names[0]} changes {span} of the time."
    order = sorted(range(len(names)), key=lambda at: -row[at].sensitivity)
    rates = [
        f"{percent(row[at].sensitivity)}{' of the time' * (at == order[0])} for {names[at]}"
        for at in order
    ]
    change, *others = dict.fromkeys(map(change_text, row))
    change = f"changing one token ({result.perturbations[0]})" if others else change
    ending = {"holds": "", "undecided": ", but these examples don't settle the order"}
    if count > 1:
        ending = {
            "holds": ", and the order is the same under every perturbation",
            "reverses": ", but the order depends on the perturbation",
            "undecided": f", but over the {count} perturbations the order isn't settled",
        }
    listed = f"{', '.join(rates[:-1])} and {rates[-1]}"
    return f"{change} changes the answer {listed}{ending.get(result.verdict, '')}."


def _facts(result: Comparison, names: list[str]) -> Iterator[tuple[str, str]]:
    if len(result.rankings) == 1:
        yield "Verdict", f"The ranking {_verdict(result.rankings[0], names)}"
    elif not result.by_architecture:
        for r in result.rankings:
            yield f"{names[r.first]} and {names[r.second]}", f"The ranking {_verdict(r, names)}"
    if result.judged_by == "population_interval" and not result.by_architecture:
        yield from _on_these_examples(result, names)
    counts = dict.fromkeys(f"{m.examples:,}" for row in result.measurements for m in row)
    yield "Examples", " and ".join(counts)
    for d in result.differences:
        if d.perturbation == 0 and d.disagreement is not None:
            who = f"{names[d.first]} and {names[d.second]}" if len(names) > 2 else "The models"
            share = percent(d.disagreement)
            yield "Disagreement", f"{who} answer differently on {share} of the unchanged examples"
    for name, runs in zip(names, zip(*result.measurements, strict=True), strict=True):
        if runs[0].noise_floor is not None:
            raw = ", ".join(percent(m.raw_sensitivity or 0) for m in runs)
            yield f"Noise of {name}", f"floor {percent(runs[0].noise_floor)}; raw sensitivity {raw}"
        for fact, text in (each for m in runs for each in prompt_facts(m)):
            yield f"{fact} ({name})", text
        if runs[0].usage is not None:
            yield f"Server of {name}", usage_text(list(runs))


def _measured(result: Comparison, names: list[str]) -> Grid:
    runs = _runs(result, names)
    predictions = chain(*result.if_independent or [[None] * len(runs)])
    columns = ["Perturbation", "Model", "Sensitivity", "95% interval"]
    columns += ["If independent", "Harmful", "Accuracy", "After a change"]
    rows = [
        [setting, name, percent(m.sensitivity), exact_or(m.interval)]
        + [percent(share) for share in (predicted, m.harmful, m.accuracy, m.accuracy_after)]
        for (setting, name, m), predicted in zip(runs, predictions, strict=True)
    ]
    return Grid(columns, rows, terminal=True).filled()


def _where_they_differ(result: Comparison, names: list[str]) -> Iterator[Section]:
    each = max(2, _MOST_CONTRASTS // len(result.perturbations))
    for at, row in enumerate(result.measurements):
        title = f"Examples on which the models differ: {_setting(result, at)}".removesuffix(": ")
        if found := [c for c in result.contrasts if c.perturbation == at][:each]:
            note = "The widest gaps each way, with one change that flips the more sensitive model."
            found.sort(key=lambda contrast: contrast.flip.effect != "harmful")
            cards = Cards([contrast_card(contrast, names, row) for contrast in found])
            yield Section(title, [note, cards])
        elif all(m.definition.draws and same_examples(m, row[0]) for m in row):
            rates = np.array([m.per_example for m in row])
            gaps = np.ptp(rates, axis=0)
            widest = np.argsort(-gaps, kind="stable")[: min(each, (gaps > 1e-12).sum())]
            rows = [[str(row[0].indices[i]), *map(percent, rates[:, i])] for i in widest]
            blocks: list[Block] = ["Each model has the same sensitivity on every example."]
            if rows:
                blocks = ["Each model's sensitivity, where the gap is widest."]
                blocks.append(Grid(["Example", *names], rows))
            yield Section(title, blocks)


def _what_flips_most(result: Comparison, names: list[str]) -> Iterator[Section]:
    rows = [
        [setting, name, "; ".join(f"{t.name} ({t.flips:,})" for t in tallies[:_MOST_WORDS])]
        for setting, name, m in _runs(result, names)
        if (tallies := m.flip_summary and m.flip_summary.tallies)
    ]
    if rows:
        table = Grid(["Perturbation", "Model", "Where (and how many flips)"], rows)
        yield Section("What flips most", [table.filled()])


def _differences(result: Comparison, names: list[str]) -> Section:
    def points(*values: float) -> str:
        """A stored difference is the first model's less the second's; this is the reverse."""
        return " to ".join("+" * (value < 0) + number(0 - 100 * value) for value in values[::-1])

    rows = [
        [
            _setting(result, d.perturbation),
            f"{names[d.second]} minus {names[d.first]}",
            points(d.difference),
            exact_or(d.interval, points(*d.interval)),
            points(*d.population_interval or ()) or "not known",
        ]
        for d in result.differences
    ]
    draws = "The models faced the same draws."
    if not all(d.same_draws for d in result.differences):
        draws = "Not all the models faced the same draws, which takes the same tokens and seed."
    columns = ["Perturbation", "Models", "Difference", "95% interval", "On data like this"]
    table, note = (
        Grid(columns, rows, terminal=True).filled(),
        f"{draws} {_HOW_JUDGED[result.judged_by]}",
    )
    return Section("Differences, in percentage points", [table, note])


def _definition(result: Comparison, names: list[str], work: str) -> Section:
    """What all the runs share, once, and then what each model has of its own."""
    stated: dict[str, list[dict[str, None]]] = {}
    for row in result.measurements:
        for at, m in enumerate(row):
            for name, text in definition_rows(m).items():
                stated.setdefault(name, [{} for _ in names])[at][text] = None
    rows = {name: ["; ".join(each) or "–" for each in texts] for name, texts in stated.items()}
    shared = [[name, texts[0]] for name, texts in rows.items() if len(set(texts)) == 1]
    own = [[name, *texts] for name, texts in rows.items() if len(set(texts)) > 1]
    definitions = [m.definition for m in result.measurements[0]]
    blocks: list[Block] = [*dict.fromkeys(map(meaning, definitions))]
    blocks += ["The models share these settings.", Grid(["", ""], [*shared, ["Work", work]])]
    blocks += ["They differ in these.", Grid(["", *names], own)] * bool(own)
    return Section("Definition", blocks, folded=True)


def _verdict(ranking: Ranking, names: list[str]) -> str:
    decided = [model for model in ranking.more_sensitive if model is not None]
    count = len(ranking.more_sensitive)
    if ranking.verdict == "holds":
        return (
            f"holds: {names[decided[0]]} is more sensitive"
            + f" under all {count} perturbations" * (count > 1)
        )
    if ranking.verdict == "reverses":
        return "reverses: which model is more sensitive depends on the perturbation"
    if not decided:
        return "is undecided: no difference was established"
    return (
        f"is undecided: {names[decided[0]]} is more sensitive under {len(decided)} of the "
        f"{count} perturbation{'s' * (count > 1)} measured"
    )


def _on_these_examples(result: Comparison, names: list[str]) -> list[tuple[str, str]]:
    """The undecided pairs whose order is clear throughout, if these examples are all there are."""
    found = []
    for r in result.rankings:
        ends = [
            d.interval for d in result.differences if (d.first, d.second) == (r.first, r.second)
        ]
        # Exact results that tie may still differ in the rounding of their sums.
        above, below = min(np.ravel(ends)) > 1e-12, max(np.ravel(ends)) < -1e-12
        if r.verdict == "undecided" and not result.partial and (above or below):
            more, less = (r.first, r.second) if above else (r.second, r.first)
            found.append(f"{names[more]} is more sensitive than {names[less]}")
    return [("On these examples alone", "; ".join(found))] if found else []
