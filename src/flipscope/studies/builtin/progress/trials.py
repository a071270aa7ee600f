"""Choosing σ without seeing a jump, then training runs that are read early and timed."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

import flipscope as fs
from flipscope.core import generator
from flipscope.models import denormals_flushed
from flipscope.studies.spec import Context, Source, Trial, stored_as

from ..shared.curves import norm_and_margin
from ..shared.running import pack, pinned_measure, quiet, unpack
from .config import CALIBRATION_SEEDS, Config, Recipe
from .data import repeats, small_images
from .learners import LEARNERS, PARTS, Learner

SIGMAS = [2.0**power for power in range(-6, 4)]
SATURATING = 1000.0
"""A σ so large that nothing is left of the token. Sensitivity to it is the ceiling."""
_SAMPLE = slice(0, 512)
_HALVES = (slice(0, None, 2), slice(1, None, 2))
_BLOCK = 256


@stored_as("progress.calibrate")
@quiet()
@denormals_flushed()
def calibrate(context: Context, *, task: str, recipe: Recipe) -> dict[str, Any]:
    """The σ at which early sensitivity is nearest to half its ceiling, on seeds of its own.

    These runs stop at the early step, so the choice can't depend on when they would jump.
    """
    curves: list[list[float]] = unpack(context.resumed) if context.resumed else []
    for seed in CALIBRATION_SEEDS[len(curves) :]:
        learner = LEARNERS[task](context, recipe, seed)
        optimizer = _optimizer(learner, recipe)
        for step in range(recipe.early):
            _update(learner, optimizer, step)
        curves.append([_sensitivity(learner, recipe, s, _SAMPLE) for s in (*SIGMAS, SATURATING)])
        context.progress(len(curves), len(CALIBRATION_SEEDS))
        context.checkpoint(lambda: pack(curves))
    *curve, ceiling = np.mean(curves, axis=0)
    nearest = np.abs(np.array(curve) - ceiling / 2).argmin()
    return {"sigma": SIGMAS[nearest], "curve": curve, "ceiling": ceiling}


@stored_as("progress.train")
@quiet()
@denormals_flushed()
def train(
    context: Context, *, task: str, recipe: Recipe, seed: int, followed: bool, change: bool
) -> dict[str, Any]:
    """One run's held-out accuracy until it has jumped or, if `followed`, to the last step.

    The predictors are read at the early step and, for their `change`, at the start too.
    """
    sigma = context.needs["calibration"].values["sigma"]
    learner = LEARNERS[task](context, recipe, seed)
    optimizer = _optimizer(learner, recipe)
    first, run = 0, dict[str, Any](step=[], accuracy=[])
    if context.resumed:
        first, run, weights, moments = unpack(context.resumed)
        learner.model.load_state_dict(weights)
        optimizer.load_state_dict(moments)

    def state() -> bytes:
        return pack((step, run, learner.model.state_dict(), optimizer.state_dict()))

    for step in range(first, recipe.steps + 1):
        context.progress(step, recipe.steps)
        context.checkpoint(state)
        if step == recipe.start and change:
            run["start"] = _reading(learner, recipe, sigma)
        if step == recipe.early:
            ceiling = _sensitivity(learner, recipe, SATURATING, _SAMPLE)
            run["early"] = _reading(learner, recipe, sigma) | {"ceiling": ceiling}
        if step % recipe.every == 0 or step == recipe.steps:
            run["step"].append(step)
            run["accuracy"].append(_accuracy(learner, recipe))
            if step >= recipe.early and max(run["accuracy"]) >= recipe.jump and not followed:
                break
        _update(learner, optimizer, step)
    return run


def _optimizer(learner: Learner, recipe: Recipe) -> torch.optim.Optimizer:
    weights = learner.model.parameters()
    return torch.optim.AdamW(
        weights, recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True
    )


def _update(learner: Learner, optimizer: torch.optim.Optimizer, step: int) -> None:
    optimizer.zero_grad()
    learner.backward(step)
    optimizer.step()


def _share_right(logits: Tensor, labels: Tensor) -> float:
    return int((logits.argmax(dim=1) == labels).sum()) / len(labels)


@torch.no_grad()
def _accuracy(learner: Learner, recipe: Recipe) -> float:
    embedded, labels = learner.examples("test", slice(recipe.watched))
    return _share_right(learner.answerer()(embedded), labels)


@torch.no_grad()
def _sensitivity(learner: Learner, recipe: Recipe, sigma: float, rows: slice) -> float:
    """On those training examples. Every run and reading gets the same positions and noise."""
    embedded, _ = learner.examples("train", rows)
    # Flips gather in the examples with small margins, so a few tokens of many examples tell most.
    counted = np.zeros(embedded.shape[:2], dtype=bool)
    order = generator(0, "positions").random((len(embedded), learner.preceding)).argsort(axis=1)
    np.put_along_axis(counted, order[:, : recipe.positions], True, axis=1)
    return pinned_measure(
        learner.answerer(),
        embedded,
        fs.Gaussian(sigma),
        tokens=fs.Positions(where=torch.from_numpy(counted)),
        draws=recipe.draws,
        seed=rows.start,
        batch_size=_BLOCK,
        record_flips=False,
    ).sensitivity


@torch.no_grad()
def _reading(learner: Learner, recipe: Recipe, sigma: float) -> dict[str, Any]:
    # How well the halves agree across runs shows how much of a difference is sampling error.
    halves = [_sensitivity(learner, recipe, sigma, half) for half in _HALVES]
    reading: dict[str, Any] = {"sensitivity": sum(halves) / 2, "halves": halves}
    for part in PARTS:
        embedded, labels = learner.examples(part)
        logits = torch.cat(list(map(learner.answerer(), embedded.split(_BLOCK))))
        reading[f"{part}_loss"] = cross_entropy(logits, labels).item()
        reading[f"{part}_accuracy"] = _share_right(logits, labels)
        if part == "train":
            reading |= norm_and_margin(learner.model, logits)
    return reading


def trials(config: Config) -> Iterator[Trial]:
    text = config.text
    sentences = text.model_dump(include={"vocabulary", "shortest", "longest"})
    sources = {
        "images": Source(small_images, {"name": config.images.data, "pairs": config.images.pairs}),
        "text": Source(repeats, {"name": text.data, "scored": text.SCORED, **sentences}),
    }
    needs: dict[str, dict[str, Trial | Source]] = {}
    for task, recipe in config.tasks().items():
        data = {"data": sources[task]} if task in sources else {}
        calibration = Trial(calibrate, {"task": task, "recipe": recipe}, needs=data)
        needs[task] = {"calibration": calibration, **data}
        yield calibration
    for seed in range(max(config.seeds, config.addition_seeds)):
        for task, recipe in config.tasks().items():
            if seed >= (config.seeds if task in sources else config.addition_seeds):
                continue
            controlled = task in sources and seed < config.controls
            run = {"task": task, "recipe": recipe, "seed": seed, "followed": seed < config.followed}
            run["change"] = controlled or task == "addition"
            yield Trial(train, run, needs=needs[task], labels={"control": False})
            if controlled:
                control = {"recipe": recipe.model_copy(update={"layers": 1}), "followed": True}
                yield Trial(train, run | control, needs=needs[task], labels={"control": True})
