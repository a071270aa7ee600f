"""The names by which the built-in parts are chosen and stored, and a part's settings as JSON."""

import dataclasses
import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from flipscope.runtime import name_of
from flipscope.sensitivity.spec._edits import Delete, Recase
from flipscope.sensitivity.spec._perturbations import (
    Flip,
    Gaussian,
    Laplace,
    Mask,
    Replace,
    Resample,
    Swap,
    Uniform,
)
from flipscope.sensitivity.spec._several import Several
from flipscope.sensitivity.spec._substitute import Substitute
from flipscope.sensitivity.spec._tokens import Positions
from flipscope.sensitivity.spec._typos import Typo

_OF_TOKENS = Gaussian, Uniform, Laplace, Resample, Mask, Swap, Flip, Replace
_EDITS = Typo, Delete, Recase, Substitute
PERTURBATIONS: dict[str, Any] = {each.__name__.lower(): each for each in (*_OF_TOKENS, *_EDITS)}

_LONGEST_LIST = 64


def describe(part: Any) -> dict[str, Any]:
    """The kind and the settings of a perturbation, tokens or a decision, as JSON."""
    if isinstance(part, Several):
        return describe(part.perturbation) | {"several": part.amount}
    own = vars(type(part))  # Nothing is inherited: a subclass is another kind.
    kind = name_of(part).lower() if _is_built_in(part) else own.get("stored_as") or name_of(part)
    if "_settings" in own:
        settings = part._settings()
    elif dataclasses.is_dataclass(part):
        settings = {field.name: getattr(part, field.name) for field in dataclasses.fields(part)}
    else:
        settings = getattr(part, "__dict__", {})
    if isinstance(part, Positions) and part.axis in (None, 1):
        del settings["axis"]
    public = {name: describe_setting(v) for name, v in settings.items() if name[0] != "_"}
    return public | {"kind": kind}


def _is_built_in(part: Any) -> bool:
    """Stored results know those by their classes' names in lower case, so these never change."""
    return type(part).__module__.startswith(f"{__package__}.")


def describe_setting(value: Any) -> Any:
    """A setting as JSON. A long one is stored as a hash."""
    if isinstance(value, Tensor | np.ndarray | np.generic | range):
        value = list(value) if isinstance(value, range) else value.tolist()
    if isinstance(value, list | tuple):
        if len(value) <= _LONGEST_LIST and len(repr(value)) < 2000:
            return [describe_setting(entry) for entry in value]
        digest = hashlib.blake2b(repr(value).encode(), digest_size=6).hexdigest()
        return f"{len(value):,} entries, hash {digest}"
    if isinstance(value, float) and not np.isfinite(value):
        return str(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if _is_built_in(value):  # Such as the tokens within `Groups`.
        return describe(value)
    if isinstance(value, slice):
        ends = (value.start, value.stop, value.step)[: 2 if value.step is None else 3]
        return ":".join("" if end is None else str(end) for end in ends)
    return name_of(value)


def with_single_changes(sweep: Sequence[Any]) -> list[Any]:
    """The sweep, and then each perturbation that it has `Several` of twice or more, but not alone.

    Its single changes give the prediction beside the curve.
    """
    inner = [each.perturbation for each in sweep if isinstance(each, Several)]
    found, described = list(sweep), list(map(describe, inner))
    for each, description in zip(inner, described, strict=True):
        if described.count(description) > 1 and description not in map(describe, found):
            found.append(each)
    return found
