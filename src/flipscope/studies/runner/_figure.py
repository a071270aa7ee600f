"""Drawing a summary's panels."""

import math
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import ScaledTranslation

from flipscope.report import COLOURS, error_bars, panels, plain
from flipscope.studies.spec import Guide, Panel, Series, Summary

_LINES = {"line": "-", "dashed": "--", "dotted": ":", "points": "none"}
_MOST_MARKERS = 25
_MOST_TICKS = 9
_PANEL_INCHES = (4.6, 3.2)


def draw(summary: Summary) -> Figure:
    columns = min(summary.columns, len(summary.panels))
    figure, axes = panels(columns, math.ceil(len(summary.panels) / columns), size=_PANEL_INCHES)
    labels = (s.label for panel in summary.panels for s in panel.series if s.colour is None)
    colours = {label: index for index, label in enumerate(dict.fromkeys(labels))}
    for ax, panel in zip(axes, summary.panels, strict=False):
        _panel(ax, panel, colours)
    for ax in axes[len(summary.panels) :]:
        ax.remove()
    _legends(figure, axes[: len(summary.panels)], columns)
    return figure


def _panel(ax: Axes, panel: Panel, colours: dict[str, int]) -> None:
    bars = [series for series in panel.series if series.style == "bars"]
    points = [series for series in panel.series if series.style == "points"]
    places = list(dict.fromkeys(x for series in panel.series for x in series.x))
    named = bool(bars) or any(isinstance(x, str) for x in places)
    for series in panel.series:
        x = np.array([places.index(x) for x in series.x] if named else series.x, dtype=float)
        index = colours[series.label] if series.colour is None else series.colour
        colour = COLOURS[index % len(COLOURS)]
        style: dict[str, Any] = {"color": colour, "label": plain(series.label)}
        if series.style == "bars":
            # Bars stand side by side only where they share a category.
            groups = [[bar for bar in bars if place in bar.x] for place in series.x]
            width = 0.8 / max([1, *(sum(place in bar.x for bar in bars) for place in places)])
            x += [width * (group.index(series) - (len(group) - 1) / 2) for group in groups]
            ax.bar(x, np.array(series.y, dtype=float), width, **style)
            _intervals(ax, x, series, color="#333333")
        else:
            if named and series.style == "points" and not bars:  # So that none hides another.
                x += min(0.12, 0.6 / len(points)) * (points.index(series) - (len(points) - 1) / 2)
            _curve(ax, x, series, style)
    ax.set(xlabel=plain(panel.x_label), ylabel=plain(panel.y_label))
    ax.set_title(plain(panel.title), loc="left", fontsize=11)
    if panel.y_scale == "log" and any(y and y > 0 for series in panel.series for y in series.y):
        ax.set_yscale("log")
        low, high = panel.y_limits or ax.get_ylim()
        if high < 10 * low:  # Within one decade, "30" reads better than "3 × 10¹".
            ax.yaxis.set_major_formatter("{x:g}")
            ax.yaxis.set_minor_formatter("{x:g}")
        elif high < 300 * low:
            ax.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
            ax.yaxis.set_major_formatter("{x:g}")
            ax.yaxis.set_minor_formatter("")
    if panel.y_limits is not None:
        ax.set_ylim(panel.y_limits)
    if named:
        names = [plain(x) if isinstance(x, str) else f"{x:g}" for x in places]
        longest = max((len(line) for name in names for line in name.splitlines()), default=0)
        slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if longest * len(names) > 50 else {}
        ax.set_xticks(range(len(names)), names, fontsize=9, **slant)
        ax.set_xlim(-0.5, max(len(names), 1) - 0.5)
        ax.grid(False, axis="x")
    else:
        _numeric_ticks(ax, panel, [float(x) for x in places])
    for guide in panel.guides:
        _guide(ax, guide)


def _curve(ax: Axes, x: np.ndarray, series: Series, style: dict[str, Any]) -> None:
    y = np.array(series.y, dtype=float)
    dense = len(x) > _MOST_MARKERS and series.style != "points"
    solid = series.style in ("line", "points")
    # A broken line with no intervals is a reference, and has no measured points to mark.
    marked = not dense and (solid or series.intervals is not None)
    style |= {"marker": "o" if marked else "", "markerfacecolor": None if solid else "white"}
    ax.plot(x, y, linestyle=_LINES[series.style], zorder=2.2, **style)
    ax.lines[-1].set(markersize=4, linewidth=1.1 if dense else 1.5)
    if dense and series.intervals is not None:
        ax.fill_between(x, *_ends(series).T, color=style["color"], alpha=0.2, linewidth=0)
    else:
        _intervals(ax, x, series, color=style["color"])


def _ends(series: Series) -> np.ndarray:
    given = [interval or (None, None) for interval in series.intervals or ()]
    return np.array(given, dtype=float).reshape(-1, 2)


def _intervals(ax: Axes, x: np.ndarray, series: Series, color: str) -> None:
    if series.intervals is None:
        return
    y, ends = np.array(series.y, dtype=float), _ends(series)
    known = np.isfinite(y) & np.isfinite(ends).all(axis=1)
    if known.any():
        style = {"color": color, "marker": "", "linestyle": "none", "linewidth": 1, "capsize": 2}
        error_bars(ax, x[known], y[known].tolist(), ends[known].tolist(), **style)


def _numeric_ticks(ax: Axes, panel: Panel, places: list[float]) -> None:
    whole = all(place.is_integer() for place in places)
    if panel.x_scale == "log" and any(place > 0 for place in places):
        ax.set_xscale("log")
        if len(places) <= _MOST_TICKS:
            shown = [place for place in places if place > 0]
            ax.set_xticks(shown, [f"{place:g}" for place in shown])
            ax.xaxis.set_minor_locator(ticker.NullLocator())
    elif whole:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, steps=[1, 2, 4, 5, 10]))


def _guide(ax: Axes, guide: Guide) -> None:
    line: dict[str, Any] = {"color": "#777777", "linewidth": 0.8, "linestyle": (0, (4, 3))}
    text: dict[str, Any] = {"color": "#555555", "fontsize": 8, "textcoords": "offset points"}
    place: dict[str, Any]
    if guide.x is not None:
        ax.axvline(guide.x, **line)
        place = {"xy": (guide.x, 1), "xycoords": ("data", "axes fraction"), "xytext": (3, -2)}
        ax.annotate(plain(guide.label), va="top", **place, **text)
    if guide.y is not None:
        ax.axhline(guide.y, **line)
        place = {"xy": (1, guide.y), "xycoords": ("axes fraction", "data"), "xytext": (-2, 3)}
        ax.annotate(plain(guide.label), ha="right", **place, **text)


def _legends(figure: Figure, axes: list[Axes], columns: int) -> None:
    """One legend under the figure if all panels agree, or else one under each: never over data."""
    entries = []
    for ax in axes:
        handles, labels = ax.get_legend_handles_labels()
        entries.append(dict(zip(labels, handles, strict=True)))
    heights = np.zeros(math.ceil(len(axes) / columns))
    if len(axes) > 1 and entries[0] and all(e.keys() == entries[0].keys() for e in entries):
        width = 0.95 * figure.get_figwidth()
        heights[-1] = _fitted(figure, entries[0], width, loc="outside lower center")
    else:
        for index, (ax, entry) in enumerate(zip(axes, entries, strict=True)):
            if entry:
                row = index // columns
                heights[row] = max(heights[row], _legend_under(figure, ax, entry))
    figure.set_figheight(figure.get_figheight() + heights.sum())  # The panels keep their size.


def _legend_under(figure: Figure, ax: Axes, entry: dict[str, Any]) -> float:
    labels = ax.xaxis.get_tightbbox()
    depth = 0.0 if labels is None else (ax.bbox.y0 - labels.y0) / figure.dpi
    below = ax.transAxes + ScaledTranslation(0, -depth, figure.dpi_scale_trans)
    place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": below}
    return _fitted(ax, entry, 0.82 * _PANEL_INCHES[0], **place)


def _fitted(owner: Any, entry: dict[str, Any], width: float, **place: Any) -> float:
    """Give a figure or axes a legend in as few rows as fit `width`. Gives its height in inches."""
    place |= {"fontsize": 8.5, "frameon": False, "columnspacing": 1.2, "handlelength": 2.4}
    for ncols in sorted({math.ceil(len(entry) / rows) for rows in range(1, len(entry) + 1)})[::-1]:
        legend = owner.legend(entry.values(), entry, ncols=ncols, **place)
        size = legend.get_window_extent().size / legend.figure.dpi
        if size[0] <= width or ncols == 1:
            break
        legend.remove()
    return float(size[1])
