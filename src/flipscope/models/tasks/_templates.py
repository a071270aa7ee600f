"""An example written into a template, as the user's message to a local model or to a server."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from flipscope.core import Indices, InputError
from flipscope.data import OPTIONS, TEMPLATE_FIELD
from flipscope.models.tasks._records import Span, filled, usual_template
from flipscope.sensitivity import (
    Encoded,
    Framed,
    IndexedData,
    Shots,
    is_chat,
    is_record,
    is_text,
    lettered,
)

Message = dict[str, Any]


def fields_of(template: str | None) -> list[str]:
    """The names in a template, if it goes by names."""
    found = [] if template is None or "{}" in template else re.findall(TEMPLATE_FIELD, template)
    return list(dict.fromkeys(found))


def check_template(template: str | None, *, takes_records: bool) -> None:
    if (
        template is None
        or template.count("{}") in (1, 2)
        or (takes_records and fields_of(template))
    ):
        return
    raise InputError(
        f"The template {template!r} needs {{}} where the text goes (twice for pairs), as in "
        f"'Review: {{}}\\nSentiment:'{', or the names of fields' * takes_records}."
    )


def placed(template: str, example: Any) -> tuple[str, list[Span]]:
    """A text or a pair in the template, and where each text is."""
    if not is_text(example):
        raise InputError(
            f"Among the texts is {example!r:.60}. Give only strings, or pairs of them."
        )
    texts = [str(text) for text in ([example] if isinstance(example, str) else example)]
    names, literals = fields_of(template), template.split("{}")
    if len(texts) != (len(names) or len(literals) - 1):
        raise InputError(
            f"An example has {len(texts)} text(s), so it needs a template (--template) with one "
            f"{{}} for each, not {template!r}. Change that, or choose the columns (--column)."
        )
    if names:  # A record with one text has become that text, and a pair fills two names in order.
        return filled(template, dict(zip(names, texts, strict=True)))
    pieces = [piece for pair in zip(literals, [*texts, ""], strict=True) for piece in pair]
    ends = list(itertools.accumulate(map(len, pieces)))
    return "".join(pieces), [(ends[2 * at], ends[2 * at + 1]) for at in range(len(texts))]


def written(
    example: Any, template: str | None, *, lists_options: bool = True
) -> tuple[str, list[Span]]:
    """The user's last message, and where the example's texts are in it."""
    if chat := chat_in(example, template):
        return placed(template or "{}", chat[-1]["content"])
    if is_record(example):
        return filled(_template_for(example, template, lists_options), example)
    return placed(template or "{}", example)


def chat_in(example: Any, template: str | None) -> Sequence[Message]:
    """The messages that an example is or holds, if any."""
    if isinstance(example, Framed):
        example, template = example.example, example.template
    chat = example.get("messages") if is_record(example) and not fields_of(template) else example
    if not is_chat(chat):
        return []
    if chat[-1]["role"] != "user" or not isinstance(chat[-1].get("content"), str):
        raise InputError(
            f"A chat ends with {dict(chat[-1])!r:.80}. End each with the user's message that is "
            "to be answered, as {'role': 'user', 'content': TEXT}."
        )
    return list(chat)


class _Written(Framed):
    def message(self) -> str:
        return written(self.example, self.template)[0]


def in_frame(
    example: Any, template: str | None, shots: Shots, lists_options: bool = True
) -> Framed:
    """The example with the template that it is written in."""
    if is_record(example) and not chat_in(example, template):
        template = _template_for(example, template, lists_options)
    return _Written(example, template or "{}", shots)


def unframed(
    example: Any, template: str | None, shots: Shots, lists_options: bool = True
) -> tuple[Any, str | None, Shots]:
    """The example, and the template and shots to write it with: its own if it has them.

    Where no template was given and none is changed, each shot keeps the usual one for its fields.
    """
    if not isinstance(example, Framed):
        return example, template, shots
    usual = in_frame(example.example, template, shots, lists_options).template
    return (
        example.example,
        template if example.template == usual else example.template,
        example.shots,
    )


def after_turns(turns: list[Message], chat: Sequence[Message]) -> list[Message]:
    """The chat, or else a place for the user's message, with those turns after its system's."""
    opening = [message for message in chat[:1] if message["role"] == "system"]
    return [*opening, *turns, *(chat[len(opening) :] or [{"role": "user"}])]


def messages_for(chat: Sequence[Message], system: str | None, text: str) -> list[Message]:
    """The system prompt, then the chat with `text` as its last message."""
    if system is not None and chat and chat[0]["role"] == "system":
        raise InputError(
            "A chat has a system message of its own. Leave out system= (--system), or that one."
        )
    *earlier, last = chat or [{"role": "user"}]
    first = [] if system is None else [{"role": "system", "content": system}]
    return [*first, *map(dict, earlier), {**last, "content": text}]


def check_shown(encoded: Encoded, template: str | None) -> None:
    """Refuse an edit that the model wouldn't see, which would measure as 0."""
    for change in encoded.changes or ():
        if not is_record(change.clean) or not change.path:
            continue
        is_a_chat = chat_in(change.clean, template)
        shown = ["messages"] if is_a_chat else fields_of(_template_for(change.clean, template))
        if change.path[0] not in shown:
            raise InputError(
                f"The edits are in the field {change.path[0]!r}, but the prompt holds only "
                f"{', '.join(shown)}. Edit one of those (--field), or add {{{change.path[0]}}} to "
                "a template."
            )


def as_written(
    labels: list[Any], data: IndexedData, indices: Indices, template: str | None
) -> list[Any]:
    """Labels as a model would write them: as letters, where the prompt lists the options."""
    if template is not None and not set(OPTIONS) & set(fields_of(template)):
        return labels
    return lettered(labels, [data.example(index) for index in indices])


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


def _template_for(record: Mapping[str, Any], template: str | None, options: bool = True) -> str:
    if template is not None and not fields_of(template):
        raise InputError(
            f"The examples have the fields {', '.join(record)}, so the template must name them, as "
            "in '{question}\\nAnswer:', in place of {}."
        )
    return template or usual_template(record, lists_options=options)
