"""No control or shortcut passes by luck, and rounding never stands in for an answer."""

import copy
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import flipscope as fs

pytestmark = pytest.mark.filterwarnings("ignore::flipscope.FlipscopeWarning")

OUTPUTS = {
    "logits": lambda scores: scores,
    "saturated": lambda scores: (1000 * scores).softmax(dim=1),
    "labels": lambda scores: scores.argmax(dim=1),
    "float labels": lambda scores: (scores[:, 0] > scores[:, 1]).float(),
    "numpy labels": lambda scores: scores.detach().float().cpu().numpy().argmax(axis=1),
}


@pytest.mark.parametrize("output", OUTPUTS)
def test_rare_dropout_is_refused_behind_any_output(randn, output):
    torch.manual_seed(0)
    x = randn(50, 4)
    net = nn.Sequential(nn.Linear(4, 32), nn.Dropout(0.01), nn.ReLU(), nn.Linear(32, 2))
    net[3].bias.data -= net(x).mean(dim=0).data
    for seed in range(5):
        with pytest.raises(fs.InputError, match="Two passes"):
            fs.measure(lambda x: OUTPUTS[output](net(x)), x, fs.Gaussian(0), seed=seed)


@pytest.mark.parametrize("seed", range(5))
def test_a_numpy_function_that_gives_labels_is_checked_on_many_examples(randn, seed):
    x, noise = randn(50, 4).numpy(), np.random.default_rng(0)

    def random(x):
        return (np.asarray(x)[:, 0] + noise.normal(0, 0.2, len(x)) > 0).astype(int)

    def centred(x):
        return (np.asarray(x)[:, 0] > 0.5 * np.asarray(x)[:, 0].mean()).astype(int)

    for model, message in [(random, "Two passes"), (centred, "others in its batch")]:
        with pytest.raises(fs.InputError, match=message):
            fs.measure(model, x, fs.Mask(), seed=seed)


@pytest.mark.parametrize("examples", [1, 30])
@pytest.mark.parametrize("output", OUTPUTS)
def test_batch_dependence_is_refused_behind_any_output(randn, output, examples):
    with pytest.raises(fs.InputError, match="others in its batch"):
        fs.measure(
            lambda x: OUTPUTS[output](x - 0.1 * x.mean(dim=0)), randn(examples, 2), fs.Mask()
        )


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_batch_dependence_is_refused_when_no_two_texts_are_as_long(saved_models, texts, dtype):
    model = fs.load_model(saved_models / "bert", dtype=dtype, device="cpu")
    model.module.classifier.register_forward_hook(lambda _m, _i, s: s - 0.02 * s.mean(dim=0))
    with pytest.raises(fs.InputError, match="others in its batch"):
        fs.measure(model, texts[:6], fs.Mask())


@pytest.mark.parametrize("output", ["saturated", "labels"])
def test_padding_is_declined_by_a_model_that_it_reaches(saved_models, texts, output):
    class Careless(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed = nn.Embedding(30, 2)

        def forward(self, input_ids, attention_mask):
            weights = attention_mask[..., None] + 1e-3
            return OUTPUTS[output]((self.embed(input_ids) * weights).sum(dim=1))

    tokenizer = fs.load_model(saved_models / "bert").tokenizer
    m = fs.measure(fs.load_model(Careless(), processor=tokenizer), texts, fs.Mask())
    assert "padding" not in m.engine.shortcuts


def test_16_bit_weights_get_a_warning_and_so_does_noise_that_they_round_away(randn):
    torch.manual_seed(0)
    net, x = nn.Linear(4, 3), randn(30, 4)
    assert fs.measure(net, x, fs.Gaussian(1.0)).warnings == []
    half = copy.deepcopy(net).bfloat16()
    coarse, fine = (fs.measure(half, x, fs.Gaussian(sigma)).warnings for sigma in (1.0, 1e-4))
    assert ["computes in bfloat16" in warning for warning in coarse] == [True]
    assert any("rounded away" in warning for warning in fine)
    assert any("rounded away" in w for w in fs.measure(net, x + 1e9, fs.Gaussian(1.0)).warnings)


def test_whole_numbers_past_float32_stay_apart():
    x = torch.tensor([[2**24, 0], [2**30, 0]])
    m = fs.measure(
        lambda x: x.sum(dim=1),
        x,
        fs.Replace(1),
        tokens=fs.Positions(where=[1]),
        decision=fs.Tolerance(0),
    )
    assert m.sensitivity == 1
    odd = float(2**24 + 1)
    for change in (fs.Replace(odd), fs.Resample([odd])):
        assert (
            fs.measure(lambda x: x[:, 0] % 2 - 0.5, [[odd - 1], [odd + 1]], change).sensitivity == 1
        )


@pytest.mark.parametrize(
    "classes",
    [
        lambda x: x[:, :3].argmax(dim=1).float(),
        lambda x: x[:, :3].argmax(dim=1) - 1.0,
        lambda x: (x[:, 0] > 0) + 2.0 * (x[:, 1] == 0),  # Only a change shows the third class.
    ],
)
def test_class_labels_are_never_thresholded(randn, classes):
    with pytest.raises(fs.InputError, match="could be a class"):
        fs.measure(classes, randn(50, 4), fs.Mask())


def test_an_embedding_is_not_taken_for_class_scores(randn):
    torch.manual_seed(0)
    layer, x = nn.Linear(4, 64), randn(20, 5, 4)
    for model in (
        lambda x: nn.functional.normalize(layer(x).mean(dim=1)),
        lambda x: {"sentence_embedding": layer(x).mean(dim=1)},
    ):
        with pytest.raises(fs.InputError, match="embedding"):
            fs.measure(model, x, fs.Mask())
    assert "embedding" in fs.measure(lambda x: layer(x).mean(dim=1), x, fs.Mask()).warnings[0]
    assert fs.measure(lambda x: layer(x.mean(dim=1)), x, fs.Mask()).warnings == []


def test_comparable_units_on_a_table_are_each_columns_deviation(randn, tmp_path):
    z = randn(200, 2).double()
    z, scales = (z - z.mean(dim=0)) / z.std(dim=0), torch.tensor([20_000, 0.25])
    table = pd.DataFrame((z * scales).numpy(), columns=["income", "ratio"])

    def measured(**options):
        return fs.measure(
            lambda x: (x / scales).sum(dim=1), table, fs.Gaussian(1.0), draws=3, **options
        )

    m = measured(units="comparable")
    assert (
        m.per_example
        == fs.measure(lambda x: x.sum(dim=1), z, fs.Gaussian(1.0), draws=3).per_example
    )
    assert m.definition.scale == pytest.approx([20_000, 0.25])
    assert (m.position_names, m.warnings) == (["income", "ratio"], [])
    assert "income" in m.report(tmp_path / "report.html").read_text()
    assert "0.25 in 'ratio' and 2e+04 in 'income'" in measured().warnings[0]
    assert measured(units="native").warnings == []


def test_noise_on_an_embedding_is_not_called_a_changed_word(saved_models, texts, tmp_path):
    m = fs.measure(fs.load_model(saved_models / "bert"), texts, fs.Gaussian(1.0), draws=3)
    page = m.report(tmp_path / "report.html").read_text().lower().replace("&#39;", "'")
    assert "noise on one token's embedding" in page
    assert "one changed token in" not in page


def test_uneven_groups_take_memory_in_step_with_the_length(randn):
    length = 600
    groups = [list(range(0, length, 2)), *([odd] for odd in range(1, length, 2))]
    x = randn(4, length).sign()
    tracemalloc.start()
    m = fs.measure(lambda x: x[:, 0] * x[:, 1], x, fs.Flip(), tokens=fs.Groups(groups))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert m.sensitivity == pytest.approx(2 / len(groups))
    assert peak < 8 * length**2  # A table of groups by members would take twice this.


def test_exact_passes_run_without_tensorfloat_32(randn):
    seen = set()

    def model(x):
        cuda, cudnn = torch.backends.cuda, torch.backends.cudnn
        seen.update([cuda.matmul.fp32_precision, cudnn.conv.fp32_precision, cudnn.allow_tf32])
        return x

    torch.set_float32_matmul_precision("high")
    try:
        fs.measure(model, randn(5, 2), fs.Mask())
        assert torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert seen <= {"ieee", "none", False}
    assert torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize("recurrent", [True, False])
def test_the_ranking_avoids_cudnn_for_recurrent_layers_and_reports_a_failure(randn, recurrent):
    class Refusing(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.cudnn = torch.backends.cudnn.enabled
            return x.clone()

        @staticmethod
        def backward(context, gradient):
            if context.cudnn:
                raise RuntimeError("cudnn RNN backward can only be called in training mode")
            return gradient

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.RNN(1, 1) if recurrent else nn.Linear(1, 1)

        def forward(self, x):
            return Refusing.apply(x)

    m = fs.measure(Model(), randn(30, 3), fs.Gaussian(1.0), error=0.2)
    assert any("backward pass failed" in warning for warning in m.warnings) != recurrent
    assert torch.backends.cudnn.enabled


@pytest.mark.parametrize("seed", range(4))
def test_a_model_may_sort_its_batch_on_the_way(randn, seed):
    weight, x = randn(4, 3), randn(20, 4)

    def sorting(x):
        order = x[:, 0].argsort()
        return (x[order] @ weight).log_softmax(dim=1)[order.argsort()]

    found, truth = (fs.measure(f, x, fs.Mask(), seed=seed) for f in (sorting, lambda x: x @ weight))
    assert found.flips == truth.flips > 0


@pytest.mark.parametrize("seed", range(4))
def test_dependence_on_the_largest_value_of_a_batch_is_refused(randn, seed):
    with pytest.raises(fs.InputError, match="others in its batch"):
        fs.measure(lambda x: x / x.abs().max(), randn(20, 4), fs.Mask(), seed=seed)


def test_sparse_tensors_pass_the_controls(randn):
    x = randn(20, 4)
    sparse = fs.measure(lambda x: x.to_sparse().tanh().to_dense(), x, fs.Mask())
    assert sparse.flips == fs.measure(torch.tanh, x, fs.Mask()).flips > 0


def test_a_sign_with_ties_is_no_class_label():
    bits = torch.cartesian_prod(*[torch.tensor([-1.0, 1.0])] * 4)
    # The sum turns positive when the other three bits hold exactly two votes for it.
    assert fs.measure(lambda x: x.sum(dim=1).sign(), bits, fs.Flip()).sensitivity == 3 / 8


def test_progress_may_call_the_model_and_finds_it_unhooked(bag, padded):
    data, seen = padded("right"), []

    def progress(*_):
        seen.append(bag(**data))

    fs.measure(bag, data, fs.Gaussian(1.0), tokens=fs.Embeddings("embed"), progress=progress)
    assert seen
    assert all(torch.equal(scores, bag(**data)) for scores in seen)
