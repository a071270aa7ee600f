"""The score `chance`: its orthant chances, its integral over the last matrix, and its sampler."""

import math

import numpy as np
import pytest
import torch
from scipy import integrate, stats

import flipscope as fs
from flipscope.boolean import cube
from flipscope.geometry import Population, Recogniser, _orthant, volume
from flipscope.geometry._last_matrix import LastMatrix
from flipscope.geometry._swarm import Run, Stage, outputs
from flipscope.geometry._tempering import temper

pytestmark = pytest.mark.filterwarnings("ignore::flipscope.FlipscopeWarning")

family = fs.BooleanFunction.from_family


def drawn(population, count, random):
    return [torch.randn(count, stage.size, generator=random) for stage in population.stages]


@pytest.mark.parametrize(("shift", "correlation"), [(0, 0.5), (0, 0.999), (-6, 0.3), (-2, 0)])
def test_the_orthant_chance_of_equally_correlated_entries(shift, correlation):
    def given(common):
        z = (shift + math.sqrt(correlation) * common) / math.sqrt(1 - correlation)
        return math.exp(stats.norm.logpdf(common) + 16 * stats.norm.logcdf(z))

    truth = math.log(integrate.quad(given, -8, 20, points=[0, 10], epsabs=0)[0])
    mean = torch.full((40, 16), shift, dtype=torch.float64)
    covariance = (correlation + (1 - correlation) * torch.eye(16)).double().repeat(40, 1, 1)
    rough, sites = _orthant.approximate(mean, covariance, torch.full_like(mean, 0.3))
    vectors, logs = _orthant.draw(mean, covariance, sites, 16, torch.Generator().manual_seed(0))
    assert rough[0] == pytest.approx(truth, abs=2)
    assert logs.exp().mean().log() == pytest.approx(truth, abs=0.1)
    assert (vectors > 0).all()


@pytest.mark.parametrize(
    ("norm", "eps", "margin"),
    [("post", 0, 0.8), ("single", 5.0, 0.5), ("pre", 0, 3), ("none", 0, 0)],
)
def test_the_integral_equals_counting_over_the_last_matrix(norm, eps, margin):
    random, signs = torch.Generator().manual_seed(0), torch.tensor([-1.0, 1])
    model = Recogniser(width=4, layers=1, norm=norm, eps=eps).double().requires_grad_(False)
    population = Population(model, torch.from_numpy(cube(1)), "xavier-gaussian", 2.0)
    *below, mlp, readout = (block.double() for block in drawn(population, 20_000, random))
    counted = int((signs * population.logits([*below, mlp, readout]) > margin).all(dim=1).sum())
    some = [block[:4000] for block in (*below, torch.cat([mlp, readout], dim=1))]
    chances = LastMatrix(population, signs, margin).estimate(some, random).exp()
    error = math.hypot(chances.std() / math.sqrt(4000), math.sqrt(counted) / 20_000)
    assert chances.mean().item() == pytest.approx(counted / 20_000, abs=3 * error)
    assert error < 0.1 * chances.mean()


def test_turned_blocks_do_to_rotated_states_what_they_did_before():
    random = torch.Generator().manual_seed(0)
    model = Recogniser(width=6, layers=3, heads=2, norm="none").requires_grad_(False)
    population = Population(model, torch.from_numpy(cube(3)), "xavier-gaussian", 1.0)
    normals = drawn(population, 2, random)
    tokens, *_, logits = outputs(population.stages, normals)
    rotation = torch.linalg.qr(torch.randn(2, 6, 6, generator=random)).Q
    later = population.stages[1:]
    turned = [stage.turn(block, rotation) for stage, block in zip(later, normals[1:], strict=True)]
    torch.testing.assert_close(outputs(later, turned, rotation @ tokens)[-1], logits)
    for stage in population.stages:
        assert (sum(units > 0 for units in stage.units) == 1).all()


def test_tempering_finds_a_closed_form_near_1e_minus_20_from_a_wrong_approximation():
    # The mean of exp(-(z - 3)²/2) is exp(-9/4)/√2 for each of 18 normal numbers.
    def exact(normals, _):
        return -(normals[-1].double() - 3).square().sum(dim=1) / 2

    first = Stage(1, lambda z, _: z[:, :, None])
    last = Stage(18, lambda z, _: 0.95 * exact([z], _) + 7, units=(torch.arange(1, 19),))
    options = {"particles": 100, "sweeps": 60, "floor": -50, "device": torch.device("cpu")}
    runs = [temper([first, last], exact, lambda *_: 0, 100, Run(seed=s, **options)) for s in (0, 1)]
    truth = 18 * (-9 / 4 - math.log(2) / 2) / math.log(10)
    assert np.mean([run.log10 for run in runs]) == pytest.approx(truth, abs=0.5)


def test_agrees_with_direct_counting():
    options = {"width": 4, "heads": 2, "eps": 0.0}
    model = Recogniser(**options).requires_grad_(False)
    population = Population(model, torch.from_numpy(cube(2)), "xavier-gaussian", 1.5)
    random, signs = torch.Generator().manual_seed(1), torch.tensor([-1, 1, 1, -1])
    batches = (population.logits(drawn(population, 5000, random)) for _ in range(12))
    hits = sum(int((signs * logits > 0.1).all(dim=1).sum()) for logits in batches)
    prior = {"init": "xavier-gaussian", "scale": 1.5, "margin": 0.1}
    result = volume(
        family("parity", 2), score="chance", particles=64, repeats=6, **prior, **options
    )
    low, high = result.interval
    slack = 2 / math.sqrt(hits) / math.log(10)
    assert low - slack < math.log10(hits / 60_000) < high + slack
    assert (result.status, high - low < 0.6) == ("converged", True)


@pytest.mark.parametrize("options", [{"positions": "none"}, {"margin": 1e3}])
def test_an_impossible_function_stalls(options, tmp_path):
    result = volume(
        family("first", 2), score="chance", layers=1, particles=20, repeats=2, **options
    )
    assert (result.status, result.log10_volume, result.hits) == ("stalled", None, 0)
    assert "Stalled" in result.report(tmp_path / "page.html").read_text()


def test_the_command_takes_the_score_and_the_seed_fixes_the_result(cli, tmp_path):
    options = ["first", "--bits", 2, "--score", "chance", "--repeats", 2, "--layers", 1, "--json"]
    state = torch.get_rng_state()
    result = cli("volume", *options, "--out", tmp_path).json
    assert result["repeats"] == cli("volume", *options).json["repeats"]
    assert result["log10_volume"] < result["log10_upper_bound"]
    assert "<img" in (tmp_path / "report.html").read_text()
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--bits", 9], "8 bits"),
        (["--bits", 2, "--init", "uniform"], "normal weights"),
        (["--bits", 2, "--norm", "none", "--scale", 1e12], "overflowed"),
    ],
)
def test_bad_input_is_explained(cli, arguments, message):
    outcome = cli("volume", "parity", "--score", "chance", *arguments)
    assert outcome.status == 2
    assert message in outcome.err
