"""Differentiable scores for a batch, clean and with one random token of each row changed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from flipscope.core import Indices, InputError, generator
from flipscope.sensitivity.experiment._draws import Draws
from flipscope.sensitivity.experiment._experiment import Experiment
from flipscope.sensitivity.model import IndexedData, as_model
from flipscope.sensitivity.spec import Groups, Perturbation, Tokens


@dataclass(frozen=True)
class Passes:
    """Two forward passes, not yet made, over the rows that have a token to change."""

    clean: Callable[[], Tensor]
    changed: Callable[[], Tensor]
    real: Tensor | None
    """[row, position, 1]: the attention mask of those passes, if they have one."""


def one_token_changed(
    model: Any,
    batch: Any,
    perturbation: Perturbation,
    *,
    tokens: Tokens | Groups | None = None,
    units: str | None = None,
    seed: int,
) -> Passes:
    """The model's mode and gradients are the caller's business.

    With `Embeddings` on a bare model, this call already runs the model as far as that module.
    """
    experiment = Experiment(as_model(model), IndexedData(batch), perturbation, tokens, units, seed)
    random = generator(seed, "positions")
    work = []
    for block in experiment.site.blocks(np.arange(len(experiment.data))):
        rows = np.flatnonzero(block.counted.any(axis=1))
        chosen = random.integers(block.counted[rows].sum(axis=1))
        positions = (block.counted[rows].cumsum(axis=1) > chosen[:, None]).argmax(axis=1)
        draws, lengths = Draws(rows, positions, np.zeros_like(rows)), np.zeros_like(rows)
        if block.lengths is not None and (block.moved or experiment.model.encoder.pads_on_the_left):
            lengths = block.lengths[rows]  # A block pads on the right, which this model may read.
        work += [(block, draws[lengths == length]) for length in np.unique(lengths)]
    if not work:
        raise InputError("The batch has no token to change. Check its padding, and `where`.")
    order = np.argsort(np.concatenate([block.indices[draws.rows] for block, draws in work]))

    def scores(parts: list[Any]) -> Tensor:
        if not all(isinstance(part, Tensor) for part in parts):
            raise InputError(
                f"A penalty needs scores, and {experiment.model.name} gives answers, which have no "
                "gradient. Use a model that returns logits, such as one loaded without generate=."
            )
        if experiment.site.rewrites and parts[0].ndim > 2:
            raise InputError(
                f"{experiment.model.name} scores each token, and an edit moves the tokens, so the "
                "scores can't be compared. Use a change to a token, such as Gaussian or Mask."
            )
        return _joined(parts, order)

    masked = [(b, d) for b, d in work if b.encoded.has("attention_mask")]
    masks = [torch.as_tensor(b.batch(d.rows).field("attention_mask"))[..., None] for b, d in masked]
    return Passes(
        lambda: scores([experiment.call(block.batch(draws.rows)) for block, draws in work]),
        lambda: scores([experiment.perturbed(block, draws) for block, draws in work]),
        _joined(masks, order) if masks else None,
    )


def _joined(parts: list[Tensor], order: Indices) -> Tensor:
    """In the batch's own order. Scores for each position are padded with zeros to one length."""
    if len(parts) == 1:
        return parts[0]
    if parts[0].ndim < 3:
        return torch.cat(parts)[order]
    rows = [row for part in parts for row in part]
    return nn.utils.rnn.pad_sequence(rows, batch_first=True)[order]
