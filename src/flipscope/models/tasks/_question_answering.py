"""Extractive question answering: the answer's text, allowing for the edit.

The span is chosen as by the question-answering pipeline of transformers 4.57, with its defaults.
"""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import torch
from scipy import special

from flipscope.core import InputError
from flipscope.models.tasks._answers import needs_scores
from flipscope.models.tasks._batches import batches_by_length
from flipscope.models.tasks._task import TaskOptions
from flipscope.models.tasks._text import text_model
from flipscope.models.tasks._tokenizing import numbers
from flipscope.runtime import Outputs, as_objects, find_module
from flipscope.sensitivity import (
    Capabilities,
    Change,
    Encoded,
    Forward,
    Model,
    RawText,
    Readout,
    Reply,
    Same,
    is_text,
)

_WINDOW = 384
_OVERLAP = 128
_LONGEST_ANSWER = 15
_SPANS_A_WINDOW = 12


def question_answerer(bare: Model, tokenizer: Any, options: TaskOptions) -> Model:
    if options.template is not None:
        raise InputError(
            f"{bare.name} reads a question and a passage as they are. Leave out the template."
        )
    longest = text_model(bare, tokenizer, options).max_length or _WINDOW
    window = longest if options.max_length else min(longest, _WINDOW)
    encoder = _Questions(tokenizer, window)
    forward = _BestSpans(bare.function, encoder)
    return replace(bare, encoder=encoder, forward=forward, readout=_WithEdits(), class_names=None)


def _question_and_passage(example: Any) -> tuple[str, str]:
    pair = example
    if isinstance(example, Mapping):
        pair = example.get("question"), example.get("context")
    if isinstance(pair, str) or not is_text(pair):
        raise InputError(
            f"A question-answering model needs a question and a passage, but an example is "
            f"{example!r:.60}. Give (question, context) pairs, or records with those two fields; "
            "for a file, --column question --column context."
        )
    return str(pair[0]), str(pair[1])


class _Questions(RawText):
    max_length: int
    edited_part = "first"
    takes_records = True

    def __init__(self, tokenizer: Any, window: int) -> None:
        self.tokenizer, self.max_length = tokenizer, window
        self.overlap = min(_OVERLAP, window // 2)
        self.description = (
            f"the model's tokenizer, in windows of {window} tokens that overlap by {self.overlap}"
        )

    def windows(self, question: str, passage: str) -> Iterator[dict[str, Any]]:
        """The question beside each stretch of the passage. `word` is -1 outside the passage."""
        side = int(self.tokenizer.padding_side == "right")  # XLNet reads the passage first.
        texts = (question, passage) if side else (passage, question)
        # In lists, or an empty second text would be taken for none.
        encoding = self.tokenizer(
            [texts[0]], [texts[1]], return_offsets_mapping=True, verbose=False
        )
        whole = {name: np.array(values[0], dtype=np.int64) for name, values in encoding.items()}
        inside = numbers(encoding.sequence_ids(0)) == side
        whole["word"] = np.where(inside, numbers(encoding.word_ids(0)), -1)
        columns, room = np.flatnonzero(inside), self.max_length - int((~inside).sum())
        if len(columns) <= room:
            yield whole
            return
        if room <= self.overlap:
            raise InputError(
                f"The question {question!r:.60} leaves too little of a window of {self.max_length} "
                "tokens for its passage. Check that the question comes first, shorten it, or "
                "raise max_length (--max-length)."
            )
        others = np.flatnonzero(~inside)
        for start in range(0, len(columns) - self.overlap, room - self.overlap):
            kept = np.union1d(others, columns[start : start + room])
            yield {name: values[kept] for name, values in whole.items()}


@dataclass(frozen=True)
class Answer:
    """A stretch of the passage. It prints as its text."""

    text: str
    start: int = field(compare=False)
    end: int = field(compare=False)
    edited: bool = field(default=False, compare=False)
    """Whether its passage holds an edit already."""

    def __str__(self) -> str:
        return self.text


class _Candidates(Reply):
    """The text of the likeliest answer to a question, with it and its rivals in order."""

    answers: list[Answer]
    chances: list[float]
    swapped: bool
    """Whether it is the passage that reads like a question."""
    change: Change | None = None
    """The edit, if it was made in the passage."""

    def after(self, change: Change) -> "_Candidates":
        edited = copy.copy(self)
        changed = (
            _question_and_passage(change.edited())[1] != _question_and_passage(change.clean)[1]
        )
        edited.change = change if changed else None
        return edited


class _BestSpans(Forward):
    can = Capabilities(most_rows=64, shows_rows=False)

    def __init__(self, function: Callable[..., Any], encoder: _Questions) -> None:
        super().__init__(function)
        self._encoder = encoder

    def __call__(self, function: Callable[..., Any], inputs: Any) -> Outputs:
        pairs = [_question_and_passage(example) for example in inputs]
        windows = [list(self._encoder.windows(*pair)) for pair in pairs]
        rows = [window for some in windows for window in some]
        for places, batch in batches_by_length(rows, find_module(function)):
            output = function(**batch)
            if isinstance(output, Mapping):
                output = output["start_logits"], output["end_logits"]
            both = torch.stack(output[:2], dim=2).detach().float().cpu()
            if not both.isfinite().all():
                raise InputError(
                    "The model gave NaN or infinite scores, so it has no answer to compare. Check "
                    "the weights, or run the model in float32."
                )
            for place, logits in zip(places, both, strict=True):
                rows[place]["logits"] = logits
        return as_objects([self._merged(*p, w) for p, w in zip(pairs, windows, strict=True)])

    def _merged(self, question: str, passage: str, windows: list[dict[str, Any]]) -> _Candidates:
        """Spans that read alike but for case add their probabilities."""
        answers: dict[str, Answer] = {}
        chances: dict[str, float] = {}
        for window in windows:
            for start, end, chance in _spans(window, self._encoder.tokenizer.cls_token_id):
                key = passage[start:end].lower()
                answers.setdefault(key, Answer(passage[start:end], start, end))
                chances[key] = chances.get(key, 0.0) + chance
        order = sorted(chances, key=lambda key: -chances[key])
        ranked = [answers[key] for key in order] or [Answer("", 0, 0)]
        found = _Candidates(ranked[0].text)
        found.answers, found.chances = ranked, [chances[key] for key in order] or [1.0]
        found.scores = torch.cat([window["logits"] for window in windows])
        found.swapped = passage.rstrip().endswith("?") and "?" not in question
        return found


def _spans(window: dict[str, Any], cls: int | None) -> Iterator[tuple[int, int, float]]:
    """The likeliest spans, widened to whole words, with P(start) P(end)."""
    word, offsets = window["word"], window["offset_mapping"]
    columns = np.flatnonzero(word >= 0)
    if not len(columns):
        return
    # The first token stands for "no answer". It takes its share, and is never chosen.
    possible = (word >= 0) | (window["input_ids"] == cls)
    logits = np.where(possible[:, None], window["logits"].double().numpy(), -np.inf)
    first, last = special.softmax(logits, axis=0)[columns].T
    starts, extra = np.divmod(np.arange(len(columns) * _LONGEST_ANSWER), _LONGEST_ANSWER)
    fits = starts + extra < len(columns)
    starts, ends = starts[fits], (starts + extra)[fits]
    chances = first[starts] * last[ends]
    for at in np.argsort(-chances, kind="stable")[:_SPANS_A_WINDOW]:
        opening, closing = (offsets[word == word[columns[side[at]]]] for side in (starts, ends))
        yield int(opening[0, 0]), int(closing[-1, 1]), float(chances[at])


class _WithEdits(Readout):
    classifies = False
    uses_changes = True
    description = "a stretch of the passage, allowing for the edit"
    edits_only = "its answer is a stretch of the passage's text"

    def __call__(self, outputs: Outputs, encoded: Encoded) -> Outputs:
        if encoded.changes is None:
            return outputs
        pairs = zip(outputs, encoded.changes, strict=True)
        return as_objects([output.after(change) for output, change in pairs])

    def deciding(self, model: Model, decision: Any) -> tuple[Model, Any]:
        if needs_scores(decision):
            raise InputError(
                f"{model.name} answers with a stretch of the passage, which "
                f"{type(decision).__name__} can't judge. Leave it out, or pass Same(pattern)."
            )
        return model, AnswerText(decision or Same())


class AnswerText:
    """The answer changes when its text is neither the clean one's, nor that with the edit in it.

    The margin is the log of the odds of the likeliest such text against the likeliest other.
    """

    stored_as: ClassVar[str] = "answer-text"
    compares: ClassVar[bool] = True

    def __init__(self, same: Any) -> None:
        self._same = same
        self._asked = self._swapped = 0

    def warnings(self) -> Iterator[str]:
        if 2 * self._swapped > self._asked:
            yield (
                "The passages end in a question mark and the questions have none, so they may be "
                "swapped. Give the question first: --column question --column context."
            )

    def answer(self, outputs: Sequence[_Candidates]) -> list[Answer]:
        self._asked += len(outputs)
        self._swapped += sum(output.swapped for output in outputs)
        return [replace(output.answers[0], edited=output.change is not None) for output in outputs]

    def changed(self, outputs: Sequence[_Candidates], answer: Sequence[Answer]) -> list[bool]:
        return [not self._unchanged(new, old)[0] for new, old in zip(outputs, answer, strict=True)]

    def margin(self, outputs: Sequence[_Candidates], answer: Sequence[Answer]) -> list[float]:
        found = []
        for new, old in zip(outputs, answer, strict=True):
            alike, logs = self._unchanged(new, old), np.log(np.maximum(new.chances, 1e-300))
            floor = logs[-1] - math.log(2)  # For a text that isn't among the candidates.
            found.append(
                logs.max(where=alike, initial=floor) - logs.max(where=~alike, initial=floor)
            )
        return found

    def _unchanged(self, new: _Candidates, old: Answer) -> np.ndarray:
        """Which candidates count as the clean answer."""
        texts = [old.text]
        if new.change is not None and not old.edited:
            texts += _after_the_edit(old, new.change)
        allowed = self._same.answer(texts)
        given = self._same.answer([answer.text for answer in new.answers])
        return np.array([text in allowed for text in given])


def _after_the_edit(answer: Answer, change: Change) -> list[str]:
    """What became of the answer's stretch of the passage.

    If an end of it lay inside the edited word, as "John" does in "John's", it may now lie anywhere
    in the replacement.
    """
    starts, ends, passage = {answer.start}, {answer.end}, ""
    for splice, (start, end), text in change.steps():
        if splice.path[0] in (1, "context"):
            grown, passage = len(splice.replacement) - (end - start), text
            inside = range(start, end + grown + 1)
            starts, ends = (
                {
                    place
                    for at in side
                    for place in ([at] if at <= start else [at + grown] if at >= end else inside)
                }
                for side in (starts, ends)
            )
    texts = (passage[a:b] for a in sorted(starts) for b in sorted(ends))
    return [text for text in texts if text.strip()]
