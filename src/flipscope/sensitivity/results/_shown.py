"""A row of the table of flips, with its surroundings, for a report."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from flipscope.sensitivity.experiment import Draws, Site
from flipscope.sensitivity.results._differences import abridged, by_line, differences
from flipscope.sensitivity.results._flip_records import ShownFlip

_CONTEXT, _LONGEST = 120, 300


def shown(site: Site | None, row: dict[str, Any]) -> ShownFlip:
    """Without a `site` there is no data, and only an edit's row holds its own surroundings."""
    found: dict[str, Any] = {
        name: value[:_LONGEST] + "…" * (len(value) > _LONGEST) if isinstance(value, str) else value
        for name, value in row.items()
    }
    if row["edited_text"] is not None and row["start"] is None:
        compare = by_line if _is_an_order(row) else differences
        found["differences"] = compare(row["text"], row["edited_text"])
    if site is not None:
        block = next(site.blocks(np.array([row["example"]])))
        found |= site.shown(block, Draws(*np.array([[0], [row["position"]], [row["repeat"]]])), row)
        if not found.keys() & {"differences", "picture"}:
            found |= _in_its_place(site.appearance(block).get("pieces", ()), row)
    if found.get("before") is None and (start := row["start"]) is not None:
        found |= _around(row["text"][:start], row["text"][start + len(row["original"]) :])
    if "differences" in found:
        found["differences"] = abridged(found["differences"])
    found["about"] = found.get("about") and found["about"][:_LONGEST]
    return ShownFlip.model_validate(found)


def _is_an_order(row: dict[str, Any]) -> bool:
    """Whether the texts are lists, with a line for each of the places that `original` names."""
    names = [line.partition(". ")[0] for line in row["text"].split("\n")]
    return len(names) > 1 and " ".join(names) == row["original"]


def _in_its_place(pieces: Sequence[tuple[str, int | None]], row: dict[str, Any]) -> dict[str, Any]:
    """The text on each side of the changed token, among its example's `pieces`."""
    position = row["position"]
    mine = [place for place, (_, at) in enumerate(pieces) if at == position]
    # The members of a group may lie apart, and then have no one place in the text.
    if not mine or any(at not in (position, None) for _, at in pieces[mine[0] : mine[-1]]):
        return {}
    texts = [text for text, _ in pieces]
    found = _around("".join(texts[: mine[0]]), "".join(texts[mine[-1] + 1 :]))
    if row["text"] is not None:  # As it is written, where the tokenizer has lowered its case.
        written = "".join(texts[mine[0] : mine[-1] + 1])
        word = written.lstrip() or written
        found["before"] += written.removesuffix(word)
        found["original"] = word[:_LONGEST]
    return found


def _around(before: str, after: str) -> dict[str, str]:
    if len(before) > _CONTEXT:
        before = "… " + before[-_CONTEXT:].split(" ", 1)[-1]
    if len(after) > _CONTEXT:
        after = after[:_CONTEXT].rsplit(" ", 1)[0] + " …"
    return {"before": before, "after": after}
