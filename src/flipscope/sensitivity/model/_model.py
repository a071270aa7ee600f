"""A model is an encoder, a forward and a readout, with optional capabilities.

The classes here serve a bare callable. Each task in `flipscope.models` extends them.
"""

import functools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from flipscope.core import Indices, InputError
from flipscope.runtime import (
    Batch,
    ModuleHolder,
    OnnxModel,
    Outputs,
    apply,
    as_objects,
    input_placement,
    joined,
    pretrained_in,
    values_of,
)
from flipscope.sensitivity.model._data import IndexedData
from flipscope.sensitivity.model._each import AllPositions, ByPosition, PositionScores
from flipscope.sensitivity.model._encoded import Encoded
from flipscope.sensitivity.model._forward import Forward
from flipscope.sensitivity.model._framed import Framed
from flipscope.sensitivity.model._retrieval import ByEmbeddings, as_vectors, embedded_by
from flipscope.sensitivity.spec import (
    Choices,
    Decision,
    Each,
    Nearest,
    Positions,
    Same,
    Span,
    Threshold,
    Tokens,
)


class Encoder:
    """From examples to a model's inputs."""

    tokens: Tokens = Positions()
    """What a token is, unless the user says."""
    reads_text = False
    takes_records = False
    """Whether it needs a table's question and passage together, and not one column."""
    edited_part: str | None = None
    """Of a pair, the text that edits change unless the user says: "first", or `None` for both."""
    description: str | None = None
    """How the data becomes the model's input, for the record."""
    tokenizer: Any = None
    image_processor: Any = None
    max_length: int | None = None
    pads = False
    """Whether padding may be added on the right and removed, given an attention mask."""
    pads_on_the_left = False
    """Whether the model's own library would, so that it may read its answer in the last column."""
    padding_symbol: int | None = None
    """What marks padding, in data without an attention mask."""

    def __call__(self, data: IndexedData, indices: Indices) -> Iterator[Encoded]:
        return (Encoded(*batch) for batch in data.tensors(indices))

    def example(self, data: IndexedData, index: int) -> Any:
        """What it reads of an item of the data."""
        return data.example(index)

    def prepare(self, data: IndexedData) -> None:
        """Learn what depends on the whole of the data, before any of it is encoded."""

    def unpadded(self, data: IndexedData, indices: Indices) -> Iterator[Encoded]:
        """Batches in which each example is as it would be alone, without padding added here."""
        return self(data, indices)

    def token_space(self) -> Hashable:
        """Equal for encoders that cut the same data into the same tokens."""
        return "bare"

    def sharing_inputs_with(self, other: "Encoder") -> "Encoder":
        """This encoder, preparing its inputs as `other` does where that is a choice."""
        return self

    def pieces(self, example: Any) -> list[tuple[str, int | None]] | None:
        """An example's text in pieces, each with its column, if it has one."""
        return None

    def parts_read(self, example: Any) -> list[tuple[str, Span]]:
        """Each of an example's texts that is cut to fit, with the part that the model reads."""
        return []

    def framed(self, example: Any) -> Framed | None:
        """The example with its template and shots, if the model reads it in a prompt."""
        return None


class Readout:
    """From a model's outputs to what a decision judges."""

    classifies = True
    """Whether its answers are classes, which labels can be checked against."""
    uses_changes = False
    """Whether what it gives for an edited text depends on what the edit was."""
    description: str | None = None
    """What the answer is, for the record, where the decision doesn't say."""
    edits_only: str | None = None
    """Why a change to a token, which leaves no text, can't be judged, if it can't."""
    each: ByPosition | None = None
    """What judges its outputs, if they are the scores at each position."""

    def __call__(self, outputs: Outputs, encoded: Encoded) -> Outputs:
        return outputs

    def deciding(
        self, model: "Model", decision: Decision | None
    ) -> "tuple[Model, Decision | None]":
        """The model and the rule that carry out `decision`. `None` leaves it to the scores."""
        if isinstance(decision, Choices):
            return replace(model, readout=_AfterLastToken()), decision
        if decision is not None or (config := model.config) is None:
            return model, decision
        if config.problem_type == "multi_label_classification":
            return model, Threshold()
        if config.problem_type == "regression" or config.num_labels == 1:
            raise InputError(
                f"{model.name} has a regression or single-score head, so it isn't clear what a "
                "changed answer is. Pass decision=Tolerance(within) (--tolerance) for regression, "
                "Threshold(0) (--threshold 0) for a logit, or Nearest(documents) (--documents "
                "FILE) for a reranker."
            )
        return model, decision

    def at_each_position(self, model: "Model", each: Each) -> "tuple[Model, Any]":
        """`deciding`, for `Each`."""
        if model.forward.can.continues or self.edits_only or model.forward.can.server:
            raise InputError(
                f"Each() needs scores at each position, and {model.name} gives one answer. Leave "
                "it out (--each), or load a causal language model without generate= (--generate)."
            )
        rule = ByPosition(each, model.tokenizer, model.class_names)
        if rule.rule.compares:
            raise InputError(
                "Each judges scores, so give it Argmax(), Threshold(at) or Tolerance(within)."
            )
        forward = model.forward if model.config else AllPositions(model.forward)
        return replace(model, forward=forward, readout=_EachPosition(rule), class_names=None), rule

    def labels(self, labels: list[Any], data: IndexedData, indices: Indices) -> list[Any]:
        """Those examples' labels, in the terms in which the model answers."""
        return labels

    def warnings(self) -> list[str]:
        return []

    def answer_name(self, answer: int) -> str:
        """What to call a class that the model has no name for."""
        return str(answer)


class _AfterLastToken(Readout):
    """A bare language model scores every position. Its answer follows the last real token."""

    def __call__(self, outputs: Tensor, encoded: Encoded) -> Tensor:
        if outputs.ndim != 3:
            return outputs
        if not encoded.has("attention_mask"):
            return outputs[:, -1]
        last = (values_of(encoded.inputs, "attention_mask") != 0).cumsum(dim=1).argmax(dim=1)
        return outputs[torch.arange(len(outputs), device=outputs.device), last]


class _EachPosition(Readout):
    classifies = False
    each: ByPosition

    def __init__(self, each: ByPosition) -> None:
        self.each = each

    def __call__(self, outputs: Tensor, encoded: Encoded) -> Outputs:
        rows = list(outputs.movedim(self.each.axis, 1))
        if encoded.has("attention_mask") and self.each.over != "horizon":
            ends = (encoded.field("attention_mask") != 0).cumsum(axis=1).argmax(axis=1) + 1
            rows = [row[:end] for row, end in zip(rows, ends, strict=True)]
        dtype = torch.promote_types(outputs.dtype, torch.float32)
        return as_objects([PositionScores(row.to(dtype, copy=True)) for row in rows])

    @property
    def description(self) -> str:  # type: ignore[override]
        which = {"later": "later positions", "horizon": "steps ahead"}
        return f"compared at the {which.get(self.each.over or '', 'other positions')}"

    def labels(self, labels: list[Any], data: IndexedData, indices: Indices) -> list[Any]:
        return [None] * len(labels)


class _Vectors(Readout):
    classifies = False

    def __call__(self, outputs: Outputs, encoded: Encoded) -> Tensor:
        return as_vectors(outputs)


def _by_its_vectors(model: "Model", nearest: Any) -> "tuple[Model, Decision]":
    """`Nearest` for a model whose task doesn't rank documents: the user's own embedding."""
    if model.config is not None or (model.units is not None and model.vocabulary is None):
        raise InputError(
            "Nearest (--documents) needs an embedding model saved by sentence-transformers, a "
            f"reranker with a single score, or a function from texts to embeddings. {model.name} "
            "is none of those, so leave it out."
        )
    embed = functools.partial(embedded_by, model if model.encoder.reads_text else model.function)
    return replace(model, readout=_Vectors()), ByEmbeddings(nearest, model, embed)


class Vocabulary(Protocol):
    """The symbols of a model that has a tokenizer."""

    def symbols(self) -> Tensor:
        """Those that may be drawn as replacements."""

    def mask(self) -> int: ...

    def symbol(self, piece: str) -> int: ...


class Tree(Protocol):
    """A language model's forward that computes what its prompts share once, and remembers it."""

    def longest_prompt(self, inputs: Batch) -> int:
        """The most tokens that it takes in a prompt, given the answers that follow."""

    def __call__(
        self, inputs: Batch, expected: Sequence[Sequence[int]], altered: Mapping[Any, Tensor]
    ) -> tuple[Outputs, int]:
        """The outputs, and the passes that they took beyond the usual. `expected` guesses the
        tokens that each row generates, and `altered` gives embeddings by (row, column)."""


@dataclass(frozen=True, eq=False)
class Units:
    """What σ = 1 means. `scale` and `origin` are in the model's own numbers."""

    name: str = "native"
    scale: Tensor | float = 1.0
    origin: Tensor | float = 0.0


@dataclass(eq=False, repr=False)
class Model(ModuleHolder):
    """A callable, with what flipscope knows about it. `load_model` returns one.

    Calling it on a batch of tensors, or on a list of examples, gives scores. `module` is the
    `nn.Module` inside, if any. The fields from `units` on are capabilities, `None` where it lacks
    them.
    """

    function: Callable[..., Any]
    module: nn.Module | None
    name: str
    revision: str | None
    encoder: Encoder
    forward: Forward
    readout: Readout
    class_names: Sequence[str] | None = None
    wrapper: nn.Module | None = None
    """The module as the user gave it, through which they may name its parts."""
    units: Callable[[], Units] | None = None
    """Units that are comparable between models: of the embedding block, or else of the input."""
    vocabulary: Vocabulary | None = None
    embedding: nn.Module | None = None
    """The module whose output is a token's embedding as the first layer sees it."""
    embedding_caveat: Callable[["Model", Batch], str | None] | None = None
    """From (this model, clean inputs): a warning, if the clean token gets round that module."""
    trees: Callable[["Model"], Callable[[Any, Any], Tree]] | None = None
    """From this model to a maker of trees, which takes its function or a copy, and the module in
    that whose output may be altered. It raises if the model allows none."""

    def __call__(self, inputs: Any) -> Outputs:
        if isinstance(inputs, Tensor | Mapping) and self.vocabulary is None:
            batch = self.placed(inputs if isinstance(inputs, Tensor) else dict(inputs))
            return self.forward.probed(batch)(self.function, batch)
        data = IndexedData(inputs)
        batches = [
            replace(e, inputs=self.placed(e.inputs))
            for e in self.encoder.unpadded(data, np.arange(len(data)))
        ]
        forward = self.forward.probed(batches[0].given)
        outputs = [self.readout(forward(self.function, e.given), e) for e in batches]
        return joined(outputs)[np.argsort(np.concatenate([e.indices for e in batches]))]

    def __repr__(self) -> str:
        return f"Model({self.name!r})"

    def deciding(self, decision: Decision | Each | None) -> "tuple[Model, Decision | None]":
        if isinstance(decision, Each):
            return self.readout.at_each_position(self, decision)
        model, rule = self.readout.deciding(self, decision)
        if isinstance(decision, Same) and decision.judge is not None and rule is not decision:
            raise InputError(
                f"{self.name}'s task compares its answers itself, and can't ask a judge. Leave "
                "that out (--judge), or measure a function that calls the model."
            )
        return _by_its_vectors(self, rule) if isinstance(rule, Nearest) else (model, rule)

    @property
    def config(self) -> Any:
        """A transformers model's configuration."""
        if isinstance(self.function, OnnxModel):
            return self.function.config
        pretrained = pretrained_in(self.function)
        return None if pretrained is None else pretrained.config

    @property
    def tokenizer(self) -> Any:
        return self.encoder.tokenizer

    @property
    def max_length(self) -> int | None:
        return self.encoder.max_length

    @functools.cached_property
    def weights(self) -> int:
        """How many numbers the parameters hold; 0 if they can't be seen."""
        weights = [] if self.module is None else self.module.parameters()
        return sum(weight.numel() for weight in weights if not nn.parameter.is_lazy(weight))

    def placed(self, inputs: Batch) -> Batch:
        """The batch on the weights' device, with its real numbers in their type."""
        place = input_placement(self.module)
        if place is None:
            return inputs
        # The type changes first, because the device may have no float64.
        return apply(
            inputs, lambda x: (x.to(place[1]) if x.is_floating_point() else x).to(place[0])
        )
