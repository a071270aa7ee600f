"""Loading what sentence-transformers saved, through that library."""

import json
import logging
import re
from typing import Any

from flipscope.core import InputError
from flipscope.models.loading._failures import explained, refuse_random_weights
from flipscope.models.loading._source import Source


def is_saved_by_it(source: Source) -> bool:
    with explained(source.name):
        return source.file("modules.json") is not None


def load(source: Source) -> tuple[Any, str]:
    """The library's model, on the CPU, and its commit or hash."""
    missing: list[str] = []

    def note_missing_weights(record: logging.LogRecord) -> bool:
        """The library doesn't pass on what transformers found, which leaves only its log."""
        missing.extend(re.findall(r"(?m)^(?!pooler\.)(\S+) +\|[^|\n]*MISSING", record.getMessage()))
        return False

    with explained(source.name):
        import sentence_transformers as library

        settings = source.file("config_sentence_transformers.json")
        kind = json.loads(settings.read_bytes()).get("model_type") if settings else None
        if kind not in (None, "SentenceTransformer", "CrossEncoder"):
            raise InputError(
                f"{source.name} is a {kind}, and load_model takes a SentenceTransformer or a "
                "CrossEncoder. Load it with its library, and measure a function that calls it."
            )
        log = logging.getLogger("transformers.modeling_utils")
        level = log.level
        log.addFilter(note_missing_weights)
        log.setLevel(logging.INFO)
        build = library.CrossEncoder if kind == "CrossEncoder" else library.SentenceTransformer
        weights = {"dtype": source.dtype, "weights_only": not source.allow_pickle}
        try:
            model = build(source.name, device="cpu", model_kwargs=weights, **source.options)
        finally:
            log.removeFilter(note_missing_weights)
            log.setLevel(level)
        refuse_random_weights(source.name, missing)
        return model.eval(), source.version("modules.json", subfolders=True)
