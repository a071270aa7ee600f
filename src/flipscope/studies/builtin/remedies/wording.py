"""The findings, tables and figure."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from flipscope.studies.spec import Finding, Guide, Outcome, Outcomes, Panel, Summary

from ..shared.boolean_runs import SUCCESS, count, describe, named, outcome_cells
from ..shared.builders import panel, series, table
from ..shared.colours import COLOUR
from ..shared.estimates import across, grouped
from .analysis import Comparison, claimed, comparisons, where_both_learnt
from .claims import LOG_LENGTH, LONGER
from .config import BASELINE, Config, targets
from .trials import extrapolate

_FAILS = "doesn't hold"
_Compared = dict[tuple[str, str], Comparison]
_Accuracies = dict[str, dict[int, list[float]]]


def summarise(config: Config, outcomes: Outcomes) -> Summary:
    trainings = Outcomes(o for o in outcomes if "runs" in o.values)
    compared = comparisons(config, trainings)
    accuracies = where_both_learnt(outcomes.of(extrapolate))
    tests = {(family, arm): claim for claim, family, arm in claimed(config)}
    findings = [
        claim.finding(compared[key].speed_up, compared[key].remedy["seeds"], _told(compared[key]))
        for key, claim in tests.items()
    ]
    budgets = ", ".join(f"{t.steps:,} steps for {named(f)}" for f, t in targets(config).items())
    return Summary(
        headline=_headline(findings),
        showed="\n\n".join(_showed(compared, set(tests))),
        setting=f"The baseline is {describe(config.recipe)} Each remedy changes one thing, on the "
        f"same seeds. The budgets are {budgets}. {SUCCESS}\n\n"
        "Sparse parity uses the first three bits. The curriculum raises the chance of a 1 from 1/N "
        "to 1/2 over half of the budget. The scratchpad is a causal transformer of the same width "
        "and depth, which writes the function's value on each prefix, by greedy generation. Its "
        "control is that model answering at once. Both get as many steps as fit in the baseline's "
        "FLOPs.",
        differences="These remedies come from earlier work, which trains for far longer; the two "
        "papers don't claim them. None is tuned, and all share the baseline's learning rate. A run "
        "that doesn't learn counts at its budget, which draws every ratio towards 1. The strings "
        "are short, so a remedy that matters only on long ones, as ε = 0 may, can't show it here. "
        "A scratchpad gets N labels a string where the others get one, which no budget makes "
        "equal. Models stop as soon as they learn, and longer training may carry FIRST "
        "further.\n\nIn the `full` preset, the budgets for sparse parity and FIRST are the least "
        "round numbers at which two thirds of the baseline's pilot seeds learnt. No pilot seed "
        "learnt PARITY itself, so only the scratchpad is tried on it.",
        findings=[*findings, *_longer_finding(config, accuracies)],
        tables=[
            table("Each remedy against its control", map(_ratio_row, compared.values())),
            table("Every arm", (_row(o) for o in trainings if o.values["runs"])),
        ],
        panels=list(_panels(config, compared, accuracies)),
        caption="A speed-up is the geometric mean, over seeds, of the control's training cost ÷ "
        "the remedy's. Accuracy on longer strings is over the seeds that learnt FIRST in both "
        "arms. The grey lines mark no effect, the smallest effect that matters, and chance. "
        "Intervals are 95%.",
        values={
            "runs": [
                {name: o[name] for name in ("family", "arm", "bits")}
                | {name: [run[name] for run in o.values["runs"]] for name in ("outcome", "steps")}
                for o in trainings
            ]
        },
    )


def _headline(findings: Sequence[Finding]) -> str:
    held = [f"{found.claim}." for found in findings if found.answer == "holds"]
    tally = Counter(found.answer for found in findings)
    return " ".join(
        [
            *held,
            f"Of the {len(findings)} remedies tested, {tally[_FAILS] or 'none'} fell short of a "
            f"{LOG_LENGTH.smallest:g}-fold speed-up, and {tally['unresolved'] or 'none'} "
            "stayed unresolved.",
        ]
    )


def _task(training: Outcome) -> str:
    return f"{named(training['family'])} at {training['bits']} bits"


def _told(pair: Comparison) -> str:
    return (
        f"On {_task(pair.remedy)}, “{pair.remedy['arm']}” learns {pair.speed_up} times as fast as "
        "its control."
    )


def _longer_finding(config: Config, accuracies: _Accuracies) -> Iterator[Finding]:
    if "log-length" in accuracies:
        bits = max(accuracies[BASELINE])
        gains = np.subtract(accuracies["log-length"][bits], accuracies[BASELINE][bits])
        if len(gains) and bits > (trained := config.first.lengths[0]):
            gain = across(gains).cut(-1, 1)
            measured = (
                f"Trained on FIRST at {trained} bits, log-length attention changes the accuracy at "
                f"{bits} bits by {gain}, over the {len(gains)} seeds that learnt it in both arms."
            )
            yield LONGER.finding(gain, len(gains), measured)


def _showed(compared: _Compared, tested: set[tuple[str, str]]) -> Iterator[str]:
    def room(control: Outcome) -> str:
        learnt, seeds = count(control.values["runs"]), control["seeds"]
        limit = {
            0: ", so it is on the floor, where a remedy can't be seen to harm",
            seeds: ", so the budget hides none of its steps",
        }
        return (
            f"On {_task(control)}, the control “{control['arm']}” learns in {learnt} of {seeds} "
            f"seeds{limit.get(learnt, '')}."
        )

    controls = dict.fromkeys(pair.control for pair in compared.values())
    yield (
        "A remedy can show an effect either way only if its control sometimes learns. "
        + " ".join(map(room, controls))
    )
    clear = [(key, pair) for key, pair in compared.items() if pair.speed_up.side(1)]
    if slower := [_told(pair) for key, pair in clear if key in tested and pair.speed_up.value < 1]:
        yield "A remedy can also slow learning. " + " ".join(slower)
    if others := [_told(pair) for key, pair in clear if key not in tested]:
        yield "Some comparisons had no claim, and get no verdict. " + " ".join(others)


def _ratio_row(pair: Comparison) -> dict[str, object]:
    return {
        "Function": _task(pair.remedy),
        "Remedy": pair.remedy["arm"],
        "Seeds": pair.remedy["seeds"],
        "Speed-up": pair.speed_up,
    }


def _row(o: Outcome) -> dict[str, object]:
    allowed = f"{o.values['steps_allowed']:,}"
    return {
        "Function": _task(o),
        "Arm": o["arm"],
        "Steps allowed": allowed,
        **outcome_cells(o.values["runs"]),
    }


def _panels(config: Config, compared: _Compared, accuracies: _Accuracies) -> Iterator[Panel]:
    for family, pairs in grouped(compared.values(), lambda pair: pair.remedy["family"]).items():
        x, y = [pair.remedy["arm"] for pair in pairs], [pair.speed_up for pair in pairs]
        points = series("", x, y, "points", COLOUR[family.removeprefix("sparse-")])
        guides = [Guide(y=1), Guide(y=LOG_LENGTH.smallest)]
        yield panel(f"Learning {named(family)}", "", "speed-up", [points], guides=guides)
    lines = [
        series(
            arm,
            own,
            [across(each).cut(0, 1) for each in own.values()],
            "line" if arm == BASELINE else "dashed",
            COLOUR["first"],
        )
        for arm, own in accuracies.items()
    ]
    if lines:
        title = f"FIRST, trained at {config.first.lengths[0]} bits"
        guides = [Guide(y=0.5)]
        yield panel(title, "bits tested", "accuracy", lines, "x", y_limits=(0, 1.04), guides=guides)
