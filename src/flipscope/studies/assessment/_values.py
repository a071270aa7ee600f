"""An assessment's raw numbers, and the estimates and fixed rules that read them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from flipscope.core import TAIL
from flipscope.studies.assessment._ladder import ladder_volume, profile, race
from flipscope.studies.assessment._settings import Config
from flipscope.studies.assessment._table import on_table
from flipscope.studies.builtin.shared.estimates import (
    UNKNOWN,
    Estimate,
    across,
    geometric,
    mean_share,
    rounded,
)
from flipscope.studies.spec import Outcomes

CARRIED = 0.9
"""The accuracy on the longest strings at which a seed has carried what it learnt."""
Row = dict[str, Any]


def tabulate(outcomes: Outcomes) -> dict[str, Any]:
    """What the result stores as `summary.values`."""

    def rows(trial: Any, *names: str) -> list[Row]:
        return [{n: o[n] for n in ("name", *names)} | dict(o.values) for o in outcomes.of(trial)]

    profiles = rows(profile, "bits")
    for row in profiles:
        shares = np.reshape(row.pop("shares"), (-1, row["bits"] + 1))
        row["sensitivity"] = rounded(shares @ np.arange(row["bits"] + 1) / row["bits"])
        row["insensitive_share"] = rounded(shares[:, 0])
        row["mean_profile"] = rounded(shares.mean(axis=0)) if len(shares) else []
    described = ("parameters", "reference")
    values = {
        "architectures": {
            o["name"]: {n: o[n] for n in described} | {"options": o["arch"].value.prior.options}
            for o in outcomes.of(race)
        },
        "profiles": profiles,
        "volumes": rows(ladder_volume, "function"),
        "learning": rows(race, "function", "bits", "shortest"),
        "data": rows(on_table, "seed", "parameters"),
    }
    for outcome in outcomes.of(on_table)[:1]:
        table = outcome["table"].value
        sizes = dict(zip(("length", "vocabulary", "classes"), table.sizes, strict=True))
        values["table"] = sizes | {
            "levels": table.levels,
            "unit": table.unit,
            "rows": table.trained,
        }
    return values


@dataclass(frozen=True)
class Runs:
    """All seeds of one architecture on one function at one length."""

    runs: list[Row]

    @property
    def learnt(self) -> list[Row]:
        return [run for run in self.runs if run["status"] == "learnt"]

    @property
    def carried(self) -> list[Row]:
        return [run for run in self.learnt if (run["longer"][-1] or 0) >= CARRIED]

    @property
    def learns(self) -> bool:
        return 2 * len(self.learnt) > len(self.runs)

    @property
    def carries(self) -> bool:
        return 2 * len(self.carried) > len(self.runs)

    @property
    def steps(self) -> Estimate:
        return geometric(np.log([run["steps"] for run in self.learnt]))

    def accuracy(self, place: int | None = None) -> Estimate:
        """Over all seeds: on held-out strings, or at the `place`-th of the longer lengths."""
        found = [r["held_out_accuracy"] if place is None else r["longer"][place] for r in self.runs]
        return UNKNOWN if None in found else across(found).cut(0, 1)


@dataclass(frozen=True)
class Readings:
    """Estimates from the values of `tabulate`."""

    config: Config
    values: dict[str, Any]

    @property
    def names(self) -> list[str]:
        return list(self.values["architectures"])

    @property
    def own(self) -> list[str]:
        return [name for name, row in self.values["architectures"].items() if not row["reference"]]

    def row(self, part: str, **wanted: Any) -> Row:
        [row] = [row for row in self.values[part] if wanted.items() <= row.items()]
        return row

    def at_start(self, name: str, bits: int, of: str = "sensitivity") -> Estimate:
        return mean_share(self.row("profiles", name=name, bits=bits)[of])

    def volume(self, name: str, function: str) -> Estimate:
        row = self.row("volumes", name=name, function=function)
        if row.get("log10_volume") is None:
            return UNKNOWN
        return Estimate(row["log10_volume"], tuple(row["interval"]), len(row["repeats"]))

    def runs(self, name: str, function: str, bits: int | None = None) -> Runs:
        bits = bits or self.config.lengths[-1]
        return Runs(self.row("learning", name=name, function=function, bits=bits)["runs"])

    def told_apart(self, first: int, second: int) -> bool:
        """Whether two counts of seeds differ, by Fisher's exact test."""
        table = [[count, self.config.seeds - count] for count in (first, second)]
        return stats.fisher_exact(table).pvalue < 2 * TAIL

    def on_data(self, name: str, level: int) -> list[Row]:
        """Each seed's reading at a level of training accuracy; none unless all reached it."""
        seeds = [row["readings"] for row in self.values["data"] if row["name"] == name]
        return [each[level] for each in seeds] if all(len(each) > level for each in seeds) else []

    @property
    def matched_level(self) -> int:
        """The highest that all reach, leaving out any architecture that reaches not even one."""
        entered = [name for name in self.names if self.on_data(name, 0)]
        levels = range(len(self.values["table"]["levels"]))
        return max(at for at in levels if all(self.on_data(name, at) for name in entered))

    def measured(self, name: str, level: int, of: str = "sensitivity") -> Estimate:
        return across(reading[of] for reading in self.on_data(name, level)).cut(0)
