"""Every public name, argument, field and flag is a promise, and `public_api.txt` lists them.

After adding one, run this file with Python to rewrite the list, and read the difference.
"""

import dataclasses
import difflib
import importlib
import inspect
import re
import types
import typing
from pathlib import Path

import pydantic
import pytest
import typer

import flipscope as fs
from flipscope.boolean._families import FAMILIES
from flipscope.cli._app import app
from flipscope.core._records import Record
from flipscope.data._named import DATASETS
from flipscope.geometry import _choices
from flipscope.geometry._recogniser import Blowup
from flipscope.models.reference._build import ARCHITECTURES
from flipscope.sensitivity.engine.shortcuts._table import SHORTCUTS
from flipscope.studies import QUESTIONS, find

SNAPSHOT = Path(__file__).with_name("public_api.txt")
REFERENCE = Path(__file__).parents[2] / "docs" / "reference.md"
MADE_FOR_THE_USER = {
    *("Blowup", "BooleanFunction", "BreakingRadius", "Checkpoint", "Context", "Interrupted"),
    *("KernelSpectrum", "Outcome", "Outcomes", "Snapshot"),
}
"""Classes whose constructors are no promise."""
COMMANDS = typer.main.get_command(app).commands


def public():
    """Each public name, in full, and what it stands for."""
    packages = ["flipscope"] + [
        f"flipscope.{name}" for name in fs.__all__ if inspect.ismodule(getattr(fs, name))
    ]
    for package in map(importlib.import_module, packages):
        for name in sorted(package.__all__):
            if not inspect.ismodule(value := getattr(package, name)):
                yield f"{package.__name__}.{name}", value


def signature(function):
    """Without annotations, whose text depends on the version of Python."""
    found = inspect.signature(function)
    kept = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    return str(inspect.Signature(kept))


def type_name(annotation, parts):
    """A field's type. The pydantic models within it are added to `parts`."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return type_name(arguments[0], parts)
    if origin is typing.Literal:
        return " | ".join(map(repr, arguments))
    names = [type_name(argument, parts) for argument in arguments]
    if origin in (typing.Union, types.UnionType):
        return " | ".join(names)
    if origin is not None:
        return f"{origin.__name__}[{', '.join(names)}]"
    if inspect.isclass(annotation) and issubclass(annotation, pydantic.BaseModel):
        parts.append(annotation)
    return {types.NoneType: "None", ...: "..."}.get(annotation) or annotation.__name__


def members(cls):
    """What our own code gives the class and its instances, leaving out what libraries do."""
    found = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("flipscope."):
            assigned = re.findall(r"\bself\.(\w+)", inspect.getsource(base))
            inherited = {name for parent in base.__bases__ for name in dir(parent)}
            found |= dict.fromkeys({*assigned, *inspect.get_annotations(base)} - inherited)
            found |= vars(base)
    fields = getattr(cls, "model_fields", {})
    for name in sorted(found.keys() - fields.keys() - {"model_config", "model_post_init"}):
        value = getattr(found[name], "__func__", found[name])
        if not name.startswith("_") or name in ("__call__", "__getitem__", "__len__"):
            called = inspect.isfunction(value)
            yield f"    .{name}{signature(getattr(cls, name)) if called else ''}"


def class_lines(title, cls, parts):
    if issubclass(cls, pydantic.BaseModel):
        yield f"class {title}"
        for name, field in cls.model_fields.items():
            default = field.get_default(call_default_factory=True)
            tail = "" if field.is_required() else f" = {default!r}"
            yield f"    {name}: {type_name(field.annotation, parts)}{tail}"
    elif issubclass(cls, BaseException):
        yield f"exception {title}({', '.join(base.__name__ for base in cls.__bases__)})"
    elif cls.__name__ in MADE_FOR_THE_USER or typing.Protocol in cls.__bases__:
        yield f"class {title}"
    else:
        yield f"class {title}{signature(cls.__init__)}"
    yield from members(cls)


def python_lines():
    seen, parts = {}, [Blowup]
    for title, value in public():
        if value in seen:
            yield f"{title} is {seen[value]}"
        elif inspect.isclass(value):
            yield from class_lines(title, value, parts)
        else:
            yield f"{title}{signature(value)}"
        seen.setdefault(value, title)
    yield "\n# Parts of results, which can't be imported"
    for part in parts:  # The list grows as nested parts are met.
        if part not in seen:
            seen[part] = part.__name__
            yield from class_lines(part.__name__, part, parts)


def flag_lines():
    for name, command in COMMANDS.items():
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        yield " ".join(["flipscope", name, *(p.metavar or p.name.upper() for p in arguments)])
        for p in sorted(set(command.params) - set(arguments), key=lambda p: p.opts):
            takes = "" if p.is_flag else f" {p.metavar}" + ", repeatable" * p.multiple
            default = "" if p.default is None or p.default is False else f" = {p.default}"
            yield f"    {'/'.join([*p.opts, *p.secondary_opts])}{takes}{default}"


def described():
    choices = {name.lower(): v for name, v in vars(_choices).items() if isinstance(v, tuple)}
    choices |= {"families": FAMILIES, "shortcuts": SHORTCUTS, "data sets": DATASETS}
    lines = ["# Python", *python_lines(), "\n# Commands", *flag_lines()]
    lines += ["\n# The options of reference_model"]
    lines += [f"{name}{signature(build)}" for name, build in ARCHITECTURES.items()]
    lines += ["\n# Names that options take"]
    lines += [f"{name}: {', '.join(sorted(names))}" for name, names in sorted(choices.items())]
    lines += ["\n# Studies, with their presets"]
    lines += [f"{name} ({', '.join(find(name).presets)})" for name in QUESTIONS]
    return "\n".join(lines) + "\n"


def test_the_public_names_arguments_fields_and_flags_are_those_promised():
    promised = SNAPSHOT.read_text(encoding="utf-8").splitlines()
    changes = "\n".join(difflib.unified_diff(promised, described().splitlines(), n=1, lineterm=""))
    assert not changes, f"{changes}\nIf nothing is taken away, accept it with: python {__file__}"


def test_a_loaded_model_has_its_documented_attributes():
    module = fs.models.reference_model("mlp", width=2)
    loaded = fs.load_model(module)
    assert (loaded.module, loaded.name) == (module, "MLP")
    assert loaded.revision is loaded.class_names is None


def test_the_reference_page_has_every_name_and_every_field_of_a_result():
    code = " ".join(re.findall(r"`([^`\n]+)`", REFERENCE.read_text(encoding="utf-8")))
    wanted = set()
    for title, value in public():
        wanted.add(title.rpartition(".")[2])
        if inspect.isclass(value) and issubclass(value, Record):
            wanted.update(value.model_fields)
    assert wanted - set(re.findall(r"\w+", code)) == set()


def options(*functions):
    found = [p for f in functions for p in inspect.signature(f).parameters.values()]
    return {p.name for p in found if p.kind is p.KEYWORD_ONLY}


def test_compare_takes_the_options_of_measure():
    one, several = (signature(f).partition("*")[2] for f in (fs.measure, fs.compare))
    assert one == several.replace(", architectures=None", "")


PERTURBATION_OPTIONS = {
    field.name
    for kind in (fs.Gaussian, fs.Flip, fs.Resample, fs.Replace)
    for field in dataclasses.fields(kind)
    if field.init
}
FUNCTION_OPTIONS = options(fs.BooleanFunction.from_file, fs.BooleanFunction.from_family)
MODEL_OPTIONS = options(fs.geometry.Recogniser) - {"max_bits", "vocabulary", "classes"}


@pytest.mark.parametrize(
    ("command", "in_python"),
    [
        ("measure", options(fs.measure, fs.load_model, fs.data.read, fs.Patches)),
        ("measure", PERTURBATION_OPTIONS),
        ("boolean", FUNCTION_OPTIONS | options(fs.BooleanFunction.analyse)),
        ("sample", MODEL_OPTIONS | options(fs.geometry.sample)),
        ("volume", MODEL_OPTIONS | FUNCTION_OPTIONS | options(fs.geometry.volume)),
        ("study", options(fs.studies.run)),
    ],
)
def test_each_python_option_has_a_flag_of_its_name(command, in_python):
    flags = set()
    for p in COMMANDS[command].params:
        flags |= {p.name, f"{p.name}s"} if p.multiple else {p.name}
    # Objects that other flags build or that only Python has; and no file gives a mapping.
    without = {"tokens", "decision", "processor", "progress", "field", "records", "keep"}
    assert in_python - flags - without == set()


if __name__ == "__main__":
    SNAPSHOT.write_text(described(), encoding="utf-8")


def test_the_one_setting_of_a_built_in_study_that_the_docs_show_is_kept():
    """Their other settings are no public API."""
    _, _, settings = fs.studies.configure(find("grokking"), "full", {"seeds": 5})
    assert [trial.settings["seed"] for trial in find("grokking").trials(settings)] == [*range(5)]
