"""`flipscope diff` and `flipscope report`, which take saved results."""

from pathlib import Path

import flipscope as fs
from flipscope.cli._flags import JSON, OUT, WorseFlags, argument, given, with_groups
from flipscope.cli._terminal import deliver, enforce, tell
from flipscope.core import InputError

_SAVED = "A saved result of measure, or the folder that holds it."


@with_groups
def diff(
    *,
    old: Path = argument("OLD", _SAVED),
    new: Path = argument("NEW", _SAVED),
    gate: WorseFlags,
    out: Path | None = OUT,
    as_json: bool = JSON,
) -> None:
    """Compare two saved measurements on the examples that they share."""
    tolerance = gate.tolerance()
    result = fs.diff(old, new)
    inputs = [path.expanduser().resolve() for path in (old, new)]
    if out and {(out.expanduser() / name).resolve() for name in ("", "result.json")} & {*inputs}:
        raise InputError(f"{out} holds one of the two results. Give --out another folder.")
    deliver(result, out=out, as_json=as_json)
    if given(gate):
        enforce(result, tolerance, gate.strict)


def report(
    result: Path = argument("RESULT", "A saved result, or the folder that holds it."),
    out: Path | None = OUT,
    as_json: bool = JSON,
) -> None:
    """Redraw a saved result: print its summary and write its page, by default beside it."""
    record = fs.load(result)
    deliver(record, out=out, as_json=as_json)
    if out is None:
        if result.is_dir():
            result = result / "result.json"
        name = "report" if result.stem == "result" else result.stem
        tell(f"Wrote {record.report(result.with_name(f'{name}.html'))}")
