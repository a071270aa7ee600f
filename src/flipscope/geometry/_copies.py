"""Many copies of any module, each with the weights that its own normal numbers give."""

import copy
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from flipscope.core import InputError, derive_seed
from flipscope.geometry._batching import batchable
from flipscope.geometry._build import Architecture, all_seeded
from flipscope.geometry._initialisation import redraw
from flipscope.geometry._replay import ALL_NORMALS, Tape, UnknownPrior
from flipscope.geometry._swarm import Stage

_CHECKS = 8
_BATCH_POSITIONS = 2**14
Weights = dict[str, Tensor]


class _Recorded:
    """One model, and the way from normal numbers to the weights and buffers of any other."""

    def __init__(self, arch: Architecture, length: int, seed: int) -> None:
        tape, init, scale = Tape(), arch.prior.init, arch.prior.scale
        with all_seeded(seed):
            made = tape.record(partial(arch.made, length))
            lazy = isinstance(made, nn.Module) and any(map(nn.parameter.is_lazy, made.parameters()))
            adapt = partial(arch.adapt, made, length)
            self.model = (tape.record(adapt) if lazy else adapt()).eval()
            if init and scale:
                tape.record(partial(redraw, self.model, init, scale, partial(_unit, init)))
        tensors = dict(self.model.named_parameters()) | dict(self.model.named_buffers())
        self.steps = {name: tape.step(t) for name, t in tensors.items() if tape.is_random(t)}
        self.draws = {draw: tape.draws[draw] for draw in tape.used_by(self.steps.values())}
        self.normals = torch.cat([torch.empty(0), *(z.flatten() for z in self.draws.values())])

    def weights(self, normals: Tensor) -> Weights:
        parts = normals.split([z.numel() for z in self.draws.values()])
        known = {
            d: part.view(z.shape) for (d, z), part in zip(self.draws.items(), parts, strict=True)
        }
        known[ALL_NORMALS] = normals
        return {name: step.value(known) for name, step in self.steps.items()}


class Copies:
    """`stage` maps normal numbers, (model, size), to logits on `strings`; `exact` in float64."""

    def __init__(
        self, arch: Architecture, strings: Tensor, seed: int, device: torch.device
    ) -> None:
        self.notes: list[str] = []
        try:
            self._first, self._free = _replayable(arch, strings, seed)
        except UnknownPrior as error:
            raise UnknownPrior(
                f"No move is known to preserve the initialisation of {arch.prior.arch}, because "
                f"{error}. Draw its weights by PyTorch's rand, randn or nn.init, with no fixed "
                "seed, and keep them in parameters or buffers; or give init, to redraw them."
            ) from error
        model, cpu = self._first.model, torch.device("cpu")
        self.stage = self._stage(model, strings, device, None)
        try:
            self.exact = self._stage(model, strings, cpu, torch.float64)
        except (RuntimeError, TypeError):
            self.exact = self._stage(model, strings, cpu, None)
            self.notes.append("The model doesn't run in float64, so rounding wasn't ruled out.")

    @torch.no_grad()
    def _stage(
        self, model: nn.Module, strings: Tensor, device: torch.device, dtype: torch.dtype | None
    ) -> Stage:
        model = copy.deepcopy(model).to(device, dtype).requires_grad_(False)
        strings = strings.to(device, torch.long)
        like = dict(model.named_parameters()) | dict(model.named_buffers())
        fixed, free = self._first.normals, self._free.nonzero()[:, 0]

        def logits(normals: Tensor) -> Tensor:
            normals = normals.to(fixed)  # The steps hold constants on the CPU.
            if len(free) < len(fixed):
                normals = fixed.scatter(0, free, normals)
            weights = {name: w.to(like[name]) for name, w in self._first.weights(normals).items()}
            return torch.func.functional_call(model, weights, (strings,))

        def together(normals: Tensor) -> Tensor:
            with batchable(model):
                size = max(1, _BATCH_POSITIONS // strings.numel())
                return torch.vmap(logits, chunk_size=size if size < len(normals) else None)(normals)

        def in_turn(normals: Tensor) -> Tensor:
            return torch.stack([logits(row) for row in normals])

        trial = torch.randn(2, len(free), generator=torch.Generator().manual_seed(0))
        expected = in_turn(trial)
        try:
            run = together if _close(together(trial), expected) else in_turn
        except (RuntimeError, TypeError):  # It branches on its values, or has a custom kernel.
            run = in_turn
        return Stage(len(free), lambda normals, _: run(normals), offset=self._offset(run, trial))

    def _offset(self, run: Callable[[Tensor], Tensor], trial: Tensor) -> Tensor:
        """The numbers of the draw that shifts the logits most and reshapes them least.

        That is the last bias, if there is one. A poor choice would cost speed, but no exactness.
        """
        sizes = torch.tensor([z.numel() for z in self._first.draws.values()])
        owner = torch.arange(len(sizes)).repeat_interleave(sizes)[self._free]
        masks = owner == owner.unique()[:, None]
        changes = run(torch.where(masks, trial[1], trial[0])) - run(trial[:1])
        shifts = changes.mean(dim=1).abs() / (changes.std(dim=1) + 1e-6 * changes.abs().max())
        return masks[int(shifts.nan_to_num(0).argmax())].nonzero()[:, 0]


@torch.no_grad()
def _replayable(arch: Architecture, strings: Tensor, seed: int) -> tuple[_Recorded, Tensor]:
    """A recording that gives the logits of other real models, and which of its numbers vary."""
    bits, few = strings.shape[1], strings[:: max(1, len(strings) // 16)].long()
    first, *others = (_Recorded(arch, bits, derive_seed(seed, "replay", i)) for i in range(_CHECKS))
    if not torch.equal(first.model(few).nan_to_num(), first.model(few).nan_to_num()):
        raise InputError(
            f"The model of {arch.prior.arch} answers differently twice, even in evaluation mode, "
            "so it computes no one function. Turn off its sampling."
        )
    for other in others:
        if other.normals.shape != first.normals.shape:
            raise UnknownPrior("its models differ in their number of weights")
        weights = first.weights(other.normals) if first.draws else {}
        if not _close(torch.func.functional_call(first.model, weights, (few,)), other.model(few)):
            raise UnknownPrior(
                "some of its randomness comes from outside PyTorch, or is kept in a plain attribute"
            )
    free = torch.stack([other.normals != first.normals for other in others]).any(dim=0)
    if not free.any():
        raise UnknownPrior("every model that it builds is the same")
    return first, free


def _unit(init: str, shape: torch.Size) -> Tensor:
    return torch.empty(shape).uniform_(-1, 1) if init.endswith("uniform") else torch.randn(shape)


def _close(found: Tensor, expected: Tensor) -> bool:
    size = expected.nan_to_num(0, 0, 0).abs().max().item()
    return torch.allclose(found, expected, rtol=0, atol=1e-3 * size, equal_nan=True)
