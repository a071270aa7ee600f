"""The findings, tables and figure."""

from collections.abc import Callable, Iterator
from statistics import mean
from typing import Any

import numpy as np

from flipscope.geometry import share_interval
from flipscope.report import number
from flipscope.studies.spec import Finding, Guide, Outcomes, Panel, Series, Summary, Table

from ..shared.boolean_runs import (
    SUCCESS,
    SeedRun,
    count,
    describe,
    named,
    outcome_cells,
    pooled,
    runs_by_length,
    share,
)
from ..shared.builders import panel, series, table
from ..shared.colours import COLOUR
from ..shared.estimates import Estimate, across, estimate, geometric, proportion
from ..volume.trials import estimate_volume
from .analysis import (
    Tried,
    failed_runs,
    log_step_ratios,
    relative_sensitivities,
    typical,
    volume_cases,
)
from .claims import BIAS, FIRST, MODERATE_BITS, PAIRS
from .config import Config
from .trials import probe, train_from_prior


def summarise(config: Config, outcomes: Outcomes) -> Summary:
    tried: Tried = {f: runs_by_length(outcomes.of(probe, family=f)) for f in config.families}
    cases = volume_cases(outcomes.of(estimate_volume), outcomes.of(train_from_prior))
    bits, recipe = config.lengths[0], config.recipe
    learnt = ", ".join(f"{count(tried[f][bits])} learn {named(f)}" for f in tried)
    covered = recipe.width > 10 * recipe.layers + 1
    return Summary(
        headline=f"Of {config.seeds} seeds, each given {config.steps:,} steps at {bits} bits, "
        f"{learnt}.",
        showed="\n\n".join(_showed(tried)),
        setting=f"The model is {describe(recipe)} The sparse functions use the first three bits. "
        f"Each function and length gets {config.seeds} seeds, which fix the same initial weights "
        f"and batches for every function, and at most {config.steps:,} steps.\n\n{SUCCESS} "
        "A longer length is tried only while some seed learns or memorises. Sharpness is the "
        "mean squared change of the logit when the weights move at random by "
        f"{config.radius:g}, over the mean squared logit.",
        differences="Köver et al.'s sizes and budgets aren't known here, so ours are our own. The "
        f"width is {'above' if covered else 'not above'} 10 × depth + 1, which their theorem "
        "needs, but the theorem is about ε = 0 and long strings. A failure holds for this budget "
        "only. This study shows which functions are slow to learn, and not why: the `profiles` "
        "study asks whether volume predicts it. Sharpness and blowup are read after unequal "
        "numbers of steps, so they get no verdict.",
        findings=list(_findings(config, tried)),
        tables=[*_tables(tried), *([_volume_table(cases)] if cases else [])],
        panels=list(_panels(config, tried)),
        caption="Steps are geometric means, in which a run that doesn't learn counts at its "
        "budget. Dashed lines are the sparse functions, and lines that coincide hide each other. "
        "Profiles are means over all seeds after training, beside the target's. Intervals are 95%, "
        "over seeds.",
        values={
            "volumes": cases,
            "outcomes": {
                family: {bits: [run["outcome"] for run in runs] for bits, runs in lengths.items()}
                for family, lengths in tried.items()
            },
        },
    )


def _findings(config: Config, tried: Tried) -> Iterator[Finding]:
    for (hard, easy), claim in PAIRS.items():
        if hard in tried and easy in tried:
            ratio = geometric(log_step_ratios(tried[hard], tried[easy]))
            if not count(pooled(tried[hard]) + pooled(tried[easy])):
                ratio = Estimate(ratio.value)  # The budget hides any difference.
            measured = (
                f"Training spends {ratio} times as many steps on {named(hard)} as on "
                f"{named(easy)}, before it learns or its budget ends."
            )
            yield claim.finding(ratio, config.seeds, measured)
    if "first" in tried and (bits := config.lengths[-1]) >= MODERATE_BITS:
        # A length that wasn't reached counts as failed.
        learnt = proportion(count(tried["first"].get(bits, ())), config.seeds)
        measured = f"At {bits} bits, the share of seeds that learn FIRST is {learnt}."
        yield FIRST.finding(learnt, config.seeds, measured)
    if ratios := relative_sensitivities(tried):
        found = across(ratios).cut(0.0)
        measured = (
            f"Runs that fail end with {found} of their target's sensitivity, or of a random "
            "function's where that is less."
        )
        yield BIAS.finding(found, len(ratios), measured)


def _showed(tried: Tried) -> Iterator[str]:
    yield " ".join(
        f"For {named(family)}, the longest length tried is {bits} bits, where {count(runs)} of "
        f"{len(runs)} seeds learn it."
        for family, lengths in tried.items()
        for bits, runs in [max(lengths.items())]
    )
    runs = [run for lengths in tried.values() for run in pooled(lengths)]
    if failed := failed_runs(tried):
        constant = sum(run["after"]["sensitivity"] == 0 for run in failed)
        yield (
            f"Of all {len(runs)} runs, {len(failed)} failed and {count(runs, 'memorised')} only "
            "memorised. They count at their budget, so a ratio of steps understates the time that "
            "they would need.\n\n"
            f"Of the failed runs, {constant} ended with no flip at all on the strings probed. A "
            "model that has found no signal has the least loss when its logit is constant, so low "
            "sensitivity after a failure is weak evidence of a bias. A run that learns has its "
            "target's profile, however sensitive."
        )


def _tables(tried: Tried) -> Iterator[Table]:
    def rows(cells: Callable[[list[SeedRun]], dict[str, Any]]) -> Iterator[dict[str, Any]]:
        for family, lengths in tried.items():
            for bits, runs in lengths.items():
                yield {"Function": named(family), "Bits": bits, **cells(runs)}

    yield table("Outcomes", rows(outcome_cells))
    yield table("Before → after training, over all seeds", rows(_geometry_cells))


def _geometry_cells(runs: list[SeedRun]) -> dict[str, Any]:
    before, after, target = (
        number(mean(run[when]["sensitivity"] for run in runs), 2)
        for when in ("before", "after", "target")
    )
    cells = {"Sensitivity": f"{before} → {after}", "Target's": target}
    for quantity in ("sharpness", "blowup"):
        ends = (number(typical(runs, when, quantity), 2) for when in ("before", "after"))
        cells[quantity.capitalize()] = " → ".join(ends)
    return cells


def _volume_table(cases: list[dict[str, Any]]) -> Table:
    rows = [
        [
            named(case["family"]),
            str(case["bits"]),
            estimate(case["log10_volume"], case["interval"])
            + (", noisy" if case["status"] == "noisy" else ""),
            share(sum(step is not None for step in case["steps"]), len(case["steps"])),
            "–" if case["median"] is None else str(case["median"]),
        ]
        for case in cases
    ]
    columns = ["Function", "Bits", "log₁₀ volume", "Reached", "Median steps"]
    return Table(title="Training the model that the volumes are of", columns=columns, rows=rows)


def _colour(family: str) -> int:
    return COLOUR[family.removeprefix("sparse-")]


def _panels(config: Config, tried: Tried) -> Iterator[Panel]:
    def by_length(point: Callable[[list[SeedRun]], Estimate]) -> list[Series]:
        return [
            series(
                named(f),
                own,
                map(point, own.values()),
                "dashed" if "sparse" in f else "line",
                _colour(f),
            )
            for f, own in tried.items()
        ]

    shares = by_length(lambda runs: proportion(count(runs), len(runs)))
    yield panel("What is learnt", "bits", "share of seeds", shares, "x", y_limits=(-0.04, 1.04))
    steps = by_length(lambda runs: geometric(np.log([run["steps"] for run in runs])))
    guides = [Guide(y=config.steps, label="budget")]
    yield panel("How long it takes", "bits", "steps", steps, "xy", guides=guides)
    for family in list(tried)[:2]:
        yield _profile_panel(family, *max(tried[family].items()))


def _profile_panel(family: str, bits: int, runs: list[SeedRun]) -> Panel:
    after, target = (
        np.array([run[when]["profile"] for run in runs]) for when in ("after", "target")
    )
    trained = [Estimate(column.mean(), share_interval(column)) for column in after.T]
    lines = [
        series("after training", range(bits + 1), trained, "points", COLOUR["transformer"]),
        series("target", range(bits + 1), target.mean(axis=0), "points", _colour(family)),
    ]
    title = f"Profile on {named(family)}, {bits} bits ({count(runs)} of {len(runs)} learnt)"
    x_label = "flips that change the answer"
    return panel(title, x_label, "share of strings", lines, y_limits=(-0.04, 1.04))
