"""Tokens as text and as pictures, which a result can show without the data."""

import base64
import functools
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from flipscope.runtime import as_objects
from flipscope.sensitivity.experiment._blocks import Block
from flipscope.sensitivity.experiment._draws import Draws
from flipscope.sensitivity.experiment._site import Site
from flipscope.sensitivity.model import Schema

_THUMBNAIL, _LARGEST_PATCH = 224, 96


def sequence(
    site: Site, block: Block, values: Tensor, names: Sequence[str] | None
) -> list[tuple[str, int | None]]:
    """Each symbol or number, with its column's name if it has one; for a vector, its position."""
    schema, position_of = site.data.schema, positions_by_column(block)
    pieces: list[tuple[str, int | None]] = []
    for column in range(int(block.lead[0]), block.allowed.shape[1]):
        text = f"#{column - block.lead[0]}"
        if schema is not None and column in schema.categories:
            text = schema.value(column, values[0, column].item())
        elif values.shape == block.allowed.shape:
            value = values[0, column].item()
            text = f"{value:.6g}" if value % 1 else str(int(value))
        text = f"{names[column]} = {text}" if names else text
        pieces += [(text, position_of.get(column)), (" ", None)]
    return pieces


def positions_by_column(block: Block) -> dict[Any, int]:
    """Of the block's one example."""
    _, positions, columns = block.entries(np.zeros(1, dtype=np.int64))
    return dict(zip(columns.tolist(), positions.tolist(), strict=True))


def token_texts(site: Site, block: Block, draws: Draws, values: Tensor) -> Any:
    """Each draw's token as text, or as a number. The members of a group are joined."""
    values = values.cpu()
    numbers = (values.float() if values.dtype == torch.bfloat16 else values).numpy()
    tokenizer = None if values.is_floating_point() else site.model.tokenizer
    members = [
        (present, _categories(site.data.schema, columns, numbers[present, columns]))
        for present, columns in block.members(draws)
    ]
    if len(members) == 1 and tokenizer is None:
        return members[0][1]
    groups: list[list[Any]] = [[] for _ in range(len(draws))]
    for present, tokens in members:
        for place, token in zip(present, tokens, strict=True):
            groups[place].append(token)
    if tokenizer is None:
        return [" ".join(str(token).removesuffix(".0") for token in group) for group in groups]
    pieces = (tokenizer.decode([int(token) for token in group]) for group in groups)
    return [piece.strip() or piece for piece in pieces]


def _categories(schema: Schema | None, columns: Any, numbers: Any) -> Any:
    if schema is None or not schema.categories:
        return numbers
    return as_objects(list(map(functools.cache(schema.value), columns, numbers)))


def picture(site: Site, block: Block) -> dict[str, Any]:
    """The block's one image, and where each position's patches lie in it."""
    values = site.values(block.encoded)
    pixels = _pixels(site, values)[0]
    size = np.tile([pixels.shape[1], pixels.shape[0]], 2)
    boxes = [
        (position, *(round(edge, 4) for edge in (site.tokens.box(values, column) / size).tolist()))
        for column, position in positions_by_column(block).items()
    ]
    return {"picture": _encoded(pixels, _THUMBNAIL, "JPEG", quality=88), "boxes": boxes}


def patches(site: Site, block: Block, draw: Draws, both: Tensor) -> dict[str, Any]:
    """One draw's patch, from `both` its image before and after it."""
    boxes = np.array([site.tokens.box(both, int(c[0])) for _, c in block.members(draw)])
    (left, top), (right, bottom) = boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)
    crops = _pixels(site, both)[:, top:bottom, left:right]
    old, new = (_encoded(crop, _LARGEST_PATCH, "PNG") for crop in crops)
    return {"patch": old, "new_patch": new}


def _pixels(site: Site, values: Tensor) -> Tensor:
    """[row, height, width, channel], from 0 to 1: by the model's units, or else the first row."""
    values = values.float().cpu()
    if site.model.units is None:
        low, high = values[0].min(), values[0].max()
        return site.tokens.pixels((values - low) / (high - low).clamp(min=1e-12))
    units = site.model.units()
    return site.tokens.pixels(((values - units.origin) / units.scale + 1) / 2)


def _encoded(pixels: Tensor, longest_side: int, kind: str, **options: Any) -> str:
    """An image file, in base 64."""
    pixels = pixels if pixels.shape[2] == 3 else pixels.mean(dim=2)
    image = Image.fromarray((pixels.clamp(0, 1) * 255).round().to(torch.uint8).numpy())
    image.thumbnail((longest_side, longest_side))
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return base64.b64encode(buffer.getvalue()).decode()


def outside_the_grid(tokens: Any, values: Tensor) -> str | None:
    """A warning, if some pixels are in no patch."""
    height, width = tokens.pixels(values).shape[1:3]
    left, top, right, bottom = tokens.box(values, 0)
    outside = height * width - tokens.count(values) * (right - left) * (bottom - top)
    if outside <= 0:
        return None
    return (
        f"{outside:,} pixels of a {height}×{width} image ({outside / height / width:.0%}) lie "
        f"outside the grid of whole {bottom - top}×{right - left} patches, and are never changed."
    )
