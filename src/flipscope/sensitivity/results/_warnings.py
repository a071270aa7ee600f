"""What to know before relying on a measurement."""

from collections import Counter
from collections.abc import Iterator

from flipscope.core import ModelUnavailable, some
from flipscope.runtime import HALF_TYPES, dtype_name, half_type
from flipscope.sensitivity.experiment import Block
from flipscope.sensitivity.pieces import Ledger
from flipscope.sensitivity.plans import Evidence, NoiseFloor
from flipscope.sensitivity.results._records import AnswerCounts, Measurement

_FEWEST_TO_BE_CONSTANT, _FEWEST_FOR_A_CEILING = 5, 20
_LEAST_SPREAD = 0.2
"""Answers that differ less often than this are too alike to be related or unrelated to."""
_NEAR_THE_CEILING = 0.9
_LOWEST_CEILING = 0.4
"""Where one answer dominates, unrelated examples rarely differ, but noise that evens out two
answers can still take the sensitivity to a half."""


def warnings_about(
    m: Measurement,
    ledger: Ledger,
    evidence: Evidence,
    model: int,
    block: Block,
    stop: BaseException | None,
) -> Iterator[str]:
    """`block` holds the first example."""
    experiment = ledger.setup.experiment
    yield from experiment.data.warnings
    yield from ledger.warnings
    yield from experiment.model.readout.warnings()
    yield from ledger.setup.decision.warnings()
    if m.answers is not None:
        yield from _about_the_answers(m.answers, evidence.undecided[model], ledger.raised)
    if evidence.noise and (noise := evidence.noise[model]):
        yield from _about_the_noise(noise, *m.interval)
    yield from _about_the_run(m, evidence, stop)
    yield from _about_the_model(m, ledger, evidence)
    if len(evidence.empty):
        yield (
            "Left out, because no token of theirs counts: examples "
            f"{some(evidence.empty.tolist())}."
        )
    if m.truncated:
        yield (
            f"{m.truncated:,} of {m.examples:,} inputs were truncated to the maximum length. Only "
            f"the {'words' if experiment.site.rewrites else 'tokens'} that the model saw are "
            "counted."
        )
    yield from experiment.site.warnings(block)


def _about_the_run(m: Measurement, evidence: Evidence, stop: BaseException | None) -> Iterator[str]:
    asked = min(m.definition.limit or m.definition.data_examples, m.definition.data_examples)
    stopped_early = m.looks > 1 and m.examples + len(evidence.empty) < asked
    if isinstance(stop, ModelUnavailable):
        yield f"Partial, from {m.samples:,} draws on {m.examples:,} examples: {stop}"
    elif m.partial:
        raised = isinstance(stop, Exception)
        why = "the model raised an error" if raised else "the run was interrupted"
        yield (
            f"Partial: {why}. The {m.samples:,} draws on {m.examples:,} examples are a fair "
            "sample, and the intervals allow for the rest."
        )
    elif stopped_early:
        yield (
            f"Stopped once the gate was decided, after a fair sample of {m.examples:,} examples. "
            "Stopping at a verdict biases the estimate towards it, so for a figure to quote or a "
            "baseline, leave out until_decided (--until-decided)."
        )
    elif not evidence.met_target:
        yield (
            f"Stopped at the budget of {m.definition.max_passes:,} passes, short of "
            f"±{100 * (m.definition.error or 0):g}%. Raise max_passes (--max-passes) for a "
            "narrower interval."
        )
    if not m.flips and not m.sensitivity and m.interval[1] > 0:
        smooth = "margin_change" if m.kl_divergence is None else "kl_divergence"
        yield (
            f"No flips in {m.samples:,} draws, so this is only an upper bound: "
            f"{m.interval[1]:.2g}. Use a stronger perturbation"
            + ("." if m.definition.stochastic else f", or read {smooth}.")
        )


def _about_the_model(m: Measurement, ledger: Ledger, evidence: Evidence) -> Iterator[str]:
    setup, decision = ledger.setup, ledger.setup.decision
    if m.distinct_answers == 1 and m.examples >= _FEWEST_TO_BE_CONSTANT:
        answer = ledger.clean(evidence.examples[:1])["answer"][0].as_py()
        yield (
            f"The model gives one {'class' if decision.classifies else 'answer'} ({answer:.300}) "
            f"for all {m.examples:,} examples. A constant model is insensitive without being any "
            "good."
        )
    half = half_type(setup.experiment.model.module) or setup.dtype
    if half in HALF_TYPES:
        yield (
            f"The model computes in {dtype_name(half)}, whose rounding can tip a near-tie by "
            "itself or swallow a small change. This figure includes both. To leave them out, "
            "measure a float32 copy (--dtype float32)."
        )
    noisy = setup.experiment.perturbation.sigma and not setup.stochastic
    high = m.interval[0] >= _LOWEST_CEILING and m.examples >= _FEWEST_FOR_A_CEILING
    if noisy and high and (decision.classifies or decision.compares) and not m.by_distance:
        unrelated = _disagreement(Counter(ledger.clean(evidence.examples)["key"].to_pylist()))
        if unrelated >= _LEAST_SPREAD and m.interval[0] >= _NEAR_THE_CEILING * unrelated:
            yield (
                "Sensitivity is at its ceiling: a perturbed answer differs from the clean one "
                f"about as often as two unrelated examples' answers differ ({unrelated:.0%}), or "
                "more. It then can't tell models apart, or show a change in training. Use a "
                "smaller sigma (--sigma)."
            )


def _disagreement(counts: Counter[str]) -> float:
    """The share of pairs of examples whose answers differ.

    >>> _disagreement(Counter("aaab"))
    0.5
    """
    total = counts.total()
    return 1 - sum(count * (count - 1) for count in counts.values()) / (total * (total - 1))


def _about_the_answers(answers: AnswerCounts, undecided: float, raised: str) -> Iterator[str]:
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
            f"{answers.unmatched:,} {of} didn't match the pattern, or lacked the key. They count "
            "as one answer, which differs from every match."
        )
    if answers.failed:
        why = f"the call raised {raised}" if raised else "the request failed or was filtered"
        yield (
            f"{answers.failed:,} {of} never came, because {why}. None "
            f"counts as a flip, and the intervals' upper ends allow for the {undecided:.1%} of "
            "draws that they left undecided."
        )


def _about_the_noise(noise: NoiseFloor, low: float, high: float) -> Iterator[str]:
    if noise.negligible:
        yield (
            f"The sensitivity may be 0, which no run can measure to within a share of itself. The "
            f"run stopped once it was known to be below {high:.2g}. For a lower bound than that, "
            "ask for a smaller error (--error)."
        )
    elif low == 0 and noise.floor:
        yield (
            f"The changes can't be told from the model's own variation: two calls on the same "
            f"clean input disagree {noise.floor:.1%} of the time. The sensitivity is below "
            f"{high:.2g}."
        )
    if noise.unclipped < 0:
        yield (
            f"The estimate fell below 0 by chance ({noise.unclipped:.2g}) and is reported as 0. To "
            "average several runs without bias, take each one's mean of per_example."
        )
