"""A causal language model: its next token, or its choice among answers."""

from dataclasses import replace
from typing import Any

from flipscope.core import InputError
from flipscope.models.tasks._causal import NextToken
from flipscope.models.tasks._multiple_choice import choosing
from flipscope.models.tasks._prompter import PromptReadout
from flipscope.models.tasks._prompts import PromptEncoder
from flipscope.models.tasks._task import TaskOptions
from flipscope.models.tasks._templates import fields_of
from flipscope.models.tasks._text import TextForward, text_model
from flipscope.models.tasks._trees import trees
from flipscope.sensitivity import Argmax, Choices, Decision, Each, Model


def next_token(bare: Model, tokenizer: Any, options: TaskOptions) -> Model:
    if options.stop is not None:
        raise InputError("stop= (--stop) ends generated text. Give generate= (--generate) too.")
    model = text_model(bare, tokenizer, options, causal=True, prompted=True)
    assert isinstance(model.encoder, PromptEncoder)
    forward, readout = NextToken(bare.function), _TokenReadout(model.encoder)
    return replace(model, forward=forward, readout=readout, trees=trees)


class _TokenReadout(PromptReadout):
    classifies = False
    description = "next token"
    encoder: PromptEncoder

    def answer_name(self, answer: int) -> str:
        return repr(self.encoder.tokenizer.decode([answer]))

    def at_each_position(self, model: Model, each: Each) -> tuple[Model, Any]:
        whole = replace(model, forward=TextForward(model.function), trees=None)
        return super().at_each_position(whole, replace(each, over=each.over or "later"))

    def deciding(self, model: Model, decision: Decision | None) -> tuple[Model, Decision | None]:
        if decision is None and self.encoder.chat_template is not None:
            raise InputError(
                f"{model.name} is a chat model, and its next token is no answer: different ones "
                "often begin alike. Load it with generate=16 (--generate 16) to compare whole "
                "answers, or give it Choices (--choice, --options). To compare the next token of "
                "plain text all the same, load it with chat=False (--no-chat)."
            )
        choices = decision.answers if isinstance(decision, Choices) else None
        if choices is None or not all(isinstance(answer, str) for answer in choices):
            return replace(model, class_names=None), decision or Argmax()
        ends_alike = not self.encoder.chat and not fields_of(self.encoder.template)
        return choosing(model, choices, fixed=bool(choices) and ends_alike)
