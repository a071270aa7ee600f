"""The clean answers, and whether other scores have left them."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flipscope.core import Bools, Floats, Indices, InputError
from flipscope.runtime import Outputs, as_objects, exact_tensor
from flipscope.sensitivity.engine._scorer import Scorer, merged
from flipscope.sensitivity.experiment import Block, Draws, Forward
from flipscope.sensitivity.spec import (
    Decision,
    Same,
    Threshold,
    could_be_classes,
    default_decision,
    is_whole,
    margins,
)


def _as_scores(outputs: Outputs) -> Outputs:
    """Lists of whole numbers are answers, such as rankings, except where scores are expected."""
    if isinstance(outputs, Tensor):
        return outputs
    rows = outputs.tolist()
    numeric = all(
        isinstance(row, list | tuple) and row and all(isinstance(n, int | float) for n in row)
        for row in rows
    )
    return exact_tensor(rows) if numeric and len(set(map(len, rows))) == 1 else outputs


class CleanAnswers:
    """Holds one answer and one margin for each example seen, and no scores."""

    def __init__(self, decision: Decision | None, examples: int, forward: Forward) -> None:
        methods = ("answer", "changed")
        if decision is not None and (
            isinstance(decision, type) or not all(hasattr(decision, m) for m in methods)
        ):
            raise InputError(
                f"{decision!r} isn't a decision. Give an instance, such as Argmax(), "
                "or an object with `answer` and `changed`."
            )
        getattr(decision, "renew", lambda: None)()
        self.stated, self._forward = decision, forward
        self.tally: Counter[str] = Counter()
        """Of answers that aren't scores: how many there were, and how many had each problem."""
        self._failed = np.zeros(examples, dtype=bool)
        self._compares = getattr(decision, "compares", False)
        self.known = np.zeros(examples, dtype=bool)
        self.margin = np.full(examples, np.nan)
        self.outputs = 0
        self._bits_so_far = False
        self.decision: Any
        self.answers: Outputs
        self.dtype: torch.dtype | None = None
        self.on_flips: Callable[[Draws, Outputs, Floats], None] | None = None
        """Told of the draws that `decide` finds flipped, with their outputs and margins."""
        self._replies: dict[int, str] = {}

    def settle(self, scores: Outputs, *, signs: bool = False) -> None:
        """Fix the decision from some clean outputs. With `signs`, -1, 0 and 1 are no classes."""
        needs_scores = getattr(self.stated, "classifies", False) or hasattr(self.stated, "within")
        scores = _as_scores(scores) if needs_scores else scores
        if self._compares or not isinstance(scores, Tensor) or self._are_labels(scores):
            self.decision, self._compares = self.stated or Same(), True
            if needs_scores:
                raise InputError(
                    f"{type(self.decision).__name__} needs scores, but the model answers "
                    f"{scores[0]!r:.60}. Leave out decision=, or pass Same()."
                )
            self.answers, self.outputs = np.full(len(self.known), None), 1
            return
        self.dtype = scores.dtype
        scores_as_given, scores = scores, self.checked(scores)
        getattr(self.stated, "check", lambda _: None)(scores_as_given)
        self.decision = self.stated or (Threshold() if signs else default_decision(scores))
        # A first batch of 0s and 1s may be followed by other classes.
        self._bits_so_far = (
            self.stated is None
            and scores[0].numel() == 1
            and is_whole(scores)
            and bool(scores.min() >= 0)
        )
        answer = self.decision.answer(scores)
        if not isinstance(answer, Tensor) or answer.shape[:1] != scores.shape[:1]:
            raise InputError(
                "The decision's `answer` must return a tensor with one row an example."
            )
        self.answers = answer.new_zeros((len(self.known), *answer.shape[1:]))
        self.outputs = scores[0].numel()

    def _are_labels(self, scores: Tensor) -> bool:
        if self.stated is not None or scores.is_floating_point() or scores[0].numel() > 1:
            return False
        if not self._forward.shows_rows:
            return True
        # From a function of arrays, 0 and 1 remain a threshold's two sides, and so do signed sums.
        return self._forward.gives_labels and could_be_classes(scores)

    @property
    def has_margins(self) -> bool:
        return not self._compares and hasattr(self.decision, "margin")

    @property
    def classifies(self) -> bool:
        return getattr(self.decision, "classifies", False)

    def gives_one_class(self) -> bool:
        """Whether enough examples have been seen to call the model constant, and it is."""
        answers = self.answers[self.known]
        if self._compares:
            return len(answers) >= 5 and all(answer == answers[0] for answer in answers)
        return self.classifies and len(answers) >= 5 and bool((answers == answers[0]).all())

    def checked(self, scores: Outputs, examples: Indices | None = None) -> Outputs:
        """The scores as floats of at least 32 bits, if all are finite. Other answers as a list."""
        if self._compares:
            return scores.tolist()
        if not isinstance(scores := _as_scores(scores), Tensor):
            if self.outputs:
                raise InputError(
                    f"The model gave scores at first, and now {scores.tolist()!r:.80}. Make it "
                    "return the same kind of answer for every input."
                )
            return scores.tolist()
        # A sum is quicker to test than every score, though it may overflow by itself.
        if not math.isfinite(scores.detach().sum()) and not scores.isfinite().all():
            finite = scores.isfinite().reshape(len(scores), -1).all(dim=1)
            which = (
                "" if examples is None else f" for example {examples[int(finite.int().argmin())]}"
            )
            raise InputError(
                f"The model gave NaN or infinite scores{which}, so it has no answer to compare. "
                "Check the data and the weights, use a smaller sigma, or run the model in float32."
            )
        if self._bits_so_far and is_whole(scores) and scores.min() >= 0:
            default_decision(scores.float())
        if scores.dtype not in (torch.int32, torch.int64):
            return scores if scores.dtype == torch.float64 else scores.float()
        if scores.abs().max() > 2**53:
            raise InputError(
                "The model gives whole numbers past 2⁵³, which can't be told apart as scores. "
                "Wrap it to return smaller ones, such as their places in a list."
            )
        # float32 would merge whole numbers past 2²⁴, and MPS has no float64.
        return (scores.cpu() if scores.is_mps else scores).double()

    def remember(self, examples: Indices, scores: Outputs, *, counted: bool = True) -> None:
        """Take these as the clean outputs. `counted` says whether to tally them."""
        if self._compares:
            outputs = self.checked(scores)
            self.answers[examples] = as_objects(self.decision.answer(outputs))
            if counted:
                self._failed[examples], self.margin[examples] = self._count(outputs, "clean")
            replies = zip(examples.tolist(), outputs, strict=True)
            self._replies.update((at, str(text)) for at, text in replies if isinstance(text, str))
            self._forward.remember(examples, outputs)
            if hasattr(self.decision, "margin"):
                self.margin[examples] = self._own_margins(examples, outputs)
            self.known[examples] = True
            return
        scores = self.checked(scores, examples).detach()
        answer = self.decision.answer(scores)
        if answer.shape[1:] != self.answers.shape[1:]:
            raise InputError(
                f"Answers differ in shape between examples ({tuple(answer.shape[1:])} and "
                f"{tuple(self.answers.shape[1:])}). Wrap the model to return a fixed number of "
                "scores."
            )
        self.answers[torch.as_tensor(examples)] = answer
        self.margin[examples] = self.nearest_margin(examples, scores)
        self.known[examples] = True

    def decide(self, scorer: Scorer, block: Block, draws: Draws) -> tuple[Bools, Floats]:
        """Make the draws. For each: whether the answer changed, and its margin now."""
        unknown = np.unique(draws.rows[~self.known[block.indices[draws.rows]]])
        for part, outputs in scorer.clean(block, unknown) if len(unknown) else ():
            self.remember(block.indices[unknown[part]], outputs)
        flips, margin = np.zeros(len(draws), dtype=bool), np.zeros(len(draws))
        scored = scorer(block, draws)
        # Edits are described as their batch is made, and other decisions may need much memory.
        later = self.classifies and not scorer.experiment.site.rewrites
        for part, outputs in merged(scored) if later else scored:
            flips[part], margin[part] = self.verdict(block.indices[draws.rows[part]], outputs)
            if self.on_flips and len(rows := np.flatnonzero(flips[part])):
                self.on_flips(draws[part[rows]], outputs[rows], margin[part[rows]])
        return flips, margin

    def replies_to(self, examples: Indices) -> list[str | None]:
        """The clean outputs that were texts, as the model wrote them."""
        return [self._replies.get(example) for example in examples.tolist()]

    def _count(self, outputs: list[Any], kind: str) -> tuple[Bools, Floats]:
        """Tally these answers. Gives which of them failed, and their margins."""
        failed = np.array([getattr(output, "failed", False) for output in outputs], dtype=bool)
        texts = [
            o for o, lost in zip(outputs, failed, strict=True) if isinstance(o, str) and not lost
        ]
        self.tally.update(
            {kind: len(outputs)},
            texts=len(texts),
            failed=int(failed.sum()),
            cut_short=sum(getattr(text, "cut_short", False) for text in texts),
            empty=sum(not text.strip() for text in texts),
            unmatched=sum(a is None for a in self.decision.answer(texts))
            if getattr(self.decision, "pattern", None)
            else 0,
        )
        return failed, np.array(
            [getattr(output, "margin", np.nan) for output in outputs], dtype=float
        )

    def verdict(self, examples: Indices, scores: Outputs) -> tuple[Bools, Floats]:
        """Whether each row's answer changed, and its margin now."""
        scores = self.checked(scores, examples)
        if self._compares:
            failed, margin = (
                self._count(scores, "draws")[0],
                self._forward.margins(examples, scores),
            )
            if hasattr(self.decision, "margin"):
                margin = self._own_margins(examples, scores)
            failed |= self._failed[examples]
            self.tally["undecided"] += int(failed.sum())
            differs = self.decision.changed(scores, self.answers[examples].tolist())
            return np.array(differs, dtype=bool) & ~failed, margin
        answers = self.answers[torch.as_tensor(examples)]
        changed, rivals = (
            self.decision.changed(scores, answers),
            margins(self.decision, scores, answers),
        )
        if not isinstance(changed, Tensor) or changed.shape != scores.shape[:1]:
            raise InputError("The decision's `changed` must return one Boolean for each row.")
        if rivals is None:
            return changed.bool().cpu().numpy(), np.full(len(examples), np.nan)
        # One transfer, since the host waits for the device at each.
        both = torch.stack([changed.bool().to(rivals), rivals.amin(dim=1)]).cpu().double().numpy()
        return both[0] > 0, both[1]

    def failures(self, outputs: Outputs, kind: str) -> Bools:
        """Tally these outputs, and tell which of them failed."""
        if self._compares:
            return self._count(self.checked(outputs), kind)[0]
        return np.zeros(len(outputs), dtype=bool)

    def differ(self, one: Outputs, other: Outputs, examples: Indices) -> Bools:
        """Whether each row of `other` has left the answer that `one` gives."""
        answer = self.decision.answer(self.checked(one, examples))
        changed = self.decision.changed(self.checked(other, examples), answer)
        return np.array(changed.cpu().numpy() if isinstance(changed, Tensor) else changed, bool)

    def _own_margins(self, examples: Indices, outputs: Any) -> Floats:
        """Of answers that aren't scores, where only the decision can set one against another."""
        return np.array(self.decision.margin(outputs, self.answers[examples].tolist()), dtype=float)

    def rival_margins(self, examples: Indices, scores: Tensor) -> Tensor | None:
        return margins(self.decision, scores, self.answers[torch.as_tensor(examples)])

    def nearest_margin(self, examples: Indices, scores: Tensor) -> Floats:
        rivals = self.rival_margins(examples, scores)
        if rivals is None:
            return np.full(len(examples), np.nan)
        return rivals.amin(dim=1).cpu().double().numpy()
