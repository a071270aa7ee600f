"""A function that reads texts as they are."""

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from flipscope.core import Indices, InputError, whole_number
from flipscope.sensitivity.model._adapting import as_model
from flipscope.sensitivity.model._calls import OnTexts
from flipscope.sensitivity.model._data import IndexedData
from flipscope.sensitivity.model._encoded import Encoded
from flipscope.sensitivity.model._model import Encoder, Model

_MOST_CONCURRENCY = 512


class RawText(Encoder):
    reads_text = True
    description = "the text as it is"

    def __call__(self, data: IndexedData, indices: Indices) -> Iterator[Encoded]:
        yield Encoded(indices, {}, examples=[self.example(data, index) for index in indices])


class _WholeRecords(RawText):
    """A user's function may read any field of a record."""

    def example(self, data: IndexedData, index: int) -> Any:
        return data.record(index)


def reading_text(model: Model) -> Model:
    """The model, ready for edits. A bare function is given the texts as they are."""
    if model.encoder.reads_text:
        return model
    if model.units is not None or model.config is not None:
        raise InputError(
            f"An edit changes text, and {model.name} has no tokenizer to read it with. Use "
            "load_model(model, processor=tokenizer), or a perturbation such as Gaussian or Mask."
        )
    return replace(model, encoder=_WholeRecords(), forward=OnTexts(model.function))


@dataclass(frozen=True)
class Application:
    """A function of texts, records or chats, with how to call it.

    Args:
        batch: Whether it takes a list of examples. By default its annotation says, or else a trial.
            If this is stated, a call that fails is counted even for a plain function of a list.
        concurrency: The most calls under way at once: by default 8 if it is async, and otherwise 1.
            Above 1, a plain function is called from that many threads.
    """

    function: Callable[..., Any]
    _: KW_ONLY
    batch: bool | None = None
    concurrency: int | None = None

    def __post_init__(self) -> None:
        calls = 1 if self.concurrency is None else whole_number("concurrency", self.concurrency)
        if calls > _MOST_CONCURRENCY:
            raise InputError(
                f"Each call takes a thread, so keep concurrency to {_MOST_CONCURRENCY}."
            )

    def _as_model(self) -> Model:
        model = reading_text(as_model(self.function))
        if not isinstance(model.forward, OnTexts):
            raise InputError(
                f"Application (--concurrency) is for a function of texts, and {model.name} isn't "
                "one. Give the model as it is."
            )
        return replace(model, forward=OnTexts(model.function, self.batch, self.concurrency))
