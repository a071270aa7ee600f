"""Which task a model does, by the architectures that transformers' auto classes list."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from flipscope.core import InputError
from flipscope.models.tasks._table import TASKS
from flipscope.models.tasks._task import Reads, Task
from flipscope.runtime import pretrained_in, transformers_class
from flipscope.sensitivity import Decision, Model, Readout

# What to call a model that no task takes. An architecture may be in several; the first counts.
_KINDS = {
    "AutoModelForMaskedLM": "a masked language model, which fills gaps",
    "AutoModelForMultipleChoice": "a multiple-choice model, which ranks several texts at once",
    "AutoModelForZeroShotImageClassification": "a model that matches images with texts",
    "AutoModelForObjectDetection": "an object detector",
    "AutoModelForSemanticSegmentation": "a segmentation model, with a label for each pixel",
    "AutoModelForImageTextToText": "a model that generates text from images",
    "AutoModelForAudioClassification": "an audio model",
    "AutoModelForSpeechSeq2Seq": "an audio model",
    "AutoModelForCTC": "an audio model",
    "AutoModel": (
        "a base model, with no trained classification or next-token head, and no modules.json "
        "from sentence-transformers to say how to pool its embeddings for Nearest"
    ),
    "AutoModelForPreTraining": "a pretraining model, with no trained classification head",
}


def saved_task(name: str, config: Any) -> tuple[Task, str]:
    """The task of a saved model, and the auto class that loads it."""
    if config.architectures:
        if found := _find(config.architectures[:1], config):
            return found
        raise _refusal(name, config.architectures[0], config)
    possible = [r for r in _rows(config) if config.model_type in _mapping(r[1])._model_mapping]
    if len(possible) != 1:
        raise InputError(
            f"{name}'s config.json names no architecture, so it isn't clear which head it has. "
            "Save it again with save_pretrained, or build it in file.py:function."
        )
    return possible[0]


def task_in_memory(model: Any, reads: Reads) -> Task:
    """The task of a model's class or of its nearest parent. Any other model classifies."""
    pretrained = pretrained_in(model)
    config = None if pretrained is None else pretrained.config
    own = type(model if pretrained is None else pretrained)
    found = _find([cls.__name__ for cls in own.__mro__], config)
    if found and found[0].reads == reads:
        return found[0]
    usual = TASKS["text-classification" if reads == "text" else "image-classification"]
    # A subclass with a `forward` of its own may have added a head.
    author = next((cls.__name__ for cls in own.__mro__ if "forward" in vars(cls)), "")
    if config is None or _kind(author, config) is None:
        return usual
    readout = _NeedsADecision(_refusal("The model", author, config))
    return replace(usual, build=lambda *given: replace(usual.build(*given), readout=readout))


class _NeedsADecision(Readout):
    """For a model of no task. A decision of the user's own may still make sense of its scores."""

    def __init__(self, refusal: InputError) -> None:
        self._refusal = refusal

    def deciding(self, model: Model, decision: Decision | None) -> tuple[Model, Decision | None]:
        if decision is None:
            raise self._refusal
        return super().deciding(model, decision)


def _refusal(name: str, architecture: str, config: Any) -> InputError:
    kind = _kind(architecture, config) or "which has no head that flipscope can read"
    return InputError(
        f"{name} is a {architecture}, {kind}. load_model takes models for sentence-embedding, "
        f"{', '.join(TASKS)}. Use a checkpoint fine-tuned for one of those, or wrap this one in a "
        "function that returns the scores you care about (file.py:function)."
    )


def _rows(config: Any) -> list[tuple[Task, str]]:
    tasks = (task for task in TASKS.values() if task.applies(config))
    return [(task, auto_class) for task in tasks for auto_class in task.auto_classes]


def _find(classes: Sequence[str], config: Any) -> tuple[Task, str] | None:
    rows = _rows(config)
    for name in classes if config is not None else ():
        for task, auto_class in rows:
            if name in _architectures(auto_class, config):
                return task, auto_class
    # A user's own class is in no mapping. It may follow their convention, as in MyForCausalLM.
    for name in classes:
        head = re.search(r"(For[A-Z][a-zA-Z]*)$", name.replace("LMHeadModel", "ForCausalLM"))
        for task, auto_class in rows:
            if head and auto_class == f"AutoModel{head[1]}":
                return task, auto_class
    return None


def _kind(name: str, config: Any) -> str | None:
    return next(
        (kind for auto, kind in _KINDS.items() if name in _architectures(auto, config)), None
    )


def _architectures(auto_class: str, config: Any) -> set[str]:
    """The classes that it loads: transformers' own, registered ones, and a repository's own."""
    mapping = _mapping(auto_class)
    listed = [*mapping._model_mapping.values(), *mapping._extra_content.values()]
    listed.append((getattr(config, "auto_map", None) or {}).get(auto_class, ()))
    entries = (e for some in listed for e in (some if isinstance(some, tuple | list) else [some]))
    return {getattr(entry, "__name__", entry).rpartition(".")[2] for entry in entries}


def _mapping(auto_class: str) -> Any:
    """Read by the names inside it, since its own `values` would import every architecture."""
    return transformers_class(auto_class)._model_mapping
