"""The volume of each function and its twins, and training on them, under each kind of positions."""

from collections.abc import Iterator
from typing import Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from flipscope.studies.spec import Settings, Trial

from ..shared.architectures import needs_of
from ..shared.boolean import Design, Lengths, Lockstep, Negated, by_length, train, truth_table
from ..shared.volumes import MARGIN, Repeats, measure_volume

MLP = "MLP"


class Config(Settings):
    positions: tuple[tuple[Literal["sinusoidal", "learned"], PositiveFloat], ...] = Field(
        (("sinusoidal", 1.0), ("sinusoidal", 0.3), ("learned", 1.0), ("learned", 3.0)),
        min_length=1,
        description="Each kind and scale. The checks of the sampler use the first.",
    )
    twins: dict[Literal["majority", "band"], tuple[Negated, ...]] = Field(
        {"majority": ("half", "alternate", "random"), "band": ("half",)},
        description="The bits to negate in each function.",
    )
    prior: Design = Field(Design(heads=4, eps=0, scale=2), description="For the volumes.")
    bits: int = Field(5, ge=3, le=7, description="For the volumes.")
    sweeps: PositiveInt = Field(4, description="PARITY gets twice as many.")
    repeats: Repeats = 4
    recipe: Design = Field(Design(), description="For training.")
    lengths: Lengths = Field((15, 31, 63), description="Tried while any seed learns.")
    steps: PositiveInt = 1000
    seeds: PositiveInt = 6
    lockstep: Lockstep = Lockstep(first_seed=300, check_every=10)

    @field_validator("twins")
    @classmethod
    def _has_majority(cls, twins: dict[str, Any]) -> dict[str, Any]:
        if "half" not in twins.get("majority", ()):
            raise ValueError('the checks need majority, with "half" negated')
        return twins

    def cases(self) -> list[tuple[str, str]]:
        """Each function and each of its twins, as a family and the bits negated."""
        return [(family, twin) for family, own in self.twins.items() for twin in ("none", *own)]

    def models(self) -> dict[str, dict[str, Any]]:
        return {
            f"{kind} × {scale:g}": {"positions": kind, "position_scale": scale}
            for kind, scale in self.positions
        }


PRESETS = {
    "quick": Config(
        positions=(("sinusoidal", 1.0),),
        twins={"majority": ("half",)},
        prior=Design(width=12, layers=1, eps=0, scale=2),
        bits=3,
        sweeps=1,
        repeats=2,
        lengths=(11,),
        steps=200,
        seeds=2,
    ),
    "full": Config(),
    "paper": Config(sweeps=16, repeats=16, steps=50_000, seeds=32, recipe=Design(width=128)),
}


def trials(config: Config) -> Iterator[Trial]:
    cases, models, seed = config.cases(), config.models(), config.lockstep.first_seed

    def volume(model: str, family: str, negated: Any, score: str = "chance") -> Trial:
        settings = {"table": truth_table(family, config.bits, negated), "margin": MARGIN}
        effort = {"score": score, "particles": 200, "sweeps": 1, "repeats": config.repeats}
        if score == "chance":
            effort |= {"particles": 32, "sweeps": config.sweeps * (1 + (family == "parity"))}
        prior = config.prior.model_copy(update=models.get(model))
        return Trial(
            measure_volume,
            settings | effort | {"model": prior, "seed": seed},
            needs=needs_of("mlp", prior.init, prior.scale) if model == MLP else {},
            labels={"name": model, "family": family, "negated": negated},
        )

    for model in models:
        yield from (volume(model, *case) for case in (("parity", "none"), *cases))
    first = next(iter(models))
    yield volume(first, "majority", "all")
    yield from (volume(first, "majority", twin, "errors") for twin in ("none", "half"))
    yield from (volume(MLP, *case, "separation") for case in cases)

    for model in (*models, MLP):
        shared = {name: dict(config)[name] for name in ("seeds", "steps", "lockstep")}
        shared["recipe"] = config.recipe.model_copy(update=models.get(model))
        for family, negated in cases:
            settings = shared | {"family": family, "negated": negated}
            arch = "mlp" if model == MLP else None
            yield from by_length(train, config.lengths, settings, {"name": model}, arch)
