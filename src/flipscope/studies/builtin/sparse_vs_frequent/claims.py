"""What the study tests. The verdicts rest on the first optimiser; any others are a check on it."""

from ..shared.claims import Claim

_QUANTITY = "the share of shifted inputs on which the model sides with the less sensitive rule"

SIMPLICITY = Claim(
    key="simplicity",
    claim="Given two rules that both fit, attention learns the less sensitive one",
    paper="Vasudeva et al.: it learns whichever rule is less sensitive",
    quantity=_QUANTITY,
    # Each seed has one task of each kind, so a model that always took the same rule would get 1/2.
    null=0.5,
    smallest=0.7,
    spread=0.25,
)

PUBLISHED_TASKS = Claim(
    key="published-tasks",
    claim="It does so on the paper's own two tasks",
    paper="Vasudeva et al.: the sparse rule on one, and the frequent rule on the other",
    quantity=_QUANTITY,
    null=0.5,
    smallest=0.7,
    spread=0.15,  # The pilots' seeds all agreed. This allows for one in ten that doesn't.
)
