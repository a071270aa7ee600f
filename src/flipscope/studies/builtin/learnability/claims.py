"""What the study tests."""

from dataclasses import replace

from ..shared.claims import Claim

MODERATE_BITS = 16
"""FIRST's claim is tested at the longest length, if that is at least this."""

PARITY = Claim(
    key="parity",
    claim="Training takes longer to find PARITY than MAJORITY",
    paper="Köver et al.: PARITY has measure zero, and MAJORITY escapes that theorem",
    quantity="the ratio of their steps (a run that doesn't learn counts at its budget)",
    scale="ratio",
    null=1,
    smallest=2,
    spread=0.65,
)

SPARSE_PARITY = replace(
    PARITY,
    key="sparse-parity",
    claim="Training takes longer to find the parity of three bits than their majority",
    paper="Köver et al.: sparse parity has measure zero too",
)

PAIRS = {("parity", "majority"): PARITY, ("sparse-parity", "sparse-majority"): SPARSE_PARITY}

FIRST = Claim(
    key="first",
    claim="FIRST is learnt at moderate lengths, though it too has measure zero",
    paper="Köver et al.: it is, since the theorem is asymptotic",
    quantity="the share of seeds that learn it at the longest length",
    null=0.5,
    smallest=0.8,
    spread=0.3,  # Every pilot seed learnt it. This allows for one in ten that doesn't.
)

BIAS = Claim(
    key="bias-persists",
    claim="Where training fails, it ends on a function of low sensitivity",
    paper="Köver et al.: the bias to low sensitivity persists after training",
    # Any wrong model is less sensitive than PARITY, so there the mark is a random function's 1/2.
    quantity="its sensitivity ÷ the target's, or ÷ a random function's if that is less",
    null=1,
    smallest=0.75,
    spread=0.2,
)

CLAIMS = (*PAIRS.values(), FIRST, BIAS)
