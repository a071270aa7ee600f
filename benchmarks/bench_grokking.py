"""A training step of the grokking study against the plain model's."""

import copy

import torch
from harness import Table, race

from flipscope.data._tasks import modular_addition
from flipscope.models.reference._one_layer import (
    AdditionGradients,
    AdditionTransformer,
    denormals_flushed,
)
from flipscope.runtime._seeds import seeded

STEPS = 5


def run():
    inputs, labels = map(torch.from_numpy, modular_addition(113, 0.3, seed=0)[0])
    with seeded(0):
        plain = AdditionTransformer()
    fast = copy.deepcopy(plain)

    def stepping(model, gradients):
        optimizer = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=1.0, fused=True)

        def work():
            for _ in range(STEPS):
                optimizer.zero_grad()
                gradients()
                optimizer.step()

        return work

    def plain_gradients():
        torch.nn.functional.cross_entropy(plain(inputs), labels).backward()

    contenders = {
        "Plain model": stepping(plain, plain_gradients),
        "flipscope": stepping(fast, AdditionGradients(fast, inputs, labels)),
    }
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with denormals_flushed():
            seconds = race(contenders)
    finally:
        torch.set_num_threads(threads)
    with torch.no_grad():
        gap = (plain(inputs) - fast(inputs)).abs().max().item()
    return [
        Table(
            "A grokking step",
            "One full-batch AdamW step on (a + b) mod 113 (3,830 pairs, width 128, 4 heads, MLP "
            "512), on one thread, as a trial runs. The plain model is `nn.MultiheadAttention` and "
            "the MLP at all three positions, with autograd. Both use fused AdamW. After the timed "
            f"steps, the two models' logits differ by at most {gap:.1g} in float32; in float64 the "
            "tests hold their gradients equal to 10⁻¹².",
            ["Step", "Milliseconds", "Speed-up"],
            [
                [name, f"{1000 * time / STEPS:.0f}", f"{seconds['Plain model'] / time:.1f}×"]
                for name, time in seconds.items()
            ],
        )
    ]
