"""Carrying out a measurement: start the engines, run a plan, and summarise what it found."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import fields, replace
from typing import Any, TypeVar

from flipscope.core import Indices, InputError, ModelUnavailable, Record
from flipscope.runtime import guarded
from flipscope.sensitivity._options import MeasureOptions
from flipscope.sensitivity.engine import (
    SATURATED,
    AuditFailed,
    Engine,
    FlipLog,
    Window,
    is_saturated,
    passes_to_check_noise,
)
from flipscope.sensitivity.experiment import Experiment, IndexedData, Model
from flipscope.sensitivity.plans import (
    Adaptive,
    Evidence,
    Exhaustive,
    Plan,
    Stochastic,
    Z,
)
from flipscope.sensitivity.results import Measured, contrasts, summarise, with_flips
from flipscope.sensitivity.running import DryRun, Job, Run, Task, dry_run
from flipscope.sensitivity.spec import Edit, Perturbation

_FEWEST_DRAWS_TO_CHECK_NOISE = 100
_MOST_SHARE_TO_CHECK_NOISE = 0.04
_Result = TypeVar("_Result", bound=Record)


def carry_out(
    task: Task, conclude: Callable[[list[list[Measured]], float], _Result]
) -> tuple[_Result, ModelUnavailable | None]:
    """The result, and the server's failure if that is what cut it short.

    `conclude` is given the outcomes as [perturbation][model], and the seconds that they took. After
    Ctrl-C they are partial, or `KeyboardInterrupt` goes on if there are none.
    """
    began = time.perf_counter()
    rows: list[list[Measured]] = []
    cause, whole = None, False
    with ExitStack() as stack:
        task.source.check_repeatable()
        job = Job(task, stack)
        if job.finished is not None:
            return job.finished, None
        fingerprint = task.source.fingerprint()
        try:
            for perturbation in range(len(task.sweep)):
                rows.append(_under(job, perturbation, fingerprint))
                cause = next(filter(None, (o.evidence.stopped_by for o in rows[-1])), None)
                if any(outcome.measurement.partial for outcome in rows[-1]):
                    break
            else:
                whole = cause is None
        except (KeyboardInterrupt, ModelUnavailable) as stop:
            if not rows:
                raise
            cause = stop if isinstance(stop, ModelUnavailable) else None
        result = conclude(rows, time.perf_counter() - began + job.earlier_seconds)
        job.keep(result, whole)
    return result, cause


def task_of(
    models: Sequence[Model],
    names: Sequence[str],
    source: IndexedData,
    sweep: Sequence[Perturbation | Edit],
    options: MeasureOptions,
) -> Task:
    """Image models all get the first one's resize and crop."""
    others = [
        replace(m, encoder=m.encoder.sharing_inputs_with(models[0].encoder)) for m in models[1:]
    ]
    return Task([models[0], *others], names, source, sweep, options.within_means(models), _start)


def forecast(models: Sequence[Model], data: Any, sweep: Sequence[Any], **options: Any) -> DryRun:
    """What `measure` or `compare` would take with these options."""
    given = dict.fromkeys(field.name for field in fields(MeasureOptions)) | options
    names = [model.name for model in models]
    with guarded(models):
        return dry_run(
            task_of(models, names, IndexedData(data), sweep, MeasureOptions.given(given))
        )


def _under(job: Job, perturbation: int, fingerprint: str) -> list[Measured]:
    """Measure each model under one perturbation."""
    began, options = time.perf_counter(), job.task.options
    outcomes: dict[int, Measured] = {}
    engines: dict[int, Engine] = {}
    for team, run in job.teams(perturbation):
        evidence = _check_noise(run, _gather(run, job.task.order, options), options)
        seconds, began = time.perf_counter() - began + run.earlier_seconds, time.perf_counter()
        for place, (at, engine) in enumerate(zip(team, run.engines.engines, strict=True)):
            measurement = summarise(engine, evidence, place, options, fingerprint, seconds)
            measurement = with_flips(measurement, engine, evidence, place)
            outcomes[at], engines[at] = Measured(measurement, evidence, place), engine
        if evidence.partial and len(outcomes) < len(job.task.models):
            raise evidence.stopped_by or KeyboardInterrupt
    measured, used = (
        [outcomes[at] for at in sorted(outcomes)],
        [engines[at] for at in sorted(engines)],
    )
    found = contrasts([m.measurement for m in measured], len(team) == len(used), used)
    return [replace(m, contrasts=found) for m in measured]


def _start(
    model: Model,
    source: IndexedData,
    perturbation: Perturbation | Edit,
    options: MeasureOptions,
    order: Indices,
) -> tuple[Engine, Window]:
    model, decision = model.deciding(options.decision)
    experiment = Experiment(
        model, source, perturbation, options.tokens, options.units, options.seed
    )
    engine = Engine(
        experiment,
        decision,
        options.batch_size,
        options.shortcuts,
        plain=options.engine == "plain",
        stochastic=options.is_stochastic(model),
    )
    window = engine.open(order[:8])
    if options.error is None:
        repeats = 1 if perturbation.deterministic else options.draws or 1
        planned = window.counted.sum(axis=1).mean() * len(order) * repeats
    else:
        planned = min(options.budget, 5 * (Z / options.error) ** 2)
    engine.start(window, order, planned, screen=options.error is None)
    engine.flip_log = FlipLog() if options.record_flips else None
    return engine, window


def _gather(run: Run, order: Indices, options: MeasureOptions) -> Evidence:
    plan: Plan
    engines = run.engines
    while True:
        if any(engine.stochastic for engine in engines.engines):
            sampling = options.draws or 1, options.error, options.budget, options.seed
            plan = Stochastic(engines, order, *sampling, options.progress)
        elif options.error is None:
            plan = Exhaustive(engines, order, options.draws or 1, options.progress)
        else:
            budget = options.budget - _kept_to_check_noise(engines.engines, options)
            plan = Adaptive(engines, order, options.error, budget, options.seed, options.progress)
        try:
            run.complete(plan)
        except AuditFailed:
            # The screens remember their draws, and make only those that are now too near to trust.
            for engine in engines.engines:
                engine.rewind()
            continue
        except (KeyboardInterrupt, ModelUnavailable) as stop:
            evidence = plan.evidence()
            if evidence is None:
                raise
            cause = stop if isinstance(stop, ModelUnavailable) else None
            return replace(evidence, stopped_by=cause)
        evidence = plan.evidence()
        if evidence is None:
            raise InputError(
                "No token counts in any example: all are padding, special, words that the edit "
                "can't change, or left out by `where` or the groups. Check the data and those "
                "options."
            )
        return evidence


def _pinned(options: MeasureOptions) -> bool:
    """Such a run makes no passes beyond its plan's."""
    return options.engine == "plain" or options.shortcuts is not None


def _kept_to_check_noise(engines: Sequence[Engine], options: MeasureOptions) -> int:
    passes = 0 if _pinned(options) else max(map(passes_to_check_noise, engines))
    return passes if passes <= _MOST_SHARE_TO_CHECK_NOISE * options.budget else 0


def _check_noise(run: Run, evidence: Evidence, options: MeasureOptions) -> Evidence:
    """Warn of saturated noise. This comes after the plan, so that it can't change a draw."""
    if _pinned(options) or evidence.partial or evidence.samples < _FEWEST_DRAWS_TO_CHECK_NOISE:
        return evidence
    budget = math.inf if options.error is None else options.budget
    try:
        for engine in run.engines.engines:
            if is_saturated(engine, evidence.examples, budget - engine.passes):
                engine.warnings.append(SATURATED)
    except KeyboardInterrupt:
        return replace(evidence, partial=True)
    return evidence
