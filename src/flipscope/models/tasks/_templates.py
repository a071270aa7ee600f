"""An example written into a template, as the user's message to a local model or to a server."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

from flipscope.core import InputError
from flipscope.data import TEMPLATE_FIELD
from flipscope.models.tasks._records import filled, usual_template
from flipscope.sensitivity import Span, is_chat, is_record, is_text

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


def template_for(example: Any, template: str | None, lists_options: bool = True) -> str:
    """The template that was given, or else the usual one for such an example."""
    if not is_record(example) or chat_in(example, template):
        return template or "{}"
    if template is not None and not fields_of(template):
        raise InputError(
            f"The examples have the fields {', '.join(example)}, so the template must name them, "
            "as in '{question}\\nAnswer:', in place of {}."
        )
    return template or usual_template(example, lists_options=lists_options)


def written(example: Any, template: str) -> tuple[str, list[Span]]:
    """The user's last message, and where the example's texts are in it."""
    if chat := chat_in(example, template):
        return placed(template, chat[-1]["content"])
    return filled(template, example) if is_record(example) else placed(template, example)


def chat_in(example: Any, template: str | None) -> Sequence[Message]:
    """The messages that an example is or holds, if any."""
    chat = example.get("messages") if is_record(example) and not fields_of(template) else example
    if not is_chat(chat):
        return []
    if chat[-1]["role"] != "user" or not isinstance(chat[-1].get("content"), str):
        raise InputError(
            f"A chat ends with {dict(chat[-1])!r:.80}. End each with the user's message that is "
            "to be answered, as {'role': 'user', 'content': TEXT}."
        )
    return list(chat)


def messages_for(chat: Sequence[Message], system: str | None, text: str) -> list[Message]:
    """The system prompt, then the chat with `text` as its last message."""
    if system is not None and chat and chat[0]["role"] == "system":
        raise InputError(
            "A chat has a system message of its own. Leave out system= (--system), or that one."
        )
    *earlier, last = chat or [{"role": "user"}]
    first = [] if system is None else [{"role": "system", "content": system}]
    return [*first, *map(dict, earlier), {**last, "content": text}]
