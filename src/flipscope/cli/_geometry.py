"""`flipscope sample` and `flipscope volume`, which both draw models at random."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from flipscope import geometry
from flipscope.cli._boolean import FUNCTION, FunctionFlags, named_function
from flipscope.cli._flags import DEVICES, JSON, OUT, SEED, given, option, with_groups
from flipscope.cli._terminal import prepare, run_and_deliver
from flipscope.geometry import ACTIVATIONS, ATTENTIONS, INITS, NORMS, POSITIONS


def _choice(names: tuple[str, ...], text: str) -> Any:
    return option("NAME", f"{text}: {', '.join(names)}. Default: {names[0]}.")


@dataclass(frozen=True)
class _PriorFlags:
    """How models are drawn."""

    width: int | None = option("D", "Default: 32 for sample, 8 for volume.")
    layers: int | None = option("L", "Default: 2.")
    heads: int | None = option("H", "Attention heads. Default: 1.")
    hidden: int | None = option("N", "Each MLP's width. Default: 4 × width.")
    eps: float | None = option("E", "The layer norms' ε, or 0. Default: 1e-5.")
    norm: str | None = _choice(NORMS, "Where the layer norms go")
    positions: str | None = _choice(POSITIONS, "The positional encoding")
    position_scale: float | None = option("S", "A factor on that encoding. Default: 1.")
    attention: str | None = _choice(ATTENTIONS, "How scores become weights")
    activation: str | None = _choice(ACTIVATIONS, "Each MLP's activation")
    frequency: float | None = option("W", "The sine is sin(W · x). Default: 1.")
    init: str | None = _choice(INITS, "Redraw the weights (a file's models otherwise keep theirs)")
    scale: float | None = option(
        "S", "The bound (uniform), standard deviation (gaussian) or gain (xavier). Default: 1."
    )


@dataclass(frozen=True)
class _SampleFlags:
    arch: str = option(
        "NAME",
        "transformer, lstm, mlp, random (uniformly random functions), or file.py:function, a "
        "function that returns a new model.",
        "transformer",
    )
    bits: int = option("N", "Exact up to 20; from sampled strings up to 1,000.", 10)
    models: int | None = option("M", "Default: 1,000, or fewer where each is costly.")
    threshold: str = option(
        "zero|median", "The logit above which the answer is 1, for each model.", "zero"
    )
    strings: int | None = option("N", "Sample N strings a model. Default: 16, beyond 20 bits.")
    seed: int = SEED
    device: str = option("D", DEVICES, "cpu")


@with_groups
def sample(
    flags: _SampleFlags, prior: _PriorFlags, out: Path | None = OUT, as_json: bool = JSON
) -> None:
    """Draw models at random, and profile how sensitive their Boolean functions are."""
    prepare(out)
    work = partial(geometry.sample, **vars(flags), **given(prior))
    run_and_deliver(work, out=out, as_json=as_json)


@dataclass(frozen=True)
class _VolumeFlags:
    arch: str = option(
        "NAME",
        "transformer, lstm, mlp, or file.py:function, a function that returns a new model.",
        "transformer",
    )
    margin: float = option("X", "How far past zero every logit must be.", 0.0)
    score: str | None = option(
        "NAME",
        "Descend by the number of wrong strings (errors, the transformer's default), add strings "
        "one at a time (strings), follow the chance that the transformer's last matrix is right "
        "(chance, for the smallest volumes), or part the two answers' logits (separation, the "
        "default otherwise).",
    )
    particles: int | None = option(
        "N",
        "Models in a run. Default: 1,000; fewer beyond 6 bits; 100 for chance; 200 for other "
        "architectures.",
    )
    sweeps: int = option("N", "Moves of every weight for each halving of the volume.", 1)
    repeats: int = option("N", "Independent runs, which give the interval.", 8)
    floor: float = option("X", "Give a run up below this log₁₀ volume.", -50.0)
    seed: int = SEED
    device: str = option("D", DEVICES, "cpu")


@with_groups
def volume(
    *,
    function: str = FUNCTION,
    naming: FunctionFlags,
    flags: _VolumeFlags,
    prior: _PriorFlags,
    out: Path | None = OUT,
    as_json: bool = JSON,
) -> None:
    """Estimate the chance that a random model recognises a function of up to 12 bits."""
    prepare(out)
    if naming.bits is not None:
        geometry.check_volume_bits(naming.bits)
    target = named_function(function, naming, flags.seed)
    work = partial(geometry.volume, target, **vars(flags), **given(prior))
    run_and_deliver(work, out=out, as_json=as_json)
