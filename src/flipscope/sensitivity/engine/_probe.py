"""The few examples on which shortcuts are established and timed."""

import timeit
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from flipscope.core import generator
from flipscope.sensitivity.engine._answers import CleanAnswers
from flipscope.sensitivity.engine._inspection import Inspected, inspected
from flipscope.sensitivity.engine._scorer import Scorer, in_order
from flipscope.sensitivity.experiment import Block, Draws

# Below these, a check would cost more than its shortcut could save.
_FEWEST_WEIGHTS = 2_000_000
_FEWEST_PASSES = 100
_FEWEST_BATCHES_TO_TIME = 30
_FEWEST_REPLIES_TO_TIME = 2000

_FEWEST_IN_A_LARGE_MATRIX = 1 << 18
_FEWEST_PASSES_FOR_A_PRODUCT = 300
_ROWS_IN_A_PRODUCT = 512

_DRAWS_ON_ONE_EXAMPLE = 5


class Probe:
    def __init__(
        self,
        plain: Scorer,
        clean: CleanAnswers,
        blocks: Sequence[Block],
        planned: float,
        draws_an_example: float | None,
    ) -> None:
        """`draws_an_example` is `None` if the plan will choose where to spend its passes."""
        self.planned, self.draws_an_example = planned, draws_an_example
        self.plain, self.clean, self.model = plain, clean, plain.experiment.model
        self.device = plain.batcher.device
        self.block = max(blocks, key=lambda block: int(block.counted.sum()))
        self.cells = np.argwhere(self.block.counted)
        self.sizes = plain.batcher.sizes(self.block, np.arange(len(self.block.indices)))
        function = self.model.function
        self.parts = list(function.modules()) if isinstance(function, nn.Module) else []
        """The model's modules, if it is one."""
        self.weights = [weight for part in self.parts[:1] for weight in part.parameters()]
        # Half a batch is enough to time.
        self._batch = max(1, plain.batcher.rows_in_a_batch(int(self.sizes.max())) // 2)
        self.is_large = self.model.weights >= _FEWEST_WEIGHTS
        self.worth_checking = self.is_large and planned >= _FEWEST_PASSES
        self.worth_timing = self.worth_checking and planned >= _FEWEST_BATCHES_TO_TIME * self._batch
        if (
            self.model.forward.can.continues
        ):  # Even a few rows take many steps, each over all weights.
            self.worth_timing &= planned >= _FEWEST_REPLIES_TO_TIME
            self._batch = min(self._batch, 4)
        self.in_large_products = (
            self.worth_checking
            and self.device.type == "cpu"
            and (
                planned >= _FEWEST_PASSES_FOR_A_PRODUCT
                or (self.worth_timing and bool(self.model.trees))
            )
            and bool(self.parts)
            and _usual_matrix(function).numel() >= _FEWEST_IN_A_LARGE_MATRIX
            and sum(isinstance(part, nn.Conv2d) for part in self.parts) <= 1
        )
        """Whether its time goes in large matrix products, so that timing one of them is enough."""
        self._references: dict[bool, Inspected] = {}
        self._times: dict[frozenset[str], float] = {}
        self._product_times: dict[frozenset[str], float] = {}

    @property
    def can_copy(self) -> bool:
        """An offloaded model's weights aren't there to copy."""
        return bool(self.parts) and not any(weight.is_meta for weight in self.weights)

    @property
    def convolves(self) -> bool:
        """Whether convolutions are worth timing. A ViT has only one, which makes its patches."""
        return self.worth_timing and sum(isinstance(part, nn.Conv2d) for part in self.parts) > 1

    def draws(self, count: int) -> Draws:
        cells = generator(self.plain.experiment.seed, "self-check").choice(self.cells, count)
        return Draws(cells[:, 0], cells[:, 1], np.zeros(count, dtype=np.int64))

    def draws_on_one_example(self, count: int = _DRAWS_ON_ONE_EXAMPLE) -> Draws:
        """Evenly spaced, from its first position to its last."""
        row = int(self.block.counted.sum(axis=1).argmax())
        positions = np.flatnonzero(self.block.counted[row])
        spaced = np.linspace(0, len(positions) - 1, count).astype(int)
        return Draws(np.full(count, row), positions[spaced], np.arange(count))

    def reference(self, scorer: Scorer) -> tuple[Draws, Inspected]:
        """Draws on which to check `scorer`, and what the plain pass gives for them."""
        shares = scorer.schedule is not None and self.plain.batcher.images
        draws = self.draws_on_one_example() if shares else self.draws(2)
        if shares not in self._references:
            self._references[shares] = inspected(self.plain, lambda s: s(self.block, draws))
        return draws, self._references[shares]

    def agrees(self, scorer: Scorer) -> bool:
        """Whether it gives the plain pass's scores. Labels alone are no evidence of that."""
        draws, reference = self.reference(scorer)
        return reference.informative and reference.agrees(
            inspected(scorer, lambda s: s(self.block, draws))
        )

    def share_of_time(self, scorer: Scorer, usual: Scorer, *, in_products: bool) -> float:
        """A pass's time by `scorer` over that by `usual`. They may differ only `in_products`."""
        if in_products and self.in_large_products:
            # The rest of a pass gains nothing, so the product must gain more.
            return (self.product_seconds(scorer) / self.product_seconds(usual)) ** (2 / 3)
        return self.seconds(scorer) / self.seconds(usual)

    def seconds(self, scorer: Scorer) -> float:
        """A draw's time, in a batch."""
        if scorer.shortcuts not in self._times:
            draws, scorer = self.draws(self._batch), replace(scorer, remembers=False)
            if scorer.schedule is not None:
                draws = self.draws_on_one_example(max(3 * self._batch, _DRAWS_ON_ONE_EXAMPLE))
            with self.model.forward.briefly():  # `tolist` waits for the device.
                time = least_time(lambda: in_order(scorer(self.block, draws))[:1].tolist())
            self._times[scorer.shortcuts] = time / len(draws)
        return self._times[scorer.shortcuts]

    def product_seconds(self, scorer: Scorer) -> float:
        """The time of one of the model's usual products, as `scorer` makes it."""
        if scorer.shortcuts not in self._product_times:
            weight = _usual_matrix(scorer.function)
            rows = torch.ones(_ROWS_IN_A_PRODUCT, weight.shape[1], dtype=weight.dtype)
            with scorer.kernels():
                time = least_time(lambda: nn.functional.linear(rows, weight, None), runs=5)
            self._product_times[scorer.shortcuts] = time
        return self._product_times[scorer.shortcuts]


def least_time(work: Callable[[], object], runs: int = 2) -> float:
    """In seconds. The first run may have kernels to build."""
    return min(timeit.repeat(work, number=1, repeat=runs))


def _usual_matrix(function: Any) -> torch.Tensor:
    """The weight matrix of median size, apart from tables that are only looked up."""
    tables = {id(part.weight) for part in function.modules() if isinstance(part, nn.Embedding)}
    matrices = [w for w in function.parameters() if w.ndim == 2 and id(w) not in tables]
    return sorted(matrices, key=torch.numel)[len(matrices) // 2] if matrices else torch.zeros(0)
