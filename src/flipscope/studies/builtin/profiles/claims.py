"""The claims and their rules. Every correlation is of ranks, within the matched sets.

A volume that didn't converge is never dropped, since the smallest are the likeliest not to. It is
put at each end of its interval in turn, and the correlation's interval covers both results.
"""

from dataclasses import replace

from ..shared.claims import Claim

_SETS = 29  # At 4 bits. Holding them fixed takes one control for each but the first.

K0_VOLUME = Claim(
    key="k0-volume",
    claim="At equal average sensitivity, more zero-sensitivity strings mean more volume",
    paper="Köver et al.: the whole sensitivity profile matters, not only its average. They prove a "
    "limit for long strings, and measure no volumes",
    quantity="the rank correlation of K_0 with volume within sets",
    scale="correlation",
    smallest=0.4,
    units="functions",
    controls=_SETS - 1,
)
K0_LEARNING = replace(
    K0_VOLUME,
    key="k0-learning",
    claim="At equal average sensitivity, more zero-sensitivity strings mean faster learning",
    paper="Köver et al.: functions with too few zero-sensitivity strings are hard to learn. They "
    "make no comparison at equal average sensitivity",
    quantity="the rank correlation of K_0 with training steps within sets",
    smallest=-0.4,
)
VOLUME_LEARNING = replace(
    K0_LEARNING,
    key="volume-learning",
    claim="Functions of smaller volume take longer to learn, beyond what sensitivity predicts",
    paper="Köver et al.: sensitive functions aren't learnt because they fill so little of "
    "parameter space",
    quantity="the rank correlation of volume with training steps within sets at equal K_0",
    controls=_SETS,
)
CLAIMS = (K0_VOLUME, K0_LEARNING, VOLUME_LEARNING)
