"""The functions and lengths to train on, and the volumes to set beside them."""

from pydantic import Field, PositiveFloat, PositiveInt

from flipscope.studies.spec import Settings

from ..shared.boolean_lockstep import Lockstep
from ..shared.boolean_training import BooleanRecipe, FamilyName, Lengths
from ..volume import config as volume


class Matched(Settings):
    seeds: PositiveInt = Field(5, description="Training runs for each volume.")
    steps: PositiveInt = Field(1000, description="Full-batch steps before a run is given up.")
    learning_rate: PositiveFloat = Field(1e-2, description="Adam's.")


class Config(Settings):
    seeds: PositiveInt = Field(3, description="Training runs for each function and length.")
    families: tuple[FamilyName, ...] = Field(
        ("parity", "sparse-parity", "first", "majority", "sparse-majority"),
        min_length=1,
        description="The functions. Sparse ones use the first three bits.",
    )
    lengths: Lengths = Field(
        (6, 8, 12, 16, 32, 64),
        description="The bits to try, while any seed learns or memorises.",
    )
    recipe: BooleanRecipe = Field(
        BooleanRecipe(), description="The transformer, and how it is trained."
    )
    steps: PositiveInt = Field(1500, description="Steps before a run is given up.")
    lockstep: Lockstep | None = Field(
        None, description="Trains the seeds together: for small models."
    )
    passes: PositiveInt = Field(4096, description="Strings and neighbours behind each profile.")
    radius: PositiveFloat = Field(0.1, description="The length of sharpness's weight change.")
    volumes: volume.Config | None = Field(
        volume.Config(
            lengths={
                "parity": (2, 3, 4, 5),
                "sparse-parity": (5,),
                "first": (3, 5),
                "majority": (3, 5),
                "sparse-majority": (5,),
            },
            checks={},
        ),
        description="Volumes to set beside training, as for the volume study.",
    )
    matched: Matched = Field(Matched(), description="Training the model that the volumes are of.")


PRESETS = {
    "quick": Config(
        seeds=2,
        lengths=(6, 8),
        recipe=BooleanRecipe(width=16, learning_rate=5e-3),
        steps=100,
        lockstep=Lockstep(),
        passes=256,
        volumes=volume.Config(lengths={"first": (1, 2)}, checks={}, effort=0.1, repeats=3),
        matched=Matched(seeds=3, steps=100),
    ),
    "full": Config(
        seeds=10,
        lengths=(8, 16, 32),
        recipe=BooleanRecipe(width=24, learning_rate=3e-3),
        steps=800,
        lockstep=Lockstep(first_seed=100, check_every=10),
        passes=1024,
        volumes=None,
    ),
    "paper": Config(
        seeds=20,
        lengths=(6, 8, 10, 12, 16, 20, 24, 32, 48, 64, 128, 256),
        recipe=BooleanRecipe(width=128, heads=4, batch_size=256, learning_rate=3e-4),
        steps=50_000,
        passes=2**17,
        volumes=None,
    ),
}
