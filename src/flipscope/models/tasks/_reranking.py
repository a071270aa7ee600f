"""A text model with a single score. Under `Nearest` it is a reranker, or cross-encoder."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from flipscope.core import InputError
from flipscope.models.tasks._batches import outputs_by_length
from flipscope.models.tasks._task import TaskOptions
from flipscope.models.tasks._text import text_model
from flipscope.sensitivity import (
    ByScores,
    Capabilities,
    Corpus,
    Forward,
    Model,
    Nearest,
    RawText,
    Readout,
    gathered,
)

_PAIRS_AT_ONCE = 2048


def has_one_score(config: Any) -> bool:
    return config is not None and config.num_labels == 1


def reranker(bare: Model, tokenizer: Any, options: TaskOptions) -> Model:
    return replace(text_model(bare, tokenizer, options), readout=OneScore())


class OneScore(Readout):
    def deciding(self, model: Model, decision: Any) -> tuple[Model, Any]:
        if decision is None:
            raise InputError(
                f"{model.name} has a regression or single-score head, so it isn't clear what a "
                "changed answer is. Pass decision=Tolerance(within) (--tolerance) for regression, "
                "Threshold(0) (--threshold 0) for a logit, or Nearest(documents) (--documents "
                "FILE) for a reranker."
            )
        if not isinstance(decision, Nearest):
            return model, decision
        if decision.similarity is not None:
            raise InputError(
                f"{model.name} is a reranker, which scores each document itself. Leave out "
                "similarity (--similarity)."
            )
        forward, encoder = _EveryDocument(model, decision), RawText()
        encoder.description = f"{model.encoder.description}, on each query with each document"
        ranking = replace(
            model, encoder=encoder, forward=forward, readout=_Queries(), vocabulary=None, units=None
        )
        return ranking, ByScores(decision, lambda: forward.corpus)


class _Queries(Readout):
    classifies = False
    edits_only = "it reads the query afresh beside each document"


class _EveryDocument(Forward):
    """From queries to scores [query, document]."""

    def __init__(self, model: Model, nearest: Nearest) -> None:
        super().__init__(model.function)
        self._model, self._tokenize = model, model.encoder.tokenized  # type: ignore[attr-defined]
        self.corpus, self._documents = Corpus(), []
        for place, text in enumerate(nearest.documents):
            if self.corpus.admits(place, self._tokenize(("", text))["input_ids"].tobytes()):
                self._documents.append(text)
        self._truncated: set[int] = set()
        calls = len(self._documents)
        rows = max(1, min(64, _PAIRS_AT_ONCE // calls))
        self.can = Capabilities(calls=calls, most_rows=rows, shows_rows=False)

    def __call__(self, function: Callable[..., Any], inputs: Any) -> Tensor:
        for query in inputs:
            if not isinstance(query, str):
                raise InputError(
                    f"With Nearest, each example is a query, but one is {query!r:.60}. Give "
                    "strings, or choose one column (--column)."
                )
        pairs = itertools.product(inputs, enumerate(self._documents))
        return torch.cat(list(self._scores(function, pairs))).reshape(len(inputs), -1)

    def _scores(self, function: Callable[..., Any], pairs: Iterator[Any]) -> Iterator[Tensor]:
        while some := list(itertools.islice(pairs, _PAIRS_AT_ONCE)):
            rows = [self._tokenize((query, text)) for query, (_, text) in some]
            cut = (at for (_, (at, _)), row in zip(some, rows, strict=True) if row["truncated"])
            self._truncated.update(cut)
            self.corpus.truncated = len(self._truncated)
            yield gathered(outputs_by_length(self._model, function, rows), len(rows))
