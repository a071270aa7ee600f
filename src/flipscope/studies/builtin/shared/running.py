"""What trials share as they run: saved state, loops that resume, devices and silence."""

import copy
import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

import flipscope as fs
from flipscope.core import FlipscopeWarning
from flipscope.models import denormals_flushed
from flipscope.runtime import apply
from flipscope.studies.spec import Context
from flipscope.training import Training, call

_Item = TypeVar("_Item")
_STEPS_BETWEEN_CHECKPOINTS = 100

pinned_measure = partial(fs.measure, shortcuts=["batching"], record_flips=False)
"""`measure` with its shortcuts pinned, so that no record depends on a timing."""


def pack(state: Any) -> bytes:
    """Nested dicts and lists of tensors and plain values, such as a `state_dict`."""
    buffer = io.BytesIO()
    torch.save(state, buffer)
    return buffer.getvalue()


def unpack(content: bytes) -> Any:
    """The inverse of `pack`, on the CPU. Only tensors and plain values are accepted."""
    return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)


def float64_device(context: Context) -> torch.device:
    """The trial's device, or the CPU in place of Apple's MPS, which has no float64."""
    return torch.device("cpu") if context.device.type == "mps" else context.device


@contextmanager
def quiet() -> Iterator[None]:
    """Without flipscope's warnings, since what they say is in the record.

    A model that never flips, or gives one class, is a reading like any other, which the summary
    flags where it matters. An interval shows a spent budget, and a status a failure to converge.
    """
    with warnings.catch_warnings(action="ignore", category=FlipscopeWarning):
        yield


def in_turn(
    context: Context, function: Callable[[_Item], Any], items: Sequence[_Item]
) -> list[Any]:
    """`function` of each item, with a checkpoint after each."""
    found: list[Any] = unpack(context.resumed) if context.resumed else []
    for item in items[len(found) :]:
        found.append(function(item))
        context.progress(len(found), len(items))
        context.checkpoint(lambda: pack(found))
    return found


def flops_of_one_step(model: nn.Module, data: Any, **options: Any) -> int:
    """Of training a copy of the model, with those options of `Training`."""
    run = Training(copy.deepcopy(model), data, precision="float32", **options)
    run.until(steps=1)
    return run.flops


@denormals_flushed()
def train_to(context: Context, run: Training, steps: int, accuracy: float | None = None) -> None:
    """Train for `steps` in all, or until the training accuracy is reached, and keep the weights."""
    if context.resumed:
        run.restore(context.resumed)
    while run.step < steps:
        pause = min(run.step + _STEPS_BETWEEN_CHECKPOINTS, steps)
        if run.until(steps=pause, accuracy=accuracy) == "accuracy":
            break
        context.progress(run.step, steps)
        context.checkpoint(run.state)
    context.artifacts["weights"] = pack(run.model.state_dict())


@torch.no_grad()
def scores_on(context: Context, model: nn.Module, examples: Any, encode: Any, size: int) -> Tensor:
    """The model's scores, on the CPU. `encode` makes its inputs from `size` examples at a time."""
    batches = (encode(examples[start : start + size]) for start in range(0, len(examples), size))
    moved = (apply(batch, lambda part: part.to(context.device)) for batch in batches)
    return torch.cat([call(model, batch).cpu() for batch in moved])
