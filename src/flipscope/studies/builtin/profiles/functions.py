"""Sets of functions that share a balance and an average sensitivity, and differ in K_0."""

from itertools import permutations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flipscope.boolean import cube
from flipscope.core import generator

from ..shared.estimates import grouped


class Function(NamedTuple):
    table: str
    minority: int
    """The strings that have the rarer answer."""
    average_sensitivity: float
    k0: int

    @property
    def matched_on(self) -> tuple[int, float]:
        return self.minority, self.average_sensitivity


def classes(bits: int) -> list[NDArray[np.int64]]:
    """All functions, as numbers, grouped where one is another with bits reordered or negated.

    Negating the answer counts too. These are the NPN classes.

    >>> [len(classes(bits)) for bits in (1, 2, 3)]
    [2, 4, 14]
    """
    strings, places = cube(bits).astype(np.int64), 1 << np.arange(2**bits)
    reordered = [strings[:, order] @ places[:bits] for order in permutations(range(bits))]
    maps = (np.array(reordered)[:, None] ^ np.arange(2**bits)[:, None]).reshape(-1, 2**bits)
    unseen, found = np.ones(2**2**bits, dtype=bool), []
    while unseen.any():
        images = (unseen.argmax() & places > 0)[maps] @ places
        found.append(np.union1d(images, len(unseen) - 1 - images))
        unseen[found[-1]] = False
    return found


def described(number: int, bits: int) -> Function:
    strings = np.arange(2**bits)
    table = number >> strings & 1
    flips = (table != table[strings ^ 1 << np.arange(bits)[:, None]]).sum(axis=0)
    minority = int(min(table.sum(), len(table) - table.sum()))
    return Function(
        "".join(map(str, table)), minority, float(flips.mean()), int((flips == 0).sum())
    )


def matched(bits: int, sets: int | None, each: int, seed: int) -> list[Function]:
    """Up to `each` functions for every value of K_0 in each set that has several values.

    Classes are picked at random, and so is one member of each. With `sets`, only that many are
    kept: those in which K_0 takes the most values.
    """
    random = generator(seed, "matched", bits)
    members = [described(int(random.choice(numbers)), bits) for numbers in classes(bits)]
    shuffled = [members[index] for index in random.permutation(len(members))]
    by_k0 = [
        grouped(own, lambda f: f.k0) for own in grouped(shuffled, lambda f: f.matched_on).values()
    ]
    varied = sorted((own for own in by_k0 if len(own) > 1), key=len, reverse=True)
    chosen = [
        function for own in varied[:sets] for alike in own.values() for function in alike[:each]
    ]
    return sorted(chosen, key=lambda function: (*function.matched_on, function.k0))
