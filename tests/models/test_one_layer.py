"""The rearranged one-layer models against the plain ones, in float64."""

import pytest
import torch
from torch.nn.functional import cross_entropy, one_hot
from torch.testing import assert_close

from flipscope.data._tasks import modular_addition
from flipscope.models.reference._one_layer import (
    AdditionGradients,
    AdditionTransformer,
    MergedAddition,
    OneHotAttention,
    denormals_flushed,
)
from flipscope.runtime._seeds import seeded


def addition(modulus, heads, share):
    """A model with no weight left at zero, and its training set."""
    with seeded(0):
        model = AdditionTransformer(modulus, 12, heads, 20).double()
        for weight in model.parameters():
            weight.data += 0.3 * torch.randn_like(weight)
    return model, *map(torch.from_numpy, modular_addition(modulus, share, seed=0)[0])


# The first has several blocks; the last leaves most operands out of the training set.
@pytest.mark.parametrize(("modulus", "heads", "share"), [(53, 4, 0.8), (7, 1, 0.5), (11, 3, 0.03)])
def test_fast_steps_follow_the_plain_model(modulus, heads, share):
    (plain, inputs, labels), (fast, _, _) = (addition(modulus, heads, share) for _ in range(2))
    gradients = AdditionGradients(fast, inputs, labels)
    optimizer = torch.optim.SGD([*plain.parameters(), *fast.parameters()], lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        loss = cross_entropy(plain(inputs), labels)
        loss.backward()
        assert_close(gradients(), loss.detach(), rtol=0, atol=1e-12)
        for expected, actual in zip(plain.parameters(), fast.parameters(), strict=True):
            assert_close(actual.grad, expected.grad, rtol=0, atol=1e-12)
        optimizer.step()


def test_the_merged_model_agrees_on_perturbed_embeddings():
    model, inputs, _ = addition(53, 4, 0.8)
    embedded = model.embed(inputs).detach()
    with seeded(1):
        embedded[:, :2] += torch.randn_like(embedded[:, :2])
    assert_close(MergedAddition(model)(embedded[:, :2]), model.read(embedded), rtol=0, atol=1e-12)


def test_one_hot_logits_and_gradients_agree():
    with seeded(0):
        model = OneHotAttention(length=6, vocabulary=9, width=4, scale=1.0).double()
        inputs = torch.randint(9, (300, 6))
    mixed = model.attention(inputs) @ one_hot(inputs, 9).double() @ model.value
    plain, fast = (model.readout * mixed).sum(dim=(1, 2)), model(inputs)
    assert_close(fast, plain)
    assert_close(
        *(torch.autograd.grad(x.square().sum(), [*model.parameters()]) for x in (fast, plain))
    )


def test_denormals_come_back_afterwards():
    tiny = torch.tensor(1e-30)
    with denormals_flushed(), denormals_flushed():
        pass
    assert tiny * 1e-10 > 0
