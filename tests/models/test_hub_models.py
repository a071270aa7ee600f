"""Real pretrained models, against a loop written by hand and against Captum."""

import csv
from pathlib import Path

import pytest
import torch
from captum.attr import FeatureAblation

import flipscope as fs
from flipscope.sensitivity.engine import _probe

pytestmark = [pytest.mark.hub, pytest.mark.filterwarnings("ignore::flipscope.FlipscopeWarning")]

with (Path(__file__).parents[2] / "examples" / "reviews.csv").open() as file:
    REVIEWS = [row["text"] for row in csv.DictReader(file)]


def load(name):
    try:
        return fs.load_model(name, device="cpu")
    except fs.InputError as error:
        if "the hub didn't give it" not in str(error):
            raise
        pytest.skip(f"{name} can't be downloaded here")


@pytest.fixture(scope="module")
def distilbert():
    return load("distilbert/distilbert-base-uncased-finetuned-sst-2-english")


@pytest.fixture
def few_reviews(monkeypatch):
    """So few that shortcuts wouldn't usually be worth checking."""
    monkeypatch.setattr(_probe, "_FEWEST_PASSES", 1)
    return REVIEWS[:5]


@torch.no_grad()
def flips_two_ways(logits, clean, baseline, features):
    """Which features flip the answer when set to the baseline: by a plain loop, and by Captum."""
    answer, count = logits(clean).argmax(), int(features.max()) + 1
    loop = [
        bool(logits(torch.where(features == k, baseline, clean)).argmax() != answer)
        for k in range(count)
    ]
    ablation = FeatureAblation(lambda x: (logits(x).argmax(dim=1) == answer).float())
    lost = ablation.attribute(
        clean, baselines=baseline, feature_mask=features, perturbations_per_eval=4
    )
    return loop, [bool(lost[features.expand_as(lost) == k].any()) for k in range(count)]


def test_distilbert_flip_for_flip(distilbert):
    total = 0
    for text in REVIEWS[2:4] + REVIEWS[-1:]:
        ids = distilbert.tokenizer(text, return_tensors="pt")["input_ids"]
        mask = torch.full_like(ids, distilbert.tokenizer.mask_token_id)
        loop, captum = flips_two_ways(
            lambda x: distilbert.module(x).logits, ids, mask, torch.arange(ids.shape[1])[None]
        )
        ours = fs.measure(distilbert, [text], fs.Mask()).per_position
        assert ours[1:] == loop[1:-1] == captum[1:-1]
        total += sum(ours[1:])
    assert total > 0


def test_distilbert_auto_and_plain_agree_under_noise(distilbert, few_reviews):
    auto, plain = (
        fs.measure(distilbert, few_reviews, fs.Gaussian(3), engine=e) for e in ("auto", "plain")
    )
    assert "padding" in auto.engine.shortcuts
    assert auto.flips > 0
    assert (auto.per_example, auto.per_position) == (plain.per_example, plain.per_position)


@pytest.mark.parametrize("name", ["microsoft/resnet-18", "microsoft/resnet-50"])
def test_resnet_flip_for_flip(name, shared_data):
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    model, processor = load(name), AutoImageProcessor.from_pretrained(name)
    photos = fs.data.read(shared_data / "photos").inputs[:8]
    # Of these, take the one that the model is least sure of: most would never flip.
    top = model(photos).topk(2).values
    mean, std = (
        torch.tensor(v)[None, :, None, None] for v in (processor.image_mean, processor.image_std)
    )
    quarters = torch.arange(4).view(1, 1, 2, 2).repeat_interleave(112, 2).repeat_interleave(112, 3)
    photo = photos[int((top[:, 0] - top[:, 1]).argmin())]
    pixels = processor(photo, return_tensors="pt")["pixel_values"]
    grey = ((0.5 - mean) / std).expand_as(pixels)
    loop, captum = flips_two_ways(lambda x: model.module(x).logits, pixels, grey, quarters)
    shortcuts = ["receptive-field"]
    ours = fs.measure(model, [photo], fs.Mask(), tokens=fs.Patches(112), shortcuts=shortcuts)
    assert ours.per_position == loop == captum
    assert ours.flips > 0


def test_distilgpt2_reuses_its_prefix_with_the_same_flips(few_reviews):
    model = load("distilbert/distilgpt2")
    auto, plain = (
        fs.measure(model, few_reviews, fs.Resample(), engine=e) for e in ("auto", "plain")
    )
    assert "token-tree" in auto.engine.shortcuts
    assert auto.flips > 0
    assert (auto.per_example, auto.per_position) == (plain.per_example, plain.per_position)
