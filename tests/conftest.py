"""Fixtures that every test may use."""

import functools
import gc
import inspect
import json
import random
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from flipscope.cli._app import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


# Importing PyTorch and transformers makes millions of objects that live for ever. At its usual
# threshold the garbage collector would walk them all, again and again.
gc.set_threshold(100_000)


def pytest_collection_finish():
    gc.freeze()


def pytest_addoption(parser):
    parser.addoption("--device", help="measure on this device, such as cuda or mps")


@pytest.fixture(scope="session")
def device(request):
    """The device that `--device` names, for a test that places its own models."""
    from flipscope.runtime import resolve_device

    return resolve_device(request.config.getoption("--device") or "cpu")


@pytest.fixture(autouse=True)
def _on_the_named_device(request, monkeypatch):
    """Under `--device`, "auto" means that device, and each measurement is made there."""
    if request.config.getoption("--device") is None:
        return
    import torch

    import flipscope

    device = request.getfixturevalue("device")
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: device)
    for name in ("measure", "compare"):
        monkeypatch.setattr(flipscope, name, _made_on(device, getattr(flipscope, name)))


def _made_on(device, function):
    """`function`, with its models' weights on `device` meanwhile. Their inputs follow them.

    The weights go back afterwards, so that a test's own arithmetic is a reference from the CPU.
    """

    @functools.wraps(function)
    def moved(*arguments, **options):
        import torch

        from flipscope.runtime import find_module

        given = arguments[0] if arguments else None
        models = given.values() if isinstance(given, dict) else given
        models = list(models) if isinstance(given, dict | list | tuple) else [given]
        with ExitStack() as stack:
            for module in filter(lambda m: m is not None, map(find_module, models)):
                if {weight.device.type for weight in module.parameters()} == {"cpu"}:
                    stack.callback(module.cpu)
                    module.to(device)
            # With no weights to follow, data goes there if the function holds no tensor itself.
            if arguments[1:] and torch.is_tensor(arguments[1]) and all(map(_is_pure, models)):
                arguments = (given, arguments[1].to(device), *arguments[2:])
            return function(*arguments, **options)

    return moved


def _is_pure(model):
    """A function that uses nothing but its argument and PyTorch."""
    if not inspect.isfunction(model):
        return False
    used = inspect.getclosurevars(model)
    makes = {"numpy", "tensor", "as_tensor", "arange", "zeros", "ones", "eye", "rand", "randn"}
    outside = used.nonlocals or model.__defaults__ or set(used.globals) - {"torch"}
    return not outside and not makes & set(model.__code__.co_names)


@pytest.fixture(scope="session")
def shared_data():
    """The third-party data sets, which are not part of the project."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data sets aren't in ../shared/data")
    return folder


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Run the command line in this process: `cli("boolean", "parity", "--json").json`."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return run


WORDS = "the a film plot was is not very good bad great dull and but ##ly ##s review : . , yes no"


@pytest.fixture(scope="session")
def saved_models(tmp_path_factory):
    """A folder of tiny transformers models with random weights, each saved under its name."""
    import torch
    import transformers as tf
    from transformers.models.convnext.image_processing_pil_convnext import ConvNextImageProcessorPil
    from transformers.models.vit.image_processing_pil_vit import ViTImageProcessorPil

    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS.split()]
    tokenizer = tf.BertTokenizer(vocab={piece: i for i, piece in enumerate(pieces)})
    bare = tf.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer.backend_tokenizer, unk_token="[UNK]"
    )
    bare.backend_tokenizer.post_processor = None
    small = {
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "initializer_range": 0.5,
    }
    text = small | {"vocab_size": len(pieces), "max_position_embeddings": 24}
    ends = {"bos_token_id": None, "eos_token_id": None}
    labels = {"id2label": {0: "NEGATIVE", 1: "POSITIVE"}}
    torch.manual_seed(0)
    made = {
        "bert": (
            tf.BertForSequenceClassification(tf.BertConfig(**text, **labels, intermediate_size=32)),
            tokenizer,
        ),
        "headless": (tf.BertModel(tf.BertConfig(**text, intermediate_size=32)), tokenizer),
        "gpt2": (tf.GPT2LMHeadModel(tf.GPT2Config(**text, **ends)), bare),
        "llama": (tf.LlamaForCausalLM(tf.LlamaConfig(**text, **ends, intermediate_size=32)), bare),
        "vit": (
            tf.ViTForImageClassification(
                tf.ViTConfig(
                    **small, intermediate_size=32, image_size=32, patch_size=8, num_labels=5
                )
            ),
            ViTImageProcessorPil(size={"height": 32, "width": 32}),
        ),
        "resnet": (
            tf.ResNetForImageClassification(
                tf.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], num_labels=5)
            ),
            ConvNextImageProcessorPil(
                size={"shortest_edge": 32},
                image_mean=[0.485, 0.456, 0.406],
                image_std=[0.229, 0.224, 0.225],
            ),
        ),
    }
    folder = tmp_path_factory.mktemp("models")
    for name, parts in made.items():
        for part in parts:
            part.save_pretrained(folder / name)
    return folder


@pytest.fixture(scope="session")
def texts():
    """Twenty texts of different lengths, in the tiny models' vocabulary."""
    words, pick = [word for word in WORDS.split() if word.isalpha()], random.Random(0)
    return [" ".join(pick.choices(words, k=2 + i % 9)) for i in range(20)]
