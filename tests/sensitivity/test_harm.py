"""Harm, slices and disagreement, against brute force and closed forms."""

import random
from pathlib import Path
from unittest import mock

import calibration
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special, stats

import flipscope as fs

pytestmark = pytest.mark.filterwarnings("ignore::flipscope.FlipscopeWarning")

_PICK = random.Random(0)
TEXTS = [" ".join(_PICK.choices(["red", "green", "blue", "x"], k=2 + i % 6)) for i in range(90)]
LABELS = [_PICK.choice(["red", "green", "blue"]) for _ in TEXTS]


def commonest(texts):
    return [max(["red", "green", "blue"], key=text.split().count) for text in texts]


def deletions(text):
    words = text.split()
    return [" ".join(words[:i] + words[i + 1 :]) for i in range(len(words))]


def rate(text):
    return np.mean([answer != commonest([text])[0] for answer in commonest(deletions(text))])


def by_brute_force(labels):
    """Accuracy after a change, harmful and helpful."""
    after, harmful, helpful = [], 0, 0
    for text, label in zip(TEXTS, labels, strict=True):
        if label is not None:
            after.append(np.mean([answer == label for answer in commonest(deletions(text))]))
            was_right = commonest([text]) == [label]
            harmful += was_right * (1 - after[-1]) / len(TEXTS)
            helpful += (not was_right) * after[-1] / len(TEXTS)
    return np.mean(after), harmful, helpful


@pytest.mark.parametrize("labels", [LABELS, [None] * 30 + LABELS[30:]], ids=["all", "some"])
@pytest.mark.parametrize("options", [{}, {"error": 0.01}, {"stochastic": True}], ids=str)
def test_harm_is_what_brute_force_finds(labels, options):
    m = fs.measure(commonest, TEXTS, fs.Delete(), labels=labels, **options)
    assert (m.accuracy_after, m.harmful, m.helpful) == pytest.approx(by_brute_force(labels))
    low, high = m.accuracy_after_interval
    assert low <= m.accuracy_after <= high and (low == high or "stochastic" in options)
    for row in m.flip_table().to_pylist():
        effects = {row["answer"]: "harmful", row["new_answer"]: "helpful", None: None}
        assert row["effect"] == effects.get(row["label"], "neither")
    assert m.harmful + m.helpful < m.sensitivity


@pytest.mark.parametrize("plan", ["draws", "error", "sampled examples", "drafts"])
def test_accuracy_after_noise_is_unbiased_and_its_interval_covers(plan):
    examples, runs = 3000 if plan == "sampled examples" else 120, 12
    options = {"draws": {}, "drafts": {"engine": "draft"}}.get(plan, {"error": 0.2})
    case = calibration.linear(0.08, examples, **options)
    scores = case.model(torch.tensor(case.data)).numpy()
    right = np.arange(examples) % 4 > 0
    weights = case.model(torch.eye(calibration.POSITIONS, dtype=torch.float64)).numpy()
    chance = special.ndtr(-np.abs(scores)[:, None] / (case.perturbation.sigma * weights)).mean(1)
    truth, labels = np.where(right, 1 - chance, chance).mean(), ((scores > 0) == right).astype(int)
    case = calibration.drafted(case, calibration.rough) if plan == "drafts" else case
    with calibration.standing_in(case):
        found = [
            fs.measure(
                case.model, case.data, case.perturbation, labels=labels, seed=s, **case.options
            )
            for s in range(runs)
        ]
    assert (found[0].drafts > 0) == (plan == "drafts")
    assert (found[0].per_example is None) == (plan == "sampled examples")
    estimates = [m.accuracy_after for m in found]
    assert abs(np.mean(estimates) - truth) < 4 * stats.sem(estimates)
    low, high = np.array([m.accuracy_after_interval for m in found]).T
    assert ((low <= truth) & (truth <= high)).sum() >= runs - 2
    if plan != "sampled examples":  # There, the accuracy itself is uncertain.
        assert np.mean(high - low) < 2.5 * np.mean([np.ptp(m.interval) for m in found])
    assert all(m.harmful + m.helpful == pytest.approx(m.sensitivity) for m in found)


def test_what_cant_be_known_is_null():
    def noisy(texts):
        return [a if random.random() < 0.8 else "red" for a in commonest(texts)]

    for m in (
        fs.measure(commonest, TEXTS, fs.Delete()),
        fs.measure(commonest, TEXTS, fs.Delete(), labels=LABELS, record_flips=False),
        fs.measure(noisy, TEXTS, fs.Delete(), labels=LABELS, stochastic=True),
    ):
        assert {m.accuracy_after, m.accuracy_after_interval, m.harmful, m.helpful} == {None}


def test_flips_stored_without_an_effect_open(tmp_path):
    stored = fs.load(Path(__file__).parents[1] / "release" / "formats" / "flips-1")
    table = stored.flip_table()
    assert table["effect"].null_count == len(table) > 0
    assert fs.load(stored.save(tmp_path / "result.json")).flip_table() == table


def test_the_report_leads_with_harmful_flips(cli, tmp_path):
    m = fs.measure(commonest, TEXTS, fs.Delete(), labels=LABELS)
    effects = [flip.effect for flip in m.flip_summary.sample]
    assert effects[:6] == ["harmful"] * 6 and "harmful" not in effects[6:]
    out = cli("report", m.save(tmp_path / "m.json"), "--out", tmp_path / "r").out
    assert out.count("harmful: a right answer turned wrong") == 3 and "After a change" in out
    page = (tmp_path / "r" / "report.html").read_text(encoding="utf-8")
    assert page.count('class="card harmful"') == 6


def test_labels_that_look_renumbered_are_named():
    x = torch.eye(3).repeat(20, 1)
    for shift in (0, 1):
        m = fs.measure(lambda x: x, x, fs.Flip(), labels=(x.argmax(1) + shift) % 3)
        assert any("look renumbered" in warning for warning in m.warnings) == bool(shift)
    unrelated = torch.randint(3, (60,), generator=torch.Generator().manual_seed(0))
    assert not fs.measure(lambda x: x, x, fs.Flip(), labels=unrelated).warnings


def test_a_pattern_applies_to_labels():
    def solve(texts):
        return [f"I count them. #### {len(text.split())}" for text in texts]

    labels = ["1 + 1 = 2, so #### 2", "3", "It is 2 + 2. #### 4"]
    decision = fs.Same(r"#### (\d+)")
    m = fs.measure(
        solve, ["a b", "a b c", "a b c d e"], fs.Delete(), labels=labels, decision=decision
    )
    assert m.correct == [True, True, False]
    assert (m.harmful, m.helpful) == pytest.approx((2 / 3, 1 / 3))


TOPICS = ["ab"[i % 2] for i in range(len(TEXTS))]
TABLE = {"text": TEXTS, "topic": TOPICS, "label": LABELS}


@pytest.mark.parametrize(
    ("data", "by"),
    [
        (TEXTS, TOPICS),
        (TEXTS, pd.Series(TOPICS, index=range(90, 0, -1))),
        (TABLE, "topic"),
        (pd.DataFrame(TABLE), "topic"),
        (pd.DataFrame(TABLE).to_dict("records"), "topic"),
    ],
    ids=["values", "series", "columns", "frame", "records"],
)
def test_slices_have_their_own_examples_rates(data, by):
    m = fs.measure(commonest, data, fs.Delete(), by=by, limit=60)
    assert [each.name for each in m.slices] == ["a", "b"]
    for each in m.slices:
        own = [rate(TEXTS[at]) for at in m.indices if TOPICS[at] == each.name]
        assert (each.examples, each.sensitivity) == pytest.approx((len(own), np.mean(own)))


def test_a_named_field_keeps_its_record_whole():
    def answer(records):
        return [record["topic"] + commonest([record["text"]])[0] for record in records]

    m = fs.measure(answer, TABLE, fs.Delete(), tokens=fs.Words(field="text"), by="topic")
    assert m.sensitivity == pytest.approx(np.mean([rate(text) for text in TEXTS]))


def test_lengths_and_many_numbers_go_by_quartiles():
    m = fs.measure(commonest, TEXTS, fs.Delete(), by="length")
    assert {s.name: s.examples for s in m.slices} == {"2 to 3": 30, "4": 15, "5 to 6": 30, "7": 15}
    m = fs.measure(commonest, TEXTS, fs.Delete(), by=[*range(80), *[np.nan] * 10])
    assert [s.name for s in m.slices] == ["0 to 19", "20 to 39", "40 to 59", "60 to 79", "(blank)"]


def test_by_on_the_command_line(cli, tmp_path):
    pd.DataFrame(TABLE).to_csv(tmp_path / "d.csv", index=False)
    (tmp_path / "m.py").write_text("def f(): return lambda ts: ['red' in t for t in ts]")
    run = "measure", f"{tmp_path}/m.py:f", tmp_path / "d.csv", "--perturb", "delete", "--by"
    assert [s["examples"] for s in cli(*run, "topic", "--json").json["slices"]] == [45, 45]
    assert "2 to 3" in cli(*run, "length", "--column", "text").out
    assert cli(*run, "topix").status == 2


@pytest.mark.parametrize(
    ("column", "names"), [("length", ("short", "long")), ("label", ("2", "4"))]
)
def test_a_column_called_length_comes_first_and_a_file_is_read_once(cli, tmp_path, column, names):
    """Once, because it may be a pipe."""
    (tmp_path / "d.csv").write_text(f"text,{column}\nred car,short\na red bus stops,long\n")
    (tmp_path / "m.py").write_text("def f(): return lambda ts: ['red' in t for t in ts]")
    run = "measure", f"{tmp_path}/m.py:f", tmp_path / "d.csv", "--perturb", "delete", "--json"
    with mock.patch("flipscope.data.read", wraps=fs.data.read) as read:
        slices = cli(*run, "--by", "length").json["slices"]
    assert {s["name"]: s["sensitivity"] for s in slices} == {names[0]: 1 / 2, names[1]: 1 / 4}
    assert read.call_count == 1


@pytest.mark.parametrize("by", ["topic", [1, 2], 3])
def test_a_bad_by_is_refused(by):
    with pytest.raises(fs.InputError, match="one value for each"):
        fs.measure(commonest, TEXTS, fs.Delete(), by=by)


def test_a_slice_is_worse_only_with_allowance_for_their_number():
    x = torch.randn(400, 5, generator=torch.Generator().manual_seed(0)).sign()

    def worse(by, data=x, **options):
        m = fs.measure(lambda x: x.sum(1), data, fs.Flip(), by=by, record_flips=False, **options)
        return [each.name for each in m.slices if each.worse], m

    named = [worse(np.random.default_rng(seed).integers(20, size=400))[0] for seed in range(10)]
    assert sum(map(bool, named)) <= 1
    many = x.repeat(30, 1)
    names, m = worse(["close" if abs(r.sum()) == 1 else "clear" for r in many], many, error=0.1)
    assert names == ["close"] and m.per_example is None
    assert [each.sensitivity for each in m.slices] == pytest.approx([0, 0.6], abs=0.08)


def test_a_comparison_says_how_often_the_models_disagree():
    def first(texts):
        return [text.split()[0].upper() for text in texts]

    expected = np.mean([t.split()[0] != a for t, a in zip(TEXTS, commonest(TEXTS), strict=True)])
    c = fs.compare([commonest, first], TEXTS, fs.Delete())
    assert c.differences[0].disagreement == pytest.approx(expected)
    assert "of the unchanged examples" in c._repr_html_()
    old, new = c.measurements[0][0], fs.measure(first, [*TEXTS[::-1], "x x"], fs.Delete())
    assert fs.diff(old, new).differences[0].disagreement == pytest.approx(expected)


def test_classes_are_matched_by_name():
    x = torch.randn(20, 2, generator=torch.Generator().manual_seed(0))
    old, new = (fs.measure(f, x, fs.Gaussian(1)) for f in (lambda x: x, lambda x: x.flip(1)))
    assert fs.diff(old, new).differences[0].disagreement == 1
    old = old.model_copy(update={"class_names": ["no", "yes"]})
    new = new.model_copy(update={"class_names": ["YES", "NO"]})
    assert fs.diff(old, new).differences[0].disagreement == 0
