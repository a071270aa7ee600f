"""Numbers, shares and intervals as text, for results of every kind."""

from collections.abc import Sequence


def number(value: float | None, digits: int = 3) -> str:
    """A number to `digits` significant figures, or a dash for `None`.

    >>> number(0.0191234), number(None), number(12345.6), number(7)
    ('0.0191', '–', '12,346', '7')
    """
    if value is None:
        return "–"
    if 10**digits <= abs(value) + 0.5 < 1e15:
        return f"{value:,.0f}"
    return f"{value:.{digits}g}"


def span(interval: Sequence[float | None] | None, digits: int = 3) -> str:
    """An interval as text.

    >>> span((0.01712, 0.0213))
    '0.0171 to 0.0213'
    """
    return "–" if interval is None else " to ".join(number(end, digits) for end in interval)


def percent(share: float | None, digits: int = 3) -> str:
    return "–" if share is None else f"{number(100 * share, digits)}%"


def percents(interval: tuple[float, float] | None) -> str:
    return "–" if interval is None else " to ".join(map(percent, interval))


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def exact_or(interval: tuple[float, float], text: str = "") -> str:
    """An interval in percent, or as `text` gives it, unless it is one point."""
    return "exact" if interval[0] == interval[1] else text or percents(interval)
