"""The claims, by the measure that each correlates with sensitivity."""

from typing import Any

from ..shared.claims import Claim

_HELD = "with clean accuracy, mean margin and architecture held fixed,"
# The controls are accuracy, margin, and an indicator for three of the four architectures.
_PARTIAL: dict[str, Any] = {"scale": "correlation", "units": "models", "controls": 5}

CLAIMS = {
    "corrupted": Claim(
        key="robustness",
        claim="Less sensitive models are more accurate on corrupted images",
        paper="Vasudeva et al.: lower sensitivity goes with better accuracy on CIFAR-10-C",
        quantity=f"the rank correlation of sensitivity with corruption accuracy, {_HELD}",
        smallest=-0.4,
        **_PARTIAL,
    ),
    "shpred": Claim(
        key="flatness",
        claim="Less sensitive models lie in flatter minima",
        paper="Vasudeva et al.: lower sensitivity goes with lower ShPred and ShOp",
        quantity=f"the rank correlation of sensitivity with ShPred, {_HELD}",
        smallest=0.4,
        **_PARTIAL,
    ),
}
