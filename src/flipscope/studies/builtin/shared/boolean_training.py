"""Training a transformer on a Boolean family, at one length after another while any seed copes."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Annotated, Any, Literal

import torch
from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from flipscope.core import derive_seed
from flipscope.geometry import Recogniser, initialise
from flipscope.runtime import random_state_kept
from flipscope.studies.spec import Context, Outcome, Settings, Trial, stored_as
from flipscope.training import Training

from .boolean_data import FEWEST_BITS, BooleanTask, chance_of_one
from .running import pack, unpack
from .scratchpad import ScratchpadModel, prefix_values

TEST_STRINGS = 1000
MOST_ERRORS = 10
"""Success is at most this many errors on the test strings of each part of the cube: 99% right."""

CHECK_EVERY = 25
_TEST_BATCH = 40
ACCURACY_STRINGS = 200

Lengths = Annotated[
    tuple[Annotated[int, Field(ge=FEWEST_BITS)], ...],
    Field(min_length=1),
    AfterValidator(lambda lengths: tuple(sorted(set(lengths)))),
]


class BooleanRecipe(Settings):
    """A model, and how it is trained."""

    width: PositiveInt = 32
    layers: PositiveInt = 2
    heads: PositiveInt = 2
    eps: NonNegativeFloat = 1e-5
    attention: Literal["softmax", "log-length"] = "softmax"
    init: Literal["uniform", "gaussian", "xavier-uniform", "xavier-gaussian"] = "xavier-gaussian"
    scale: PositiveFloat = 1.0
    batch_size: PositiveInt = 32
    learning_rate: PositiveFloat = 1e-3


FamilyName = Literal["parity", "sparse-parity", "first", "majority", "sparse-majority"]

Method = Literal["plain", "curriculum", "causal", "scratchpad"]
"""The first two train the recogniser; the others the causal model, without and with its pad."""


def recogniser(*, init: str, scale: float, seed: int, **options: Any) -> Recogniser:
    with random_state_kept():
        return initialise(Recogniser(**options), init, scale=scale, seed=seed)


def untrained(recipe: BooleanRecipe, bits: int, seed: int, method: Method = "plain") -> nn.Module:
    """A seed's starting point. Recipes that differ only in scale start in the same direction."""
    seed = derive_seed(seed, "model", bits)
    if method in ("causal", "scratchpad"):
        sizes = recipe.model_dump(include={"width", "layers", "heads"})
        return ScratchpadModel(bits=bits, seed=seed, **sizes)
    return recogniser(seed=seed, **recipe.model_dump(exclude={"batch_size", "learning_rate"}))


def trained(outcome: Outcome, seed: int) -> nn.Module:
    """The model that a seed of a `train_at_length` trial ended with."""
    model = untrained(outcome["recipe"], outcome["bits"], seed, outcome["method"])
    model.load_state_dict(unpack(outcome.artifact("weights"))[seed])
    return model


def by_length(
    lengths: Sequence[int],
    labels: dict[str, Any],
    train: Callable[..., dict[str, Any]] | None = None,
    **settings: Any,
) -> Iterator[Trial]:
    """A trial for each length, which waits for the one before: `train`, or `train_at_length`."""
    needs: dict[str, Trial] = {}
    for bits in lengths:
        trial = Trial(
            train or train_at_length, {"bits": bits, **settings}, needs=needs, labels=labels
        )
        needs = {"shorter": trial}
        yield trial


@stored_as("_learning.climb")
def train_at_length(
    context: Context,
    *,
    family: str,
    bits: int,
    seeds: int,
    recipe: BooleanRecipe,
    method: Method,
    steps: int,
) -> dict[str, Any]:
    """Each seed's run at one length; none if every seed failed at the length before."""
    shorter = context.needs.get("shorter")
    if shorter and all(run["outcome"] == "failed" for run in shorter.values["runs"]):
        return {"runs": []}

    allowed = steps_allowed(BooleanTask(family, bits, 0), recipe, method, steps)
    done = unpack(context.resumed) if context.resumed else {"runs": [], "weights": []}
    for seed in range(len(done["runs"]), seeds):
        context.checkpoint(lambda: pack(done))
        context.progress(seed, seeds)
        task = BooleanTask(family, bits, seed)
        run = training(task, recipe, method, steps, seed, context.device)
        done["runs"].append(learn(run, task, method, allowed, seed))
        done["weights"].append(dict(run.model.state_dict()))
    context.artifacts["weights"] = pack(done["weights"])
    return {"runs": done["runs"], "steps_allowed": allowed}


def learn(
    run: Training, task: BooleanTask, method: Method, steps: int, seed: int
) -> dict[str, Any]:
    """Train until the function is learnt or `steps` are spent."""
    test = HeldOutTest(run.model, task, method, seed)
    learnt = False
    while not learnt and run.step < steps:
        run.until(steps=min(steps, run.step + CHECK_EVERY))
        learnt = test.passed()
    return test.record(learnt, run.step)


class HeldOutTest:
    """One run's test strings, from the part of the cube that it trains on and from the rest."""

    def __init__(self, model: nn.Module, task: BooleanTask, method: Method, seed: int) -> None:
        self._tested = model, task, method
        generator = torch.Generator().manual_seed(derive_seed(seed, "test"))
        device = next(model.parameters()).device
        self._seen, self._unseen = (
            task.draw(generator, TEST_STRINGS, held_out=held_out).to(device)
            for held_out in (False, True)
        )

    def passed(self) -> bool:
        """Whether the model, as it is now, passes on both parts."""
        return self._passes(self._unseen) and self._passes(self._seen)

    def record(self, learnt: bool, steps: int) -> dict[str, Any]:
        """Short of `learnt`, a run has `memorised` if it passes on its own part, or `failed`."""
        fits = learnt or self._passes(self._seen)
        return {
            "outcome": "learnt" if learnt else "memorised" if fits else "failed",
            "steps": steps,
            "held_out_accuracy": accuracy(*self._tested, self._unseen[:ACCURACY_STRINGS]),
        }

    def _passes(self, strings: Tensor) -> bool:
        # Lazily, since most checks are settled by their first batch.
        return all(errors <= MOST_ERRORS for errors in accumulate(_errors(*self._tested, strings)))


def training(
    task: BooleanTask,
    recipe: BooleanRecipe,
    method: Method,
    steps: int,
    seed: int,
    device: torch.device | str,
) -> Training:
    """A run at step 0. A curriculum takes up the first half of `steps`."""
    ramp = steps // 2 if method == "curriculum" else 0

    def batch(generator: torch.Generator, step: int) -> tuple[Any, Tensor]:
        ones = chance_of_one(step, task.bits, ramp)
        strings = task.draw(generator, recipe.batch_size, ones=ones)
        if method != "scratchpad":
            return strings, task.labels(strings)
        pad = prefix_values(task.family.name, strings)
        return {"strings": strings, "pad": pad}, pad

    model = untrained(recipe, task.bits, seed, method).to(device)
    return Training(
        model, batch, learning_rate=recipe.learning_rate, precision="float32", seed=seed
    )


def steps_allowed(task: BooleanTask, recipe: BooleanRecipe, method: Method, steps: int) -> int:
    """As many steps as fit in the FLOPs that the recogniser spends on `steps`, and no more."""
    if method in ("plain", "curriculum"):
        return steps

    def flops(method: Method) -> int:
        run = training(task, recipe, method, steps, 0, "cpu")
        run.until(steps=1)
        return run.flops

    return max(1, min(steps, steps * flops("plain") // flops(method)))


def accuracy(model: nn.Module, task: BooleanTask, method: Method, strings: Tensor) -> float:
    return 1 - sum(_errors(model, task, method, strings)) / len(strings)


@torch.no_grad()
def _errors(model: Any, task: BooleanTask, method: Method, strings: Tensor) -> Iterator[int]:
    """The wrong answers in each batch. A scratchpad answers with its last generated entry."""
    for batch in strings.split(_TEST_BATCH):
        if method == "scratchpad":
            answers = model.generate(batch, draft=prefix_values(task.family.name, batch))[:, -1]
        else:
            answers = model(batch) > 0
        yield int((answers != task.labels(batch)).sum())
