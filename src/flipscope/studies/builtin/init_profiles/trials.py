"""Sampling ensembles of random models."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import torch

from flipscope.core import derive_seed, generator
from flipscope.geometry import largest_change, read_models, sample
from flipscope.studies.spec import Context, Trial, stored_as

from ..shared.boolean_training import recogniser
from ..shared.running import quiet
from .config import Config, Scheme


@stored_as("init_profiles.profile")
@quiet()
def profile(context: Context, *, arch: str, options: dict[str, Any]) -> dict[str, Any]:
    ensemble = sample(
        arch,
        device=context.device,
        progress=lambda _, done, total: context.progress(done, total),
        **options,
    )
    return ensemble.model_dump(exclude={"partial", "seconds", "versions", "warnings"})


@stored_as("init_profiles.profile_and_balance")
def profile_and_balance(context: Context, *, arch: str, options: dict[str, Any]) -> dict[str, Any]:
    """The `per_model` part of `profile`, with each model's share of ones."""
    readings = []
    for reading in read_models(arch, device=context.device, **options):
        readings.append(reading)
        context.progress(len(readings), options["models"])
    shares, bits = np.stack([reading.shares for reading in readings]), options["bits"]
    per_model = {
        "constant": [reading.constant for reading in readings],
        "ones": [reading.ones for reading in readings],
        "insensitive_share": shares[:, 0],
        "sensitivity": shares @ np.arange(bits + 1) / bits,
    }
    return {"per_model": per_model}


@stored_as("init_profiles.influence")
def influence(
    context: Context,
    *,
    model: dict[str, Any],
    bits: int,
    models: int,
    candidates: int | None,
    seed: int,
) -> dict[str, Any]:
    """Each model's `largest_change` on one random string. Its weights don't vary with length."""
    changes = []
    for index in range(models):
        context.progress(index, models)
        drawn = recogniser(seed=derive_seed(seed, "influence", index), **model)
        string = torch.from_numpy(generator(seed, "string", index, bits).integers(2, size=bits))
        changes.append(
            largest_change(drawn.requires_grad_(False).to(context.device), string, candidates)
        )
    return {"per_model": {"largest_logit_change": changes}}


def trials(config: Config) -> Iterator[Trial]:
    def trial(part: str, arch: str, scheme: Scheme | None, **options: Any) -> Trial:
        name = scheme.name if scheme else "–"
        labels = {"part": part, "scheme": name, "layers": 0, "eps": 0.0, **options}
        if scheme:
            options |= {"width": config.width, **scheme.model_dump()}
        if arch == "transformer":
            options = {"heads": config.heads, "eps": 0.0, **options}
        # One seed throughout: a transformer's weights are then the same at every length and ε.
        options["seed"] = config.seed
        function = profile if config.imbalance is None or part == "logit" else profile_and_balance
        return Trial(function, {"arch": arch, "options": options}, labels=labels)

    compared = {"bits": config.bits, "models": config.models}
    lengths: list[dict[str, Any]] = [{"bits": bits} for bits in config.exact_bits]
    lengths += [{"bits": bits, "strings": config.strings} for bits in config.sampled_bits]
    yield trial("compare", "random", None, **compared | {"models": 10 * config.models})
    for scheme in config.schemes:
        depths = sorted({*config.depths, config.layers})
        for layers, eps in [*product(depths, [0.0]), (config.layers, config.eps)]:
            yield trial("compare", "transformer", scheme, layers=layers, eps=eps, **compared)
        for arch in ("lstm", "mlp"):
            yield trial("compare", arch, scheme, layers=config.layers, **compared)
        for arch in ("transformer", "lstm", "mlp"):
            yield trial(
                "balanced", arch, scheme, layers=config.layers, threshold="median", **compared
            )

        growth = {"threshold": "median", "models": config.growth_models}
        models = [
            ("transformer", depth) for depth in sorted({*config.growth_depths, config.layers})
        ]
        if scheme == config.schemes[0] or config.imbalance is not None:
            models += [("lstm", config.layers), ("mlp", config.layers)]
        for (arch, layers), length in product(models, lengths):
            yield trial("growth", arch, scheme, layers=layers, **growth, **length)

        effect = {"layers": config.layers, "eps": config.eps, "models": config.logit_models}
        for bits in config.logit_bits:
            yield trial("logit", "transformer", scheme, bits=bits, strings=4, **effect)
        yield from _influences(config, scheme)


def _influences(config: Config, scheme: Scheme) -> Iterator[Trial]:
    if (own := config.influence) is None:
        return
    for layers, bits in product(sorted({1, config.layers}), own.bits):
        model = {"width": config.width, "heads": own.heads, "layers": layers, "eps": config.eps}
        settings = {
            "model": model | scheme.model_dump(),
            "bits": bits,
            "models": own.models,
            "seed": config.seed,
        }
        labels = {"part": "influence", "scheme": scheme.name, "layers": layers}
        if layers == 1 or bits <= own.exact_bits:
            yield Trial(influence, {**settings, "candidates": None}, labels=labels)
        if scheme.xavier:  # Under sharp attention the gradient says little about a flip.
            yield Trial(influence, {**settings, "candidates": own.candidates}, labels=labels)
