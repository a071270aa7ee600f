"""An assessed model as one row of numbers, and the words for how it was assessed."""

from typing import Any

import numpy as np

from flipscope.studies.spec import Outcome

from .assessing import FAMILIES, Assessment
from .estimates import rounded
from .ratios import log_sensitivity

Row = dict[str, Any]
"""One trained model. Accuracies are in percent."""

ACCURACIES = ("clean", "corrupted", "other", *FAMILIES)


def row_of(assessed: Outcome) -> Row:
    found, run = assessed.values, assessed.needs["run"]
    how = run["how"]

    def accuracy(families: list[str]) -> float:
        counts = [found["corrupted"][name] for name in families if name in found["corrupted"]]
        return 100 * sum(c[0] for c in counts) / sum(c[1] for c in counts) if counts else np.nan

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
        "other": accuracy([name for name in FAMILIES if name != "noise"]),
        **{name: accuracy([name]) for name in FAMILIES},
        **{name: float(np.exp(log_sensitivity(found[name]))) for name in ("sensitivity", "swap")},
        "shpred": float(np.mean(found["shpred"])),
        **{name: found[name] for name in plain},
    }


def stored(rows: list[Row]) -> list[Row]:
    return [{k: rounded(v) if isinstance(v, float) else v for k, v in r.items()} for r in rows]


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
