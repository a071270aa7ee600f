"""The look that all figures share. Nothing here touches pyplot or Matplotlib's global settings."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from flipscope.report._legible import visible

# Okabe and Ito's palette, and then four of Tol's. Both stay distinct under colour blindness.
COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555", "#882255"),
    *("#999933", "#44AA99", "#332288"),
)


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """Notebooks show the figure even if pyplot was never imported."""
        return png(self)


def panels(
    columns: int = 1, rows: int = 1, *, size: tuple[float, float] = (4.6, 3.2), **options: Any
) -> tuple[Figure, list[Axes]]:
    """A figure and its axes, row by row. `size` is one panel's, in inches."""
    figure = _Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for ax in axes:
        ax.set_prop_cycle(color=COLOURS)
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(color="#e8e8e8", linewidth=0.7)
        ax.set_axisbelow(True)
    return figure, axes


def error_bars(
    ax: Axes, x: Any, y: Sequence[float], intervals: Sequence[Sequence[float]], **style: Any
) -> None:
    """Points with (low, high) intervals."""
    low, high = np.asarray(intervals, dtype=float).reshape(-1, 2).T
    spread = np.maximum([np.asarray(y) - low, high - np.asarray(y)], 0)
    ax.errorbar(x, y, yerr=spread, **{"marker": "o", "markersize": 4, "capsize": 3, **style})


def plain(text: str) -> str:
    """Users' text for a label, so that Matplotlib doesn't take `$…$` for mathematics."""
    return visible(text).replace("$", r"\$")


def as_percent(share: float, _place: object) -> str:
    """For an axis's ticks."""
    return f"{100 * share:.4g}%"


def png(figure: Figure, dpi: int = 130) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=dpi, metadata={"Software": None})
    return buffer.getvalue()
