"""Turning a plan's evidence about one model into its `Measurement`."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from flipscope.core import Floats, InputError, finite_or_none
from flipscope.sensitivity._options import MeasureOptions
from flipscope.sensitivity.pieces import PROBLEMS, Ledger, means_by_distance, tally
from flipscope.sensitivity.plans import Evidence
from flipscope.sensitivity.results._definition import define
from flipscope.sensitivity.results._flips import with_flips
from flipscope.sensitivity.results._labels import by_class, labels_of
from flipscope.sensitivity.results._pairing import hashes
from flipscope.sensitivity.results._prompts import about_the_prompt
from flipscope.sensitivity.results._records import (
    AnswerCounts,
    AtDistance,
    EngineUsed,
    Highlight,
    Measurement,
    Usage,
)
from flipscope.sensitivity.results._slices import by_slice
from flipscope.sensitivity.results._warnings import warnings_about


def summarise(
    ledger: Ledger,
    evidence: Evidence,
    model: int,
    options: MeasureOptions,
    fingerprint: str,
    seconds: float,
    stop: BaseException | None,
) -> Measurement:
    """`model` is its place in the evidence, and `stop` is what cut the run short."""
    setup, examples, counts = ledger.setup, evidence.examples, ledger.counts
    site, clean = setup.experiment.site, ledger.clean(examples)
    block = next(site.blocks(examples[:1]))
    interval, population = evidence.intervals(model)
    noise = evidence.noise[model] if evidence.noise else None
    per_example = None if evidence.per_example is None else evidence.per_example[model]
    by_position = evidence.per_position
    labels = labels_of(ledger, examples)
    right = labels.right(clean["key"])
    graded = not np.isnan(right).all()
    rule, by = setup.decision, options.by
    by_equality = (rule.classifies or rule.compares) and not rule.judged_to_differ
    m = Measurement(
        sensitivity=float(evidence.sensitivity[model]),
        interval=interval,
        population_interval=population,
        raw_sensitivity=noise.raw if noise else None,
        noise_floor=noise.floor if noise else None,
        margin=finite_or_none(clean["margin"].to_numpy().mean()),
        margin_change=finite_or_none(evidence.margin_change[model]),
        accuracy=float(np.nanmean(right)) if graded else None,
        correct=pa.array(right, from_pandas=True).cast(pa.bool_()).to_pylist() if graded else None,
        distinct_answers=_distinct_answers(clean, rule.judged_to_differ),
        distinct_labels=len(labels.titles) or None,
        examples=len(examples),
        indices=examples.tolist(),
        example_hashes=site.data.hashes(examples),
        answer_hashes=hashes(clean["key"]) if by_equality else None,
        class_names=list(setup.class_names) if setup.class_names else None,
        per_example=_listed(evidence.per_example, model),
        per_position=None if by_position is None else _rates(by_position[model]),
        position_examples=_listed(evidence.position_examples, ...),
        **site.layout(block),
        profile=_listed(evidence.profile, model),
        per_class=by_class(setup, labels, right, per_example),
        sliced_by=by.name if by else None,
        slices=by and list(by_slice(by.slices(site.data, examples), evidence, model, right)),
        **about_the_prompt(ledger, examples, labels, right),
        highlights=[_highlight(ledger, *entry) for entry in evidence.most_sensitive[model].items()],
        flips=int(evidence.flips[model]),
        samples=evidence.samples,
        passes=int(np.ceil(round(counts["passes"], 6))),
        drafts=counts["drafts"],
        seconds=seconds,
        truncated=int(clean["truncated"].to_numpy().sum()),
        answers=_answers(ledger, clean),
        undecided=float(evidence.undecided[model]),
        looks=len(options.stages(len(site.data))),
        usage=Usage.model_validate(dict(counts)) if site.model.forward.can.server else None,
        partial=evidence.partial,
        definition=define(setup, block, options, fingerprint),
        engine=EngineUsed(
            name=options.engine,
            shortcuts=list(setup.tuning.shortcuts),
            batch_size=ledger.largest_batch,
        ),
        warnings=[],
    )
    if rule.by_position:
        m = m.model_copy(update=_of_each_position(m, ledger))
    warnings = [*warnings_about(m, ledger, evidence, model, block, stop), *labels.warnings]
    m = m.model_copy(update={"warnings": warnings})
    if not options.record_flips:
        why = "It was measured with record_flips=False (--no-record-flips). Leave that out."
        return m.model_copy(update={"flips_unrecorded": why})
    return with_flips(m, ledger, evidence, model, labels)


def _distinct_answers(clean: pa.Table, differ: Callable[[Any, Any], bool] | None) -> int:
    """Under a judge, a model that says one thing in many ways has one answer."""
    if differ is not None:
        first, *others = clean["answer"].unique().to_pylist()
        with suppress(InputError):  # A judge needn't take its answers as texts.
            if not any(differ(first, other) for other in others):
                return 1
    return len(clean["key"].unique())


def _of_each_position(m: Measurement, ledger: Ledger) -> dict[str, Any]:
    """A divergence comes through the plans in the place of the margin's change."""
    diverges = ledger.setup.decision.diverges
    by_distance = [
        AtDistance(low=low, high=high, sensitivity=share, kl_divergence=moved if diverges else None)
        for low, high, share, moved in means_by_distance(ledger.counts)
    ]
    found = {"by_distance": by_distance, "profile": None}
    return found | ({"kl_divergence": m.margin_change, "margin_change": None} if diverges else {})


def _listed(values: Any, at: Any) -> Any:
    return None if values is None else values[at].tolist()


def _rates(rates: Floats) -> list[float | None]:
    return [finite_or_none(rate) for rate in rates.tolist()]


def _answers(ledger: Ledger, clean: pa.Table) -> AnswerCounts | None:
    counts = Counter({name: ledger.counts[name] for name in PROBLEMS})
    if not ledger.setup.stochastic:  # Otherwise its clean calls are among its draws'.
        counts.update(tally(clean["problems"].to_numpy()))
    return AnswerCounts(**counts) if counts["total"] else None


def _highlight(ledger: Ledger, index: int, rates: Floats) -> Highlight:
    site, example = ledger.setup.experiment.site, np.array([index])
    block = next(site.blocks(example))
    width, (clean,) = block.counted.shape[1], ledger.clean(example).to_pylist()
    return Highlight(
        index=index,
        name=site.data.names[index] if site.data.names else None,
        answer=(clean["key"] if ledger.setup.decision.whole_reply else None) or clean["answer"],
        rates=[*_rates(rates), *[None] * width][:width],
        **site.appearance(block),
    )
