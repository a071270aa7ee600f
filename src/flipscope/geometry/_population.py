"""Many small recognisers, evaluated together on one set of strings.

The forward pass is cut into stages, each with its own block of weights, so that a change to one
block reuses everything below it. Biases are 0 and gains 1, as `initialise` leaves them. States are
(model, width, position, string): at widths like 8, only the last axis is long enough to vectorise.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from flipscope.geometry._initialisation import spread
from flipscope.geometry._recogniser import Recogniser, attention_weights, layers_of
from flipscope.geometry._swarm import Stage, outputs
from flipscope.geometry._tokens import all_tokens, tokens_of


class Population:
    """The stages of recognisers shaped like `model`. The last gives logits, (model, string)."""

    def __init__(self, model: Recogniser, bits: Tensor, init: str, scale: float) -> None:
        self.model, self.init, self.scale = model, init, scale
        layers = layers_of(model)
        self.layer = layers[0]
        like = model.embedding.weight
        self.length = length = bits.shape[1] + 1

        self.position, self.symbol = all_tokens(length - 1, like.device)
        held = nn.functional.one_hot(tokens_of(bits), len(self.position))
        self.holds = held.permute(2, 1, 0).contiguous().to(like)  # (token, position, string)
        self.present = self.holds.sum(dim=1, keepdim=True)
        self.encoding = model._encoding(length).detach()[self.position]

        self.blocks: list[Sequence[nn.Module]] = []
        self.stages: list[Stage] = []
        learned = [model.position_embedding] if model.positions == "learned" else []
        self._add(self._embed, model.embedding, *learned, paired=False)
        for layer in layers:
            attend = self._attend_to_tokens if layer is layers[0] else self._attend
            parts = layer.attention
            asking = slice(-1, None) if layer is layers[-1] else slice(None)
            self._add(partial(attend, asking), parts.query, parts.key, parts.value, parts.output)
            self._add(self._mlp, layer.up, layer.down)
        self._add(self._read_out, model.readout, paired=False)

    def logits(self, normals: Sequence[Tensor]) -> Tensor:
        """(model, string), from each stage's numbers. Gradients pass through it."""
        return outputs(self.stages, normals)[-1]

    def spreads(self) -> Tensor:
        """With Gaussian weights, what each number is multiplied by, through all the stages."""
        shapes = [shape for block in self.blocks for shape in _shapes(block)]
        spreads = [torch.full([s.numel()], spread(self.init, self.scale, s)) for s in shapes]
        return torch.cat(spreads)

    def weights(self, stage: int, normals: Tensor) -> list[Tensor]:
        """A stage's matrices, each with a leading axis over models."""
        shapes = _shapes(self.blocks[stage])
        units = torch.erf(normals / math.sqrt(2)) if self.init.endswith("uniform") else normals
        parts = units.split([shape.numel() for shape in shapes], dim=1)
        return [
            part.unflatten(1, shape) * spread(self.init, self.scale, shape)
            for part, shape in zip(parts, shapes, strict=True)
        ]

    def _add(self, step: Callable[..., Tensor], *modules: nn.Module, paired: bool = True) -> None:
        index, shapes = len(self.stages), _shapes(modules)
        self.blocks.append(modules)
        size = sum(shape.numel() for shape in shapes)
        self.stages.append(
            Stage(
                size,
                lambda normals, below: step(below, *self.weights(index, normals)),
                partial(_turned, shapes),
                _paired_units(shapes) if paired else (torch.ones(size, dtype=torch.long),),
            )
        )

    def _embed(self, _: Tensor, symbols: Tensor, positions: Tensor | None = None) -> Tensor:
        """The 2N + 1 distinct inputs to the first layer, (model, width, token)."""
        encoding = self.encoding
        if positions is not None:
            encoding = self.model.position_scale * positions[:, self.position]
        return (symbols[:, self.symbol] + encoding).mT.contiguous()

    def _attend_to_tokens(
        self, asking: slice, tokens: Tensor, query: Tensor, key: Tensor, value: Tensor, out: Tensor
    ) -> Tensor:
        """The first layer's attention: a table of scores, less the tokens that a string lacks."""
        kind, holds = self.layer.attention.kind, self.holds[:, asking]
        seen = self.before(tokens)
        queries, keys, values = (self._by_head(matrix @ seen) for matrix in (query, key, value))
        table = keys.mT @ queries / math.sqrt(keys.shape[2])
        scores = (table @ holds.flatten(1)).unflatten(-1, holds.shape[1:])
        if kind in ("softmax", "log-length"):
            scores = scores.add_(self.present.log())
        else:
            scores = scores.mul_(self.present)
        weights = attention_weights(scores, kind, dim=2, length=self.length)
        written = torch.einsum("mwhd,mhdt->mwht", out.unflatten(2, values.shape[1:3]), values)
        states = (tokens @ holds.flatten(1)).baddbmm_(
            written.flatten(2), weights.flatten(3).flatten(1, 2)
        )
        return self._after(states.unflatten(2, holds.shape[1:]), self.layer.attention_norm)

    def _attend(
        self, asking: slice, states: Tensor, query: Tensor, key: Tensor, value: Tensor, out: Tensor
    ) -> Tensor:
        kind, seen = self.layer.attention.kind, self.before(states)
        queries = self._by_head(_times(query, seen[:, :, asking]))
        queries = queries / math.sqrt(queries.shape[2])
        if queries.shape[3] == 1:
            # One query: apply the key and value matrices to it, not to every position.
            probes = self._by_head(key).mT @ queries[:, :, :, 0]
            scores = (probes[:, :, :, None] * seen[:, None]).sum(dim=2, keepdim=True)
            mixed = (attention_weights(scores, kind, dim=3) * seen[:, None]).sum(dim=3)
            gathered = (self._by_head(value) @ mixed)[:, :, :, None]
        else:
            keys, values = self._by_head(_times(key, seen)), self._by_head(_times(value, seen))
            weights = attention_weights(torch.einsum("mhdis,mhdjs->mhsij", queries, keys), kind)
            gathered = torch.einsum("mhsij,mhdjs->mhdis", weights, values)
        states = _times(out, gathered.flatten(1, 2)).add_(states[:, :, asking])
        return self._after(states, self.layer.attention_norm)

    def _mlp(self, states: Tensor, up: Tensor, down: Tensor) -> Tensor:
        change = _times(down, self.layer.activate(_times(up, self.before(states))))
        return self._after(change.add_(states), self.layer.mlp_norm)

    def _read_out(self, states: Tensor, readout: Tensor) -> Tensor:
        return (readout.mT * states[:, :, 0]).sum(dim=1)

    def _by_head(self, rows: Tensor) -> Tensor:
        return rows.unflatten(1, (self.layer.attention.heads, -1))

    def before(self, states: Tensor) -> Tensor:
        """What attention or an MLP reads of its input."""
        norm = self.layer.mlp_norm
        return _normalise(states.clone(), norm) if self.layer.norm == "pre" else states

    def _after(self, states: Tensor, norm: nn.LayerNorm | None) -> Tensor:
        return states if self.layer.norm == "pre" else _normalise(states, norm)


def _shapes(block: Sequence[nn.Module]) -> list[torch.Size]:
    return [module.get_parameter("weight").shape for module in block]


def _turned(shapes: Sequence[torch.Size], normals: Tensor, rotation: Tensor) -> Tensor:
    """A block's matrices read the states, except that the last of several writes to them."""
    width, written = rotation.shape[1], shapes[-1].numel() if len(shapes) > 1 else 0
    reading, writing = normals.split([normals.shape[1] - written, written], dim=1)
    reading = reading.unflatten(1, (-1, width)) @ rotation.mT
    writing = rotation @ writing.unflatten(1, (width, written // width))
    return torch.cat([reading.flatten(1), writing.flatten(1)], dim=1)


def _paired_units(shapes: Sequence[torch.Size]) -> tuple[Tensor, ...]:
    """A part for each pair of matrices: query and key, value and output, or up and down.

    A unit is a row of the first with the row of the key, or else the column, that it meets.
    """
    units = [torch.arange(1, rows + 1)[:, None].expand(rows, columns) for rows, columns in shapes]
    units[-1] = units[-2].T
    return tuple(
        torch.cat([unit.flatten() * (index // 2 == pair) for index, unit in enumerate(units)])
        for pair in range(len(shapes) // 2)
    )


def _times(matrices: Tensor, states: Tensor) -> Tensor:
    return torch.bmm(matrices, states.flatten(2)).unflatten(2, states.shape[2:])


def _normalise(states: Tensor, norm: nn.LayerNorm | None) -> Tensor:
    """Layer norm over axis 1, which overwrites `states`. The variance's floor makes 0/0 zero."""
    if norm is None:
        return states
    width = states.shape[1]
    states.sub_(states.sum(dim=1, keepdim=True), alpha=1 / width)
    variance = (states * states).sum(dim=1, keepdim=True).div_(width)
    factor = variance.add_(max(norm.eps, torch.finfo(states.dtype).tiny)).rsqrt_()
    return states * factor if states.requires_grad else states.mul_(factor)
