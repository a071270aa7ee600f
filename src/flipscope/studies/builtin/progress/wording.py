"""The findings, tables and figure."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from flipscope.studies.spec import Finding, Guide, Outcomes, Panel, Summary, Table

from ..shared.builders import joined, panel, series, table
from ..shared.claims import Claim
from ..shared.estimates import Estimate, geometric, proportion, rounded
from ..shared.real_data import TITLES
from . import claims
from .analysis import SENSITIVITY, Cohort, advantage, jump_step, pooled
from .claims import RIVALS, SOONER
from .config import CALIBRATION_SEEDS, Config

Cohorts = Mapping[str, Cohort]
_NAMES = {"addition": "modular addition", "images": "images", "text": "text"}
_PREDICTORS = {SENSITIVITY: "sensitivity", **RIVALS}
# Every model here is a transformer, so the colours tell the tasks apart and stand for no model.
_COLOURS = {"addition": 0, "images": 7, "text": 8}
_REAL = ("images", "text")


def summarise(config: Config, outcomes: Outcomes) -> Summary:
    every = (Cohort.of(task, recipe, outcomes) for task, recipe in config.tasks().items())
    cohorts = {cohort.task: cohort for cohort in every if cohort is not None}
    if not cohorts:
        return Summary(headline="No run had its jump still to come at the early step.")
    findings = {finding.key: finding for finding in _findings(cohorts)}
    return Summary(
        headline=_headline(findings),
        showed=_account(cohorts),
        setting=_setting(config),
        differences=_differences(config),
        findings=list(findings.values()),
        tables=_tables(cohorts),
        panels=_panels(cohorts),
        caption="Bars are 95% intervals over runs, and bands are binomial ones. Top left: dashed "
        "lines mark the early steps, which the first table gives. "
        "Top right: a point is a run, relative to its task's median; "
        "runs that never jumped stand at their last step. Bottom left: sensitivity counts in the "
        "direction predicted, and each rival in the direction that suits it. Bottom right: the "
        "factor by which sensitivity grows from the plateau's start to the early step.",
        values={
            task: {
                "sigma": cohort.sigma,
                "seed": list(cohort.runs),
                "jump": rounded([step if step < math.inf else None for step in cohort.jumps]),
                **{name: rounded(cohort.level(name), 6) for name in _PREDICTORS},
            }
            for task, cohort in cohorts.items()
        },
    )


def _findings(cohorts: Cohorts) -> Iterator[Finding]:
    def judged(claim: Claim, found: Estimate, units: int, sentence: str) -> Finding:
        few = "Too few runs differed in their readings and jumps to estimate this."
        return claim.finding(found, units, sentence if found.interval else few)

    def predicts(claim: Claim, tasks: Sequence[str], level: str) -> Finding:
        group = [cohorts[task] for task in tasks]
        found, runs = pooled([c.directed() for c in group]), sum(len(c.runs) for c in group)
        sentence = (
            f"Across {runs} runs on {joined(_NAMES[task] for task in tasks)}, the "
            f"{'pooled ' * (len(tasks) > 1)}rank correlation between {level} "
            f"early sensitivity and an early jump is {_two(found)}."
        )
        return judged(claim, found, runs, sentence)

    def better(claim: Claim, tasks: Sequence[str]) -> Finding:
        group = [cohorts[task] for task in tasks]
        rivals = joined(dict.fromkeys(RIVALS[c.best_rival()] for c in group))
        found = advantage(group)
        sentence = (
            f"On {joined(_NAMES[task] for task in tasks)}, sensitivity's rank correlation with "
            f"the jump, minus that of its best rival ({rivals}), is {_two(found)}."
        )
        return judged(claim, found, sum(len(c.runs) for c in group), sentence)

    if "addition" in cohorts:
        yield predicts(claims.GROKKING, ["addition"], "low")
        yield better(claims.GROKKING_BETTER, ["addition"])
    real = [task for task in _REAL if task in cohorts]
    if len(real) == len(_REAL):
        yield predicts(claims.PLATEAU, real, "high")
        yield better(claims.PLATEAU_BETTER, real)
    for task in real:
        yield predicts(claims.EACH_PLATEAU[task], [task], "high")
    for task in real:
        cohort = cohorts[task]
        found, recipe = cohort.excess_growth(), cohort.recipe
        sentence = (
            f"On {_NAMES[task]}, sensitivity's growth from step {recipe.start} to {recipe.early} "
            f"is {_two(found)} times that of a one-layer control."
        )
        yield judged(claims.SPECIFIC[task], found, len(cohort.growths()), sentence)


def _headline(findings: Mapping[str, Finding]) -> str:
    def predicts(verdict: str, verb: str) -> str | None:
        where = [
            f"{place} (rank correlation {_decimals(found.value)})"
            for key, place in places.items()
            if (found := findings.get(key)) and found.value is not None and found.verdict == verdict
        ]
        return f"{verb} {joined(where)}" if where else None

    def lead(key: str, place: str) -> str | None:
        if (found := findings.get(key)) is None or found.interval is None:
            return None
        verb = {
            "reproduced": "does better",
            "contradicted": "does worse" if found.interval[1] < 0 else "has no lead that matters",
            "undecided": "may or may not do better",
        }[found.verdict]
        return f"{verb} {place}"

    places = {"grokking": "in grokking", "plateau-text": "on text", "plateau-images": "on images"}
    rivalries = {"grokking-better": "in grokking", "plateau-better": "on images and text together"}
    verbs = {"reproduced": "works", "contradicted": "fails", "undecided": "is unresolved"}
    answers = list(filter(None, map(predicts, verbs, verbs.values())))
    leads = list(filter(None, map(lead, rivalries, rivalries.values())))
    if not answers:
        return "Too few runs differed in their jumps to rank them."
    sentence = (
        f"As a forecast of when accuracy will jump, early sensitivity {'; it '.join(answers)}."
    )
    rivals = "Against the best of loss, margin and weight norm"
    return f"{sentence} {rivals}, it {joined(leads)}." if leads else sentence


def _account(cohorts: Cohorts) -> str:
    paragraphs = []
    for task, cohort in cohorts.items():
        rival = cohort.best_rival()
        text = (
            f"On {_NAMES[task]}, {_when(cohort)}. The best rival is {RIVALS[rival]}, with a "
            f"correlation of {_two(cohort.directed(rival))}. With all rivals held fixed, "
            f"sensitivity's correlation in the predicted direction is "
            f"{_two(cohort.directed(given=list(RIVALS)))}."
        )
        if cohort.too_soon:
            text += f" This leaves out {cohort.too_soon} that had jumped by the early step."
        if controls := cohort.controls.values():
            jumped = sum(jump_step(run, cohort.recipe.jump) < math.inf for run in controls)
            text += f" Of {len(controls)} one-layer controls, {jumped or 'none'} jumped."
        if len(pairs := cohort.growths()):
            own, control = np.exp(pairs.mean(axis=0))
            text += f" Their sensitivity changed by ×{control:.2f}, and the runs' by ×{own:.2f}."
        paragraphs.append(text)
    shares = np.concatenate([_share_of_ceiling(cohort) for cohort in cohorts.values()])
    agreements = (f"{_decimals(c.agreement().value)} on {_NAMES[t]}" for t, c in cohorts.items())
    paragraphs.append(
        f"Early readings lie at {_range(shares, '.0%')} of their ceiling, the sensitivity to "
        "overwhelming noise. Readings on two halves of the examples correlate at "
        f"{joined(agreements)}. Where that is low, sampling error weakens sensitivity's "
        "correlation with the jump."
    )
    return "\n\n".join(paragraphs)


def _when(cohort: Cohort) -> str:
    jumps = cohort.jumps[np.isfinite(cohort.jumps)]
    if not len(jumps):
        return f"no run jumped in {cohort.recipe.steps:,} steps"
    return f"{len(jumps)} of {len(cohort.runs)} runs jumped, at steps {_range(jumps, ',.0f')}"


def _setting(config: Config) -> str:
    addition, images, text = config.addition, config.images, config.text
    return (
        f"Modular addition is (a + b) mod {addition.modulus}, learnt from "
        f"{addition.train_share:.0%} of pairs by Vasudeva et al.'s one-layer model. On images "
        f"({TITLES.get(images.data, 'generated')}, at half size), a model sees {images.pairs} "
        "images with labels dealt anew for each sequence, and labels a query. On text "
        f"({TITLES.get(text.data, 'generated')}), it continues a repeated sentence of "
        f"{text.shortest} to {text.longest} word pieces. Both use causal attention-only "
        "transformers, whose one-layer controls can't form an induction circuit.\n\n"
        "A task's runs differ only in their seed, which sets the initial weights and the batches "
        "or split. No learning rate varies, since that would merely rescale time. Each predictor "
        "is its level at one early step. The jump is when held-out accuracy first reaches a "
        "threshold; runs that never jump rank last.\n\n"
        "Noise goes on one context token's embedding. Its σ is the power of two that brings early "
        f"sensitivity nearest to half its ceiling, on {len(CALIBRATION_SEEDS)} other seeds that "
        "stop at the early step."
    )


def _differences(config: Config) -> str:
    addition = config.addition
    return (
        "Vasudeva et al. watch sensitivity fall within one run, with modulus 113, width 128, "
        "learning rate 0.001, weight decay 1 and σ = 0.1. Here these are "
        f"{addition.modulus}, {addition.width}, {addition.learning_rate:g}, "
        f"{addition.weight_decay:g} and the rule's σ, and the question is a harder one: which of "
        "several runs will jump first. A measure could track progress within a run and fail at "
        "that. They ran no in-context task.\n\n"
        "Each task has one small model, one early step and one σ, so the answers may not carry to "
        "large models, to later readings, or to runs with different settings. Accuracy on text "
        "isn't flat before the jump: it climbs slowly, in the control too. Most runs stop at "
        "their jump. The lead over the rivals is judged against the best of four, chosen "
        "afterwards, and its bootstrap interval allows for that choice. The losses need labels, "
        "and sensitivity doesn't. No interval allows for the number of claims."
    )


def _tables(cohorts: Cohorts) -> list[Table]:
    columns = {task: _facts(cohort) for task, cohort in cohorts.items()}
    facts = dict.fromkeys(fact for column in columns.values() for fact in column)

    def by_task(first: Mapping[str, str], cells: Iterable[str]) -> dict[str, str]:
        return {**first, **{_NAMES[t].capitalize(): c for t, c in zip(cohorts, cells, strict=True)}}

    def correlations(of: str) -> Iterator[dict[str, str]]:
        for name, words in _PREDICTORS.items():
            found = (getattr(cohort, of)(name) for cohort in cohorts.values())
            yield by_task({"Predictor": words}, map(_two, found))

    partial = (_two(cohort.correlation(SENSITIVITY, list(RIVALS))) for cohort in cohorts.values())
    return [
        table(
            "The runs",
            (by_task({"": fact}, (c.get(fact, "–") for c in columns.values())) for fact in facts),
        ),
        table(
            "Rank correlation of the early level with the jump (positive: higher means sooner)",
            [
                *correlations("correlation"),
                by_task({"Predictor": "sensitivity, with the other four held fixed"}, partial),
            ],
        ),
        table(
            "The same for the rise since the plateau's start, with no verdict (on images and "
            "text, only the runs that have a control)",
            correlations("correlation_of_change"),
        ),
    ]


def _facts(cohort: Cohort) -> dict[str, str]:
    recipe = cohort.recipe
    followed = [
        run["accuracy"][-1]
        for run in cohort.runs.values()
        if run["step"][-1] == recipe.steps and jump_step(run, recipe.jump) < math.inf
    ]
    facts = {
        "Width; heads; learning rate": f"{recipe.width}; {recipe.heads}; {recipe.learning_rate:g}",
        "Plateau's start; early step; last step": f"{recipe.start}; {recipe.early:,}; "
        f"{recipe.steps:,}",
        "Held-out accuracy that marks the jump": f"{recipe.jump:.0%}",
        "Held-out accuracy at the early step": _range(cohort.level("test_accuracy"), ".0%"),
        "At the last step, in jumped runs that got there": _range(followed, ".0%"),
        "σ": f"{cohort.sigma:g}",
        "Early sensitivity": _range(cohort.level(SENSITIVITY), ".3f"),
        "Its share of the ceiling": _range(_share_of_ceiling(cohort), ".0%"),
        "A sooner jump was predicted by": "high sensitivity"
        if SOONER[cohort.task] > 0
        else "low sensitivity",
    }
    if cohort.controls:
        best = [max(control["accuracy"]) for control in cohort.controls.values()]
        facts["A control's highest held-out accuracy"] = _range(best, ".0%")
    return facts


def _share_of_ceiling(cohort: Cohort) -> np.ndarray:
    ceiling = cohort.level("ceiling")
    return cohort.level(SENSITIVITY)[ceiling > 0] / ceiling[ceiling > 0]


def _panels(cohorts: Cohorts) -> list[Panel]:
    jumped, scatter, strengths, growths = [], [], [], []
    for task, cohort in cohorts.items():
        name, colour, recipe = _NAMES[task], _COLOURS[task], cohort.recipe
        steps, jumps = np.linspace(0, recipe.steps, 56).round(), cohort.jumps
        shares = [proportion(int((jumps <= step).sum()), len(jumps)) for step in steps]
        jumped.append(series(name, steps, shares, "line", colour))
        level, capped = cohort.level(SENSITIVITY), np.minimum(jumps, recipe.steps)
        if np.median(level) > 0:
            x, y = (rounded(each / np.median(each)) for each in (level, capped))
            scatter.append(series(name, x, y, "points", colour))
        words = [each.replace(" ", "\n") for each in _PREDICTORS.values()]
        strengths.append(series(name, words, map(cohort.directed, _PREDICTORS), "points", colour))
        if len(pairs := cohort.growths()):
            arms = ["before\na jump", "one-layer\ncontrol"]
            growths.append(series(name, arms, map(geometric, pairs.T), "points", colour))
    early = [Guide(x=step) for step in {cohort.recipe.early for cohort in cohorts.values()}]
    panels = [
        panel("When the runs jump", "step", "share that has jumped", jumped, guides=early),
        panel("Each run", "early sensitivity ÷ median", "step of the jump ÷ median", scatter),
        panel("What predicts the jump", "", "rank correlation", strengths, guides=[Guide(y=0)]),
        panel(
            "Is the early movement specific?",
            "",
            "growth of sensitivity",
            growths,
            guides=[Guide(y=1)],
        ),
    ]
    return [each for each in panels if each.series]


def _two(found: Estimate) -> str:
    """To two decimals, which suits a correlation near zero better than two digits do."""
    if found.interval is None:
        return "unknown"
    value, low, high = map(_decimals, (found.value, *found.interval))
    return f"{value} ({low} to {high})"


def _decimals(value: float) -> str:
    return "an unknown level" if math.isnan(value) else f"{value:z.2f}".replace("-", "−")


def _range(values: Iterable[float], form: str) -> str:
    values = list(values)
    return (
        " to ".join(dict.fromkeys(format(end(values), form) for end in (min, max)))
        if values
        else "–"
    )
