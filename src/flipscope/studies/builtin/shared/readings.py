"""An assessed model as one row of numbers, and the words for how it was assessed."""

from typing import Any

import numpy as np

from flipscope.studies.spec import Outcome, Outcomes

from .assessing import FAMILIES, Assessment, assess
from .estimates import across, proportion, rounded
from .ratios import log_sensitivity

Row = dict[str, Any]
"""One trained model. Accuracies are in percent."""

ACCURACIES = ("clean", "corrupted", "other", *FAMILIES)


def assessed_rows(outcomes: Outcomes) -> list[Row]:
    return [_row(assessed) for assessed in outcomes.of(assess)]


def _row(assessed: Outcome) -> Row:
    found, run = assessed.values, assessed.needs["run"]
    how = run["how"]

    def accuracy(families: list[str]) -> float:
        counts = [found["corrupted"][name] for name in families if name in found["corrupted"]]
        return 100 * sum(c[0] for c in counts) / sum(c[1] for c in counts) if counts else np.nan

    overall = proportion(*map(sum, zip(*found["corrupted"].values(), strict=True)))
    plain = ("margin", "low_margin", "logit_size", "shop", "weight_norm")
    return {
        "model": how.network.name,
        "width": how.network.width,
        **how.model_dump(exclude={"network", "penalty_sigma"}),
        **run.labels,
        "parameters": run.values["parameters"],
        "learnt": found["clean"] > found["commonest_label"],
        "clean": 100 * found["clean"],
        "corrupted": accuracy([*FAMILIES]),
        "corrupted_interval": overall.map(lambda share: 100 * share).interval,
        "other": accuracy([name for name in FAMILIES if name != "noise"]),
        **{name: accuracy([name]) for name in FAMILIES},
        **{name: float(np.exp(log_sensitivity(found[name]))) for name in ("sensitivity", "swap")},
        "shpred": float(np.mean(found["shpred"])),
        "shpred_interval": across(found["shpred"]).cut(0).interval,
        **{name: found[name] for name in plain},
    }


def stored(rows: list[Row]) -> list[Row]:
    return [
        {
            k: rounded(v) if isinstance(v, float) else v
            for k, v in row.items()
            if "interval" not in k
        }
        for row in rows
    ]


def left_out(count: int, units: str) -> str:
    cause = "a model failed, or didn't beat the commonest answer"
    return f"\n\nOf the {units}, we left out {count}, where {cause}." if count else ""


def how_assessed(assessment: Assessment, patch: int) -> str:
    corruptions = "15 generated corruptions"
    if assessment.corruptions == "cifar10c":
        corruptions = "the corruptions of CIFAR-10-C"
    return (
        f"Sensitivity is to noise of variance {assessment.sigma**2:.2g} in one {patch}-pixel "
        f"patch, on {assessment.examples:,} training images; a swap takes that patch from another "
        f"image. Corruption accuracy is over {corruptions} at five severities, with up to "
        f"{assessment.corrupted_images:,} held-out images for each. ShPred is the chance that "
        f"noise of σ = {assessment.sharpness_sigma:g} on the weights changes a prediction, over "
        f"{2 * assessment.sharpness_samples} draws; lower is flatter."
    )
