"""The volume of a truth table: the chance that a random transformer computes it."""

import json
from typing import Annotated, Any

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from flipscope.boolean import BooleanFunction
from flipscope.core import derive_seed
from flipscope.geometry import Repeat, combine, volume
from flipscope.studies.spec import Context, Settings

from .running import quiet

MARGIN = 0.01
Repeats = Annotated[int, Field(ge=2, multiple_of=2)]


class RandomTransformer(Settings):
    """A post-norm transformer and its initialisation.

    Köver et al.'s bound on K_0 needs a width above 10 × layers + 1, and ε = 0, as these have.
    """

    width: PositiveInt = 24
    layers: PositiveInt = 2
    heads: PositiveInt = 4
    eps: NonNegativeFloat = 0.0
    positions: str = "sinusoidal"
    init: str = "xavier-gaussian"
    scale: PositiveFloat = 2.0


@quiet()
def measure_volume(
    context: Context,
    *,
    table: str,
    model: Settings,
    sweeps: int,
    repeats: int,
    seed: int,
    retries: int = 0,
    **options: Any,
) -> dict[str, Any]:
    """The volume of a truth table. Runs that disagree give way to fresh ones with twice the sweeps.

    The repeats run in pairs, with a checkpoint after each. A needed `arch` replaces `model`.
    """
    function = BooleanFunction.from_table([int(answer) for answer in table])
    arch = context.needs.get("arch")
    prior = (
        model.model_dump(exclude={"batch_size", "learning_rate"})
        if arch is None
        else arch.arguments()
    )
    done = json.loads(context.resumed) if context.resumed else []

    def state() -> bytes:
        return json.dumps(done).encode()

    for attempt in range(retries + 1):
        while len(done) < repeats * (attempt + 1):
            context.progress(len(done) % repeats, repeats)
            pair = volume(
                function,
                sweeps=sweeps << attempt,
                repeats=2,
                floor=-100,
                seed=derive_seed(seed, table, options["score"], len(done)),
                device=context.device,
                **prior,
                **options,
            )
            done += [run.model_dump(mode="json") for run in pair.repeats]
            context.checkpoint(state)
        runs = [Repeat(**run) for run in done[repeats * attempt :][:repeats]]
        status, estimate, interval = combine(runs)
        if status == "converged":
            break
    found = {"status": status, "log10_volume": estimate, "interval": interval, "retries": attempt}
    return {**found, "repeats": [run.log10_volume for run in runs]}
