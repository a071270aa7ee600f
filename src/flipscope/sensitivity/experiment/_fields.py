"""Which entry and axis of a batch hold the tokens, and which entries the model is given."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from flipscope.core import InputError, unknown
from flipscope.runtime import Batch
from flipscope.sensitivity.model import Model
from flipscope.sensitivity.spec import Characters, PerturbationSpec, TokensSpec

_USUAL_FIELDS = ("input_ids", "pixel_values")
_MASK_FIELDS = ("attention_mask", "special_tokens_mask")


def choose_field(inputs: Batch, field: str | None, masks: list[Any]) -> str | None:
    """The entry of a mapping that holds the tokens. `masks` are entries known not to."""
    if not isinstance(inputs, Mapping):
        if field is not None:
            raise InputError(f"field={field!r} needs data that is a mapping, but it is a tensor.")
        return None
    if field is not None:
        if field not in inputs:
            raise unknown("field", field, inputs)
        return field
    others = [name for name in inputs if name not in (*_MASK_FIELDS, *masks) and name[0] != "_"]
    with_positions = [name for name in others if inputs[name].ndim > 1]  # Not a length or an id.
    candidates = [name for name in _USUAL_FIELDS if name in inputs] or with_positions or others
    if len(candidates) != 1:
        raise InputError(
            f"The data has the fields {', '.join(inputs)}. Say which one to change, with "
            f"field={next(iter(candidates or inputs))!r} in tokens=Positions(...) or Patches(...)."
        )
    return candidates[0]


def check_tokens(tokens: TokensSpec, perturbation: PerturbationSpec) -> TokensSpec:
    if isinstance(tokens.given, Characters):
        raise InputError(
            f"{perturbation.name} can't change a character like this. Use Resample() without a "
            "vocabulary, since it draws from the alphabet; Replace('N'); or an edit."
        )
    if tokens.arrangement == "words":
        raise InputError(
            f"Words() is for edits of the text, such as Typo(). For {perturbation.name} on all the "
            "pieces of a word, use tokens=Groups('words')."
        )
    if not (tokens.count and tokens.get and tokens.put):
        raise InputError(
            f"{tokens.given!r} doesn't say what a token is. Give an instance, such as Patches(4), "
            "or an object with `count`, `get` and `put`."
        )
    return tokens


def refuse_channels(model: Model, values: Tensor) -> None:
    """For when no tokens were named. Axis 1 of an image or a signal is rarely what is meant."""
    parts = [] if model.module is None else model.module.modules()
    first = next((part for part in parts if list(part.parameters(recurse=False))), None)
    if isinstance(first, nn.Conv1d | nn.BatchNorm1d) and values.ndim == 3:
        channels = first.in_channels if isinstance(first, nn.Conv1d) else first.num_features
        if values.shape[1] == channels:
            raise InputError(
                f"Each example has shape {tuple(values.shape[1:])}, and the model reads axis 1 as "
                "channels, so say what a token is: tokens=Positions(axis=-1) (--axis -1) for a "
                "step of the sequence, or Positions() (--axis 1) for a whole channel."
            )
    if values.ndim == 4:
        raise InputError(
            f"Each example has shape {tuple(values.shape[1:])}, like an image, so say what a token "
            "is: tokens=Patches(4) for squares of pixels, or Positions() for slices along axis 1."
        )


def arguments(model: Model, inputs: Batch, masks: list[str]) -> Batch:
    """The batch without the fields that only say which positions count, such as `masks`."""
    if not isinstance(inputs, Mapping):
        return inputs
    given = {name: values for name, values in inputs.items() if name[0] != "_"}
    if model.config is None and model.forward.takes_keywords(given):
        return given
    extras = {"special_tokens_mask", "offset_mapping", *masks}
    extras -= {"attention_mask", "token_type_ids"}
    fewer = {name: values for name, values in given.items() if name not in extras}
    return fewer if model.forward.takes_keywords(fewer) else given
