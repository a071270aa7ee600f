"""Estimating one volume at a time."""

import json
from collections.abc import Iterator
from typing import Any

from flipscope.boolean import BooleanFunction
from flipscope.core import derive_seed, generator
from flipscope.geometry import Repeat, combine, volume
from flipscope.studies.spec import Context, Trial, stored_as

from ..shared.running import quiet
from .config import Config, Model, Sampling

_SENSITIVE = ("parity", "random")


@stored_as("volume.estimate_volume")
@quiet()
def estimate_volume(
    context: Context, *, family: str, bits: int, model: Model, seed: int, **options: Any
) -> dict[str, Any]:
    result = volume(
        BooleanFunction.from_family(family, bits),
        seed=derive_seed(seed, family, bits, options["score"]),
        device=context.device,
        progress=lambda _, done, total: context.progress(done, total),
        **model.model_dump(),
        **options,
    )
    kept = {"status", "log10_volume", "interval", "log10_upper_bound", "hits", "draws"}
    return {**result.model_dump(include=kept), "repeats": [r.log10_volume for r in result.repeats]}


@stored_as("volume.measure_volume")
@quiet()
def measure_volume(
    context: Context,
    *,
    table: str,
    model: Model,
    sweeps: int,
    repeats: int,
    seed: int,
    retries: int = 0,
    **options: Any,
) -> dict[str, Any]:
    """The volume of a truth table. Runs that disagree give way to fresh ones with twice the sweeps.

    The repeats run in pairs, with a checkpoint after each.
    """
    function = BooleanFunction.from_table([int(answer) for answer in table])
    done = json.loads(context.resumed) if context.resumed else []

    def state() -> bytes:
        return json.dumps(done).encode()

    for attempt in range(retries + 1):
        while len(done) < repeats * (attempt + 1):
            context.progress(len(done) % repeats, repeats)
            pair = volume(
                function,
                sweeps=sweeps << attempt,
                repeats=2,
                floor=-100,
                seed=derive_seed(seed, table, options["score"], len(done)),
                device=context.device,
                **model.model_dump(),
                **options,
            )
            done += [run.model_dump(mode="json") for run in pair.repeats]
            context.checkpoint(state)
        runs = [Repeat(**run) for run in done[repeats * attempt :][:repeats]]
        status, estimate, interval = combine(runs)
        if status == "converged":
            break
    found = {"status": status, "log10_volume": estimate, "interval": interval, "retries": attempt}
    return {**found, "repeats": [run.log10_volume for run in runs]}


def trials(config: Config) -> Iterator[Trial]:
    return _planned(config, config.sampling) if config.sampling else _by_splitting(config)


def _planned(config: Config, sampling: Sampling) -> Iterator[Trial]:
    cases = [
        (bits, family, index, "main", config.model)
        for family, lengths in config.lengths.items()
        for index, bits in enumerate(lengths)
    ]
    cases += [(bits, family, 0, "check", config.model) for family, bits in config.checks.items()]
    for prior in config.other_priors:
        model = config.model.model_copy(update=prior.model_dump(exclude={"lengths"}))
        cases += [
            (n, name, 0, "other", model) for name in ("first", "majority") for n in prior.lengths
        ]

    for bits, family, index, role, model in sorted(cases, key=lambda case: case[0]):
        if family == "random":
            table = generator(config.seed, "balanced", bits, index).permutation(2**bits) % 2
        else:
            table = BooleanFunction.from_family(family, bits).table()
        # With fewer hidden units than strings, most models have no chance at all.
        tempered = model.init.endswith("gaussian") and 2**bits <= min(4 * model.width, 256)
        if tempered and role != "check":
            factor = 2 if family in _SENSITIVE and bits > 4 else 1
            score, particles, sweeps = "chance", sampling.particles, sampling.sweeps * factor
        else:
            score = "strings" if role == "check" and not tempered else "errors"
            particles, sweeps = sampling.splitting_particles, 1
        settings = {"table": "".join(map(str, table)), "model": model, "margin": config.margin}
        effort = {"score": score, "particles": particles, "sweeps": sweeps}
        yield Trial(
            measure_volume,
            {**settings, **effort, "repeats": sampling.repeats, "seed": config.seed},
            labels={"role": role, "family": family, "bits": bits},
        )


def _by_splitting(config: Config) -> Iterator[Trial]:
    cases = [(family, n, "errors") for family, lengths in config.lengths.items() for n in lengths]
    cases += [(family, n, "strings") for family, n in config.checks.items()]
    shared = {
        name: getattr(config, name) for name in ("model", "margin", "sweeps", "repeats", "seed")
    }
    for family, bits, score in sorted(cases, key=lambda case: case[1]):
        particles = max(
            20, round(config.effort * (1000 if bits <= 5 else 500 if bits <= 7 else 250))
        )
        case = {"family": family, "bits": bits, "score": score, "particles": particles}
        yield Trial(estimate_volume, {**case, **shared})
