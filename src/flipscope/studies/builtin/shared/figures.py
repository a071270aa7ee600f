"""Series and panels from estimates, and the colours and names that all studies share."""

from collections.abc import Mapping
from typing import Any

from flipscope.studies.spec import Panel, Series

from .estimates import Estimate

# Indices into the reports' palette. Variants of a model differ in their line's style.
COLOUR = {
    **dict.fromkeys(("transformer", "ViT", "encoder"), 0),
    **dict.fromkeys(("CNN", "ResNet"), 1),
    "ConvMixer": 2,
    "MLP": 3,
    "LSTM": 4,
    **dict.fromkeys(("bag of words", "mean"), 5),
    "random": 6,
    "frozen LSTM": 7,
    **dict.fromkeys(("PARITY", "sparse parity"), 8),
    "FIRST": 9,
    **dict.fromkeys(("MAJORITY", "sparse majority"), 10),
}


def named(family: str) -> str:
    """A Boolean family's name in text.

    >>> named("parity"), named("sparse-parity")
    ('PARITY', 'sparse parity')
    """
    return family.replace("-", " ") if "-" in family else family.upper()


def series(label: str, points: Any, style: Any = "line", colour: int | None = None) -> Series:
    """`points` maps x to y, or holds pairs of them. Each y is a number or an `Estimate`."""
    pairs = list(points.items() if isinstance(points, Mapping) else points)
    x, y, intervals = [x for x, _ in pairs], [y for _, y in pairs], None
    if y and isinstance(y[0], Estimate):
        y, intervals = [each.value for each in y], [each.interval for each in y]
    return Series(label=label, x=x, y=y, intervals=intervals, style=style, colour=colour)


def panel(
    title: str, x_label: str, y_label: str, lines: list[Series], log: str = "", **more: Any
) -> Panel:
    """`log` names the logarithmic axes: "x", "y" or "xy"."""
    more |= {f"{axis}_scale": "log" for axis in log}
    drawn = [line for line in lines if line.x]
    return Panel(title=title, x_label=x_label, y_label=y_label, series=drawn, **more)
