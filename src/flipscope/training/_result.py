"""What `sharpness`, `robustness` and `Monitor` return."""

from typing import TYPE_CHECKING, Any

from flipscope.core import Fields, Interval, Record, current_format

if TYPE_CHECKING:
    import pyarrow


class Reading(Fields):
    """A monitor's measurement after `step` training steps. The fields are as for `measure`.

    `one_class` marks a model that gave every example the same class: insensitive, but no good.
    """

    step: int
    sensitivity: float
    interval: Interval
    population_interval: Interval | None
    margin_change: float | None
    margin: float | None
    one_class: bool
    passes: int
    kl_divergence: float | None = None


class MonitorState(Record):
    """What a monitor has read, and all that it needs to continue. `flipscope.load` opens it."""

    format: str = current_format("monitor")
    definition: dict[str, Any]
    scale: float | None
    """One unit of σ, where that came from weights which training moves."""
    step: int
    history: list[Reading]

    def table(self) -> "pyarrow.Table":
        """The readings, one a row. Each interval is two columns, ending in `_low` and `_high`."""
        import pyarrow

        columns = {}
        for name, field in Reading.model_fields.items():
            values = [dict(reading)[name] for reading in self.history]
            if name.endswith("interval"):
                for end, suffix in enumerate(("low", "high")):
                    ends = [interval and interval[end] for interval in values]
                    columns[f"{name}_{suffix}"] = pyarrow.array(ends, "float64")
            else:
                kinds: dict[Any, str] = {int: "int64", bool: "bool"}
                columns[name] = pyarrow.array(values, kinds.get(field.annotation, "float64"))
        return pyarrow.table(columns)


class Estimate(Fields):
    """A mean over weight draws and examples, with 95% intervals.

    `interval` covers the sampling of the draws. `population_interval` also treats the examples as
    a sample, and is `None` for a single example.
    """

    mean: float
    interval: Interval
    population_interval: Interval | None
    per_draw: list[float]


class Sharpness(Record):
    """How much a model's answers move when noise is added to its weights.

    Attributes:
        output_change: ShOp, the mean absolute change of a score.
        prediction_change: ShPred, the chance that the decision changes.
        squared_change: The mean squared change of a score.
        sigma, radius: The noise on each weight, or its exact length over all; one is `None`.
        weights: How many numbers were perturbed.
        untouched: The parameters that weren't.
    """

    format: str = current_format("sharpness")
    output_change: Estimate
    prediction_change: Estimate
    squared_change: Estimate
    sigma: float | None
    radius: float | None
    weights: int
    weight_norm: float
    untouched: list[str]
    draws: int
    examples: int
    seed: int
    model: str
    revision: str | None
    decision: dict[str, Any]
    fingerprint: str
    versions: dict[str, str]
    warnings: list[str]


class Accuracy(Fields):
    """A share of right answers, with a 95% interval that treats the images as a sample."""

    accuracy: float
    interval: Interval


class CorruptedAccuracy(Accuracy):
    corruption: str
    family: str
    severity: int


class Robustness(Record):
    """Accuracy by corruption and severity.

    Attributes:
        accuracy, interval: Over all corruptions and severities, weighted equally.
        clean: On the uncorrupted images, if they were given.
        source: Where the corrupted images came from. Only real files are called CIFAR-10-C.
    """

    format: str = current_format("robustness")
    accuracy: float
    interval: Interval
    clean: Accuracy | None
    per_family: dict[str, Accuracy]
    per_corruption: dict[str, Accuracy]
    cells: list[CorruptedAccuracy]
    source: str
    examples: int
    seed: int
    model: str
    revision: str | None
    fingerprint: str
    versions: dict[str, str]
    warnings: list[str]
