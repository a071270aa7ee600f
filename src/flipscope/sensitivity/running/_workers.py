"""Sending a job to workers, and what they do with it."""

import copy
import functools
import io
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from types import ModuleType
from typing import IO, Any

import cloudpickle
import torch

from flipscope.core import InputError, silent
from flipscope.data import open_image
from flipscope.jobs import Pool, Resources
from flipscope.runtime import devices_of, guarded
from flipscope.sensitivity.engine import Engine, perform
from flipscope.sensitivity.experiment import Draws
from flipscope.sensitivity.model import IndexedData
from flipscope.sensitivity.pieces import Method, Piece, Tuning
from flipscope.sensitivity.running._libraries import is_installed, own_source
from flipscope.sensitivity.running._request import Request


@dataclass(frozen=True)
class Lineup:
    """Models that face the same draws under one perturbation. Both are named by place."""

    perturbation: int
    models: tuple[int, ...]
    tunings: tuple[Tuning, ...]
    """For each model, that of the client's engine."""


@dataclass(frozen=True, eq=False)
class Assignment:
    """One piece for a worker to make."""

    lineup: Lineup
    method: Method
    draws: Draws


def start_workers(request: Request) -> Pool | None:
    options = request.options
    if not options.workers and options.scheduler is None:
        return None
    for model in request.models:
        if model.forward.can.server:
            raise InputError(
                f"{model.name} runs on a server, so workers would gain nothing. Leave out workers "
                "and scheduler, and raise its concurrency (--concurrency)."
            )
    devices = {device for model in request.models for device in devices_of(model.module)}
    gpus = [device for device in devices if device.type == "cuda"]
    local = options.scheduler is None
    resources = Resources(
        workers=options.workers,
        scheduler=options.scheduler,
        threads=max(1, torch.get_num_threads() // (options.workers or 1)) if local else 1,
        gpus=_visible_gpus() if local and len(gpus) == 1 else (),
    )
    sent = replace(request, options=replace(options, progress=silent))
    if not local and request.source.columns is None:
        sent = replace(sent, source=_in_memory(request.source, request.examples_read()))
    # A worker sees its own GPU as the first.
    moves = {str(gpu): "cuda:0" for gpu in gpus if len(gpus) == 1}
    pool = Pool(resources, functools.partial(_Server, moves, own_source()), _pickled(sent))
    for _ in range(options.workers or 0):
        pool.submit(None)  # They load while the client checks its own engines.
    return pool


def _visible_gpus() -> tuple[str, ...]:
    count = torch.cuda.device_count()
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return tuple(named.split(",")[:count] if named else map(str, range(count)))


class _Held:
    """Some examples of a data set whose files only the client can read."""

    def __init__(self, source: IndexedData, indices: Sequence[int]) -> None:
        self._length, self._files = len(source), source.file_bytes is not None
        read = source.file_bytes or source.items.__getitem__
        self._items = {index: read(index) for index in indices}

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Any:
        return open_image(self._items[index]) if self._files else self._items[index]


def _in_memory(source: IndexedData, indices: Sequence[int]) -> IndexedData:
    held = copy.copy(source)
    held.items, held.file_bytes = _Held(source, indices), None
    return held


def _pickled(request: Request) -> bytes:
    """The user's own modules travel by value if they can, since a worker may not have them."""
    problem = None
    for by_value in (True, False):
        file = io.BytesIO()
        try:
            with _own_modules_by_value() if by_value else ExitStack():
                torch.save(request, file, pickle_module=cloudpickle, pickle_protocol=4)
        except Exception as error:  # An object may refuse in any way.
            problem = error
        else:
            return file.getvalue()
    raise InputError(
        f"The model, the data or an option can't be sent to a worker ({problem}). Open files and "
        "connections inside the function that uses them, or leave out workers and scheduler."
    ) from problem


@contextmanager
def _own_modules_by_value() -> Iterator[None]:
    already = cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            own = vars(module) if isinstance(module, ModuleType) else {}
            in_python = str(own.get("__file__")).endswith(".py") and own.get("__name__") == name
            if in_python and name not in already and not is_installed(name):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


class _Server:
    """In a worker: holds the models, and the engines of the lineup that it last served."""

    def __init__(self, moves: dict[str, str], source: str, file: IO[bytes]) -> None:
        if source != own_source():
            raise InputError("Its flipscope differs from the client's. Install the same on both.")
        self._request: Request = torch.load(file, moves, weights_only=False)
        self._engines: Callable[[Lineup], list[Engine]] = functools.lru_cache(1)(self._start)

    def _start(self, lineup: Lineup) -> list[Engine]:
        each = zip(lineup.models, lineup.tunings, strict=True)
        return [self._request.start(model, lineup.perturbation, own) for model, own in each]

    def __call__(self, work: Assignment | None) -> tuple[list[Piece], float] | None:
        """Each model's piece, and the seconds that they took."""
        if work is None:
            return None
        with guarded(self._request.models):
            engines, began = self._engines(work.lineup), time.perf_counter()
            return perform(engines, work.method, work.draws), time.perf_counter() - began
