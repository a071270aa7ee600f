"""The findings, tables and figure."""

from collections.abc import Mapping

import numpy as np

from flipscope.studies.spec import Outcomes, Panel, Summary, Table

from ..shared.builders import joined, panel, series, table
from ..shared.colours import COLOUR
from ..shared.estimates import Estimate
from . import claims
from .analysis import Rates
from .config import Change, Config, Model

_CNN_STYLES = ("line", "dashed", "dotted")


def summarise(config: Config, outcomes: Outcomes) -> Summary:
    rates = Rates.of(config, outcomes)
    faint, usual, loud, swap, off_grid, _ = config.changes
    vit, cnns = _short(config.transformer), " and ".join(map(_short, config.cnns))
    lead, swapped = rates.lead(usual), rates.lead(swap)
    scale, grid = rates.lead(loud, over=faint), rates.lead(usual, over=off_grid)
    found = {claims.PAPER: lead, claims.SWAPS: swapped, claims.SCALE: scale, claims.GRID: grid}
    growth = {
        _short(model): rates.product({(model.name, loud): 1, (model.name, usual): -1})
        for model in config.models
    }
    own_leads = {
        _short(cnn): rates.product({(cnn.name, usual): 1, (config.transformer.name, usual): -1})
        for cnn in config.cnns
    }
    accuracy = {
        _short(model): f"{np.mean([o.values['accuracy'] for o in outcomes.of(model=model)]):.0%}"
        for model in config.models
    }
    return Summary(
        headline=f"On {rates.photos:,} photographs, the CNNs ({cnns}) are {lead} times as "
        f"sensitive as {vit} under the paper's noise, and {swapped} times under swaps.",
        showed=(
            "Call that ratio the ViT's lead. It is a mean over the CNNs, and under the paper's "
            f"noise it is {_each(own_leads)}.\n\n"
            f"The lead is {rates.lead(faint)} at {faint} and "
            f"{rates.lead(loud)} at {loud}. A model whose sensitivity no longer grows with σ has "
            f"saturated: from {usual} to {loud}, sensitivity is multiplied by {_each(growth)}.\n\n"
            "A patch on the ViT's grid is one of its tokens, and a patch off the grid covers a "
            "quarter each of four. The CNNs have no such grid, so they are the control. Off the "
            f"grid, the lead under the paper's noise is {rates.lead(off_grid)}.\n\n"
            f"The models' accuracies on these photographs are {_each(accuracy)}. A less accurate "
            "model is usually less sure of its answers, which alone makes it more sensitive."
        ),
        setting=(
            f"The models are {', '.join(model.name for model in config.models)}. All see one "
            f"central crop of each photograph, with one {config.patch}-pixel patch changed. Noise "
            "is Gaussian and unclipped, on pixels that run from −1 to 1. A swap takes the same "
            "patch from another photograph. Each model's draws are sampled adaptively, with all "
            "the changes in one run, so that they share the clean passes.\n\n"
            "A lead is the geometric mean of the CNNs' sensitivities, divided by the ViT's. "
            "Intervals treat the photographs as a sample, paired across models and changes, by "
            "the delta method on the logarithm. They include the noise of the draws."
        ),
        differences=(
            "The paper compares ConvNeXt with ViT-L/16, on far more of ImageNet. These are a few "
            "models, trained on different data by different recipes, and not a sample of their "
            "kinds. They may have been trained on these photographs. Nearly all flips come from "
            "the few photographs on which a model is unsure, so 80% power for a lead of "
            f"{claims.PAPER.smallest:g} was expected to need {claims.PAPER.needed():,} of them. "
            "Only a sample of the draws is made, which lowers the power further. An estimate that "
            "rests on few flips, as the last table shows, has only a rough interval."
        ),
        findings=[claim.finding(estimate, rates.photos) for claim, estimate in found.items()],
        tables=[_sensitivities(config, rates), _work(config, outcomes)],
        panels=[_curves(config, rates), _leads(config, rates)],
        caption="Bars are 95% intervals for other photographs like these.",
        values={f"{name}, {change}": own.mean() for (name, change), own in rates.by_photo.items()}
        | {"leads": own_leads | {"off the grid": rates.lead(off_grid)}},
    )


def _short(model: Model) -> str:
    return model.name.rpartition("/")[2]


def _each(by_model: Mapping[str, object]) -> str:
    return joined(f"{value} for {name}" for name, value in by_model.items())


def _sensitivities(config: Config, rates: Rates) -> Table:
    rows = (
        {"Change": change}
        | {_short(model): rates.sensitivity(model.name, change) for model in config.models}
        | {"The ViT's lead": rates.lead(change)}
        for change in config.changes
    )
    return table("Sensitivity", rows)


def _work(config: Config, outcomes: Outcomes) -> Table:
    def row(model: Model) -> dict[str, object]:
        passes, drafts, flips = (
            np.sum([share.values[name] for share in outcomes.of(model=model)], axis=0)
            for name in ("passes", "drafts", "flips")
        )
        return {
            "Model": _short(model),
            "Passes": f"{passes:,}",
            "Drafts": f"{drafts:,}",
            "Flips seen under each change, in the order above": ", ".join(map(str, flips)),
        }

    return table("What the estimates rest on", map(row, config.models))


def _curves(config: Config, rates: Rates) -> Panel:
    noises = [change for change in config.changes if change.sigma and change.on_grid]

    def curve(model: Model) -> list[Estimate]:
        return [rates.sensitivity(model.name, change) for change in noises]

    sigmas, vit = [round(change.sigma or 0, 2) for change in noises], config.transformer
    lines = [series(_short(vit), sigmas, curve(vit), colour=COLOUR["transformer"])]
    lines += [
        series(_short(cnn), sigmas, curve(cnn), _CNN_STYLES[at % len(_CNN_STYLES)], COLOUR["cnn"])
        for at, cnn in enumerate(config.cnns)
    ]
    return panel("Noise in one of the ViT's patches", "σ", "sensitivity", lines, log="xy")


def _leads(config: Config, rates: Rates) -> Panel:
    def name(change: Change) -> str:
        return str(change).replace(", off the", "\noff").replace(" = ", "=")

    leads = map(rates.lead, config.changes)
    points = series("", map(name, config.changes), leads, "points", COLOUR["random"])
    guides = [{"y": 1, "label": "no lead"}]
    return panel("The ViT's lead", "", "CNNs ÷ ViT", [points], log="y", guides=guides)
