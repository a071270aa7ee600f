"""Drawing tasks, training one attention layer, and seeing which rule it follows."""

from collections.abc import Iterator
from itertools import product
from typing import Any, Literal, Self

import numpy as np
import pydantic
import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional

import flipscope as fs
from flipscope.core import InputError, derive_seed, generator
from flipscope.data import SparseFrequent
from flipscope.models import OneHotAttention
from flipscope.runtime import seeded
from flipscope.studies.spec import Context, Settings, Trial

from ..shared.running import pinned_measure, quiet

Counts = tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt]
PUBLISHED = ((3, 5, 1, 16), (1, 17, 7, 20))
RULES = ("sparse", "frequent")
TYPES = (*RULES, "irrelevant")
LEAST_GAP = 0.01
"""In a drawn task, the rules' sensitivities differ by at least this."""
_OPTIMIZERS = {"SGD": torch.optim.SGD, "Adam": torch.optim.Adam}


class Recipe(Settings):
    width: PositiveInt = Field(50, description="Columns of W_Q, W_K, W_V and U.")
    scale: PositiveFloat = Field(0.02, description="The initial weights' standard deviation.")
    steps: PositiveInt = 1500
    batch_size: PositiveInt = 100
    train_size: PositiveInt = 2000
    test_size: PositiveInt = Field(2000, description="Inputs in each of the two test sets.")
    probe_size: PositiveInt = Field(200, description="Training inputs for the model's sensitivity.")


class Config(Recipe):
    seeds: PositiveInt = Field(5, description="Runs on each of `tasks`.")
    drawn: NonNegativeInt = Field(
        0, description="Seeds that each draw two tasks: one where each rule is the less sensitive."
    )
    first_seed: NonNegativeInt = Field(0, description="Seeds count up from here.")
    length: PositiveInt = Field(50, description="T: symbols in an input.")
    vocabulary: PositiveInt = Field(50, description="M: different symbols.")
    tasks: tuple[Counts, ...] = Field(
        ((3, 5, 1, 16), (1, 17, 1, 20), (1, 17, 3, 20), (1, 17, 5, 20), (1, 17, 7, 20)),
        min_length=1,
        description="Each is (n_s, n_f, n_d, m): sparse copies, frequent symbols, lead, synonyms.",
    )
    optimizers: tuple[tuple[Literal["SGD", "Adam"], PositiveFloat], ...] = Field(
        (("SGD", 1.0), ("Adam", 0.01)),
        min_length=1,
        description="Each with its learning rate. Verdicts rest on the first.",
    )

    def task(self, counts: Counts) -> SparseFrequent:
        return SparseFrequent(*counts, length=self.length, vocabulary=self.vocabulary)

    @pydantic.model_validator(mode="after")
    def _tasks_exist(self) -> Self:
        for counts in self.tasks:
            self.task(counts)
        return self


PRESETS = {
    "quick": Config(
        seeds=2, drawn=2, tasks=PUBLISHED, optimizers=(("SGD", 1.0),), steps=300, probe_size=50
    ),
    "full": Config(
        seeds=10,
        drawn=24,
        first_seed=100,
        tasks=PUBLISHED,
        optimizers=(("SGD", 1.0),),
        steps=600,
        test_size=1000,
        probe_size=100,
    ),
    "paper": Config(
        seeds=20,
        drawn=200,
        first_seed=100,
        steps=5000,
        train_size=10_000,
        test_size=10_000,
        probe_size=2000,
    ),
}


def rule_sensitivity(task: SparseFrequent, rule: str) -> float:
    """The exact chance that redrawing one symbol changes the rule's answer. A coin settles ties.

    Every input has the same counts of votes, so one input stands for all.

    >>> task = SparseFrequent(3, 5, 1, 16)
    >>> rule_sensitivity(task, "sparse"), round(rule_sensitivity(task, "frequent"), 4)
    (0.0, 0.174)
    """
    inputs, labels = task.sample(1, np.random.default_rng(0))
    votes = task.votes()[rule] * (2 * labels[0] - 1)
    present = votes[inputs[0]]
    totals = present.sum() - present[:, None] + votes  # [position, new symbol]
    return float(np.mean((1 - np.sign(totals)) / 2))


def less_sensitive(task: SparseFrequent, by: float = 0.0) -> str | None:
    """The rule whose sensitivity is lower than the other's by more than `by`, if either's is."""
    sparse, frequent = (rule_sensitivity(task, rule) for rule in RULES)
    return None if abs(sparse - frequent) <= by else "sparse" if sparse < frequent else "frequent"


def between_published(config: Config) -> dict[str, list[Counts]]:
    """By their less sensitive rule, the tasks whose every count lies between the paper's two.

    n_f and n_d stay odd, as they are there, so that the frequent symbols never tie.
    """
    ranges = [
        range(min(ends), max(ends) + 1, step)
        for ends, step in zip(zip(*PUBLISHED, strict=True), (1, 2, 2, 1), strict=True)
    ]
    found: dict[str, list[Counts]] = {rule: [] for rule in RULES}
    for sparse, frequent, lead, synonyms in product(*ranges):
        counts = sparse, frequent, lead, synonyms
        if lead <= frequent and (rule := less_sensitive(config.task(counts), LEAST_GAP)):
            found[rule].append(counts)
    if not all(found.values()):
        raise InputError(
            f"At length {config.length}, the rules' sensitivities don't differ by {LEAST_GAP} in "
            "both directions. Shorten the inputs, or set drawn = 0."
        )
    return found


def drawn_tasks(config: Config) -> list[tuple[int, Counts]]:
    """For each of `config.drawn` seeds, one task of each kind."""
    pools = between_published(config) if config.drawn else {}
    return [
        (seed, pool[generator(seed, "task", rule).integers(len(pool))])
        for seed in range(config.first_seed, config.first_seed + config.drawn)
        for rule, pool in pools.items()
    ]


@quiet()
def train(
    context: Context,
    *,
    seed: int,
    task: SparseFrequent,
    optimizer: tuple[str, float],
    recipe: Recipe,
) -> dict[str, Any]:
    """One model's accuracy on ordinary and on shifted inputs, and what it attends to."""

    def sample(name: str, count: int) -> list[Tensor]:
        arrays = task.sample(count, generator(seed, name), shifted=name == "shifted")
        return [torch.from_numpy(array).to(context.device) for array in arrays]

    with seeded(derive_seed(seed, "sparse-vs-frequent")):
        model = OneHotAttention(task.length, task.vocabulary, recipe.width, recipe.scale)
    model.to(context.device)
    descent = _OPTIMIZERS[optimizer[0]](model.parameters(), lr=optimizer[1])
    inputs, labels = sample("train", recipe.train_size)
    batches = generator(seed, "batches")
    for step in range(recipe.steps):
        context.progress(step, recipe.steps)
        rows = torch.from_numpy(batches.integers(len(inputs), size=recipe.batch_size))
        logits = model(inputs[rows])
        descent.zero_grad()
        functional.binary_cross_entropy_with_logits(logits, labels[rows].float()).backward()
        descent.step()

    model.requires_grad_(False)
    values: dict[str, Any] = {}
    for name in ("test", "shifted"):
        x, y = sample(name, recipe.test_size)
        values[name] = int(((model(x) > 0) == y).sum()) / len(y)
    probe = inputs[: recipe.probe_size]
    values["sensitivity"] = pinned_measure(
        lambda x: model(x)[:, None],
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
