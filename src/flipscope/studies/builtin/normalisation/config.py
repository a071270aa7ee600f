"""The settings and presets of `normalisation`."""

from typing import Any, ClassVar, Literal, NamedTuple, Self, get_args

import pydantic
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from flipscope.studies.spec import Settings

from ..shared.data import SYNTHETIC

ImageArm = Literal[
    "vit+norms",
    "vit+inner",
    "mean+inner",
    "vit+norm",
    "vit",
    "cnn+norm",
    "cnn",
    "convmixer+norm",
    "convmixer",
    "mlp+norm",
    "mlp",
]
"""`+norm` puts one layer norm on each raw patch, and a bare name has none anywhere. `vit+inner` is
the standard ViT, with norms inside its layers, and `vit+norms` is the authors', which has both.
`mean` is the ViT with a mean over the tokens in place of attention."""
TextArm = Literal["encoder", "lstm", "frozen-lstm", "bag"]
"""A frozen LSTM keeps its random embeddings and classifier, as in the authors' code."""
ImageChange = Literal["clipped", "swap"]
TextChange = Literal["clipped", "swap", "resample", "typo", "delete"]
DataSet = Literal[
    "fashion_mnist", "cifar10", "cifar10_compute", "sst2", "mrpc", "qqp", "stripes", "votes"
]


class Network(Settings):
    """An architecture's size, and how it is trained."""

    width: PositiveInt
    depth: PositiveInt = 2
    heads: PositiveInt = Field(2, description="For a transformer.")
    position_scale: PositiveFloat = Field(1.0, description="Of a ViT's first position vectors.")
    kernel: PositiveInt = Field(3, description="For a ConvMixer.")
    dropout: float = Field(0.0, ge=0, lt=1, description="For an encoder or an LSTM.")
    epochs: PositiveInt = 1
    flops: PositiveFloat | None = Field(None, description="The cycle's length, in place of epochs.")
    learning_rate: PositiveFloat = Field(1e-2, description="The peak of one cycle.")
    batch_size: int = Field(128, ge=2)
    accuracy: float | None = Field(
        None, gt=0, le=1, description="Stop early at this training accuracy."
    )


class Probe(NamedTuple):
    """What one reading does to a token, and on which split."""

    kind: str = "noise"
    multiple: float = 1.0
    """Of the paper's sigma."""
    held_out: bool = False
    off_grid: bool = False
    """Whether the patch covers a part each of four tokens."""


class _Design(Settings):
    """What is trained and read on one data set."""

    data: str = Field(description="The data set's name.")
    train: PositiveInt | None = Field(None, description="A fixed sample of the training split.")
    test: PositiveInt | None = Field(None, description="A fixed sample of the held-out split.")
    seeds: PositiveInt = Field(6, description="Training runs of each arm.")
    sigma: PositiveFloat = Field(description="The paper's noise, as a standard deviation.")
    multiples: tuple[PositiveFloat, ...] = Field(
        (0.125, 0.25, 0.5, 2.0, 4.0), description="Of that sigma, for the rest of the curve."
    )
    examples: PositiveInt = Field(1200, description="In a reading, drawn anew for each seed.")
    positions: PositiveInt = Field(4, description="The most tokens drawn from each example.")
    changes: tuple[str, ...]
    noises: ClassVar[tuple[str, ...]] = ("noise",)

    def network(self, arm: str) -> Network:
        """An architecture's size and training, which its arms share."""
        name = arm.partition("+")[0]
        return dict(self)["vit" if name == "mean" else name.replace("-", "_")]

    def probes(self) -> tuple[Probe, ...]:
        return (
            *(Probe(kind, m) for kind in self.noises for m in sorted((1, *self.multiples))),
            *(Probe(kind, held_out=True) for kind in self.noises),
            *map(Probe, self.changes),
        )


class ImageDesign(_Design):
    patch: PositiveInt = Field(description="A token's side, for every architecture and the norm.")
    arms: tuple[ImageArm, ...] = Field(get_args(ImageArm), min_length=1)
    changes: tuple[ImageChange, ...] = ("clipped", "swap")
    vit: Network = Network(width=32, epochs=2)
    cnn: Network = Network(width=8)
    convmixer: Network = Network(width=64)
    mlp: Network = Network(width=32, learning_rate=5e-3)

    def probes(self) -> tuple[Probe, ...]:
        return *super().probes(), Probe(off_grid=True)


class TextDesign(_Design):
    # An image model has its norm built in. A text model is read with and without one.
    noises: ClassVar[tuple[str, ...]] = ("noise", "normed")

    sigma: PositiveFloat = Field(15**0.5, description="The paper's noise, on normed embeddings.")
    vocabulary: PositiveInt = Field(8000, description="Word pieces, learnt from the training text.")
    max_length: int = Field(64, ge=8)
    arms: tuple[TextArm, ...] = Field(get_args(TextArm), min_length=1)
    changes: tuple[TextChange, ...] = get_args(TextChange)
    edited: PositiveInt = Field(300, description="The examples in which each word is edited.")
    encoder: Network = Network(width=32, learning_rate=3e-3)
    lstm: Network = Network(width=32, learning_rate=3e-3)
    frozen_lstm: Network = Network(width=64, epochs=2)
    bag: Network = Network(width=32, epochs=2, learning_rate=3e-3)


Design = ImageDesign | TextDesign


def _cifar10(accuracy: float | None) -> ImageDesign:
    """Every arm has the same FLOPs to spend, and may stop early at a training accuracy."""
    budget: dict[str, Any] = {"flops": 4.5e12, "accuracy": accuracy}
    budget |= {"batch_size": 64, "learning_rate": 3e-3}
    return ImageDesign(
        data="cifar10",
        sigma=1.0,
        multiples=(0.25, 4.0, 16.0),
        patch=4,
        examples=2000,
        positions=3,
        changes=("swap",),
        arms=("vit+norms", "vit+inner", "mean+inner", "vit", "cnn+norm", "cnn"),
        vit=Network(width=48, position_scale=0.2, **budget),
        cnn=Network(width=24, depth=3, **budget),
    )


def _pairs(data: str) -> TextDesign:
    """Pairs of sentences are long, so they are read at the paper's noise alone."""
    return TextDesign(
        data=data,
        seeds=2,
        vocabulary=4000,
        max_length=96,
        multiples=(),
        changes=(),
        examples=400,
        arms=("encoder", "lstm", "frozen-lstm"),
        encoder=Network(width=32, epochs=2, learning_rate=1e-3, batch_size=32),
        lstm=Network(width=32, epochs=3, learning_rate=1e-3, batch_size=32),
        frozen_lstm=Network(width=64, epochs=3, learning_rate=1e-2, batch_size=32),
    )


_TINY: dict[str, Any] = {"data": SYNTHETIC, "train": 640, "test": 200, "seeds": 2, "examples": 100}
_TINY |= {"multiples": (0.25, 4.0)}
_SMALL = Network(width=16, depth=1, epochs=4, batch_size=32)


class Config(Settings):
    first_seed: NonNegativeInt = Field(100, description="Another value gives fresh runs.")
    data_sets: tuple[DataSet, ...] = Field(
        ("fashion_mnist", "cifar10", "cifar10_compute", "sst2", "mrpc"),
        min_length=1,
        description="Which of the data sets below to run. The claims on CIFAR-10 are judged on "
        "both of its runs, and the rest on the first other data set of images and the first of "
        "text. Stripes and votes are generated.",
    )
    fashion_mnist: ImageDesign = ImageDesign(data="fashion-mnist", sigma=5**0.5, patch=7)
    cifar10: ImageDesign = _cifar10(accuracy=0.5)
    cifar10_compute: ImageDesign = _cifar10(accuracy=None)
    sst2: TextDesign = TextDesign(data="sst2", examples=750)
    mrpc: TextDesign = _pairs("mrpc")
    qqp: TextDesign = _pairs("qqp")
    stripes: ImageDesign = ImageDesign(
        sigma=5**0.5, patch=4, vit=_SMALL, cnn=_SMALL, convmixer=_SMALL, mlp=_SMALL, **_TINY
    )
    votes: TextDesign = TextDesign(
        max_length=16,
        edited=30,
        encoder=_SMALL,
        lstm=_SMALL,
        frozen_lstm=_SMALL,
        bag=_SMALL,
        **_TINY,
    )

    @pydantic.model_validator(mode="after")
    def _nothing_repeats(self) -> Self:
        lists: list[tuple[Any, ...]] = [self.data_sets]
        for design in self.designs().values():
            lists += [design.arms, design.changes, (1.0, *design.multiples)]
        for names in lists:
            if len(set(names)) < len(names):
                raise ValueError(f"{list(names)} names something twice")
        return self

    def designs(self) -> dict[str, Design]:
        return {name: dict(self)[name] for name in self.data_sets}


def _published_scale() -> Config:
    effort: dict[str, Any] = {"examples": 10_000, "positions": 16}
    fitted: dict[str, Any] = {"epochs": 200, "accuracy": 0.99, "learning_rate": 3e-4}
    image: dict[str, Any] = effort | {
        "patch": 4,
        "vit": Network(width=384, depth=6, heads=8, **fitted),
        "cnn": Network(width=128, depth=3, **fitted),
        "convmixer": Network(width=256, depth=8, kernel=5, **fitted),
        "mlp": Network(width=2048, **fitted),
    }
    fitted = {"epochs": 40, "accuracy": 0.95, "batch_size": 32, "learning_rate": 1e-4}
    authors = Network(width=256, depth=4, heads=8, dropout=0.1, **fitted)
    text: dict[str, Any] = effort | {"vocabulary": 30_000, "max_length": 128, "edited": 3000}
    text |= dict.fromkeys(("encoder", "lstm", "frozen_lstm", "bag"), authors)
    return Config(
        data_sets=("cifar10", "fashion_mnist", "qqp", "mrpc", "sst2"),
        fashion_mnist=ImageDesign(data="fashion-mnist", sigma=5**0.5, **image),
        cifar10=ImageDesign(data="cifar10", sigma=1.0, **image),
        sst2=TextDesign(data="sst2", **text),
        mrpc=TextDesign(data="mrpc", **text),
        qqp=TextDesign(data="qqp", **text),
    )


PRESETS = {
    "quick": Config(data_sets=("stripes", "votes")),
    "full": Config(),
    "paper": _published_scale(),
}
