"""A model of sentence-transformers: an embedding model or a cross-encoder, run by that library."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from flipscope.core import InputError, whole_number
from flipscope.models.tasks._batches import outputs_by_length
from flipscope.models.tasks._chat_template import on_day, today
from flipscope.models.tasks._embedding import embedding_rms
from flipscope.models.tasks._reranking import OneScore
from flipscope.models.tasks._task import TaskOptions
from flipscope.models.tasks._templates import check_template, placed
from flipscope.models.tasks._text import text_model
from flipscope.models.tasks._tokenizing import UNLIMITED
from flipscope.runtime import derives_from
from flipscope.sensitivity import (
    ByEmbeddings,
    Capabilities,
    Corpus,
    Forward,
    Model,
    Nearest,
    RawText,
    Readout,
    gathered,
    is_text,
)

_DOCUMENTS_AT_ONCE = 4096
_SAMPLE = " Is the Café open?\n"


def sentence_embedder(bare: Model, options: TaskOptions) -> Model:
    """Queries are read as by `encode_query`, and documents as by `encode_document`."""
    library: Any = bare.function
    documents = _reader(bare, replace(options, template=None), "document")
    readout = _Embeddings(documents, library.similarity_fn_name)
    return replace(_reader(bare, options, "query"), readout=readout)


def cross_encoder(bare: Model, options: TaskOptions) -> Model:
    """Its scores are those of `predict`, before the activation."""
    library: Any = bare.function
    model = _reader(bare, options, None)
    if library.num_labels == 1:
        return replace(model, readout=OneScore())
    return replace(model, class_names=[name for _, name in sorted(library.config.id2label.items())])


def _reader(bare: Model, options: TaskOptions, task: str | None) -> Model:
    """Tokens can change only if our tokenizing, which locates them, is seen to be the library's."""
    options.refuse_prompting(bare.name)
    check_template(options.template, takes_records=False)
    library: Any = bare.function
    texts = _Texts(library, options, task)
    as_texts = replace(bare, encoder=texts, forward=_Modules(library, texts, {}))
    if not derives_from(library[0], "Transformer") or not library.tokenizer.is_fast:
        return as_texts
    template = options.template or (texts.prompt + "{}" if texts.prompt else None)
    if task is None and template != options.template:
        return as_texts  # A template would join the pair.
    model: Any = text_model(bare, library.tokenizer, TaskOptions(template, texts.max_length))
    parts = options.template.count("{}") if options.template else 1 + (task is None)
    for text in (_SAMPLE, _SAMPLE + "word " * min(texts.max_length, UNLIMITED // 20)):
        example = text if parts == 1 else (_SAMPLE, text)
        theirs, ours = texts.features([example]), model.encoder.tokenized(example)
        ours["attention_mask"] = ours["input_ids"] >= 0
        tensors = {name: v for name, v in theirs.items() if isinstance(v, Tensor)}
        if any(
            name not in ours or v[0].tolist() != ours[name].tolist() for name, v in tensors.items()
        ):
            return as_texts
    constants = {name: value for name, value in theirs.items() if name not in tensors}
    model = replace(model, forward=_Modules(library, texts, constants))
    return replace(model, units=functools.partial(embedding_rms, replace(model)))


class _Texts(RawText):
    """Examples as the library's own preprocessing takes them."""

    description = "sentence-transformers' own preprocessing"
    max_length: int

    def __init__(self, library: Any, options: TaskOptions, task: str | None) -> None:
        self._library, self._template, self._date = library, options.template, {}
        self.prompt = library.prompts.get(task, library.prompts.get(library.default_prompt_name))
        if options.template is not None:
            self.prompt = options.template.split("{}")[0]
        self.task = {} if task is None else {"task": task}
        longest = min(library.max_seq_length or UNLIMITED, UNLIMITED)
        own = getattr(library[0], f"{task}_length", None)
        self.max_length, self._limit = own or longest, {}
        if options.max_length is not None:
            self.max_length = min(whole_number("max_length", options.max_length), longest)
            self._limit = {"max_length": self.max_length}
        if "message" in library.modalities:
            source = library.processor.chat_template
            self._date = on_day(source, today(source)) if isinstance(source, str) else {}

    def features(self, examples: Sequence[Any]) -> dict[str, Any]:
        if not all(map(is_text, examples)):
            raise InputError(
                f"Among the texts {list(examples)!r:.60} is something else. Give only strings, or "
                "pairs of them, or choose the columns (--column)."
            )
        if self._template is not None:
            examples = [placed(self._template, each)[0][len(self.prompt) :] for each in examples]
        dated = {"processing_kwargs": {"chat_template": self._date}} if self._date else {}
        return self._library.preprocess(examples, self.prompt, **self.task, **self._limit, **dated)

    def tokenized(self, text: Any) -> dict[str, Any]:
        """A text that fills the maximum length counts as truncated."""
        features = self.features([text])
        ids = features.get("input_ids", next(iter(features.values()))).flatten().numpy()
        return {"input_ids": ids, "truncated": len(ids) == self.max_length, "text": text}


class _Modules(Forward):
    """The library's modules in turn, on texts or on their tokens."""

    def __init__(self, library: Any, texts: _Texts, constants: dict[str, Any]) -> None:
        """`constants` are the features that go with any tokens, such as the prompt's length."""
        super().__init__(library)
        self._texts, self._constants = texts, constants
        if not constants:
            self.can = Capabilities(most_rows=64, shows_rows=False)

    def __call__(self, function: Any, inputs: Any) -> Tensor:
        from sentence_transformers.util import batch_to_device

        if isinstance(inputs, Mapping):
            features = {**inputs, **self._constants}
            features.pop("special_tokens_mask", None)
        else:
            features = batch_to_device(self._texts.features(inputs), function.device)
        output = function(features, **self._texts.task)
        if self._texts.task:
            scores = output["sentence_embedding"][:, : function.truncate_dim]
        else:
            scores = output["scores"].reshape(len(output["scores"]), -1)
        return scores.to(torch.promote_types(scores.dtype, torch.float32))


class _Embeddings(Readout):
    classifies = False

    def __init__(self, documents: Model, similarity: str) -> None:
        self._documents, self._similarity = documents, similarity

    def deciding(self, model: Model, decision: Any) -> tuple[Model, Any]:
        if decision is None:
            raise InputError(
                f"{model.name} is an embedding model, and a vector is no answer. Pass "
                "decision=Nearest(documents) (--documents FILE) to ask whether the nearest "
                "document changes, or Tolerance(within) (--tolerance)."
            )
        if not isinstance(decision, Nearest):
            return model, decision
        return model, ByEmbeddings(decision, model, self._embed, self._similarity)

    def _embed(self, documents: Sequence[str]) -> Corpus:
        corpus = Corpus()
        model: Any = self._documents

        def parts() -> Iterator[tuple[Any, Tensor]]:
            for start in range(0, len(documents), _DOCUMENTS_AT_ONCE):
                first, rows = len(corpus.kept), []
                for place in range(start, min(start + _DOCUMENTS_AT_ONCE, len(documents))):
                    row = model.encoder.tokenized(documents[place])
                    corpus.truncated += row["truncated"]
                    rows += [row] * corpus.admits(place, row["input_ids"].tobytes())
                for places, vectors in outputs_by_length(model, model.function, rows):
                    yield first + places, vectors

        corpus.vectors = gathered(parts(), len(documents))[: len(corpus.kept)]
        return corpus
