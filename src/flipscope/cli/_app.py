"""The commands, and the exit status of each way that they can end."""

import io
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata

import typer

from flipscope.cli._boolean import boolean
from flipscope.cli._geometry import sample, volume
from flipscope.cli._harden import harden
from flipscope.cli._measure import compare, measure
from flipscope.cli._saved import diff, report
from flipscope.cli._studies import assess, study
from flipscope.cli._terminal import tell
from flipscope.core import IN_THE_MODEL, FlipscopeError, FlipscopeWarning, notes, sigterm_interrupts

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for _command in (measure, compare, diff, harden, boolean, sample, volume, assess, study, report):
    app.command()(_command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"flipscope {metadata.version('flipscope')}")
        raise typer.Exit


@app.callback()
def _flipscope(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Print the version."
    ),
) -> None:
    """How often does one changed token change a model's answer?"""


class _Teller(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(record.getMessage())


@contextmanager
def _notes_told() -> Iterator[None]:
    teller, level, propagate = _Teller(), notes.level, notes.propagate
    notes.addHandler(teller)
    notes.setLevel(logging.INFO)
    notes.propagate = False
    try:
        yield
    finally:
        notes.removeHandler(teller)
        notes.setLevel(level)
        notes.propagate = propagate


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Exit with 0, 2 (bad input), 3 (a failed gate), 130 (interrupted) or 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A pipe on Windows has no σ.
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        with warnings.catch_warnings(), sigterm_interrupts(), _notes_told():
            # Results carry their own warnings, and those are printed with them.
            warnings.simplefilter("ignore", FlipscopeWarning)
            app(arguments, prog_name="flipscope")
    except Exception as error:
        if os.environ.get("FLIPSCOPE_DEBUG"):
            raise
        if isinstance(error, FlipscopeError):
            tell(f"Error: {error}", style="red")
            sys.exit(2)
        for note in getattr(error, "__notes__", ()):
            if note.startswith(IN_THE_MODEL):
                tell(f"Error: {type(error).__name__}: {error}\n{note}", style="red")
                sys.exit(2)
        tell(
            f"Unexpected {type(error).__name__}: {error}\n"
            "Run again with FLIPSCOPE_DEBUG=1 for the traceback.",
            style="red",
        )
        sys.exit(1)
