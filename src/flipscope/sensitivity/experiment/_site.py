"""Where a change is made, and what a result says about that."""

import abc
from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from torch import Tensor, nn

from flipscope.core import Indices, row_keys
from flipscope.runtime import values_of
from flipscope.sensitivity.experiment._blocks import Block
from flipscope.sensitivity.experiment._draws import Draws
from flipscope.sensitivity.model import Encoded, IndexedData, Model, Units
from flipscope.sensitivity.spec import Several, as_perturbation


class Site(abc.ABC):
    """Marks the cells of encoded examples, and makes a draw's change."""

    tokens: Any
    rewrites = False
    """Whether a draw is encoded afresh, and so may have another length."""
    units = Units()
    module: nn.Module | None = None
    """The module at whose output the change is made, if it isn't made in the input."""
    field: str | None = None
    """The input that holds the tokens, if the inputs are a mapping."""
    arrangement: str | None = None
    """What its tokens declare."""
    scores_a_token = 0
    """Under `Each`: how many numbers the model gives for each token."""
    unit: str | None = "token"
    """What one position is, unless that is the whole example."""
    keeps_answers = False
    """Whether the result needs the answers of a uniform sample of draws, flips or not."""

    def __init__(
        self, model: Model, data: IndexedData, change: Any, tokens: Any, units: Any, seed: int
    ) -> None:
        self.model, self.data, self.seed, self._asked_units = model, data, seed, units
        self.perturbation = as_perturbation(change, tokens)
        self.several = change if isinstance(change, Several) else None
        self._set_up(tokens)

    @abc.abstractmethod
    def _set_up(self, tokens: Any) -> None:
        """Settle what a token is, and refuse a model or data that the change doesn't suit."""

    def values(self, encoded: Encoded) -> Tensor:
        """The input that holds the tokens."""
        return values_of(encoded.inputs, self.field)

    def blocks(self, indices: Indices) -> Iterator[Block]:
        """Those examples, encoded and with their cells marked, in the order given."""
        return map(self._block, self.model.encoder(self.data, indices))

    def keys(self, block: Block, draws: Draws) -> Indices:
        return row_keys(self.seed, block.indices[draws.rows], draws.positions, draws.repeats)

    def token_space(self) -> Hashable:
        """Equal for sites at which the same draw is the same change."""
        return self.model.encoder.token_space()

    @abc.abstractmethod
    def _block(self, encoded: Encoded) -> Block: ...

    @abc.abstractmethod
    def apply(self, block: Block, draws: Draws, function: Any) -> AbstractContextManager[Encoded]:
        """The inputs for `draws`, to be given to `function` while the context is open.

        `function` is the model's own or a copy.
        """

    @abc.abstractmethod
    def definition(self, block: Block) -> dict[str, Any]:
        """The `perturbation`, `tokens` and `counted` of a result's definition."""

    @abc.abstractmethod
    def describe(self, block: Block, draws: Draws) -> dict[str, Any]:
        """The columns of the table of flips that say what these draws change."""

    def appearance(self, block: Block) -> dict[str, Any]:
        """The fields of a `Highlight` that show the block's one example, position by position."""
        return {}

    def explicit(self, block: Block, draws: Draws) -> Draws:
        """The draws, with whatever of their changes is best made only once."""
        return draws

    def others(self, block: Block, draws: Draws) -> list[Any]:
        """Under `Each`: the `Others` that each draw is judged by, or `None` if its output says."""
        return [None] * len(draws)

    def shown(self, block: Block, draw: Draws, row: dict[str, Any]) -> dict[str, Any]:
        """Fields of a `ShownFlip` that its `row` of the table doesn't give."""
        return {}

    def deciding(self, decision: Any) -> Any:
        """The rule that carries out `decision` on the answers that this site's changes get."""
        return decision

    def layout(self, block: Block) -> dict[str, Any]:
        """The fields of a `Measurement` that say how its positions are laid out."""
        return {"grid": None}

    def warnings(self, block: Block) -> list[str]:
        return []
