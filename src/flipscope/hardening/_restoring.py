"""The penalty that hardens: a copy's lower layers learn to undo the change.

At a third of its depth, the copy's hidden states for a changed example are drawn towards the
original's for the clean one. Every changed token then teaches something, where a score would give
one number for the example, and no pass goes on through the upper layers, which stay as they were.
"""

import copy
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from flipscope.core import InputError, mode
from flipscope.hardening._pairs import Pairs
from flipscope.runtime import Batch, apply, differentiable, values_of
from flipscope.training import Training

_LAYERS_RATE, _TABLE_RATE = 1e-4, 2e-3
_KEPT_WEIGHT, _PLAIN_WEIGHT = 4.0, 0.3
_BATCHES_FOR_METRIC, _BATCHES_FOR_PIECES = 5, 120
_WARM_UP = 5
_SHARE_KEPT = 0.6


class _Reached(BaseException):
    """Not an `Exception`, so that a model's own handlers let it through."""


class Restoring:
    """A penalty for `Training`, whose inputs are the numbers of steps. It trains `student`."""

    weight = 1.0

    def __init__(self, pairs: Pairs) -> None:
        self._pairs, self._original = pairs, pairs.experiment.model
        teacher: Any = self._original.function
        self._teacher, self.student = teacher, copy.deepcopy(teacher).float().eval()
        self._layer = _a_third_deep(self.student)
        self.student.requires_grad_(True)
        self._variance, self._metric = self._what_scores_depend_on()
        for part in self.student.modules():
            if isinstance(part, nn.Embedding):
                part.requires_grad_(False)
        self._tables: list[Tensor] = []
        if pairs.experiment.site.rewrites:
            table = self.student.get_input_embeddings().weight.requires_grad_(True)
            fragments = self._fragments(len(table)).to(table)[:, None]
            table.register_hook(lambda gradient: gradient * fragments)
            self._tables.append(table)

    def training(self, left: Callable[[int], float]) -> Training:
        """`left` gives the share of the budget that remains at a step."""

        def optimizer(parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
            layers = [p for p in parameters if all(p is not table for table in self._tables)]
            groups: Any = [{"params": layers}, {"params": self._tables, "lr": _TABLE_RATE}]
            return torch.optim.Adam(groups, _LAYERS_RATE, betas=(0.9, 0.99), fused=True)

        return Training(
            self.student,
            lambda _, step: (torch.tensor([step]), torch.zeros(1)),
            loss=lambda scores, _: scores,  # No label counts: the penalty has all the weight.
            penalty=self,
            optimizer=optimizer,
            schedule=lambda step: min((step + 1) / _WARM_UP, 1.0, 2 * left(step)),
            seed=self._pairs.experiment.seed,
        )

    @torch.no_grad()
    def finished(self) -> nn.Module:
        """The student, with its layers moved part of the way back (Wortsman et al., 2022). That
        costs little of the gain, and undoes much of the drift on clean examples."""
        for own, first in zip(self.student.parameters(), self._teacher.parameters(), strict=True):
            if all(own is not table for table in self._tables):
                own.lerp_(first.to(own), 1 - _SHARE_KEPT)
        return self.student.to(self._teacher.dtype)

    def __call__(self, model: nn.Module, inputs: Any) -> tuple[Tensor, Tensor]:
        """A token's error e costs |e|² + eᵀMe, each scaled so that guessing the mean costs 1."""
        with mode(model, False), self._pairs.at(int(inputs), model) as pair:
            states = self._states(model, pair.changed)
        with torch.no_grad():
            targets = self._states(self._teacher, pair.clean)
        errors = states - (targets if pair.sources is None else pair.sources @ targets)
        plain = errors.square().sum(-1) / self._variance
        weighted = ((errors @ self._metric) * errors).sum(-1)
        if pair.sources is None or pair.kept is None:
            loss = _mean(plain + weighted, _real(pair.changed, states))
        else:
            changed = pair.sources.any(-1) & ~pair.kept
            loss = _KEPT_WEIGHT * _mean(plain + weighted, pair.kept)
            loss = loss + _mean(_PLAIN_WEIGHT * plain + weighted, changed)
        return loss.new_zeros(()), loss

    def _scores(self, function: Any, inputs: Batch) -> Any:
        """The copy is in float32, whatever the original's type."""
        cast = apply(inputs, lambda x: x.to(function.dtype) if x.is_floating_point() else x)
        return self._original.forward(function, cast)

    def _states(self, function: nn.Module, inputs: Batch) -> Tensor:
        """[row, token, feature], from a pass that stops at the layer."""
        found: list[Tensor] = []

        def stop(_module: nn.Module, _inputs: Any, output: Any) -> None:
            found.append(_first(output))
            raise _Reached

        with function.get_submodule(self._layer).register_forward_hook(stop), suppress(_Reached):
            self._scores(function, inputs)
        return _by_token(found[0]).float()

    def _what_scores_depend_on(self) -> tuple[Tensor, Tensor]:
        """The states' variance, and M = Σ ggᵀ over tokens, where g is the margin's gradient."""
        outputs: list[Tensor] = []
        states, gradients, layer = [], [], self.student.get_submodule(self._layer)
        for step in range(_BATCHES_FOR_METRIC):
            with self._pairs.at(step, self.student) as pair:
                self._states(self.student, pair.changed)  # A change inside the model must be used.
            outputs.clear()
            watching = layer.register_forward_hook(lambda *seen: outputs.append(_first(seen[2])))
            with watching, differentiable(self.student):
                margins = self._scores(self.student, pair.clean).topk(2).values.diff()
                gradient = _by_token(torch.autograd.grad(margins.sum(), outputs[0])[0])
            real = _real(pair.clean, gradient)
            gradient = nn.functional.normalize(gradient, dim=(1, 2), eps=1e-30)  # type: ignore[arg-type]
            gradients.append(gradient[real])
            states.append(_by_token(outputs[0].detach())[real])
        g, spread = torch.cat(gradients), torch.cat(states)
        spread, metric = spread - spread.mean(0), g.T @ g
        scale = ((spread @ metric) * spread).sum(-1).mean()
        return spread.square().sum(-1).mean().clamp(min=1e-12), metric / scale.clamp(min=1e-12)

    def _fragments(self, size: int) -> Tensor:
        """The pieces that mostly come from edits. Only their embeddings are trained, since Adam
        would move a rare clean word's as far on one sighting."""
        counts = torch.zeros(2, size)
        for step in range(_BATCHES_FOR_PIECES):
            with self._pairs.at(step, self.student) as pair:
                for count, batch in zip(counts, (pair.clean, pair.changed), strict=True):
                    ids = values_of(batch, "input_ids")[values_of(batch, "attention_mask") != 0]
                    count += ids.cpu().bincount(minlength=size)
        return counts[1] > 2 * counts[0]


def _a_third_deep(model: nn.Module) -> str:
    """The name of the layer that ends the first third of the model's main stack."""
    stacks = {
        name: part
        for name, part in model.named_modules()
        if isinstance(part, nn.ModuleList) and len(part)
    }
    if not stacks:
        raise InputError(
            f"harden trains a model's lower layers, and a {type(model).__name__} has no list of "
            "layers. Train it with flipscope.penalty instead."
        )
    name = max(stacks, key=lambda name: sum(p.numel() for p in stacks[name].parameters()))
    return f"{name}.{(len(stacks[name]) - 1) // 3}"


def _first(output: Any) -> Tensor:
    return output if isinstance(output, Tensor) else output[0]


def _by_token(states: Tensor) -> Tensor:
    """A feature map's places are its tokens."""
    return states.flatten(2).mT if states.ndim > 3 else states


def _real(inputs: Batch, states: Tensor) -> Tensor:
    """[row, token]: what isn't padding."""
    mask = None if isinstance(inputs, Tensor) else inputs.get("attention_mask")
    if mask is None or mask.shape != states.shape[:2]:
        return states.new_ones(states.shape[:2], dtype=torch.bool)
    return mask != 0


def _mean(values: Tensor, chosen: Tensor) -> Tensor:
    return (values * chosen).sum() / chosen.sum().clamp(min=1)
