"""An image model with its resize, crop and normalisation."""

import copy
import os
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor, nn

from flipscope.core import Indices, InputError
from flipscope.data import open_image
from flipscope.models.tasks._task import TaskOptions
from flipscope.runtime import Batch, guarded, scores_in, values_of
from flipscope.sensitivity import (
    Encoded,
    Encoder,
    Forward,
    IndexedData,
    Model,
    Patches,
    Units,
    is_text,
    stack_by_shape,
)

Prepare = Callable[[Image.Image], Tensor]
"""From a picture to the model's input, [channel, height, width]."""

_TRIES_OF_A_TRANSFORM = 16
"""A mirroring that happens every other time gets past them once in 30,000."""


def image_classifier(bare: Model, processor: Any, options: TaskOptions) -> Model:
    encoder = PictureEncoder(bare.name, _preparation(bare, processor), options.patch)
    encoder.image_processor = processor
    # σ is on pixels scaled to [-1, 1], whatever the model's normalisation. Nothing is clipped.
    units = Units("pixels in [-1, 1]", encoder.scale, encoder.origin)
    return replace(bare, encoder=encoder, forward=_OnPixels(bare.function), units=lambda: units)


class _OnPixels(Forward):
    def __call__(self, function: Callable[..., Any], inputs: Batch) -> Tensor:
        return scores_in(function(values_of(inputs, "pixel_values")))


class PictureEncoder(Encoder):
    def __init__(self, name: str, prepare: Prepare, patch: int | None) -> None:
        self.name, self._prepare, self._takes_floats = name, prepare, True
        _check_repeatable(prepare)
        # Plain colours show the normalisation, however the processor's settings spell it.
        black, white, red = (
            prepare(Image.new("RGB", (256, 256), c)) for c in ("black", "white", "red")
        )
        self.shape = tuple(black.shape)
        centre = (slice(None), *(slice(side // 2, side // 2 + 1) for side in self.shape[1:]))
        self.scale, self.origin = (white - black)[centre] / 2, (white + black)[centre] / 2
        self._blue_first = bool(((red - black)[centre] / self.scale).flatten().argmax() == 2)
        self.tokens = Patches(patch or (16 if self.shape[1] >= 128 else 4), layout="chw")
        self.description = f"the model's own resize and crop, to {_size(self)}"

    def __call__(self, data: IndexedData, indices: Indices) -> Iterator[Encoded]:
        pixels = [self._pixels(data.input(index)) for index in indices]
        return (Encoded(*batch) for batch in stack_by_shape(indices, pixels))

    def _pixels(self, item: Any) -> Tensor:
        if isinstance(item, Mapping) and "pixel_values" in item:
            item = item["pixel_values"]
        if isinstance(item, Image.Image | os.PathLike):
            return self._prepare(open_image(item))
        if is_text(item) or isinstance(item, Mapping):
            raise InputError(
                f"{self.name} is an image model, but the data is text. Give pictures: a folder of "
                "them, PIL images, pathlib.Path objects, or a uint8 array."
            )
        pixels = (
            item.detach().cpu() if isinstance(item, Tensor) else torch.from_numpy(np.array(item))
        )
        if pixels.is_floating_point() and tuple(pixels.shape) == self.shape:
            if not self._takes_floats:
                raise InputError(
                    "The data is already normalised, but the models normalise differently, so it "
                    "can't suit them all. Give pictures or uint8 pixels."
                )
            return pixels.float()
        picture = as_picture(pixels.numpy()) if pixels.dtype == torch.uint8 else None
        if picture is None:
            raise InputError(
                f"{self.name} is an image model, but an example is {pixels.dtype} of shape "
                f"{tuple(pixels.shape)}. Give pictures or uint8 pixels, or floats of shape "
                f"{self.shape} that are already normalised for this model."
            )
        return self._prepare(open_image(picture))

    def token_space(self) -> Hashable:
        return "pixels", self.shape, repr(self.tokens)

    def sharing_inputs_with(self, other: Encoder) -> Encoder:
        if other is self or not isinstance(other, PictureEncoder):
            return self
        if other.shape != self.shape or other._blue_first != self._blue_first:
            raise InputError(
                f"{other.name} takes {_size(other)} and {self.name} takes {_size(self)}, so no "
                "patch is the same pixels for both. Compare models of one input size, or measure "
                "each alone."
            )
        shared = copy.copy(self)
        shared._prepare = lambda picture: (
            (other._prepare(picture) - other.origin) / other.scale * self.scale + self.origin
        )
        shared.tokens = other.tokens
        shared.description = f"{other.name}'s resize and crop, to {_size(self)}"
        pairs = ((self.scale, other.scale), (self.origin, other.origin))
        shared._takes_floats = all(torch.allclose(a, b, atol=1e-5) for a, b in pairs)
        return shared


def _check_repeatable(prepare: Prepare) -> None:
    ramps = [Image.linear_gradient("L").rotate(angle) for angle in (0, 90, 180)]
    first, *others = (prepare(Image.merge("RGB", ramps)) for _ in range(_TRIES_OF_A_TRANSFORM))
    if not all(other.allclose(first, equal_nan=True) for other in others):
        raise InputError(
            "The processor gives different pixels for the same picture; that noise would be "
            "counted as sensitivity. Give the transform for evaluation, with no augmentation."
        )


def as_picture(pixels: np.ndarray) -> Image.Image | None:
    """uint8 pixels, with their channels first, last or absent, as a picture."""
    if pixels.ndim == 3 and pixels.shape[2] not in (1, 3, 4) and pixels.shape[0] in (1, 3, 4):
        pixels = np.moveaxis(pixels, 0, 2)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[:, :, 0]
    if pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (3, 4)):
        return Image.fromarray(np.ascontiguousarray(pixels))
    return None


def _preparation(bare: Model, processor: Any) -> Prepare:
    """A transformers image processor, or any function from a picture to a tensor."""
    if hasattr(processor, "model_input_names"):
        grey = getattr(bare.config, "num_channels", _first_channels(bare)) == 1
        options: dict[str, Any] = {"return_tensors": "pt", "input_data_format": "channels_last"}
        options |= {"do_convert_rgb": False} if grey else {}

        def processed(picture: Image.Image) -> Tensor:
            pixels = np.atleast_3d(np.array(picture.convert("L") if grey else picture))
            return processor(images=pixels, **options)["pixel_values"][0].float()

        return processed

    def transformed(picture: Image.Image) -> Tensor:
        return torch.as_tensor(processor(picture)).float()

    if _first_channels(bare) == 1:  # The function, or the model itself, may drop the colours.
        try:
            with guarded([bare]):
                bare(transformed(Image.new("RGB", (256, 256)))[None])
        except (RuntimeError, ValueError) as error:
            if "channel" in str(error):
                return lambda picture: transformed(picture.convert("L"))
    return transformed


def _first_channels(bare: Model) -> int | None:
    parts = () if bare.module is None else bare.module.modules()
    return next((part.in_channels for part in parts if isinstance(part, nn.Conv2d)), None)


def square_crop(size: int, mean: tuple[float, ...], std: tuple[float, ...]) -> Prepare:
    """The central square at `size` pixels, with pixels in [0, 1] normalised by channel."""

    def prepare(picture: Image.Image) -> Tensor:
        picture = ImageOps.fit(picture.convert("L" if len(mean) == 1 else "RGB"), (size, size))
        pixels = torch.atleast_3d(torch.from_numpy(np.array(picture))) / 255
        return ((pixels - torch.tensor(mean)) / torch.tensor(std)).movedim(2, 0).contiguous()

    return prepare


def _size(model: PictureEncoder) -> str:
    colours = "grey" if model.shape[0] == 1 else "BGR" if model._blue_first else "RGB"
    return f"{model.shape[1]}×{model.shape[2]} {colours}"
