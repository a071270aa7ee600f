"""Accuracy on corrupted images (Hendrycks and Dietterich, 2019)."""

import hashlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from flipscope.core import (
    Bools,
    InputError,
    PathLike,
    Progress,
    announced,
    binomial_interval,
    unknown,
    versions,
    whole_number,
)
from flipscope.data import (
    SEVERITIES,
    Cifar10C,
    CorruptedSet,
    Examples,
    GeneratedCorruptions,
    Pixels,
)
from flipscope.models import Blueprint, scale_pixels
from flipscope.sensitivity import IndexedData, Model, as_model, population_uncertainty, random_order
from flipscope.training._observing import clean_engine, observing
from flipscope.training._result import Accuracy, CorruptedAccuracy, Robustness

Labels = NDArray[np.int64]


def robustness(
    model: Any,
    data: Any = None,
    *,
    labels: Any = None,
    cifar10c: PathLike | None = None,
    prepare: Callable[[Pixels], Any] | None = None,
    corruptions: Sequence[str] | None = None,
    severities: Sequence[int] = SEVERITIES,
    limit: int | None = None,
    seed: int = 0,
    batch_size: int | None = None,
    progress: Progress | None = None,
) -> Robustness:
    """An image classifier's accuracy for each corruption and severity.

    Args:
        model: A callable from a batch to scores, or the result of `load_model`.
        data: The clean test images, all of one size: uint8 [image, row, column, channel], or the
            result of `load_dataset` or `read`. Corruptions are generated from them.
        labels: Each image's class, as an index into the scores, unless `data` has labels.
        cifar10c: The folder of CIFAR-10-C, to use in place of generated corruptions. `data` is then
            optional, and gives the clean accuracy.
        prepare: From uint8 images to the model's input. Loaded and reference models know theirs.
        corruptions: Their names. By default, all that there are.
        limit: Use a seeded sample of this many images, the same for every corruption.
    """
    known, seed = as_model(model), whole_number("seed", seed, minimum=0)
    grader = _Grader(
        known, prepare, batch_size, data.class_names if isinstance(data, Examples) else None
    )
    clean = None if data is None else _labelled(data, labels, limit, seed)
    corrupted: CorruptedSet
    if cifar10c is not None:
        corrupted = Cifar10C(cifar10c)
    elif clean is not None:
        corrupted = GeneratedCorruptions(*clean, seed=seed)
    else:
        raise InputError("Give data (clean test images) or cifar10c= (the folder of CIFAR-10-C).")
    names, severities = _chosen(corruptions, severities, corrupted)

    right, digest = {}, hashlib.blake2b(digest_size=12)
    with observing(known):
        on_clean = None if clean is None else grader.right(*clean)
        for name, severity in itertools.product(names, severities):
            images, truth = corrupted.load(name, severity)
            if cifar10c is not None:
                rows = np.sort(random_order(len(truth), limit, seed))
                images, truth = images[rows], truth[rows]
            digest.update(images.tobytes())
            right[name, severity] = grader.right(images, truth)
            if progress is not None:
                progress("Corrupting", len(right), len(names) * len(severities))

    def over(chosen: Sequence[str]) -> Accuracy:
        return _accuracy([right[name, severity] for name in chosen for severity in severities])

    family = corrupted.families
    result = Robustness(
        **over(names).model_dump(),
        clean=None if on_clean is None else _accuracy([on_clean]),
        per_family={
            kind: over([name for name in names if family[name] == kind])
            for kind in dict.fromkeys(family[name] for name in names)
        },
        per_corruption={name: over([name]) for name in names},
        cells=[
            CorruptedAccuracy(
                corruption=name, family=family[name], severity=s, **_accuracy([hits]).model_dump()
            )
            for (name, s), hits in right.items()
        ],
        source=corrupted.title,
        examples=len(truth),
        seed=seed,
        model=known.name,
        revision=known.revision,
        fingerprint=digest.hexdigest(),
        versions=versions("torch"),
        warnings=[
            *(data.warnings if isinstance(data, Examples) else ()),
            *grader.warnings(10 if cifar10c else None),
        ],
    )
    return announced(result)


class _Grader:
    """Marks a model's answers on uint8 images."""

    def __init__(
        self,
        model: Model,
        prepare: Callable[[Pixels], Any] | None,
        batch_size: int | None,
        class_names: Sequence[str] | None,
    ) -> None:
        if prepare is None and model.units is not None:
            prepare = _pictures
        if prepare is None and isinstance(getattr(model.module, "blueprint", None), Blueprint):
            prepare = scale_pixels
        if prepare is None:
            raise InputError(
                "Corrupted images are uint8 [image, row, column, channel], and only you know how "
                "this model wants them. Give prepare=, such as flipscope.models.scale_pixels."
            )
        self.model, self.prepare, self.batch_size = model, prepare, batch_size
        self.class_names = class_names
        self.classes = self.labelled = 0
        self.answers: set[int] = set()

    def right(self, images: Pixels, labels: Labels) -> Bools:
        # A slice at a time, because prepared images can be hundreds of times larger.
        parts = [images[start : start + 1024] for start in range(0, len(images), 1024)]
        answers = np.concatenate([self._answers(np.array(part)) for part in parts])
        if labels.min() < 0 or labels.max() >= self.classes:
            raise InputError(
                f"The labels run from {labels.min()} to {labels.max()}, and the model has "
                f"{self.classes} classes. Give each label as an index into its scores."
            )
        self.labelled = max(self.labelled, int(labels.max()) + 1)
        self.answers.update(answers.tolist())
        return answers == self._in_models_order(labels)

    def warnings(self, expected: int | None) -> list[str]:
        expected = expected or len(self.class_names or ()) or self.labelled
        found = []
        if self.classes != expected:
            found.append(
                f"The model has {self.classes:,} classes and the data {expected:,}. The accuracy "
                "means something only if the labels are indices into the model's own classes."
            )
        if len(self.answers) == 1:
            found.append("The model gives one class for every image. Check it, and prepare=.")
        return found

    def _answers(self, images: Pixels) -> Labels:
        source = IndexedData(self.prepare(images))
        if len(source) != len(images):
            raise InputError(f"prepare gave {len(source):,} rows for {len(images):,} images.")
        every = np.arange(len(source))
        engine = clean_engine(self.model, source, every, None, self.batch_size)
        for block in engine.blocks(every):
            engine.clean.observe(engine.scorer, block, np.arange(len(block.indices)))
        answers = engine.clean.answers.reshape(len(source), -1)
        if answers.shape[1] > 1:
            raise InputError("robustness needs one class an image, not a multi-label model.")
        self.classes = max(engine.setup.outputs, 2)
        return answers[:, 0].long().cpu().numpy()

    def _in_models_order(self, labels: Labels) -> Labels:
        """The same class names in another order would otherwise be marked wrong."""
        own, theirs = (
            [name.casefold() for name in names or ()]
            for names in (self.model.class_names, self.class_names)
        )
        if not own or sorted(own) != sorted(theirs) or len(set(own)) < len(own):
            return labels
        return np.array([own.index(name) for name in theirs])[labels]


def _pictures(images: Pixels) -> list[Image.Image]:
    return [Image.fromarray(image[..., 0] if image.shape[-1] == 1 else image) for image in images]


def _labelled(data: Any, labels: Any, limit: int | None, seed: int) -> tuple[Pixels, Labels]:
    """The sampled clean images and their labels."""
    if isinstance(data, Examples):
        data, labels = data.inputs, data.labels if labels is None else labels
    elif isinstance(data, tuple) and len(data) == 2 and labels is None:
        data, labels = data
    labels = np.asarray(labels)
    if labels.shape != (len(data),) or labels.dtype.kind not in "iu" or not len(data):
        raise InputError(
            f"Give labels=: one class index (a whole number) for each of the {len(data):,} images."
        )
    rows = np.sort(random_order(len(data), limit, seed))
    images = [np.atleast_3d(np.asarray(data[row])) for row in rows.tolist()]
    if len({image.shape for image in images}) > 1:
        raise InputError("The images differ in size. Resize them to one size first.")
    GeneratedCorruptions(pixels := np.stack(images), labels[rows])  # Checks the type and the shape.
    return pixels, labels[rows].astype(np.int64)


def _chosen(
    corruptions: Sequence[str] | None, severities: Sequence[int], corrupted: CorruptedSet
) -> tuple[list[str], list[int]]:
    corruptions = [corruptions] if isinstance(corruptions, str) else corruptions
    severities = [severities] if isinstance(severities, int) else severities
    names = list(dict.fromkeys(corrupted.families if corruptions is None else corruptions))
    for name in names:
        if name not in corrupted.families:
            raise unknown("corruption", name, corrupted.families)
    levels = sorted({whole_number("A severity", severity) for severity in severities})
    if not names or not levels or levels[-1] > SEVERITIES[-1]:
        raise InputError("Give at least one corruption, and at least one severity from 1 to 5.")
    return names, levels


def _accuracy(right: Sequence[Bools]) -> Accuracy:
    """The sets hold the same images, so the image is the unit of sampling."""
    per_image = np.mean(right, axis=0)
    mean = float(per_image.mean())
    spread = population_uncertainty(per_image[None]) if len(right) > 1 else None
    if spread is None:
        return Accuracy(accuracy=mean, interval=binomial_interval(per_image.sum(), len(per_image)))
    return Accuracy(accuracy=mean, interval=spread.interval(0, mean))
