"""In a causal model, a token depends only on those before it, so each distinct one is computed
once. Options, and the clean answer under teacher forcing, are branches after their prompts."""

import functools
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from flipscope.core import Indices
from flipscope.runtime import Batch, Outputs
from flipscope.sensitivity.engine._edited import score_edits
from flipscope.sensitivity.engine._probe import Probe
from flipscope.sensitivity.engine._scorer import Scored, Scorer
from flipscope.sensitivity.engine.shortcuts._shortcut import Shortcut
from flipscope.sensitivity.experiment import Block, Draws, TextSite, module_name, output_of
from flipscope.sensitivity.model import Tree

_SIZE_OF_A_ROW, _SIZE_WITH_ALL_LOGITS = 4, 16
"""In a batch, as tokens. The tree cuts its own passes, so only the outputs' memory counts."""


class TokenTree(Shortcut):
    name = "token-tree"

    def applies(self, probe: Probe) -> bool:
        # A model whose generated logits are processed, as by a repetition penalty, has none.
        return probe.model.trees is not None

    def promising(self, probe: Probe, scorer: Scorer) -> bool:
        # The layers below a changed one are run on every prompt whole.
        module = scorer.experiment.site.module
        in_a_layer = module is not None and re.search(
            r"\.\d", module_name(probe.model, module) or ""
        )
        return probe.model.forward.can.continues or (probe.is_large and not in_a_layer)

    def wrap(self, scorer: Scorer) -> Scorer:
        model, site = scorer.experiment.model, scorer.experiment.site
        assert model.trees is not None
        schedule = _Schedule(model.trees(model))
        allowed = next(site.blocks(np.zeros(1, dtype=np.int64))).allowed[0]
        share = (1 - allowed.argmax() / len(allowed)) / 2
        return replace(scorer, schedule=schedule.draws, clean_schedule=schedule.clean, share=share)

    def established(self, probe: Probe, wrapped: Scorer) -> bool:
        """`Model.trees` has checked the structure. Here real draws must give the plain scores,
        when all of them are expected to answer as the first does."""
        draws, reference = probe.reference(wrapped)
        replies = (
            reference.outputs[:1].repeat(len(draws)) if probe.model.forward.can.continues else ()
        )
        examples = probe.block.indices[draws.rows].tolist()
        return probe.agrees(
            replace(wrapped, clean_outputs=dict(zip(examples, replies, strict=False)))
        )


class _Schedule:
    def __init__(self, new_tree: Callable[[Any, Any], Tree]) -> None:
        self._new_tree = new_tree
        self._trees: dict[Any, Tree] = {}
        """By function: the model's own, and any copy."""

    def draws(self, scorer: Scorer, block: Block, draws: Draws) -> Scored:
        site = scorer.experiment.site
        if isinstance(site, TextSite):
            return score_edits(site, block, draws, scorer.clean, scorer.seen)

        def work(part: Indices, forward: Any) -> Outputs:
            if forward is None or site.module is None or site.model.config.is_encoder_decoder:
                return scorer.perturbed(block, draws[part], forward)
            forward = functools.partial(forward, altered=_altered(scorer, block, draws[part]))
            return scorer.call(block.batch(draws.rows[part]), forward)

        return self._batches(scorer, block, draws.rows, work)

    def clean(self, scorer: Scorer, block: Block, rows: Indices) -> Scored:
        return self._batches(
            scorer, block, rows, lambda part, forward: scorer.call(block.batch(rows[part]), forward)
        )

    def _batches(
        self, scorer: Scorer, block: Block, rows: Indices, work: Callable[[Indices, Any], Outputs]
    ) -> Scored:
        model, examples, clean = scorer.experiment.model, block.indices[rows], scorer.clean_outputs
        trees, function = self._trees if scorer.remembers else {}, scorer.function

        def tree() -> Tree:
            return trees.pop(function, None) or self._new_tree(function, _module(scorer))

        def forward(part: Indices, inputs: Batch, altered: Any = None) -> Outputs:
            known = clean if model.forward.can.continues else {}
            expected = [known[at].tokens if at in known else () for at in examples[part].tolist()]
            own = tree()  # If a pass fails, as for want of memory, its half-built tree is dropped.
            outputs, more = own(inputs, expected, altered or {})
            trees[function] = own
            scorer.spend(more)
            return outputs

        trees[function], sizes = tree(), scorer.batcher.sizes(block, rows)
        fits = sizes <= trees[function].longest_prompt(block.encoded.inputs)
        if not model.config.is_encoder_decoder:
            light = model.readout.classifies or model.forward.can.continues
            sizes = np.where(fits, _SIZE_OF_A_ROW if light else _SIZE_WITH_ALL_LOGITS, sizes)
        order = np.argsort(examples, kind="stable")
        shared, alone = order[fits[order]], order[~fits[order]]
        yield from scorer.batcher.map(
            lambda part: work(part, functools.partial(forward, part)),
            shared,
            sizes[shared],
            across_lengths=True,
        )
        yield from scorer.batcher.map(lambda part: work(part, None), alone, sizes[alone])


def _module(scorer: Scorer) -> Any:
    """The module whose output is changed, if any, in the scorer's own function."""
    model, module = scorer.experiment.model, scorer.experiment.site.module
    return None if module is None else scorer.function.get_submodule(module_name(model, module))


def _altered(scorer: Scorer, block: Block, draws: Draws) -> dict[tuple[int, int], Tensor]:
    """The embeddings that the draws change, by (draw, column). The model runs only that far."""
    site, module = scorer.experiment.site, _module(scorer)
    found: dict[tuple[int, int], Tensor] = {}

    def work(part: Indices) -> None:
        with site.apply(block, draws[part], scorer.function) as encoded:
            given = {name: encoded.given[name] for name in ("input_ids", "attention_mask")}
            vectors = output_of(module, lambda: scorer.function(**given))
        for rows, columns in block.members(draws[part]):
            places = zip(part[rows].tolist(), columns.tolist(), strict=True)
            found.update(zip(places, vectors[rows, columns], strict=True))

    sizes = scorer.batcher.sizes(block, draws.rows)
    list(scorer.batcher.map(work, np.arange(len(draws)), sizes, across_lengths=True))
    return found
