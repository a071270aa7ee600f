"""Taking over a model's linear layers on a CPU, with no copy of the model."""

import abc
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

TYPICAL_ROWS = 2048
"""Of a product, for which weights are packed."""
_TYPES = (torch.float32, torch.bfloat16)


class LinearLayers(TorchFunctionMode, abc.ABC):
    """While active, products with a parameter go to `linear`."""

    def __init__(self) -> None:
        super().__init__()
        self.packed = WeakIdKeyDictionary()
        """By weight, so that each goes when a copy of the model does."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is functional.linear and len(args) == 3 and self.suits(*args):
            inputs, weight, bias = args
            return self.linear(inputs, weight, weight.detach(), bias)
        if func is torch.addmm and len(args) == 3 and not kwargs:  # As GPT-2 writes a layer.
            bias, inputs, weight = args
            if self.suits(inputs, weight, bias) and bias.shape == weight.shape[1:]:
                return self.linear(inputs, weight, weight.detach().T, bias)
        return func(*args, **kwargs or {})

    @abc.abstractmethod
    def linear(
        self, inputs: Tensor, weight: nn.Parameter, matrix: Tensor, bias: Tensor | None
    ) -> Tensor:
        """`matrix` is the weight as [output, input]."""

    def suits(self, inputs: Any, weight: Any, bias: Any) -> bool:
        # Exact types: a subclass, such as a quantised weight, has arithmetic of its own.
        return (
            type(weight) is nn.Parameter
            and type(inputs) is Tensor
            and weight.ndim == 2
            and weight.is_cpu
            and weight.dtype in _TYPES
            and weight.layout == inputs.layout == torch.strided
            and not inputs.is_nested
            and inputs.dtype == weight.dtype
            and inputs.ndim >= 2
            and inputs.numel() > 0
            and (bias is None or (type(bias) is nn.Parameter and bias.ndim == 1))
            and not torch.is_autocast_enabled("cpu")
        )
