import numpy as np
import pytest
import torch
from PIL import Image

import flipscope as fs

pytestmark = pytest.mark.filterwarnings("ignore:.*The model gives one class", "ignore:.*No flips")

MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[:, :, None, None]


@pytest.fixture(scope="module")
def pictures():
    coarse = np.random.default_rng(0).integers(256, size=(6, 4, 5, 3), dtype=np.uint8)
    return [Image.fromarray(each).resize((60, 40)) for each in coarse]


@pytest.fixture
def models(saved_models):
    return [fs.load_model(saved_models / name, device="cpu") for name in ("resnet", "vit")]


def inputs_seen(model):
    seen = []
    model.module.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].clone()))
    return seen


def test_compared_models_see_the_same_pixels_with_the_same_noise(models, pictures):
    resnet, vit = map(inputs_seen, models)
    result = fs.compare(models, pictures, fs.Gaussian(0.7), tokens=fs.Patches(16), draws=2)
    assert result.differences[0].same_draws
    as_pixels = (torch.cat(resnet) * STD + MEAN) * 2 - 1
    assert torch.allclose(as_pixels, torch.cat(vit), atol=1e-4)
    assert as_pixels.max() > 2  # Nothing is clipped.


@pytest.mark.parametrize(("units", "spread"), [(None, 0.5 / STD), ("native", torch.ones(3))])
def test_sigma_goes_through_the_models_own_normalisation(models, pictures, units, spread):
    seen = inputs_seen(models[0])
    fs.measure(
        models[0], pictures[:1], fs.Gaussian(1), tokens=fs.Patches(32), units=units, draws=40
    )
    noise = seen[-1] - seen[0][0]
    assert torch.allclose(noise.std(dim=(0, 2, 3)), spread.flatten(), rtol=0.02)


@pytest.mark.parametrize(("perturbation", "grey"), [(fs.Mask(), 0.5), (fs.Replace(-1), 0.0)])
def test_mask_is_mid_grey_and_values_are_in_pixel_units(models, pictures, perturbation, grey):
    seen = inputs_seen(models[0])
    fs.measure(models[0], pictures[:1], perturbation, tokens=fs.Patches(32))
    assert torch.allclose(seen[-1] * STD + MEAN, torch.tensor(grey), atol=1e-5)


def test_pictures_arrays_and_paths_give_the_same_result(models, pictures, tmp_path):
    arrays, paths = np.stack(pictures), [tmp_path / f"{i}.png" for i in range(6)]
    for picture, path in zip(pictures, paths, strict=True):
        picture.save(path)
    forms = (
        pictures,
        arrays,
        torch.from_numpy(arrays).movedim(3, 1),
        paths,
        fs.data.read(tmp_path),
    )
    found = [fs.measure(models[1], data, fs.Gaussian(3), tokens=fs.Patches(8)) for data in forms]
    assert found[0].flips > 0
    assert all(m.per_example == found[0].per_example for m in found)


def test_ranking_on_a_vit_is_the_same_in_batches(models, pictures):
    options = {"tokens": fs.Patches(8), "error": 0.15}
    plain = fs.measure(models[1], pictures, fs.Gaussian(3), engine="plain", **options)
    fast = fs.measure(models[1], pictures, fs.Gaussian(3), shortcuts=["batching"], **options)
    assert fast.flips == plain.flips > 0


@pytest.mark.filterwarnings("ignore:The noise has saturated")
def test_embeddings_of_an_image_model_can_be_ranked(models, pictures):
    options = {"tokens": fs.Embeddings("vit.embeddings")}
    every = fs.measure(models[1], pictures, fs.Gaussian(9), draws=50, **options)
    m = fs.measure(models[1], pictures, fs.Gaussian(9), error=0.15, **options)
    assert m.sensitivity == pytest.approx(every.sensitivity, rel=0.35)


def test_normalised_floats_cannot_be_shared_by_models_that_normalise_differently(models):
    with pytest.raises(fs.InputError, match="normalise differently"):
        fs.compare(models, torch.zeros(2, 3, 32, 32), fs.Mask())


@pytest.mark.parametrize("data", [["a text"], torch.rand(2, 32, 32, 3)])
def test_data_of_the_wrong_kind_is_refused(models, data):
    with pytest.raises(fs.InputError, match="is an image model"):
        fs.measure(models[0], data, fs.Mask())
