import calibration
import numpy as np
import pytest
import torch
from scipy import stats

import flipscope as fs

CASES = calibration.cases()
RUNS = 40


@pytest.mark.parametrize("name", CASES)
def test_intervals_cover_the_truth_at_the_precision_asked_for(name):
    runs = RUNS // 4 if "shortcuts" in CASES[name].options else RUNS
    found = calibration.simulate(CASES[name], runs)
    assert found.coverage >= stats.binom.ppf(0.001, runs, 0.95) / runs
    assert abs(found.bias) <= 4 * found.bias_error
    assert found.precise == ("max_passes" not in CASES[name].options)


def test_ranking_needs_far_fewer_passes_than_uniform_sampling():
    case = calibration.linear(0.005)
    m = fs.measure(case.model, case.data, case.perturbation, error=0.1)
    assert m.passes < (1.96 / 0.1) ** 2 * (1 - case.truth) / case.truth / 6
    assert m.profile is None
    assert np.mean(m.per_example) == pytest.approx(m.sensitivity)
    assert np.mean(m.per_position) == pytest.approx(m.sensitivity)


def test_a_black_box_is_ranked_by_its_margins():
    case = calibration.linear(0.005)
    m = fs.measure(lambda x: case.model(x).numpy(), case.data, case.perturbation, error=0.1)
    assert m.sensitivity == pytest.approx(case.truth, rel=0.2)
    assert m.passes < (1.96 / 0.1) ** 2 * (1 - case.truth) / case.truth / 4


def test_many_classes_agree_with_visiting_every_position(randn):
    x, w = randn(60, 6), randn(6, 12)
    every = fs.measure(lambda x: x @ w, x, fs.Gaussian(0.2), draws=600)
    m = fs.measure(lambda x: x @ w, x, fs.Gaussian(0.2), error=0.04)
    assert m.sensitivity == pytest.approx(every.sensitivity, rel=0.08)
    assert m.margin_change == pytest.approx(every.margin_change, rel=0.08)


@pytest.mark.parametrize("examples", [50, 30_000])
def test_with_no_flips_it_stops_at_the_budget_with_an_upper_bound(randn, examples):
    with pytest.warns(fs.FlipscopeWarning):
        m = fs.measure(
            lambda x: x.sum(1) + 100, randn(examples, 4), fs.Gaussian(1), error=0.1, max_passes=5000
        )
    assert 4900 <= m.passes <= 5000
    assert m.sensitivity == m.interval[0] == 0
    assert 3.6 / 5000 < m.interval[1] < 15 / 5000
    assert "budget of 5,000 passes" in m.warnings[0]


def test_a_very_large_data_set_is_only_sampled():
    case = calibration.linear(0.1, examples=300_000)
    m = fs.measure(case.model, case.data, case.perturbation, error=0.1)
    assert m.examples < m.passes < 10_000
    assert m.per_example is None
    assert m.sensitivity == pytest.approx(case.truth, rel=0.2)


def test_a_deterministic_change_is_counted_exactly_when_that_is_as_cheap(cube):
    m = fs.measure(lambda x: x.sum(1), cube(7), fs.Flip(), error=0.01)
    assert m.interval == pytest.approx((20 / 64, 20 / 64))
    assert m.samples == 7 * 128


def test_a_model_that_always_flips_stops_early(cube):
    m = fs.measure(lambda x: x.prod(1), cube(10), fs.Flip(), error=0.05)
    assert m.sensitivity == pytest.approx(1, abs=0.01)
    assert m.samples < 1000


def test_an_interrupted_run_keeps_its_finished_rounds():
    case = calibration.linear(0.1)

    def stop(stage, done, total):
        if done > 5000:
            raise KeyboardInterrupt

    with pytest.raises(fs.Interrupted) as caught:
        fs.measure(case.model, case.data, case.perturbation, error=0.01, progress=stop)
    m = caught.value.result
    assert m.partial
    assert m.sensitivity == pytest.approx(case.truth, abs=m.interval[1] - m.interval[0])


def test_the_population_interval_covers_the_populations_sensitivity():
    # With x ~ N(0, I) in 4 dimensions, noise of σ = 1 on one turns the sum's sign with this chance.
    truth, covered = np.arctan(1 / 2) / np.pi, 0
    for seed in range(100):
        x = torch.randn(60, 4, generator=torch.Generator().manual_seed(seed))
        low, high = fs.measure(
            lambda x: x.sum(1), x, fs.Gaussian(1), draws=30, seed=seed
        ).population_interval
        covered += low <= truth <= high
    assert covered >= stats.binom.ppf(0.001, 100, 0.95)
