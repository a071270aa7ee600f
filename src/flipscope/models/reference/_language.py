"""Reference text models. Each takes what a transformers tokenizer gives, padded on either side.

In each, the module `embeddings` gives the layer-normed vectors that Vasudeva et al. add noise to.
None has segment vectors, so `token_type_ids` is accepted and not used.
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from flipscope.core import InputError
from flipscope.models.reference._blocks import AttentionKind, Layer


class _Embeddings(nn.Module):
    """Word piece, plus learnt position if `max_length` is given, then layer norm."""

    def __init__(self, vocabulary: int, width: int, max_length: int | None) -> None:
        super().__init__()
        self.words = nn.Embedding(vocabulary, width)
        self.positions = None if max_length is None else nn.Embedding(max_length, width)
        self.norm = nn.LayerNorm(width)
        for table in (self.words, self.positions):
            if table is not None:
                nn.init.normal_(table.weight, std=0.02)

    def forward(self, input_ids: Tensor, real: Tensor) -> Tensor:
        x = self.words(input_ids)
        if self.positions is not None:
            if input_ids.shape[1] > self.positions.num_embeddings:
                raise InputError(
                    f"The input has {input_ids.shape[1]} tokens, and the model has positions for "
                    f"{self.positions.num_embeddings}. Truncate it, or raise max_length."
                )
            x = x + self.positions((real.cumsum(1) - 1).clamp(min=0))
        return self.norm(x)


class _TextModel(nn.Module, ABC):
    def __init__(self, vocabulary: int, width: int, max_length: int | None, dropout: float) -> None:
        super().__init__()
        self.embeddings = _Embeddings(vocabulary, width, max_length)
        self.drop = nn.Dropout(dropout)

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
    ) -> Tensor:
        real = (torch.ones_like(input_ids) if attention_mask is None else attention_mask).bool()
        return self._read(self.drop(self.embeddings(input_ids, real)), real)

    @abstractmethod
    def _read(self, x: Tensor, real: Tensor) -> Tensor:
        """Logits from the embeddings. `real` marks the tokens that aren't padding."""


class Encoder(_TextModel):
    """RoBERTa (Liu et al., 2019): post-norm layers, read at the first token, no segment vectors.

    Vasudeva et al. use `width=256, heads=8` with the other defaults.
    """

    def __init__(
        self,
        *,
        width: int,
        vocabulary: int,
        classes: int = 2,
        max_length: int = 128,
        depth: int = 4,
        heads: int = 4,
        attention: AttentionKind = "softmax",
        dropout: float = 0.1,
    ) -> None:
        super().__init__(vocabulary, width, max_length, dropout)
        self.layers = nn.ModuleList(
            Layer(width, heads, norm_first=False, attention=attention, dropout=dropout)
            for _ in range(depth)
        )
        self.head = nn.Sequential(
            nn.Linear(width, width), nn.Tanh(), nn.Dropout(dropout), nn.Linear(width, classes)
        )

    def _read(self, x: Tensor, real: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x, real[:, None, None, :])
        # A fixed slice lets `measure` establish that the other tokens aren't read.
        return self.head(x[:, 0] if real[:, 0].all() else _at(x, real.int().argmax(1)))


class LSTM(_TextModel):
    """A left-to-right LSTM (Hochreiter and Schmidhuber, 1997), read at the last real token."""

    def __init__(
        self,
        *,
        width: int,
        vocabulary: int,
        classes: int = 2,
        max_length: int = 128,
        depth: int = 2,
        dropout: float = 0.1,
    ) -> None:
        super().__init__(vocabulary, width, None, dropout)
        between = dropout if depth > 1 else 0.0
        self.lstm = nn.LSTM(width, width, depth, batch_first=True, dropout=between)
        self.head = nn.Linear(width, classes)

    def _read(self, x: Tensor, real: Tensor) -> Tensor:
        # With all padding moved to the end it can't reach the state that is read, and the fused
        # kernel, which packed sequences forgo on a CPU, still applies.
        order = (~real).argsort(dim=1, stable=True)
        states, _ = self.lstm(x.take_along_dim(order[..., None], dim=1))
        return self.head(self.drop(_at(states, real.sum(1) - 1)))


class Causal(_TextModel):
    """A pre-norm decoder like GPT-2 (Radford et al., 2019), with a norm on its embeddings.

    With `classes=None` it gives next-token logits, (batch, position, vocabulary). Otherwise it
    classifies from the last real token.
    """

    def __init__(
        self,
        *,
        width: int,
        vocabulary: int,
        classes: int | None = None,
        max_length: int = 128,
        depth: int = 2,
        heads: int = 4,
        attention: AttentionKind = "softmax",
        dropout: float = 0.0,
    ) -> None:
        super().__init__(vocabulary, width, max_length, dropout)
        self.classifies = classes is not None
        self.layers = nn.ModuleList(
            Layer(width, heads, norm_first=True, attention=attention, dropout=dropout)
            for _ in range(depth)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, classes or vocabulary))

    def _read(self, x: Tensor, real: Tensor) -> Tensor:
        place = torch.arange(x.shape[1], device=x.device)
        # Padding sees itself, so that no query is left without a key.
        visible = (place[:, None] > place) & real[:, None, None, :] | (place[:, None] == place)
        for layer in self.layers:
            x = layer(x, visible)
        return self.head(_at(x, (place * real).argmax(1)) if self.classifies else x)


def _at(states: Tensor, positions: Tensor) -> Tensor:
    return states[torch.arange(len(states), device=states.device), positions]
