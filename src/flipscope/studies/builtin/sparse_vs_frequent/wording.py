"""The findings, tables and figure."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple
from typing import Any

from flipscope.report import number
from flipscope.studies.spec import Finding, Guide, Outcome, Outcomes, Panel, Summary

from ..shared.builders import panel, series, table
from ..shared.claims import Claim
from ..shared.colours import COLOUR
from ..shared.estimates import Estimate, across, grouped
from .analysis import mean_of, share, siding, siding_by_seed
from .claims import PUBLISHED_TASKS, SIMPLICITY
from .config import PUBLISHED, RULES, TYPES, Config
from .tasks import LEAST_GAP, less_sensitive, rule_sensitivity

Runs = Sequence[Outcome]
_TYPE_COLOURS = dict(zip(TYPES, (7, 5, 6), strict=True))


def summarise(config: Config, outcomes: Outcomes) -> Summary:
    first = outcomes.of(optimizer=config.optimizers[0])
    fixed, drawn = first.of(part="fixed"), first.of(part="drawn")
    published = [run for run in fixed if _counts(run) in PUBLISHED and less_sensitive(run["task"])]
    findings = []
    if drawn:
        findings.append(_finding(SIMPLICITY, drawn, "tasks drawn from between the paper's two"))
    if len(set(map(_counts, published))) == len(PUBLISHED):
        findings.append(_finding(PUBLISHED_TASKS, published, "the paper's two tasks"))
    tables = [
        table(title, _rows(runs, heading, name))
        for title, runs, heading, name in (
            ("Fixed tasks", outcomes.of(part="fixed"), "Task (n_s, n_f, n_d, m)", _counts),
            ("Drawn tasks", outcomes.of(part="drawn"), "Lead n_d", _lead),
        )
        if runs
    ]
    return Summary(
        headline=" ".join(finding.measured for finding in findings)
        or "These settings have neither drawn tasks nor the paper's two, so they test no claim.",
        showed="\n\n".join(_showed(first, drawn)),
        setting=_setting(config),
        differences="The paper shows two tasks; the drawn ones, and the chance level of 50%, are "
        "ours. The share depends on which tasks are drawn, and on how long training lasts. Pilots "
        "on other seeds had already shown exceptions at leads of 3 and 5. The width, initial "
        "scale, optimiser, data size and the treatment of ties are our choices, not checked "
        "against the paper's. The model is one attention layer on one-hot symbols, so nothing here "
        "is about deep transformers.",
        findings=findings,
        tables=tables,
        panels=list(_panels(fixed, drawn)),
        caption="Tasks are (n_s, n_f, n_d, m). Alignment is the mean cosine between the rows of "
        "U W_Vᵀ and a type of symbol's votes. Points are means over runs, with 95% intervals.",
        values={"runs": [{"task": _counts(o), "seed": o["seed"], **o.values} for o in first]},
    )


def _counts(run: Outcome) -> tuple[int, ...]:
    return astuple(run["task"])[:4]


def _lead(run: Outcome) -> int:
    return run["task"].lead


def _percent(found: Estimate) -> str:
    low, high = found.interval or (0, 1)
    return f"{found.value:.0%} ({low:.0%} to {high:.0%})"


def _finding(claim: Claim, runs: Runs, tasks: str) -> Finding:
    by_seed = siding_by_seed(runs)
    found = share(by_seed)
    measured = (
        f"On {tasks}, one attention layer sides with the less sensitive rule on {_percent(found)} "
        "of the inputs where the rules disagree."
    )
    return claim.finding(found, len(by_seed), measured)


def _showed(runs: Runs, drawn: Runs) -> Iterator[str]:
    if drawn:
        by_rule = grouped(drawn, lambda run: less_sensitive(run["task"]))
        sparse, frequent = (_percent(share(map(siding, by_rule[rule]))) for rule in RULES)
        yield (
            "A model that always took the same rule would score 50% on the drawn tasks. Where the "
            f"sparse rule is the less sensitive, the model sides with it on {sparse} of the "
            f"inputs. Where the frequent rule is, it sides with that on {frequent}."
        )
    if against := [run for run in drawn if siding(run) < 0.5]:
        own = mean_of(against, "sensitivity").value
        taken = across(max(rule_sensitivity(r["task"], rule) for rule in RULES) for r in against)
        yield (
            f"In {len(against)} of {len(drawn)} runs it mostly sides with the more sensitive rule. "
            f"There its own sensitivity averages {number(own, 2)}, against that rule's "
            f"{number(taken.value, 2)}. A model that weighs both kinds of symbol can be less "
            "sensitive than the rule that it sides with, so these runs count against the choice "
            "of rule, and not by themselves against a bias to low sensitivity."
        )
    yield (
        "An under-trained model would follow neither rule. The lowest accuracy of any run on "
        f"ordinary test inputs is {min(run.values['test'] for run in runs):.1%}."
    )


def _setting(config: Config) -> str:
    drawn = (
        f" Each of {config.drawn} seeds draws one task where the sparse rule is the less sensitive "
        f"by {LEAST_GAP}, and one where the frequent rule is, with every count between those of "
        f"the paper's {PUBLISHED[0]} and {PUBLISHED[1]}."
    )
    return (
        f"Inputs have {config.length} symbols from a vocabulary of {config.vocabulary}. A task "
        "(n_s, n_f, n_d, m) has n_s copies of the label's sparse symbol and n_f frequent symbols, "
        "which favour the label by n_d and come from m for each label. Shifted inputs take their "
        f"sparse symbols from the wrong label. Fixed tasks get {config.seeds} seeds."
        f"{drawn if config.drawn else ''}\n\n"
        f"The model is ⟨U, softmax(X W_Q W_Kᵀ Xᵀ) X W_V⟩ of width {config.width}, with initial "
        f"weights of standard deviation {config.scale:g}. It takes {config.steps:,} steps of "
        f"logistic loss on batches of {config.batch_size} from {config.train_size:,} inputs, with "
        + " or ".join(f"{name} at rate {rate:g}" for name, rate in config.optimizers)
        + ". Sensitivity redraws one symbol uniformly; a rule's is exact, with a coin for ties."
    )


def _rows(runs: Runs, heading: str, name: Callable[[Outcome], Any]) -> Iterator[dict[str, object]]:
    groups = grouped(runs, lambda run: (run["optimizer"], name(run)))
    for (optimizer, group), own in sorted(groups.items()):
        rules = {r: across(rule_sensitivity(run["task"], r) for run in own).value for r in RULES}
        yield {
            heading: group,
            "Optimiser": optimizer[0],
            "Runs": len(own),
            **{f"{r.capitalize()} rule's sensitivity": number(s, 2) for r, s in rules.items()},
            "Model's sensitivity": number(mean_of(own, "sensitivity").value, 2),
            "Sides with the frequent rule": _percent(mean_of(own, "shifted")),
        }


def _panels(fixed: Runs, drawn: Runs) -> Iterator[Panel]:
    by_task = grouped(fixed, lambda run: ",".join(map(str, _counts(run))))
    by_lead = grouped(sorted(drawn, key=_lead), _lead)
    named = {f"{n}\n{less_sensitive(own[0]['task'])}": own for n, own in by_lead.items()}
    for title, x_label, groups in (
        ("Drawn tasks", "lead n_d, and the less sensitive rule", named),
        ("Fixed tasks", "task", by_task),
    ):
        if groups:
            y = [mean_of(own, "shifted") for own in groups.values()]
            points = series("", groups, y, "points", COLOUR["transformer"])
            y_label, guides = "sides with the frequent rule", [Guide(y=0.5)]
            yield panel(title, x_label, y_label, [points], y_limits=(-0.05, 1.05), guides=guides)
    for quantity, y_label in {"alignment": "cosine", "attention": "share of attention"}.items():
        lines = [
            series(
                name,
                by_task,
                [mean_of(own, f"{quantity} {name}") for own in by_task.values()],
                "points",
                colour,
            )
            for name, colour in _TYPE_COLOURS.items()
        ]
        title = f"{quantity.capitalize()} by type of symbol"
        yield panel(title, "task", y_label, lines)
