"""Training with each remedy at growing lengths, and testing FIRST beyond them."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, get_args

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from flipscope.boolean import Family
from flipscope.core import derive_seed
from flipscope.studies.spec import Context, Settings, Trial

from ..shared.architectures import OtherArch
from ..shared.boolean import (
    ACCURACY_STRINGS,
    PAPER_RECIPE,
    BooleanRecipe,
    Lengths,
    Lockstep,
    SplitCube,
    by_length,
    gave_up,
    learn,
)
from ..shared.running import flops_of_one_step, unpack
from .scratchpad import PaddedCube, ScratchpadModel

BASELINE, CONTROL = "baseline", "causal, no pad"
Remedy = Literal["scale", "eps", "log-length", "curriculum", "scratchpad"]
Method = Literal["plain", "curriculum", "causal", "scratchpad"]
"""The first two train the recogniser; the others the causal model, without and with its pad."""


class Target(Settings):
    """The runs on one function."""

    lengths: Lengths = Field(description="The bits to try, while any seed learns or memorises.")
    steps: PositiveInt = Field(description="The budget at each length, in the baseline's steps.")
    remedies: tuple[Remedy, ...] = Field(
        get_args(Remedy), min_length=1, description="Those to try, each beside its control."
    )
    seeds: PositiveInt | None = Field(None, description="In place of the study's.")
    lockstep: Lockstep = Lockstep()


_ON_SPARSE_PARITY: tuple[Remedy, ...] = ("scale", "eps", "curriculum")
_ON_FIRST: tuple[Remedy, ...] = ("scale", "log-length")


# The budgets for sparse parity and FIRST are the least, in hundreds and in tens, at which two
# thirds of six pilot seeds of the baseline learnt. None of them learnt PARITY at 6 bits in 1,000
# steps, so only the scratchpad is tried on it.
class Config(Settings):
    seeds: PositiveInt = Field(14, description="Training runs for each remedy and length.")
    recipe: BooleanRecipe = Field(BooleanRecipe(), description="The baseline.")
    arch: OtherArch = None
    scales: tuple[PositiveFloat, ...] = Field(
        (0.3, 3.0), description="Factors on the baseline's initialisation scale."
    )
    parity: Target = Target(
        lengths=(8,),
        steps=800,
        remedies=("scratchpad",),
        lockstep=Lockstep(first_seed=200, check_every=10),
    )
    sparse_parity: Target | None = Target(
        lengths=(6,),
        steps=500,
        remedies=_ON_SPARSE_PARITY,
        seeds=32,
        lockstep=Lockstep(first_seed=200),
    )
    first: Target = Target(
        lengths=(32,),
        steps=50,
        remedies=_ON_FIRST,
        seeds=24,
        lockstep=Lockstep(first_seed=200, check_every=5),
    )
    longer: Lengths = Field((64, 128), description="Where FIRST's shortest models are tested.")

    def targets(self) -> dict[str, Target]:
        named = {"sparse-parity": self.sparse_parity, "parity": self.parity, "first": self.first}
        return {family: target for family, target in named.items() if target}


PRESETS = {
    "quick": Config(
        seeds=2,
        scales=(3.0,),
        parity=Target(lengths=(8,), steps=400, remedies=("scratchpad",)),
        sparse_parity=Target(lengths=(6,), steps=200, remedies=_ON_SPARSE_PARITY),
        first=Target(lengths=(8,), steps=50, remedies=_ON_FIRST, lockstep=Lockstep(check_every=5)),
        longer=(16, 32),
    ),
    "full": Config(),
    "paper": Config(
        seeds=32,
        recipe=PAPER_RECIPE,
        scales=(0.1, 0.3, 3.0, 10.0),
        parity=Target(lengths=(6, 8, 12, 16, 20, 24, 32, 48, 64, 128, 256), steps=50_000),
        sparse_parity=None,
        first=Target(lengths=(16, 64, 256, 512, 1024), steps=5000),
        longer=(64, 256, 512, 1024),
    ),
}


def scale_arm(factor: float) -> str:
    return f"scale × {factor:g}"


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
    if config.arch:  # The other remedies change a transformer's insides.
        remedies = [remedy for remedy in remedies if remedy in ("scale", "curriculum")]
    baseline = {BASELINE: changed()} if set(remedies) != {"scratchpad"} else {}
    return baseline | {arm: how for remedy in remedies for arm, how in by_remedy[remedy].items()}


def _untrained(
    recipe: BooleanRecipe, method: Method, bits: int, seed: int, arch: Any = None
) -> nn.Module:
    if method in ("plain", "curriculum"):
        return recipe.untrained(bits, seed, arch)
    sizes = recipe.model_dump(include={"width", "layers", "heads"})
    return ScratchpadModel(bits=bits, seed=derive_seed(seed, "model", bits), **sizes)


def flops_of_a_step(recipe: BooleanRecipe, method: Method, bits: int) -> int:
    strings = torch.zeros(recipe.batch_size, bits, dtype=torch.long)

    def batch(generator: torch.Generator, step: int) -> tuple[Any, Tensor]:
        if method == "scratchpad":
            return {"strings": strings, "pad": strings}, strings
        return strings, strings[:, 0]

    return flops_of_one_step(_untrained(recipe, method, bits, 0), batch)


def train(
    context: Context,
    *,
    family: str,
    bits: int,
    seeds: int,
    recipe: BooleanRecipe,
    method: Method,
    steps: int,
    lockstep: Lockstep,
) -> dict[str, Any]:
    """Each seed's run at one length, in the FLOPs that the recogniser spends on `steps`."""
    if gave_up(context):
        return {"runs": []}
    if method in ("causal", "scratchpad"):
        budget = steps * flops_of_a_step(recipe, "plain", bits)
        steps = max(1, min(steps, budget // flops_of_a_step(recipe, method, bits)))
    arch = context.needs.get("arch")
    models = {seed: _untrained(recipe, method, bits, seed, arch) for seed in lockstep.seeds(seeds)}
    cubes = {
        seed: PaddedCube(family, bits, seed)
        if method == "scratchpad"
        else SplitCube(Family(family, bits), bits, seed)
        for seed in models
    }
    ramp = steps // 2 if method == "curriculum" else 0
    schedule = recipe.schedule(bits, steps, lockstep.check_every, ramp, arch)
    return {"runs": learn(context, models, cubes, schedule), "steps_allowed": steps}


def extrapolate(context: Context, *, lengths: tuple[int, ...]) -> dict[str, Any]:
    """Each seed's accuracy on longer strings, which is what log-length attention was made for."""
    training = context.needs["training"]
    found: dict[int, list[float]] = {bits: [] for bits in lengths}
    for index, (seed, weights) in enumerate(unpack(training.artifact("weights")).items()):
        model = training["recipe"].untrained(training["bits"], seed).to(context.device)
        model.load_state_dict(weights)
        generator = torch.Generator().manual_seed(derive_seed(index, "extrapolate"))
        for bits in lengths:
            cube = SplitCube(Family(training["family"], bits), bits, index)
            strings = cube.draw(generator, ACCURACY_STRINGS, held_out=True)
            found[bits].append(cube.accuracy(model, strings))
    return {"accuracy": found}


def trials(config: Config) -> Iterator[Trial]:
    for family, target in config.targets().items():
        shared: dict[str, Any] = {"family": family, "seeds": target.seeds or config.seeds}
        shared |= {"steps": target.steps, "lockstep": target.lockstep}
        for arm, (recipe, method) in arms(config, target.remedies).items():
            settings = shared | {"recipe": recipe, "method": method}
            trainings = by_length(train, target.lengths, settings, {"arm": arm}, config.arch)
            yield from trainings
            if family == "first" and arm in (BASELINE, "log-length") and not config.arch:
                needs = {"training": trainings[0]}
                yield Trial(extrapolate, {"lengths": config.longer}, needs=needs)
