"""Run the benchmarks and rewrite their sections of docs/performance.md. Use an idle machine.

python benchmarks/run.py [NAME...]      # for bench_NAME.py; all of them by default
"""

import importlib
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "performance.md"
FIRST = ["engine", "adaptive", "seeds", "tree", "scaling"]
INTRODUCTION = """\
# Performance

`make bench` writes this page; `make bench ONLY=engine` redoes one benchmark. Each ratio compares
flipscope with its baseline in the same run. A shared machine's speed drifts, so the model
benchmarks pause flipscope at intervals to time a slice of the baseline, and don't count the pauses.
They read SST-2 and the ImageNet photographs from `../shared/data`, or from the folder in
`FLIPSCOPE_DATA`.

[Drafts](inside.md#drafts) in 16 bits need bfloat16 instructions or a GPU, and their gain differs
much between CPUs that have them, so run the benchmarks on yours. Without those instructions a loop
in bfloat16 is slower than one in float32, so flipscope doesn't use it there.
A line of hardware describes the tables above it.
"""


def hardware():
    import torch

    from flipscope.runtime import native_half_types

    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    named = re.search(r"cpu family\s*: (\d+).*?model name\s*: ([^\n]*)", text, re.DOTALL)
    processor = f"{named[2]} (family {named[1]})" if named else platform.processor()
    half = "with" if native_half_types(torch.device("cpu")) else "no"
    return (
        f"{processor}, {os.cpu_count()} cores, "
        f"{torch.backends.cpu.get_cpu_capability()}, {half} bfloat16 instructions; "
        f"PyTorch {torch.__version__}."
    )


def section(name):
    lines = []
    for table in importlib.import_module(f"bench_{name}").run():
        lines += [f"## {table.title}", "", table.method, ""]
        for row in (table.columns, ["---"] * len(table.columns), *table.rows):
            lines.append(f"| {' | '.join(row)} |")
        lines.append("")
    return "\n".join([*lines, f"Hardware: {hardware()}", ""])


def rewrite(name, text, order):
    old = PAGE.read_text() if PAGE.exists() else ""
    sections = dict(re.findall(r"<!-- bench_(\w+) -->\n(.*?)(?=\n<!-- bench_|\Z)", old, re.DOTALL))
    sections[name] = text
    parts = [f"<!-- bench_{each} -->\n{sections[each]}" for each in order if each in sections]
    PAGE.write_text("\n".join([INTRODUCTION, *parts]))


if __name__ == "__main__":
    found = sorted(path.stem.removeprefix("bench_") for path in HERE.glob("bench_*.py"))
    order = [*FIRST, *(name for name in found if name not in FIRST)]
    names = sys.argv[1:] or order
    if len(names) == 1:
        text = section(names[0])
        print(text)
        rewrite(names[0], text, order)
    else:  # A process each, so that none inherits another's threads or caches.
        sys.exit(max(subprocess.call([sys.executable, __file__, name]) for name in names))
