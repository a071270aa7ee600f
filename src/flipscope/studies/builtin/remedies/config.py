"""The baseline, the remedies and their budgets."""

from collections.abc import Sequence
from typing import Any, Literal, get_args

from pydantic import Field, PositiveFloat, PositiveInt

from flipscope.studies.spec import Settings

from ..shared.boolean_lockstep import Lockstep
from ..shared.boolean_training import BooleanRecipe, Lengths, Method

BASELINE, CONTROL = "baseline", "causal, no pad"
Remedy = Literal["scale", "eps", "log-length", "curriculum", "scratchpad"]


class Target(Settings):
    lengths: Lengths = Field(description="The bits to try, while any seed learns or memorises.")
    steps: PositiveInt = Field(description="The budget at each length, in the baseline's steps.")
    remedies: tuple[Remedy, ...] = Field(
        get_args(Remedy), min_length=1, description="Those to try, each beside its control."
    )
    seeds: PositiveInt | None = Field(None, description="In place of the study's.")
    lockstep: Lockstep | None = Field(
        None, description="Trains the seeds together: for small models."
    )


class Config(Settings):
    seeds: PositiveInt = Field(3, description="Training runs for each remedy and length.")
    recipe: BooleanRecipe = Field(
        BooleanRecipe(), description="The baseline. A remedy changes one thing in it."
    )
    scales: tuple[PositiveFloat, ...] = Field(
        (0.3, 3.0), description="Factors on the baseline's initialisation scale."
    )
    parity: Target = Field(
        Target(lengths=(6, 8, 10, 12, 16, 24, 32, 48, 64), steps=1500), description="PARITY."
    )
    sparse_parity: Target | None = Field(None, description="The parity of the first three bits.")
    first: Target = Field(Target(lengths=(16, 32, 64, 128, 256), steps=100), description="FIRST.")
    longer: Lengths | None = Field(
        None, description="Where FIRST's shortest models are tested; by default, at its lengths."
    )


def targets(config: Config) -> dict[str, Target]:
    named = {"sparse-parity": config.sparse_parity, "parity": config.parity, "first": config.first}
    return {family: target for family, target in named.items() if target}


def scale_arm(factor: float) -> str:
    return f"scale × {factor:g}"


def control_of(arm: str) -> str:
    return CONTROL if arm == "scratchpad" else BASELINE


def arms(
    config: Config, remedies: Sequence[Remedy] = get_args(Remedy)
) -> dict[str, tuple[BooleanRecipe, Method]]:
    """The remedies' arms, each after its control."""

    def changed(**changes: Any) -> tuple[BooleanRecipe, Method]:
        return config.recipe.model_copy(update=changes), "plain"

    by_remedy: dict[Remedy, dict[str, tuple[BooleanRecipe, Method]]] = {
        "scale": {scale_arm(f): changed(scale=config.recipe.scale * f) for f in config.scales},
        "eps": {"ε = 0": changed(eps=0.0)},
        "log-length": {"log-length": changed(attention="log-length")},
        "curriculum": {"curriculum": (config.recipe, "curriculum")},
        "scratchpad": {
            CONTROL: (config.recipe, "causal"),
            "scratchpad": (config.recipe, "scratchpad"),
        },
    }
    baseline = {BASELINE: changed()} if set(remedies) != {"scratchpad"} else {}
    return baseline | {arm: how for remedy in remedies for arm, how in by_remedy[remedy].items()}


_ON_SPARSE_PARITY: tuple[Remedy, ...] = ("scale", "eps", "curriculum")
_ON_FIRST: tuple[Remedy, ...] = ("scale", "log-length")

PRESETS = {
    "quick": Config(
        seeds=2,
        recipe=BooleanRecipe(width=24, learning_rate=3e-3),
        scales=(3.0,),
        parity=Target(lengths=(8,), steps=400, remedies=("scratchpad",), lockstep=Lockstep()),
        sparse_parity=Target(
            lengths=(6,), steps=200, remedies=_ON_SPARSE_PARITY, lockstep=Lockstep()
        ),
        first=Target(lengths=(8,), steps=50, remedies=_ON_FIRST, lockstep=Lockstep(check_every=5)),
        longer=(16, 32),
    ),
    # The budgets for sparse parity and FIRST are the least, in hundreds and in tens, at which two
    # thirds of six pilot seeds of the baseline learnt. None of them learnt PARITY at 6 bits in
    # 1,000 steps, so only the scratchpad is tried on it.
    "full": Config(
        seeds=14,
        recipe=BooleanRecipe(width=24, learning_rate=3e-3),
        parity=Target(
            lengths=(8,),
            steps=800,
            remedies=("scratchpad",),
            lockstep=Lockstep(first_seed=200, check_every=10),
        ),
        sparse_parity=Target(
            lengths=(6,),
            steps=500,
            remedies=_ON_SPARSE_PARITY,
            seeds=32,
            lockstep=Lockstep(first_seed=200),
        ),
        first=Target(
            lengths=(32,),
            steps=50,
            remedies=_ON_FIRST,
            seeds=24,
            lockstep=Lockstep(first_seed=200, check_every=5),
        ),
        longer=(64, 128),
    ),
    "paper": Config(
        seeds=32,
        recipe=BooleanRecipe(width=128, heads=4, batch_size=256, learning_rate=3e-4),
        scales=(0.1, 0.3, 3.0, 10.0),
        parity=Target(lengths=(6, 8, 12, 16, 20, 24, 32, 48, 64, 128, 256), steps=50_000),
        first=Target(lengths=(16, 64, 256, 512, 1024), steps=5000),
    ),
}
