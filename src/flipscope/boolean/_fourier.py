"""The Walsh–Hadamard transform of a packed table, exactly.

The transform is a Kronecker product, so its variables can be taken in any order, each by the
cheapest means. After k of them every partial sum is a whole number of size at most 2ᵏ:

1. the lowest four are looked up, 16 strings at a time;
2. the highest are sums and differences of halves, in the narrowest integers that hold them;
3. once a piece fits the cache, the rest are products with small Hadamard matrices, which BLAS
   does near the processor's peak. Nothing is rounded, since float32 holds the sums up to k = 24.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flipscope.boolean._packed import Words
from flipscope.boolean._result import Coefficient

_LOOKUP_BITS = 4
_RADIX_BITS = 4
_BLOCK_BITS = 17
_FLOAT32_BITS = 24
_LARGEST = 16
_PIECE = 1 << 16


def coefficients(words: Words, bits: int) -> NDArray[np.float64]:
    """The Fourier coefficients of (-1)^f, indexed by the subsets' bit masks."""
    out = np.empty(64 * len(words))
    sums = _lookup_table().take(words.view("<u2"), axis=0).reshape(-1)
    _transform(sums, _LOOKUP_BITS, out)
    # The table of a tiny function repeats, which only appends coefficients that are zero.
    return out[: 1 << bits]


def weight_by_degree(spectrum: NDArray[np.float64]) -> NDArray[np.float64]:
    """The sum of the squared coefficients of each degree."""
    bits = len(spectrum).bit_length() - 1
    low = min(bits, _BLOCK_BITS)
    # Rows whose numbers have as many ones share their degrees, column by column.
    squares = np.zeros((bits - low + 1, 1 << low))
    for number, row in enumerate(spectrum.reshape(-1, 1 << low)):
        squares[number.bit_count()] += row * row
    degrees = np.arange(len(squares))[:, None] + np.bitwise_count(np.arange(1 << low))
    return np.bincount(degrees.reshape(-1), squares.reshape(-1)).astype(np.float64)


def largest_coefficients(spectrum: NDArray[np.float64]) -> list[Coefficient]:
    """The largest coefficients that aren't zero; among equals, those of the lowest masks."""
    best = np.empty(0, dtype=np.intp)
    for start in range(0, len(spectrum), _PIECE):
        floor = abs(spectrum[best[-1]]) if len(best) == _LARGEST else 0
        larger = start + np.flatnonzero(np.abs(spectrum[start : start + _PIECE]) > floor)
        best = np.concatenate([best, larger])
        best = best[np.argsort(-np.abs(spectrum[best]), kind="stable")[:_LARGEST]]
    return [
        Coefficient(
            positions=[j for j in range(mask.bit_length()) if mask >> j & 1], value=spectrum[mask]
        )
        for mask in best.tolist()
    ]


def hadamard(bits: int) -> NDArray[np.float64]:
    """The matrix whose entry (U, x) is the monomial χ_U(x) = (-1)^|U ∩ x|."""
    index = np.arange(1 << bits)
    return np.where(np.bitwise_count(index[:, None] & index) & 1, -1.0, 1.0)


def _transform(sums: NDArray[Any], done: int, out: NDArray[np.float64]) -> None:
    """Finish the transform of `sums`, which already cover `done` variables."""
    left = len(sums).bit_length() - 1 - _LOOKUP_BITS
    if len(sums) > 1 << _BLOCK_BITS:
        wide = np.min_scalar_type(-(4 << done))
        halves = sums.astype(wide, copy=False).reshape(2, -1)
        for combine, half in zip((np.add, np.subtract), out.reshape(2, -1), strict=True):
            _transform(combine(*halves), done + 1, half)
        return
    dtype = np.float32 if done + left <= _FLOAT32_BITS else np.float64
    sums, scale, above = sums.astype(dtype), 0.5 ** (done + left), 0
    for steps in range(-(-left // _RADIX_BITS), 0, -1):
        step = (left - above) // steps
        sums = _scaled_hadamard(step, dtype, scale) @ sums.reshape(1 << above, 1 << step, -1)
        scale, above = 1.0, above + step
    out[:] = sums.reshape(-1)


@functools.cache
def _scaled_hadamard(bits: int, dtype: type, scale: float) -> NDArray[Any]:
    return (scale * hadamard(bits)).astype(dtype)


@functools.cache
def _lookup_table() -> NDArray[np.int8]:
    """The unscaled transform of every function of four variables."""
    tables = np.arange(1 << 16, dtype=np.uint16)[:, None]
    monomials = np.packbits(hadamard(_LOOKUP_BITS) < 0, axis=1, bitorder="little").view("<u2")
    # Each string adds 1 where the function agrees with the monomial, and -1 where it doesn't.
    return 16 - 2 * np.bitwise_count(tables ^ monomials.T).astype(np.int8)
