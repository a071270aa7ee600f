"""What the study tests. A unit is one draw of a model under each scheme."""

from dataclasses import replace

from ..shared.claims import Claim

ZERO_SENSITIVITY = Claim(
    key="zero-sensitivity",
    claim="Random transformers have strings that no single flip changes, even when balanced",
    paper="Köver et al.: almost all have polynomially many, once strings are long enough",
    quantity="their share of such strings, less a random function's",
    smallest=0.05,
    spread=0.04,
    units="models a scheme",
)

AGAINST_LSTMS = replace(
    ZERO_SENSITIVITY,
    key="against-lstms",
    claim="They have more such strings than random LSTMs, at equal balance",
    paper="Neither paper claims it; Bhattamishra et al. find transformers far less sensitive, "
    "without matching balance",
    quantity="the transformers' share of such strings, less the LSTMs'",
)

AGAINST_MLPS = replace(
    ZERO_SENSITIVITY,
    key="against-mlps",
    claim="They have more such strings than random MLPs, at equal balance",
    paper="Neither paper claims it",
    quantity="the transformers' share of such strings, less the MLPs'",
    spread=0.046,
)

RIVALS = {"lstm": AGAINST_LSTMS, "mlp": AGAINST_MLPS}

ONE_OVER_N = Claim(
    key="one-over-n",
    claim="With Xavier weights and ε > 0, the largest effect of one bit already falls about as 1/N",
    paper="Köver et al.: it is O(1/N), with a constant that grows with the weights",
    quantity="the log-log slope of that effect over the three longest lengths",
    null=-1,
    smallest=-0.8,
    bound=True,
    spread=0.3,
    units="models a scheme",
)
