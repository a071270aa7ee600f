"""The page and the figure of a volume."""

import math
from collections.abc import Callable

from flipscope.geometry import Volume
from flipscope.report._numbers import number
from flipscope.report._page import Grid, Page, Plot, Section
from flipscope.report._plotting import COLOURS, Figure, panels

_SCORES = {
    "errors": "wrong strings allowed",
    "strings": "strings still to add",
    "chance": "what the chance's power lacks of 1",
    "separation": "logits still to part (2 to 3), widen (1 to 2), centre (0 to 1)",
}


def page(result: Volume) -> Page:
    caption = (
        "Left: each line is an independent run, which asks more and more of the model until it "
        "recognises the function; a cross marks a stall. Right: each run's estimate, with their "
        "mean (taken before the logarithm) and its 95% interval."
    )
    rows = [
        [str(index), str(len(run.path)), f"stalled: {run.stall}" if run.stall else _log(value)]
        for index, run in enumerate(result.repeats, start=1)
        for value in [run.log10_volume]
    ]
    function = f"the {result.bits}-bit function “{result.function}”"
    if result.log10_volume is None or result.interval is None:
        estimate = f"under {_bound(result)}, by counting"
        headline = (
            f"Stalled, so there is only a bound: fewer than 1 in "
            f"{_one_in(result.log10_upper_bound, math.floor)} random models recognise {function}."
        )
    else:
        low, high = map(_log, result.interval)
        estimate = f"{_log(result.log10_volume)} (95% interval {low} to {high})"
        headline = f"About 1 in {_one_in(result.log10_volume)} random models recognises {function}."
    counted = f"{result.hits:,} of {result.draws:,} random models recognised it"
    return Page(
        title=f"The volume of {result.bits}-bit {result.function}, margin {result.margin:g}",
        headline=headline,
        facts=[
            ("log₁₀ volume", estimate),
            ("Status", result.status),
            ("Counting", f"{counted}, so log₁₀ volume is under {_bound(result)}"),
            ("Models", str(result.prior)),
            (
                "Sampler",
                f"score {result.score}, particles {result.particles:,}, sweeps {result.sweeps}",
            ),
            ("Run", f"seed {result.seed}, {number(result.seconds)} s"),
        ],
        warnings=result.warnings,
        sections=[
            Section("Overview", [Plot(lambda: figure(result), caption)]),
            Section("Repeats", [Grid(["Run", "Levels", "log₁₀ volume"], rows, terminal=True)]),
        ],
    )


def figure(result: Volume) -> Figure:
    drawn, (descent, repeats) = panels(2)
    lines = {}
    for index, run in enumerate(result.repeats, start=1):
        # In splitting, a level just under k allows k - 1 wrong strings.
        less = 0 if result.score == "chance" else 1
        allowed, chances = zip(*((max(at - less, 0), log) for at, log in run.path), strict=True)
        colour = COLOURS[run.stall is not None]
        kind = "a run that stalled" if run.stall else "a run"
        (lines[kind],) = descent.plot(allowed, chances, color=colour, alpha=0.6, linewidth=1)
        descent.plot(allowed[-1], chances[-1], "x" if run.stall else ".", color=colour)
        if run.log10_volume is not None:
            repeats.plot(index, run.log10_volume, "o", color=colour)
    descent.invert_xaxis()
    descent.legend(lines.values(), lines, frameon=False)
    descent.set(title="Descent", xlabel=_SCORES[result.score], ylabel="log₁₀ chance")

    repeats.set(title="Estimates", xlabel="run", ylabel="log₁₀ volume")
    repeats.set_xlim(0.5, len(result.repeats) + 0.5)
    if result.log10_volume is None or result.interval is None:
        repeats.axhline(result.log10_upper_bound, linestyle="--", color=COLOURS[1], label="bound")
        repeats.set_ylim(descent.get_ylim())
        repeats.set_title("Stalled: only an upper bound")
    else:
        repeats.axhspan(
            *result.interval, color=COLOURS[0], alpha=0.12, linewidth=0, label="95% interval"
        )
        repeats.axhline(result.log10_volume, color=COLOURS[0], linewidth=1, label="mean")
    repeats.legend(frameon=False)
    repeats.locator_params("x", integer=True)
    return drawn


def _log(value: float | None) -> str:
    return "–" if value is None else f"{value:.2f}"


def _one_in(log10_chance: float, rounded: Callable[[float], int] = round) -> str:
    """
    >>> _one_in(-1.67), _one_in(-8.3), _one_in(-0.1)
    ('47', '2 × 10⁸', '1.3')
    """
    power = math.floor(-log10_chance)
    leading = rounded(10 ** (1 - log10_chance - power)) / 10
    if power < 6:
        return f"{leading * 10**power:,.7g}"
    return f"{leading:g} × 10{str(power).translate(str.maketrans('0123456789', '⁰¹²³⁴⁵⁶⁷⁸⁹'))}"


def _bound(result: Volume) -> str:
    return _log(math.ceil(100 * result.log10_upper_bound) / 100)
