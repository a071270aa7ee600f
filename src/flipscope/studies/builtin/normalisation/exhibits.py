"""The tables and panels of `normalisation`."""

from collections.abc import Iterator

import numpy as np

from flipscope.studies.builtin.shared.builders import panel, series, table
from flipscope.studies.builtin.shared.colours import COLOUR
from flipscope.studies.builtin.shared.estimates import UNKNOWN, Estimate, across, estimate
from flipscope.studies.spec import Guide, Panel, Table

from .analysis import NOISE, Condition, Readings, conditions
from .changes import Change
from .names import CHANGES, MODELS, label, title

_COLOURS = COLOUR | dict.fromkeys(("vit+norms", "vit", "encoder"), COLOUR["transformer"])
_COLOURS |= {"bag": COLOUR["bag of words"], "frozen-lstm": COLOUR["frozen lstm"]}
HELD_OUT = Change(kind="noise", held_out=True)


def curves(readings: Readings) -> Panel:
    """Sensitivity against σ. The ViT is drawn with all its norms and with none."""
    task = readings.task
    changes = [Change(kind="noise", multiple=m) for m in sorted((1, *task.multiples))]
    sigmas = [float(f"{change.multiple * task.sigma:.2g}") for change in changes]
    lines = [
        series(
            label(each),
            sigmas,
            [readings.sensitivity(each, change) for change in changes],
            "line" if each.normed else "dashed",
            _COLOURS[each.architecture],
        )
        for each in readings.conditions()
        if each != ("vit", True) and readings.ranked(each)
    ]
    token = "one word piece's embedding" if readings.is_text else "one patch"
    guide = Guide(x=float(f"{task.sigma:.2g}"), label="the paper's σ")
    heading = f"{'Text' if readings.is_text else 'Images'}: {title(readings)}"
    return panel(heading, f"σ of the noise on {token}", "sensitivity", lines, "xy", guides=[guide])


def _comparisons(readings: Readings) -> Iterator[tuple[str, Change, bool]]:
    """Each change, and whether the rivals have the norm. On text only noise can meet one."""
    for kind in ("noise", *readings.task.changes):
        yield CHANGES[kind], Change(kind=kind), False
        if kind == "noise" or not readings.is_text:
            yield f"{CHANGES[kind]}, normed", Change(kind=kind), True


def ratio_points(readings: Readings) -> Panel:
    compared = list(_comparisons(readings))
    points = [
        series(
            MODELS[rival],
            [name for name, _, _ in compared],
            [
                readings.ratio([Condition(rival, normed)], readings.transformer, change)
                for _, change, normed in compared
            ],
            "points",
            _COLOURS[rival],
        )
        for rival in readings.rivals()
    ]
    base = MODELS[readings.transformer.architecture]
    heading = f"Each rival against the {base}: {title(readings)}"
    return panel(heading, "", f"sensitivity ÷ the {base}'s", points, "y", guides=[Guide(y=1)])


def ratio_table(readings: Readings) -> Table:
    """Against the authors' transformer, and then like for like in other ways."""
    base, rivals = readings.transformer, readings.rivals()

    def row(name: str, normed: bool, base: Condition, change: Change) -> dict[str, object]:
        ratios = {MODELS[r]: readings.ratio([Condition(r, normed)], base, change) for r in rivals}
        mean = readings.ratio(conditions(rivals, normed), base, change)
        return {"Change": name, **ratios, "Geometric mean": mean}

    rows = [row(name, normed, base, change) for name, change, normed in _comparisons(readings)]
    rows += [
        row("noise on held-out data", False, base, HELD_OUT),
        row("noise on held-out data, normed", True, base, HELD_OUT),
    ]
    bare = Condition("encoder" if readings.is_text else "vit", False)
    rows.append(row("noise, with no norm in the transformer either", False, bare, NOISE))
    if not readings.is_text:
        one = Condition("vit", True)
        rows.append(row("noise, normed, against the ViT with no inner norms", True, one, NOISE))
    shares = {MODELS[rival]: percent(readings.closed([rival], base)) for rival in rivals}
    shares["Geometric mean"] = percent(readings.closed(rivals, base))
    rows.append({"Change": "share of the log gap under noise that the norm closes", **shares})
    name = MODELS[base.architecture]
    return table(f"{title(readings)}: each rival's sensitivity ÷ the normed {name}'s", rows)


def model_table(readings: Readings) -> Table:
    def row(condition: Condition) -> dict[str, object]:
        arm = readings.arm(condition)
        cells: dict[str, object] = {
            "Model": label(condition) + ("" if readings.ranked(condition) else " (not ranked)"),
            "Parameters": f"{readings.trained(arm, 'parameters')[0]:,}",
            "Training accuracy": f"{np.mean(readings.trained(arm, 'train_accuracy')):.1%}",
            "Held-out accuracy": percent(
                across(readings.trained(arm, "test_accuracy")).cut(0, 1), digits=3
            ),
            "The paper's noise": readings.sensitivity(condition),
        }
        for kind in readings.task.changes:
            same = readings.is_text and not condition.normed
            found = "as above" if same else readings.sensitivity(condition, Change(kind=kind))
            cells[CHANGES[kind].capitalize()] = found
        return cells

    heading = f"{title(readings)}: accuracy and sensitivity, over {readings.seeds} seeds"
    return table(heading, map(row, readings.conditions()))


def percent(share: Estimate, digits: int = 2) -> str:
    """
    >>> percent(Estimate(0.523, (0.41, 1.042)))
    '52% (41 to 104)'
    """
    if share is UNKNOWN:
        return str(UNKNOWN)
    value, _, ends = estimate(*share.map(lambda x: 100 * x), digits=digits).partition(" ")
    return f"{value}% {ends}".strip()
