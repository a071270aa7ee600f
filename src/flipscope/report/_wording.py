"""A measurement's definition, in words that can't be mistaken."""

from typing import Any

from flipscope.core import some
from flipscope.report._numbers import number, percent
from flipscope.sensitivity import Definition, Measurement, in_words

_MEANING = (
    "Sensitivity is the chance that changing one token changes the model's own clean answer, "
    "averaged over an example's positions and then over examples. It doesn't depend on whether "
    "that answer was right."
)
_STOCHASTIC_MEANING = (
    "This model may answer differently twice. Sensitivity is the chance that a clean call and a "
    "call with one token changed disagree, less the mean chance that two calls on the same input "
    "do, averaged over an example's positions and then over examples. It is 0 if changes leave the "
    "distribution of answers as it was."
)
_EACH_MEANING = (
    "This model answers at each position. Sensitivity is the share of the compared positions whose "
    "answer changes when one token does, averaged over an example's tokens and then over examples. "
    "A change flips the answer if it does so at any of them."
)
_TOKENS = {
    "embeddings": "token's embedding",
    "patches": "patch of pixels",
    "words": "word",
    "characters": "character",
}
_PLURALS = {"patch": "patches", "entry": "entries"}
_WHOLE = {
    "rewrite": "rewriting the example",
    "reorder": "another order of the {what}",
    "reformat": "another format of the prompt",
}
_CHANGES = {
    "flip": "flipping one bit",
    "resample": "redrawing one {} at random",
    "mask": "masking one {}",
    "replace": "replacing one {}",
    "swap": "swapping one {} for another example's",
    "typo": "a typo in one {}",
    "delete": "deleting one {}",
    "recase": "changing the case of one {}",
    "substitute": "replacing one {} with a listed substitute",
    "in-context": "replacing one word with another that fits the context",
}


def meaning(definition: Definition) -> str:
    if definition.decision["kind"] == "each":
        return _EACH_MEANING
    text = _STOCHASTIC_MEANING if definition.stochastic else _MEANING
    if "several" in definition.perturbation or definition.tokens["kind"] == "examples":
        text = text.replace("changing one token", "one such change").replace("positions", "draws")
        text = text.replace("one token changed", "one such change")
    return text


def is_adaptive(result: Measurement) -> bool:
    uniform = result.definition.stochastic or result.places or result.formats or result.by_distance
    return result.definition.error is not None and not uniform


def change_text(result: Measurement) -> str:
    """One draw's change, as the subject of a sentence."""
    perturbation = result.definition.perturbation
    if result.definition.tokens["kind"] == "examples":
        return _WHOLE.get(perturbation["kind"], "a change to the example").format(**perturbation)
    text, several = _one_change(result), perturbation.get("several", {})
    if perturbation.get("everywhere"):
        text = "replacing every mention of one entry with a listed substitute"
    if "rate" in several:
        return f"{text.replace(' one ', ' each ', 1)} with a chance of {percent(several['rate'])}"
    if (count := several.get("count", 1)) > 1:
        before, _, after = text.partition(" one ")
        noun = after.partition(" ")[0]
        return f"{before} each of {count:,} {plural(noun)}{after.removeprefix(noun)}"
    return text


def plural(noun: str) -> str:
    return _PLURALS.get(noun, noun.replace("'s", "s'") if "'" in noun else f"{noun}s")


def _one_change(result: Measurement) -> str:
    """Noise on an embedding is no changed word."""
    tokens, perturbation = result.definition.tokens, result.definition.perturbation
    plain = "column's value" if result.position_names else "token"
    token = _TOKENS.get((tokens.get("of") or tokens)["kind"], plain)
    if tokens["kind"] == "groups":
        token = "word's pieces" if tokens["groups"] == "words" else "group of tokens"
        token += " (as embeddings)" * (tokens["of"]["kind"] == "embeddings")
    if isinstance(sigma := perturbation.get("sigma"), int | float):
        return f"noise on one {token} (σ = {sigma:g})"
    if perturbation["kind"] == "flip" and tokens["kind"] == "groups":
        return "flipping one group of bits"
    if perturbation["kind"] in _CHANGES:
        return _CHANGES[perturbation["kind"]].format(token)
    return f"changing one {token} with {perturbation['kind']}"


def short_names(names: list[str]) -> list[str]:
    """Without their folders or owners, where that keeps them apart."""
    short = [name.rstrip("/").rpartition("/")[2] for name in names]
    return short if len(set(short)) == len(names) else names


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def distance_text(low: int, high: int) -> str:
    return f"{low:+}" if low == high else f"{low:+} to {high:+}"


def usage_text(results: list[Measurement]) -> str:
    """What these runs asked of their server."""
    labels = {
        "requests": "requests",
        "prompt_tokens": "tokens in",
        "completion_tokens": "tokens out",
        "reused": "answers reused",
    }
    totals = {name: sum(dict(m.usage or {}).get(name) or 0 for m in results) for name in labels}
    return ", ".join(
        f"{n:,} {labels[name]}" for name, n in totals.items() if n or name == "requests"
    )


def _perturbation_text(definition: Definition) -> str:
    text = in_words(definition.perturbation)
    units = "units: " * (definition.units != "native") + units_text(definition)
    return f"{text} ({units})" if "sigma" in definition.perturbation else text


def units_text(definition: Definition) -> str:
    return "the model's native units" if definition.units == "native" else definition.units


def token_text(tokens: dict[str, Any]) -> str:
    if tokens["kind"] == "groups":
        groups = tokens["groups"]
        named = groups if isinstance(groups, str) else f"groups {groups}"
        return f"{named} of {token_text(tokens['of'])}"
    rest = {name: value for name, value in tokens.items() if name not in ("field", "layout")}
    if isinstance(rest.get("alphabet"), list):
        rest["alphabet"] = "".join(rest["alphabet"])
    if tokens["kind"] == "patches":
        size = rest.pop("size")
        rest["kind"] = f"{size}×{size} patches"
    elif tokens["kind"] == "embeddings":
        rest["kind"] = f"embeddings, at the output of {rest.pop('module')}"
    return in_words(rest)


def definition_rows(result: Measurement) -> dict[str, str]:
    definition = result.definition
    plan = f"every position, draws = {definition.draws}"
    if definition.error is not None:
        how = "adaptive" if is_adaptive(result) else "uniform"
        plan = f"{how}, to ±{100 * definition.error:g}% within {definition.max_passes:,} passes"
    plan += ", with two calls on each input" * definition.stochastic
    rows = {
        "Model": definition.model,
        "Revision": definition.revision,
        "Input": definition.preprocessing,
        "Data": (
            f"{definition.data or 'in memory'}: {definition.data_examples:,} examples, "
            f"fingerprint {definition.fingerprint}"
        ),
        "Perturbation": _perturbation_text(definition),
        "One unit, natively": None
        if definition.units == "native"
        else some([number(s, 4) for s in definition.scale], limit=12),
        "Tokens": token_text(definition.tokens),
        "Positions counted": definition.counted,
        "Answer": definition.answer,
        "Decision": in_words(definition.decision),
        "Sampling": f"{plan}; seed {definition.seed}",
        "Drafts": result.drafts and f"{result.drafts:,}, counted in {result.passes:,} passes",
        "Run on": f"{definition.device}, {definition.dtype}, {result.engine.batch_size} at a time",
        "Versions": ", ".join(f"{name} {version}" for name, version in definition.versions.items()),
    }
    return {name: str(text) for name, text in rows.items() if text}


def run_rows(result: Measurement) -> dict[str, str]:
    """What the run found and spent, beyond the sensitivity."""
    engine = result.engine
    rows = {
        "Margin": None not in (result.margin, result.margin_change)
        and f"{number(result.margin)}, moved by {number(result.margin_change)} on average",
        "Work": f"{result.passes:,} passes in {number(result.seconds)} s",
        "Server": result.usage and usage_text([result]),
        "Engine": engine.name + f": {', '.join(engine.shortcuts)}" * bool(engine.shortcuts),
    }
    return {name: str(text) for name, text in rows.items() if text}
