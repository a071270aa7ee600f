"""The plain loop, and the places at which a shortcut may depart from it."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from flipscope.core import Bools, Indices, InputError
from flipscope.runtime import Batch, Outputs, apply, joined
from flipscope.sensitivity.engine._batching import Batcher
from flipscope.sensitivity.engine._edited import EditedTexts, score_edits
from flipscope.sensitivity.experiment import Block, Draws, Experiment, TextSite
from flipscope.sensitivity.model import Encoded

_MOST_SCORES_HELD = 1 << 20

Scored = Iterator[tuple[Indices, Outputs]]
"""A batch at a time: the places of some rows among those asked for, and their outputs."""


@dataclass(frozen=True, eq=False)
class Scorer:
    """From draws to outputs. With its defaults it is the plain loop: each example alone, unpadded,
    through the model itself. Each shortcut changes fields of its own, so they combine in any
    order."""

    experiment: Experiment
    batcher: Batcher
    spend: Callable[[float], None]
    """Told of the rows that each pass took."""
    function: Any
    """The model's own, or a copy."""
    clean_outputs: Mapping[int, Any]
    """By example, those that are known and aren't scores."""
    shortcuts: frozenset[str] = frozenset()
    across_examples: bool = False
    across_lengths: bool = False
    conversions: tuple[Callable[[Tensor], Tensor], ...] = ()
    """What was done to a copy's weights, and so must be done to its inputs."""
    kernels: Callable[[], AbstractContextManager[Any]] = nullcontext
    """Open during every pass, including those that take gradients."""
    contexts: tuple[Callable[[Any], AbstractContextManager[Any]], ...] = ()
    """Each is given `function`, and is open during a pass."""
    schedule: Callable[["Scorer", Block, Draws], Scored] | None = None
    """Another way to make draws, which shares work among those on one example."""
    clean_schedule: Callable[["Scorer", Block, Indices], Scored] | None = None
    """Another way to score unchanged rows."""
    share: float = 1.0
    """Of a whole pass's arithmetic, about what a draw still takes."""
    seen: EditedTexts | None = None
    """Where to look for an edited text's outputs before running it."""
    keyed_part: Callable[[Any], Any] | None = None
    """Of a reply: all that two passes must agree on. The rest may be an id or a time."""
    remembers: bool = True
    """Whether a schedule may use and keep work from one call to the next."""

    def __call__(self, block: Block, draws: Draws) -> Scored:
        if self.schedule is not None:
            return self.schedule(replace(self, schedule=None), block, draws)
        if isinstance(self.experiment.site, TextSite):
            return score_edits(self.experiment.site, block, draws, self.clean, self.seen)
        return self.batches(block, draws.rows, lambda part: self.perturbed(block, draws[part]))

    def clean(self, block: Block, rows: Indices) -> Scored:
        if self.clean_schedule is not None:
            return self.clean_schedule(self, block, rows)
        return self.batches(block, rows, lambda part: self.call(block.batch(rows[part])))

    def batches(self, block: Block, rows: Indices, work: Callable[[Indices], Any]) -> Scored:
        shares = [np.arange(len(rows))]
        if not self.across_examples:
            examples = block.indices[rows]
            order = np.argsort(examples, kind="stable")
            shares = np.split(order, np.flatnonzero(np.diff(examples[order])) + 1)
        for places in shares:
            sizes = self.batcher.sizes(block, rows[places])
            yield from self.batcher.map(work, places, sizes, across_lengths=self.across_lengths)

    def perturbed(self, block: Block, draws: Draws, forward: Any = None) -> Tensor:
        with self.experiment.site.apply(block, draws, self.function) as encoded:
            outputs = self._pass(encoded, forward)
        # Only once any hook is off, since a user's `progress` may call the model.
        self.spend(len(draws))
        return outputs

    def watched(self, encoded: Encoded, watch: Callable[[Tensor], Tensor]) -> Tensor:
        """One whole pass, with the tokens put through `watch`."""
        site: Any = self.experiment.site
        with site.watched(encoded, watch, self.function) as given:
            outputs = self._pass(given, None)
        self.spend(len(encoded))
        return outputs

    def call(self, encoded: Encoded, forward: Callable[[Batch], Tensor] | None = None) -> Tensor:
        """One pass. A schedule may give its own `forward`."""
        outputs = self._pass(encoded, forward)
        self.spend(len(encoded))
        return outputs

    def _pass(self, encoded: Encoded, forward: Callable[[Batch], Tensor] | None) -> Tensor:
        def run(inputs: Batch) -> Tensor:
            inputs = self.converted(inputs)
            with self.kernels(), ExitStack() as stack:
                for context in self.contexts:
                    stack.enter_context(context(self.function))
                return (
                    forward(inputs)
                    if forward
                    else self.experiment.model.forward(self.function, inputs)
                )

        return self.experiment.call(encoded, run)

    def converted(self, inputs: Any) -> Any:
        for convert in self.conversions:
            inputs = apply(inputs, convert)
        return inputs

    def copied(self, convert: Callable[[Tensor], Tensor]) -> "Scorer":
        """On a copy in another precision, sharing the weights that don't change."""
        shared: dict[int, Any] = {
            id(weight): nn.Parameter(convert(weight.detach()), requires_grad=False)
            for weight in self.function.parameters()
        }
        for name, buffer in self.function.named_buffers():
            # Rotary frequencies are multiplied by positions, which would magnify their rounding.
            shared[id(buffer)] = buffer if "inv_freq" in name else convert(buffer)
        function = copy.deepcopy(self.function, shared)
        return replace(self, function=function, conversions=(*self.conversions, convert), seen=None)

    def where(self, chosen: Bools, block: Block, draws: Draws) -> Scored:
        """Only the `chosen` draws."""
        places = np.flatnonzero(chosen)
        return ((places[part], outputs) for part, outputs in self(block, draws[places]))


def merged(scored: Scored) -> Scored:
    """Many batches' scores as one, so that the host waits for the device once for them all."""
    held: list[tuple[Indices, Tensor]] = []
    numbers = 0

    def together() -> Scored:
        if held:
            places, scores = zip(*held, strict=True)
            held.clear()
            yield np.concatenate(places), torch.cat(scores)

    for part, outputs in scored:
        if not isinstance(outputs, Tensor) or outputs.numel() > _MOST_SCORES_HELD:
            yield from together()
            yield part, outputs
            continue
        if held and (numbers > _MOST_SCORES_HELD or not _stack(held[0][1], outputs)):
            yield from together()
        numbers = outputs.numel() + (numbers if held else 0)
        # A view would keep the model's activations alive, or be overwritten by its next pass.
        held.append((part, outputs.clone()))
    yield from together()


def _stack(one: Tensor, other: Tensor) -> bool:
    return (one.shape[1:], one.dtype, one.device) == (other.shape[1:], other.dtype, other.device)


def in_order(scored: Scored) -> Outputs:
    """All the outputs, in the order in which they were asked for."""
    places, outputs = zip(*scored, strict=True)
    if len({part.shape[1:] for part in outputs}) > 1:
        raise InputError(
            "The model gives a score for each position, so it isn't clear what its answer is. "
            "Wrap it to return [example, class], or use load_model for a language model."
        )
    return joined(outputs)[np.argsort(np.concatenate(places))]
