"""The chance that a recogniser's last matrix makes it right, given the rest of its weights.

The last MLP adds `down` · a to its input, where a is its hidden layer. Let u be the readout's
direction (centred, if a norm follows). Only the component of the sum along u reaches the logit's
numerator, and that is t = u·input + v·a, with v = uᵀ·`down`. If `down` is normal then so is v, and
independent of the rest of `down`. So over all the strings t is a normal vector, and the model is
right when each entry is past a threshold.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from flipscope.geometry import _orthant
from flipscope.geometry._initialisation import spread
from flipscope.geometry._population import Population
from flipscope.geometry._swarm import Stage, outputs

# Independent noise of this variance, relative to each t's own, keeps the covariance invertible.
_JITTER = 1e-11
_GUESS = 0.2
_DRAWS = 8
_BATCH_NUMBERS = 2**18


class LastMatrix:
    """`population`, with its last MLP and readout as one stage that gives a log chance."""

    def __init__(self, population: Population, signs: Tensor, margin: float) -> None:
        self.population, self.signs, self.margin = population, signs.double(), margin
        *below, mlp, readout = population.stages
        self.sizes, self.index = [mlp.size, readout.size], len(below)
        units = pad(mlp.units[0], (0, readout.size)), pad(readout.units[0], (mlp.size, 0))
        self.stages = [*below, Stage(sum(self.sizes), self.log_chance, self._turned, units)]
        shape = population.layer.down.weight.shape
        self.spread = spread(population.init, population.scale, shape)
        self.batch = max(1, _BATCH_NUMBERS // (len(signs) * max(len(signs), shape[1])))

    def log_chance(self, normals: Tensor, states: Tensor) -> Tensor:
        """About the log chance, for each model. It doesn't depend on the model's own v."""
        found = []
        for part in zip(normals.split(self.batch), states.split(self.batch), strict=True):
            mean, hidden, _ = self._gaps(*part)
            guess = self._guess(mean, hidden)
            found.append(_orthant.approximate(mean, _covariance(hidden), guess)[0])
        return torch.cat(found)

    def estimate(self, normals: Sequence[Tensor], random: torch.Generator) -> Tensor:
        """The log of an unbiased estimate of each model's chance. `population` must be in float64.

        It is -∞ unless one of the draws that it counts, run as any other model, really is right.
        """
        found = []
        for part in zip(*(block.split(self.batch) for block in normals), strict=True):
            *below, last = (block.cpu().double() for block in part)
            states = outputs(self.stages[:-1], below)[-1]
            log_chances, completed = self._completed(last, states, random)
            found.append(log_chances.masked_fill_(~self._right(completed, states), -math.inf))
        return torch.cat(found)

    def hits(self, normals: Tensor, states: Tensor) -> int:
        """How many models are right with their own v."""
        return int(self._right(normals, states).sum())

    def _right(self, normals: Tensor, states: Tensor) -> Tensor:
        blocks = normals.split(self.sizes, dim=1)
        logits = outputs(self.population.stages[-2:], blocks, states)[-1]
        return (self.signs * logits.cpu() > self.margin).all(dim=1)

    def _turned(self, normals: Tensor, rotation: Tensor) -> Tensor:
        parts = zip(self.population.stages[-2:], normals.split(self.sizes, dim=1), strict=True)
        return torch.cat([stage.turn(part, rotation) for stage, part in parts], dim=1)

    def _completed(
        self, normals: Tensor, states: Tensor, random: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """Each estimate's log, and `normals` with one of its draws of v, picked by weight."""
        mean, hidden, direction = self._gaps(normals, states)
        covariance = _covariance(hidden)
        _, sites = _orthant.approximate(mean, covariance, self._guess(mean, hidden))
        gaps, log_weights = _orthant.draw(mean, covariance, sites, _DRAWS, random)
        gumbel = -torch.empty_like(log_weights).exponential_(generator=random).log()
        picked = gaps[torch.arange(len(gaps)), :, (log_weights + gumbel).argmax(dim=1)]

        # A free draw of v and the jitter, corrected to give those gaps, is a draw given them.
        free = torch.randn(len(hidden), 1, hidden.shape[1], generator=random, dtype=hidden.dtype)
        jitter = torch.randn(mean.shape, generator=random, dtype=hidden.dtype)
        missing = picked - mean - (free @ hidden)[:, 0] - jitter * _jitter(hidden).sqrt()
        v = free + (hidden @ torch.linalg.solve(covariance, missing[:, :, None])).mT

        normals = normals.clone()
        down = normals[:, self.sizes[0] // 2 : self.sizes[0]].unflatten(1, (states.shape[1], -1))
        down += direction.mT @ (v - direction @ down)
        return log_weights.logsumexp(dim=1) - math.log(log_weights.shape[1]), normals

    def _gaps(self, normals: Tensor, states: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """How far each string is past its threshold, as mean + N(0, I) · hidden; and u."""
        population, layer = self.population, self.population.layer
        mlp, readout = normals.split(self.sizes, dim=1)
        up, down = population.weights(self.index, mlp)
        [weights] = population.weights(self.index + 1, readout)
        inputs, width = states[:, :, 0], states.shape[1]
        hidden = layer.activate(up @ population.before(states)[:, :, 0])

        norm = None if layer.norm == "pre" else layer.mlp_norm
        if norm is not None:
            weights = weights - weights.mean(dim=2, keepdim=True)
        length = torch.linalg.vector_norm(weights, dim=2)
        direction = weights / length[:, :, None].clamp(min=torch.finfo(length.dtype).tiny)
        threshold = self.margin / length
        if norm is not None and self.margin:
            # The logit is length · t · √(width / (t² + |rest|² + width · ε)).
            rest = torch.baddbmm(inputs, down, hidden)
            rest -= rest.mean(dim=1, keepdim=True) + direction.mT @ (direction @ rest)
            room = width / threshold.square() - 1
            threshold = ((rest.square().sum(dim=1) + width * norm.eps) / room).sqrt()
        mean = self.signs * (direction @ inputs)[:, 0].cpu() - threshold.cpu()
        return mean, hidden.cpu() * (self.spread * self.signs), direction

    def _guess(self, mean: Tensor, hidden: Tensor) -> Tensor:
        """A gap's likely size: a part of what t varies by, between strings if the signs differ."""
        unsigned = hidden * self.signs
        if self.signs.min() < self.signs.max():
            unsigned -= unsigned.mean(dim=2, keepdim=True)
        size = torch.linalg.matrix_norm(unsigned) / math.sqrt(len(self.signs))
        return (_GUESS * size[:, None] + _jitter(hidden).sqrt()).expand_as(mean)


def _jitter(hidden: Tensor) -> Tensor:
    return _JITTER * hidden.square().sum(dim=1) + 1e-100


def _covariance(hidden: Tensor) -> Tensor:
    covariance = hidden.mT @ hidden
    covariance.diagonal(dim1=1, dim2=2).mul_(1 + _JITTER).add_(1e-100)
    return covariance
