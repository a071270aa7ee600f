"""The draft pass against real passes, and what the plans make of drafts."""

import copy
import functools

import calibration
import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torch.overrides import TorchFunctionMode

import flipscope as fs
from flipscope.runtime import guarded
from flipscope.sensitivity import Draws, Engine, EngineOptions, Experiment, IndexedData, as_model
from flipscope.sensitivity.engine import _probe
from flipscope.sensitivity.engine.shortcuts.draft import _drafter, _shortcut
from flipscope.sensitivity.pieces import DraftCosts, Drafts, Scores

pytestmark = pytest.mark.filterwarnings("ignore::flipscope.FlipscopeWarning")

SIZES = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_attention_heads": 4,
    "num_hidden_layers": 3,
    "num_labels": 2,
    "initializer_range": 0.25,
}
TEXT = SIZES | {"vocab_size": 50, "pad_token_id": 0}
GROUPED = TEXT | {"num_key_value_heads": 2}


def classifier(family, **config):
    torch.manual_seed(0)
    task = "Image" if "image_size" in config else "Sequence"
    config = transformers.AutoConfig.for_model(family, **config)
    return getattr(transformers, f"AutoModelFor{task}Classification").from_config(config).eval()


def texts(count=6, longest=20):
    generator = torch.Generator().manual_seed(0)
    rows = [torch.randint(2, 50, (longest - i % 4,), generator=generator) for i in range(count)]
    ids = nn.utils.rnn.pad_sequence(rows, batch_first=True)
    return {"input_ids": ids, "attention_mask": (ids != 0).long()}


def images(count=3, side=16):
    return torch.randn(count, 3, side, side, generator=torch.Generator().manual_seed(0))


def margins(model, data, perturbation, tokens, shortcuts=()):
    """The clean, real and drafted margins of every cell."""
    model, data = as_model(model), IndexedData(data)
    with guarded([model]):
        experiment = Experiment(model, data, perturbation, tokens, None, 0)
        order = np.arange(len(data))
        engine = Engine(experiment, None, order, EngineOptions(shortcuts=["draft", *shortcuts]))
        rows, positions = engine.cells(order).values.astype(np.int64)
        draws = Draws(rows, positions, 0 * rows)
        drafted, real = Drafts(*engine.draft(draws).values), Scores(*engine.score(draws).values)
        return engine.clean.margin[rows], real.margin, drafted.margin


def on_text(family, module, shortcuts=("padding",), **config):
    return lambda: (classifier(family, **config), texts(), fs.Embeddings(module), shortcuts)


def on_images(family, patch, **config):
    config = SIZES | {"image_size": 16, "patch_size": 4} | config
    return lambda: (classifier(family, **config), images(), fs.Patches(patch), ())


FAMILIES = {
    "encoder, padded": on_text("bert", "bert.embeddings", **TEXT),
    "encoder, unpadded": on_text("roberta", "roberta.embeddings", (), **TEXT),
    "causal": on_text("gpt2", "transformer.drop", **TEXT, bos_token_id=1, eos_token_id=1),
    "rotary, grouped heads": on_text("llama", "model.embed_tokens", **GROUPED),
    "grouped heads, unpadded": on_text("qwen2", "model.embed_tokens", (), **GROUPED),
    "sliding window": on_text("mistral", "model.embed_tokens", **GROUPED, sliding_window=5),
    "ViT, ten classes": on_images("vit", 4, num_labels=10),
    "ViT, a patch of four tokens": on_images("vit", 8),
    "ViT, a patch of one, two or four tokens": on_images("vit", 3),
    "mean pooling": on_images("dinov2", 4, image_size=16),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_draft_is_right_to_first_order(family):
    model, data, tokens, shortcuts = FAMILIES[family]()
    errors = []
    for sigma in (0.002, 0.02):
        clean, real, drafted = margins(model, data, fs.Gaussian(sigma), tokens, shortcuts)
        errors.append(np.std(drafted - real) / np.std(real - clean))
    assert errors[0] < 0.02
    assert errors[0] < errors[1] / 3 or errors[1] < 0.005


@pytest.mark.parametrize(("family", "config"), [("bert", TEXT), ("llama", GROUPED)])
def test_with_one_layer_a_draft_is_exact_for_any_change(family, config):
    model = classifier(family, **config | {"num_hidden_layers": 1, "num_labels": 5})
    clean, real, drafted = margins(model, texts(), fs.Resample(), None, ["padding"])
    assert np.std(real - clean) > 0.05
    assert drafted == pytest.approx(real, abs=1e-4)


@pytest.mark.parametrize("family", ["encoder, padded", "rotary, grouped heads", "mean pooling"])
def test_in_16_bits_a_draft_is_nearly_as_good_and_its_tables_are_half_the_size(family, monkeypatch):
    model, data, tokens, shortcuts = FAMILIES[family]()
    made, clean_tables, found = [], _drafter.clean_tables, {}
    monkeypatch.setattr(
        _drafter, "clean_tables", lambda *given: made.append(clean_tables(*given)) or made[-1]
    )
    for also in ((), ("bfloat16",)):
        clean, real, drafted = margins(model, data, fs.Gaussian(0.3), tokens, (*shortcuts, *also))
        found[also] = drafted, made[-1][-1].attention[0].keys.nbytes
    (wide, wide_bytes), (narrow, narrow_bytes) = found.values()
    assert narrow_bytes == wide_bytes / 2
    assert 0 < np.std(narrow - wide) < 0.25 * np.std(real - clean)


@pytest.mark.parametrize("slower", [2, 4, 64])
def test_the_draft_pass_costs_what_it_is_timed_to_and_is_left_if_that_is_too_much(
    slower, monkeypatch
):
    def timed(work):
        return slower * 0.02 * len(work()[0])

    monkeypatch.setattr(_probe, "_FEWEST_WEIGHTS", 1)
    monkeypatch.setattr(_probe.Probe, "seconds", lambda *_: 1.0)
    monkeypatch.setattr(_shortcut, "least_time", timed)
    monkeypatch.setattr(_shortcut, "_costs", lambda *_: (0.015, 0.01))
    model = as_model(classifier("vit", **SIZES | {"image_size": 64, "patch_size": 8}))
    with guarded([model]):
        data = IndexedData(images(4, 64))
        experiment = Experiment(model, data, fs.Gaussian(1), fs.Patches(8), None, 0)
        engine = Engine(experiment, None, np.arange(4), EngineOptions(drafts=True, passes=2000))
    expected = {2: [0.015], 4: [0.045], 64: []}[slower]
    assert [costs.draft for costs in engine.setup.tuning.costs] == pytest.approx(expected)


def test_companions_are_the_tokens_that_attend_to_the_change():
    """Tokens attend within pairs, and the first reads them all. A pair's words act on each other
    through a sharp nonlinearity, so a draft is right only if it takes the other word along."""
    partner = torch.cat([torch.zeros(1), 1 + torch.arange(30) % 15])
    mask = (partner[:, None] == partner) | (partner[:, None] == 0)

    class Paired(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(4, 4)

        def forward(self, x):
            heads = self.linear(x)[:, None]
            mixed = nn.functional.scaled_dot_product_attention(0 * heads, heads, heads, mask)
            return x + torch.sin(5 * mixed[:, 0])

    model = Layered(None)
    model.layers = nn.ModuleList(Paired() for _ in range(3))
    data = torch.randn(4, 31, 4)
    clean, real, drafted = margins(model, data, fs.Gaussian(1), fs.Positions(where=slice(1, None)))
    assert np.std(real - clean) > 0.05
    assert drafted == pytest.approx(real, abs=1e-4)


class Layered(nn.Module):
    def __init__(self, mix):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.ModuleList(Mixing(mix) for _ in range(2))

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x[:, 0, :2]


class Mixing(nn.Module):
    def __init__(self, mix):
        super().__init__()
        self.mix, self.linear = mix, nn.Linear(4, 4)

    def forward(self, x):
        heads = self.mix(self.linear(x))[:, None]
        return x + nn.functional.scaled_dot_product_attention(heads, heads, heads)[:, 0]


@pytest.mark.parametrize(
    "model",
    [
        Layered(lambda x: x + x.roll(1, dims=1)),
        Layered(lambda x: x + torch.arange(x.shape[1])[:, None] / 10),
        nn.Sequential(nn.Flatten(), nn.Linear(48, 2)),
        lambda x: x.sum(dim=1),
    ],
    ids=["mixes outside attention", "numbers its own tokens", "no attention", "a function"],
)
def test_a_model_that_it_does_not_fit_declines(model, randn):
    fs.measure(Layered(lambda x: x), randn(4, 12, 4), fs.Gaussian(1), shortcuts=["draft"])
    with pytest.raises(fs.InputError, match="'draft' fails on this model"):
        fs.measure(model, randn(4, 12, 4), fs.Gaussian(1), shortcuts=["draft"])


@pytest.mark.parametrize("also", [[], ["bfloat16"]])
def test_under_draws_drafts_leave_most_draws_without_a_real_pass(also):
    model = classifier("vit", **SIZES | {"image_size": 32, "patch_size": 4, "num_labels": 4})
    job = functools.partial(
        fs.measure, model, images(16, 32), fs.Gaussian(0.3), tokens=fs.Patches(4), draws=3
    )
    plain, m = job(engine="plain"), job(shortcuts=["draft", *also])
    ours, theirs = (
        r.flip_table().select(["example", "position", "repeat"]).to_pylist() for r in (m, plain)
    )
    assert (
        len(theirs) > 5 and all(flip in theirs for flip in ours) and len(ours) > 0.8 * len(theirs)
    )
    assert m.interval[0] <= plain.interval[0] and plain.interval[1] < m.interval[1]
    assert sum(m.flip_table()["weight"].to_pylist()) == pytest.approx(m.sensitivity)
    assert m.margin_change == pytest.approx(plain.margin_change, rel=0.1)
    assert m.drafts == m.samples and m.profile is None and m.passes < 0.7 * plain.passes


def test_error_takes_fewer_passes_with_good_drafts_and_drops_useless_ones():
    def run(case):
        with calibration.standing_in(case):
            return fs.measure(case.model, case.data, case.perturbation, **case.options)

    case = calibration.linear(0.05, error=0.05)
    without = run(case)
    good = run(calibration.drafted(case, calibration.rough))
    useless = run(calibration.drafted(case, lambda real, clean, noise: clean + noise))
    assert good.passes < 0.6 * without.passes
    assert good.samples + good.drafts / 50 < good.passes
    assert good.margin_change == pytest.approx(without.margin_change, rel=0.1)
    assert useless.passes < 1.15 * without.passes


def test_tables_beyond_the_bound_are_made_again_to_the_same_result(monkeypatch):
    case = calibration.transformer(1, error=0.15)
    kept = fs.measure(case.model, case.data, case.perturbation, **case.options)
    held = []
    keep = _drafter.NarrowedPasses._keep

    def keep_and_count(self, tables):
        keep(self, tables)
        held.append(sum(table.bytes for table in self._kept.values()))

    monkeypatch.setattr(_drafter, "MOST_BYTES", 100_000)
    monkeypatch.setattr(_drafter.NarrowedPasses, "_keep", keep_and_count)
    again = fs.measure(case.model, case.data, case.perturbation, **case.options)
    assert 0 < max(held) <= 100_000
    assert again.sensitivity == pytest.approx(kept.sensitivity, rel=0.15)


@pytest.mark.parametrize("perturbation", [fs.Gaussian(0.5), fs.Mask()], ids=["noise", "mask"])
def test_with_drafts_the_flips_weights_sum_to_the_estimate(perturbation):
    case = calibration.drafted(calibration.linear(0.05, examples=600), calibration.rough)
    with calibration.standing_in(case):
        m = fs.measure(case.model, case.data, perturbation, error=0.1, shortcuts=["draft"])
    assert m.drafts > 200
    assert sum(m.flip_table()["weight"].to_pylist()) == pytest.approx(m.sensitivity)


def test_two_models_share_their_drafted_draws():
    case = calibration.transformer(20, error=0.15)
    other = copy.deepcopy(case.model)
    other.classifier.weight.data = other.classifier.weight.data.roll(1, dims=1)
    c = fs.compare([case.model, other], case.data, case.perturbation, **case.options)
    first, second = c.measurements[0]
    assert first.drafts == second.drafts > first.samples / 2
    assert first.sensitivity == pytest.approx(case.truth, rel=0.3)


@pytest.mark.parametrize("budget", [2500, 3000])
def test_the_last_few_passes_of_a_budget_take_little_weight(budget, monkeypatch):
    """Preparing examples costs less than is forecast, which leaves some passes over."""
    monkeypatch.setattr(calibration.Foretelling, "costs", DraftCosts(0.02, 0.0, visit=0.2))
    case = calibration.linear(0.03, examples=500, error=0.02, max_passes=budget)
    without = fs.measure(case.model, case.data, case.perturbation, **case.options)
    case = calibration.drafted(case, calibration.rough)
    with calibration.standing_in(case):
        m = fs.measure(case.model, case.data, case.perturbation, **case.options)
    assert m.drafts > 500
    assert m.passes <= budget
    assert np.diff(m.interval) < 1.2 * np.diff(without.interval)


def test_ranking_in_16_bits_leaves_the_clean_answers_to_the_model_itself():
    case, seen = calibration.rounded(calibration.linear(0.05, error=0.2)), []
    case.model.register_forward_pre_hook(
        lambda _, given: seen.append(given[0].dtype) if given[0].requires_grad else None
    )
    m = fs.measure(case.model, case.data, case.perturbation, **case.options)
    assert set(seen) == {torch.bfloat16}
    flips, exact = m.flip_table(), np.abs(case.data @ case.model.weight.detach().numpy()[0])
    np.testing.assert_allclose(flips["margin"], exact[flips["example"]], rtol=1e-6)


def test_the_host_waits_for_the_device_far_less_than_once_a_batch():
    class Waits(TorchFunctionMode):
        count = 0

        def __torch_function__(self, func, types, args=(), kwargs=None):
            reads = ("cpu", "item", "tolist", "__bool__", "__float__", "__int__")
            self.count += getattr(func, "__name__", "") in reads
            return func(*args, **kwargs or {})

    def waits(draws):
        with Waits() as found:
            fs.measure(model, data, fs.Gaussian(1.0), draws=draws, batch_size=8)
        return found.count

    model, data = nn.Sequential(nn.Flatten(), nn.Linear(16, 3)), torch.randn(20, 8, 2)
    batches = 10 * 20 * 8 / 8
    assert waits(11) - waits(1) < batches / 4
