"""An assessment as a study: its trials, and the call that runs them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

from flipscope.core import PathLike
from flipscope.data import Examples, read
from flipscope.geometry import Arch
from flipscope.studies.assessment._entrants import Entrant, by_name, entrants, reads
from flipscope.studies.assessment._ladder import ladder_volume, profile, race
from flipscope.studies.assessment._settings import LADDER, PRESETS, SHORTEST, Config
from flipscope.studies.assessment._summary import summarise
from flipscope.studies.assessment._table import on_table, symbols
from flipscope.studies.runner import run
from flipscope.studies.spec import Study, StudyResult, Trial

QUESTION = "What does this architecture favour, and what will it struggle to learn?"


def assess(
    archs: Arch | Sequence[Arch] | Mapping[str, Arch],
    *,
    preset: str = "quick",
    data: Examples | PathLike | None = None,
    **options: Any,
) -> StudyResult:
    """Find what architectures favour and can learn, beside a transformer, an LSTM and an MLP.

    It is a study, so the same call resumes it. The result's `summary.values` has every seed's
    numbers.

    Args:
        archs: A `build` function or its name as `file.py:function`, a list of those, or a mapping
            from names. `build` returns a new `nn.Module`, from [batch, position] integers to
            logits, and is passed `length`, `vocabulary` and `classes` if it names them. The
            references get as many parameters as the first.
        preset: `quick` or `full`.
        data: Labelled texts or rows of symbols, as a file or from `flipscope.data.read`. Each
            architecture is trained on them too, and measured at matched training accuracy.
        options: Those of `studies.run`, such as `out`, `config`, `workers` and `device`.
    """
    study = Study(
        name="assess",
        question=QUESTION,
        presets=PRESETS,
        trials=partial(_trials, archs, data),
        summarise=summarise,
    )
    return run(study, preset=preset, **options)


def _trials(archs: Any, data: Examples | PathLike | None, config: Config) -> Iterator[Trial]:
    """The runner lists them all before it starts one, so a faulty model is refused at once."""
    own, seed = by_name(archs), config.first_seed
    field = entrants(own, (config.lengths[-1], 2, 2))
    for arch, bits in product(own.values(), (config.volumes.bits, *config.profiles.lengths)):
        arch.module(0, bits)
    for bits in reversed(config.lengths):
        models = [each.arch.module(0, bits) for each in field]
        varied = all(reads(model, n) for model in models for n in range(SHORTEST, bits))
        shared: dict[str, Any] = {"bits": bits, "shortest": SHORTEST if varied else bits}
        shared |= {"learning": config.learning, "seeds": config.every_seed}
        for each, function in product(field, LADDER):
            yield _trial(race, each, function=function, **shared)
    for each, function in product(field, LADDER):
        yield _trial(ladder_volume, each, function=function, effort=config.volumes, seed=seed)
    sampled = config.profiles.model_dump(exclude={"lengths"})
    for each, bits in product(field, config.profiles.lengths):
        yield _trial(profile, each, bits=bits, seed=seed, **sampled)
    if data is not None:
        table = symbols(data if isinstance(data, Examples) else read(data), config.data)
        for each, seed in product(entrants(own, table.value.sizes), config.every_seed):
            yield _trial(on_table, each, table=table, settings=config.data, seed=seed)


def _trial(work: Callable[..., Any], each: Entrant, **settings: Any) -> Trial:
    labels = {"name": each.name, "parameters": each.parameters, "reference": each.is_reference}
    return Trial(work, {"arch": each.arch, **settings}, labels=labels)
