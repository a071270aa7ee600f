"""Kernel spectra, against closed forms and the kernel written out entry by entry."""

import math

import numpy as np
import pytest
import torch
from scipy.linalg import hadamard
from torch import nn

from flipscope import InputError
from flipscope.boolean import cube
from flipscope.geometry import Recogniser, _kernels, initialise, kernel_spectrum


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.lstm = nn.Embedding(2, 3), nn.LSTM(3, 4, batch_first=True)
        self.head, self.unused = nn.Linear(4, 2), nn.Linear(2, 2)

    def forward(self, bits):
        return self.head(self.lstm(self.embedding(bits))[0][:, -1])


class Branching(Recurrent):
    def forward(self, bits):
        return super().forward(bits) * (2 if bits.sum() > 1 else 1)


class Quadratic(nn.Module):
    """Its features are all products xᵢxⱼ, so its conjugate kernel is ⟨x, y⟩² / n²."""

    def __init__(self, bits):
        super().__init__()
        self.head = nn.Linear(bits**2, 1, bias=False)

    def forward(self, x):
        return self.head((x[:, :, None] * x[:, None]).flatten(1))


def written_out(spectrum):
    """K(x, y) for every pair of strings."""
    monomials = hadamard(len(spectrum.matrix))
    return monomials @ spectrum.matrix @ monomials


def test_a_polynomial_kernel_has_its_known_spectrum():
    # ⟨x, y⟩² = n + 2 Σ_{i<j} xᵢxⱼyᵢyⱼ
    for kernel, scale in (("ntk", 1), ("conjugate", 1 / 16)):
        spectrum = kernel_spectrum(Quadratic(4), 4, kernel=kernel, signs=True)
        assert spectrum.by_degree == pytest.approx(scale * np.array([4, 0, 2, 0, 0]))
        assert spectrum.eigenvalues() == pytest.approx(scale * np.array([4] + [2] * 6 + [0] * 9))
        assert (spectrum.distance, spectrum.misalignment.max()) == (0, 0)


def test_shared_weights_take_a_kernel_a_known_distance_from_that_form():
    # With the one feature Σxᵢ, K maps each of the n variables to their sum.
    model = nn.Sequential(nn.Linear(5, 1, bias=False), nn.Linear(1, 1))
    nn.init.ones_(model[0].weight)
    spectrum = kernel_spectrum(model, 5, kernel="conjugate", signs=True)
    assert spectrum.by_degree == pytest.approx([0, 1, 0, 0, 0, 0])
    assert [spectrum.misalignment[1], spectrum.distance] == pytest.approx([math.sqrt(4 / 5)] * 2)


@pytest.mark.parametrize("make", [lambda: Recogniser(width=4), Recurrent, Branching])
def test_the_ntk_equals_products_of_gradients(make, monkeypatch):
    model, rows = initialise(make()).double(), []
    for string in torch.from_numpy(cube(3)).long():
        scores = model(string[None]).reshape(-1)
        logit = scores[0] if len(scores) == 1 else scores[1] - scores[0]
        found = torch.autograd.grad(logit, list(model.parameters()), materialize_grads=True)
        rows.append(nn.utils.parameters_to_vector(found).numpy())
    expected = np.array(rows) @ np.array(rows).T
    assert written_out(kernel_spectrum(model, 3)) == pytest.approx(expected)
    monkeypatch.setattr(_kernels, "_HELD", 1000)
    with torch.no_grad():
        assert written_out(kernel_spectrum(model, 3)) == pytest.approx(expected)


def test_the_conjugate_kernel_of_several_models_is_the_mean_of_their_feature_products():
    models = [initialise(Recogniser(width=4), seed=seed).double() for seed in range(2)]
    features = torch.cat([m.features(torch.from_numpy(cube(9))) for m in models], dim=1).detach()
    found = kernel_spectrum(iter(models), 9, kernel="conjugate")
    assert np.allclose(written_out(found), features @ features.T / 8)


def test_an_architectures_readout_has_the_name_that_its_author_gave_it():
    named, found = (
        kernel_spectrum(Recurrent, 3, kernel="conjugate", readout=name, models=2).matrix
        for name in ("head", None)
    )
    assert np.array_equal(named, found)


def test_pytorchs_own_encoder_works_and_is_left_as_found():
    layer = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.5, batch_first=True)
    model = nn.Sequential(nn.Embedding(2, 4), layer, nn.Flatten(), nn.Linear(12, 1))
    for kernel in ("ntk", "conjugate"):
        first, second = (kernel_spectrum(model, 3, kernel=kernel) for _ in range(2))
        assert np.array_equal(first.matrix, second.matrix)
    assert all(module.training and not module._forward_pre_hooks for module in model.modules())
    assert all(weight.grad is None for weight in model.parameters())


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (nn.Linear(3, 1), {"bits": 13}, "stops at 12"),
        (nn.Linear(3, 1), {"kernel": "nkt"}, "Unknown kernel"),
        (nn.Linear(3, 5), {}, "one logit, or two"),
        (nn.Linear(3, 1).requires_grad_(False), {}, "requires a gradient"),
        (nn.ReLU(), {"kernel": "conjugate"}, "readout="),
        (Recurrent(), {"kernel": "conjugate", "readout": "haed"}, "Did you mean 'head'"),
        (lambda x: x, {}, "nn.Module"),
        ([], {}, "no models"),
    ],
)
def test_bad_input_is_refused(model, options, message):
    with pytest.raises(InputError, match=message):
        kernel_spectrum(model, **{"bits": 3, **options})
