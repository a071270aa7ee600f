"""The findings, tables and figure."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from flipscope.report import number
from flipscope.studies.spec import Finding, Guide, Outcomes, Panel, Summary

from ..shared.builders import panel, series, table
from ..shared.estimates import grouped
from ..shared.readings import Row, assessed_rows, how_assessed, left_out, stored
from .analysis import HELD, correlation
from .claims import CLAIMS
from .config import Config

_MEASURES = {
    "corrupted": "Corruption accuracy",
    "noise": "Accuracy on noise",
    "other": "Accuracy on the other corruptions",
    "shpred": "ShPred",
}
_INTERVENTIONS = (*HELD, "augmentation", "weight")
_NEAR_TIES = (*HELD, "low_margin", "weight_norm")
_LEARNING_RATE = (*HELD, "learning_rate")
_HELD = {
    "nothing": (),
    "accuracy and margin": ("clean", "margin"),
    "architecture": ("model",),
    "all three": HELD,
    "all three, augmentation and λ": _INTERVENTIONS,
    "all three, the margin's 10th percentile and the weights' norm": _NEAR_TIES,
    "all three and the learning rate": _LEARNING_RATE,
}
_SETTINGS = {
    "width": "width",
    "steps": "steps",
    "batch_size": "batch size",
    "learning_rate": "learning rate",
    "weight_decay": "weight decay",
    "dropout": "dropout",
    "augmentation": "augmentation's σ",
    "weight": "the regulariser's λ",
}
_KINDS = {"corrupted": "all corruptions", "noise": "noise", "other": "the others"}
_OTHER_COLOURS = (6, 7, 5)
ByModel = Mapping[str, Sequence[Row]]


def summarise(config: Config, outcomes: Outcomes) -> Summary:
    every = assessed_rows(outcomes)
    rows = [row for row in every if row["learnt"]]
    if not rows:
        return Summary(
            headline="No model beats the commonest answer, so there is nothing to correlate. Train "
            "on more images, or change the learning rates.",
            values={"models": stored(every)},
        )
    models = grouped(rows, lambda row: row["model"])
    findings = [
        claim.finding(correlation(rows, measure), len(rows), _measured(rows, measure))
        for measure, claim in CLAIMS.items()
    ]
    return Summary(
        headline=_headline(rows, findings),
        showed=_showed(rows, models) + left_out(len(every) - len(rows), "models"),
        setting=_setting(config, rows),
        differences=_differences(config),
        findings=findings,
        tables=[
            table(
                "Rank correlations with sensitivity, over all the models",
                ({"Held fixed": name} | _cells(rows, held) for name, held in _HELD.items()),
            ),
            table("The same within each architecture", _within(models)),
            table(
                "Rank correlations with sensitivity to swaps, over all the models",
                (
                    {"Held fixed": name} | _cells(rows, held, of="swap")
                    for name, held in list(_HELD.items())[:4]
                ),
            ),
            table("Each setting's rank correlations, at a fixed architecture", _settings(rows)),
            table("The models: medians and ranges, with accuracies in percent", _ranges(models)),
        ],
        panels=[
            _scatter(config, models, "corrupted", "corruption accuracy (%)"),
            _scatter(config, models, "shpred", "ShPred"),
            _correlations(rows, "Corruption accuracy", _KINDS),
            _correlations(rows, "ShPred", {"shpred": ""}),
        ],
        caption="Above, each point is one model. Below are the rank correlations with sensitivity, "
        "as more is held fixed. Bars are 95% intervals.",
        values={"models": stored(every)},
    )


def _measured(rows: Sequence[Row], measure: str) -> str:
    name = {"corrupted": "corruption accuracy", "shpred": "ShPred"}[measure]
    return (
        f"At equal accuracy, margin and architecture, the rank correlation of sensitivity with "
        f"{name} is {correlation(rows, measure)}."
    )


def _headline(rows: Sequence[Row], findings: Sequence[Finding]) -> str:
    words = {
        "reproduced": "goes with {}",
        "contradicted": "is no useful sign of {}",
        "undecided": "may or may not go with {}",
    }
    robust, flat = (
        words[finding.verdict].format(what)
        for finding, what in zip(findings, ("robustness", "flatter minima"), strict=True)
    )
    return (
        f"Across {len(rows)} models, at equal accuracy, margin and architecture, lower sensitivity "
        f"{robust}: its rank correlation with corruption accuracy is "
        f"{correlation(rows, 'corrupted')}. It {flat}: with sharpness (ShPred) it is "
        f"{correlation(rows, 'shpred')}."
    )


def _showed(rows: Sequence[Row], models: ByModel) -> str:
    def within(measure: str, side: int) -> str:
        found = [correlation(own, measure) for own in models.values()]
        return f"{sum(side * each.value > 0 for each in found)} of {len(found)}"

    return (
        "The paper's claims call for a negative correlation with corruption accuracy, and a "
        "positive one with ShPred. With nothing held fixed, those are "
        f"{correlation(rows, 'corrupted', ())} and {correlation(rows, 'shpred', ())}. The figures "
        "below hold accuracy, margin and architecture fixed. Taking one architecture at a time, "
        f"the first has the claimed sign in {within('corrupted', -1)} and the second in "
        f"{within('shpred', 1)}.\n\n"
        "Noise corruptions resemble the noise that measures sensitivity, so we took them apart. "
        f"The correlation is {correlation(rows, 'noise')} with accuracy on noise, and "
        f"{correlation(rows, 'other')} on blur, weather and digital corruptions. With sensitivity "
        "measured by swapping patches instead, it is "
        f"{correlation(rows, 'corrupted', of='swap')} over all corruptions, and "
        f"{correlation(rows, 'shpred', of='swap')} with ShPred.\n\n"
        "Training with noise could move both measures at once. Holding augmentation and the "
        f"regulariser fixed as well leaves {correlation(rows, 'corrupted', _INTERVENTIONS)} with "
        f"corruption accuracy, and {correlation(rows, 'shpred', _INTERVENTIONS)} with ShPred. "
        "Near ties raise both sensitivity and ShPred, and ShPred depends on "
        "the scale of the weights. Holding the margin's 10th percentile and the weights' norm "
        f"fixed as well leaves {correlation(rows, 'shpred', _NEAR_TIES)} with ShPred, and "
        f"holding the learning rate fixed leaves {correlation(rows, 'shpred', _LEARNING_RATE)}."
    )


def _setting(config: Config, rows: Sequence[Row]) -> str:
    ranges, clean = config.ranges, [row["clean"] for row in rows]

    def span(ends: tuple[float, float]) -> str:
        return f"{ends[0]:,.10g} to {ends[1]:,.10g}"

    return (
        f"We train {config.models} models on {config.data.title}, taking the architectures in turn "
        f"({', '.join(network.name for network in config.networks)}). Each draws its width, "
        f"learning rate ({span(ranges.learning_rate)}), weight decay "
        f"({span(ranges.weight_decay)}), batch size ({span(ranges.batch_size)}) and number of "
        f"images seen ({span(ranges.images)}). With a chance of {ranges.chance:.0%} each, it also "
        f"gets dropout ({span(ranges.dropout)}), noise on every pixel (σ = "
        f"{span(ranges.augmentation)}) and the paper's regulariser (λ = {span(ranges.weight)}). "
        f"Held-out accuracy runs from {min(clean):.1f}% to {max(clean):.1f}%. The margin is the "
        "mean gap between the two largest logits on held-out images.\n\n"
        f"{how_assessed(config.assessment, config.data.patch)} Sensitivity and ShPred use "
        "separate samples of images."
    )


def _differences(config: Config) -> str:
    generated = (
        " Our corruptions are generated, so the accuracies can't be compared with the paper's."
    )
    return (
        "The paper compares a few models on CIFAR-10, and tests on CIFAR-10-C. The randomised "
        "settings and the partial correlations are ours."
        f"{generated * (config.assessment.corruptions == 'generated')}\n\n"
        "A correlation describes these ranges of settings, and would differ over others. It "
        "doesn't show that lowering sensitivity causes anything; the `interventions` study tests "
        "that. Every reading has sampling error, which draws a correlation towards zero, and "
        "holding a variable fixed removes only what is linear in its ranks. Each architecture "
        f"has about {config.models // len(config.networks)} models, so its own intervals are wide."
    )


def _cells(rows: Sequence[Row], held: Sequence[str], of: str = "sensitivity") -> dict[str, object]:
    return {name: correlation(rows, measure, held, of=of) for measure, name in _MEASURES.items()}


def _within(models: ByModel) -> Iterator[dict[str, object]]:
    for name, held in list(_HELD.items())[:2]:
        for model, own in models.items():
            yield {"Held fixed": name, "Models": f"{model} ({len(own)})"} | _cells(own, held)


def _settings(rows: Sequence[Row]) -> Iterator[dict[str, object]]:
    measures = {"sensitivity": "Sensitivity", "clean": "Clean accuracy"}
    measures |= {measure: _MEASURES[measure] for measure in CLAIMS}
    for setting, name in _SETTINGS.items():
        yield {"Setting": name} | {
            heading: correlation(rows, measure, ("model",), of=setting)
            for measure, heading in measures.items()
        }


def _ranges(models: ByModel) -> Iterator[dict[str, object]]:
    measures = {"clean": "Clean accuracy", "sensitivity": "Sensitivity", "margin": "Margin"}
    measures |= {measure: _MEASURES[measure] for measure in CLAIMS}
    for model, own in models.items():
        cells: dict[str, object] = {"Model": model}
        for measure, heading in measures.items():
            low, middle, high = map(number, np.quantile([r[measure] for r in own], [0, 0.5, 1]))
            cells[heading] = f"{middle}; {low} to {high}"
        yield cells


def _scatter(config: Config, models: ByModel, measure: str, y_label: str) -> Panel:
    points = [
        series(
            network.name,
            [row["sensitivity"] for row in own],
            [(row[measure], row[f"{measure}_interval"]) for row in own],
            "points",
            network.colour,
        )
        for network in config.networks
        if (own := models.get(network.name))
    ]
    return panel(_MEASURES[measure], "sensitivity", y_label, points)


def _correlations(rows: Sequence[Row], title: str, measures: Mapping[str, str]) -> Panel:
    held = dict(list(_HELD.items())[:4])
    points = [
        series(
            label,
            [name.replace(" and ", "\nand ") for name in held],
            [correlation(rows, measure, each) for each in held.values()],
            "points",
            colour,
        )
        for (measure, label), colour in zip(measures.items(), _OTHER_COLOURS, strict=False)
    ]
    title = f"{title} against sensitivity"
    return panel(
        title, "held fixed", "rank correlation", points, guides=[Guide(y=0)], y_limits=(-1, 1)
    )
