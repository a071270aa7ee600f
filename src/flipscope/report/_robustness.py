"""The report of `robustness`."""

from flipscope.report._numbers import span
from flipscope.report._page import Grid, Page, Plot, Section
from flipscope.report._plotting import Figure, error_bars, panels, plain
from flipscope.training import Accuracy, CorruptedAccuracy, Robustness


def page(record: Robustness) -> Page:
    severities = _severities(record)
    families = Grid(
        ["Family", "Accuracy", "95% interval"],
        [[name, *_texts(score)] for name, score in record.per_family.items()],
        terminal=True,
    )
    corruptions = Grid(
        ["Corruption", *(f"Severity {s}" for s in severities), "Mean", "95% interval"],
        [
            [name, *(f"{cell.accuracy:.3f}" for cell in _cells(record, name)), *_texts(score)]
            for name, score in record.per_corruption.items()
        ],
    )
    caption = "Accuracy as each corruption grows stronger, with 95% intervals."
    facts = [("Images", f"{record.examples:,} for each corruption and severity")]
    if record.clean is not None:
        facts.insert(0, ("Clean accuracy", "{} ({})".format(*_texts(record.clean))))
    facts.append(("Seed", str(record.seed)))
    return Page(
        title=f"Corruption robustness of {record.model}",
        headline=f"Accuracy {record.accuracy:.3f} ({span(record.interval)}) on {record.source}.",
        facts=facts,
        warnings=record.warnings,
        sections=[
            Section("By family", [Plot(lambda: figure(record), caption), families]),
            Section("By corruption", [corruptions]),
        ],
    )


def figure(record: Robustness) -> Figure:
    count = len(record.per_family)
    columns = 2 if count == 4 else min(count, 3)
    drawing, axes = panels(columns, -(-count // columns), sharey=True)
    for ax in axes[count:]:
        ax.set_visible(False)
    for ax, family in zip(axes, record.per_family, strict=False):
        names = dict.fromkeys(cell.corruption for cell in record.cells if cell.family == family)
        for place, name in enumerate(names):
            cells = _cells(record, name)
            shift = 0.05 * (place - (len(names) - 1) / 2)  # Keeps the error bars apart.
            error_bars(
                ax,
                [cell.severity + shift for cell in cells],
                [cell.accuracy for cell in cells],
                [cell.interval for cell in cells],
                label=plain(name),
            )
        if record.clean is not None:
            ax.axhline(record.clean.accuracy, color="#555555", linestyle=":", label="clean")
        ax.set(title=plain(family), xlabel="Severity", xticks=_severities(record), ylim=(0, 1.02))
        ax.legend(fontsize=8, frameon=False, ncols=2)
    for ax in axes[::columns]:
        ax.set_ylabel("Accuracy")
    return drawing


def _cells(record: Robustness, corruption: str) -> list[CorruptedAccuracy]:
    return [cell for cell in record.cells if cell.corruption == corruption]


def _severities(record: Robustness) -> list[int]:
    return sorted({cell.severity for cell in record.cells})


def _texts(score: Accuracy) -> list[str]:
    return [f"{score.accuracy:.3f}", "{:.3f} to {:.3f}".format(*score.interval)]
