"""Declaring flags, asking which were given, and those that several commands have."""

import dataclasses
import functools
import inspect
import typing
from collections.abc import Callable
from typing import Any

import typer

from flipscope import sensitivity
from flipscope.core import InputError


def argument(metavar: str, text: str, default: Any = ...) -> Any:
    return typer.Argument(default, metavar=metavar, help=text)


def option(metavar: str, text: str, default: Any = None) -> Any:
    """A flag that takes a value. With `...` as its default, it is required."""
    return typer.Option(default, metavar=metavar, help=text)


def switch(flag: str, text: str, default: bool | None = False) -> Any:
    return typer.Option(default, flag, help=text, show_default=False)


OUT = option("DIR", "Write result.json and report.html here.")
JSON = switch("--json", "Print only the result's JSON.")
SEED = option("N", "Fixes every random draw.", 0)
DEVICES = "cpu, cuda, cuda:1, mps; auto takes a GPU if there is one."
STRICT = switch("--strict", "Also exit with 3 if the gate is undecided.")


@dataclasses.dataclass(frozen=True)
class WorseFlags:
    """The gate of `compare` and `diff`. Any of its flags asks for it."""

    fail_if_worse: bool = switch(
        "--fail-if-worse",
        "Exit with 3 if a later model is broken, less accurate or more sensitive than the first.",
    )
    worse_by: float | None = option(
        "D", "The same gate, allowing a sensitivity up to D higher: 0.01 for one point."
    )
    strict: bool = STRICT

    def tolerance(self) -> float:
        sensitivity.check_limit("--worse-by", self.worse_by or 0.0)
        return self.worse_by or 0.0


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Let commands share flags: a parameter whose type is a dataclass stands for its fields.

    `Annotated[Group, *names]` offers only the fields named. The others keep their defaults.
    """
    keyword = inspect.Parameter.KEYWORD_ONLY
    groups: dict[str, Any] = {}
    shown = []
    for parameter in inspect.signature(command).parameters.values():
        group, *offered = typing.get_args(parameter.annotation) or [parameter.annotation]
        if dataclasses.is_dataclass(group):
            fields = [f for f in dataclasses.fields(group) if f.name in offered or not offered]
            groups[parameter.name] = group, fields
            shown += [
                inspect.Parameter(field.name, keyword, default=field.default, annotation=field.type)
                for field in fields
            ]
        else:
            shown.append(parameter.replace(kind=keyword))

    @functools.wraps(command)
    def gathered(**values: Any) -> None:
        filled = {
            name: group(**_unset(group) | {field.name: values.pop(field.name) for field in fields})
            for name, (group, fields) in groups.items()
        }
        command(**values, **filled)

    gathered.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
    gathered.__annotations__ = {parameter.name: parameter.annotation for parameter in shown}
    return gathered


def _unset(group: Any) -> dict[str, Any]:
    """The value that each flag of a group has when it is left out."""
    declared: dict[str, Any] = {field.name: field.default for field in dataclasses.fields(group)}
    return {name: flag.default for name, flag in declared.items()}


def given(group: Any, *names: str) -> dict[str, Any]:
    """The flags that the user set, among `names` or in the whole group."""
    values, unset = vars(group), _unset(group)
    return {name: values[name] for name in names or values if values[name] not in (unset[name], [])}


def as_flags(values: dict[str, Any]) -> str:
    return " ".join(
        f"{_spelled(name)} {value}" for name, value in values.items() if value is not None
    )


def _spelled(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def refuse(group: Any, *names: str, because: str) -> None:
    """Stop if one of these flags was given: ignoring it would answer another question."""
    for name, value in given(group, *names).items():
        raise InputError(f"{_spelled(f'no-{name}' if value is False else name)} {because}")
