"""One random transformer's logits on the whole cube, against PyTorch's own encoder."""

from functools import partial

import torch
from harness import Table, race
from torch import nn

from flipscope.boolean import cube
from flipscope.geometry import Recogniser, initialise
from flipscope.geometry._evaluator import Evaluator

BITS, WIDTH, HEADS = 14, 64, 4
BATCH_SIZES = (128, 512, 2048)
LAYERS = (1, 2)


def as_encoder(model):
    """`nn.TransformerEncoder` with the weights of `model`, whose biases are zero."""
    layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, dropout=0.0, batch_first=True)
    encoder = initialise(nn.TransformerEncoder(layer, len(model.layers))).eval()
    for theirs, ours in zip(encoder.layers, model.layers, strict=True):
        parts = ours.attention
        packed = torch.cat([parts.query.weight, parts.key.weight, parts.value.weight])
        theirs.self_attn.in_proj_weight.copy_(packed)
        theirs.self_attn.out_proj.weight.copy_(parts.output.weight)
        theirs.linear1.weight.copy_(ours.up.weight)
        theirs.linear2.weight.copy_(ours.down.weight)
    return encoder


def batched(model, encoder, strings, size):
    ends = [encoder(model.embed(batch))[:, -1].clone() for batch in strings.split(size)]
    return model.readout(torch.cat(ends))[:, 0]


def shared(model):
    return Evaluator(model, BITS).on_cube()


@torch.no_grad()
def run():
    strings, rows = torch.from_numpy(cube(BITS)), []
    for layers in LAYERS:
        model = initialise(Recogniser(width=WIDTH, heads=HEADS, layers=layers), "xavier-gaussian")
        encoder = as_encoder(model)
        baselines = {size: partial(batched, model, encoder, strings, size) for size in BATCH_SIZES}
        torch.testing.assert_close(shared(model), baselines[512](), rtol=0, atol=1e-4)
        seconds = race({"ours": partial(shared, model), **baselines})
        ours, theirs = seconds.pop("ours"), min(seconds.values())
        times = [f"{1000 * theirs:,.0f} ms", f"{1000 * ours:,.0f} ms"]
        rows.append([str(layers), *times, f"{theirs / ours:.1f}×"])
    method = (
        f"One model's logits on all strings of {BITS} bits: width {WIDTH}, {HEADS} heads, MLP "
        f"width {4 * WIDTH}, float32. The baseline is `nn.TransformerEncoder` with the same "
        "weights, in evaluation mode without gradients, at the best of the batch sizes "
        f"{BATCH_SIZES}. flipscope's time includes building its tables. The logits agree to 1e-4."
    )
    columns = ["Layers", "nn.TransformerEncoder", "flipscope", "Speed-up"]
    return [Table("Random ensembles", method, columns, rows)]
