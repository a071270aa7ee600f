"""Each ensemble's share of zero-sensitivity strings, and how one bit's effect falls with length."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from flipscope.geometry import share_interval
from flipscope.studies.spec import Outcome, Outcomes

from ..shared.estimates import UNKNOWN, Estimate, across
from .config import Config

Floats = NDArray[np.float64]
Curve = dict[int, Floats]
"""By length, each model's largest change of the logit."""


class Ensembles:
    def __init__(self, config: Config, outcomes: Outcomes) -> None:
        self.config, self.outcomes = config, outcomes
        self.schemes = [scheme.name for scheme in config.schemes]

    def where(self, part: str, arch: str, scheme: str) -> Outcomes:
        """At the depth that is compared, and at ε = 0."""
        depth = self.config.layers
        return self.outcomes.of(part=part, arch=arch, scheme=scheme, layers=depth, eps=0.0)

    def kept(self, ensemble: Outcome, name: str = "insensitive_share") -> Floats:
        """Each model's value: NaN if it is constant, or lopsided in spite of a median cut."""
        each = ensemble.values["per_model"]
        dropped = np.array(each["constant"])
        if self.config.imbalance is not None and ensemble["part"] != "compare":
            dropped |= np.abs(np.subtract(each["ones"], 0.5)) > self.config.imbalance
        return np.where(dropped, np.nan, each[name])

    def balanced(self, arch: str, schemes: Sequence[str] = ()) -> Floats:
        """One unit for each draw, over `schemes` or else all of them."""
        rows = [self.kept(self.where("balanced", arch, s)[0]) for s in schemes or self.schemes]
        return units(np.array(rows))

    def gap(self, rival: str, schemes: Sequence[str] = ()) -> Estimate:
        gaps = self.balanced("transformer", schemes) - self.balanced(rival, schemes)
        return across(gaps) if np.isfinite(gaps).all() else UNKNOWN

    def curves(self) -> dict[tuple[str, int, bool], Curve]:
        """By scheme, depth, and whether every flip was tried."""
        found: dict[tuple[str, int, bool], Curve] = {}
        part = "influence" if self.config.influence else "logit"
        for o in sorted(self.outcomes.of(part=part), key=lambda o: o["bits"]):
            key = o["scheme"], o["layers"], o.settings.get("candidates") is None
            changes = np.array(o.values["per_model"]["largest_logit_change"])
            found.setdefault(key, {})[o["bits"]] = changes
        return {key: curve for key, curve in found.items() if len(curve) > 1}

    def longest(self, scheme: str, layers: int) -> Curve:
        """The curve that goes furthest; the exact one if both do."""
        curves = self.curves()
        own = [curves.get((scheme, layers, exact), {}) for exact in (True, False)]
        return max(own, key=len)

    def xavier(self, layers: int) -> Curve:
        """The mean of the Xavier schemes' longest curves."""
        own = [self.longest(s.name, layers) for s in self.config.schemes if s.xavier]
        return {n: np.mean([curve[n] for curve in own], axis=0) for n in own[0]} if own else {}


def units(values: Floats) -> Floats:
    """From (scheme, draw), independent values whose mean is that of the schemes' means.

    A draw's models share their random numbers, so they count as one. A scheme that lost models
    (NaN) keeps its weight: the rest count for more, as in the linearisation of a ratio.
    """
    kept = np.isfinite(values)
    if not kept.any(axis=1).all():
        return np.full(values.shape[1], np.nan)
    means = np.nanmean(values, axis=1, keepdims=True)
    return (means + np.nan_to_num(values - means) / kept.mean(axis=1, keepdims=True)).mean(axis=0)


def share(values: Floats) -> Estimate:
    """The mean of the shares that aren't NaN."""
    values = values[np.isfinite(values)]
    return Estimate(float(values.mean()), share_interval(values)) if len(values) else UNKNOWN


def slope_of(curve: Curve) -> Estimate:
    """Of log mean change against log N, at the last three lengths, with a bootstrap over models."""
    lengths, changes = np.log(list(curve)[-3:]), np.array(list(curve.values())[-3:])
    models = changes.shape[1]
    picks = np.random.default_rng(0).integers(models, size=(2000, models))
    means = np.column_stack([changes.mean(axis=1), changes[:, picks].mean(axis=2)])
    slope, *others = np.polyfit(lengths, np.log(np.maximum(means, 1e-30)), 1)[0]
    half = stats.t.ppf(0.975, models - 1) * np.std(others) * math.sqrt(models / (models - 1))
    return Estimate(slope, (slope - half, slope + half))
