"""Photographs, and pretrained image models that all see the same crop of them."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps

import flipscope as fs
from flipscope.core import InputError
from flipscope.data import read
from flipscope.models import reference_model, scale_pixels
from flipscope.training import Training

from .real_data import SYNTHETIC, images

# Small models for a run without downloads, and what each divides its pixels in [0, 1] by.
_STAND_INS = {"stand-in cnn": 0.25, "stand-in vit": 0.5}
_CROP = 0.875


def labelled_photos(
    folder: Path | None, name: str, generated: int, label: str | None = None
) -> tuple[Any, Any]:
    """The images in `folder / name` and their labels, or else so many `generated` ones."""
    if name == SYNTHETIC:
        split = images(None, name=name, train=1, test=generated).test
        return list(map(Image.fromarray, split.inputs)), split.labels
    if folder is None:
        raise InputError(f"This study needs photographs. Give --data DIR, with them in DIR/{name}.")
    found = read(folder / name, label=label)
    if found.kind != "image":
        raise InputError(f"{folder / name} holds no images. Set `photos` to a folder of them.")
    return found.inputs, found.labels


def cropped(picture: Image.Image, size: int, name: str) -> np.ndarray:
    """ImageNet's central crop, which generated images don't need."""
    margin = 0 if name == SYNTHETIC else (1 - _CROP) / 2
    return np.asarray(ImageOps.fit(picture, (size, size), bleed=margin))


def uncropped(name: str, size: int, device: torch.device) -> tuple[Any, str | None]:
    """The model with its own normalisation but not its own crop, and its revision."""
    if name in _STAND_INS:
        scale, origin, revision = 0.5 / _STAND_INS[name], 0.0, None
        network = _stand_in(name.split()[1], scale, device)
    else:
        loaded: Any = fs.load_model(name, device=device)
        if getattr(loaded.encoder, "shape", None) != (3, size, size):
            raise InputError(f"{name} doesn't take {size}×{size} images. Change it, or `size`.")
        network, revision = loaded.module, loaded.revision
        scale, origin = loaded.encoder.scale, loaded.encoder.origin

    def prepare(picture: Image.Image) -> torch.Tensor:
        return scale_pixels(np.array(picture.resize((size, size)))[None])[0] * scale + origin

    return fs.load_model(network, processor=prepare), revision


def _stand_in(architecture: str, scale: float, device: torch.device) -> torch.nn.Module:
    data = images(None, name=SYNTHETIC, train=600, test=1)
    size = data.train.inputs.shape[1]
    network = reference_model(architecture, parameters=10_000, size=size, classes=data.classes)
    examples = scale * scale_pixels(data.train.inputs), torch.tensor(data.train.labels)
    Training(network.to(device), examples, batch_size=32, learning_rate=3e-3).until(steps=60)
    return network
