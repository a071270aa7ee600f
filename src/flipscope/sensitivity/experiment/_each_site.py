"""A change to a token, judged by the answers at the other positions."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flipscope.core import Bools, Indices, InputError
from flipscope.runtime import Batch, values_of, with_values
from flipscope.sensitivity.experiment._blocks import Block, where_mask
from flipscope.sensitivity.experiment._draws import Draws
from flipscope.sensitivity.experiment._fields import choose_field
from flipscope.sensitivity.experiment._hooks import explained
from flipscope.sensitivity.experiment._tensor_site import TensorSite
from flipscope.sensitivity.model import Encoded, Others

_ROUNDING = 1e-5


class EachSite(TensorSite):
    """A cell counts only if some position is left to compare, so a causal model's last doesn't."""

    _horizon = 0

    def _set_up(self, tokens: Any) -> None:
        if self.perturbation.is_edit:
            raise InputError(
                f"{self.perturbation.name} moves the tokens after it, so Each() can't match their "
                "positions. Change a token where it stands, with Resample(), Swap() or Gaussian "
                "(--perturb resample)."
            )
        assert self.model.readout.each is not None
        self._rule = self.model.readout.each
        super()._set_up(tokens)

    def _block(self, encoded: Encoded) -> Block:
        block = super()._block(encoded)
        width = block.allowed.shape[1]
        answered = real = self._real(encoded, width)
        if encoded.has("special_tokens_mask") and not self.special:
            answered = real & ~where_mask("special_tokens_mask", encoded, real, 0)
        moved = (real.argmax(axis=1) - block.lead)[:, None]
        answered = np.take_along_axis(answered, (np.arange(width) + moved) % width, axis=1)
        counts, forecasts = answered.sum(axis=1), self._rule.over == "horizon"
        if not self.scores_a_token and (counts.max() > 1 or forecasts):
            self._settle(block, int(counts.argmax()), answered)
        block = replace(block, answered=answered)
        return block if forecasts else self._with_others(block)

    def _with_others(self, block: Block) -> Block:
        assert block.answered is not None
        rows, positions, columns = block.entries(np.arange(len(block.indices)))
        changed = np.zeros(block.counted.shape, dtype=np.int64)
        np.add.at(changed, (rows, positions), block.answered[rows, columns])
        from_here = block.answered[:, ::-1].cumsum(axis=1)[:, ::-1]
        first = np.full_like(changed, block.answered.shape[1] - 1)
        np.minimum.at(first, (rows, positions), columns * (self._rule.over == "later"))
        return block.only(np.take_along_axis(from_here, first, axis=1) > changed)

    def others(self, block: Block, draws: Draws) -> list[Others]:
        assert block.answered is not None
        changed = np.zeros((len(draws), block.answered.shape[1]), dtype=bool)
        for present, columns in block.members(draws):
            changed[present, columns] = True
        rows = zip(changed, block.answered[draws.rows], strict=True)
        return [self._others(np.flatnonzero(own), np.flatnonzero(rest)) for own, rest in rows]

    def _others(self, changed: Indices, answered: Indices) -> Others:
        if self._rule.over == "horizon":
            steps = np.arange(self._horizon)
            return Others(steps, answered[-1] + 1 + steps - changed[-1])
        places = np.setdiff1d(answered, changed, assume_unique=True)
        if self._rule.over == "others":
            return Others.around(changed, places)
        unmoved = 0 if self._rule.each.over else int(changed[0])
        return Others.around(changed, places[places > changed[0]], unmoved)

    def _settle(self, block: Block, row: int, answered: Bools) -> None:
        """Find the outputs' axis of positions, and whether the model is causal."""
        if self.axis is None:
            raise InputError("Each() needs a sequence: give Positions or Embeddings as the tokens.")
        inputs, rule = block.batch(np.array([row, row])).inputs, self._rule
        with explained(inputs):
            self.model = replace(self.model, forward=self.model.forward.probed(inputs))
        outputs = self._outputs(inputs)
        length = block.allowed.shape[1] if block.lengths is None else block.lengths[row]
        axes = [axis for axis in (self.axis, 1) if abs(axis) < outputs.ndim]
        axes = [axis for axis in axes if rule.over == "horizon" or outputs.shape[axis] == length]
        if not axes:
            raise InputError(
                f"Each() needs an answer at each of an example's {length} positions, but the model "
                f"gives scores of shape {tuple(outputs.shape[1:])}. Return every position's "
                "scores. For a forecast of later steps, pass over='horizon' (--over horizon)."
            )
        rule.axis, clean = axes[0], outputs[0].movedim(axes[0] - (axes[0] > 0), 0)
        if rule.diverges and (clean.ndim != 2 or clean.shape[1] < 2):
            raise InputError(
                f"The model's scores at one position have shape {tuple(clean.shape[1:])}, so they "
                "aren't those of classes. Pass Each(Tolerance(within)) (--each --tolerance) for a "
                "forecast, Each(Tolerance(0)) for labels, or Each(Threshold(at)) (--threshold)."
            )
        if rule.over is None:
            causal = self._is_causal(inputs, clean, np.flatnonzero(answered[row]))
            rule.over = "later" if causal else "others"
        self._horizon, self.scores_a_token = len(clean), -(-clean.numel() // int(length))

    def _is_causal(self, inputs: Batch, clean: Tensor, columns: Indices) -> bool:
        """Whether other tokens, in the middle and at the end, leave all earlier scores alone."""
        if not clean.is_floating_point():
            raise InputError(
                "The model gives whole numbers, which don't show whether it is causal. Pass "
                "over='later' (--over later) to Each if it is, and over='others' if not."
            )
        field = choose_field(inputs, self.field, self._masks)
        values = values_of(inputs, field)
        for column in columns[[len(columns) // 2, -1]].tolist():
            at = torch.full((2,), column, device=values.device)
            old, low, high = self.tokens.get(values, at), values.min(), values.max()
            if values.is_floating_point():
                noise = torch.rand(old.shape, generator=torch.Generator().manual_seed(0))
                new = old + (1 + high - low) * noise.to(old)
            else:
                new = torch.where(old == high, low if low < high else high == 0, high).to(old)
            after = self._outputs(with_values(inputs, field, self.tokens.put(values, at, new)))
            after = after.movedim(self._rule.axis, 1)[0]
            if (after - clean)[:column].abs().max() > _ROUNDING * clean.abs().max():
                return False
        return True

    def _outputs(self, inputs: Batch) -> Tensor:
        with explained(inputs):
            outputs = self.model.forward(self.model.function, inputs)
        if not isinstance(outputs, Tensor):
            raise InputError("Each() needs scores, and the model gives texts. Leave it out.")
        return outputs.clone()

    def definition(self, block: Block) -> dict[str, Any]:
        found = super().definition(block)
        return found | {"counted": f"{found['counted']}, if a position is left to compare"}
