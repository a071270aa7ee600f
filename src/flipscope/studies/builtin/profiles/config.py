"""The functions, the model, and the effort spent on each function."""

from typing import Annotated

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt

from flipscope.studies.spec import Settings

from ..volume.config import COVERED, MARGIN, Model, Repeats


def _gaussian(model: Model) -> Model:
    if model.init not in ("gaussian", "xavier-gaussian"):
        raise ValueError("this study's init is gaussian or xavier-gaussian")
    return model


class Sampling(Settings):
    particles: int = Field(40, ge=20, description="Models in each run of the sampler.")
    sweeps: PositiveInt = Field(2, description="Moves for each halving of the effective models.")
    repeats: Repeats = Field(4, description="Independent runs behind each volume.")
    retries: int = Field(1, ge=0, description="Fresh tries, at twice the sweeps, if they disagree.")


class Learning(Settings):
    seeds: PositiveInt = Field(8, description="Training runs for each function.")
    steps: PositiveInt = Field(500, description="Full-batch steps before a run is given up.")
    rate: PositiveFloat = Field(3e-3, description="Adam's learning rate.")


class Config(Settings):
    bits: int = Field(4, ge=3, le=4, description="The length. All its functions are classified.")
    sets: PositiveInt | None = Field(None, description="How many matched sets; by default all.")
    each: PositiveInt = Field(1, description="The most functions for each K_0 in a set.")
    model: Annotated[Model, AfterValidator(_gaussian)] = Field(
        COVERED, description="The transformer and its initialisation."
    )
    margin: NonNegativeFloat = Field(MARGIN, description="How far past zero every logit must be.")
    sampling: Sampling = Field(Sampling(), description="The effort behind each volume.")
    learning: Learning = Field(Learning(), description="How the model is trained.")
    seed: int = Field(0, description="Fixes the functions and every random draw.")


PRESETS = {
    "quick": Config(
        sets=2,
        model=Model(width=12, heads=4, init="xavier-gaussian", scale=2.0),
        sampling=Sampling(particles=24, sweeps=1, repeats=2, retries=0),
        learning=Learning(seeds=3, steps=150, rate=1e-2),
    ),
    "full": Config(),
    "paper": Config(
        each=20,
        sampling=Sampling(particles=200, sweeps=8, repeats=8, retries=2),
        learning=Learning(seeds=64, steps=5000),
    ),
}
