"""Carrying out `Each`: two sets of scores, compared position by position."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from flipscope.core import Floats, Indices, InputError, some
from flipscope.runtime import Batch, Outputs, values_of
from flipscope.sensitivity.model._forward import Forward
from flipscope.sensitivity.spec import Argmax, Each, Noted, as_decision

_SCORES_AT_ONCE, _ANSWERS_SHOWN = 1 << 21, 12
_MORE_THAN_ROUNDING = 0.05
"""As a share of the largest score, even in 16 bits."""


@dataclass(frozen=True, eq=False)
class PositionScores(Noted):
    scores: Tensor
    """[position, ...], of one example."""


class Others(NamedTuple):
    """The positions that one draw is judged by."""

    places: Indices
    distances: Indices
    """From the nearest changed token; negative before it."""
    unmoved: int = 0
    """How many positions at the start are taken to keep their scores."""

    @classmethod
    def around(cls, changed: Indices, places: Indices, unmoved: int = 0) -> "Others":
        gaps = places[:, None] - changed
        return cls(places, gaps[np.arange(len(places)), np.abs(gaps).argmin(axis=1)], unmoved)


class Compared(NamedTuple):
    """What one draw did. The arrays are [position compared]."""

    distances: Indices
    changed: Floats
    moved: Floats
    """KL(clean ‖ perturbed) in nats for classes, and otherwise the scores' mean absolute change."""
    named: Callable[[Indices], tuple[list[str], list[str]]]
    """From some of those positions to their answers, before and after."""


def kl_divergence(clean: Tensor, perturbed: Tensor) -> Tensor:
    """Σ p (log p - log q), for logits [position, class]."""
    log_p, log_q = clean.log_softmax(dim=1), perturbed.log_softmax(dim=1)
    return (log_p.exp() * (log_p - log_q)).sum(dim=1).clamp(min=0)


class ByPosition:
    """`Each`, for `PositionScores`. The site settles `axis` and `over` from the first example."""

    compares: ClassVar[bool] = True

    def __init__(self, each: Each, tokenizer: Any, class_names: Sequence[str] | None) -> None:
        self.each, self.over, self.axis = each, each.over, 1
        self.rule = as_decision(each.decision or Argmax())
        self.diverges = isinstance(self.rule.given, Argmax)
        self._tokenizer, self._class_names = tokenizer, class_names or ()

    def answer(self, outputs: Sequence[PositionScores]) -> list[str]:
        """The first few of each row's answers."""
        found = []
        for scores in (_finite(output.scores) for output in outputs):
            self.rule.check(scores)
            names = self._names(scores[:_ANSWERS_SHOWN])
            constant = len(self.rule.answer(scores).unique()) == 1
            more = ", …" * (len(scores) > len(names))
            found.append(f"{names[0]} throughout" if constant else ", ".join(names) + more)
        return found

    def changed(self, outputs: Sequence[PositionScores], answer: Sequence[str]) -> list[bool]:
        raise InputError("Each() follows a changed token, and nothing here changes one.")

    def margin(self, outputs: Sequence[PositionScores], answer: Sequence[str]) -> list[float]:
        return [math.nan] * len(outputs)

    def by_position(self, new: PositionScores, old: PositionScores, others: Others) -> Compared:
        before, after, found = old.scores, _finite(new.scores), [old.scores.new_zeros(2, 0)]
        if others.unmoved:
            _check_causal(before[others.unmoved - 1], after[others.unmoved - 1])
        places = torch.as_tensor(others.places, device=before.device)
        step = max(1, _SCORES_AT_ONCE // before[0].numel())
        for part in (places[start : start + step] for start in range(0, len(places), step)):
            p, q = before[part], after[part]
            moved = kl_divergence(p, q) if self.diverges else (p - q).abs()
            changed = self.rule.changed(q, self.rule.answer(p))
            found.append(torch.stack([changed.to(moved), moved.reshape(len(part), -1).mean(dim=1)]))
        changed, moved = torch.cat(found, dim=1).cpu().double().numpy()

        def named(which: Indices) -> tuple[list[str], list[str]]:
            return self._names(before[places[which]]), self._names(after[places[which]])

        return Compared(others.distances, changed, moved, named)

    def _names(self, scores: Tensor) -> list[str]:
        answers, classes = self.rule.answer(scores), scores[0].numel()
        if self.diverges and self.rule.answers is None:
            if self._tokenizer is not None and classes >= self._tokenizer.vocab_size:
                return [repr(self._tokenizer.decode([answer])) for answer in answers.tolist()]
            if classes == len(self._class_names):
                return [self._class_names[answer] for answer in answers.tolist()]
        rows = answers.reshape(len(answers), -1).tolist()
        return [some([f"{n:.4g}" if n % 1 else f"{n:.0f}" for n in row]) for row in rows]


def _finite(scores: Tensor) -> Tensor:
    if not (math.isfinite(scores.sum()) or scores.isfinite().all()):
        raise InputError(
            "The model gave NaN or infinite scores, so it has no answers to compare. Check the "
            "data and the weights, use a smaller sigma, or run the model in float32."
        )
    return scores


def _check_causal(before: Tensor, after: Tensor) -> None:
    if (before - after).abs().max() > _MORE_THAN_ROUNDING * before.abs().max().clamp(min=0.1):
        raise InputError(
            "The model seemed causal at first, but a change has now moved an earlier position's "
            "scores. Say which positions to compare, as in Each(over='others') (--over others)."
        )


class AllPositions(Forward):
    """For a module that, like nanoGPT's, scores only its last position unless it has `targets`."""

    def __init__(self, forward: Forward, with_targets: bool = False) -> None:
        super().__init__(forward._own)
        self._forward, self._with_targets, self.can = forward, with_targets, forward.can

    def __call__(self, function: Callable[..., Any], inputs: Batch) -> Outputs:
        if self._with_targets:
            function = functools.partial(function, targets=values_of(inputs, "input_ids").long())
        return self._forward(function, inputs)

    def probed(self, inputs: Batch) -> Forward:
        if self._with_targets:
            return self
        forward = self._forward.probed(inputs)
        narrow = forward(self._own, inputs).shape[1:2] == (1,)
        needs_targets = narrow and "targets" in self._signature.parameters
        return AllPositions(forward, True) if needs_targets else forward
