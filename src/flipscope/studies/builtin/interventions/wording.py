"""The findings, tables and figure."""

from collections.abc import Iterator, Mapping, Sequence

from flipscope.report import number
from flipscope.studies.spec import Finding, Guide, Outcomes, Panel, Summary, Table

from ..shared.assessing import FAMILIES
from ..shared.builders import panel, series, table
from ..shared.estimates import grouped
from ..shared.readings import ACCURACIES, Row, assessed_rows, how_assessed, left_out, stored
from .analysis import effect, level, whole_seeds
from .claims import CLAIMS, Contrast
from .config import Config
from .trials import ARMS, AUGMENTATION, CONTROL, NONE, REGULARISER

_MEASURES = {
    "sensitivity": "sensitivity",
    "swap": "sensitivity to swaps",
    "shpred": "ShPred",
    "shop": "ShOp",
    "logit_size": "logit size",
    "clean": "clean accuracy",
    "corrupted": "corruption accuracy",
}
ByModel = Mapping[str, Sequence[Row]]


def summarise(config: Config, outcomes: Outcomes) -> Summary:
    every = assessed_rows(outcomes)
    rows = whole_seeds(every, len(ARMS) * len(config.networks))
    if not rows:
        return Summary(
            headline="No seed has every model trained and beating the commonest answer, so there "
            "is nothing to compare. Train for more steps, or change the learning rate.",
            values={"models": stored(every)},
        )
    models = grouped(rows, lambda row: row["model"])
    seeds = len({row["seed"] for row in rows})
    findings = [
        claim.finding(effect(rows, contrast), seeds, _measured(rows, contrast))
        for contrast, claim in CLAIMS.items()
    ]
    from_none = [(arm, NONE) for arm in ARMS[1:]]
    rivals = [(REGULARISER, CONTROL), (REGULARISER, AUGMENTATION)]
    groups = models | ({"mean": rows} if len(models) > 1 else {})
    return Summary(
        headline=_headline(rows, findings),
        showed=_showed(rows, models) + left_out(config.seeds - seeds, "seeds"),
        setting=_setting(config, models),
        differences=_differences(config, outcomes),
        findings=findings,
        tables=[
            table("Means over seeds, with accuracies in percent", _levels(models)),
            _effects("Each intervention against none", groups, from_none, _MEASURES),
            _effects("The regulariser against the other two", groups, rivals, _MEASURES),
            _effects(
                "Accuracy under each family of corruptions, against no intervention",
                groups,
                from_none,
                {family: family for family in FAMILIES},
            ),
        ],
        panels=[
            _panel(config, models, measure)
            for measure in ("sensitivity", "corrupted", "shpred", "clean")
        ],
        caption="Each intervention against the same seed's model without one. Points are means "
        f"over {seeds} seeds, and bars are 95% intervals. The control only shrinks the logits.",
        values={"models": stored(every)},
    )


def _moves(rows: Sequence[Row], contrast: Contrast) -> str:
    """The effect as a predicate, such as "multiplies ShPred by 0.9 (0.8 to 1)"."""
    name, found = _MEASURES[contrast.measure], effect(rows, contrast)
    if contrast.measure in ACCURACIES:
        return f"changes {name} by {found} points"
    return f"multiplies {name} by {found}"


def _measured(rows: Sequence[Row], contrast: Contrast) -> str:
    subject = "the regulariser" if contrast.arm == REGULARISER else contrast.arm
    if contrast.measure == "shpred":
        return (
            f"The regulariser {_moves(rows, contrast)}, and a control that only shrinks the logits "
            f"{_moves(rows, Contrast('shpred', CONTROL))}."
        )
    if contrast.against == NONE:
        return f"{subject.capitalize()} {_moves(rows, contrast)}."
    return f"Against a control that only shrinks the logits, {subject} {_moves(rows, contrast)}."


def _headline(rows: Sequence[Row], findings: Sequence[Finding]) -> str:
    verdict = {finding.key: finding.verdict for finding in findings}
    cost = {
        "reproduced": "It costs less than one point of clean accuracy",
        "contradicted": "It costs more than one point of clean accuracy",
        "undecided": "Whether it costs a point of clean accuracy is unresolved",
    }
    return (
        f"The regulariser {_moves(rows, Contrast('sensitivity'))} and "
        f"{_moves(rows, Contrast('corrupted'))}. {cost[verdict['cost']]}."
    )


def _showed(rows: Sequence[Row], models: ByModel) -> str:
    def each(measure: str) -> str:
        return " and ".join(
            f"{effect(own, Contrast(measure))} for the {name}" for name, own in models.items()
        )

    def of(measure: str, arm: str = REGULARISER) -> str:
        return number(effect(rows, Contrast(measure, arm)).value, 2)

    return (
        f"The regulariser multiplies sensitivity by {each('sensitivity')}. It changes corruption "
        f"accuracy by {each('corrupted')}, in percentage points. Over the architectures, that is "
        f"{effect(rows, Contrast('noise'))} on the noise corruptions, which resemble its own "
        f"noise, and {effect(rows, Contrast('other'))} on the rest. For augmentation those two "
        f"figures are {effect(rows, Contrast('noise', AUGMENTATION))} and "
        f"{effect(rows, Contrast('other', AUGMENTATION))}, and it "
        f"{_moves(rows, Contrast('clean', AUGMENTATION))}.\n\n"
        "A model can lower the regulariser's penalty just by shrinking its logits, so we checked "
        f"what that does alone. The regulariser multiplies the logits' size by {of('logit_size')} "
        f"and the control by {of('logit_size', CONTROL)}. The control "
        f"{_moves(rows, Contrast('sensitivity', CONTROL))} and "
        f"{_moves(rows, Contrast('corrupted', CONTROL))}.\n\n"
        "The paper's other measure of flatness, ShOp, is the change in the logits under noise on "
        f"the weights, so it shrinks with them. The regulariser multiplies it by {of('shop')} and "
        f"the control by {of('shop', CONTROL)}. ShPred counts changed predictions instead. The "
        f"control {_moves(rows, Contrast('shpred', CONTROL))}, and against the control the "
        f"regulariser {_moves(rows, Contrast('shpred', against=CONTROL))}. Lower sensitivity "
        "explains a flatter minimum only if that last ratio is below 1."
    )


def _setting(config: Config, models: ByModel) -> str:
    networks = " and ".join(
        f"the {name} ({own[0]['parameters']:,} parameters) reaches "
        f"{level(own, NONE, 'clean').value:.1f}%"
        for name, own in models.items()
    )
    return (
        f"Each of {config.seeds} seeds trains every network four times on {config.data.title}, "
        f"from the same weights and batches, for {config.steps:,} steps of {config.batch_size} "
        f"images. With no intervention, {networks} on held-out images. The regulariser gives a "
        f"weight of λ = {config.weight:g} to the squared change in the logits when one patch gets "
        f"noise of variance {config.penalty_sigma**2:g}. The control penalises the logits' "
        "variance over the classes instead, at the strength that equals that penalty on the "
        "regularised model. Augmentation adds noise of variance "
        f"{config.augmentation_sigma**2:.2g} to every pixel. Claims are judged on the mean over "
        f"the architectures.\n\n{how_assessed(config.assessment, config.data.patch)}"
    )


def _differences(config: Config, outcomes: Outcomes) -> str:
    images = next(o.values["train_images"] for o in outcomes if "train_images" in o.values)
    generated = (
        " Our corruptions are generated, so the accuracies can't be compared with the paper's."
    )
    return (
        "The paper trains a ViT on CIFAR-10, and tests on CIFAR-10-C. Here training lasts "
        f"{config.steps * config.batch_size / images:.3g} passes over {images:,} images of "
        f"{config.data.title}, at one value of λ; longer training or a stronger penalty could "
        "change both the gain and the cost. The arms have equal steps, and a step with the "
        "regulariser takes twice the arithmetic."
        f"{generated * (config.assessment.corruptions == 'generated')}\n\n"
        "The intervals cover the variation between seeds, on one fixed set of held-out images, and "
        "aren't corrected for the number of claims. ShPred is read at one size of noise, and "
        "depends on the scale of the weights."
    )


def _levels(models: ByModel) -> Iterator[dict[str, object]]:
    for name, own in models.items():
        for arm in ARMS:
            means = {_heading(m): number(level(own, arm, m).value) for m in _MEASURES}
            yield {"Model": name, "Intervention": arm, **means}


def _effects(
    title: str, groups: ByModel, pairs: Sequence[tuple[str, str]], measures: Mapping[str, str]
) -> Table:
    rows = [
        {
            "Comparison": arm if against == NONE else f"against {against}",
            "Model": name,
            **{
                f"{_heading(m)} ({'points' if m in ACCURACIES else 'ratio'})": effect(
                    own, Contrast(m, arm, against)
                )
                for m in measures
            },
        }
        for arm, against in pairs
        for name, own in groups.items()
    ]
    return table(title, rows)


def _heading(measure: str) -> str:
    name = _MEASURES.get(measure, measure)
    return name[0].upper() + name[1:]


def _panel(config: Config, models: ByModel, measure: str) -> Panel:
    in_points = measure in ACCURACIES
    points = [
        series(
            network.name,
            ARMS[1:],
            [effect(models[network.name], Contrast(measure, arm)) for arm in ARMS[1:]],
            "points",
            network.colour,
        )
        for network in config.networks
    ]
    y_label = "change, in percentage points" if in_points else "ratio to no intervention"
    return panel(_heading(measure), "", y_label, points, guides=[Guide(y=0 if in_points else 1)])
