"""A model reads the ids, or the pixels, that transformers would give it."""

import functools

import numpy as np
import pytest
import torch
import transformers as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

import flipscope as fs

pytestmark = pytest.mark.filterwarnings("ignore:.*The model gives one class")

SMALL = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "initializer_range": 0.5,
}
KINDS = {
    "wordpiece": ("wordpiece", {}),
    "byte-level": ("byte-level", {}),
    "byte-level with markers": ("byte-level with markers", {}),
    "sentencepiece": ("sentencepiece", {"add_bos_token": True}),
    "sentencepiece with an end": ("sentencepiece", {"add_bos_token": True, "add_eos_token": True}),
}
TEXTS = ["the soup was cold", "a fine day for a long walk", "we left early", "it rained"]
WORDS = ["the", "soup", "was", "cold,", "walking", "don't", "3.50", "天气", "late."]
SENTENCES = st.lists(st.sampled_from(WORDS), min_size=1, max_size=8).map(" ".join)
GLUE = st.lists(st.sampled_from(["Review:", " ", "\n", "it was", "Answer:", "."]), max_size=3).map(
    "".join
)


@pytest.fixture(scope="module")
def llama(make_tokenizer):
    @functools.cache
    def make(kind, head="LlamaForCausalLM"):
        tokenizer = make_tokenizer(KINDS[kind][0], **KINDS[kind][1])
        torch.manual_seed(0)
        config = tf.LlamaConfig(vocab_size=len(tokenizer), **SMALL)
        return getattr(tf, head)(config).eval(), tokenizer

    return make


def ids_read(model, example):
    read = []
    table = model.module.get_input_embeddings()
    with table.register_forward_pre_hook(lambda _, given: read.append(given[0])):
        model([example])
    return read[0][0].tolist()


def markers(tokenizer):
    """The tokens that it adds before and after a text."""
    tokens = tokenizer.convert_ids_to_tokens(tokenizer("the")["input_ids"])
    return [
        token if token in tokenizer.all_special_tokens else "" for token in (tokens[0], tokens[-1])
    ]


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=25)
@given(
    texts=st.lists(SENTENCES, min_size=1, max_size=2),
    glue=st.tuples(GLUE, GLUE, GLUE),
    written=st.tuples(st.booleans(), st.booleans()),
)
def test_ids_are_those_of_the_joined_text_with_each_marker_once(llama, kind, texts, glue, written):
    template = "{}".join(glue[: len(texts) + 1])
    item, joined = (texts[0] if len(texts) == 1 else tuple(texts)), template.format(*texts)
    classifier, tokenizer = llama(kind, "LlamaForSequenceClassification")
    start, end = markers(tokenizer)
    before, after = (start if written[0] else ""), (end if written[1] else "")

    def expected(text, first, last):
        own = tokenizer.tokenize(text, add_special_tokens=False)
        return tokenizer.convert_tokens_to_ids([token for token in (first, *own, last) if token])

    assert expected(joined, start, end) == tokenizer(joined)["input_ids"]
    model = fs.load_model(classifier, processor=tokenizer, template=before + template + after)
    assert ids_read(model, item) == expected(
        before + joined + after, "" if before else start, "" if after else end
    )
    # A language model goes on from the text, so no end token is added.
    model = fs.load_model(llama(kind)[0], processor=tokenizer, template=before + template)
    assert ids_read(model, item) == expected(before + joined, "" if before else start, "")


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=20)
@given(text=SENTENCES, before=GLUE, after=GLUE, field=st.sampled_from(["{}", "{question}"]))
@example(text="the soup", before="", after="\n ", field="{question}")
@example(text="the soup", before="", after="Answer:  ", field="{question}")
def test_choices_are_scored_as_the_joined_texts_are(llama, kind, text, before, after, field):
    network, tokenizer = llama(kind)
    model = fs.load_model(network, processor=tokenizer, template=before + field + after)
    choices = ["good", "bad", "2024", "the warm bread"]
    totals = []
    for choice in choices:
        joined = before + text + after + ("" if after[-1:].isspace() else " ") + choice
        ids = tokenizer(joined, return_tensors="pt")["input_ids"]
        ids = ids[:, :-1] if markers(tokenizer)[1] else ids
        chances = network(ids).logits[0, :-1].log_softmax(dim=1)
        totals.append(chances.gather(1, ids[0, 1:, None]).sum().item())
    scores = model.deciding(fs.Choices(choices))[0]([text])[0].detach().numpy()
    assert scores - scores[0] == pytest.approx(np.array(totals) - totals[0], abs=1e-3)


@pytest.mark.parametrize("kind", ["wordpiece", "byte-level with markers", "sentencepiece"])
@settings(max_examples=40)
@given(
    pair=st.tuples(SENTENCES, SENTENCES),
    limit=st.integers(6, 30),
    side=st.sampled_from(["left", "right"]),
)
def test_pairs_are_truncated_as_transformers_does_it(llama, kind, pair, limit, side):
    network, tokenizer = llama(kind, "LlamaForSequenceClassification")
    tokenizer.truncation_side = side
    model = fs.load_model(network, processor=tokenizer, max_length=limit)
    for texts in (pair, (pair[0], pair[0]), pair[:1]):
        expected = tokenizer(*texts, truncation=True, max_length=limit)["input_ids"]
        assert ids_read(model, texts if len(texts) == 2 else texts[0]) == expected


@pytest.fixture
def xlnet(make_tokenizer):
    """It reads its last column, and its embeddings have positions first."""
    tokenizer = make_tokenizer("wordpiece", padding_side="left")
    torch.manual_seed(0)
    sizes = {"d_model": 16, "n_layer": 2, "n_head": 2, "d_inner": 16, "initializer_range": 0.5}
    config = tf.XLNetConfig(vocab_size=len(tokenizer), pad_token_id=0, num_labels=5, **sizes)
    return tf.XLNetForSequenceClassification(config).eval(), tokenizer


def scores_alone(network, tokenizer):
    return torch.cat([network(**tokenizer(text, return_tensors="pt")).logits for text in TEXTS])


@pytest.mark.filterwarnings("ignore:.*special tokens")
def test_a_model_that_pads_on_the_left_scores_each_text_as_it_does_alone(xlnet):
    from flipscope.sensitivity import one_token_changed

    network, tokenizer = xlnet
    alone, loaded = scores_alone(network, tokenizer), fs.load_model(network, processor=tokenizer)
    padded = dict(tokenizer(TEXTS, padding=True, return_tensors="pt"))
    for model, data in [(loaded, TEXTS), (loaded, padded), (fs.load_model(network), padded)]:
        assert torch.allclose(model(data), alone, atol=1e-3)
        penalised = one_token_changed(model, data, fs.Replace(5), seed=0).clean()
        assert torch.allclose(penalised.sort(dim=0).values, alone.sort(dim=0).values, atol=1e-3)
        assert fs.measure(model, data, fs.Replace(5), labels=alone.argmax(dim=1)).accuracy == 1


def test_a_model_that_pools_its_padding_scores_each_text_as_it_does_alone(make_tokenizer):
    tokenizer = make_tokenizer("wordpiece")
    network = tf.BertForSequenceClassification(tf.BertConfig(vocab_size=len(tokenizer), **SMALL))
    network.eval().bert.pooler.forward = lambda hidden: hidden.mean(dim=1)
    model = fs.load_model(network, processor=tokenizer)
    assert torch.allclose(model(TEXTS), scores_alone(network, tokenizer), atol=1e-4)


def test_noise_on_position_first_embeddings_changes_one_token_of_each_row(xlnet):
    network, tokenizer = xlnet
    ids, seen = torch.tensor(tokenizer(TEXTS[0])["input_ids"]), []
    clean = network.transformer.word_embedding(ids)[:, None]
    network.transformer.layer[0].register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    fs.measure(
        fs.load_model(network, processor=tokenizer), TEXTS[:1], fs.Gaussian(1), engine="plain"
    )
    draws = next(x for x in seen if x.shape[:2] == (len(ids), len(ids) - 2))
    assert torch.equal((draws.cpu() != clean).any(dim=2), torch.eye(len(ids)).bool()[:, 1:-1])


@pytest.mark.parametrize("given", ["folder", "function"])
def test_a_model_with_one_channel_gets_grey_pictures(tmp_path, given):
    from transformers.models.vit.image_processing_pil_vit import ViTImageProcessorPil

    torch.manual_seed(0)
    config = tf.ViTConfig(image_size=16, patch_size=4, num_channels=1, num_labels=4, **SMALL)
    network = tf.ViTForImageClassification(config).eval()
    size = {"height": 16, "width": 16}
    processor = ViTImageProcessorPil(size=size, image_mean=[0.5], image_std=[0.5])
    grey = np.random.default_rng(0).integers(256, size=(12, 16, 16), dtype=np.uint8)
    pixels = torch.from_numpy(grey)[:, None] / 127.5 - 1
    truth = fs.measure(network, pixels, fs.Replace(0.0), tokens=fs.Patches(4))

    def transform(picture):
        return np.moveaxis(np.atleast_3d(picture.resize((16, 16))), 2, 0) / 127.5 - 1

    network.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    model = (
        fs.load_model(tmp_path)
        if given == "folder"
        else fs.load_model(network, processor=transform)
    )
    assert truth.flips > 0
    assert (
        fs.measure(model, list(map(Image.fromarray, grey)), fs.Mask()).per_example
        == truth.per_example
    )


def test_a_transform_with_random_augmentation_is_refused():
    chance = np.random.default_rng(0)

    def mirrored_at_times(picture):
        return np.moveaxis(np.array(picture)[:, :: chance.choice([1, -1])], 2, 0) / 255

    with pytest.raises(fs.InputError, match="no augmentation"):
        fs.load_model(torch.nn.Conv2d(3, 2, 256), processor=mirrored_at_times)


@pytest.mark.parametrize("per_layer", [0, 4])
def test_a_token_that_gets_round_the_noise_is_warned_of(make_tokenizer, per_layer, recwarn):
    tokenizer = make_tokenizer("sentencepiece")
    config = tf.Gemma4TextConfig(
        **SMALL,
        vocab_size=len(tokenizer),
        vocab_size_per_layer_input=len(tokenizer),
        hidden_size_per_layer_input=per_layer,
        num_key_value_heads=2,
        head_dim=8,
        layer_types=["full_attention"],
    )
    model = fs.load_model(tf.Gemma4ForCausalLM(config), processor=tokenizer)
    for perturbation, expected in [(fs.Gaussian(1), bool(per_layer)), (fs.Resample(), False)]:
        warnings = fs.measure(model, TEXTS, perturbation).warnings
        assert any("a way round its embedding" in warning for warning in warnings) == expected


def words_of(model, example):
    """The text of each group that `Groups("words")` changes."""
    from flipscope.sensitivity import IndexedData

    (encoded,) = model.encoder(IndexedData([example]), np.zeros(1, dtype=np.int64))
    ids, numbers = encoded.field("input_ids")[0], encoded.field("words")[0]
    return [model.tokenizer.decode(ids[numbers == n]).strip() for n in range(numbers.max() + 1)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("template", [None, "Review: {}\nAnswer:"])
def test_words_are_the_same_under_every_tokenizer(llama, kind, template):
    network, tokenizer = llama(kind)
    model = fs.load_model(network, processor=tokenizer, template=template)
    text = "the soup was cold, but we pay in 2024!"
    assert words_of(model, text) == text.replace(",", " ,").replace("!", " !").split()
    assert fs.measure(model, TEXTS, fs.Resample(), tokens=fs.Groups("words")).samples == 16


@pytest.mark.parametrize("kind", ["wordpiece", "byte-level", "sentencepiece"])
def test_words_in_other_scripts(llama, kind):
    network, tokenizer = llama(kind)
    model = fs.load_model(network, processor=tokenizer)
    assert len(words_of(model, "नमस्ते दुनिया")) == 2  # Vowel signs don't end a word.
    # Each character is a word here, since no token of this text reaches across two.
    assert words_of(model, "好很气天今") == list("好很气天今")


@pytest.mark.parametrize("kind", ["wordpiece", "byte-level with markers"])
@given(pair=st.tuples(SENTENCES, SENTENCES))
def test_english_words_are_the_tokenizers_own_where_it_has_them(llama, kind, pair):
    network, tokenizer = llama(kind, "LlamaForSequenceClassification")
    pair = tuple(text.replace("天气", "so...") for text in pair)
    encoding = tokenizer(*pair)
    own = set(zip(encoding.sequence_ids(), encoding.word_ids(), strict=True)) - {(None, None)}
    assert len(words_of(fs.load_model(network, processor=tokenizer), pair)) == len(own)
