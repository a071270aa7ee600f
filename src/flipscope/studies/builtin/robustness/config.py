"""The architectures, and the ranges from which each model's training settings are drawn."""

from typing import Annotated

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt

from flipscope.studies.spec import Settings

from ..shared.assessing import PAPER_ASSESSMENT, QUICK_ASSESSMENT, Assessment
from ..shared.compact_models import Network, each_once
from ..shared.fitting import CIFAR10, GENERATED, Images


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] > ends[1]:
        raise ValueError(f"a range is [lowest, highest], not {list(ends)}")
    return ends


Share = Annotated[float, Field(gt=0, lt=1)]
Range = Annotated[tuple[PositiveFloat, PositiveFloat], AfterValidator(_rising)]
Shares = Annotated[tuple[Share, Share], AfterValidator(_rising)]


class Ranges(Settings):
    """Each setting is drawn independently, and uniformly on a log scale."""

    width: Range = Field((0.7, 1.4), description="A factor on the network's own.")
    images: Range = Field((60_000, 120_000), description="Seen in training, repeats included.")
    batch_size: Range = (80, 256)
    learning_rate: Range = (2e-3, 1.5e-2)
    weight_decay: Range = (1e-3, 0.3)
    dropout: Shares = (0.05, 0.4)
    augmentation: Range = Field((0.1, 0.5), description="The σ of noise on every pixel.")
    weight: Shares = Field((0.05, 0.6), description="The regulariser's λ.")
    chance: float = Field(
        1 / 3, ge=0, le=1, description="Of having dropout; of augmentation; of the regulariser."
    )


class Config(Settings):
    models: PositiveInt = Field(52, description="In all. The networks take turns.")
    data: Images = Images()
    networks: Annotated[tuple[Network, ...], AfterValidator(each_once)] = Field(
        (
            Network(architecture="vit", width=28),
            Network(architecture="cnn", width=8),
            Network(architecture="convmixer", width=28),
            Network(architecture="mlp", width=64),
        ),
        min_length=1,
    )
    ranges: Ranges = Ranges()
    assessment: Assessment = Assessment()


PRESETS = {
    "quick": Config(
        models=16,
        data=GENERATED,
        networks=(Network(architecture="cnn", width=4), Network(architecture="mlp", width=16)),
        ranges=Ranges(images=(2000, 5000), batch_size=(32, 64)),
        assessment=QUICK_ASSESSMENT,
    ),
    "full": Config(),
    "paper": Config(
        models=200,
        data=CIFAR10,
        networks=(
            Network(architecture="vit", width=512, depth=6, heads=8),
            Network(architecture="resnet", width=64),
            Network(architecture="convmixer", width=256, depth=8),
            Network(architecture="mlp", width=2048),
        ),
        ranges=Ranges(images=(1.5e6, 6e6), learning_rate=(1e-4, 1e-3)),
        assessment=PAPER_ASSESSMENT,
    ),
}
