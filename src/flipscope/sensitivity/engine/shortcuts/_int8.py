"""Drafting draws with a model's linear layers in 8-bit integers, on a CPU that has no bfloat16.

The products are oneDNN's. Its operators are private, but only real passes can count a flip.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from flipscope.runtime import native_half_types
from flipscope.sensitivity.engine._drafts import Drafter
from flipscope.sensitivity.engine._probe import Probe
from flipscope.sensitivity.engine._scorer import Scorer, in_order
from flipscope.sensitivity.engine.shortcuts._linear_layers import TYPICAL_ROWS, LinearLayers
from flipscope.sensitivity.engine.shortcuts._rounded import RoundedPasses
from flipscope.sensitivity.engine.shortcuts._shortcut import Approximation

_SHARE_OF_A_PASS = 0.65
"""What an 8-bit pass counts as. Timing decides only whether it is used."""
_FEWEST_PASSES = 1500
"""Finding out that it doesn't pay costs about a hundred."""
_NARROWEST = 16
"""A narrower matrix, such as a classifier's head, isn't worth rounding."""
_LARGEST_WEIGHT = 63
"""Without VNNI instructions, pairs of products are summed in 16 bits, which more would overflow."""
_LARGEST_INPUT, _ZERO = 127, 128
_NUMBERS_IN_A_CACHE = 1 << 18


class Int8(Approximation):
    name = "int8"
    share_of_time = 0.8
    changes_products = True

    def applies(self, probe: Probe) -> bool:
        wide = all(weight.dtype == torch.float32 for weight in probe.weights)
        on_a_cpu = probe.can_copy and probe.device.type == "cpu"
        return on_a_cpu and wide and probe.clean.has_margins

    def promising(self, probe: Probe, scorer: Scorer) -> bool:
        """8 bits can't settle near-ties, such as those between a language model's next tokens."""
        writes = probe.model.forward.continues or probe.model.prefix_cache is not None
        near_ties = writes or probe.screened
        large = probe.in_large_products and probe.planned >= _FEWEST_PASSES
        return large and not near_ties and not native_half_types(probe.device)

    def wrap(self, scorer: Scorer) -> Scorer:
        kernels = _Kernels()
        return replace(
            scorer,
            kernels=lambda: kernels,
            spend=lambda rows: scorer.spend(rows * _SHARE_OF_A_PASS),
            seen=None,
        )

    def drafter(self, probe: Probe, wrapped: Scorer, pinned: bool) -> Drafter:
        kernels = _Kernels()  # Those that were timed have their scales from made-up inputs.
        wrapped = replace(wrapped, kernels=lambda: kernels)
        in_order(wrapped(probe.block, probe.draws(2)))
        if not kernels.packed:
            raise ValueError(f"it has no linear layer of at least {_NARROWEST} inputs and outputs")
        return RoundedPasses(self.name, _SHARE_OF_A_PASS, wrapped, probe.clean)


@dataclass(frozen=True, eq=False)
class _Quantised:
    """A matrix with a scale for each output, which gives each row of its input a scale too.

    In trained transformers a few input channels are far larger than the rest, and would take up the
    whole range. Half of their excess moves into the weights (SmoothQuant; Xiao et al., 2023).
    """

    smoothing: Tensor
    weights: Tensor
    scales: Tensor

    @classmethod
    def of(cls, matrix: Tensor, rows: Tensor) -> "_Quantised":
        sizes = rows.square().mean(dim=0).sqrt()
        smoothing = (sizes.mean() / sizes).nan_to_num(1).clamp(1e-4, 1).sqrt()
        matrix = matrix / smoothing
        scales = _largest(matrix) / _LARGEST_WEIGHT
        whole = (matrix / scales).round().to(torch.int8).contiguous()
        packed = torch.ops.onednn.qlinear_prepack(whole, [TYPICAL_ROWS, matrix.shape[1]])
        return cls(smoothing, packed, scales[:, 0])

    def __call__(self, rows: Tensor, bias: Tensor | None) -> Tensor:
        whole, scales = rows.new_empty(rows.shape, dtype=torch.uint8), rows.new_empty(len(rows), 1)
        at_once = max(_NUMBERS_IN_A_CACHE * torch.get_num_threads() // rows.shape[1], 1)
        for start in range(0, len(rows), at_once):
            part = slice(start, start + at_once)
            smoothed = rows[part] * self.smoothing
            scales[part] = _largest(smoothed) / _LARGEST_INPUT
            whole[part] = smoothed.mul_(1 / scales[part]).add_(_ZERO + 0.5)
        no_offsets = torch.zeros(len(self.scales), dtype=torch.int64)
        operands = whole, 1.0, _ZERO, self.weights, self.scales, no_offsets, None
        found = torch.ops.onednn.qlinear_pointwise(*operands, 1.0, 0, rows.dtype, "none", [], "")
        return found.mul_(scales) if bias is None else torch.addcmul(bias, found, scales, out=found)


def _largest(rows: Tensor) -> Tensor:
    return torch.maximum(rows.amax(dim=1), -rows.amin(dim=1)).clamp(min=1e-30)[:, None]


class _Kernels(LinearLayers):
    """A matrix is rounded when it is first used, to suit the inputs that it has then."""

    def suits(self, inputs: Any, weight: Any, bias: Any) -> bool:
        return super().suits(inputs, weight, bias) and min(weight.shape) >= _NARROWEST

    def linear(
        self, inputs: Tensor, weight: nn.Parameter, matrix: Tensor, bias: Tensor | None
    ) -> Tensor:
        rows = inputs.detach().flatten(0, -2)
        if weight not in self.packed:
            self.packed[weight] = _Quantised.of(matrix, rows)
        found = self.packed[weight](rows, None if bias is None else bias.detach())
        return found.view(*inputs.shape[:-1], -1)
