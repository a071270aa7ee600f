"""How a token changes: the distribution P of Vasudeva et al. (2025)."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor

from flipscope.core import Indices, InputError, finite, whole_number
from flipscope.runtime import exact_tensor
from flipscope.sensitivity.spec import _random


class Context(Protocol):
    """What a perturbation may ask about the model and the data. Each is computed on first use."""

    @property
    def scale(self) -> Tensor | float:
        """One stated unit, in the tokens' own numbers. It broadcasts against the tokens."""

    @property
    def mask(self) -> Tensor | float:
        """The value that hides a token: the mask token, mid-grey, or zero."""

    @property
    def vocabulary(self) -> Tensor:
        """The tokenizer's ordinary tokens, or else the distinct values in the data, sorted."""

    @property
    def column_values(self) -> list[Tensor] | None:
        """For a table: each column's own distinct values, sorted."""

    @property
    def donors(self) -> Tensor:
        """For each row, the token at the same position of another example, chosen by its key."""

    @property
    def positions(self) -> Indices:
        """For each row, its token's position, before any grouping."""

    def encode(self, value: Any) -> Tensor:
        """A value in stated units, or a word piece, in the tokens' own numbers."""


class Perturbation(Protocol):
    """A rule for changing one token: a bit, a word piece, an embedding or an image patch.

    An implementation may also declare:

    - `acts_on`, where the change is made. "symbols" is always the input. "vectors" is the module
      that `Embeddings` names, or a loaded text model's embedding block, or else the input.
      "tokens" is a loaded text model's input, and otherwise as "values". "values", the default, is
      the module that `Embeddings` names, or else the input. For "text", see `Edit`.
    - `sigma`, the standard deviation of the noise that it adds, in stated units.

    >>> class Negate:
    ...     deterministic = True
    ...
    ...     def __call__(self, tokens, *, keys, context):
    ...         return -tokens
    """

    @property
    def deterministic(self) -> bool:
        """Whether the result ignores `keys`, so that one visit to each position is exact."""

    def __call__(self, tokens: Tensor, *, keys: Tensor, context: Context) -> Tensor:
        """New values for `tokens` [row, *token]. Row i takes its randomness from keys[i] alone."""


@dataclass(frozen=True)
class Noise:
    """Independent noise of standard deviation `sigma`, added to each number in the token."""

    sigma: float
    acts_on: ClassVar[str] = "vectors"
    deterministic: ClassVar[bool] = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "sigma", finite("The standard deviation sigma", self.sigma))

    def __call__(self, tokens: Tensor, *, keys: Tensor, context: Context) -> Tensor:
        if not tokens.is_floating_point():
            raise InputError(
                f"{self} adds real-valued noise, but the tokens are {tokens.dtype}. For symbols, "
                "add it to their embeddings (tokens=Embeddings(module), or --embeddings NAME), or "
                "use Resample or Flip. For pixels or measurements, convert the data to floats."
            )
        return tokens + self.sigma * context.scale * self._standard(keys, tokens.shape[1:])

    def _standard(self, keys: Tensor, shape: Sequence[int]) -> Tensor:
        """Noise of mean 0 and variance 1: normal, unless a subclass says otherwise."""
        return _random.normal(keys, shape)


class Gaussian(Noise):
    """Add N(0, σ²I) to the token. The paper quotes variances: its σ² = 15 is `sigma=15**0.5`."""


class Uniform(Noise):
    """Add uniform noise of standard deviation `sigma`, so within ±√3·σ."""

    def _standard(self, keys: Tensor, shape: Sequence[int]) -> Tensor:
        return math.sqrt(3) * (2 * _random.uniform(keys, shape) - 1)


class Laplace(Noise):
    """Add Laplace noise of standard deviation `sigma`, so of scale σ/√2."""

    def _standard(self, keys: Tensor, shape: Sequence[int]) -> Tensor:
        signed = 2 * _random.uniform(keys, shape) - 1
        return -signed.sign() * torch.log1p(-signed.abs()) / math.sqrt(2)


@dataclass(frozen=True)
class Flip:
    """Exchange a bit's two values: 0 and 1, or -1 and 1, as the data has them, or `values`."""

    values: tuple[float, float] | None = None
    acts_on: ClassVar[str] = "symbols"
    deterministic: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.values is None:
            return
        pair = tuple(self.values) if isinstance(self.values, Sequence) else ()
        if len(pair) != 2 or pair[0] == pair[1]:
            raise InputError(f"A bit has two different values, such as 0, 1; not {self.values!r}.")
        object.__setattr__(self, "values", pair)

    def __call__(self, tokens: Tensor, *, keys: Tensor, context: Context) -> Tensor:
        seen = context.vocabulary
        pairs = [self.values] if self.values else [(0, 1), (-1, 1)]
        fitting = [pair for pair in pairs if len(seen) <= 2 and set(seen.tolist()) <= set(pair)]
        if not fitting:
            raise InputError(
                f"Flip needs bits ({' or '.join(map(str, pairs))}), but the tokens take "
                f"{len(seen):,} values, from {seen[0].item()} to {seen[-1].item()}. "
                "Use Resample for symbols, or Gaussian for real numbers."
            )
        if tokens.dtype == torch.bool:
            return ~tokens
        if len(fitting) > 1:
            raise InputError(
                "Every bit in the data is 1, so its opposite could be 0 or -1. "
                "Say which, with Flip(values=(0, 1)) or Flip(values=(-1, 1))."
            )
        low, high = fitting[0]
        pair = exact_tensor([low, high])
        pair = pair.to(tokens.dtype if tokens.is_floating_point() else pair.dtype).to(tokens.device)
        return torch.where(tokens == pair[0], pair[1], pair[0])


@dataclass(frozen=True)
class Resample:
    """Redraw the symbol uniformly from a vocabulary. It may draw the same symbol again.

    `vocabulary` is a size (for symbols 0 to size - 1) or the symbols themselves. By default it is
    the tokenizer's, without special tokens, or else the distinct values in the data: for a table,
    those in the token's own column.
    """

    vocabulary: int | Sequence[float] | Tensor | None = None
    _symbols: Any = field(default=None, init=False, repr=False, compare=False)
    acts_on: ClassVar[str] = "symbols"
    deterministic: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if isinstance(self.vocabulary, numbers.Number):
            object.__setattr__(self, "vocabulary", whole_number("vocabulary", self.vocabulary))
        elif self.vocabulary is not None:
            object.__setattr__(self, "_symbols", exact_tensor(self.vocabulary))
            object.__setattr__(self, "vocabulary", torch.as_tensor(self.vocabulary))
            if not self._symbols.numel():
                raise InputError("The vocabulary is empty. Give its size, or at least one symbol.")

    def __call__(self, tokens: Tensor, *, keys: Tensor, context: Context) -> Tensor:
        if isinstance(self.vocabulary, int):
            drawn = _random.integers(keys, self.vocabulary)
        elif self.vocabulary is None and (columns := context.column_values):
            sizes = torch.tensor([len(column) for column in columns])
            own = _random.integers(keys.cpu(), sizes[context.positions])
            drawn = torch.cat(columns)[(sizes.cumsum(0) - sizes)[context.positions] + own]
        else:
            symbols = context.vocabulary if self.vocabulary is None else self._symbols
            # Drawn where the symbols are: the tokens' device may have no float64.
            drawn = symbols[_random.integers(keys, len(symbols)).to(symbols.device)]
        if drawn.shape != tokens.shape:
            raise InputError(
                f"Resample draws symbols of shape {tuple(drawn.shape[1:])}, but a token has shape "
                f"{tuple(tokens.shape[1:])}. Give vocabulary= a tensor with one token a row "
                "(torch.eye(size) for one-hot symbols), or use Swap."
            )
        return drawn


@dataclass(frozen=True)
class Mask:
    """Hide the token: a text model's mask token, mid-grey for an image model, or else zero."""

    acts_on: ClassVar[str] = "tokens"
    deterministic: ClassVar[bool] = True

    def __call__(self, tokens: Tensor, *, keys: Tensor, context: Context) -> Tensor:
        return torch.as_tensor(context.mask, device=tokens.device).expand_as(tokens)


@dataclass(frozen=True)
class Replace:
    """Set the token to `value`: a number in stated units, a tensor, a token id or a word piece."""

    value: Any
    acts_on: ClassVar[str] = "tokens"
    deterministic: ClassVar[bool] = True

    def __call__(self, tokens: Tensor, *, keys: Tensor, context: Context) -> Tensor:
        value = context.encode(self.value)
        try:
            return value.expand_as(tokens)
        except RuntimeError as error:
            raise InputError(
                f"Replace has a value of shape {tuple(value.shape)}, but a token has shape "
                f"{tuple(tokens.shape[1:])}. Give one number, or a tensor of the token's shape."
            ) from error


@dataclass(frozen=True)
class Swap:
    """Take the token at the same position of another example, drawn uniformly.

    If that example has no counted token there, the position wraps round those that it has.
    """

    acts_on: ClassVar[str] = "symbols"
    deterministic: ClassVar[bool] = False

    def __call__(self, tokens: Tensor, *, keys: Tensor, context: Context) -> Tensor:
        return context.donors
