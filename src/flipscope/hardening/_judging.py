"""Whether hardening helped, judged on examples that it never trained on."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from torch.utils.data import Subset

from flipscope.core import Indices, InputError
from flipscope.data import Examples
from flipscope.runtime import guarded
from flipscope.sensitivity import (
    Comparison,
    Delete,
    Gaussian,
    Hasher,
    IndexedData,
    Mask,
    Model,
    Rewrite,
    Typo,
    as_perturbation,
    faults,
    random_order,
)

_FEWEST_EXAMPLES, _MOST_HELD_OUT = 10, 1000
_LEAST_KAPPA = 0.8


def split(source: IndexedData, test: IndexedData | None, seed: int) -> tuple[Indices, Indices]:
    """The examples to train on, and those held out: a fifth, unless there is a `test`. No copy of
    an example that judges is trained on."""
    order = random_order(len(source), None, seed)
    held = np.sort(order[: min(len(source) // 5, _MOST_HELD_OUT) * (test is None)])
    judges = _contents(source, held) if test is None else _contents(test, np.arange(len(test)))
    seen = set(judges)
    trained = order[[content not in seen for content in _contents(source, order)]]
    if (test is None and len(source) < _FEWEST_EXAMPLES) or not len(trained):
        raise InputError(
            f"Of {len(source):,} examples, too few are left to train on, apart from those that "
            f"judge the result. Give at least {_FEWEST_EXAMPLES} different ones, and better "
            "thousands. They need no labels."
        )
    return trained, held


def _contents(source: IndexedData, indices: Indices) -> list[str]:
    read = source.file_bytes or source.example
    return [Hasher(read(index)).hexdigest() for index in indices.tolist()]


def subset(source: IndexedData, indices: Indices, model: Model) -> Examples:
    """Those examples with their labels, read no sooner than the whole would be."""
    items: Any = source.items
    inputs: Any = Subset(items, indices.tolist())
    return Examples(
        kind="text" if model.encoder.reads_text else "image",
        inputs=inputs,
        labels=source.labels(indices),
        class_names=source.class_names,
        source=f"the held-out part of {source.name or 'the data'}",
    )


def on_subset(perturbation: Any, held: Indices) -> Any:
    """Listed variants follow their examples."""
    if not isinstance(perturbation, Rewrite) or perturbation.variants is None:
        return perturbation
    if not len(held):
        raise InputError(
            "The variants are those of the training examples, so test= would have none. Leave it "
            "out, and a fifth of the examples is held out with its variants."
        )
    return Rewrite([perturbation.variants[index] for index in held])


def another(model: Model, perturbation: Any, tokens: Any) -> Any:
    """A change that wasn't trained on, and suits the same tokens."""
    if as_perturbation(perturbation, tokens).is_edit:
        return Typo() if isinstance(perturbation, Delete) else Delete()
    can_mask = model.tokenizer is None or model.tokenizer.mask_token_id is not None
    if can_mask and not isinstance(perturbation, Mask):
        return Mask()
    return Gaussian(2 * perturbation.sigma if isinstance(perturbation, Gaussian) else 1.0)


def answers(model: Model, source: IndexedData) -> list[Hashable]:
    """The model's answers to the unchanged examples."""
    found: list[Hashable] = []
    several_labels = model.config.problem_type == "multi_label_classification"
    with guarded([model]):
        for start in range(0, len(source), 32):
            some = [source.example(i) for i in range(start, min(start + 32, len(source)))]
            for encoded in model.encoder(IndexedData.of(some), np.arange(len(some))):
                scores: Any = model.forward(model.function, model.placed(encoded.inputs))
                chosen = scores > 0 if several_labels else scores.argmax(-1, keepdim=True)
                found += map(tuple, chosen.tolist())
    return found


def agreement(old: Sequence[Hashable], new: Sequence[Hashable]) -> tuple[float, float]:
    """The share of equal answers, and Cohen's κ, which gives no credit for the commonest one."""
    share = sum(a == b for a, b in zip(old, new, strict=True)) / len(old)
    counts = Counter(new)
    chance = sum(counts[answer] for answer in old) / len(old) ** 2
    return share, 1.0 if chance == 1 else (share - chance) / (1 - chance)


def verdict(comparison: Comparison, share: float, kappa: float) -> tuple[Any, str]:
    """`Hardening`'s verdict and reason, from the comparison and the `agreement`."""
    before, after = comparison.measurements[0]
    rates = f"sensitivity went from {before.sensitivity:.2%} to {after.sensitivity:.2%}"
    broken = list(faults(after, before))
    if not broken and after.distinct_answers == 1:
        broken = ["gives one answer for every example, as the original does"]
    if not broken and after.accuracy is None and kappa < _LEAST_KAPPA:
        broken = [f"agrees with the original on only {share:.1%} of the unchanged examples"]
    if broken:
        return "damaged", f"Hardening didn't help: the copy {', and '.join(broken)}."
    if after.sensitivity >= before.sensitivity:
        return "no-better", f"Hardening didn't help: {rates}. Try more steps, or more examples."
    if (after.accuracy_after or 0) < (before.accuracy_after or 0):
        return "no-better", (
            f"Hardening didn't help: {rates}, but the accuracy after a change fell from "
            f"{before.accuracy_after:.1%} to {after.accuracy_after:.1%}."
        )
    if (comparison.differences[0].population_interval or (0, 0))[0] > 0:
        return "helped", f"Hardening helped: {rates}."
    return "undecided", (
        f"Hardening isn't shown to have helped: {rates}, which may be chance. Compare the two "
        "models on more examples."
    )
