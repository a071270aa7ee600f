"""Adaptive multilevel splitting (Cérou and Guyader, 2007) under a standard normal prior.

Keep the better half of the particles, copy them, and move the copies about without letting any
fall back. The product of the shares kept estimates the chance of the last level. The moves are
preconditioned Crank–Nicolson ones (Cotter et al., 2013), z → z·cos a + noise·sin a, which preserve
the prior exactly, so a move is accepted whenever it stays within the level.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from flipscope.core import InputError
from flipscope.geometry._swarm import Descent, Run, Stage, Swarm, outputs

Shortfall = Callable[[Tensor], Tensor]
"""Maps the last stage's output to each particle's score, in float64 on the CPU.

It is 0 on the event. Elsewhere it is the number of steps still to take, plus a fraction that says
how far off the next one is.
"""

_ACCEPTANCE = 0.35
_FEWEST_KEPT = 0.05
# A run has stalled when this many levels (six powers of ten) gain less than this.
_PATIENCE, _LEAST_GAIN = 20, 1e-4
_CACHED_NUMBERS = 2**19
_FIRST_BATCH = 50


@torch.no_grad()
def split(
    stages: Sequence[Stage], exact: Sequence[Stage], shortfall: Shortfall, run: Run
) -> Descent:
    """Estimate the chance that `shortfall` is 0. `exact` are `stages` in float64.

    Every block is moved `run.sweeps` times for each halving of the chance.
    """
    *body, last = stages
    scored = replace(last, run=lambda normals, below: shortfall(last.run(normals, below)))
    swarm = Swarm([*body, scored], run, _FIRST_BATCH)
    if not swarm.outputs[-1].isfinite().all():
        raise InputError("Some logits overflowed. Use a smaller scale, or layer norms.")
    descent, moves = Descent(hits=int((swarm.outputs[-1] == 0).sum())), _Moves(swarm)
    while True:
        scores = swarm.outputs[-1]
        limit = _next_limit(scores)
        kept = (scores <= limit).nonzero()[:, 0]
        share = len(kept) / run.particles
        descent.path.append((limit, descent.log10 + math.log10(share)))
        run.on_level(descent)
        if not scores[kept].any():
            # Count only what holds in float64: a search this deep can find lucky rounding errors.
            parts = zip(*(z[kept].cpu().double().split(16) for z in swarm.normals), strict=True)
            scores = torch.cat([shortfall(outputs(exact, part)[-1]) for part in parts])
            descent.confirmed = (scores == 0).double().mean().item()
            descent.stall = None if descent.confirmed else "its models were right only by rounding"
            return descent
        if len(descent.path) > _PATIENCE and descent.path[-_PATIENCE - 1][0] - limit < _LEAST_GAIN:
            descent.stall = "the score stopped improving"
            return descent
        if descent.log10 < run.floor:
            descent.stall = "it passed the floor"
            return descent
        # The particles kept are copied as evenly as their number allows.
        parents = kept[torch.randperm(len(kept), generator=swarm.random)]
        swarm.refill(parents[torch.arange(run.particles) % len(kept)])
        for _ in range(max(1, round(-run.sweeps * math.log2(share)))):
            moves.sweep(limit)


def _next_limit(scores: Tensor) -> float:
    """The worst score to keep: about the median, but a whole step if enough particles allow it.

    Cutting within a step squeezes the particles against one constraint, where they hardly move.
    """
    median = scores.median().item()
    whole = max(math.floor(median), 1)
    if (scores < whole).double().mean() >= _FEWEST_KEPT:
        return math.nextafter(whole, 0)
    return math.nextafter(median, 0) if scores.min() < median else median


class _Moves:
    """Each block's moves, with an angle that is tuned as the run goes on."""

    def __init__(self, swarm: Swarm) -> None:
        self.swarm, self.last = swarm, len(swarm.stages) - 1
        self.angles: dict[tuple[int, bool], float] = defaultdict(lambda: 0.5)

    def sweep(self, limit: float) -> None:
        """Move each block in turn, and after each the last: it is cheap, and others lean on it."""
        for stage in range(max(self.last, 1)):
            self._move(stage, limit)
            self._move(self.last, limit)
        if (offset := self.swarm.stages[-1].offset) is not None:
            self._move(self.last, limit, offset.to(self.swarm.device))

    def _move(self, stage: int, limit: float, only: Tensor | None = None) -> None:
        swarm, kind = self.swarm, (stage, only is None)
        # Particles differ in how much room they have, so the angles vary about the tuned one.
        angles = (self.angles[kind] * swarm.noise(1).exp()).clamp_(max=math.pi / 2)
        moving = swarm.normals[stage] if only is None else swarm.normals[stage][:, only]
        proposals = swarm.noise(moving.shape[1]).mul_(angles.sin()).addcmul_(moving, angles.cos())
        if only is not None:
            proposals = swarm.normals[stage].index_copy(1, only, proposals)

        widest = max(block[0].numel() for block in (proposals, *swarm.outputs[max(stage - 1, 0) :]))
        batch = max(1, _CACHED_NUMBERS // widest)
        accepted = swarm.move(
            stage, proposals, lambda scores, _: scores <= limit, turn_from=self.last, batch=batch
        )
        self.angles[kind] = min(self.angles[kind] * math.exp(accepted - _ACCEPTANCE), math.pi)
