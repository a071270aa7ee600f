"""Whatever a release has stored must open in every later one. `formats/` has an example of each.

Never edit or regenerate an example. After adding a format or raising a version, run this file with
Python: it writes the examples that are missing, and no others.
"""

import contextlib
import json
import re
import shutil
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import flipscope as fs
from flipscope import geometry, models, studies, training
from flipscope.core._formats import VERSIONS
from flipscope.core._records import _KINDS as RESULTS
from flipscope.hardening._folder import read_job as read_hardening_job
from flipscope.models.reference._build import ARCHITECTURES, IMAGE_MODELS
from flipscope.sensitivity import Engine
from flipscope.sensitivity.running._folder import read_job
from flipscope.sensitivity.running._pieces import InPieces
from flipscope.studies.builtin.shared.claims import Claim
from flipscope.studies.builtin.shared.estimates import Estimate

HERE = Path(__file__).resolve().parent
SUFFIXES = {"journal": "", "checkpoint": "", "training": ".safetensors"}
STORED_RESULTS = sorted(path for kind in RESULTS for path in HERE.glob(f"formats/{kind}-*.json"))

BITS = torch.from_numpy(fs.boolean.cube(3)).float()
PIXELS = (np.arange(6 * 8 * 8 * 3) ** 2 % 251).astype(np.uint8).reshape(6, 8, 8, 3)
TEXTS = ["a good film", "a bad film", "not good", "not a bad plot", "good", "a dull plot"]
LABELS = np.array([1, 0, 0, 1, 1, 0])


def example(kind, version):
    if kind == "study-folder":  # tests/studies/test_runner.py resumes it.
        return HERE.parent / "studies" / f"folder_{version}"
    return HERE / "formats" / f"{kind}-{version}{SUFFIXES.get(kind, '.json')}"


def examples(*kinds):
    paths = [example(kind, v) for kind in kinds for v in range(1, VERSIONS[kind] + 1)]
    return pytest.mark.parametrize("path", paths, ids=[path.name for path in paths])


def linear():
    model = nn.Linear(3, 1)
    model.load_state_dict({"weight": torch.ones(1, 3), "bias": torch.tensor([-1.5])})
    return model


def new_monitor():
    return fs.Monitor(linear(), BITS, fs.Flip(), every=2)


def new_training():
    return training.Training(linear(), (BITS, BITS[:, 0]), learning_rate=0.1)


def scores(folder):
    """A checkpoint's scores for fixed inputs."""
    saved = models.load_checkpoint(folder)
    with torch.no_grad():
        if saved.kind == "image":
            return saved.module(models.scale_pixels(PIXELS[:2]))
        return saved.module(**saved.tokenizer(TEXTS[1:3], padding=True, return_tensors="pt"))


def assert_kept(stored, opened, place="the example"):
    """Everything stored is there again. Later versions may have added fields."""
    if isinstance(stored, dict):
        for name in stored.keys() - {"format"}:
            assert name in opened, f"{place} lost {name}"
            assert_kept(stored[name], opened[name], f"{place}.{name}")
    elif isinstance(stored, list):
        for at, pair in enumerate(zip(stored, opened, strict=True)):
            assert_kept(*pair, f"{place}[{at}]")
    else:
        assert stored == opened, place


@examples(*VERSIONS)
def test_each_format_has_an_example(path):
    assert path.exists(), f"Write it with: python {__file__}"


def test_no_format_is_named_outside_the_list_of_versions():
    for module in Path(fs.__file__).parent.rglob("*.py"):
        for kind in re.findall(r"flipscope\.([a-z-]+)/[\d{]", module.read_text(encoding="utf-8")):
            assert kind in VERSIONS, module


@pytest.mark.parametrize(
    "path",
    sorted(path for kind in RESULTS for path in HERE.glob(f"formats/{kind}-*.json")),
    ids=lambda path: path.name,
)
def test_a_result_opens_whole_and_redraws(path, cli, tmp_path):
    assert cli("report", path, "--out", tmp_path).status == 0
    assert "data:image/png" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert_kept(json.loads(path.read_bytes()), json.loads((tmp_path / "result.json").read_bytes()))


@pytest.mark.parametrize("kind", ["measurement", "comparison"])
def test_each_field_of_a_result_is_filled_in_some_example(kind):
    stored = [json.loads(path.read_bytes()) for path in HERE.glob(f"formats/{kind}-*.json")]
    filled = {name for each in stored for name, value in each.items() if value is not None}
    fields = type(fs.load(example(kind, 1))).model_fields.keys()
    assert fields - filled <= {"usage", "flips_unrecorded"}, "Add an example to `variants`."


def test_stored_flips_keep_their_effect():
    effects = fs.load(HERE / "formats" / "flips-1-harm").flip_table()["effect"].to_pylist()
    assert set(effects) == {"harmful", "helpful"}


def test_an_older_study_is_saved_under_the_version_whose_fields_it_now_has():
    saved = json.loads(fs.load(example("study", 1)).to_json())
    assert saved["format"] == f"flipscope.study/{VERSIONS['study']}"
    assert saved["summary"]["findings"][0]["power"] is None


@examples("checkpoint")
def test_a_checkpoint_of_each_architecture_gives_the_scores_that_it_gave(path):
    for name, expected in json.loads((path / "scores.json").read_bytes()).items():
        torch.testing.assert_close(
            scores(path / name), torch.tensor(expected), atol=1e-5, rtol=1e-4, msg=name
        )
        assert fs.load_model(path / name, device="cpu").class_names == ["bad", "good"]


def test_each_architecture_has_a_checkpoint():
    folder = example("checkpoint", VERSIONS["checkpoint"])
    assert json.loads((folder / "scores.json").read_bytes()).keys() == ARCHITECTURES.keys()


@examples("monitor")
def test_a_monitor_continues_its_curve(path):
    stored, monitor = json.loads(path.read_bytes()), new_monitor()
    monitor.load_state_dict(stored)
    assert_kept(stored, monitor.state_dict())
    monitor.step()
    assert [(r.step, r.sensitivity) for r in monitor.history] == [(2, 0.5), (4, 0.5), (6, 0.5)]


@examples("training")
def test_a_run_continues_as_if_it_had_never_stopped(path):
    resumed, whole = new_training(), new_training()
    resumed.restore(path.read_bytes())
    assert resumed.step == 3
    for run in (resumed, whole):
        run.until(steps=6)
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict())
    assert resumed.flops == whole.flops


def stopped_job(out, passes=None):
    """MAJORITY of three bits, in pieces of one string. It is interrupted after `passes`."""

    def stop(_stage, done, _total):
        if passes and done > passes:
            raise KeyboardInterrupt

    with mock.patch.object(InPieces, "_entries_a_batch", return_value=0.5):
        return fs.measure(
            linear(), BITS, fs.Flip(), decision=fs.Threshold(0), out=out, progress=stop
        )


@examples("job")
def test_a_jobs_identity_opens_whole(path):
    assert_kept(json.loads(path.read_bytes()), read_job(path).model_dump())


@examples("harden-job")
def test_a_hardening_job_opens_whole(path):
    assert_kept(json.loads(path.read_bytes()), read_hardening_job(path).model_dump())


def write_hardening(result, job):
    import transformers as tf

    if result.exists() and job.exists():
        return
    tokenizer = models.train_tokenizer(TEXTS, vocabulary=40, max_length=32)
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    torch.manual_seed(0)
    sizes["vocab_size"] = len(tokenizer)
    config = tf.BertConfig(intermediate_size=8, initializer_range=0.5, **sizes)
    model = fs.load_model(tf.BertForSequenceClassification(config), processor=tokenizer)
    texts = [f"{first} {second}" for first in TEXTS[:3] for second in TEXTS]
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        fs.harden(model, texts, fs.Typo(), out="hardened", steps=3, labels=[*LABELS] * 3)
        for name, path in (("result.json", result), ("hardening.json", job)):
            if not path.exists():
                shutil.copy(Path("hardened") / name, path)


def test_a_job_continues_from_its_journal(tmp_path, caplog):
    # Other code is another job, so the stored work is put under this code's identity.
    with pytest.raises(KeyboardInterrupt):
        stopped_job(tmp_path, passes=1)
    shutil.copytree(example("journal", 2), tmp_path / "job.checkpoint", dirs_exist_ok=True)
    with (
        caplog.at_level("INFO"),
        mock.patch.object(Engine, "score", autospec=True, side_effect=Engine.score) as score,
    ):
        result = stopped_job(tmp_path)
    assert "Resuming" in caplog.text
    assert 0 < sum(len(call.args[1]) for call in score.call_args_list) < 24
    assert result.per_example == [0, *[2 / 3] * 6, 0] and len(result.flip_table()) == 12


def test_a_job_that_an_earlier_release_left_unfinished_is_set_aside_whole(tmp_path, caplog):
    """No job resumes under other code than began it, but that release can finish it there."""
    shutil.copy(example("job", 1), tmp_path / "job.json")
    shutil.copytree(example("journal", 1), tmp_path / "job.checkpoint")
    before = {p.relative_to(tmp_path): p.read_bytes() for p in tmp_path.rglob("*") if p.is_file()}
    assert stopped_job(tmp_path).per_example == [0, *[2 / 3] * 6, 0]
    assert "the software" in caplog.text
    assert {name: (tmp_path / "earlier-1" / name).read_bytes() for name in before} == before


def write_job(job, journal):
    with tempfile.TemporaryDirectory() as scratch:
        total = stopped_job(Path(scratch) / "whole").passes
        with contextlib.suppress(KeyboardInterrupt):
            stopped_job(scratch, passes=total - 9)
        if not job.exists():
            shutil.copy(Path(scratch) / "job.json", job)
        if not journal.exists():
            shutil.copytree(Path(scratch) / "job.checkpoint", journal)


def test_a_newer_format_is_told_from_another_kind(tmp_path):
    state = json.loads(example("monitor", 1).read_bytes())
    with pytest.raises(fs.InputError, match="newer flipscope"):
        new_monitor().load_state_dict(state | {"format": "flipscope.monitor/999"})
    with pytest.raises(fs.InputError, match="isn't a monitor's state"):
        new_monitor().load_state_dict(json.loads(example("sample", 1).read_bytes()))
    with pytest.raises(fs.InputError, match="isn't a flipscope result"):
        fs.load(example("job", 1))
    (tmp_path / "result.json").write_text('{"format": "flipscope.novelty/1"}')
    with pytest.raises(fs.InputError, match="newer flipscope"):
        fs.load(tmp_path)


def tiny(name, seed=0):
    """A reference model and its tokenizer. Weights of order one make every layer matter."""
    options = {"blocks": (1, 1)} if name == "densenet" else {"depth": 1}
    options |= {"resnet": {"stages": 2}, "vit": {"heads": 2}}.get(name, {})
    tokenizer = None
    if name in IMAGE_MODELS:
        options |= {"size": 8}
    else:
        tokenizer = models.train_tokenizer(TEXTS, vocabulary=40, max_length=16)
        options |= {"vocabulary": len(tokenizer), "max_length": 16}
        options |= {} if name == "lstm" else {"heads": 2}
    model = models.reference_model(name, width=4, classes=2, **options)
    return geometry.initialise(model, scale=0.5, seed=seed), tokenizer


def write_checkpoints(folder):
    for name in ARCHITECTURES:
        model, tokenizer = tiny(name)
        if not (folder / name).exists():
            names = ["bad", "good"]
            models.save_checkpoint(model, folder / name, tokenizer=tokenizer, class_names=names)
    path = folder / "scores.json"
    known = json.loads(path.read_bytes()) if path.exists() else {}
    new = {name: scores(folder / name).tolist() for name in ARCHITECTURES if name not in known}
    path.write_text(json.dumps(known | new) + "\n")


def judged(result):
    """A study's result, with one more finding, which fills the fields that a `Claim` does."""
    claim = Claim(key="gap", claim="A gap", quantity="It", smallest=3, spread=1, after_the_run=True)
    findings = [*result.summary.findings, claim.finding({"gap": Estimate(2.0, (1.5, 2.5), 10)})]
    summary = result.summary.model_copy(update={"findings": findings})
    return result.model_copy(update={"summary": summary})


def results():
    """Small results that fill as many fields as they can."""
    encoder, tokenizer = tiny("encoder")
    text_model, images = fs.load_model(encoder, processor=tokenizer), models.scale_pixels(PIXELS)
    pair = {"first": tiny("mlp")[0], "second": tiny("mlp", seed=1)[0]}
    sweep, first = [fs.Gaussian(2.0), fs.Mask()], fs.BooleanFunction.from_family("first", 2)
    return {
        "measurement": fs.measure(text_model, TEXTS, fs.Gaussian(2.0), draws=5, labels=LABELS),
        "comparison": fs.compare(pair, images[:3], sweep, tokens=fs.Patches(4), draws=5),
        "boolean": fs.BooleanFunction.from_family("majority", 3).analyse(),
        "sample": geometry.sample(bits=4, models=12, width=8),
        "volume": geometry.volume(first, particles=50, repeats=3, layers=1),
        "sharpness": fs.sharpness(linear(), BITS, sigma=0.3, draws=4),
        "robustness": training.robustness(pair["first"], PIXELS, labels=LABELS, severities=[1, 5]),
        "study": judged(studies.run("constructions", workers=0)),
    }


def variants():
    """Results with fields or values that the first example of their kind lacks."""
    rows = torch.randn(40, 3, generator=torch.Generator().manual_seed(0))
    noise, first = fs.Gaussian(1.0), fs.BooleanFunction.from_family("first", 2)

    def good(texts):
        return ["good" in text for text in texts]

    def first_option(records):
        return ["A"] * len(records)

    import transformers as tf

    torch.manual_seed(0)
    tokenizer = models.train_tokenizer(TEXTS, vocabulary=40, max_length=32)
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}
    causal = tf.GPT2LMHeadModel(tf.GPT2Config(vocab_size=40, initializer_range=0.5, **sizes))
    prompted = fs.load_model(causal, processor=tokenizer, template="Plot: {}\nFilm:")
    either = {"decision": fs.Choices(["bad", "good"]), "labels": LABELS}
    quiz = [{"question": text, "options": ["yes", "no", "maybe"]} for text in TEXTS]
    frame = pd.DataFrame({"age": range(8), "town": pd.Categorical([*"ab"] * 4)})
    tokens = torch.arange(24).view(3, 8) % 7
    monitor = fs.Monitor(causal, tokens, fs.Resample(7), decision=fs.Each(), every=1)
    monitor.step()
    pictures = fs.load_model(tiny("mlp")[0], processor=lambda p: models.scale_pixels([p])[0])
    four = [tiny("mlp", seed)[0] for seed in range(4)]
    patches = {"tokens": fs.Patches(4), "draws": 5}
    return {
        "measurement-harm": fs.measure(good, TEXTS, fs.Delete(), labels=LABELS, by="length"),
        "measurement-frame": fs.measure(
            lambda rows: rows["age"] > 3, frame, fs.Resample(), draws=5
        ),
        "measurement-each": fs.measure(causal, tokens, fs.Resample(7), decision=fs.Each()),
        "measurement-reorder": fs.measure(first_option, quiz, fs.Reorder("options"), draws=9),
        "measurement-reformat": fs.measure(prompted, TEXTS, fs.Reformat(), **either),
        "measurement-pictures": fs.measure(pictures, PIXELS, fs.Gaussian(9.0), **patches),
        "comparison-several": fs.compare(
            [good, lambda texts: [len(text) > 9 for text in texts]],
            TEXTS,
            [fs.Several(fs.Delete(), count=n) for n in (1, 2)],
        ),
        "comparison-architectures": fs.compare(
            four, models.scale_pixels(PIXELS), fs.Mask(), architectures=[*"aabb"], **patches
        ),
        "monitor-each": fs.training.MonitorState(**monitor.state_dict()),
        "volume-lstm": geometry.volume(first, arch="lstm", particles=50, repeats=2),
        "measurement-drafts": fs.measure(linear(), rows, noise, error=0.1, shortcuts=["bfloat16"]),
        "measurement-screened": fs.measure(linear(), rows, noise, draws=5, shortcuts=["bfloat16"]),
        "measurement-stochastic": fs.measure(good, TEXTS, fs.Typo(), stochastic=True, draws=2),
        "volume-chance": geometry.volume(first, score="chance", particles=20, repeats=2, layers=1),
    }


def write_missing():
    path = {kind: example(kind, version) for kind, version in VERSIONS.items()}
    write_checkpoints(path["checkpoint"])
    write_job(path["job"], path["journal"])
    write_hardening(path["hardening"], path["harden-job"])
    monitor, run = new_monitor(), new_training()
    for _ in range(5):
        monitor.step()
    run.until(steps=3)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        contents = {kind: f"{result.to_json()}\n".encode() for kind, result in results().items()}
        for name, result in (found := variants()).items():
            kind, _, variant = name.partition("-")
            path[name] = path[kind].with_stem(f"{path[kind].stem}-{variant}")
            contents[name] = f"{result.to_json()}\n".encode()
    if not (folder := HERE / "formats" / "flips-1-harm").exists():
        folder.mkdir()
        found["measurement-harm"].save(folder / "result.json")
    contents |= {"monitor": f"{json.dumps(monitor.state_dict())}\n".encode()}
    for kind, content in (contents | {"training": run.state()}).items():
        if not path[kind].exists():
            path[kind].write_bytes(content)


if __name__ == "__main__":
    warnings.simplefilter("ignore", fs.FlipscopeWarning)
    write_missing()
