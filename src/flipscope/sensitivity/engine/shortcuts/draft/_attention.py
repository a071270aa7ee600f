"""One attention call of a draft: exact for the active tokens, first-order for the others."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_LARGEST_EXPONENT = 30
_SMALLEST_TOTAL = 1e-4


@dataclass(frozen=True, eq=False)
class AttentionCall:
    """The arguments of `scaled_dot_product_attention`, with a key and a value for every head."""

    queries: Tensor
    """[row, head, token, width], already scaled."""
    keys: Tensor
    values: Tensor
    mask: Tensor | None
    causal: bool

    @classmethod
    def of(
        cls,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        *,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> "AttentionCall":
        if query.ndim != 4 or query.shape[2] != key.shape[2]:
            raise ValueError("its attention isn't self-attention over [row, head, token, width]")
        query, key, value = (x.detach().float() for x in (query, key, value))
        if (group := query.shape[1] // key.shape[1]) > 1:
            key, value = (x.repeat_interleave(group, dim=1) for x in (key, value))
        scale = query.shape[3] ** -0.5 if scale is None else scale
        return cls(query * scale, key, value, attn_mask, is_causal)

    def bias(self, row: int, tokens: int) -> Tensor | None:
        """What the mask adds to the scores of a row's first tokens, as [head or 1, query, key]."""
        if self.causal:
            return self.queries.new_full((1, tokens, tokens), -math.inf).triu(1)
        if self.mask is None:
            return None
        rows, _, length, _ = self.queries.shape
        mask = self.mask.detach()[(None,) * (4 - self.mask.ndim)].expand(rows, -1, length, length)
        mask = mask[row, :, :tokens, :tokens]
        bias = torch.where(mask, 0.0, -math.inf) if mask.dtype == torch.bool else mask.float()
        return bias.clone() if bias.any() else None


class Intercepted(TorchFunctionMode):
    """Gives `replacement` each attention call, and a way to make it as the model meant to."""

    def __init__(
        self, replacement: Callable[[AttentionCall, Callable[[], Tensor]], Tensor]
    ) -> None:
        super().__init__()
        self.replacement = replacement

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is not functional.scaled_dot_product_attention:
            return func(*args, **kwargs)
        output = self.replacement(AttentionCall.of(*args, **kwargs), lambda: func(*args, **kwargs))
        return output.to((args[0] if args else kwargs["query"]).dtype)


@dataclass(frozen=True, eq=False)
class CleanAttention:
    """One attention call in one example's clean pass."""

    queries: Tensor
    """[head, token, width], as are the keys and values."""
    keys: Tensor
    values: Tensor
    bias: Tensor | None
    log_totals: Tensor
    """[head, token]: the log of each softmax's denominator."""
    gradients: Tensor
    """[rival, head, token, width]: of each margin, at the call's output."""
    effects: Tensor
    """[rival, head, token]: the gradients' products with that output."""

    @classmethod
    def of(
        cls, call: AttentionCall, row: int, bias: Tensor | None, output: Tensor, gradients: Tensor
    ) -> "CleanAttention":
        tokens = output.shape[1]
        queries, keys, values = (
            x[row, :, :tokens].clone(memory_format=torch.contiguous_format)
            for x in (call.queries, call.keys, call.values)
        )
        scores = queries @ keys.mT
        log_totals = (scores if bias is None else scores + bias).logsumexp(dim=2)
        # A padding token may attend to nothing.
        log_totals = log_totals.nan_to_num(neginf=0)
        return cls(queries, keys, values, bias, log_totals, gradients, (gradients * output).sum(3))

    def to(self, dtype: torch.dtype) -> "CleanAttention":
        """Its large tables in that type. They are kept as the pass made them, and read in float32,
        since the weights are exponentials of their products."""
        return replace(
            self,
            queries=self.queries.to(dtype),
            keys=self.keys.to(dtype),
            values=self.values.to(dtype),
            gradients=self.gradients.to(dtype),
        )

    def pull(self) -> Tensor:
        """[key, query]: the attention paid, weighted by the nearest margin's slope at the query."""
        scores = self.queries @ self.keys.mT - self.log_totals[..., None]
        scores = scores if self.bias is None else scores + self.bias
        weights = scores.clamp_(min=-_LARGEST_EXPONENT).exp_()
        return weights.mul_(self.gradients[0].norm(dim=2, keepdim=True)).sum(dim=0).T

    def attend(self, q: Tensor, k: Tensor, v: Tensor, active: "Active") -> Tensor:
        """The active tokens' outputs, from each other and the clean rest.

        The arguments and the result are [head, draw, slot, width].
        """
        heads, draws, slots, _ = q.shape
        to_clean = (q.flatten(1, 2) @ self.keys.mT).view(heads, draws, slots, -1)
        to_active = (q[:, :, :, None] * k[:, :, None]).sum(dim=4)
        if self.bias is not None:
            to_clean += self.bias[:, active.tokens]
            to_active += self.bias[:, active.tokens[:, :, None], active.tokens[:, None]]
        scores = torch.cat([to_clean, to_active], dim=3)
        weights = scores.add_(active.hidden_keys).softmax(dim=3).nan_to_num_()
        from_clean = weights[..., :-slots].flatten(1, 2) @ self.values
        from_active = (weights[..., -slots:, None] * v[:, :, None]).sum(dim=3)
        return from_clean.view_as(from_active) + from_active

    def others(self, k: Tensor, v: Tensor, active: "Active") -> Tensor:
        """[rival, draw]: what the other tokens' new outputs add to the margins.

        With w the active tokens' new terms in one's softmax, and their old ones negated, its
        output o moves by Σ w (v − o) / (1 + Σ w). That is exact; a gradient takes it onward.
        """
        heads, draws, slots, _ = k.shape
        shape = (heads, draws, 2, slots, -1)
        k = torch.stack([k, self.keys[:, active.tokens]], dim=2).flatten(1, 3)
        v = torch.stack([v, self.values[:, active.tokens]], dim=2).flatten(1, 3)
        scores = torch.baddbmm(-self.log_totals[:, None], k, self.queries.mT).view(shape)
        if self.bias is not None:
            scores += self.bias.mT[:, active.tokens][:, :, None]
        # Far below zero, exp gives denormal numbers, on which a CPU is slow.
        weights = scores.clamp_(-_LARGEST_EXPONENT, _LARGEST_EXPONENT).exp_().mul_(active.signs)
        total = weights.sum(dim=(2, 3)).add_(1).clamp_(min=_SMALLEST_TOTAL)
        found = [
            torch.baddbmm(-effect[:, None], v, gradient.mT)
            .view(shape)
            .mul_(weights)
            .sum(dim=(2, 3))
            .div_(total)
            .sum(dim=0)
            for gradient, effect in zip(self.gradients, self.effects, strict=True)
        ]
        return (torch.stack(found) * active.passive).sum(dim=2)


@dataclass(frozen=True, eq=False)
class Active:
    """The tokens that one example's draws run through the layers. A draw may leave slots unused."""

    tokens: Tensor
    """[draw, slot]: their places in the sequence."""
    passive: Tensor
    """[draw, token]: true for all the others."""
    hidden_keys: Tensor
    """[draw, 1, token + slot]: -∞ at the active tokens' clean keys, and at unused slots."""
    signs: Tensor
    """[draw, 2, slot, 1]: 1 for a new key, -1 for the one that it replaces, 0 if unused."""

    @classmethod
    def of(cls, tokens: Tensor, used: Tensor, passive: Tensor) -> "Active":
        visible = torch.cat([passive, used], dim=1)[:, None]
        signs = torch.stack([used.float(), -used.float()], dim=1)[..., None]
        return cls(tokens, passive, torch.where(visible, 0.0, -math.inf), signs)
