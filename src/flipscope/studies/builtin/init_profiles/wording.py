"""The findings, tables and figure."""

from collections.abc import Iterator

import numpy as np

from flipscope.report import number
from flipscope.studies.spec import Finding, Outcome, Outcomes, Panel, Summary

from ..shared.builders import panel, series, table
from ..shared.colours import COLOUR
from ..shared.estimates import UNKNOWN, Estimate, across, grouped
from .analysis import Ensembles, share, slope_of, units
from .claims import ONE_OVER_N, RIVALS, ZERO_SENSITIVITY
from .config import Config

_NAMES = {"transformer": "transformer", "lstm": "LSTM", "mlp": "MLP", "random": "random function"}
_MODELS = ("transformer", *RIVALS)


def summarise(config: Config, outcomes: Outcomes) -> Summary:
    found = Ensembles(config, outcomes)
    shares = {arch: _percent(share(found.balanced(arch))) for arch in _MODELS}
    covered = config.width > 10 * config.layers + 1
    return Summary(
        headline=f"With every model cut at its median logit, {shares['transformer']} of a random "
        f"transformer's {config.bits}-bit strings have zero sensitivity. For LSTMs the share is "
        f"{shares['lstm']}, for MLPs {shares['mlp']}, and for random functions "
        f"{100 / 2**config.bits:.2g}%. These are means over {len(config.schemes)} schemes of "
        "initialisation.",
        showed="\n\n".join(_showed(found)),
        setting=_setting(config),
        differences="The experimental settings of Köver et al. weren't available, so the sizes are "
        "ours. Their theorem needs a width above 10 × depth + 1, and so "
        f"{'covers' if covered else 'omits'} the transformers that are compared. Scale 10 follows "
        "Bhattamishra et al. The median cut and the MLPs are our additions. A verdict gives each "
        "scheme equal weight, and can hide a difference between them.\n\nThe theorems are about "
        "limits, which no finite length can refute: a verdict says whether the effect is there at "
        "these lengths. Where only the gradient's candidates are tried, the largest change is a "
        "lower bound, and if that bound loosens with length, the slope is too steep.",
        findings=list(_findings(found)),
        tables=[
            table(
                f"Cut at the median, {config.bits} bits",
                (_row(found, o) for o in outcomes.of(part="balanced")),
            ),
            table(
                f"Cut at zero, {config.bits} bits",
                (_row(found, o) for o in outcomes.of(part="compare")),
            ),
            table("Zero-sensitivity strings by length, cut at the median", _growth_rows(found)),
            table("The most influential bit's effect on the logit", _slope_rows(found)),
        ],
        panels=list(_panels(found)),
        caption="A string has zero sensitivity if no single flip changes the answer. Its share is "
        "shown for models cut at their median logit; a random function's is 2⁻ᴺ. Polynomially "
        "many such strings would be a share that falls to zero. The last panel shows the mean "
        "change of the logit under a string's most influential flip. Intervals are 95%, over "
        "models.",
        values={"shares": {arch: share(found.balanced(arch)) for arch in _MODELS}},
    )


def _percent(found: Estimate, unit: str = "%") -> str:
    if found.interval is None:
        return "–"
    value, low, high = (number(100 * each, 2) for each in (found.value, *found.interval))
    return f"{value}{unit} ({low} to {high})"


def _findings(found: Ensembles) -> Iterator[Finding]:
    bits, models = found.config.bits, found.config.models
    # All N neighbours of a string agree with it by chance 2⁻ᴺ in a random function.
    excess = share(found.balanced("transformer")).map(lambda own: own - 2.0**-bits)
    yield ZERO_SENSITIVITY.finding(
        excess,
        models,
        f"At {bits} bits, the share of zero-sensitivity strings is {_percent(excess, ' points')} "
        "higher in a balanced random transformer than in a random function.",
    )
    for rival, claim in RIVALS.items():
        gap = found.gap(rival)
        measured = (
            f"At {bits} bits, the transformers' share minus the {_NAMES[rival]}s' is "
            f"{_percent(gap, ' points')}."
        )
        if gap.side(0) > 0 > gap.side(claim.smallest):
            measured = f"{measured[:-1]}: a lead, but too small to matter."
        yield claim.finding(gap, models, measured)
    if curve := found.xavier(found.config.layers):
        slope, lengths = slope_of(curve), list(curve)[-3:]
        measured = (
            f"From {lengths[0]:,} to {lengths[-1]:,} bits, the most influential bit's effect on "
            f"the logit goes as N to the power {slope}."
        )
        yield ONE_OVER_N.finding(slope, len(curve[lengths[0]]), measured)


def _groups(config: Config) -> dict[str, list[str]]:
    groups = grouped(config.schemes, lambda s: "Xavier weights" if s.xavier else "scaled weights")
    return {group: [scheme.name for scheme in own] for group, own in groups.items()}


def _at_length(found: Ensembles, arch: str, schemes: list[str]) -> dict[int, Estimate]:
    by_length = grouped(
        (o for s in schemes for o in found.where("growth", arch, s)), lambda o: o["bits"]
    )
    return {
        n: share(units(np.array([found.kept(o) for o in own])))
        for n, own in sorted(by_length.items())
    }


def _showed(found: Ensembles) -> Iterator[str]:
    config, outcomes = found.config, found.outcomes
    for group, schemes in _groups(config).items():
        gaps = " and ".join(
            f"{_percent(found.gap(rival, schemes), ' points')} against {_NAMES[rival]}s"
            for rival in RIVALS
        )
        curves = {arch: own for arch in _MODELS if (own := _at_length(found, arch, schemes))}
        bits = max(curves["transformer"])
        shares = ", ".join(
            f"{own[bits].value:.0%} for {_NAMES[arch]}s"
            for arch, own in curves.items()
            if own[bits] is not UNKNOWN
        )
        yield (
            f"With {group} ({', '.join(schemes)}), the transformers' lead at {config.bits} bits is "
            f"{gaps}." + f" At {bits} bits the shares are {shares}." * bool(shares)
        )
    uncut = [
        o.values["per_model"]["constant"]
        for s in found.schemes
        for o in found.where("compare", "transformer", s)
    ]
    cut = np.concatenate([found.kept(o) for o in outcomes.of(part="balanced")])
    yield (
        "Lopsided functions have such strings trivially: cut at zero, "
        f"{np.mean(uncut):.0%} of the transformers are constant. After the median cut, "
        f"{np.isfinite(cut).sum()} of {len(cut)} models are kept."
    )
    changes = found.curves()
    checks = [
        (layers, bits, changes[scheme, layers, False][bits].mean() / curve[bits].mean())
        for (scheme, layers, exact), curve in changes.items()
        if exact and (scheme, layers, False) in changes
        for bits in [max(curve)]
    ]
    if checks:
        recall = " and ".join(
            f"{min(ratio for *_, ratio in own):.0%} at depth {layers} and {bits:,} bits"
            for (layers, bits), own in grouped(checks, lambda check: check[:2]).items()
        )
        yield (
            "With Xavier weights and one layer, where every flip is tried, the most influential "
            f"bit's effect has slope {slope_of(found.xavier(1))}. The gradient's candidates reach "
            f"at least this share of the exact effect: {recall}. A slope above −1 means that the "
            "bound of order 1/N hasn't set in at these lengths, not that it is false."
        )


def _setting(config: Config) -> str:
    parts = [
        f"The models are post-norm transformers with {config.heads} heads, sinusoidal positions "
        f"and ε = 0, LSTMs and MLPs, all of width {config.width} and depth {config.layers}. At "
        f"{config.bits} bits, every string is evaluated for {config.models} models of each kind "
        f"under each of {len(config.schemes)} schemes of initialisation. Other lengths get "
        f"{config.growth_models} models, and beyond {max(config.exact_bits)} bits each model gets "
        f"{config.strings} random strings with all their flips. Constant models are left out."
    ]
    if config.imbalance is not None:
        parts[0] += (
            " So are those whose share of ones, after the median cut, is more than "
            f"{config.imbalance:g} from a half."
        )
    if own := config.influence:
        parts.append(
            f"One bit's effect is measured at ε = {config.eps:g}, in {own.models} transformers a "
            f"scheme with {own.heads} head{'s' * (own.heads > 1)}, on one string a length. Every "
            f"flip is tried with one layer, or up to {own.exact_bits:,} bits. With Xavier weights, "
            f"the {own.candidates} flips that the gradient ranks first are tried at every length."
        )
    return "\n\n".join(parts)


def _row(found: Ensembles, o: Outcome) -> dict[str, object]:
    shares = found.kept(o)
    return {
        "Model": _NAMES[o["arch"]] + f", ε = {o['eps']:g}" * bool(o["eps"]),
        "Weights": o["scheme"],
        "Layers": o["layers"] or "–",
        "Models kept": f"{np.isfinite(shares).sum()} of {len(shares)}",
        "Zero-sensitivity strings": _percent(share(shares)),
        "Sensitivity": share(found.kept(o, "sensitivity")),
    }


def _growth_rows(found: Ensembles) -> Iterator[dict[str, object]]:
    curves = grouped(
        found.outcomes.of(part="growth"), lambda o: (o["arch"], o["scheme"], o["layers"])
    )
    for (arch, scheme, layers), own in curves.items():
        shares = {f"{o['bits']} bits": _percent(share(found.kept(o))) for o in own}
        yield {"Model": _NAMES[arch], "Weights": scheme, "Layers": layers, **shares}


def _slope_rows(found: Ensembles) -> Iterator[dict[str, object]]:
    for (scheme, layers, exact), curve in sorted(found.curves().items()):
        yield {
            "Weights": scheme,
            "Layers": layers,
            "Flips tried": "all" if exact else "the gradient's candidates",
            "Bits": f"{list(curve)[-3:][0]:,} to {max(curve):,}",
            "Log-log slope": slope_of(curve),
        }


def _panels(found: Ensembles) -> Iterator[Panel]:
    config, y_label = found.config, "share of zero-sensitivity strings"
    x = [scheme.replace(" ", "\n").replace("-", "\n") for scheme in found.schemes]
    lines = [
        series(
            _NAMES[arch],
            x,
            [share(found.balanced(arch, [s])) for s in found.schemes],
            "points",
            COLOUR[arch],
        )
        for arch in _MODELS
    ]
    yield panel(f"At {config.bits} bits", "", y_label, lines)
    for group, schemes in _groups(config).items():
        curves = {arch: own for arch in _MODELS if (own := _at_length(found, arch, schemes))}
        lines = [
            series(_NAMES[a], own, own.values(), colour=COLOUR[a]) for a, own in curves.items()
        ]
        yield panel(f"By length, {group}", "bits", y_label, lines, "x", y_limits=(-0.03, 1.03))
    if curve := found.xavier(config.layers):
        lines = [
            series(
                f"depth {layers}",
                changes,
                [across(each).cut(0) for each in changes.values()],
                style,
                COLOUR["transformer"],
            )
            for layers, style in {1: "dashed", config.layers: "line"}.items()
            if (changes := found.xavier(layers))
        ]
        start = min(curve)
        guide = [curve[start].mean() * start / bits for bits in curve]
        lines.append(series("1/N", curve, guide, "dotted", COLOUR["random"]))
        yield panel(
            "One bit's largest effect, Xavier weights", "bits", "change of the logit", lines, "xy"
        )
