"""The ranking by volume against that by training, and the first design against the standard."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from flipscope.core import Floats
from flipscope.studies.spec import Guide, Outcomes, Panel

from ..shared.boolean import count, log_steps, train
from ..shared.claims import Claim
from ..shared.estimates import Estimate, Estimates, across, geometric, proportion, rank_correlation
from ..shared.figures import named, panel, series
from ..shared.summary import Values
from ..shared.volumes import measure_volume
from .trials import OTHERS, PATIENT, Config, on_text

CLAIMS = [
    Claim(
        key="ranking",
        claim="Designs that give PARITY more volume at 5 bits learn it sooner on longer strings",
        paper="Köver et al. suggest designing for volume, and don't test it",
        quantity="The rank correlation",
        scale="correlation",
        smallest=0.7,
        spread=1,
        units="designs",
    ),
    *(
        Claim(
            key=key,
            claim=f"The design that volume ranks first learns PARITY at the {key} length",
            quantity="The share that learn it",
            within=(0.5, math.inf),
        )
        for key in ("shortest", "longest")
    ),
    *(
        Claim(
            key=family,
            claim=f"It takes less than twice the standard design's steps on {named(family)}",
            quantity="The ratio of their steps",
            within=(-math.inf, 2),
        )
        for family in OTHERS
    ),
    Claim(
        key="text",
        claim="It loses less than two points of accuracy on text",
        quantity="Its gain in points",
        within=(-2, math.inf),
    ),
]
CAPTION = "Each point is a design. A run that fails counts at the budget."


def tabulate(config: Config, outcomes: Outcomes) -> Values:
    return {
        "volumes": {o["name"]: o.values for o in outcomes.of(measure_volume)},
        "runs": {
            f"{o['name']}: {o['family']}, {o['bits']}": o.values["runs"] for o in outcomes.of(train)
        },
        "text": {o["name"]: o.values["accuracy"] for o in outcomes.of(on_text)},
    }


def _log_volume(values: Values, name: str) -> float:
    """One that the sampler never reached ranks last."""
    return values["volumes"][name]["log10_volume"] or -100


def _steps(config: Config, values: Values, name: str, family: str, bits: int) -> Floats:
    return log_steps(values["runs"][f"{name}: {family}, {bits}"], config.steps, config.seeds)


def _learnt(config: Config, values: Values, name: str, bits: int) -> Estimate:
    return proportion(count(values["runs"][f"{name}: parity, {bits}"]), config.seeds)


def estimates(config: Config, values: Values) -> Estimates:
    (first, *_, last), lengths = config.compared, config.lengths
    volumes = [_log_volume(values, name) for name in config.designs]
    steps = [
        [_steps(config, values, n, "parity", bits) for bits in lengths] for n in config.designs
    ]
    found = {
        "ranking": rank_correlation(volumes, -np.mean(steps, axis=(1, 2))),
        "shortest": _learnt(config, values, first, lengths[0]),
        "longest": _learnt(config, values, first, lengths[-1]),
        "text": across(100 * np.subtract(values["text"][first], values["text"][last])),
    }
    for family, name in itertools.product(OTHERS, config.compared[:-1]):
        own, usual = (_steps(config, values, each, family, lengths[0]) for each in (name, last))
        key = family if name == first else f"{name}, ratio of steps on {named(family)}"
        found[key] = geometric(own - usual)
    for name in config.designs:
        volume = values["volumes"][name]
        interval = tuple(volume["interval"]) if volume["status"] == "converged" else None
        found[f"{name}, log₁₀ volume"] = Estimate(volume["log10_volume"] or math.nan, interval)
        for bits in lengths:
            found[f"{name}, share learnt at {bits} bits"] = _learnt(config, values, name, bits)
    for name, accuracies in values["text"].items():
        found[f"{name}, accuracy on text"] = across(accuracies)
    runs = values["runs"][f"{PATIENT}: parity, {config.patient_bits}"]
    strings = np.log([run["steps"] * config.patient.batch_size for run in runs])
    found[f"{PATIENT}, share learnt"] = proportion(count(runs), len(runs))
    found[f"{PATIENT}, strings seen"] = geometric(strings)
    return found


def panels(config: Config, values: Values) -> Iterator[Panel]:
    reached = [name for name in config.designs if values["volumes"][name]["log10_volume"]]
    for bits in config.lengths:
        points = [
            (_log_volume(values, name), geometric(_steps(config, values, name, "parity", bits)))
            for name in reached
        ]
        labels = f"PARITY at {bits} bits", f"log₁₀ volume at {config.bits} bits", "steps"
        guides = [Guide(y=config.steps, label="budget")]
        yield panel(*labels, [series("", points, "points")], "y", guides=guides)
