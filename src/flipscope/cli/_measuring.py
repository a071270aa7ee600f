"""The steps of `measure` and `compare`, and the settings that they choose when none are given."""

from functools import partial
from typing import Any

import numpy as np

import flipscope as fs
from flipscope import sensitivity
from flipscope.cli._changes import NOISES, perturbations, several, variants
from flipscope.cli._decisions import decision_for
from flipscope.cli._dry_run import show
from flipscope.cli._flags import as_flags, given
from flipscope.cli._loading import check_model_flags, is_url, load
from flipscope.cli._measure_flags import Flags
from flipscope.cli._reading import Reader, refuse_lone_words
from flipscope.cli._terminal import prepare, run_and_deliver, tell
from flipscope.cli._tokens import tokens_for
from flipscope.core import InputError
from flipscope.data import Examples
from flipscope.runtime import guarded
from flipscope.sensitivity import DEFAULT_ERROR, Budget, IndexedData, Model, Several, Whole

_PASSED_ON = {"units", "seed", "engine", "batch_size", "record_flips", "workers", "scheduler"}


def carry_out(
    names: list[str],
    source: str,
    flags: Flags,
    until_decided: float | None,
    architectures: list[str] | None = None,
    sweeps: bool = False,
) -> Any:
    """What can be checked without the models is checked before they are loaded."""
    check_model_flags(names, flags)
    prepare(None if flags.dry_run else flags.out)
    scripts = {name: load(name, flags) for name in names if ".py:" in name and not flags.shots}
    reader = Reader(source, flags, scripts.values(), remote=any(map(is_url, names)))
    data = reader.examples()
    sweep, decision = [*perturbations(flags), *variants(flags, data)], decision_for(flags)
    _check_runs(len(names) * len(several(flags, sweep or [None])), sweeps)
    shots = reader.shots()
    models = [scripts.get(name) or load(name, flags, shots) for name in names]
    data = reader.suited(data, models)
    refuse_lone_words(data, models[0], decision)

    sweep, options = _settled(models, data, sweep, decision, flags, until_decided is not None)
    options |= {name: value for name, value in vars(flags).items() if name in _PASSED_ON}
    options |= {
        "shortcuts": flags.shortcut or None,
        "out": flags.out,
        "until_decided": until_decided,
    }
    if flags.dry_run:
        show(sensitivity.forecast(models, data, sweep, **options), options, flags)
        return None
    work = (
        partial(fs.compare, models, data, sweep, architectures=architectures)
        if sweeps
        else partial(fs.measure, models[0], data, sweep[0])
    )
    work = partial(work, by=flags.by, **options)
    return run_and_deliver(work, out=flags.out, as_json=flags.as_json, saves=True)


def _check_runs(runs: int, sweeps: bool) -> None:
    if sweeps and runs == 1:
        raise InputError(
            "compare needs two or more models, or a sweep, then the data. For one, use measure."
        )
    if not sweeps and runs > 1:
        raise InputError(
            "measure takes one --perturb and one --sigma, --count or --rate. To sweep them, use "
            "compare."
        )


def _settled(
    models: list[Model], data: Examples, sweep: list[Any], decision: Any, flags: Flags, staged: bool
) -> tuple[list[Any], dict[str, Any]]:
    """The sweep, its tokens and its budget. A note gives any flags that had to be chosen."""
    arrays_of_images = isinstance(data.inputs, np.ndarray) and data.inputs.ndim == 4
    pictures = data.kind == "image" or arrays_of_images
    chosen = []
    if not sweep:
        # Edits suit every model of text, and some take nothing else.
        deciding = [model.deciding(decision)[0] for model in models]
        strictest = max(deciding, key=lambda model: bool(model.readout.edits_only))
        tokens = tokens_for([], flags, models[0], pictures)
        sweep = [sensitivity.usual_perturbation(strictest, IndexedData(data), tokens)]
        kind = sensitivity.describe(sweep[0])["kind"]
        chosen.append(f"--perturb {kind}" + " --sigma 1" * (kind in NOISES))
    sweep = several(flags, sweep)
    options = {"tokens": tokens_for(sweep, flags, models[0], pictures), "decision": decision}
    options |= {"limit": flags.limit, "stochastic": flags.stochastic}
    budget = Budget(flags.draws, flags.error, flags.max_passes)
    if not given(flags, "draws", "error"):
        if flags.max_passes is not None:
            budget = Budget(None, DEFAULT_ERROR, flags.max_passes)
        else:
            budget = Budget(draws=1) if staged else _affordable(models, data, sweep, options)
        chosen.append(as_flags(vars(budget)))
    if chosen:
        tell(f"Using {' '.join(chosen)}")
    return sweep, options | vars(budget)


def _affordable(
    models: list[Model], data: Examples, sweep: list[Any], options: dict[str, Any]
) -> Budget:
    # One of each kind: with a draw for each token or for each example, and random or not.
    every = sensitivity.with_single_changes(sweep)
    kinds = {(isinstance(p, Several | Whole), p.deterministic): p for p in every}.values()
    with guarded(models):
        found = [
            (sensitivity.affordable(models, IndexedData(data), p, **options), p) for p in kinds
        ]
    return min(found, key=lambda f: (not f[0].error, f[1].deterministic, f[0].draws or 0))[0]
