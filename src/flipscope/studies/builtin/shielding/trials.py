"""Running a ViT on noisy patches, with its attention or its norms' scales held as if clean."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

import flipscope as fs
from flipscope.core import InputError, derive_seed
from flipscope.models import scale_pixels
from flipscope.studies.spec import Context, Settings, Source, Trial
from flipscope.training import call

from ..shared.data import SYNTHETIC, Split
from ..shared.photos import share_of_photos, uncropped
from ..shared.running import in_turn

HELD = ("nothing", "attention", "norms", "attention and norms")


class Config(Settings):
    model: str = Field("google/vit-base-patch16-224", description="A hub name, or a folder.")
    norms: str = Field("layernorm_before", description="The name of each norm before attention.")
    photos: tuple[str, ...] = Field(
        ("photos", "photos-more"), min_length=1, description="As in the study photographs."
    )
    limit: PositiveInt = Field(300, description="A fixed sample of the photographs.")
    shares: PositiveInt = Field(4, description="They are split into so many trials.")
    size: PositiveInt = 224
    patch: PositiveInt = 16
    sigmas: tuple[PositiveFloat, ...] = Field((1.0, 15**0.5, 15.0), min_length=1)
    seed: int = Field(100, ge=0)


PRESETS = {
    "quick": Config(
        model="stand-in vit", norms="norm1", photos=(SYNTHETIC,), limit=40, size=16, patch=4
    ),
    "full": Config(),
    "paper": Config(model="google/vit-large-patch16-224", limit=10_000, shares=20),
}


class _HeldAttention(TorchFunctionMode):
    """Gives the chosen rows of a batch the first row's queries and keys, and so its weights."""

    def __init__(self, rows: Tensor) -> None:
        super().__init__()
        self.rows = rows[:, None, None, None]
        self.received: list[Tensor] = []
        """For each layer, the mean weight on each key: [row, key]."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is functional.scaled_dot_product_attention:
            queries, keys = (torch.where(self.rows, each[:1], each) for each in args[:2])
            weights = (queries @ keys.mT * keys.shape[-1] ** -0.5).softmax(dim=-1)
            self.received.append(weights.mean(dim=(1, 2)))
            return weights @ args[2]
        return function(*args, **(kwargs or {}))


@torch.no_grad()
def run_holding(
    network: nn.Module, pixels: Tensor, held: list[str], norms: str
) -> tuple[Tensor, Tensor]:
    """The logits, and the mean weight on each token, with each row's `held` parts as in row 0."""
    attention, scaled = (
        torch.tensor([part in each for each in held], device=pixels.device)
        for part in ("attention", "norms")
    )

    def hold_scale(norm: Any, inputs: tuple[Tensor], normed: Tensor) -> Tensor:
        scale = (inputs[0].var(dim=-1, correction=0, keepdim=True) + norm.eps).sqrt()
        undone = (normed - norm.bias) * scale / scale[:1] + norm.bias
        return torch.where(scaled[:, None, None], undone, normed)

    layers = [module for name, module in network.named_modules() if name.endswith(norms)]
    with ExitStack() as hooks, _HeldAttention(attention) as mode:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(hold_scale))
        logits = call(network, pixels)
    if not layers or len(layers) != len(mode.received):
        raise InputError(
            f"The model has {len(mode.received)} layers of attention, and {len(layers)} modules "
            f"named {norms}. Set `model` to a ViT, and `norms` to its norms before attention."
        )
    return logits, torch.stack(mode.received).mean(dim=0)


def hold(
    context: Context, *, model: str, norms: str, patch: int, sigmas: tuple[float, ...], seed: int
) -> dict[str, Any]:
    """For each photograph, [σ, part held]: the logits' change, and the attention on the patch."""
    photos: Split = context.needs["photos"]
    classifier = uncropped(model, photos.inputs.shape[1], context.device)
    patches = fs.Patches(patch, layout="chw")
    sizes, held = zip((0.0, "nothing"), *itertools.product(sigmas, HELD), strict=True)

    def one(row: int) -> dict[str, Any]:
        random = torch.Generator().manual_seed(derive_seed(seed, "photograph", row))
        clean = scale_pixels(photos.inputs[row : row + 1]).repeat(len(held), 1, 1, 1)
        count = patches.count(clean)
        at = torch.randint(count, (1,), generator=random).expand(len(held))
        tokens = patches.get(clean, at)
        noise = torch.randn(tokens.shape[1:], generator=random)
        noisy = patches.put(clean, at, tokens + torch.tensor(sizes).view(-1, 1, 1, 1) * noise)
        pixels = (noisy * classifier.scale + classifier.origin).to(context.device)
        logits, weights = run_holding(classifier.network, pixels, list(held), norms)
        on_patch = weights[:, int(at[0]) - count]  # Any class token comes first.
        found = {
            "change": (logits[1:] - logits[0]).square().mean(dim=1).sqrt(),
            "attention": on_patch[1:] / on_patch[0],
            "flipped": logits[1:].argmax(dim=1) != logits[0].argmax(),
        }
        return {name: each.view(len(sigmas), len(HELD)).tolist() for name, each in found.items()}

    return {"photographs": in_turn(context, one, range(len(photos.inputs)))}


def trials(config: Config) -> Iterator[Trial]:
    chosen = config.model_dump(include={"limit", "size", "shares"}) | {"names": config.photos}
    settings = config.model_dump(include={"model", "norms", "patch", "sigmas"})
    for share in range(config.shares):
        needs = {"photos": Source(share_of_photos, chosen | {"share": share})}
        yield Trial(hold, settings | {"seed": config.seed + share}, needs=needs)
