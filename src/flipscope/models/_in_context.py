"""The edit that draws a word from a masked language model."""

import functools
import hashlib
import os
import unicodedata
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any, ClassVar

import numpy as np
import regex
import torch
from torch import Tensor, nn

from flipscope.core import InputError
from flipscope.models.loading import load_masked_model
from flipscope.models.tasks import TaskOptions, batches_by_length, text_model
from flipscope.runtime import guarded, is_pretrained
from flipscope.sensitivity import Edit, Span, as_model, capitalised_like, uniform, word_spans

_LONGEST_WINDOW = 512
_CHARACTERS_A_TOKEN = 16
"""More than tokens average, so that this many characters fill a window."""
_PLACES_AT_ONCE = 256
_DRAWS_AT_ONCE = 32
_CACHED_BYTES = 128 << 20
_WORD = regex.compile(r"[\p{L}\p{N}][\p{L}\p{N}\p{M}]*")


class InContext(Edit):
    """Another whole word, drawn from a masked language model's distribution at that place.

    After Hahn et al. (2021). The word is masked, and the distribution is confined to the words that
    the vocabulary holds whole, other than this one. The new word takes the old one's capitals.

    Args:
        model: A masked language model: a hub name, a folder, or one in memory.
        processor: The tokenizer of a model in memory.
        device: Where to load it. "auto" takes an accelerator if there is one.
    """

    stored_as: ClassVar[str] = "in-context"

    def __init__(
        self,
        model: Any = "distilbert/distilbert-base-uncased",
        *,
        processor: Any = None,
        device: str | torch.device = "auto",
    ) -> None:
        named = isinstance(model, str | os.PathLike)
        if named == (processor is not None) or not (named or isinstance(model, nn.Module)):
            raise InputError(
                "InContext takes a masked language model's hub name or folder, or else a model in "
                "memory with processor=tokenizer."
            )
        self._name = os.fspath(model) if named else is_pretrained(model) and model.name_or_path
        self._name, self._revision = self._name or type(model).__name__, None
        if named:
            model, processor, self._revision = load_masked_model(self._name, device)
        if getattr(processor, "mask_token_id", None) is None:
            raise InputError(
                f"{self._name} has no mask token. InContext needs a masked language model, such "
                "as distilbert/distilbert-base-uncased."
            )
        self._model, self._tokenizer = model, processor
        longest = text_model(as_model(model, self._name), processor, TaskOptions()).max_length
        alone = processor(processor.mask_token)["input_ids"]
        at = alone.index(processor.mask_token_id)
        self._opening, self._closing = alone[:at], alone[at + 1 :]
        self._room = min(longest or _LONGEST_WINDOW, _LONGEST_WINDOW) - len(alone) + 1
        self._states: OrderedDict[bytes, Tensor] = OrderedDict()
        with guarded([model]):
            self._head = self._separable_head()

    def _settings(self) -> dict[str, Any]:
        return {"model": self._name, "revision": self._revision}

    def __repr__(self) -> str:
        return f"InContext({self._name!r})"

    def __call__(self, text: str, span: Span, *, key: int) -> str:
        return self.many([text], [span], [key])[0]

    def many(self, texts: Sequence[str], spans: Sequence[Span], keys: Sequence[int]) -> list[str]:
        """The replacements for several draws. The model runs once for each text and word."""
        draws: dict[tuple[str, Span], list[int]] = {}
        for draw, (text, (start, end)) in enumerate(zip(texts, spans, strict=True)):
            draws.setdefault((text, (start, end)), []).append(draw)
        places, words = list(draws), [""] * len(texts)
        with guarded([self._model]):
            for first in range(0, len(places), _PLACES_AT_ONCE):
                some = places[first : first + _PLACES_AT_ONCE]
                for place, logits in zip(some, self._logits(some), strict=True):
                    drawn = self._drawn(*place, logits, [keys[draw] for draw in draws[place]])
                    for draw, word in zip(draws[place], drawn, strict=True):
                        words[draw] = word
        return words

    def _drawn(self, text: str, span: Span, logits: Tensor, keys: list[int]) -> Iterator[str]:
        """By the Gumbel-max rule. With it, rounding that varies with the batch changes a draw only
        at a near-tie, whereas it would shift every step of a cumulative distribution."""
        word, spaced = text[slice(*span)], text[span[0] - 1 : span[0]] == " "
        ids, words, folded = self._candidates[spaced]
        own = self._tokenizer(" " + word, add_special_tokens=False)["input_ids"]
        # An uncased model reads "café" as "cafe", and so would give the same word back.
        read_as = self._tokenizer.decode(own).strip()
        logits = logits[ids]
        logits[[at for same in (word, read_as) for at in folded.get(_folded(same), ())]] = -np.inf
        if not logits.max().isfinite():
            raise InputError(
                f"{self._name} offers no other word in place of {word!r}. Check its weights and "
                "its vocabulary."
            )
        signed = torch.from_numpy(np.array(keys, dtype=np.uint64).view(np.int64))
        for some in signed.split(_DRAWS_AT_ONCE):
            for at in (logits - (-uniform(some, [len(ids)]).log()).log()).argmax(dim=1).tolist():
                yield capitalised_like(word, words[at])

    @functools.cached_property
    def _candidates(self) -> dict[bool, tuple[Tensor, list[str], dict[str, list[int]]]]:
        """After a space and elsewhere: the tokens that are whole words, and where each word is."""
        tokenizer = self._tokenizer
        ordinary = sorted(set(tokenizer.get_vocab().values()) - set(tokenizer.all_special_ids))
        decoded = tokenizer.backend_tokenizer.decode_batch([[symbol] for symbol in ordinary])
        distinct = dict.fromkeys(text.strip() for text in decoded)
        texts = [t for t in distinct if _WORD.fullmatch(t) and word_spans(t) == [(0, len(t))]]

        def single(words: list[str], space: str) -> dict[int, str]:
            """The words that are one token, which reads as the word does."""
            if not words:
                raise InputError(f"{self._name} has no whole words in its vocabulary to draw.")
            rows = tokenizer([space + word for word in words], add_special_tokens=False)
            pairs = zip(rows["input_ids"], words, strict=True)
            return {row[0]: w for row, w in pairs if len(row) == 1 and spelling.get(row[0]) == w}

        spelling = {symbol: text.strip() for symbol, text in zip(ordinary, decoded, strict=True)}
        spaced = single(texts, " ")
        # Byte-level vocabularies have a second token for a word with no space before it.
        found = {True: spaced, False: spaced | single(list(spaced.values()), "")}
        return {place: _indexed(words) for place, words in found.items()}

    def _logits(self, places: Sequence[tuple[str, Span]]) -> Tensor:
        """[place, vocabulary], from recent states where there are any."""
        rows = [self._window(*place) for place in places]
        keys = [hashlib.blake2b(ascii(row).encode(), digest_size=16).digest() for row in rows]
        new = {key: row for key, row in zip(keys, rows, strict=True) if key not in self._states}
        self._states.update(zip(new, self._run(list(new.values()), self._head), strict=True))
        states = torch.stack([self._states[key] for key in keys])
        while len(self._states) * states[0].nbytes > _CACHED_BYTES:
            self._states.popitem(last=False)
        return (states if self._head is None else self._head(states)).float().cpu()

    def _window(self, text: str, span: Span) -> dict[str, Any]:
        """The tokens around the masked word, as many on each side as fit."""
        reach, mask = self._room * _CHARACTERS_A_TOKEN, self._tokenizer.mask_token
        before, after = text[max(0, span[0] - reach) : span[0]], text[span[1] : span[1] + reach]
        encoding = self._tokenizer(before + mask + after, add_special_tokens=False, verbose=False)
        ids, at = encoding["input_ids"], encoding.char_to_token(len(before))
        start = max(0, min(at - self._room // 2, len(ids) - self._room))
        kept = [*self._opening, *ids[start : start + self._room], *self._closing]
        return {"input_ids": kept, "column": len(self._opening) + at - start}

    def _run(self, rows: Sequence[dict[str, Any]], head: nn.Module | None) -> list[Tensor]:
        """At each row's mask: what goes into `head`, or without one the logits."""
        found: dict[int, Tensor] = {}
        for places, batch in batches_by_length(rows, self._model):
            masks = np.arange(len(places)), [rows[place]["column"] for place in places]
            states: list[Tensor] = []

            def narrow(_: nn.Module, given: Any, masks: Any = masks, states: Any = states) -> Any:
                states.append(given[0][masks])
                return (given[0][:1, :1],)

            with nullcontext() if head is None else head.register_forward_pre_hook(narrow):
                logits = self._model(**batch)[0]
            chosen = states[0] if states else logits[masks]
            found.update(zip(places.tolist(), (row.clone() for row in chosen), strict=True))
        return [found[place] for place in range(len(rows))]

    def _separable_head(self) -> nn.Module | None:
        """The layer onto the vocabulary, if the logits are its output and nothing more.

        It is then run at the mask alone, and its small inputs are kept in place of the logits.
        """
        row = self._window("It is a word.", (8, 12))
        ids = next(batches_by_length([row], self._model))[1]
        logits = getattr(self._model(**ids), "logits", None)
        if logits is None or logits.ndim != 3 or logits.shape[2] < self._tokenizer.vocab_size:
            raise InputError(
                f"{self._name} doesn't score every word at every place. InContext needs a masked "
                "language model, such as distilbert/distilbert-base-uncased."
            )
        head = self._model.get_output_embeddings()
        if not isinstance(head, nn.Linear):
            return None
        state = self._run([row], head)[0]
        fits = state.shape == (head.in_features,) and head.out_features == logits.shape[2]
        same = fits and torch.allclose(head(state).cpu(), logits[0, row["column"]].cpu(), atol=1e-3)
        return head if same else None


def _folded(word: str) -> str:
    return unicodedata.normalize("NFC", word.upper().casefold())


def _indexed(words: dict[int, str]) -> tuple[Tensor, list[str], dict[str, list[int]]]:
    places: dict[str, list[int]] = {}
    for place, word in enumerate(words.values()):
        places.setdefault(_folded(word), []).append(place)
    composed = [unicodedata.normalize("NFC", word) for word in words.values()]
    return torch.tensor(list(words)), composed, places
