"""The figure of a `Measurement`."""

import numpy as np

from flipscope.report._plotting import COLOURS, Axes, Figure, as_percent, error_bars, panels, plain
from flipscope.report._wording import distance_text
from flipscope.sensitivity import Measurement

_ENOUGH_EXAMPLES = 5
_NAMES_ON_AN_AXIS = 20


def caption(result: Measurement) -> str:
    text = "The sensitivity, with its 95% intervals."
    if not _has_positions(result):
        return text
    if result.per_position is not None:
        text += " At each position, it is the mean over the examples that have that position."
    if result.profile is not None:
        text += " The profile says how many of an example's positions flipped in one repeat."
    elif result.by_distance:
        text += " A distance counts from the changed token, and is negative before it."
    elif not result.definition.stochastic:
        text += (
            " Adaptive sampling can't give the profile, and is noisy by position: use draws for "
            "those."
        )
    return text


def _has_positions(result: Measurement) -> bool:
    definition = result.definition
    return "several" not in definition.perturbation and definition.tokens["kind"] != "examples"


def figure(result: Measurement) -> Figure:
    parts = [_draw_estimate]
    parts += [_draw_distances] * bool(result.by_distance)
    parts += [_draw_positions] * (result.per_position is not None)
    parts += [_draw_profile] * (result.profile is not None)
    parts = parts if _has_positions(result) else parts[:1]
    widths = [1.0 if draw is _draw_estimate else 1.9 for draw in parts]
    drawing, axes = panels(len(parts), size=(3.1, 3.1), width_ratios=widths)
    for draw, ax in zip(parts, axes, strict=True):
        draw(ax, result)
    return drawing


def _draw_estimate(ax: Axes, result: Measurement) -> None:
    intervals = {"this\ndata": result.interval, "data\nlike it": result.population_interval}
    shown = {name: interval for name, interval in intervals.items() if interval}
    rates = [result.sensitivity] * len(shown)
    error_bars(ax, list(shown), rates, list(shown.values()), linestyle="none", markersize=6)
    ax.set(title="Sensitivity", xlim=(-0.6, len(shown) - 0.4), ylim=(0, None))
    ax.yaxis.set_major_formatter(as_percent)


def _draw_distances(ax: Axes, result: Measurement) -> None:
    ranges = result.by_distance or []
    places, step = np.arange(len(ranges)), 1 + len(ranges) // _NAMES_ON_AN_AXIS
    names = [distance_text(at.low, at.high) for at in ranges]
    ax.bar(places, [at.sensitivity for at in ranges], color=COLOURS[0], width=0.85)
    ax.set_xticks(places[::step], names[::step], rotation=90, fontsize=8)
    ax.set(title="By distance", ylabel="answers that change")
    ax.yaxis.set_major_formatter(as_percent)
    if result.kl_divergence is not None:
        twin = ax.twinx()
        twin.plot(places, np.array([at.kl_divergence for at in ranges]), ".-", color=COLOURS[1])
        twin.set_ylabel("KL divergence, in nats", color=COLOURS[1])
        twin.set_ylim(0, None)
        twin.grid(False)


def _draw_positions(ax: Axes, result: Measurement) -> None:
    rates = np.array(result.per_position, dtype=float)
    ax.set_title("By position")
    ax.locator_params("x", nbins=6, integer=True)
    if result.grid is not None:
        grid = np.full(result.grid[0] * result.grid[1], np.nan)
        grid[: len(rates)] = rates
        image = ax.imshow(
            grid.reshape(result.grid),
            cmap="Oranges",
            vmin=0,
            vmax=np.nanmax(rates) or 1,
            extent=(0.5, result.grid[1] + 0.5, result.grid[0] + 0.5, 0.5),
        )
        ax.figure.colorbar(image, ax=ax, shrink=0.8).ax.yaxis.set_major_formatter(as_percent)
        ax.locator_params("y", nbins=6, integer=True)
        ax.grid(False)
        ax.set(title="By patch", xlabel="column", ylabel="row")
        return
    behind = np.array(result.position_examples)
    enough = min(max(_ENOUGH_EXAMPLES, behind.max() // 10), behind.max())
    solid = behind >= enough
    positions = np.arange(len(rates))
    ax.bar(positions[solid], rates[solid], color=COLOURS[0], width=0.85)
    if (rates[~solid] > 0).any():
        ax.bar(
            positions[~solid],
            rates[~solid],
            color="#b9d7ea",
            width=0.85,
            label=f"under {enough:,} examples",
        )
    ax.axhline(result.sensitivity, color=COLOURS[1], linewidth=1, linestyle="--", label="overall")
    label = "answers that change" if result.by_distance else "changes that flip"
    ax.set(xlabel="position", ylabel=label, ylim=(0, 1.3 * np.nanmax(rates) or 1))
    ax.legend(frameon=False, fontsize=8, loc="upper right", ncols=2, columnspacing=1)
    ax.yaxis.set_major_formatter(as_percent)
    if result.position_names and len(rates) <= _NAMES_ON_AN_AXIS:
        names = [plain(name[:20]) for name in result.position_names[: len(rates)]]
        ax.set_xticks(positions, names, rotation=45, ha="right", rotation_mode="anchor", fontsize=8)
        ax.set(title="By column", xlabel="")


def _draw_profile(ax: Axes, result: Measurement) -> None:
    profile = np.array(result.profile)
    profile = profile[: max(int(np.flatnonzero(profile)[-1]) + 2, 4)]
    ax.bar(np.arange(len(profile)), profile, width=0.85)
    if profile.max() > 30 * profile[profile > 0].min():
        ax.set_yscale("log")
    ax.locator_params("x", nbins=6, integer=True)
    ax.yaxis.set_major_formatter(as_percent)
    ax.set(title="Profile", xlabel="positions that flipped", ylabel="examples")
