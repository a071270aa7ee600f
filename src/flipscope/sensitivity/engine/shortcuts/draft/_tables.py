"""What a draft needs from an example's clean pass."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from flipscope.core import Indices
from flipscope.runtime import differentiable
from flipscope.sensitivity.engine._answers import CleanAnswers
from flipscope.sensitivity.engine._scorer import Scorer
from flipscope.sensitivity.engine.shortcuts.draft._attention import AttentionCall, CleanAttention
from flipscope.sensitivity.engine.shortcuts.draft._layers import layers_of, rerouted
from flipscope.sensitivity.experiment import Block

MOST_RIVALS = 3
_FEWEST_COMPANIONS = 3
_FURTHEST_RIVAL = 1.5
"""A rival is followed if its margin is within this multiple of the nearest one's."""
_SHARE_OF_A_READOUT = 0.15
"""Of the gradient at the last layer. Under mean pooling no token has so much."""


@dataclass(frozen=True, eq=False)
class CleanTables:
    entering: Tensor
    """[token, width]: the first layer's input."""
    leaving: Tensor
    """[token, width]: the last layer's output."""
    read: Tensor
    """[token]: true for the few that the head reads."""
    companions: Tensor
    """[token, companion]: the tokens that go through the layers with it, if it is changed."""
    rivals: Tensor
    """The rivals that are followed, nearest first."""
    margin: Tensor
    """The nearest one's."""
    rounding: Tensor
    """What that lacks of the real margin. A draft's margin is rounded much the same way."""
    attention: list[CleanAttention]

    @functools.cached_property
    def bytes(self) -> int:
        held = [x for call in self.attention for x in vars(call).values() if x is not None]
        return sum({id(x): x.nbytes for x in (self.entering, self.leaving, *held)}.values())

    @property
    def most_bytes(self) -> float:
        """What it would hold with as many rivals as are ever followed."""
        return self.bytes * (3 + MOST_RIVALS) / (3 + len(self.rivals))


def clean_tables(
    scorer: Scorer, clean: CleanAnswers, block: Block, rows: Indices, companions: int
) -> list[CleanTables]:
    """From one pass, and a backward pass for each rival. The clean answers must be known."""
    ends: list[Tensor] = []
    calls: list[AttentionCall] = []
    outputs: list[Tensor] = []

    def entering(hidden: Tensor) -> Tensor:
        ends.append(hidden.detach().requires_grad_())
        return ends[0].clone()

    def attention(call: AttentionCall, attend: Callable[[], Tensor]) -> Tensor:
        calls.append(call)
        outputs.append(attend())
        return outputs[-1]

    def leaving(hidden: Tensor) -> Tensor:
        ends.append(hidden)
        return hidden.clone()

    def recording(function: object) -> AbstractContextManager[None]:
        return rerouted(
            layers_of(function), entering=entering, attention=attention, leaving=leaving
        )

    with differentiable(scorer.experiment.model.module):
        scores = replace(scorer, contexts=(recording,)).call(block.batch(rows))
        if not calls or len(ends) != 2 or ends[0].shape[:2] != calls[0].queries.shape[::2]:
            raise ValueError("its layers don't run scaled_dot_product_attention over its tokens")
        every = clean.rival_margins(block.indices[rows], scores.float())
        margins, rivals = every.topk(min(MOST_RIVALS, every.shape[1]), largest=False)
        followed = (margins <= _FURTHEST_RIVAL * margins[:, :1]).sum(dim=1).clamp(min=1).tolist()
        gradients = [
            torch.autograd.grad(margins[:, rival].sum(), [*outputs, ends[1]], retain_graph=True)
            for rival in range(max(followed))
        ]
    scorer.spend(len(rows) * len(gradients))

    sizes = scorer.batcher.sizes(block, rows)
    narrow = ends[0].dtype if ends[0].element_size() < 4 else torch.float32
    found = []
    for row, padding in enumerate(sizes.max() - sizes):
        tokens, mine = ends[0].shape[1] - int(padding), gradients[: followed[row]]
        biases: dict[tuple[int, bool], Tensor | None] = {}  # Layers mostly share one mask.
        layers = []
        for at, (call, output) in enumerate(zip(calls, outputs, strict=True)):
            if (mask := (id(call.mask), call.causal)) not in biases:
                biases[mask] = call.bias(row, tokens)
            slopes = torch.stack([each[at][row, :, :tokens] for each in mine]).float()
            output = output.detach()[row, :, :tokens].float()
            layers.append(CleanAttention.of(call, row, biases[mask], output, slopes))
        pull = mine[0][-1][row, :tokens].float().norm(dim=1)
        first, last = (end.detach()[row, :tokens].clone() for end in ends)
        read = pull > _SHARE_OF_A_READOUT * pull.sum()
        margin = margins.detach()[row, 0]
        rounding = float(clean.margin[block.indices[rows[row]]]) - margin
        nearest = rivals[row, : len(mine)], margin, rounding
        closest, kept = _closest(layers, read, companions), [x.to(narrow) for x in layers]
        found.append(CleanTables(first, last, read, closest, *nearest, kept))
    return found


def companions_in(tokens: float) -> int:
    """How many a changed token takes along, in a sequence that isn't an image.

    A word can reverse the sense of a few others, as "not" does, which no gradient foresees. A
    patch's effect is spread over the whole image, and companions do little for it.
    """
    return max(_FEWEST_COMPANIONS, round(tokens**0.5 / 2))


def _closest(layers: list[CleanAttention], read: Tensor, count: int) -> Tensor:
    """[token, count]: those that attend to it most, where that can still matter to the margin."""
    if not count:
        return read.new_zeros(len(read), 0, dtype=torch.int64)
    pull = layers[0].queries.new_zeros(len(read), len(read))
    for layers_left, layer in enumerate(reversed(layers[:-1]), start=1):
        pull.add_(layer.pull(), alpha=layers_left)
    return pull.masked_fill_(read, -1).fill_diagonal_(-1).topk(min(count, len(read))).indices
