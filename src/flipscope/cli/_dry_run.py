"""Printing what `--dry-run` found."""

import dataclasses
import json
from typing import Any

from flipscope.cli._flags import as_flags
from flipscope.cli._measure_flags import Flags
from flipscope.cli._terminal import summarise
from flipscope.report import Page
from flipscope.sensitivity import DryRun


def show(found: DryRun, options: dict[str, Any], flags: Flags) -> None:
    runs, budget = found.forecasts, {n: options[n] for n in ("draws", "error", "max_passes")}
    paid = [run.requests for run in runs if run.requests is not None]
    totals: dict[str, Any] = {
        "passes": round(sum(run.passes for run in runs)),
        "requests": round(sum(paid)) if paid else None,
        "seconds": sum(run.seconds for run in runs),
    }
    if flags.as_json:
        print(json.dumps(budget | totals | dataclasses.asdict(found)))
        return
    about = "up to about" if runs[0].is_bound else "about"
    time, memory = f"{about} {_duration(totals['seconds'])}", "unknown"
    if found.memory:
        memory = f"about {_size(found.memory)}"
    if found.device_memory:
        memory += f", and {_size(found.device_memory)} on the GPU"
    if flags.workers or flags.scheduler:
        time += " in this one process; workers share that work"
        memory += ", for this process and for each worker"
    facts = [
        ("Model", f"{run.model} on {run.device}; shortcuts: {', '.join(run.shortcuts) or 'none'}")
        for run in runs
        if run.perturbation == 0
    ]
    facts += [
        ("Data", f"{runs[0].examples:,} examples of about {runs[0].tokens:.3g} tokens each"),
        ("Perturbation", "; ".join(found.perturbations)),
        ("Plan", as_flags(budget | {"seed": flags.seed})),
        ("Passes", f"{about} {_rounded(totals['passes'])}"),
        ("Requests", f"{about} {_rounded(totals['requests'])}" if paid else "none"),
        ("Time", time),
        ("Memory", memory),
    ]
    probe = sum(run.probe_passes for run in runs)
    summarise(Page("", f"Dry run, from a probe of {probe:,} passes. Nothing was written.", facts))


def _rounded(number: float) -> str:
    return f"{float(f'{number:.2g}'):,.0f}"


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{_rounded(seconds / length)} {unit}"
    return f"{max(seconds, 2):.0f} seconds"


def _size(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{_rounded(count / 1e6)} MB"
