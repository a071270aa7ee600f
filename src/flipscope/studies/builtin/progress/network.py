"""The causal transformer of the two in-context tasks."""

import torch
from torch import Tensor, nn

# Adam moves every weight at about one speed, and these scores have further to go than the others.
_DISTANCE_GAIN = 4


class AttentionOnly(nn.Module):
    """Pre-norm causal attention layers without MLPs, on embeddings [batch, position, width].

    Two such layers can form an induction circuit, and one can't. Each head adds a learnt score for
    how far back a key lies, so there are no position embeddings.
    """

    def __init__(self, layers: int, width: int, heads: int, length: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_Attention(width, heads, length) for _ in range(layers))

    def forward(self, stream: Tensor, last: int) -> Tensor:
        """The normalised stream at the `last` positions, which alone the top layer computes."""
        *lower, top = self.layers
        for layer in lower:
            stream = layer(stream, stream.shape[1])
        return _normalised(top(stream, last))


class _Attention(nn.Module):
    def __init__(self, width: int, heads: int, length: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.out = (
            nn.Linear(width, width, bias=False) for _ in range(4)
        )
        self.by_distance = nn.Parameter(torch.zeros(heads, length))

    def forward(self, stream: Tensor, last: int) -> Tensor:
        normalised = _normalised(stream)
        query, key, value = (
            part.unflatten(2, (self.heads, -1)).transpose(1, 2)
            for part in (
                self.query(normalised[:, -last:]),
                self.key(normalised),
                self.value(normalised),
            )
        )
        places = torch.arange(stream.shape[1], device=stream.device)
        distance = places[-last:, None] - places
        bias = (_DISTANCE_GAIN * self.by_distance)[:, distance].masked_fill(
            distance < 0, -torch.inf
        )
        mixed = nn.functional.scaled_dot_product_attention(query, key, value, bias[None])
        return stream[:, -last:] + self.out(mixed.transpose(1, 2).flatten(2))


def _normalised(stream: Tensor) -> Tensor:
    return nn.functional.layer_norm(stream, stream.shape[-1:])
