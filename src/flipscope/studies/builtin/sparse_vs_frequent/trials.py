"""Training one attention layer, and seeing which rule it follows."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import flipscope as fs
from flipscope.core import derive_seed, generator
from flipscope.data import SparseFrequent
from flipscope.models import OneHotAttention, one_hot_logits
from flipscope.runtime import seeded
from flipscope.studies.spec import Context, Trial, stored_as

from ..shared.running import pinned_measure, quiet
from .config import Config, Recipe
from .tasks import drawn_tasks


@stored_as("sparse_vs_frequent.train")
@quiet()
def train(
    context: Context,
    *,
    seed: int,
    task: SparseFrequent,
    optimizer: tuple[str, float],
    recipe: Recipe,
) -> dict[str, Any]:
    def sample(name: str, count: int) -> list[Tensor]:
        arrays = task.sample(count, generator(seed, name), shifted=name == "shifted")
        return [torch.from_numpy(array).to(context.device) for array in arrays]

    with seeded(derive_seed(seed, "sparse-vs-frequent")):
        model = OneHotAttention(task.length, task.vocabulary, recipe.width, recipe.scale)
    model.to(context.device)
    descent = getattr(torch.optim, optimizer[0])(model.parameters(), lr=optimizer[1])
    inputs, labels = sample("train", recipe.train_size)
    batches = generator(seed, "batches")
    for step in range(recipe.steps):
        context.progress(step, recipe.steps)
        rows = torch.from_numpy(batches.integers(len(inputs), size=recipe.batch_size))
        logits = one_hot_logits(model, inputs[rows])
        descent.zero_grad()
        functional.binary_cross_entropy_with_logits(logits, labels[rows].float()).backward()
        descent.step()

    model.requires_grad_(False)
    values: dict[str, Any] = {}
    for name in ("test", "shifted"):
        x, y = sample(name, recipe.test_size)
        values[name] = int(((one_hot_logits(model, x) > 0) == y).sum()) / len(y)
    probe = inputs[: recipe.probe_size]
    values["sensitivity"] = pinned_measure(
        lambda x: one_hot_logits(model, x)[:, None],
        probe,
        fs.Resample(task.vocabulary),
        decision=fs.Threshold(0.0),  # Small logits can pass for probabilities.
        draws=1,
        seed=seed,
        batch_size=1024,
    ).sensitivity
    return values | _inspect(model, task, probe)


def _inspect(model: OneHotAttention, task: SparseFrequent, inputs: Tensor) -> dict[str, Tensor]:
    """Each type of symbol's attention, and the mean cosine of U W_Vᵀ's rows with its votes."""
    votes = {name: torch.from_numpy(v).to(model.value) for name, v in task.votes().items()}
    votes["irrelevant"] = 1 - sum(v.abs() for v in votes.values())  # type: ignore[assignment]
    received = model.attention(inputs).mean(dim=1)  # [input, key], averaged over queries.
    worth = model.readout @ model.value.T
    found = {}
    for name, vector in votes.items():
        found[f"attention {name}"] = (received * vector.abs()[inputs]).sum(dim=1).mean()
        found[f"alignment {name}"] = functional.cosine_similarity(worth, vector[None]).mean()
    return found


def trials(config: Config) -> Iterator[Trial]:
    recipe = Recipe(**config.model_dump(include=set(Recipe.model_fields)))
    seeds = range(config.first_seed, config.first_seed + config.seeds)
    parts = {
        "fixed": [(seed, counts) for counts in config.tasks for seed in seeds],
        "drawn": drawn_tasks(config),
    }
    for optimizer in config.optimizers:
        for part, runs in parts.items():
            for seed, counts in runs:
                settings = {"task": config.task(counts), "optimizer": optimizer, "recipe": recipe}
                yield Trial(train, {"seed": seed, **settings}, labels={"part": part})
