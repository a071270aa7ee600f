"""What splitting and tempering share: models as normal numbers, which move a block at a time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from flipscope.geometry._result import Repeat

_NO_INPUT = torch.empty(0)


@dataclass(frozen=True)
class Stage:
    """One step of a forward pass, whose weights are a function of `size` standard normal numbers.

    `run` maps those numbers, (model, size), and the last stage's output to this one's. `turn` maps
    them and a rotation, (model, width, width), to the numbers that do to rotated states what they
    did to the original ones. Each of `units` is a part of the block that can move alone: for each
    number, the unit (a hidden neuron, say) that it belongs to, from 1, or 0 outside that part.
    A stage that is a whole model lists in `offset` the numbers that mostly shift all its logits.
    """

    size: int
    run: Callable[[Tensor, Tensor], Tensor]
    turn: Callable[[Tensor, Tensor], Tensor] = lambda normals, rotation: normals
    units: tuple[Tensor, ...] = ()
    offset: Tensor | None = None


def outputs(
    stages: Sequence[Stage], normals: Sequence[Tensor], below: Tensor = _NO_INPUT
) -> list[Tensor]:
    """Each stage's output, given the input to the first."""
    found = []
    for stage, block in zip(stages, normals, strict=True):
        found.append(below := stage.run(block, below))
    return found


@dataclass(frozen=True)
class Run:
    """The settings of one run of a sampler. It gives up below 10^`floor`."""

    particles: int
    sweeps: int
    floor: float
    seed: int
    device: torch.device
    on_level: Callable[["Descent"], None] = lambda descent: None


@dataclass
class Descent:
    """What a run has found. `path` and `stall` are those of its `Repeat`."""

    hits: int  # How many of the first, independent draws were in the event already.
    path: list[tuple[float, float]] = field(default_factory=list)
    stall: str | None = None
    confirmed: float = 1.0  # The share of the last particles that count.

    @property
    def log10(self) -> float:
        return self.path[-1][1] if self.path else 0.0

    def record(self) -> Repeat:
        log10 = None if self.stall else min(self.log10 + math.log10(self.confirmed), 0.0)
        path = [(round(level, 6), round(depth, 4)) for level, depth in self.path]
        return Repeat(log10_volume=log10, stall=self.stall, path=path)


class Swarm:
    """The particles: for each stage its normal numbers, and its output as last computed."""

    def __init__(self, stages: Sequence[Stage], run: Run, batch: int) -> None:
        self.stages, self.count, self.device = stages, run.particles, run.device
        self.random = torch.Generator().manual_seed(run.seed)
        self.normals = [self.noise(stage.size) for stage in stages]
        # A few at a time: attention needs far more memory than the states that are kept.
        parts = zip(*(block.split(batch) for block in self.normals), strict=True)
        found = zip(*(outputs(stages, part) for part in parts), strict=True)
        self.outputs = [torch.cat(pieces) for pieces in found]

    def noise(self, size: int) -> Tensor:
        return torch.randn(self.count, size, generator=self.random).to(self.device)

    def refill(self, parents: Tensor) -> None:
        self.normals = [block[parents] for block in self.normals]
        self.outputs = [block[parents] for block in self.outputs]

    def move(
        self,
        first: int,
        proposals: Tensor,
        accepts: Callable[[Tensor, slice], Tensor],
        *,
        turn_from: int,
        batch: int,
    ) -> float:
        """Offer each particle a new block for stage `first`, and return the share that took it.

        `accepts` judges the last outputs of some particles. Much of a move only rotates the states,
        so the blocks from `turn_from` on turn with their input, which allows steps about three
        times as long. The move stays exact: a rotation preserves the normal distribution, and the
        reverse move would apply the inverse rotation.
        """
        accepted = 0
        for part in (slice(start, start + batch) for start in range(0, self.count, batch)):
            below = self.outputs[first - 1][part] if first else _NO_INPUT
            states = self.stages[first].run(proposals[part], below)
            changes = [(self.normals[first], proposals[part]), (self.outputs[first], states)]
            for index, stage in enumerate(self.stages[first + 1 :], start=first + 1):
                block = self.normals[index][part]
                if index >= turn_from:
                    rotation = rotation_between(self.outputs[index - 1][part], states)
                    block = stage.turn(block, rotation)
                    changes.append((self.normals[index], block))
                states = stage.run(block, states)
                changes.append((self.outputs[index], states))

            good = accepts(states, part).nonzero()[:, 0]
            for old, new in changes:
                rows = good.to(old.device)
                old[part].index_copy_(0, rows, new.index_select(0, rows))
            accepted += len(good)
        return accepted / self.count


def rotation_between(before: Tensor, after: Tensor) -> Tensor:
    """Schönemann's solution to Procrustes' problem, for each particle's states (width, …)."""
    overlap = (after.flatten(2) @ before.flatten(2).mT).nan_to_num_(0, 0, 0).cpu().double()
    # Directions that no feature takes stay where they are.
    ridge = 1e-5 * torch.linalg.matrix_norm(overlap, keepdim=True)
    left, _, right = torch.linalg.svd(overlap + ridge * torch.eye(overlap.shape[1]))
    return (left @ right).to(after)
