"""`Several`, against closed forms and plain loops."""

import itertools
import math

import numpy as np
import pytest
import torch
from torch import nn

import flipscope as fs
from flipscope.boolean import cube
from flipscope.report._measurement import page

pytestmark = pytest.mark.filterwarnings("ignore::flipscope.FlipscopeWarning")

BITS = torch.cartesian_prod(*[torch.tensor([0.0, 1.0])] * 6)
FUNCTIONS = {
    "parity": lambda x: x.sum(1) % 2,
    "majority": lambda x: (x[:, :5].sum(1) > 2).float(),
    "dictator": lambda x: x[:, 0],
    "and": lambda x: x.prod(1),
    "tribes": lambda x: x.reshape(-1, 3, 2).prod(2).amax(1),
}


def signed(name):
    return lambda x: 2 * FUNCTIONS[name](x) - 1


def exact(name, rate):
    table = FUNCTIONS[name](torch.as_tensor(np.asarray(cube(6)) > 0).float())
    return fs.BooleanFunction.from_table(table.int().tolist()).noise_sensitivity(1 - 2 * rate)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("rate", [0.05, 0.3])
def test_flips_at_a_rate_are_noise_sensitivity(name, rate):
    m = fs.measure(signed(name), BITS, fs.Several(fs.Flip(), rate=rate), draws=400)
    truth = exact(name, rate)
    assert abs(m.sensitivity - truth) < 4 * math.sqrt(truth * (1 - truth) / m.samples)


@pytest.mark.parametrize("plan", [{"draws": 1}, {"draws": 5}, {"error": 0.25}])
def test_intervals_hold_the_exact_value(plan):
    noise, truth = fs.Several(fs.Flip(), rate=0.1), exact("majority", 0.1)
    options = plan | {"record_flips": False, "engine": "plain"}
    runs = [fs.measure(signed("majority"), BITS, noise, seed=s, **options) for s in range(40)]
    assert sum(m.interval[0] <= truth <= m.interval[1] for m in runs) >= 35


@pytest.mark.parametrize("count", [1, 2, 3, 9])
def test_a_count_is_of_distinct_tokens_or_all_of_them(count):
    m = fs.measure(signed("parity"), BITS, fs.Several(fs.Flip(), count=count), draws=3)
    assert m.sensitivity == min(count, 6) % 2


def test_only_tokens_that_count_are_chosen():
    two = fs.Several(fs.Flip(), count=2)
    where, groups = fs.Positions(where=[1, 2, 3]), fs.Groups([[0, 1], [2]])
    assert fs.measure(signed("dictator"), BITS, two, tokens=where, draws=3).sensitivity == 0
    assert fs.measure(signed("parity"), BITS, two, tokens=groups).sensitivity == 1


def test_a_sweep_predicts_from_single_changes():
    models = {name: signed(name) for name in ("dictator", "parity")}
    sweep = [fs.Several(fs.Flip(), rate=0.2), fs.Several(fs.Flip(), count=2)]
    for record in (False, True):
        c = fs.compare(models, BITS, sweep, draws=2, record_flips=record)
        assert c.perturbations == ["flip, rate = 0.2", "flip, count = 2", "flip"]
        assert c.if_independent[0] == pytest.approx([0.2, 1 - 0.8**6])
        assert c.if_independent[1:] == [pytest.approx([2 / 6, 1]), [None, None]]
    dashed = [line for line in c.plot().axes[0].lines if line.get_linestyle() == "--"]
    assert [list(line.get_ydata()) for line in dashed] == [
        pytest.approx([0, value]) for value in c.if_independent[0]
    ]


def test_each_word_gets_the_edit_that_it_would_alone():
    texts = ["one two three four", "five six"]
    single, several = (
        fs.measure(list, texts, edit, draws=3).flip_table().to_pylist()
        for edit in (fs.Typo(), fs.Several(fs.Typo(), count=3))
    )
    alone = {(r["example"], r["repeat"], r["original"]): r["replacement"] for r in single}
    assert len(several) == 6
    for row in several:
        pairs = zip(row["text"].split(), row["edited_text"].split(), strict=True)
        changed = {old: new for old, new in pairs if old != new}
        assert len(changed) == min(3, len(row["text"].split()))
        assert changed == {old: alone[row["example"], row["repeat"], old] for old in changed}


def test_deleted_neighbours_leave_single_spaces():
    m = fs.measure(list, ["a b c d"], fs.Several(fs.Delete(), count=2), draws=60)
    assert set(m.flip_table()["edited_text"].to_pylist()) == {
        " ".join(kept) for kept in itertools.combinations("abcd", 2)
    }


def test_every_changed_word_is_marked():
    m = fs.measure(
        lambda batch: list(map(str.isupper, batch)),
        ["a good, short film"],
        fs.Several(fs.Recase(), rate=1),
    )
    _, after = page(m).sections[0].blocks[1].cards[0].lines
    assert [text for text, mark in after.pieces if mark] == ["A", "GOOD", "SHORT", "FILM"]


@pytest.mark.parametrize(
    ("name", "change", "shortcut"),
    [
        ("gpt2", fs.Gaussian(1.0), "token-tree"),
        ("llama", fs.Resample(), "token-tree"),
        ("bert", fs.Mask(), "padding"),
        ("bert", fs.Typo(), "padding"),
    ],
)
@pytest.mark.parametrize("amount", [{"count": 3}, {"rate": 0.2}])
def test_shortcuts_stay_exact(saved_models, texts, name, change, shortcut, amount):
    model, several = fs.load_model(saved_models / name), fs.Several(change, **amount)
    plain = fs.measure(model, texts, several, draws=6, engine="plain")
    quick = fs.measure(model, texts, several, draws=6, shortcuts=["batching", shortcut])
    assert shortcut in quick.engine.shortcuts and plain.margin_change > 0.01
    assert quick.per_example == plain.per_example
    assert quick.margin_change == pytest.approx(plain.margin_change, rel=1e-3)


def test_the_receptive_field_holds_every_patch():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        layers = nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 3), nn.Flatten(), nn.Linear(576, 5)
        net, images = nn.Sequential(*layers), torch.randn(4, 3, 16, 16)
    plain, quick = (
        fs.measure(
            net, images, fs.Several(fs.Gaussian(2.0), count=3), tokens=fs.Patches(4), draws=9, **how
        )
        for how in ({"engine": "plain"}, {"shortcuts": ["batching", "receptive-field"]})
    )
    assert quick.margin_change == pytest.approx(plain.margin_change, rel=1e-4)
    assert {len(flip.boxes) for flip in quick.flip_summary.sample} == {3}


def test_a_monitor_and_a_penalty_take_it():
    three = fs.Several(fs.Flip(), count=3)
    assert fs.Monitor(signed("parity"), BITS, three).read().sensitivity == 1
    weight = torch.tensor(2.0, requires_grad=True)
    value = fs.penalty(lambda x: weight * x.sum(1), torch.zeros(5, 6), three)
    value.backward()
    assert (value.item(), weight.grad.item()) == (36, 36)


@pytest.mark.parametrize(
    ("change", "amount", "message"),
    [
        (fs.Flip(), {}, "either count"),
        (fs.Flip(), {"count": 2, "rate": 0.1}, "either count"),
        (fs.Flip(), {"rate": 10}, "0.1 for 10%"),
        (fs.Flip(), {"count": 0}, "count"),
        (fs.Reformat(), {"count": 2}, "as a whole"),
    ],
)
def test_bad_settings_are_refused(change, amount, message):
    with pytest.raises(fs.InputError, match=message):
        fs.Several(change, **amount)


def test_a_repeated_word_does_not_mislead_the_marks():
    edit = fs.Substitute({"though": "thouggh", "the": "teh", "last": "lzst"})
    text, first = "Slow, though the last act is worth the wait.", fs.Words(where=slice(5))
    m = fs.measure(list, [text], fs.Several(edit, rate=1), tokens=first)
    marked = [old for old, new in m.flip_summary.sample[0].differences if old != new]
    assert marked == ["though", "the", "last"]


def test_one_models_curve_needs_no_rival(tmp_path):
    bits = torch.cartesian_prod(*[torch.tensor([-1.0, 1.0])] * 5)
    sweep = [fs.Several(fs.Flip(), count=count) for count in (1, 2, 3)]
    curve = fs.compare({"parity": lambda x: x.prod(dim=1)}, bits, sweep)
    assert [row[0].sensitivity for row in curve.measurements] == [1, 0, 1, 1]
    assert curve.verdict == "undecided"
    curve.report(tmp_path / "curve.html")
    assert "changes 0% to 100% of the time" in (tmp_path / "curve.html").read_text()
    with pytest.raises(fs.InputError, match="one model"):
        fs.gate(curve, worse_by=0)
