import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import flipscope as fs
from flipscope.sensitivity.engine.shortcuts._feature_maps import patched, whole

WIDTH = 4


class Lambda(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def add_in_place(x, branch):
    hidden = branch(x)
    hidden += x
    return hidden


def edit_through_a_view(x):
    x = x + 1
    x[:, 0, 1].zero_()
    return x


def norm():
    layer = nn.BatchNorm2d(WIDTH).eval()
    layer.running_mean.normal_()
    layer.running_var.uniform_(0.5, 2)
    return layer


def random_layer(pick):
    def pair(*choices):
        return pick.choice(choices), pick.choice(choices)

    def same(**options):
        return nn.Conv2d(WIDTH, WIDTH, 3, **{"padding": 1} | options)

    def convolution():
        geometry = pair(1, 2, 3, 4), pair(1, 1, 2, 3), pair(0, 1, 3), pair(1, 1, 2)
        return nn.Conv2d(WIDTH, WIDTH, *geometry, groups=pick.choice([1, 2, WIDTH]))

    def pooling():
        return nn.MaxPool2d(
            pair(2, 3), pick.choice([None, 1, 2]), pair(0, 1), ceil_mode=pick.random() < 0.5
        )

    gains = torch.randn(WIDTH, 1, 1)
    kept = [
        *[convolution, pooling] * 3,
        norm,
        lambda: nn.ReLU(inplace=True),
        nn.GELU,
        lambda: Lambda(lambda x: x * gains - 1),
        lambda: Lambda(lambda x, branch: x + branch(x), same()),
        lambda: Lambda(add_in_place, same()),
        lambda: Lambda(lambda x, branch: x.clone().add_(branch(x)), same()),
        lambda: Lambda(
            lambda x, a, b: b(torch.cat([x, a(x)], 1)), same(), nn.Conv2d(2 * WIDTH, WIDTH, 1)
        ),
    ]
    made_whole = [
        lambda: same(padding="same"),
        lambda: same(padding_mode="circular"),
        lambda: nn.GroupNorm(2, WIDTH),
        lambda: nn.AvgPool2d(2),
        lambda: Lambda(lambda x: x * x.mean((2, 3), keepdim=True).sigmoid()),
        lambda: Lambda(lambda x: x + torch.arange(x.shape[3])),
        lambda: Lambda(lambda x: x.contiguous().view(len(x), -1).view(x.shape).flip(2)),
        lambda: Lambda(lambda x: torch.cat([x, x], 2)),
        lambda: Lambda(edit_through_a_view),
    ]
    return pick.choice(kept if pick.random() < 0.85 else made_whole)()


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@torch.no_grad()
def test_random_networks_give_the_same_maps(layout):
    still_patched = 0
    for seed in range(150):
        pick = random.Random(seed)
        torch.manual_seed(seed)
        model = nn.Sequential(*(random_layer(pick) for _ in range(3))).double()
        clean = torch.randn(2, WIDTH, 61, 64).double().contiguous(memory_format=layout)
        before, sources = clean.clone(), np.array([0, 0, 1, 1, 0])
        images = clean[sources].contiguous(memory_format=layout)
        for image in images[1:]:  # The first row is left as it was.
            top, left = (pick.choice([0, size - 3, pick.randrange(size)]) for size in (61, 64))
            image[:, top : top + pick.randint(1, 6), left : left + pick.randint(1, 6)] += 5
        found = model(patched(images, clean, sources))
        still_patched += type(found) is not torch.Tensor
        found = whole(found)
        assert type(found) is torch.Tensor
        torch.testing.assert_close(found, model(images), msg=f"seed {seed}: {model}")
        assert torch.equal(clean, before)
    assert 50 < still_patched < 150


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, WIDTH, 3, padding=1), norm(), nn.ReLU(True))
        self.branch = nn.Conv2d(WIDTH, WIDTH, 3, padding=1)
        self.head = nn.Linear(WIDTH * 64, 5)

    def forward(self, pixel_values):
        maps = functional.max_pool2d(add_in_place(self.stem(pixel_values), self.branch), 4)
        return self.head(maps.reshape(len(maps), -1))


@pytest.mark.parametrize("others", [[], ["bfloat16"]], ids="+".join)
@pytest.mark.parametrize("plan", [{"draws": 2}, {"draws": 2, "batch_size": 5}, {"error": 0.3}])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_it_gives_the_plain_flips(randn, plan, others, layout):
    torch.manual_seed(0)
    model, data = Residual().to(memory_format=layout), {"pixel_values": randn(6, 3, 32, 32)}
    options = {"tokens": fs.Patches(8), **plan}
    plain = fs.measure(model, data, fs.Gaussian(5), engine="plain", **options)
    m = fs.measure(model, data, fs.Gaussian(5), shortcuts=["receptive-field", *others], **options)
    assert "receptive-field" in m.engine.shortcuts
    assert m.flips > 10
    if "bfloat16" in others:  # They steer the sampling, so the draws aren't the same.
        assert m.interval[0] < plain.interval[1]
        assert plain.interval[0] < m.interval[1]
    else:
        assert (m.samples, m.flips) == (plain.samples, plain.flips)
        assert m.per_example == pytest.approx(plain.per_example, abs=1e-6)


def test_it_convolves_far_fewer_pixels(randn):
    torch.manual_seed(0)
    model, images = Residual(), randn(4, 3, 32, 32)

    def arithmetic(*shortcuts):
        with torch.profiler.profile(record_shapes=True) as profile:
            fs.measure(model, images, fs.Mask(), tokens=fs.Patches(4), shortcuts=shortcuts)
        calls = [event for event in profile.events() if event.name == "aten::conv2d"]
        return sum(np.prod(call.input_shapes[0]) for call in calls)

    assert 0 < arithmetic("receptive-field") < arithmetic("batching") / 4


def test_it_is_refused_where_the_change_is_not_in_an_image(randn):
    with pytest.raises(fs.InputError, match="'receptive-field' fails on this model"):
        fs.measure(nn.Linear(4, 2), randn(5, 4), fs.Gaussian(1), shortcuts=["receptive-field"])
