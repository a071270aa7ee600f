"""Temporary changes to a model that is in the middle of being trained."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from torch import nn

from flipscope.runtime import find_module


@contextmanager
def guarding(model: Any, guard: Callable[[Any], AbstractContextManager[Any]]) -> Iterator[None]:
    """Apply `guard` to the model's module or, for a plain function, to each one that it calls."""
    module = find_module(model)
    if module is not None:
        with guard(module):
            yield
        return
    guarded: set[nn.Module] = set()
    thread = threading.get_ident()

    def meet(called: nn.Module, _inputs: Any) -> None:
        if called not in guarded and threading.get_ident() == thread:
            guarded.update(called.modules())
            stack.enter_context(guard(called))

    with ExitStack() as stack, nn.modules.module.register_module_forward_pre_hook(meet):
        yield


@contextmanager
def frozen_buffers(model: nn.Module) -> Iterator[None]:
    """Let the block update copies of the buffers, such as batch norm's running statistics.

    Writing the old values back instead would spoil the backward pass of any pass that used them.
    """
    with ExitStack() as stack:
        for module in model.modules():
            for name, buffer in module._buffers.items():
                if buffer is not None:
                    stack.callback(module._buffers.__setitem__, name, buffer)
                    module._buffers[name] = buffer.clone()
        yield
