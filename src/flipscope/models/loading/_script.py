"""`file.py:function`: a user's own file, run because they named it."""

import hashlib
import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import nn

from flipscope.core import InputError, import_file, unknown
from flipscope.runtime import find_module


def _is_a_model(thing: Any) -> bool:
    return callable(thing) or any(hasattr(type(thing), name) for name in ("predict", "_as_model"))


def _takes_no_argument(thing: Any) -> bool:
    try:
        inspect.signature(thing).bind()
    except (TypeError, ValueError):
        return False
    return True


class Script:
    """The file runs once. Each `build` calls the function again."""

    def __init__(self, name: str) -> None:
        file, _, function = name.rpartition(":") if ".py:" in name else (name, "", "")
        self.name, self.path = name, Path(file).expanduser().resolve()
        if not self.path.is_file() or not function:
            raise InputError(
                f"Can't load {name!r}: give an existing file and the function in it that returns "
                "the model, or is it, as in models.py:build."
            )
        self._digest = hashlib.sha256(self.path.read_bytes())
        label = f"_flipscope_model_{self._digest.hexdigest()[:12]}"
        with self._running():
            module = self.module = import_file(self.path, label)
        names = vars(module)
        if not _is_a_model(names.get(function)):
            own = [name for name, value in names.items() if inspect.getmodule(value) is module]
            raise unknown(f"function in {file}:", function, own)
        self.function = names[function]

    def build(self) -> tuple[Any, Any]:
        """The model, and its tokenizer or image processor if the function gives one.

        A function that needs an argument is the model itself, and so is an estimator.
        """
        with self._running():
            made = self.function() if _takes_no_argument(self.function) else self.function
        model, processor = made if isinstance(made, tuple) and len(made) == 2 else (made, None)
        if not _is_a_model(model):
            raise InputError(
                f"{self.name} returned a {type(model).__name__}. It should return the model."
            )
        return model, processor

    def revision(self, model: Any) -> str:
        """A hash of the file and of the model's weights."""
        digest, module = self._digest.copy(), find_module(model)
        for weight in module.state_dict().values() if module is not None else ():
            if isinstance(weight, torch.Tensor) and not (
                nn.parameter.is_lazy(weight) or weight.is_meta
            ):
                digest.update(weight.cpu().flatten().contiguous().view(torch.uint8).numpy().data)
        return digest.hexdigest()

    @contextmanager
    def _running(self) -> Iterator[None]:
        sys.path.insert(0, str(self.path.parent))  # So that it can import its neighbours.
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"Running {self.name} raised {type(error).__name__}: {error}. The function should "
                "take no arguments and return the model."
            ) from error
        finally:
            sys.path.remove(str(self.path.parent))
