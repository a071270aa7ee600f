"""Estimates from the records of formats study/1 and study/2, for today's claims and pages.

These records are never edited. Where one kept its raw numbers, the study's own analysis reads them.
Any other figure is taken as the record gives it: from its panels, its tables or its text. When a
study is run again, delete its function here and its row of `COMMITTED`.
"""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal

import numpy as np

from flipscope.studies import StudyResult
from flipscope.studies.builtin import module_of
from flipscope.studies.builtin.shared.estimates import (
    Estimate,
    Estimates,
    difference,
    one_of_many,
    proportion,
)

# These runs didn't note their start or commit. This is the first commit to hold each one's trials.
COMMITTED = {
    "constructions": ("c88c5b3", "2026-12-27"),
    "grokking": ("1d9f495", "2026-12-25"),
    "init-profiles": ("94fc3f9", "2026-12-26"),
    "interventions": ("40b7a68", "2026-12-27"),
    "learnability": ("94fc3f9", "2026-12-26"),
    "photographs": ("97d26ad", "2026-12-29"),
    "profiles": ("55ff608", "2026-12-27"),
    "progress": ("8c5779e", "2026-12-26"),
    "remedies": ("94fc3f9", "2026-12-26"),
    "robustness": ("c88c5b3", "2026-12-27"),
    "sparse-vs-frequent": ("723e798", "2026-12-26"),
    "spectral-bias": ("c88c5b3", "2026-12-27"),
    "volume": ("824bb3f", "2026-12-27"),
}

_NUMBER = r"(-?\d[\d,]*(?:\.\d+)?(?:e-?\d+)?)"
_PRINTED = re.compile(rf"{_NUMBER}(%| points)?(?: \({_NUMBER}%? to {_NUMBER}%?\))?")


def estimates(record: StudyResult) -> Estimates:
    """A planned claim keeps the very estimate that its run stored."""
    return recomputed(record) | stored(record)


def stored(record: StudyResult) -> Estimates:
    found = {}
    for finding in record.summary.findings:
        if sample := re.search(r"With ([\d,]+), and the spread found", finding.rule):
            units = int(sample[1].replace(",", ""))
            found[finding.key] = Estimate(finding.value, finding.interval, units)
    return found


def recomputed(record: StudyResult) -> Estimates:
    return _READERS.get(record.study, analysed)(record)


def analysed(record: StudyResult, values: dict | None = None) -> Estimates:
    """What today's analysis makes of the record's values, or of those in today's layout."""
    config = module_of(record.study, "trials").PRESETS["full"]
    return module_of(record.study, "analysis").estimates(config, values or record.summary.values)


def printed(text: str, after: str = "", *, outwards: bool = False) -> Estimate:
    """The first number that follows `after`. `outwards` widens its interval by its rounding."""
    match = _PRINTED.search(text.replace("−", "-"), text.index(after) + len(after))
    value, unit, *ends = (part and part.replace(",", "") for part in match.groups())
    interval = None
    if ends[0]:
        low, high = map(Decimal, ends)
        if outwards:  # They were printed to two digits.
            low, high = low - _half_a_digit(low), high + _half_a_digit(high)
        interval = float(low), float(high)
    return Estimate(float(value), interval).map(lambda x: x / 100 if unit else x)


def _half_a_digit(number: Decimal) -> Decimal:
    return Decimal(5).scaleb(number.adjusted() - 2)


def cell(record: StudyResult, table: int, row: tuple[str, ...], column: str) -> str:
    """From the one row that starts with those cells."""
    found = record.summary.tables[table]
    [cells] = (own for own in found.rows if tuple(own[: len(row)]) == row)
    return cells[found.columns.index(column)]


def point(record: StudyResult, panel: int, label: str, x: object) -> Estimate:
    [line] = (each for each in record.summary.panels[panel].series if each.label == label)
    at = line.x.index(x)
    return Estimate(line.y[at], line.intervals and line.intervals[at])


def _constructions(record: StudyResult) -> Estimates:
    values, [radius] = record.summary.values, record.summary.findings
    found = {
        "radius": Estimate(radius.value, radius.interval, record.config["directions"]),
        "answers checked": Estimate(values["strings"]),
        "mistakes": Estimate(values["wrong"]),
    }
    for function, norm, margin, _, _, blowup, exponent in record.summary.tables[0].rows:
        found[f"{function}, {norm}, last margin"] = printed(margin)
        found[f"{function}, {norm}, blowup's exponent"] = printed(blowup)
        found[f"{function}, {norm}, radius's exponent"] = printed(exponent)
    return found


def _grokking(record: StudyResult) -> Estimates:
    """Its panels hold every reading, to four digits."""
    names = ("test_accuracy", "both", "one_token", "test_loss", "weight_norm", "margin")
    runs = [{} for _ in range(record.config["seeds"])]
    for name, panel in zip(names, record.summary.panels, strict=True):
        for line in panel.series:
            own = name.replace("test", "train") if line.style == "dotted" else name
            runs[line.colour] |= {"step": line.x, own: line.y}
    for run in runs:  # The embeddings' size wasn't drawn.
        run["embedding_rms"] = [math.nan] * len(run["step"])
    size = printed(record.summary.showed, "the embeddings' size by")
    return analysed(record, {"runs": runs}) | {"change in the embeddings' size": size}


def _init_profiles(record: StudyResult) -> Estimates:
    showed, models = record.summary.showed, record.config["models"]
    found = {
        "constant transformers, when cut at zero": printed(showed, "cut at zero,"),
        "exponent with one layer": printed(showed, "effect has slope"),
        "share of the largest effect that the gradient finds": printed(showed, "4,096 bits and"),
    }
    groups = {
        "scaled weights": ("uniform 10", "gaussian 10"),
        "Xavier weights": ("xavier-uniform", "xavier-gaussian"),
    }

    def lstm_less_transformer(schemes: tuple[str, ...]) -> Estimate:
        """The models weren't kept to be paired, so this is the widest that the cells allow."""
        gaps = []
        for scheme in schemes:
            a, b = (
                printed(cell(record, 0, (model, scheme), "Sensitivity"), outwards=True)
                for model in ("LSTM", "transformer")
            )
            gaps.append([a.value - b.value, *np.subtract(a.interval, b.interval[::-1])])
        value, low, high = np.mean(gaps, axis=0)
        return Estimate(value, (low, high), models)

    found["less-sensitive"] = lstm_less_transformer(sum(groups.values(), ()))
    for at, (group, schemes) in enumerate(groups.items(), start=1):
        paragraph = showed[showed.index(f"With {group}") :]
        found[f"against-lstms: {group}"] = printed(paragraph, "12 bits is")
        found[f"against-mlps: {group}"] = printed(paragraph, "against LSTMs and")
        found[f"less-sensitive: {group}"] = lstm_less_transformer(schemes)
        for name in ("transformer", "LSTM", "MLP"):
            found[f"{name}'s share at the longest length, {group}"] = point(record, at, name, 128)
    return found


def _learnability(record: StudyResult) -> Estimates:
    found = {
        "runs that failed": printed(record.summary.showed, "Of all 120 runs,"),
        "failed runs with no flip": printed(record.summary.showed, "Of the failed runs,"),
    }
    for line in record.summary.panels[0].series:
        for bits in line.x:
            found[f"{line.label} at {bits:g} bits, share learnt"] = point(
                record, 0, line.label, bits
            )
    return found


def _photographs(record: StudyResult) -> Estimates:
    summary, found = record.summary, {}
    probes = [row[0] for row in summary.tables[0].rows]
    for probe, x in zip(probes, summary.panels[1].series[0].x, strict=True):
        found[f"lead, {probe}"] = point(record, 1, "", x)
    for model, _, _, flips in summary.tables[1].rows:
        found[f"{model}, accuracy"] = printed(summary.showed.rpartition(" are ")[2], f"{model} ")
        for probe, count in zip(probes, flips.split(", "), strict=True):
            found[f"{model}, {probe}, flips seen"] = printed(count)
            found[f"{model}, {probe}, sensitivity"] = printed(cell(record, 0, (probe,), model))
    # The photographs' own rates weren't kept, so these two leads aren't paired.
    logs = {
        line.label: point(record, 0, line.label, 3.87).map(math.log)
        for line in summary.panels[0].series
    }
    vit = logs.pop("vit-base-patch16-224")
    return found | {
        f"pretrained: {n}": difference(own, vit).map(math.exp) for n, own in logs.items()
    }


def _progress(record: StudyResult) -> Estimates:
    values = {
        problem: columns | {"pairs": [], "halves": [], "controls_jumped": math.nan}
        for problem, columns in record.summary.values.items()
    }
    found = analysed(record, values)
    for problem in ("images", "text"):
        found[f"{problem}, growth of sensitivity"] = point(record, 3, problem, "before\na jump")
    agreement = printed(record.summary.showed, "on images and")
    return found | {"text, agreement of two halves of the examples": agreement}


def _remedies(record: StudyResult) -> Estimates:
    found = {}
    for case, arm, _, learnt, *_ in record.summary.tables[1].rows:
        counts = map(int, re.match(r"(\d+) of (\d+)", learnt).groups())
        found[f"{case}, {arm}, share learnt"] = proportion(*counts)
    return found


def _sparse_vs_frequent(record: StudyResult) -> Estimates:
    """The fixed tasks' runs come first."""
    config = record.config
    fixed, [optimizer] = config["seeds"] * len(config["tasks"]), config["optimizers"]
    runs = [
        run | {"part": "fixed" if at < fixed else "drawn", "optimizer": optimizer}
        for at, run in enumerate(record.summary.values["runs"])
    ]
    return analysed(record, {"runs": runs})


def _spectral_bias(record: StudyResult) -> Estimates:
    summary, seeds = record.summary, record.config["seeds"]
    found = {name: Estimate(summary.values[name]) for name in ("functions", "violations")}
    ratios = np.size(summary.values["log10_steps"]) // 2
    for attention in ("linear", "softmax"):
        rows = [row for row in summary.tables[0].rows if row[0].startswith(attention)]
        least = min((printed(row[4]) for row in rows), key=lambda ratio: ratio.value)
        log = replace(least, units=seeds).map(math.log)
        found[attention] = one_of_many(log, ratios).map(math.exp)
    for arm, row in {"linear": "linear, 2 layers", "MLP": "MLP"}.items():
        distance = cell(record, 0, (row, "NTK"), "Distance, averaged")
        found[f"{arm}, depth 2, NTK, distance"] = printed(distance)
    for line in summary.panels[3].series:
        slack = point(record, 3, line.label, "random transformers")
        found[f"random transformers, slack of the {line.label}"] = slack
    return found


_READERS: dict[str, Callable[[StudyResult], Estimates]] = {
    "constructions": _constructions,
    "grokking": _grokking,
    "init-profiles": _init_profiles,
    "learnability": _learnability,
    "photographs": _photographs,
    "progress": _progress,
    "remedies": _remedies,
    "sparse-vs-frequent": _sparse_vs_frequent,
    "spectral-bias": _spectral_bias,
}
