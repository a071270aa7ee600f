"""The models, the photographs and the changes."""

from typing import NamedTuple, Self

import pydantic
from pydantic import Field, PositiveFloat, PositiveInt

from flipscope.studies.spec import Settings

from ..shared.real_data import SYNTHETIC


class Change(NamedTuple):
    sigma: float | None
    """Of Gaussian noise, on pixels in [-1, 1]; `None` swaps in another photograph's patch."""
    on_grid: bool = True
    """Whether the patch is one of the ViT's tokens, or covers a quarter each of four."""

    def __str__(self) -> str:
        what = "swap" if self.sigma is None else f"σ = {self.sigma:.3g}"
        return what if self.on_grid else f"{what}, off the grid"


class Model(Settings):
    name: str = Field(description="A hub name, or a saved model's folder.")
    passes: int = Field(ge=100, description="The budget for each share of the photographs.")
    shortcuts: tuple[str, ...] | None = Field(None, description="By default, chosen by timing.")


_CNN = ("channels-last",)


class Config(Settings):
    transformer: Model = Model(
        name="google/vit-base-patch16-224", passes=1800, shortcuts=("first-token", "draft")
    )
    cnns: tuple[Model, ...] = Field(
        (
            Model(name="microsoft/resnet-50", passes=3500, shortcuts=_CNN),
            Model(name="microsoft/resnet-18", passes=3900, shortcuts=_CNN),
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
    def models(self) -> tuple[Model, ...]:
        return self.transformer, *self.cnns

    @property
    def changes(self) -> tuple[Change, ...]:
        on_grid = (Change(sigma) for sigma in (self.faint, self.sigma, self.loud, None))
        return *on_grid, Change(self.sigma, on_grid=False), Change(None, on_grid=False)


PRESETS = {
    "quick": Config(
        transformer=Model(name="stand-in vit", passes=2000),
        cnns=(Model(name="stand-in cnn", passes=2000),),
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
        transformer=Model(name="google/vit-large-patch16-224", passes=100_000),
        cnns=(Model(name="facebook/convnext-base-224", passes=100_000),),
        photos=("photos",),
        limit=10_000,
        shares=20,
    ),
}
