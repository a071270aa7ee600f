"""`error=` against uniform sampling to the same precision."""

import random
from functools import partial

import baselines as b
from harness import Table

import flipscope as fs

COLUMNS = [
    "Job",
    "Sensitivity",
    "Passes (drafts): ours / uniform",
    "float32 loop (s)",
    "bfloat16 loop (s)",
    "flipscope (s)",
    "Ratio",
]


def row(name, model, data, perturbation, loop, batches, seconds, **options):
    """`loop(model, batch)` makes one batch of a uniform sampler, and gives its passes."""
    loop(model, 2)
    done, took = b.timed(partial(loop, model, batches[0]))
    budget = max(100, int(round(b.SCALE * seconds * done / took, -2)))
    work = partial(fs.measure, model, data, perturbation, max_passes=budget, **options)
    m, ours, rates = b.interleaved(work, {n: partial(loop, model, n) for n in batches}, 20)
    s, (low, high) = m.sensitivity, m.interval
    if not s:
        return [name, "no flips (stopped)", *["–"] * 5]
    reached = max((high - low) / 2 / s, options["error"])
    stopped = reached > options["error"]
    uniform = (1.96 / reached) ** 2 * (1 - s) / s + m.examples
    plain, cast = uniform * min(rates.values()), uniform * b.in_bfloat16(model, loop, batches[-1])
    return [
        name,
        f"{s:.4f} ± {reached:.1%}" + " (stopped)" * stopped,
        f"{m.passes:,} ({m.drafts:,}) / {uniform:,.0f}",
        *(f"{each:,.0f}" for each in (plain, cast, ours)),
        f"{plain / ours:.1f}×",
    ]


def text_sampler(model, texts, change):
    """It sorts its draws by length. Its work is counted in passes of average length."""
    ids, pick = sorted(b.token_ids(model, texts), key=len), random.Random(0)
    rows = [(each, pick.randrange(1, max(len(each) - 1, 2))) for each in ids for _ in range(8)]
    mean_length = sum(map(len, ids)) / len(ids)

    def loop(model, batch):
        start = pick.randrange(len(rows) - batch)
        b.text_loop(model, rows[start : start + batch], change, batch)
        return sum(len(each) for each, _ in rows[start : start + batch]) / mean_length

    return loop


def typo_sampler(model, texts):
    """The same, on texts with one typo each. Making and tokenizing those isn't timed."""
    edited = []
    fs.measure(lambda batch: edited.extend(batch) or ["x"] * len(batch), texts, fs.Typo())
    by_text = random.Random(0).choices(edited, [1 / len(t.split()) for t in edited], k=len(texts))
    return text_sampler(model, by_text, None)


def image_row():
    model, photos = fs.load_model(b.VIT, device="cpu"), b.photos()
    rows = [(model.encoder._prepare(photos[i]), i) for i in range(8)]

    def loop(model, batch):
        return len(b.image_loop(model, rows[:batch], 16, 3.87, batch))

    name = "ViT-B/16, 200 photographs, 16-pixel patches, σ = 3.87, to ±10%"
    return row(name, model, photos, fs.Gaussian(3.87), loop, b.IMAGE_BATCHES, 720, error=0.1)


def text_rows():
    model = fs.load_model(b.DISTILBERT, device="cpu")
    texts = b.long_texts(model.tokenizer)
    name = "DistilBERT, 200 texts of about 250 tokens, resampled, to ±10%"
    loop = text_sampler(model, texts, "resample")
    yield row(name, model, texts, fs.Resample(), loop, (4, 8), 600, error=0.1)
    texts = b.sentences()
    name, loop = "DistilBERT, SST-2 dev, typos, to ±5%", typo_sampler(model, texts)
    yield row(name, model, texts, fs.Typo(), loop, b.TEXT_BATCHES, 600, error=0.05)


def run():
    return [
        Table(
            "To a stated precision",
            "Seed 0. Each long text joins random SST-2 sentences; texts of one sentiment flip too "
            "seldom to measure. The jobs have budgets "
            "of passes worth 12, 10 and 10 minutes of the float32 loop, times "
            "`FLIPSCOPE_BENCH_SCALE`. One that runs out is marked as stopped, and is compared at "
            "the precision that it reached; ranking then takes a larger share of its time than in "
            "a whole run. For ±e, uniform sampling needs (1.96 / e)² (1 − S) / S draws, and a "
            "clean pass for each example. Its times are not those of whole runs: a well-batched "
            "sampler is timed on slices and scaled to those passes. The float32 slices are taken "
            "in pauses of flipscope's run, and the ratio is to them. flipscope's passes include "
            "its ranking and each draft's share of a pass.",
            COLUMNS,
            [image_row(), *text_rows()],
        )
    ]
