"""Training batches of clean examples beside changed ones. Each depends on (seed, step) alone."""

import difflib
import itertools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flipscope.core import Indices, InputError, derive_seed, generator
from flipscope.runtime import Batch, apply, values_of
from flipscope.sensitivity import Block, Draws, Encoded, Experiment, IndexedData

_TOKENS, _PICTURES = 384, 8  # In a batch, before any change.
_SHARE_CHANGED, _MOST_CHANGES = 0.5, 16  # Of one example.
_ATTEMPTS = 100


@dataclass(frozen=True)
class Pair:
    clean: Batch
    changed: Batch
    sources: Tensor | None = None
    """[row, changed column, clean column]: weights over the clean tokens that each one stands for.
    `None` if no token has moved."""
    kept: Tensor | None = None
    """[row, changed column]: whether that token's word is as it was."""


class Pairs:
    """Batches from the examples at `indices`, each with about half of its tokens changed."""

    def __init__(self, experiment: Experiment, indices: Indices, tokens: Any) -> None:
        self.experiment, self._tokens = experiment, tokens
        self._is_text = experiment.model.encoder.reads_text
        lengths = [len(str(experiment.data.example(i))) if self._is_text else 0 for i in indices]
        self._by_length = indices[np.argsort(lengths, kind="stable")]

    @contextmanager
    def at(self, step: int, function: Any) -> Iterator[Pair]:
        """That step's pair. `function` sees a change inside the model while this is open."""
        site, random = self.experiment.site, generator(self.experiment.seed, "harden", step)
        block = self._block(random)
        rows, cells = np.arange(len(block.indices)), block.counted.sum(axis=1)
        order = np.argsort(random.random(block.counted.shape) + ~block.counted, axis=1)
        most = _MOST_CHANGES if site.unit else 1  # A whole example is changed once.
        quota = np.ceil(_SHARE_CHANGED * cells).clip(max=most).astype(np.int64)
        clean = block.batch(rows)
        if site.rewrites:
            yield _aligned(clean, self._edited(block, order, quota, step), site.model.max_length)
            return
        with ExitStack() as stack:
            for turn in range(int(np.median(quota))):
                draws = Draws(rows, order[rows, turn % cells], 0 * rows + step)
                changed = stack.enter_context(site.apply(block, draws, function))
                block = replace(block, encoded=changed)
            yield Pair(clean.inputs, changed.inputs)

    def _block(self, random: np.random.Generator) -> Block:
        """Examples of like length that have something to change. Short ones come in larger numbers:
        they cost less, and each word matters more."""
        site, count = self.experiment.site, len(self._by_length)
        for _ in range(_ATTEMPTS):
            middle, size, reach = int(random.integers(count)), _PICTURES, count
            if self._is_text:
                one = next(site.blocks(self._by_length[[middle]]))
                size = max(1, _TOKENS // one.allowed.shape[1])
                reach = max(size, count // 40)
            near = self._by_length[max(0, middle - reach) : middle + reach]
            block = next(site.blocks(random.choice(near, min(size, len(near)), replace=False)))
            if (usable := block.counted.any(axis=1)).any():
                return block if usable.all() else next(site.blocks(block.indices[usable]))
        raise InputError(
            f"{self.experiment.perturbation.name} finds almost nothing to change in these "
            "examples. Give examples that it applies to."
        )

    def _edited(self, block: Block, order: Indices, quota: Indices, step: int) -> Encoded:
        """One edit after another, each of the text that the last one left."""
        model, site = self.experiment.model, self.experiment.site
        examples = list(block.encoded.examples or ())
        edit, everything = self.experiment.perturbation.given, np.arange(len(examples))
        for turn in range(quota.max()):
            if turn:
                seed = derive_seed(self.experiment.seed, "harden", step, turn)
                site = Experiment(
                    model, IndexedData.of(examples), edit, self._tokens, None, seed
                ).site
                block = next(site.blocks(everything))
            positions = order[:, turn].clip(max=block.counted.shape[1] - 1)
            rows = np.flatnonzero((turn < quota) & block.counted[everything, positions])
            draws = site.explicit(block, Draws(rows, positions[rows], 0 * rows + step))
            for row, change in zip(rows, draws.edits or (), strict=True):
                examples[row] = change.edited()
        encoded = next(model.encoder(IndexedData.of(examples), everything))
        return replace(encoded, inputs=model.placed(encoded.inputs))


def _aligned(clean: Encoded, changed: Encoded, longest: int | None) -> Pair:
    """Match the tokens word by word. Where a word has gained pieces, the clean text gets as many
    masked columns, so that the words after it have the same positions in both."""
    rows, width = len(clean), changed.field("input_ids").shape[1]
    sources = torch.zeros(rows, width, clean.field("input_ids").shape[1] + width)
    columns = torch.zeros(rows, sources.shape[2], dtype=torch.int64)
    real, kept = torch.zeros_like(columns), torch.zeros(rows, width, dtype=torch.bool)
    for row, (old, new) in enumerate(zip(_words(clean), _words(changed), strict=True)):
        room = (longest or sources.shape[2]) - sum(map(len, old))
        read = placed = start = 0
        for before, after in _matched(old, new):
            span, own = slice(start, start + len(after)), slice(placed, placed + len(before))
            columns[row, own], real[row, own] = torch.arange(read, read + len(before)), 1
            if before == after:
                sources[row, span, own], kept[row, span] = torch.eye(len(before)), True
            elif before:
                sources[row, span, own] = 1 / len(before)
            gap = min(room, max(0, len(after) - len(before)))
            read, placed, start, room = read + len(before), own.stop + gap, span.stop, room - gap
    used, device = int(real.any(0).nonzero().max()) + 1, values_of(clean.inputs, "input_ids").device
    spread: Any = apply(clean.inputs, lambda x: x.gather(1, columns[:, :used].to(device)))
    spread["attention_mask"] = real[:, :used].to(device)
    return Pair(spread, changed.inputs, sources[..., :used].to(device), kept.to(device))


Word = tuple[int, ...]


def _words(encoded: Encoded) -> Iterator[list[Word]]:
    """Each row's token ids, in words."""
    ids, words, real = map(encoded.field, ("input_ids", "words", "attention_mask"))
    for row, length in enumerate(real.sum(axis=1)):
        numbered = zip(words[row, :length].tolist(), ids[row, :length].tolist(), strict=True)
        groups = itertools.groupby(numbered, lambda token: token[0])
        yield [tuple(token for _, token in group) for _, group in groups]


def _matched(old: list[Word], new: list[Word]) -> Iterator[tuple[Word, Word]]:
    """Each word with what became of it. A stretch whose number of words changed counts as one."""
    if len(old) == len(new):
        yield from zip(old, new, strict=True)
        return
    for _, a, b, c, d in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if b - a == d - c:
            yield from zip(old[a:b], new[c:d], strict=True)
        else:
            yield sum(old[a:b], ()), sum(new[c:d], ())
