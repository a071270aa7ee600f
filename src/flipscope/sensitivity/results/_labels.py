"""Which answers the labels call right: accuracy, and the breakdown by class."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import optimize

from flipscope.core import Floats, Indices, InputError, some
from flipscope.sensitivity.pieces import Ledger, Setup
from flipscope.sensitivity.results._records import ClassResult
from flipscope.sensitivity.spec import answer_key

_MOST_CLASSES = 50
"""More distinct labels than this, beside answers that aren't scores, get no breakdown."""
_LEAST_GAIN, _FEWEST_GAINED = 0.25, 8
"""What renumbering the labels must add to the accuracy, and to the right answers, to be
suspected."""


@dataclass(frozen=True, eq=False)
class Labels:
    """Of some examples."""

    codes: Indices
    """Each example's place among the distinct labels, or -1 if it has none."""
    titles: Sequence[str] = ()
    """Each distinct label, for people."""
    keys: Sequence[set[str]] | None = None
    """For each distinct label, the keys of the answers that are right; `None` if that isn't
    known."""
    warnings: list[str] = field(default_factory=list)

    def right(self, answers: pa.ChunkedArray, places: Any = slice(None)) -> Floats:
        """For those examples' answers' keys: 1 if right, 0 if wrong, and NaN without a label."""
        codes = self.codes[places]
        if self.keys is None:
            return np.full(len(codes), np.nan)
        encoded = answers.combine_chunks().dictionary_encode("encode")
        distinct, width = encoded.dictionary.to_pylist(), len(encoded.dictionary)
        pairs, pair = np.unique(codes * width + encoded.indices.to_numpy(), return_inverse=True)
        right = [distinct[at % width] in self.keys[at // width] for at in pairs.tolist()]
        return np.where(codes < 0, np.nan, np.array(right)[pair])

    def names(self, places: Indices) -> list[str | None]:
        return [None if code < 0 else self.titles[code] for code in self.codes[places].tolist()]


def labels_of(ledger: Ledger, examples: Indices) -> Labels:
    setup, answers = ledger.setup, ledger.clean(examples)["key"]
    source, readout = setup.experiment.data, setup.experiment.model.readout
    given = source.labels(examples)
    if given is None:
        return Labels(np.full(len(examples), -1))
    given = [None if _is_missing(x) else _whole(x) for x in readout.labels(given, source, examples)]
    if setup.decision.compares:
        return _as_answers(ledger, examples, given)
    if not setup.decision.classifies:
        codes, distinct = _coded(given)
        return Labels(codes, [_title(label, source.class_names) for label in distinct])
    width = answers[0].as_py().count(",") + 1
    return _as_classes(setup, given, answers) if width == 1 else _as_sets(given, width)


def by_class(
    setup: Setup, labels: Labels, right: Floats, per_example: Floats | None
) -> list[ClassResult] | None:
    if setup.decision.compares:
        wanted = labels.keys is not None and len(labels.titles) <= _MOST_CLASSES
    else:
        wanted = setup.decision.classifies and not any(t.startswith("[") for t in labels.titles)
    return [
        ClassResult(
            label=title,
            examples=int((mine := labels.codes == code).sum()),
            sensitivity=None if per_example is None else max(float(per_example[mine].mean()), 0.0),
            accuracy=None if labels.keys is None else float(right[mine].mean()),
        )
        for code, title in enumerate(labels.titles if wanted else ())
    ] or None


def _as_answers(ledger: Ledger, examples: Indices, given: list[Any]) -> Labels:
    """For answers that aren't scores. One is right if it reads as the label does, or if the
    decision's judge takes it for the same."""
    decision, (codes, distinct) = ledger.setup.decision, _coded(given)
    titles = [_title(label, ledger.setup.experiment.data.class_names) for label in distinct]
    keys, wanted = [], []
    for label, title in zip(distinct, titles, strict=True):
        # A label may be a worked solution, from which the pattern takes the answer.
        picked = decision.answer([title])[0] if decision.pattern else None
        keys.append(set(map(answer_key, [label, title] if picked is None else [picked])))
        wanted.append(title if picked is None else picked)
    if keys and (differ := decision.judged_to_differ):
        unjudged = "No accuracy: the judge is given labels and answers as texts, and"
        if not all(isinstance(label, str | int | float) for label in distinct):
            return Labels(codes, titles, None, [f"{unjudged} these labels have several parts."])
        try:
            for code, answer, key in _every_answer(ledger, examples, codes):
                if key not in keys[code] and not differ(wanted[code], answer):
                    keys[code].add(key)
        except InputError as error:  # The measurement stands without it.
            return Labels(codes, titles, None, [f"{unjudged} it failed on those. {error}"])
    if keys and set().union(*keys).isdisjoint(ledger.clean(examples)["key"].unique().to_pylist()):
        warning = f"No accuracy: no answer is among the labels ({some(sorted(titles))})."
        return Labels(codes, titles, None, [warning])
    return Labels(codes, titles, keys or None)


def _every_answer(ledger: Ledger, examples: Indices, codes: Indices) -> Iterator[Any]:
    """Those to the labelled examples, clean or changed, as (the label's code, answer, key)."""
    code_of = dict(zip(examples[codes >= 0].tolist(), codes[codes >= 0].tolist(), strict=True))
    for table in itertools.chain([ledger.clean(examples)], ledger.answers, ledger.flips):
        for row, side in itertools.product(table.to_pylist(), ("", "new_")):
            if row["example"] in code_of and row.get(f"{side}key") is not None:
                yield code_of[row["example"]], row[f"{side}answer"], row[f"{side}key"]


def _as_classes(setup: Setup, given: list[Any], answers: pa.ChunkedArray) -> Labels:
    names, experiment = setup.class_names, setup.experiment
    classes = len(names or range(max(setup.outputs, 2)))
    given = [_scalar(label, classes) for label in given]
    if classes == 2 and set(given) - {None} == {-1, 1}:
        given = [label if label is None else max(label, 0) for label in given]
    codes, distinct = _coded([None if isinstance(x, int) and x < 0 else x for x in given])
    titles = [_title(label, experiment.data.class_names) for label in distinct]
    if not distinct or not (experiment.model.readout.classifies or setup.decision.answers):
        return Labels(codes, titles)
    meaning = _match(dict(zip(distinct, titles, strict=True)), names, classes)
    if strangers := [repr(t) for x, t in zip(distinct, titles, strict=True) if x not in meaning]:
        warning = (
            f"No accuracy: the labels {some(strangers)} match none of the model's classes "
            f"({some(names or list(map(str, range(classes))))}). Give labels as class names, or as "
            "indices from 0."
        )
        return Labels(codes, titles, None, [warning])
    numbers = [meaning[label] for label in distinct]
    titles = [
        names[n] if names and t == str(n) else t for t, n in zip(titles, numbers, strict=True)
    ]
    warnings = _if_renumbered(codes, numbers, answers.cast(pa.int64()).to_numpy(), names)
    return Labels(codes, titles, [{str(number)} for number in numbers], warnings)


def _as_sets(given: list[Any], width: int) -> Labels:
    """For a multi-label model, which is right only if it is right about every label."""
    codes, distinct = _coded(given)
    titles = list(map(str, distinct))
    if any(np.shape(label) != (width,) for label in distinct):
        warning = f"No accuracy: each label must be a list of {width} zeros and ones."
        return Labels(codes, titles, None, [warning])
    keys = [",".join(str(int(value > 0.5)) for value in label) for label in distinct]
    return Labels(codes, titles, [{key} for key in keys] or None)


def _if_renumbered(
    codes: Indices, numbers: list[int], answers: Indices, names: Sequence[str] | None
) -> list[str]:
    """A warning, if another numbering of the labels would make the model far more accurate."""
    codes, (classes, place) = codes[codes >= 0], np.unique(answers[codes >= 0], return_inverse=True)
    counts = np.zeros((len(numbers), len(classes)))
    np.add.at(counts, (codes, place), 1)
    # Each label could be matched with one of its own examples' answers by luck alone.
    best = np.maximum(counts - 1, 0)[optimize.linear_sum_assignment(counts, maximize=True)].sum()
    right = (np.array(numbers)[codes] == classes[place]).sum()
    if best - right < max(_LEAST_GAIN * len(codes), _FEWEST_GAINED):
        return []
    order = f" The model's are {some(names)}, in that order." if names else ""
    return [
        f"The labels look renumbered: the accuracy is {right / len(codes):.0%}, and another "
        f"numbering would make it over {best / len(codes):.0%}. Check that they number the classes "
        f"as the model does.{order}"
    ]


def _coded(labels: list[Any]) -> tuple[Indices, list[Any]]:
    """Each label's place among the distinct ones, or -1 for `None`; and those, in order."""
    keys = [label if isinstance(label, int | str | None) else repr(label) for label in labels]
    first = dict(zip(keys, labels, strict=True))
    order = sorted(first.keys() - {None}, key=lambda key: (isinstance(key, str), key))
    place = {key: at for at, key in enumerate(order)} | {None: -1}
    return np.array([place[key] for key in keys]), [first[key] for key in order]


def _is_missing(label: Any) -> bool:
    return label is None or label != label


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, int | float) and value % 1 == 0 else value


def _scalar(label: Any, classes: int) -> int | str | None:
    if isinstance(label, list):
        if len(label) not in (1, classes):
            return str(label)
        label = _whole(label[0]) if len(label) == 1 else int(np.argmax(label))
    return None if _is_missing(label) else label if isinstance(label, int) else str(label)


def _title(label: Any, names: Sequence[str] | None) -> str:
    named = names is not None and isinstance(label, int) and 0 <= label < len(names)
    return names[label] if names and named else str(label)


def _match(titles: dict[Any, str], names: Sequence[str] | None, classes: int) -> dict[Any, int]:
    """Each label's class: by name if all the names match, and else by number."""
    known: dict[str, set[int]] = {}
    for index, name in enumerate(names or ()):
        for synonym in (name, *name.split(",")):
            known.setdefault(_plain(synonym), set()).add(index)
    by_name = {
        label: min(known[_plain(title)])
        for label, title in titles.items()
        if len(known.get(_plain(title), ())) == 1
    }
    if len(by_name) == len(titles):
        return by_name
    numbers = {"false": "0", "true": "1"} if classes == 2 else {}
    digits = {label: numbers.get(str(label).lower(), str(label)) for label in titles}
    by_number = {
        label: int(text)
        for label, text in digits.items()
        if text.isdecimal() and int(text) < classes
    }
    return by_number if len(by_number) > len(by_name) else by_name


def _plain(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").split())
