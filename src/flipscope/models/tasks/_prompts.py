"""What a language model reads: a text, a record or a chat, in its template and chat template."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from flipscope.core import Bools, Indices, InputError
from flipscope.models.tasks._chat_template import ChatTemplate
from flipscope.models.tasks._records import Span
from flipscope.models.tasks._shots import as_turns, shots_in_words, with_shots
from flipscope.models.tasks._task import TaskOptions
from flipscope.models.tasks._templates import (
    after_turns,
    chat_in,
    check_template,
    in_frame,
    unframed,
    written,
)
from flipscope.models.tasks._tokenizing import TextEncoder
from flipscope.sensitivity import Encoded, Framed, IndexedData, is_chat, is_record, is_text


class Prompt(str):
    """All that the model reads of one example."""

    spans: list[Span]
    """Where the example's own texts are. They alone give way if the prompt is too long."""
    chat = False
    """Whether a chat template wrote it, start and end tokens included."""


class PromptEncoder(TextEncoder):
    """Chats always go through the chat template, and so do texts and records if `chat` is set."""

    lists_options = True
    """Whether the usual prompt for a record shows its options."""

    def __init__(
        self, name: str, tokenizer: Any, options: TaskOptions, longest: int, causal: bool
    ) -> None:
        check_template(options.template, takes_records=True)
        super().__init__(name, tokenizer, None, longest, options.max_length, causal)
        self.template, self.shots = options.template, options.shots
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

    def __call__(self, data: IndexedData, indices: Indices) -> Iterator[Encoded]:
        if not _is_written(data.example(indices[0])):
            yield from super().__call__(data, indices)
            return
        examples = [data.example(index) for index in indices]
        encoded = self._encode_texts(indices, [self.prompt(example) for example in examples])
        assert encoded.text is not None
        # A record's passage is cut to fit, as the second of a pair is, but is never perturbed.
        passage = (encoded.text.part == 1) & [[is_record(example)] for example in examples]
        yield replace(encoded, text=replace(encoded.text, template=encoded.text.template | passage))

    def prompt(self, example: Any) -> Prompt:
        example, template, shots = unframed(example, self.template, self.shots, self.lists_options)
        template = template and self._in_its_terms(template)
        chat = chat_in(example, template)
        if chat or self.chat:
            turns = after_turns(as_turns(shots, template, self.lists_options), chat)
            own = written(example, template, lists_options=self.lists_options)
            text, spans = self._in_a_chat(turns, *own)
        else:
            text, spans = with_shots(example, template, shots, self.lists_options)
        prompt = Prompt(text)
        prompt.spans, prompt.chat = spans, bool(chat) or self.chat
        return prompt

    def framed(self, example: Any) -> Framed:
        return in_frame(example, self.template, self.shots, self.lists_options)

    def _in_its_terms(self, template: str) -> str:
        """Another template, ending in the space that the choices' tokens were found after."""
        if not self._choices:
            return template
        own, other = (text[len(text.rstrip()) :] for text in (self.template or "", template))
        if own.strip(" ") != other.strip(" "):
            raise InputError(
                f"Choices are scored after the template's end, so {template!r:.80} must end in a "
                "new line if the model's own does, and not otherwise."
            )
        return template.rstrip() + own

    def _in_a_chat(self, chat: Sequence[Any], text: str, spans: list[Span]) -> tuple[str, Any]:
        if self.chat_template is None:
            raise InputError(
                f"The examples are chats, but {self.name} is read with no chat template. Use an "
                "instruction-tuned model, or give texts."
            )
        return self.chat_template.around(chat, text, spans)

    def _fill(self, text: Any) -> tuple[list[str], list[Span]]:
        if text.chat and self._choices:
            raise InputError(
                "Choices after a chat are scored as the start of the model's reply. Load the model "
                "with generate=1 (--generate 1)."
            )
        as_it_is = self.template is None and not text.chat and text.spans == [(0, len(text))]
        return [str(text)], [] if as_it_is else text.spans

    def _surplus(self, text: Any, ids: Indices, added: Bools, marker: Bools) -> Bools:
        return added if text.chat else super()._surplus(text, ids, added, marker)

    def pieces(self, text: Any) -> list[tuple[str, int | None]] | None:
        return super().pieces(self.prompt(text)) if _is_written(text) else None

    def parts_read(self, example: Any) -> list[tuple[str, Span]]:
        return super().parts_read(self.prompt(example))

    def token_space(self) -> Hashable:
        space = super().token_space(), ascii(self.shots)
        return (space, self._in_a_chat([], "a", [])[0]) if self.chat else space

    @property
    def description(self) -> str:  # type: ignore[override]
        shots = f", after {shots_in_words(self.shots)}" * bool(self.shots)
        return super().description + shots + f", through {self.chat_template}" * self.chat


def _is_written(example: Any) -> bool:
    return (
        isinstance(example, Framed | None)
        or is_text(example)
        or is_record(example)
        or is_chat(example)
    )
