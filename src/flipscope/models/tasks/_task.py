"""What a row of the table of tasks holds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from flipscope.core import InputError
from flipscope.sensitivity import Model, Shots

Reads = Literal["text", "images"]


@dataclass(frozen=True)
class TaskOptions:
    """What the user asked of `load_model`, and what was saved beside the weights."""

    template: str | None = None
    max_length: int | None = None
    generate: int | None = None
    stop: str | Sequence[str] | None = None
    system: str | None = None
    chat: bool = True
    chat_template_kwargs: Mapping[str, Any] | None = None
    shots: Shots = ()
    patch: int | None = None
    """The side of the model's own patches, where its checkpoint says."""

    def refuse_prompting(self, name: str) -> None:
        """For a model that isn't a language model."""
        given = (self.generate, self.stop, self.system, self.chat_template_kwargs)
        if self.shots or any(option is not None for option in given):
            raise InputError(
                f"{name} doesn't write text, so it takes no generate=, stop=, system=, shots= or "
                "chat_template_kwargs=. Leave them out, or use a language model."
            )


@dataclass(frozen=True)
class Task:
    """A kind of model: how it is recognised, and how it is joined to its processor."""

    reads: Reads
    auto_classes: tuple[str, ...]
    """transformers' auto classes, whose mappings list the architectures that do this task."""
    build: Callable[[Model, Any, TaskOptions], Model]
    """From (the bare model, its tokenizer or image processor, the options)."""
    applies: Callable[[Any], bool] = lambda _config: True
    """From the model's config, where the architecture alone doesn't decide."""
