"""The two rules' exact sensitivities, and tasks drawn from between the paper's two."""

from itertools import product

import numpy as np

from flipscope.core import InputError, generator
from flipscope.data import SparseFrequent

from .config import PUBLISHED, RULES, Config, Counts

LEAST_GAP = 0.01
"""In a drawn task, the rules' sensitivities differ by at least this."""


def rule_sensitivity(task: SparseFrequent, rule: str) -> float:
    """The exact chance that redrawing one symbol changes the rule's answer. A coin settles ties.

    Every input has the same counts of votes, so one input stands for all.

    >>> task = SparseFrequent(3, 5, 1, 16)
    >>> rule_sensitivity(task, "sparse"), round(rule_sensitivity(task, "frequent"), 4)
    (0.0, 0.174)
    """
    inputs, labels = task.sample(1, np.random.default_rng(0))
    votes = task.votes()[rule] * (2 * labels[0] - 1)
    present = votes[inputs[0]]
    totals = present.sum() - present[:, None] + votes  # [position, new symbol]
    return float(np.mean((1 - np.sign(totals)) / 2))


def less_sensitive(task: SparseFrequent, by: float = 0.0) -> str | None:
    """The rule whose sensitivity is lower than the other's by more than `by`, if either's is."""
    sparse, frequent = (rule_sensitivity(task, rule) for rule in RULES)
    return None if abs(sparse - frequent) <= by else "sparse" if sparse < frequent else "frequent"


def between_published(config: Config) -> dict[str, list[Counts]]:
    """By their less sensitive rule, the tasks whose every count lies between the paper's two.

    n_f and n_d stay odd, as they are there, so that the frequent symbols never tie.
    """
    ranges = [
        range(min(ends), max(ends) + 1, step)
        for ends, step in zip(zip(*PUBLISHED, strict=True), (1, 2, 2, 1), strict=True)
    ]
    found: dict[str, list[Counts]] = {rule: [] for rule in RULES}
    for sparse, frequent, lead, synonyms in product(*ranges):
        counts = sparse, frequent, lead, synonyms
        if lead <= frequent and (rule := less_sensitive(config.task(counts), LEAST_GAP)):
            found[rule].append(counts)
    if not all(found.values()):
        raise InputError(
            f"At length {config.length}, the rules' sensitivities don't differ by {LEAST_GAP} in "
            "both directions. Shorten the inputs, or set drawn = 0."
        )
    return found


def drawn_tasks(config: Config) -> list[tuple[int, Counts]]:
    """For each of `config.drawn` seeds, one task of each kind."""
    pools = between_published(config) if config.drawn else {}
    return [
        (seed, pool[generator(seed, "task", rule).integers(len(pool))])
        for seed in range(config.first_seed, config.first_seed + config.drawn)
        for rule, pool in pools.items()
    ]
