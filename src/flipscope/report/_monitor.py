"""The page and the figure of a monitor's readings."""

from typing import Any

from flipscope.report._numbers import counted, exact_or, number, percent
from flipscope.report._page import Grid, Page, Plot, Section
from flipscope.report._plotting import COLOURS, Figure, as_percent, panels
from flipscope.report._wording import sentence
from flipscope.sensitivity import in_words
from flipscope.training import MonitorState

_READINGS_IN_THE_TERMINAL = 30


def page(state: MonitorState) -> Page:
    history, smooth = state.history, _smooth_curves(state)
    rows = [
        [
            f"{r.step:,}",
            percent(r.sensitivity) + " (one class)" * r.one_class,
            exact_or(r.interval),
            *(number(values[at]) for values in smooth.values()),
        ]
        for at, r in enumerate(history)
    ]
    columns = ["Step", "Sensitivity", "95% interval", *smooth]
    settings = [
        [sentence(name.replace("_", " ")), in_words(part) if isinstance(part, dict) else str(part)]
        for name, part in state.definition.items()
        if part is not None
    ]
    caption = "Every reading makes the same changes, so only the model differs between them."
    sections = [
        Section("Plots", [Plot(lambda: figure(state), caption)]),
        Section("Readings", [Grid(columns, rows, len(rows) <= _READINGS_IN_THE_TERMINAL)]),
    ]
    constant = [r.step for r in history if r.one_class]
    warning = (
        f"In {counted(len(constant), 'reading')}, the model gave every example the same class. A "
        "constant model is insensitive without being any good."
    )
    return Page(
        title="Sensitivity during training",
        headline=_headline(state),
        facts=[
            ("Perturbation", in_words(state.definition["perturbation"])),
            ("Readings", f"{len(history):,}, in {counted(state.step, 'step')}"),
        ],
        warnings=[warning] * bool(constant),
        sections=[
            *sections * bool(history),
            Section("Definition", [Grid(["", ""], settings)], folded=True),
        ],
    )


def _smooth_curves(state: MonitorState) -> dict[str, list[Any]]:
    """What moves even when flips are rare, where the readings have it."""
    curves = {
        "Margin": [reading.margin for reading in state.history],
        "Margin change": [reading.margin_change for reading in state.history],
    }
    if any(reading.kl_divergence is not None for reading in state.history):
        curves = {"KL divergence, in nats": [reading.kl_divergence for reading in state.history]}
    return {title: values for title, values in curves.items() if set(values) - {None}}


def _headline(state: MonitorState) -> str:
    if not state.history:
        return "The monitor has taken no reading yet."
    first, last = state.history[0], state.history[-1]
    now = f"{percent(last.sensitivity)} at step {last.step:,}"
    if first is last:
        return f"Sensitivity was {now}."
    return f"Sensitivity went from {percent(first.sensitivity)} at step {first.step:,} to {now}."


def figure(state: MonitorState) -> Figure:
    history, steps = state.history, [reading.step for reading in state.history]
    smooth = _smooth_curves(state)
    drawing, axes = panels(1 + bool(smooth))
    axes[0].plot(steps, [r.sensitivity for r in history], ".-", label="sensitivity")
    low, high = ([r.interval[end] for r in history] for end in (0, 1))
    axes[0].fill_between(steps, low, high, color=COLOURS[0], alpha=0.15, label="95% interval")
    if constant := [(r.step, r.sensitivity) for r in history if r.one_class]:
        axes[0].plot(*zip(*constant, strict=True), "x", color=COLOURS[1], label="one class for all")
    axes[0].set_title("Sensitivity")
    axes[0].yaxis.set_major_formatter(as_percent)
    for title, values in smooth.items():
        axes[1].plot(steps, values, ".-", label=title)
        axes[1].set_title(next(iter(smooth)).partition(",")[0])
    for ax in axes:
        ax.set(xlabel="step", ylim=(0, None))
        ax.locator_params("x", nbins=6, integer=True)
        ax.legend(frameon=False, fontsize=9)
    return drawing
