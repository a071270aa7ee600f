import math

import numpy as np
import pytest

from flipscope.boolean import BooleanFunction, cube
from flipscope.studies.builtin.shared.boolean import target, truth_table
from flipscope.studies.builtin.twins import analysis
from flipscope.studies.builtin.twins.trials import PRESETS, trials


@pytest.mark.parametrize("family", ["majority", "band"])
@pytest.mark.parametrize("negated", ["half", "alternate", "random"])
def test_a_twin_keeps_the_profile_and_loses_the_symmetry(family, negated):
    own, twin = ([int(bit) for bit in truth_table(family, 7, n)] for n in ("none", negated))
    profiles = [list(BooleanFunction.from_table(table).profile()) for table in (own, twin)]
    assert profiles[0] == profiles[1]
    ones = cube(7).sum(axis=1)
    answers = [len(set(zip(ones, table, strict=True))) for table in (own, twin)]
    assert answers[0] == 8 < answers[1]


@pytest.mark.parametrize("bits", [5, 15, 31, 63])
def test_band_is_about_balanced_and_more_sensitive_than_majority(bits):
    strings = np.tri(bits + 1, bits, -1, dtype=np.int64)  # One for each number of ones.
    chances = np.array([math.comb(bits, k) for k in range(bits + 1)]) / 2.0**bits

    def sensitivity(answers):
        return (chances * np.arange(bits + 1))[1:] @ (answers[1:] != answers[:-1])

    band, majority = (target(family, bits)(strings) for family in ("band", "majority"))
    assert 0.35 < chances @ band < 0.65
    assert 1.3 < sensitivity(band) / sensitivity(majority) < 2


def test_the_estimates_recover_planted_gaps():
    config, values = PRESETS["full"], {"volumes": {}, "runs": {}}
    for trial in trials(config):
        of = trial.settings | trial.labels
        key = f"{of['name']}, {of['family']}, {of['negated']}, {of.get('score') or of['bits']}"
        twin = of["negated"] not in ("none", "all") and of["name"] != "MLP"
        if "score" in of:
            log = -12 if of["family"] == "parity" else -4 - 2 * twin
            found = {"log10_volume": log, "interval": (log - 1, log + 1), "repeats": [log] * 4}
            values["volumes"][key] = found | {"status": "converged"}
        else:
            steps = 300 if twin else 100
            values["runs"][key] = [{"steps": steps, "status": "learnt"}] * config.seeds
    values["volumes"]["learned × 1, band, half, chance"] |= {
        "status": "noisy",
        "repeats": [-50] * 4,
    }
    found = analysis.estimates(config, values)
    wanted = {"volume": 2, "share": 0.25, "learning": 3, "band": 3, "mlp": 1}
    assert {key: found[key].value for key in wanted} == pytest.approx(wanted)


def test_the_study_runs(run_study):
    result = run_study("twins", steps=20, prior={"width": 8})
    assert {finding.key for finding in result.summary.findings} == {
        *("volume", "share", "learning", "mlp")
    }
