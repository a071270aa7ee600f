"""What checkpoints cost, what a second worker gains, and memory at a million rows.

Each run is a process of its own, with one thread.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import baselines as b
import torch
from harness import Table

import flipscope as fs
from flipscope.core import save_in
from flipscope.sensitivity.running import _journal, _run

SENTENCES = 110
EXACT = ["batching", "padding"]
"""Pinned, so that no timing of shortcuts decides what the runs do."""


def timed(owner, name, seconds):
    function = getattr(owner, name)

    def wrapped(*arguments):
        began = time.perf_counter()
        try:
            return function(*arguments)
        finally:
            seconds.append(time.perf_counter() - began)

    setattr(owner, name, wrapped)


def one(rows=None, workers=None, checkpoints=True):
    torch.manual_seed(0)
    if rows is None:
        job = fs.load_model(b.DISTILBERT, device="cpu"), b.sentences()
        options = {"limit": SENTENCES, "shortcuts": EXACT, "workers": workers}
    else:
        layers = [torch.nn.Linear(6, 256), torch.nn.ReLU(), torch.nn.Linear(256, 4)]
        job, options = (torch.nn.Sequential(*layers), torch.randn(rows, 6)), {}
    spent = []
    timed(_run, "identify", spent)
    timed(_journal.Journal, "add", spent)
    with tempfile.TemporaryDirectory() as out:
        began = time.perf_counter()
        result = fs.measure(*job, fs.Gaussian(1.0), out=out if checkpoints else None, **options)
        if not checkpoints:
            save_in(Path(out), result)
        seconds = time.perf_counter() - began
    unit = 2**20 if sys.platform == "darwin" else 2**10
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit
    found = {"seconds": seconds, "checkpoints": sum(spent), "peak": peak}
    return found | {"passes": result.passes, "flips": result.flips}


def apart(**options):
    threads = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
    command = [sys.executable, __file__, json.dumps(options)]
    return json.loads(subprocess.check_output(command, env=os.environ | threads))


def run():
    alone, shared = apart(workers=1), apart(workers=2)
    small = apart(rows=10**5)
    with ThreadPoolExecutor(2) as pool:  # Side by side, so that the machine's drift affects both.
        large, bare = pool.map(lambda keep: apart(rows=10**6, checkpoints=keep), [True, False])
    assert alone["flips"] == shared["flips"] and large["flips"] == bare["flips"]

    def cost(name, each, against="not run"):
        share = each["checkpoints"] / (each["seconds"] - each["checkpoints"])
        return [name, f"{each['seconds']:.1f}", f"{share:.1%}", against]

    mlp = "A small MLP, rows of 6 numbers"
    return [
        Table(
            "Checkpoints",
            "Gaussian noise on every position once, with `out=` and one thread. The third column "
            "is the time spent on the job's identity and on saving checkpoints, over the rest. The "
            "last compares the whole call with one that keeps no checkpoints and then writes the "
            "same files; the two ran side by side.",
            ["Job", "Seconds", "Identity and saves", "Against no checkpoints"],
            [
                cost(f"DistilBERT, {SENTENCES} sentences, one worker", alone),
                cost(f"{mlp}, a million", large, f"{large['seconds'] / bare['seconds']:.3f}×"),
            ],
        ),
        Table(
            "Workers",
            "The DistilBERT job above, with one thread in each worker. Both times include starting "
            "the workers and sending them the model, which a job without workers doesn't pay for.",
            ["Workers", "Passes", "Flips", "Seconds", "Speed"],
            [
                [
                    name,
                    *(f"{each[count]:,}" for count in ("passes", "flips")),
                    f"{each['seconds']:.1f}",
                    f"{alone['seconds'] / each['seconds']:.2f}×",
                ]
                for name, each in (("1", alone), ("2", shared))
            ],
        ),
        Table(
            "A million rows",
            f"{mlp}, with `out=`. Peak memory is the whole process's, with PyTorch, the data, and "
            "writing the result, its report and every flip.",
            ["Rows", "Flips", "Peak memory (MB)", "Ratio"],
            [
                [name, f"{r['flips']:,}", f"{r['peak']:,.0f}", f"{r['peak'] / small['peak']:.2f}×"]
                for name, r in (("100,000", small), ("1,000,000", large))
            ],
        ),
    ]


if __name__ == "__main__":
    warnings.simplefilter("ignore", fs.FlipscopeWarning)
    print(json.dumps(one(**json.loads(sys.argv[1]))))
