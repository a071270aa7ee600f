"""However a model is wrapped or saved, it gives the bare model's result, or the true reason."""

import copy
import json
import sys

import peft
import pytest
import torch
import transformers as tf
from torch import nn

import flipscope as fs

pytestmark = pytest.mark.filterwarnings("ignore:.*The model gives one class")

SMALL = {
    "vocab_size": 27,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "initializer_range": 0.5,
}


@pytest.fixture
def tokenizer(saved_models):
    torch.manual_seed(0)
    return tf.AutoTokenizer.from_pretrained(saved_models / "bert")


@pytest.fixture
def flips(texts, tokenizer):
    """Each example's sensitivity, to a changed symbol and to noise on its embedding."""

    def measure(model, **options):
        if isinstance(model, nn.Module):
            model = fs.load_model(model, processor=tokenizer)
        found = [fs.measure(model, texts[:9], p, **options) for p in (fs.Mask(), fs.Gaussian(2))]
        assert any(m.flips for m in found)
        return [m.per_example for m in found]

    return measure


def bert(head=tf.BertForSequenceClassification, **options):
    return head(tf.BertConfig(**SMALL, **{"num_labels": 5} | options)).eval()


def saved(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return folder


def lora(network, **options):
    targets = ["q_proj", "v_proj"] if network.config.model_type == "llama" else ["query", "value"]
    config = peft.LoraConfig(r=2, target_modules=targets, init_lora_weights=False, **options)
    return peft.get_peft_model(network, config).eval()


@pytest.mark.filterwarnings("ignore:.*torch.jit.script_method")
@pytest.mark.parametrize("problem", [None, "multi_label_classification"])
def test_parallel_and_compiled_models_give_the_bare_result(flips, problem):
    network = bert(problem_type=problem)
    bare, in_place = flips(network), copy.deepcopy(network)
    in_place.compile(backend="eager")
    compiled = torch.compile(network, backend="eager")
    for wrapped in (nn.DataParallel(network), compiled, nn.DataParallel(compiled), in_place):
        assert flips(wrapped) == bare


@pytest.mark.parametrize("on_disk", ["bert.embeddings", "bert.encoder", "classifier"])
def test_an_offloaded_model_gives_the_bare_result(flips, tmp_path, on_disk):
    network = bert()
    places = dict.fromkeys(["bert.embeddings", "bert.encoder", "bert.pooler", "classifier"], "cpu")
    offloaded = type(network).from_pretrained(
        saved(tmp_path, network),
        device_map=places | {on_disk: "disk"},
        offload_folder=tmp_path / "o",
    )
    assert flips(offloaded) == flips(offloaded, shortcuts=["padding"]) == flips(network)


def test_a_pipeline_gives_the_bare_result(flips, tokenizer, texts, saved_models):
    network = bert()
    pipeline = tf.pipeline("text-classification", model=network, tokenizer=tokenizer, device="cpu")
    assert flips(pipeline) == flips(fs.load_model(pipeline)) == flips(network)
    both = fs.compare([pipeline, fs.load_model(network, processor=tokenizer)], texts, fs.Mask())
    assert both.measurements[0][0].per_example == both.measurements[0][1].per_example
    writer = tf.pipeline("text-generation", model=str(saved_models / "gpt2"), device="cpu")
    assert torch.equal(
        fs.load_model(writer)(texts), fs.load_model(saved_models / "gpt2", device="cpu")(texts)
    )
    labeller = tf.pipeline("zero-shot-classification", model=network, tokenizer=tokenizer)
    with pytest.raises(fs.InputError, match="each candidate label"):
        fs.measure(labeller, texts, fs.Mask())


@pytest.mark.parametrize(
    ("base", "head", "task"),
    [
        ("BertForSequenceClassification", "BertForSequenceClassification", None),
        ("BertForPreTraining", "BertForSequenceClassification", "SEQ_CLS"),
        ("BertForSequenceClassification", "BertForSequenceClassification", "SEQ_CLS"),
        ("LlamaForCausalLM", "LlamaForSequenceClassification", "SEQ_CLS"),
        ("LlamaForCausalLM", "LlamaForCausalLM", "CAUSAL_LM"),
    ],
)
def test_lora_gives_the_merged_result_in_memory_and_saved(
    flips, tokenizer, tmp_path, base, head, task
):
    base, head = getattr(tf, base), getattr(tf, head)
    folder = saved(tmp_path / "base", base(base.config_class(**SMALL, num_labels=3)), tokenizer)
    labels = {"num_labels": 7, "ignore_mismatched_sizes": True} if task == "SEQ_CLS" else {}
    adapted = lora(head.from_pretrained(folder, **labels), task_type=task)
    merged = flips(copy.deepcopy(adapted).merge_and_unload())
    assert flips(adapted) == merged != flips(copy.deepcopy(adapted).unload())
    assert flips(fs.load_model(saved(tmp_path / "adapter", adapted))) == merged


def test_an_adapter_that_lacks_its_head_or_its_base_or_peft_says_so(
    tokenizer, tmp_path, monkeypatch
):
    folder = saved(tmp_path / "base", bert(tf.BertForMaskedLM), tokenizer)
    adapted = lora(tf.BertForSequenceClassification.from_pretrained(folder), task_type="SEQ_CLS")
    adapter = saved(tmp_path / "adapter", adapted)
    with pytest.raises(fs.InputError, match=r"weights for bert\.pooler.*modules_to_save"):
        fs.load_model(adapter)
    (folder / "config.json").unlink()
    with pytest.raises(fs.InputError, match="the base model of the adapter"):
        fs.load_model(adapter)
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(fs.InputError, match=r"\[peft\]"):
        fs.load_model(adapter)


@pytest.mark.parametrize("task", ["SEQ_CLS", "CAUSAL_LM"])
def test_prompt_tuning_keeps_its_prompt_and_noise_stays_off_it(tokenizer, texts, task):
    network = bert() if task == "SEQ_CLS" else tf.LlamaForCausalLM(tf.LlamaConfig(**SMALL))
    tuned = peft.get_peft_model(
        network, peft.PromptTuningConfig(task_type=task, num_virtual_tokens=3)
    )
    model = fs.load_model(tuned.eval(), processor=tokenizer)
    ids = tokenizer(texts[4], return_tensors="pt")["input_ids"]
    ids = ids if task == "SEQ_CLS" else ids[:, :-1]
    expected = tuned(input_ids=ids, attention_mask=torch.ones_like(ids)).logits
    assert torch.allclose(model([texts[4]]), expected if task == "SEQ_CLS" else expected[:, -1])
    assert model.embedding is network.get_input_embeddings()
    assert fs.measure(model, texts, fs.Gaussian(3)).flips > 0


def test_a_language_model_is_recognised_whatever_its_class_is_called(tokenizer, texts, tmp_path):
    text = SMALL | {"num_key_value_heads": 2, "head_dim": 8, "max_position_embeddings": 40}
    vision = SMALL | {"image_size": 16, "patch_size": 8}
    config = tf.Gemma3Config(text_config=text, vision_config=vision, mm_tokens_per_image=4)

    class Mine(tf.Gemma3ForConditionalGeneration):
        pass

    network = tf.Gemma3ForConditionalGeneration(config).eval()
    mine = Mine.from_pretrained(saved(tmp_path, network, tokenizer))
    expected = network(tokenizer(texts[0], return_tensors="pt")["input_ids"][:, :-1]).logits[:, -1]
    for model in (fs.load_model(tmp_path, device="cpu"), fs.load_model(mine, processor=tokenizer)):
        assert model.max_length == 40
        assert torch.allclose(model(texts[:1]), expected, atol=1e-4)
        assert fs.measure(model, texts[:3], fs.Gaussian(1)).samples == 9


def test_a_decoders_classifier_needs_no_padding_token(flips, tokenizer):
    network = tf.LlamaForSequenceClassification(tf.LlamaConfig(**SMALL, num_labels=5)).eval()
    found = flips(network, shortcuts=["padding"])
    assert network.config.pad_token_id is None
    network.config.pad_token_id = 1  # Not the tokenizer's.
    assert found == flips(network, engine="plain") == flips(network, shortcuts=["padding"])


@pytest.mark.parametrize(
    ("head", "cause"),
    [("BertForMaskedLM", "masked language model"), ("BertForMultipleChoice", "multiple-choice")],
)
def test_a_model_of_another_task_is_refused_for_what_it_is(tokenizer, texts, tmp_path, head, cause):
    network = bert(getattr(tf, head))
    with pytest.raises(fs.InputError, match=cause):
        fs.load_model(saved(tmp_path, network, tokenizer))
    with pytest.raises(fs.InputError, match=cause):
        fs.measure(fs.load_model(network, processor=tokenizer), texts, fs.Mask())


def test_a_missing_library_or_an_unknown_architecture_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    (tmp_path / "model.safetensors").touch()
    for config, cause in [
        ({"architecture": "resnet18", "num_classes": 3, "pretrained_cfg": {}}, "library.*timm"),
        ({"model_type": "of-next-year"}, "upgrade"),
    ]:
        (tmp_path / "config.json").write_text(json.dumps(config))
        with pytest.raises(fs.InputError, match=cause):
            fs.load_model(tmp_path)


def test_a_gated_repository_is_not_blamed_on_spelling(monkeypatch):
    from unittest.mock import Mock

    from huggingface_hub.errors import GatedRepoError

    refusal = GatedRepoError("Access is restricted.", response=Mock(headers={}))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("transformers.utils.hub.hf_hub_download", Mock(side_effect=refusal))
    with pytest.raises(fs.InputError, match="Accept its terms"):
        fs.load_model("someone/gated")
