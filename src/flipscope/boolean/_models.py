"""The function that a model computes on bit strings."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flipscope.boolean import _packed
from flipscope.core import InputError, mode, whole_number

Scorer = Callable[[Any], Any]


def model_table(
    model: Scorer, bits: int, *, signs: bool, dtype: Any, threshold: float | None, batch_size: int
) -> _packed.Words:
    """Run `model` on every string and pack its decisions."""
    batch_size = whole_number("batch_size", batch_size)
    words = np.empty(_packed.word_count(bits), dtype="<u8")
    chunk = min(1 << bits, 1 << max(batch_size.bit_length(), 16))
    like_chances, fractional = True, False
    with evaluating(model, dtype) as run:
        for start in range(0, 1 << bits, chunk):
            x = _packed.strings(start, start + chunk, bits).astype(np.int8)
            batches = np.split(1 - 2 * x if signs else x, range(batch_size, chunk, batch_size))
            outputs = [run(batch) for batch in batches]
            if start == 0:
                _check_is_a_function(run, batches[0], outputs[0])
            scores = np.concatenate(outputs)
            if scores.shape[1] == 2:
                scores, like_chances = scores[:, 1:] - scores[:, :1], False
            like_chances &= bool(((scores >= 0) & (scores <= 1)).all())
            fractional |= bool((scores % 1).any())
            words[start // 64 : -(-(start + chunk) // 64)] = _packed.pack(
                scores[:, 0] > (threshold or 0)
            )
    if threshold is None and like_chances and fractional:
        raise InputError(
            "Every output of the model lies between 0 and 1, so they could be probabilities or "
            "logits. Give threshold=0.5 for probabilities, or threshold=0 for logits."
        )
    return words


def model_input(model: Scorer, x: NDArray[Any], dtype: Any) -> Any:
    """Strings as `model` takes them: a tensor for PyTorch, or else an array."""
    # A PyTorch model can exist only once PyTorch is loaded, so it needn't be imported here.
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(model, torch.nn.Module):
        like = next((p for p in model.parameters() if p.is_floating_point()), torch.empty(0))
        if dtype is None:
            looks_up = any(isinstance(module, torch.nn.Embedding) for module in model.modules())
            dtype = torch.long if looks_up else like.dtype
        return torch.tensor(x, dtype=dtype, device=like.device)
    if torch is not None and isinstance(dtype, torch.dtype):
        return torch.tensor(x, dtype=dtype)
    return x.astype(dtype or np.int64)


@contextmanager
def evaluating(model: Scorer, dtype: Any) -> Iterator[Callable[[NDArray[Any]], NDArray[Any]]]:
    """The model as a function from strings to their checked scores, (string, 1 or 2)."""
    torch = sys.modules.get("torch")

    def run(x: NDArray[Any]) -> NDArray[np.float64]:
        forward = model if torch is None else torch.no_grad()(model.__call__)  # type: ignore[operator]
        try:
            scores = forward(model_input(model, x, dtype))
        except (TypeError, RuntimeError, IndexError, ValueError, AttributeError) as error:
            raise InputError(
                f"The model failed on a batch of bit strings of shape {x.shape}: {error}. Check "
                "bits, and give dtype (a torch.dtype for tensors) if it needs another type."
            ) from error
        scores = getattr(scores, "logits", scores)
        if torch is not None and isinstance(scores, torch.Tensor):
            scores = scores.cpu().double()
        try:
            scores = np.asarray(scores, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The model returned a {type(scores).__name__}. Wrap it to return scores alone."
            ) from error
        return _checked(scores, len(x))

    is_module = torch is not None and isinstance(model, torch.nn.Module)
    with mode(model, training=False) if is_module else nullcontext():
        yield run


def _check_is_a_function(run: Scorer, batch: NDArray[Any], scores: NDArray[np.float64]) -> None:
    """Refuse a model whose scores depend on chance, or on the rest of the batch."""
    if not np.allclose(scores, run(batch)):
        raise InputError(
            "Two passes over the same strings gave different answers, so the model isn't "
            "a function of its input. Turn off its dropout or sampling."
        )
    half = -(-len(batch) // 2)
    gap = np.abs(run(batch[:half]) - scores[:half]).max()
    # Another batch size may round differently, in 16 bits too.
    if gap > 0.05 * max(np.abs(scores).max(), 0.1):
        raise InputError(
            "A string's score depends on the others in its batch. If a function wraps a model "
            "with batch norm, call model.eval() first; otherwise pass batch_size=1."
        )


def _checked(scores: NDArray[np.float64], count: int) -> NDArray[np.float64]:
    if scores.shape not in ((count,), (count, 1), (count, 2)):
        raise InputError(
            f"For {count} strings the model returned shape {scores.shape}. It must give each a "
            "bit, one score, or the scores of two classes."
        )
    if not np.isfinite(scores).all():
        raise InputError("The model returned NaN or infinity. Check its weights and its inputs.")
    return scores.reshape(count, -1)
