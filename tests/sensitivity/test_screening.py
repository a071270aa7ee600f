import pytest
import torch
from torch import nn

import flipscope as fs


@pytest.fixture
def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 6, 3), nn.ReLU(), nn.Flatten(), nn.Linear(216, 5))


def on_images(model, images, **options):
    return fs.measure(model, images, fs.Gaussian(1), tokens=fs.Patches(4), draws=60, **options)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_screening_gives_the_plain_flips_and_redoes_few(network, randn, precision):
    images = randn(20, 3, 8, 8)
    plain = on_images(network, images, engine="plain")
    m = on_images(network, images, shortcuts=[precision, "channels-last"])
    assert (m.per_example, m.profile) == (plain.per_example, plain.profile)
    assert m.margin_change == pytest.approx(plain.margin_change, rel=0.02)
    assert m.engine.shortcuts == ["batching", "channels-last", precision]
    audit = m.engine.audit
    assert (audit.screened, audit.disagreements) == (4800, 0)
    assert m.flips < audit.redone < m.flips + 1200
    assert 25 < audit.audited < 100
    assert network[0].weight.dtype == torch.float32


def test_a_failed_audit_widens_the_band(randn):
    class Treacherous(nn.Module):
        """In 16 bits it is right on small batches, and sure that nothing flips in the rest."""

        def __init__(self):
            super().__init__()
            self.gain = nn.Parameter(torch.ones(()))

        def forward(self, x):
            wrong = x.dtype == torch.bfloat16 and len(x) > 500
            return self.gain * (20 * x[:, 3] if wrong else x.sum(1))

    x = randn(50, 4).sign() + torch.tensor([9.0, -9.0]).repeat(25)[:, None]
    options = {"draws": 30, "tokens": fs.Positions(where=[0, 1, 2])}
    plain = fs.measure(Treacherous(), x, fs.Gaussian(40), engine="plain", **options)
    with pytest.warns(fs.FlipscopeWarning, match="The audit caught bfloat16"):
        m = fs.measure(Treacherous(), x, fs.Gaussian(40), shortcuts=["bfloat16"], **options)
    assert m.per_example == plain.per_example
    assert m.engine.audit.disagreements > 0


def test_overflow_in_16_bits_is_redone_not_reported(randn):
    model = nn.Linear(4, 2)
    model.weight.data = randn(2, 4) * 3e4
    x = randn(20, 4)
    plain = fs.measure(model, x, fs.Gaussian(1), draws=10, engine="plain")
    assert (
        fs.measure(model, x, fs.Gaussian(1), draws=10, shortcuts=["float16"]).per_example
        == plain.per_example
    )


def test_auto_screens_only_where_it_is_timed_to_be_faster(randn, monkeypatch):
    from flipscope.sensitivity.engine import _probe
    from flipscope.sensitivity.engine.shortcuts import _half_precision

    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 3)), randn(100, 4)
    monkeypatch.setattr(_probe, "_FEWEST_WEIGHTS", 1)
    monkeypatch.setattr(_half_precision, "native_half_types", lambda _: (torch.bfloat16,))
    for seconds, expected in [(0.2, ["batching", "bfloat16"]), (2.0, ["batching"])]:
        monkeypatch.setattr(
            _probe.Probe, "seconds", lambda _, v, s=seconds: s if "bfloat16" in v.shortcuts else 1.0
        )
        assert (
            fs.measure(model, x, fs.Gaussian(1), draws=10, batch_size=32).engine.shortcuts
            == expected
        )


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="PyTorch lacks oneDNN")
@pytest.mark.filterwarnings("ignore:Sensitivity is at its ceiling")
@pytest.mark.parametrize(("sigma", "pays"), [(0.3, True), (300, False)])
def test_a_cpu_without_bfloat16_screens_in_8_bits_unless_most_draws_flip(
    randn, monkeypatch, sigma, pays
):
    from flipscope.sensitivity.engine import _probe
    from flipscope.sensitivity.engine.shortcuts import _half_precision, _int8

    torch.manual_seed(0)
    layers = [nn.Linear(8, 1500), nn.Linear(1500, 1500), nn.Linear(1500, 200), nn.Linear(200, 14)]
    model, x = nn.Sequential(*layers), randn(60, 8)
    for shortcut in (_half_precision, _int8):
        monkeypatch.setattr(shortcut, "native_half_types", lambda _: ())
    monkeypatch.setattr(
        _probe.Probe, "product_seconds", lambda _, scorer: 1 - ("int8" in scorer.shortcuts) / 2
    )
    plain = fs.measure(model, x, fs.Gaussian(sigma), draws=5, engine="plain")
    m = fs.measure(model, x, fs.Gaussian(sigma), draws=5)
    assert (m.per_example, m.engine.audit.precision) == (plain.per_example, "int8")
    assert m.drafts > 1000 if pays else m.drafts < 200
    assert m.passes < 1.06 * plain.passes


def test_a_pinned_shortcut_that_does_not_apply_is_an_error(network, randn):
    with pytest.raises(fs.InputError, match="'prefix-cache' fails on this model"):
        on_images(network, randn(4, 3, 8, 8), shortcuts=["prefix-cache"])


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
    from flipscope.sensitivity.engine import _probe
    from flipscope.sensitivity.engine.shortcuts import _half_precision

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 1500), nn.Linear(1500, 1500), nn.Linear(1500, 200))
    timed = _probe.Probe.product_seconds

    def product_seconds(probe, scorer):
        assert timed(probe, scorer) > 0
        return 0.3 if "float16" in scorer.shortcuts else 1.0

    monkeypatch.setattr(_half_precision, "native_half_types", lambda _: (torch.float16,))
    monkeypatch.setattr(_probe.Probe, "product_seconds", product_seconds)
    monkeypatch.delattr(_probe.Probe, "seconds")
    m = fs.measure(model, randn(40, 8), fs.Gaussian(0.3))
    assert m.engine.shortcuts == ["batching", "float16"]
