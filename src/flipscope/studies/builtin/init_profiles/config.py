"""The initialisations, sizes and lengths."""

from pydantic import Field, PositiveFloat, PositiveInt

from flipscope.studies.spec import Settings


class Scheme(Settings):
    init: str
    scale: PositiveFloat = 1.0

    @property
    def name(self) -> str:
        return self.init if self.xavier else f"{self.init} {self.scale:g}"

    @property
    def xavier(self) -> bool:
        """Whether the weights have Xavier's usual size, at which attention is soft."""
        return self.init.startswith("xavier") and self.scale == 1


class Influence(Settings):
    """How far the most influential bit of a long string moves the logit."""

    bits: tuple[PositiveInt, ...] = Field(min_length=2, description="The lengths.")
    models: int = Field(ge=2, description="Models for each scheme; each gets a string a length.")
    heads: PositiveInt = Field(1, description="Each holds a table of N² scores.")
    exact_bits: PositiveInt = Field(
        256, description="With one layer, or up to here, every flip is tried."
    )
    candidates: PositiveInt = Field(3, description="Otherwise, the flips that the gradient picks.")


class Config(Settings):
    schemes: tuple[Scheme, ...] = Field(
        (
            Scheme(init="uniform", scale=10),
            Scheme(init="gaussian", scale=10),
            Scheme(init="xavier-uniform"),
            Scheme(init="xavier-gaussian"),
        ),
        min_length=1,
        description="The initialisations.",
    )
    width: PositiveInt = Field(32, description="Of every architecture.")
    heads: PositiveInt = Field(4, description="Of the transformers.")
    layers: PositiveInt = Field(2, description="The depth at which architectures are compared.")
    eps: PositiveFloat = Field(1e-5, description="The positive ε, beside ε = 0.")
    bits: PositiveInt = Field(10, description="The length at which profiles are compared.")
    models: int = Field(80, ge=2, description="Models in each ensemble at that length.")
    depths: tuple[PositiveInt, ...] = Field((1, 2, 3), description="Depths at that length.")
    growth_depths: tuple[PositiveInt, ...] = Field(
        (1,), description="More depths to follow K_0 at."
    )
    exact_bits: tuple[PositiveInt, ...] = Field(
        (6, 8, 10, 12), min_length=2, description="Lengths at which K_0 is counted."
    )
    sampled_bits: tuple[PositiveInt, ...] = Field(
        (32, 128), min_length=1, description="Lengths at which K_0 is sampled."
    )
    growth_models: int = Field(24, ge=2, description="Models at each of those lengths.")
    strings: PositiveInt = Field(16, description="Strings sampled for each model.")
    logit_bits: tuple[PositiveInt, ...] = Field(
        (16, 32, 64, 128),
        description="Lengths for one bit's effect on the logit, with the ensembles' own heads.",
    )
    logit_models: int = Field(16, ge=2, description="Models for that; each gets 4 strings.")
    influence: Influence | None = Field(None, description="That effect, on much longer strings.")
    imbalance: float | None = Field(
        None,
        ge=0,
        lt=0.5,
        description="Match the architectures on balance: follow all three under every scheme, and "
        "leave out models whose share of ones, after the median cut, is further than this from "
        "1/2.",
    )
    seed: int = Field(0, description="Fixes every random draw.")


PRESETS = {
    "quick": Config(
        schemes=(Scheme(init="gaussian", scale=10), Scheme(init="xavier-gaussian")),
        width=16,
        bits=6,
        models=30,
        depths=(2,),
        growth_depths=(),
        exact_bits=(4, 8),
        sampled_bits=(24,),
        growth_models=10,
        logit_bits=(),
        influence=Influence(bits=(8, 32, 128), models=8, exact_bits=32),
        imbalance=0.1,
    ),
    "full": Config(
        bits=12,
        models=40,
        depths=(2,),
        growth_depths=(),
        exact_bits=(6, 8, 12),
        growth_models=16,
        strings=6,
        logit_bits=(),
        influence=Influence(bits=(16, 64, 256, 1024, 4096), models=20),
        imbalance=0.1,
        seed=100,
    ),
    "paper": Config(
        width=64,
        bits=12,
        models=5000,
        depths=(1, 2, 3, 4),
        growth_depths=(1, 3, 4),
        exact_bits=(6, 8, 10, 12, 14, 16, 18),
        sampled_bits=(32, 64, 128, 256),
        growth_models=500,
        strings=64,
        logit_bits=(),
        influence=Influence(bits=(16, 64, 256, 1024, 4096), models=200, heads=4, exact_bits=4096),
        imbalance=0.1,
    ),
}
