"""The table of the slices that `by=` asked for."""

from collections.abc import Iterator, Sequence

from flipscope.report._numbers import percent, percents
from flipscope.report._page import Grid, Section
from flipscope.report._wording import sentence
from flipscope.sensitivity import Measurement

_MOST_SLICES = 12


def slices(runs: Sequence[tuple[str, Measurement]]) -> Iterator[Section]:
    """Each run has its name. Of many slices, those that are worse or most sensitive are shown."""
    by, count = runs[0][1].sliced_by, max(len(m.slices or ()) for _, m in runs)
    if by is None or any(m.sliced_by != by for _, m in runs):
        return
    columns = ["Model", sentence(by), "Examples", "Sensitivity", "On data like this", "Accuracy"]
    rows = []
    for name, m in runs:
        shown = m.slices or []
        if count > _MOST_SLICES:
            shown = sorted(shown, key=lambda s: (not s.worse, -s.sensitivity))[:_MOST_SLICES]
        rows += [
            [
                name,
                each.name,
                f"{each.examples:,}",
                percent(each.sensitivity),
                percents(each.population_interval),
                percent(each.accuracy),
                "worse than the rest" * each.worse,
            ]
            for each in shown
        ]
    note = (
        "A slice is called worse only if it is shown to be more sensitive than the other "
        f"examples, with allowance for the number of slices ({count:,})."
    )
    title = f"By {by}" + f": the worst {_MOST_SLICES} of {count:,}" * (count > _MOST_SLICES)
    yield Section(title, [Grid([*columns, ""], rows, terminal=True).filled(), note])
