"""An assessment's report: its tables, its figure and its method."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import product
from typing import Any

from flipscope.core import as_json
from flipscope.studies.assessment._sentences import facts, headline, listed, percent
from flipscope.studies.assessment._settings import LADDER, Config
from flipscope.studies.assessment._values import CARRIED, Readings, tabulate
from flipscope.studies.builtin.shared.estimates import Estimate, proportion
from flipscope.studies.builtin.shared.figures import COLOUR, panel, series
from flipscope.studies.spec import Guide, Outcomes, Panel, Series, Summary, Table

_OWN_COLOURS = (1, 2, 8, 9, 10, 5, 7, 6)
_ON_DATA = {"sensitivity": "sensitivity", "held_out_accuracy": "held-out accuracy"}
_LIMITS = (
    "A function that isn't learnt here may be learnt with more steps, more parameters or another "
    "optimiser. Five Boolean functions show a bias, and don't predict accuracy on a real task. "
    "Equal parameters aren't equal compute, and small references are weak ones. A volume errs low "
    "more often than high, and one on a few bits says little about long strings. Intervals and "
    "tests aren't corrected for their number."
)


def summarise(config: Config, outcomes: Outcomes) -> Summary:
    found = Readings(config, as_json(tabulate(outcomes)))
    refusals = {row["reason"]: None for row in found.values["volumes"] if "reason" in row}
    return Summary(
        headline=headline(found),
        facts=[*facts(found), *(("No volumes", reason) for reason in refusals)],
        setting="\n\n".join(_method(found)),
        differences=_LIMITS,
        tables=list(_tables(found)),
        panels=[each for each in _panels(found) if each.series],
        caption="Bars are 95% intervals over seeds. Dashed lines are the references. A missing "
        "point is a volume that wasn't reached, a function that no seed learnt, or a length that "
        "the model can't read.",
        values=found.values,
    )


def _tables(found: Readings) -> Iterator[Table]:
    config, names = found.config, found.names
    lengths = config.profiles.lengths
    sizes = {name: row["parameters"] for name, row in found.values["architectures"].items()}
    yield Table(
        title="Sensitivity at initialisation, in % of flips",
        columns=["Architecture", "Parameters", *(f"{bits} bits" for bits in lengths)],
        rows=[
            [n, f"{sizes[n]:,}", *(percent(found.at_start(n, b)) for b in lengths)] for n in names
        ],
    )
    yield Table(
        title=f"log₁₀ volume at {config.volumes.bits} bits",
        columns=["Architecture", *LADDER],
        rows=[[name, *(_volume(found, name, function) for function in LADDER)] for name in names],
    )
    for bits in config.lengths:
        longest = bits * config.learning.longer[-1]
        columns = ["Function", "Architecture", "Seeds that learnt", "Their steps", "Usual rate"]
        columns += ["Held out, %", f"At {longest} bits, %", "Seeds that carried"]
        rows = [[f, n, *_learning(found, n, f, bits)] for f, n in product(LADDER, names)]
        yield Table(title=f"Learning at {bits} bits", columns=columns, rows=rows)
    if found.values["data"]:
        level = found.matched_level
        columns = ["Architecture", "Parameters", "Sensitivity, %", "Training accuracy, %"]
        yield Table(
            title=f"Your data, at {found.values['table']['levels'][level]:.0%} training accuracy",
            columns=[*columns, "Held out, %", "Steps", "Training GFLOPs"],
            rows=[[name, *_on_data(found, name, level)] for name in names],
        )


def _volume(found: Readings, name: str, function: str) -> str:
    row = found.row("volumes", name=name, function=function)
    if row["status"] == "stalled":
        return "not reached"
    return str(found.volume(name, function)) + ", noisy" * (row["status"] == "noisy")


def _learning(found: Readings, name: str, function: str, bits: int) -> list[str]:
    runs, seeds = found.runs(name, function, bits), found.config.seeds
    rates = Counter(f"{run['rate']:g}" for run in runs.learnt).most_common(1) or [("–", 0)]
    accuracies = percent(runs.accuracy()), percent(runs.accuracy(-1))
    counts = [f"{len(each)} of {seeds}" for each in (runs.learnt, runs.carried)]
    carried = counts[1] if runs.accuracy(-1).known else "can't read them"
    return [counts[0], str(runs.steps), rates[0][0], *accuracies, carried]


def _on_data(found: Readings, name: str, level: int) -> list[str]:
    parameters = found.row("data", name=name, seed=found.config.first_seed)["parameters"]
    shares = (
        found.measured(name, level, of) for of in ("sensitivity", "accuracy", "held_out_accuracy")
    )
    steps, flops = (found.measured(name, level, of) for of in ("steps", "flops"))
    return [f"{parameters:,}", *map(percent, shares), str(steps), str(flops.map(lambda n: n / 1e9))]


def _panels(found: Readings) -> Iterator[Panel]:
    config, bits, unit = found.config, found.config.lengths[-1], (-0.04, 1.04)
    colours = COLOUR | {n: _OWN_COLOURS[at % len(_OWN_COLOURS)] for at, n in enumerate(found.own)}

    def lines(points: Callable[[str], Mapping[Any, Estimate]], style: str = "") -> list[Series]:
        return [
            series(n, points(n), style or ("line" if n in found.own else "dashed"), colours[n])
            for n in found.names
        ]

    def by_length(of: str) -> list[Series]:
        return lines(lambda n: {b: found.at_start(n, b, of) for b in config.profiles.lengths})

    def by_function(estimate: Callable[[str, str], Estimate]) -> list[Series]:
        return lines(lambda n: {f.replace(" ", "\n"): estimate(n, f) for f in LADDER}, "points")

    def by_level(of: str) -> list[Series]:
        levels = list(enumerate(found.values["table"]["levels"]))
        return lines(lambda n: {level: found.measured(n, at, of) for at, level in levels})

    chance = [Guide(y=0.5, label="a random function")]
    title = "Sensitivity at initialisation"
    yield panel(title, "bits", "share of flips", by_length("sensitivity"), "xy", guides=chance)
    title, shares = "Strings that no flip changes", by_length("insensitive_share")
    yield panel(title, "bits", "share of strings", shares, "x", y_limits=unit)
    yield panel(f"Volume at {config.volumes.bits} bits", "", "log₁₀", by_function(found.volume))
    learnt = by_function(lambda n, f: proportion(len(found.runs(n, f).learnt), config.seeds))
    yield panel(f"What is learnt at {bits} bits", "", "share of seeds", learnt, y_limits=unit)
    steps, budget = by_function(lambda n, f: found.runs(n, f).steps), config.learning.steps
    limits = {"y_limits": (config.learning.check_every / 2, 2 * budget)}
    guides = [Guide(y=budget, label="budget")]
    yield panel("Steps, where learnt", "", "steps", steps, "y", guides=guides, **limits)
    title = f"Tested at {bits * config.learning.longer[-1]} bits"
    carried, guides = by_function(lambda n, f: found.runs(n, f).accuracy(-1)), [Guide(y=0.5)]
    yield panel(title, "", "accuracy", carried, y_limits=(0.4, 1.03), guides=guides)
    if found.values["data"]:
        for of, label in _ON_DATA.items():
            yield panel(f"Your data: {label}", "training accuracy", label, by_level(of))


def _method(found: Readings) -> Iterator[str]:
    config, learning = found.config, found.config.learning
    widths = [
        f"{row['options']['width']} for the {name}"
        for name, row in found.values["architectures"].items()
        if row["reference"]
    ]
    yield (
        f"The references have two layers, PyTorch's own initialisation, and the width that comes "
        f"nearest to the parameters of {found.own[0]} at {config.lengths[-1]} bits: "
        f"{listed(widths)}. Profiles are of {config.profiles.models} new models at each length, "
        "each cut at its median logit; constant ones are left out."
    )
    yield (
        "FIRST is the first bit, and the sparse parity is that of the first two. MAJORITY's twin "
        "negates the first bit before the vote, which leaves the sensitivity profile as it was. A "
        "volume is the chance that a new model gets every string right, from "
        f"{config.volumes.repeats} independent runs. It is noisy if they differ by more than a "
        f"factor of 3, and not reached if they stalled or passed {config.volumes.floor:g}."
    )
    shortest = found.values["learning"][0]["shortest"]
    lengths = f"Each batch has a random length, from {shortest} bits up."
    if shortest == config.lengths[-1]:
        lengths = "One model reads only one length, so all train at that length alone."
    yield (
        f"Each of {config.seeds} seeds is trained by Adam on fresh strings, at each of the rates "
        f"{listed([f'{rate:g}' for rate in learning.rates])}, and keeps the first that learns. "
        f"{lengths} A quarter of the full-length strings is never trained on: a seed has learnt "
        f"when it gets 99% of 1,000 right there, and again in the rest. After {learning.settle} "
        f"more steps it has carried the function if it gets {CARRIED:.0%} of the longest strings "
        "right. An architecture learns or carries a function if more than half of its seeds do. "
        "Two are told apart where Fisher's exact test on those counts gives p < 0.05."
    )
    if table := found.values.get("table"):
        yield (
            f"Your data gave {table['rows']:,} training rows in {table['classes']} classes, of up "
            f"to {table['length']} {table['unit']}s from a vocabulary of {table['vocabulary']:,}. "
            f"The references are sized again for it. One {table['unit']} of a training row is "
            "replaced by one drawn from all the training rows, which may be the same. Every "
            "architecture faces the same draws, so no scale of embeddings matters. They are "
            "compared at the highest of four training accuracies that all their seeds reach. FLOPs "
            "count matrix products and convolutions, at the rate that was kept."
        )
