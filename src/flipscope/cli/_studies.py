"""`flipscope study`, and `flipscope assess`, which runs as a study does."""

import json
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import typer

import flipscope as fs
from flipscope import studies
from flipscope.cli._flags import DEVICES, JSON, argument, option, switch, with_groups
from flipscope.cli._terminal import deliver, progress_bar, tell
from flipscope.core import InputError


@dataclass(frozen=True)
class _RunFlags:
    config: Path | None = option("FILE", "Changes to the preset, in TOML.")
    workers: int | None = option("N", "Local processes [default: one a core, up to 4].")
    scheduler: str | None = option("URL", "Run the trials on this Dask cluster.")
    device: str = option("D", DEVICES, "auto")
    threads: int = option("N", "CPU threads for each trial.", 1)


@with_groups
def study(
    *,
    name: str | None = argument("[NAME]", "A study, or a Python file that defines STUDY.", None),
    preset: str | None = option("quick|full|paper", "The size to run [default: quick]."),
    settings: bool = switch("--settings", "Print the settings as TOML, and run nothing."),
    data: Path | None = option("DIR", "Read data sets here, not from the hub."),
    flags: _RunFlags,
    checkpoint_every: float = option("SECONDS", "How often a long trial saves its state.", 60),
    out: Path | None = option(
        "DIR", "For records, result.json and report.html [default: runs/NAME]."
    ),
    as_json: bool = JSON,
) -> None:
    """Run a study and write its report, or list the studies. Running it again resumes.

    The exit status is 1 if a trial failed.
    """
    if name is None:
        _list(as_json)
        return
    with redirect_stdout(sys.stderr):  # A user's study may print, but stdout is for the result.
        found = studies.find(name)
    if settings:
        chosen = studies.configure(found, preset, flags.config)[2]
        print(chosen.model_dump_json() if as_json else studies.as_toml(chosen))
        return
    work = partial(studies.run, found, preset=preset, data=data, checkpoint_every=checkpoint_every)
    _run(work, flags, out or studies.default_folder(found.name), as_json)


@with_groups
def assess(
    *,
    archs: list[str] = argument(
        "ARCH...",
        "file.py:function, a function that returns a new nn.Module from [batch, position] integers "
        "to logits; or transformer, lstm or mlp.",
    ),
    preset: str = option("quick|full", "The size to run.", "quick"),
    data: str | None = option("DATA", "Also train on this table of labelled texts or symbols."),
    column: list[str] | None = option("NAME", "Its input column. May be repeated."),
    label: str | None = option("NAME", "Its column of labels."),
    split: str | None = option("NAME", "Its split or sheet, if it has several."),
    flags: _RunFlags,
    out: Path = option("DIR", "For records, result.json and report.html.", Path("runs/assess")),
    as_json: bool = JSON,
) -> None:
    """Find what an architecture favours and what it struggles to learn. Running it again resumes.

    The exit status is 1 if a trial failed.
    """
    examples = None
    if data is not None:
        examples = fs.data.read(data, columns=column, label=label, split=split)
        for warning in examples.warnings:
            tell(f"Warning: {warning}", style="yellow")
    elif column or label or split:
        raise InputError("--column, --label and --split describe a table. Give it with --data.")
    _run(partial(fs.assess, archs, preset=preset, data=examples), flags, out, as_json)


def _run(work: Callable[..., Any], flags: _RunFlags, out: Path, as_json: bool) -> None:
    try:
        with redirect_stdout(sys.stderr), progress_bar() as progress:
            result = work(**vars(flags), out=out, progress=progress)
    except KeyboardInterrupt:
        tell(f"Interrupted. The work so far is in {out}: run the same command to resume.")
        raise typer.Exit(130) from None
    deliver(result, out=out, as_json=as_json)
    if result.failed:
        raise typer.Exit(1)


def _list(as_json: bool) -> None:
    if as_json:
        print(json.dumps(studies.QUESTIONS))
        return
    width = max(map(len, studies.QUESTIONS))
    for name, question in studies.QUESTIONS.items():
        print(f"{name:<{width}}  {question}")
    tell("\nRun one with: flipscope study NAME [--preset quick|full|paper]", style="dim")
