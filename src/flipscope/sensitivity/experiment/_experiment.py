"""A model, data and a site, joined: the outputs with one token changed."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from flipscope.core import InputError, unknown
from flipscope.data import OPTIONS
from flipscope.runtime import Outputs, fields
from flipscope.sensitivity.experiment._blocks import Block
from flipscope.sensitivity.experiment._draws import Draws
from flipscope.sensitivity.experiment._each_site import EachSite
from flipscope.sensitivity.experiment._hooks import explained
from flipscope.sensitivity.experiment._reformat import ReformatSite
from flipscope.sensitivity.experiment._reorder import ListSite, OptionsSite, ShotsSite
from flipscope.sensitivity.experiment._several import SeveralEach, SeveralTokens, SeveralWords
from flipscope.sensitivity.experiment._site import Site
from flipscope.sensitivity.experiment._tensor_site import TensorSite
from flipscope.sensitivity.experiment._whole_site import RewriteSite
from flipscope.sensitivity.experiment._word_site import WordSite
from flipscope.sensitivity.model import Encoded, IndexedData, Model, on_frames
from flipscope.sensitivity.spec import (
    Edit,
    Groups,
    Perturbation,
    Reformat,
    Reorder,
    Rewrite,
    Several,
    Tokens,
    as_perturbation,
)

_LISTS: dict[str, type[Site]] = {"shots": ShotsSite, **dict.fromkeys(OPTIONS, OptionsSite)}


def suited(
    data: IndexedData, models: Sequence[Model], sweep: Sequence[Any], tokens: Any
) -> IndexedData:
    """A data frame's rows are records for an edit or a loaded model, and otherwise a table's."""
    edits = any(as_perturbation(each, tokens).is_edit for each in sweep)
    return data.as_table() if not edits and all(map(_may_take_frames, models)) else data


def _may_take_frames(model: Model) -> bool:
    return model.module is None and model.units is None and not model.encoder.reads_text


class Experiment:
    """Everything that defines a draw. How the draws are chosen and batched is decided elsewhere."""

    def __init__(
        self,
        model: Model,
        data: IndexedData,
        perturbation: Perturbation | Edit,
        tokens: Tokens | Groups | None,
        units: str | None,
        seed: int,
    ) -> None:
        self.data, self.perturbation, self.seed = data, as_perturbation(perturbation, tokens), seed
        if units not in (None, "comparable", "native"):
            raise unknown("units", units, ["comparable", "native"])
        model.encoder.prepare(data)
        if data.schema and _may_take_frames(model) and model.readout.each is None:
            model = replace(model, forward=on_frames(model.forward, data.schema))
        elif data.schema and data.schema.categories:
            raise InputError(
                f"The table has categories, and {model.name} doesn't take data frames. Give an "
                "estimator or a function that does, or choose columns of numbers (--column)."
            )
        kind = _kind_of_site(model, perturbation, self.perturbation.is_edit)
        self.site = kind(model, data, perturbation, tokens, units, seed)

    @property
    def model(self) -> Model:
        return self.site.model

    def probe(self, block: Block) -> int:
        """Find out how the model is called, if that isn't known. Gives the passes that it took."""
        # A function of texts may fail on some, so it gets several to try.
        rows = np.arange(len(block.indices)) if self.site.rewrites else np.zeros(2, dtype=np.int64)
        inputs, unprobed = block.batch(rows).given, self.model.forward
        with explained(inputs):
            self.site.model = replace(self.model, forward=unprobed.probed(inputs))
        return 0 if self.model.forward is unprobed else self.model.forward.probing_passes

    def perturbed(self, block: Block, draws: Draws) -> Tensor:
        """The model's outputs for `draws`."""
        with self.site.apply(block, draws, self.model.function) as encoded:
            return self.call(encoded)

    def call(self, encoded: Encoded, forward: Callable[[Any], Outputs] | None = None) -> Outputs:
        """The model's outputs, one row for each input. A shortcut gives its own `forward`."""
        model, inputs, rows = self.model, encoded.given, len(encoded)
        with explained(inputs):
            outputs = forward(inputs) if forward else model.forward(model.function, inputs)
        one_row = rows == 1 and isinstance(outputs, Tensor) and fields(encoded.inputs)
        if one_row and outputs.shape[:1] != (1,):
            outputs = outputs[None]  # The model squeezed its only row away.
        if outputs.shape[:1] != (rows,):
            raise InputError(
                f"The model returned shape {tuple(outputs.shape)} for a batch of {rows}. "
                "It must return one row of scores, or one answer, for each example."
            )
        return model.readout(outputs, encoded)


def _kind_of_site(model: Model, change: Any, is_edit: bool) -> type[Site]:
    several = isinstance(change, Several)
    if model.readout.each is not None:
        return SeveralEach if several else EachSite
    if not is_edit:
        return SeveralTokens if several else TensorSite
    if isinstance(change, Reorder):
        return _LISTS.get(change.what, ListSite)
    if isinstance(change, Rewrite | Reformat):
        return RewriteSite if isinstance(change, Rewrite) else ReformatSite
    return SeveralWords if several else WordSite
