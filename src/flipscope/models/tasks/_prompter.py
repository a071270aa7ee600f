"""What a local language model and a server share: how an example is asked, and the answer read."""

import re
from typing import Any

from flipscope.core import Indices, InputError
from flipscope.data import OPTIONS, TEMPLATE_FIELD
from flipscope.models.tasks._templates import Message, chat_in, fields_of, template_for, written
from flipscope.runtime import Outputs
from flipscope.sensitivity import (
    LETTERS,
    Encoded,
    Encoder,
    Framed,
    IndexedData,
    Readout,
    Shots,
    Span,
    is_record,
    lettered,
    options_of,
)


class _Written(Framed):
    def message(self) -> str:
        return written(self.example, self.template)[0]


class Prompter(Encoder):
    """Writes each example into a template, after the shots."""

    template: str | None
    shots: Shots
    lists_options = True
    """Whether the usual prompt for a record shows its options."""

    def framed(self, example: Any) -> Framed:
        template = template_for(example, self.template, self.lists_options)
        return _Written(example, template, self.shots)

    def in_turns(self, example: Any) -> tuple[list[Message], str, list[Span]]:
        """A chat with the shots as earlier turns, and what `written` gives for its last message."""
        example, template, shots = self._unframed(example)
        chat = chat_in(example, template) or [{"role": "user"}]
        opening = [message for message in chat[:1] if message["role"] == "system"]
        turns = [
            {"role": role, "content": content}
            for shot in self._worked(shots, template)
            for role, content in zip(("user", "assistant"), shot, strict=True)
        ]
        return [*opening, *turns, *chat[len(opening) :]], *self._written(example, template)

    def in_one_text(self, example: Any) -> tuple[str, list[Span]]:
        """`written`, after the shots. The template's opening paragraphs come once, before them."""
        example, template, shots = self._unframed(example)
        text, spans = self._written(example, template)
        before = re.split(rf"\{{\}}|{TEMPLATE_FIELD}", template or "")[0]
        opening = len("".join(before.rpartition("\n\n")[:2]))
        worked = "".join(
            f"{asked[opening:]}{' ' * (not asked[-1:].isspace())}{answer}\n\n"
            for asked, answer in self._worked(shots, template)
        )
        moved = [(start + len(worked), end + len(worked)) for start, end in spans]
        return text[:opening] + worked + text[opening:], moved

    def _unframed(self, example: Any) -> tuple[Any, str | None, Shots]:
        """The example, and the template and shots to write it with: its own if it has them.

        If no template was given and none is changed, each shot keeps the usual one for its fields.
        """
        if not isinstance(example, Framed):
            return example, self.template, self.shots
        changed = example.template != self.framed(example.example).template
        return example.example, example.template if changed else self.template, example.shots

    def _written(self, example: Any, template: str | None) -> tuple[str, list[Span]]:
        return written(example, template_for(example, template, self.lists_options))

    def _worked(self, shots: Shots, template: str | None) -> list[tuple[str, str]]:
        """An answer that names an option becomes its letter, or its text if that is scored."""
        found, letters = [], lettered([answer for _, answer in shots], [each for each, _ in shots])
        for (example, answer), letter in zip(shots, letters, strict=True):
            options = dict(zip(LETTERS, options_of(example).values(), strict=False))
            if options and letter in options:
                by_letter = self.lists_options and answer != options[letter]
                answer = letter if by_letter else options[letter]
            found.append((self._written(example, template)[0], str(answer)))
        return found


class PromptReadout(Readout):
    """Refuses an edit that the prompt wouldn't show, which would measure as 0."""

    def __init__(self, encoder: Prompter) -> None:
        self.encoder = encoder

    def __call__(self, outputs: Outputs, encoded: Encoded) -> Outputs:
        template = self.encoder.template
        for change in encoded.changes or ():
            if not is_record(change.clean) or not change.path:
                continue
            # Only a chat's template names no fields.
            shown = fields_of(template_for(change.clean, template)) or ["messages"]
            if change.path[0] not in shown:
                raise InputError(
                    f"The edits are in the field {change.path[0]!r}, but the prompt holds only "
                    f"{', '.join(shown)}. Edit one of those (--field), or add {{{change.path[0]}}} "
                    "to a template."
                )
        return outputs


class ReplyReadout(PromptReadout):
    """For a model that answers with text."""

    def labels(self, labels: list[Any], data: IndexedData, indices: Indices) -> list[Any]:
        """As it would write them: as letters, where the prompt lists the options."""
        template = self.encoder.template
        if template is not None and not set(OPTIONS) & set(fields_of(template)):
            return labels
        return lettered(labels, [data.example(index) for index in indices])
