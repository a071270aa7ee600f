"""Each function's volume as a curve against length, and the curves' rates of change."""

import math
from typing import Any

from flipscope.studies.spec import Outcomes

from ..shared.estimates import UNKNOWN, Estimate, grouped

Point = dict[str, Any]
Curve = dict[int, Estimate]
"""A log₁₀ volume, or a difference of two, at each length where it converged."""


def points_of(outcomes: Outcomes) -> list[Point]:
    """Each volume. Its `role` is `main`, a `check` by another score, or under an `other` prior."""
    points = []
    for outcome in outcomes:
        role = outcome.labels.get("role", "main" if outcome["score"] == "errors" else "check")
        prior = f"{outcome['model'].init} at scale {outcome['model'].scale:g}"
        names = ("family", "bits", "score", "particles", "sweeps")
        points.append({"role": role, "prior": prior, **{name: outcome[name] for name in names}})
        points[-1] |= {"table": outcome.settings.get("table"), **outcome.values}
    return sorted(points, key=lambda point: (point["family"], point["bits"]))


def converged(points: list[Point], **wanted: Any) -> list[Point]:
    wanted["status"] = "converged"
    return [point for point in points if all(point[k] == v for k, v in wanted.items())]


def volume_of(point: Point) -> Estimate:
    return Estimate(point["log10_volume"], tuple(point["interval"]))


def curves_of(points: list[Point], **wanted: Any) -> dict[str, Curve]:
    """The curve of each named family. Random functions differ at every point, so they have none."""
    families = grouped(converged(points, **wanted), lambda point: point["family"])
    families.pop("random", None)
    return {name: {p["bits"]: volume_of(p) for p in own} for name, own in families.items()}


def change(earlier: Estimate, later: Estimate) -> Estimate:
    """The difference of two log-volumes, with their intervals' arms added in quadrature."""
    assert earlier.interval and later.interval
    a, (a_low, a_high) = earlier.value, earlier.interval
    b, (b_low, b_high) = later.value, later.interval
    down, up = math.hypot(b - b_low, a_high - a), math.hypot(b_high - b, a - a_low)
    return Estimate(b - a, (b - a - down, b - a + up))


def rate(curve: Curve) -> Estimate:
    """The change for each added bit, from the curve's shortest length to its longest."""
    if len(curve) < 2:
        return UNKNOWN
    start, end = min(curve), max(curve)
    return change(curve[start], curve[end]).map(lambda step: step / (end - start))


def last_step(curve: Curve) -> Curve:
    return {bits: curve[bits] for bits in sorted(curve)[-2:]}


def majority_over_first(curves: dict[str, Curve]) -> Curve:
    majority, first = curves.get("majority", {}), curves.get("first", {})
    return {bits: change(first[bits], majority[bits]) for bits in first if bits in majority}


def second_scores(points: list[Point]) -> list[Estimate]:
    """For each converged check, the change in log-volume that the other score makes."""
    curves = curves_of(points, role="main")
    return [
        change(curves[point["family"]][point["bits"]], volume_of(point))
        for point in converged(points, role="check")
        if point["bits"] in curves.get(point["family"], {})
    ]
