"""Measuring each model on each share of the photographs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import flipscope as fs
from flipscope.core import InputError
from flipscope.sensitivity import random_order
from flipscope.studies.spec import Context, Source, Trial, stored_as

from ..shared.photos import cropped, labelled_photos, uncropped
from ..shared.running import quiet
from .config import Config


@stored_as("pretrained.photographs")
def photographs(
    folder: Path | None, *, name: str, limit: int, size: int, share: int, shares: int
) -> np.ndarray:
    """One share of the images, with ImageNet's central crop, so that all models see one picture."""
    pictures, _ = labelled_photos(folder, name, limit, label="none")
    rows = random_order(len(pictures), limit, seed=0)[share::shares]
    if len(rows) < 2:
        raise InputError(
            f"{shares} seeds need {2 * shares} images or more. Give more, or fewer seeds."
        )
    return np.stack([cropped(pictures[row], size, name) for row in rows])


@stored_as("pretrained.measure")
@quiet()
def measure(
    context: Context,
    *,
    model: str,
    sigma: float,
    own_units: bool,
    patch: int,
    seed: int,
    error: float,
    max_passes: int,
) -> dict[str, Any]:
    if own_units and np.allclose(context.needs["in_pixels"].values["scale"], 1):
        return dict(context.needs["in_pixels"].values)  # Its own units are pixels in [-1, 1].
    pictures = context.needs["pictures"]
    loaded, revision = uncropped(model, pictures.shape[1], context.device)
    m = fs.measure(
        loaded,
        pictures,
        fs.Gaussian(sigma),
        tokens=fs.Patches(patch, layout="chw"),
        units="native" if own_units else "comparable",
        error=error,
        max_passes=max_passes,
        record_flips=False,
        seed=seed,
        progress=lambda _, done, total: context.progress(done, total),
    )
    if m.per_example is None:
        raise InputError(
            f"max_passes = {max_passes} is too few to rank {len(pictures)} images, which pairing "
            f"them needs. Raise it to {20 * len(pictures)}."
        )
    return {
        "sensitivity": m.sensitivity,
        "interval": m.interval,
        "per_example": m.per_example,
        "scale": m.definition.scale,
        "revision": revision,
    }


def trials(config: Config) -> Iterator[Trial]:
    for seed in range(config.seeds):
        chosen = {"name": config.photos, "limit": config.limit, "size": config.size}
        needs = {"pictures": Source(photographs, chosen | {"share": seed, "shares": config.seeds})}
        shared = config.model_dump(include={"patch", "error", "max_passes"}) | {"seed": seed}
        for role, model in (("cnn", config.cnn), ("transformer", config.transformer)):
            for sigma in dict.fromkeys((config.sigma, *config.other_sigmas)):
                settings = shared | {"model": model, "sigma": sigma, "own_units": False}
                in_pixels = Trial(measure, settings, needs=needs, labels={"role": role})
                yield in_pixels
                if sigma == config.sigma:
                    more: dict[str, Trial | Source] = {**needs, "in_pixels": in_pixels}
                    yield Trial(measure, settings | {"own_units": True}, needs=more)
