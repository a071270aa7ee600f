"""From whatever a user gives as a model to a `Model`."""

import importlib
from dataclasses import replace
from typing import Any

from torch import nn

from flipscope.core import InputError
from flipscope.runtime import (
    OnnxModel,
    derives_from,
    find_module,
    is_pipeline,
    name_of,
    pad_token_of,
    unwrapped,
)
from flipscope.sensitivity.model._forward import Forward, Unprobed
from flipscope.sensitivity.model._frames import OnFrames
from flipscope.sensitivity.model._model import Encoder, Model, Readout
from flipscope.sensitivity.spec import Decision, Same


def as_model(model: Any, name: str | None = None, revision: str | None = None) -> Model:
    """A loaded model as it is, and any other callable as a bare model."""
    if isinstance(model, Model):
        return model
    if hasattr(type(model), "_as_model"):
        return model._as_model()
    if is_pipeline(model):
        # Named, not imported: loading lies above this package.
        return importlib.import_module("flipscope").load_model(model)
    if derives_from(model, "InferenceSession"):
        model = OnnxModel(model)
    if not callable(model) and hasattr(model, "predict"):
        estimator = as_model(model.predict, name or name_of(model), revision)
        return replace(estimator, readout=_Predictions(hasattr(model, "classes_")))
    if not callable(model):
        raise InputError(
            f"The model is a {type(model).__name__}, which can't be called. Give a function "
            "or an nn.Module; for a hub name or a folder, use load_model."
        )
    function, encoder = unwrapped(model), Encoder()
    module, wrapper, name = find_module(function), find_module(model), name or name_of(function)
    forward = _forward(function) if module is None else Forward(function)
    bare = Model(function, module, name, revision, encoder, forward, Readout(), wrapper=wrapper)
    if bare.config is not None:
        encoder.pads, encoder.padding_symbol = True, pad_token_of(bare.config)
        labels = sorted((bare.config.id2label or {}).items())
        return replace(bare, class_names=[label for _, label in labels] or None)
    if module is not None:
        tables = (part for part in module.modules() if isinstance(part, nn.Embedding))
        encoder.padding_symbol = next((table.padding_idx for table in tables), None)
    return bare


def _forward(function: Any) -> Forward:
    columns = getattr(getattr(function, "__self__", None), "feature_names_in_", None)
    return Unprobed(function) if columns is None else OnFrames(function, columns)


class _Predictions(Readout):
    """From the `predict` of a scikit-learn style estimator."""

    def __init__(self, has_classes: bool) -> None:
        self._has_classes = has_classes

    def deciding(self, model: Model, decision: Decision | None) -> tuple[Model, Any]:
        if decision is None and not self._has_classes:
            raise InputError(
                f"{model.name} has no classes, so it isn't clear what a changed answer is. Pass "
                "decision=Tolerance(within) for regression, or Same() if any change counts."
            )
        return model, decision or Same()
