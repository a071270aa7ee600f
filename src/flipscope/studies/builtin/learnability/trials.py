"""Training on each function at growing lengths, and probing the trained models."""

from collections.abc import Iterator
from typing import Any, Literal, get_args

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

import flipscope as fs
from flipscope.boolean import Family
from flipscope.core import derive_seed
from flipscope.geometry import Recogniser
from flipscope.studies.spec import Context, Settings, Trial

from ..shared.architectures import OtherArch, needs_of
from ..shared.boolean import (
    PAPER_RECIPE,
    BooleanRecipe,
    Lengths,
    Lockstep,
    by_length,
    train,
)
from ..shared.running import pinned_measure, quiet, unpack

FamilyName = Literal["parity", "sparse-parity", "first", "majority", "sparse-majority"]
_LOGIT = fs.Threshold(0.0)  # Stated, since a nearly constant logit can pass for a probability.
_FEWEST_STRINGS = 32
_SHARPNESS_STRINGS = 128


class Config(Settings):
    seeds: PositiveInt = Field(10, description="Training runs for each function and length.")
    families: tuple[FamilyName, ...] = Field(get_args(FamilyName), min_length=1)
    lengths: Lengths = Field((8, 16, 32), description="Tried while any seed learns or memorises.")
    recipe: BooleanRecipe = BooleanRecipe()
    arch: OtherArch = None
    steps: PositiveInt = Field(800, description="Steps before a run is given up.")
    lockstep: Lockstep = Lockstep(first_seed=100, check_every=10)
    passes: PositiveInt = Field(1024, description="Strings and neighbours behind each profile.")
    radius: PositiveFloat = Field(0.1, description="The length of sharpness's weight change.")


PRESETS = {
    "quick": Config(
        seeds=2,
        lengths=(6, 8),
        recipe=BooleanRecipe(width=16, learning_rate=5e-3),
        steps=100,
        lockstep=Lockstep(),
        passes=256,
    ),
    "full": Config(),
    "paper": Config(
        seeds=20,
        lengths=(6, 8, 10, 12, 16, 20, 24, 32, 48, 64, 128, 256),
        recipe=PAPER_RECIPE,
        steps=50_000,
        lockstep=Lockstep(),
        passes=2**17,
    ),
}


@quiet()
def probe(context: Context, *, passes: int, radius: float) -> dict[str, Any]:
    """Each seed's model before and after training, and its target, on the same uniform strings."""
    training = context.needs["training"]
    bits, family = training["bits"], Family(training["family"], training["bits"])
    runs = []
    for run in training.values["runs"]:
        seed = run["seed"]
        generator = torch.Generator().manual_seed(derive_seed(seed, "probe"))
        count = max(_FEWEST_STRINGS, passes // (bits + 1))
        strings = torch.randint(2, (count, bits), generator=generator)
        model = training["recipe"].untrained(bits, seed, context.needs.get("arch"))
        model.to(context.device).eval()
        before = geometry(model, strings, radius, seed)
        model.load_state_dict(unpack(training.artifact("weights"))[seed])
        after = geometry(model, strings, radius, seed)
        target = _profile(lambda x: torch.from_numpy(2.0 * family(x.numpy()) - 1), strings)
        runs.append({**run, "before": before, "after": after, "target": target})
    return {"runs": runs}


def _profile(model: Any, strings: Tensor) -> dict[str, Any]:
    measured = pinned_measure(model, strings, fs.Flip(), decision=_LOGIT, draws=1, batch_size=128)
    return {"profile": measured.profile, "sensitivity": measured.sensitivity}


@torch.no_grad()
def geometry(model: Any, strings: Tensor, radius: float, seed: int) -> dict[str, Any]:
    """A model's profile, its sharpness and, for a recogniser, its blowup."""
    few = strings[:_SHARPNESS_STRINGS].to(next(model.parameters()).device)
    change = fs.sharpness(model, few, radius=radius, decision=_LOGIT, seed=seed).squared_change.mean
    return {
        **_profile(model, strings),
        # Longer training grows the logits, and with them any absolute change.
        "sharpness": change / model(few).square().mean().item(),
        "blowup": model.blowup(few).total.mean().item() if isinstance(model, Recogniser) else None,
    }


def trials(config: Config) -> Iterator[Trial]:
    shared = {name: dict(config)[name] for name in ("seeds", "recipe", "steps", "lockstep")}
    probing = {"passes": config.passes, "radius": config.radius}
    for family in dict.fromkeys(config.families):
        for training in by_length(
            train, config.lengths, shared | {"family": family}, {}, config.arch
        ):
            yield Trial(probe, probing, needs={"training": training} | needs_of(config.arch))
