"""Every engine against a loop that shares no code with them, on many tiny architectures."""

import copy
import re

import numpy as np
import pytest
import torch
import transformers as tf

import flipscope as fs
from flipscope.sensitivity.engine import _probe

pytestmark = [
    pytest.mark.filterwarnings("ignore::flipscope.FlipscopeWarning"),
    pytest.mark.filterwarnings("ignore:.*torch.jit.script"),
]


@torch.no_grad()
def oracle(scores, network, examples, changes):
    """Each example's least and greatest share of flips. They differ only where rounding ties."""
    wide, bounds = copy.deepcopy(network).float(), []

    def answers(x):
        own = scores(network, x)
        exact = own if own.dtype == torch.float32 else scores(wide, x)
        rounding = (own - exact).abs().max() + torch.finfo(own.dtype).eps * exact.abs().max()
        slack = 2 * rounding + 1e-4 * exact.abs().max()
        return set((exact >= exact.max() - slack).nonzero().flatten().tolist())

    for example in examples:
        clean, changed = answers(example), [answers(x) for x in changes(example)]
        surely = [not clean & other for other in changed]
        perhaps = [len(clean | other) > 1 for other in changed]
        bounds.append((np.mean(surely), np.mean(perhaps)))
    return np.array(bounds).T


TEXTS = ["the film was not very good", "a dull plot", "yes and no but bad", "great"]
PICTURES = torch.randn(3, 3, 16, 16, generator=torch.Generator().manual_seed(0))
WORD, SEPARATOR = 14, 3

SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
DEEPER = {"num_hidden_layers": 2}  # For one of each kind, since time goes by the layer.
BERT = SIZES | {"intermediate_size": 32}
LLAMA = BERT | {"num_key_value_heads": 1, "head_dim": 8}
BART = {"d_model": 16, "init_std": 0.3, "decoder_start_token_id": 2} | {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 32}.items()
}
VIT = BERT | {"image_size": 16, "patch_size": 4}
TREE = {"token-tree"}

# Each with its sizes, and the shortcuts that it must take.
ARCHITECTURES = {
    "BertForSequenceClassification": (BERT | DEEPER, {"padding"}),
    "RobertaForSequenceClassification": (BERT, {"padding"}),
    "DistilBertForSequenceClassification": (SIZES | {"hidden_dim": 32}, {"padding"}),
    "ElectraForSequenceClassification": (BERT | {"embedding_size": 8}, {"padding"}),
    "AlbertForSequenceClassification": (BERT | {"embedding_size": 8}, {"padding"}),
    "DebertaV2ForSequenceClassification": (BERT | {"pooler_hidden_size": 16}, {"padding"}),
    "ModernBertForSequenceClassification": (BERT | {"classifier_pooling": "mean"}, {"padding"}),
    "FNetForSequenceClassification": (BERT, set()),
    "ConvBertForSequenceClassification": (BERT | {"embedding_size": 16}, set()),
    "XLNetForSequenceClassification": (
        {"d_model": 16, "n_layer": 1, "n_head": 2, "d_inner": 32},
        set(),
    ),
    "BartForSequenceClassification": (BART, {"padding"}),
    "T5ForSequenceClassification": (
        {
            "d_model": 16,
            "d_kv": 8,
            "d_ff": 32,
            "num_layers": 1,
            "num_heads": 2,
            "decoder_start_token_id": 0,
        },
        {"padding"},
    ),
    "Qwen2ForSequenceClassification": (LLAMA, {"padding"}),
    "GPT2LMHeadModel": (SIZES | DEEPER, TREE),
    "LlamaForCausalLM": (LLAMA, TREE),
    "GPTNeoXForCausalLM": (BERT, TREE),
    "Gemma2ForCausalLM": (LLAMA | {"sliding_window": 3}, TREE),
    "BloomForCausalLM": (SIZES, TREE),
    "OPTForCausalLM": (SIZES | {"ffn_dim": 32, "init_std": 0.3}, TREE),
    "Lfm2ForCausalLM": (LLAMA | DEEPER | {"layer_types": ["conv", "full_attention"]}, TREE),
    "MambaForCausalLM": ({"hidden_size": 16, "num_hidden_layers": 1, "state_size": 4}, TREE),
    "ViTForImageClassification": (VIT | DEEPER, set()),
    "BeitForImageClassification": (
        VIT | {"use_mean_pooling": True, "layer_scale_init_value": 1.0},
        set(),
    ),
    "DeiTForImageClassificationWithTeacher": (VIT, set()),
    "ResNetForImageClassification": (
        {"embedding_size": 8, "hidden_sizes": [8], "depths": [1]},
        set(),
    ),
    "ConvNextForImageClassification": (
        {"hidden_sizes": [8], "depths": [1], "num_stages": 1, "layer_scale_init_value": 1.0},
        set(),
    ),
}
OUTPUTS = {
    "logits": lambda logits: logits,
    "probabilities": lambda logits: logits.softmax(dim=-1),
    "labels": lambda logits: logits.argmax(dim=-1),
}
# These leave work out, so each meets every kind of output, and is pinned unless it was chosen.
# The others change kernels.
STRUCTURAL = {
    "padding": "Sequence|LM",
    "token-tree": "LM",
    "receptive-field": "Image",
}
KERNELS = ["onednn", "bfloat16", "float16"]


def with_a_word_replaced(ids):
    places = [place for place, token in enumerate(ids[0]) if token > 4]
    return [ids.index_fill(1, ids.new_tensor([place]), WORD) for place in places]


def with_a_patch_replaced(picture):
    for top, left in np.ndindex(2, 2):
        changed = picture.clone()
        changed[..., 8 * top : 8 * top + 8, 8 * left : 8 * left + 8] = 3.0
        yield changed


@pytest.fixture(scope="module")
def tokenizer(saved_models):
    return tf.AutoTokenizer.from_pretrained(saved_models / "bert", model_input_names=["input_ids"])


class Case:
    """A random network, with the way in which flipscope measures it and the oracle does."""

    def __init__(self, name, tokenizer, dtype, device, seed):
        kind, self.tokenizer = getattr(tf, name), tokenizer
        self.images, self.causal = "Image" in name, "LM" in name
        tokens = {"vocab_size": len(tokenizer), "pad_token_id": 0, "bos_token_id": 2}
        tokens |= {"eos_token_id": SEPARATOR, "tie_word_embeddings": False}
        options = {"initializer_range": 0.3, "num_labels": 8} | ({} if self.images else tokens)
        torch.manual_seed(seed)
        self.network = kind(kind.config_class(**options | ARCHITECTURES[name][0])).eval()
        self.network.to(device, dtype)
        self.loaded = {}

    def bounds(self):
        device = self.network.device
        if self.images:
            pictures = PICTURES[:, None].to(device, self.network.dtype)
            scores = lambda network, x: network(x.to(network.dtype)).logits[0]  # noqa: E731
            return oracle(scores, self.network, pictures, with_a_patch_replaced)
        ids = [self.tokenizer(text, return_tensors="pt")["input_ids"].to(device) for text in TEXTS]

        def scores(network, x):
            return network(x[:, :-1]).logits[0, -1] if self.causal else network(x).logits[0]

        return oracle(scores, self.network, ids, with_a_word_replaced)

    def measure(self, output, **options):
        options["decision"] = fs.Tolerance(0) if output == "labels" else None
        with self.network.register_forward_hook(lambda _m, _i, out: OUTPUTS[output](out.logits)):
            if self.images:
                return fs.measure(
                    self.network, PICTURES, fs.Replace(3.0), tokens=fs.Patches(8), **options
                )
            if output not in self.loaded:
                self.loaded[output] = fs.load_model(self.network, processor=self.tokenizer)
            return fs.measure(self.loaded[output], TEXTS, fs.Replace(WORD), **options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_every_engine_agrees_with_the_oracle(name, dtype, tokenizer, device, monkeypatch):
    if (name, dtype) == ("FNetForSequenceClassification", torch.bfloat16):
        pytest.skip("PyTorch has no Fourier transform in bfloat16")
    monkeypatch.setattr(_probe, "_FEWEST_WEIGHTS", 1)
    monkeypatch.setattr(_probe, "_FEWEST_PASSES", 1)
    for seed in range(30):  # Until some draws surely flip, and some surely don't.
        case = Case(name, tokenizer, dtype, device, seed)
        least, most = case.bounds()
        if least.mean() > 0.1 and most.mean() < 0.9 and (most - least).mean() < 0.15:
            break
    else:
        pytest.fail("No seed gave a model that tells a right engine from a wrong one.")

    def taken(output, **options):
        m = case.measure(output, record_flips=False, **options)
        found = np.array(m.per_example)
        assert ((least - 1e-9 <= found) & (found <= most + 1e-9)).all(), (output, m.engine)
        return set(m.engine.shortcuts)

    structural = [shortcut for shortcut, suits in STRUCTURAL.items() if re.search(suits, name)]
    for turn, output in enumerate(OUTPUTS, start=list(ARCHITECTURES).index(name)):
        kernels = KERNELS[turn % 3 :: 3] if dtype == torch.float32 else []
        chosen = taken(output)
        assert chosen >= ARCHITECTURES[name][1], output
        if turn % 3 == (dtype != torch.float32):  # Once: the plain engine, and each one alone.
            taken(output, engine="plain")
            chosen = set()
        for shortcut in [each for each in structural if each not in chosen] + kernels:
            try:
                taken(output, shortcuts=[shortcut])
            except fs.InputError as error:
                assert f"The shortcut {shortcut!r} fails" in str(error)
                assert shortcut not in ARCHITECTURES[name][1]


@pytest.mark.parametrize("name", [name for name in ARCHITECTURES if "Image" not in name])
def test_noise_on_the_embedding_block_gives_the_plain_flips(name, tokenizer, device, monkeypatch):
    monkeypatch.setattr(_probe, "_FEWEST_WEIGHTS", 1)
    monkeypatch.setattr(_probe, "_FEWEST_PASSES", 1)
    model = fs.load_model(
        Case(name, tokenizer, torch.float32, device, 0).network, processor=tokenizer
    )
    plain, auto = (
        fs.measure(model, TEXTS, fs.Gaussian(4), draws=3, engine=e) for e in ("plain", "auto")
    )
    assert auto.per_example == plain.per_example
    assert (
        auto.margin_change == pytest.approx(plain.margin_change, rel=1e-3)
        and plain.margin_change > 0
    )
    assert any("The noise" in w and "saturated" not in w for w in auto.warnings) == name.startswith(
        ("Bart", "T5")
    )
