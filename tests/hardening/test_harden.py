"""`harden`, on tiny models."""

import copy
import json
import random
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers as tf
from safetensors.torch import load_file

import flipscope as fs
from flipscope.hardening import _judging, _restoring
from flipscope.hardening._pairs import Pairs
from flipscope.runtime import guarded
from flipscope.sensitivity import Experiment, IndexedData

pytestmark = pytest.mark.filterwarnings("ignore::flipscope.FlipscopeWarning")

WORDS = ["the", "film", "plot", "was", "not", "very", "good", "bad", "great", "dull"]
TEXTS = [" ".join(random.Random(i).choices(WORDS, k=3 + i % 4)) for i in range(60)]
PICTURES = np.random.default_rng(0).integers(256, size=(15, 32, 32, 3), dtype=np.uint8)


@pytest.fixture(autouse=True)
def _short_preparation(monkeypatch):
    monkeypatch.setattr(_restoring, "_BATCHES_FOR_PIECES", 3)


@pytest.fixture
def bert(saved_models):
    return fs.load_model(saved_models / "bert", device="cpu")


def weights(folder):
    return load_file(folder / "model.safetensors")


class Doubled(fs.Edit):
    """Adds a piece to a word."""

    deterministic = True

    def __call__(self, text, span, *, key):
        return text[span[0] : span[1]] + "ly"


def test_it_helps_saves_an_ordinary_folder_and_leaves_the_model_alone(bert, tmp_path, monkeypatch):
    monkeypatch.setattr(_restoring, "_TABLE_RATE", 0.03)  # These weights are ten times the usual.
    before, state = copy.deepcopy(bert.module.state_dict()), torch.get_rng_state()
    better = fs.harden(bert, TEXTS, Doubled(), out=tmp_path, steps=40)
    torch.testing.assert_close(bert.module.state_dict(), before, rtol=0, atol=0)
    assert all(p.grad is None and p.requires_grad for p in bert.module.parameters())
    assert torch.equal(state, torch.get_rng_state())

    plain = tf.AutoModelForSequenceClassification.from_pretrained(tmp_path)
    inputs = tf.AutoTokenizer.from_pretrained(tmp_path)(TEXTS[0], return_tensors="pt")
    torch.testing.assert_close(plain(**inputs).logits, better(TEXTS[:1]))
    moved = {name for name, value in plain.state_dict().items() if not value.equal(before[name])}
    assert moved and not any("layer.1" in name or "classifier" in name for name in moved)

    result = fs.load(tmp_path)
    held = [TEXTS[i] for i in result.held_out]
    old, new = (fs.measure(model, held, Doubled()) for model in (bert, better))
    assert [m.sensitivity for m in result.comparison.measurements[0]] == pytest.approx(
        [old.sensitivity, new.sensitivity]
    )
    assert new.margin_change < old.margin_change
    assert result.agreement == (bert(held).argmax(1) == better(held).argmax(1)).double().mean()
    assert result.comparison.perturbations[1] == "delete"


def test_a_clean_text_is_spread_to_the_positions_of_the_edited_one(bert):
    experiment = Experiment(bert, IndexedData(TEXTS), Doubled(), None, None, 0)
    with guarded([bert]), Pairs(experiment, np.arange(60), None).at(0, bert.function) as pair:
        old, new = pair.clean["input_ids"], pair.changed["input_ids"]
    real, added = pair.changed["attention_mask"] == 1, bert.tokenizer.vocab["##ly"]
    assert torch.equal(pair.clean["attention_mask"] == 1, real & (new != added))
    assert torch.equal(old[real & (new != added)], new[real & (new != added)])
    stands_for = (pair.sources @ old[..., None].float())[..., 0]
    assert torch.equal(stands_for[real], new.where(new != added, new.roll(1, 1))[real].float())
    words = pair.clean["attention_mask"].sum(1) - 2
    assert torch.equal((new == added).sum(1), (words + 1) // 2)
    assert torch.equal((real & ~pair.kept).sum(1), 2 * (new == added).sum(1))


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("bert", fs.Delete()),
        ("bert", fs.Gaussian(1.0)),
        ("bert", fs.Mask()),
        ("bert", fs.Several(fs.Typo(), count=2)),
        ("bert", fs.Several(fs.Mask(), rate=0.3)),
        ("bert", fs.Rewrite(lambda text: f"very {text}")),
        ("bert", fs.Rewrite([[f"{word} {text}" for word in WORDS] for text in TEXTS[:15]])),
        ("vit", fs.Gaussian(1.0)),
        ("resnet", fs.Swap()),
    ],
)
def test_each_kind_of_change_trains_and_buffers_stay(saved_models, tmp_path, name, change):
    data = [*TEXTS[:14], "good"] if name == "bert" else PICTURES
    fs.harden(saved_models / name, data, change, out=tmp_path, steps=2, max_passes=100)
    old, new = weights(saved_models / name), weights(tmp_path)
    moved = {name for name in old if not old[name].equal(new[name])}
    assert moved and not any("running" in name for name in moved)
    assert len(set(fs.load(tmp_path).comparison.perturbations)) == 2


def test_no_copy_of_an_example_that_judges_is_trained_on():
    texts = TEXTS[:20] * 2
    trained, held = _judging.split(IndexedData(texts), None, 0)
    assert {texts[i] for i in trained} == set(texts) - {texts[i] for i in held}
    trained, held = _judging.split(IndexedData(texts), IndexedData(TEXTS[:5]), 0)
    assert {texts[i] for i in trained} == set(texts) - set(TEXTS[:5]) and not len(held)


@pytest.mark.parametrize(
    ("rival", "labelled", "expected"),
    [
        (lambda x: x[:, 0], False, "helped"),
        (lambda x: x.prod(1), False, "no-better"),
        (lambda x: 0 * x[:, 0] + 1, False, "damaged"),
        (lambda x: x[:, 1], False, "damaged"),
        (lambda x: x[:, 1], True, "damaged"),
    ],
)
def test_only_a_sound_model_that_is_less_sensitive_has_helped(rival, labelled, expected):
    bits = torch.cartesian_prod(*[torch.tensor([-1.0, 1.0])] * 8)
    bits = bits[bits.prod(1) == bits[:, 0]]  # Here parity and the first bit agree.
    models = [lambda x: x.prod(1), rival]
    labels = (bits[:, 0] > 0).long() if labelled else None
    comparison = fs.compare(models, bits, fs.Flip(), labels=labels)
    agreement = _judging.agreement(*((model(bits) > 0).tolist() for model in models))
    verdict, reason = _judging.verdict(comparison, *agreement)
    assert verdict == expected and ("didn't help" in reason) == (expected != "helped")


def test_a_lower_sensitivity_that_makes_more_answers_wrong_is_no_help():
    bits = torch.tensor([[1.0, 1, 1, 1], [-1, -1, -1, -1]] * 10)
    labels = (bits[:, 0] > 0).long()
    labels[:4] = 1 - labels[:4]  # These are wrong, and marked by a fifth number that never flips.
    marked = torch.cat([bits, (torch.arange(20) < 4)[:, None] * 2.0 - 1], dim=1)
    models = [lambda x: torch.where(x[:, 4] > 0, x[:, :3].prod(1), x[:, :3].sum(1))]
    models.append(lambda x: x[:, :3].sum(1))
    tokens = fs.Positions(where=torch.arange(5) < 4)
    comparison = fs.compare(models, marked, fs.Flip(), tokens=tokens, labels=labels)
    verdict, reason = _judging.verdict(comparison, 1.0, 1.0)
    assert verdict == "no-better" and "15.00% to 0.00%" in reason and "95.0% to 80.0%" in reason


KILLED = """
import os, signal, sys, flipscope as fs
from flipscope.hardening import _harden, _restoring
_harden._SECONDS_BETWEEN_CHECKPOINTS, _restoring._BATCHES_FOR_PIECES = 0, 3
def kill(stage, done, total):
    if stage == "Training" and done >= 0.5:
        os.kill(os.getpid(), signal.SIGKILL)
fs.harden(sys.argv[1], sys.argv[3:], fs.Typo(), out=sys.argv[2], steps=6, progress=kill)
"""


def test_a_killed_run_resumes_to_the_same_weights(saved_models, tmp_path, caplog):
    model, killed = str(saved_models / "bert"), tmp_path / "killed"
    stopped = subprocess.run([sys.executable, "-c", KILLED, model, killed, *TEXTS], check=False)
    assert stopped.returncode == -signal.SIGKILL and not (killed / "config.json").exists()
    with caplog.at_level("INFO", "flipscope"):
        for folder in (killed, tmp_path / "whole"):
            fs.harden(model, TEXTS, fs.Typo(), out=folder, steps=6, max_passes=100)
    assert "Resuming from step 3" in caplog.text
    torch.testing.assert_close(weights(killed), weights(tmp_path / "whole"), rtol=0, atol=0)
    assert not (killed / "hardening.checkpoint").exists()
    with pytest.raises(fs.InputError, match="the perturbation changed"):
        fs.harden(model, TEXTS, fs.Delete(), out=killed, steps=6)


def test_the_command_keeps_to_its_minutes_and_does_not_train_twice(cli, saved_models, tmp_path):
    data = tmp_path / "data.csv"
    rows = [f"{text},{['NEGATIVE', 'POSITIVE'][at % 2]}" for at, text in enumerate(TEXTS)]
    data.write_text("\n".join(["text,label", *rows]))
    command = ["harden", saved_models / "bert", data, "--perturb", "typo", "--minutes", 1e-9]
    command += ["--out", tmp_path / "out", "--max-passes", 100]
    first = cli(*command)
    assert first.status == 0 and "Accuracy" in first.out and "1 step " in first.out, first.err
    stored = json.loads((tmp_path / "out" / "result.json").read_bytes())
    assert stored["reason"] in " ".join(first.out.split())
    assert cli(*command, "--json").json["seconds"] == stored["seconds"]


def test_what_it_cannot_use_is_refused_and_nothing_is_overwritten(saved_models, bert, tmp_path):
    own = shutil.copytree(saved_models / "bert", tmp_path / "own")
    refused = {
        "writes over nothing": (own, TEXTS, fs.Typo(), own),
        "isn't one": (saved_models / "gpt2", TEXTS, fs.Typo(), tmp_path / "a"),
        "too few": (bert, TEXTS[:3], fs.Typo(), tmp_path / "b"),
        "nothing to change": (bert, TEXTS, fs.Substitute({"absent": ["x"]}), tmp_path / "c"),
        "rewritten picture": (saved_models / "vit", PICTURES, fs.Rewrite(np.flip), tmp_path / "d"),
    }
    for message, (*arguments, out) in refused.items():
        with pytest.raises(fs.InputError, match=message):
            fs.harden(*arguments, out=out, steps=1)
    torch.testing.assert_close(weights(own), weights(saved_models / "bert"), rtol=0, atol=0)
