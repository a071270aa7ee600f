"""What each shortcut gains: the same job with all of them, and with that one left out."""

from functools import partial

import baselines as b
from harness import Table

import flipscope as fs
from flipscope.sensitivity.engine.shortcuts._table import SHORTCUTS


def jobs():
    sentences, photos = b.sentences(), b.photos()
    load = partial(fs.load_model, device="cpu")
    yield "DistilBERT, 48 sentences, typos", load(b.DISTILBERT), sentences[:48], fs.Typo(), {}
    sampled = {"units": "native", "error": 0.05, "max_passes": 3000}
    yield (
        "DistilBERT, 200 sentences, noise, `error=`",
        load(b.DISTILBERT),
        sentences[:200],
        fs.Gaussian(1),
        sampled,
    )
    four, masks = [photos[i] for i in range(4)], {"tokens": fs.Patches(32)}
    yield "ResNet-50, 4 photographs, masks", load(b.RESNET), four, fs.Mask(), masks
    many, few = [photos[i] for i in range(60)], {"tokens": fs.Patches(112)}
    yield "ResNet-50, 60 photographs, noise on a quarter", load(b.RESNET), many, fs.Gaussian(1), few
    gpt = load("distilbert/distilgpt2", template=" ".join(sentences[-3:]) + " {} It was")
    choices = {"decision": fs.Choices(["good", "bad"])}
    yield "distilgpt2, 12 prompts, typos", gpt, sentences[:12], fs.Typo(), choices
    drafted = {"shortcuts": ["draft"]}
    yield "ViT-B/16, 2 photographs, masks", load(b.VIT), four[:2], fs.Mask(), drafted


def run():
    names, columns = [name for name, each in SHORTCUTS.items() if not each.always], {}
    for title, model, data, perturbation, options in jobs():
        measure = partial(fs.measure, model, data, perturbation, **options)
        taken = [name for name in measure().engine.shortcuts if name != "batching"]

        def seconds(shortcuts, measure=measure):
            return b.timed(partial(measure, shortcuts=["batching", *shortcuts]))[1]

        with_all = seconds(taken)
        columns[title] = {
            name: f"{seconds([other for other in taken if other != name]) / with_all:.2f}×"
            for name in taken
        }
    return [
        Table(
            "What each shortcut gains",
            "Each figure is a job's time without that [shortcut](inside.md#shortcuts), over its "
            "time with all that the engine takes. Every position is changed once, or under "
            "`error=` there are 3,000 passes. A dash means that the engine doesn't take the "
            "shortcut for that job on this hardware, because it doesn't apply or isn't faster. "
            "Each time is of one run.",
            ["Shortcut", *columns],
            [[f"`{name}`", *(each.get(name, "–") for each in columns.values())] for name in names],
        )
    ]
