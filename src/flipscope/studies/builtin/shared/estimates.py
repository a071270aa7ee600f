"""Numbers with their intervals."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from flipscope.core import Interval, binomial_interval, mean_interval
from flipscope.report import number, span

_Item = TypeVar("_Item")


class Estimate(NamedTuple):
    """A number and its 95% interval, if it has one.

    It prints to two digits, or to three where two can't tell it from an end of its interval.

    >>> print(Estimate(1.52, (1.31, 1.77)), Estimate(1.043, (1.004, 1.084)), sep="; ")
    1.5 (1.3 to 1.8); 1.04 (1 to 1.08)
    """

    value: float
    interval: Interval | None = None

    def __str__(self) -> str:
        if self is UNKNOWN:
            return "–"
        blurred = number(self.value, 2) in (number(end, 2) for end in self.interval or ())
        return estimate(*self, digits=3 if blurred else 2)

    def map(self, rising: Callable[[float], float]) -> "Estimate":
        """The estimate of a rising function of this quantity."""
        ends = self.interval
        return Estimate(rising(self.value), ends and (rising(ends[0]), rising(ends[1])))

    def cut(self, lowest: float, highest: float = math.inf) -> "Estimate":
        """With the interval cut to the quantity's possible range."""
        ends = self.interval
        return Estimate(self.value, ends and (max(ends[0], lowest), min(ends[1], highest)))

    def side(self, threshold: float) -> int:
        """1 if surely above `threshold`, -1 if surely below, and otherwise 0."""
        low, high = self.interval or (threshold, threshold)
        return int(low > threshold) - int(high < threshold)


UNKNOWN = Estimate(math.nan)


def across(values: Iterable[float]) -> Estimate:
    """The mean of independent runs, and Student's 95% interval if there are two or more."""
    values = list(values)
    return Estimate(float(np.mean(values)), mean_interval(values)) if values else UNKNOWN


def geometric(logs: Iterable[float]) -> Estimate:
    """The geometric mean of independent runs, from their natural logarithms."""
    return UNKNOWN if (mean := across(logs)) is UNKNOWN else mean.map(math.exp)


def proportion(successes: int, total: int) -> Estimate:
    return Estimate(successes / total if total else math.nan, binomial_interval(successes, total))


def grouped(items: Iterable[_Item], key: Callable[[_Item], Any]) -> dict[Any, list[_Item]]:
    groups: dict[Any, list[_Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def estimate(value: float | None, interval: Sequence[float] | None = None, digits: int = 3) -> str:
    """A number with its interval.

    >>> estimate(0.3141, (0.28, 0.35)), estimate(2.0)
    ('0.314 (0.28 to 0.35)', '2')
    """
    value = None if value is None or math.isnan(value) else value
    return number(value, digits) + ("" if interval is None else f" ({span(interval, digits)})")


def rounded(values: Any, digits: int = 4) -> Any:
    """Four digits are more than a figure can show, and keep the saved result small."""
    if isinstance(values, list | np.ndarray):
        return [rounded(value, digits) for value in values]
    return None if values is None else float(f"{values:.{digits}g}")
