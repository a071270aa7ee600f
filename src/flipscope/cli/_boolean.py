"""`flipscope boolean`, and the argument and flags with which it and `volume` name a function."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import flipscope as fs
from flipscope.cli._flags import JSON, OUT, SEED, argument, given, option, refuse, with_groups
from flipscope.cli._terminal import deliver, prepare
from flipscope.core import InputError

FUNCTION = argument(
    "FAMILY|FORMULA|FILE",
    "parity, sparse-parity, first, majority, sparse-majority, and, or, constant, tribes or random; "
    "a formula such as 'a & (b | ~c)'; or a .pla, .truth, .csv or .npy file.",
)
_OWN_FLAGS = {
    "family": ("relevant", "tribe_size"),
    "file": ("output", "dont_care", "encoding", "separator"),
}


@dataclass(frozen=True)
class FunctionFlags:
    bits: int | None = option("N", "The number of inputs. A family needs it.")
    relevant: str | None = option(
        "M", "Sparse families: the first M bits (default 3), or positions: 0,3,5."
    )
    tribe_size: int | None = option("N", "Tribes: bits in each. Default: nearest balance.")
    output: str | None = option("K", "A file's output: a number from 0, or name.")
    dont_care: int | None = option("0|1", "The value of a file's unspecified strings.")
    encoding: str | None = option("NAME", "A text file's encoding. Default: detected.")
    separator: str | None = option("C", "A table's separator. Default: detected.")


@with_groups
def boolean(
    *,
    function: str = FUNCTION,
    flags: FunctionFlags,
    seed: int = SEED,
    width: int = option("D", "Families: the width for the ε = 0 theorem.", 32),
    layers: int = option("L", "Families: the depth for the ε = 0 theorem.", 2),
    out: Path | None = OUT,
    as_json: bool = JSON,
) -> None:
    """Analyse a Boolean function of up to 30 bits exactly."""
    prepare(out)
    analysis = named_function(function, flags, seed).analyse(width=width, layers=layers)
    deliver(analysis, out=out, as_json=as_json)


def named_function(text: str, flags: FunctionFlags, seed: int) -> "fs.BooleanFunction":
    kind, options = _kind(text), given(flags)
    for other, names in _OWN_FLAGS.items():
        if other != kind:
            refuse(flags, *names, because=f"doesn't apply to a {kind}. Leave it out.")
    if kind == "file":
        return fs.BooleanFunction.from_file(text, **options)
    if kind == "formula":
        return fs.BooleanFunction.from_formula(text, **options)
    if flags.bits is None:
        name = fs.boolean.Family(text, 1).name  # A misspelt name is the first thing to hear about.
        raise InputError(f"Say how long the strings are, as in: {name} --bits 5")
    if flags.relevant is not None:
        options["relevant"] = _positions(flags.relevant)
    return fs.BooleanFunction.from_family(text, seed=seed, **options)


def _positions(text: str) -> int | list[int]:
    """The value of `--relevant`: a count, or positions with a comma among them.

    >>> _positions("3"), _positions("0, 4,5"), _positions("4,")
    (3, [0, 4, 5], [4])
    """
    try:
        return [int(j) for j in text.replace(",", " ").split()] if "," in text else int(text)
    except ValueError as error:
        raise InputError(
            f"--relevant must be a count, such as 3, or positions, such as 0,3,5, not {text!r}."
        ) from error


def _kind(text: str) -> str:
    if fs.boolean.family_name(text) in fs.boolean.FAMILIES:
        return "family"
    # No formula has a dot or a slash. Unlike `Path.exists`, this takes names of any length.
    if os.path.exists(text) or re.fullmatch(r"[^&|^]*[./\\][^&|^]*", text[:4096]):  # noqa: PTH110
        return "file"
    is_word = re.fullmatch(r"[A-Za-z][\w-]{2,40}", text)
    return "family" if is_word and not re.fullmatch(r"(?i)x_?\d+|true|false", text) else "formula"
