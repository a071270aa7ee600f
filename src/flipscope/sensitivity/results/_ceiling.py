"""Whether noise leaves nothing of the clean answers, so that sensitivity can rise no further."""

from collections import Counter
from collections.abc import Iterator

from torch import Tensor

from flipscope.core import Indices
from flipscope.sensitivity.engine import Engine

_FEWEST_EXAMPLES = 20
_LEAST_SPREAD = 0.2
"""Answers that differ less often than this are too alike to be related or unrelated to."""
_NEAR = 0.9
_LOWEST = 0.4
"""Where one answer dominates, unrelated examples rarely differ, but noise that evens out two
answers can still take the sensitivity to a half."""


def about_the_ceiling(engine: Engine, examples: Indices, lower: float) -> Iterator[str]:
    """`lower` is the lower end of the sensitivity's interval. No pass is made."""
    noise = getattr(engine.experiment.perturbation, "sigma", 0)
    if not noise or engine.stochastic or lower < _LOWEST:
        return
    answers = engine.clean.answers[examples[engine.clean.known[examples]]]
    if len(answers) < _FEWEST_EXAMPLES or (
        isinstance(answers, Tensor) and not engine.clean.classifies
    ):
        return
    unrelated = _disagreement(Counter(map(ascii, answers.tolist())))
    if unrelated >= _LEAST_SPREAD and lower >= _NEAR * unrelated:
        yield (
            "Sensitivity is at its ceiling: a perturbed answer differs from the clean one about "
            f"as often as two unrelated examples' answers differ ({unrelated:.0%}), or more. It "
            "then can't tell models apart, or show a change in training. Use a smaller sigma "
            "(--sigma)."
        )


def _disagreement(counts: Counter[str]) -> float:
    """The share of pairs of examples whose answers differ.

    >>> _disagreement(Counter("aaab"))
    0.5
    """
    total = counts.total()
    return 1 - sum(count * (count - 1) for count in counts.values()) / (total * (total - 1))
