"""All that a call of `measure` or `compare` was given."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from flipscope.core import Indices, one_of
from flipscope.sensitivity._options import MeasureOptions
from flipscope.sensitivity.engine import SHORTCUTS, Engine, EngineOptions
from flipscope.sensitivity.experiment import Experiment, random_order
from flipscope.sensitivity.model import IndexedData, Model
from flipscope.sensitivity.pieces import Tuning
from flipscope.sensitivity.plans import Z
from flipscope.sensitivity.spec import Resample, as_perturbation


@dataclass(frozen=True, eq=False)
class Request:
    models: Sequence[Model]
    names: Sequence[str]
    source: IndexedData
    sweep: Sequence[Any]
    options: MeasureOptions

    def __post_init__(self) -> None:
        for name in self.options.shortcuts or ():
            one_of("shortcut", name, list(SHORTCUTS))

    @functools.cached_property
    def order(self) -> Indices:
        return random_order(len(self.source), self.options.limit, self.options.seed)

    def start(self, model: int, perturbation: int, tuning: Tuning | None = None) -> Engine:
        """A model's engine, with the `tuning` of another engine for this request."""
        options = self.options
        deciding, decision = self.models[model].deciding(options.decision)
        experiment = Experiment(
            deciding,
            self.source,
            self.sweep[perturbation],
            options.tokens,
            options.units,
            options.seed,
        )
        repeats = 1 if experiment.perturbation.deterministic else options.draws or 1
        settings = EngineOptions(
            batch_size=options.batch_size,
            shortcuts=tuning.shortcuts if tuning else options.shortcuts,
            costs=tuning.costs if tuning else (),
            plain=options.engine == "plain",
            stochastic=options.is_stochastic(deciding),
            record_flips=options.record_flips,
            drafts=options.error is not None or options.engine == "draft",
            repeats=repeats if options.error is None else None,
            passes=min(options.budget, 5 * (Z / (options.error or 1)) ** 2),
        )
        return Engine(experiment, decision, self.order, settings)

    def examples_read(self) -> Sequence[int]:
        """Those that can change the result. A perturbation may draw on any, as `Swap` does."""
        specs = [as_perturbation(each, self.options.tokens) for each in self.sweep]
        self_contained = self.options.units != "comparable" and all(
            (each.is_edit and not isinstance(each.given, Resample))
            or (type(each.given).__module__.startswith("flipscope.") and each.sigma is not None)
            for each in specs
        )
        if self_contained and len(self.order) < len(self.source):
            # The first few show the data's form.
            return np.union1d(self.order, range(min(8, len(self.source)))).tolist()
        return range(len(self.source))
