"""Calling a function of texts as it was written: on a list or on one, plain or async."""

import copy
import functools
import inspect
import typing
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sized
from contextlib import suppress
from dataclasses import replace
from multiprocessing.pool import ThreadPool
from typing import Any

from torch import Tensor

from flipscope.core import InputError, ModelUnavailable
from flipscope.runtime import (
    Outputs,
    as_objects,
    awaited,
    exact_tensor,
    holds_objects,
    is_pandas,
    name_of,
    outputs_in,
    plain,
)
from flipscope.sensitivity.model._forward import Capabilities, Forward
from flipscope.sensitivity.spec import Reply

_EXAMPLES_TRIED, _TRIES_AFTER_A_FAILURE, _ASYNC_CONCURRENCY = 3, 8, 8
_CURE = "annotate its argument, as `text: str` or `texts: list[str]`, or use Application(batch=)"


class OnLists(Forward):
    """For a plain function of a list. An exception from it stops the run."""

    can = Capabilities(most_rows=64, gives_labels=True, shows_rows=False)

    def __call__(self, function: Callable[..., Any], inputs: Any) -> Outputs:
        output = awaited(function(copy.deepcopy(inputs)))  # It may add its reply to a chat, say.
        if isinstance(output, str) or output is None:
            raise InputError(
                f"The function returned one {type(output).__name__} for a list of {len(inputs)} "
                f"texts. Return an answer for each or, if it takes one text, {_CURE}."
            )
        return _as_outputs(output)


def _as_outputs(output: Any) -> Outputs:
    if isinstance(output, Iterator) or is_pandas(output) or holds_objects(output):
        output = list(output)
    if not isinstance(output, list | tuple):
        return outputs_in(output)
    rows = [plain(row) for row in output]
    vectors = all(isinstance(row, list | tuple) and row for row in rows)
    numbers = [number for row in rows for number in row] if vectors else rows
    real = all(isinstance(number, int | float) for number in numbers)
    # A list of whole numbers is an answer, such as a ranking, and its length may vary.
    scores = any(isinstance(number, float) for number in numbers)
    if real and (not vectors or (scores and len(set(map(len, rows))) == 1)):
        return exact_tensor(rows)
    return as_objects(rows)


class _Counted(OnLists):
    """A call may fail, as a request does. `worked` is an example on which one gave `answer`."""

    def __init__(
        self, function: Any, batch: bool, concurrency: int, worked: Any, answer: Any
    ) -> None:
        super().__init__(function)
        self._batch, self._concurrency, self._worked = batch, concurrency, worked
        self._raised: list[str] = []
        outputs = _as_outputs([answer])
        scores = isinstance(outputs, Tensor) and outputs.is_floating_point()
        self.can = replace(self.can, most_rows=max(64, 8 * concurrency), may_fail=not scores)

    def spent(self) -> Counter[str]:
        raised, self._raised = self._raised, []
        return Counter(raised)

    def __call__(self, function: Callable[..., Any], inputs: Any) -> Outputs:
        if self._batch:
            with suppress(Exception):  # Then each is tried alone.
                return super().__call__(function, inputs)
        ask = functools.partial(self._answer, function)
        if self._concurrency == 1:
            return _as_outputs(list(map(ask, inputs)))
        with ThreadPool(min(self._concurrency, len(inputs))) as pool:
            return _as_outputs(list(pool.imap(ask, inputs)))

    def _call(self, function: Callable[..., Any], example: Any) -> Any:
        if self._batch:
            return super().__call__(function, [example]).tolist()[0]
        return awaited(function(copy.deepcopy(example)))

    def _answer(self, function: Callable[..., Any], example: Any) -> Any:
        try:
            return self._call(function, example)
        except (Exception, SystemExit) as error:
            failure = error
        if not self.can.may_fail:
            raise ModelUnavailable(
                f"{name_of(function)} raised {_told(failure)} on {example!r:.60}, and scores have "
                "no place for a failure. Mend that, or return a label, so that it can be counted."
            ) from failure
        # An outage must stop the run, or the draws that it cost would count as done.
        for _ in range(_TRIES_AFTER_A_FAILURE):
            with suppress(Exception, SystemExit):
                self._call(function, self._worked)
                self._raised.append(f"raised {type(failure).__name__}")
                reply = Reply("")
                reply.failed = True
                return reply
        raise ModelUnavailable(
            f"{name_of(function)} keeps failing, even on an example that it answered earlier: "
            f"{_told(failure)}. Check what it calls, or lower its concurrency (--concurrency)."
        ) from failure


class OnTexts(OnLists):
    """For a function that hasn't been called yet. Its annotation says what it takes, or else what
    it does: a function of a list gives two answers for two examples, and three for three."""

    def __init__(
        self, function: Any, batch: bool | None = None, concurrency: int | None = None
    ) -> None:
        super().__init__(function)
        self._batch, self._concurrency = batch, concurrency

    def probed(self, inputs: Any) -> Forward:
        trial = _Trial(self._own)
        batch = self._annotated(inputs[0]) if self._batch is None else self._batch
        for example in inputs[:_EXAMPLES_TRIED]:
            if batch is not False and (answers := trial.on_lists(example)):
                takes_lists = True
            elif batch is not True and (answers := trial.on_one(example, doubting=batch is None)):
                takes_lists = False
            else:
                continue
            if takes_lists and not trial.is_async and self._batch is None:
                forward: Forward = OnLists(self._own)
            else:
                threads = self._concurrency or (_ASYNC_CONCURRENCY if trial.is_async else 1)
                forward = _Counted(self._own, takes_lists, threads, example, answers[0])
            forward.probing_passes = trial.passes
            return forward
        if not trial.errors:
            return OnLists(self._own)  # Which will say what is wrong with its answers.
        told = "; ".join(f"given {what}, it raised {_told(e)}" for what, e in trial.errors.items())
        raise ModelUnavailable(
            f"{name_of(self._own)} answered none of the examples tried, such as "
            f"{inputs[0]!r:.60}: {told}. Check that the data suits it, and what it calls."
        ) from [*trial.errors.values()][-1]

    def _annotated(self, example: Any) -> bool | None:
        """Whether it declares that it takes a list. A chat or a pair is a list already."""
        with suppress(Exception):  # An annotation may be any expression.
            first = next(iter(inspect.signature(self._own, eval_str=True).parameters.values()))
            kind = typing.get_origin(first.annotation) or first.annotation
            if issubclass(kind, str | Mapping):
                return False
            if issubclass(list, kind) and kind is not object:
                return None if isinstance(example, list | tuple) else True
        return None


class _Trial:
    """The first calls of a function. Each gives its answers, or none if it didn't suit."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._gave_a_list = function, False
        self.errors: dict[str, Exception] = {}
        self.is_async, self.passes = False, 0

    def _call(self, what: str, given: Any, rows: int) -> list[Any]:
        self.passes += rows
        try:
            output = self._function(copy.deepcopy(given))
            self.is_async |= inspect.isawaitable(output)
            output = awaited(output)
            return [list(output) if isinstance(output, Iterator) else output]
        except Exception as error:
            self.errors[what] = error
            return []

    def on_lists(self, example: Any) -> list[Any]:
        for count in (2, 3):
            answers, called = None, self._call("a list", [example] * count, count)
            with suppress(InputError, IndexError):
                answers = _as_outputs(called[0]).tolist()
            self._gave_a_list |= isinstance(answers, list)
            if not isinstance(answers, list) or len(answers) != count:
                return []
        return answers or []

    def on_one(self, example: Any, *, doubting: bool) -> list[Any]:
        """A function of a list that has just failed would take a text for a list of characters."""
        found = self._call("one example", example, 1)
        answer: Any = plain(found[0]) if found else None
        listed = isinstance(answer, Sized) and not isinstance(answer, str | Mapping)
        if doubting and listed and (self._gave_a_list or len(answer) == len(example)):
            why = f"raised {_told(self.errors['a list'])}" if "a list" in self.errors else None
            raise InputError(
                f"It isn't clear whether {name_of(self._function)} takes one example or a list: it "
                f"gave {len(answer)} values for one, and {why or 'not one answer for each'} in a "
                f"list. To say which, {_CURE}."
            )
        return found


def _told(error: BaseException) -> str:
    return f"{type(error).__name__} ({error!s:.200})"
