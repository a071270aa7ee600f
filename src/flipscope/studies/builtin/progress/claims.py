"""What is claimed, fixed before the full run.

A predictor is its level at the early step. A run that never jumps ranks last, tied with its like.
A run that jumps by the early step can't be predicted, and is left out.
The early step is a little over half the earliest jump among the pilots' seeds.
"""

from dataclasses import replace

from ..shared.claims import Claim

SOONER = {"addition": -1, "images": 1, "text": 1}
"""Whether a sooner jump is predicted by higher (1) or by lower (-1) sensitivity. Vasudeva et al.
see it fall before grokking, but a model that learns to use its context comes to depend on it."""

RIVALS = {
    "train_loss": "training loss",
    "test_loss": "held-out loss",
    "margin": "margin",
    "weight_norm": "weight norm",
}
"""Each gets whichever direction suits it."""

_OPEN = "Vasudeva et al. make no such claim: they leave real plateaus as an open question."

GROKKING = Claim(
    key="grokking",
    claim="Runs that are less sensitive early on grok sooner",
    paper="Vasudeva et al. call sensitivity a progress measure, because it falls before grokking. "
    "They don't test whether it predicts when.",
    quantity="the rank correlation between low early sensitivity and an early jump",
    scale="correlation",
    smallest=0.3,
    units="runs",
)
GROKKING_BETTER = Claim(
    key="grokking-better",
    claim="Early sensitivity predicts grokking better than loss, margin and weight norm do",
    paper="Vasudeva et al. say that the weight norm, unlike sensitivity, shows no progress.",
    quantity="sensitivity's rank correlation minus that of its best rival",
    smallest=0.4,
    spread=1.3,  # That of a difference between two independent correlations near 0.3.
    units="runs",
)
PLATEAU = Claim(
    key="plateau",
    claim="On real images and text, runs that are more sensitive early on leave the plateau sooner",
    paper=_OPEN,
    quantity="the two tasks' pooled rank correlation between high early sensitivity and an early "
    "jump",
    scale="correlation",
    smallest=0.3,
    units="runs",
    controls=3,  # The second task's own correlation costs three more degrees of freedom.
)
PLATEAU_BETTER = replace(
    GROKKING_BETTER,
    key="plateau-better",
    claim="On real images and text, early sensitivity predicts the jump better than loss, margin "
    "and weight norm do",
    paper=_OPEN,
    quantity="the two tasks' mean of sensitivity's rank correlation minus that of its best rival",
)
_TASKS = {"images": "in-context classification of images", "text": "in-context copying of text"}
EACH_PLATEAU = {
    task: replace(
        PLATEAU,
        key=f"plateau-{task}",
        claim=f"In {words}, runs that are more sensitive early on jump sooner",
        quantity="the rank correlation between high early sensitivity and an early jump",
        smallest=0.4,
        controls=0,
    )
    for task, words in _TASKS.items()
}
SPECIFIC = {
    task: Claim(
        key=f"control-{task}",
        claim=f"In {words}, early sensitivity rises more than in a one-layer control",
        paper=_OPEN,
        quantity="the ratio of sensitivity's growth to the control's",
        scale="ratio",
        null=1,
        smallest=1.25,
        spread=spread,
        units="pairs of runs",
    )
    for (task, words), spread in zip(_TASKS.items(), (0.26, 0.17), strict=True)
}
