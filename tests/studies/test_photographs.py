"""The study of pretrained models, against plain measurements of each change alone."""

import json

import numpy as np
import pytest
import torch
import transformers

import flipscope as fs
from flipscope.studies.builtin.photographs.analysis import lead
from flipscope.studies.builtin.photographs.trials import PRESETS
from flipscope.studies.builtin.shared.photos import share_of_photos, uncropped

QUICK = PRESETS["quick"]


def loaded(name):
    classifier = uncropped(name, 16, torch.device("cpu"))
    return fs.load_model(classifier.network, processor=classifier.prepare)


@pytest.mark.filterwarnings("ignore::flipscope.FlipscopeWarning")
def test_each_change_in_the_mixture_has_the_sensitivity_that_it_has_alone(run_study):
    cnn = {"name": "stand-in cnn", "passes": 6000}
    summary = run_study("photographs", shares=1, limit=40, cnns=[cnn]).summary
    photos = share_of_photos(None, names=QUICK.photos, limit=40, size=16, share=0, shares=1)
    model = loaded("stand-in cnn")
    for change in QUICK.probes[1:]:
        plain = fs.measure(
            model,
            photos.inputs,
            fs.Gaussian(change.sigma) if change.sigma else fs.Swap(),
            tokens=fs.Patches(4, offset=0 if change.on_grid else 2),
            draws=3,
        )
        found = np.mean(summary.values["stand-in cnn"]["rates"][str(change)])
        assert found == pytest.approx(plain.sensitivity, rel=0.25, abs=0.015), change
    assert [found.key for found in summary.findings] == ["pretrained", "swaps", "scale", "grid"]


def test_the_interval_of_a_lead_covers_it_when_a_few_photographs_hold_the_flips():
    random, covered, change = np.random.default_rng(0), 0, QUICK.probes[1]
    for _ in range(400):
        rates = random.beta(0.1, 4, (2, 1000)) * [[1], [1.5]]
        seen = random.poisson(5 * rates) / 5
        values = {
            m.name: {"rates": {str(change): own}} for m, own in zip(QUICK.models, seen, strict=True)
        }
        covered += lead(QUICK, values, change).side(1.5) == 0
    assert 0.92 <= covered / 400 <= 0.98


def test_a_saved_model_keeps_its_normalisation_and_loses_its_crop(tmp_path):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])
    network = transformers.ResNetForImageClassification(config).eval()
    network.save_pretrained(tmp_path)
    mean, deviation = np.float32([0.4, 0.5, 0.6]), np.float32([0.2, 0.3, 0.1])
    settings = {"image_processor_type": "ConvNextImageProcessor", "size": {"shortest_edge": 16}}
    settings |= {"image_mean": mean.tolist(), "image_std": deviation.tolist()}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    pictures = np.random.default_rng(0).integers(256, size=(2, 16, 16, 3), dtype=np.uint8)
    pixels = torch.tensor((pictures / np.float32(255) - mean) / deviation).permute(0, 3, 1, 2)
    torch.testing.assert_close(loaded(str(tmp_path))(pictures), network(pixels).logits)
