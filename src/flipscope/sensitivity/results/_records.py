"""What `measure` and `compare` return, and store."""

from typing import Any, Literal

from flipscope.core import Fields, Interval, current_format
from flipscope.sensitivity.results._flip_records import Contrast, FlipSummary, HasFlips
from flipscope.sensitivity.results._flip_rows import FlipRows


class Definition(Fields):
    """What the number is a measurement of."""

    model: str
    revision: str | None
    device: str
    dtype: str
    """Of the scores."""
    preprocessing: str | None
    data: str | None
    data_examples: int
    fingerprint: str
    limit: int | None
    perturbation: dict[str, Any]
    """Its `kind`, and its settings, such as `sigma`."""
    units: str
    scale: list[float]
    """One unit in the model's own numbers: one value, or one for each channel."""
    tokens: dict[str, Any]
    counted: str
    """Which positions counted."""
    decision: dict[str, Any]
    answer: str | None = None
    """What the answer is, such as "next token", where the decision doesn't say."""
    draws: int | None
    error: float | None
    max_passes: int | None
    stochastic: bool = False
    seed: int
    versions: dict[str, str]


class ClassResult(Fields):
    """The examples that have one label."""

    label: str
    examples: int
    sensitivity: float | None
    accuracy: float | None


class PlaceResult(Fields):
    """One place in a reordered list: an option's letter, or a shot's number from 1."""

    name: str
    share: float
    """Of the answers, over all orders: those that are the option, or the shot's answer, there."""
    interval: Interval
    """95%, on data like this."""
    expected: float
    """That share, had the same answers been given whatever the order."""


class FormatResult(Fields):
    """One of the templates of `Reformat`."""

    name: str
    examples: int
    sensitivity: float
    accuracy: float | None


class SliceResult(Fields):
    """The examples that have one value of `by`."""

    name: str
    examples: int
    sensitivity: float
    population_interval: Interval | None
    accuracy: float | None
    worse: bool
    """Whether it is shown to be more sensitive than the rest, allowing for the number of slices."""


class AtDistance(Fields):
    """The positions from `low` to `high` tokens after the changed one, or before it if negative."""

    low: int
    high: int
    sensitivity: float
    """The share of them whose answer changed."""
    kl_divergence: float | None


class Highlight(Fields):
    """One of the most sensitive examples."""

    index: int
    name: str | None
    answer: str
    rates: list[float | None]
    """The share of its draws that flipped, by position."""
    pieces: list[tuple[str, int | None]] | None = None
    """Its text in pieces, each with its position."""
    picture: str | None = None
    """A JPEG, in base 64."""
    boxes: list[tuple[int, float, float, float, float]] | None = None
    """(position, left, top, right, bottom) of each patch, as shares of the picture's size."""


class AnswerCounts(Fields):
    """Of the texts that a model answered with, clean and edited."""

    total: int
    cut_short: int
    empty: int
    unmatched: int
    """Those that the decision's pattern didn't match."""
    failed: int
    """Requests that failed or were filtered."""
    unusable: int | None = None
    """Those with any of these problems, but for one cut short after the pattern's match."""


class Usage(Fields):
    """What was asked of a model's server."""

    requests: int = 0
    """Retries included."""
    prompt_tokens: int | None = None
    """By the server's own count, if it gives one."""
    completion_tokens: int | None = None
    reused: int = 0
    """In a result stored by flipscope 0.2: answers that were read from its folder."""


class EngineUsed(Fields):
    name: Literal["auto", "plain", "draft"]
    shortcuts: list[str]
    batch_size: int
    """The largest batch that ran."""
    audit: dict[str, Any] | None = None
    draft_audit: dict[str, Any] | None = None
    """In a result stored by flipscope 0.2: how its screening by drafts was checked."""


class Measurement(HasFlips):
    """A sensitivity with its evidence. What a run can't give is `None`."""

    format: str = current_format("measurement")
    sensitivity: float
    """The mean over examples of each one's mean chance of a flip over its positions."""
    interval: Interval
    """95%, for sampling error on the data given."""
    population_interval: Interval | None
    """95%, treating the examples as a sample too."""
    raw_sensitivity: float | None = None
    """Of a stochastic model: the chance that a clean call and a perturbed one disagree."""
    noise_floor: float | None = None
    """Of a stochastic model: the chance that two clean calls disagree."""
    margin: float | None
    """The mean clean margin."""
    margin_change: float | None
    """The mean absolute change in the margin, averaged as `sensitivity` is."""
    kl_divergence: float | None = None
    """Under `Each`: KL(clean ‖ perturbed) at the positions compared, in nats, averaged likewise."""
    by_distance: list[AtDistance] | None = None
    accuracy: float | None
    accuracy_after: float | None = None
    """After one change, averaged as `sensitivity` is."""
    accuracy_after_interval: Interval | None = None
    """95%, for sampling error on the data given."""
    harmful: float | None = None
    helpful: float | None = None
    """The parts of `sensitivity` that turn a right answer wrong, and a wrong one right."""
    correct: list[bool | None] | None = None
    """Whether each example's clean answer is right; `None` for one without a label."""
    distinct_answers: int | None = None
    distinct_labels: int | None = None
    examples: int
    indices: list[int]
    """The examples measured, numbered from 0 in the data's order."""
    example_hashes: list[int] | None = None
    answer_hashes: list[int] | None = None
    """Of each one's content and of its clean answer, by which two results are paired."""
    class_names: list[str] | None = None
    per_example: list[float] | None
    per_position: list[float | None] | None
    """Over the examples in which the position counts; `None` where it never does."""
    position_examples: list[int] | None
    grid: tuple[int, int] | None
    """The patches down and across, if positions are patches of equally sized images."""
    position_names: list[str] | None = None
    """What each position is called, if the data is a table with named columns."""
    profile: list[float] | None
    """`profile[k]` is the share of (example, repeat) pairs in which k positions flipped."""
    per_class: list[ClassResult] | None
    sliced_by: str | None = None
    slices: list[SliceResult] | None = None
    places: list[PlaceResult] | None = None
    favoured_place: str | None = None
    """The name of the one that most exceeds its expected share, if chance doesn't explain that."""
    formats: list[FormatResult] | None = None
    accuracy_spread: float | None = None
    """The highest accuracy less the lowest, over those formats and the model's own."""
    highlights: list[Highlight]
    flips: int
    samples: int
    """The draws made, of which `flips` flipped. With `error=` they are not a uniform sample."""
    passes: int
    """All the work, in examples sent through the model. A backward pass for ranking counts as
    two, and a draft as its share of a pass."""
    drafts: int = 0
    """The approximate passes that chose which draws needed a real one."""
    seconds: float
    truncated: int
    answers: AnswerCounts | None = None
    undecided: float | None = None
    """The weight of the draws for which some call failed."""
    looks: int = 1
    """The stages at which `until_decided` could have stopped the run."""
    usage: Usage | None = None
    partial: bool
    definition: Definition
    engine: EngineUsed
    warnings: list[str]
    flip_summary: FlipSummary | None = None
    flips_unrecorded: str | None = None
    """Why there is no `flip_summary`, and so no `flip_table()`."""
    _rows: FlipRows = FlipRows()

    def _runs(self) -> "list[tuple[dict[str, str], Measurement]]":
        return [({}, self)]

    def _position_name(self, position: int) -> str:
        """A column's name, a patch's place in the grid (from 1), or else the position's number."""
        if self.position_names and position < len(self.position_names):
            return self.position_names[position]
        if self.grid:
            return f"row {position // self.grid[1] + 1}, column {position % self.grid[1] + 1}"
        return f"position {position}"

    def __repr__(self) -> str:
        low, high = self.interval
        return (
            f"Measurement(sensitivity={self.sensitivity:.4g}, interval=({low:.4g}, {high:.4g}), "
            f"examples={self.examples}, passes={self.passes}{', partial=True' * self.partial})"
        )


class Difference(Fields):
    """The sensitivity of model `first` minus that of model `second`, under one perturbation."""

    perturbation: int
    first: int
    second: int
    difference: float
    interval: Interval
    population_interval: Interval | None
    same_draws: bool
    disagreement: float | None = None
    """The share of the examples on which the two answer differently without any change."""


class Ranking(Fields):
    """How two models rank across the perturbations."""

    first: int
    second: int
    verdict: Literal["holds", "reverses", "undecided"]
    more_sensitive: list[int | None]
    """For each perturbation, the more sensitive model, or `None` if that isn't established."""


class ArchitectureResult(Fields):
    """The models of one architecture under one perturbation. Intervals are over those models."""

    name: str
    perturbation: int
    models: list[int]
    sensitivity: float
    interval: Interval | None
    minus: dict[str, Interval | None]
    """For each earlier architecture, an interval for this one's sensitivity minus its."""


class Comparison(HasFlips):
    """Models on the same examples. Other fields name `models` and `perturbations` by place."""

    format: str = current_format("comparison")
    models: list[str]
    perturbations: list[str]
    measurements: list[list[Measurement]]
    """[perturbation][model]."""
    differences: list[Difference]
    rankings: list[Ranking]
    verdict: Literal["holds", "reverses", "undecided"]
    """`holds` if every pair does; `reverses` if any does, corrected for the number of pairs."""
    judged_by: Literal["interval", "population_interval"] = "interval"
    """Which interval of each difference the verdicts rest on. `compare` uses the second; a stored
    result without this field used the first, with no correction for their number."""
    seconds: float
    partial: bool
    warnings: list[str]
    contrasts: list[Contrast] = []  # noqa: RUF012
    """A few of the examples on which the models differ most."""
    if_independent: list[list[float | None]] | None = None
    """[perturbation][model]: for `Several`, what its single changes would give if each flipped the
    answer by itself."""
    by_architecture: list[ArchitectureResult] = []  # noqa: RUF012

    def _runs(self) -> list[tuple[dict[str, str], Measurement]]:
        return [
            ({"model": model, "perturbation": perturbation}, measurement)
            for perturbation, row in zip(self.perturbations, self.measurements, strict=True)
            for model, measurement in zip(self.models, row, strict=True)
        ]

    def __repr__(self) -> str:
        table = [[float(f"{each.sensitivity:.4g}") for each in row] for row in self.measurements]
        return f"Comparison(models={self.models}, sensitivity={table}, verdict={self.verdict!r})"


def in_words(part: dict[str, Any]) -> str:
    """A perturbation, tokens or a decision from a `Definition`, for people.

    >>> in_words({"kind": "gaussian", "sigma": 1.0})
    'gaussian, σ = 1'
    """
    words = [part["kind"]]
    settings = {name: value for name, value in part.items() if name != "several"}
    for name, value in (settings | part.get("several", {})).items():
        unset = value is None or value is False or (name == "offset" and value == 0)
        if name != "kind" and not unset:
            text = in_words(value) if isinstance(value, dict) else value
            text = f"{text:g}" if isinstance(text, float) else text
            words.append(f"{'σ' if name == 'sigma' else name.replace('_', ' ')} = {text}")
    return ", ".join(words)
