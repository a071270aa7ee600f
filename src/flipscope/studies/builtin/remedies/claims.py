"""What the study tests. None of these is a claim of the two papers.

A spread of steps is √2 times that of the baseline's pilot seeds, as if pairing gained nothing.
"""

from functools import partial

from ..shared.claims import Claim

_KNOWN = "Neither paper claims it; earlier work offers it as a way round the bias"
_PARITY_SPREAD, _FIRST_SPREAD = 0.79, 0.46

_sooner = partial(
    Claim,
    paper=_KNOWN,
    quantity="the control's training cost ÷ the remedy's",
    scale="ratio",
    null=1,
    smallest=1.5,
    spread=_PARITY_SPREAD,
)

SMALLER = _sooner(key="smaller-scale", claim="Smaller initial weights learn a parity sooner")
LARGER = _sooner(key="larger-scale", claim="Larger initial weights learn a parity sooner")
EPS = _sooner(
    key="eps-zero",
    claim="Layer norms with ε = 0 learn a parity sooner",
    paper="Neither paper claims it; in Chiang and Cholak, it lets a hand-set model keep its margin",
)
CURRICULUM = _sooner(
    key="curriculum", claim="Starting on strings with few ones learns a parity sooner"
)
SCRATCHPAD = _sooner(
    key="scratchpad",
    claim="A scratchpad of prefix parities learns PARITY sooner",
    spread=0.46,  # It had no pilot. Its control was expected to fail, and so to add no spread.
)
LOG_LENGTH = _sooner(
    key="log-length", claim="Attention scaled by log n learns FIRST sooner", spread=_FIRST_SPREAD
)

LONGER = Claim(
    key="longer-strings",
    claim="Attention scaled by log n carries FIRST to longer strings than it was trained on",
    paper="Neither paper claims it; Chiang and Cholak do",
    quantity="the gain in accuracy at the longest length, where both arms learnt",
    smallest=0.15,
    spread=0.17,
)
