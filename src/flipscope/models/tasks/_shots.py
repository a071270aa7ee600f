"""Worked examples before the one that is asked, and where a model would begin another."""

import hashlib
import itertools
import re
from collections.abc import Iterable
from typing import Any

from flipscope.core import InputError
from flipscope.data import TEMPLATE_FIELD, Examples
from flipscope.sensitivity import Shots, is_record, is_text


def checked_shots(given: Any) -> Shots:
    """The user's `shots=`."""
    if isinstance(given, Examples):
        names, labels = given.class_names, given.labels or [None] * len(given)
        answers = [names[x] if names and isinstance(x, int) else x for x in labels]
        given = zip(given.inputs, answers, strict=True)
    listed = isinstance(given, Iterable) and not isinstance(given, str)
    shots = [] if given is None else list(given) if listed else [given]
    for shot in shots:
        paired = isinstance(shot, list | tuple) and len(shot) == 2
        if not (paired and (is_text(shot[0]) or is_record(shot[0])) and shot[1] is not None):
            raise InputError(
                f"Each shot is an example and its answer, as in ('A fine film', 'positive'), not "
                f"{shot!r:.80}. A file of shots needs a label for each."
            )
    return tuple((example, answer) for example, answer in shots)


def shots_in_words(shots: Shots) -> str:
    digest = hashlib.blake2b(ascii(shots).encode(), digest_size=6).hexdigest()
    return f"{len(shots):,} shots (hash {digest})"


def usual_stops(template: str | None, shots: Shots) -> tuple[str, ...]:
    """For a base model, which would go on to write another example."""
    answers = "".join(str(answer) for _, answer in shots)
    ends = [end for end in ("\n", "\n\n") if shots and end not in answers][:1]
    return tuple(dict.fromkeys([*ends, *(next_shot(template) if template else ())]))


def next_shot(template: str) -> tuple[str, ...]:
    r"""Stop strings for a base model, which would go on to write the template's next example.

    The *heading* comes before the example's text, and the *cue* asks for its answer.

    >>> next_shot("Q: 1+1\nA: 2\n\nQ: {}\nA:"), next_shot("Q: 1+1\nA: Add.\nSo 2\n\nQ: {}\nA:")
    (('\n', '\nQ:'), ('\nQ:',))
    """
    before, *_, after = re.split(r"\{\}" if "{}" in template else TEMPLATE_FIELD, template)
    heading, cue = (part.strip().rpartition("\n")[2] for part in (before, after))
    lines = [line for line in (before + cue).splitlines() if line.strip()]
    after_answers = [following for line, following in itertools.pairwise(lines) if cue in line]
    a_line_each = all(line.startswith(heading) or cue in line for line in after_answers)
    stops = ("\n" + heading,) if heading and not (cue and cue in heading) else ()
    return ("\n", *stops) if cue.strip(".?!\"'") and after_answers and a_line_each else stops
