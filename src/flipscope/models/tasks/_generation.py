"""A causal or encoder-decoder model that answers with greedy text."""

from dataclasses import replace
from typing import Any

from flipscope.core import InputError, whole_number
from flipscope.models.tasks._answers import before_stop, stop_strings
from flipscope.models.tasks._multiple_choice import choosing
from flipscope.models.tasks._prompter import ReplyReadout
from flipscope.models.tasks._prompts import PromptEncoder
from flipscope.models.tasks._shots import usual_stops
from flipscope.models.tasks._task import TaskOptions
from flipscope.models.tasks._teacher_forcing import TeacherForced, encoder_decoder
from flipscope.models.tasks._text import TextForward, text_model
from flipscope.models.tasks._trees import trees
from flipscope.runtime import Outputs, pretrained_in
from flipscope.sensitivity import Choices, Decision, Encoded, Framed, Model, Same


def generation(bare: Model, tokenizer: Any, options: TaskOptions) -> Model:
    pretrained = pretrained_in(bare.function)
    if pretrained is None or not pretrained.can_generate():
        raise InputError(
            f"generate= needs a transformers model, and {bare.name} has no `generate` method. "
            "Leave it out, or measure a function from a list of texts to a list of answers."
        )
    # An encoder-decoder model needs no limit to score options.
    limit = 0 if options.generate is None else whole_number("generate", options.generate)
    causal = not pretrained.config.is_encoder_decoder
    model = text_model(bare, tokenizer, options, causal=causal, prompted=True)
    encoder = model.encoder
    assert isinstance(encoder, PromptEncoder)
    positions = encoder.longest if causal else getattr(model.config, "max_position_embeddings", 0)
    if positions and limit >= positions:
        raise InputError(
            f"generate={limit:,} leaves no room in the {positions:,} tokens that {bare.name} "
            "takes. Ask for fewer."
        )
    if causal:
        encoder.max_length = min(encoder.max_length, positions - limit)
    stops = stop_strings(options.stop or ())
    if by_template := options.stop is None and causal and not encoder.chat:
        stops = usual_stops(options.template, options.shots)
    caveat, one_pass = model.embedding_caveat, TextForward(bare.function)
    greedy = TeacherForced(bare.function, encoder, limit, stops)
    return replace(
        model,
        forward=greedy,
        trees=(trees if causal else encoder_decoder) if greedy.is_argmax else None,
        readout=_Text(encoder, limit, stops, by_template),
        class_names=None,
        embedding_caveat=lambda model, inputs: (
            caveat(replace(model, forward=one_pass), inputs) if causal and caveat else None
        ),
    )


class _Text(ReplyReadout):
    def __init__(
        self, encoder: PromptEncoder, limit: int, stops: tuple[str, ...], by_template: bool
    ) -> None:
        super().__init__(encoder)
        self._stops_by_template = by_template
        self.description = f"greedy text of at most {limit:,} token{'s' * (limit > 1)}"
        self.description += f", up to {' or '.join(map(repr, stops))}" * bool(stops)

    def __call__(self, outputs: Outputs, encoded: Encoded) -> Outputs:
        """A reply in another template ends where that template's next example would begin."""
        outputs = super().__call__(outputs, encoded)
        for row, example in enumerate((self._stops_by_template and encoded.examples) or ()):
            if isinstance(example, Framed) and example.template != self.encoder.template:
                reply: Any = outputs[row]
                stops = usual_stops(self.encoder.template and example.template, example.shots)
                if (text := before_stop(reply, stops)) != reply:
                    outputs[row] = type(reply)(text)
                    vars(outputs[row]).update(vars(reply), cut_short=False)
        return outputs

    def deciding(self, model: Model, decision: Decision | None) -> tuple[Model, Any]:
        if isinstance(decision, Choices):
            return choosing(model, decision.answers)
        return model, decision or Same()
