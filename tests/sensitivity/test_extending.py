"""A new perturbation, task or shortcut is one module and one row, and can do what ours do."""

import dataclasses
from unittest import mock

import pytest
import torch
from torch import nn

import flipscope as fs
from flipscope.models.tasks._table import TASKS
from flipscope.models.tasks._task import Task
from flipscope.sensitivity import Forward
from flipscope.sensitivity.engine.shortcuts._shortcut import Shortcut
from flipscope.sensitivity.engine.shortcuts._table import SHORTCUTS
from flipscope.sensitivity.spec._names import PERTURBATIONS

pytestmark = pytest.mark.filterwarnings("ignore::flipscope.FlipscopeWarning")


class Redraw:
    """`Resample`, written outside the package. SplitMix64 gives it the very same draws."""

    acts_on = "symbols"
    deterministic = False

    def __call__(self, tokens, *, keys, context):
        def first_output(state):
            state += 0x9E3779B97F4A7C15
            for shift, factor in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)]:
                state %= 2**64
                state = (state ^ state >> shift) * factor % 2**64
            return state ^ state >> 31

        symbols = context.vocabulary
        return symbols[[(first_output(key) >> 1) % len(symbols) for key in keys.tolist()]]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("bert", {"draws": 2, "shortcuts": ["padding"]}),
        ("bert", {"tokens": fs.Embeddings()}),
        ("bert", {"tokens": fs.Groups("words")}),
        ("bert", {"error": 0.3}),
        ("gpt2", {"draws": 2, "shortcuts": ["token-tree"]}),
    ],
)
def test_a_users_perturbation_does_all_that_resample_does(saved_models, texts, name, options):
    model = fs.load_model(saved_models / name, device="cpu")
    ours, theirs = (
        fs.measure(model, texts, each, **options).model_dump(exclude={"seconds"})
        for each in (fs.Resample(), Redraw())
    )
    sizes = [each["definition"].pop("perturbation")["vocabulary_size"] for each in (ours, theirs)]
    assert sizes[0] == sizes[1]
    for field in ("per_example", "interval", "highlights", "passes", "engine", "definition"):
        assert theirs[field] == ours[field]


def test_a_users_noise_goes_to_the_embeddings_in_comparable_units(saved_models, texts):
    class Jitter:
        acts_on, deterministic, sigma = "vectors", False, 2.0
        __call__ = staticmethod(fs.Gaussian(2.0))

    model = fs.load_model(saved_models / "bert", device="cpu")
    ours, theirs = (fs.measure(model, texts, p, error=0.3) for p in (fs.Gaussian(2.0), Jitter()))
    assert (theirs.per_example, theirs.definition.units) == (ours.per_example, "embedding RMS")


def test_one_row_gives_a_perturbation_a_flag(cli, saved_models, texts, tmp_path, monkeypatch):
    monkeypatch.setitem(PERTURBATIONS, "redraw", Redraw)
    (tmp_path / "texts.txt").write_text("\n".join(texts))
    flags = [saved_models / "bert", tmp_path / "texts.txt", "--draws", 1, "--json", "--perturb"]
    ours, theirs = (cli("measure", *flags, kind).json for kind in ("resample", "redraw"))
    assert theirs["per_example"] == ours["per_example"]


@pytest.mark.parametrize("right", [True, False])
def test_one_row_has_a_shortcut_verified_and_taken(randn, monkeypatch, right):
    class Contiguous(Shortcut):
        name = "contiguous"

        def wrap(self, scorer):
            convert = torch.Tensor.contiguous if right else torch.Tensor.round
            return dataclasses.replace(scorer, conversions=(*scorer.conversions, convert))

    monkeypatch.setitem(SHORTCUTS, "contiguous", Contiguous())
    m = fs.measure(lambda x: x.softmax(dim=1), randn(20, 3), fs.Gaussian(1.0))
    assert ("contiguous" in m.engine.shortcuts) == right


@pytest.fixture(scope="module")
def jobs(saved_models, texts):
    """Between them, these suit every shortcut. Each comes with its plain result."""
    torch.manual_seed(0)
    cnn = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(4 * 14 * 14, 3))
    bert, gpt2 = (fs.load_model(saved_models / name, device="cpu") for name in ("bert", "gpt2"))
    writer = fs.load_model(saved_models / "gpt2", device="cpu", generate=3)
    every = [
        (bert, texts[:9], fs.Gaussian(2.0), None),
        (bert, texts[:9], fs.Typo(), None),
        (gpt2, texts[:9], fs.Resample(), None),
        (writer, texts[:4], fs.Delete(), None),
        (cnn, torch.randn(6, 3, 16, 16), fs.Gaussian(2.0), fs.Patches(4)),
    ]
    return [(*job, fs.measure(*job[:3], tokens=job[3], engine="plain")) for job in every]


def first_draws(m):
    flips = m.flip_table().select(["example", "position", "repeat"]).to_pylist()
    return {(flip["example"], flip["position"]) for flip in flips if not flip["repeat"]}


@pytest.mark.parametrize("name", SHORTCUTS)
def test_every_shortcut_declines_or_gives_the_plain_flips_and_leaves_no_trace(jobs, name):
    taken = 0
    for model, data, perturbation, tokens, plain in jobs:
        try:
            m = fs.measure(model, data, perturbation, tokens=tokens, shortcuts=[name])
        except fs.InputError as error:
            refusal = str(error)
        else:
            refusal, taken = None, taken + (name in m.engine.shortcuts)
            if m.drafts:  # Only real passes count, and not every draw had one.
                assert first_draws(m) <= first_draws(plain)
                assert m.interval[0] <= plain.sensitivity <= m.interval[1]
            else:
                assert m.per_example == plain.per_example
        assert refusal is None or f"{name!r} fails on this model" in refusal
        module = getattr(model, "module", model)
        assert not any(part._forward_hooks or part._forward_pre_hooks for part in module.modules())
        assert all(weight.dtype == torch.float32 for weight in module.parameters())
    assert taken or (name == "onednn" and not torch.backends.mkldnn.is_available())


def test_one_row_has_a_task_found_and_loaded(saved_models, texts):
    class FirstVector(Forward):
        def __call__(self, function, inputs):
            return function(inputs["input_ids"], inputs["attention_mask"])[0][:, 0, :2]

    def build(bare, tokenizer, options):
        model = TASKS["text-classification"].build(bare, tokenizer, options)
        return dataclasses.replace(model, forward=FirstVector(bare.function))

    # The table's order matters, and monkeypatch would put the rows back in reverse.
    rows = {"first-vector": Task("text", ("AutoModel",), build), **TASKS}
    with mock.patch.dict(TASKS, rows, clear=True):
        model = fs.load_model(saved_models / "headless", device="cpu")
    hidden = model.module(**model.tokenizer(texts[0], return_tensors="pt")).last_hidden_state
    assert torch.allclose(model(texts[:1]), hidden[:, 0, :2], atol=1e-5)
    assert fs.measure(model, texts, fs.Delete()).samples == sum(len(t.split()) for t in texts)
