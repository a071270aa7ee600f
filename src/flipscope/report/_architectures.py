"""The part of a comparison's page that groups its models by architecture."""

from collections.abc import Iterator

from flipscope.core import Interval
from flipscope.report._numbers import percent, percents, span
from flipscope.report._page import Grid, Section
from flipscope.report._wording import change_text
from flipscope.sensitivity import Comparison


def headline(result: Comparison) -> str:
    """Empty unless the models were grouped."""
    groups = [group for group in result.by_architecture if group.perturbation == 0]
    if not groups:
        return ""
    gaps = [gap for group in groups for gap in group.minus.values()]
    settled = all(gap and (gap[0] > 0 or gap[1] < 0) for gap in gaps)
    groups.sort(key=lambda group: -group.sensitivity)
    rates = ", ".join(f"{percent(group.sensitivity)} for {group.name}" for group in groups)
    return (
        f"averaged over seeds, the chance that {change_text(result.measurements[0][0])} changes "
        f"the answer is {rates}{'' if settled else ', but these seeds leave the order open'}."
    )


def sections(result: Comparison) -> Iterator[Section]:
    def points(gap: Interval | None) -> str:
        return span([100 * end for end in gap]) if gap else "needs two seeds of each"

    rows = [
        [
            result.perturbations[group.perturbation],
            group.name,
            str(len(group.models)),
            percent(group.sensitivity),
            percents(group.interval),
            "; ".join(f"{other}: {points(gap)}" for other, gap in group.minus.items()) or "–",
        ]
        for group in result.by_architecture
    ]
    if rows:
        columns = ["Perturbation", "Architecture", "Seeds", "Sensitivity", "95% interval"]
        table = Grid([*columns, "Points above"], rows, terminal=True)
        note = "These intervals are over each architecture's seeds, on these examples."
        yield Section("By architecture", [table, note])
