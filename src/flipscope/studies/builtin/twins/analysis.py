"""Each twin against its symmetric function, and that gap against what sensitivity costs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from flipscope.core import Floats
from flipscope.studies.spec import Guide, Outcomes, Panel

from ..shared.boolean import count, log_steps, train
from ..shared.claims import Claim
from ..shared.estimates import UNKNOWN, Estimate, Estimates, across, geometric, proportion
from ..shared.figures import named, panel, series
from ..shared.summary import Values
from ..shared.volumes import measure_volume
from .trials import MLP, Config

Case = tuple[str, str]
"""A function, and which of its bits are negated."""

_VOLUME = Claim(
    key="volume",
    claim="A twin has far less volume than its symmetric function",
    quantity="The mean gap in log₁₀ volume",
    smallest=1,
    spread=0.2,
    units="runs of the sampler",
)
_SLOWER = Claim(
    key="learning",
    claim="A twin takes longer to learn",
    quantity="The ratio of their steps",
    scale="ratio",
    null=1,
    smallest=2,
    spread=0.25,
)
CLAIMS = [
    _VOLUME,
    replace(
        _VOLUME,
        key="share",
        claim="Losing symmetry costs MAJORITY much of the volume that PARITY lacks",
        quantity="Its twins' gap ÷ PARITY's",
        smallest=0.33,
        spread=0.05,
    ),
    _SLOWER,
    replace(
        _SLOWER,
        key="band",
        claim="MAJORITY's random twin takes longer than BAND, though it is less sensitive",
        paper="Both papers expect the less sensitive function to be the easier",
        smallest=1.5,
    ),
    Claim(
        key="mlp",
        claim="An MLP on ±1 inputs learns twins equally soon, as it must",
        quantity="The ratio of their steps",
        within=(0.8, 1.25),
    ),
]
CAPTION = "Volumes that didn't converge are left out. Dashed lines are twins."


def tabulate(config: Config, outcomes: Outcomes) -> Values:
    """By model, function and negated bits; then by score for volumes, and by length for runs."""
    volumes, runs = {}, {}
    for o in outcomes.of(measure_volume):
        volumes[_key(o["name"], o["family"], o["negated"], o["score"])] = o.values
    for o in outcomes.of(train):
        runs[_key(o["name"], o["family"], o["negated"], o["bits"])] = o.values["runs"]
    return {"volumes": volumes, "runs": runs}


def _key(*parts: object) -> str:
    return ", ".join(map(str, parts))


def _volume(values: Values, model: str, case: Case, score: str | None = None) -> Floats:
    """Each run's log₁₀ volume, or NaN if they didn't converge."""
    found = values["volumes"][_key(model, *case, score or ("chance", "separation")[model == MLP])]
    return np.array(found["repeats"], float) * (1 if found["status"] == "converged" else math.nan)


def _steps(config: Config, values: Values, model: str, case: Case, bits: int) -> Floats:
    return log_steps(values["runs"][_key(model, *case, bits)], config.steps, config.seeds)


def _learnt(config: Config, values: Values, model: str, case: Case, bits: int) -> Estimate:
    return proportion(count(values["runs"][_key(model, *case, bits)]), config.seeds)


def _mean(rows: Sequence[Floats]) -> Floats:
    """For each run or seed, over the rows that are known."""
    known = [row for row in rows if np.isfinite(row).all()]
    return np.mean(known, axis=0) if known else np.zeros(0)


def _pairs(config: Config) -> list[tuple[Case, Case]]:
    """Each twin, and its symmetric function."""
    return [((f, twin), (f, "none")) for f, own in config.twins.items() for twin in own]


def _gap(values: Values, models: Sequence[str], pairs: Sequence[tuple[Case, Case]]) -> Floats:
    """The second case's log₁₀ volume less the first's."""
    return _mean([_volume(values, m, b) - _volume(values, m, a) for m in models for a, b in pairs])


def _ratio(
    config: Config,
    values: Values,
    models: Sequence[str],
    pairs: Sequence[tuple[Case, Case]],
    lengths: Sequence[int],
) -> Estimate:
    """The first case's steps ÷ the second's, wherever half of the seeds learn either."""
    logs = [
        _steps(config, values, model, a, bits) - _steps(config, values, model, b, bits)
        for model in models
        for a, b in pairs
        for bits in lengths
        if max(_learnt(config, values, model, case, bits).value for case in (a, b)) >= 0.5
    ]
    return geometric(_mean(logs))


def estimates(config: Config, values: Values) -> Estimates:
    models, pairs, majority = list(config.models()), _pairs(config), ("majority", "none")
    of_majority = [pair for pair in pairs if pair[1] == majority]
    of_parity = [(("parity", "none"), majority)]
    rivals = [(("majority", "random"), ("band", "none"))]
    found: Estimates = {}
    for part, some in {"": models, **{f": {model}": [model] for model in models}}.items():
        found[f"volume{part}"] = across(_gap(values, some, pairs))
        gaps = [[_gap(values, [m], each) for each in (of_majority, of_parity)] for m in some]
        shares = [twins / parity for twins, parity in gaps if len(twins) and len(parity)]
        found[f"share{part}"] = across(_mean(shares))
        found[f"learning{part}"] = _ratio(config, values, some, pairs, config.lengths)
        if "band" in config.twins and "random" in config.twins["majority"]:
            found[f"band{part}"] = _ratio(config, values, some, rivals, config.lengths)
    found["mlp"] = _ratio(config, values, [MLP], pairs, config.lengths)
    found["the MLP's gap in log₁₀ volume"] = across(_gap(values, [MLP], pairs))
    everything = [(("majority", "all"), majority)]
    found["the gap with all bits negated"] = across(_gap(values, models[:1], everything))
    second = (_volume(values, models[0], ("majority", n), "errors") for n in ("none", "half"))
    found["the second sampler's gap, first half negated"] = across(np.subtract(*second))
    for bits in config.lengths:
        found[f"ratio of steps at {bits} bits"] = _ratio(config, values, models, pairs, [bits])
    for name, own in values["volumes"].items():
        interval = own["status"] == "converged" and tuple(own["interval"])
        point = Estimate(own["log10_volume"], interval) if interval else UNKNOWN
        found[f"log₁₀ volume, {name}"] = point
    for name, runs in values["runs"].items():
        found[f"share learnt, {name}"] = proportion(count(runs), config.seeds)
    return found


def panels(config: Config, values: Values) -> Iterator[Panel]:
    models, cases = list(config.models()), config.cases()
    labels = {case: named(case[0]) + f", {case[1]}" * (case[1] != "none") for case in cases}
    shown = labels | {("parity", "none"): "PARITY"}
    points = [
        series(m, {label: across(_volume(values, m, c)) for c, label in shown.items()}, "points")
        for m in models
    ]
    yield panel(f"Volume at {config.bits} bits", "", "log₁₀ volume", points)
    for model in (*models, MLP):
        lines = [
            series(
                label,
                {n: geometric(_steps(config, values, model, case, n)) for n in config.lengths},
                "line" if case[1] == "none" else "dashed",
            )
            for case, label in labels.items()
        ]
        guides = [Guide(y=config.steps, label="budget")]
        yield panel(f"Learning: {model}", "bits", "steps", lines, "xy", guides=guides)
