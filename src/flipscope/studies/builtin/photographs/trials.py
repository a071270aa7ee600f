"""Measuring each model on each share of the photographs, under all the probes at once."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
import pydantic
import torch
from PIL import Image, ImageOps
from pydantic import Field, PositiveFloat, PositiveInt

import flipscope as fs
from flipscope.core import InputError
from flipscope.data import read
from flipscope.models import PictureEncoder, reference_model, scale_pixels
from flipscope.studies.spec import Context, Settings, Source, Trial
from flipscope.training import Training

from ..shared.data import SYNTHETIC, Split, images, sample_rows
from ..shared.running import quiet
from .mixture import Probe, ProbeByPosition, RepeatedPatches

_ERROR = 0.01
"""Of the mean over all probes. It is out of reach on purpose: each run spends its budget."""
_STAND_INS = {"stand-in cnn": 0.25, "stand-in vit": 0.5}
"""Small models for a run without downloads, and what each divides its pixels in [0, 1] by."""
_CROP = 0.875


class Pretrained(Settings):
    """A model, and what is spent on it."""

    name: str = Field(description="A hub name, or a saved model's folder.")
    passes: int = Field(ge=100, description="The budget for each share of the photographs.")
    shortcuts: tuple[str, ...] | None = Field(None, description="By default, chosen by timing.")


class Config(Settings):
    transformer: Pretrained = Pretrained(
        name="google/vit-base-patch16-224", passes=1800, shortcuts=("draft",)
    )
    cnns: tuple[Pretrained, ...] = Field(
        (
            Pretrained(name="microsoft/resnet-50", passes=3500, shortcuts=("channels-last",)),
            Pretrained(name="microsoft/resnet-18", passes=3900, shortcuts=("channels-last",)),
        ),
        min_length=1,
        description="The claims are about their geometric mean.",
    )
    photos: tuple[str, ...] = Field(
        ("photos", "photos-more"),
        min_length=1,
        description="Folders inside --data, each with a labels.csv of the models' class numbers.",
    )
    limit: PositiveInt = Field(1000, description="A fixed sample of the photographs.")
    shares: PositiveInt = Field(2, description="They are split into so many trials for each model.")
    size: PositiveInt = Field(224, description="All the models' input size, in pixels.")
    patch: int = Field(16, ge=2)
    faint: PositiveFloat = 1.0
    sigma: PositiveFloat = Field(15**0.5, description="The paper's noise, on pixels in [-1, 1].")
    loud: PositiveFloat = 15.0
    seed: int = Field(100, ge=0)

    @pydantic.model_validator(mode="after")
    def _is_a_design(self) -> Self:
        if not self.faint < self.sigma < self.loud:
            raise ValueError("faint, sigma and loud must rise in that order")
        if self.size < 2 * self.patch:
            raise ValueError("size must be at least twice the patch, to have patches off the grid")
        if len({model.name for model in self.models}) < len(self.models):
            raise ValueError("a model is named twice")
        return self

    @property
    def models(self) -> tuple[Pretrained, ...]:
        return self.transformer, *self.cnns

    @property
    def probes(self) -> tuple[Probe, ...]:
        on_grid = (Probe(sigma) for sigma in (self.faint, self.sigma, self.loud, None))
        return *on_grid, Probe(self.sigma, on_grid=False), Probe(None, on_grid=False)


PRESETS = {
    "quick": Config(
        transformer=Pretrained(name="stand-in vit", passes=2000),
        cnns=(Pretrained(name="stand-in cnn", passes=2000),),
        photos=(SYNTHETIC,),
        limit=90,
        size=16,
        patch=4,
        faint=0.5,
        sigma=2.0,
        loud=8.0,
    ),
    "full": Config(),
    "paper": Config(
        transformer=Pretrained(name="google/vit-large-patch16-224", passes=100_000),
        cnns=(Pretrained(name="facebook/convnext-base-224", passes=100_000),),
        photos=("photos",),
        limit=10_000,
        shares=20,
    ),
}


def _labelled_photos(folder: Path | None, name: str, generated: int) -> tuple[Any, Any]:
    """The images in `folder / name` and their labels, or else so many `generated` ones."""
    if name == SYNTHETIC:
        split = images(None, name=name, train=1, test=generated).test
        return list(map(Image.fromarray, split.inputs)), split.labels
    if folder is None:
        raise InputError(f"This study needs photographs. Give --data DIR, with them in DIR/{name}.")
    found = read(folder / name)
    if found.kind != "image":
        raise InputError(f"{folder / name} holds no images. Set `photos` to a folder of them.")
    return found.inputs, found.labels


def _cropped(picture: Image.Image, size: int, name: str) -> np.ndarray:
    """ImageNet's central crop, which generated images don't need."""
    margin = 0 if name == SYNTHETIC else (1 - _CROP) / 2
    return np.asarray(ImageOps.fit(picture, (size, size), bleed=margin))


def uncropped(name: str, size: int, device: torch.device) -> tuple[Any, str | None]:
    """The model with its own normalisation but not its own crop, and its revision."""
    scale: Any
    origin: Any
    if name in _STAND_INS:
        scale, origin, revision = 0.5 / _STAND_INS[name], 0.0, None
        network = _stand_in(name.split()[1], scale, device)
    else:
        loaded: Any = fs.load_model(name, device=device)
        encoder = loaded.encoder
        if not isinstance(encoder, PictureEncoder) or encoder.shape != (3, size, size):
            raise InputError(f"{name} doesn't take {size}×{size} images. Change it, or `size`.")
        network, revision = loaded.module, loaded.revision
        scale, origin = encoder.scale, encoder.origin

    def prepare(picture: Image.Image) -> torch.Tensor:
        return scale_pixels(np.array(picture.resize((size, size)))[None])[0] * scale + origin

    return fs.load_model(network, processor=prepare), revision


def _stand_in(architecture: str, scale: float, device: torch.device) -> torch.nn.Module:
    data = images(None, name=SYNTHETIC, train=600, test=1)
    size = data.train.inputs.shape[1]
    network = reference_model(architecture, parameters=10_000, size=size, classes=data.classes)
    examples = scale * scale_pixels(data.train.inputs), torch.tensor(data.train.labels)
    Training(network.to(device), examples, batch_size=32, learning_rate=3e-3).until(steps=60)
    return network


def share_of_photos(
    folder: Path | None, *, names: tuple[str, ...], limit: int, size: int, share: int, shares: int
) -> Split:
    """A source: one share of a fixed sample of the photographs, cropped."""
    every = []
    for name in names:
        pictures, labels = _labelled_photos(folder, name, limit)
        if labels is None or np.asarray(labels).dtype.kind not in "iu":
            raise InputError(
                f"The images in {name} have no class numbers, so accuracy can't be stated. Put a "
                "labels.csv beside them, with the columns file and label."
            )
        every += [(name, pictures, row, label) for row, label in enumerate(labels)]
    chosen = [every[at] for at in sample_rows(len(every), limit, seed=0)[share::shares]]
    if len(chosen) < 2:
        raise InputError(f"{shares} shares need {2 * shares} images. Give more, or fewer shares.")
    pixels = np.stack([_cropped(pictures[row], size, name) for name, pictures, row, _ in chosen])
    return Split(pixels, np.array([label for *_, label in chosen], dtype=np.int64))


@quiet()
def measure(
    context: Context, *, model: Pretrained, probes: tuple[Probe, ...], patch: int, seed: int
) -> dict[str, Any]:
    """Each photograph's flip rate under each probe, without bias."""
    photos: Split = context.needs["photos"]
    count, size = photos.inputs.shape[:2]
    loaded, revision = uncropped(model.name, size, context.device)
    tokens = RepeatedPatches(probes, patch, size // patch)
    m = fs.measure(
        loaded,
        photos.inputs,
        ProbeByPosition(tokens),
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
    shape, cell = (len(probes), count), position // tokens.each * count + example
    cells = tokens.where.reshape(len(probes), -1).sum(axis=1)
    shares = np.bincount(cell, weight, minlength=np.prod(shape)).reshape(shape)
    return {
        # A flip's weight is its part in the mean over all photographs and all the probes' cells.
        "rates": shares * count * cells.sum() / cells[:, None],
        "flips": np.bincount(position // tokens.each, minlength=len(probes)),
        "accuracy": m.accuracy,
        "passes": m.passes,
        "revision": revision,
    }


def trials(config: Config) -> Iterator[Trial]:
    chosen = config.model_dump(include={"limit", "size", "shares"}) | {"names": config.photos}
    for model in config.models:
        for share in range(config.shares):
            needs = {"photos": Source(share_of_photos, chosen | {"share": share})}
            settings = {"model": model, "probes": config.probes, "patch": config.patch}
            yield Trial(measure, settings | {"seed": config.seed + share}, needs=needs)
