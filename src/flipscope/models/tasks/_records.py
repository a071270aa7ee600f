"""A record, such as a question with its passage and options, written out as a prompt."""

import re
from collections.abc import Mapping
from typing import Any

from flipscope.core import InputError, some
from flipscope.data import OPTIONS, PASSAGES, TEMPLATE_FIELD
from flipscope.runtime import plain
from flipscope.sensitivity import LETTERS, Span, options_of


def usual_template(record: Mapping[str, Any], *, lists_options: bool) -> str:
    """For a record with a `question`, and perhaps a passage and options."""
    if "question" not in record:
        raise InputError(
            f"An example has the fields {some(list(record), 12)}, and none is 'question'. Say how "
            "they make a prompt, with a template such as 'Review: {text}\\nStars:' (--template)."
        )
    passages = "".join(f"{{{name}}}\n\n" for name in PASSAGES if record.get(name) is not None)
    if not lists_options:
        return passages + "Question: {question}\nAnswer:"
    if not options_of(record):
        return passages + "{question}"
    return passages + "{question}\n{options}\nAnswer with the letter of the right option."


def filled(template: str, record: Mapping[str, Any]) -> tuple[str, list[Span]]:
    """The prompt, and in it the question and then the longest other text.

    Without a `question`, the template's last text stands for it.
    """
    prompt, spans = "", {}
    for at, piece in enumerate(re.split(TEMPLATE_FIELD, template)):
        if at % 2 == 0:
            prompt += piece
        elif piece in OPTIONS and (options := options_of(record)):
            lines = zip(LETTERS, options.values(), strict=False)
            prompt += "\n".join(f"{letter}. {text}" for letter, text in lines)
        elif isinstance(value := _joined(record.get(piece)), str | int | float) and value == value:
            start, prompt = len(prompt), prompt + str(value)
            if isinstance(value, str):
                spans[piece] = start, len(prompt)
        else:
            raise InputError(
                f"The prompt needs {{{piece}}}, but an example has no text by that name. Its "
                f"fields are {some(list(record), 12)}. Correct the example or the template."
            )
    if not spans:
        raise InputError(f"The template {template!r} names none of the examples' texts. Add one.")
    question = spans.pop("question" if "question" in spans else list(spans)[-1])
    return prompt, [question, *sorted(spans.values(), key=lambda span: span[0] - span[1])[:1]]


def _joined(value: Any) -> Any:
    """A list of texts, such as retrieved passages, becomes their paragraphs."""
    value = plain(value)
    listed = isinstance(value, list | tuple) and all(isinstance(text, str) for text in value)
    return "\n\n".join(value) if listed else value
