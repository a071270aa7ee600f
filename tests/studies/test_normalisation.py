import gzip
import math
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

import flipscope as fs
from flipscope.models import Layer
from flipscope.studies.builtin.normalisation.analysis import CLAIMS, share
from flipscope.studies.builtin.normalisation.config import PRESETS, Config, Network
from flipscope.studies.builtin.normalisation.networks import (
    Mean,
    PatchNorm,
    image_network,
    text_network,
)
from flipscope.studies.builtin.normalisation.trials import ByLength, Clipped, Normed, read, some_of
from flipscope.studies.builtin.shared.estimates import UNKNOWN
from flipscope.studies.spec import Outcome, Outcomes, function_name

SCRIPT = Path(__file__).parents[2] / "examples" / "confirm_normalisation.py"
SMALL = Network(width=8, depth=1)
OTHER_CLAIMS = [claim for claim in CLAIMS if not claim.key.startswith("cifar")]


def test_the_patch_norm_standardises_each_token_and_touches_no_other():
    images = torch.randn(3, 2, 8, 12, generator=torch.Generator().manual_seed(0))
    normed, patches = PatchNorm(4)(images), fs.Patches(4, layout="chw")
    for position in range(6):
        at = torch.full((3,), position)
        token = patches.get(images, at).flatten(1)
        expected = stats.zscore(token.numpy(), axis=1)
        np.testing.assert_allclose(patches.get(normed, at).flatten(1), expected, atol=1e-4)


@pytest.mark.parametrize("arm", PRESETS["full"].fashion_mnist.arms)
def test_arms_differ_from_the_bare_architecture_in_their_norms_alone(arm):
    architecture, _, norms = arm.partition("+")
    model, bare = (
        image_network(name, SMALL, patch=4, shape=(8, 8, 1), classes=3, seed=1).eval()
        for name in (arm, architecture)
    )
    inner = [module for module in model.modules() if isinstance(module, nn.LayerNorm)]
    assert bool(inner) == (norms in ("norms", "inner"))
    images = torch.randn(2, 1, 8, 8, generator=torch.Generator().manual_seed(0))
    if norms == "norm":
        torch.testing.assert_close(model(images), bare(PatchNorm(4)(images)))
    assert torch.allclose(model(images), model(9 * images), atol=1e-4) == ("norm" in norms)


def test_the_mean_is_attention_with_no_queries():
    mean, attention = Mean(8), Layer(8, 2, norm_first=True).attention.requires_grad_(False)
    attention.project.weight[:8], attention.project.bias[:8] = 0, 0
    attention.project.weight[16:] = mean.value.weight.detach()
    attention.project.bias[16:], attention.out = mean.value.bias.detach(), mean.out
    x = torch.randn(2, 5, 8, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(mean(x, None).expand_as(x), attention(x, None))


@pytest.mark.parametrize("arm", PRESETS["full"].sst2.arms)
def test_a_second_norm_changes_no_clean_token_and_bounds_a_noisy_one(arm):
    model = text_network(arm, SMALL, vocabulary=20, max_length=8, classes=2, seed=0)
    ids = torch.arange(8)[None]
    tokens = model.embeddings(ids, ids >= 0)[0].detach()
    given = {"keys": torch.arange(8), "context": type("Units", (), {"scale": 1.0})}
    torch.testing.assert_close(Normed(0.0)(tokens, **given), tokens)
    torch.testing.assert_close(Normed(50.0)(tokens, **given).square().mean(1), torch.ones(8))
    assert Clipped(50.0)(tokens, **given).abs().max() == 1
    frozen = {name.split(".")[0] for name, p in model.named_parameters() if not p.requires_grad}
    assert frozen == ({"embeddings", "head"} if arm == "frozen-lstm" else set())


def test_an_epoch_holds_each_text_once_and_whole():
    lengths = torch.arange(50) % 7 + 1
    batches = ByLength(torch.ones(50, 9), lengths, torch.arange(50), size=8, seed=0)
    epoch = [batches(None, step) for step in range(7, 14)]
    rows = torch.cat([labels for _, labels in epoch])
    assert sorted(rows.tolist()) == list(range(50))
    assert torch.cat([x["attention_mask"].sum(1) for x, _ in epoch]).equal(lengths[rows])


def test_positions_are_drawn_uniformly_from_those_allowed():
    allowed = torch.tensor([False, True, True, True, True, True]).expand(4000, -1)
    rates = some_of(allowed, 2, seed=0).double().mean(dim=0)
    assert rates.tolist() == pytest.approx([0] + [0.4] * 5, abs=0.031)  # Four standard errors.


def test_a_shares_interval_ends_where_students_test_starts_to_reject():
    random = np.random.default_rng(0)
    whole = random.normal(2, 0.5, 6)
    part = 0.6 * whole + random.normal(0, 0.2, 6)
    for end in share(part, whole).interval:
        assert stats.ttest_1samp(part - end * whole, 0).pvalue == pytest.approx(0.05)
    assert share(part, whole - 2) is UNKNOWN
    assert share(-part, -whole) is UNKNOWN


def invented(sensitivity, accuracy=lambda arm: 0.9, data_sets=("fashion_mnist", "sst2")):
    """The summary of models whose readings are `sensitivity(arm, probe, data set)`, ± 2%."""
    config = Config(data_sets=data_sets)
    random, outcomes = np.random.default_rng(0), []
    sizes = {"parameters": 1, "steps": 9, "test_examples": 1000, "commonest_label": 0.68}
    for name, design in config.designs().items():
        for seed in range(design.seeds):
            for arm in design.arms:
                values = sizes | {"train_accuracy": 0.9, "test_accuracy": accuracy(arm)}
                run = Outcome("", {"arm": arm, "seed": seed}, values, 0, 0, {"data_set": name})
                exact = np.array([sensitivity(arm, probe, name) for probe in design.probes()])
                # The seed's own factor is large, and cancels only if seeds are paired.
                found = {
                    "sensitivities": exact * (1 + seed) / 6 * random.lognormal(0, 0.02, len(exact))
                }
                outcomes.append(Outcome(function_name(read), {}, found, 0, 0, needs={"run": run}))
    return fs.studies.find("normalisation").summarise(config, Outcomes(outcomes))


def norm_alone(arm, probe, _):
    return 0.4 if probe.kind == "noise" and "+" not in arm else 0.1


def attention_alone(arm, *_):
    return 0.1 if arm.startswith(("vit", "encoder")) else 0.4


@pytest.mark.parametrize(
    ("world", "values", "failing"),
    [
        (norm_alone, [4, 1, 1, 4, 4, 1, 4], {"attention", "other-perturbations"}),
        (attention_alone, [4, 0, 4, 4, 4, 4, 4], {"norm"}),
    ],
)
def test_the_findings_tell_the_norm_from_attention(world, values, failing):
    findings = invented(world).findings
    assert [f.value for f in findings] == pytest.approx(values, rel=0.04, abs=0.02)
    expected = {c.key: "doesn't hold" if c.key in failing else "holds" for c in OTHER_CLAIMS}
    assert {f.key: f.verdict for f in findings} == expected


def test_a_contrast_on_cifar_is_mixed_if_the_two_matchings_disagree():
    def world(arm, probe, data_set):
        harm = 3 if probe.off_grid and "norm" in arm else 1
        mean = 4 if arm == "mean+inner" and data_set == "cifar10" else 1
        return 0.01 * harm * mean * (probe.multiple if arm == "cnn" else 1)

    findings = invented(world, data_sets=("cifar10", "cifar10_compute")).findings
    assert [f.value for f in findings] == pytest.approx([1, 1, 4, 1, 2, 3], rel=0.04)
    assert [f.verdict for f in findings[2:]] == ["holds", "doesn't hold", "mixed", "holds"]


def test_a_model_that_barely_beats_the_commonest_answer_is_not_ranked():
    summary = invented(norm_alone, lambda arm: 0.7 if arm in ("frozen-lstm", "mlp+norm") else 0.9)
    findings = {finding.key: finding for finding in summary.findings}
    assert (findings["text"].answer, findings["text"].value) == ("unresolved", None)
    assert findings["norm"].value is None
    assert dict(summary.tables[0].rows)["SST-2, arms not ranked"] == "1"
    assert not any("frozen" in line.label for panel in summary.panels for line in panel.series)


def test_a_tiny_run_finds_that_the_norm_bounds_the_noise(run_study):
    small = {"train": 320, "test": 100, "seeds": 1, "examples": 40, "multiples": [8.0]}
    summary = run_study(
        "normalisation",
        stripes=small | {"arms": ["vit+norms", "cnn+norm", "cnn"]},
        votes=small | {"arms": ["encoder", "frozen-lstm"], "edited": 8},
    ).summary
    assert [f.key for f in summary.findings] == [claim.key for claim in OTHER_CLAIMS]
    loudest = {line.label: line.y[-1] for panel in summary.panels[::2] for line in panel.series}
    assert loudest["CNN, no norm"] > 3 * loudest["CNN, token norm"]
    assert loudest["encoder, no norm"] > loudest["encoder, token norm"]


def test_a_budget_of_flops_sets_each_arms_steps(run_study):
    mlp = {"width": 8, "depth": 1, "batch_size": 32, "flops": 1e7}
    stripes = {"seeds": 1, "examples": 20, "multiples": [], "arms": ["mlp"], "mlp": mlp}
    values = run_study("normalisation", data_sets=["stripes"], stripes=stripes).summary.values
    # Two FLOPs a weight, forwards and for its gradient, and again for the hidden layer's.
    step = 32 * (2 * 2 * 768 * 8 + 3 * 2 * 8 * 4)
    assert values["stripes"]["mlp"]["steps"] == [math.ceil(1e7 / step)]


def test_the_confirming_script_runs_without_flipscope(tmp_path, monkeypatch, capsys):
    random = np.random.default_rng(0)
    for split in ("train", "t10k"):
        for name, header, size, top in (("images-idx3", 16, 784, 256), ("labels-idx1", 8, 1, 10)):
            content = bytes(header) + random.integers(top, size=size * 140, dtype="u1").tobytes()
            (tmp_path / f"{split}-{name}-ubyte.gz").write_bytes(gzip.compress(content))
    monkeypatch.setattr(sys, "argv", ["confirm", str(tmp_path), "--seeds", "1", "2"])
    monkeypatch.setitem(sys.modules, "flipscope", None)
    with torch.random.fork_rng():
        script = runpy.run_path(str(SCRIPT), run_name="__main__")
    assert capsys.readouterr().out.count("share of the log gap closed") == 2

    # A model that reads one pixel's sign flips if its patch is drawn and the noise crosses zero.
    def one_pixel(images):
        return torch.stack([images[:, 0, 0, 0], -images[:, 0, 0, 0]], dim=1)

    with torch.random.fork_rng():
        torch.manual_seed(0)
        found = script["sensitivity"](one_pixel, torch.ones(5000, 1, 28, 28), 14)
    assert found == pytest.approx(stats.norm.sf(5**-0.5) / 4, abs=0.016)  # Four standard errors.
