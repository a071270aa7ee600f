"""A `.onnx` file, or a folder that holds one, with any config and processor beside it."""

import hashlib
from pathlib import Path
from typing import Any

import torch

from flipscope.core import InputError, import_extra, some
from flipscope.models.loading._failures import explained
from flipscope.models.loading._source import Source
from flipscope.models.tasks import Task, saved_task
from flipscope.runtime import open_onnx


def onnx_file(path: Path) -> Path | None:
    """A folder that also has weights for PyTorch is loaded by those."""
    if not path.is_dir():
        return path if path.suffix.lower() == ".onnx" else None
    if any(path.glob("*.safetensors")) or any(path.glob("*model*.bin")):
        return None
    files = sorted([*path.glob("*.onnx"), *path.glob("onnx/*.onnx")])
    files = [file for file in files if file.name == "model.onnx"] or files
    if len(files) > 1:
        raise InputError(f"{path} holds {some([f.name for f in files])}. Give the path of one.")
    return files[0] if files else None


def load(
    file: Path, device: torch.device, trust_remote_code: bool
) -> tuple[Any, Any, Task | None, str]:
    """The model, its processor and task if a config lies beside it, and the file's hash."""
    if not file.is_file():
        raise InputError(f"There is no file {str(file)!r}. Check the path.")
    offered = import_extra("onnxruntime", "onnx").get_available_providers()
    providers = ["CUDAExecutionProvider"] * (device.type == "cuda") + ["CPUExecutionProvider"]
    folder = file.parent.parent if file.parent.name == "onnx" else file.parent
    config = processor = task = None
    if (folder / "config.json").is_file():
        source = Source(str(folder), trust_remote_code=trust_remote_code)
        with explained(source.name):
            config = source.config()
            task, _ = saved_task(source.name, config)
            processor = source.processor(task)
    try:
        model = open_onnx(str(file.resolve()), config, [p for p in providers if p in offered])
    except Exception as error:  # Its errors have no base class of their own.
        raise InputError(f"ONNX Runtime can't load {file}. Export it again. ({error})") from error
    with file.open("rb") as opened:
        return model, processor, task, hashlib.file_digest(opened, "sha256").hexdigest()
