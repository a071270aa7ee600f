"""Printing. Results go to stdout; progress, notes and warnings go to stderr."""

import errno
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import typer
from rich import box, progress
from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from flipscope import core, sensitivity
from flipscope.core import InputError, Interrupted, Progress, Unsaved, keep_in, reserved
from flipscope.report import Card, Cards, Grid, Page, isolating, legible, visible

_CARDS = 3
_SECONDS_BETWEEN_LOG_LINES = 30


def tell(message: str, style: str = "") -> None:
    """Print a note on stderr."""
    Console(stderr=True, soft_wrap=True).print(_text(message, style))


def prepare(out: Path | None) -> None:
    """Call before the work: fails now if the result couldn't be written later."""
    if out is not None:
        with reserved(out):
            pass


def run_and_deliver(
    work: Callable[..., "core.Record"], *, out: Path | None, as_json: bool, saves: bool = False
) -> "core.Record":
    """Deliver `work(progress=...)`. After Ctrl-C or an error, save any partial result.

    With `saves`, the work itself writes its result to `out`.
    """
    saved = saves and out is not None
    try:
        with _or_on_stdout(), progress_bar() as update:
            record = work(progress=update)
    except (Interrupted, Exception) as stop:
        if not isinstance(partial := getattr(stop, "result", None), core.Record):
            raise
        spare = (Path(f"flipscope-partial-{number}") for number in itertools.count(1))
        out = out or next(folder for folder in spare if not folder.exists())
        deliver(partial, out=out, as_json=as_json, saved=saved)
        if isinstance(stop, Interrupted):
            raise typer.Exit(130) from None
        raise
    deliver(record, out=out, as_json=as_json, saved=saved)
    return record


def deliver(record: "core.Record", *, out: Path | None, as_json: bool, saved: bool = False) -> None:
    """Save a result, unless it is `saved` already, and print it."""
    if out is not None and not saved:
        with _or_on_stdout():
            keep_in(out, record)
    page = core.drawing_module(record).page(record)
    with _printing("" if out is None else f" The result is in {out / 'result.json'}."):
        if as_json:
            print(record.to_json())
        else:
            summarise(page)
    for warning in page.warnings:
        tell(f"Warning: {warning}", style="yellow")
    if out is not None:
        table = out / "flips.csv"
        flips = f". The flips are in {table} and flips.parquet" if table.exists() else ""
        tell(f"Wrote {out / 'result.json'} and {out / 'report.html'}{flips}")


@contextmanager
def _or_on_stdout() -> Iterator[None]:
    try:
        yield
    except Unsaved as error:
        print(error.result.to_json())
        raise InputError(f"{error} The result is on stdout instead.") from error


@contextmanager
def _printing(comfort: str) -> Iterator[None]:
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        with suppress(OSError):
            sys.stdout.close()  # Or Python would try again at exit, and complain.
        raise InputError(
            f"Can't print: the output's disk is full. Free some space.{comfort}"
        ) from error


def enforce(result: Any, limit: float, strict: bool) -> None:
    """Call last, when the result is safe. A failed gate exits with 3."""
    gate = sensitivity.judge(result, limit, strict=strict)
    tell(str(gate), {"failed": "bold red", "passed": "green", "undecided": "yellow"}[gate.outcome])
    if gate.outcome == "failed":
        raise typer.Exit(3)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A bar with the time remaining; in a log file, a line now and then."""
    console = Console(stderr=True)
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left"),
        console=console,
        transient=True,
        disable=not console.is_terminal,
        refresh_per_second=2,
        speed_estimate_period=120,
    )
    task = bar.add_task("Starting", total=None)
    logged = bar.get_time()

    def update(stage: str, done: float, total: float) -> None:
        nonlocal logged
        if done < bar.tasks[0].completed:
            bar.reset(task)
        bar.update(task, description=stage, completed=done, total=total)
        if bar.disable and bar.get_time() - logged > _SECONDS_BETWEEN_LOG_LINES:
            logged, state = bar.get_time(), bar.tasks[0]
            left = "" if state.time_remaining is None else f", {state.time_remaining:.0f} s left"
            tell(f"{stage}: {state.percentage:.0f}%{left}")

    with bar:
        yield update


def _grid(facts: Iterable[tuple[str, str]] = ()) -> Table:
    grid = Table.grid(Column(style="dim"), Column(overflow="fold"), padding=(0, 2))
    for name, value in facts:
        grid.add_row(_text(name), _text(value))
    return grid


def summarise(page: Page) -> None:
    """Print the top of a page, the tables that ask for it, and a few cards."""
    console = Console(width=None if Console().is_terminal else 110)
    if page.title:
        console.print(_text(page.title, "dim"))
    console.print(_text(page.headline, "bold"), _grid(page.facts))
    for section in page.sections:
        for block in section.blocks:
            if isinstance(block, Grid) and block.terminal:
                columns = [Column(_text(name), overflow="fold") for name in block.columns]
                table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
                for row in block.rows:
                    table.add_row(*map(_text, row))
                console.print(_text(f"\n{section.title}", "bold"))
                console.print(table)
            elif isinstance(block, Cards):
                console.print(_text(f"\n{section.title}", "bold"))
                for card in block.cards[:_CARDS]:
                    style = {"harmful": "red", "helpful": "green"}.get(card.effect or "", "dim")
                    console.print(_text(card.caption, style), _card(card), sep="\n")
    if page.settings:
        console.print("", _grid(page.settings))


def _card(card: Card) -> Padding:
    grid = _grid()
    beside = not any(line.answer is None or line.is_long for line in card.lines)
    for line in card.lines:
        start, end = isolating("".join(piece for piece, _ in line.pieces))
        text = Text(start)
        for piece, mark in line.pieces:
            piece = visible(piece).replace("\n", " ⏎ ")
            # Brackets as well as colour, since a log file has none.
            piece = {"": piece, "marked": f"[{piece}]", "gone": "[deleted]"}[mark]
            text.append(piece, "bold cyan" if mark else None)
        text.append(end)
        answer = _text(f"answer: {line.answer}".replace("\n", " ⏎ "))
        grid.add_row(line.label, text, *[answer] * beside)
        if line.answer is not None and not beside:
            grid.add_row("", answer)
    for name, value in card.facts:
        grid.add_row(_text(name), _text(value.replace("\n", " ⏎ ")))
    return Padding(grid, (0, 0, 0, 2), expand=False)


def _text(words: str, style: str = "") -> Text:
    """Words that stay words: no markup, and no control codes that a terminal would obey."""
    return Text(legible(words), style=style)
