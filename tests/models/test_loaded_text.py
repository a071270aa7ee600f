import json
import pickle
import shutil

import pytest
import torch

import flipscope as fs

# Random weights may well give one class; that warning has its own test.
pytestmark = pytest.mark.filterwarnings("ignore:.*The model gives one class")


@pytest.fixture(scope="module")
def bert(saved_models):
    return fs.load_model(saved_models / "bert", device="cpu")


def masked_by_hand(model, encoded):
    """Flips at each ordinary token, one forward pass at a time."""
    ids, flips = encoded["input_ids"], []
    clean = model.module(**encoded).logits.argmax()
    for position in range(ids.shape[1]):
        if ids[0, position] not in (model.tokenizer.cls_token_id, model.tokenizer.sep_token_id):
            hidden = ids.clone()
            hidden[0, position] = model.tokenizer.mask_token_id
            flips.append(
                bool(model.module(**{**encoded, "input_ids": hidden}).logits.argmax() != clean)
            )
    return sum(flips) / len(flips)


@pytest.mark.parametrize("pairs", [False, True])
def test_masking_equals_a_loop_by_hand(bert, texts, pairs):
    data = list(zip(texts[:10], texts[10:], strict=True)) if pairs else [(text,) for text in texts]
    expected = [masked_by_hand(bert, bert.tokenizer(*parts, return_tensors="pt")) for parts in data]
    m = fs.measure(bert, data if pairs else texts, fs.Mask(), shortcuts=["padding"])
    assert any(expected)
    assert m.per_example == pytest.approx(expected)
    assert m.per_position[0] is None


@pytest.mark.parametrize("perturbation", [fs.Gaussian(1), fs.Resample(), fs.Swap()])
def test_shortcuts_and_padding_side_leave_the_flips_alone(bert, texts, perturbation):
    plain = fs.measure(bert, texts, perturbation, draws=3, engine="plain")
    assert plain.flips > 0
    fast = fs.measure(bert, texts, perturbation, draws=3, shortcuts=["padding", "bfloat16"])
    assert fast.per_example == plain.per_example
    for side in ("left", "right"):
        encoded = bert.tokenizer(texts, padding=True, padding_side=side, return_tensors="pt")
        assert fs.measure(bert, encoded, perturbation, draws=3).per_example == plain.per_example


def test_a_model_that_pools_every_token_is_not_padded(saved_models, texts):
    model = fs.load_model(saved_models / "bert", device="cpu")
    model.module.bert.pooler.forward = lambda hidden: hidden.mean(dim=1)
    # Its padding changes the mean, so batches keep to one length.
    m = fs.measure(model, texts, fs.Gaussian(2), draws=3)
    assert m.engine.shortcuts == ["batching"]
    assert (
        m.per_example
        == fs.measure(model, texts, fs.Gaussian(2), draws=3, engine="plain").per_example
    )


def test_sigma_is_in_units_of_one_constant_for_the_model(saved_models, texts):
    model = fs.load_model(saved_models / "bert", device="cpu")
    model.module.bert.embeddings.LayerNorm.weight.data.fill_(3.0)
    m = fs.measure(model, texts, fs.Gaussian(1), draws=3)
    assert m.definition.scale == pytest.approx([3], rel=1e-3)
    assert (
        m.per_example
        == fs.measure(model, texts, fs.Gaussian(3), units="native", draws=3).per_example
    )
    assert m.per_example[:4] == fs.measure(model, texts[:4], fs.Gaussian(1), draws=3).per_example


def test_special_tokens_are_neither_changed_nor_drawn_unless_asked(bert, texts):
    seen = []
    with bert.embedding.word_embeddings.register_forward_pre_hook(
        lambda _, ids: seen.append(ids[0])
    ):
        m = fs.measure(bert, texts[:1], fs.Resample(), draws=300)
    assert all(
        (ids[:, 0] == 2).all() and (ids[:, 1:-1] > 4).all() and (ids[:, -1] == 3).all()
        for ids in seen
    )
    assert m.samples == 2 * 300
    assert fs.measure(bert, texts[:1], fs.Mask(), tokens=fs.Positions(special=True)).samples == 4


def test_words_templates_and_halves_of_a_pair(saved_models, bert):
    assert fs.measure(bert, ["greatly dull films"], fs.Mask()).samples == 5
    assert (
        fs.measure(bert, ["greatly dull films"], fs.Mask(), tokens=fs.Groups("words")).samples == 3
    )
    second = fs.measure(
        bert, [("a film", "was not bad")], fs.Mask(), tokens=fs.Positions(where="second")
    )
    assert second.position_examples == [0, 0, 0, 0, 1, 1, 1]
    framed = fs.load_model(saved_models / "bert", template="review : {} .", device="cpu")
    assert fs.measure(framed, ["very good"], fs.Mask()).position_examples == [0, 0, 0, 1, 1]


def test_truncation_matches_the_tokenizers_and_is_reported(bert, texts):
    long = " ".join(texts)
    with pytest.warns(fs.FlipscopeWarning, match="2 of 3 inputs were truncated"):
        m = fs.measure(bert, [(long, "good"), ("a", "film"), (long, long)], fs.Mask())
    cut = {"truncation": True, "max_length": 24, "return_tensors": "pt"}
    assert m.truncated == 2
    assert torch.allclose(
        bert([(long, "good")]), bert.module(**bert.tokenizer(long, "good", **cut)).logits
    )


def test_labels_match_class_names_in_any_case(bert, texts):
    answers = bert(texts).argmax(dim=1).tolist()
    m = fs.measure(bert, texts, fs.Mask(), labels=[["negative", "Positive"][a] for a in answers])
    assert m.accuracy == 1


def test_a_bare_transformers_model_warns_that_special_tokens_count(bert, texts):
    encoded = bert.tokenizer(texts, padding=True, return_tensors="pt")
    with pytest.warns(fs.FlipscopeWarning, match="special tokens"):
        fs.measure(bert.module, encoded, fs.Replace(4))
    joined = fs.load_model(bert.module, processor=bert.tokenizer)
    assert (
        fs.measure(joined, texts, fs.Mask()).per_example
        == fs.measure(bert, texts, fs.Mask()).per_example
    )


@pytest.mark.parametrize("name", ["gpt2", "llama"])
@pytest.mark.parametrize("perturbation", [fs.Gaussian(1), fs.Resample()])
@pytest.mark.parametrize("decision", [None, fs.Choices(["yes", "no", "not very good", "not bad"])])
def test_the_tree_gives_the_plain_flips(saved_models, texts, name, perturbation, decision):
    model = fs.load_model(saved_models / name, device="cpu")
    options = {"decision": decision, "draws": 3}
    plain = fs.measure(model, texts, perturbation, engine="plain", **options)
    cached = fs.measure(model, texts, perturbation, shortcuts=["padding", "token-tree"], **options)
    assert plain.flips > 0
    assert cached.per_example == plain.per_example
    assert cached.margin_change == pytest.approx(plain.margin_change, rel=1e-3)


def test_a_language_models_scores_are_its_own_next_token_and_answer_likelihoods(
    saved_models, texts
):
    model = fs.load_model(saved_models / "gpt2", device="cpu")
    answers = ["yes", "not very good", "not bad"]
    chooser, _ = model.deciding(fs.Choices(answers))
    for text, scores, choices in zip(texts[:5], model(texts[:5]), chooser(texts[:5]), strict=True):
        prompt = model.tokenizer(text)["input_ids"]
        assert torch.allclose(scores, model.module(torch.tensor([prompt])).logits[0, -1], atol=1e-4)
        for answer, found in zip(answers, choices, strict=True):
            ids = model.tokenizer(f"{text} {answer}")["input_ids"]
            chances = model.module(torch.tensor([ids])).logits[0].log_softmax(dim=1)
            expected = sum(chances[i - 1, ids[i]] for i in range(len(prompt), len(ids)))
            assert found.item() == pytest.approx(expected.item(), abs=1e-4)


def test_a_model_whose_cache_is_wrong_falls_back(saved_models, texts, monkeypatch):
    monkeypatch.setattr("flipscope.sensitivity.engine._probe._FEWEST_WEIGHTS", 1)
    model = fs.load_model(saved_models / "gpt2", device="cpu")
    assert "token-tree" in fs.measure(model, texts, fs.Resample(), draws=2).engine.shortcuts
    # Now it ignores the positions that it is given.
    model.module.transformer.wpe.register_forward_pre_hook(lambda _, at: (at[0] - at[0][:, :1],))
    m = fs.measure(model, texts, fs.Resample(), draws=2)
    assert "token-tree" not in m.engine.shortcuts
    assert (
        m.per_example
        == fs.measure(model, texts, fs.Resample(), draws=2, engine="plain").per_example
    )


def test_models_with_different_tokens_are_compared_on_examples_alone(saved_models, bert, texts):
    gpt2 = fs.load_model(saved_models / "gpt2", device="cpu")
    result = fs.compare([bert, gpt2, bert], texts, fs.Resample(), draws=2)
    assert [d.same_draws for d in result.differences] == [False, True, False]


def test_a_wrapper_gets_its_noise_on_the_inner_models_embedding_block(bert, texts):
    class Wrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner, self.drop = bert.module, torch.nn.Dropout()

        def forward(self, batch):
            return self.drop(self.inner(batch["input_ids"], batch["attention_mask"]).logits)

    wrapped = fs.load_model(Wrapper(), processor=bert.tokenizer)
    assert wrapped.max_length == 24
    assert (
        fs.measure(wrapped, texts, fs.Gaussian(2)).per_example
        == fs.measure(bert, texts, fs.Gaussian(2)).per_example
    )


def test_a_model_that_is_not_given_the_mask_is_never_padded(bert, texts):
    class Pooled(torch.nn.Embedding):
        def forward(self, ids):
            assert (ids != 0).all()
            return super().forward(ids)

    torch.manual_seed(0)
    network = torch.nn.Sequential(
        Pooled(30, 4), torch.nn.AdaptiveMaxPool2d((1, 4)), torch.nn.Flatten()
    )
    m = fs.measure(fs.load_model(network, processor=bert.tokenizer), texts, fs.Resample(), draws=3)
    assert m.engine.shortcuts == ["batching"]


def test_a_hub_data_sets_label_names_outrank_their_numbers(bert, texts):
    import datasets

    labels = (1 - bert(texts).argmax(dim=1)).tolist()
    data = datasets.Dataset.from_dict({"text": texts, "label": labels})
    data = data.cast_column("label", datasets.ClassLabel(names=["positive", "negative"]))
    assert fs.measure(bert, data, fs.Mask()).accuracy == 1


def test_pairs_that_look_like_labelled_texts_get_a_warning(bert, texts):
    with pytest.warns(fs.FlipscopeWarning, match="look like labels"):
        fs.measure(bert, list(zip(texts, ["good", "bad"] * 10, strict=True)), fs.Mask())


def edit_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))


def test_heads_that_are_missing_or_ambiguous_are_refused(saved_models, bert, texts, tmp_path):
    with pytest.raises(fs.InputError, match="no trained classification"):
        fs.load_model(saved_models / "headless")
    folder = shutil.copytree(saved_models / "headless", tmp_path / "claims")
    edit_config(folder, architectures=["BertForSequenceClassification"])
    with pytest.raises(fs.InputError, match=r"no trained weights for classifier\.bias"):
        fs.load_model(folder)
    folder = shutil.copytree(saved_models / "bert", tmp_path / "regression")
    edit_config(folder, problem_type="regression")
    with pytest.raises(fs.InputError, match="Tolerance"):
        fs.measure(fs.load_model(folder), texts, fs.Mask())
    with pytest.raises(fs.InputError, match="no mask token"):
        fs.measure(fs.load_model(saved_models / "gpt2"), texts, fs.Mask())
    with pytest.raises(fs.InputError, match="is a text model"):
        fs.measure(bert, torch.zeros(2, 3, 8, 8), fs.Mask())


def test_a_folder_without_a_tokenizer_is_refused(saved_models, tmp_path):
    folder = shutil.copytree(
        saved_models / "bert", tmp_path / "m", ignore=shutil.ignore_patterns("tok*", "vocab*")
    )
    with pytest.raises(fs.InputError, match="tokenizer"):
        fs.load_model(folder)


@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
def test_a_folders_own_code_and_pickles_do_not_run_unless_allowed(saved_models, tmp_path):
    marker = tmp_path / "ran"
    folder = shutil.copytree(saved_models / "bert", tmp_path / "code")
    (folder / "custom.py").write_text(f"open({str(marker)!r}, 'w').close()")
    edit_config(folder, model_type="custom", auto_map={"AutoConfig": "custom.Config"})
    with pytest.raises(fs.InputError, match="--trust-remote-code"):
        fs.load_model(folder)

    class Touch:
        def __reduce__(self):
            return marker.touch, ()

    folder = shutil.copytree(
        saved_models / "bert", tmp_path / "pickle", ignore=shutil.ignore_patterns("*.safetensors")
    )
    (folder / "pytorch_model.bin").write_bytes(pickle.dumps(Touch()))
    with pytest.raises(fs.InputError, match="--allow-pickle"):
        fs.load_model(folder)
    assert not marker.exists()
