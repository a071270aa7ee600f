"""The volume of PARITY by tempering, against splitting on the same model."""

import time
import warnings

import numpy as np
from harness import Table

from flipscope import BooleanFunction
from flipscope.geometry import volume

MODEL = {"width": 24, "heads": 4, "eps": 0.0, "init": "xavier-gaussian", "scale": 2.0}
BITS, MARGIN, REPEATS = 4, 0.01, 6
EFFORTS = {"errors": {"particles": 250}, "chance": {"particles": 32, "sweeps": 8}}


def run():
    parity, rows = BooleanFunction.from_family("parity", BITS), []
    for score, effort in EFFORTS.items():
        started = time.process_time()
        with warnings.catch_warnings(action="ignore"):
            result = volume(parity, margin=MARGIN, score=score, repeats=REPEATS, **effort, **MODEL)
        seconds = time.process_time() - started
        logs = [repeat.path[-1][1] for repeat in result.repeats]
        found = "–"
        if result.interval:
            found = "{:.1f} ({:.1f} to {:.1f})".format(result.log10_volume, *result.interval)
        rows.append(
            [score, found, f"{np.std(logs, ddof=1):.2f}", result.status, f"{seconds:.0f} s"]
        )
    method = (
        f"PARITY on {BITS} bits with margin {MARGIN}, in a transformer of width 24 with 2 layers, "
        f"4 heads and ε = 0, from Xavier-Gaussian weights at scale 2; {REPEATS} repeats. The "
        "baseline is splitting, with 250 particles. Tempering has 32 particles and 8 sweeps."
    )
    columns = ["Score", "log₁₀ volume", "Standard deviation of a run", "Status", "CPU time"]
    return [Table("Volumes", method, columns, rows)]
