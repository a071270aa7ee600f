"""The findings, tables and figure."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from flipscope.studies.spec import Finding, Guide, Outcomes, Panel, Series, Summary, Table

from ..shared.builders import panel, series, table
from ..shared.colours import COLOUR
from ..shared.estimates import Estimate, across, estimate
from ..shared.verdicts import unrefutable
from .analysis import (
    SHOWN,
    Runs,
    distance,
    from_logs,
    least_ratio,
    log_steps,
    misalignment,
    ordered_each,
    slack_of,
    spectrum,
    values_by,
)
from .config import CONTROL, Config
from .trials import kernels, trained, untrained

_KERNELS = {"ntk": "NTK", "conjugate": "Conjugate kernel"}


def summarise(config: Config, outcomes: Outcomes) -> Summary:
    bounds = [*outcomes.of(untrained), *outcomes.of(trained)]
    arms = values_by(outcomes.of(kernels), _arm)
    groups = values_by((o for o in bounds if o.values["functions"]), lambda o: o["group"])
    linear, softmax = (
        [runs for name, runs in arms.items() if name.startswith(attention)]
        for attention in ("linear", "softmax")
    )
    functions, violations = (sum(o.values[k] for o in bounds) for k in ("functions", "violations"))
    slack = {
        bound: _range([slack_of(runs, bound)[0] for runs in groups.values()])
        for bound in ("average_bound", "max_bound")
    }
    away = _range([distance(runs, kernel).value for runs in linear for kernel in _KERNELS])
    control = _range([distance(arms[CONTROL], kernel)[0] for kernel in _KERNELS])

    # (arm and kernel, k)
    steps = np.array(
        [log_steps(runs, k).mean(axis=0) for runs in linear + softmax for k in _KERNELS]
    )
    ordered = f"μ_k ≥ μ_(k+2) in {(steps >= 0).sum()} of {steps.size} comparisons"
    if (steps < 0).any():
        ordered += f" (the exceptions have k ≥ {np.argmax((steps < 0).any(axis=0))})"
    bits = steps.shape[1] + 1
    sideways = _range([misalignment(runs)[1].value for runs in softmax])
    checked = {
        "Statement": "Noise changes the answer with chance at most (1 − ρ^(s²))/2, for maximum "
        "sensitivity s (Vasudeva et al.), and at most (1 − ρ^I)/2, for average sensitivity I",
        "Functions": f"{functions:,}",
        "Exceeding either, at any ρ tried": violations,
    }
    return Summary(
        headline="The kernels of small transformers weigh degree k at least as much as degree k + "
        f"2 in {(steps >= 0).sum()} of {steps.size} comparisons. Linear attention's lie at a "
        f"distance of {away}, out of 1, from the form that the proof assumes.",
        showed="Averaged over the monomials of each degree, the transformers' kernels have "
        f"{ordered}. Those averages are eigenvalues only if the distance from Ψ(⟨x, y⟩) is 0. It "
        f"is {away} for linear attention, against {control} for an MLP, for which it is sampling "
        "error alone. So an exception shows where the theorem stops applying, not that it is "
        "wrong.\n\nA kernel that saw only the number of ones would have misalignment "
        f"{np.sqrt(1 - 1 / bits):.2f} at degree 1, and the softmax NTKs have {sideways}. Such a "
        "kernel shares each degree's weight among its C(n, k) monomials, which are few near k = "
        "n, so μ_k can rise there.\n\nThe robustness bounds are theorems, so they get no verdict, "
        "and what the run adds is their slack. At ρ = 0.9, the bound from maximum sensitivity is "
        f"{slack['max_bound']} times the exact chance of a change, and the bound from average "
        f"sensitivity {slack['average_bound']} times.",
        setting=_setting(config),
        differences="The paper proves the ordering for linear attention in the kernel regime, and "
        "not for softmax attention. These are finite transformers with a token for each bit, an "
        "MLP, layer norms and weights shared across positions, and their kernels are the empirical "
        "ones. They lie outside the theorem, so they can't contradict it. All of this is at one "
        "width and short lengths, and shows nothing about the infinite-width limit.",
        findings=[_ordering(linear)],
        tables=[
            table(
                "Kernels (the counts use intervals that are widened for the number of ratios)",
                _kernel_rows(arms),
            ),
            table("A theorem, checked", [checked]),
            _bounds_table(groups),
        ],
        panels=[*_kernel_panels(arms, max(config.layers)), _bounds_panel(groups)],
        caption="Top: the mean of ⟨χ, Kχ⟩ over the monomials χ of each degree, relative to degree "
        "0. Bottom left: the share of Kχ that points away from χ, which is 0 for an eigenfunction. "
        "Bottom right: each bound divided by the exact chance that noise changes the answer; a "
        "family's name stands for transformers trained on it. Intervals are 95%, over seeds.",
        values={"functions": functions, "violations": violations, "log10_steps": steps.round(3)},
    )


def _setting(config: Config) -> str:
    return (
        f"Kernels: {config.kernel_bits} bits, post-norm transformers of width {config.width} with "
        "one head, random learned positions and Xavier-Gaussian weights, in float64. A kernel is "
        f"the mean over {config.kernel_models} initialisations. The control is a two-layer MLP on "
        f"±1, whose expected kernel has the form Ψ(⟨x, y⟩) exactly.\n\nBounds: {config.bits} bits, "
        f"two layers; for each seed, {config.random_models} uniformly random functions, as many "
        "transformers with standard Gaussian weights, and one for each target, trained for "
        f"{config.training.steps:,} steps on {config.training.train_share:.0%} of the strings. "
        f"Intervals are over {config.seeds} seeds."
    )


def _arm(outcome: Any) -> str:
    attention, layers = outcome["attention"], outcome["layers"]
    return CONTROL if attention == CONTROL else f"{attention}, {layers} layer{'s' * (layers > 1)}"


def _ordering(arms: list[Runs]) -> Finding:
    steps = [step for runs in arms for k in _KERNELS for step in log_steps(runs, k).T]
    least = least_ratio(steps)
    return Finding(
        key="ordering",
        claim="A small linear-attention transformer's kernels favour low degrees: μ₀ ≥ μ₂ ≥ … and "
        "μ₁ ≥ μ₃ ≥ …",
        paper="Vasudeva et al.: proved for kernels of the form Ψ(⟨x, y⟩) only",
        measured=f"The least of the {len(steps)} ratios μ_k/μ_(k+2) is {estimate(*least)}.",
        verdict=unrefutable(all(from_logs(step).side(1) > 0 for step in steps)),
        rule="It holds if, for both kernels and every depth and k, the ratio's 95% interval lies "
        "above 1. Otherwise it is unresolved, since a model outside a theorem can't contradict it. "
        "This rule was written after the run.",
        value=least.value,
        interval=least.interval,
    )


def _range(values: Sequence[float]) -> str:
    return f"{min(values):.3g} to {max(values):.3g}"


def _kernel_rows(arms: dict[str, Runs]) -> Iterator[dict[str, object]]:
    for (name, runs), kernel in product(arms.items(), _KERNELS):
        verdicts = ordered_each(list(log_steps(runs, kernel).T))
        yield {
            "Model": name,
            "Kernel": _KERNELS[kernel],
            "Ratios μ_k/μ_(k+2) clearly above 1": f"{verdicts.count('reproduced')} of "
            f"{len(verdicts)}",
            "Clearly below": verdicts.count("contradicted"),
            "Least μ_k/μ_(k+2)": estimate(*least_ratio(log_steps(runs, kernel).T)),
            "Distance, averaged": distance(runs, kernel),
            "Distance, one model": distance(runs, kernel, "single_distance"),
        }


def _bounds_table(groups: dict[str, Runs]) -> Table:
    means = {"Accuracy on the cube": "accuracy", "Average sensitivity": "average_sensitivity"}
    means["Max sensitivity"] = "max_sensitivity"
    chances = {"Exact chance": "exact", "Bound from average": "average_bound"}
    chances["Bound from maximum"] = "max_bound"
    rows = [
        {"Functions": name, "Count": sum(run["functions"] for run in runs)}
        | {h: estimate(across(r[key] for r in runs if key in r).value) for h, key in means.items()}
        | {h: estimate(across(r[key][SHOWN] for r in runs).value) for h, key in chances.items()}
        for name, runs in groups.items()
    ]
    title = "Robustness bounds at ρ = 0.9: means over the functions that aren't constant"
    return table(title, rows)


def _kernel_panels(arms: dict[str, Runs], layers: int) -> Iterator[Panel]:
    shown = {
        _arm({"attention": "linear", "layers": layers}): ("line", COLOUR["transformer"]),
        _arm({"attention": "softmax", "layers": layers}): ("dashed", COLOUR["transformer"]),
        CONTROL: ("line", COLOUR["mlp"]),
    }

    def by_degree(points: Callable[[Runs], list[Estimate]]) -> list[Series]:
        return [
            series(name, range(len(y)), y, *shown[name])
            for name in shown
            if (y := points(arms[name]))
        ]

    for kernel, title in _KERNELS.items():
        lines = by_degree(partial(spectrum, kernel=kernel))
        yield panel(f"{title}: spectrum", "degree k", "μ_k / μ_0", lines, log="y")
    title = "NTK: how far from eigenfunctions"
    yield panel(title, "degree k", "misalignment", by_degree(misalignment))


def _bounds_panel(groups: dict[str, Runs]) -> Panel:
    names = [name.removeprefix("trained on ") for name in groups]
    bounds = {"average_bound": ("average", 5), "max_bound": ("maximum", 7)}
    lines = [
        series(
            f"bound from {label}",
            names,
            [slack_of(r, bound) for r in groups.values()],
            "points",
            colour,
        )
        for bound, (label, colour) in bounds.items()
    ]
    title = "Slack of the robustness bounds at ρ = 0.9"
    return panel(title, "", "bound ÷ exact chance", lines, guides=[Guide(y=1)])
