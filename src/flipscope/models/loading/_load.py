"""`load_model`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from flipscope.core import InputError, unknown
from flipscope.models.loading import _hub, _onnx, _sentence_transformers
from flipscope.models.loading._script import Script
from flipscope.models.loading._source import Source
from flipscope.models.reference import is_checkpoint, load_checkpoint
from flipscope.models.tasks import (
    TASKS,
    Task,
    TaskOptions,
    checked_shots,
    cross_encoder,
    sentence_embedder,
    square_crop,
    task_in_memory,
    text_model,
)
from flipscope.runtime import derives_from, dtype_name, find_module, is_pipeline, resolve_device
from flipscope.sensitivity import Model, as_model

_DTYPES = {dtype_name(t): t for t in (torch.float32, torch.float64, torch.bfloat16, torch.float16)}
_SENTENCE_TRANSFORMERS = {"SentenceTransformer": sentence_embedder, "CrossEncoder": cross_encoder}


def load_model(
    model: Any,
    *,
    processor: Any = None,
    template: str | None = None,
    shots: Any = None,
    max_length: int | None = None,
    generate: int | None = None,
    stop: str | Sequence[str] | None = None,
    system: str | None = None,
    chat: bool = True,
    chat_template_kwargs: Mapping[str, Any] | None = None,
    device: str | torch.device = "auto",
    dtype: str | torch.dtype = "float32",
    revision: str | None = None,
    trust_remote_code: bool = False,
    allow_pickle: bool = False,
) -> Model:
    """A model together with its tokenizer or image processor, so that it takes texts or pictures.

    Args:
        model: A hub name; a folder from `save_pretrained` (a PEFT adapter's too), from
            sentence-transformers or from `save_checkpoint`; `file.py:function`, where the function
            returns a model or (model, processor), or is the model; a `.onnx` file, or a folder that
            holds one; or a model, a transformers pipeline or an ONNX Runtime session in memory,
            which stays on its device.
        processor: For a model in memory: a tokenizer, an image processor, or a function from a
            picture to a tensor.
        template: Text around each example, with `{}` where it goes. The template is never changed.
            For a language model it may name a record's fields instead, as in `{question}`.
        shots: Worked examples for a language model: (example, answer) pairs, or labelled
            `Examples`. Each is put in the template, as earlier turns of a chat or else in one text.
        max_length: Cut texts to this many tokens. By default, to the most that the model takes.
        generate: A language model's answer is its greedy text, of at most this many tokens,
            through its chat template if it has one. Without this, it is the next token.
        stop: A generated answer ends before any of these strings. By default, a model that has no
            chat template stops where it would begin the template's next example.
        system: A system prompt, for a model with a chat template.
        chat: Whether to use the tokenizer's chat template. Some base models come with one.
        chat_template_kwargs: Options for the chat template, such as `{"enable_thinking": False}`.
        device: Where to load it. "auto" takes an accelerator if there is one.
        dtype: Of the weights of a hub model or a folder.
        revision: A branch, tag or commit on the hub.
        trust_remote_code: Let a hub repository run its own code.
        allow_pickle: Load weights even if that means unpickling arbitrary objects.
    """
    name, version, task = None, None, None
    options = TaskOptions(template, max_length, generate, stop, system, chat, chat_template_kwargs)
    options = replace(options, shots=checked_shots(shots))
    if isinstance(model, str | os.PathLike):
        name, place = os.fspath(model), resolve_device(device)
        precision = _DTYPES.get(str(dtype).removeprefix("torch."))
        if precision is None:
            raise unknown("dtype", dtype, _DTYPES)
        if processor is not None:
            raise InputError(
                "processor= is for a model in memory. One that is loaded brings its own."
            )
        path = Path(name).expanduser()
        if ".py:" in name or name.endswith(".py"):
            script = Script(name)
            model, processor = _opened(*script.build())
            version = script.revision(model)
        elif is_checkpoint(path):
            return _from_checkpoint(path, place, precision, options)
        elif file := _onnx.onnx_file(path):
            model, processor, task, version = _onnx.load(file, place, trust_remote_code)
        else:
            source = Source(_located(name), revision, precision, trust_remote_code, allow_pickle)
            if _sentence_transformers.is_saved_by_it(source):
                model, version = _sentence_transformers.load(source)
            else:
                model, processor, task, version = _hub.from_pretrained(source)
        module = find_module(model)
        # A model with a device map has been placed already, perhaps partly on disk.
        if module is not None and not any(hasattr(part, "_hf_hook") for part in module.modules()):
            module.to(place)
    elif is_pipeline(model):
        name = model.model.name_or_path or None
        model, processor = _opened(model, processor)
    if isinstance(model, Model) or hasattr(type(model), "_as_model"):
        if processor is not None or options != TaskOptions():
            raise InputError(
                "That model is loaded already. Give the options to the call that made it."
            )
        return replace(as_model(model), name=name, revision=version) if name else as_model(model)
    return _joined(as_model(model, name, version), processor, task, options)


def load_masked_model(name: str, device: str | torch.device) -> tuple[Any, Any, str | None]:
    """For `InContext`: a masked language model, its tokenizer, and its commit or hash."""
    place, task = resolve_device(device), Task("text", ("AutoModelForMaskedLM",), text_model)
    try:
        model, tokenizer, _, version = _hub.from_pretrained(Source(_located(name)), task)
    except InputError as error:
        raise InputError(
            "InContext (--context-model) needs a masked language model, such as "
            f"distilbert/distilbert-base-uncased. {error}"
        ) from error
    return model.to(place), tokenizer, version


def _opened(model: Any, processor: Any) -> tuple[Any, Any]:
    """A pipeline's model and processor. Any other model comes back as it is."""
    if not is_pipeline(model):
        return model, processor
    if str(model.task).startswith("zero-shot"):
        raise InputError(
            f"A {model.task} pipeline scores each candidate label in a pass of its own, so its "
            "model alone answers another question. Give that model to load_model with pairs of "
            "text and hypothesis, or measure a function that calls the pipeline."
        )
    reads_images = model.model.main_input_name == "pixel_values"
    own = model.image_processor if reads_images else model.tokenizer
    return model.model, own if processor is None else processor


def _joined(bare: Model, processor: Any, task: Task | None, options: TaskOptions) -> Model:
    for kind, build in _SENTENCE_TRANSFORMERS.items():
        if derives_from(bare.function, kind):
            return build(bare, options)
    reads_text = hasattr(processor, "get_vocab")
    if not reads_text and options != TaskOptions(patch=options.patch):
        raise InputError(
            "generate, system, template, max_length and the like are for text models, and this "
            "one has no tokenizer."
        )
    if processor is None:
        return bare
    task = task or task_in_memory(bare.function, "text" if reads_text else "images")
    return task.build(bare, processor, options)


def _from_checkpoint(
    folder: Path, device: torch.device, dtype: torch.dtype, options: TaskOptions
) -> Model:
    saved = load_checkpoint(folder)
    processor = saved.tokenizer
    if saved.size and saved.mean and saved.std:
        processor = square_crop(saved.size, saved.mean, saved.std)
    causal = saved.module.blueprint.options["classes"] is None  # type: ignore[union-attr,index]
    bare = as_model(saved.module.to(device, dtype), str(folder), saved.revision)
    task = TASKS["text-generation"] if causal else None
    model = _joined(bare, processor, task, replace(options, patch=saved.patch))
    return replace(model, class_names=saved.class_names)


def _located(name: str) -> str:
    """A folder's path, or else what could be a name on the hub."""
    path = Path(name).expanduser()
    if name.lower().startswith(("http://", "https://")):
        raise InputError("That is a URL. For a model on a server, use Endpoint(url, model=NAME).")
    if path.is_file():
        raise InputError(
            f"{name} is a file, and weights alone don't say what the model is. Give the folder "
            "from save_pretrained, or file.py:function with a function that builds the model."
        )
    if not path.is_dir() and (not name or name.startswith((".", "/", "~")) or name.count("/") > 1):
        raise InputError(
            f"There is no folder {name!r}. Give a saved model's folder, or a hub name."
        )
    return str(path) if path.is_dir() else name
