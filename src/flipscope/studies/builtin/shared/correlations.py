"""Rank correlations, with other variables held fixed."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from .estimates import UNKNOWN, Estimate


def rank_correlation(x: ArrayLike, y: ArrayLike, given: Sequence[ArrayLike] = ()) -> Estimate:
    """Spearman's ρ between what the ranks of `given` leave unexplained of those of `x` and `y`.

    The interval is Fisher's, with Bonett and Wright's variance (1 + ρ²/2) / (n − 3 − controls).

    >>> round(rank_correlation([1, 2, 3, 4, 5, 6], [1, 3, 2, 4, 6, 5]).value, 3)
    0.886
    """
    ranks = stats.rankdata(np.array([x, y, *given], dtype=float), axis=1).T
    freedom = len(ranks) - 3 - len(given)
    if freedom < 1 or not np.isfinite(ranks).all():
        return UNKNOWN
    design = np.column_stack([np.ones(len(ranks)), ranks[:, 2:]])
    left = ranks[:, :2] - design @ np.linalg.lstsq(design, ranks[:, :2], rcond=None)[0]
    if (left.std(axis=0) < 1e-9).any():
        return UNKNOWN
    rho = float(np.corrcoef(left.T)[0, 1])
    z = math.atanh(min(max(rho, -1 + 1e-12), 1 - 1e-12))
    half = stats.norm.ppf(0.975) * math.sqrt((1 + rho**2 / 2) / freedom)
    return Estimate(rho, (math.tanh(z - half), math.tanh(z + half)))
