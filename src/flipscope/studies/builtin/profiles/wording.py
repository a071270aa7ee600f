"""The findings, tables and figure."""

from collections.abc import Iterator
from dataclasses import replace

from flipscope.studies.spec import Finding, Guide, Outcomes, Panel, Summary

from ..shared.builders import panel, series, table
from ..shared.colours import COLOUR
from ..shared.estimates import Estimate, estimate, grouped
from .analysis import Case, cases_of, centred, noise_share, overall, set_of, slope, within_sets
from .claims import K0_LEARNING, K0_VOLUME, VOLUME_LEARNING
from .config import Config

_VOLUME, _STEPS, _AVERAGE = "log10_volume", "log10_steps", "average_sensitivity"
_NAMES = {"k0": "K_0", _VOLUME: "volume", _STEPS: "training steps", _AVERAGE: "average sensitivity"}
_TESTS = {
    K0_VOLUME: ("k0", _VOLUME, ()),
    K0_LEARNING: ("k0", _STEPS, ()),
    VOLUME_LEARNING: (_VOLUME, _STEPS, ("k0",)),
}
_ANSWERS = {
    "holds": "{} predicts {}",
    "doesn't hold": "{} does little or nothing to predict {}",
    "unresolved": "it is unresolved whether {} predicts {}",
}


def summarise(config: Config, outcomes: Outcomes) -> Summary:
    cases = cases_of(outcomes, config.learning.steps)
    estimated = [case for case in cases if case["status"] != "stalled"]
    findings = list(_findings(cases))
    subjects = [
        ("K_0", "a larger volume"),
        ("K_0", "faster learning"),
        ("volume", "faster learning"),
    ]
    first, second, third = (
        _ANSWERS[finding.answer].format(*names)
        for finding, names in zip(findings, subjects, strict=True)
    )
    return Summary(
        headline=(
            "K_0 is a function's number of strings on which no single flip changes the answer. "
            f"Among {config.bits}-bit functions of equal average sensitivity and balance, {first}, "
            f"and {second}. With K_0 held fixed too, {third}. {_finished(config, cases)}"
        ),
        showed="\n\n".join(_showed(config, cases, estimated)),
        setting=_setting(config, cases),
        differences=(
            "Köver et al. prove a limit for long strings, and make no comparison at one length. "
            f"Here strings have {config.bits} bits and K_0 is at most "
            f"{max(case['k0'] for case in cases)}, so no result can contradict their theorem.\n\n"
            "Training sees every string, so it shows fitting and not generalising. A correlation "
            "between volume and learning doesn't show that one causes the other. At a fixed "
            "average, more strings of zero sensitivity also mean more of high sensitivity, and "
            "the two can't be told apart. There is one architecture and one initialisation, "
            "whose scale was chosen to make volumes affordable."
        ),
        findings=findings,
        tables=[
            table("Rank correlations", _correlations(cases)),
            table("Functions", map(_row, cases)),
        ],
        panels=list(_panels(estimated)),
        caption=(
            "Each point is a function, with 95% intervals on the vertical axis. The first panel "
            "has all functions as they are. In the others, each value is less the mean of its set. "
            "The steps' intervals leave out what a seed does to all functions alike."
        ),
        values={"functions": cases},
    )


def _finished(config: Config, cases: list[Case]) -> str:
    runs = len(cases) * config.learning.seeds
    if unfinished := sum(case["unfinished"] for case in cases):
        return f"Of {runs:,} training runs, {unfinished} didn't learn their function in time."
    return f"All {runs:,} training runs learnt their function, so this is about speed, not failure."


def _findings(cases: list[Case]) -> Iterator[Finding]:
    sets = len(grouped(cases, set_of))
    for claim, (x, y, given) in _TESTS.items():
        found = within_sets(cases, x, y, given)
        fixed = (
            "average sensitivity, balance and K_0" if given else "average sensitivity and balance"
        )
        measured = (
            f"With {fixed} held fixed, the rank correlation of {_NAMES[x]} with {_NAMES[y]} is "
            f"{found}."
        )
        yield replace(claim, controls=sets - 1 + len(given)).finding(found, len(cases), measured)


def _showed(config: Config, cases: list[Case], estimated: list[Case]) -> Iterator[str]:
    volume, steps, by_volume = (
        slope(own, x, y).map(lambda log: 10**log)
        for own, x, y in (
            (estimated, "k0", _VOLUME),
            (cases, "k0", _STEPS),
            (estimated, _VOLUME, _STEPS),
        )
    )
    yield (
        f"Within a set, each further string of zero sensitivity multiplies the volume by {volume} "
        f"and the training steps by {steps}. Ten times the volume multiplies the steps by "
        f"{by_volume}. Over all {len(cases)} functions, with nothing held fixed, the steps have a "
        f"rank correlation of {overall(cases, _VOLUME, _STEPS)} with volume and of "
        f"{overall(cases, _AVERAGE, _STEPS)} with average sensitivity."
    )
    if estimated:
        volumes, logs = ([case[name] for case in estimated] for name in (_VOLUME, _STEPS))
        yield (
            f"The functions' log₁₀ volumes run from {min(volumes):.1f} to {max(volumes):.1f}, and "
            f"their steps from {10 ** min(logs):.0f} to {10 ** max(logs):.0f}."
        )
    doubtful = sum(case["status"] != "converged" for case in cases)
    yield (
        (
            f"Of the volumes, {doubtful} didn't converge. They stay in, and each verdict's "
            "interval covers the results with them at either end of their own intervals. "
            if doubtful
            else "Every volume converged. "
        )
        + f"Sampling error makes up {noise_share(estimated, _VOLUME):.0%} of the variance of log "
        f"volume within sets and {noise_share(cases, _STEPS):.0%} of that of log steps, and can "
        "only weaken a correlation."
    )


def _setting(config: Config, cases: list[Case]) -> str:
    learning = config.learning
    return (
        "There are "
        f"{len(cases)} functions of {config.bits} bits in {len(grouped(cases, set_of))} sets. "
        "Within a set they have the same average sensitivity and the same number of strings with "
        "the rarer answer, and differ in K_0. They are picked at random, and none is another with "
        "its bits reordered or negated, or its answer negated.\n\n"
        f"The model is {config.model.described()}. A function's volume is the chance that such a "
        f"draw gets every string right, by a margin of {config.margin:g}; it is the mean of "
        f"{config.sampling.repeats} runs of the sampler. Its training steps are those that "
        f"full-batch Adam, at a rate of {learning.rate:g}, takes from such a draw to the same "
        f"goal: the geometric mean of {learning.seeds} seeds, each stopped at {learning.steps:,}."
    )


def _correlations(cases: list[Case]) -> Iterator[dict[str, object]]:
    converged = [case for case in cases if case["status"] == "converged"]
    for x, y, given in [*_TESTS.values(), ("k0", _STEPS, (_VOLUME,))]:
        yield {
            "Between": f"{_NAMES[x]} and {_NAMES[y]}",
            "Also held fixed": ", ".join(_NAMES[name] for name in given) or "–",
            "Ignoring sets": overall(cases, x, y, given),
            "Within sets": within_sets(cases, x, y, given),
            "Within sets, converged only": within_sets(converged, x, y, given),
        }


def _row(case: Case) -> dict[str, object]:
    volume = estimate(case[_VOLUME], case["interval"])
    return {
        "Truth table": case["table"],
        "Rarer answers": case["minority"],
        "Average sensitivity": f"{case[_AVERAGE]:g}",
        "K_0": case["k0"],
        "log₁₀ volume": volume + ("" if case["status"] == "converged" else f", {case['status']}"),
        "Steps": estimate(*_measured(case, _STEPS).map(lambda log: 10**log)),
    }


def _measured(case: Case, name: str) -> Estimate:
    return Estimate(case[name], case["interval" if name == _VOLUME else "steps_interval"])


def _panels(cases: list[Case]) -> Iterator[Panel]:
    labels = {"k0": "K_0", _VOLUME: "log₁₀ volume", _STEPS: "log₁₀ steps"}
    colour = COLOUR["transformer"]
    steps = [_measured(case, _STEPS) for case in cases]
    points = series("", [case[_VOLUME] for case in cases], steps, "points", colour)
    yield panel("All functions: volume and learning", labels[_VOLUME], labels[_STEPS], [points])
    for x, y in ((_VOLUME, _STEPS), ("k0", _VOLUME), ("k0", _STEPS)):
        shifted = [
            _measured(case, y).map(float(value - case[y]).__add__)
            for case, value in zip(cases, centred(cases, y), strict=True)
        ]
        yield panel(
            f"Within sets: {_NAMES[x]} and {'learning' if y == _STEPS else 'volume'}",
            f"{labels[x]}, less its set's mean",
            f"{labels[y]}, less its set's mean",
            [series("", centred(cases, x), shifted, "points", colour)],
            guides=[Guide(y=0)],
        )
