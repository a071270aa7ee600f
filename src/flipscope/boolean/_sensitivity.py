"""Counting the flips that change a function, on packed tables.

For each variable, one XOR marks the 64 strings of a word whose value that flip changes. Adders
made of bitwise operations sum these marks into the binary digits of s(f, x), still 64 at a time.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flipscope.boolean import _packed
from flipscope.boolean._packed import IN_WORD, WORD_BITS, Words
from flipscope.core import InputError


def profiles(tables: ArrayLike) -> NDArray[np.int64]:
    """The profile K_0…K_n of many truth tables at once: (..., 2ⁿ) in, (..., n + 1) out.

    >>> profiles([[0, 1, 1, 0], [0, 0, 0, 1]]).tolist()
    [[0, 0, 4], [1, 2, 1]]
    """
    values = _packed.as_numbers(tables, "The tables")
    if values.ndim == 0:
        raise InputError("The tables must be an array whose last axis lists 2ⁿ values.")
    bits = _packed.bits_of_length(values.shape[-1], "Each table")
    words = _packed.pack_values([values], bits, "The tables", values.size >> bits)
    return packed_profiles(words, bits).reshape(*values.shape[:-1], bits + 1)


def packed_profiles(words: Words, bits: int) -> NDArray[np.int64]:
    """One profile for each of the tables that lie end to end in `words`."""
    length = _packed.word_count(bits)
    # First, counts[k] is the number of strings whose sensitivity has every binary digit of k:
    # that takes one AND for each k, where testing for equality would take several.
    counts = np.zeros((bits + 1, len(words) // length), dtype=np.int64)
    counts[0] = 64 * length
    for block in _packed.blocks(len(words)):
        digits = _add(_changes(words, bits, block))
        tables = slice(block.start // length, -(-block.stop // length))
        having: dict[int, Words] = {}
        for k in range(1, bits + 1):
            top = k.bit_length() - 1
            rest = k - (1 << top)
            having[k] = digits[top] & having[rest] if rest else digits[top]
            ones = np.bitwise_count(having[k]).reshape(tables.stop - tables.start, -1)
            counts[k, tables] += ones.sum(axis=1, dtype=np.uint32)
    # Inclusion and exclusion, a digit at a time, leaves those with exactly the digits of k.
    for digit in range(bits.bit_length()):
        for k in range(bits + 1):
            if k >> digit & 1:
                counts[k - (1 << digit)] -= counts[k]
    return counts.T // _packed.repeats(bits)


def influences(words: Words, bits: int) -> NDArray[np.float64]:
    changed = np.zeros(bits, dtype=np.int64)
    for block in _packed.blocks(len(words)):
        changed += [np.bitwise_count(c).sum(dtype=np.uint32) for c in _changes(words, bits, block)]
    return changed / (64 * len(words))


def sensitivities(words: Words, bits: int) -> NDArray[np.uint8]:
    total = np.zeros((len(words), 64), dtype=np.uint8)
    for block in _packed.blocks(len(words)):
        for place, digit in enumerate(_add(_changes(words, bits, block))):
            total[block] += _packed.unpack(digit).reshape(-1, 64) * np.uint8(1 << place)
    return total.reshape(-1)[: 1 << bits]


def _changes(words: Words, bits: int, block: slice) -> Iterator[Words]:
    """For each variable, a new array marking the strings of `block` where flipping it changes f."""
    here = words[block]
    for j in range(min(bits, WORD_BITS)):
        shift = np.uint64(1 << j)
        changed = here << shift
        changed ^= here
        changed &= IN_WORD[j]
        changed |= changed >> shift
        yield changed
    for j in range(bits - WORD_BITS):
        step = 1 << j
        if step < len(here):
            pairs = here.reshape(-1, 2, step)
            yield (pairs ^ pairs[:, ::-1]).reshape(-1)
        else:
            start = block.start ^ step
            yield here ^ words[start : start + len(here)]


def _add(marks: Iterable[Words]) -> list[Words]:
    """The binary digits, lowest first, of how many `marks` are set at each bit. Consumes them."""
    columns: list[list[Words]] = []

    def put(place: int, mark: Words) -> None:
        if place == len(columns):
            columns.append([])
        column = columns[place]
        column.append(mark)
        if len(column) == 3:  # A full adder turns three marks into a sum and a carry.
            a, b, c = column
            carry = a & b
            a ^= b
            carry |= np.bitwise_and(a, c, out=b)
            a ^= c
            del column[1:]
            put(place + 1, carry)

    for mark in marks:
        put(0, mark)
    for place, column in enumerate(columns):
        if len(column) == 2:
            put(place, np.zeros_like(column[0]))
    return [column[0] for column in columns]
