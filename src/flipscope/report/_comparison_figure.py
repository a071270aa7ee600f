"""The figure of a `Comparison`."""

from typing import Any

import numpy as np

from flipscope.report._numbers import percent
from flipscope.report._plotting import COLOURS, Axes, Figure, as_percent, error_bars, panels, plain
from flipscope.report._wording import short_names
from flipscope.sensitivity import Comparison, Measurement, in_words

_AXES = {"count": "tokens changed", "rate": "each token's chance of a change"}


def figure(result: Comparison) -> Figure:
    groups: dict[tuple[str, str], list[int]] = {}
    for at, row in enumerate(result.measurements):
        groups.setdefault(_curve(row[0].definition.perturbation), []).append(at)
    for title, scale in list(groups):
        if scale in _AXES:  # Its single changes show as the dashed line.
            alone = [at for at, name in enumerate(result.perturbations) if name == title]
            groups = {key: [at for at in own if at not in alone] for key, own in groups.items()}
    groups = {key: members for key, members in groups.items() if members}
    accuracies = [m.accuracy for m in result.measurements[0]]
    labelled = any(accuracy is not None for accuracy in accuracies)
    count = len(groups) + labelled
    drawing, axes = panels(
        count, size=(min(4.4, 9.4 / count), 3.6), width_ratios=[2] * len(groups) + [1] * labelled
    )
    for ax, ((kind, scale), members) in zip(axes, groups.items(), strict=False):
        if scale in _AXES:
            _draw_curve(ax, result, kind, scale, members)
        else:
            _draw_sweep(ax, result, kind, members)
    axes[0].set_ylabel("sensitivity")
    if labelled:
        colours = [COLOURS[at % len(COLOURS)] for at in range(len(accuracies))]
        bars = axes[-1].bar(range(len(accuracies)), [a or 0 for a in accuracies], color=colours)
        axes[-1].bar_label(bars, [percent(accuracy) for accuracy in accuracies], fontsize=8)
        axes[-1].set(title="Accuracy", ylim=(0, 1.08), xticks=[])
        axes[-1].yaxis.set_major_formatter(as_percent)
    names = [plain(name) for name in short_names(result.models)]
    handles: Any = axes[0].containers
    drawing.legend(
        handles,
        names,
        loc="outside lower center",
        ncols=min(len(names), 3),
        frameon=False,
    )
    return drawing


def _curve(perturbation: dict[str, Any]) -> tuple[str, str]:
    """The panel to which it belongs, and the setting along that panel's axis."""
    for scale in perturbation.get("several", ()):
        return in_words(perturbation | {"several": {}}), scale
    return (perturbation["kind"], "sigma") if "sigma" in perturbation else ("", "")


def _draw_curve(ax: Axes, result: Comparison, kind: str, scale: str, members: list[int]) -> None:
    """The noise-stability curve. It starts from no change, which flips nothing."""
    rows = result.measurements
    amounts = {at: rows[at][0].definition.perturbation["several"][scale] for at in members}
    members, x = sorted(members, key=amounts.__getitem__), [0, *sorted(amounts.values())]
    for model in range(len(result.models)):
        found, colour = [rows[at][model] for at in members], COLOURS[model % len(COLOURS)]
        y, intervals = [0, *(m.sensitivity for m in found)], [(0, 0), *(m.interval for m in found)]
        error_bars(ax, x, y, intervals, color=colour)
        if result.if_independent:
            predicted = np.array([0, *(result.if_independent[at][model] for at in members)], float)
            label = None if model else "if single changes were independent"
            ax.plot(x, predicted, linestyle="--", linewidth=1, color=colour, label=label)
    if result.if_independent:
        ax.legend(frameon=False, fontsize=8, loc="upper left")
    ax.yaxis.set_major_formatter(as_percent)
    ax.locator_params("x", nbins=6, integer=scale == "count")
    top = 1.12 * ax.get_ylim()[1]
    ax.set(title=plain(f"Several at once: {kind[:30]}"), xlabel=_AXES[scale], ylim=(0, top))


def _draw_sweep(ax: Axes, result: Comparison, kind: str, members: list[int]) -> None:
    def sigma(at: int) -> float:
        return result.measurements[at][0].definition.perturbation.get("sigma", 0)

    members = sorted(members, key=sigma)
    scales = np.array([sigma(at) for at in members])
    logarithmic = bool(kind) and scales.min() > 0
    places = np.log(scales) if logarithmic else scales if kind else np.arange(len(members))
    width = float(np.ptp(places)) or 1.0
    for model in range(len(result.models)):
        found: list[Measurement] = [result.measurements[at][model] for at in members]
        # Nudged sideways, so that overlapping intervals stay readable.
        x = places + 0.025 * width * (model - (len(result.models) - 1) / 2)
        error_bars(
            ax,
            x,
            [m.sensitivity for m in found],
            [m.interval for m in found],
            linestyle="-" if kind else "none",
        )
    named = [plain(result.perturbations[at].split(",")[0]) for at in members]
    ax.set_xticks(places, [f"{s:g}" for s in scales] if kind else named)
    ax.yaxis.set_major_formatter(as_percent)
    ax.set(
        title=plain(kind.capitalize()) or "Sensitivity",
        xlabel="σ" if kind else "",
        ylim=(0, None),
    )
    ax.set_xlim(places.min() - 0.2 * width, places.max() + 0.2 * width)
