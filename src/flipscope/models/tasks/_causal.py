"""Running a causal language model for the logits after its prompt."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from flipscope.models.tasks._sharing import Branching, Sharing, logits_at
from flipscope.models.tasks._text import TextForward
from flipscope.runtime import Batch, indexed, is_pretrained


def padded_on_the_right(inputs: Any) -> tuple[Tensor, Tensor]:
    """The ids, with any padding where causal attention never looks, and which of them are real."""
    real = inputs["attention_mask"] != 0
    order = torch.argsort(~real, dim=1, stable=True)
    return inputs["input_ids"].gather(1, order), real.gather(1, order)


class NextToken(TextForward, Branching):
    """The next token's logits."""

    def __call__(self, function: Callable[..., Any], inputs: Batch) -> Tensor:
        ids, real = padded_on_the_right(inputs)
        return self.logits(function, ids, real.sum(dim=1, keepdim=True).clamp(min=1) - 1)[:, 0]

    def room(self, inputs: Any) -> tuple[int, int]:
        return 0, 1

    def shared(self, tree: Sharing, prompts: Any, inputs: Any, expected: Any) -> tuple[Any, int]:
        return tree.after(prompts, [1] * len(prompts), lambda logits, _: logits), 0

    def logits(self, function: Any, ids: Tensor, columns: Tensor) -> Tensor:
        """The logits after each row's `columns`."""
        rows = torch.arange(len(ids), device=ids.device)[:, None]
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        if not is_pretrained(function):
            # Counted from the end, because prompt tuning puts positions of its own first.
            return indexed(super().__call__(function, inputs), rows, columns - ids.shape[1])
        return logits_at(function, rows, columns, **inputs, use_cache=False)
