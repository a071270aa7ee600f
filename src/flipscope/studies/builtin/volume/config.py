"""The model, the functions and their lengths."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from flipscope.studies.spec import Settings


class Model(Settings):
    width: PositiveInt = 8
    layers: PositiveInt = 2
    heads: PositiveInt = 2
    eps: NonNegativeFloat = 0.0
    positions: str = "sinusoidal"
    init: str = "gaussian"
    scale: PositiveFloat = 1.0

    def described(self) -> str:
        return (
            f"a post-norm transformer of width {self.width} and depth {self.layers}, with "
            f"{self.heads} heads, {self.positions} positions and ε = {self.eps:g}, drawn from "
            f"{self.init} weights at scale {self.scale:g}"
        )


COVERED = Model(width=24, heads=4, init="xavier-gaussian", scale=2.0)
"""Köver et al.'s bound on K_0 needs a width above 10 × layers + 1, and ε = 0."""
MARGIN = 0.01

Repeats = Annotated[int, Field(ge=2, multiple_of=2)]


class Sampling(Settings):
    particles: int = Field(32, ge=20, description="Models in a run by the score `chance`.")
    splitting_particles: int = Field(200, ge=20, description="Models in a run by `errors`.")
    repeats: Repeats = Field(6, description="Independent runs behind each estimate.")
    sweeps: PositiveInt = Field(
        4, description="For `chance`. PARITY and random functions get twice as many beyond 4 bits."
    )


class Prior(Settings):
    init: str = Field("gaussian", description="Another initialisation of the same model.")
    scale: PositiveFloat = Field(1.0, description="Its scale.")
    lengths: tuple[PositiveInt, ...] = Field((3, 5), description="For FIRST and MAJORITY.")


class Config(Settings):
    model: Model = Field(Model(), description="The transformer and its initialisation.")
    margin: NonNegativeFloat = Field(0.0, description="How far past zero every logit must be.")
    lengths: dict[str, tuple[PositiveInt, ...]] = Field(
        {
            "constant": (3, 5, 7, 9),
            "first": (3, 5, 7, 9),
            "majority": (3, 5, 7, 9),
            "parity": (2, 3, 4, 5),
            "sparse-majority": (5, 7),
            "sparse-parity": (5, 7),
        },
        description="The bits at which each family is measured. Sparse ones use the first three. "
        "With `sampling`, each entry of `random` is another balanced function.",
    )
    checks: dict[str, PositiveInt] = Field(
        {"majority": 5, "parity": 3}, description="Where to measure again with the other score."
    )
    effort: PositiveFloat = Field(
        1.0, description="Multiplies the particles: 1,000 to 5 bits, 500 to 7, and 250 beyond."
    )
    sweeps: PositiveInt = Field(1, description="Moves for each halving of the volume.")
    repeats: int = Field(8, ge=2, description="Independent runs behind each estimate.")
    seed: int = Field(0, description="Fixes every random draw.")
    sampling: Sampling | None = Field(
        None,
        description="Use the score `chance` wherever the MLP has a unit for each string. This "
        "takes the place of effort, sweeps and repeats.",
    )
    other_priors: tuple[Prior, ...] = Field(
        (), description="Where to compare MAJORITY and FIRST again."
    )


PRESETS = {
    "quick": Config(
        model=Model(width=12, layers=1, heads=4, init="xavier-gaussian", scale=2.0),
        margin=MARGIN,
        lengths={"first": (1, 3), "majority": (1, 3), "parity": (2, 3), "random": (3,)},
        checks={"majority": 3},
        sampling=Sampling(sweeps=2, repeats=4),
        other_priors=(Prior(lengths=(3,)),),
    ),
    "full": Config(
        model=COVERED,
        margin=MARGIN,
        lengths={
            "first": (3, 5, 7),
            "majority": (3, 5, 7),
            "parity": (3, 4, 5, 6),
            "random": (3, 3, 3, 4, 4, 4, 5),
        },
        checks={"first": 5, "majority": 5},
        sampling=Sampling(),
        other_priors=(Prior(init="xavier-gaussian"), Prior()),
    ),
    "paper": Config(
        model=COVERED,
        margin=MARGIN,
        lengths={
            **dict.fromkeys(("constant", "first", "majority"), (3, 5, 7, 9, 11)),
            "parity": (3, 4, 5, 6),
            "random": tuple(bits for bits in (3, 4, 5, 6) for _ in range(10)),
        },
        checks={"first": 5, "majority": 5, "parity": 3},
        sampling=Sampling(particles=200, splitting_particles=1000, repeats=16, sweeps=20),
        other_priors=tuple(
            Prior(init=init, lengths=(3, 5, 7, 9)) for init in ("xavier-gaussian", "gaussian")
        ),
    ),
}
