"""Products of powers of sensitivities, with the photographs as the sample."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from flipscope.core import Floats, mean_interval
from flipscope.studies.spec import Outcomes

from ..shared.estimates import UNKNOWN, Estimate
from .config import Change, Config

Powers = Mapping[tuple[str, Change], float]
"""The exponent of each (model, change)'s sensitivity."""


@dataclass(frozen=True)
class Rates:
    config: Config
    by_photo: Mapping[tuple[str, Change], Floats]
    """Each is unbiased for a photograph's flip rate, so their scatter holds the draws' noise."""

    @classmethod
    def of(cls, config: Config, outcomes: Outcomes) -> "Rates":
        found: dict[tuple[str, Change], Floats] = {}
        for model in config.models:
            rates = np.hstack([share.values["rates"] for share in outcomes.of(model=model)])
            found |= {(model.name, c): own for c, own in zip(config.changes, rates, strict=True)}
        return cls(config, found)

    @property
    def photos(self) -> int:
        return len(next(iter(self.by_photo.values())))

    def product(self, powers: Powers) -> Estimate:
        """By the delta method on its logarithm, paired by photograph."""
        means = {cell: float(self.by_photo[cell].mean()) for cell in powers}
        if not all(means.values()):
            return UNKNOWN
        log = sum(power * math.log(means[cell]) for cell, power in powers.items())
        influence = [power * (self.by_photo[c] / means[c] - 1) for c, power in powers.items()]
        return Estimate(log, mean_interval(log + np.sum(influence, axis=0))).map(math.exp)

    def sensitivity(self, model: str, change: Change) -> Estimate:
        return self.product({(model, change): 1})

    def lead(self, change: Change, over: Change | None = None) -> Estimate:
        """The CNNs' geometric mean ÷ the ViT's; if asked, as a multiple of that under `over`."""
        cnns = self.config.cnns
        powers: dict[tuple[str, Change], float] = {}
        for each, sign in [(change, 1)] + ([(over, -1)] if over else []):
            powers |= {(cnn.name, each): sign / len(cnns) for cnn in cnns}
            powers[self.config.transformer.name, each] = -sign
        return self.product(powers)
