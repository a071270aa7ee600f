"""Edits of the raw text, against plain loops over strings."""

import collections
import itertools
import zlib

import numpy as np
import pytest
import regex
import torch
from hypothesis import given
from hypothesis import strategies as st

import flipscope as fs
from flipscope.sensitivity.spec._words import word_spans

pytestmark = pytest.mark.filterwarnings("ignore::flipscope.FlipscopeWarning")

REVIEWS = ["a good film", "not good at all", "good, good fun", "dull", "so very dull and long"]


def words(text):
    return [text[start:end] for start, end in word_spans(text)]


def hashed(texts):
    return ["ab"[zlib.crc32(text.encode()) % 2] for text in texts]


class Listener:
    def __init__(self, answer=hashed):
        self.heard, self.answer = [], answer

    def __call__(self, texts):
        self.heard += texts
        return self.answer(texts)


def without_each_word(text):
    parts = text.split(" ")
    return [" ".join(parts[:at] + parts[at + 1 :]) for at in range(len(parts))]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Don't pay $3.50, l'amour!", ["Don't", "pay", "3.50", "l'amour"]),
        ("'an apple' -- well-made", ["an", "apple", "well", "made"]),
        ("我爱你。", ["我", "爱", "你"]),
        ("مرحبا بالعالم!", ["مرحبا", "بالعالم"]),
        ("नमस्ते दुनिया", ["नमस्ते", "दुनिया"]),
        ("cafe\u0301 👍 ...", ["cafe\u0301"]),
        ("", []),
    ],
)
def test_words_follow_unicode(text, expected):
    assert words(text) == expected


@given(
    st.text(st.characters(categories=["L", "Nd"]), min_size=1, max_size=8),
    st.integers(0, 2**64 - 1),
)
def test_a_typo_always_changes_the_word_and_never_empties_it(word, key):
    typed = fs.Typo()(f"x {word} y", (2, 2 + len(word)), key=key)
    assert typed not in ("", word)
    assert abs(len(regex.findall(r"\X", typed)) - len(regex.findall(r"\X", word))) <= 2


def test_the_typos_of_a_word_are_its_four_kinds_of_slip():
    found = {fs.Typo()("As", (0, 2), key=key) for key in range(400)}
    neighbours = {f"{k}s" for k in "QWSZ"} | {f"A{k}" for k in "awedzx"}
    assert found == neighbours | {"sA", "A", "s", "AAs", "Ass"}


@pytest.mark.parametrize(
    ("edit", "text", "edited"),
    [
        (fs.Delete(), "Not good.", {"good.", "Not."}),
        (fs.Recase(), "so GOOD 42 好", {"SO GOOD 42 好", "so good 42 好"}),
        (fs.Substitute({"good": "fine"}), "Good, not GOOD", {"Fine, not GOOD", "Good, not FINE"}),
    ],
)
def test_the_texts_that_a_deterministic_edit_makes(edit, text, edited):
    model = Listener()
    m = fs.measure(model, [text], edit, draws=5)
    assert set(model.heard) - {text} == edited
    assert m.samples == 2


@pytest.mark.parametrize("engine", ["plain", "auto"])
def test_deleting_equals_a_loop_over_strings(texts, engine):
    truth = [np.mean([a != hashed([t])[0] for a in hashed(without_each_word(t))]) for t in texts]
    m = fs.measure(hashed, texts, fs.Delete(), engine=engine)
    assert m.per_example == pytest.approx(truth)
    assert m.interval == (m.sensitivity, m.sensitivity)


@pytest.mark.parametrize(
    "options", [{"engine": "plain"}, {}, {"shortcuts": ["padding", "bfloat16"]}]
)
def test_deleting_on_a_tokenized_model_equals_a_loop(saved_models, texts, options):
    model = fs.load_model(saved_models / "bert", device="cpu")

    @torch.no_grad()
    def answer(text):
        return model.module(**model.tokenizer(text, return_tensors="pt")).logits.argmax().item()

    truth = [np.mean([answer(e) != answer(t) for e in without_each_word(t)]) for t in texts]
    assert max(truth) > 0
    assert fs.measure(model, texts, fs.Delete(), **options).per_example == pytest.approx(truth)


def test_a_template_is_never_edited(saved_models, texts):
    model = fs.load_model(saved_models / "gpt2", template="review : {} . good", device="cpu")
    assert fs.measure(model, texts, fs.Delete()).samples == sum(len(t.split()) for t in texts)


def test_draws_depend_on_neither_the_batch_nor_the_model(saved_models, texts):
    one, other = Listener(), Listener(lambda texts: [len(t) % 3 for t in texts])
    fs.measure(one, texts, fs.Typo(), draws=3, batch_size=5)
    fs.measure(other, texts, fs.Typo(), draws=3, engine="plain")
    assert set(one.heard) == set(other.heard)
    models = [fs.load_model(saved_models / name, device="cpu") for name in ("bert", "gpt2")]
    result = fs.compare([*models, hashed], texts, fs.Typo(), draws=2)
    assert all(difference.same_draws for difference in result.differences)


@pytest.mark.parametrize("plan", [{"draws": 40}, {"error": 0.1}])
def test_an_edited_text_is_run_once(plan):
    model = Listener()
    m = fs.measure(model, REVIEWS, fs.Typo(), **plan)
    edited = collections.Counter(text for text in model.heard if text not in REVIEWS)
    assert set(edited.values()) == {1}
    assert m.passes == len(model.heard)
    assert len(edited) < m.samples


def test_error_covers_the_truth_under_substitution():
    others = [f"w{i}" for i in range(7)]
    data = [f"good x{i} bad" for i in range(60)]
    edited = [(t, t.replace(w, o)) for t, w, o in itertools.product(data, ["good", "bad"], others)]
    truth = np.mean([len(set(hashed(pair))) == 2 for pair in edited])
    m = fs.measure(hashed, data, fs.Substitute({"good": others, "bad": others}), error=0.1)
    assert m.interval[0] < truth < m.interval[1]


@pytest.mark.parametrize(
    ("example", "tokens", "edited"),
    [
        (("a b", "c"), None, [("b", "c"), ("a", "c"), ("a b", "")]),
        (("a b", "c d"), fs.Words(where="second"), [("a b", "d"), ("a b", "c")]),
        ("a b c", fs.Words(where=slice(-1, None)), ["a b"]),
        ({"question": "a", "options": ["x y"]}, None, [{"question": "", "options": ["x y"]}]),
        ({"q": "a", "p": "b", "label": 1}, fs.Words(field="p"), [{"q": "a", "p": ""}]),
        (
            [{"role": "system", "content": "s"}, {"role": "user", "content": "a"}],
            None,
            [[{"role": "system", "content": "s"}, {"role": "user", "content": ""}]],
        ),
    ],
)
def test_pairs_records_and_chats_change_in_one_place(example, tokens, edited):
    model = Listener(lambda examples: [str(each) for each in examples])
    m = fs.measure(model, [example], fs.Delete(), tokens=tokens)
    assert [each for each in model.heard if each != model.heard[0]] == edited
    assert m.sensitivity == 1


@pytest.mark.parametrize(
    "answer",
    [
        lambda good: ["no", "Yes."][good],
        lambda good: good,
        lambda good: 2**60 + good,
        lambda good: [0.3, 0.7] if good else [0.8, 0.2],
        lambda good: np.array([0.0, good - 0.5]),
        lambda good: good - 0.5,
        lambda good: [1, 2, 3][: 1 + good],
        lambda good: {"label": good},
        lambda good: "x" if good else None,
    ],
)
def test_any_kind_of_answer_gives_the_same_figure(answer):
    m = fs.measure(lambda texts: [answer("good" in t) for t in texts], REVIEWS, fs.Delete())
    assert m.per_example == pytest.approx([1 / 3, 1 / 4, 0, 0, 0])


def test_a_function_that_adds_to_a_chat_leaves_the_data_alone():
    def model(chats):
        for chat in chats:
            chat.append({"role": "assistant", "content": "ok"})
        return [len(chat) for chat in chats]

    chats = [[{"role": "user", "content": text}] for text in REVIEWS]
    assert fs.measure(model, chats, fs.Delete()).sensitivity == 0
    assert {len(chat) for chat in chats} == {1}


def test_a_pattern_decides_and_what_it_misses_is_reported():
    def model(texts):
        return [f"For {t!r}: A" if "good" in t else "B." if "dull" in t else "" for t in texts]

    m = fs.measure(
        model, REVIEWS, fs.Delete(), decision=fs.Same(r"\b([A-D])\b"), labels=list("AABBB")
    )
    assert m.per_example == pytest.approx([1 / 3, 1 / 4, 0, 1, 1 / 5])
    assert (m.answers.total, m.answers.unmatched, m.answers.empty) == (21, 4, 4)
    assert m.accuracy == 0.8
    assert any("didn't match" in warning for warning in m.warnings)


def test_a_users_own_edit_can_choose_its_words():
    class Shout(fs.Edit):
        deterministic = True

        def applies(self, word):
            return word == "good"

        def __call__(self, text, span, key):
            return "good!"

    m = fs.measure(lambda texts: ["!" in t for t in texts], REVIEWS, Shout())
    assert (m.sensitivity, m.samples, m.indices) == (1, 4, [0, 1, 2])
    assert m.definition.perturbation["kind"] == "Shout"


def test_numpy_functions_and_estimators_need_no_wrapper(randn):
    x = randn(60, 4).double().numpy()
    truth = fs.measure(lambda x: x[:, :3], x, fs.Gaussian(1.0), draws=3).per_example

    class Estimator:
        classes_ = np.array(["cat", "dog", "eel"])

        def predict(self, x):
            return self.classes_[np.asarray(x)[:, :3].argmax(axis=1)]

    for model in (
        lambda x: x.astype(float)[:, :3],
        lambda x: np.argmax(x.copy()[:, :3], axis=1),
        Estimator(),
        Estimator().predict,
    ):
        assert fs.measure(model, x, fs.Gaussian(1.0), draws=3).per_example == truth


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        (fs.Application(lambda texts: "yes", batch=True), REVIEWS, {}, "an answer for each"),
        (lambda texts: ["yes"], REVIEWS, {}, "one answer for each"),
        (lambda texts: [{"label": "a", "score": 0.7} for _ in texts], REVIEWS, {}, "label alone"),
        (lambda texts: [object() for _ in texts], REVIEWS, {}, "no two are equal"),
        (lambda texts: [str(next(COUNTER) % 3) for _ in texts], REVIEWS, {}, "stochastic=True"),
        (hashed, REVIEWS, {"decision": fs.Argmax()}, "needs scores"),
        (hashed, REVIEWS, {"tokens": fs.Positions()}, "its tokens are Words"),
        (hashed, REVIEWS, {"tokens": fs.Words(field="q")}, "records"),
        (hashed, [{"a": "x", "b": "y"}], {}, "which one to edit"),
        (hashed, torch.zeros(3, 2), {}, "An edit changes text"),
        (hashed, ["...", "!"], {}, "No token counts"),
    ],
)
def test_refusals_name_the_cause(model, data, options, message):
    with pytest.raises(fs.InputError, match=message):
        fs.measure(model, data, fs.Delete(), **options)


COUNTER = itertools.count()


@pytest.mark.parametrize(
    "content",
    [
        '{"good": ["fine", "so so"]}',
        "good,fine,so so\n",
        "good\tfine\r\ngood\tso so\r\n",
        "good: fine, so so",
        '\ufeff"good";"fine";"so so";;\n;;\n',
    ],
)
def test_the_command_line_reads_substitutes(cli, tmp_path, content):
    (tmp_path / "words").write_bytes(content.encode())
    (tmp_path / "texts.txt").write_text("\n".join(REVIEWS))
    (tmp_path / "m.py").write_text(
        "def build():\n    return lambda ts: ['fine' in t for t in ts]\n"
    )
    flags = [
        "--perturb",
        "substitute",
        "--substitutes",
        tmp_path / "words",
        "--draws",
        50,
        "--json",
    ]
    result = cli("measure", f"{tmp_path}/m.py:build", tmp_path / "texts.txt", *flags).json
    assert result["definition"]["perturbation"]["mapping"] == [["good", ["fine", "so so"]]]
    assert result["interval"][0] < 0.5 < result["interval"][1]


def _counts(text):
    return [text.count("a"), text.count("o")]


@pytest.mark.parametrize(
    ("function", "decision", "answer"),
    [
        (_counts, fs.Argmax(), np.argmax),
        (
            lambda text: [1, 0] if "good" in text else [len(text) % 5 / 5, 0.5],
            fs.Argmax(),
            np.argmax,
        ),
        (lambda text: len(text) % 3 if len(text) % 4 else None, None, lambda label: label),
    ],
)
def test_what_a_function_returns_may_differ_in_type_between_batches(
    texts, function, decision, answer
):
    def rate(words):
        shorter = (" ".join(words[:at] + words[at + 1 :]) for at in range(len(words)))
        return np.mean([answer(function(t)) != answer(function(" ".join(words))) for t in shorter])

    m = fs.measure(lambda some: [*map(function, some)], texts, fs.Delete(), decision=decision)
    assert m.sensitivity == pytest.approx(np.mean([rate(text.split()) for text in texts]))
