"""Turning a plan's evidence about one model into its `Measurement`."""

from collections.abc import Iterator

import numpy as np

from flipscope.core import Floats, finite_or_none, some
from flipscope.runtime import HALF_TYPES, dtype_name, half_type
from flipscope.sensitivity._options import MeasureOptions
from flipscope.sensitivity.engine import Engine
from flipscope.sensitivity.experiment import Block
from flipscope.sensitivity.plans import Evidence
from flipscope.sensitivity.results._ceiling import about_the_ceiling
from flipscope.sensitivity.results._definition import define
from flipscope.sensitivity.results._labels import answer_text, score
from flipscope.sensitivity.results._noise import about_the_noise
from flipscope.sensitivity.results._records import AnswerCounts, Highlight, Measurement, Usage


def summarise(
    engine: Engine,
    evidence: Evidence,
    model: int,
    options: MeasureOptions,
    fingerprint: str,
    seconds: float,
) -> Measurement:
    experiment, examples = engine.experiment, evidence.examples
    block = next(experiment.site.blocks(examples[:1]))
    interval, population = evidence.intervals(model)
    tally, answers = engine.clean.tally, None
    if tally["texts"] or tally["failed"]:
        problems = {name: tally[name] for name in ("cut_short", "empty", "unmatched", "failed")}
        answers = AnswerCounts(total=tally["texts"] + tally["failed"], **problems)
    # A draw without an answer isn't a flip, but it might have been.
    noise, usage = evidence.noise[model] if evidence.noise else None, experiment.model.forward.usage
    undecided = noise.undecided if noise else tally["undecided"] / max(tally["draws"], 1)
    interval = interval[0], min(1.0, interval[1] + undecided)
    population = population and (population[0], min(1.0, population[1] + undecided))
    per_example = None if evidence.per_example is None else evidence.per_example[model]
    per_position = None if evidence.per_position is None else evidence.per_position[model].tolist()
    accuracy, per_class, label_warnings = score(engine, examples, per_example)
    truncated = len(experiment.site.truncated.intersection(examples.tolist()))
    return Measurement(
        sensitivity=float(evidence.sensitivity[model]),
        interval=interval,
        population_interval=population,
        raw_sensitivity=noise.raw if noise else None,
        noise_floor=noise.floor if noise else None,
        margin=finite_or_none(engine.clean.margin[examples].mean()),
        margin_change=finite_or_none(evidence.margin_change[model]),
        accuracy=accuracy,
        examples=len(examples),
        indices=examples.tolist(),
        per_example=None if per_example is None else per_example.tolist(),
        per_position=None
        if per_position is None
        else [finite_or_none(rate) for rate in per_position],
        position_examples=None
        if evidence.position_examples is None
        else evidence.position_examples.tolist(),
        **experiment.site.layout(block),
        profile=None if evidence.profile is None else evidence.profile[model].tolist(),
        per_class=per_class,
        highlights=[_highlight(engine, *entry) for entry in evidence.most_sensitive[model].items()],
        flips=int(evidence.flips[model]),
        samples=evidence.samples,
        passes=engine.passes,
        drafts=engine.drafts,
        seconds=seconds,
        truncated=truncated,
        answers=answers,
        usage=None if usage is None else Usage(**usage),
        partial=evidence.partial,
        definition=define(engine, options, fingerprint),
        engine=engine.used(),
        warnings=[
            *experiment.data.warnings,
            *engine.warnings,
            *experiment.model.readout.warnings(engine.clean.decision),
            *getattr(engine.clean.decision, "warnings", ()),
            *_about_the_answers(answers, undecided),
            *about_the_noise(noise, *interval),
            *_about_the_run(engine, evidence, model, options, interval[1]),
            *about_the_ceiling(engine, examples, interval[0]),
            *_about_the_inputs(engine, evidence, block, truncated),
            *label_warnings,
        ],
    )


def _about_the_run(
    engine: Engine, evidence: Evidence, model: int, options: MeasureOptions, upper: float
) -> list[str]:
    found, examples = [], evidence.examples
    if evidence.partial:
        why = "the server stopped answering" if evidence.stopped_by else "the run was interrupted"
        found.append(
            f"Partial: {why}. The {evidence.samples:,} draws on "
            f"{len(examples):,} examples are a fair sample, and the intervals allow for the rest."
        )
    elif not evidence.met_target:
        found.append(
            f"Stopped at the budget of {options.budget:,} passes, short of "
            f"±{100 * (options.error or 0):g}%. Raise max_passes (--max-passes) for a narrower "
            "interval."
        )
    if not evidence.flips[model] and not evidence.sensitivity[model] and upper > 0:
        found.append(
            f"No flips in {evidence.samples:,} draws, so this is only an upper bound: {upper:.2g}. "
            "Use a stronger perturbation"
            + ("." if engine.stochastic else ", or read margin_change.")
        )
    if engine.clean.gives_one_class():
        found.append(
            f"The model gives one {'class' if engine.clean.classifies else 'answer'} "
            f"({answer_text(engine, int(examples[0]))}) for all {engine.clean.known.sum():,} "
            "examples. A constant model is insensitive without being any good."
        )
    half = half_type(engine.experiment.model.module) or engine.clean.dtype
    if half in HALF_TYPES:
        found.append(
            f"The model computes in {dtype_name(half)}, whose rounding can tip a near-tie by "
            "itself or swallow a small change. This figure includes both. To leave them out, "
            "measure a float32 copy (--dtype float32)."
        )
    for audit in (engine.used().audit, engine.used().draft_audit):
        if audit is not None and audit.disagreements:
            found.append(
                f"The audit caught {audit.precision} screening in a wrong answer. The band of "
                "near-ties was widened, and every draw within it had a real pass. To rule out "
                "rarer errors too, use engine='plain' (--engine plain)."
            )
    return found


def _about_the_answers(answers: AnswerCounts | None, undecided: float) -> Iterator[str]:
    if answers is None:
        return
    of = f"of {answers.total:,} answers"
    if answers.cut_short:
        yield (
            f"{answers.cut_short:,} {of} were cut short, so only their starts were compared. "
            "Allow more tokens (--generate) if the rest matters."
        )
    if answers.empty:
        yield f"{answers.empty:,} {of} were empty. They count as one answer, so check the prompt."
    if answers.unmatched:
        yield (
            f"{answers.unmatched:,} {of} didn't match the pattern. They count as one answer, which "
            "differs from every match."
        )
    if answers.failed:
        yield (
            f"{answers.failed:,} {of} never came, because the request failed or was filtered. None "
            f"counts as a flip, and the intervals' upper ends allow for the {undecided:.1%} of "
            "draws that they left undecided."
        )


def _about_the_inputs(
    engine: Engine, evidence: Evidence, block: Block, truncated: int
) -> list[str]:
    found = []
    if len(evidence.empty):
        found.append(
            "Left out, because no token of theirs counts: examples "
            f"{some(evidence.empty.tolist())}."
        )
    if truncated:
        found.append(
            f"{truncated:,} of {len(evidence.examples):,} inputs were truncated to the maximum "
            "length. "
            + (
                "Every word counts, even one that the model never saw."
                if engine.experiment.site.rewrites
                else "Only the tokens that the model saw are counted."
            )
        )
    return found + engine.experiment.site.warnings(block)


def _highlight(engine: Engine, index: int, rates: Floats) -> Highlight:
    site = engine.experiment.site
    block = next(site.blocks(np.array([index])))
    return Highlight(
        index=index,
        name=site.data.names[index] if site.data.names else None,
        answer=answer_text(engine, index),
        rates=[finite_or_none(rate) for rate in rates[: block.counted.shape[1]]],
        **site.appearance(block),
    )
