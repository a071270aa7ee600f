"""From the flags that say what a token is to the library's tokens."""

import re
from typing import Any

import flipscope as fs
from flipscope.cli._flags import given, refuse
from flipscope.cli._measure_flags import Flags
from flipscope.core import InputError
from flipscope.sensitivity import Model, as_perturbation

_NOT_FOR_EDITS = ("axis", "patch", "offset", "layout", "embeddings", "group", "special")


def tokens_for(sweep: list[Any], flags: Flags, model: Model, pictures: bool) -> Any:
    """The tokens of a sweep. Where it has edits among other kinds, each takes its usual ones."""
    edits = [as_perturbation(perturbation).is_edit for perturbation in sweep]
    if not (flags.by_characters or any(edits)):
        if sweep:
            cure = "is for edits, such as --perturb typo. Add one, or leave it out."
            refuse(flags, "field", because=cure)
        return _positions(flags, model, pictures)
    unsuited = "doesn't suit every --perturb given: edits change whole words."
    if not (flags.by_characters or all(edits)):
        cure = "Run the edits and the other kinds apart."
        refuse(flags, *_NOT_FOR_EDITS, "words", "where", "field", because=f"{unsuited} {cure}")
        return None
    refuse(flags, *_NOT_FOR_EDITS, because=f"{unsuited} Leave it out.")
    if flags.by_characters:
        return fs.Characters(flags.alphabet, field=flags.field, where=_where(flags.where))
    return fs.Words(field=flags.field, where=_where(flags.where))


def _positions(flags: Flags, model: Model, pictures: bool) -> Any:
    scope: dict[str, Any] = {"where": _where(flags.where), "special": flags.special}
    usual = model.encoder.tokens
    patches = given(flags, "patch", "offset", "layout")
    tokens: Any
    if patches and (flags.embeddings or model.vocabulary):
        raise InputError(
            "--patch, --offset and --layout are for pixels, not for text or --embeddings."
        )
    if patches and flags.axis is not None:
        raise InputError("Give --axis for slices along an axis, or --patch for squares; not both.")
    if flags.embeddings:
        tokens = fs.Embeddings(flags.embeddings, axis=flags.axis, **scope)
    elif flags.axis is None and (patches or pictures or isinstance(usual, fs.Patches)):
        offset: Any = _numbers("--offset", flags.offset or "0")
        if len(offset) > 2:
            raise InputError(f"--offset takes one number, or down,across; not {flags.offset!r}.")
        usual = usual if isinstance(usual, fs.Patches) else fs.Patches(4)
        size = usual.size if flags.patch is None else flags.patch
        layout: Any = flags.layout or usual.layout
        tokens = fs.Patches(
            size, offset=offset[0] if len(offset) == 1 else tuple(offset), layout=layout, **scope
        )
    else:
        # Without any flag the library chooses, and refuses to take channels for tokens.
        named = flags.axis is not None or flags.where or flags.special
        tokens = fs.Positions(axis=flags.axis, **scope) if named else None
    if flags.words and flags.group:
        raise InputError("Give --words or --group, not both.")
    if flags.words or flags.group:
        return fs.Groups([_numbers("--group", g) for g in flags.group or ()] or "words", of=tokens)
    return tokens


def _where(text: str | None) -> Any:
    if text is None or text.isalpha():
        return text
    if re.fullmatch(r"(-?\d+)?:(-?\d+)?", text):
        return slice(*(int(end) if end else None for end in text.split(":")))
    return _numbers("--where", text)


def _numbers(flag: str, text: str) -> list[int]:
    if not re.fullmatch(r"\s*\d{1,9}\s*(,\s*\d{1,9}\s*)*", text):
        raise InputError(f"{flag} takes whole numbers from 0, separated by commas, not {text!r}.")
    return [int(number) for number in text.split(",")]
