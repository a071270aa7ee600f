"""A change to a tensor: one of the model's inputs, or a module's output."""

import functools
import operator
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from flipscope.core import Bools, InputError, row_keys
from flipscope.runtime import Batch, apply, fields, sent, values_of, with_values
from flipscope.sensitivity.experiment import _appearance
from flipscope.sensitivity.experiment._blocks import Block, make_block, where_mask
from flipscope.sensitivity.experiment._context import DataValues, RowContext
from flipscope.sensitivity.experiment._draws import Draws
from flipscope.sensitivity.experiment._fields import (
    arguments,
    check_tokens,
    choose_field,
    refuse_channels,
)
from flipscope.sensitivity.experiment._hooks import (
    choose_module,
    explained,
    hooked,
    module_name,
    output_of,
)
from flipscope.sensitivity.experiment._scales import rounded_away, table_units, unequal_columns
from flipscope.sensitivity.experiment._site import Site
from flipscope.sensitivity.experiment._text_site import as_text
from flipscope.sensitivity.model import Encoded, Units, columns_left_out, is_text
from flipscope.sensitivity.spec import (
    Groups,
    Positions,
    as_tokens,
    describe,
    describe_setting,
    ungrouped,
)

_LONGEST_SHOWN = 512
_Change = Callable[[Tensor], Tensor]


class TensorSite(Site):
    def _set_up(self, tokens: Any) -> None:
        model, data, perturbation = self.model, self.data, self.perturbation
        if model.readout.edits_only:
            raise InputError(
                f"{perturbation.name} doesn't suit {model.name}: "
                f"{model.readout.edits_only}, and a changed token leaves no text. Use an edit, "
                "such as Typo() or Delete() (--perturb typo)."
            )
        if model.encoder.reads_text and model.vocabulary is None:
            raise InputError(
                f"{model.name} takes text and shows no tokens, so {perturbation.name} "
                "has nothing to change. Use an edit, such as Typo() or Delete()."
            )
        self.groups: Any = tokens.groups if isinstance(tokens, Groups) else None
        inner = ungrouped(tokens)
        self.tokens = model.encoder.tokens if inner is None else inner
        self._declared = check_tokens(as_tokens(self.tokens), perturbation)
        self.arrangement = self._declared.arrangement
        scopes = [self._declared] if self.groups is None else [as_tokens(tokens), self._declared]
        self.where = [scope.where for scope in scopes if scope.where is not None]
        self.special = any(scope.special for scope in scopes)
        self.module = self._choose_module()
        self._columns_left_out = columns_left_out(model.forward, data.schema, perturbation.acts_on)
        self._shapes: dict[Any, int] = {}
        self._positions_first: dict[nn.Module, bool] = {}

        self.first = next(model.encoder(data, np.zeros(1, dtype=np.int64)))
        self._masks = [name for name in (*self.where, self.groups) if isinstance(name, str)]
        field = next((scope.field for scope in scopes if scope.field), None)
        needed = self.module is None or field or self.first.has("input_ids")
        self.field = choose_field(self.first.inputs, field, self._masks) if needed else None
        self._has_values = bool(self.field) or isinstance(self.first.inputs, Tensor)
        self._data_values = DataValues(self, self.first)
        if inner is None and self.module is None and self.arrangement == "sequence":
            refuse_channels(model, self.values(self.first))
        self.axis = (self.tokens.axis or 1) if isinstance(self.tokens, Positions) else None
        if self.module is None and self.axis == 1 - self.values(self.first).ndim:
            self.arrangement = "sequence"  # Axis 1, counted from the end.
        elif self.arrangement == "sequence":
            self.axis = 1
        self.units = self._choose_units()

    def _choose_module(self) -> nn.Module | None:
        acts_on = self.perturbation.acts_on
        if acts_on == "symbols" or (acts_on == "tokens" and self.model.vocabulary is not None):
            return None
        at_vectors = self._declared.at_module or acts_on == "vectors"
        if at_vectors and self.model.vocabulary is not None and self.model.module is None:
            raise InputError(
                f"{self.perturbation.name} would change a token's embedding, and {self.model.name} "
                "doesn't show its embeddings. Use an edit, such as Typo() (--perturb typo), change "
                "the token with Mask() or Resample(), or measure the model in PyTorch."
            )
        if self._declared.at_module:
            return choose_module(self.model, self.tokens.module)
        return self.model.embedding if acts_on == "vectors" else None

    def _choose_units(self) -> Units:
        if self.model.units is not None and self.module is self.model.embedding:
            if self._asked_units != "native":
                return self.model.units()
            return Units(origin=self.model.units().origin if self.module is None else 0.0)
        if self._asked_units != "comparable" or self.perturbation.sigma is None:
            return Units()
        if not self._is_table():
            raise InputError(
                "Comparable units exist for a loaded model's pixels or embedding block, and for "
                "the columns of a table of numbers. Use load_model, or units='native'."
            )
        return table_units(self._data_values.table())

    def _is_table(self) -> bool:
        in_columns = self.module is None and self._data_values.in_columns
        return in_columns and self.values(self.first).is_floating_point()

    def _block(self, encoded: Encoded) -> Block:
        inputs = self.model.placed(arguments(self.model, encoded.inputs, self._masks))
        real = self._real(encoded, self._count_columns(inputs))
        allowed = real.copy()
        if encoded.has("special_tokens_mask") and not self.special:
            allowed &= ~where_mask("special_tokens_mask", encoded, real, 0)
        if encoded.text is not None:
            allowed &= ~encoded.text.template
        for columns in self._columns_left_out.values():
            allowed &= ~columns
        for where in self.where:
            allowed &= where_mask(where, encoded, real, len(self.data))
        movable = self.model.encoder.pads and all(map(encoded.has, ("attention_mask", "input_ids")))
        return make_block(
            encoded, inputs, real=real, allowed=allowed, groups=self.groups, movable=movable
        )

    def _count_columns(self, inputs: Batch) -> int:
        shapes = tuple(field.shape[1:] for field in fields(inputs))
        if shapes not in self._shapes:
            if self.module is not None and self.module is self.model.embedding and not self._shapes:
                self._probe(self.module, inputs)
            # The embedding block has a position for each symbol, and then any padding of its own.
            if self.module is None or self.module is self.model.embedding:
                self._shapes[shapes] = self.tokens.count(values_of(inputs, self.field))
            else:
                self._shapes[shapes] = self._probe(self.module, inputs)
        return self._shapes[shapes]

    def _probe(self, module: nn.Module, inputs: Batch) -> int:
        """The positions in the module's output. Two batch sizes tell rows from positions."""
        batches = [apply(inputs, operator.itemgetter([0] * rows)) for rows in (2, 3)]
        two, three = (self._output(module, batch).shape for batch in batches)
        axes = [axis for axis in range(min(len(two), 2)) if (two[axis], three[axis]) == (2, 3)]
        if len(two) < 2 or not axes:
            raise InputError(
                f"For a batch of 2, the embedding module returns shape {tuple(two)}. "
                "Name one that returns [example, position, width]."
            )
        self._positions_first[module] = axes[0] == 1
        return two[0] if axes[0] else two[self.axis or 1]

    def _output(self, module: nn.Module, inputs: Batch) -> Tensor:
        with explained(inputs):
            return output_of(module, lambda: self.model.forward(self.model.function, inputs))

    def _real(self, encoded: Encoded, columns: int) -> Bools:
        """[example, column]: what isn't padding."""
        real = None
        if encoded.has("attention_mask"):
            real = encoded.field("attention_mask") != 0
        elif self._has_values:
            symbols, padding = self.values(encoded), self.model.encoder.padding_symbol
            if padding is not None and symbols.ndim == 2 and not symbols.is_floating_point():
                real = (symbols != padding).cpu().numpy()
        if real is not None and self.axis is not None:
            if real.shape == (len(encoded), columns):
                return real
            if not real.all() and not self.where:
                raise InputError(
                    f"The data marks padding over {real.shape[1:]} positions, but there are "
                    f"{columns} tokens, so they can't be matched. Say which count, with where=."
                )
        return np.ones((len(encoded), columns), dtype=bool)

    def apply(self, block: Block, draws: Draws, function: Any) -> AbstractContextManager[Encoded]:
        change = functools.partial(self.changed, block, draws)
        return self._through(change, self.module, block.batch(draws.rows), function)

    def watched(
        self, encoded: Encoded, watch: _Change, function: Any
    ) -> AbstractContextManager[Encoded]:
        """Like `apply`, putting the clean tokens through `watch`: symbols as their embeddings."""
        module = self.model.embedding if self.module is None else self.module
        return self._through(watch, module, encoded, function)

    @contextmanager
    def _through(
        self, change: _Change, module: nn.Module | None, encoded: Encoded, function: Any
    ) -> Iterator[Encoded]:
        """`change` the input, or else the output of `module` or its like in a copy, rows first."""
        if module is None:
            values = change(self.values(encoded))
            yield replace(encoded, inputs=with_values(encoded.inputs, self.field, values))
            return
        if module not in self._positions_first:
            self._probe(module, encoded.inputs)
        positions_first = self._positions_first[module]
        if function is not self.model.function:
            module = function.get_submodule(module_name(self.model, module))

        def transposed(values: Tensor) -> Tensor:
            return change(values.transpose(0, 1)).transpose(0, 1).contiguous()

        forward, edit = self.model.forward, transposed if positions_first else change
        with hooked(module, edit, forward.can.calls, continues=forward.can.continues):
            yield encoded

    def changed(self, block: Block, draws: Draws, values: Tensor) -> Tensor:
        """`values` with each row's token perturbed."""
        if len(values) != len(draws):
            raise InputError(
                f"The tokens have shape {tuple(values.shape)} for a batch of {len(draws)}. "
                "The first axis must be the examples."
            )
        draw_keys = self.keys(block, draws)
        for slot, (present, columns) in enumerate(block.members(draws)):
            rows, shared = draws.rows[present], draw_keys[present]
            every = len(present) == len(draws)
            some = values if every else values[present]
            at = sent(columns, values.device)
            keys = sent(row_keys(slot, shared) if slot else shared, values.device)
            examples, positions = block.indices[rows], columns - block.lead[rows]
            context = RowContext(self, self._data_values, some, at, examples, shared, positions)
            old = self.tokens.get(some, at)
            new = _like(self.perturbation.given(old.clone(), keys=keys, context=context), old)
            if every:
                values = self.tokens.put(some, at, new)
            else:
                values[present] = self.tokens.put(some, at, new)  # It is a copy by now.
        return values

    def describe(self, block: Block, draws: Draws) -> dict[str, Any]:
        """Tokens of one symbol or number each. A vector or a patch has no short description."""
        if self.axis is None or not self._has_values:
            return {}
        if self._by_position(self.values(block.encoded)).shape != block.allowed.shape:
            return {}

        def texts(values: Tensor) -> Any:
            return _appearance.token_texts(self, block, draws, self._by_position(values))

        values = self.values(block.batch(draws.rows))
        found = {"original": texts(values)}
        if self.module is None:
            found["replacement"] = texts(self.changed(block, draws, values))
        if self.model.tokenizer is not None:
            examples = map(self.data.example, block.indices[draws.rows])
            found["text"] = [as_text(each) if is_text(each) else None for each in examples]
        return found

    def _by_position(self, values: Tensor) -> Tensor:
        """[row, position, ...], without the axis of a signal's only channel."""
        axis = self.axis or 1
        moved = values.movedim(axis, 1) if abs(axis) < values.ndim else values
        return moved[..., 0] if moved.shape[2:] == (1,) else moved

    def shown(self, block: Block, draw: Draws, row: dict[str, Any]) -> dict[str, Any]:
        found = self._pictured(block, draw)
        if found and self.module is None:
            clean = self.values(block.batch(draw.rows))
            both = torch.cat([clean, self.changed(block, draw, clean.clone())])
            found |= _appearance.patches(self, block, draw, both)
        return found

    def _pictured(self, block: Block, draws: Draws) -> dict[str, Any]:
        """If the block's one example is an image: it, and the patches that these draws change."""
        if self.arrangement != "image" or not self._has_values:
            return {}
        found = _appearance.picture(self, block)
        return found | {"boxes": [box[1:] for box in found["boxes"] if box[0] in draws.positions]}

    def definition(self, block: Block) -> dict[str, Any]:
        if self.module is None:  # A draw shows whether it takes a vocabulary.
            rows, positions = np.argwhere(block.counted)[:1].T
            self.changed(block, Draws(rows, positions, 0 * rows), self.values(block.batch(rows)))
        perturbation = describe(self.perturbation.given) | self._data_values.drawn_from()
        tokens = describe(self.tokens) | {"field": self.field, "special": self.special}
        tokens.pop("module", None)
        where = self.where[0] if len(self.where) == 1 else self.where or None
        tokens["where"] = describe_setting(where)
        if self.module is not None:
            name = module_name(self.model, self.module) or type(self.module).__name__
            tokens |= {"kind": "embeddings", "module": name}
        if self.groups is not None:
            tokens = {"kind": "groups", "groups": describe_setting(self.groups), "of": tokens}
        left_out = {
            "padding": self.first.has("attention_mask")
            or self.model.encoder.padding_symbol is not None,
            "special tokens": self.first.has("special_tokens_mask") and not self.special,
            "the template": self.first.text is not None and self.first.text.template.any(),
            "what `where` leaves out": bool(self.where),
        } | dict.fromkeys(self._columns_left_out, True)
        names = [name for name, applies in left_out.items() if applies]
        counted = f"all but {', '.join(names)}" if names else "all"
        return {"perturbation": perturbation, "tokens": tokens, "counted": counted}

    def appearance(self, block: Block) -> dict[str, Any]:
        pieces = self.model.encoder.pieces(self.data.example(int(block.indices[0])))
        if pieces is not None:
            position_of = _appearance.positions_by_column(block)
            return {"pieces": [(text, position_of.get(c)) for text, c in pieces]}
        if self._has_values and self.arrangement == "image":
            return _appearance.picture(self, block)
        if self._has_values and self.axis is not None and block.allowed.shape[1] <= _LONGEST_SHOWN:
            values = self._by_position(self.values(block.encoded))
            return {"pieces": _appearance.sequence(self, block, values, self._column_names())}
        return {}

    def _column_names(self) -> list[str] | None:
        named = self.data.column_names and self.module is None and self.arrangement == "sequence"
        return list(self.data.column_names or ()) if named else None

    def layout(self, block: Block) -> dict[str, Any]:
        regular = self.arrangement == "image" and self.groups is None and len(self._shapes) == 1
        names = self._column_names()
        if names and self.groups is not None:
            names = [" + ".join(names[c] for c in group if c < len(names)) for group in self.groups]
        return {
            "grid": self.tokens.grid(self.values(block.encoded)) if regular else None,
            "position_names": names,
        }

    def warnings(self, block: Block) -> list[str]:
        model, first, found = self.model, self.first, []
        if self.module is model.embedding and model.embedding_caveat:
            row = block.counted.sum(axis=1).argmax(keepdims=True)
            found.append(model.embedding_caveat(model, block.batch(row).inputs))
        stated = first.has("special_tokens_mask") or self.where or self.special
        if model.config is not None and first.has("input_ids") and not stated:
            found.append(
                "Without a tokenizer, special tokens such as [CLS] can't be told from words, and "
                "are counted. Use load_model(model, processor=tokenizer), or tokenize with "
                "return_special_tokens_mask=True."
            )
        if self.arrangement == "image":
            found.append(_appearance.outside_the_grid(self.tokens, self.values(block.encoded)))
        if self.perturbation.sigma:
            clean, module = block.encoded, self.module
            values = self.values(clean) if module is None else self._output(module, clean.inputs)
            found.append(rounded_away(values, self.perturbation.sigma, self.units))
            if self._asked_units is None and self._is_table():
                table = self._data_values.table(1000)
                found.append(unequal_columns(table, block.allowed[0], self.data.column_names))
        return [warning for warning in found if warning]


def _like(new: Any, old: Tensor) -> Tensor:
    if not isinstance(new, Tensor) or new.shape != old.shape:
        raise InputError(
            f"The perturbation must return a tensor of the tokens' shape, {tuple(old.shape)}, "
            f"not {tuple(new.shape) if isinstance(new, Tensor) else type(new).__name__}."
        )
    cast = new.to(old.dtype)
    if not old.is_floating_point() and new.dtype != old.dtype and (cast.to(new) != new).any():
        raise InputError(
            f"The perturbation gave values that the {old.dtype} tokens can't hold. "
            "Give whole numbers in their range, or convert the data to floats."
        )
    return cast.to(old.device)
