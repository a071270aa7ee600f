"""Choosing a perturbation and a budget for someone who has named neither."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from flipscope.runtime import fields, values_of
from flipscope.sensitivity._options import DEFAULT_MAX_CALLS, DEFAULT_MAX_PASSES
from flipscope.sensitivity.experiment import Experiment, choose_field
from flipscope.sensitivity.model import IndexedData, Model, is_chat, is_record, is_text
from flipscope.sensitivity.spec import (
    Characters,
    Decision,
    Edit,
    Flip,
    Gaussian,
    Groups,
    Perturbation,
    Resample,
    Tokens,
    Typo,
    as_tokens,
    ungrouped,
)

DEFAULT_ERROR = 0.1
# Arithmetic, not time, so that the same command gives the same answer: minutes on a laptop's CPU.
_FLOPS = 2e13
_ACCELERATOR_FACTOR = 30
_FEWEST_PASSES = 500
_MOST_DRAWS = 20
_DRAWS_AN_EXAMPLE = 32
"""Past this many, it is nearly always the number of examples that limits what is known."""
_NEGLIGIBLE_SHARE = 0.02
"""Of the budget: what may go on draws past that."""


@dataclass(frozen=True)
class Budget:
    draws: int | None = None
    error: float | None = None
    max_passes: int | None = None


def usual_perturbation(
    model: Model, source: IndexedData, tokens: Tokens | Groups | None
) -> Perturbation | Edit:
    """Flips for bits, the vocabulary for other symbols, typos for a function of texts or a
    model that generates, and otherwise noise of σ = 1."""
    inner, first = as_tokens(ungrouped(tokens)), source.example(0)
    if isinstance(tokens, Characters):
        return Resample()
    if model.readout.edits_only:
        return Typo()
    if (model.forward.can.continues or (model.module is None and model.units is None)) and (
        is_text(first) or is_record(first) or is_chat(first)
    ):
        return Typo()
    if model.units is not None or inner.at_module:
        return Gaussian(1.0)
    if source.schema is not None and source.schema.categories:
        return Resample()
    batch = next(model.encoder(source, np.arange(min(len(source), 64)))).inputs
    values = values_of(batch, choose_field(batch, inner.field, []))
    seen = set(values.unique()[:3].tolist())
    if seen <= {0, 1} or seen <= {-1, 1}:
        return Flip()
    return Gaussian(1.0) if values.is_floating_point() else Resample()


def affordable(
    models: list[Model],
    source: IndexedData,
    perturbation: Perturbation | Edit,
    tokens: Tokens | Groups | None,
    decision: Decision | None,
    limit: int | None,
    stochastic: bool | None = None,
) -> Budget:
    """Every position if that is cheap, and otherwise ±10% within a budget of arithmetic.

    Either way, examples come before draws, since they narrow the population interval more.
    """
    passes, cells = float(DEFAULT_MAX_PASSES), 0.0
    examples = min(len(source), limit or len(source))
    sample = np.unique(np.linspace(0, len(source) - 1, 16).astype(np.int64))
    for model in models:
        experiment = Experiment(model.deciding(decision)[0], source, perturbation, tokens, None, 0)
        blocks = list(experiment.site.blocks(sample))
        counts = np.concatenate([block.counted.sum(axis=1) for block in blocks])
        calls = 2 if (model.forward.can.server if stochastic is None else stochastic) else 1
        inputs = fields(blocks[0].encoded.inputs)
        calls *= 1 if inputs else experiment.model.forward.can.calls  # As a reranker's documents.
        cells = max(cells, calls * (counts.mean() + 1) * examples)
        if not inputs and model.config is None:
            # Its arithmetic is out of sight, and may be paid for.
            passes = min(passes, DEFAULT_MAX_CALLS)
            continue
        typical = np.argsort(blocks[0].counted.sum(axis=1))[[len(blocks[0].indices) // 2]]
        experiment.probe(blocks[0])
        with FlopCounterMode(display=False) as counter:
            experiment.call(blocks[0].batch(typical))
        device = (inputs[0] if inputs else values_of(model.placed(torch.zeros(0)), None)).device
        factor = 1 if device.type == "cpu" else _ACCELERATOR_FACTOR
        flops = max(
            counter.get_total_flops() / experiment.model.forward.can.calls, 2 * model.weights, 1
        )
        if experiment.model.trees and experiment.site.unit:  # Shots are computed only once.
            allowed = blocks[0].allowed[typical[0]]
            flops *= 1 - allowed.argmax() / len(allowed)
        passes = min(passes, factor * _FLOPS / flops)
    passes = max(_FEWEST_PASSES, float(f"{passes:.2g}"))
    if perturbation.deterministic and cells <= passes:
        return Budget(draws=1)
    if cells <= passes / 3:
        useful = max(_DRAWS_AN_EXAMPLE * examples, _NEGLIGIBLE_SHARE * passes)
        return Budget(draws=int(min(_MOST_DRAWS, passes / 3 / cells, math.ceil(useful / cells))))
    return Budget(error=DEFAULT_ERROR, max_passes=int(passes))
