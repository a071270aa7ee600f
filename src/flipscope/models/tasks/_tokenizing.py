"""From texts to the tokens that a model reads, and what each token stands for."""

import functools
import hashlib
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flipscope.core import Bools, Indices, InputError, whole_number
from flipscope.models.tasks._task import TaskOptions
from flipscope.models.tasks._templates import placed
from flipscope.models.tasks._words import word_numbers
from flipscope.runtime import apply
from flipscope.sensitivity import Encoded, Encoder, IndexedData, Span, TextTokens, is_text

UNLIMITED = 10**6


@dataclass(frozen=True)
class Prompt:
    """All that the model reads of one example."""

    texts: Sequence[str]
    """One, or a pair that the tokenizer joins."""
    spans: Sequence[Span] = ()
    """Where the example's own texts are in a template. They alone give way if it is too long."""
    from_record: bool = False
    """If so, the second span is a passage, which is cut to fit but never perturbed."""
    chat: bool = False
    """Whether a chat template wrote it, start and end tokens included."""
    options: Sequence[Sequence[int]] = ()
    """The tokens of each option that is scored after it. The text ends with the first option,
    since a prompt's last tokens depend on what follows them."""


class TokenizerVocabulary:
    def __init__(self, name: str, tokenizer: Any) -> None:
        self.name, self.tokenizer = name, tokenizer
        added = {i for i, token in tokenizer.added_tokens_decoder.items() if token.special}
        self.special = set(tokenizer.all_special_ids) | added

    def symbols(self) -> Tensor:
        return self._symbols

    @functools.cached_property
    def _symbols(self) -> Tensor:
        pieces = self.tokenizer.get_vocab().items()
        ordinary = {i for piece, i in pieces if not piece.startswith("[unused")} - self.special
        return torch.tensor(sorted(ordinary))

    def mask(self) -> int:
        if self.tokenizer.mask_token_id is None:
            raise InputError(
                f"{self.name} has no mask token. Use Replace with a word of your choice "
                "(--perturb replace --value WORD), or Resample."
            )
        return int(self.tokenizer.mask_token_id)

    def symbol(self, piece: str) -> int:
        ids = self.tokenizer(piece, add_special_tokens=False)["input_ids"]
        if len(ids) != 1:
            tokens = self.tokenizer.convert_ids_to_tokens(ids)
            raise InputError(f"{piece!r} is {len(ids)} tokens, {tokens}. Give a word that is one.")
        return int(ids[0])


class TextEncoder(Encoder):
    """`longest` is the most tokens that the model takes."""

    pads = reads_text = True
    max_length: int

    def __init__(
        self, name: str, tokenizer: Any, options: TaskOptions, longest: int, causal: bool
    ) -> None:
        self.name, self.longest, self.causal = name, longest, causal
        if not getattr(tokenizer, "is_fast", False):
            raise InputError(
                f"{self.name} needs a fast tokenizer (a tokenizer.json), to tell which characters "
                "each token covers. Convert its tokenizer, or pass token ids and the bare model."
            )
        self.tokenizer, self.template, self.max_length = tokenizer, options.template, longest
        self.vocabulary = TokenizerVocabulary(name, tokenizer)
        self.padding_symbol = tokenizer.pad_token_id
        self.filler = tokenizer.pad_token_id or 0
        self.pads_on_the_left = tokenizer.padding_side == "left" and not causal
        if options.max_length is not None:
            self.max_length = min(longest, whole_number("max_length", options.max_length))
        # [UNK] stands for real text, unless it doubles as a marker (as in GPT-2).
        markers = {tokenizer.eos_token_id, tokenizer.bos_token_id, tokenizer.pad_token_id}
        self._uncounted = np.array(
            sorted(self.vocabulary.special - ({tokenizer.unk_token_id} - markers))
        )

    def __call__(self, data: IndexedData, indices: Indices) -> Iterator[Encoded]:
        if self._is_written(data.example(indices[0])):
            yield self._encoded(indices, [self.prompt(data.example(index)) for index in indices])
            return
        for chosen, batch in data.tensors(indices):
            yield Encoded(chosen, self._complete(batch))

    def unpadded(self, data: IndexedData, indices: Indices) -> Iterator[Encoded]:
        for encoded in self(data, indices):
            real = encoded.field("attention_mask") != 0
            for pattern in np.unique(real, axis=0):
                some = encoded.take(np.flatnonzero((real == pattern).all(axis=1)))
                yield _columns(some, pattern if pattern.any() else ~pattern)

    def _is_written(self, example: Any) -> bool:
        """Whether it has to be tokenized. So has a missing text, which `prompt` then refuses."""
        return example is None or is_text(example)

    def prompt(self, example: Any) -> Prompt:
        if self.template is None and is_text(example):
            return Prompt(list(map(str, [example] if isinstance(example, str) else example)))
        text, spans = placed(self.template or "{}", example)
        return Prompt([text], spans)

    def _complete(self, batch: Any) -> dict[str, Tensor]:
        """A tokenized batch, with the masks that it may lack."""
        batch = {"input_ids": batch} if isinstance(batch, Tensor) else dict(batch)
        ids = batch.get("input_ids")
        if ids is None or ids.ndim != 2 or ids.is_floating_point() or ids.dtype == torch.uint8:
            raise InputError(
                f"{self.name} is a text model, but the data is neither text nor token ids "
                "[example, position]. Give texts, or use a model that suits this data."
            )
        batch["input_ids"], padding = ids.long(), self.tokenizer.pad_token_id
        batch.setdefault("attention_mask", (ids != (-1 if padding is None else padding)).long())
        batch.setdefault(
            "special_tokens_mask", torch.isin(ids, torch.as_tensor(self._uncounted).to(ids))
        )
        return batch

    def _encoded(self, indices: Indices, prompts: list[Prompt]) -> Encoded:
        rows = [self._tokens(prompt) for prompt in prompts]
        width = max(1, *(len(row["input_ids"]) for row in rows))

        def padded(name: str, filler: int) -> Tensor:
            table = np.full((len(rows), width), filler)
            for line, row in zip(table, rows, strict=True):
                line[: len(row[name])] = row[name]
            return torch.from_numpy(table)

        part = padded("part", -2)
        batch = {
            "input_ids": padded("input_ids", self.filler),
            "attention_mask": (part > -2).long(),
            "special_tokens_mask": padded("special", 1),
        }
        if "token_type_ids" in rows[0]:
            batch["token_type_ids"] = padded("token_type_ids", 0)
        template = (part == -1) & (batch["special_tokens_mask"] == 0)
        template |= (part == 1) & torch.tensor([[prompt.from_record] for prompt in prompts])
        truncated = np.array([bool(row["truncated"]) for row in rows])
        text = TextTokens(
            part.clamp(min=-1).numpy(), padded("word", -1).numpy(), template.numpy(), truncated
        )
        return Encoded(indices, batch, text)

    def tokenized(self, example: Any) -> dict[str, Any]:
        return self._tokens(self.prompt(example))

    def _tokens(self, prompt: Prompt) -> dict[str, Any]:
        """One example's tokens. `part` is 0 or 1 for the user's texts, and -1 for anything else."""
        encoding = self.tokenizer(*prompt.texts, return_offsets_mapping=True, verbose=False)
        ids, sequence = numbers(encoding["input_ids"]), numbers(encoding.sequence_ids())
        offsets = np.array(encoding["offset_mapping"], dtype=np.int64).reshape(-1, 2)
        part = np.full(len(ids), -1) if prompt.spans else sequence
        for number, (start, end) in enumerate(prompt.spans):
            part[(sequence == 0) & (offsets[:, 1] > start) & (offsets[:, 0] < end)] = number
        special = (sequence < 0) | np.isin(ids, self._uncounted)
        row = {
            "input_ids": ids,
            "part": part,
            "special": special,
            "sequence": sequence,
            "offsets": offsets,
            "word": numbers(encoding.word_ids()),
        }
        if "token_type_ids" in encoding:
            row["token_type_ids"] = numbers(encoding["token_type_ids"])
        added = sequence < 0
        surplus = added if prompt.chat else self._surplus(ids, added, special & (part < 0))
        read, limit = np.flatnonzero(~surplus), self.max_length
        if prompt.options:
            # Each prompt leaves room for its own options, so its tokens don't depend on others.
            read = read[: len(read) - len(prompt.options[0])]
            limit = min(limit, self.longest - max(map(len, prompt.options)) + 1)
        kept = self._kept(part[read], limit)
        row = {name: values[read[kept]] for name, values in row.items()}
        return {**row, "word": word_numbers(prompt.texts, row), "truncated": not kept.all()}

    def _surplus(self, ids: Indices, added: Bools, marker: Bools) -> Bools:
        """The start and end tokens that the tokenizer `added` and the model shouldn't read.

        They are those that the template has in that place already, and for a language model any
        end token, since the text goes on. `marker` is a special token outside the user's text.
        """
        surplus = np.zeros(len(ids), dtype=bool)
        for step in (1, -1):
            outer = np.logical_and.accumulate(added[::step])[::step]
            written = np.logical_and.accumulate(marker[::step])[::step] & ~added
            surplus |= outer & np.isin(ids, ids[written])
        if self.causal and added.all():  # An empty text: only its start token is left to read.
            return np.arange(len(ids)) > 0
        return surplus | (outer & self.causal)

    def _kept(self, part: Indices, limit: int) -> Bools:
        """Which tokens fit. As in transformers, the longer text gives way first."""
        kept = np.ones(len(part), dtype=bool)
        if len(part) <= limit:
            return kept
        room = limit - int((part < 0).sum())
        if room < 1:
            raise InputError(
                f"A length of {limit} tokens leaves no room for text beside the template and "
                "special tokens. Raise max_length (--max-length), or shorten the template."
            )
        first, second = (np.flatnonzero(part == number) for number in (0, 1))
        shorter, longer = (second, first) if len(first) > len(second) else (first, second)
        for_shorter = min(len(shorter), room // 2)
        keeps_the_end = self.causal or self.tokenizer.truncation_side == "left"
        for tokens, count in ((shorter, for_shorter), (longer, room - for_shorter)):
            kept[(tokens[::-1] if keeps_the_end else tokens)[count:]] = False
        return kept

    def parts_read(self, example: Any) -> list[tuple[str, Span]]:
        prompt, found = self.prompt(example), []
        row, texts = self._tokens(prompt), prompt.texts
        for number, (start, end) in enumerate(prompt.spans or [(0, len(text)) for text in texts]):
            offsets = row["offsets"][row["part"] == number] - start
            read = (int(offsets.min()), int(offsets.max())) if len(offsets) else (0, 0)
            found.append((texts[0 if prompt.spans else number][start:end], read))
        return found

    def offsets(self, text: str) -> Indices:
        """[column, 2]: the characters of `text` that each token covers, or (0, 0)."""
        row, spans = self.tokenized(text), self.prompt(text).spans
        offsets = np.maximum(row["offsets"] - (spans[0][0] if spans else 0), 0)
        return np.where(row["part"][:, None] == 0, offsets, 0)

    def pieces(self, example: Any) -> list[tuple[str, int | None]] | None:
        if not self._is_written(example):
            return None
        row, texts = self.tokenized(example), self.prompt(example).texts
        found: list[tuple[str, int | None]] = []
        reached, current = 0, -1
        for column, (sequence, (start, end)) in enumerate(
            zip(row["sequence"], row["offsets"], strict=True)
        ):
            if sequence < 0:
                token = self.tokenizer.convert_ids_to_tokens(int(row["input_ids"][column]))
                found += [(" ", None), (token, column), (" ", None)]
                continue
            if sequence != current:
                reached, current = start, sequence
            whole = texts[sequence]
            if start > reached:
                between = whole[reached:start]
                found.append((between if len(between) < 20 else " … ", None))
            found.append((whole[max(start, reached) : end], column))
            reached = max(reached, end)
        return [(words.encode(errors="replace").decode(), column) for words, column in found]

    def token_space(self) -> Hashable:
        description = self.tokenizer.backend_tokenizer
        rules = (description.normalizer, description.pre_tokenizer, description.post_processor)
        digest = hashlib.blake2b(
            ascii((sorted(self.tokenizer.get_vocab().items()), rules)).encode()
        )
        return digest.hexdigest(), self.template, self.max_length

    @property
    def description(self) -> str:  # type: ignore[override]
        template = "" if self.template is None else f", in the template {self.template!r}"
        limit = f", at most {self.max_length:,} tokens" if self.max_length < UNLIMITED else ""
        return f"the model's tokenizer{limit}{template}"


def numbers(values: Sequence[int | None]) -> Indices:
    """A list that a tokenizer gave, with -1 for `None`."""
    return np.array([-1 if value is None else value for value in values], dtype=np.int64)


def _columns(encoded: Encoded, kept: Bools) -> Encoded:
    """Those columns alone."""

    def cut(values: Any) -> Any:
        return values[:, kept] if values.shape[1:2] == kept.shape else values

    text = encoded.text and TextTokens(**apply(vars(encoded.text), cut))
    return replace(encoded, inputs=apply(encoded.inputs, cut), text=text)
