"""`assess`, and the Boolean studies on a user's architecture."""

import copy
import sys
from pathlib import Path

import numpy as np
import pytest
from torch import nn

import flipscope as fs
from flipscope.boolean import cube
from flipscope.data import Examples
from flipscope.geometry import architecture
from flipscope.jobs import Context
from flipscope.studies.assessment._entrants import by_name, entrants
from flipscope.studies.assessment._ladder import race
from flipscope.studies.assessment._sentences import _apart
from flipscope.studies.assessment._settings import LADDER, Config, Learning, OnData
from flipscope.studies.assessment._table import on_table, symbols
from flipscope.studies.assessment._values import Readings
from flipscope.studies.builtin.profiles import trials as profiles
from flipscope.studies.builtin.shared.architectures import portable
from flipscope.studies.builtin.shared.boolean import alike

RNN = Path(__file__).parents[2] / "examples" / "linear_rnn.py"
TINY = """
seeds = 2
lengths = [6]
profiles = {lengths = [6], models = 3, strings = 2}
volumes = {particles = 20, repeats = 2, floor = -0.1}
learning = {steps = 2, check_every = 2, settle = 0, rates = [0.03], longer = [2]}
data = {steps = 20, rates = [0.03], measured = 8}
"""


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def context(resumed=None, on_checkpoint=lambda state: None, **needs):
    return Context(
        needs=needs,
        resumed=resumed,
        device="cpu",
        checkpoint_every=0,
        on_checkpoint=on_checkpoint,
        on_progress=lambda share: None,
    )


def test_the_twin_has_majoritys_profile_and_the_rest_are_the_named_families():
    tables = {name: fs.BooleanFunction.from_table(f(cube(5))) for name, f in LADDER.items()}
    twin, majority = tables["MAJORITY's twin"], tables["MAJORITY"]
    assert list(twin.profile()) == list(majority.profile())
    assert (twin.table() != majority.table()).any()
    for name in ("FIRST", "MAJORITY", "PARITY"):
        assert (tables[name].table() == fs.BooleanFunction.from_family(name, 5).table()).all()


def test_negative_eigenvalues_let_a_linear_rnn_learn_parity_and_carry_it():
    def runs(name):
        learning = Learning(steps=140, rates=(0.03,), settle=40, longer=(4,))
        arch = portable(architecture(f"{RNN}:{name}"))
        sizes = {"bits": 12, "shortest": 3, "seeds": [0, 1]}
        return race(context(), arch=arch, function="PARITY", learning=learning, **sizes)["runs"]

    assert all(run["status"] == "learnt" and run["longer"][0] > 0.9 for run in runs("signed"))
    assert all(run["status"] == "failed" and run["longer"][0] < 0.65 for run in runs("positive"))


def test_two_architectures_are_told_apart_only_beyond_chance():
    def row(name, function):
        learnt, carried = counts.get((name, function), (0, 0))
        runs = [
            {"status": "learnt" if seed < learnt else "failed", "longer": [float(seed < carried)]}
            for seed in range(8)
        ]
        return {"name": name, "function": function, "bits": 16, "runs": runs}

    counts = {("a", "FIRST"): (8, 7), ("b", "FIRST"): (8, 1), ("b", "PARITY"): (8, 8)}
    counts["a", "MAJORITY"] = 4, 4  # Against none of 8, p = 0.077.
    rows = [row(name, function) for name in "ab" for function in LADDER]
    assert list(_apart(Readings(Config(seeds=8, lengths=(16,)), {"learning": rows}), "ab")) == [
        "FIRST is carried to longer strings by a (7 of 8 seeds) more often than by b (1).",
        "PARITY is learnt by b (8 of 8 seeds) more often than by a (0).",
    ]


class Stateful(nn.Module):
    """Dropout, batch norm, and frozen random features: what seeds must not share."""

    def __init__(self, length):
        super().__init__()
        parts = nn.Linear(length, 16), nn.BatchNorm1d(16), nn.Dropout(0.1), nn.Linear(16, 1)
        self.layers = nn.Sequential(*parts)
        parts[0].requires_grad_(False)

    def forward(self, bits):
        return self.layers(bits)


def test_a_model_with_state_trains_alone_and_resumes_exactly():
    arch, states = portable(architecture(Stateful)), []
    assert not alike(arch, 6) and alike(portable(architecture("lstm")), 6)
    learning = Learning(steps=60, rates=(1e-9, 0.05), check_every=10, settle=10)
    settings = {"arch": arch, "function": "FIRST", "bits": 6, "shortest": 6, "seeds": [0, 1]}
    whole = race(context(on_checkpoint=states.append), learning=learning, **settings)
    assert [(r["status"], r["rate"], r["longer"][0]) for r in whole["runs"]] == 2 * [
        ("learnt", 0.05, None)
    ]
    assert race(context(states[1]), learning=learning, **settings) == whole


@pytest.mark.parametrize("sizes", [(16, 2, 2), (12, 300, 3)])
def test_the_references_have_about_as_many_parameters(sizes):
    own, *references = entrants(by_name(f"{RNN}:signed"), sizes)
    for each in references:
        model = each.arch.module(0, *sizes)
        assert sum(p.numel() for p in model.parameters()) == pytest.approx(own.parameters, rel=0.1)


def test_an_edit_to_the_model_is_a_new_trial_and_one_to_a_comment_is_not(tmp_path):
    def digest(old, new):
        (tmp_path / "rnn.py").write_text(RNN.read_text().replace(old, new))
        return portable(architecture(f"{tmp_path}/rnn.py:signed")).digest

    assert (
        digest("", "")
        == digest("As in Mamba", "Like Mamba")
        != digest("a * state", "a * a * state")
    )


class Sequence(nn.Embedding):
    def __init__(self, finish):
        super().__init__(2, 1)
        self.finish = finish

    def forward(self, bits):
        return self.finish(super().forward(bits))


ONE = Sequence(lambda x: x.sum(1))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (ONE, "makes a new model"),
        (lambda: copy.deepcopy(ONE), "same weights twice"),
        (lambda width: None, "needs the argument 'width'"),
        (lambda: 1 / 0, "ZeroDivisionError"),
        (lambda: nn.Bilinear(2, 2, 1), "must take one"),
        (lambda: nn.Linear(16, 1), "name length"),
        (lambda: Sequence(lambda x: x), "Pool over the positions"),
        (lambda: Sequence(lambda x: (x.sum(1), x)), "logits alone"),
        (lambda: Sequence(lambda x: x.sum(1).sigmoid()), "leave out the last sigmoid"),
        (lambda: Sequence(lambda x: x.sum(1).detach()), "can't be trained"),
        (lambda: Sequence(lambda x: x.sum(1) / 0), "NaN or infinity"),
    ],
)
def test_a_faulty_model_is_refused_before_any_trial(build, message, tmp_path, monkeypatch):
    monkeypatch.setattr("flipscope.studies.runner._run.Dispatcher", None)
    with pytest.raises(fs.InputError, match=message):
        fs.assess(build, out=tmp_path, workers=0)


def test_a_model_that_reads_one_of_four_symbols_has_a_sensitivity_of_an_eighth():
    rows = np.random.default_rng(0).integers(2, size=(500, 4))
    examples = Examples(kind="array", inputs=7 * rows, labels=rows[:, 0].tolist(), source="rows")
    settings = OnData(steps=200, rates=(0.1,), measured=400)
    arch = portable(architecture(lambda length: nn.Linear(length, 1)))
    found = on_table(
        context(), arch=arch, table=symbols(examples, settings), settings=settings, seed=0
    )
    assert found["readings"][-1]["sensitivity"] == pytest.approx(1 / 8, abs=0.03)


def test_the_command_reports_all_four_parts_and_resumes(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("flipscope.report._html.png", lambda *_, **__: b"")
    monkeypatch.setattr("flipscope.geometry._copies._CHECKS", 2)
    (tmp_path / "tiny.toml").write_text(TINY)
    rows = [f"the film was {word},{word == 'good'}" for word in 20 * ["good", "so bad"]]
    (tmp_path / "reviews.csv").write_text("\n".join(["text,label", *rows]))
    given = {
        "config": tmp_path / "tiny.toml",
        "data": tmp_path / "reviews.csv",
        "out": tmp_path / "out",
    }
    flags = [part for name, value in given.items() for part in (f"--{name}", value)]
    outcome = cli("assess", f"{RNN}:signed", *flags, "--workers", 0)
    assert outcome.status == 0, outcome.err
    said = " ".join(outcome.out.split())
    assert "signed learns none of the five functions" in said and "redrawing one word" in said
    first = fs.load(tmp_path / "out")
    assert list(first.summary.values["architectures"]) == ["signed", "transformer", "LSTM", "MLP"]
    assert len(first.summary.tables) == 4
    assert fs.assess(f"{RNN}:signed", **given, workers=0).trials == first.trials


@pytest.mark.parametrize(
    ("study", "changes"),
    [
        ("learnability", {"families": ["first"], "lengths": [6], "steps": 2, "passes": 1}),
        ("remedies", {"sparse_parity": {"steps": 2}, "first": {"steps": 2}}),
        (
            "init-profiles",
            {"models": 2, "growth_models": 2, "strings": 1, "schemes": [{"init": "uniform"}]},
        ),
        ("spectral-bias", {"kernel_models": 1, "random_models": 1, "training": {"steps": 1}}),
        (
            "volume",
            {
                "lengths": {"first": [1], "majority": [1]},
                "checks": {},
                "other_priors": [{"lengths": [1]}],
                "sampling": {"repeats": 2, "splitting_particles": 20},
            },
        ),
    ],
)
def test_a_boolean_study_runs_the_users_model(study, changes, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import pathlib, torch.nn as nn\n"
        "def build(length):\n"
        "    with open(pathlib.Path(__file__).with_name('built'), 'a') as log: log.write('.')\n"
        "    return nn.Sequential(nn.Linear(length, 8), nn.Tanh(), nn.Linear(8, 2))\n"
    )
    config = changes | {"arch": f"{tmp_path}/mine.py:build"}
    result = fs.studies.run(study, config=config, out=tmp_path / "out", workers=0)
    assert not result.failed, result.warnings
    assert "mine.py:build wherever" in result.summary.headline
    assert len((tmp_path / "built").read_text()) > 4


def test_the_profiles_study_finds_that_a_linear_model_fits_and_but_not_xor():
    arch = portable(architecture(lambda length: nn.Linear(length, 1)))
    shared = {"model": None, "margin": 0.01, "seed": 0}
    shared["learning"] = profiles.Learning(seeds=2, steps=40, rate=0.3)
    steps = [profiles.fit(context(arch=arch), table=t, **shared)["steps"] for t in ("0001", "0110")]
    assert None not in steps[0] and steps[1] == [None, None]
