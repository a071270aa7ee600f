"""Retrieval and reranking: the answer is a set of documents."""

import hashlib
import math
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from torch import Tensor

from flipscope.core import InputError, one_of, whole_number
from flipscope.data import Examples
from flipscope.runtime import derives_from

SIMILARITIES = ("cosine", "dot", "euclidean", "manhattan")
_RIVALS = 5
_LONGEST_NAME = 60


@dataclass(frozen=True)
class Nearest:
    """The answer is the set of the `k` best documents for the query, in any order.

    It suits an embedding model, a reranker, or a function from texts to embeddings. Documents that
    the model can't tell apart count as one, and a tie goes to the earlier document.

    Args:
        documents: Texts, (title, text) pairs, or a mapping from titles to texts. The model reads
            only the text, and results show the title.
        k: How many documents make up the answer.
        similarity: Of embeddings: "cosine", "dot", "euclidean" or "manhattan". By default the one
            saved with the model, or else "cosine".
    """

    documents: Any = field(repr=False)
    k: int = 1
    _: KW_ONLY
    similarity: str | None = None
    names: tuple[str, ...] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        given = self.documents.inputs if isinstance(self.documents, Examples) else self.documents
        if isinstance(given, str | bytes) or not isinstance(given, Iterable):
            raise InputError(
                f"Nearest needs a list of documents, not the one {type(given).__name__} "
                f"{given!r:.60}. To read a file, use flipscope.data.read(path)."
            )
        if derives_from(given, "DataFrame"):
            raise InputError(
                "Nearest can't tell which column of a table holds the documents. Give that "
                "column, or zip(titles, texts)."
            )
        entries = given.items() if isinstance(given, Mapping) else given
        named = [_named(number, entry) for number, entry in enumerate(entries)]
        object.__setattr__(self, "names", tuple(name for name, _ in named))
        object.__setattr__(self, "documents", tuple(text for _, text in named))
        object.__setattr__(self, "k", whole_number("k", self.k))
        if self.similarity is not None:
            one_of("similarity", self.similarity, SIMILARITIES)
        self.check_enough(len(set(self.documents)))

    def check_enough(self, distinct: int) -> None:
        if distinct <= self.k:
            raise InputError(
                f"With {distinct} different document(s), the best {self.k} can never change. Give "
                "more documents, or a smaller k (--top-k)."
            )

    def _settings(self) -> dict[str, Any]:
        digest = hashlib.blake2b(digest_size=6)
        for text in self.documents:
            digest.update(ascii(text).encode())
        documents = f"{len(self.documents):,} texts, hash {digest.hexdigest()}"
        return {"documents": documents, "k": self.k, "similarity": self.similarity}


def _named(number: int, entry: Any) -> tuple[str, str]:
    title, text = entry if isinstance(entry, tuple | list) and len(entry) == 2 else (None, entry)
    if not isinstance(text, str):
        raise InputError(
            f"Document {number} is {entry!r:.60}. Give Nearest texts, (title, text) pairs, or a "
            "mapping from titles to texts."
        )
    start = " ".join(text[: 4 * _LONGEST_NAME].split())
    start = start if len(start) <= _LONGEST_NAME else textwrap.wrap(start, _LONGEST_NAME)[0] + "…"
    name = f"#{number} {start}" if title is None else str(title)
    return name.encode(errors="replace").decode(), str(text)


def best_documents(scores: Tensor, k: int) -> Tensor:
    """[row, k]: the columns of the highest scores, in ascending order. Ties go to the earlier."""
    last = scores.topk(k).values[:, -1:]
    above, tied = scores > last, scores == last
    room = k - above.sum(dim=1, keepdim=True)
    return (above | (tied & (tied.cumsum(dim=1) <= room))).nonzero()[:, 1].reshape(-1, k)


def nearest_rivals(scores: Tensor, answer: Tensor) -> Tensor:
    """[row, rival]: the best few columns outside `answer`."""
    count = min(_RIVALS, scores.shape[1] - answer.shape[1])
    return scores.scatter(1, answer, -math.inf).topk(count).indices
