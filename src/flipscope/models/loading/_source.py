"""Where a model was saved, and the files there."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.utils import cached_file

from flipscope.core import InputError
from flipscope.models.tasks import Task


@dataclass(frozen=True)
class Source:
    """A folder or a repository on the hub, with how it may be loaded."""

    name: str
    revision: str | None = None
    dtype: torch.dtype = torch.float32
    trust_remote_code: bool = False
    allow_pickle: bool = False

    @property
    def options(self) -> dict[str, Any]:
        """For every `from_pretrained`."""
        return {"revision": self.revision, "trust_remote_code": self.trust_remote_code}

    def file(self, name: str) -> Path | None:
        """One of its files, if it has it."""
        found = cached_file(
            self.name, name, revision=self.revision, _raise_exceptions_for_missing_entries=False
        )
        return None if found is None else Path(found)

    def config(self) -> Any:
        return transformers.AutoConfig.from_pretrained(self.name, **self.options)

    def processor(self, task: Task) -> Any:
        """The tokenizer or image processor that the task needs."""
        # The top-level name insists on torchvision, though its Pillow processors don't need it.
        from transformers.models.auto.image_processing_auto import AutoImageProcessor

        if task.reads == "images":
            return AutoImageProcessor.from_pretrained(self.name, **self.options)
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.name, **self.options)
        # Without its files, transformers makes an empty tokenizer that turns all text into [UNK].
        if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
            raise InputError(
                f"{self.name} has no tokenizer. Save it there too, with tokenizer.save_pretrained."
            )
        return tokenizer

    def version(self, settings: str, *, subfolders: bool = False) -> str:
        """A repository's commit, or a hash of a folder's weights. It must hold `settings`."""
        found, folder = cached_file(self.name, settings, revision=self.revision), Path(self.name)
        if not folder.is_dir():
            return Path(str(found)).parent.name
        digest = hashlib.sha256()
        patterns = ("*.safetensors", "pytorch_model*.bin", "adapter_model.bin")
        search = folder.rglob if subfolders else folder.glob
        for path in sorted(path for pattern in patterns for path in search(pattern)):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()
