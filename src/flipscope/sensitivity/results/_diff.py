"""Comparing two measurements that were made apart."""

from typing import Any

from flipscope.core import TAIL, Floats, InputError, Interval
from flipscope.sensitivity.plans import difference_interval, hull
from flipscope.sensitivity.results._comparison import population_difference, stretched
from flipscope.sensitivity.results._contrasts import contrasts
from flipscope.sensitivity.results._pairing import disagreement, paired_rates, same_examples
from flipscope.sensitivity.results._records import (
    Comparison,
    Definition,
    Difference,
    Measurement,
    Ranking,
    in_words,
)

_UNPAIRED_DATA = (
    " Results on different data are paired only if both hold a rate for each example, as under "
    "--draws, and the hashes of their content, and at least half of the smaller one is shared."
)


def diffed(old: Measurement, new: Measurement) -> Comparison:
    """The comparison of two measurements of the same thing, paired on the examples they share."""
    ours, theirs = _what_is_measured(old.definition), _what_is_measured(new.definition)
    rates = paired_rates(old, new)
    if rates is not None:
        del ours["data"]
    differing = [
        f"{name} ({_in_words(ours[name])} against {_in_words(theirs[name])})"
        for name in ours
        if ours[name] != theirs[name] and None not in (ours[name], theirs[name])
    ]
    if differing:
        cure = _UNPAIRED_DATA if differing[0].startswith("data") else ""
        raise InputError(
            f"These results measure different things. They differ in {'; '.join(differing)}. "
            f"Measure one again with the other's settings.{cure}"
        )
    (before, ends), (after, new_ends) = (
        (m.sensitivity, m.interval)
        if rates is None or rates.shape[1] == m.examples
        else _on_part(m, rates[at])
        for at, m in enumerate((old, new))
    )
    interval = difference_interval(before, ends, after, new_ends, correlation=0.0)
    population = population_difference(old, new)
    population = population and hull(population, interval)
    tail, partial = TAIL / max(old.looks, new.looks), old.partial or new.partial
    low, high = stretched(before - after, population, tail) if population else (0, 0)
    higher = 0 if low > 0 else 1 if high < 0 else None
    verdict: Any = "undecided" if higher is None or partial else "holds"
    same_draws = _same_draws(old, new)
    warnings = [
        text if text in old.warnings and text in new.warnings else f"{name}: {text}"
        for name, m in (("Old", old), ("New", new))
        for text in m.warnings
    ]
    if rates is None:
        warnings.append(
            "The results aren't paired, because they don't hold rates for the same examples, so "
            "the difference is less certain. To pair them, use --draws with one --limit and --seed."
        )
    elif rates.shape[1] < max(old.examples, new.examples):
        shared = rates.shape[1]
        warnings.append(
            f"The difference is over the {shared:,} examples that the results share. It leaves out "
            f"{old.examples - shared:,} of the old result's and {new.examples - shared:,} of the "
            "new one's. To include new examples, measure the old model on them too."
        )
    if old.definition.preprocessing != new.definition.preprocessing:
        inputs = (m.definition.preprocessing or "as given" for m in (old, new))
        warnings.append("The models' inputs differ. Old: {}. New: {}.".format(*inputs))
    return Comparison(
        models=["the old model", "the new model"],
        perturbations=[in_words(new.definition.perturbation)],
        measurements=[[old, new]],
        differences=[
            Difference(
                perturbation=0,
                first=0,
                second=1,
                difference=before - after,
                interval=interval,
                population_interval=population,
                same_draws=same_draws,
                disagreement=disagreement(old, new),
            )
        ],
        rankings=[Ranking(first=0, second=1, verdict=verdict, more_sensitive=[higher])],
        verdict=verdict,
        judged_by="population_interval",
        seconds=old.seconds + new.seconds,
        partial=partial,
        warnings=list(dict.fromkeys(warnings)),
        contrasts=contrasts([old, new], same_draws),
    )


def _on_part(m: Measurement, rates: Floats) -> tuple[float, Interval]:
    """The sensitivity of some of its examples, as if all the chance in its draws lay in those."""
    mean, scale = float(rates.mean()), m.examples / len(rates)
    low, high = (mean + scale * (end - m.sensitivity) for end in m.interval)
    return mean, (low, high)


def _what_is_measured(definition: Definition) -> dict[str, Any]:
    """The parts of a definition that don't belong to the model or to the sampling."""
    return {
        "data": f"{definition.data_examples:,} examples with fingerprint {definition.fingerprint}",
        "perturbation": _stated(definition.perturbation),
        "units": definition.units if "sigma" in definition.perturbation else None,
        # Comparable units exist only at a model's own embedding block, whatever it is called.
        "tokens": _stated(definition.tokens, ("module",) * (definition.units != "native")),
        "decision": _stated(definition.decision),
        "answer": definition.answer,
    }


def _stated(part: dict[str, Any], own: tuple[str, ...] = ()) -> dict[str, Any]:
    """Without what is unset or follows from the model, including the settings in `own`."""
    return {
        name: _stated(value, own) if name == "of" and value else value
        for name, value in part.items()
        if value is not None
        and value is not False
        and name not in ("vocabulary_size", "layout", *own)
        and (name, value) not in (("field", "input_ids"), ("field", "pixel_values"))
    }


def _in_words(part: Any) -> str:
    return in_words(part) if isinstance(part, dict) else str(part)


def _same_draws(old: Measurement, new: Measurement) -> bool:
    def draws(m: Measurement) -> tuple[Any, ...]:
        d = m.definition
        # Words are the same for every model. Other tokens are taken to be if they fall alike.
        tokens = d.tokens["kind"] == "words" or (d.preprocessing, d.perturbation, m.grid)
        return d.seed, d.draws, m.position_examples, tokens

    return old.definition.draws is not None and same_examples(old, new) and draws(old) == draws(new)
