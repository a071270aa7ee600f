"""The reference models, with their layer norms put in or taken out."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from flipscope.core import derive_seed
from flipscope.models import Layer, reference_model
from flipscope.runtime import seeded

from .config import ImageArm, Network, TextArm

EPS = 1e-12
"""Of the norm on a text's embeddings: small enough that a second norm changes no clean token."""


class PatchNorm(nn.Module):
    """Layer norm over each patch's raw pixels, which are then put back in their places.

    It is the first layer of the authors' ViTs. Since it maps an image to an image, the very same
    layer can stand in front of any architecture. It has no gain or bias, which a patch embedding
    would absorb, so it adds no parameters.
    """

    def __init__(self, patch: int) -> None:
        super().__init__()
        self.patch = patch

    def forward(self, pixels: Tensor) -> Tensor:
        count, channels, rows, columns = pixels.shape
        grid = (count, rows // self.patch, self.patch, columns // self.patch, self.patch, channels)
        patches = pixels.movedim(1, -1).reshape(grid).transpose(2, 3)
        normed = functional.layer_norm(patches, patches.shape[3:]).transpose(2, 3)
        return normed.reshape(count, rows, columns, channels).movedim(-1, 1)


class Mean(nn.Module):
    """Attention with equal weights, which needs no queries or keys."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.value, self.out = nn.Linear(width, width), nn.Linear(width, width)

    def forward(self, x: Tensor, visible: None) -> Tensor:
        return self.out(self.value(x.mean(dim=1, keepdim=True)))


class SimpleViT(nn.Module):
    """A ViT that averages its tokens (Beyer et al., 2022), with or without its layer norms."""

    def __init__(
        self, network: Network, *, size: int, channels: int, classes: int, patch: int, norms: bool
    ) -> None:
        super().__init__()
        width, norm = network.width, nn.LayerNorm if norms else nn.Identity
        self.patches = nn.Conv2d(channels, width, patch, stride=patch)
        positions = torch.randn((size // patch) ** 2, width)
        self.positions = nn.Parameter(network.position_scale * positions)
        self.layers = nn.Sequential()
        for _ in range(network.depth):
            layer: Any = Layer(width, network.heads, norm_first=True)
            layer.norm1, layer.norm2 = norm(width), norm(width)
            layer.mlp = nn.Sequential(
                nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
            )
            self.layers.append(layer)
        self.head = nn.Sequential(norm(width), nn.Linear(width, classes))

    def forward(self, pixels: Tensor) -> Tensor:
        x = self.patches(pixels).flatten(2).mT + self.positions
        return self.head(self.layers(x).mean(dim=1))


def image_network(
    arm: ImageArm, network: Network, *, patch: int, shape: tuple[int, ...], classes: int, seed: int
) -> nn.Module:
    """`shape` is (row, column, channel). An architecture's arms start from the same weights."""
    architecture, _, norms = arm.partition("+")
    size, _, channels = shape
    options: dict[str, Any] = {"size": size, "channels": channels, "classes": classes}
    body: Any
    if architecture in ("vit", "mean"):
        with seeded(derive_seed(seed, "initialisation")):
            body = SimpleViT(network, patch=patch, norms=norms in ("norms", "inner"), **options)
            if architecture == "mean":
                for layer in body.layers:
                    layer.attention = Mean(network.width)
    else:
        options |= network.model_dump(include={"width", "depth"})
        options |= {"patch": patch, "kernel": network.kernel} if architecture == "convmixer" else {}
        body = reference_model(architecture, seed=seed, **options)
    body = body.to(memory_format=torch.channels_last)
    return nn.Sequential(PatchNorm(patch), body) if norms in ("norm", "norms") else body


class BagOfWords(nn.Module):
    """A linear classifier on the mean of the word pieces' normed embeddings."""

    def __init__(self, embeddings: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.embeddings, self.head = embeddings, head

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        real = attention_mask.bool()
        total = (self.embeddings(input_ids, real) * real[..., None]).sum(dim=1)
        return self.head(total / real.sum(dim=1, keepdim=True))


def text_network(
    arm: TextArm, network: Network, *, vocabulary: int, max_length: int, classes: int, seed: int
) -> nn.Module:
    """The norm on the embeddings has no gain or bias, so a second one changes no clean token."""
    options: dict[str, Any] = {"vocabulary": vocabulary, "max_length": max_length}
    options |= network.model_dump(include={"width", "depth", "dropout"})
    architecture = "encoder" if arm == "encoder" else "lstm"
    options |= {"heads": network.heads} if arm == "encoder" else {}
    model: Any = reference_model(architecture, classes=classes, seed=seed, **options)
    model.embeddings.norm = nn.LayerNorm(network.width, eps=EPS, elementwise_affine=False)
    if arm == "frozen-lstm":
        model.embeddings.requires_grad_(False)
        model.head.requires_grad_(False)
    return BagOfWords(model.embeddings, model.head) if arm == "bag" else model
