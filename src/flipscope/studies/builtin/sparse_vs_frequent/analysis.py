"""How often the runs side with the less sensitive rule."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, replace

import numpy as np

from flipscope.studies.spec import Guide, Outcomes, Panel

from ..shared.claims import Claim
from ..shared.estimates import Estimate, Estimates, across, grouped, mean_share
from ..shared.figures import COLOUR, panel, series
from ..shared.summary import Values
from .trials import PUBLISHED, RULES, TYPES, Config, less_sensitive, rule_sensitivity

_SIMPLICITY = Claim(
    key="simplicity",
    claim="Given two rules that both fit, attention learns the less sensitive",
    paper="Vasudeva et al.: it does, on two tasks",
    quantity="The share of shifted inputs on which it sides with that rule",
    # Each seed has one task of each kind, so a model that always took the same rule would get 1/2.
    null=0.5,
    smallest=0.7,
    spread=0.25,
)
CLAIMS = [
    _SIMPLICITY,
    replace(
        _SIMPLICITY,
        key="published-tasks",
        claim="It does so on the paper's own two tasks",
        quantity="That share",
        spread=0.15,  # The pilots' seeds all agreed. This allows for one in ten that doesn't.
    ),
]
CAPTION = (
    "Alignment is the mean cosine between what each symbol adds to the logit, which is a row of "
    "the paper's U W_Vᵀ, and a type of symbol's votes."
)


def tabulate(config: Config, outcomes: Outcomes) -> Values:
    runs = [
        {"task": astuple(o["task"])[:4], "optimizer": o["optimizer"], **o.values}
        | {"part": o["part"], "seed": o["seed"]}
        for o in outcomes
    ]
    return {"runs": runs}


def _runs(config: Config, values: Values, part: str, optimizer: int = 0) -> list[Values]:
    """Those of one part and optimiser, each with its less sensitive `rule` and its `siding`."""
    found = []
    for run in values["runs"]:
        if run["part"] == part and tuple(run["optimizer"]) == config.optimizers[optimizer]:
            rule = less_sensitive(config.task(run["task"]))
            siding = run["shifted"] if rule == "frequent" else 1 - run["shifted"]
            found.append(run | {"task": tuple(run["task"]), "rule": rule, "siding": siding})
    return found


def _siding(runs: Sequence[Values]) -> Estimate:
    """A seed's runs start from the same weights, so they count as one."""
    by_seed = grouped(runs, lambda run: run["seed"])
    return mean_share(np.mean([run["siding"] for run in own]) for own in by_seed.values())


def estimates(config: Config, values: Values) -> Estimates:
    found = {"lowest test accuracy": Estimate(min(run["test"] for run in values["runs"]))}
    if drawn := _runs(config, values, "drawn"):
        found["simplicity"] = _siding(drawn)
        for rule, own in grouped(drawn, lambda run: run["rule"]).items():
            found[f"simplicity: the {rule} rule"] = _siding(own)
        against = [run for run in drawn if run["siding"] < 0.5]
        found["runs that side against it"] = Estimate(len(against))
        found["their sensitivity"] = mean_share(run["sensitivity"] for run in against)
        found["their rule's sensitivity"] = across(
            max(rule_sensitivity(config.task(run["task"]), rule) for rule in RULES)
            for run in against
        )
    published = [r for r in _runs(config, values, "fixed") if r["task"] in PUBLISHED and r["rule"]]
    if {run["task"] for run in published} == set(PUBLISHED):
        found["published-tasks"] = _siding(published)
    for at, (name, _) in enumerate(config.optimizers):
        for task, own in grouped(_runs(config, values, "fixed", at), lambda r: r["task"]).items():
            found[f"{task}, {name}, sides with the frequent rule"] = _mean(own, "shifted")
    return found


def _mean(runs: Sequence[Values], name: str) -> Estimate:
    each = [run[name] for run in runs]
    return across(each).cut(-1, 1) if name.startswith("alignment") else mean_share(each)


def panels(config: Config, values: Values) -> Iterator[Panel]:
    fixed, drawn = _runs(config, values, "fixed"), _runs(config, values, "drawn")
    by_task = grouped(fixed, lambda run: ",".join(map(str, run["task"])))
    drawn.sort(key=lambda run: run["task"][2])
    by_lead = grouped(drawn, lambda run: f"{run['task'][2]}\n{run['rule']}")
    for title, x_label, groups in (
        ("Drawn tasks", "lead n_d, and the less sensitive rule", by_lead),
        ("Fixed tasks", "task", by_task),
    ):
        shares = {name: _mean(own, "shifted") for name, own in groups.items()}
        points = series("", shares, "points", COLOUR["transformer"])
        labels = title, x_label, "sides with the frequent rule"
        yield panel(*labels, [points], y_limits=(-0.05, 1.05), guides=[Guide(y=0.5)])
    for quantity, y_label in {"alignment": "cosine", "attention": "share of attention"}.items():
        lines = []
        for kind, colour in zip(TYPES, (7, 5, 6), strict=True):
            means = {task: _mean(own, f"{quantity} {kind}") for task, own in by_task.items()}
            lines.append(series(kind, means, "points", colour))
        yield panel(f"{quantity.capitalize()} by type of symbol", "task", y_label, lines)
