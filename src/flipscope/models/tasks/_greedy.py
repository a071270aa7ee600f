"""Greedy decoding, as transformers does it."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from flipscope.core import Floats, InputError
from flipscope.models.tasks._answers import (
    answer_in,
    before_stop,
    open_reasoning,
    without_reasoning,
)
from flipscope.models.tasks._causal import padded_on_the_right
from flipscope.models.tasks._prompts import PromptEncoder
from flipscope.runtime import (
    Batch,
    Outputs,
    as_objects,
    depends_on_batch_length,
    is_pretrained,
    pretrained_in,
    quietly,
)
from flipscope.sensitivity import Capabilities, Forward, Reply

_TOKENS_WHEN_CHECKING = 3
_END_OF_PROMPT = 64
"""Tokens. They hold whatever a chat template writes of the reply."""
# What `generate` is told, whatever the model's generation config says.
_GREEDY = {
    "do_sample": False,
    "num_beams": 1,
    "num_return_sequences": 1,
    "return_dict_in_generate": False,
    "max_length": None,
    "max_time": None,
    "stop_strings": None,
}
# Settings that have no say in greedy decoding, and the values at which the others do nothing.
_WITHOUT_EFFECT = re.compile(
    r"_.*|transformers_version|(bos|eos|pad|decoder_start)_token_id|output_.*|.*cache.*|"
    r"temperature|top_[hkp]|min_p|typical_p|.*_cutoff|length_penalty|early_stopping|max_new_tokens|"
    r".*assistant.*|.*_lookbehind|num_beam_groups|diversity_penalty|.*compile.*"
)
_NEUTRAL = {"repetition_penalty": 1, "encoder_repetition_penalty": 1, "guidance_scale": 1}


class Generated(Reply):
    tokens: tuple[int, ...]
    """All that was generated, with any reasoning and the end token."""
    scores: Tensor
    """[token, 2]: the best score at each step, and the next best."""


class Greedy(Forward):
    """transformers' own `generate`, without sampling or beams."""

    def __init__(
        self, function: Any, encoder: PromptEncoder, limit: int, stops: Sequence[str]
    ) -> None:
        super().__init__(function)
        self.encoder, self.limit = encoder, limit
        side: Any = "left" if encoder.causal else "right"
        self.can = Capabilities(shows_rows=False, continues=True, padding=side)
        tokenizer, settings = encoder.tokenizer, function.generation_config
        ends = settings.eos_token_id
        self._ends = set() if ends is None else set(np.ravel(ends).tolist())
        self._settings, self.stops = settings, stops
        self._own_stops = np.ravel(settings.stop_strings or []).tolist()
        """The model's own stop strings, which stay in its text."""
        self._parses = encoder.chat_template and getattr(tokenizer, "response_template", None)
        self._by_length = depends_on_batch_length(pretrained_in(function).config)
        self.start = [settings.bos_token_id or 0]
        self.is_argmax = (
            is_pretrained(function)
            and type(function).generate is transformers.GenerationMixin.generate
            and "generate" not in vars(function)
            and all(
                name in _GREEDY
                or _WITHOUT_EFFECT.fullmatch(name)
                or value is None
                or (value == _NEUTRAL.get(name, 0) and not name.endswith("_id"))
                for name, value in settings.to_dict().items()
            )
        )
        """Whether each token is simply the best of the logits."""

    def __call__(self, function: Callable[..., Any], inputs: Batch) -> Outputs:
        assert isinstance(inputs, Mapping)
        if not self.limit:
            raise InputError(
                f"{self.encoder.name} is an encoder-decoder model, which answers by generating "
                "text. Say how many tokens an answer may have, with generate=16 (--generate 16)."
            )
        ids, real = self.prompts(inputs)
        lengths = real.sum(dim=1)
        # Logits processors count padding as text, so with those, each length is run apart.
        groups = lengths * (self._by_length or not self.is_argmax)
        replies: list[Any] = [None] * len(ids)
        for group in groups.unique():
            rows = (groups == group).nonzero()[:, 0]
            width = int(lengths[rows].max())
            some, mask = ids[rows, :width], real[rows, :width]
            if self.encoder.causal:
                order = torch.argsort(mask, dim=1, stable=True)
                some, mask = some.gather(1, order), mask.gather(1, order)
            found = self.generate(function, input_ids=some, attention_mask=mask.long())
            for row, reply in zip(rows.tolist(), found, strict=True):
                replies[row] = reply
        return as_objects(replies)

    def prompts(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The ids, padded on the right, and which are real. An empty prompt is a start token."""
        ids, real = padded_on_the_right(inputs)
        ids[~real[:, 0], 0] = self.start[0]
        real[:, 0] = True
        return ids, real

    def generate(self, function: Any, **inputs: Any) -> list[Generated]:
        best: list[Tensor] = []
        prompts: list[list[int]] = []

        def record(ids: Tensor, scores: Tensor) -> Tensor:
            # The steps can't say where the answers start: on MPS, one more is taken and undone.
            if not prompts:
                prompts.extend(ids.tolist())
            best.append(scores.topk(2).values)
            return scores

        def answers(ids: Tensor) -> Iterator[tuple[list[int], list[int]]]:
            return zip(prompts, ids[:, len(prompts[0]) :].tolist(), strict=True)

        def stopped(ids: Tensor, _scores: Tensor) -> Tensor:
            return ids.new_tensor([self.has_ended(*row) for row in answers(ids)], dtype=torch.bool)

        with quietly():  # It would remark on each sampling setting, in every batch.
            sequences = function.generate(
                **inputs,
                **_GREEDY,
                max_new_tokens=self.limit,
                logits_processor=[record],
                stopping_criteria=[stopped] if self.stops or self._own_stops else [],
            )
        replies, steps = [], torch.stack(best, dim=1).cpu()
        for (prompt, tokens), scores in zip(answers(sequences), steps, strict=True):
            ends = (n for n in range(1, len(tokens)) if self.has_ended(prompt, tokens[:n]))
            count = next(ends, len(tokens))
            replies.append(self.reply(prompt, tokens[:count], scores[:count]))
        return replies

    def has_ended(self, prompt: list[int], tokens: list[int]) -> bool:
        """Whether the generated `tokens` have reached an end token or a stop string."""
        if tokens[-1] in self._ends or not (self.stops or self._own_stops):
            return tokens[-1] in self._ends
        text = self.encoder.tokenizer.decode(tokens)
        # Reasoning may hold the user's stop strings, and only the answer is ended by them.
        answer = self._answer(prompt, tokens) if any(s in text for s in self.stops) else ""
        return before_stop(answer, self.stops) != answer or any(s in text for s in self._own_stops)

    def reply(self, prompt: list[int], tokens: list[int], scores: Tensor) -> Generated:
        if scores[:, 0].isnan().any():
            raise InputError(
                "The model gave NaN scores, so it has no answer to compare. Check the weights, use "
                "a smaller sigma, or run the model in float32."
            )
        reply = Generated(before_stop(self._answer(prompt, tokens), self.stops))
        # A token that was forced has no rival.
        reply.tokens, reply.scores = tuple(tokens), scores.nan_to_num(neginf=-1e4)
        forced_end = self._settings.forced_eos_token_id is not None and len(tokens) == self.limit
        reply.cut_short = forced_end or not self.has_ended(prompt, tokens)
        reply.margin = float((reply.scores[:, 0] - reply.scores[:, 1]).min())
        return reply

    def _answer(self, prompt: list[int], tokens: list[int]) -> str:
        """The tokens as text, without reasoning or special tokens."""
        tokenizer, special = self.encoder.tokenizer, self.encoder.vocabulary.special
        start, text = tokenizer.decode(prompt[-_END_OF_PROMPT:]), tokenizer.decode(tokens)
        answer = without_reasoning(open_reasoning(start)[0] + text)
        if self._parses:
            with suppress(ValueError, LookupError, TypeError):  # Such as half a tool call.
                answer = answer_in(tokenizer.parse_response(text, prefix=start))
        if answer == text:
            return tokenizer.decode([token for token in tokens if token not in special])
        for token in special.intersection(tokens):
            answer = answer.replace(tokenizer.decode([token]), "")
        return answer.strip()

    @contextmanager
    def briefly(self) -> Iterator[None]:
        usual, self.limit = self.limit, min(self.limit, _TOKENS_WHEN_CHECKING)
        try:
            yield
        finally:
            self.limit = usual

    def margins(self, outputs: list[Any], clean: list[Any]) -> Floats:
        """The least lead of a clean token, or minus the lead of the first token that isn't one."""

        def margin(reply: Generated, clean: Generated) -> float:
            for step, (new, old) in enumerate(zip(reply.tokens, clean.tokens, strict=False)):
                if new != old:
                    return float(reply.scores[step, 1] - reply.scores[step, 0])
            return reply.margin

        return np.array([margin(*pair) for pair in zip(outputs, clean, strict=True)])
