"""Measuring each model on each share of the photographs, under all the changes at once."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import flipscope as fs
from flipscope.core import InputError
from flipscope.sensitivity import random_order
from flipscope.studies.spec import Context, Source, Trial, stored_as

from ..shared.photos import cropped, labelled_photos, uncropped
from ..shared.real_data import Split
from ..shared.running import quiet
from .config import Change, Config, Model
from .mixture import ChangeByPosition, RepeatedPatches

_ERROR = 0.01
"""Of the mean over all changes. It is out of reach on purpose: each run spends its budget."""


@stored_as("photographs.share")
def share_of_photos(
    folder: Path | None, *, names: tuple[str, ...], limit: int, size: int, share: int, shares: int
) -> Split:
    every = []
    for name in names:
        pictures, labels = labelled_photos(folder, name, limit)
        if labels is None or np.asarray(labels).dtype.kind not in "iu":
            raise InputError(
                f"The images in {name} have no class numbers, so accuracy can't be stated. Put a "
                "labels.csv beside them, with the columns file and label."
            )
        every += [(name, pictures, row, label) for row, label in enumerate(labels)]
    chosen = [every[at] for at in random_order(len(every), limit, seed=0)[share::shares]]
    if len(chosen) < 2:
        raise InputError(f"{shares} shares need {2 * shares} images. Give more, or fewer shares.")
    images = np.stack([cropped(pictures[row], size, name) for name, pictures, row, _ in chosen])
    return Split(images, np.array([label for *_, label in chosen], dtype=np.int64))


@stored_as("photographs.measure")
@quiet()
def measure(
    context: Context, *, model: Model, changes: tuple[Change, ...], patch: int, seed: int
) -> dict[str, Any]:
    photos: Split = context.needs["photos"]
    count, size = photos.inputs.shape[:2]
    loaded, revision = uncropped(model.name, size, context.device)
    tokens = RepeatedPatches(changes, patch, size // patch)
    m = fs.measure(
        loaded,
        photos.inputs,
        ChangeByPosition(tokens),
        tokens=tokens,
        units="comparable",
        labels=photos.labels,
        error=_ERROR,
        max_passes=model.passes,
        shortcuts=model.shortcuts,
        seed=seed,
        progress=lambda _, done, __: context.progress(done, model.passes),
    )
    if m.per_example is None:
        raise InputError(
            f"{model.passes} passes are too few to rank {count} photographs, which pairing them "
            f"needs. Give {model.name} at least {5 * count}."
        )
    table = m.flip_table()
    example, position, weight = (table[c].to_numpy() for c in ("example", "position", "weight"))
    shape, cell = (len(changes), count), position // tokens.each * count + example
    cells = tokens.where.reshape(len(changes), -1).sum(axis=1)
    shares = np.bincount(cell, weight, minlength=np.prod(shape)).reshape(shape)
    return {
        # A flip's weight is its part in the mean over all photographs and all the changes' cells.
        "rates": shares * count * cells.sum() / cells[:, None],
        "flips": np.bincount(position // tokens.each, minlength=len(changes)),
        "accuracy": m.accuracy,
        "passes": m.passes,
        "drafts": m.drafts,
        "revision": revision,
    }


def trials(config: Config) -> Iterator[Trial]:
    chosen = config.model_dump(include={"limit", "size", "shares"}) | {"names": config.photos}
    for model in config.models:
        for share in range(config.shares):
            needs = {"photos": Source(share_of_photos, chosen | {"share": share})}
            settings = {"model": model, "changes": config.changes, "patch": config.patch}
            yield Trial(measure, settings | {"seed": config.seed + share}, needs=needs)
