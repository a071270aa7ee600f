"""Findings, tables and panels, as the built-in studies make them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from flipscope.studies.spec import Finding, Panel, Series, Table


@dataclass(frozen=True)
class Paper:
    authors: str

    def finding(self, says: str, **fields: Any) -> Finding:
        return Finding(paper=f"{self.authors}: {says}", **fields)


VASUDEVA, KOVER = Paper("Vasudeva et al."), Paper("Köver et al.")
CHIANG, HAHN = Paper("Chiang and Cholak"), Paper("Hahn and Rofin")


def table(title: str, rows: Iterable[Mapping[str, object]]) -> Table:
    """Each row maps the columns' headings to its cells."""
    rows = list(rows)
    cells = [list(map(str, row.values())) for row in rows]
    return Table(title=title, columns=list(rows[0]) if rows else [], rows=cells)


def series(
    label: str, x: Iterable[Any], y: Iterable[Any], style: Any = "line", colour: int | None = None
) -> Series:
    """`y` holds bare numbers, or pairs of a number and its interval, such as `Estimate`s."""
    y, intervals = list(y), None
    if all(isinstance(point, tuple) for point in y):
        y, intervals = [point[0] for point in y], [point[1] for point in y]
    return Series(label=label, x=list(x), y=y, intervals=intervals, style=style, colour=colour)


def panel(
    title: str, x_label: str, y_label: str, lines: Iterable[Series], log: str = "", **more: Any
) -> Panel:
    """`log` names the logarithmic axes: "x", "y" or "xy"."""
    more |= {f"{axis}_scale": "log" for axis in log}
    return Panel(title=title, x_label=x_label, y_label=y_label, series=list(lines), **more)


def joined(parts: Iterable[str]) -> str:
    """
    >>> joined(["SST-2", "MRPC", "QQP"])
    'SST-2, MRPC and QQP'
    """
    *others, last = parts
    return f"{', '.join(others)} and {last}" if others else last


def listed(named: Mapping[str, object]) -> str:
    """
    >>> listed({"MRPC": 2, "QQP": 3})
    'MRPC 2, QQP 3'
    """
    return ", ".join(f"{name} {value}" for name, value in named.items())
