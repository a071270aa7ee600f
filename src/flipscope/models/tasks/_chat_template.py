"""A tokenizer's chat template, with its system prompt, its options and a fixed date."""

import datetime
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from flipscope.core import InputError
from flipscope.models.tasks._answers import open_reasoning
from flipscope.models.tasks._task import TaskOptions
from flipscope.models.tasks._templates import Message, messages_for
from flipscope.sensitivity import Span

_MARK = "\U000f0000"
"""Stands for a message, to find where the template puts it."""
_CLOCK = "strftime_now"
"""The function through which a template reads the date."""


def today(template: Any) -> dict[str, Any]:
    """The option that fixes the date, for a template that prints it.

    It is text, and so the same in a worker and in a job's identity all day.
    """
    return {_CLOCK: datetime.date.today().isoformat()} if _CLOCK in str(template) else {}


def on_day(template: str, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The options of `apply_chat_template`, with a clock that stands at the date among them.

    transformers passes only plain data to a template, so the clock is a macro at its start.
    """
    options = dict(kwargs)
    if _CLOCK in options:
        day = datetime.datetime.fromisoformat(str(options.pop(_CLOCK)))
        codes = sorted(set(re.findall(r"(?<!\{)%-?[A-Za-z]", template)))
        filled = "".join(f" | replace({code!r}, {day.strftime(code)!r})" for code in codes)
        macro = "{% macro " + _CLOCK + "(format) %}{{ format" + filled + " }}{% endmacro %}"
        # A line break straight after a block would be dropped.
        options["chat_template"] = macro + "{{ '' }}" + template
    return options


class ChatTemplate:
    def __init__(self, name: str, tokenizer: Any, options: TaskOptions) -> None:
        self._name, self._tokenizer, self._system = name, tokenizer, options.system
        given, source = options.chat_template_kwargs or {}, str(tokenizer.chat_template)
        if not isinstance(given, Mapping) or not all(str(option) in source for option in given):
            raise InputError(
                f"chat_template_kwargs maps names that {name}'s chat template reads to their "
                f"values, and {given!r:.80} doesn't. Check the spelling against the model's card."
            )
        self.kwargs = {**today(source), **given}
        if self._system and _MARK not in self._rendered(messages_for([], _MARK, "a")):
            raise InputError(
                f"{name}'s chat template leaves system prompts out. Write the instruction into "
                "template= (--template)."
            )

    def __str__(self) -> str:
        settings = [] if self._system is None else [f"the system prompt {self._system!r}"]
        settings += [f"{name} = {value!r}" for name, value in self.kwargs.items()]
        return "its chat template" + f" with {', '.join(settings)}" * bool(settings)

    def around(
        self, chat: Sequence[Message], text: str, spans: list[Span]
    ) -> tuple[str, list[Span]]:
        """The prompt whose last message is `text`, and where that text's `spans` are in it."""
        whole, marked = (self._rendered(messages_for(chat, self._system, t)) for t in (text, _MARK))
        before, found, after = marked.rpartition(_MARK)
        message = whole[len(before) : len(whole) - len(after)]
        if not found or message not in text or not whole.startswith(before):
            raise InputError(
                f"{self._name}'s chat template rewrites or repeats the message {text!r:.60}, so "
                "its words can't be found in the prompt. Pass chat=False (--no-chat), and write "
                "the prompt in template=."
            )
        first, last = len(before), len(before) + len(message)
        shift = first - text.index(message)  # Many templates trim the message.
        return whole, [(max(start + shift, first), min(end + shift, last)) for start, end in spans]

    def before_the_answer(self, chat: Sequence[Message]) -> str:
        """What stands between the prompt and an answer that is given without any reasoning.

        It is the end of the reasoning that the prompt opened, or else whatever the template writes
        there in a finished turn, such as an empty block or the name of a channel.
        """
        messages = messages_for(chat, self._system, "a")
        prompt, finished = self._rendered(messages), ""
        if end := open_reasoning(prompt)[1]:
            return f"\n{end}\n\n" if end == "</think>" else end
        with suppress(InputError):
            finished = self._rendered([*messages, {"role": "assistant", "content": _MARK}])
        start, found, _ = finished.partition(_MARK)
        return start[len(prompt) :] if found and start.startswith(prompt) else ""

    def _rendered(self, messages: list[Message]) -> str:
        from jinja2 import TemplateError

        asks = messages[-1]["role"] == "user"
        try:
            template = self._tokenizer.get_chat_template(tools=self.kwargs.get("tools"))
            options = on_day(template, self.kwargs)
            return self._tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=asks, **options
            )
        except (TemplateError, TypeError, ValueError) as error:
            roles = ", ".join(str(message["role"]) for message in messages)
            raise InputError(
                f"{self._name}'s chat template refuses messages from {roles}: {error}. Change the "
                "messages or chat_template_kwargs, or move the system prompt into template= "
                "(--template)."
            ) from error
