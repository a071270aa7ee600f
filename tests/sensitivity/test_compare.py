import json
from pathlib import Path

import calibration
import numpy as np
import pytest
import torch
from scipy import stats

import flipscope as fs
from flipscope.report._comparison import page
from flipscope.sensitivity import population_difference


@pytest.mark.parametrize("plan", [{"draws": 1}, {"draws": 3}, {"error": 0.1}])
def test_paired_intervals_are_narrower_and_cover_the_true_difference(randn, plan):
    x, shifts = randn(200, 4), (0, 0.1)
    truth = [stats.norm.cdf(-(x.sum(1) + shift).abs()).mean() for shift in shifts]
    models = [lambda x, shift=shift: x.sum(1) + shift for shift in shifts]
    covered = 0
    for seed in range(30):
        result = fs.compare(models, x, fs.Gaussian(1), seed=seed, **plan)
        (difference,) = result.differences
        covered += difference.interval[0] <= truth[0] - truth[1] <= difference.interval[1]
    assert covered >= stats.binom.ppf(0.001, 30, 0.95)
    assert difference.same_draws
    unpaired = np.hypot(*(np.ptp(m.interval) for m in result.measurements[0]))
    assert np.ptp(difference.interval) < 0.7 * unpaired


def test_each_model_gets_what_measure_would_give(randn):
    x, models = randn(30, 4), {"sum": lambda x: x.sum(1), "first": lambda x: x[:, 0]}
    result = fs.compare(models, x, [fs.Gaussian(1), fs.Mask()], draws=4)
    assert result.perturbations == ["gaussian, σ = 1", "mask"]
    for row, perturbation in zip(result.measurements, [fs.Gaussian(1), fs.Mask()], strict=True):
        for found, model in zip(row, models.values(), strict=True):
            alone = fs.measure(model, x, perturbation, draws=4)
            assert found.per_example == alone.per_example
            assert found.interval == pytest.approx(alone.interval)


def test_a_ranking_that_depends_on_sigma_reverses(tmp_path):
    x = torch.tensor([[1.0] * 4, [-1.0] * 4]).repeat(500, 1)
    # One reads a single token, so tends to 1/8; the other is harder to move, but tends to 1/2.
    models = {"one": lambda x: x[:, 0], "all": lambda x: x.sum(1)}
    result = fs.compare(models, x, [fs.Gaussian(1.5), fs.Gaussian(20)], draws=10)
    assert (result.verdict, result.rankings[0].more_sensitive) == ("reverses", [0, 1])
    assert fs.load(result.save(tmp_path / "c.json")) == result
    assert "The ranking reverses" in result.report(tmp_path / "c.html").read_text()


def test_a_model_is_not_told_apart_from_itself(randn):
    result = fs.compare([torch.nn.Identity()] * 2, randn(30, 4), fs.Gaussian(1), error=0.1)
    assert (result.verdict, result.differences[0].difference) == ("undecided", 0)
    assert result.models == ["Identity #1", "Identity #2"]


@pytest.mark.parametrize("name", ["uniform rates, `draws=10`", "one through 5%, `draws=10`"])
def test_equally_sensitive_models_are_not_ranked(name):
    false_verdicts = calibration.judge(f"Equal, {name}", 24, runs=30)
    assert false_verdicts <= stats.binom.ppf(0.999, 30, 0.05) / 30


def test_diff_ranks_no_partial_result_and_allows_for_each_look(randn):
    x = randn(400, 4)
    old, new = (
        fs.measure(lambda x, w=w: x @ torch.tensor(w), x, fs.Gaussian(1.0), draws=4)
        for w in ([1.0, 0, 0, 0], [1.0, 1, 1, 1])
    )
    assert fs.diff(old, new).verdict == "holds"
    for changed in ({"partial": True}, {"looks": 10**30}):
        assert fs.diff(old, new.model_copy(update=changed)).verdict == "undecided"


def test_a_real_difference_is_found():
    assert calibration.judge("0.3 against 0.1, `draws=10`", 100, runs=5) == 1


def flips_if(column):
    """A model that changes its answer under a Mask, or a Flip, as these columns of `table` say."""
    return lambda x, table: (
        1 - 2.0 * torch.where(x == 0, table[:, [column]], (x < 0) & table[:, [column + 1]])[:, 0]
    )


def test_a_reversal_must_survive_the_size_of_the_sweep_and_the_number_of_pairs():
    # Each model alone flips on 9 of 100 examples, under its own perturbation.
    table = torch.zeros(100, 6, dtype=torch.bool)
    table[:9, 0] = table[:9, 3] = True
    data, models = {"x": torch.ones(100, 1), "table": table}, [flips_if(c) for c in (0, 2, 4, 4, 4)]

    sweep = [fs.Mask(), fs.Flip(values=(-1, 1))]

    def compared(models, sweep):
        options = {"tokens": fs.Positions(field="x"), "decision": fs.Threshold(0)}
        with pytest.warns(fs.FlipscopeWarning, match="one class"):
            return fs.compare(models, data, sweep, **options)

    assert compared(models[:2], sweep).verdict == "reverses"
    long = compared(models[:2], sweep * 10)
    assert (
        long.differences[0].population_interval[0] > 0 > long.differences[1].population_interval[1]
    )
    assert (long.verdict, set(long.rankings[0].more_sensitive)) == ("undecided", {None})
    many = compared(models, sweep)
    assert (many.verdict, many.rankings[0].verdict) == ("undecided", "reverses")


def test_a_half_finished_sweep_never_holds(cube):
    class CtrlC:
        deterministic = True

        def __call__(self, *arguments, **options):
            raise KeyboardInterrupt

    models = {"parity": lambda x: x.prod(1), "first": lambda x: x[:, 0]}
    assert fs.compare(models, cube(5), [fs.Flip()]).verdict == "holds"
    with pytest.raises(fs.Interrupted) as caught:
        fs.compare(models, cube(5), [fs.Flip(), CtrlC()])
    result = caught.value.result
    assert result.verdict == result.rankings[0].verdict == "undecided"
    assert result.rankings[0].more_sensitive == [0]


def test_data_that_is_the_whole_population_gets_its_exact_order_too(cube, tmp_path):
    result = fs.compare(
        {"majority": lambda x: x.sum(1), "first": lambda x: x[:, 0]}, cube(3), fs.Flip()
    )
    assert result.verdict == "undecided"
    assert result.differences[0].interval == pytest.approx((1 / 6, 1 / 6))
    assert "majority is more sensitive than first" in result.report(tmp_path / "c.html").read_text()


def test_a_stored_comparison_keeps_its_verdict_and_says_how_that_was_judged(tmp_path):
    path = Path(__file__).parents[1] / "release" / "formats" / "comparison-1.json"
    result = fs.load(fs.load(path).save(tmp_path / "again.json"))
    assert (result.verdict, result.judged_by) == (
        json.loads(path.read_bytes())["verdict"],
        "interval",
    )
    assert (
        "judged on this data, each interval alone" in result.report(tmp_path / "c.html").read_text()
    )


def test_saved_measurements_give_the_difference_that_compare_would(randn, tmp_path):
    x, models = randn(300, 4), [lambda x: x.sum(1), lambda x: x.sum(1) + 0.1]
    old, new = (
        fs.load(fs.measure(model, x, fs.Gaussian(1), draws=20).save(tmp_path / "m.json"))
        for model in models
    )
    together = fs.compare(models, x, fs.Gaussian(1), draws=20).differences[0]
    assert population_difference(old, new) == together.population_interval
    fewer = fs.measure(models[1], x, fs.Gaussian(1), draws=20, limit=299)
    assert np.ptp(population_difference(old, fewer)) < 1.1 * np.ptp(together.population_interval)
    unpaired = population_difference(old, fewer.model_copy(update={"per_example": None}))
    assert np.ptp(unpaired) > 1.5 * np.ptp(together.population_interval)
    assert population_difference(old, new.model_copy(update={"population_interval": None})) is None


def test_architectures_are_compared_over_their_seeds(tmp_path):
    def parity_of(count):
        return lambda x: x[:, :count].prod(dim=1)

    bits = torch.cartesian_prod(*[torch.tensor([-1.0, 1.0])] * 8)
    counts, names = [1, 2, 3, 6, 7, 8, 8], ["low"] * 3 + ["high"] * 4
    result = fs.compare(list(map(parity_of, counts)), bits, fs.Flip(), architectures=names)
    low, high = fs.load(result.save(tmp_path / "result.json")).by_architecture
    rates = [count / 8 for count in counts]
    assert (low.models, low.sensitivity) == ([0, 1, 2], pytest.approx(0.25))
    welch = stats.ttest_ind(rates[3:], rates[:3], equal_var=False).confidence_interval()
    assert high.minus["low"] == pytest.approx(tuple(welch))
    assert "90.6% for high, 25% for low." in page(result).headline.replace(".0%", "%")
    with pytest.raises(fs.InputError, match="one for each of the 7"):
        fs.compare(list(map(parity_of, counts)), bits, fs.Flip(), architectures=["low", "high"])
