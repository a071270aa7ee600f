"""What the summaries of `learnability` and `remedies` say alike about runs on Boolean families."""

from collections.abc import Iterable, Sequence
from statistics import mean, median_low
from typing import Any

from flipscope.report import number
from flipscope.studies.spec import Outcome

from .boolean_training import MOST_ERRORS, TEST_STRINGS, BooleanRecipe
from .estimates import proportion

SeedRun = dict[str, Any]
RunsByLength = dict[int, list[SeedRun]]
"""For each length that was tried, its runs in the order of their seeds."""

SUCCESS = (
    "A random quarter of all strings is never trained on. A run has learnt the function, and "
    f"stops, when it gets {1 - MOST_ERRORS / TEST_STRINGS:.0%} of {TEST_STRINGS:,} strings right "
    "in that quarter and again in the rest. It has memorised if it ends right on the rest alone."
)


def named(family: str) -> str:
    """
    >>> named("parity"), named("sparse-parity")
    ('PARITY', 'sparse parity')
    """
    return family.replace("-", " ") if "-" in family else family.upper()


def runs_by_length(outcomes: Iterable[Outcome]) -> RunsByLength:
    return {o["bits"]: o.values["runs"] for o in outcomes if o.values["runs"]}


def pooled(by_length: RunsByLength) -> list[SeedRun]:
    return [run for runs in by_length.values() for run in runs]


def count(runs: Iterable[SeedRun], outcome: str = "learnt") -> int:
    return sum(run["outcome"] == outcome for run in runs)


def share(successes: int, total: int) -> str:
    """A count of runs, with the share's interval.

    >>> share(2, 3)
    '2 of 3: 0.67 (0.094 to 0.99)'
    """
    return f"{successes} of {total}: {proportion(successes, total)}"


def rate(runs: Sequence[SeedRun]) -> str:
    return share(count(runs), len(runs))


def outcome_cells(runs: Sequence[SeedRun]) -> dict[str, object]:
    steps = [run["steps"] for run in runs if run["outcome"] == "learnt"]
    return {
        "Learnt": rate(runs),
        "Memorised": count(runs, "memorised"),
        "Median steps of those that learnt": number(median_low(steps) if steps else None),
        "Held-out accuracy": f"{mean(run['held_out_accuracy'] for run in runs):.2f}",
    }


def describe(recipe: BooleanRecipe) -> str:
    return (
        f"a post-norm transformer of width {recipe.width} with {recipe.layers} layers, "
        f"{recipe.heads} heads, {recipe.attention} attention, sinusoidal positions and "
        f"ε = {recipe.eps:g}. It starts from {recipe.init} weights at scale {recipe.scale:g}, and "
        f"is trained by Adam at {recipe.learning_rate:g} on fresh batches of {recipe.batch_size}."
    )
