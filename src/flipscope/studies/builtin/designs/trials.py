"""PARITY's volume under each design, training on it, and what the first design costs elsewhere."""

from collections.abc import Iterator
from typing import Any, Self

import torch
from pydantic import Field, PositiveInt, model_validator

from flipscope.core import derive_seed
from flipscope.models import train_tokenizer
from flipscope.studies.spec import Context, Settings, Source, Trial
from flipscope.training import Training

from ..shared.boolean import Design, Lengths, Lockstep, by_length, recogniser, train, truth_table
from ..shared.data import SYNTHETIC, Data, texts
from ..shared.running import in_turn
from ..shared.volumes import MARGIN, Repeats, measure_volume

STANDARD, PATIENT = "standard", "patient standard"
OTHERS = ("majority", "first")
_FAINT, _PIECES, _LENGTH = 0.03, 4000, 32


def _sine(frequency: float, **changes: Any) -> Design:
    return Design(**{"layers": 1, "activation": "sine", "frequency": frequency} | changes)


# By PARITY's volume at 5 bits, largest first.
DESIGNS = {
    "sin 30x, no positions": _sine(30, positions="none"),
    "sin 30x, faint positions": _sine(30, position_scale=_FAINT),
    "sin 100x, faint positions": _sine(100, position_scale=_FAINT),
    "sin 30x, positions at 0.3": _sine(30, position_scale=0.3),
    "sin 10x, faint positions": _sine(10, position_scale=_FAINT),
    "sin 30x, faint positions, 2 layers": _sine(30, position_scale=_FAINT, layers=2),
    "sin 30x": _sine(30),
    "tanh, faint positions, weights × 3": Design(
        layers=1, activation="tanh", position_scale=_FAINT, scale=3
    ),
    "ReLU, faint positions, weights × 3": Design(layers=1, position_scale=_FAINT, scale=3),
    "ReLU, faint positions, 2 layers": Design(position_scale=_FAINT),
    "sin 3x, faint positions": _sine(3, position_scale=_FAINT),
    "ReLU, no positions": Design(layers=1, positions="none"),
    "ReLU, faint positions": Design(layers=1, position_scale=_FAINT),
    STANDARD: Design(),
    "GELU, faint positions": Design(layers=1, activation="gelu", position_scale=_FAINT),
}


class Config(Settings):
    designs: dict[str, Design] = DESIGNS
    compared: tuple[str, ...] = Field(
        (*list(DESIGNS)[:2], STANDARD),
        min_length=2,
        description="On other tasks. The claims set the first against the last.",
    )
    bits: int = Field(5, ge=2, le=6, description="For the volumes.")
    sweeps: PositiveInt = 8
    repeats: Repeats = 4
    lengths: Lengths = (16, 32, 64)
    steps: PositiveInt = 800
    seeds: PositiveInt = 8
    lockstep: Lockstep = Lockstep(first_seed=400, check_every=10)
    text: str = Field("sst2", description="A data set of texts in two classes.")
    text_steps: PositiveInt = Field(2000, description="Of 32 texts each.")
    patient: Design = Design(width=32, heads=4, batch_size=256, learning_rate=1e-3)
    patient_bits: int = Field(10, ge=6)
    patient_steps: PositiveInt = 40_000
    patient_seeds: PositiveInt = 4

    @model_validator(mode="after")
    def _compared_are_designs(self) -> Self:
        if absent := set(self.compared) - set(self.designs):
            raise ValueError(f"compared names {sorted(absent)}, which designs lacks")
        return self


_TWO = ("sin 30x, faint positions", STANDARD)
PRESETS = {
    "quick": Config(
        designs={name: DESIGNS[name] for name in _TWO},
        compared=_TWO,
        bits=3,
        sweeps=1,
        repeats=2,
        lengths=(10,),
        steps=100,
        seeds=2,
        text=SYNTHETIC,
        text_steps=50,
        patient_bits=6,
        patient_steps=20,
        patient_seeds=1,
    ),
    "full": Config(),
    "paper": Config(
        repeats=16,
        lengths=(16, 32, 64, 128),
        steps=20_000,
        seeds=32,
        patient=Design(width=128, batch_size=1024, learning_rate=3e-4),
        patient_bits=20,
        patient_steps=10_000,
        patient_seeds=16,
    ),
}


def on_text(context: Context, *, recipe: Design, steps: int, seeds: list[int]) -> dict[str, Any]:
    """Each seed's held-out accuracy. Padding is a symbol like any other."""
    data: Data = context.needs["data"]
    tokenizer = train_tokenizer(data.train.inputs, vocabulary=_PIECES, max_length=_LENGTH)
    options = {"padding": "max_length", "truncation": True, "return_tensors": "pt"}
    seen, unseen = (tokenizer(s.inputs, **options)["input_ids"] for s in (data.train, data.test))

    def accuracy(seed: int) -> float:
        sizes: dict[str, Any] = {"vocabulary": len(tokenizer), "max_bits": _LENGTH}
        model = recogniser(seed=derive_seed(seed, "text"), **sizes, **recipe.architecture())
        Training(
            model.to(context.device),
            (seen, torch.tensor(data.train.labels)),
            batch_size=recipe.batch_size,
            learning_rate=recipe.learning_rate,
            schedule=lambda step: 1 - step / steps,
            precision="float32",
            seed=seed,
        ).until(steps=steps)
        answers = (model.eval()(unseen.to(context.device)) > 0).cpu().numpy()
        return float((answers == data.test.labels).mean())

    return {"accuracy": in_turn(context, accuracy, seeds)}


def trials(config: Config) -> Iterator[Trial]:
    volume = {"table": truth_table("parity", config.bits), "margin": MARGIN, "score": "chance"}
    effort = {"particles": 32, "sweeps": config.sweeps, "repeats": config.repeats, "seed": 400}
    shared = {name: dict(config)[name] for name in ("seeds", "steps", "lockstep")}
    for name, design in config.designs.items():
        yield Trial(measure_volume, volume | effort | {"model": design}, labels={"name": name})
        settings = shared | {"family": "parity", "recipe": design}
        yield from by_length(train, config.lengths, settings, {"name": name})

    data = {"data": Source(texts, {"name": config.text, "train": None, "test": None})}
    for name in config.compared:
        own, labels = {"recipe": config.designs[name]}, {"name": name}
        for family in OTHERS:
            yield from by_length(
                train, config.lengths[:1], shared | own | {"family": family}, labels
            )
        text = {"steps": config.text_steps, "seeds": list(config.lockstep.seeds(config.seeds))}
        yield Trial(on_text, own | text, needs=data, labels=labels)

    patient = {"family": "parity", "recipe": config.patient, "steps": config.patient_steps}
    patient |= {
        "seeds": config.patient_seeds,
        "lockstep": Lockstep(first_seed=400, check_every=100),
    }
    yield from by_length(train, [config.patient_bits], patient, {"name": PATIENT})
