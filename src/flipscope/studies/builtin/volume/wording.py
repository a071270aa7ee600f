"""The findings, tables and figure."""

import math
from collections.abc import Iterator

from flipscope.studies.spec import Finding, Guide, Outcomes, Panel, Summary

from ..shared.builders import panel, series, table
from ..shared.claims import Claim
from ..shared.colours import COLOUR
from ..shared.estimates import Estimate
from . import analysis
from .analysis import Curve, Point, converged, last_step, rate
from .claims import FIRST_FALLS, MAJORITY_GAINS, PARITY_FALLS
from .config import Config

_RATIO = "log₁₀ (MAJORITY's volume ÷ FIRST's)"


def summarise(config: Config, outcomes: Outcomes) -> Summary:
    points = analysis.points_of(outcomes)
    curves = analysis.curves_of(points, role="main")
    ratio = analysis.majority_over_first(curves)
    others = {
        prior: analysis.majority_over_first(analysis.curves_of(points, role="other", prior=prior))
        for prior in dict.fromkeys(point["prior"] for point in points if point["role"] == "other")
    }
    ratios = {f"{config.model.init} at scale {config.model.scale:g}": ratio, **others}
    repeats = (config.sampling or config).repeats
    paragraphs = (_falls(curves, points), _orders(ratios), _checks(points))
    return Summary(
        headline=_headline(curves, ratio),
        showed="\n\n".join(filter(None, map(" ".join, paragraphs))),
        setting=_setting(config, repeats),
        differences=_differences(config),
        findings=[
            _finding(PARITY_FALLS, "PARITY's log₁₀ volume", curves.get("parity", {}), repeats),
            _finding(FIRST_FALLS, "FIRST's log₁₀ volume", curves.get("first", {}), repeats),
            _finding(MAJORITY_GAINS, _RATIO, ratio, repeats),
        ],
        tables=[table("Volumes", map(_row, points))],
        panels=[_volume_panel(curves, points), _ratio_panel(ratios)],
        caption=(
            "Left: the chance that a random transformer recognises each function. The dotted line "
            "is 1 ÷ the number of functions of that length, which their mean volume can't exceed. "
            "Right: MAJORITY against FIRST under each initialisation; above 0, MAJORITY has more "
            "volume. Only converged estimates are drawn, with 95% intervals."
        ),
        values={"volumes": points},
    )


def _headline(curves: dict[str, Curve], ratio: Curve) -> str:
    sentences = []
    if len(parity := curves.get("parity", {})) > 1:
        start, end = min(parity), max(parity)
        sentences.append(
            f"The chance that a random transformer computes PARITY goes from "
            f"{_power(parity[start])} at {start} bits to {_power(parity[end])} at {end}."
        )
    if ratio:
        sentences.append(f"MAJORITY has {_order(ratio)}.")
    return " ".join(sentences) or "Too few volumes converged to compare lengths."


def _finding(claim: Claim, subject: str, curve: Curve, repeats: int) -> Finding:
    measured = f"{subject} converged at fewer than two lengths."
    if len(curve) > 1:
        span = f"From {min(curve)} to {max(curve)} bits"
        measured = f"{span}, {subject} changes by {_text(rate(curve))} for each added bit."
    return claim.finding(rate(curve), repeats, measured)


def _falls(curves: dict[str, Curve], points: list[Point]) -> Iterator[str]:
    steps = [
        f"{_text(rate(step))} for {family.upper()} ({min(step)} to {max(step)} bits)"
        for family in ("parity", "first", "majority")
        if len(step := last_step(curves.get(family, {}))) > 1
    ]
    if steps:
        yield f"Over its last step, log₁₀ volume changes for each bit by {', '.join(steps)}."
    parity = curves.get("parity", {})
    sides = [
        analysis.change(parity[point["bits"]], analysis.volume_of(point)).side(0)
        for point in converged(points, family="random")
        if point["bits"] in parity
    ]
    if sides:
        yield (
            f"Of {len(sides)} random balanced functions, {sides.count(1)} clearly have more volume "
            f"than PARITY of the same length, and {sides.count(-1)} clearly less."
        )


def _orders(ratios: dict[str, Curve]) -> Iterator[str]:
    if known := {prior: ratio for prior, ratio in ratios.items() if ratio}:
        yield "The theorem rules out FIRST and spares MAJORITY."
    for prior, ratio in known.items():
        yield f"With {prior}, MAJORITY has {_order(ratio)}."


def _order(ratio: Curve) -> str:
    phrases = {1: "more volume than FIRST", -1: "less volume than FIRST", 0: "about FIRST's volume"}
    lengths = {side: [str(n) for n in ratio if ratio[n].side(0) == side] for side in phrases}
    return ", and ".join(f"{phrases[side]} at {_and(n)} bits" for side, n in lengths.items() if n)


def _checks(points: list[Point]) -> Iterator[str]:
    if changes := analysis.second_scores(points):
        agreed = sum(change.side(0) == 0 for change in changes)
        yield f"A second sampler agrees within the intervals in {agreed} of {len(changes)} checks."
    doubtful = sum(point["status"] != "converged" for point in points)
    yield (
        f"Of {len(points)} estimates, {doubtful} didn't converge. The table marks them, and "
        "nothing else uses them."
        if doubtful
        else f"All {len(points)} estimates converged."
    )


def _setting(config: Config, repeats: int) -> str:
    model = config.model
    method = (
        "Where the MLP has a hidden unit for each string, the sampler integrates its second matrix "
        "out (the score `chance`). Longer strings and the checks use multilevel splitting."
        if config.sampling
        else "The sampler is multilevel splitting."
    )
    return (
        "A function's volume is the chance that a freshly initialised transformer gets every "
        f"string right, with its logit more than {config.margin:g} past zero. The model is "
        f"{model.described()}.\n\nEach volume is the mean of {repeats} independent runs of a "
        "sampler, and has converged if their standard deviation is at most 0.5 in log₁₀. "
        f"{method}"
    )


def _differences(config: Config) -> str:
    exponent = (config.model.width - 1) / (2 * config.model.layers) - 5
    covered = exponent > 0 and config.model.eps == 0 and config.margin > 0
    return (
        "Köver et al. prove limits as the length grows, and measure no volumes. Their theorem "
        "needs ε = 0, a positive margin, and a positive exponent (width − 1) ÷ (2 × layers) − 5, "
        f"which here is {exponent:.2g}. So it {'covers' if covered else 'does not cover'} this "
        "model. But it speaks only of long strings: these lengths can show a trend, and can "
        "neither prove nor refute a limit.\n\nNearly every function's volume must fall, since the "
        "number of functions grows. So PARITY's fall is a weak test, and MAJORITY against FIRST a "
        "sharper one. Runs can all miss one region of parameter space, so estimates err low more "
        "often than high."
    )


def _and(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _power(volume: Estimate) -> str:
    return "about 10" + str(round(volume.value)).translate(
        str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
    )


def _text(estimate: Estimate) -> str:
    low, high = estimate.interval or (math.nan, math.nan)
    return f"{estimate.value:.2f} ({low:.2f} to {high:.2f})"


def _row(point: Point) -> dict[str, object]:
    named = point["family"] != "random"
    return {
        "Function": point["family"].upper() if named else f"random, {int(point['table'], 2):#x}",
        "Bits": point["bits"],
        "Initialisation": point["prior"],
        "Score": point["score"],
        "log₁₀ volume": _text(analysis.volume_of(point)) if point["interval"] else "–",
        "Status": point["status"],
    }


def _volume_panel(curves: dict[str, Curve], points: list[Point]) -> Panel:
    lines = [
        series(family.upper(), curve, curve.values(), colour=COLOUR.get(family))
        for family, curve in curves.items()
    ]
    if random := converged(points, family="random"):
        x, y = [point["bits"] for point in random], map(analysis.volume_of, random)
        lines.append(series("random balanced", x, y, "points", COLOUR["random"]))
    if lengths := sorted(curves.get("parity", {})):
        even = [-(2**bits) * math.log10(2) for bits in lengths]
        lines.append(series("an even share", lengths, even, "dotted", COLOUR["random"]))
    return panel("Volume", "bits", "log₁₀ volume", lines)


def _ratio_panel(ratios: dict[str, Curve]) -> Panel:
    styles = ("line", "dashed", "dotted")
    colours = (COLOUR["majority"], COLOUR["transformer"], COLOUR["random"])
    lines = [
        series(prior, ratio, ratio.values(), styles[index % 3], colours[index % 3])
        for index, (prior, ratio) in enumerate(ratios.items())
        if ratio
    ]
    return panel("MAJORITY against FIRST", "bits", _RATIO, lines, guides=[Guide(y=0)])
