import math

import pytest

from flipscope.studies.builtin.designs import analysis
from flipscope.studies.builtin.designs.trials import OTHERS, PATIENT, PRESETS


def test_a_sine_with_faint_positions_has_more_volume_and_learns_parity(run_study):
    result = run_study("designs", steps=200, seeds=1, text_steps=20)
    values = result.summary.values
    sine, standard = (own["log10_volume"] for own in values["volumes"].values())
    assert sine > standard + 1
    statuses = [runs[0]["status"] for key, runs in values["runs"].items() if "parity, 10" in key]
    assert statuses == ["learnt", "failed"]


def test_the_estimates_recover_a_planted_ranking():
    config, values = PRESETS["full"], {"volumes": {}, "runs": {}, "text": {}}

    def runs(steps):
        return [{"steps": steps, "status": "learnt"}] * config.seeds

    for place, name in enumerate(config.designs, 1):
        values["volumes"][name] = {"log10_volume": -place, "status": "noisy"}
        values["text"][name] = [0.8 - place / 1000] * config.seeds
        for family in ("parity", *OTHERS):
            values["runs"] |= {f"{name}: {family}, {n}": runs(10 * place) for n in (16, 32)}
        values["runs"][f"{name}: parity, 64"] = []
    values["volumes"][name] = {"log10_volume": None, "status": "stalled"}
    values["runs"][f"{PATIENT}: parity, {config.patient_bits}"] = runs(100)
    found = analysis.estimates(config, values)
    wanted = {"ranking": 1, "shortest": 1, "longest": 0, "first": 1 / 14, "text": 1.3}
    assert {key: found[key].value for key in wanted} == pytest.approx(wanted)
    assert math.isnan(found[f"{name}, log₁₀ volume"].value)
