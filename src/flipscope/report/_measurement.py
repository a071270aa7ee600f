"""The page of a `Measurement`: the rate, the flips, what flips most, plots and the definition."""

from collections.abc import Iterator

from flipscope.core import Interval, some
from flipscope.report._flips import flips, what_flips_most
from flipscope.report._highlights import most_sensitive
from flipscope.report._measurement_figure import caption, figure
from flipscope.report._numbers import counted, exact_or, number, percent, percents
from flipscope.report._page import Grid, Page, Plot, Section
from flipscope.report._prompts import prompt_facts, prompt_sections
from flipscope.report._slices import slices
from flipscope.report._wording import (
    change_text,
    definition_rows,
    distance_text,
    is_adaptive,
    meaning,
    run_rows,
    short_names,
    units_text,
)
from flipscope.sensitivity import Measurement

_CLASSES_IN_THE_TERMINAL, _CLASSES_ON_THE_PAGE = 12, 50
_IN_THE_TERMINAL = ("Perturbation", "Tokens", "Margin", "Work", "Server", "Engine")
_WIDER = 1.8
"""Past this ratio of the two intervals' widths, endless draws narrow the wider by under a fifth."""


def page(result: Measurement) -> Page:
    definition, rows = result.definition, definition_rows(result) | run_rows(result)
    defined = Grid(["", ""], list(rows.items()))
    return Page(
        title=definition.model + (f" on {definition.data}" if definition.data else ""),
        headline=_headline(result),
        facts=list(_facts(result)),
        warnings=result.warnings,
        sections=[
            *prompt_sections(result),
            *flips(result),
            *slices([("", result)]),
            *_distances(result),
            *what_flips_most(result),
            *most_sensitive(result),
            *_classes(result),
            Section("Plots", [Plot(lambda: figure(result), caption(result))]),
            Section("Definition", [meaning(definition), defined], folded=True),
        ],
        settings=[(name, text) for name, text in rows.items() if name in _IN_THE_TERMINAL],
    )


def _headline(result: Measurement) -> str:
    (model,), change = short_names([result.definition.model]), change_text(result)
    model = "this function" if model == "<lambda>" else model
    start = "Partial result: for" if result.partial else "For"
    told = f"changes the answer {percent(result.sensitivity)} of the time"
    if result.by_distance:
        where = (result.definition.answer or "").removeprefix("compared at ")
        told = f"changes the answer at {percent(result.sensitivity)} of {where}"
    if not (result.flips or result.sensitivity or result.definition.stochastic):
        told = f"never changed the answer in {counted(result.samples, 'attempt')}"
        if result.interval[1]:
            told += f", so on these examples the rate is below {percent(result.interval[1], 2)}"
    told += ", beyond the model's own randomness" * result.definition.stochastic
    harm = ""
    if result.harmful is not None and result.flips:
        harm = f" It turns a right answer wrong {percent(result.harmful)} of the time."
    return f"{start} {model}, {change} {told}.{harm}"


def _facts(result: Measurement) -> Iterator[tuple[str, str]]:
    definition, exactness = result.definition, _exactness(result.interval)
    yield "Sensitivity", f"{percent(result.sensitivity)} on these examples ({exactness})"
    if result.population_interval:
        yield "On data like this", f"{percents(result.population_interval)} (95% interval)"
        yield from _to_narrow(result, result.population_interval)
    if result.kl_divergence is not None:
        yield "KL divergence", f"{number(result.kl_divergence)} nats a position, on average"
    elif result.by_distance:
        yield "Outputs moved by", f"{number(result.margin_change)} on average"
    if result.raw_sensitivity is not None:
        raw = percent(result.raw_sensitivity)
        yield "Raw sensitivity", f"{raw}: how often a clean call and a changed one disagree"
    if result.noise_floor is not None:
        yield "Noise floor", f"{percent(result.noise_floor)}: how often two clean calls disagree"
    if "sigma" in definition.perturbation:
        yield "σ is in", units_text(definition)
    if definition.answer:
        yield "The answer is", definition.answer
    of = f" of {definition.data_examples:,}" if result.examples < definition.data_examples else ""
    yield "Examples", f"{result.examples:,}{of}" + ", which count equally" * (result.examples > 1)
    tried = f"{result.samples:,} tried, of which {result.flips:,} flipped the answer"
    if is_adaptive(result):
        tried += " (likely flips were tried more often, and count for less)"
    yield "Changes", tried
    if result.accuracy is not None:
        yield "Accuracy", f"{percent(result.accuracy)} without any change"
        yield from _harm(result)
    yield from prompt_facts(result)
    if worse := [each.name for each in result.slices or () if each.worse]:
        yield "Worse than the rest", f"{result.sliced_by}: {some(worse)}"


def _harm(result: Measurement) -> Iterator[tuple[str, str]]:
    if result.accuracy_after_interval is None:
        if result.flip_summary is not None and result.definition.stochastic:
            yield "After a change", "not known, because the model's calls vary by themselves"
        return
    after = f"{percent(result.accuracy_after)} ({_exactness(result.accuracy_after_interval)})"
    yield "After a change", after
    yield "Harmful", f"{percent(result.harmful)} of changes turn a right answer wrong"
    yield "Helpful", f"{percent(result.helpful)} of changes turn a wrong answer right"
    if (rest := result.sensitivity - (result.harmful or 0) - (result.helpful or 0)) > 1e-9:
        unlabelled = ", or have no label" * (None in (result.correct or ()))
        yield "Neither", f"{percent(rest)} of changes flip it without doing either{unlabelled}"


def _exactness(interval: tuple[float, float]) -> str:
    return exact_or(interval, f"95% interval {percents(interval)}")


def _to_narrow(result: Measurement, population: Interval) -> Iterator[tuple[str, str]]:
    """Says so when most of the population interval's width comes from the choice of examples."""
    (low, high), unused = result.interval, result.definition.data_examples > result.examples
    if result.flips and population[1] - population[0] > _WIDER * (high - low):
        cure = "Measure more of the examples" if unused else "Only more data would help"
        yield "To narrow that", f"{cure}. Four times as many examples would about halve it."


def _distances(result: Measurement) -> Iterator[Section]:
    rows = [
        [distance_text(at.low, at.high), percent(at.sensitivity), number(at.kl_divergence)]
        for at in result.by_distance or ()
    ]
    if rows:
        table = Grid(["Distance", "Answers that changed", "KL divergence"], rows, terminal=True)
        yield Section("By distance from the change", [table.filled()])


def _classes(result: Measurement) -> Iterator[Section]:
    classes, notes = result.per_class or [], []
    terminal = len(classes) <= _CLASSES_IN_THE_TERMINAL
    if len(classes) > _CLASSES_ON_THE_PAGE:
        notes.append(f"The 10 most sensitive of {len(classes):,} classes. The JSON has them all.")
        classes = sorted(classes, key=lambda each: -(each.sensitivity or 0))[:10]
    rows = [
        [c.label, f"{c.examples:,}", percent(c.sensitivity), percent(c.accuracy)] for c in classes
    ]
    if rows:
        table = Grid(["Label", "Examples", "Sensitivity", "Accuracy"], rows, terminal)
        yield Section("By true label", [*notes, table])
