"""Drawing each model's training settings."""

import math
from collections.abc import Iterator

from flipscope.core import generator
from flipscope.studies.spec import Trial

from ..shared.assessing import assessing
from ..shared.fitting import Fit, fitting
from .config import Config

_OPTIONAL = ("dropout", "augmentation", "weight")


def trials(config: Config) -> Iterator[Trial]:
    for seed in range(config.models):
        yield assessing(fitting(drawn(config, seed), config.data), config.data, config.assessment)


def drawn(config: Config, seed: int) -> Fit:
    """A model's settings depend on its seed alone, so a larger study keeps a smaller one's."""
    found = {}
    for name, (low, high) in config.ranges.model_dump(exclude={"chance"}).items():
        place, luck = generator(seed, "training settings", name).random(2)
        absent = name in _OPTIONAL and luck >= config.ranges.chance
        # Rounded, so that a trial's key doesn't depend on a power's last bit.
        found[name] = 0.0 if absent else float(f"{low * (high / low) ** place:.3g}")
    network = config.networks[seed % len(config.networks)]
    unit = network.heads if network.architecture == "vit" else 1
    width = unit * max(1, round(network.width * found.pop("width") / unit))
    batch_size = math.ceil(found.pop("batch_size"))
    return Fit(
        network=network.model_copy(update={"width": width}),
        seed=seed,
        steps=math.ceil(found.pop("images") / batch_size),
        batch_size=batch_size,
        **found,
    )
