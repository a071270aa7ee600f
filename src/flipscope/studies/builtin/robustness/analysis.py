"""Rank correlations over the models, with other things held fixed."""

from collections.abc import Sequence

from ..shared.correlations import rank_correlation
from ..shared.estimates import Estimate
from ..shared.readings import Row

HELD = ("model", "clean", "margin")
"""What the claims hold fixed."""


def correlation(
    rows: Sequence[Row], measure: str, held: Sequence[str] = HELD, *, of: str = "sensitivity"
) -> Estimate:
    """Spearman's partial ρ. Holding "model" fixed gives each architecture a level of its own."""
    given = [[row[name] for row in rows] for name in held if name != "model"]
    if "model" in held:
        others = sorted({row["model"] for row in rows})[1:]
        given += [[row["model"] == model for row in rows] for model in others]
    return rank_correlation([row[of] for row in rows], [row[measure] for row in rows], given)
