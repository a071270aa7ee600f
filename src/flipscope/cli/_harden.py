"""`flipscope harden`."""

from pathlib import Path
from typing import Annotated, Any

import flipscope as fs
from flipscope.cli._flags import argument, given, option, with_groups
from flipscope.cli._measure import DATA
from flipscope.cli._measure_flags import Flags
from flipscope.cli._terminal import deliver, progress_bar

_CHANGE = "perturb sigma units value vocabulary substitutes context_model patch words where"
_READING = ("label", "encoding", "separator", "header")
_LOADING = ("template", "max_length", "revision", "trust_remote_code", "allow_pickle", "device")
_SHARED = (*_CHANGE.split(), *_READING, *_LOADING, "column", "labels", "split", "seed", "as_json")


@with_groups
def harden(
    *,
    model: str = argument("MODEL", "A transformers classifier's hub name or folder."),
    data: str = DATA,
    out: Path = option(
        "DIR", "A new folder for the model and its report. The same command resumes.", ...
    ),
    flags: Annotated[Flags, *_SHARED],
    minutes: float | None = option(
        "M", "Train for this long. Default: 900 steps, or at most 20 minutes."
    ),
    steps: int | None = option("N", "Train for this many steps."),
    test: str | None = option(
        "DATA", "Judge on these examples. Default: hold out a fifth of DATA."
    ),
    max_passes: int | None = option(
        "N", "The final comparison's most work for each model and change."
    ),
) -> None:
    """Fine-tune a copy of a classifier so that a change stops moving its answers."""
    from flipscope.cli._changes import perturbations
    from flipscope.cli._tokens import tokens_for

    reading: dict[str, Any] = given(flags, *_READING) | {"columns": flags.column}
    examples = fs.data.read(data, labels=flags.labels, split=flags.split, **reading)
    judges = None if test is None else fs.data.read(test, **reading)
    usual = fs.Typo() if examples.kind == "text" else fs.Gaussian(1.0)
    perturbation, *others = perturbations(flags) or [usual]
    if others:
        raise fs.InputError("harden takes one --perturb and one --sigma. Run it again for another.")
    loaded = fs.load_model(model, **given(flags, *_LOADING))
    with progress_bar() as progress:
        fs.harden(
            loaded,
            examples,
            perturbation,
            out=out,
            minutes=minutes,
            steps=steps,
            test=judges,
            tokens=tokens_for([perturbation], flags, loaded, pictures=False),
            max_passes=max_passes,
            progress=progress,
            **given(flags, "units", "seed"),
        )
    deliver(fs.load(out), out=out, as_json=flags.as_json, saved=True)
