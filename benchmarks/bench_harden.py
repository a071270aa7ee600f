"""What `harden` does to real models, beside plain augmentation for the same CPU time."""

import copy
import csv
import random
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from baselines import DATA, DISTILBERT
from harness import Table

import flipscope as fs
from flipscope.hardening._harden import STEPS
from flipscope.sensitivity import word_spans
from flipscope.training import Training

RESNET, PASSES, IMAGE_STEPS = "microsoft/resnet-18", 3000, 100
COLUMNS = ["Training", "CPU minutes", "Sensitivity", "Fall (95% interval)", "Accuracy"]
COLUMNS += ["Accuracy after a change"]


def harden(model, data, perturbation, folder, **options):
    """The copy, and the CPU seconds of its training and of the whole call."""
    start, trained = time.process_time(), []

    def progress(stage, *_):
        if stage == "Training":
            trained.append(time.process_time() - start)

    better = fs.harden(model, data, perturbation, out=folder, progress=progress, **options)
    return better, trained[-1], time.process_time() - start


def mistyped(text, pick, rate):
    for start, end in reversed(word_spans(text)):
        if pick.random() < rate:
            word = fs.Typo()(text, (start, end), key=pick.getrandbits(63))
            text = text[:start] + word + text[end:]
    return text


def augment(model, data, seconds):
    """The whole model, trained on the labels with a typo in 30% of the words."""
    rows = sorted(zip(data.inputs, data.labels, strict=True), key=lambda row: len(row[0]))
    module, start = copy.deepcopy(model.module), time.process_time()

    def left():
        return 1 - (time.process_time() - start) / seconds

    def batch(_generator, step):
        pick = random.Random(step)
        middle = pick.randrange(len(rows))
        texts, labels = zip(
            *pick.sample(rows[max(0, middle - 1500) : middle + 1500], 32), strict=True
        )
        texts = [mistyped(text, pick, 0.3) for text in texts]
        return dict(model.tokenizer(texts, padding=True, return_tensors="pt")), torch.tensor(labels)

    run = Training(
        module,
        batch,
        learning_rate=5e-5,
        clip=1.0,
        schedule=lambda step: max(0.0, min((step + 1) / 5, 1.0, 2 * left())),
    )
    while left() > 0:
        run.until(steps=run.step + 1)
    return fs.load_model(module.eval(), processor=model.tokenizer)


def row(name, minutes, old, new):
    """Of two measurements on the same draws."""
    low, high = np.array(fs.diff(old, new).differences[0].interval) / old.sensitivity
    fall = f"{1 - new.sensitivity / old.sensitivity:.0%} ({low:.0%} to {high:.0%})"

    def change(field, digits=1):
        return " → ".join(f"{dict(m)[field]:.{digits}%}" for m in (old, new))

    cells = [change("sensitivity", 2), fall, change("accuracy"), change("accuracy_after")]
    return [name, minutes, *cells]


def text_rows(folder):
    model = fs.load_model(DISTILBERT, device="cpu")
    train, dev = (fs.data.read(DATA / "sst2" / f"{part}.tsv") for part in ("train", "dev"))
    before = fs.measure(model, dev, fs.Typo())
    better, training, whole = harden(model, train, fs.Typo(), folder / "text", steps=STEPS)
    minutes = f"{training / 60:.0f}, and {whole / 60:.0f} in all"
    yield row("DistilBERT, `harden`", minutes, before, fs.measure(better, dev, fs.Typo()))
    after = fs.measure(augment(model, train, training), dev, fs.Typo())
    yield row("DistilBERT, plain augmentation", f"{training / 60:.0f}", before, after)


def image_row(folder):
    model, noise = fs.load_model(RESNET, device="cpu"), fs.Gaussian(1.0)
    train = sorted((DATA / "photos-more").glob("*.jpg"))
    table = list(csv.DictReader((DATA / "photos" / "labels.csv").read_text().splitlines()))
    test = [DATA / "photos" / line["file"] for line in table]
    labels = [int(line["imagenet_index"]) for line in table]
    budget = {"steps": IMAGE_STEPS, "max_passes": 300}
    better, training, _ = harden(model, train, noise, folder / "image", **budget)
    found = fs.compare([model, better], test, noise, labels=labels, error=0.05, max_passes=PASSES)
    name = f"ResNet-18, `harden`, {IMAGE_STEPS} steps"
    return row(name, f"{training / 60:.0f}", *found.measurements[0])


METHOD = (
    "Before → after. DistilBERT trains on SST-2's training phrases for `harden`'s default of "
    f"{STEPS} steps, and is judged on the 872 dev sentences with a typo in each word in turn. The "
    "time in all includes `harden`'s own comparison. Plain augmentation fine-tunes the whole "
    "model on the labels for about the same CPU time: batches of 32, a typo in 30% of the words, "
    "AdamW at 5e-5. ResNet-18 trains on 640 photographs, and is judged on 200 others under "
    f"noise of σ = 1 on one patch, with {PASSES:,} passes. The interval is for these examples. "
    "Each row is one seed, on one thread."
)


def run():
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        rows = [*text_rows(Path(folder)), image_row(Path(folder))]
    return [Table("Hardening", METHOD, COLUMNS, rows)]
