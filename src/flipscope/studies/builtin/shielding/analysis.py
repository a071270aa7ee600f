"""How much further the logits move when a part of the model can't respond."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from flipscope.studies.spec import Guide, Outcomes, Panel

from ..shared.claims import Claim
from ..shared.estimates import Estimate, Estimates, geometric, rounded
from ..shared.figures import panel, series
from ..shared.summary import Values
from .trials import HELD, Config, hold

_ATTENTION = Claim(
    key="attention",
    claim="Attention's response to the noisy patch shields the model",
    paper="Gu, Tresp and Qin (arXiv 2111.10659) credit attention with ignoring corrupted patches",
    quantity="The change with attention held ÷ with nothing held",
    scale="ratio",
    null=1,
    smallest=1.5,
    spread=1.5,
    units="photographs",
)
CLAIMS = [
    _ATTENTION,
    replace(
        _ATTENTION,
        key="averted",
        claim="Attention turns away from the noisy patch",
        quantity="Its weight on the clean patch ÷ on the noisy one",
    ),
    replace(
        _ATTENTION,
        key="norms",
        claim="The norms' rescaling shields the model",
        paper="Neither paper claims it",
        quantity="The change with their scales held ÷ with nothing held",
    ),
    replace(
        _ATTENTION,
        key="norms-alone",
        claim="It does so when attention can't respond",
        paper="Neither paper claims it",
        quantity="The change with both held ÷ with attention held",
    ),
]
CAPTION = "Points are geometric means, with intervals for other photographs like these."


def tabulate(config: Config, outcomes: Outcomes) -> Values:
    """Each measure, as [photograph, σ, part held]."""
    rows = [row for share in outcomes.of(hold) for row in share.values["photographs"]]
    return {name: rounded([row[name] for row in rows]) for name in rows[0]}


def estimates(config: Config, values: Values) -> Estimates:
    free, attention, norms, both = changes = np.log(values["change"]).transpose(2, 0, 1)
    logs = {
        "attention": attention - free,
        "averted": -np.log(values["attention"])[:, :, 0],
        "norms": norms - free,
        "norms-alone": both - attention,
    }
    found = {key: geometric(own.mean(axis=1)) for key, own in logs.items()}
    flips = np.sum(values["flipped"], axis=0)
    for at, sigma in enumerate(config.sigmas):
        found |= {f"{key}: σ = {sigma:.3g}": geometric(own[:, at]) for key, own in logs.items()}
        for held, own, count in zip(HELD, changes, flips[at], strict=True):
            found[f"σ = {sigma:.3g}, {held} held, change"] = geometric(own[:, at])
            found[f"σ = {sigma:.3g}, {held} held, flips"] = Estimate(count)
    return found


def panels(config: Config, values: Values) -> Iterator[Panel]:
    def curve(measure: str, part: int) -> dict[float, Estimate]:
        logs = np.log(values[measure])[:, :, part].T
        return {round(x, 2): geometric(own) for x, own in zip(config.sigmas, logs, strict=True)}

    lines = [series(f"{held} held", curve("change", part)) for part, held in enumerate(HELD)]
    yield panel("The logits' change", "σ", "root mean square", lines, "xy")
    lines = [series("", curve("attention", 0))]
    yield panel("Attention on the patch", "σ", "noisy ÷ clean", lines, "xy", guides=[Guide(y=1)])
