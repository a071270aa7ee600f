"""The findings of `normalisation`, and its words."""

from collections.abc import Iterator, Sequence

import numpy as np

from flipscope.studies.builtin.shared.claims import Claim
from flipscope.studies.builtin.shared.estimates import UNKNOWN, Estimate
from flipscope.studies.spec import Finding, Outcomes, Summary

from . import claims
from .analysis import AUTHORS_ENCODER, AUTHORS_LSTM, NOISE, Condition, Readings, conditions, weakest
from .changes import EDITS, Change
from .config import Config, ImageTask
from .exhibits import HELD_OUT, curves, model_table, percent, ratio_points, ratio_table
from .names import CHANGES, MODELS, title
from .trials import read

_NOT_COMPARED = "No comparison is made: a model is missing, or doesn't beat the commonest answer."


def summarise(config: Config, outcomes: Outcomes) -> Summary:
    tasks = [
        Readings.of(task, [o for o in outcomes.of(read) if o["task"] == name])
        for name, task in config.tasks().items()
    ]
    tasks = [each for each in tasks if each.seeds]
    images = next((each for each in tasks if not each.is_text), None)
    text = next((each for each in tasks if each.is_text), None)
    judged = [each for each in (images, text) if each]
    compared = [each for each in tasks if each.rivals() and each.ranked(each.transformer)]
    drawn = [each for each in judged if each in compared]
    findings = [
        *([_images(images)] if images else []),
        *([_text(text)] if text else []),
        *(_norm_and_attention(images) if images else []),
        *([_other_perturbations(judged)] if judged else []),
    ]
    return Summary(
        headline=_headline(drawn),
        showed="\n\n".join([*map(_showed, drawn), *filter(None, map(_unranked, tasks))]),
        setting=_setting(judged),
        differences=_differences(judged),
        findings=findings,
        tables=[*map(ratio_table, compared), *map(model_table, tasks)],
        panels=[*map(curves, drawn), *map(ratio_points, drawn)],
        caption="Against σ, a solid line has a layer norm on the token after the noise, and a "
        "dashed line has none. In the other panels, a point above 1 is a rival that is more "
        'sensitive than the transformer, and "normed" means that the rival has the norm too. '
        "Intervals are 95%, over seeds.",
        values={each.task.data + "-text" * each.is_text: _values(each) for each in tasks}
        | {"ratios": {name: r for name, r in _quoted(images, text) if r is not UNKNOWN}},
    )


def _finding(claim: Claim, found: Estimate, seeds: int, measured: str) -> Finding:
    return claim.finding(found, seeds, _NOT_COMPARED if found is UNKNOWN else measured)


def _images(images: Readings) -> Finding:
    base = images.transformer
    ratios = {MODELS[r]: images.ratio([Condition(r, False)], base) for r in images.rivals()}
    ratios = ratios or {"": UNKNOWN}
    rival = weakest(claims.IMAGES, ratios)
    measured = (
        f"On {title(images)} the closest rival, the {rival}, is {ratios[rival]} times as sensitive "
        "as the ViT."
    )
    return _finding(claims.IMAGES, ratios[rival], images.seeds, measured)


def _text(text: Readings) -> Finding:
    ratio = text.ratio([AUTHORS_LSTM], AUTHORS_ENCODER)
    measured = (
        f"On {title(text)} an LSTM with frozen embeddings, as the authors have it, is {ratio} "
        "times as sensitive as the encoder."
    )
    return _finding(claims.TEXT, ratio, text.seeds, measured)


def _norm_and_attention(images: Readings) -> Iterator[Finding]:
    closed, left = _closed(images), _gap(images, normed=True)
    measured = (
        f"Giving the rivals the ViT's norm on each patch closes {percent(closed)} of their mean "
        f"log gap to it{', which is more than all of it' * (closed.side(1) == 1)}."
    )
    if closed is UNKNOWN and left is not UNKNOWN:
        yield claims.NORM.finding(closed, images.seeds, "There is no clear gap to explain.")
    else:
        yield _finding(claims.NORM, closed, images.seeds, measured)
    measured = f"With that norm, the rivals are on average {left} times as sensitive as the ViT."
    yield _finding(claims.ATTENTION, left, images.seeds, measured)


def _other_perturbations(judged: Sequence[Readings]) -> Finding:
    """The paper's own pairs of models, under swaps on images and under edits on text."""
    claim, ratios = claims.OTHER_PERTURBATIONS, {}
    for each in judged:
        rivals = [AUTHORS_LSTM] if each.is_text else conditions(each.rivals(), False)
        for kind in EDITS if each.is_text else ("swap",):
            for rival in rivals:
                ratio = each.ratio([rival], each.transformer, Change(kind=kind))
                words = (
                    f"In the weakest comparison, {CHANGES[kind]} on {title(each)}, the "
                    f"{MODELS[rival.architecture]} is {ratio} times as sensitive as the "
                    f"{MODELS[each.transformer.architecture]}."
                )
                ratios[words, each.seeds] = ratio
    ratios = ratios or {("", 0): UNKNOWN}
    measured, seeds = weakest(claim, ratios)
    return _finding(claim, ratios[measured, seeds], seeds, measured)


def _gap(readings: Readings, normed: bool, change: Change = NOISE) -> Estimate:
    """All the rivals together, against the authors' transformer."""
    return readings.ratio(conditions(readings.rivals(), normed), readings.transformer, change)


def _closed(readings: Readings) -> Estimate:
    return readings.closed(readings.rivals(), readings.transformer)


def _headline(drawn: Sequence[Readings]) -> str:
    if not drawn:
        return "No transformer and rival both beat the commonest answer, so nothing is ranked."
    return " ".join(
        f"On {title(each)}, under the paper's noise, the authors' frozen LSTM is "
        f"{each.ratio([AUTHORS_LSTM], AUTHORS_ENCODER)} times as sensitive as the transformer. An "
        f"LSTM that is trained whole, and has a norm on the token, is {_fair_lstm(each)} times as "
        "sensitive."
        if each.is_text
        else f"On {title(each)}, under the paper's noise, models without attention are on average "
        f"{_gap(each, False)} times as sensitive as the transformer, and {_gap(each, True)} times "
        "once they have its layer norm on the token."
        for each in drawn
    )


def _fair_lstm(text: Readings) -> Estimate:
    return text.ratio([Condition("lstm", True)], AUTHORS_ENCODER)


def _quoted(images: Readings | None, text: Readings | None) -> Iterator[tuple[str, Estimate]]:
    """Ratios to the transformer that no claim gives."""
    if images:
        yield "noise", _gap(images, False)
        yield "swaps", _gap(images, False, Change(kind="swap"))
    if text:
        yield "normed LSTM", _fair_lstm(text)


def _showed(readings: Readings) -> str:
    base = readings.transformer
    bare = Condition("encoder" if readings.is_text else "vit", False)
    sentences = [
        f"On {title(readings)}, taking away "
        f"{'the norm after the noise' if readings.is_text else 'all its layer norms'} makes the "
        f"{MODELS[base.architecture]} {readings.ratio([bare], base)} times as sensitive."
    ]
    if readings.is_text:
        lstm, frozen = Condition("lstm", False), Condition("frozen-lstm", False)
        sentences += [
            "Freezing the LSTM's embeddings and classifier makes it "
            f"{readings.ratio([frozen], lstm)} times as sensitive, though the two also differ in "
            "size and accuracy, as the tables show. Trained whole, it has "
            f"{readings.ratio([lstm], base)} times the normed encoder's sensitivity under the "
            "paper's noise, and "
            f"{readings.ratio([lstm], base, Change(kind='typo'))} times under typos."
        ]
    else:
        swap = Change(kind="swap")
        sentences += [
            f"Under swaps the rivals are {_gap(readings, False, swap)} times as sensitive as the "
            f"ViT without the norm, and {_gap(readings, True, swap)} times with it. On held-out "
            f"images, the normed rivals' ratio under noise is {_gap(readings, True, HELD_OUT)}."
        ]
    arms = [arm for arm in readings.arms if readings.beats_the_commonest(arm)]
    train, test = (
        [np.mean(readings.trained(arm, name)) for arm in arms]
        for name in ("train_accuracy", "test_accuracy")
    )
    sentences.append(
        f"Training accuracy runs from {min(train):.0%} to {max(train):.0%} across these models, "
        f"and held-out accuracy from {min(test):.0%} to {max(test):.0%}."
    )
    return " ".join(sentences)


def _unranked(readings: Readings) -> str:
    failed = [arm for arm in readings.arms if not readings.beats_the_commonest(arm)]
    if not failed:
        return ""
    best = max(np.mean(readings.trained(arm, "test_accuracy")) for arm in failed)
    return (
        f"On {title(readings)}, {len(failed)} of {len(readings.arms)} models aren't ranked: their "
        f"held-out accuracy, at best {best:.0%}, isn't clearly above the "
        f"{readings.trained(failed[0], 'commonest_label')[0]:.0%} of the commonest answer."
    )


def _setting(judged: Sequence[Readings]) -> str:
    def described(each: Readings) -> str:
        task, size = each.task, each.trained(next(iter(each.arms)), "train_examples")[0]
        trained = (
            f"Each model is trained {each.seeds} times on {size:,} examples of {title(each)}, and "
            f"read on up to {task.positions} tokens in each of {min(task.examples, size):,} of "
            f"them. The paper's noise has variance {task.sigma**2:.3g}."
        )
        if isinstance(task, ImageTask):
            return (
                f"{trained} A token is a patch of {task.patch}×{task.patch} pixels. A normed model "
                "starts with a layer norm on each raw patch, the same layer for every "
                "architecture. The normed ViT also has the usual inner norms, as the authors' does."
            )
        return (
            f"{trained} The noise is added to a word piece's normed embedding. A normed model then "
            "normalises it again, as the authors' encoder does and their LSTM doesn't. That "
            "changes no clean token, so one trained model gives both readings."
        )

    shared = (
        "A seed gives every model the same examples and draws. Clipped noise is cut back to "
        "[−1, 1]. The script examples/confirm_normalisation.py repeats the comparison on "
        "Fashion-MNIST in plain PyTorch, with fresh seeds and networks of its own. Its output is "
        "docs/findings/records/confirmation.txt."
    )
    return "\n\n".join([*map(described, judged), shared])


def _differences(judged: Sequence[Readings]) -> str:
    sizes = [each.trained(arm, "parameters")[0] for each in judged for arm in each.arms]
    if not sizes:
        return ""
    return (
        f"These models have {min(sizes):,} to {max(sizes):,} parameters, where the paper's have "
        "millions, and their training accuracies are only roughly matched. The paper's patches on "
        "CIFAR-10 are 4×4, its rivals there include a ResNet and a DenseNet, and its text is MRPC "
        "and QQP. We follow the authors' released code, which can't be exactly what they ran.\n\n"
        "The norm on a patch also removes its brightness and contrast, and it magnifies faint "
        "noise on a flat background. The ConvMixer keeps its batch norms, which don't shrink a "
        "noisy patch. The encoder keeps the norms that follow its first attention layer.\n\n"
        "A gap that is left with the norms matched may come from any other difference between the "
        "models, such as accuracy, and not from attention alone. Only the claims were fixed in "
        "advance: the other intervals aren't corrected for their number."
    )


def _values(readings: Readings) -> dict[str, object]:
    """Each seed's sensitivity under each change, so that any other comparison can be made."""
    return {
        arm: [[found["sensitivity"] for found in each.values["readings"]] for each in own]
        for arm, own in readings.arms.items()
    }
