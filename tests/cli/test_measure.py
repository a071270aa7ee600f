import itertools
import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from PIL import Image

import flipscope as fs

pytestmark = pytest.mark.filterwarnings("ignore::flipscope.FlipscopeWarning")

MODELS = """
import pathlib, time, torch

def majority():
    layer = torch.nn.Linear(5, 1)
    layer.weight.data.fill_(1)
    layer.bias.data.fill_(-2.5)
    return layer

def parity():
    return lambda x: x.sum(1) % 2

def brightness():
    return lambda x: x.mean((1, 2, 3)) - 0.5

def slow():
    calls = []
    def model(x):
        calls.append(time.sleep(0.01))
        if len(calls) == 40:
            pathlib.Path("started").touch()
        return x.sum(1) - 2.5
    return model
"""


@pytest.fixture
def here(tmp_path, monkeypatch, texts):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models.py").write_text(MODELS)
    (tmp_path / "empty.csv").touch()
    np.save("bits.npy", list(itertools.product([0, 1], repeat=5)))
    (tmp_path / "texts.csv").write_text(
        "text,label\n" + "".join(f"{t},{i % 2}\n" for i, t in enumerate(texts))
    )
    return tmp_path


def test_bits_with_no_options_are_flipped_exactly(cli, here):
    outcome = cli("measure", "models.py:majority", "bits.npy", "--json")
    assert outcome.json["sensitivity"] == pytest.approx(6 / 16)
    assert outcome.json["interval"] == pytest.approx([6 / 16, 6 / 16])
    assert outcome.json["accuracy"] is None
    assert "Using --perturb flip --draws 1" in outcome.err


@pytest.mark.parametrize(("model", "dtype"), [("parity", "int64"), ("majority", "float64")])
def test_large_whole_numbers_reach_a_bare_model_unrounded(here, model, dtype):
    from flipscope.cli._arrays import for_bare_model

    np.save("ids.npy", np.full((3, 5), 2**24 + 1))
    examples = for_bare_model(fs.data.read("ids.npy"), fs.load_model(f"models.py:{model}"))
    assert (examples.inputs.dtype, examples.inputs[0, 0].item()) == (dtype, 2**24 + 1)
    assert ("float32 rounds" in " ".join(examples.warnings)) == (dtype == "float64")


def test_the_command_gives_what_the_library_gives(cli, here, saved_models, texts):
    flags = "--perturb laplace --sigma 2 --units native --draws 2 --limit 9 --seed 4 --words --json"
    found = cli("measure", saved_models / "bert", "texts.csv", *flags.split(), "--out", "run").json
    expected = fs.measure(
        fs.load_model(saved_models / "bert"),
        texts,
        fs.Laplace(2),
        tokens=fs.Groups("words"),
        units="native",
        draws=2,
        limit=9,
        seed=4,
    )
    assert (found["per_example"], found["indices"]) == (expected.per_example, expected.indices)
    assert json.loads((here / "run" / "result.json").read_text()) == found
    page = (here / "run" / "report.html").read_text()
    (here / "run" / "report.html").unlink()
    assert cli("report", "run").status == 0
    assert (here / "run" / "report.html").read_text() == page


def test_a_language_model_chooses_among_answers_in_a_template(cli, here, saved_models):
    flags = ["--template", "review : {} \\n", "--choice", "no", "--choice", "yes", "--error", "0.3"]
    found = cli("measure", saved_models / "gpt2", "texts.csv", *flags, "--json").json
    assert found["per_position"][:2] == [None, None]
    assert found["profile"] is None
    assert [each["label"] for each in found["per_class"]] == ["no", "yes"]


def test_a_costly_run_with_no_options_gets_a_budget(cli, here, saved_models, monkeypatch):
    monkeypatch.setattr("flipscope.sensitivity._budget._FLOPS", 1.0)
    (here / "more.txt").write_text("the film was not very good\n" * 60)
    outcome = cli("measure", saved_models / "bert", "more.txt", "--json")
    assert "Using --perturb gaussian --sigma 1 --error 0.1 --max-passes 500" in outcome.err
    assert outcome.json["passes"] <= 500


def test_with_no_options_examples_come_before_draws(cli, here, saved_models, monkeypatch):
    monkeypatch.setattr("flipscope.sensitivity._budget.DEFAULT_MAX_CALLS", 30_000)
    (here / "first.py").write_text("def build():\n    return lambda ts: [t[0] for t in ts]\n")
    # Half of the texts start with a word, and so can flip. The others never do.
    lines = [f"{'!' * (i % 2)}abc " + "word " * 14 + f"n{i}" for i in range(24)]
    (here / "more.txt").write_text("\n".join(lines))
    outcome = cli("measure", "first.py:build", "more.txt")
    assert "--draws 2" in outcome.err
    assert "Only more data" in outcome.out
    assert "more of the ex" in cli("measure", "first.py:build", "more.txt", "--limit", 20).out


def test_an_array_of_pixels_and_a_folder_of_them_agree_for_a_bare_model(cli, here):
    pixels = np.random.default_rng(0).integers(256, size=(6, 8, 8, 3), dtype=np.uint8)
    np.save("pixels.npy", pixels)
    (here / "folder").mkdir()
    for i, each in enumerate(pixels):
        Image.fromarray(each).save(here / "folder" / f"{i}.png")
    array, folder = (
        cli("measure", "models.py:brightness", data, "--draws", 9, "--json", "--out", "run").json
        for data in ("pixels.npy", "folder")
    )
    assert array["grid"] == [2, 2]
    assert array["flips"] > 0
    assert array["per_example"] == folder["per_example"]


def test_compare_sweeps_and_writes_a_report(cli, here):
    outcome = cli(
        "compare",
        "models.py:majority",
        "models.py:parity",
        "bits.npy",
        "--perturb",
        "flip",
        "--perturb",
        "swap",
        "--out",
        "run",
    )
    assert "The ranking holds: models.py:parity is more sensitive under all 2" in outcome.out
    assert fs.load("run").differences[0].difference == pytest.approx(6 / 16 - 1)


def test_users_text_stays_text(cli, here, saved_models):
    nasty = "<script>alert(1)</script> [bold red]good[/] \x1b[2J {{ 7*7 }} $x^$"
    (here / "odd.jsonl").write_text(json.dumps({"text": nasty[:40], "label": nasty}) + "\n")
    assert (
        cli(
            "measure",
            saved_models / "gpt2",
            "odd.jsonl",
            "--perturb",
            "resample",
            "--draws",
            1,
            "--out",
            "run",
        ).status
        == 0
    )
    outcome = cli("report", "run")
    assert "[bold red]good[/]" in outcome.out
    assert "\x1b" not in outcome.out + outcome.err
    page = (here / "run" / "report.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert "http" not in page.replace("http-equiv", "").split("base64")[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("models.py:majority missing.csv", "missing.csv"),
        ("models.py:majority empty.csv", "is empty"),
        ("./nowhere bits.npy", "There is no folder"),
        ("models.py:majorty bits.npy", "Did you mean 'majority'"),
        ("models.py bits.npy", "models.py:build"),
        ("bits.npy bits.npy", "weights alone"),
        ("models.py:majority texts.csv", "no tokenizer"),
        ("models.py:brightness bits.npy", "Check that the data suits it"),
        ("models.py:majority bits.npy --perturb gausian", "Did you mean 'gaussian'"),
        ("models.py:majority bits.npy --sigma -1", "standard deviation"),
        ("models.py:majority bits.npy --sigma 1 --sigma 2", "use compare"),
        ("models.py:majority bits.npy --perturb mask --sigma 1", "Leave it out"),
        ("models.py:majority bits.npy --perturb replace", "Add --value"),
        ("models.py:majority bits.npy --value 0", "is for --perturb replace"),
        ("models.py:majority texts.csv --perturb typo --axis 0", "--axis doesn't suit"),
        ("models.py:majority bits.npy --draws 1 --error 0.1", "not both"),
        ("models.py:majority bits.npy --error 5", "0.05 for"),
        ("models.py:majority bits.npy --limit 0", "at least 1"),
        ("models.py:majority bits.npy --device cuda:99", "Can't use device"),
        ("models.py:majority bits.npy --out bits.npy/run", "Can't write"),
    ],
)
def test_bad_input_is_explained(cli, here, arguments, message):
    outcome = cli("measure", *arguments.split(), "--json")
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
    assert "Traceback" not in outcome.err


def test_a_model_that_the_hub_does_not_give_is_explained(cli, here, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    outcome = cli("measure", "no-such-model", "texts.csv")
    assert outcome.status == 2
    assert "Check the name's spelling, the network" in outcome.err


def test_a_result_that_cannot_be_saved_goes_to_stdout(cli, here):
    (here / "run" / "result.json").mkdir(parents=True)
    outcome = cli("measure", "models.py:parity", "bits.npy", "--out", "run")
    assert outcome.status == 2
    assert json.loads(outcome.out)["sensitivity"] == 1


def test_flags_name_the_values_of_a_bit_and_of_a_vocabulary(cli, here):
    np.save("ones.npy", np.ones((4, 5), dtype=np.int64))
    command = ["measure", "models.py:parity", "ones.npy", "--draws", 3, "--json", "--perturb"]
    assert cli(*command, "flip", "--values", "1,2").json["sensitivity"] == 1
    assert cli(*command, "flip", "--values", "1,3").json["sensitivity"] == 0
    assert cli(*command, "resample", "--vocabulary", "2,4,6").json["sensitivity"] == 1
    assert cli(*command, "resample", "--vocabulary", "3,").json["sensitivity"] == 0
    for wrong in (["flip", "--values", "1"], ["mask", "--values", "0,1"]):
        assert cli(*command, *wrong).status == 2
    assert "takes numbers" in cli(*command, "resample", "--vocabulary", "1,nan").err


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_ctrl_c_saves_a_partial_result(here):
    np.save("many.npy", np.random.default_rng(0).random((20_000, 5)))
    command = [
        sys.executable,
        "-m",
        "flipscope",
        "measure",
        "models.py:slow",
        "many.npy",
        "--draws",
        "500",
    ]
    # A shell that runs the tests in the background has set SIGINT to be ignored.
    listen = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # noqa: E731
    with subprocess.Popen(
        command, preexec_fn=listen, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        while not (here / "started").exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        out, err = process.communicate()
    assert process.returncode == 130, err
    assert "Partial result" in out
    saved = fs.load(here / "flipscope-partial-1")
    assert saved.partial
    assert 0 < saved.examples < 20_000


def test_help_loads_no_heavy_library():
    script = (
        "import sys, flipscope.cli; print(*{'torch', 'numpy', 'scipy', 'pydantic'} & "
        "set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


def test_compare_groups_checkpoints_by_architecture(cli, tmp_path):
    lines = [f"def m{n}(): return lambda x: x[:, :{n}].prod(dim=1)" for n in range(1, 5)]
    (tmp_path / "m.py").write_text("\n".join(lines))
    np.save(tmp_path / "x.npy", np.random.default_rng(0).choice([-1.0, 1.0], (20, 4)))
    models = [f"{tmp_path}/m.py:m{n}" for n in range(1, 5)]
    flags = [part for name in "aabb" for part in ("--architecture", name)]
    outcome = cli("compare", *models, tmp_path / "x.npy", "--perturb", "flip", "--draws", 1, *flags)
    assert "87.5% for b, 37.5% for a, but these seeds leave" in " ".join(outcome.out.split())
