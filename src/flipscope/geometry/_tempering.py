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
from flipscope.geometry._population import Stage
from flipscope.geometry._splitting import Descent, outputs, rotation_between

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
    *,
    particles: int,
    sweeps: int,
    floor: float,
    seed: int,
    device: torch.device,
    batch: int,
    on_level: Callable[[Descent], None] = lambda descent: None,
) -> Descent:
    """Estimate the mean chance, giving up below 10^`floor`. The last stage gives about its log.

    Every block is moved about `sweeps` times while the weights would lose half their effective
    number. The path's score is what the power still lacks of 1. `batch` particles run at a time.
    `hits` counts the first particles in the event, from the last stage's numbers and input.
    """
    swarm = _Swarm(stages, particles, seed, device, batch)
    descent, power = Descent(hits=hits(swarm.normals[-1], swarm.outputs[-2])), 0.0
    while True:
        log_chances = swarm.outputs[-1]
        rise = _next_rise(log_chances, 1 - power, kept=1 / (1 + sweeps**-2))
        if last := rise == 1 - power:
            log_weights = exact(swarm.normals, swarm.random)
            log_weights -= power * log_chances if power else 0
        else:
            log_weights = rise * log_chances
        log10 = descent.log10 + (log_weights.logsumexp(0).item() - math.log(particles)) / math.log(
            10
        )
        if not math.isfinite(log10):
            # Nothing says how far below this run's volume lies, so it can't count as negligible.
            descent.path.append((1 - power, descent.log10))
            descent.stall = "no model had any chance"
            break
        power += rise
        descent.path.append((0.0 if last else 1 - power, log10))
        on_level(descent)
        if log10 < floor:
            descent.stall = "it passed the floor"
        if last or descent.stall:
            break
        swarm.resample(log_weights)
        swarm.sweep(power)
    return descent


def _next_rise(log_chances: Tensor, most: float, kept: float) -> float:
    """The rise in the power, up to `most`, whose weights keep that share of effective particles."""
    possible = log_chances[log_chances.isfinite()]

    def excess(log_rise: float) -> float:
        weights = (math.exp(log_rise) * possible).softmax(dim=0)
        return 1 / weights.square().sum().item() - kept * len(possible)

    if not len(possible) or excess(math.log(most)) >= 0:
        return most
    return math.exp(optimize.brentq(excess, -700, math.log(most)))


class _Swarm:
    """The particles: for each stage its normal numbers, and its output as last computed."""

    def __init__(
        self, stages: Sequence[Stage], count: int, seed: int, device: torch.device, batch: int
    ) -> None:
        self.stages, self.count = stages, count
        self.parts = [slice(start, start + batch) for start in range(0, count, batch)]
        self.random = torch.Generator().manual_seed(seed)
        self.normals = [
            torch.randn(count, stage.size, generator=self.random).to(device) for stage in stages
        ]
        nothing = torch.empty(0)
        found = (outputs(stages, [z[part] for z in self.normals], nothing) for part in self.parts)
        self.outputs = [torch.cat(pieces) for pieces in zip(*found, strict=True)]
        if not all(states.isfinite().all() for states in self.outputs[:-1]):
            raise InputError("Some states overflowed. Use a smaller scale, or layer norms.")
        self.movable = [(i, units) for i, stage in enumerate(stages) for units in stage.units]
        self.jumps = [0.5] * len(self.movable)

    def resample(self, log_weights: Tensor) -> None:
        """Systematically, so that each particle has within one of its expected number of copies."""
        marks = torch.arange(1, self.count + 1) - torch.rand(1, generator=self.random).double()
        totals = log_weights.softmax(dim=0).cumsum(dim=0)
        parents = torch.searchsorted(totals, marks / self.count * totals[-1])
        self.normals = [block[parents] for block in self.normals]
        self.outputs = [block[parents] for block in self.outputs]

    def sweep(self, power: float) -> None:
        for index, (stage, units) in enumerate(self.movable):
            proposals = self._propose(self.normals[stage], units, self.jumps[index])
            bars = self.outputs[-1] + torch.rand(self.count, generator=self.random).log() / power
            turn = self.jumps[index] < _TURN_BELOW
            accepted = sum(self._try(stage, at, proposals[at], bars[at], turn) for at in self.parts)
            tuned = self.jumps[index] * math.exp(4 * (accepted / self.count - _ACCEPTANCE))
            self.jumps[index] = min(tuned, 2.0)

    def _propose(self, normals: Tensor, units: Tensor, jump: float) -> Tensor:
        """Numbers whose correlation with the old is about 1 - `jump`, in the part that moves.

        A small change to every ReLU moves every kink, so redrawing a few units is accepted far more
        often. Only where that would leave fewer than `_FEWEST_UNITS` do they move part of the way.
        """
        count = int(units.max())
        jumps = torch.randn(self.count, 1, generator=self.random).exp_().mul_(jump).clamp_(max=1)
        share = jumps.clamp(min=min(1, _FEWEST_UNITS / count))
        chosen = torch.rand(self.count, 1 + count, generator=self.random) < share
        chosen[:, 0] = False
        kept = torch.where(chosen, 1 - jumps / share, 1)
        start, stop = units.nonzero()[[0, -1], 0].tolist()
        moving = slice(start, stop + 1)
        kept = kept.index_select(1, units[moving])
        noise = torch.randn(kept.shape, generator=self.random).mul_((1 - kept.square()).sqrt_())
        proposals = normals.clone()
        proposals[:, moving].mul_(kept.to(normals)).add_(noise.to(normals))
        return proposals

    def _try(self, first: int, part: slice, proposals: Tensor, bars: Tensor, turn: bool) -> int:
        """Give some particles their proposed block if their log chance passes its bar; count them.

        With `turn`, each later block follows its input, as in `_splitting.turned`. That
        keeps its ReLUs' kinks among the strings, and allows steps about three times as long.
        """
        below = self.outputs[first - 1][part] if first else torch.empty(0)
        normals, found = [proposals], [self.stages[first].run(proposals, below)]
        for index, stage in enumerate(self.stages[first + 1 :], start=first + 1):
            block = self.normals[index][part]
            if turn:
                block = stage.turn(
                    block, rotation_between(self.outputs[index - 1][part], found[-1])
                )
            normals.append(block)
            found.append(stage.run(block, found[-1]))

        good = (found[-1] > bars).nonzero()[:, 0]
        olds = *self.normals[first:], *self.outputs[first:]
        for old, new in zip(olds, normals + found, strict=True):
            old[part].index_copy_(0, good.to(old.device), new[good])
        return len(good)
