"""A text model with its tokenizer: a classifier as it stands, and the base of other tasks."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from flipscope.models.tasks._embedding import embedding_block, embedding_caveat, embedding_rms
from flipscope.models.tasks._prompts import PromptEncoder
from flipscope.models.tasks._task import TaskOptions
from flipscope.models.tasks._templates import check_template
from flipscope.models.tasks._tokenizing import UNLIMITED, TextEncoder
from flipscope.runtime import (
    Batch,
    OnnxModel,
    guarded,
    is_pretrained,
    pad_token_of,
    scores_in,
    values_of,
    with_pad_token,
)
from flipscope.sensitivity import (
    Capabilities,
    Forward,
    Model,
)


def text_model(
    bare: Model,
    tokenizer: Any,
    options: TaskOptions,
    *,
    causal: bool = False,
    prompted: bool = False,
) -> Model:
    """Noise goes on the embedding block's output, in units of that output's root mean square.

    A `prompted` model is a language model, which also reads records and chats.
    """
    if not prompted:
        options.refuse_prompting(bare.name)
    check_template(options.template, takes_records=prompted)
    parts = [] if bare.module is None else bare.module.modules()
    pretrained = next(filter(is_pretrained, parts), None)
    config = bare.config if pretrained is None else pretrained.config
    exported = isinstance(bare.function, OnnxModel)
    embedding = None if exported else embedding_block(bare.module, pretrained)
    longest = _longest(config, embedding, tokenizer)
    kind = PromptEncoder if prompted else TextEncoder
    encoder = kind(bare.name, tokenizer, options, longest, causal)
    if (own := pad_token_of(config)) is not None and 0 <= own < len(tokenizer):
        encoder.filler = own  # A decoder's classifier looks for this one, not the tokenizer's.
    model = replace(
        bare,
        encoder=encoder,
        forward=_calling(bare, encoder),
        vocabulary=encoder.vocabulary,
        embedding=embedding,
        embedding_caveat=None if exported else embedding_caveat,
    )
    return model if exported else replace(model, units=functools.partial(embedding_rms, model))


def _calling(bare: Model, encoder: TextEncoder) -> Forward:
    """A module's one argument could be the ids or the whole batch, and only a call can tell."""
    forward = TextForward(bare.function)
    if isinstance(bare.function, OnnxModel) and len(bare.function.inputs) == 1:
        return _OnIds(bare.function)
    if forward.takes_keywords(("input_ids", "attention_mask")):
        return forward
    ids = bare.placed(encoder.vocabulary.symbols()[:8].repeat(2, 1))
    try:
        with guarded([bare]):
            bare.function(ids)
    except (IndexError, TypeError, AttributeError):
        return forward
    except Exception:  # It took the ids. Real ones will show whether it can run on them.
        pass
    return _OnIds(bare.function)


class TextForward(Forward):
    def __call__(self, function: Callable[..., Any], inputs: Batch) -> Tensor:
        with with_pad_token(function, inputs) as padded:
            given = {k: v for k, v in padded.items() if k != "special_tokens_mask"}
            for names in (given, ("input_ids", "attention_mask")):
                if self.takes_keywords(names):
                    return scores_in(function(**{name: given[name] for name in names}))
            return scores_in(function(given))


class _OnIds(Forward):
    can = Capabilities(padding=None)

    def __call__(self, function: Callable[..., Any], inputs: Batch) -> Tensor:
        return scores_in(function(values_of(inputs, "input_ids")))


def _longest(config: Any, embedding: nn.Module | None, tokenizer: Any) -> int:
    if config is not None and not config.is_encoder_decoder:
        config = config.get_text_config()
    positions = getattr(config, "max_position_embeddings", None) or UNLIMITED
    # RoBERTa and its kin number their positions from after the padding index.
    skipped = getattr(getattr(embedding, "position_embeddings", None), "padding_idx", None)
    positions -= 0 if skipped is None else skipped + 1
    return int(min(positions if positions > 0 else UNLIMITED, tokenizer.model_max_length))
