"""The plain sentences with which an assessment opens."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from flipscope.studies.assessment._settings import LADDER
from flipscope.studies.assessment._values import Readings
from flipscope.studies.builtin.shared.estimates import Estimate, across, difference


def listed(words: Sequence[str], joint: str = "and") -> str:
    """
    >>> listed(["a"]), listed(["a", "b", "c"], "or")
    ('a', 'a, b or c')
    """
    return f"{', '.join(words[:-1])} {joint} {words[-1]}" if len(words) > 1 else "".join(words)


def percent(share: Estimate) -> str:
    return str(share.map(lambda value: 100 * value))


def _verdict(found: Readings, name: str) -> str:
    missed = [function for function in LADDER if not found.runs(name, function).learns]
    learnt = [function for function in LADDER if function not in missed]
    if not missed or not learnt:
        return f"{name} learns {'none of the' if missed else 'all'} five functions"
    return f"{name} learns {listed(learnt)}, but not {listed(missed, 'or')}"


def headline(found: Readings) -> str:
    setting = f"At {found.config.lengths[-1]} bits, in {found.config.learning.steps:,} steps"
    return f"{setting}, {'; '.join(_verdict(found, name) for name in found.own)}."


def facts(found: Readings) -> Iterator[tuple[str, str]]:
    for name in found.own:
        parts = _start(found, name), _favoured(found, name), *_learning(found, name)
        yield name, " ".join(filter(None, [*parts, _on_data(found, name)]))
    if len(found.own) > 1:
        apart = " ".join(
            said for pair in combinations(found.own, 2) for said in _apart(found, pair)
        )
        yield "Told apart", apart or "These seeds show no difference in what they learn."
    references = [name for name in found.names if name not in found.own]
    yield "References", " ".join(f"The {_verdict(found, name)}." for name in references)


def _start(found: Readings, name: str) -> str:
    first, last = found.config.profiles.lengths[0], found.config.profiles.lengths[-1]
    short, long = (found.at_start(name, bits) for bits in (first, last))
    if not (short.known and long.known):
        return "Untrained, it gives nearly all strings the same logit."
    rivals = {other: found.at_start(other, last) for other in found.names}
    return (
        f"Untrained, {short.value:.0%} of single flips change its answer at {first} bits, and "
        f"{long.value:.1%} at {last}{_beside(found, name, rivals)}; for a random function, half do."
    )


def _beside(found: Readings, name: str, estimates: dict[str, Estimate]) -> str:
    """The references from which it differs beyond doubt."""
    sides = {
        other: difference(estimates[name], estimate).side(0)
        for other, estimate in estimates.items()
        if other not in found.own and estimate.known
    }
    words = [
        f"{word} than the {listed(others)}"
        for side, word in ((1, "more"), (-1, "less"))
        if (others := [other for other in sides if sides[other] == side])
    ]
    return f" ({', '.join(words)})" if words else ""


def _favoured(found: Readings, name: str) -> str:
    """The largest volumes, to within a factor of 3, if their runs differ from the smallest's."""
    logs = {f: found.volume(name, f).value for f in LADDER if found.volume(name, f).known}
    if not logs:
        return ""
    ranked = sorted(logs, key=logs.__getitem__)
    last, best = ranked[0], ranked[-1]
    ahead = listed([function for function in logs if logs[function] > logs[best] - 0.5])
    if rarest := listed([function for function in LADDER if function not in logs], "or"):
        return f"Its initialisation favours {ahead}; the sampler never reached {rarest}."
    runs = (found.row("volumes", name=name, function=f)["repeats"] for f in (best, last))
    gap = difference(*(across(filter(None, each)) for each in runs))
    decades = logs[best] - logs[last]
    if gap.side(0) < 1 or decades <= 0.5:
        return "Its initialisation favours no function of the ladder clearly."
    rarer = f"{float(f'{10**decades:.1g}'):,.0f}" if decades < 6 else f"10^{decades:.0f}"
    return f"Its initialisation favours {ahead}, and makes {last} about {rarer} times rarer."


def _learning(found: Readings, name: str) -> Iterator[str]:
    runs = {function: found.runs(name, function) for function in LADDER}
    longest = found.config.lengths[-1] * found.config.learning.longer[-1]
    learnt = [function for function in LADDER if runs[function].learns]
    counts = {f: f"{len(runs[f].learnt)} of {found.config.seeds} seeds" for f in LADDER}
    if hard := [f"{f} ({counts[f]})" for f in LADDER if f not in learnt]:
        yield f"It struggles to learn {listed(hard)}."
    carried = [function for function in learnt if runs[function].carries]
    lost = [function for function in learnt if function not in carried]
    if learnt and not runs[learnt[0]].accuracy(-1).known:
        yield f"It can't read strings of {longest} bits once built for shorter ones."
    elif carried:
        but = f", but not {listed(lost)}" if lost else ""
        yield f"It carries {listed(carried)} to {longest} bits{but}."
    elif learnt:
        yield f"Nothing that it learns carries to {longest} bits."


def _on_data(found: Readings, name: str) -> str:
    if not found.values["data"]:
        return ""
    level, table = found.matched_level, found.values["table"]
    accuracy = f"{table['levels'][level]:.0%} training accuracy"
    rivals = {other: found.measured(other, level) for other in found.names}
    if not rivals[name].known:
        return f"On your data, not all its seeds reached {accuracy}, so it isn't compared."
    return (
        f"On your data, at {accuracy}, redrawing one {table['unit']} changes "
        f"{rivals[name].value:.1%} of its answers{_beside(found, name, rivals)}."
    )


def _apart(found: Readings, pair: tuple[str, str]) -> Iterator[str]:
    """For each function, whether one learns it more often or, failing that, carries it."""
    for function in LADDER:
        first, second = (found.runs(name, function) for name in pair)
        for what, a, b in (
            ("learnt", len(first.learnt), len(second.learnt)),
            ("carried to longer strings", len(first.carried), len(second.carried)),
        ):
            if found.told_apart(a, b):
                better = f"{pair[a < b]} ({max(a, b)} of {found.config.seeds} seeds)"
                worse = f"{pair[a > b]} ({min(a, b)})"
                yield f"{function} is {what} by {better} more often than by {worse}."
                break
