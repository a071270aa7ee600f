"""Training any modules on a Boolean function, all seeds at once, until they learn it.

At small sizes most of a step is the overhead of calling PyTorch, which the seeds can share. They
share nothing else: each has its own weights, batches and Adam state, and stops on its own.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from flipscope.boolean import Family, cube
from flipscope.core import derive_seed, generator, mode
from flipscope.geometry import Recogniser, batchable, initialise, some_strings
from flipscope.runtime import random_state_kept, seeded
from flipscope.studies.spec import Context, Settings, Trial

from .architectures import Portable, needs_of
from .running import pack, unpack

TEST_STRINGS, MOST_ERRORS = 1000, 10
"""Success is at most so many errors on the test strings of each part of the cube: 99% right."""
ACCURACY_STRINGS = 200
_TEST_BATCH = 40
_QUARTILE = 0.674  # Of a standard normal, so that BAND is about balanced.
_FEWEST_BITS = 6  # A smaller cube's held-out quarter could well be empty.
_MOST_STATES = 2**17  # Numbers in one pass's states. More would only spill out of the cache.

Lengths = Annotated[
    tuple[Annotated[int, Field(ge=_FEWEST_BITS)], ...],
    Field(min_length=1),
    AfterValidator(lambda lengths: tuple(sorted(set(lengths)))),
]
Negated = Literal["none", "half", "alternate", "random", "all"]
SeedRun = dict[str, Any]
"""One seed's `seed`, `steps`, `held_out_accuracy` and `status`: learnt, memorised or failed."""


class SplitCube:
    """A function's strings, a quarter of which are held out: the seed and the string say which.

    A short cube is seen whole many times over, so fresh strings alone can't tell a model that has
    learnt the function from one that has stored its table.
    """

    def __init__(self, function: Callable[[np.ndarray], np.ndarray], bits: int, seed: int) -> None:
        self.function, self.bits = function, bits
        self._coins = [
            Family("random", bits, seed=derive_seed(seed, "held out", coin)) for coin in range(2)
        ]

    def draw(
        self, generator: torch.Generator, count: int, *, held_out: bool = False, ones: float = 0.5
    ) -> Tensor:
        """`count` strings from one part of the cube, each bit being 1 with chance `ones`."""
        strings = np.empty((0, self.bits), dtype=np.int64)
        while len(strings) < count:
            drawn = (torch.rand(2 * count, self.bits, generator=generator) < ones).numpy()
            kept_back = self._coins[0](drawn) & self._coins[1](drawn)
            strings = np.concatenate([strings, drawn[kept_back == held_out]])
        return torch.from_numpy(strings[:count])

    def labels(self, strings: Tensor) -> Tensor:
        return torch.from_numpy(self.function(strings.cpu().numpy())).to(strings)

    def supervised(self, strings: Tensor) -> tuple[Tensor, ...]:
        """The model's arguments in training, and last the bits that its logits should give."""
        return strings, self.labels(strings)

    def answers(self, model: Any, strings: Tensor) -> Tensor:
        return model(strings) > 0

    @torch.no_grad()
    def errors(self, model: nn.Module, strings: Tensor) -> Iterator[int]:
        """The number of wrong answers in each batch of `strings`."""
        for batch in strings.to(next(model.parameters()).device).split(_TEST_BATCH):
            with mode(model, training=False):
                answers = self.answers(model, batch)
            yield int((answers != self.labels(batch)).sum())

    def accuracy(self, model: nn.Module, strings: Tensor) -> float:
        return 1 - sum(self.errors(model, strings)) / len(strings)


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """How `learn` trains: by Adam on the logistic loss, with fresh strings at every step."""

    steps: int
    batch_size: int
    learning_rate: float
    check_every: int
    at_once: int = 1
    """The models in one pass. Above 1 they must be `alike`."""
    ramp: int = 0
    """The steps of a curriculum, which starts from one 1 a string and ends on uniform strings."""

    def chance_of_one(self, step: int, bits: int) -> float:
        return 0.5 if step >= self.ramp else 1 / bits + (0.5 - 1 / bits) * step / self.ramp


def learn(
    context: Context,
    models: Mapping[int, nn.Module],
    cubes: Mapping[int, SplitCube],
    schedule: Schedule,
) -> list[SeedRun]:
    """Train each seed's model on its cube, until it has learnt or its steps are spent.

    A model maps strings [batch, position] to one logit each. The final weights, by seed, are kept
    as the artifact `weights`.
    """
    for model in models.values():
        model.to(context.device)
    tests = {seed: HeldOutTest(models[seed], cubes[seed], seed) for seed in models}
    together = Together(models, schedule.learning_rate, schedule.at_once)
    step, runs = 0, dict[int, SeedRun]()
    if context.resumed:
        step, runs, state = unpack(context.resumed)
        together.restore(state)

    def saved() -> bytes:
        return pack((step, runs, together.state()))

    while running := [seed for seed in models if seed not in runs]:
        context.checkpoint(saved)
        context.progress(step, schedule.steps)
        span = range(step, min(schedule.steps, step + schedule.check_every))
        drawn = [_batches(cubes[seed], seed, span, schedule) for seed in running]
        parts = [torch.stack(part, dim=1).to(context.device) for part in zip(*drawn, strict=True)]
        with seeded(derive_seed(min(models), "dropout", step), context.device):
            for *inputs, targets in zip(*parts, strict=True):
                together.step(running, inputs, targets)
        step = span.stop
        for seed in running:
            if (learnt := tests[seed].passed()) or step == schedule.steps:
                runs[seed] = {"seed": seed, "steps": step, **tests[seed].record(learnt)}
    context.artifacts["weights"] = pack({s: dict(m.state_dict()) for s, m in models.items()})
    return [runs[seed] for seed in models]


def _batches(cube: SplitCube, seed: int, span: range, schedule: Schedule) -> list[Tensor]:
    """One seed's `supervised` tensors, (step, string, …). A curriculum moves on once a span."""
    generator = torch.Generator().manual_seed(derive_seed(seed, "batches", span.start))
    ones = schedule.chance_of_one(span[len(span) // 2], cube.bits)
    strings = cube.draw(generator, len(span) * schedule.batch_size, ones=ones)
    return [part.unflatten(0, (len(span), -1)) for part in cube.supervised(strings)]


class HeldOutTest:
    """One run's test strings, from the part of the cube that it trains on and from the rest."""

    def __init__(self, model: nn.Module, cube: SplitCube, seed: int) -> None:
        self._model, self._cube = model, cube
        generator = torch.Generator().manual_seed(derive_seed(seed, "test"))
        self._seen = cube.draw(generator, TEST_STRINGS)
        self._unseen = cube.draw(generator, TEST_STRINGS, held_out=True)

    def passed(self) -> bool:
        """Whether the model, as it is now, passes on both parts."""
        return self._passes(self._unseen) and self._passes(self._seen)

    def record(self, learnt: bool) -> dict[str, Any]:
        """Short of `learnt`, a run has `memorised` if it passes on its own part, or `failed`."""
        fits = learnt or self._passes(self._seen)
        return {
            "status": "learnt" if learnt else "memorised" if fits else "failed",
            "held_out_accuracy": self._cube.accuracy(self._model, self._unseen[:ACCURACY_STRINGS]),
        }

    def _passes(self, strings: Tensor) -> bool:
        # Lazily, since most checks are settled by their first batch.
        errors = accumulate(self._cube.errors(self._model, strings))
        return all(so_far <= MOST_ERRORS for so_far in errors)


class Together:
    """Adam on the logistic loss, for models of one shape. Their parameters change in place."""

    def __init__(
        self,
        models: Mapping[Any, nn.Module],
        learning_rate: float | Mapping[Any, float],
        at_once: int,
    ) -> None:
        self._models, self._at_once, self._vectors = models, at_once, {}
        groups: dict[float, list[Tensor]] = {}
        for key, model in models.items():
            trained = {name: each for name, each in model.named_parameters() if each.requires_grad}
            vector = parameters_to_vector(trained.values()).detach()
            vector_to_parameters(vector, trained.values())  # They become views of it.
            self._vectors[key] = nn.Parameter(vector)
            rate = learning_rate[key] if isinstance(learning_rate, Mapping) else learning_rate
            groups.setdefault(rate, []).append(self._vectors[key])
        self._shapes = {name: each.shape for name, each in trained.items()}
        by_rate = [{"params": vectors, "lr": rate} for rate, vectors in groups.items()]
        self._adam = torch.optim.Adam(by_rate, fused=True)

    def step(self, keys: Sequence[Any], inputs: Sequence[Tensor], targets: Tensor) -> None:
        """Update the models of `keys`. Tensors have a first axis over them."""
        for start in range(0, len(keys), self._at_once):
            rows = slice(start, start + self._at_once)
            logits = self.logits(keys[rows], tuple(each[rows] for each in inputs))
            loss = nn.functional.binary_cross_entropy_with_logits(logits, targets[rows].to(logits))
            (loss * len(logits)).backward()
        self._adam.step()
        self._adam.zero_grad()

    def logits(self, keys: Sequence[Any], inputs: tuple[Tensor, ...]) -> Tensor:
        sizes = [shape.numel() for shape in self._shapes.values()]
        parts = torch.stack([self._vectors[key] for key in keys]).split(sizes, dim=1)
        weights = {
            name: part.reshape(len(keys), *shape)
            for (name, shape), part in zip(self._shapes.items(), parts, strict=True)
        }
        call = partial(torch.func.functional_call, self._models[keys[0]])
        if self._at_once == 1:
            own = {name: weight[0] for name, weight in weights.items()}
            return call(own, tuple(each[0] for each in inputs))[None]
        with batchable(self._models[keys[0]]):
            return torch.vmap(call)(weights, inputs)

    def state(self) -> dict[str, Any]:
        return {
            "vectors": [v.data for v in self._vectors.values()],
            "buffers": [list(model.buffers()) for model in self._models.values()],
            "adam": self._adam.state_dict(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        for vector, saved in zip(self._vectors.values(), state["vectors"], strict=True):
            vector.data.copy_(saved)
        for model, buffers in zip(self._models.values(), state.get("buffers", ()), strict=False):
            for buffer, saved in zip(model.buffers(), buffers, strict=True):
                buffer.copy_(saved)
        self._adam.load_state_dict(state["adam"])


def alike(arch: Portable, bits: int) -> bool:
    """Whether one pass under `vmap` can train several of `arch`'s models.

    It can't if they have dropout or batch norm, or differ in anything but what is trained.
    """
    models = {seed: arch.module(seed, bits) for seed in range(2)}
    strings = some_strings(bits)
    try:
        with seeded(0):
            found = Together(models, 1.0, 2).logits([0, 1], (torch.stack([strings, strings]),))
            found.sum().backward()
            return torch.allclose(found[1], models[1](strings), rtol=1e-4, atol=1e-6)
    except (RuntimeError, TypeError):
        return False


def models_at_once(batch_size: int, bits: int, width: int) -> int:
    return max(1, _MOST_STATES // (batch_size * (bits + 1) * width))


def by_length(
    train: Callable[..., Any],
    lengths: Sequence[int],
    settings: dict[str, Any],
    labels: dict[str, Any],
    arch: str | None = None,
) -> list[Trial]:
    """A trial of `train` for each length, which waits for the one before: see `gave_up`."""
    found: list[Trial] = []
    for bits in lengths:
        needs = needs_of(arch) | ({"shorter": found[-1]} if found else {})
        found.append(Trial(train, {"bits": bits, **settings}, needs=needs, labels=labels))
    return found


def gave_up(context: Context) -> bool:
    """Whether every seed failed at the length before, so that this one isn't worth a try."""
    shorter = context.needs.get("shorter")
    return shorter is not None and all(run["status"] == "failed" for run in shorter.values["runs"])


def count(runs: Sequence[SeedRun], status: str = "learnt") -> int:
    return sum(run["status"] == status for run in runs)


def log_steps(runs: Sequence[SeedRun], budget: int, seeds: int) -> np.ndarray:
    """Each seed's. A length that wasn't reached counts at the budget."""
    return np.log([run["steps"] for run in runs] or [budget] * seeds)


def recogniser(*, init: str, scale: float, seed: int, **options: Any) -> Recogniser:
    with random_state_kept():
        return initialise(Recogniser(**options), init, scale=scale, seed=seed)


class Lockstep(Settings):
    """Which seeds train together, and how often they are tested."""

    first_seed: NonNegativeInt = Field(0, description="Seeds count up from here.")
    check_every: PositiveInt = Field(25, description="Steps between tests of success.")

    def seeds(self, count: int) -> range:
        return range(self.first_seed, self.first_seed + count)


class BooleanRecipe(Settings):
    """A post-norm transformer with sinusoidal positions, and how it is trained."""

    width: PositiveInt = 24
    layers: PositiveInt = 2
    heads: PositiveInt = 2
    eps: NonNegativeFloat = 1e-5
    attention: Literal["softmax", "log-length"] = "softmax"
    init: Literal["uniform", "gaussian", "xavier-uniform", "xavier-gaussian"] = "xavier-gaussian"
    scale: PositiveFloat = 1.0
    batch_size: PositiveInt = 32
    learning_rate: PositiveFloat = 3e-3

    def untrained(self, bits: int, seed: int, arch: Portable | None = None) -> Any:
        """A seed's start. Recipes that differ only in scale start in the same direction.

        `arch` takes the transformer's place, with its own initialisation times `scale`.
        """
        if arch is not None:
            model = arch.module(derive_seed(seed, "model", bits), bits)
            for matrix in (each for each in model.parameters() if each.ndim > 1):
                matrix.data.mul_(self.scale)
            return model
        seed = derive_seed(seed, "model", bits)
        return recogniser(seed=seed, max_bits=bits, **self.architecture())

    def architecture(self) -> dict[str, Any]:
        return self.model_dump(exclude={"batch_size", "learning_rate"})

    def schedule(
        self, bits: int, steps: int, check_every: int, ramp: int = 0, arch: Portable | None = None
    ) -> Schedule:
        together = arch is None or alike(arch, bits)
        return Schedule(
            steps=steps,
            batch_size=self.batch_size,
            learning_rate=self.learning_rate,
            check_every=check_every,
            at_once=models_at_once(self.batch_size, bits, self.width) if together else 1,
            ramp=ramp,
        )


class Design(BooleanRecipe):
    """A recipe with other positions, or another activation."""

    positions: Literal["sinusoidal", "learned", "none"] = "sinusoidal"
    position_scale: PositiveFloat = 1.0
    activation: Literal["relu", "gelu", "tanh", "sine"] = "relu"
    frequency: PositiveFloat = 1.0


PAPER_RECIPE = BooleanRecipe(width=128, heads=4, batch_size=256, learning_rate=3e-4)


def target(
    family: str, bits: int, negated: Negated = "none", seed: int = 0
) -> Callable[[np.ndarray], np.ndarray]:
    """A family's function, or BAND, with some of its inputs negated. `seed` picks a random half."""
    places, order = np.arange(bits), generator(seed, "negated", bits).permutation(bits)
    masks = {"half": places < bits // 2, "alternate": places % 2 == 1, "random": order < bits // 2}
    mask = masks.get(negated, np.full(bits, negated == "all"))
    if family == "band":
        return lambda x: abs((x ^ mask).sum(axis=-1) - bits / 2) < _QUARTILE * bits**0.5 / 2
    function = Family(family, bits)
    return lambda x: function(x ^ mask)


def truth_table(family: str, bits: int, negated: Negated = "none") -> str:
    """
    >>> truth_table("majority", 3), truth_table("majority", 3, "half"), truth_table("band", 3)
    ('00010111', '00101011', '01111110')
    """
    return "".join(map(str, target(family, bits, negated)(cube(bits)).astype(int)))


def train(
    context: Context,
    *,
    family: str,
    bits: int,
    seeds: int,
    recipe: BooleanRecipe,
    steps: int,
    lockstep: Lockstep,
    negated: Negated = "none",
) -> dict[str, Any]:
    """Each seed's run at one length; none if every seed failed at the length before."""
    if gave_up(context):
        return {"runs": []}
    arch = context.needs.get("arch")
    models = {seed: recipe.untrained(bits, seed, arch) for seed in lockstep.seeds(seeds)}
    cubes = {seed: SplitCube(target(family, bits, negated, seed), bits, seed) for seed in models}
    schedule = recipe.schedule(bits, steps, lockstep.check_every, arch=arch)
    return {"runs": learn(context, models, cubes, schedule)}
