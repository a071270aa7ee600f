"""`harden`."""

import math
import os
import time
import warnings
from pathlib import Path
from typing import Any, Literal

from flipscope.core import (
    RESULT,
    FlipscopeWarning,
    InputError,
    PathLike,
    Progress,
    announced,
    derive_seed,
    finite,
    load,
    notes,
    reserved,
    save_in,
    set_aside,
    silent,
    whole_number,
)
from flipscope.hardening import _folder, _judging
from flipscope.hardening._pairs import Pairs
from flipscope.hardening._restoring import Restoring
from flipscope.hardening._result import Hardening, HardeningJob
from flipscope.models import load_model
from flipscope.runtime import guarded, is_pretrained
from flipscope.sensitivity import (
    DEFAULT_ERROR,
    Budget,
    Edit,
    Experiment,
    Groups,
    Hasher,
    IndexedData,
    Model,
    Perturbation,
    Tokens,
    Words,
    affordable,
    compare,
    describe,
    digest_of_data,
)

STEPS, MINUTES = 900, 20.0
_SECONDS_BETWEEN_CHECKPOINTS = 120.0


def harden(
    model: Any,
    data: Any,
    perturbation: Perturbation | Edit,
    *,
    out: PathLike,
    minutes: float | None = None,
    steps: int | None = None,
    labels: Any = None,
    test: Any = None,
    tokens: Tokens | Groups | Words | None = None,
    units: Literal["comparable", "native"] | None = None,
    max_passes: int | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Model:
    """Fine-tune a copy of a classifier so that `perturbation` stops moving its answers.

    The copy is saved in `out` as an ordinary transformers folder, and returned. It is then compared
    with the original on examples that it never trained on. `flipscope.load(out)` opens that result,
    and there is a warning unless the copy is shown to be better. The same call resumes a run.

    Args:
        model: A transformers text or image classifier: a name, a folder, a pipeline, or the result
            of `load_model`. It is left as it was.
        data, perturbation, tokens, units: As for `measure`.
        out: A new or empty folder.
        minutes, steps: Training ends at whichever comes first. With neither, that is 900 steps or
            20 minutes. The comparison takes its own time.
        labels: One for each example. They judge the result, and are never trained on.
        test: The examples to judge on. By default a fifth of `data` is held out, up to 1,000.
        max_passes: The comparison's most work for each model and change. By default, a few minutes.
        seed: For the split, the batches and the changes.
        progress: Called with (stage, work done, work in all).
    """
    if steps is None and minutes is None:
        steps, minutes = STEPS, MINUTES
    most_steps = math.inf if steps is None else whole_number("steps", steps)
    most_seconds = math.inf if minutes is None else 60 * finite("minutes", minutes, zero=False)
    seed, progress = whole_number("seed", seed, minimum=0), progress or silent
    if max_passes is not None:
        whole_number("max_passes", max_passes, minimum=100)
    if not isinstance(out, str | os.PathLike):
        raise InputError(f"out is the path of a folder, not {out!r:.60}.")
    original = load_model(model)
    processor = _processor_of_classifier(original)
    source, given = IndexedData(data, labels), None if test is None else IndexedData(test)
    with reserved(out) as folder, guarded([original]):
        progress("Preparing", 0, 1)
        trained, held = _judging.split(source, given, seed)
        experiment = Experiment(original, source, perturbation, tokens, units, seed)  # type: ignore[arg-type]
        if experiment.site.rewrites and not original.encoder.reads_text:
            raise InputError(
                "harden can't tell which parts of a rewritten picture have changed. Give a "
                "perturbation of its patches, such as Gaussian or Mask."
            )
        things = {
            "the model": original,
            "the data": digest_of_data(source, trained, progress),
            "the perturbation": (describe(perturbation), tokens and describe(tokens), units),
            "the budget": (most_steps, most_seconds),
            "the seed": seed,
        }
        parts = {name: Hasher(thing, own_state=False).hexdigest() for name, thing in things.items()}
        job = _folder.claimed(folder, HardeningJob(parts=parts))
        judged = _judging.subset(source, held, original) if test is None else test
        other = _judging.another(original, perturbation, tokens)
        sweep = [_judging.on_subset(perturbation, held), other]
        judges = given or IndexedData(judged)
        # This also shows now, and not after the training, if the comparison can't be made.
        budget = affordable([original], judges, other, tokens, None, None)  # type: ignore[arg-type]
        if max_passes is not None:
            budget = Budget(None, DEFAULT_ERROR, max_passes)
        if (folder / RESULT).exists():
            earlier = load(folder)
            taken, seconds = earlier.steps, earlier.seconds
        else:
            penalty = Restoring(Pairs(experiment, trained, tokens))
            taken, seconds = _train(penalty, folder, job, most_steps, most_seconds, progress)
            _folder.save_model(folder, penalty.finished(), processor)
            del penalty
        better = _loaded_like(original, folder)
        with warnings.catch_warnings(action="ignore", category=FlipscopeWarning):
            comparison = compare(
                {"original": original, "hardened": better},
                judged,
                sweep,
                tokens=tokens,
                units=units,
                seed=derive_seed(seed, "judge") % 2**31,
                progress=progress,
                **vars(budget),
            )
        share, kappa = _judging.agreement(
            *(_judging.answers(m, judges) for m in (original, better))
        )
        verdict, reason = _judging.verdict(comparison, share, kappa)
        result = Hardening(
            verdict=verdict,
            reason=reason,
            comparison=comparison,
            agreement=share,
            held_out=held.tolist() if test is None else None,
            examples=len(trained),
            steps=taken,
            seconds=seconds,
            warnings=[reason] * (verdict != "helped") + [*source.warnings, *comparison.warnings],
        )
        set_aside(folder)
        save_in(folder, result)
        (folder / _folder.STATE).unlink(missing_ok=True)
    announced(result)
    return better


def _processor_of_classifier(model: Model) -> Any:
    kind, processor = (
        type(model.function).__name__,
        model.tokenizer or model.encoder.image_processor,
    )
    classifies = "ForSequenceClassification" in kind or "ForImageClassification" in kind
    if not (is_pretrained(model.function) and classifies and model.config.num_labels > 1):
        raise InputError(
            "harden takes a transformers classifier of texts or images with two or more classes, "
            f"and {model.name} isn't one. Merge an adapter into its model first. To train any "
            "other model against a change, use flipscope.penalty."
        )
    if "save_pretrained" not in dir(processor):
        raise InputError(
            f"harden saves {model.name} with its tokenizer or transformers image processor, and it "
            "has none. Give load_model(model, processor=...)."
        )
    return processor


def _train(
    penalty: Restoring,
    folder: Path,
    job: HardeningJob,
    steps: float,
    seconds: float,
    progress: Progress,
) -> tuple[int, float]:
    """Train until either budget is spent. Gives the steps and seconds taken, in all sittings."""
    spent = saved = job.seconds

    def left(step: int) -> float:
        return 1 - max(step / steps, spent / seconds)

    run = penalty.training(left)
    if (folder / _folder.STATE).exists():
        run.restore((folder / _folder.STATE).read_bytes())
        notes.info("Resuming from step %d in %s.", run.step, folder)
    try:
        while left(run.step) > 0:
            progress("Training", 1 - left(run.step), 1)
            start = time.monotonic()
            run.until(steps=run.step + 1)
            spent += time.monotonic() - start
            if spent - saved > _SECONDS_BETWEEN_CHECKPOINTS:
                _folder.save_progress(folder, job, run, saved := spent)
    except KeyboardInterrupt:
        _folder.save_progress(folder, job, run, spent)
        notes.warning("Stopped at step %d. Run the same again to resume.", run.step)
        raise
    _folder.save_progress(folder, job, run, spent)
    if run.step < steps < math.inf:
        notes.warning("The time ran out after %d of %d steps.", run.step, steps)
    return run.step, spent


def _loaded_like(original: Model, folder: Path) -> Model:
    """The saved copy, with the options with which the original was loaded."""
    module: Any = original.function
    return load_model(
        folder,
        template=vars(original.encoder).get("template"),
        max_length=original.max_length,
        device=module.device,
        dtype=module.dtype,
        trust_remote_code=module.is_remote_code(),
    )
