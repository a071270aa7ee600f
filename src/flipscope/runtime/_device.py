"""Choosing a device, and finding the one that a model is on."""

import torch
from torch import nn

from flipscope.core import InputError


def resolve_device(name: str | torch.device = "auto") -> torch.device:
    """The named device, once it has held a tensor. `auto` is the accelerator if there is one."""
    if name == "auto":
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).strip().splitlines()[0][:200]
        raise InputError(f"Can't use device {name!r}: {reason}. Use 'cpu' or 'auto'.") from error
    return device


def devices_of(module: nn.Module | None) -> set[torch.device]:
    """Where the module's weights are. A plain function may be using the current GPU."""
    if module is not None:
        return {weight.device for weight in module.parameters()}
    in_use = torch.cuda.is_initialized()
    return {torch.device("cuda", torch.cuda.current_device())} if in_use else set()


def input_placement(module: nn.Module | None) -> tuple[torch.device, torch.dtype] | None:
    """The device and the float type of the module's first weight, if it has one."""
    for part in () if module is None else module.modules():
        for weight in part.parameters(recurse=False):
            if weight.is_floating_point():
                # An offloaded weight has no storage until Accelerate's hook brings it to a device.
                offloaded = getattr(getattr(part, "_hf_hook", None), "execution_device", "cpu")
                return torch.device(offloaded) if weight.is_meta else weight.device, weight.dtype
    return None
