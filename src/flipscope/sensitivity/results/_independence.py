"""What single changes would predict for `Several`, if each flipped the answer by itself."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from flipscope.sensitivity.pieces import Ledger
from flipscope.sensitivity.results._records import Measurement

_EXAMPLES_AT_ONCE = 64


def if_independent(m: Measurement, sweep: Sequence[tuple[Measurement, Ledger]]) -> float | None:
    """For a run of `Several`, if its model's `sweep` tried each single change on those examples."""
    alone = dict(m.definition.perturbation)
    amount = alone.pop("several", None)
    for single, ledger in sweep if amount else ():
        own = single.definition
        if own.draws and own.perturbation == alone and single.indices == m.indices:
            return max(1 - _unchanged(single, ledger, **amount), 0.0)
    return None


def _unchanged(single: Measurement, ledger: Ledger, rate: float = 0, count: int = 0) -> float:
    """The mean chance that a draw holds none of the f units, of n, that flip alone:

        (1 - r)^f  at rate r,      C(n - f, k) / C(n, k)  at count k.

    f is counted in each repeat of each example. Where the flips don't give that, it is their mean.
    """
    examples, site = np.array(single.indices), ledger.setup.experiment.site
    units = np.zeros((len(examples), 1))
    for start in range(0, len(examples), _EXAMPLES_AT_ONCE):
        for block in site.blocks(examples[start : start + _EXAMPLES_AT_ONCE]):
            units[np.searchsorted(examples, block.indices), 0] = block.counted.sum(axis=1)
    flipping = np.clip(single.per_example or [], 0, 1)[:, None] * units
    if single.flip_summary and single.profile:
        flipping = np.zeros((len(examples), single.definition.draws or 1))
        for table in single._tables()[0][1]:
            owners = np.searchsorted(examples, table["example"].to_numpy())
            np.add.at(flipping, (owners, table["repeat"].to_numpy()), 1)
    if not count:
        return float(np.mean((1 - rate) ** flipping))
    taken, spare = np.minimum(count, units), units - flipping
    ways = special.gammaln(spare + 1) - special.gammaln((spare - taken + 1).clip(0))
    every = special.gammaln(units + 1) - special.gammaln(units - taken + 1)
    return float(np.exp(ways - every).mean())
