"""Training each arm once for each seed, and taking every reading from that one model."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

import flipscope as fs
from flipscope.core import derive_seed
from flipscope.models import scale_pixels, tokenizer_from_json, train_tokenizer
from flipscope.studies.spec import Context, Outcome, Source, Trial
from flipscope.training import Training

from ..shared.data import Data, Split, images, sample_rows, texts
from ..shared.running import (
    flops_of_one_step,
    in_turn,
    pack,
    pinned_measure,
    quiet,
    scores_on,
    train_to,
    unpack,
)
from .config import PRESETS as PRESETS
from .config import Config, Network, Probe, TextDesign
from .networks import EPS, image_network, text_network

EDITS = ("typo", "delete")
WARM_UP = 0.1
"""The share of the steps over which the learning rate rises. It then falls linearly to zero."""
_CHECK_EVERY, _CHECK_SIZE, _TEST_BATCH = 50, 2048, 256


class Clipped(fs.Gaussian):
    """Gaussian noise, after which each number is cut back to [-1, 1].

    That is the range of a pixel, and the root mean square of a normed embedding.
    """

    def __call__(self, tokens: Tensor, *, keys: Tensor, context: fs.Context) -> Tensor:
        return super().__call__(tokens, keys=keys, context=context).clamp(-1, 1)


class Normed(fs.Gaussian):
    """Gaussian noise on a normed embedding, and then the norm again, as in the authors' RoBERTa."""

    def __call__(self, tokens: Tensor, *, keys: Tensor, context: fs.Context) -> Tensor:
        noised = super().__call__(tokens, keys=keys, context=context)
        return functional.layer_norm(noised, noised.shape[-1:], eps=EPS)


_NOISES: dict[str, Any] = {"noise": fs.Gaussian, "normed": Normed, "clipped": Clipped}
_OTHERS: dict[str, Any] = {
    "swap": fs.Swap,
    "resample": fs.Resample,
    "typo": fs.Typo,
    "delete": fs.Delete,
}


def trials(config: Config) -> Iterator[Trial]:
    for name, design in config.designs().items():
        sample = {"name": design.data, "train": design.train, "test": design.test}
        needs: dict[str, Any] = {"data": Source(images, sample)}
        if isinstance(design, TextDesign):
            needs = {"data": Source(texts, sample)}
            sizes = design.model_dump(include={"vocabulary", "max_length"})
            needs["tokens"] = Trial(tokenize, sizes, needs=dict(needs))
        effort = design.model_dump(include={"sigma", "examples", "positions", "edited"})
        for seed in range(config.first_seed, config.first_seed + design.seeds):
            for arm in design.arms:
                settings = {"arm": arm, "seed": seed, "network": design.network(arm)}
                settings |= design.model_dump(include={"patch"})
                run = Trial(train, settings, needs=needs, labels={"data_set": name})
                yield Trial(read, effort | {"probes": design.probes()}, needs=needs | {"run": run})


def _encoded(examples: Any, tokenizer: Any) -> Any:
    """A model's inputs for those images or, with a tokenizer, texts."""
    if tokenizer is None:
        return scale_pixels(examples)
    return dict(tokenizer(examples, padding=True, truncation=True, return_tensors="pt"))


def tokenize(context: Context, *, vocabulary: int, max_length: int) -> dict[str, Any]:
    """One tokenizer for every arm and seed, and the training texts as it encodes them."""
    split: Split = context.needs["data"].train
    tokenizer = train_tokenizer(split.inputs, vocabulary=vocabulary, max_length=max_length)
    described = (tokenizer.backend_tokenizer.to_str(), dict(tokenizer.special_tokens_map))
    inputs = _encoded(split.inputs, tokenizer)
    context.artifacts["tokenizer"] = pack(described)
    context.artifacts["encoded"] = pack(
        (inputs["input_ids"].int(), inputs["attention_mask"].sum(dim=1))
    )
    return {"pieces": len(tokenizer)}


def train(
    context: Context, *, arm: str, seed: int, network: Network, patch: int | None = None
) -> dict[str, Any]:
    """Train one arm, by one cycle of Adam. A seed gives every arm the same batches."""
    data: Data = context.needs["data"]
    model, tokenizer = _untrained(context, arm, seed, network, patch)
    examples: Any
    if tokenizer is None:
        examples = scale_pixels(data.train.inputs), torch.tensor(data.train.labels)
    else:
        ids, lengths = unpack(context.needs["tokens"].artifact("encoded"))
        examples = ByLength(ids, lengths, torch.tensor(data.train.labels), network.batch_size, seed)
    steps = network.epochs * math.ceil(len(data.train.labels) / network.batch_size)
    if network.flops:
        a_step = flops_of_one_step(model, examples, batch_size=network.batch_size)
        steps = math.ceil(network.flops / a_step)
    run = Training(
        model.to(context.device),
        examples,
        batch_size=network.batch_size,
        learning_rate=network.learning_rate,
        schedule=lambda step: min((step + 1) / WARM_UP, (steps - step) / (1 - WARM_UP)) / steps,
        clip=1.0,
        check_every=_CHECK_EVERY,
        check_size=min(_CHECK_SIZE, len(data.train.labels)),
        precision="float32",
        seed=seed,
    )
    train_to(context, run, steps, network.accuracy)
    encode = functools.partial(_encoded, tokenizer=tokenizer)
    scores = scores_on(context, model.eval(), data.test.inputs, encode, _TEST_BATCH)
    return {
        "parameters": sum(weight.numel() for weight in model.parameters()),
        "steps": run.step,
        "train_accuracy": run.accuracy(),
        "test_accuracy": np.mean(scores.argmax(1).numpy() == data.test.labels),
        "commonest_label": np.bincount(data.test.labels).max() / len(data.test.labels),
        "test_examples": len(data.test.labels),
    }


class ByLength:
    """Each epoch's texts in batches of like length, so that little of a batch is padding."""

    def __init__(self, ids: Tensor, lengths: Tensor, labels: Tensor, size: int, seed: int) -> None:
        self.ids, self.lengths, self.labels, self.seed = ids, lengths, labels, seed
        self.size, self.per_epoch = size, math.ceil(len(labels) / size)
        self._batches = functools.lru_cache(maxsize=1)(self._epoch)

    def __call__(self, generator: torch.Generator, step: int) -> tuple[dict[str, Tensor], Tensor]:
        if step < 0:  # Training accuracy is read on these, so they are a plain sample.
            rows = torch.randint(len(self.labels), (self.size,), generator=generator)
        else:
            rows = self._batches(step // self.per_epoch)[step % self.per_epoch]
        real = torch.arange(int(self.lengths[rows].max())) < self.lengths[rows, None]
        ids = self.ids[rows, : real.shape[1]].long()
        return {"input_ids": ids, "attention_mask": real.long()}, self.labels[rows]

    def _epoch(self, epoch: int) -> list[Tensor]:
        generator = torch.Generator().manual_seed(derive_seed(self.seed, "epoch", epoch))
        jitter = torch.rand(len(self.lengths), generator=generator)
        batches = (self.lengths + jitter).argsort().tensor_split(self.per_epoch)
        return [batches[at] for at in torch.randperm(self.per_epoch, generator=generator)]


@quiet()
def read(
    context: Context,
    *,
    probes: tuple[Probe, ...],
    sigma: float,
    examples: int,
    positions: int,
    edited: int | None = None,
) -> dict[str, Any]:
    """Sensitivity under each probe. A seed gives every arm the same examples and draws."""
    run: Outcome = context.needs["run"]
    data: Data = context.needs["data"]
    seed = run["seed"]
    network, tokenizer = _untrained(context, **run.settings)
    network.load_state_dict(unpack(run.artifact("weights")))
    network.to(context.device).eval()
    model = network if tokenizer is None else fs.load_model(network, processor=tokenizer)

    @functools.cache
    def sample(held_out: bool, off_grid: bool, edit: bool) -> tuple[Any, Any]:
        """The inputs, and which of their tokens count."""
        split = data.test if held_out else data.train
        rows = sample_rows(len(split.labels), edited if edit else examples, seed=seed)
        if tokenizer is None:
            pixels = scale_pixels(split.inputs[rows])
            patches = fs.Patches(run["patch"], offset=off_grid * (run["patch"] // 2), layout="chw")
            every = torch.ones(len(rows), patches.count(pixels), dtype=torch.bool)
            return pixels, dataclasses.replace(patches, where=some_of(every, positions, seed))
        chosen = [split.inputs[row] for row in rows]
        if edit:
            return chosen, fs.Words()
        encoded = _encoded(chosen, tokenizer)
        ordinary = ~torch.isin(encoded["input_ids"], torch.tensor(tokenizer.all_special_ids))
        return encoded, fs.Positions(where=some_of(ordinary, positions, seed))

    def sensitivity(probe: Probe) -> float:
        inputs, tokens = sample(probe.held_out, probe.off_grid, probe.kind in EDITS)
        noise = _NOISES.get(probe.kind)
        perturbation = noise(probe.multiple * sigma) if noise else _OTHERS[probe.kind]()
        options = {"tokens": tokens, "units": "native", "seed": seed}
        options["shortcuts"] = ["batching"] if tokenizer is None else ["batching", "padding"]
        found = pinned_measure(model, inputs, perturbation, draws=1, **options)
        return found.sensitivity or 0.5 / found.samples  # Half a flip, so that ratios exist.

    return {"sensitivities": in_turn(context, sensitivity, probes)}


def some_of(allowed: Tensor, most: int, seed: int) -> Tensor:
    """At most so many of each row's allowed positions, drawn uniformly.

    Flips gather in a few examples, so a few tokens from many examples say more than all the tokens
    of a few. An example's mean over them is still unbiased.

    >>> some_of(torch.tensor([[True] * 5, [True] + [False] * 4]), 2, seed=0).sum(dim=1)
    tensor([2, 1])
    """
    generator = torch.Generator().manual_seed(derive_seed(seed, "positions"))
    scores = torch.rand(allowed.shape, generator=generator).masked_fill(~allowed, 2)
    return allowed & (scores.argsort(dim=1).argsort(dim=1) < most)


def _untrained(
    context: Context, arm: Any, seed: int, network: Network, patch: int | None
) -> tuple[nn.Module, Any]:
    """The arm's model, and its tokenizer if it reads text."""
    data: Data = context.needs["data"]
    shared = {"classes": data.classes, "seed": seed}
    if patch is not None:
        shape = data.train.inputs.shape[1:]
        return image_network(arm, network, patch=patch, shape=shape, **shared), None
    tokens: Outcome = context.needs["tokens"]
    text, special = unpack(tokens.artifact("tokenizer"))
    tokenizer = tokenizer_from_json(text, max_length=tokens["max_length"], special=special)
    sizes = {"vocabulary": len(tokenizer), "max_length": tokens["max_length"]}
    return text_network(arm, network, **sizes, **shared), tokenizer
