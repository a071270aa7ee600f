"""Probing the trained models, and training the smaller model that the volumes are of."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

import flipscope as fs
from flipscope.boolean import Family, cube
from flipscope.core import derive_seed
from flipscope.studies.spec import Context, Trial, stored_as
from flipscope.training import Training, sharpness

from ..shared.boolean_lockstep import trials_by_length
from ..shared.boolean_training import recogniser, trained, untrained
from ..shared.running import pinned_measure, quiet
from ..volume import trials as volume
from ..volume.config import Model
from .config import Config, Matched

_LOGIT = fs.Threshold(0.0)  # Stated, since a nearly constant logit can pass for a probability.
_FEWEST_STRINGS = 32
_SHARPNESS_STRINGS = 128


@stored_as("learnability.probe")
@quiet()
def probe(context: Context, *, passes: int, radius: float) -> dict[str, Any]:
    """Each seed's model before and after training, and its target, on the same uniform strings."""
    training = context.needs["rung"]  # A need's name is part of stored keys.
    bits, family = training["bits"], Family(training["family"], training["bits"])
    runs = []
    for index, run in enumerate(training.values["runs"]):
        seed = run.get("seed", index)
        generator = torch.Generator().manual_seed(derive_seed(seed, "probe"))
        count = max(_FEWEST_STRINGS, passes // (bits + 1))
        strings = torch.randint(2, (count, bits), generator=generator)
        models = {
            "before": untrained(training["recipe"], bits, seed),
            "after": trained(training, index),
        }
        found = {
            when: _geometry(model.to(context.device), strings, radius, seed)
            for when, model in models.items()
        }
        target = _profile(lambda x: torch.from_numpy(2.0 * family(x.numpy()) - 1), strings)
        runs.append({**run, **found, "target": target})
    return {"runs": runs}


def _profile(model: Any, strings: Tensor) -> dict[str, Any]:
    measured = pinned_measure(
        model, strings, fs.Flip(), decision=_LOGIT, draws=1, batch_size=128, record_flips=False
    )
    return {"profile": measured.profile, "sensitivity": measured.sensitivity}


@torch.no_grad()
def _geometry(model: Any, strings: Tensor, radius: float, seed: int) -> dict[str, Any]:
    few = strings[:_SHARPNESS_STRINGS].to(model.readout.weight.device)
    change = sharpness(model, few, radius=radius, decision=_LOGIT, seed=seed).squared_change.mean
    return {
        **_profile(model, strings),
        # Longer training grows the logits, and with them any absolute change.
        "sharpness": change / model(few).square().mean().item(),
        "blowup": model.blowup(few).total.mean().item(),
    }


@stored_as("learnability.descend")
def train_from_prior(
    context: Context,
    *,
    family: str,
    bits: int,
    model: Model,
    margin: float,
    matched: Matched,
) -> dict[str, Any]:
    """The steps from a draw of the volume's prior into the set whose volume it is, for each seed.

    That prior has zero biases and unit gains, so they stay so. Training sees the whole cube, and
    stops when every string is right. `None` is a run that didn't get there.
    """
    strings = torch.from_numpy(cube(bits))
    labels = torch.from_numpy(Family(family, bits)(strings.numpy())).long()
    steps = []
    for seed in range(matched.seeds):
        context.progress(seed, matched.seeds)
        start = recogniser(seed=derive_seed(seed, "matched", bits), **model.model_dump())
        for parameter in start.parameters():
            parameter.requires_grad_(parameter.ndim > 1)
        run = Training(
            start.to(context.device),
            (strings, labels),
            batch_size=None,
            learning_rate=matched.learning_rate,
            correct=lambda logits, labels: logits * (2 * labels - 1) > margin,
            check_every=5,
            check_size=len(strings),
            precision="float32",
        )
        reached = run.until(accuracy=1.0, steps=matched.steps) == "accuracy"
        steps.append(run.step if reached else None)
    return {"steps": steps}


def trials(config: Config) -> Iterator[Trial]:
    settings = {"seeds": config.seeds, "recipe": config.recipe, "steps": config.steps}
    for family in dict.fromkeys(config.families):
        for training in trials_by_length(
            config.lengths, {}, config.lockstep, family=family, method="plain", **settings
        ):
            yield Trial(
                probe, {"passes": config.passes, "radius": config.radius}, needs={"rung": training}
            )
    for estimate in volume.trials(config.volumes) if config.volumes else ():
        yield estimate
        case = {name: estimate.settings[name] for name in ("family", "bits", "model", "margin")}
        yield Trial(train_from_prior, {**case, "matched": config.matched})
