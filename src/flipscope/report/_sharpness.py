"""The report of `sharpness`."""

from flipscope.report._numbers import number, percent, span
from flipscope.report._page import Grid, Page, Plot, Section
from flipscope.report._plotting import COLOURS, Figure, panels
from flipscope.training import Estimate, Sharpness


def page(record: Sharpness) -> Page:
    changed = record.prediction_change
    noise = (
        f"Gaussian, σ = {number(record.sigma)} on each weight"
        if record.radius is None
        else f"a random direction, of length {number(record.radius)}"
    )
    table = Grid(
        ["Measure", "Mean", "95% interval", "With the examples as a sample"],
        [
            [name, number(e.mean), span(e.interval), span(e.population_interval)]
            for name, e in _estimates(record).items()
        ],
        terminal=True,
    )
    caption = "Each dot is one draw of the weights. The line is their mean, the band its interval."
    return Page(
        title=f"Sharpness of {record.model}",
        headline=f"Noise on the weights changes {percent(changed.mean)} of the answers.",
        facts=[
            ("Noise", noise),
            ("Weights", f"{record.weights:,}, of length {number(record.weight_norm)}"),
            ("Left untouched", ", ".join(record.untouched) or "none"),
            ("Sample", f"{record.draws:,} draws on {record.examples:,} examples"),
            ("Decision", record.decision["kind"]),
            ("Seed", str(record.seed)),
        ],
        warnings=record.warnings,
        sections=[Section("Changes", [table, Plot(lambda: figure(record), caption)])],
    )


def figure(record: Sharpness) -> Figure:
    drawing, axes = panels(3, size=(3.2, 2.9))
    for ax, (name, estimate) in zip(axes, _estimates(record).items(), strict=True):
        ax.axhspan(
            *estimate.interval, color=COLOURS[0], alpha=0.15, linewidth=0, label="95% interval"
        )
        ax.axhline(estimate.mean, color=COLOURS[0], label="mean")
        ax.plot(range(1, record.draws + 1), estimate.per_draw, "o", markersize=3.5, clip_on=False)
        ax.set(xlabel="Draw", ylabel=name, ylim=(0, 1.05 * ax.get_ylim()[1]))
        ax.locator_params("x", nbins=5, integer=True)
    axes[0].legend(frameon=False, fontsize=9)
    return drawing


def _estimates(record: Sharpness) -> dict[str, Estimate]:
    return {
        "Change of a score (ShOp)": record.output_change,
        "Answers changed (ShPred)": record.prediction_change,
        "Squared change of a score": record.squared_change,
    }
