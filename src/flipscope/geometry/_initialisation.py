"""The four initialisation schemes of Bhattamishra et al. (2023) and Köver et al. (2026)."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from flipscope.core import finite, generator, one_of, whole_number
from flipscope.geometry._choices import INITS

Network = TypeVar("Network", bound=nn.Module)


def initialise(
    model: Network, init: str = "gaussian", *, scale: float = 1.0, seed: int = 0
) -> Network:
    """Redraw any module's parameters in place, and return it. The global random state isn't used.

    Every weight with two or more axes, embeddings included, is drawn from

    - `uniform`: U[-scale, scale];
    - `gaussian`: N(0, scale²);
    - `xavier-uniform`, `xavier-gaussian`: the same shapes, with variance
      scale² · 2 / (fan in + fan out).

    Biases become 0 and norm gains 1. Any other vector or scalar is left as it is.

    >>> layer = initialise(nn.Linear(300, 500), "xavier-gaussian", scale=2.0)
    >>> round(layer.weight.std().item(), 2), layer.bias.abs().max().item()
    (0.1, 0.0)
    """
    random = generator(whole_number("seed", seed, minimum=0), "initialise")

    def unit(shape: torch.Size) -> Tensor:
        if init.endswith("uniform"):
            return torch.from_numpy(2 * random.random(tuple(shape), dtype=np.float32) - 1)
        return torch.from_numpy(random.standard_normal(tuple(shape), dtype=np.float32))

    return redraw(model, init, scale, unit)


def redraw(
    model: Network, init: str, scale: float, unit: Callable[[torch.Size], Tensor]
) -> Network:
    """`initialise`, with `unit(shape)` as the source of its draws from U[-1, 1] or N(0, 1)."""
    with torch.no_grad():
        for module in model.modules():
            for name, parameter in module.named_parameters(recurse=False):
                if parameter.ndim >= 2:
                    parameter.copy_(unit(parameter.shape) * spread(init, scale, parameter.shape))
                elif "bias" in name:
                    parameter.zero_()
                elif name == "weight" and "Norm" in type(module).__name__:
                    parameter.fill_(1.0)
    return model


def spread(init: str, scale: float, shape: Sequence[int]) -> float:
    """What a weight's draws from U[-1, 1] or N(0, 1) are multiplied by."""
    one_of("initialisation", init, INITS)
    scale = finite("scale", scale, zero=False)
    if not init.startswith("xavier"):
        return scale
    fans = (shape[0] + shape[1]) * math.prod(shape[2:])
    return scale * math.sqrt((6 if init.endswith("uniform") else 2) / fans)
