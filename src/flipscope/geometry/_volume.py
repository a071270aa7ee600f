"""The volume of a function: the chance that a randomly initialised model recognises it."""

import copy
import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from scipy import special

from flipscope.boolean import BooleanFunction, cube
from flipscope.core import (
    TAIL,
    InputError,
    Interval,
    Progress,
    announced,
    binomial_interval,
    derive_seed,
    finite,
    one_of,
    versions,
    whole_number,
)
from flipscope.geometry._build import Arch, architecture, is_own
from flipscope.geometry._choices import SCORES, check_volume_bits
from flipscope.geometry._copies import Copies
from flipscope.geometry._last_matrix import LastMatrix
from flipscope.geometry._population import Population
from flipscope.geometry._result import Repeat, Volume
from flipscope.geometry._scores import scorer
from flipscope.geometry._splitting import split
from flipscope.geometry._swarm import Descent, Run
from flipscope.geometry._tempering import temper
from flipscope.runtime import resolve_device

_MAX_BYTES = 4 * 2**30
_NOISY_SPREAD = 0.5  # The standard deviation of the repeats, in log₁₀.
_NEGLIGIBLE = 0.01
_CHANCE_BITS, _CHANCE_PARTICLES = 8, 100
_BATCH_NUMBERS = 2**20
_ANY_PARTICLES = 200
_ANY_SWEEPS = 3  # All of a module's weights move at once, so by shorter steps than a block's.


def volume(
    function: BooleanFunction,
    *,
    arch: Arch = "transformer",
    margin: float = 0.0,
    init: str | None = None,
    scale: float = 1.0,
    score: str | None = None,
    particles: int | None = None,
    sweeps: int = 1,
    repeats: int = 8,
    floor: float = -50.0,
    seed: int = 0,
    device: str | torch.device = "cpu",
    progress: Progress | None = None,
    **options: Any,
) -> Volume:
    """Estimate the chance that a freshly initialised model recognises `function`.

    It does so when its logit is above `margin` wherever the function is 1, and below -`margin`
    elsewhere. The estimate is the mean of independent runs, each of which evolves many models.

    Args:
        function: Of up to 12 bits: every string is checked.
        arch: `transformer`, `lstm`, `mlp`, or your own, as for `sample`. Only the first has the
            fast path, and the score `chance`.
        init, scale: As for `initialise`. The default is `gaussian`, except that your own models
            keep their own initialisation, which must draw from PyTorch's generator.
        score: What the levels are levels of. `errors` counts the wrong strings; `strings` adds
            them one at a time, in order. `chance` integrates the last MLP's second matrix out, and
            follows the chance that it makes a model right. That reaches far smaller volumes, but
            needs Gaussian weights and at most 8 bits. `separation` first parts the two answers'
            logits, wherever they lie, and then brings zero between them. The default is `errors`
            for the transformer and `separation` otherwise. Agreement of two is a check on both.
        particles: Models in each run. The default falls from 1,000 to 250 as strings get longer,
            and is 100 for `chance` and 200 for other architectures.
        sweeps: Moves of every block of weights for each halving of the volume, or for `chance` of
            the effective number of models.
        repeats: Independent runs, from whose spread the interval comes.
        floor: A run stalls when its log₁₀ volume falls below this.
        options: Those of a built-in architecture. Here the default width is 8.

    Raises:
        Interrupted: After Ctrl-C, holding the finished repeats as `.result`, if there are two.

    >>> result = volume(BooleanFunction.from_family("first", 2), particles=200, layers=1)
    >>> result.status, round(result.log10_volume)
    ('converged', -2)
    """
    started = time.perf_counter()
    if not isinstance(function, BooleanFunction):
        raise InputError(
            f"Expected a BooleanFunction, not {function!r}. "
            'Make one with BooleanFunction.from_family("parity", 3).'
        )
    bits = check_volume_bits(function.bits)
    margin, repeats = finite("margin", margin), whole_number("repeats", repeats, minimum=2)
    sweeps, seed = whole_number("sweeps", sweeps), whole_number("seed", seed, minimum=0)
    if not -300 <= floor < 0:
        raise InputError(f"floor is a log₁₀ volume from -300 to below 0, not {floor!r}.")
    fast = arch == "transformer"
    score = one_of("score", score or ("errors" if fast else "separation"), SCORES)
    tempered = score == "chance"
    if particles is None:
        particles = min(1000, max(250, 2**19 // ((bits + 1) << bits))) if fast else _ANY_PARTICLES
        particles = _CHANCE_PARTICLES if tempered else particles
    particles = whole_number("particles", particles, minimum=20)
    if not is_own(arch):
        init, options = init or "gaussian", {"width": 8, **options}
    found = architecture(arch, init, scale, options)
    obstacle = _against_chance(fast, bits, init or "")
    if tempered and obstacle:
        raise InputError(obstacle)

    device, strings = resolve_device(device), torch.from_numpy(cube(bits))
    notes, shortfall = list(function._warnings), scorer(score, function.table(), margin)
    sampler: Callable[[Run], Descent]
    if fast:
        model = found.draw(0, bits).requires_grad_(False).eval()
        states = (2 * (len(model.layers) - 1) * (bits + 1) + 3) * model.width << bits
        _check_memory(particles, states + sum(each.numel() for each in model.parameters()))
        exact = Population(copy.deepcopy(model).double(), strings, str(init), scale)
        population = Population(model.to(device), strings, str(init), scale)
        sampler = partial(split, population.stages, exact.stages, shortfall)
        sampler = _tempering(population, exact, function.table(), margin) if tempered else sampler
    else:
        copies = Copies(found, strings, seed, device)
        _check_memory(particles, 2 * copies.stage.size)
        sampler = partial(split, [copies.stage], [copies.exact], shortfall)
        notes += copies.notes
        if score != "separation":
            notes.append(
                f'Where biases outweigh the input, the score "{score}" can come out many powers of '
                'ten too low. Check it against the score "separation".'
            )

    def show(repeat: int, descent: Descent) -> None:
        done = max(0.0, 1 - descent.path[-1][0] / (1 if tempered else descent.path[0][0]))
        stage = f"Repeat {repeat + 1} of {repeats}, at 1e{descent.log10:.0f}"
        if progress is not None:
            progress(stage, repeat + done, repeats)

    effort = particles, sweeps if fast else sweeps * _ANY_SWEEPS, floor
    finished: list[Descent] = []
    interrupted = False
    try:
        for repeat in range(repeats):
            run = Run(*effort, derive_seed(seed, "volume", repeat), device, partial(show, repeat))
            finished.append(sampler(run))
            if 2 * sum(each.stall is not None for each in finished) > repeats:
                break  # The rest couldn't change the outcome.
    except KeyboardInterrupt:
        if len(finished) < 2:  # One repeat gives no interval.
            raise
        interrupted = True
        notes.append(f"Partial: interrupted after {len(finished)} of {repeats} repeats.")

    runs, hits = [each.record() for each in finished], sum(each.hits for each in finished)
    status, estimate, interval = combine(runs, None if tempered else particles)
    bound = math.log10(binomial_interval(hits, particles * len(runs))[1])
    if estimate is not None and interval is not None and estimate < bound < interval[1]:
        interval = (interval[0], bound)
    result = Volume(
        status=status,
        log10_volume=estimate,
        interval=interval,
        log10_upper_bound=bound,
        hits=hits,
        draws=particles * len(runs),
        repeats=runs,
        function=function.name,
        bits=bits,
        table="".join(map(str, function.table())),
        margin=margin,
        prior=found.prior,
        score=score,
        particles=particles,
        sweeps=sweeps,
        floor=floor,
        seed=seed,
        seconds=time.perf_counter() - started,
        partial=interrupted,
        versions=versions("torch"),
        warnings=notes + _warnings(status, runs, not tempered and not obstacle),
    )
    return announced(result)


def _tempering(
    population: Population, exact: Population, table: np.ndarray, margin: float
) -> Callable[[Run], Descent]:
    signs = torch.from_numpy(2.0 * table - 1)
    steering, checking = (LastMatrix(each, signs, margin) for each in (population, exact))
    numbers = len(table) * population.length * population.layer.up.out_features
    batch = max(1, _BATCH_NUMBERS // numbers)
    return partial(temper, steering.stages, checking.estimate, steering.hits, batch)


def combine(
    runs: Sequence[Repeat], particles: int | None = None
) -> tuple[Literal["converged", "noisy", "stalled"], float | None, Interval | None]:
    """The status, and the estimate and its interval in log₁₀.

    A run's estimate only falls as it goes on. So stalled runs can be passed over if they are the
    minority and had already sunk far below the rest: finishing them would change nothing.
    Give `particles` for runs of splitting, which may have been plain counting.
    """
    finished = [10**run.log10_volume for run in runs if run.log10_volume is not None]
    sunk = [10 ** run.path[-1][1] for run in runs if run.log10_volume is None]
    if len(sunk) > len(finished) or sum(sunk) > _NEGLIGIBLE * sum(finished):
        return "stalled", None, None
    mean = sum(finished) / len(runs)
    logs = np.log10(finished + sunk)
    if particles and all(len(run.path) == 1 for run in runs):  # Nothing was split.
        draws = particles * len(runs)
        low, high = np.log10(binomial_interval(min(mean * draws, draws), draws))
    else:
        low, high = log10_mean_interval(logs)
    status: Literal["converged", "noisy"]
    status = "noisy" if logs.std(ddof=1) > _NOISY_SPREAD else "converged"
    return status, math.log10(mean), (float(low), float(high))


def log10_mean_interval(log10_values: np.ndarray) -> Interval:
    """A 95% interval for a chance, from a few unbiased but right-skewed estimates, all in log₁₀.

    Student's interval alone is too low, since a few runs usually miss the rare large values that
    carry the mean. So this also covers the generalised interval for the mean of a log-normal
    (Krishnamoorthy and Mathew, 2003). By Markov's inequality, the lower end never needs to be
    under 1/40 of the mean.
    """
    logs, count = log10_values * math.log(10), len(log10_values)
    mean = special.logsumexp(logs) - math.log(count)
    error = np.exp(logs - mean).std(ddof=1) / math.sqrt(count)
    half = special.stdtrit(count - 1, 1 - TAIL) * error

    # The log-normal's mean, over a grid of equally plausible values of its two parameters.
    grid = (np.arange(400) + 0.5) / 400
    variances = logs.var(ddof=1) * (count - 1) / special.chdtri(count - 1, grid)
    centres = logs.mean() + special.ndtri(grid)[:, None] * np.sqrt(variances / count)
    lowest, highest = np.quantile(centres + variances / 2, [TAIL, 1 - TAIL])

    low = max(min(mean - half, lowest), mean + math.log(TAIL))
    high = min(max(mean + half, highest), 0.0)
    return float(low / math.log(10)), float(high / math.log(10))


def _warnings(status: str, runs: Sequence[Repeat], chance_would_do: bool) -> list[str]:
    hint = ' The score "chance" usually converges sooner.' if chance_would_do else ""
    stalls = [run.stall for run in runs if run.stall]
    stalled = f"{len(stalls)} of {len(runs)} repeats stalled ({'; '.join(sorted(set(stalls)))})"
    if status == "stalled":
        return [
            f"{stalled}, so there is no estimate, and the depth reached is not a bound. The model "
            "may be unable to recognise the function; otherwise try more particles or sweeps, "
            f"another score, or a lower floor.{hint}"
        ]
    found = [f"{stalled}, too far below the others to change the mean."] if stalls else []
    if status == "noisy":
        found.append(
            "The repeats differ by more than a factor of 3, so their mean is probably too low: "
            f"rely on the interval's lower end. More particles or sweeps narrow it.{hint}"
        )
    return found


def _against_chance(fast: bool, bits: int, init: str) -> str | None:
    """Why the score `chance` can't be used, if it can't."""
    if not fast:
        return (
            'The score "chance" integrates out a matrix of the built-in transformer, so it takes '
            'no other architecture. Use the score "separation".'
        )
    if not init.endswith("gaussian"):
        return (
            f'The score "chance" integrates normal weights out, so it can\'t take {init} ones. '
            'Use the score "errors", or gaussian or xavier-gaussian weights.'
        )
    if bits > _CHANCE_BITS:
        return (
            f'The score "chance" stops at {_CHANCE_BITS} bits, not {bits}: every move factors a '
            'matrix with a row for each string. Use the score "errors".'
        )
    return None


def _check_memory(particles: int, numbers: int) -> None:
    # Four bytes a number, and two copies while the particles are resampled.
    needed = 8 * particles * numbers
    if needed > _MAX_BYTES:
        raise InputError(
            f"{particles} particles of this size need {needed / 2**30:.0f} GB, over the limit of "
            f"{_MAX_BYTES >> 30}. Use fewer particles and more repeats, or a smaller model."
        )
