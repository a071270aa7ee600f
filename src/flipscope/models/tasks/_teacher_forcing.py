"""Greedy decoding that is given the tokens to expect, and decodes only where they are wrong.

A pass over a prompt and the expected tokens scores all of them at once. Up to the first that it
doesn't pick, and including what it picks there, its choices are those of greedy decoding. So a
wrong expectation costs time, but never changes the text.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutput

from flipscope.models.tasks._greedy import Generated, Greedy
from flipscope.models.tasks._sharing import Altered, Branching, Sharing, Token
from flipscope.models.tasks._tokenizing import UNLIMITED
from flipscope.runtime import Batch, Outputs, as_objects, scores_in
from flipscope.sensitivity import Model, Tree

_FIRST_STRETCH = 6
"""Expected tokens in the first pass. Each later one takes twice as many, which bounds the waste."""
_TOKENS_IN_A_PASS = {"cpu": 1024}
_TOKENS_ON_AN_ACCELERATOR = 4096


@dataclass(eq=False)
class _Answer:
    greedy: Greedy
    prompt: list[Token]
    ids: list[int]
    """Of the prompt."""
    expected: Sequence[int]
    tokens: list[int] = field(default_factory=list)
    scores: list[list[float]] = field(default_factory=list)
    finished: bool = False
    departed: bool = False
    """Whether it has left the expected tokens with more to decode."""

    def follow(self, steps: list[list[float]]) -> None:
        """Keep the picks of those rows of `_best`, up to the first that wasn't expected."""
        for *scores, token in steps:
            done = len(self.tokens)
            self.tokens.append(int(token))
            self.scores.append(scores)
            self.finished = done + 1 == self.greedy.limit
            self.finished |= self.greedy.has_ended(self.ids, self.tokens)
            if self.finished or token not in self.expected[done : done + 1]:
                self.departed |= bool(self.expected) and not self.finished
                self.expected = ()
                return

    def reply(self) -> Generated | None:
        scores = torch.tensor(self.scores)
        return self.greedy.reply(self.ids, self.tokens, scores) if self.finished else None


class TeacherForced(Greedy, Branching):
    def room(self, inputs: Any) -> tuple[int, int]:
        return 2, self.limit  # The expected tokens, and those that are picked in their place.

    def shared(self, tree: Sharing, prompts: Any, inputs: Any, expected: Any) -> tuple[Any, int]:
        answers = [
            _Answer(self, prompt, [t.token if isinstance(t, Altered) else t for t in prompt], own)
            for prompt, own in zip(prompts, expected, strict=True)
        ]
        if tree.resumes:
            stretch = _FIRST_STRETCH
            while waiting := [answer for answer in answers if not answer.finished]:
                self._advance(tree, waiting, stretch)
                stretch *= 2
        elif tree.module is not None:
            raise ValueError("`generate` can't go on from a changed embedding")
        elif waiting := [answer for answer in answers if answer.expected]:
            self._advance(tree, waiting, self.limit)
        replies = as_objects([answer.reply() for answer in answers])
        if left := [row for row, answer in enumerate(answers) if not answer.finished]:
            replies[left] = self(tree.function, {name: x[left] for name, x in inputs.items()})
        return replies, sum(answer.departed for answer in answers)

    def _advance(self, tree: Sharing, answers: list[_Answer], stretch: int) -> None:
        """Run each answer on by up to `stretch` expected tokens, and keep what is picked."""
        # No pass is needed over the last token, since nothing follows it.
        guesses = [a.expected[: self.limit][:-1][len(a.tokens) :][:stretch] for a in answers]
        sequences = [[*a.prompt, *a.tokens, *own] for a, own in zip(answers, guesses, strict=True)]
        counts = [len(guess) + 1 for guess in guesses]
        steps = iter(tree.after(sequences, counts, lambda logits, _: _best(logits)).tolist())
        for answer, count in zip(answers, counts, strict=True):
            answer.follow(list(itertools.islice(steps, count)))


def _best(logits: Tensor) -> Tensor:
    """The two best scores, and then the best token. A tie goes to the first, as in `generate`."""
    top = logits.topk(2)
    scores, tokens = top.values.float(), top.indices[..., 0]
    tied = scores[..., 0] == scores[..., 1]
    tokens[tied] = logits[tied].argmax(dim=-1)
    return torch.cat([scores, tokens[..., None]], dim=-1)


def encoder_decoder(model: Model) -> Callable[[Any, Any], Tree]:
    """Its prompts can share nothing, so each tree is one prompt and its answer."""
    return lambda function, _module: _EncoderDecoder(model.forward, function)


@dataclass(frozen=True)
class _EncoderDecoder:
    greedy: Any
    function: Any

    def longest_prompt(self, inputs: Batch) -> int:
        return UNLIMITED

    def __call__(
        self, inputs: Batch, expected: Sequence[Sequence[int]], altered: Mapping[Any, Tensor]
    ) -> tuple[Outputs, int]:
        """One pass of the decoder checks every row. Those that fail reuse the encoder's output."""
        ids, real = self.greedy.prompts(inputs)
        mask, settings = real.long(), self.function.generation_config
        read = self.function.get_encoder()(input_ids=ids, attention_mask=mask).last_hidden_state

        def encoded(rows: Any) -> dict[str, Any]:
            return {"encoder_outputs": BaseModelOutput(read[rows]), "attention_mask": mask[rows]}

        start = settings.decoder_start_token_id
        start = settings.bos_token_id if start is None else start
        answers = [_Answer(self.greedy, [], [], own[: self.greedy.limit]) for own in expected]
        width = max(1, *(len(answer.expected) for answer in answers))
        given = ids.new_tensor([[start, *a.expected, *[start] * width][:width] for a in answers])
        step = max(1, _TOKENS_IN_A_PASS.get(ids.device.type, _TOKENS_ON_AN_ACCELERATOR) // width)
        for at in range(0, len(ids), step):
            rows = slice(at, at + step)
            output = self.function(**encoded(rows), decoder_input_ids=given[rows], use_cache=False)
            for answer, steps in zip(answers[rows], _best(scores_in(output)).tolist(), strict=True):
                answer.follow(steps)
        replies = as_objects([answer.reply() for answer in answers])
        if left := [row for row, answer in enumerate(answers) if not answer.finished]:
            replies[left] = as_objects(self.greedy.generate(self.function, **encoded(left)))
        return replies, len(left)
