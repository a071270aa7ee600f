"""From DATA and its flags to examples that suit the models."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import flipscope as fs
from flipscope.cli._arrays import for_bare_model
from flipscope.cli._flags import given
from flipscope.cli._measure_flags import Flags
from flipscope.core import InputError
from flipscope.data import TEMPLATE_FIELD, Examples
from flipscope.sensitivity import Model, describe, options_of, word_spans

_PASSED_ON = ("label", "labels", "split", "encoding", "separator", "header", "decimal")


class Reader:
    """Reads DATA, and `--shots` in the same way. An estimator says which columns to read."""

    def __init__(self, source: str, flags: Flags, loaded: Iterable[Model], remote: bool) -> None:
        self._source, self._flags, self._records = source, flags, _records(flags, remote)
        fitted = [str(column) for model in loaded for column in model.forward.columns or ()]
        fitted = [] if source.endswith((".npy", ".npz")) else list(dict.fromkeys(fitted))
        self._read: Callable[..., Examples] = partial(
            fs.data.read,
            columns=flags.column or fitted or None,
            frame=flags.frame or bool(fitted),
            records=self._records,
            **given(flags, *_PASSED_ON),
        )

    def examples(self) -> Examples:
        keep, by = self._flags.variants or [], self._flags.by
        return self._read(self._source, keep=keep if by is None else [*keep, by])

    def shots(self) -> Examples | None:
        """A label that is a number stands for that `--choice`, as it does for the accuracy."""
        if self._flags.shots is None:
            return None
        shots = self._read(self._flags.shots, labels=None, split=None)
        choices = self._flags.choice or []
        numbered = set(shots.labels or [None]) <= set(range(len(choices)))
        if numbered and not options_of(shots.inputs[0]) and not any(map(str.isdigit, choices)):
            return replace(shots, class_names=choices)
        return shots

    def suited(self, examples: Examples, models: list[Model]) -> Examples:
        """The examples in the form that these models are likeliest to take."""
        if models[0].encoder.takes_records and not self._flags.column and not self._records:
            with suppress(InputError):  # The model's own refusal says more about what it needs.
                examples = self._read(self._source, records=True, keep=list(examples.kept))
        if examples.kind == "array" and all(model.units is None for model in models):
            return for_bare_model(examples, models[0])
        return examples


def _records(flags: Flags, remote: bool) -> bool | list[str]:
    """The fields that the flags name, or else whether a question's passage and options matter."""
    by_name = flags.template is not None and "{}" not in flags.template
    fields = re.findall(TEMPLATE_FIELD, flags.template or "") if by_name else []
    options = flags.options or "reorder-options" in map(str.lower, flags.perturb or ())
    fields += [flags.field] if flags.field else ["question", "options"] * (options > by_name)
    answers = remote or flags.generate is not None or bool(flags.choice) or flags.everywhere
    return fields or (flags.template is None and answers)


def refuse_lone_words(examples: Examples, model: Model, decision: Any) -> None:
    """A tagger is judged by the words beside the edited one, so single words would measure 0."""
    texts = examples.inputs[:200] if examples.kind == "text" else []
    lone = sum(isinstance(text, str) and len(word_spans(text)) < 2 for text in texts)
    if (
        2 * lone > len(texts)
        and describe(model.deciding(decision)[1])["kind"] == "other-words-tags"
    ):
        raise InputError(
            f"{model.name} tags sentences, but the rows of {examples.source} are single words, "
            f"such as {texts[0]!r:.40}. Give a sentence on each row, lists of tokens, or a CoNLL "
            "file, which has a blank line after each sentence."
        )
