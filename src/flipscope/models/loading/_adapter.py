"""A PEFT adapter saved apart from its base model, perhaps with a head that it trained."""

import copy
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from transformers.utils import find_adapter_config_file

from flipscope.core import InputError, import_extra
from flipscope.models.loading._source import Source
from flipscope.runtime import transformers_class

ADAPTER_FILE = "adapter_config.json"

# The head that each of PEFT's task types trains, whichever head the base model was saved with.
_AUTO_CLASSES = {
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
    "CAUSAL_LM": "AutoModelForCausalLM",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
}
_UNLIKELY_SIZE = 7919


def find_adapter(source: Source) -> "Adapter | None":
    if find_adapter_config_file(source.name, revision=source.revision) is None:
        return None
    peft, folder = import_extra("peft", "peft"), Path(source.name)
    # A folder that also holds the whole model is its own base, and transformers loads both.
    whole = any(any(folder.glob(p)) for p in ("model*.safetensors", "pytorch_model*.bin"))
    return None if whole else Adapter(peft, source)


class Adapter:
    def __init__(self, peft: Any, source: Source) -> None:
        self._peft, self._source = peft, source
        settings = peft.PeftConfig.from_pretrained(source.name, revision=source.revision)
        if not settings.base_model_name_or_path:
            raise InputError(
                f"The adapter {source.name} doesn't say which model it adapts. Set "
                f"base_model_name_or_path in its {ADAPTER_FILE}."
            )
        self._settings = settings
        self.base = replace(
            source, name=settings.base_model_name_or_path, revision=settings.revision
        )
        saved = peft.load_peft_weights(source.name, device="cpu", revision=source.revision)
        self.weights: dict[str, torch.Size] = {
            key.removeprefix("base_model.model.").replace(".base_layer.", "."): weight.shape
            for key, weight in saved.items()
        }
        """The shape of each weight that it holds, by its name in the base model."""

    def configured(self, config: Any) -> Any:
        """The base model's config, with the head that the adapter was trained with."""
        if self._source.file("config.json"):
            # It has the classes' names, and the vocabulary's size is settled later.
            own = self._source.config()
            config.id2label, config.label2id = own.id2label, own.label2id
            config.problem_type = own.problem_type
        auto_class = _AUTO_CLASSES.get(self._settings.task_type)
        stated = (self._settings.auto_mapping or {}).get("base_model_class")
        trial = copy.deepcopy(config)
        trial.num_labels = _UNLIKELY_SIZE
        with torch.device("meta"):
            if auto_class is not None:
                auto = transformers_class(auto_class)
                outline = auto.from_config(trial, trust_remote_code=self.base.trust_remote_code)
            elif architecture := transformers_class(stated or ""):
                outline = architecture(trial)
            else:
                return config
        if self._settings.task_type != "CAUSAL_LM" or not _generates(config):
            config.architectures = [type(outline).__name__]
        for key, weight in outline.named_parameters():
            if weight.shape[:1] == (_UNLIKELY_SIZE,) and key in self.weights:
                config.num_labels = self.weights[key][0]
        return config

    def applied_to(self, model: Any) -> Any:
        table: Any = model.get_input_embeddings() if model.main_input_name == "input_ids" else None
        for key, part in model.named_modules():
            saved = self.weights.get(f"{key}.weight")
            if part is table and saved is not None and saved[0] != len(part.weight):
                model.resize_token_embeddings(saved[0], mean_resizing=False)  # Tokens were added.
                break
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            adapted = self._peft.PeftModel.from_pretrained(
                model, self._source.name, revision=self._source.revision, torch_device="cpu"
            )
        for warning in caught:
            if "missing adapter keys" in str(warning.message):
                raise InputError(
                    f"The adapter {self._source.name} lacks weights that its config calls for, so "
                    f"it wasn't trained on {self.base.name} as loaded here. "
                    f"({warning.message!s:.300})"
                )
        return adapted


def _generates(config: Any) -> bool:
    """Whether it was saved as a model that generates. Some have a smaller class for text alone."""
    saved = transformers_class((config.architectures or [""])[0])
    return saved is not None and saved.can_generate() and not config.is_encoder_decoder
