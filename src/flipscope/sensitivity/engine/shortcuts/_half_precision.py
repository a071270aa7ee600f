"""Drafting draws on a 16-bit copy of the model."""

from dataclasses import replace

import torch

from flipscope.runtime import dtype_name, native_half_types
from flipscope.sensitivity.engine._drafts import Drafter
from flipscope.sensitivity.engine._probe import Probe
from flipscope.sensitivity.engine._scorer import Scorer, in_order
from flipscope.sensitivity.engine.shortcuts._rounded import RoundedPasses
from flipscope.sensitivity.engine.shortcuts._shortcut import Approximation

_SHARE_OF_A_PASS = 0.4
"""What a 16-bit pass counts as. Timing decides only whether it is used."""


class HalfPrecision(Approximation):
    share_of_time = 0.7
    changes_products = True

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype, self.name = dtype, dtype_name(dtype)

    def applies(self, probe: Probe) -> bool:
        wide = all(weight.element_size() >= 4 for weight in probe.weights)
        return probe.can_copy and wide and probe.clean.has_margins

    def promising(self, probe: Probe, scorer: Scorer) -> bool:
        can_time = probe.worth_timing or probe.in_large_products
        return can_time and native_half_types(probe.device)[:1] == (self.dtype,)

    def wrap(self, scorer: Scorer) -> Scorer:
        copy = scorer.copied(lambda x: x.to(self.dtype) if x.is_floating_point() else x)
        return replace(copy, spend=lambda rows: scorer.spend(rows * _SHARE_OF_A_PASS))

    def drafter(self, probe: Probe, wrapped: Scorer, pinned: bool) -> Drafter:
        in_order(wrapped(probe.block, probe.draws(2)))  # Some models can't run in 16 bits.
        drafter = RoundedPasses(self.name, _SHARE_OF_A_PASS, wrapped, probe.clean)
        drafter.whole_pass = drafter.scorer
        return drafter
