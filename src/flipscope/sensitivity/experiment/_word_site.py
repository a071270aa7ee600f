"""An edit of one word or character of the raw text, or of every mention of one."""

import functools
import itertools
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from flipscope.core import InputError
from flipscope.sensitivity.experiment._blocks import Block
from flipscope.sensitivity.experiment._draws import Draws
from flipscope.sensitivity.experiment._editable import Editable, check_words, editable, routes_in
from flipscope.sensitivity.experiment._text_site import LONGEST_TEXT, TextSite
from flipscope.sensitivity.model import Change, Encoded, Splice, reading_text, text_at
from flipscope.sensitivity.spec import (
    Characters,
    Redraw,
    Replace,
    Resample,
    Words,
    as_tokens,
    characters_in,
    describe,
)

_CACHED_EXAMPLES = 2048


class WordSite(TextSite):
    """A position is a word's number in the example's editable text, whatever the model."""

    def _set_up(self, tokens: Any) -> None:
        self.model, edit = reading_text(self.model), self.perturbation
        self.tokens = Words() if tokens is None else tokens
        if as_tokens(self.tokens).arrangement != "words":
            raise InputError(
                f"{edit.name} changes a word of the text, so its tokens are Words(), not "
                f"{type(tokens).__name__}. Leave out tokens=, or pass Words(field=..., where=...)."
            )
        self.unit = "character" if isinstance(self.tokens, Characters) else "word"
        self._editable = functools.lru_cache(_CACHED_EXAMPLES)(self._find_words)
        check_words(self.tokens, self.data, self._editable)
        self._edit = edit.given
        if isinstance(edit.given, Replace):
            self._edit = Redraw([edit.given.value])
        elif isinstance(edit.given, Resample):
            self.tokens = replace(self.tokens, alphabet=self.tokens.alphabet or self._alphabet())
            self._edit = Redraw(self.tokens.alphabet)

    def _alphabet(self) -> list[str]:
        """The characters of all the texts that may be edited."""
        encoder, found = self.model.encoder, set[str]()
        for index in range(len(self.data)):
            example = encoder.example(self.data, index)
            for route in routes_in(example, index, self.tokens, encoder.edited_part):
                found.update(characters_in(text_at(example, route)))
        return sorted(found)

    def token_space(self) -> Hashable:
        return "words", self.model.encoder.edited_part

    def _find_words(self, index: int) -> Editable:
        encoder = self.model.encoder
        example = encoder.example(self.data, index)
        return editable(example, index, self.tokens, self.perturbation, encoder)

    def _block(self, encoded: Encoded) -> Block:
        texts = [self._editable(index) for index in encoded.indices.tolist()]
        counted = [
            text.counted(self.model.encoder.parts_read(text.example) if is_cut else [])
            for text, is_cut in zip(texts, encoded.truncated, strict=True)
        ]
        return self._with_units(encoded, [text.example for text in texts], counted)

    def _changes(self, block: Block, draws: Draws) -> Sequence[Change]:
        sources = [self._editable(index) for index in block.indices[draws.rows].tolist()]
        units = [s.targets[at] for s, at in zip(sources, draws.positions.tolist(), strict=True)]
        # The mentions in a unit share its key, and so get the same alternative.
        keys = self.keys(block, draws).view(np.uint64).repeat(list(map(len, units))).tolist()
        texts = [text_at(s.example, r) for s, u in zip(sources, units, strict=True) for r, _ in u]
        spans, edit = [span for unit in units for _, span in unit], self.perturbation
        if edit.many is not None:
            words = edit.many(texts, spans, keys)
        else:
            words = [self._edit(t, s, key=k) for t, s, k in zip(texts, spans, keys, strict=True)]
        if len(words) != len(spans) or not all(isinstance(word, str) for word in words):
            raise InputError(f"{edit.name} must return a string: what replaces the word.")
        replacements = iter(words)
        return [
            Change(source.example, [Splice(*mention, next(replacements)) for mention in unit])
            for source, unit in zip(sources, units, strict=True)
        ]

    def _in_words(self, change: Change) -> dict[str, Any]:
        """Where a draw changes several words, each distinct one is listed, without a `start`."""
        words = dict.fromkeys(
            (text_at(change.clean, path)[slice(*span)], new) for path, span, new in change.splices
        )
        return super()._in_words(change) | {
            "original": ", ".join(old for old, _ in words)[:LONGEST_TEXT],
            "replacement": ", ".join(new for _, new in words if new)[:LONGEST_TEXT],
            "start": change.splices[0].span[0] if len(change.splices) == 1 else None,
        }

    def definition(self, block: Block) -> dict[str, Any]:
        tokens, edit = describe(self.tokens), self.perturbation
        routes = {route for route, _ in self._editable(0).words}
        if len(routes) > 1 and edit.entry:
            tokens["where"] = tokens["where"] or "every text"
        elif any(route[:1] and isinstance(route[0], str) for route in routes):
            tokens["field"] = routes.pop()[0]
        elif routes <= {(0,), (1,)} and self.tokens.where is None:
            tokens["where"] = self.model.encoder.edited_part
        counted = f"every {self.unit}"
        if edit.entry:
            counted = "each entry of the mapping, at its first mention"
        elif edit.applies or edit.find:
            counted = f"the {self.unit}s that the edit can change"
        return {"perturbation": describe(edit.given), "tokens": tokens, "counted": counted}

    def appearance(self, block: Block) -> dict[str, Any]:
        source = self._editable(int(block.indices[0]))
        pieces: list[tuple[str, int | None]] = []
        units = {
            (route, span[0]): (span, at)
            for at, own in source.targets.items()
            for route, span in own
        }
        for route, words in itertools.groupby(source.words, key=lambda word: word[0]):
            text, reached = text_at(source.example, route), 0
            pieces += [(" | ", None)] * bool(pieces)
            for _, word in words:
                found = (units[route, at] for at in range(*word) if (route, at) in units)
                (start, end), position = next(found, (word, None))
                if start >= reached:  # A phrase takes in the words after its first.
                    pieces += [(text[reached:start], None), (text[start:end], position)]
                    reached = end
            pieces.append((text[reached:], None))
        return {
            "pieces": [(text.encode(errors="replace").decode(), at) for text, at in pieces if text]
        }
