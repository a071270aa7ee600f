"""The study `learnability`."""

import math

import pytest
import torch

from flipscope.boolean import cube
from flipscope.studies.builtin.learnability import analysis, trials
from flipscope.studies.builtin.learnability.claims import CLAIMS
from flipscope.studies.builtin.learnability.config import PRESETS
from flipscope.studies.builtin.shared.boolean_training import BooleanRecipe, untrained


def test_first_is_learnt_with_its_own_profile_and_parity_is_not(run_study):
    summary = run_study(
        "learnability", families=["parity", "first"], steps=75, volumes=None
    ).summary
    assert summary.values["outcomes"] == {
        "parity": {"6": ["failed"] * 2},  # So 8 bits isn't tried.
        "first": {"6": ["learnt"] * 2, "8": ["learnt"] * 2},
    }
    parity, first = ([series.y for series in panel.series] for panel in summary.panels[2:])
    assert parity[0] != parity[1] == [0, 0, 0, 0, 0, 0, 1]
    assert first[0] == first[1] == [0, 1, 0, 0, 0, 0, 0, 0, 0]
    assert [finding.key for finding in summary.findings] == ["bias-persists"]


def test_volumes_are_set_beside_training_when_asked_for(run_study):
    volumes = {"lengths": {"first": [1]}, "checks": {}, "effort": 0.1, "repeats": 2}
    tiny = {"families": ["first"], "lengths": [6], "seeds": 1, "steps": 1, "lockstep": None}
    summary = run_study("learnability", volumes=volumes, matched={"seeds": 1}, **tiny).summary
    [case] = summary.values["volumes"]
    assert case["log10_volume"] < 0
    assert case["median"] is not None


def test_the_full_preset_has_the_planned_seeds():
    assert PRESETS["full"].seeds >= max(10, *(claim.needed() for claim in CLAIMS))


def test_steps_are_paired_by_seed_over_the_lengths_that_both_reached():
    def runs(*steps):
        return [{"steps": each} for each in steps]

    hard = {6: runs(80, 30), 8: runs(200, 30)}
    easy = {6: runs(10, 30), 8: runs(100, 30), 12: runs(1, 1)}
    assert analysis.log_step_ratios(hard, easy) == pytest.approx([math.log(4), 0])


def test_a_seeds_failures_count_as_one_and_parity_is_held_to_a_random_function():
    def run(outcome, after, target):
        return {
            "outcome": outcome,
            "after": {"sensitivity": after},
            "target": {"sensitivity": target},
        }

    tried = {
        "parity": {6: [run("failed", 0.25, 1), run("failed", 0.1, 1)]},
        "first": {6: [run("failed", 0.1, 0.1), run("learnt", 0.1, 0.1)]},
    }
    assert analysis.relative_sensitivities(tried) == pytest.approx([0.75, 0.2])


@pytest.mark.filterwarnings("ignore::flipscope.core._errors.FlipscopeWarning")
def test_a_constant_logit_between_0_and_1_is_probed_as_a_logit():
    model = untrained(BooleanRecipe(width=8), bits=6, seed=0).requires_grad_(False)
    model.readout.weight.zero_()
    model.readout.bias.fill_(0.3)
    found = trials._geometry(model.requires_grad_(), torch.from_numpy(cube(6)), 0.1, seed=0)
    assert found["profile"] == [1, 0, 0, 0, 0, 0, 0]
    assert found["sharpness"] > 0
