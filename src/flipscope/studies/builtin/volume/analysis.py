"""Each function's volume as a curve against length, and the curves' rates of change."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from flipscope.studies.spec import Guide, Outcomes, Panel

from ..shared.claims import Claim, afterwards
from ..shared.estimates import UNKNOWN, Estimate, Estimates, across, difference, grouped
from ..shared.figures import COLOUR, named, panel, series
from ..shared.summary import Values
from .trials import Config

Curve = dict[int, Estimate]
"""A log₁₀ volume, or a difference of two, at each length where it converged."""

_FALLS = Claim(
    key="volume",
    claim="PARITY's volume falls as strings get longer",
    paper="Köver et al.: a family without zero-sensitivity strings has measure zero in the limit",
    quantity="Its rate, in log₁₀ for each added bit,",
    smallest=-0.3,  # It halves with each bit.
    spread=0.18,
    units="runs of the sampler",
)
CLAIMS = [
    _FALLS,
    afterwards(
        _FALLS,
        key="against-random",
        claim="PARITY has less volume than a random balanced function",
        paper="Neither paper claims it",
        quantity="The difference in log₁₀ volume",
        units="functions",
    ),
    replace(
        _FALLS,
        key="first-volume",
        claim="FIRST's volume falls too, though its sensitivity is only 1",
        smallest=-0.15,
        spread=0.09,
    ),
    replace(
        _FALLS,
        key="majority-first",
        claim="MAJORITY's volume falls more slowly than FIRST's",
        paper="Köver et al.: MAJORITY escapes the theorem that rules out FIRST",
        quantity="The difference of their rates",
        smallest=0.15,
        spread=0.1,
    ),
]
CAPTION = "The dotted line is 1 ÷ the number of functions, which their mean volume can't exceed."


def tabulate(config: Config, outcomes: Outcomes) -> Values:
    names = ("role", "family", "bits", "score", "particles", "sweeps", "table")
    points = [
        {name: o[name] for name in names}
        | {"prior": f"{o['model'].init} at scale {o['model'].scale:g}", **o.values}
        for o in outcomes
    ]
    return {"volumes": points}


def _converged(values: Values, **wanted: Any) -> list[tuple[int, Estimate]]:
    """The length and log₁₀ volume of each converged point that is as wanted."""
    wanted["status"] = "converged"
    return [
        (p["bits"], Estimate(p["log10_volume"], tuple(p["interval"]), len(p["repeats"])))
        for p in sorted(values["volumes"], key=lambda point: point["bits"])
        if wanted.items() <= p.items()
    ]


def curve_of(values: Values, family: str, **wanted: Any) -> Curve:
    return dict(_converged(values, family=family, **{"role": "main"} | wanted))


def minus(first: Curve, second: Curve) -> Curve:
    return {bits: difference(first[bits], second[bits]) for bits in first if bits in second}


def rate(curve: Curve) -> Estimate:
    """The change for each added bit, from the curve's shortest length to its longest."""
    if len(curve) < 2:
        return UNKNOWN
    start, end = min(curve), max(curve)
    return difference(curve[end], curve[start]).map(lambda step: step / (end - start))


def _even_share(bits: int) -> Estimate:
    """The log₁₀ volume of every function, if they shared parameter space equally."""
    return Estimate(-(2**bits) * math.log10(2))


def _majority_over_first(values: Values) -> dict[str, Curve]:
    """By initialisation."""
    priors = grouped(values["volumes"], lambda point: (point["role"], point["prior"]))
    return {
        prior: minus(*(curve_of(values, f, role=role, prior=prior) for f in ("majority", "first")))
        for role, prior in sorted(priors)
        if role != "check"
    }


def estimates(config: Config, values: Values) -> Estimates:
    parity, first, majority = (curve_of(values, name) for name in ("parity", "first", "majority"))
    random = _converged(values, family="random")
    found = {
        "volume": rate(parity),
        "against-random": across(parity[n].value - own.value for n, own in random if n in parity),
        "first-volume": rate(first),
        "majority-first": rate(minus(majority, first)),
        "an even share's rate": rate({bits: _even_share(bits) for bits in parity}),
        "volumes that didn't converge": Estimate(len(values["volumes"]) - len(_converged(values))),
    }
    families = [family for family in config.lengths if family != "random"]
    curves = {f"{named(family)}'s log₁₀ volume": curve_of(values, family) for family in families}
    for prior, ratio in _majority_over_first(values).items():
        curves[f"log₁₀ (MAJORITY ÷ FIRST), {prior},"] = ratio
    for family in config.checks:
        both = curve_of(values, family, role="check"), curve_of(values, family)
        curves[f"second sampler less the first, {named(family)}"] = minus(*both)
    for name, curve in curves.items():
        found |= {f"{name} at {bits} bits": point for bits, point in curve.items()}
    return found


def panels(config: Config, values: Values) -> Iterator[Panel]:
    lines = [
        series(named(family), curve_of(values, family), "line", COLOUR.get(named(family)))
        for family in config.lengths
        if family != "random"
    ]
    random = _converged(values, family="random")
    even = {bits: _even_share(bits).value for bits in curve_of(values, "parity")}
    lines.append(series("random balanced", random, "points", COLOUR["random"]))
    lines.append(series("an even share", even, "dotted", COLOUR["random"]))
    yield panel("Volume", "bits", "log₁₀ volume", lines)
    lines = [
        series(prior, ratio, "line", colour)
        for colour, (prior, ratio) in enumerate(_majority_over_first(values).items())
    ]
    y_label = "log₁₀ (MAJORITY's volume ÷ FIRST's)"
    yield panel("MAJORITY against FIRST", "bits", y_label, lines, guides=[Guide(y=0)])
