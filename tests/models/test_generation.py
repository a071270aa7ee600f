"""Generated answers, against a plain loop over transformers' own `generate`."""

import json
import re

import numpy as np
import pytest
import torch
import transformers as tf

import flipscope as fs
from flipscope.core import InputError
from flipscope.sensitivity import IndexedData

pytestmark = pytest.mark.filterwarnings("ignore::flipscope.core.FlipscopeWarning")

TEXTS = [
    "the soup was cold and thin",
    "a fine day",
    "we left early and came back late to the hills",
    "warm",
]
CHAT = (
    "{% for m in messages %}<s>{{ m.role }}\n{{ m.content | trim }}</s>\n{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)
QUESTIONS = [
    {"question": "the soup was", "options": ["cold", "very thin", "warm"], "label": 1},
    {"passage": "it rained", "question": "a fine day", "options": ["yes", "no"], "label": 0},
    {"question": "we left early and", "options": ["came back late", "a", "b", "c"], "label": 3},
]
SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
LLAMA = SMALL | {"intermediate_size": 32, "num_key_value_heads": 2, "initializer_range": 0.09}
MODELS = {
    "llama": (tf.LlamaConfig, LLAMA),
    "sliding": (tf.MistralConfig, LLAMA | {"sliding_window": 20}),
    "gpt2": (tf.GPT2Config, SMALL | {"initializer_range": 0.2, "n_positions": 64}),
    "bloom": (tf.BloomConfig, SMALL | {"initializer_range": 0.3}),
    "t5": (tf.T5Config, {"d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}),
    "mamba": (
        tf.MambaConfig,
        {"hidden_size": 16, "num_hidden_layers": 1, "initializer_range": 1.0},
    ),
}


@pytest.fixture
def build(make_tokenizer):
    def build(kind="llama", chat=True, **settings):
        torch.manual_seed(0)
        tokenizer = make_tokenizer("byte-level", add_bos_token=kind != "t5")
        tokenizer.chat_template = CHAT if chat and kind != "t5" else None
        config, sizes = MODELS[kind]
        ids = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 3, "decoder_start_token_id": 3}
        auto = tf.AutoModelForSeq2SeqLM if kind == "t5" else tf.AutoModelForCausalLM
        model = auto.from_config(config(vocab_size=len(tokenizer), **ids, **sizes)).eval()
        for name, weight in model.named_parameters():
            if "EncDecAttention.o" in name:
                weight.data *= 10  # Or a random T5 would repeat its start token.
        # Several end tokens, so that answers differ in length.
        usual = {"do_sample": True, "temperature": 5.0, "eos_token_id": [2, *range(300, 320)]}
        for name, value in (usual | settings).items():
            setattr(model.generation_config, name, value)
        return model, tokenizer

    return build


def generated(model, tokenizer, prompt, tokens=8, system=None):
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        chat = [{"role": "system", "content": system}] * bool(system) + chat
        inputs = tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, return_tensors="pt"
        )
    else:
        inputs = tokenizer(prompt, return_tensors="pt")
    ids = model.generate(
        **inputs, do_sample=False, num_beams=1, max_new_tokens=tokens, tokenizer=tokenizer
    )[0]
    start = 1 if model.config.is_encoder_decoder else inputs["input_ids"].shape[1]
    return tokenizer.decode(ids[start:], skip_special_tokens=True)


def deletions(text):
    words = text.split(" ")
    return [" ".join(words[:at] + words[at + 1 :]) for at in range(len(words))]


def flips_in_a_loop(answer, texts):
    clean = [fs.Same().answer([answer(text)]) for text in texts]
    return [
        [float(fs.Same().answer([answer(edited)]) != own) for edited in deletions(text)]
        for text, own in zip(texts, clean, strict=True)
    ]


def assert_same_flips(result, flips):
    assert result.per_example == pytest.approx([np.mean(row) for row in flips])
    for shown in result.highlights:
        assert [rate for rate in shown.rates if rate is not None] == flips[shown.index]


@pytest.mark.parametrize(
    ("kind", "settings", "forced"),
    [
        ("llama", {}, True),
        ("sliding", {}, True),
        ("gpt2", {"chat": False}, True),
        ("bloom", {}, True),
        ("t5", {}, True),
        ("mamba", {}, True),
        ("llama", {"repetition_penalty": 3.0, "no_repeat_ngram_size": 2, "num_beams": 3}, False),
    ],
)
def test_deletions_flip_as_in_a_loop_over_generate(build, kind, settings, forced):
    model, tokenizer = build(kind, **settings)
    texts = TEXTS[:3] if kind == "t5" else TEXTS
    flips = flips_in_a_loop(lambda text: generated(model, tokenizer, text), texts)
    loaded = fs.load_model(model, processor=tokenizer, generate=8)
    assert list(loaded(texts)) == [generated(model, tokenizer, text) for text in texts]
    fast, plain = (fs.measure(loaded, texts, fs.Delete(), engine=e) for e in ("auto", "plain"))
    assert_same_flips(fast, flips)
    assert_same_flips(plain, flips)
    assert fast.flips
    assert ("token-tree" in fast.engine.shortcuts) == forced
    assert fast.answers == plain.answers
    assert fast.margin_change == pytest.approx(plain.margin_change, abs=1e-3)
    assert fast.definition.answer == "greedy text of at most 8 tokens"


@pytest.mark.parametrize("kind", ["llama", "sliding", "t5"])
def test_what_is_expected_changes_the_work_but_never_the_text(build, kind):
    model, tokenizer = build(kind, eos_token_id=[2, 300, 301, 302])
    loaded, _ = fs.load_model(model, processor=tokenizer, generate=22).deciding(None)
    texts = deletions(TEXTS[2])[:5] + TEXTS
    truth = loaded(texts)
    inputs = next(loaded.encoder(IndexedData(texts), np.arange(9))).inputs
    right = [reply.tokens for reply in truth]
    wrong = [(*own[: 2 * at], 7, *own[2 * at :]) for at, own in enumerate(right)]
    kept = loaded.trees(loaded)(model, None)
    for expected in (right, wrong, [()] * 9):
        with torch.no_grad():
            replies, more = loaded.trees(loaded)(model, None)(inputs, expected, {})
            shared, _ = kept(inputs, expected, {})
        assert more == 0 if expected is right else more > 0 or expected is not wrong
        for found in (replies, shared):
            assert [(r.tokens, r.cut_short) for r in found] == [
                (r.tokens, r.cut_short) for r in truth
            ]


@pytest.mark.parametrize("kind", ["gpt2", "t5"])
@pytest.mark.parametrize("perturbation", [fs.Resample(), fs.Gaussian(0.3)])
def test_changed_tokens_are_the_users_and_flip_alike_with_any_engine(build, kind, perturbation):
    model, tokenizer = build(kind)
    loaded = fs.load_model(model, processor=tokenizer, generate=6, template="Review: {}\nAnswer:")
    fast, plain = (fs.measure(loaded, TEXTS[:2], perturbation, engine=e) for e in ("auto", "plain"))
    assert "token-tree" in fast.engine.shortcuts
    assert fast.flips and (fast.per_position, fast.per_example) == (
        plain.per_position,
        plain.per_example,
    )
    own = tokenizer([" " + text for text in TEXTS[:2]], add_special_tokens=False)["input_ids"]
    assert fast.samples == sum(map(len, own))
    assert not fs.measure(loaded, TEXTS[:2], fs.Gaussian(1e-7)).flips


def test_chats_and_system_prompts_go_through_the_chat_template(build):
    model, tokenizer = build()

    def chat(text):
        earlier = [{"role": "user", "content": text}, {"role": "assistant", "content": "yes"}]
        return [{**earlier[0], "content": "a fine day"}, earlier[1], earlier[0]]

    loaded = fs.load_model(model, processor=tokenizer, generate=3, system="be good")
    flips = flips_in_a_loop(lambda t: generated(model, tokenizer, chat(t), 3, "be good"), TEXTS[:2])
    assert_same_flips(fs.measure(loaded, [chat(text) for text in TEXTS[:2]], fs.Delete()), flips)
    assert loaded([" warm "])[0] == generated(model, tokenizer, " warm ", 3, "be good")


def test_a_long_prompt_gives_way_to_the_template_and_the_answer(build):
    model, tokenizer = build("gpt2")
    loaded = fs.load_model(model, processor=tokenizer, generate=10)
    record = {"passage": "the soup was cold " * 40, "question": "a fine day"}
    result = fs.measure(loaded, [record, {**record, "passage": "warm"}], fs.Resample())
    assert result.truncated == 1 and "token-tree" in result.engine.shortcuts
    assert result.samples == 2 * len(tokenizer.tokenize("a fine day"))
    pieces = loaded.encoder.pieces(record)
    assert len([at for _, at in pieces if at is not None]) == 54
    assert re.fullmatch(
        r"(?s)<s>user\n.*a fine day</s>\n<s>assistant\n", "".join(t for t, _ in pieces)
    )


def test_stop_strings_end_an_answer(build):
    model, tokenizer = build(eos_token_id=2)
    model.generation_config.suppress_tokens = [*range(70), *range(95, len(tokenizer))]
    whole = generated(model, tokenizer, TEXTS[0], 12)
    model.generation_config.stop_strings = [re.findall("[a-z]", whole)[1]]
    replies = fs.load_model(model, processor=tokenizer, generate=12)(TEXTS)
    assert list(replies) == [generated(model, tokenizer, text, 12) for text in TEXTS]
    assert replies[0] != whole and not replies[0].cut_short


@pytest.mark.parametrize(
    ("opened", "text", "answer"),
    [
        ("", "<think>maybe no</think>\n\nyes", "yes"),
        ("", "<think>maybe no", ""),
        ("<think>\n", "maybe no</think>yes", "yes"),
        ("<think>\n", "maybe no", ""),
    ],
)
def test_reasoning_stays_out_of_the_answer(build, opened, text, answer):
    model, tokenizer = build()
    tokenizer.add_tokens(["<think>", "</think>"], special_tokens=True)
    tokenizer.chat_template += opened
    tokens = tokenizer(text, add_special_tokens=False)["input_ids"]
    greedy = fs.load_model(model, processor=tokenizer, generate=30).forward
    prompt = tokenizer(*greedy.encoder.prompt("a").texts)["input_ids"]
    assert greedy.reply(prompt, tokens, torch.zeros(len(tokens), 2)) == answer


def test_cut_and_unmatched_answers_are_counted_and_error_has_margins(build):
    model, tokenizer = build(eos_token_id=2)
    loaded = fs.load_model(model, processor=tokenizer, generate=2)
    result = fs.measure(loaded, TEXTS, fs.Delete(), decision=fs.Same("never"))
    assert result.answers.cut_short == result.answers.unmatched == result.answers.total == 24
    assert result.flips == 0
    exact, sampled = (fs.measure(loaded, TEXTS, fs.Delete(), error=e) for e in (None, 0.3))
    assert sampled.interval[0] - 1e-9 <= exact.sensitivity <= sampled.interval[1] + 1e-9
    assert sampled.margin > 0 and sampled.margin_change > 0


def likeliest(model, tokenizer, prompt, options):
    scores = []
    for option in options:
        if model.config.is_encoder_decoder:
            ids, labels = (tokenizer(t, return_tensors="pt")["input_ids"] for t in (prompt, option))
        else:
            ids = tokenizer(f"{prompt} {option}", return_tensors="pt")["input_ids"]
            labels = ids.clone()
            labels[:, : len(tokenizer(prompt)["input_ids"])] = -100
        scores.append(-model(ids, labels=labels).loss.item() * int((labels >= 0).sum()))
    return scores


@pytest.mark.parametrize("kind", ["llama", "t5"])
def test_choices_scores_each_examples_own_options(build, kind):
    model, tokenizer = build(kind, chat=False)
    loaded = fs.load_model(model, processor=tokenizer, generate=1 if kind == "t5" else None)

    def scores(record, question):
        passage = record["passage"] + "\n\n" if "passage" in record else ""
        prompt = f"{passage}Question: {question}\nAnswer:"
        return likeliest(model, tokenizer, prompt, record["options"])

    clean = [scores(record, record["question"]) for record in QUESTIONS]
    with torch.no_grad():
        table = loaded.deciding(fs.Choices())[0](QUESTIONS)
    for row, own in zip(table.tolist(), clean, strict=True):
        assert row[: len(own)] == pytest.approx(own, abs=1e-3) and np.argmax(row) < len(own)
    flips = [
        [float(np.argmax(scores(r, q)) != np.argmax(own)) for q in deletions(r["question"])]
        for r, own in zip(QUESTIONS, clean, strict=True)
    ]
    result = fs.measure(loaded, QUESTIONS, fs.Delete(), decision=fs.Choices())
    assert_same_flips(result, flips)
    picks = [int(np.argmax(own)) for own in clean]
    texts = [record["options"][pick] for record, pick in zip(QUESTIONS, picks, strict=True)]
    for labels in (picks, ["ABCD"[pick] for pick in picks], texts):
        found = fs.measure(loaded, QUESTIONS, fs.Gaussian(1), decision=fs.Choices(), labels=labels)
        assert found.accuracy == 1
    from_one = fs.measure(loaded, QUESTIONS, fs.Delete(), decision=fs.Choices(), labels=[1, 2, 1])
    assert from_one.accuracy is None


def test_generated_letters_are_checked_against_the_labels(build):
    letters = [tf.GPT2Tokenizer.convert_tokens_to_ids(build()[1], letter) for letter in "AB"]
    model, tokenizer = build(sequence_bias=[[[letter], 100.0] for letter in letters])
    loaded = fs.load_model(model, processor=tokenizer, generate=1)
    prompts = [loaded.encoder.prompt(record).texts[0] for record in QUESTIONS]
    assert "it rained\n\na fine day\nA. yes\nB. no\nAnswer with the letter" in prompts[1]
    said = [generated(model, tokenizer, p[len("<s>user\n") :].split("</s>")[0], 1) for p in prompts]
    result = fs.measure(loaded, QUESTIONS, fs.Typo(), decision=fs.Same("[A-D]"), labels=[0, 1, 0])
    assert result.accuracy == pytest.approx(np.mean(np.array(said) == [*"ABA"]))
    assert result.samples == sum(len(record["question"].split()) for record in QUESTIONS)


def test_the_next_token_is_named_and_refused_for_a_chat_model(build, cli, tmp_path):
    for part in build():
        part.save_pretrained(tmp_path / "chat")
    data = tmp_path / "questions.jsonl"
    data.write_text("\n".join(map(json.dumps, QUESTIONS)))
    command = ["measure", tmp_path / "chat", data, "--perturb", "delete"]
    assert "--generate 16" in cli(*command).err
    assert "next token" in cli(*command, "--no-chat", "--out", tmp_path / "out").out
    assert "next token" in (tmp_path / "out" / "report.html").read_text()
    chosen = cli(*command, "--options", "--json").json
    assert chosen["accuracy"] is not None and "instruction" not in str(chosen["warnings"])
    template = "{passage}\\n{question}\\n{options}"
    flags = ["--generate", 2, "--system", "be good", "--template", template, "--field", "passage"]
    result = cli(*command, *flags, "--json").json
    assert (result["samples"], result["definition"]["tokens"]["field"]) == (2, "passage")
    assert "'be good'" in result["definition"]["preprocessing"]


@pytest.mark.parametrize(
    ("kind", "options", "data", "message"),
    [
        ("t5", {"generate": None}, TEXTS, "generate=16"),
        ("t5", {"system": "be good"}, TEXTS, "no chat template"),
        ("t5", {}, [[{"role": "user", "content": "a"}]], "no chat template"),
        ("gpt2", {"generate": 64}, TEXTS, "leaves no room"),
        ("gpt2", {"generate": 0}, TEXTS, "generate"),
        ("gpt2", {"template": "{question} {hint}"}, QUESTIONS, "needs {hint}"),
        ("gpt2", {"template": "Q: {}"}, QUESTIONS, "must name"),
        ("gpt2", {"template": "{passage}"}, QUESTIONS[1:2], "prompt holds only passage"),
        ("gpt2", {}, [{"question": "a", "options": ["b"]}], "2 to 26 options"),
        ("gpt2", {}, [[{"role": "user", "content": "a"}, {"role": "assistant"}]], "ends with"),
    ],
)
def test_refusals_name_the_cure(build, kind, options, data, message):
    model, tokenizer = build(kind)
    with pytest.raises(InputError, match=re.escape(message)):
        loaded = fs.load_model(model, processor=tokenizer, **{"generate": 2} | options)
        fs.measure(loaded, data, fs.Delete())


def test_a_monitor_budgets_for_each_examples_own_options(build):
    model, tokenizer = build()
    loaded = fs.load_model(model, processor=tokenizer, generate=2)
    monitor = fs.Monitor(loaded, 20 * QUESTIONS, fs.Delete(), decision=fs.Choices(), max_passes=200)
    assert 100 < monitor.read().passes <= 200
    with pytest.raises(InputError, match="needs scores"):
        fs.penalty(loaded, TEXTS, fs.Typo())
