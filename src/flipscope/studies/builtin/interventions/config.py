"""The models, how they are trained, and the strength of each intervention."""

from typing import Annotated

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt

from flipscope.studies.spec import Settings

from ..shared.assessing import PAPER_ASSESSMENT, QUICK_ASSESSMENT, Assessment
from ..shared.compact_models import Network, each_once
from ..shared.fitting import CIFAR10, GENERATED, Images


class Config(Settings):
    seeds: PositiveInt = Field(7, description="Each trains every network in all four arms.")
    data: Images = Images()
    networks: Annotated[tuple[Network, ...], AfterValidator(each_once)] = Field(
        (Network(architecture="cnn", width=8), Network(architecture="vit", width=32)), min_length=1
    )
    steps: PositiveInt = Field(938, description="In every arm, with a one-cycle schedule.")
    batch_size: PositiveInt = 128
    learning_rate: PositiveFloat = 1e-2
    weight: float = Field(0.25, gt=0, lt=1, description="The regulariser's λ.")
    penalty_sigma: PositiveFloat = Field(1.0, description="The regulariser's noise, in one patch.")
    augmentation_sigma: PositiveFloat = Field(0.1**0.5, description="On the whole image.")
    assessment: Assessment = Assessment()


PRESETS = {
    "quick": Config(
        seeds=3,
        data=GENERATED,
        networks=(Network(architecture="cnn", width=4), Network(architecture="vit", width=16)),
        steps=100,
        batch_size=32,
        assessment=QUICK_ASSESSMENT,
    ),
    "full": Config(),
    "paper": Config(
        data=CIFAR10,
        networks=(
            Network(architecture="resnet", width=64),
            Network(architecture="vit", width=512, depth=6, heads=8),
        ),
        steps=40_000,
        learning_rate=3e-4,
        assessment=PAPER_ASSESSMENT,
    ),
}
