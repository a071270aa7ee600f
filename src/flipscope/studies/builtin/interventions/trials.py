"""Each network in four arms, from the same initial weights and batches."""

from collections.abc import Iterator

from flipscope.studies.spec import Trial

from ..shared.assessing import assessing
from ..shared.fitting import Fit, fitting
from .config import Config

NONE, REGULARISER, CONTROL, AUGMENTATION = ARMS = ("none", "regulariser", "control", "augmentation")


def trials(config: Config) -> Iterator[Trial]:
    common = config.model_dump(include={"steps", "batch_size", "learning_rate", "penalty_sigma"})
    changes = {
        NONE: {},
        REGULARISER: {"weight": config.weight},
        CONTROL: {"weight": config.weight},
        AUGMENTATION: {"augmentation": config.augmentation_sigma},
    }
    for seed in range(config.seeds):
        for network in config.networks:
            assessed: dict[str, Trial] = {}
            for arm in ARMS:
                how = Fit(network=network, seed=seed, **common | changes[arm])
                twin = assessed[REGULARISER] if arm == CONTROL else None
                run = fitting(how, config.data, twin=twin, arm=arm)
                assessed[arm] = assessing(run, config.data, config.assessment)
            yield from assessed.values()
