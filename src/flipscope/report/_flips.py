"""The flips themselves, and the words, columns or patches at which there are most."""

import base64
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from flipscope.report._numbers import counted, percent
from flipscope.report._page import Card, Cards, Grid, Line, Picture, Section
from flipscope.report._wording import plural, sentence
from flipscope.sensitivity import Contrast, Measurement, ShownFlip

_MOST_COLUMNS = 12
_EFFECTS = {
    "harmful": "harmful: a right answer turned wrong",
    "helpful": "helpful: a wrong answer turned right",
    "neither": "neither harmful nor helpful",
}


def flips(result: Measurement) -> Iterator[Section]:
    summary, title = result.flip_summary, "Changes that flipped the answer"
    if summary is None and result.flips:
        why = result.flips_unrecorded or "This result was made before flipscope kept them."
        yield Section(title, [f"None can be shown. {why}"])
    elif summary and summary.sample:
        shown = len(summary.sample)
        note = "This is the only flip." if shown == 1 else f"These are all {shown} flips."
        if shown < summary.rows:
            note = (
                f"Here are {shown} of the {summary.rows:,} flips, "
                "picked at random. All of them are in flips.csv, or flip_table() in Python."
            )
        if {flip.effect == "harmful" for flip in summary.sample} == {True, False}:
            note += " Harmful ones take precedence."
        cards = [_with_answers(_card(flip, result), flip) for flip in summary.sample]
        yield Section(title, [note, Cards(cards)])


def contrast_card(contrast: Contrast, names: Sequence[str], row: Sequence[Measurement]) -> Card:
    """One change to an example, and what each model made of it."""
    flip, facts = contrast.flip, []
    for at, name in enumerate(names):
        old = contrast.answers[at] if contrast.answers else None
        new = contrast.new_answers[at] if contrast.new_answers else None
        if at == contrast.model:
            old, new = flip.answer, flip.new_answer
        if new is not None:
            told = f"flips from “{old}” to “{new}”" if old else f"flips to “{new}”"
        elif contrast.new_answers and row[at].definition.stochastic:
            told = "shows no clear flip"
        elif contrast.new_answers:
            told = f"stays at “{old}”" if old else "keeps its answer"
        else:
            told = "has other tokens, and didn't face this change"
        overall = counted(contrast.flips[at], "flip") + " on this example"
        if contrast.rates:
            overall = f"sensitivity on this example: {percent(contrast.rates[at])}"
        facts.append((name, f"{told} ({overall})"))
    return replace(_card(flip, row[contrast.model]), facts=[*_about(flip), *facts])


def _card(flip: ShownFlip, result: Measurement) -> Card:
    caption = [f"Example {flip.example}" + f" ({flip.example_name})" * bool(flip.example_name)]
    if flip.label is not None:
        caption.append(f"true label: {flip.label}")
    if flip.effect is not None:
        caption.append(_EFFECTS[flip.effect])
    pictures = []
    if flip.picture:
        pictures = [Picture(base64.b64decode(flip.picture), "The patch, outlined", flip.boxes)]
        for name, patch in (("Before", flip.patch), ("After", flip.new_patch)):
            pictures += [Picture(base64.b64decode(patch), name)] if patch else []
    if flip.differences:
        caption += [flip.position_name] if flip.position_name and result.formats else []
        return Card(" · ".join(caption), _compared(flip.differences), facts=_about(flip))
    if flip.original is None or (flip.before is None and flip.position_name is None):
        where = flip.position_name or f"position {flip.position}"
        whole = result.definition.tokens["kind"] == "examples"
        caption.append("rewritten" if whole else f"changed at {where}")
    lines = [] if flip.original is None else _lines(flip, result)
    return Card(" · ".join(caption), lines, pictures, effect=flip.effect)


def _about(flip: ShownFlip) -> list[tuple[str, str]]:
    return [("Asked", flip.about)] if flip.about else []


def _compared(parts: Sequence[tuple[str, str | None]]) -> list[Line]:
    """The two texts, with each stretch in which they differ marked."""
    before: list[Any] = []
    after: list[Any] = []
    for place, (old, new) in enumerate(parts):
        if old == new:
            shared = old.rstrip() if place == len(parts) - 1 else old
            before.append((shared, ""))
            after.append((shared, ""))
            continue
        before += [(_spaced(old), "marked")] * bool(old)
        after.append((_spaced(new or old), "gone" if new == "" else "marked"))
    if any(new is None for _, new in parts):
        after = [("The same, with a change to the embedding of each marked token", "")]
    return [Line("Before", before), Line("After", after)]


def _spaced(text: str) -> str:
    """A stretch that is only space, in signs that can be seen."""
    return text.replace(" ", "␣").replace("\n", "↵\n") if text.isspace() else text


def _lines(flip: ShownFlip, result: Measurement) -> list[Line]:
    before, after = (flip.before or "").lstrip(), (flip.after or "").rstrip()
    old, new = flip.original or "", flip.replacement
    if flip.position_name:
        before, after = f"{flip.position_name} = ", ""
        old, new = _rounded(old, new or ""), new and _rounded(new, old)
    clean = Line("Before", [(before, ""), (_seen(old), "marked"), (after, "")])
    if new is None:
        how = "noise on" if "sigma" in result.definition.perturbation else "a change to"
        told = f"The same, with {how} the embedding of "
        return [clean, Line("After", [(told, ""), (_seen(old), "marked")])]
    mark: Any = "marked" if new else "gone"
    return [clean, Line("After", [(before, ""), (_seen(new or old), mark), (after, "")])]


def _rounded(value: str, other: str) -> str:
    """A number to the few digits that tell it from the other."""
    try:
        numbers = float(value), float(other)
    except ValueError:
        return value
    digits = 6 if abs(numbers[0]) >= 1000 else 4
    return value if len({f"{n:.{digits}g}" for n in numbers}) == 1 else f"{numbers[0]:.{digits}g}"


def _seen(token: str) -> str:
    """A token that would show as nothing, as its code points."""
    if any(unicodedata.category(character)[0] not in "CZ" for character in token):
        return token
    return "".join(f"⟨U+{ord(character):04X}⟩" for character in token)


def _with_answers(card: Card, flip: ShownFlip) -> Card:
    answers = [answer or "(empty)" for answer in (flip.answer, flip.new_answer)]
    replies = {"Whole reply before": flip.reply, "Whole reply after": flip.new_reply}
    facts = [*card.facts, *((name, text) for name, text in replies.items() if text is not None)]
    if not card.lines:
        named = zip(("Answer before", "Answer after"), answers, strict=True)
        return replace(card, facts=[*named, *facts])
    lines = [replace(line, answer=answer) for line, answer in zip(card.lines, answers, strict=True)]
    return replace(card, lines=lines, facts=facts)


def what_flips_most(result: Measurement) -> Iterator[Section]:
    summary = result.flip_summary
    named = zip(result.position_names or (), result.per_position or (), strict=False)
    rates = {name: rate for name, rate in named if rate is not None}
    if rates:
        ranked = sorted(rates, key=lambda name: -rates[name])[:_MOST_COLUMNS]
        rows = [[name, percent(rates[name])] for name in ranked]
        table = Grid(["Column", "Changes to it that flip the answer"], rows, terminal=True)
        yield Section("The columns that flip most", [table])
    elif summary and summary.tallies and result.sensitivity:
        kind = summary.tallied_by
        rows = [
            [_seen(tally.name), f"{tally.flips:,}", percent(tally.weight / result.sensitivity, 2)]
            for tally in summary.tallies
        ]
        table = Grid([sentence(kind), "Flips", "Share of the sensitivity"], rows, terminal=True)
        note = [f"A {kind} can rank high by being common, as well as by being decisive."]
        title = f"The {plural(kind)} that flip most"
        yield Section(title, [*note * (kind in ("word", "token")), table])
