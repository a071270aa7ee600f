"""A model's kernels on the Boolean cube, in the basis of monomials.

A kernel acts on functions by (Kf)(x) = mean over y of K(x, y) f(y). If it has the form Ψ(⟨x, y⟩),
each monomial χ_U is an eigenfunction, with an eigenvalue μ_k that depends on its degree k alone
(Yang and Salman, 2019). Vasudeva et al. (2025) use this for linear attention. A finite model
needn't have that form, so here μ_k is an average, and the departure from it is measured too.
"""

import math
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from flipscope.boolean import cube, hadamard, model_input
from flipscope.core import InputError, derive_seed, one_of, unknown, whole_number
from flipscope.geometry._build import Arch, architecture
from flipscope.geometry._logits import Logits
from flipscope.runtime import left_as_found

KERNELS = ("ntk", "conjugate")
MAX_KERNEL_BITS = 12
_BATCH = 256
_HELD = 1 << 25
"""The most entries of the Jacobian that are held at once."""

Array = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class KernelSpectrum:
    """A kernel as the matrix of ⟨χ_U, K χ_V⟩, a set of variables being indexed by its bit mask."""

    matrix: Array

    @property
    def by_degree(self) -> Array:
        """μ_0…μ_n: the mean of ⟨χ_U, K χ_U⟩ over the monomials of each degree."""
        return self._total(self.matrix.diagonal()) / np.bincount(self._degrees)

    @property
    def misalignment(self) -> Array:
        """For each degree, the share of the length of K χ_U that points away from χ_U.

        It is 0 if those monomials are eigenfunctions, and near 1 if they are nothing like them.
        """
        squares = self.matrix**2
        whole = self._total(squares.sum(axis=0))
        np.fill_diagonal(squares, 0)
        return np.sqrt(self._total(squares.sum(axis=0)) / np.where(whole > 0, whole, 1))

    @property
    def distance(self) -> float:
        """The relative Frobenius distance from the nearest kernel Ψ(⟨x, y⟩), from 0 to 1.

        The constant monomial is left out, since it often outweighs all the others together.
        """
        nearest = np.diag(self.by_degree[self._degrees[1:]])
        centred = self.matrix[1:, 1:]
        return float(np.linalg.norm(centred - nearest) / (np.linalg.norm(centred) or 1))

    def eigenvalues(self) -> Array:
        """The kernel's true eigenvalues, largest first."""
        return np.linalg.eigvalsh(self.matrix)[::-1].astype(np.float64)

    @property
    def _degrees(self) -> NDArray[np.uint8]:
        return np.bitwise_count(np.arange(len(self.matrix)))

    def _total(self, values: Array) -> Array:
        return np.bincount(self._degrees, values).astype(np.float64)


def kernel_spectrum(
    model: nn.Module | Iterable[nn.Module] | Arch,
    bits: int,
    *,
    kernel: str = "ntk",
    readout: str | None = None,
    signs: bool = False,
    dtype: torch.dtype | None = None,
    models: int = 16,
    seed: int = 0,
) -> KernelSpectrum:
    """The empirical kernel of a model on all strings of up to 12 bits; of several, their mean.

    Args:
        model: Maps (string, bit) to one logit a string, or to two, whose difference is taken.
            It runs in evaluation mode and is left as found. Or an architecture, as for `sample`,
            of which `models` are drawn from `seed`, each with its own initialisation.
        kernel: `ntk` is ⟨∇f(x), ∇f(y)⟩ over the parameters that require gradients. `conjugate`
            is the mean of φ(x) φ(y) over the features φ that the readout receives.
        readout: The readout's name among the model's modules. Default: the last `nn.Linear` to run.
        signs, dtype: How the model takes its bits, as in `BooleanFunction.from_model`.

    >>> kernel_spectrum(nn.Linear(3, 1), 3, signs=True).by_degree.tolist()  # K = 1 + ⟨x, y⟩
    [1.0, 1.0, 0.0, 0.0]
    """
    one_of("kernel", kernel, KERNELS)
    if whole_number("bits", bits) > MAX_KERNEL_BITS:
        raise InputError(
            f"A kernel has an entry for every pair of strings, so it stops at {MAX_KERNEL_BITS} "
            f"bits, not {bits}. Use shorter strings."
        )
    if isinstance(model, str) or (callable(model) and not isinstance(model, nn.Module)):
        arch, numbers = architecture(model), range(whole_number("models", models))
        model = (arch.module(derive_seed(seed, "model", number), bits) for number in numbers)
    x = cube(bits).astype(np.int8)
    transform = hadamard(bits) / len(x)
    matrix, count = np.zeros_like(transform), 0
    # A `Sequential` can be iterated over, but it is one model.
    for member in model if isinstance(model, Iterable) and not callable(model) else [model]:
        if not isinstance(member, nn.Module):
            raise InputError(f"A kernel needs an nn.Module, not a {type(member).__name__}.")
        strings = model_input(member, 1 - 2 * x if signs else x, dtype)
        with left_as_found(member):
            parts = (
                _jacobian(member, strings)
                if kernel == "ntk"
                else [_features(member, strings, readout)]
            )
            for part in parts:
                # Transforming before squaring keeps small eigenvalues clear of rounding error.
                coefficients = transform @ part.detach().cpu().double().numpy()
                matrix += coefficients @ coefficients.T
        count += 1
    if not count:
        raise InputError("There are no models. Give an nn.Module, or several.")
    if not np.isfinite(matrix).all():
        raise InputError("The kernel has NaN or infinite entries. Check the model's weights.")
    return KernelSpectrum(matrix / count)


def _features(model: nn.Module, strings: Tensor, readout: str | None) -> Tensor:
    """(string, feature), scaled so that a product of two rows is a mean over the features."""
    modules = dict((model.module if isinstance(model, Logits) else model).named_modules())
    if readout is not None and readout not in modules:
        raise unknown("module", readout, filter(None, modules))
    linears = [module for module in modules.values() if isinstance(module, nn.Linear)]
    last: list[Any] = []

    def keep(_: nn.Module, inputs: tuple[Any, ...]) -> None:
        last[:] = inputs[:1]

    rows = []
    with ExitStack() as hooks, torch.no_grad():
        for module in linears if readout is None else [modules[readout]]:
            hooks.enter_context(module.register_forward_pre_hook(keep))
        for batch in strings.split(_BATCH):
            model(batch)
            if not last or not isinstance(last[0], Tensor) or last[0].shape[:-1] != (len(batch),):
                raise InputError(
                    "The conjugate kernel needs a readout that receives one vector for each "
                    "string. Name that module with readout=."
                )
            rows.append(last.pop())
    features = torch.cat(rows).cpu().double()
    return features / math.sqrt(features.shape[1])


def _jacobian(model: nn.Module, strings: Tensor) -> Iterator[Tensor]:
    """(string, parameter), a block of columns at a time."""
    weights = {name: w.detach() for name, w in model.named_parameters() if w.requires_grad}
    if not weights:
        raise InputError("No parameter requires a gradient. Call model.requires_grad_() first.")
    size = sum(weight.numel() for weight in weights.values())

    def logit(weights: dict[str, Tensor], string: Tensor) -> Tensor:
        scores = torch.func.functional_call(model, weights, (string[None],))
        scores = getattr(scores, "logits", scores)
        if not isinstance(scores, Tensor) or scores.numel() not in (1, 2):
            raise InputError("The NTK needs a model that gives each string one logit, or two.")
        scores = scores.reshape(-1)
        return scores[0] if len(scores) == 1 else scores[1] - scores[0]

    def one_by_one(string: Tensor) -> Tensor:
        leaves = {name: weight.detach().requires_grad_() for name, weight in weights.items()}
        with torch.enable_grad():
            score = logit(leaves, string)
        found = torch.autograd.grad(score, list(leaves.values()), materialize_grads=True)
        return torch.cat([gradient.reshape(-1) for gradient in found])

    def gradients(batch: Tensor) -> Tensor:
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "There is a performance drop")
                found = torch.vmap(torch.func.grad(logit), in_dims=(None, 0))(weights, batch)
        except RuntimeError:
            # vmap can't batch an LSTM, or a model that branches on its input.
            return torch.stack([one_by_one(string) for string in batch])
        return torch.cat([gradient.reshape(len(batch), -1) for gradient in found.values()], dim=1)

    columns, batches = _HELD // len(strings), strings.split(min(_BATCH, max(1, _HELD // size)))
    for start in range(0, size, columns):
        yield torch.cat([gradients(b)[:, start : start + columns].clone() for b in batches])
