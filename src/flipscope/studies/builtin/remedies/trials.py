"""Training with each remedy at growing lengths, and testing FIRST beyond them."""

from collections.abc import Iterator
from typing import Any

import torch

from flipscope.core import derive_seed
from flipscope.studies.spec import Context, Trial, stored_as

from ..shared.boolean_data import BooleanTask
from ..shared.boolean_lockstep import trials_by_length
from ..shared.boolean_training import ACCURACY_STRINGS, accuracy, trained
from .config import BASELINE, Config, arms, targets


@stored_as("remedies.extrapolate")
def extrapolate(context: Context, *, lengths: tuple[int, ...]) -> dict[str, Any]:
    """Each seed's accuracy on longer strings, which is what log-length attention was made for."""
    run = context.needs["rung"]  # A need's name is part of stored keys.
    found: dict[int, list[float]] = {bits: [] for bits in lengths}
    for seed in range(run["seeds"]):
        model = trained(run, seed).to(context.device)
        generator = torch.Generator().manual_seed(derive_seed(seed, "extrapolate"))
        for bits in lengths:
            task = BooleanTask(run["family"], bits, seed)
            strings = task.draw(generator, ACCURACY_STRINGS, held_out=True).to(context.device)
            found[bits].append(accuracy(model, task, "plain", strings))
    return {"accuracy": found}


def trials(config: Config) -> Iterator[Trial]:
    for family, target in targets(config).items():
        shared = {"family": family, "seeds": target.seeds or config.seeds, "steps": target.steps}
        for arm, (recipe, method) in arms(config, target.remedies).items():
            shortest, *rest = trials_by_length(
                target.lengths,
                {"arm": arm},
                target.lockstep,
                recipe=recipe,
                method=method,
                **shared,
            )
            yield from (shortest, *rest)
            if family == "first" and arm in (BASELINE, "log-length"):
                lengths = config.longer or target.lengths
                yield Trial(extrapolate, {"lengths": lengths}, needs={"rung": shortest})
