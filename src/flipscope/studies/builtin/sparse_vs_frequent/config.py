"""The tasks, the model and its training."""

from typing import Literal, Self

import pydantic
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from flipscope.data import SparseFrequent
from flipscope.studies.spec import Settings

Counts = tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt]
PUBLISHED = ((3, 5, 1, 16), (1, 17, 7, 20))
RULES = ("sparse", "frequent")
TYPES = (*RULES, "irrelevant")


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
