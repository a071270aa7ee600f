"""The findings, tables and figure."""

from collections.abc import Iterator

import numpy as np

from flipscope.report import number
from flipscope.studies.spec import Finding, Guide, Outcomes, Panel, Summary, Table

from ..shared.builders import VASUDEVA, panel, series, table
from ..shared.curves import FITTED, FLAT, THRESHOLD, WINDOW, Run, first
from ..shared.estimates import across, rounded
from ..shared.verdicts import below
from .analysis import MEASURES, Plateau, by_flatness, mean_change, norm_is_steady, plateaus_of
from .config import Config


def summarise(config: Config, outcomes: Outcomes) -> Summary:
    runs = {outcome["seed"]: outcome.values for outcome in outcomes}
    plateaus = plateaus_of(runs)
    found = list(plateaus.values())
    some = f" ({len(found)} of {len(runs)} seeds had a plateau)" * (len(found) < len(runs))
    return Summary(
        headline="While test accuracy is still flat, sensitivity changes by "
        f"{_percent(found, 'both')} from its peak{some}."
        if found
        else "No seed both sat on a plateau and left it, so there is nothing to judge.",
        showed=_account(found) + _caveat(runs, found) if found else "",
        setting=f"(a + b) mod {config.modulus}, with {config.train_share:.0%} of pairs for "
        f"training. One attention layer of width {config.width} with {config.heads} heads and an "
        f"MLP of {config.hidden}, without residuals or layer norm. Full-batch AdamW at rate "
        f"{config.learning_rate:g} and weight decay {config.weight_decay:g}, on {config.seeds} "
        f"seeds, until {config.steps_after:,} steps after test accuracy reaches {FITTED:.0%} or "
        f"{config.steps:,} in all. "
        f"Every {config.every} steps, noise of σ = {config.sigma:g} goes "
        "on the operands' embeddings in the training set, with the same draws each time. The "
        f"plateau runs from {FITTED:.0%} training accuracy until test accuracy has risen "
        f"{100 * FLAT:g} points. Changes compare medians of {WINDOW} readings; their intervals are "
        "Student's 95% over seeds.",
        differences="The fall is measured from a peak that is chosen in hindsight. It therefore "
        "doesn't show that sensitivity could have predicted the jump, which is what the study "
        "“progress” asks.\n\n"
        "The authors' code runs a fixed 17,000 or 20,000 steps, draws new noise at "
        "every step and smooths its curves. It perturbs both operands at once; we give that and "
        "the paper's definition, one token at a time, leaving the “=” alone in both. The "
        "thresholds are ours.",
        findings=list(_findings(found)),
        tables=_tables(runs, plateaus) if plateaus else [],
        panels=_panels(runs, plateaus),
        columns=3,
        caption="Every reading, unsmoothed; a colour is a seed. Bands are 95% intervals over the "
        "noise. Vertical lines mark the end of each seed's plateau. The margin is the mean gap "
        "between the two largest logits on the training set.",
        values={
            "plateaus": {
                seed: [p.run["step"][p.start], p.run["step"][p.end]] for seed, p in plateaus.items()
            }
        },
    )


def _findings(plateaus: list[Plateau]) -> Iterator[Finding]:
    def measured(name: str, when: str) -> str:
        return f"{_percent(plateaus, name)} {when}" if plateaus else "No plateau"

    for name, words in MEASURES.items():
        yield VASUDEVA.finding(
            claim=f"Sensitivity ({words}) falls while test accuracy is still flat",
            says="it falls, and so measures progress",
            measured=measured(name, "from its peak to the plateau's end"),
            verdict=below(mean_change(plateaus, name).interval, -THRESHOLD),
            rule=f"It holds if the whole interval is a fall of over {THRESHOLD:.0%}, "
            "and doesn't hold if none of it is.",
        )
    yield VASUDEVA.finding(
        claim="The weight norm doesn't show that progress",
        says="it doesn't",
        measured=measured("weight_norm", "over the same steps"),
        verdict=norm_is_steady(plateaus),
        rule=f"It holds if the whole interval is within ±{THRESHOLD:.0%}; contradicted if none "
        "of it is.",
    )


def _caveat(runs: dict[int, Run], plateaus: list[Plateau]) -> str:
    return "".join(
        f" The verdict on the weight norm is fragile: with “flat” as {100 * flat:g} points, it "
        f"would be {other}."
        for flat, found in by_flatness(runs).items()
        if (other := norm_is_steady(found)) != norm_is_steady(plateaus)
    )


def _account(plateaus: list[Plateau]) -> str:
    def steps(indices: list[int | None]) -> str:
        found = sorted(
            {p.run["step"][i] for p, i in zip(plateaus, indices, strict=True) if i is not None}
        )
        return f"{found[0]:,}" + (f" to {found[-1]:,}" if len(found) > 1 else "")

    def mean(name: str, indices: list[int]) -> str:
        return number(across(p.at(name, i) for p, i in zip(plateaus, indices, strict=True))[0], 2)

    peaks, ends = [p.peak("both") for p in plateaus], [p.end for p in plateaus]
    lows = [p.low() for p in plateaus]
    lasts = [len(p.run["step"]) - 1 for p in plateaus]
    level = np.mean([p.run["test_accuracy"][p.start] for p in plateaus])
    return (
        f"The training set is fitted by step {steps([p.start for p in plateaus])}, with test "
        f"accuracy at {level:.2f}. Sensitivity to both operands first rises from "
        f"{mean('both', lows)}, so a low value alone is no sign of progress. It peaks at "
        f"{mean('both', peaks)} "
        f"(step {steps([*peaks])}), and is {mean('both', ends)} when the plateau ends (step "
        f"{steps([*ends])}). Between those steps the weight norm changes by "
        f"{_percent(plateaus, 'weight_norm')}, the embeddings' size by "
        f"{_percent(plateaus, 'embedding_rms')} and the mean margin by "
        f"{_percent(plateaus, 'margin')}. The embeddings' size matters because σ is "
        "fixed: as they shrink, the same noise is relatively larger. At the end, test accuracy is "
        f"{mean('test_accuracy', lasts)} and sensitivity {mean('both', lasts)}."
    )


def _tables(runs: dict[int, Run], plateaus: dict[int, Plateau]) -> list[Table]:
    headings = {name: words.capitalize() for name, words in MEASURES.items()}
    headings["weight_norm"] = "Weight norm"
    seeds = []
    for seed, p in plateaus.items():
        solved = first(np.array(p.run["test_accuracy"]) >= FITTED)
        step = "not reached" if solved is None else f"{p.run['step'][solved]:,}"
        row = {"Seed": seed, "Plateau": f"{p.run['step'][p.start]:,} to {p.run['step'][p.end]:,}"}
        row[f"Test accuracy {FITTED:.0%} at"] = step
        for name, heading in headings.items():
            row[heading] = f"{number(p.at(name, p.peak(name)))} → {number(p.at(name, p.end))}"
        seeds.append(row)
    checks = [
        {"Test accuracy within": f"{100 * flat:g} points"}
        | {heading: _percent(found, name) for name, heading in headings.items()}
        for flat, found in by_flatness(runs).items()
    ]
    return [
        table("Each seed, from the peak of sensitivity to the plateau's end", seeds),
        table("The same changes under other meanings of “flat”", checks),
    ]


def _panels(runs: dict[int, Run], plateaus: dict[int, Plateau]) -> list[Panel]:
    guides = [Guide(x=p.run["step"][p.end]) for p in plateaus.values()]

    def curves(title: str, name: str, dotted: str | None = None, log: str = "") -> Panel:
        lines = []
        for colour, (seed, run) in enumerate(runs.items()):
            y = rounded(run[name])
            if bands := rounded(run.get(f"{name}_interval")):
                y = zip(y, bands, strict=True)
            lines.append(series(f"seed {seed}", run["step"], y, colour=colour))
            if dotted:
                lines.append(series("", run["step"], rounded(run[dotted]), "dotted", colour))
        return panel(title, "step", "", lines, log, guides=guides)

    return [
        curves("Test accuracy (training dotted)", "test_accuracy", "train_accuracy"),
        curves("Sensitivity, both operands", "both"),
        curves("Sensitivity, one token", "one_token"),
        curves("Test loss (training dotted)", "test_loss", "train_loss", log="y"),
        curves("Weight norm", "weight_norm"),
        curves("Mean margin", "margin"),
    ]


def _percent(plateaus: list[Plateau], name: str) -> str:
    change, interval = mean_change(plateaus, name)
    form = "+z.1%" if abs(change) < 2 * THRESHOLD else "+z.0%"
    text = f"{change:{form}}" + (
        f" ({interval[0]:{form}} to {interval[1]:{form}})" if interval else ""
    )
    return text.replace("-", "−")
