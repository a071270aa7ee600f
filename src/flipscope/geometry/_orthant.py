"""The chance that every entry of a normal vector is positive, for a batch of such vectors.

Expectation propagation (Minka, 2001) replaces each constraint by a noisy observation of its entry,
a *site*. That gives a quick approximation, and a proposal for an unbiased estimate. All is in
float64, with means (batch, entry) and covariances (batch, entry, entry).
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.special import erfcx, log_ndtr, ndtri

_ROUNDS = 6
# A log chance has settled when a round changes it by less than this, plus this share of itself.
_TOLERANCE, _SHARE = 0.5, 0.04
_DAMPING = 0.8
_LOOSENINGS = (1.0, 4.0, 32.0, math.inf)


class Sites(NamedTuple):
    """Each entry is taken to have been observed as `value`, with noise of this `variance`."""

    value: Tensor
    variance: Tensor


def approximate(mean: Tensor, covariance: Tensor, guess: Tensor) -> tuple[Tensor, Sites]:
    """About the log chance, and the sites. `guess` is a likely size for each positive entry.

    Each vector is refined until its own value settles, so none depends on the rest of the batch.
    """
    sites = Sites(guess.clone(), guess.square())
    log_chance = mean.new_full(mean.shape[:1], math.inf)
    active = torch.arange(len(mean))
    for _ in range(_ROUNDS):
        old = Sites(sites.value[active], sites.variance[active])
        found, new = _round(mean[active], covariance[active], old)
        unsettled = (found - log_chance[active]).abs() > _TOLERANCE + _SHARE * found.abs()
        log_chance[active] = found
        sites.value[active], sites.variance[active] = _blended(old, new)
        if not len(active := active[unsettled]):
            break
    # A value above 0, or none, comes from constraints that can't all be met.
    return log_chance.masked_fill_(~(log_chance < 1), -math.inf), sites


def _round(mean: Tensor, covariance: Tensor, sites: Sites) -> tuple[Tensor, Sites]:
    """The log chance by these sites, and each one's update. It overwrites `covariance`."""
    covariance.diagonal(dim1=1, dim2=2).add_(sites.variance)
    factor = torch.linalg.cholesky_ex(covariance).L
    identity = torch.eye(mean.shape[1], dtype=mean.dtype)
    inverse = torch.linalg.solve_triangular(factor, identity, upper=False)
    whitened = inverse @ (sites.value - mean)[:, :, None]
    pull, precision = (whitened.mT @ inverse)[:, 0], inverse.square_().sum(dim=1)
    # Each entry's distribution given all sites but its own.
    spread = (1 / precision - sites.variance).maximum(1e-12 * sites.variance).sqrt()
    z = (sites.value - pull / precision) / spread
    terms = log_ndtr(z) + (pull.square() / precision - precision.log()) / 2
    terms -= whitened[:, :, 0].square() / 2 + factor.diagonal(dim1=1, dim2=2).log()
    return terms.sum(dim=1), _matched(z, spread)


def _matched(z: Tensor, spread: Tensor) -> Sites:
    """The sites that change the mean and variance of N(z · spread, spread²) as truncation does."""
    z = z.clamp(-100, 4)  # Beyond these, the differences below would be mostly rounding.
    hazard = math.sqrt(2 / math.pi) / erfcx(-z / math.sqrt(2))
    shrinkage = hazard * (hazard + z)
    return Sites(spread * (z + 1 / (hazard + z)), spread.square() * (1 / shrinkage - 1))


def _blended(old: Sites, new: Sites) -> Sites:
    kept, taken = (1 - _DAMPING) / old.variance, _DAMPING / new.variance
    return Sites((kept * old.value + taken * new.value) / (kept + taken), 1 / (kept + taken))


def draw(
    mean: Tensor, covariance: Tensor, sites: Sites, count: int, random: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Positive vectors, (batch, entry, draw), and the logs of weights whose mean is the chance.

    Each entry in turn is drawn from a truncated normal, given the entries before it and the sites
    after it. Sites are overconfident where constraints repeat one another, so there are `count`
    draws at each of several loosenings, weighted as one mixture. The loosest has no sites: that
    is the Geweke–Hajivassiliou–Keane sampler, which keeps the weights bounded.
    """
    (batch, size), kinds = mean.shape, len(_LOOSENINGS)
    # The vector is mean + factor · normals. Below, the first axis runs over the loosenings.
    factor = torch.linalg.cholesky(covariance)
    trust = 1 / (mean.new_tensor(_LOOSENINGS)[:, None, None] * sites.variance)[..., None]
    precision = factor.mT @ (trust * factor) + torch.eye(size)
    # Factored from the last entry back, so that each row conditions on the entries before it.
    root = torch.linalg.cholesky_ex(precision.flip(2, 3)).L.flip(2, 3).mT
    pulls = factor.mT @ (trust * (sites.value - mean)[..., None])
    target = torch.linalg.solve_triangular(root.mT, pulls, upper=True)

    normals = mean.new_zeros(batch, size, kinds * count)
    log_densities = mean.new_zeros(kinds, batch, kinds * count)
    source = torch.arange(kinds).repeat_interleave(count).expand(1, batch, -1)
    for k in range(size):
        before, own, diagonal = normals[:, :k], factor[:, k, k, None], root[:, :, k, k, None]
        so_far = mean[:, k, None] + (factor[:, k, None, :k] @ before)[:, 0]
        pull = diagonal * (target[:, :, k] - (root[:, :, k, None, :k] @ before)[:, :, 0])
        # The entry's own site gives way to its real constraint.
        pull -= trust[:, :, k] * own * (sites.value[:, k, None] - so_far)
        spread = (diagonal.square() - trust[:, :, k] * own.square()).clamp(min=1).rsqrt()
        # A centre far outside would leave no mass that float64 can hold.
        edge = (so_far / own / spread + spread * pull).clamp(min=-30)
        centre, log_mass = edge * spread - so_far / own, log_ndtr(edge)

        uniform = 1 - torch.rand(batch, kinds * count, generator=random, dtype=mean.dtype)
        step = -ndtri((uniform * log_mass.gather(0, source).exp()).clamp(max=1 - 1e-16))
        normals[:, k] = (centre + spread * step).gather(0, source)[0]
        log_densities -= ((normals[:, k] - centre) / spread).square() / 2 + spread.log() + log_mass
    log_weights = math.log(kinds) - normals.square().sum(dim=1) / 2 - log_densities.logsumexp(dim=0)
    return mean[:, :, None] + factor @ normals, log_weights.nan_to_num(-math.inf, None, -math.inf)
