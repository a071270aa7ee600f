"""One model's sensitivity profile, from every string or from a sample of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from flipscope.boolean import Family, _models, _packed, profiles
from flipscope.core import InputError
from flipscope.geometry._architectures import BitLSTM
from flipscope.geometry._evaluator import Evaluator, suits
from flipscope.geometry._recogniser import Recogniser, layers_of

Array = NDArray[Any]

_REFERENCE_STRINGS = 128
_TIE = 1e-5  # Logits this close, relative to the largest, differ by float32 rounding.


@dataclass(frozen=True)
class ModelProfile:
    shares: Array  # Of strings, by sensitivity.
    constant: bool
    ones: float  # The share of strings whose answer is 1.
    logit_change: float
    largest_logit_change: float
    like_chances: bool  # Every output was between 0 and 1, and some strictly so.


@torch.no_grad()
def read_exactly(model: Any, bits: int, threshold: str) -> ModelProfile:
    if suits(model):
        logits = _finite(Evaluator(model, bits).on_cube())
    elif isinstance(model, BitLSTM):
        logits = _finite(model.on_cube(bits))
    elif isinstance(model, Family):
        logits = 2.0 * np.random.default_rng(model.seed).integers(2, size=2**bits) - 1
    else:
        starts = range(0, 2**bits, 2**16)
        strings = (_packed.strings(start, min(start + 2**16, 2**bits), bits) for start in starts)
        logits = np.concatenate([_logits(model, part) for part in strings])

    total, largest = 0.0, np.zeros_like(logits)
    for bit in range(bits):
        pairs = logits.reshape(-1, 2, 2**bit)
        changes = np.abs(pairs[:, :1] - pairs[:, 1:])
        total += changes.mean()
        np.maximum(largest.reshape(pairs.shape), changes, out=largest.reshape(pairs.shape))
    answers = logits > cut(logits, threshold)
    profile = profiles(answers)
    return ModelProfile(
        profile / 2**bits,
        profile[0] == 2**bits,
        answers.mean(),
        total / bits,
        largest.mean(),
        _chances(logits),
    )


@torch.no_grad()
def read_sampled(
    model: Any, bits: int, threshold: str, strings: int, random: np.random.Generator
) -> ModelProfile:
    """Each sampled string gets all of its flips, so that its sensitivity is exact."""
    sampled = random.integers(2, size=(strings, bits), dtype=np.uint8)
    if suits(model):
        evaluator = Evaluator(model, bits)
        logits = _finite(torch.stack([evaluator.around(x) for x in torch.from_numpy(sampled)]))
    else:
        flips = np.eye(bits + 1, bits, dtype=np.uint8)
        logits = np.stack([_logits(model, string ^ flips) for string in sampled])

    # A median of the sampled strings themselves would put one of them on the threshold.
    others = _logits(model, random.integers(2, size=(_REFERENCE_STRINGS, bits), dtype=np.uint8))
    seen, level = np.append(logits, others), cut(others, threshold)
    answers = logits > level
    sensitivities = (answers[:, :-1] != answers[:, -1:]).sum(axis=1)
    changes = np.abs(logits[:, :-1] - logits[:, -1:])
    return ModelProfile(
        np.bincount(sensitivities, minlength=bits + 1) / strings,
        len(np.unique(seen > level)) == 1,
        float(np.mean(others > level)),
        changes.mean(),
        changes.max(axis=1).mean(),
        _chances(seen),
    )


def largest_change(model: Recogniser, string: torch.Tensor, candidates: int | None = None) -> float:
    """The most that one flip of `string` moves the logit of a freshly initialised recogniser.

    Beyond one layer, trying every flip takes time of order N². With `candidates`, only that many
    are tried: those that the gradient ranks first. The result is then a lower bound, and a poor one
    where attention is sharp.
    """
    string = string.to(model.readout.weight.device)
    if candidates is None:
        logits = _finite(Evaluator(model, len(string)).around(string))
        return float(np.abs(logits[:-1] - logits[-1]).max())

    with torch.enable_grad():
        states = inputs = model.embed(string[None]).detach().requires_grad_()
        for layer in layers_of(model):
            states = layer(states, end_only=layer is model.layers[-1])
        clean = model.readout(states[0, -1])
        [gradient] = torch.autograd.grad(clean, inputs)
    with torch.no_grad():
        zero, one = model.embedding.weight[:2]
        ranked = (gradient[0, :-1] @ (one - zero)).abs().argsort(descending=True)[:candidates]
        flipped = string ^ torch.nn.functional.one_hot(ranked, len(string))
        return float(np.abs(_finite(torch.cat([model(x[None]) - clean for x in flipped]))).max())


def cut(logits: Array, threshold: str) -> float:
    """The logit above which the answer is 1.

    Sharp attention gives many strings the same logit. A median among them would split them by
    their rounding errors, and that noise would pass for sensitivity: they all go to one side.

    >>> round(cut(np.array([-4, 1, 1 + 1e-7, 1 - 1e-7, 2, 3]), "median"), 5)
    1.00004
    """
    if threshold == "zero":
        return 0.0
    median, tie = float(np.median(logits)), _TIE * float(np.abs(logits).max())
    return min(median - tie, median + tie, key=lambda level: abs(np.mean(logits > level) - 0.5))


def _logits(model: Any, strings: Array) -> Array:
    if isinstance(model, Family):
        return 2.0 * model(strings) - 1
    size = max(1, 2**13 // strings.shape[1])
    with _models.evaluating(model, None) as run:
        batches = np.split(strings, range(size, len(strings), size))
        scores = np.concatenate([run(batch) for batch in batches])
    return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores[:, 0]


def _finite(logits: torch.Tensor) -> Array:
    if not logits.isfinite().all():
        raise InputError("Some logits overflowed. Use a smaller scale, or layer norms.")
    return logits.cpu().numpy().astype(np.float64)


def _chances(logits: Array) -> bool:
    return bool(logits.min() >= 0 and logits.max() <= 1 and (logits % 1).any())
