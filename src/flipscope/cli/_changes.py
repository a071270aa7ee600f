"""From `--perturb` and its companions to the perturbations of a sweep."""

import inspect
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import flipscope as fs
from flipscope.cli._flags import given, refuse
from flipscope.cli._loading import unescaped
from flipscope.cli._measure_flags import Flags
from flipscope.core import InputError, import_file, one_of, unknown
from flipscope.data import Examples, read_substitutes
from flipscope.sensitivity import PERTURBATIONS, Whole

NOISES = ("gaussian", "uniform", "laplace")
_OWN_FLAGS = {
    "in-context": ["context_model"],
    "replace": ["value"],
    "substitute": ["substitutes", "everywhere"],
    "resample": ["vocabulary"],
    "flip": ["values"],
    "reformat": ["other_template"],
}
_NEEDED = {
    "replace": ("value", "a value to put in a token's place. Add --value V."),
    "substitute": ("substitutes", "the words' alternatives. Add --substitutes FILE."),
    "reorder": ("field", "the field that holds the list. Add --field NAME."),
}


def perturbations(flags: Flags) -> list[Any]:
    named = flags.perturb or ["gaussian"] * bool(flags.sigma)
    kinds = list(dict.fromkeys(kind if ".py" in kind else kind.lower() for kind in named))
    makers = _makers(flags, kinds)
    for kind in kinds:
        one_of("perturbation", kind, list(makers))
    if flags.sigma and not set(kinds) & set(NOISES):
        raise InputError(f"--sigma is for {', '.join(NOISES)} noise. Leave it out for {kinds[0]}.")
    for kind, own in _OWN_FLAGS.items():
        if kind not in kinds:
            refuse(flags, *own, because=f"is for --perturb {kind}. Add that, or leave it out.")
    for kind, (flag, what) in _NEEDED.items():
        if kind in kinds and not given(flags, flag):
            raise InputError(f"--perturb {kind} needs {what}")
    sweep, sigmas = [], dict.fromkeys(flags.sigma or [1.0])
    for kind in kinds:
        sweep += [makers[kind](sigma) for sigma in sigmas] if kind in NOISES else [makers[kind]()]
    return sweep


def _makers(flags: Flags, kinds: list[str]) -> dict[str, Any]:
    value, templates = flags.value or "", [unescaped(t) for t in flags.other_template or ()]
    context_model = given(flags, "context_model").values()
    return PERTURBATIONS | {
        "resample": lambda: fs.Resample(_number_or_list("--vocabulary", flags.vocabulary)),
        "flip": lambda: fs.Flip(_number_or_list("--values", flags.values)),
        "replace": lambda: fs.Replace(value if flags.by_characters else _number_or_word(value)),
        "substitute": lambda: fs.Substitute(
            read_substitutes(str(flags.substitutes), flags.encoding), everywhere=flags.everywhere
        ),
        "in-context": lambda: fs.InContext(*context_model, device=flags.device),
        "reorder-options": lambda: fs.Reorder("options"),
        "reorder-shots": lambda: fs.Reorder("shots"),
        "reorder": lambda: fs.Reorder(str(flags.field)),
        "reformat": lambda: fs.Reformat(templates or None),
        **{kind: partial(_rewrite, kind) for kind in kinds if ".py" in kind},
    }


def _rewrite(name: str) -> Any:
    file, _, function = name.rpartition(":")
    if not (path := Path(file).expanduser()).is_file():
        raise InputError(
            f"Can't load {name!r}: give an existing file and the function in it that rewrites an "
            "example, as in edits.py:shout."
        )
    sys.path.append(str(path.resolve().parent))  # So that it can import its neighbours.
    module = import_file(path.resolve(), f"_flipscope_rewrite_{path.stem}")
    if not callable(vars(module).get(function)):
        own = [key for key, value in vars(module).items() if inspect.getmodule(value) is module]
        raise unknown(f"function in {file}:", function, own)
    return fs.Rewrite(vars(module)[function])


def variants(flags: Flags, examples: Examples) -> list[Any]:
    """The perturbation for `--variants`, if there is one. A cell may hold a list."""
    if not flags.variants:
        return []
    rows = zip(*(examples.kept[name] for name in flags.variants), strict=True)
    cells = ([cell if isinstance(cell, list) else [cell] for cell in row] for row in rows)
    texts = ([each for cell in row for each in cell if each is not None] for row in cells)
    return [fs.Rewrite([[v if isinstance(v, dict) else str(v) for v in row] for row in texts])]


def several(flags: Flags, sweep: list[Any]) -> list[Any]:
    """Each change to a token, at each `--count` and `--rate`."""
    amounts: list[dict[str, Any]] = [{"count": count} for count in dict.fromkeys(flags.count or ())]
    amounts += [{"rate": rate} for rate in dict.fromkeys(flags.rate or ())]
    mixed, found = not all(isinstance(each, Whole) for each in sweep), []
    for each in sweep:
        alone = not amounts or (mixed and isinstance(each, Whole))
        found += [each] if alone else [fs.Several(each, **amount) for amount in amounts]
    return found


def _number_or_word(text: str) -> float | str:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text


def _number_or_list(flag: str, text: str | None) -> Any:
    if text is None:
        return None
    numbers = [_number_or_word(part) for part in text.removesuffix(",").split(",")]
    if any(isinstance(number, str) or not abs(number) < 2**63 for number in numbers):
        raise InputError(f"{flag} takes numbers, separated by commas, not {text!r}.")
    return numbers if "," in text else numbers[0]
