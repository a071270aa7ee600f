"""Finding a model inside the wrappers that training and serving put round it."""

import functools
import inspect
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import nn


class ModuleHolder:
    """Something that isn't a module, and says which one it runs."""

    module: nn.Module | None


def unwrapped(model: Any) -> Any:
    """The module inside `torch.compile`, DataParallel, DDP and PEFT.

    Their passes would recompile, scatter or communicate, and they hide the model's own class.
    """
    while isinstance(model, nn.Module):
        if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
            model = model.module
        elif "_orig_mod" in model._modules:
            model = model._orig_mod
        elif derives_from(model, "PeftModel") and _adapts_layers_only(model.active_peft_config):
            model = model.get_base_model()  # type: ignore[operator]
        else:
            break
    return model


def _adapts_layers_only(adapter: Any) -> bool:
    """Prompt tuning and activated LoRA do part of their work in the wrapper's own `forward`."""
    return not adapter.is_prompt_learning and not adapter.to_dict().get("alora_invocation_tokens")


def derives_from(value: Any, name: str) -> bool:
    """`isinstance` by a class's name, so that its library needn't be imported."""
    return any(cls.__name__ == name for cls in type(value).__mro__)


def transformers_class(name: str) -> Any:
    """The class that transformers has by this name, or else `None`."""
    import transformers

    return getattr(transformers, name, None)


@contextmanager
def quietly() -> Iterator[None]:
    """While active, transformers logs only errors."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)


def is_pretrained(model: Any) -> bool:
    """Whether this is a transformers model."""
    return derives_from(model, "PreTrainedModel")


def pretrained_in(model: Any) -> Any:
    """The transformers model that `model` is, or that it adapts with PEFT, or else `None`."""
    inner = model.get_base_model() if derives_from(model, "PeftModel") else model
    return inner if is_pretrained(inner) else None


def is_pipeline(model: Any) -> bool:
    """Whether this is a transformers pipeline. scikit-learn's has the same class name."""
    return any(cls.__module__ == "transformers.pipelines.base" for cls in type(model).__mro__)


def find_module(model: Any) -> nn.Module | None:
    """The module that `model` is, holds, or is a method of."""
    if isinstance(model, ModuleHolder):
        return model.module
    if isinstance(model, functools.partial):
        return find_module(model.func)
    owner = getattr(model, "__self__", model)
    return owner if isinstance(owner, nn.Module) else None


def uncompiled() -> AbstractContextManager[Any]:
    """Run compiled parts as written. Compiled code ignores a hook that is added later."""
    in_use = "torch._dynamo" in sys.modules  # Importing it takes seconds.
    return torch.compiler.set_stance("force_eager") if in_use else nullcontext()


def name_of(thing: Any) -> str:
    """A function's or a class's name, or else that of the object's class."""
    named = inspect.isroutine(thing) or isinstance(thing, type)
    return str((thing if named else type(thing)).__name__)
