"""Measuring each model on each share of the photographs, under all the probes at once."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pydantic
from pydantic import Field, PositiveFloat, PositiveInt

import flipscope as fs
from flipscope.core import InputError
from flipscope.studies.spec import Context, Settings, Source, Trial

from ..shared.data import SYNTHETIC, Split
from ..shared.photos import share_of_photos, uncropped
from ..shared.running import quiet
from .mixture import Probe, ProbeByPosition, RepeatedPatches

_ERROR = 0.01
"""Of the mean over all probes. It is out of reach on purpose: each run spends its budget."""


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
            Pretrained(name="microsoft/resnet-50", passes=3500, shortcuts=("batching",)),
            Pretrained(name="microsoft/resnet-18", passes=3900, shortcuts=("batching",)),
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


@quiet()
def measure(
    context: Context, *, model: Pretrained, probes: tuple[Probe, ...], patch: int, seed: int
) -> dict[str, Any]:
    """Each photograph's flip rate under each probe, without bias."""
    photos: Split = context.needs["photos"]
    count, size = photos.inputs.shape[:2]
    classifier = uncropped(model.name, size, context.device)
    tokens = RepeatedPatches(probes, patch, size // patch)
    m = fs.measure(
        fs.load_model(classifier.network, processor=classifier.prepare),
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
        "revision": classifier.revision,
    }


def trials(config: Config) -> Iterator[Trial]:
    chosen = config.model_dump(include={"limit", "size", "shares"}) | {"names": config.photos}
    for model in config.models:
        for share in range(config.shares):
            needs = {"photos": Source(share_of_photos, chosen | {"share": share})}
            settings = {"model": model, "probes": config.probes, "patch": config.patch}
            yield Trial(measure, settings | {"seed": config.seed + share}, needs=needs)
