"""Functions as applications write them, and `Same(key=, judge=)`."""

import asyncio
import itertools
import json
import threading
from dataclasses import dataclass

import pytest

import flipscope as fs

pytestmark = pytest.mark.filterwarnings("ignore::flipscope.FlipscopeWarning")
TEXTS = [
    f"{a} film number {i} {b}" for i in range(10) for a, b in [("good", "here"), ("dull", "x")]
]


def label(text):
    return "yes" if "good" in text.split() else "no"


async def later(text):
    await asyncio.sleep(0)
    return label(text)


async def later_for_all(texts):
    return [await later(text) for text in texts]


def annotated(text: str):
    assert isinstance(text, str), "An annotation spares it the trial."
    return label(text)


def flips(m):
    return m.flip_table().select(["example", "position", "repeat", "replacement"]).to_pylist()


@pytest.fixture(scope="module")
def batched():
    return fs.measure(lambda texts: [label(t) for t in texts], TEXTS, fs.Typo(), draws=2)


@pytest.mark.parametrize(
    "function",
    [
        *(label, later, later_for_all, annotated),
        lambda text: later(text),
        lambda text: f"{text}".startswith("good "),
        lambda text: [0.1, 0.9] if "good" in text.split() else [0.8, 0.2],
        lambda text: {"label": label(text)},
        fs.Application(label, concurrency=3),
    ],
)
def test_every_way_to_write_it_gives_the_same_flips(function, batched):
    m = fs.measure(function, TEXTS, fs.Typo(), draws=2)
    assert flips(m) == flips(batched) and m.sensitivity == pytest.approx(0.1)
    assert (m.interval, m.population_interval) == (batched.interval, batched.population_interval)


def test_chats_and_records_come_one_at_a_time():
    chats = [[{"role": "user", "content": text}] for text in TEXTS]
    records = [{"text": text, "user": "a"} for text in TEXTS]
    one = fs.measure(lambda chat: label(chat[-1]["content"]), chats, fs.Delete())
    other = fs.measure(
        lambda r: label(r["text"]), records, fs.Delete(), tokens=fs.Words(field="text")
    )
    assert one.sensitivity == other.sensitivity == pytest.approx(0.1)


@pytest.mark.parametrize("most", [None, 3])
def test_concurrency_is_used_and_bounded_inside_a_running_loop(most):
    running, seen, loops = set(), [], set()

    async def application(text: str):
        running.add(task := asyncio.current_task())
        seen.append(len(running))
        loops.add(asyncio.get_running_loop())
        await asyncio.sleep(0.01)
        running.remove(task)
        return label(text)

    async def cell():
        return fs.measure(fs.Application(application, concurrency=most), TEXTS, fs.Delete())

    assert asyncio.run(cell()).sensitivity == pytest.approx(0.1)
    assert 1 < max(seen) <= (most or 8) and len(loops) == 1


def test_a_function_may_embed_one_text_at_a_time():
    def embed(text):
        return [text.count(word) + 0.1 for word in ("good", "dull")]

    nearest = {"decision": fs.Nearest(["dull", "good"])}
    m = fs.measure(fs.Application(embed, batch=False), TEXTS, fs.Delete(), **nearest)
    together = fs.measure(lambda texts: [*map(embed, texts)], TEXTS, fs.Delete(), **nearest)
    assert flips(m) == flips(together) and m.flips


def test_a_plain_function_stays_on_its_own_thread():
    threads = set()
    fs.measure(lambda t: threads.add(threading.current_thread()) or label(t), TEXTS, fs.Delete())
    assert threads == {threading.current_thread()}


def test_what_is_ambiguous_is_refused_with_its_cure():
    def scores(text):
        return [0.1, 0.9] if "good" in text else [0.8, 0.2]

    calls = itertools.count()

    def stumbles(texts):
        return [label(text) for text in texts] if next(calls) else 1 / 0

    for function in (scores, stumbles, lambda texts: sorted(set(texts))):
        with pytest.raises(fs.InputError, match="annotate its argument"):
            fs.measure(function, TEXTS, fs.Delete())
    m = fs.measure(fs.Application(scores, batch=False), TEXTS, fs.Delete())
    assert m.sensitivity == pytest.approx(0.1)


def picky(text):
    if "number" not in text.split():
        raise TimeoutError
    return int("good" in text)


async def picky_for_all(texts):
    return [picky(text) for text in texts]


@pytest.mark.parametrize("function", [picky, picky_for_all])
@pytest.mark.parametrize("stochastic", [False, True])
def test_a_failed_call_is_no_flip_and_widens_the_interval(function, stochastic):
    m = fs.measure(function, TEXTS, fs.Delete(), stochastic=stochastic)
    assert m.sensitivity == pytest.approx(0.1) and m.interval[1] >= 0.3 - 1e-9
    assert (m.answers.failed, m.answers.total) == ((40, 240) if stochastic else (20, 120))
    assert any("raised TimeoutError" in warning for warning in m.warnings)


def test_an_example_that_always_fails_is_undecided():
    m = fs.measure(picky, ["bad one", "bad two", *TEXTS[:2]], fs.Delete())
    assert m.interval == pytest.approx((0.05, 0.05 + 0.5 + 0.1))


def test_an_application_that_always_fails_gets_a_clear_error():
    def broken(text):
        raise ConnectionError("no route")

    def clean_only(text: str):
        return ["a", "b"][TEXTS.index(text) % 2]

    with pytest.raises(fs.ModelUnavailable, match=r"broken answered none.*no route"):
        fs.measure(broken, TEXTS, fs.Typo())
    with pytest.raises(fs.ModelUnavailable, match=r"every changed example.*ValueError"):
        fs.measure(clean_only, TEXTS, fs.Delete())
    with pytest.raises(fs.ModelUnavailable, match="return a label"):
        fs.measure(lambda text: picky(text) - 0.5, TEXTS, fs.Delete())


def test_an_outage_stops_the_run_which_then_resumes(tmp_path):
    calls, last = [], [800]

    async def application(text: str):
        calls.append(text)
        if len(calls) > last[0]:
            raise ConnectionError("down")
        return label(text)

    texts = [f"{text} {k}" for k in range(8) for text in TEXTS]
    with pytest.raises(fs.ModelUnavailable, match=r"keeps failing.*down") as stop:
        fs.measure(application, texts, fs.Delete(), out=tmp_path)
    assert stop.value.result.partial and not stop.value.result.answers.failed
    calls[:], last[0] = [], 10**6
    resumed, made = fs.measure(application, texts, fs.Delete(), out=tmp_path), len(calls)
    whole = fs.measure(application, texts, fs.Delete())
    assert flips(resumed) == flips(whole) and made < len(calls) - made - 200


def test_error_comparisons_and_workers(batched):
    m = fs.measure(later, TEXTS, fs.Typo(), error=0.3)
    assert m.interval[0] <= 0.1 <= m.interval[1]
    same = fs.Same(judge=lambda old, new: False)
    both = fs.compare([later, label], TEXTS, fs.Typo(), draws=2, decision=same, workers=1)
    assert [flips(m) for m in both.measurements[0]] == [flips(batched)] * 2


@dataclass
class Verdict:
    label: str
    call: int


@pytest.mark.parametrize(
    ("reply", "key"),
    [
        (lambda word, n: {"label": word, "seconds": n / 7}, "label"),
        (lambda word, n: f"```json\n{json.dumps({'label': word, 'id': n})}\n```", "label"),
        (Verdict, "label"),
        (lambda word, n: (word, n), lambda reply: reply[0]),
    ],
)
def test_a_key_picks_the_part_that_matters_though_the_rest_varies(reply, key, batched):
    calls = itertools.count()
    options = {"draws": 2, "decision": fs.Same(key=key), "labels": ["yes", "no"] * 10}
    m = fs.measure(lambda text: reply(label(text), next(calls)), TEXTS, fs.Typo(), **options)
    assert flips(m) == flips(batched) and m.accuracy == 1


def test_a_reply_without_the_key_is_a_flip_and_a_wrong_key_is_refused():
    def application(text: str):
        return '{"label": null}' if "film" in text else "Sorry"

    m = fs.measure(application, TEXTS, fs.Delete(), decision=fs.Same(key="label"))
    assert m.sensitivity == pytest.approx(0.2) and m.answers.unmatched == 20
    with pytest.raises(fs.InputError, match="KeyError"):
        fs.measure(application, TEXTS, fs.Delete(), decision=fs.Same(key="lable"))


@pytest.mark.parametrize("is_async", [False, True])
def test_a_judge_is_asked_once_about_each_pair_that_differs(is_async):
    asked = []

    def application(text: str):
        picky(text)
        return f"{label(text).title()}, {'surely' if 'film' in text else 'I think'}"

    def judge(old, new):
        asked.append((old, new))
        same = old.split(",")[0] == new.split(",")[0]
        return asyncio.sleep(0, same) if is_async else same

    m = fs.measure(application, TEXTS, fs.Delete(), decision=fs.Same(judge=judge))
    assert m.sensitivity == pytest.approx(0.1) and m.definition.decision["judge"] == "judge"
    assert sorted(asked) == [
        ("No, surely", "No, I think"),
        ("Yes, surely", "No, surely"),
        ("Yes, surely", "Yes, I think"),
    ]
    with pytest.raises(fs.InputError, match="must return True"):
        fs.measure(application, TEXTS, fs.Delete(), decision=fs.Same(judge=lambda a, b: "no"))


def test_a_model_that_says_one_thing_in_many_ways_fails_a_gate():
    texts, labels = [f"in {at} France" for at in range(40)], ["Paris", "Rome"] * 20
    decision = fs.Same(judge=same_city)
    with pytest.warns(fs.FlipscopeWarning):
        m = fs.measure(
            lambda texts: [f"{text}: Paris" for text in texts],
            texts,
            fs.Delete(),
            decision=decision,
            labels=labels,
        )
    with pytest.raises(fs.GateFailed, match="gives one answer for all 40"):
        fs.gate(m, above=0.5)


def wordy(text: str):
    city = "Paris" if "France" in text and "not" not in text else "Rome"
    return city if len(text.split()) == 1 else f"It is {city}"


def same_city(one, other):
    return one.split()[-1] == other.split()[-1]


def test_a_judge_says_which_answers_are_right():
    texts, labels = ["in France", "not in France", "Italy", "a b"], ["Paris", "Paris", "Rome", None]
    judged, bare = (
        fs.measure(model, texts, fs.Delete(), decision=decision, labels=labels)
        for model, decision in (
            (wordy, fs.Same(judge=same_city)),
            (lambda texts: [wordy(text).split()[-1] for text in texts], None),
        )
    )
    assert judged.correct == bare.correct == [True, False, True, None]
    assert judged.flip_table()["effect"].to_pylist() == ["harmful", "helpful"]
    assert judged.accuracy_after == pytest.approx(bare.accuracy_after)
    # Two wordings of one answer can't be told from two answers without the judge.
    assert fs.diff(judged, judged).differences[0].disagreement is None


@pytest.mark.parametrize(("labels", "why"), [(["", "x"], "IndexError"), ([[1], [2]], "parts")])
def test_labels_that_a_judge_cannot_read_cost_only_the_accuracy(labels, why):
    texts, decision = ["in France", "in Italy"], fs.Same(judge=same_city)
    with pytest.warns(fs.FlipscopeWarning, match=f"No accuracy.*{why}"):
        m = fs.measure(wordy, texts, fs.Delete(), decision=decision, labels=labels)
    assert (m.sensitivity, m.accuracy) == (0.25, None)


def test_the_command_line(cli, tmp_path):
    (data := tmp_path / "texts.txt").write_text("\n".join(TEXTS))
    (app := tmp_path / "app.py").write_text(
        "async def answer(text):\n"
        "    return {'label': 'yes' if 'good' in text.split() else 'no', 'size': len(text)}\n"
        "def lenient(old, new): return True\n"
        "def broken(text): raise OSError('no key')\n"
    )
    run = "measure", f"{app}:answer", data, "--perturb", "delete", "--json", "--key", "label"
    assert cli(*run).json["sensitivity"] == pytest.approx(0.1)
    assert cli(*run, "--concurrency", 2).json["definition"]["model"] == f"{app}:answer"
    assert cli(*run, "--judge", f"{app}:lenient").json["sensitivity"] == 0
    failed = cli("measure", f"{app}:broken", data)
    assert failed.status == 2 and "no key" in failed.err and "Traceback" not in failed.err
