"""What a job would take, from a short probe."""

import sys
import time
from dataclasses import dataclass

import numpy as np
import torch

from flipscope.core import Floats, Indices, InputError
from flipscope.sensitivity.engine import Engine
from flipscope.sensitivity.experiment import Draws
from flipscope.sensitivity.pieces import Scores
from flipscope.sensitivity.plans import Z
from flipscope.sensitivity.results import in_words
from flipscope.sensitivity.running._request import Request
from flipscope.sensitivity.spec import describe

_EXAMPLES = 256
_SECONDS = 1.0
"""The probe doubles its draws until they take this long. The first few only warm the model up."""
_FIRST_DRAWS, _MOST_DRAWS, _MOST_PAID_DRAWS = 4, 1 << 16, 12
_FEWEST_FLIPS = 3
# Measured on a million examples: the totals, the result's lists and its JSON.
_BYTES_AN_EXAMPLE = 450
_BYTES_A_RANKED_CELL, _MOST_RANKED_CELLS = 500, 1 << 20


@dataclass(frozen=True)
class Forecast:
    """For one model under one perturbation, in one process."""

    model: str
    perturbation: int
    device: str
    shortcuts: tuple[str, ...]
    examples: int
    tokens: float
    """The mean number that count in an example."""
    passes: float
    requests: float | None
    seconds: float
    is_bound: bool
    """Whether the plan may stop sooner, as under `error` it usually does."""
    probe_passes: int


@dataclass(frozen=True)
class DryRun:
    perturbations: list[str]
    forecasts: list[Forecast]
    memory: float | None
    """The peak in bytes, for one process."""
    device_memory: float | None


def dry_run(request: Request) -> DryRun:
    forecasts = [
        _forecast(request, model, perturbation)
        for perturbation in range(len(request.sweep))
        for model in range(len(request.models))
    ]
    growth = sum(_BYTES_AN_EXAMPLE * each.examples for each in forecasts)
    if request.options.error is not None:
        cells = max(min(each.examples, each.passes) * each.tokens for each in forecasts)
        growth += int(_BYTES_A_RANKED_CELL * min(cells, _MOST_RANKED_CELLS) * len(request.models))
    peak = _peak_memory()
    on_gpu = torch.cuda.max_memory_reserved() if torch.cuda.is_initialized() else None
    perturbations = [in_words(describe(each)) for each in request.sweep]
    return DryRun(perturbations, forecasts, peak and peak + growth, on_gpu)


def _forecast(request: Request, model: int, perturbation: int) -> Forecast:
    began, options = time.perf_counter(), request.options
    engine = request.start(model, perturbation)
    setup, start_seconds = engine.setup, time.perf_counter() - began
    can, sample = setup.experiment.model.forward.can, request.order[: min(_EXAMPLES, setup.window)]
    began = time.perf_counter()
    cells = engine.cells(sample).values.astype(np.int64)
    seconds_to_open = (time.perf_counter() - began) / len(sample)
    if not cells.size:
        raise InputError("No token counts in the first examples. Check the data and --where.")
    seconds_a_draw, passes_a_draw, flips, probed = _probe(engine, *cells)

    examples, tokens = len(request.order), cells.shape[1] / len(sample)
    once = setup.experiment.perturbation.deterministic and not setup.stochastic
    repeats = 1 if once else options.draws or 1
    draws, clean = examples * tokens * repeats, float(examples * repeats**setup.stochastic)
    calls = can.calls * (2 if setup.stochastic else 1)
    if options.error is not None:
        draws = min(options.budget / calls, draws if once else np.inf)
        if flips.sum() >= _FEWEST_FLIPS:  # What uniform sampling would need.
            draws = min(draws, (Z / options.error) ** 2 * max(1 / flips.mean() - 1, 0.1))
        clean = min(examples, draws)
    passes = draws * (calls if setup.stochastic else passes_a_draw) + clean * calls
    share = 1 if options.error is None else min(1, options.budget / passes)
    seconds = (draws + clean) * seconds_a_draw + clean * seconds_to_open
    passes = engine.started.counts["passes"] + share * passes
    return Forecast(
        model=request.names[model],
        perturbation=perturbation,
        device=str(setup.device),
        shortcuts=setup.tuning.shortcuts,
        examples=examples,
        tokens=tokens,
        passes=passes,
        requests=passes if can.server else None,
        seconds=start_seconds + share * seconds,
        is_bound=options.error is not None or options.until_decided is not None,
        probe_passes=round(engine.started.counts["passes"] + probed),
    )


def _probe(engine: Engine, rows: Indices, positions: Indices) -> tuple[float, float, Floats, float]:
    """A typical draw's seconds and passes, whether each draw flipped, and the passes in all."""
    paid, lengths = engine.experiment.model.forward.can.server, np.bincount(rows)[rows]
    done, count, flips, spent = 0, _FIRST_DRAWS, [], 0.0
    # Going round the cells again could repeat texts, which are answered from memory.
    site = engine.experiment.site
    most = len(rows) if site.rewrites or site.model.trees else _MOST_DRAWS
    most = min(most, _MOST_PAID_DRAWS // (1 + engine.setup.stochastic)) if paid else most
    while True:
        count = min(count, most)
        repeats, chosen = np.divmod(np.arange(done, done + count), len(rows))
        draws = Draws(rows[chosen], positions[chosen], repeats)
        if not engine.setup.stochastic:  # The clean passes aren't timed.
            spent += engine.rank(draws, gradients=False).counts.get("passes", 0)
        began, piece = time.perf_counter(), engine.score(draws)
        seconds, passes = time.perf_counter() - began, piece.counts.get("passes", 0)
        flips.append(Scores(*piece.values.astype(float)).flipped)
        done, spent = done + count, spent + passes
        if (seconds >= _SECONDS and len(flips) > 1) or done + 2 * count > most:
            break
        count *= 2
    # A draw costs about its example's length, and long examples have more of the draws.
    typical = 1 if paid else np.clip(lengths.mean() / lengths[chosen].mean(), 0.25, 4)
    return seconds / count * typical, passes / count, np.concatenate(flips), spent


def _peak_memory() -> int | None:
    if sys.platform == "win32":
        return None
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
