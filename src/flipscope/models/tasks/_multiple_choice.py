"""A language model's pick among options, by their likelihood.

The options are each example's own, or else the same answers for all. Such answers may be *fixed*:
the same tokens after every prompt, so that those which start alike share a pass.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from flipscope.core import Indices, InputError
from flipscope.models.tasks._causal import NextToken, padded_on_the_right
from flipscope.models.tasks._prompter import PromptReadout
from flipscope.models.tasks._prompts import PromptEncoder
from flipscope.models.tasks._sharing import Sharing, common_start
from flipscope.models.tasks._tokenizing import Prompt
from flipscope.models.tasks._trees import trees
from flipscope.runtime import Batch, scores_in
from flipscope.sensitivity import (
    LETTERS,
    Argmax,
    Capabilities,
    Decision,
    Encoded,
    IndexedData,
    Model,
    Span,
    lettered,
    options_of,
)

_NO_TOKEN = -100
_END_OF_PROMPT = 200
"""Characters. What follows a prompt can't change its tokens before these."""


def choosing(
    model: Model, answers: Sequence[Any], *, fixed: bool = False
) -> tuple[Model, Decision]:
    """The model, scoring those `answers` or, without any, each example's own options."""
    assert isinstance(model.encoder, PromptEncoder)
    if not fixed and not all(isinstance(answer, str) and answer.strip() for answer in answers):
        raise InputError(f"With this prompt, Choices takes words, not {list(answers)!r}.")
    encoder = _WithOptions(model.encoder, answers, fixed)
    return replace(
        model,
        encoder=encoder,
        forward=_OptionScores(model.function, encoder),
        readout=PromptReadout(encoder) if fixed else _Pick(encoder),
        class_names=encoder.names,
        trees=trees if encoder.causal else None,
    ), Argmax()


class _Pick(PromptReadout):
    description = "the likeliest option"

    def labels(self, labels: list[Any], data: IndexedData, indices: Indices) -> list[Any]:
        assert isinstance(self.encoder, _WithOptions)
        examples = [data.example(index) for index in indices]
        return labels if self.encoder.answers else lettered(labels, examples)


class _WithOptions(PromptEncoder):
    """Adds the options' tokens to the inputs, as [example, 1, option, token], unless they're fixed.

    The second axis keeps them from being taken for the prompt's positions, and cut with those.
    """

    fixed: Sequence[Sequence[int]] = ()
    """Each answer's tokens, if they are fixed."""

    def __init__(self, encoder: PromptEncoder, answers: Sequence[str], fixed: bool) -> None:
        vars(self).update(vars(encoder))
        self.answers, self.lists_options = answers, bool(answers)
        self.names = list(answers)
        """Of the scores. For examples' own options, the first data to be read decides how many."""
        if fixed:
            pairs = self.template is not None and self.template.count("{}") == 2
            self.fixed = self.prompt(("a", "a") if pairs else "a").options
            self.max_length = min(self.max_length, self.longest - max(map(len, self.fixed)) + 1)
            if not all([*answers, *self.fixed]) or len(set(self.fixed)) < len(answers):
                raise InputError(
                    f"The tokenizer can't tell the choices {self.names} apart, or finds one empty. "
                    "Reword them."
                )

    def prepare(self, data: IndexedData) -> None:
        if not self.names:
            most = max(len(self._options(data.example(index))) for index in range(len(data)))
            self.names += LETTERS[:most]

    def __call__(self, data: IndexedData, indices: Indices) -> Iterator[Encoded]:
        if self.fixed:
            yield from super().__call__(data, indices)
            return
        self.prepare(data)
        examples = [data.example(index) for index in indices]
        prompts = [self.prompt(example) for example in examples]
        options = [p.options for p in prompts] if self.causal else [*map(self._targets, examples)]
        encoded, table = self._encoded(indices, prompts), _table(options, len(self.names))
        assert isinstance(encoded.inputs, Mapping)
        yield replace(encoded, inputs={**encoded.inputs, "options": table[:, None]})

    def prompt(self, example: Any) -> Prompt:
        prompt = super().prompt(example)
        (text,) = prompt.texts
        closing = text[max((end for _, end in prompt.spans), default=len(text)) :]
        # Tokenizers join a space to the word after it, so the template's last are the option's.
        end = len(text) - len(closing) + len(closing.rstrip(" "))
        if not self.causal:
            return replace(prompt, texts=[text[:end]])
        # An option is a new word, so it needs a space unless the template has made room for it.
        space = "" if prompt.chat or closing[-1:].isspace() else " "
        options = self._options(example)
        joined = [text + space * (not option[:1].isspace()) + option for option in options]
        prompt = replace(prompt, texts=joined[:1], options=self._tokens_after(end, joined))
        if self.fixed and prompt.chat:
            raise InputError(
                "Choices after a chat are scored as the start of the model's reply. Load the model "
                "with generate=1 (--generate 1)."
            )
        if self.fixed and prompt.options != self.fixed:
            raise InputError(
                f"After the prompt {text[-30:]!r}, the tokenizer cuts the choices otherwise than "
                "after other prompts. End every template with fixed words, as in '{}\\nAnswer:'."
            )
        return prompt

    def _tokens_after(self, end: int, joined: list[str]) -> list[tuple[int, ...]]:
        """Each text's tokens, without those that all of them share before the character `end`."""
        start = max(0, end - _END_OF_PROMPT)
        found = self.tokenizer(
            [text[start:] for text in joined],
            add_special_tokens=False,
            return_offsets_mapping=True,
            verbose=False,
        )
        shared = len(functools.reduce(common_start, found["input_ids"]))
        count = sum(start + stop <= end for _, stop in found["offset_mapping"][0][:shared])
        return [tuple(ids[count:]) for ids in found["input_ids"]]

    def _targets(self, example: Any) -> list[list[int]]:
        """For a decoder. What ends an answer is left out, as it is for a causal model."""
        targets = self.tokenizer(text_target=list(self._options(example)))["input_ids"]
        return [ids[:-1] if ids[-1] == self.tokenizer.eos_token_id else ids for ids in targets]

    def _in_a_chat(self, chat: Sequence[Any], text: str, spans: list[Span]) -> tuple[str, Any]:
        prompt, spans = super()._in_a_chat(chat, text, spans)
        assert self.chat_template is not None
        return prompt + (self.chat_template.before_the_answer(chat) if self.causal else ""), spans

    def _options(self, example: Any) -> Sequence[str]:
        options = self.answers or list(options_of(example).values())
        if not options:
            raise InputError(
                f"Choices() takes each example's own options, but {example!r:.60} has none. Give "
                "records with a 'question' and 'options', or name the answers: Choices(answers)."
            )
        return options

    def token_space(self) -> Any:
        return super().token_space(), self.lists_options


class _OptionScores(NextToken):
    """Each option's log-probability after the prompt."""

    def __init__(self, function: Callable[..., Any], encoder: _WithOptions) -> None:
        super().__init__(function)
        self._encoder, self._shared_passes = encoder, _starting_alike(encoder.fixed)

    @property
    def can(self) -> Capabilities:  # type: ignore[override]
        causal, fixed = self._encoder.causal, bool(self._encoder.fixed)
        calls = len(self._passes()) if causal else 1
        return Capabilities(calls=calls, shows_rows=fixed, continues=not causal)

    def _passes(self) -> list[list[int]]:
        """The numbers of the options that each pass scores. It reads the first of them."""
        return self._shared_passes or [[number] for number in range(len(self._encoder.names))]

    def __call__(self, function: Any, inputs: Batch) -> Tensor:
        options, scores = self._options(inputs), dict[int, Tensor]()
        ids, real = padded_on_the_right(inputs)
        given, causal = {"attention_mask": real.long()}, self._encoder.causal
        if not causal:
            given["encoder_outputs"] = function.get_encoder()(input_ids=ids, **given)
        for numbers in self._passes():
            read = options[:, numbers[0]]
            read = read[:, : max(1, int((read >= 0).sum(dim=1).max()))].contiguous()
            if causal:
                logits = self._before_each(function, ids, real.sum(dim=1).clamp(min=1), read)
            else:
                logits = scores_in(function(**given, labels=read))
            chances = logits.float().log_softmax(dim=2)
            scores |= {number: _total(chances, options[:, number]) for number in numbers}
        return _without_absent(torch.stack([scores[n] for n in sorted(scores)], dim=1), options)

    def _before_each(self, function: Any, ids: Tensor, lengths: Tensor, option: Tensor) -> Tensor:
        """The logits before each of the option's tokens. No pass is needed over its last."""
        width = max(ids.shape[1], int((lengths + (option >= 0).sum(dim=1)).max()) - 1)
        columns = lengths[:, None] + torch.arange(option.shape[1], device=ids.device)
        longer = torch.cat([ids, torch.zeros_like(option)], dim=1)
        longer = longer.scatter(1, columns, option.clamp(min=0))[:, :width].contiguous()
        return self.logits(function, longer, columns.clamp(max=width) - 1)

    def room(self, inputs: Any) -> Any:
        return self._options(inputs).shape[1:]

    def shared(self, tree: Sharing, prompts: Any, inputs: Any, expected: Any) -> tuple[Any, int]:
        options = self._options(inputs)
        tokens = [
            [[token for token in ids if token >= 0] for ids in own] for own in options.tolist()
        ]
        return _without_absent(tree.likelihoods(prompts, tokens), options), 0

    def _options(self, inputs: Any) -> Tensor:
        """[example, option, token]."""
        if not (fixed := self._encoder.fixed):
            return inputs["options"][:, 0]
        ids = inputs["input_ids"]
        return _table([fixed], len(fixed)).to(ids.device).expand(len(ids), -1, -1)


def _starting_alike(options: Sequence[Sequence[int]]) -> list[list[int]]:
    """The fewest groups in which each option, but for its last token, is a start of the first.

    >>> _starting_alike([(1,), (2, 3), (2, 4, 5), (6, 7)])
    [[2, 1, 0], [3]]
    """
    groups: dict[Sequence[int], list[int]] = {}
    for number in sorted(range(len(options)), key=lambda number: -len(options[number])):
        stem = options[number][:-1]
        first = next((other for other in groups if other[: len(stem)] == stem), stem)
        groups.setdefault(first, []).append(number)
    return list(groups.values())


def _table(options: Sequence[Sequence[Sequence[int]]], count: int) -> Tensor:
    """[example, option, token], with room for `count` options."""
    longest = max(1, *(len(ids) for own in options for ids in own))
    table = torch.full((len(options), count, longest), _NO_TOKEN)
    for row, own in zip(table, options, strict=True):
        for line, ids in zip(row, own, strict=False):
            line[: len(ids)] = torch.tensor(ids)
    return table


def _total(chances: Tensor, tokens: Tensor) -> Tensor:
    """The sum of those tokens' log-probabilities, from [example, token, vocabulary]."""
    tokens = tokens[:, : chances.shape[1], None].to(chances.device)
    return chances.gather(2, tokens.clamp(min=0)).where(tokens >= 0, 0).sum(dim=(1, 2))


def _without_absent(scores: Tensor, options: Tensor) -> Tensor:
    """An example with fewer options gets scores that neither win nor are the nearest rival."""
    scores, absent = scores.to(options.device), options[:, :, 0] < 0
    lowest = scores.masked_fill(absent, 0).amin(dim=1, keepdim=True)
    return torch.where(absent, lowest.detach() - 1, scores)
