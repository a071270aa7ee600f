"""The look that all figures share. Nothing here touches pyplot or Matplotlib's global settings.

Matplotlib loads with the first figure, so that printing a result doesn't wait for it.
"""

import io
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from flipscope.report._legible import visible

if TYPE_CHECKING:
    import matplotlib.axes
    import matplotlib.figure

Axes: TypeAlias = "matplotlib.axes.Axes"
Figure: TypeAlias = "matplotlib.figure.Figure"

# Okabe and Ito's palette, and then four of Tol's. Both stay distinct under colour blindness.
COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555", "#882255"),
    *("#999933", "#44AA99", "#332288"),
)


def panels(
    columns: int = 1, rows: int = 1, *, size: tuple[float, float] = (4.6, 3.2), **options: Any
) -> tuple[Figure, list[Axes]]:
    """A figure and its axes, row by row. `size` is one panel's, in inches."""
    import matplotlib.figure

    inches = (size[0] * columns, size[1] * rows)
    figure: Any = matplotlib.figure.Figure(inches, layout="constrained")
    figure._repr_png_ = partial(png, figure)  # Notebooks show it even if pyplot was never imported.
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
