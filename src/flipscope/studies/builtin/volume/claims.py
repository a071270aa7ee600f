"""The claims and their rules.

A rate is the change in log₁₀ volume for each added bit, from a function's shortest converged length
to its longest. MAJORITY and FIRST are compared over the lengths at which both converged. The unit
is one run of the sampler, and each spread is the pilots' for one run's rate.
"""

from dataclasses import replace

from ..shared.claims import Claim

PARITY_FALLS = Claim(
    key="volume",
    claim="PARITY's volume vanishes as strings get longer",
    paper="Köver et al.: a family without zero-sensitivity strings, such as PARITY, has measure "
    "zero in the limit. They give no rate",
    quantity="PARITY's change in log₁₀ volume for each added bit",
    smallest=-0.3,  # It halves with each bit.
    spread=0.18,
    units="runs of the sampler",
)
FIRST_FALLS = replace(
    PARITY_FALLS,
    key="first-volume",
    claim="FIRST's volume vanishes too, though its sensitivity is only 1",
    paper="Köver et al.: FIRST has no zero-sensitivity strings, and so measure zero in the limit",
    quantity="FIRST's change in log₁₀ volume for each added bit",
    smallest=-0.15,  # It halves with every two bits.
    spread=0.09,
)
MAJORITY_GAINS = replace(
    PARITY_FALLS,
    key="majority-first",
    claim="MAJORITY's volume falls more slowly than FIRST's",
    paper="Köver et al.: MAJORITY escapes the theorem that rules out FIRST, and is conjectured to "
    "keep a positive volume",
    quantity="the change in log₁₀ (MAJORITY's volume ÷ FIRST's) for each added bit",
    smallest=0.15,
    spread=0.1,
)
CLAIMS = (PARITY_FALLS, FIRST_FALLS, MAJORITY_GAINS)
