"""The one-layer attention models of Vasudeva et al. (2025), and quicker ways to compute them."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional

# On a CPU, a block's hidden layer stays in the cache, and needs no fresh pages from the system.
_CPU_BLOCK = 1024


class AdditionTransformer(nn.Module):
    """The grokking model: attention, then an MLP, with no residual stream and no layer norm.

    It reads "a b =" and answers at the "=". Initialisation is PyTorch's default, with position
    embeddings at zero, as in the authors' code.
    """

    def __init__(
        self, modulus: int = 113, width: int = 128, heads: int = 4, hidden: int = 512
    ) -> None:
        super().__init__()
        self.tokens = nn.Embedding(modulus + 1, width)
        self.positions = nn.Parameter(torch.zeros(3, width))
        self.attention = nn.MultiheadAttention(width, heads, batch_first=True)
        self.expand = nn.Linear(width, hidden)
        self.contract = nn.Linear(hidden, width)
        self.unembed = nn.Linear(width, modulus + 1)

    def embed(self, inputs: Tensor) -> Tensor:
        """[batch, 3] token numbers to [batch, 3, width]."""
        return self.tokens(inputs) + self.positions

    def read(self, embedded: Tensor) -> Tensor:
        """[batch, 3, width] to logits [batch, modulus + 1]."""
        mixed, _ = self.attention(embedded, embedded, embedded)
        return self.unembed(self.contract(self.expand(mixed).relu())[:, -1])

    def forward(self, inputs: Tensor) -> Tensor:
        return self.read(self.embed(inputs))


class MergedAddition:
    """An `AdditionTransformer`'s present weights, as a function of the two operands alone.

    Only the "=" is read, and its embedding is fixed, so there is one query. With no residual
    stream, the linear maps on each side of the ReLU multiply out into one: `up` and `down`.
    """

    def __init__(self, model: AdditionTransformer) -> None:
        attention, self.heads = model.attention, model.attention.num_heads
        self.equals = model.tokens.weight[-1] + model.positions[-1]
        query, _, value = functional.linear(
            self.equals, attention.in_proj_weight, attention.in_proj_bias
        ).chunk(3)
        _, to_keys, self.to_values = attention.in_proj_weight.chunk(3)
        to_scores = (query[:, None] * to_keys).unflatten(0, (self.heads, -1)).sum(dim=1)
        self.to_scores = to_scores * attention.head_dim**-0.5
        self.up = model.expand.weight @ attention.out_proj.weight
        self.up_bias = model.expand(attention.out_proj(value))
        self.down = model.unembed.weight @ model.contract.weight
        self.down_bias = model.unembed(model.contract.bias)

    def scores_and_values(self, embedded: Tensor) -> tuple[Tensor, Tensor]:
        """[..., heads] and [..., heads, head width], both relative to those of the "="."""
        offsets = embedded - self.equals
        values = (offsets @ self.to_values.T).unflatten(-1, (self.heads, -1))
        return offsets @ self.to_scores.T, values

    def __call__(self, operands: Tensor) -> Tensor:
        """The operands' embeddings [batch, 2, width] to logits."""
        size = _CPU_BLOCK if operands.is_cpu else len(operands)
        return torch.cat([self._logits(block) for block in operands.split(size)])

    def _logits(self, operands: Tensor) -> Tensor:
        scores, values = self.scores_and_values(operands)
        mixed = (_shares(scores)[..., None] * values).sum(dim=1).flatten(1)
        hidden = functional.linear(mixed, self.up, self.up_bias).relu_()
        return functional.linear(hidden, self.down, self.down_bias)


class AdditionGradients:
    """The gradient of the mean cross-entropy on a fixed batch.

    An operand has only 2 × modulus embeddings, so what each head would add to the hidden layer is
    a table. An input's hidden layer is then a weighted sum of 2 × heads of its rows.
    """

    def __init__(self, model: AdditionTransformer, inputs: Tensor, labels: Tensor) -> None:
        self._model = model
        modulus, heads = len(model.tokens.weight) - 1, model.attention.num_heads
        order = inputs[:, 0].argsort(stable=True)  # Neighbours then read the same rows.
        self._labels = labels[order, None]
        self._operands = inputs[order, :2] + inputs.new_tensor([0, modulus])
        rows = self._operands[..., None] * heads + torch.arange(heads, device=inputs.device)
        self._rows = rows.flatten(1)
        # The same sums transposed: for each row of the table, the inputs that read it.
        self._by_row = rows.flatten().argsort(stable=True)
        self._readers = self._by_row // (2 * heads)
        counts = rows.flatten().bincount(minlength=2 * modulus * heads)
        self._starts = counts.cumsum(dim=0) - counts
        self._d_hidden = model.positions.new_empty(len(inputs), model.expand.out_features)

    def __call__(self) -> Tensor:
        """Add the gradients to the model's, and return the loss."""
        merged = MergedAddition(self._model)
        embedded = self._model.tokens.weight[:-1] + self._model.positions[:2, None]
        scores, values = merged.scores_and_values(embedded.flatten(0, 1))
        ups = merged.up.T.unflatten(0, (merged.heads, -1))
        table = torch.einsum("ehd,hdm->ehm", values, ups).flatten(0, 1)
        seen = scores.index_select(0, self._operands.flatten()).unflatten(0, (-1, 2))
        parts = [_shares(seen).flatten(1), table, merged.up_bias, merged.down, merged.down_bias]
        loss, gradients = self._backpropagate(*(part.detach() for part in parts))
        torch.autograd.backward(parts, gradients)
        return loss

    def _backpropagate(
        self, shares: Tensor, table: Tensor, up_bias: Tensor, down: Tensor, down_bias: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """By hand, a block of inputs at a time. `d_x` is the gradient of the loss in `x`."""
        count = len(shares)
        loss, d_down, d_down_bias = shares.new_zeros(()), *map(torch.zeros_like, (down, down_bias))
        d_shares = []
        size = _CPU_BLOCK if shares.is_cpu else count
        blocks = (x.split(size) for x in (self._rows, shares, self._labels, self._d_hidden))
        for rows, weights, labels, d_hidden in zip(*blocks, strict=True):
            weights = weights.detach().requires_grad_()
            summed = functional.embedding_bag(rows, table, per_sample_weights=weights, mode="sum")
            hidden = summed.detach().add_(up_bias).relu_()
            log_chances = torch.addmm(down_bias, hidden, down.T).log_softmax(dim=1)
            loss -= log_chances.gather(1, labels).sum() / count
            d_logits = log_chances.exp_().scatter_add_(1, labels, -down.new_ones(labels.shape))
            d_logits /= count
            d_down.addmm_(d_logits.T, hidden)
            d_down_bias += d_logits.sum(dim=0)
            torch.mm(d_logits, down, out=d_hidden).mul_(hidden.sign_())
            d_shares += torch.autograd.grad(summed, weights, d_hidden)
        d_table = functional.embedding_bag(
            self._readers,
            self._d_hidden,
            self._starts,
            per_sample_weights=shares.flatten()[self._by_row],
            mode="sum",
        )
        return loss, [torch.cat(d_shares), d_table, self._d_hidden.sum(dim=0), d_down, d_down_bias]


def _shares(scores: Tensor) -> Tensor:
    """The attention paid to each operand, [batch, 2, heads], given that the "=" scores 0."""
    first, second = scores.unbind(dim=1)
    shares = torch.stack([first, second, torch.zeros_like(first)]).softmax(dim=0)
    return shares[:2].transpose(0, 1)


class OneHotAttention(nn.Module):
    """Φ(X) = ⟨U, softmax(X W_Q W_Kᵀ Xᵀ) X W_V⟩ on one-hot rows X. The label is its sign.

    Every weight starts as N(0, `scale`²).
    """

    def __init__(self, length: int, vocabulary: int, width: int, scale: float) -> None:
        super().__init__()
        self.query = nn.Parameter(scale * torch.randn(vocabulary, width))
        self.key = nn.Parameter(scale * torch.randn(vocabulary, width))
        self.value = nn.Parameter(scale * torch.randn(vocabulary, width))
        self.readout = nn.Parameter(scale * torch.randn(length, width))

    def attention(self, inputs: Tensor) -> Tensor:
        """[batch, length] symbols to the weights [batch, query, key]."""
        x = functional.one_hot(inputs, len(self.query)).to(self.query.dtype)
        return (x @ self.query @ self.key.T @ x.mT).softmax(dim=-1)

    def forward(self, inputs: Tensor) -> Tensor:
        """Φ, without the rows: a query's weight on a symbol is its count times a table's entry."""
        scores = self.query @ self.key.T  # [query symbol, key symbol]
        worth = self.readout @ self.value.T  # [query position, key symbol]
        counts = scores.new_zeros(len(inputs), len(scores))
        counts.scatter_add_(1, inputs, scores.new_ones(inputs.shape))
        logits = []
        size = _CPU_BLOCK // 8 if inputs.is_cpu else len(inputs)
        for symbols, present in zip(inputs.split(size), counts.split(size), strict=True):
            weights = functional.embedding(symbols, scores) + present.log()[:, None]
            logits.append(weights.softmax(dim=-1).flatten(1) @ worth.flatten())
        return torch.cat(logits)


@contextmanager
def denormals_flushed() -> Iterator[None]:
    """Round numbers below 10⁻³⁸ to zero. Weight decay makes many, and CPUs are slow on them."""
    already = bool(torch.tensor(1e-30, dtype=torch.float32) * 1e-10 == 0)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(already)
