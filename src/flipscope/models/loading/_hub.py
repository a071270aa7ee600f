"""Loading a transformers model from the hub or from a folder."""

from typing import Any

from flipscope.models.loading._adapter import ADAPTER_FILE, find_adapter
from flipscope.models.loading._failures import explained, refuse_random_weights
from flipscope.models.loading._source import Source
from flipscope.models.tasks import Task, saved_task
from flipscope.runtime import quietly, transformers_class

_PROCESSOR_FILES = ("tokenizer_config.json", "tokenizer.json", "preprocessor_config.json")


def from_pretrained(source: Source, task: Task | None = None) -> tuple[Any, Any, Task, str]:
    """The model, its tokenizer or image processor, its task, and its commit or hash."""
    # What transformers would log about the weights is checked here, and raised as an error.
    with quietly(), explained(source.name):
        adapter = find_adapter(source)
        base = source if adapter is None else adapter.base
        with explained(base.name, None if adapter is None else source.name):
            version, config = base.version("config.json"), base.config()
            if adapter is not None:
                config = adapter.configured(config)
            task, auto = (task, task.auto_classes[0]) if task else saved_task(source.name, config)
            model, report = transformers_class(auto).from_pretrained(
                base.name,
                config=config,
                dtype=base.dtype,
                weights_only=not base.allow_pickle,
                output_loading_info=True,
                ignore_mismatched_sizes=adapter is not None,  # It may bring a head of its own.
                **base.options,
            )
        random = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
        random -= set(adapter.weights if adapter else ())
        refuse_random_weights(source.name, random, adapter=adapter is not None)
        if adapter is None:
            return model, source.processor(task), task, version
        processor = (source if any(map(source.file, _PROCESSOR_FILES)) else base).processor(task)
        version = f"{source.version(ADAPTER_FILE)} on {version}"
        return adapter.applied_to(model), processor, task, version
