"""The rule for an early signal, on curves with known answers, and the study at a tiny size."""

import numpy as np
import pytest
import torch

from flipscope import studies
from flipscope.studies.builtin.grokking.trials import train
from flipscope.studies.builtin.plateau import config, trials
from flipscope.studies.builtin.plateau.analysis import SENSITIVITY, Case
from flipscope.studies.builtin.shared import real_data

STEPS = np.arange(200)


def curves(sensitivity, jump_at=101):
    return {
        "step": STEPS.tolist(),
        "train_accuracy": np.ones(200),
        "test_accuracy": np.where(jump_at <= STEPS, 0.9, 0.1),
        "sensitivity": sensitivity,
    }


def halving_at(step):
    return np.where(step <= STEPS, 0.1, 0.2)


def test_a_signals_lead_is_the_share_of_the_plateau_still_to_come():
    case = Case.of(curves(halving_at(28)), {"flat": curves(np.ones(200), jump_at=999)})
    assert case.steps == (0, 100)
    assert case.excess(SENSITIVITY) == pytest.approx(0.5 - 0.1)
    assert case.lead(SENSITIVITY) == pytest.approx(0.7)  # The median of five turns at step 30.


@pytest.mark.parametrize(
    ("run", "control"),
    [
        (halving_at(90), np.ones(200)),
        (halving_at(28), halving_at(60)),
        (np.where(STEPS == 40, 0.0, 0.2), np.ones(200)),
        (0.1 + STEPS / 200, np.ones(200)),
    ],
    ids=["with the jump", "in the control too", "one spike", "a rise"],
)
def test_what_is_no_early_signal(run, control):
    case = Case.of(curves(run), {"other": curves(control, jump_at=999)})
    assert case.lead(SENSITIVITY) == 0


def test_runs_that_cannot_be_judged_say_why():
    level = np.ones(200)
    assert Case.of(curves(level, jump_at=999), {}) == "it never left its plateau"
    assert Case.of(curves(level, jump_at=5), {}) == "it had no plateau"
    assert "jumped too" in Case.of(curves(level), {"early": curves(level, jump_at=50)})
    creeping = curves(level) | {"test_accuracy": 0.1 + STEPS / 1000}
    assert Case.of(creeping, {}) == "no jump followed its plateau"


def test_the_runs_on_addition_are_those_of_the_grokking_study():
    own, theirs = (s.trials(s.presets["full"]) for s in map(studies.find, ["plateau", "grokking"]))
    listed = [trial.settings for trial in own if trial.function is train]
    assert listed == [trial.settings for trial in theirs] != []


def test_a_run_resumes_to_the_same_curves():
    recipe = config.Recipe(data="synthetic", train=20, test=20, width=16, steps=6, every=2)
    data = real_data.images(None, name="synthetic", train=20, test=20)

    def attempt(resumed):
        saved = []
        context = studies.Context(
            needs={"data": data},
            resumed=resumed,
            device=torch.device("cpu"),
            checkpoint_every=0,
            on_checkpoint=saved.append,
            on_progress=lambda share: None,
        )
        return trials.memorise(context, seed=0, recipe=recipe), saved

    whole, saved = attempt(None)
    assert attempt(saved[3])[0] == whole


def test_weight_decay_ends_the_plateau_and_the_control_stays_on_it(run_study):
    images = {"steps": 1600, "weight_decay": 0.5, "every": 80}
    result = run_study("plateau", seeds=1, images=images, addition={"seeds": 1, "steps": 5})
    panels = {panel.title: panel.series for panel in result.summary.panels}
    run, control = panels["Test accuracy, generated images"]
    assert run.y[0] == control.y[0]
    assert run.y[-1] > control.y[-1] + 0.15
    run, control = panels["Weight norm, generated images"]
    assert run.y[-1] < 0.3 * control.y[-1]
    assert result.summary.values["modular addition"] == {"0": "it never fitted its training set"}
