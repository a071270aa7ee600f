"""Claims whose rule, smallest effect and number of seeds are fixed before a study runs."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from scipy import stats

from flipscope.studies.spec import Finding, Verdict

from .estimates import Estimate
from .verdicts import above, below

POWER = 0.8
_LEVEL = 0.05
Scale = Literal["difference", "ratio", "correlation"]


def _fisher(correlation: float) -> float:
    return math.atanh(min(max(correlation, -1 + 1e-12), 1 - 1e-12))


# On these scales an estimate is close to normal.
_SCALES: dict[Scale, Callable[[float], float]] = {
    "difference": float,
    "ratio": lambda ratio: math.log(max(ratio, 1e-300)),
    "correlation": _fisher,
}


@dataclass(frozen=True, kw_only=True)
class Claim:
    """That `quantity` lies beyond `null`, towards `smallest`; with `bound`, that it stops short.

    >>> claim = Claim(key="gap", claim="", paper="", quantity="CNN ÷ ViT", scale="ratio",
    ...               null=1, smallest=1.4, spread=0.24)
    >>> claim.needed()
    7
    >>> [claim.verdict(Estimate(0, ends)) for ends in ((1.2, 2), (1.1, 1.3), (0.9, 2))]
    ['reproduced', 'contradicted', 'undecided']
    """

    key: str
    """Its name within the study, by which the findings' front page finds it."""
    claim: str
    paper: str
    quantity: str
    """What is estimated, as a phrase that can follow "the interval of"."""
    scale: Scale = "difference"
    null: float = 0.0
    """The quantity's value if there is no effect."""
    smallest: float
    """Its value at the smallest effect that matters."""
    bound: bool = False
    """The claim is that the effect is too small to matter, as a cost may be."""
    spread: float = 1.0
    """One unit's standard deviation in the pilots: of its logarithm, for a ratio. For a
    correlation it is that of Fisher's z, 1."""
    units: str = "seeds"
    controls: int = 0
    """The variables that a partial correlation holds fixed."""

    def verdict(self, estimate: Estimate) -> Verdict:
        """A reversed effect, and one shown to be too small to matter, both refute the claim."""
        beyond, short = (above, below) if self.smallest > self.null else (below, above)
        if self.bound:
            return short(estimate.interval, self.smallest)
        if short(estimate.interval, self.smallest) == "reproduced":
            return "contradicted"
        return "reproduced" if beyond(estimate.interval, self.null) == "reproduced" else "undecided"

    def power(self, units: int, estimate: Estimate | None = None) -> float:
        """The chance of telling `smallest` from `null`, at the pilots' or `estimate`'s spread."""
        scaled, correlation = _SCALES[self.scale], self.scale == "correlation"
        effective = units - 3 - self.controls if correlation else units
        if effective < 2:
            return 0.0
        freedom = 10_000 if correlation else units - 1
        critical = stats.t.ppf(1 - _LEVEL / 2, freedom)
        error = self.spread / math.sqrt(effective)
        if estimate is not None and estimate.interval is not None:
            error = (scaled(estimate.interval[1]) - scaled(estimate.interval[0])) / 2 / critical
        effect = abs(scaled(self.smallest) - scaled(self.null))
        if effect > 30 * error:
            return 1.0
        return float(stats.nct.sf(critical, freedom, effect / error))

    def needed(self) -> int:
        """The fewest units that give 80% power, at the pilots' spread."""
        return next(units for units in itertools.count(2) if self.power(units) >= POWER)

    def rule(self) -> str:
        beyond, short = ("above", "below") if self.smallest > self.null else ("below", "above")
        interval, smallest = f"the 95% interval of {self.quantity}", f"{self.smallest:g}"
        if self.bound:
            decided = (
                f"It holds if {interval} lies {short} {smallest}, the smallest effect that "
                f"matters, and doesn't hold if the interval lies {beyond} that."
            )
        else:
            decided = (
                f"It doesn't hold if {interval} lies {short} {smallest}, the smallest effect that "
                f"matters. Otherwise it holds if the interval lies {beyond} {self.null:g}."
            )
        return (
            f"{decided} For {POWER:.0%} power it was planned to need {self.needed()} {self.units}."
        )

    def finding(self, estimate: Estimate, units: int, measured: str = "") -> Finding:
        """The verdict from `units` seeds, models or examples. `measured` words the estimate."""
        known = math.isfinite(estimate.value)
        ends = estimate.interval if known else None
        power = self.power(units, estimate) if ends else 0.0
        return Finding(
            key=self.key,
            claim=self.claim,
            paper=self.paper,
            measured=measured or f"{self.quantity[:1].upper()}{self.quantity[1:]} is {estimate}.",
            verdict=self.verdict(Estimate(estimate.value, ends)),
            rule=f"{self.rule()} With {units:,}, and the spread found, its power is {power:.0%}.",
            value=estimate.value if known else None,
            interval=ends if ends and all(map(math.isfinite, ends)) else None,
            power=power,
        )
