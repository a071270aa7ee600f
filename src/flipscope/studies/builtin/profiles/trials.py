"""Each function's volume, and the steps that training takes to get into that volume."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.nn.functional import softplus

from flipscope.boolean import cube
from flipscope.core import derive_seed
from flipscope.geometry import Population, Recogniser
from flipscope.studies.spec import Context, Trial, stored_as

from ..volume.config import Model
from ..volume.trials import measure_volume
from .config import Config, Learning
from .functions import matched


@stored_as("profiles.fit")
def fit(
    context: Context, *, table: str, model: Model, margin: float, learning: Learning, seed: int
) -> dict[str, Any]:
    """The steps from a draw of the volume's prior until every string is right, for each seed.

    All seeds train at once, on the whole cube, and every function starts from the same draws. The
    prior has zero biases and unit gains, so they stay so. `None` is a run that didn't get there.
    """
    shape = Recogniser(**model.model_dump(exclude={"init", "scale"})).requires_grad_(False)
    strings = torch.from_numpy(cube(len(table).bit_length() - 1))
    population = Population(shape.to(context.device), strings, model.init, model.scale)
    signs = torch.tensor([2.0 * int(answer) - 1 for answer in table], device=context.device)
    sizes = [stage.size for stage in population.stages]
    spreads = population.spreads().to(context.device)

    random = torch.Generator().manual_seed(derive_seed(seed, "start"))
    start = torch.randn(learning.seeds, sum(sizes), generator=random).to(context.device) * spreads
    weights = [row.clone() for row in start]
    # Adam skips a seed that has no gradient, which is how finished ones drop out.
    optimiser = torch.optim.Adam(weights, lr=learning.rate, fused=True)
    steps: list[int | None] = [None] * learning.seeds
    for step in range(learning.steps + 1):
        if not (running := [index for index, taken in enumerate(steps) if taken is None]):
            break
        context.progress(step, learning.steps)
        stacked = torch.stack([weights[index] for index in running]).requires_grad_()
        margins = signs * population.logits((stacked / spreads).split(sizes, dim=1))
        [gradients] = torch.autograd.grad(softplus(-margins).mean(dim=1).sum(), stacked)
        right = (margins > margin).all(dim=1).tolist()
        for index, gradient, done in zip(running, gradients, right, strict=True):
            steps[index], weights[index].grad = (step, None) if done else (None, gradient)
        optimiser.step()
    return {"steps": steps}


def trials(config: Config) -> Iterator[Trial]:
    for function in matched(config.bits, config.sets, config.each, config.seed):
        shared = {"table": function.table, **config.model_dump(include={"margin", "seed"})}
        shared["model"], labels = config.model, function._asdict()
        yield Trial(fit, {**shared, "learning": config.learning}, labels=labels)
        effort = {"score": "chance", **config.sampling.model_dump()}
        yield Trial(measure_volume, {**shared, **effort}, labels=labels)
