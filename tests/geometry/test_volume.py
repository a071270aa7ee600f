import math

import numpy as np
import pytest
import torch
from scipy import stats

import flipscope as fs
from flipscope.boolean import cube
from flipscope.geometry import Recogniser, initialise, volume
from flipscope.geometry._population import Population
from flipscope.geometry._result import Repeat
from flipscope.geometry._scores import scorer
from flipscope.geometry._splitting import split
from flipscope.geometry._swarm import Run, Stage, outputs, rotation_between
from flipscope.geometry._volume import combine, log10_mean_interval

pytestmark = pytest.mark.filterwarnings("ignore::flipscope.FlipscopeWarning")

family = fs.BooleanFunction.from_family
SMALL = {"width": 4, "hidden": 8}


def counted(function, draws, *, init="gaussian", margin=0.0, **options):
    """How many of `draws` independent models recognise `function`."""
    model = Recogniser(**options).requires_grad_(False)
    stages = Population(model, torch.from_numpy(cube(function.bits)), init, 1.0).stages
    random, signs = torch.Generator().manual_seed(1), torch.tensor(2.0 * function.table() - 1)
    hits = 0
    for _ in range(draws // 5000):
        normals = [torch.randn(5000, stage.size, generator=random) for stage in stages]
        hits += (outputs(stages, normals)[-1] * signs > margin).all(dim=1).sum()
    return int(hits)


@pytest.mark.parametrize(
    ("name", "bits", "score", "options"),
    [
        ("parity", 2, "errors", {}),
        ("majority", 3, "errors", {"init": "xavier-uniform"}),
        ("first", 3, "strings", {"margin": 0.3, "layers": 1}),
    ],
)
def test_agrees_with_direct_counting(name, bits, score, options):
    hits = counted(family(name, bits), 50_000, **SMALL, **options)
    result = volume(family(name, bits), score=score, particles=200, repeats=6, **SMALL, **options)
    low, high = result.interval
    slack = 2 / math.sqrt(hits) / math.log(10)  # Two of the count's own standard errors.
    assert low - slack < math.log10(hits / 50_000) < high + slack
    assert high - low < 1
    assert result.status == "converged"


def test_agrees_with_counting_modules_drawn_by_initialise():
    model, strings = Recogniser(layers=1, **SMALL), torch.from_numpy(cube(1))
    margins = [initialise(model, "uniform", seed=s).margin(strings, [1, 1]) for s in range(600)]
    share = np.mean(np.array(margins) > 0.5)
    result = volume(family("constant", 1), margin=0.5, init="uniform", layers=1, **SMALL)
    assert 10**result.log10_volume == pytest.approx(share, abs=3 * math.sqrt(share / 600))


def assert_within_three_standard_errors(log10_runs, truth):
    # One run's log₁₀ has a standard deviation of about 0.4 here.
    mean = math.log10(np.mean(10 ** np.array(log10_runs)))
    assert mean == pytest.approx(truth, abs=3 * 0.4 / math.sqrt(len(log10_runs)))


def test_agrees_with_a_closed_form_at_1e_minus_20():
    # With tiny weights the end token's state is its normalised position, of length √width, on
    # every string. So the logit is normal with standard deviation scale · √width.
    scale = 1e-5
    margin = stats.norm.isf(1e-20) * scale * 2
    options = {"scale": scale, "eps": 0.0, "layers": 1, "particles": 200, "repeats": 4}
    result = volume(family("constant", 2), margin=margin, **options, **SMALL)
    assert_within_three_standard_errors([run.log10_volume for run in result.repeats], -20)


def positive(stage, exact, *, particles, sweeps, seed=0):
    """The record of a run for the chance that all of a stage's outputs are positive."""
    run = Run(particles, sweeps, floor=-50, seed=seed, device=torch.device("cpu"))
    return split([stage], [exact], scorer("errors", np.ones(stage.size), 0), run).record()


def test_66_independent_signs_have_chance_2_to_the_minus_66():
    stage = Stage(66, lambda normals, _: normals)
    runs = [positive(stage, stage, particles=200, sweeps=15, seed=s).log10_volume for s in range(5)]
    assert_within_three_standard_errors(runs, -66 * math.log10(2))


def test_the_two_scores_agree_on_parity_in_a_two_layer_transformer():
    errors, strings = (
        volume(family("parity", 3), score=score, particles=250, repeats=4, hidden=8)
        for score in ("errors", "strings")
    )
    assert errors.log10_volume < -4
    assert errors.log10_volume == pytest.approx(strings.log10_volume, abs=0.7)


def test_turning_the_readout_is_a_rotation_that_the_reverse_move_undoes():
    random = torch.Generator().manual_seed(0)
    readout, before, after = (
        torch.randn(50, 6, *shape, generator=random).double() for shape in ((), (1, 4), (1, 4))
    )
    turn = Population(Recogniser(width=6), torch.zeros(1, 1), "gaussian", 1.0).stages[-1].turn
    there = turn(readout, rotation_between(before, after))
    torch.testing.assert_close(there.norm(dim=1), readout.norm(dim=1))
    torch.testing.assert_close(turn(there, rotation_between(after, before)), readout)


@pytest.mark.parametrize("score", ["errors", "strings"])
def test_shrinking_the_logits_gains_nothing(score):
    shortfall = scorer(score, np.array([0, 1, 1, 0]), 0.0)
    logits = torch.tensor([[-1.0, 2, -3, -4], [0, 0, 0, 0], [-1, 1, 1, -1]])
    torch.testing.assert_close(shortfall(logits * 2**-30), shortfall(logits))
    assert shortfall(logits).floor().tolist() == [1 if score == "errors" else 2, 4, 0]


@pytest.mark.parametrize("spread", [0.1, 0.5, 1.0, 1.5])
def test_the_interval_covers_the_mean_of_heavy_tailed_repeats(spread):
    logs = np.random.default_rng(0).normal(-30, spread, size=(150, 8))
    truth = -30 + spread**2 * math.log(10) / 2
    assert np.mean([low <= truth <= high for low, high in map(log10_mean_interval, logs)]) > 0.9


def run(log10, stalled=False):
    path = [(2.0, -1.0), (1.0, log10)]
    return Repeat(
        log10_volume=None if stalled else log10, stall="x" if stalled else None, path=path
    )


def test_repeats_are_averaged_on_the_linear_scale():
    status, estimate, _ = combine([run(-10), run(-14), run(-14), run(-14)], 100)
    assert (status, estimate) == ("noisy", pytest.approx(math.log10(1.0003e-10 / 4)))


def test_a_stalled_repeat_is_passed_over_only_if_it_could_not_matter():
    finished = [run(-10), run(-10), run(-10)]
    assert combine([*finished, run(-9, stalled=True)], 100) == ("stalled", None, None)
    status, estimate, _ = combine([*finished, run(-20, stalled=True)], 100)
    assert (status, estimate) == ("noisy", pytest.approx(math.log10(0.75e-10)))


def test_an_impossible_function_stalls_and_gives_only_the_counting_bound(tmp_path):
    with pytest.warns(fs.FlipscopeWarning, match="not a bound"):
        result = volume(family("first", 2), positions="none", layers=1, particles=50, repeats=3)
    assert (result.status, result.log10_volume, result.interval) == ("stalled", None, None)
    assert result.log10_upper_bound == pytest.approx(math.log10(1 - 0.025 ** (1 / 100)))
    assert "Stalled" in result.report(tmp_path / "page.html").read_text()


def test_a_run_stalls_at_the_floor():
    result = volume(family("parity", 4), floor=-2, particles=50, repeats=2, **SMALL)
    assert [repeat.stall for repeat in result.repeats] == ["it passed the floor"] * 2


def test_models_that_fail_in_float64_do_not_count():
    def record(error):
        rounded, exact = Stage(1, lambda z, _: z), Stage(1, lambda z, _: z - error)
        return positive(rounded, exact, particles=4000, sweeps=1)

    assert 10 ** record(1).log10_volume == pytest.approx(stats.norm.sf(1), abs=0.02)
    assert "rounding" in record(10).stall


def test_the_seed_fixes_the_result_and_the_global_state_is_kept():
    state = torch.get_rng_state()
    first, again, other = (
        volume(family("parity", 2), particles=50, repeats=2, seed=seed, **SMALL)
        for seed in (0, 0, 1)
    )
    assert first.repeats == again.repeats != other.repeats
    assert torch.equal(state, torch.get_rng_state())


def test_ctrl_c_keeps_the_finished_repeats_if_they_give_an_interval():
    function = fs.BooleanFunction.from_family("first", 2)

    def interrupted_in(repeat):
        def progress(stage, done, total):
            if stage.startswith(f"Repeat {repeat} "):
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt) as stop:
            volume(function, particles=200, layers=1, progress=progress)
        return stop.value

    assert not isinstance(interrupted_in(2), fs.Interrupted)
    kept, whole = interrupted_in(4).result, volume(function, particles=200, layers=1, repeats=3)
    assert (kept.partial, whole.partial) == (True, False)
    assert (kept.repeats, kept.interval, kept.hits) == (whole.repeats, whole.interval, whole.hits)


def test_the_command_takes_a_formula_or_a_file(cli, tmp_path):
    (tmp_path / "f.pla").write_text(".i 2\n.o 2\n10 01\n")
    effort = ["--particles", 50, "--repeats", 2, "--layers", 1, "--json"]
    formula = cli("volume", "a & ~b", *effort).json
    file = cli("volume", tmp_path / "f.pla", "--output", 1, *effort).json
    assert formula["table"] == file["table"] == "0100"
    assert formula["log10_volume"] == file["log10_volume"] < 0


def test_the_command_prints_json_and_saves_a_report(cli, tmp_path):
    options = ["--bits", 3, "--relevant", 2, "--particles", 100, "--repeats", 3, "--layers", 1]
    result = cli("volume", "sparse-parity", *options, "--json", "--out", tmp_path).json
    assert result["format"] == "flipscope.volume/1"
    assert result["table"] == "01100110"
    assert result["interval"][0] < result["log10_volume"] < result["interval"][1]
    assert fs.load(tmp_path).prior.options["layers"] == 1
    assert "<img" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["partiy", "--bits", 3], "'parity'"),
        (["parity", "--bits", 30], "12 bits"),
        (["x0 & x12"], "12 bits"),
        (["parity"], "--bits"),
        (["parity", "--bits", 3, "--seed", -1], "seed"),
        (["parity", "--bits", 3, "--margin", -1], "margin"),
        (["parity", "--bits", 3, "--margin", "nan"], "margin"),
        (["parity", "--bits", 3, "--repeats", 1], "repeats"),
        (["parity", "--bits", 3, "--floor", 5], "floor"),
        (["parity", "--bits", 3, "--score", "loss"], "errors, strings"),
        (["parity", "--bits", 12, "--width", 64], "GB"),
        (["parity", "--bits", 2, "--norm", "none", "--scale", 1e12], "overflowed"),
    ],
)
def test_bad_input_is_explained(cli, arguments, message):
    outcome = cli("volume", *arguments)
    assert outcome.status == 2
    assert message in outcome.err
