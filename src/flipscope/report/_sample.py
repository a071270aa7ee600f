"""The page and the figure of a random ensemble."""

import math

from flipscope.geometry import Ensemble
from flipscope.report._numbers import number, percent, percents, span
from flipscope.report._page import Grid, Page, Plot, Section
from flipscope.report._plotting import COLOURS, Figure, error_bars, panels

_TERMINAL_ROWS = 21
_LONG = 30  # Bits.


def page(result: Ensemble) -> Page:
    caption = (
        "Left: the share of strings on which exactly k single flips change the answer, averaged "
        "over the non-constant models, with 95% intervals. Right: each dot is one such model. A "
        "uniformly random function has sensitivity 0.5, and PARITY 1."
    )
    sections = [Section("Overview", [Plot(lambda: figure(result), caption)])]
    if result.profile_shares and result.profile_intervals:
        columns = ["Sensitivity k", "Share of strings", "95% interval", "Random function"]
        bins = zip(result.profile_shares, result.profile_intervals, _binomial(result), strict=True)
        rows = [
            [str(k), number(share), span(interval), number(chance)]
            for k, (share, interval, chance) in enumerate(bins)
            if share
        ]
        table = Grid(columns, rows, terminal=len(rows) <= _TERMINAL_ROWS)
        sections.append(Section("Mean profile of the non-constant models", [table]))
    return Page(
        title=f"An ensemble of {result.models:,} ({result.prior.arch}), {result.bits}-bit strings",
        headline=_headline(result),
        facts=_facts(result),
        warnings=result.warnings,
        sections=sections,
    )


def figure(result: Ensemble) -> Figure:
    drawn, (profile, models) = panels(2)
    shares = result.profile_shares or [1.0] + [0.0] * result.bits
    profile.bar(range(len(shares)), shares, label="these models")
    if result.profile_intervals:
        seen = [k for k, share in enumerate(shares) if share]
        style = {"linestyle": "", "marker": "", "color": "#333333", "linewidth": 0.8}
        intervals = [result.profile_intervals[k] for k in seen]
        capsize = 2 if result.bits <= _LONG else 0
        error_bars(profile, seen, [shares[k] for k in seen], intervals, capsize=capsize, **style)
    profile.plot(_binomial(result), "--", color=COLOURS[1], label="random function")
    profile.set(title="Mean profile", xlabel="sensitivity k", ylabel="share of strings")
    profile.locator_params("x", integer=True)
    if result.bits > _LONG:  # Otherwise the models' whole profile is a sliver at the left.
        profile.set_xscale("symlog", linthresh=5)
        ticks = [k for k in (0, 1, 2, 3, 5, 10, 30, 100, 300, 1000) if k <= result.bits]
        profile.set_xticks(ticks, map(str, ticks))
        profile.set_xlim(-0.7, result.bits)
    profile.legend(frameon=False)

    each = result.per_model
    varying = [i for i, constant in enumerate(each.constant) if not constant]
    models.scatter(
        [each.sensitivity[i] for i in varying],
        [each.insensitive_share[i] for i in varying],
        s=9,
        alpha=0.5,
        linewidths=0,
    )
    models.axvline(0.5, linestyle="--", color=COLOURS[1], label="random function")
    models.legend(frameon=False)
    models.set(
        title=f"The {len(varying):,} non-constant models",
        xlabel="share of flips that change the answer",
        ylabel="share of strings with k = 0",
        xlim=(-0.02, max(0.6, *each.sensitivity) + 0.02),
        ylim=(-0.03, 1.03),
    )
    return drawn


def _binomial(result: Ensemble) -> list[float]:
    return [math.comb(result.bits, k) / 2**result.bits for k in range(result.bits + 1)]


def _estimate(value: float, interval: tuple[float, float] | None) -> str:
    return number(value) + ("" if interval is None else f" ({span(interval)})")


def _share(share: float, interval: tuple[float, float] | None) -> str:
    return percent(share) + ("" if interval is None else f" ({percents(interval)})")


def _headline(result: Ensemble) -> str:
    are, least = ("are", "") if result.strings is None else ("look", "at least ")
    if result.zero_sensitivity_share is None:
        return f"All of them {are} constant."
    return (
        f"{percent(result.constant_share)} of these random models {are} constant; of the rest, "
        f"{least}{percent(result.zero_sensitivity_share)} have a string that no flip changes."
    )


def _facts(result: Ensemble) -> list[tuple[str, str]]:
    facts = [("Constant", _share(result.constant_share, result.constant_interval))]
    if result.zero_sensitivity_share is not None and result.sensitivity is not None:
        zero = _share(result.zero_sensitivity_share, result.zero_sensitivity_interval)
        flips = _estimate(result.sensitivity, result.sensitivity_interval)
        facts += [
            ("K_0 > 0", f"{zero} of the non-constant models"),
            ("Sensitivity", f"{flips} of single flips change their answer"),
        ]
    if result.logit_change is not None:
        change = _estimate(result.logit_change, result.logit_change_interval)
        facts.append(("Logit change", f"{change} for one flip, over all models"))
    strings = "all" if result.strings is None else f"{result.strings:,} for each model"
    return [
        *facts,
        ("Models", str(result.prior)),
        ("Strings", f"{strings}; threshold {result.threshold}"),
        ("Run", f"seed {result.seed}, {number(result.seconds)} s; intervals are 95%"),
    ]
