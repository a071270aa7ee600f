"""The claims. Each is judged by one number a seed: the mean change over the architectures.

The spreads are rounded up from pilots on two other seeds, which had no arm with augmentation.
"""

from typing import Any, NamedTuple

from ..shared.claims import Claim
from .trials import AUGMENTATION, CONTROL, NONE, REGULARISER


class Contrast(NamedTuple):
    """`measure` in one arm, against the same seed's in another."""

    measure: str
    arm: str = REGULARISER
    against: str = NONE


_ROBUSTNESS: dict[str, Any] = {
    "paper": "Vasudeva et al.: it does on CIFAR-10-C, most on noise and blur",
    "quantity": "the change in corruption accuracy, in percentage points,",
    "smallest": 1.0,
    "spread": 0.7,
}
_A_TENTH_LOWER: dict[str, Any] = {"scale": "ratio", "null": 1.0, "smallest": 0.9, "spread": 0.08}

CLAIMS = {
    Contrast("corrupted"): Claim(
        key="regulariser",
        claim="The regulariser improves accuracy on corrupted images",
        **_ROBUSTNESS,
    ),
    Contrast("sensitivity"): Claim(
        key="regulariser-sensitivity",
        claim="The regulariser lowers sensitivity",
        paper="Vasudeva et al.: it does",
        quantity="sensitivity with the regulariser ÷ without",
        **_A_TENTH_LOWER,
    ),
    Contrast("swap"): Claim(
        key="regulariser-swaps",
        claim="The regulariser lowers sensitivity to swapped patches, which it wasn't trained on",
        paper="Vasudeva et al. make no such claim",
        quantity="sensitivity to swaps with the regulariser ÷ without",
        **_A_TENTH_LOWER,
    ),
    Contrast("shpred"): Claim(
        key="regulariser-flatness",
        claim="The regulariser finds flatter minima",
        paper="Vasudeva et al.: ShPred and ShOp both fall",
        quantity="ShPred with the regulariser ÷ without",
        **_A_TENTH_LOWER,
    ),
    Contrast("clean"): Claim(
        key="cost",
        claim="The regulariser costs less than one point of clean accuracy",
        paper="Vasudeva et al. leave its cost open",
        quantity="the change in clean accuracy, in percentage points,",
        smallest=-1.0,
        bound=True,
        spread=0.4,
    ),
    Contrast("sensitivity", against=CONTROL): Claim(
        key="control",
        claim="The regulariser lowers sensitivity by more than shrinking the logits does",
        paper="Vasudeva et al. make no such claim",
        quantity="sensitivity with the regulariser ÷ with the control",
        **_A_TENTH_LOWER,
    ),
    Contrast("corrupted", AUGMENTATION): Claim(
        key="augmentation",
        claim="Augmentation with noise improves accuracy on corrupted images",
        **_ROBUSTNESS,
    ),
}
