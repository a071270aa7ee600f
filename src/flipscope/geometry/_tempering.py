"""Sequential Monte Carlo (Del Moral, Doucet and Jasra, 2006) for the mean of a chance.

The particles start from a standard normal prior, which is multiplied by the chance to a power that
rises from 0 towards 1. Each rise reweights the particles, and the product of the mean weights
estimates the mean chance. Between rises they are resampled, and make the preconditioned
Crank–Nicolson moves of `_splitting`, accepted by Metropolis's rule.

The chance that steers them may be an approximation. The last reweighting divides it out again.
"""

import math
from collections.abc import Callable, Sequence

import torch
from scipy import optimize
from torch import Tensor

from flipscope.core import InputError
from flipscope.geometry._swarm import Descent, Run, Stage, Swarm

Exact = Callable[[list[Tensor], torch.Generator], Tensor]
"""Maps each stage's normal numbers to the log of an unbiased estimate of each particle's chance."""

_ACCEPTANCE = 0.3
_FEWEST_UNITS = 3
_TURN_BELOW = 0.25  # Jumps longer than this are accepted without turning, which isn't free.


@torch.no_grad()
def temper(
    stages: Sequence[Stage],
    exact: Exact,
    hits: Callable[[Tensor, Tensor], int],
    batch: int,
    run: Run,
) -> Descent:
    """Estimate the mean chance. The last stage gives about its log.

    Every block is moved about `run.sweeps` times while the weights would lose half their effective
    number. The path's score is what the power still lacks of 1. `batch` particles run at a time.
    `hits` counts the first particles in the event, from the last stage's numbers and input.
    """
    swarm = Swarm(stages, run, batch)
    if not all(states.isfinite().all() for states in swarm.outputs[:-1]):
        raise InputError("Some states overflowed. Use a smaller scale, or layer norms.")
    descent, power = Descent(hits=hits(swarm.normals[-1], swarm.outputs[-2])), 0.0
    movable = [(index, units) for index, stage in enumerate(stages) for units in stage.units]
    jumps = [0.5] * len(movable)
    while True:
        log_chances = swarm.outputs[-1]
        rise = _next_rise(log_chances, 1 - power, kept=1 / (1 + run.sweeps**-2))
        if last := rise == 1 - power:
            log_weights = exact(swarm.normals, swarm.random)
            log_weights -= power * log_chances if power else 0
        else:
            log_weights = rise * log_chances
        log_mean = log_weights.logsumexp(0).item() - math.log(run.particles)
        if not math.isfinite(log_mean):
            # Nothing says how far below this run's volume lies, so it can't count as negligible.
            descent.path.append((1 - power, descent.log10))
            descent.stall = "no model had any chance"
            return descent
        power += rise
        descent.path.append((0.0 if last else 1 - power, descent.log10 + log_mean / math.log(10)))
        run.on_level(descent)
        if descent.log10 < run.floor:
            descent.stall = "it passed the floor"
        if last or descent.stall:
            return descent
        swarm.refill(_parents(log_weights, swarm.random))
        for index, (stage, units) in enumerate(movable):
            jumps[index] = _move(swarm, stage, units, jumps[index], power, batch)


def _next_rise(log_chances: Tensor, most: float, kept: float) -> float:
    """The rise in the power, up to `most`, whose weights keep that share of effective particles."""
    possible = log_chances[log_chances.isfinite()]

    def excess(log_rise: float) -> float:
        weights = (math.exp(log_rise) * possible).softmax(dim=0)
        return 1 / weights.square().sum().item() - kept * len(possible)

    if not len(possible) or excess(math.log(most)) >= 0:
        return most
    return math.exp(optimize.brentq(excess, -700, math.log(most)))


def _parents(log_weights: Tensor, random: torch.Generator) -> Tensor:
    """Systematic resampling: each particle has within one of its expected number of copies."""
    marks = torch.arange(1, len(log_weights) + 1) - torch.rand(1, generator=random).double()
    totals = log_weights.softmax(dim=0).cumsum(dim=0)
    return torch.searchsorted(totals, marks / len(marks) * totals[-1])


def _move(swarm: Swarm, stage: int, units: Tensor, jump: float, power: float, batch: int) -> float:
    """Move one part of a block by Metropolis's rule, and return the jump to try next."""
    proposals = _propose(swarm.normals[stage], units, jump, swarm.random)
    bars = swarm.outputs[-1] + torch.rand(swarm.count, generator=swarm.random).log() / power
    # A later block that turns keeps its ReLUs' kinks among the strings.
    turn_from = stage + 1 if jump < _TURN_BELOW else len(swarm.stages)
    accepted = swarm.move(
        stage, proposals, lambda logs, part: logs > bars[part], turn_from=turn_from, batch=batch
    )
    return min(jump * math.exp(4 * (accepted - _ACCEPTANCE)), 2.0)


def _propose(normals: Tensor, units: Tensor, jump: float, random: torch.Generator) -> Tensor:
    """Numbers whose correlation with the old is about 1 - `jump`, in the part that moves.

    A small change to every ReLU moves every kink, so redrawing a few units is accepted far more
    often. Only where that would leave fewer than `_FEWEST_UNITS` do they move part of the way.
    """
    count = int(units.max())
    jumps = torch.randn(len(normals), 1, generator=random).exp_().mul_(jump).clamp_(max=1)
    share = jumps.clamp(min=min(1, _FEWEST_UNITS / count))
    chosen = torch.rand(len(normals), 1 + count, generator=random) < share
    chosen[:, 0] = False
    kept = torch.where(chosen, 1 - jumps / share, 1)
    start, stop = units.nonzero()[[0, -1], 0].tolist()
    moving = slice(start, stop + 1)
    kept = kept.index_select(1, units[moving])
    noise = torch.randn(kept.shape, generator=random).mul_((1 - kept.square()).sqrt_())
    proposals = normals.clone()
    proposals[:, moving].mul_(kept.to(normals)).add_(noise.to(normals))
    return proposals
