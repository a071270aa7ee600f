"""Photographs, and the pretrained models that classify them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps

import flipscope as fs
from flipscope.core import InputError
from flipscope.data import read
from flipscope.models import PictureEncoder, reference_model, scale_pixels
from flipscope.training import Training

from .data import SYNTHETIC, Split, images, sample_rows

_STAND_INS = {"stand-in cnn": 0.25, "stand-in vit": 0.5}
"""Small models for a run without downloads, and what each divides its pixels in [0, 1] by."""
_CROP = 0.875


def _labelled_photos(folder: Path | None, name: str, generated: int) -> tuple[Any, Any]:
    """The images in `folder / name` and their labels, or else so many `generated` ones."""
    if name == SYNTHETIC:
        split = images(None, name=name, train=1, test=generated).test
        return list(map(Image.fromarray, split.inputs)), split.labels
    if folder is None:
        raise InputError(f"This study needs photographs. Give --data DIR, with them in DIR/{name}.")
    found = read(folder / name)
    if found.kind != "image":
        raise InputError(f"{folder / name} holds no images. Set `photos` to a folder of them.")
    return found.inputs, found.labels


def _cropped(picture: Image.Image, size: int, name: str) -> np.ndarray:
    """ImageNet's central crop, which generated images don't need."""
    margin = 0 if name == SYNTHETIC else (1 - _CROP) / 2
    return np.asarray(ImageOps.fit(picture, (size, size), bleed=margin))


@dataclass(frozen=True)
class Classifier:
    """A network that reads `scale` × pixels in [-1, 1] + `origin`."""

    network: torch.nn.Module
    scale: Any
    origin: Any = 0.0
    revision: str | None = None

    def prepare(self, picture: Image.Image) -> torch.Tensor:
        return scale_pixels(np.array(picture)[None])[0] * self.scale + self.origin


def uncropped(name: str, size: int, device: torch.device) -> Classifier:
    """The model with its own normalisation but not its own crop."""
    if name in _STAND_INS:
        scale = 0.5 / _STAND_INS[name]
        return Classifier(_stand_in(name.split()[1], scale, device).eval(), scale)
    loaded: Any = fs.load_model(name, device=device)
    encoder = loaded.encoder
    if not isinstance(encoder, PictureEncoder) or encoder.shape != (3, size, size):
        raise InputError(f"{name} doesn't take {size}×{size} images. Change it, or `size`.")
    return Classifier(loaded.module, encoder.scale, encoder.origin, loaded.revision)


def _stand_in(architecture: str, scale: float, device: torch.device) -> torch.nn.Module:
    data = images(None, name=SYNTHETIC, train=600, test=1)
    size = data.train.inputs.shape[1]
    network = reference_model(architecture, parameters=10_000, size=size, classes=data.classes)
    examples = scale * scale_pixels(data.train.inputs), torch.tensor(data.train.labels)
    Training(network.to(device), examples, batch_size=32, learning_rate=3e-3).until(steps=60)
    return network


def share_of_photos(
    folder: Path | None, *, names: tuple[str, ...], limit: int, size: int, share: int, shares: int
) -> Split:
    """A source: one share of a fixed sample of the photographs, cropped."""
    every = []
    for name in names:
        pictures, labels = _labelled_photos(folder, name, limit)
        if labels is None or np.asarray(labels).dtype.kind not in "iu":
            raise InputError(
                f"The images in {name} have no class numbers, so accuracy can't be stated. Put a "
                "labels.csv beside them, with the columns file and label."
            )
        every += [(name, pictures, row, label) for row, label in enumerate(labels)]
    chosen = [every[at] for at in sample_rows(len(every), limit, seed=0)[share::shares]]
    if len(chosen) < 2:
        raise InputError(f"{shares} shares need {2 * shares} images. Give more, or fewer shares.")
    pixels = np.stack([_cropped(pictures[row], size, name) for name, pictures, row, _ in chosen])
    return Split(pixels, np.array([label for *_, label in chosen], dtype=np.int64))
