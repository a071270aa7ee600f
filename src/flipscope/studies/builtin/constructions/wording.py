"""The findings, table and figure."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from flipscope.geometry import CONSTRUCTIONS
from flipscope.report import number
from flipscope.studies.spec import Finding, Outcomes, Panel, Series, Summary

from ..shared.builders import panel, series, table
from ..shared.colours import COLOUR
from ..shared.estimates import estimate
from ..shared.verdicts import below
from .analysis import Curves
from .config import Config, arms_of
from .trials import check

_ByModel = dict[tuple[str, float | None], Curves]


def summarise(config: Config, outcomes: Outcomes) -> Summary:
    arms, longest = arms_of(config), config.bits[-1]
    curves = {(n, eps): Curves(config, outcomes, n, eps) for n in CONSTRUCTIONS for eps in arms}
    wrong, total = (sum(o.values[key] for o in outcomes.of(check)) for key in ("wrong", "strings"))
    parity, damped = curves["parity", 0.0], curves["parity", config.eps[0]]
    reach, exponent = config.radius_bits[-1], parity.radius_exponent
    finding = Finding(
        key="radius",
        claim="With ε = 0, ever smaller weight changes break the hand-set PARITY model",
        paper="Neither paper claims it. Köver et al.'s theorem suggests it, but needs a wider "
        "model",
        measured="The length of a weight change that breaks it goes as N to the power "
        f"{estimate(*exponent)}.",
        verdict=below(exponent.interval),
        rule="It holds if the power's 95% interval, over directions, lies below 0, and doesn't "
        "hold if it lies above. No smallest effect or power was planned.",
        value=exponent.value if exponent.interval else None,
        interval=exponent.interval,
    )
    checked = {
        "Statement": "Two layers can compute PARITY and FIRST (Chiang and Cholak)",
        "Strings": f"every one up to {config.exhaustive_bits} bits",
        "Models": len(curves),
        "Mistakes": f"{wrong:,} in {total:,} answers",
    }
    return Summary(
        headline=f"With ε = 0 the hand-set PARITY model has margin {number(parity.margin[-1])} at "
        f"{longest:,} bits, but at {reach} bits a random weight change of length "
        f"{number(parity.radius[-1], 2)} breaks it.",
        showed="The choice of ε decides whether length is paid for in margin or in blowup. At "
        f"{longest:,} bits and ε = 0, PARITY has margin {number(parity.margin[-1])} and blowup "
        f"{number(parity.blowup[-1])}. At {arms[config.eps[0]]} it has margin "
        f"{number(damped.margin[-1])} and blowup {number(damped.blowup[-1])}. Its breaking radius "
        f"at {reach} bits is {number(parity.radius[-1], 2)} at the first ε and "
        f"{number(damped.radius[-1], 2)} at the second, because "
        "the last norm rescales the answer and the damage alike.\n\nFIRST pays later with norms "
        "than without, because they multiply its attention score by 5, so that the first bit "
        "outweighs about e⁵ ≈ 150 others.\n\nThree theorems lie behind these curves: the models "
        "are right at every length (Chiang and Cholak), no fixed margin survives at ε > 0 (Köver "
        "et al.), and a sensitive function at a fixed margin needs growing blowup (Hahn and "
        "Rofin). The tables illustrate them, and give them no verdict.",
        setting=f"Two layers and two heads in float64, of width 20 with post-norm and 10 without. "
        f"At each length, {config.strings} random strings whose share of ones runs from 0 to 1. "
        "Margin is the least over them, and blowup the largest, over the states that reach the "
        f"logit. The radius is the median, over {config.directions} random directions in the space "
        "of all parameters, of the Euclidean length at which a string first goes wrong. Exponents "
        "are fitted to the three longest lengths.",
        differences="The readout token comes last, where Chiang and Cholak put it first. Each "
        "layer has two norms, and both count towards the blowup. A sample of strings can only "
        "overestimate the margin and the radius, and underestimate the blowup. At two layers the "
        "measure-zero theorem needs a width above 21, so it doesn't cover these models. These are "
        "two particular solutions at finite lengths, and say nothing about other weights that "
        "compute the same functions.",
        findings=[finding],
        tables=[
            table("At the longest lengths", _rows(config, curves)),
            table("A theorem, checked", [checked]),
        ],
        panels=list(_panels(config, curves)),
        columns=3,
        caption="Margin, blowup and breaking radius against length. The first two are extremes "
        "over the sampled strings, and have no interval. The radius is a median over directions, "
        "with its 95% interval. A dashed or dotted curve may lie under the solid one.",
        values={"wrong": wrong, "strings": total},
    )


def _rows(config: Config, curves: _ByModel) -> Iterator[dict[str, str]]:
    for (name, eps), c in curves.items():
        yield {
            "Function": name.upper(),
            "Norm": arms_of(config)[eps],
            f"Margin at {config.bits[-1]:,}": number(c.margin[-1]),
            f"Blowup at {config.bits[-1]:,}": number(c.blowup[-1]),
            f"Radius at {config.radius_bits[-1]}": estimate(
                c.radius[-1], c.radius_intervals[-1], 2
            ),
            "Blowup exponent": f"{c.blowup_exponent:z.2f}",
            "Radius exponent": estimate(*c.radius_exponent),
        }


def _panels(config: Config, curves: _ByModel) -> Iterator[Panel]:
    styles = {0.0: "line", max(config.eps): "dotted", min(config.eps): "dashed"}

    def lines(bits: Sequence[int], y: Callable[[Curves], Iterable[Any]]) -> list[Series]:
        return [
            series(
                f"{name.upper()}, {arms_of(config)[eps]}",
                bits,
                y(curves[name, eps]),
                styles[eps],
                COLOUR[name],
            )
            for name in CONSTRUCTIONS
            for eps in sorted(styles)
        ]

    yield panel("Margin", "bits", "least margin", lines(config.bits, lambda c: c.margin), "xy")
    yield panel("Blowup", "bits", "largest blowup", lines(config.bits, lambda c: c.blowup), "xy")
    radii = lines(config.radius_bits, lambda c: zip(c.radius, c.radius_intervals, strict=True))
    yield panel("Breaking radius", "bits", "length of the weight change", radii, "xy")
