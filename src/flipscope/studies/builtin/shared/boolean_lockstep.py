"""Training all seeds of a small transformer at once.

At these sizes most of a step is the overhead of calling PyTorch, which the seeds can share. They
share nothing else: each has its own weights, batches and Adam state, and stops on its own.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from flipscope.core import derive_seed
from flipscope.studies.spec import Context, Settings, Trial, stored_as

from .boolean_data import BooleanTask, chance_of_one
from .boolean_training import (
    CHECK_EVERY,
    BooleanRecipe,
    HeldOutTest,
    Method,
    by_length,
    steps_allowed,
    untrained,
)
from .running import pack, unpack
from .scratchpad import prefix_values

_MOST_STATES = 2**17  # Numbers in one pass's states. More would only spill out of the cache.


class Lockstep(Settings):
    first_seed: NonNegativeInt = Field(0, description="Seeds count up from here.")
    check_every: PositiveInt = Field(CHECK_EVERY, description="Steps between tests of success.")


def trials_by_length(
    lengths: Sequence[int], labels: dict[str, Any], lockstep: Lockstep | None, **settings: Any
) -> Iterator[Trial]:
    """As `by_length`, with the seeds trained together if `lockstep` is given."""
    if lockstep is None:
        return by_length(lengths, labels, **settings)
    return by_length(lengths, labels, train_in_lockstep, lockstep=lockstep, **settings)


@stored_as("boolean.lockstep")
def train_in_lockstep(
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
    """What `train_at_length` gives, with each run's seed."""
    shorter = context.needs.get("shorter")
    if shorter and all(run["outcome"] == "failed" for run in shorter.values["runs"]):
        return {"runs": []}

    allowed = steps_allowed(BooleanTask(family, bits, 0), recipe, method, steps)
    tasks = {
        lockstep.first_seed + i: BooleanTask(family, bits, lockstep.first_seed + i)
        for i in range(seeds)
    }
    models = {seed: untrained(recipe, bits, seed, method).to(context.device) for seed in tasks}
    tests = {seed: HeldOutTest(models[seed], tasks[seed], method, seed) for seed in tasks}
    together = Together(models, recipe.learning_rate)
    done: dict[str, Any] = {"step": 0, "runs": {}}
    if context.resumed:
        done = unpack(context.resumed)
        together.restore(done.pop("state"))

    ramp = steps // 2 if method == "curriculum" else 0
    while running := [seed for seed in tasks if seed not in done["runs"]]:
        context.checkpoint(lambda: pack({**done, "state": together.state()}))
        context.progress(done["step"], allowed)
        span = range(done["step"], min(allowed, done["step"] + lockstep.check_every))
        drawn = [_batches(tasks[s], s, span, recipe.batch_size, ramp, method) for s in running]
        strings, targets = (
            torch.stack(part, dim=1).to(context.device) for part in zip(*drawn, strict=True)
        )
        size = max(1, _MOST_STATES // (recipe.batch_size * (bits + 1) * recipe.width))
        for x, y in zip(strings, targets, strict=True):
            together.step(running, (x, y) if method == "scratchpad" else (x,), y, size)
        done["step"] = span.stop
        for seed in running:
            if (learnt := tests[seed].passed()) or span.stop == allowed:
                done["runs"][seed] = {"seed": seed, **tests[seed].record(learnt, span.stop)}
    context.artifacts["weights"] = pack([dict(model.state_dict()) for model in models.values()])
    return {"runs": [done["runs"][seed] for seed in tasks], "steps_allowed": allowed}


def _batches(
    task: BooleanTask, seed: int, span: range, size: int, ramp: int, method: Method
) -> tuple[Tensor, Tensor]:
    """One seed's strings and targets, (step, string, …). A curriculum moves on once a span."""
    generator = torch.Generator().manual_seed(derive_seed(seed, "batches", span.start))
    ones = chance_of_one(span[len(span) // 2], task.bits, ramp)
    strings = task.draw(generator, len(span) * size, ones=ones)
    padded = method == "scratchpad"
    targets = prefix_values(task.family.name, strings) if padded else task.labels(strings)
    return strings.unflatten(0, (-1, size)), targets.unflatten(0, (-1, size))


class Together:
    """Adam on the logistic loss, for models of one shape. Their parameters change in place."""

    def __init__(self, models: Mapping[int, nn.Module], learning_rate: float) -> None:
        self._vectors = {}
        for seed, model in models.items():
            vector = parameters_to_vector(model.parameters()).detach()
            vector_to_parameters(vector, model.parameters())  # They become views of it.
            self._vectors[seed] = nn.Parameter(vector)
        self._shapes = {name: each.shape for name, each in model.named_parameters()}
        self._forward = torch.vmap(partial(torch.func.functional_call, model))
        self._adam = torch.optim.Adam(self._vectors.values(), lr=learning_rate, fused=True)

    def step(
        self, seeds: Sequence[int], inputs: Sequence[Tensor], targets: Tensor, size: int
    ) -> None:
        """Update the models of `seeds`, `size` a pass. Tensors have a first axis over them."""
        sizes = [shape.numel() for shape in self._shapes.values()]
        for start in range(0, len(seeds), size):
            rows = slice(start, start + size)
            parts = torch.stack([self._vectors[seed] for seed in seeds[rows]]).split(sizes, dim=1)
            weights = {
                name: part.unflatten(1, shape)
                for (name, shape), part in zip(self._shapes.items(), parts, strict=True)
            }
            with sdpa_kernel(SDPBackend.MATH):  # The fused kernels have no rule for `vmap`.
                logits = self._forward(weights, tuple(each[rows] for each in inputs))
            loss = nn.functional.binary_cross_entropy_with_logits(logits, targets[rows].to(logits))
            (loss * len(logits)).backward()
        self._adam.step()
        self._adam.zero_grad()

    def state(self) -> dict[str, Any]:
        return {
            "vectors": [v.data for v in self._vectors.values()],
            "adam": self._adam.state_dict(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        for vector, saved in zip(self._vectors.values(), state["vectors"], strict=True):
            vector.data.copy_(saved)
        self._adam.load_state_dict(state["adam"])
