"""What a language model reads: a text, a record or a chat, in its template and chat template."""

from collections.abc import Hashable, Sequence
from typing import Any

from flipscope.core import InputError
from flipscope.models.tasks._chat_template import ChatTemplate
from flipscope.models.tasks._prompter import Prompter
from flipscope.models.tasks._shots import shots_in_words
from flipscope.models.tasks._task import TaskOptions
from flipscope.models.tasks._templates import chat_in
from flipscope.models.tasks._tokenizing import Prompt, TextEncoder
from flipscope.sensitivity import Framed, Span, is_chat, is_record


class PromptEncoder(Prompter, TextEncoder):
    """Chats always go through the chat template, and so do texts and records if `chat` is set."""

    def __init__(
        self, name: str, tokenizer: Any, options: TaskOptions, longest: int, causal: bool
    ) -> None:
        super().__init__(name, tokenizer, options, longest, causal)
        self.shots = options.shots
        for_a_chat = options.system is not None or bool(options.chat_template_kwargs)
        self.chat_template = None
        if options.chat and tokenizer.chat_template:
            self.chat_template = ChatTemplate(name, tokenizer, options)
        elif for_a_chat:
            raise InputError(
                f"{name} is read with no chat template, and so has no place for a system prompt "
                "or chat_template_kwargs. Write the instruction into template= (--template), as "
                "in 'Answer briefly. {}'."
            )
        self.chat = self.chat_template is not None and (for_a_chat or options.generate is not None)

    def _is_written(self, example: Any) -> bool:
        structured = isinstance(example, Framed) or is_record(example) or is_chat(example)
        return structured or super()._is_written(example)

    def prompt(self, example: Any) -> Prompt:
        bare, template, _ = self._unframed(example)
        chat = self.chat or bool(chat_in(bare, template))
        if chat:
            text, spans = self._in_a_chat(*self.in_turns(example))
        else:
            text, spans = self.in_one_text(example)
        as_it_is = self.template is None and not chat and spans == [(0, len(text))]
        return Prompt([text], () if as_it_is else spans, is_record(example), chat)

    def _in_a_chat(self, chat: Sequence[Any], text: str, spans: list[Span]) -> tuple[str, Any]:
        if self.chat_template is None:
            raise InputError(
                f"The examples are chats, but {self.name} is read with no chat template. Use an "
                "instruction-tuned model, or give texts."
            )
        return self.chat_template.around(chat, text, spans)

    def token_space(self) -> Hashable:
        space = super().token_space(), ascii(self.shots)
        return (space, self._in_a_chat([], "a", [])[0]) if self.chat else space

    @property
    def description(self) -> str:  # type: ignore[override]
        shots = f", after {shots_in_words(self.shots)}" * bool(self.shots)
        return super().description + shots + f", through {self.chat_template}" * self.chat
