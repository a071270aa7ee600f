"""Do the 95% intervals cover the truth? Simulation on models whose sensitivity is known exactly.

    python benchmarks/calibration.py [--runs N] [interval] [population] [verdict]

prints the tables in docs/intervals.md. Run i has seed i. The tests make the first few runs.
"""

import argparse
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any
from unittest import mock

import numpy as np
import torch
from scipy import optimize, special

import flipscope as fs
from flipscope.sensitivity.engine import SHORTCUTS, Approximation, Drafter, in_order
from flipscope.sensitivity.pieces import DraftCosts

EXAMPLES, POSITIONS = 200, 10
SIZES = (10, 24, 100, 1000)


@dataclass
class Case:
    model: Callable[..., torch.Tensor]
    data: Any
    perturbation: Any
    truth: float
    options: dict[str, Any] = field(default_factory=dict)
    foretell: Callable[..., np.ndarray] | None = None
    """What stands in for the draft pass, if anything."""


def linear(sensitivity, examples=EXAMPLES, **options):
    """A position flips with probability Φ(-|margin| / σ|w|); σ is solved for."""
    random = np.random.default_rng(0)
    x, w = random.normal(size=(examples, POSITIONS)), random.lognormal(0, 0.7, POSITIONS)

    def exact(sigma):
        return special.ndtr(-np.abs(x @ w)[:, None] / (sigma * w)).mean()

    sigma = optimize.brentq(lambda sigma: exact(sigma) - sensitivity, 1e-4, 1e4)
    weights = torch.tensor(w)
    return Case(lambda x: x @ weights, x, fs.Gaussian(sigma), exact(sigma), options)


def rigged(chances, **options):
    """Cell (i, t) flips with probability chances[i, t], though margins rise with i and gradients
    are flat: the model reverses its answer when a token's noise passes that cell's threshold."""
    data = {
        "noise": torch.zeros(chances.shape),
        "threshold": torch.tensor(special.ndtri(1 - chances / 2), dtype=torch.float32),
        "margin": torch.linspace(1, 10, len(chances)) * (-1) ** torch.arange(len(chances)),
    }

    def model(noise, threshold, margin):
        tripped = (noise.abs() > threshold).any(dim=1)
        return torch.where(tripped, -margin, margin) + 0.01 * noise.sum(dim=1)

    options["tokens"] = fs.Positions(field="noise")
    return Case(model, data, fs.Gaussian(1.0), float(chances.mean()), options)


def masked(**options):
    random = np.random.default_rng(1)
    x, w = random.normal(size=(600, POSITIONS)), random.lognormal(0, 0.7, POSITIONS)
    truth = (np.sign((x @ w)[:, None] - x * w) != np.sign(x @ w)[:, None]).mean()
    weights = torch.tensor(w)
    return Case(lambda x: x @ weights, x, fs.Mask(), truth, options)


class Foretelling(Approximation, Drafter):
    """Drafts that cost a fiftieth of a pass, and give `foretell(real, clean, noise)`."""

    name, costs = "draft", DraftCosts(draft=0.02, setup=0.0)
    shortcuts = frozenset({"batching", "draft"})

    def __init__(self, foretell):
        self.foretell = foretell

    def wrap(self, scorer):
        return replace(scorer, spend=lambda rows: scorer.spend(self.costs.draft * rows))

    def drafter(self, probe, wrapped, share, exact):
        self.scorer, self.clean = wrapped, probe.clean
        return self

    def _draft(self, block, draws, keep):
        examples = block.indices[draws.rows]
        real = self.clean.verdict(examples, in_order(self.scorer(block, draws)))[1]
        clean = self.clean.margin[examples]
        keys = self.scorer.experiment.site.keys(block, draws)
        noise = special.ndtri((keys // 4096 % 10_000 + 0.5) / 10_000)
        margin = self.foretell(real, clean, noise)
        return np.stack([margin, np.abs(margin - clean)])


def rounded(case):
    """The same linear model as a module, whose drafts are its own passes in bfloat16."""
    model = torch.nn.Linear(POSITIONS, 1, bias=False, dtype=torch.float64)
    model.weight.data = case.model(torch.eye(POSITIONS, dtype=torch.float64))[None]
    return replace(case, model=model, options=case.options | {"shortcuts": ["bfloat16"]})


def drafted(case, foretell):
    return replace(case, options=case.options | {"shortcuts": ["draft"]}, foretell=foretell)


def rough(real, clean, noise):
    return real + 0.2 * noise * np.abs(real - clean)


def blind_to_a_tenth(real, clean, noise):
    """Exact, except that a tenth of the flips look just like draws that changed nothing."""
    return np.where((real < 0) & (noise > special.ndtri(0.9)), clean, real)


def reversed_(real, clean, noise):
    return -real


def transformer(draws, **options):
    """A three-layer encoder with random weights. The truth is a plain run of so many `draws`."""
    from transformers import DistilBertConfig, DistilBertForSequenceClassification

    torch.manual_seed(0)
    sizes = {"dim": 16, "hidden_dim": 32, "n_heads": 2, "n_layers": 3, "vocab_size": 50}
    config = DistilBertConfig(**sizes, num_labels=3, initializer_range=0.25)
    model = DistilBertForSequenceClassification(config).eval()
    data = {"input_ids": torch.randint(1, 50, (20, 32))}
    options["tokens"] = fs.Embeddings("distilbert.embeddings", where=slice(1, None))
    with warnings.catch_warnings(action="ignore", category=fs.FlipscopeWarning):
        plain = fs.measure(
            model,
            data,
            fs.Gaussian(1.0),
            tokens=options["tokens"],
            draws=draws,
            seed=2**31,
            engine="plain",
        )
    return Case(
        model, data, fs.Gaussian(1.0), plain.sensitivity, options | {"shortcuts": ["draft"]}
    )


def _chances(*bands):
    """Each band is (first example, last example, chance)."""
    chances = np.zeros((EXAMPLES, POSITIONS))
    for start, stop, chance in bands:
        chances[start:stop] = chance
    return chances


def cases():
    uneven = np.random.default_rng(2).uniform(0.1, 0.9, (EXAMPLES, POSITIONS))
    return {
        "Linear, `error=0.2`": linear(0.001, error=0.2),
        "Linear, `error=0.1`": linear(0.01, error=0.1),
        "Linear, `error=0.05`": linear(0.1, error=0.05),
        "Useless ranking, `error=0.05`": rigged(uneven + 0.5 - uneven.mean(), error=0.05),
        "Flips only at the largest margins, `error=0.1`": rigged(
            _chances((190, 200, 0.4)), error=0.1
        ),
        "A tenth of the flips hidden at large margins, `error=0.1`": rigged(
            _chances((0, 10, 0.36), (100, 200, 0.004)), error=0.1
        ),
        "`Mask`, `error=0.2`": masked(error=0.2),
        "10,000 examples, `error=0.2`": linear(0.1, examples=10_000, error=0.2),
        "Drafts in bfloat16, `error=0.1`": rounded(linear(0.05, error=0.1)),
        "Rough drafts, stopped by a budget of 1,500 passes": drafted(
            linear(0.05, error=0.02, max_passes=1500), rough
        ),
        "Rough drafts, `error=0.1`": drafted(linear(0.05, error=0.1), rough),
        "Rough drafts, `Mask`, `error=0.15`": drafted(masked(error=0.15), rough),
        "Drafts sure that a tenth of the flips are none, `error=0.1`": drafted(
            rigged(_chances((0, 200, 0.05)), error=0.1), blind_to_a_tenth
        ),
        "Drafts that say the opposite, `error=0.1`": drafted(linear(0.1, error=0.1), reversed_),
        "Rough drafts, `draws=4`": drafted(linear(0.05, draws=4), rough),
        "Rough drafts, `Mask`, every position": drafted(masked(), rough),
        "Drafts sure that a tenth of the flips are none, `draws=4`": drafted(
            rigged(_chances((0, 200, 0.05)), draws=4), blind_to_a_tenth
        ),
        "Linear, `draws=1`": linear(0.01, draws=1),
        "Linear, `draws=4`": linear(0.1, draws=4),
    }


@dataclass
class Summary:
    coverage: float
    bias: float
    bias_error: float
    """The standard error of `bias`. Both are shares of the truth."""
    precise: float
    passes: float


def standing_in(case):
    return mock.patch.dict(
        SHORTCUTS, {"draft": Foretelling(case.foretell)} if case.foretell else {}
    )


def simulate(case, runs):
    with warnings.catch_warnings(), standing_in(case):
        warnings.simplefilter("ignore", fs.FlipscopeWarning)
        results = [
            fs.measure(case.model, case.data, case.perturbation, seed=seed, **case.options)
            for seed in range(runs)
        ]
    estimates = np.array([result.sensitivity for result in results])
    low, high = np.array([result.interval for result in results]).T
    return Summary(
        coverage=np.mean((low <= case.truth + 1e-12) & (case.truth - 1e-12 <= high)),
        bias=estimates.mean() / case.truth - 1,
        bias_error=estimates.std(ddof=1) / math.sqrt(runs) / case.truth,
        precise=np.mean((high - low) / 2 <= case.options.get("error", math.inf) * estimates),
        passes=np.mean([result.passes for result in results]),
    )


@dataclass
class Population:
    """Examples whose flip rates are drawn from a known distribution."""

    rates: Callable[[np.random.Generator, int], np.ndarray]
    mean: float


def few(share, high, low):
    return Population(
        lambda random, n: np.where(random.random(n) < share, high, low),
        share * high + (1 - share) * low,
    )


def beta(a, b):
    return Population(lambda random, n: random.beta(a, b, n), a / (a + b))


def sample(examples, seed, noisy, masked=None):
    """Models and data. Model k's examples flip at rates from noisy[k] under Gaussian(1), and from
    masked[k] under Mask. Each example has four positions."""
    random = np.random.default_rng(seed)
    rates, masked_rates = (
        np.stack([population.rates(random, examples) for population in each], axis=1)[..., None]
        for each in (noisy, masked or noisy)
    )
    data = {
        "x": torch.ones(examples, 4),
        "threshold": torch.tensor(special.ndtri(1 - rates / 2).clip(max=40)),
        "needed": torch.tensor(random.random((examples, len(noisy), 4)) < masked_rates),
    }

    def model(k):
        def scores(x, threshold, needed):
            tripped = torch.where(x == 0, needed[:, k], (x - 1).abs() > threshold[:, k])
            return 1 - 2.0 * tripped.any(dim=1)

        return scores

    return [model(k) for k in range(len(noisy))], data


FEW, STEADY = few(0.05, 0.5, 0.006), few(0, 0, 0.0307)
"""Equally sensitive: one through 5% of its examples, the other through all alike."""
NOISE, MASK = fs.Gaussian(1.0), fs.Mask()
DRAWS, ERROR = {"draws": 10}, {"error": 0.2, "max_passes": 6000}
ON_X = {"tokens": fs.Positions(field="x"), "decision": fs.Threshold(0)}

POPULATIONS = {
    "5% hold most flips, `draws=10`": (FEW, NOISE, DRAWS),
    "5% hold most flips, `error=0.2`": (FEW, NOISE, ERROR),
    "5% hold most flips, `Mask`": (FEW, MASK, {}),
    "Uniform rates, `draws=10`": (beta(1, 1), NOISE, DRAWS),
    "Uniform rates, `error=0.2`": (beta(1, 1), NOISE, ERROR),
    "Uniform rates, `Mask`": (beta(1, 1), MASK, {}),
    "Near 0, `draws=10`": (beta(0.05, 5), NOISE, DRAWS),
    "Near 1, `draws=10`": (beta(5, 0.05), NOISE, DRAWS),
}

_SWEEP = [fs.Gaussian(sigma) for sigma in (0.8, 1.0, 1.25)]
_LOW, _HIGH = beta(1, 9), beta(3, 7)
# Each is (populations under noise, populations under Mask, sweep, options, the true verdict).
COMPARISONS = {
    "Equal, uniform rates, `draws=10`": ([beta(1, 1)] * 2, None, [NOISE], DRAWS, None),
    "Equal, one through 5%, `draws=10`": ([FEW, STEADY], None, [NOISE], DRAWS, None),
    "Equal, one through 5%, `error=0.2`": ([FEW, STEADY], None, [NOISE], ERROR, None),
    "Three models, equal at three σ, unequal under `Mask`": (
        [beta(1, 1)] * 3,
        [beta(1, 1), _HIGH, _LOW],
        [*_SWEEP, MASK],
        {"draws": 3},
        None,
    ),
    "0.3 against 0.1, `draws=10`": ([_HIGH, _LOW], None, [NOISE], DRAWS, "holds"),
    "0.03 against 0.01, `draws=10`": ([FEW, beta(0.05, 5)], None, [NOISE], DRAWS, "holds"),
    "0.3 against 0.1, reversed by `Mask`": (
        [_HIGH, _LOW],
        [_LOW, _HIGH],
        [NOISE, MASK],
        DRAWS,
        "reverses",
    ),
}


def cover(name, examples, runs):
    """The coverage and the mean width of `population_interval`."""
    population, perturbation, options = POPULATIONS[name]
    found = []
    for seed in range(runs):
        (model,), data = sample(examples, seed, [population])
        with warnings.catch_warnings(action="ignore", category=fs.FlipscopeWarning):
            m = fs.measure(model, data, perturbation, seed=seed, **options, **ON_X)
        found.append(m.population_interval)
    low, high = np.transpose(found)
    covered = (low <= population.mean) & (population.mean <= high)
    return covered.mean(), (high - low).mean()


def judge(name, examples, runs):
    """The share of true verdicts, or of false ones where none is true."""
    noisy, masked, sweep, options, truth = COMPARISONS[name]
    found = []
    for seed in range(runs):
        models, data = sample(examples, seed, noisy, masked)
        with warnings.catch_warnings(action="ignore", category=fs.FlipscopeWarning):
            c = fs.compare(models, data, sweep, seed=seed, **options, **ON_X)
        found.append(c.verdict)
    return np.mean(np.array(found) == truth if truth else np.array(found) != "undecided")


def interval_table(runs):
    yield ["Model and plan", "Truth", "Coverage", "Bias (± s.e.)", "Precision met", "Passes"]
    real = {"A small transformer with its drafts, `error=0.1`": transformer(1500, error=0.1)}
    for name, case in (cases() | real).items():
        found = simulate(case, runs or (100 if name in real else 200))
        bias = f"{found.bias:+.2%} ± {found.bias_error:.2%}"
        precise = f"{found.precise:.1%}" if "error" in case.options else "–"
        coverage, passes = f"{found.coverage:.1%}", f"{found.passes:,.0f}"
        yield [name, f"{case.truth:.2g}", coverage, bias, precise, passes]


def population_table(runs):
    yield ["Population and plan", "Truth", "", *(f"{size:,} examples" for size in SIZES)]
    for name, (population, _, _) in POPULATIONS.items():
        coverages, widths = zip(*(cover(name, size, runs or 300) for size in SIZES), strict=True)
        shares = [f"{coverage:.1%}" for coverage in coverages]
        yield [name, f"{population.mean:.2g}", "coverage", *shares]
        yield ["", "", "width", *(f"{width:.3f}" for width in widths)]


def verdict_table(runs):
    yield ["Models and plan", "Share of runs", *(f"{size:,} examples" for size in SIZES)]
    for name, (*_, truth) in COMPARISONS.items():
        shares = [f"{judge(name, size, runs or 200):.1%}" for size in SIZES]
        yield [name, f"that say “{truth}”" if truth else "with a false verdict", *shares]


if __name__ == "__main__":
    torch.set_num_threads(1)
    tables = {"interval": interval_table, "population": population_table, "verdict": verdict_table}
    parser = argparse.ArgumentParser()
    parser.add_argument("tables", nargs="*", default=list(tables))
    parser.add_argument("--runs", type=int)
    arguments = parser.parse_args()
    for table in arguments.tables:
        for at, row in enumerate(tables[table](arguments.runs)):
            print(
                "|",
                " | ".join(row),
                "|" + ("\n" + "| --- " * len(row) + "|") * (at == 0),
                flush=True,
            )
        print()
