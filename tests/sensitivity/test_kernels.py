"""Shortcuts that change the arithmetic: 16 bits, and oneDNN."""

import functools
import types

import pytest
import torch
from torch import nn

import flipscope as fs
from flipscope.sensitivity.engine import _probe
from flipscope.sensitivity.engine.shortcuts import _half_precision


@pytest.fixture
def fast_halves(monkeypatch):
    """As on a machine where bfloat16 takes a fifth of the time, or `fast_halves.seconds`."""
    machine = types.SimpleNamespace(seconds=0.2)
    monkeypatch.setattr(_probe, "_FEWEST_WEIGHTS", 1)
    monkeypatch.setattr(_probe, "_FEWEST_BATCHES_TO_TIME", 0)
    monkeypatch.setattr(_half_precision, "native_half_types", lambda _: (torch.bfloat16,))
    monkeypatch.setattr(
        _probe.Probe, "seconds", lambda _, s: machine.seconds if "bfloat16" in s.shortcuts else 1.0
    )
    return machine


@pytest.fixture
def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 6, 3), nn.ReLU(), nn.Flatten(), nn.Linear(216, 5))


def on_images(model, images, **options):
    return fs.measure(model, images, fs.Gaussian(1), tokens=fs.Patches(4), draws=60, **options)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_drafts_in_16_bits_find_the_plain_flips_with_few_real_passes(network, randn, precision):
    images = randn(20, 3, 8, 8)
    plain = on_images(network, images, engine="plain")
    m = on_images(network, images, shortcuts=[precision])
    assert m.sensitivity == pytest.approx(plain.sensitivity, rel=0.02)
    assert m.margin_change == pytest.approx(plain.margin_change, rel=0.02)
    assert m.engine.shortcuts == ["batching", precision]
    assert m.drafts == 4800 and m.passes < 0.4 * m.drafts + m.flips + 600
    assert network[0].weight.dtype == torch.float32


@pytest.mark.filterwarnings("ignore::flipscope.FlipscopeWarning")
def test_a_column_that_16_bits_cannot_hold_loses_no_flip_and_biases_no_draft(randn, fast_halves):
    class Years(nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = nn.Parameter(torch.ones(()))

        def forward(self, x):
            return self.gain * (x[:, 0] - 2016 - 0.5)

    x = torch.cat([2016 + (randn(200, 1) > 0), randn(200, 1)], dim=1)
    job = functools.partial(fs.measure, Years(), x, fs.Gaussian(1.0), draws=20)
    plain, default, drafted = (job(engine=engine) for engine in ("plain", "auto", "draft"))
    assert default.flip_table() == plain.flip_table() and not default.drafts
    assert drafted.drafts and drafted.interval[0] < plain.sensitivity < drafted.interval[1]


def test_overflow_in_16_bits_is_redone_not_reported(randn):
    model = nn.Linear(4, 2)
    model.weight.data = randn(2, 4) * 3e4
    x = randn(20, 4)
    plain = fs.measure(model, x, fs.Gaussian(1), draws=10, engine="plain")
    m = fs.measure(model, x, fs.Gaussian(1), draws=10, shortcuts=["float16"])
    assert m.sensitivity == pytest.approx(plain.sensitivity, rel=0.1)


def test_drafts_are_taken_only_where_they_are_timed_to_be_faster(randn, fast_halves):
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 3)), randn(100, 4)
    for fast_halves.seconds, expected in [(0.2, ["batching", "bfloat16"]), (2.0, ["batching"])]:
        for plan in ({"error": 0.2}, {"draws": 10, "engine": "draft"}):
            assert fs.measure(model, x, fs.Gaussian(1), **plan).engine.shortcuts == expected


def test_a_timed_cost_counts_and_a_resumed_run_keeps_it(randn, fast_halves, tmp_path):
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 3)), randn(100, 4)

    def job(seconds, **options):
        fast_halves.seconds = seconds
        return fs.measure(model, x, fs.Gaussian(0.3), error=0.05, **options)

    def interrupt(_stage, done, _total):
        if done > fast.passes / 2:
            raise KeyboardInterrupt

    usual, nearly_usual, fast = job(0.4), job(0.3), job(0.04)
    assert (usual.passes, usual.sensitivity) == (nearly_usual.passes, nearly_usual.sensitivity)
    assert fast.passes < 0.7 * usual.passes and fast.drafts > usual.drafts
    with pytest.raises(KeyboardInterrupt):
        job(0.04, out=tmp_path, progress=interrupt)
    resumed = job(0.4, out=tmp_path)
    assert (resumed.sensitivity, resumed.drafts) == (fast.sensitivity, fast.drafts)


def test_a_pinned_shortcut_that_does_not_apply_is_an_error(network, randn):
    with pytest.raises(fs.InputError, match="'token-tree' fails on this model"):
        on_images(network, randn(4, 3, 8, 8), shortcuts=["token-tree"])


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="PyTorch lacks oneDNN")
@pytest.mark.parametrize("plan", [{"draws": 20}, {"error": 0.2}])
def test_onednn_gives_the_plain_flips_and_gradients(randn, plan):
    from transformers.pytorch_utils import Conv1D

    torch.manual_seed(0)
    layers = [
        nn.Linear(4, 16),
        nn.Tanh(),
        Conv1D(8, 16),
        nn.Flatten(),
        nn.Linear(48, 3, bias=False),
    ]
    model, x = nn.Sequential(*layers), randn(40, 6, 4)
    plain = fs.measure(model, x, fs.Gaussian(1), engine="plain", **plan)
    with torch.profiler.profile() as profile:
        m = fs.measure(model, x, fs.Gaussian(1), shortcuts=["onednn"], **plan)
    assert {"mkldnn::_linear_pointwise"} <= {event.key for event in profile.key_averages()}
    assert m.engine.shortcuts == ["batching", "onednn"]
    # With error=, the gradients decide which draws are made.
    assert (m.samples, m.flips) == (plain.samples, plain.flips)
    assert m.per_example == pytest.approx(plain.per_example, abs=1e-6)
    assert all(weight.grad is None for weight in model.parameters())


def test_a_small_job_of_large_products_times_one_product_and_no_pass(randn, monkeypatch):

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 1500), nn.Linear(1500, 1500), nn.Linear(1500, 200))
    timed = _probe.Probe.product_seconds

    def product_seconds(probe, scorer):
        assert timed(probe, scorer) > 0
        return 0.3 if "float16" in scorer.shortcuts else 1.0

    monkeypatch.setattr(_half_precision, "native_half_types", lambda _: (torch.float16,))
    monkeypatch.setattr(_probe.Probe, "product_seconds", product_seconds)
    monkeypatch.delattr(_probe.Probe, "seconds")
    m = fs.measure(model, randn(40, 8), fs.Gaussian(0.3), engine="draft")
    assert m.engine.shortcuts == ["batching", "float16"]
