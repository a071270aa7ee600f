"""Training each arm once for each seed, and taking every reading from that one model."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import flipscope as fs
from flipscope.core import derive_seed
from flipscope.models import denormals_flushed, tokenizer_from_json, train_tokenizer
from flipscope.sensitivity import random_order
from flipscope.studies.builtin.shared.real_data import Data, Split, images, texts
from flipscope.studies.builtin.shared.real_models import graded, tensors
from flipscope.studies.builtin.shared.running import pack, quiet, unpack
from flipscope.studies.spec import Context, Outcome, Source, Trial, stored_as
from flipscope.training import Training

from .changes import EDITS, Change, changes_of
from .config import Config, Network, TextTask, network_of
from .networks import image_network, text_network

WARM_UP = 0.1
"""The share of the steps over which the learning rate rises. It then falls linearly to zero."""
_CHECK_EVERY, _CHECK_SIZE = 100, 4096


def trials(config: Config) -> Iterator[Trial]:
    tasks = config.tasks()
    for count in range(max(task.seeds for task in tasks.values())):
        for name, task in tasks.items():
            if count >= task.seeds:
                continue
            sample = {"name": task.data, "train": task.train, "test": task.test}
            needs: dict[str, Any] = {}
            effort = task.model_dump(include={"sigma", "examples", "positions", "edited"})
            shared = task.model_dump(include={"patch"}) | {"seed": config.first_seed + count}
            if isinstance(task, TextTask):
                needs["data"] = Source(texts, sample)
                sizes = task.model_dump(include={"vocabulary", "max_length"})
                needs["tokens"] = Trial(tokenize, sizes, needs=dict(needs))
            else:
                needs["data"] = Source(images, sample)
            for arm in task.arms:
                settings = shared | {"arm": arm, "network": network_of(task, arm)}
                run = Trial(train, settings, needs=needs, labels={"task": name})
                yield Trial(
                    read, effort | {"changes": changes_of(task)}, needs=needs | {"run": run}
                )


@stored_as("normalisation.tokenize")
def tokenize(context: Context, *, vocabulary: int, max_length: int) -> dict[str, Any]:
    """One tokenizer for every arm and seed, and the training texts as it encodes them."""
    split: Split = context.needs["data"].train
    tokenizer = train_tokenizer(split.inputs, vocabulary=vocabulary, max_length=max_length)
    described = (tokenizer.backend_tokenizer.to_str(), dict(tokenizer.special_tokens_map))
    inputs: Any = tensors(split, tokenizer)[0]
    context.artifacts["tokenizer"] = pack(described)
    context.artifacts["encoded"] = pack(
        (inputs["input_ids"].int(), inputs["attention_mask"].sum(dim=1))
    )
    return {"pieces": len(tokenizer)}


@stored_as("normalisation.train")
def train(
    context: Context, *, arm: str, seed: int, network: Network, patch: int | None = None
) -> dict[str, Any]:
    """One cycle of Adam. A seed gives every arm the same batches."""
    data: Data = context.needs["data"]
    model, tokenizer = _untrained(context, arm, seed, network, patch)
    examples: Any
    if tokenizer is None:
        examples = tensors(data.train)
    else:
        ids, lengths = unpack(context.needs["tokens"].artifact("encoded"))
        examples = ByLength(ids, lengths, torch.tensor(data.train.labels), network.batch_size, seed)
    steps = network.epochs * math.ceil(len(data.train.labels) / network.batch_size)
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
    if context.resumed:
        run.restore(context.resumed)
    with denormals_flushed():
        while run.step < steps:
            pause = min(run.step + _CHECK_EVERY, steps)
            if run.until(steps=pause, accuracy=network.accuracy) == "accuracy":
                break
            context.progress(run.step, steps)
            context.checkpoint(run.state)
    context.artifacts["weights"] = pack(model.state_dict())
    return {
        "parameters": sum(weight.numel() for weight in model.parameters()),
        "steps": run.step,
        "train_accuracy": run.accuracy(),
        "test_accuracy": graded(model, data, tokenizer)["test_accuracy"],
        "commonest_label": np.bincount(data.test.labels).max() / len(data.test.labels),
        "train_examples": len(data.train.labels),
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


@stored_as("normalisation.read")
@quiet()
def read(
    context: Context,
    *,
    changes: tuple[Change, ...],
    sigma: float,
    examples: int,
    positions: int,
    edited: int | None = None,
) -> dict[str, Any]:
    """Sensitivity under each change. A seed gives every arm the same examples and draws."""
    run: Outcome = context.needs["run"]
    data: Data = context.needs["data"]
    seed = run["seed"]
    network, tokenizer = _untrained(context, **run.settings)
    network.load_state_dict(unpack(run.artifact("weights")))
    network.to(context.device).eval()
    model = network if tokenizer is None else fs.load_model(network, processor=tokenizer)

    @functools.cache
    def sample(held_out: bool, edit: bool) -> tuple[Any, Any]:
        """The inputs, and which of their tokens count."""
        split = data.test if held_out else data.train
        rows = random_order(len(split.labels), edited if edit else examples, seed=seed)
        if tokenizer is None:
            pixels: Any = tensors(Split(split.inputs[rows], split.labels[rows]))[0]
            count = fs.Patches(run["patch"], layout="chw").count(pixels)
            where = some_of(torch.ones(len(rows), count, dtype=torch.bool), positions, seed)
            return pixels, fs.Patches(run["patch"], layout="chw", where=where)
        chosen = Split([split.inputs[row] for row in rows], split.labels[rows])
        if edit:
            return chosen.inputs, fs.Words()
        encoded: Any = tensors(chosen, tokenizer)[0]
        ordinary = ~torch.isin(encoded["input_ids"], torch.tensor(tokenizer.all_special_ids))
        return encoded, fs.Positions(where=some_of(ordinary, positions, seed))

    found: list[dict[str, Any]] = unpack(context.resumed) if context.resumed else []
    for change in changes[len(found) :]:
        inputs, tokens = sample(change.held_out, change.kind in EDITS)
        m = fs.measure(
            model,
            inputs,
            change.perturbation(sigma),
            tokens=tokens,
            units="native",
            draws=1,
            seed=seed,
            shortcuts=["batching"] if tokenizer is None else ["batching", "padding"],
            record_flips=False,
        )
        found.append({"sensitivity": m.sensitivity, "flips": m.flips, "draws": m.samples})
        context.progress(len(found), len(changes))
        context.checkpoint(lambda: pack(found))
    return {"readings": found}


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
