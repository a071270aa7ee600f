"""Holding parts of a ViT at their clean values, against a pass that is written out by hand."""

import pytest
import torch
import transformers

import flipscope as fs
from flipscope.models import reference_model
from flipscope.studies.builtin.shielding.analysis import estimates
from flipscope.studies.builtin.shielding.trials import HELD, PRESETS, run_holding

PIXELS = torch.randn(2, 3, 8, 8, generator=torch.Generator().manual_seed(0))


@torch.no_grad()
def by_hand(vit, held):
    """The second image's logits, with those parts taken from the first's pass."""
    x = vit.patches(PIXELS).flatten(2).mT
    x = torch.cat([vit.class_token.expand(2, -1, -1), x], dim=1) + vit.positions
    for layer in vit.layers:
        centred = x - x.mean(dim=-1, keepdim=True)
        scale = (centred.square().mean(dim=-1, keepdim=True) + layer.norm1.eps).sqrt()
        normed = centred / (scale[:1] if "norms" in held else scale)
        q, k, v = layer.attention.project(normed * layer.norm1.weight + layer.norm1.bias).chunk(
            3, -1
        )
        weights = (q @ k.mT / 8**0.5).softmax(dim=-1)
        x = x + layer.attention.out((weights[:1] if "attention" in held else weights) @ v)
        x = x + layer.mlp(layer.norm2(x))
    return vit.head(x[1, 0])


def test_each_part_is_held_as_a_pass_by_hand_holds_it():
    vit = reference_model("vit", width=8, size=8, depth=2, heads=1).eval()
    for layer in vit.layers:
        layer.norm1.bias.data += 0.3
    logits, weights = run_holding(vit, PIXELS[[0, 1, 1, 1, 1]], ["nothing", *HELD], "norm1")
    torch.testing.assert_close(logits[1:], torch.stack([by_hand(vit, held) for held in HELD]))
    torch.testing.assert_close(weights[2], weights[0])
    assert torch.pdist(logits).min() > 1e-3


@torch.no_grad()
def test_a_hugging_face_vit_gives_its_own_logits_and_attention_when_nothing_is_held():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "image_size": 8, "patch_size": 4}
    config = transformers.ViTConfig(
        num_hidden_layers=2, num_attention_heads=2, initializer_range=0.5, **sizes
    )
    vit = transformers.ViTForImageClassification(config).eval()
    logits, weights = run_holding(vit, PIXELS, ["nothing"] * 2, PRESETS["full"].norms)
    with pytest.raises(fs.InputError, match="2 layers of attention, and 0 modules named norm1"):
        run_holding(vit, PIXELS, ["nothing"] * 2, "norm1")
    vit.set_attn_implementation("eager")
    own = vit(PIXELS, output_attentions=True)
    torch.testing.assert_close(logits, own.logits)
    torch.testing.assert_close(weights, torch.stack(own.attentions).mean(dim=(0, 2, 3)))


def test_each_claim_is_its_own_ratio_of_the_held_parts():
    values = {"change": [[[1, 2, 3, 10]] * 3] * 2, "attention": [[[0.25, 1, 1, 1]] * 3] * 2}
    found = estimates(PRESETS["full"], values | {"flipped": [[[False] * 4] * 3] * 2})
    ratios = [found[key].value for key in ("attention", "averted", "norms", "norms-alone")]
    assert ratios == pytest.approx([2, 4, 3, 5])


def test_a_tiny_run_finds_that_the_norms_bound_loud_noise(run_study):
    summary = run_study("shielding", shares=1, limit=12, sigmas=[30.0]).summary
    assert {found.key: found.verdict for found in summary.findings}["norms-alone"] == "holds"
