"""What release 06fca64 stored is still found. Never regenerate these fixtures."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import flipscope as fs
from flipscope import studies
from flipscope.core import fingerprint
from flipscope.studies import QUESTIONS, find
from flipscope.studies.builtin.shared.real_data import Data, Split
from flipscope.studies.runner._graph import TrialGraph, _source_name

HERE = Path(__file__).parent
KEYS = json.loads((HERE / "released_keys.json").read_text())
SETTINGS = json.loads((HERE / "released_settings.json").read_text())


@pytest.fixture
def graph(monkeypatch):
    """The trials of some settings. A source's name stands in for its data, which isn't here."""
    monkeypatch.setattr(TrialGraph, "_load", lambda self, source: _source_name(source))
    return lambda name, settings: TrialGraph(find(name).trials(settings), None)


@pytest.mark.parametrize("name", KEYS)
def test_the_settings_of_every_released_preset_give_its_released_keys(graph, name):
    config = type(find(name).presets["quick"])
    for preset, expected in KEYS[name].items():
        keys = graph(name, config.model_validate_json(json.dumps(SETTINGS[name][preset]))).trials
        assert hashlib.sha256(" ".join(sorted(keys)).encode()).hexdigest()[:16] == expected, preset


def test_no_built_in_key_depends_on_where_its_code_is(graph):
    graphs = [graph(name, find(name).presets["quick"]) for name in QUESTIONS]
    trials = [trial for each in graphs for trial in each.trials.values()]
    functions = {part.function for trial in trials for part in (trial, *trial.needs.values())}
    assert len({function.stored_as for function in functions}) == len(functions)


@pytest.mark.parametrize("name", QUESTIONS)
def test_the_trials_of_every_paper_preset_can_be_built(graph, name):
    assert graph(name, find(name).presets["paper"]).trials


def test_data_has_its_released_fingerprint():
    pictures = Split(np.arange(12, dtype=np.uint8).reshape(1, 2, 2, 3), np.array([1]))
    data = Data(pictures, Split(["a text", ("a", "pair")], np.array([0, 1])), classes=2)
    assert fingerprint(data)[:16] == "8dfcae0269447fd9"


def test_a_released_folder_of_a_built_in_study_resumes(tmp_path):
    """It holds one model trained and measured, and the other's last checkpoint."""
    shutil.unpack_archive(HERE / "folder_1_architectures.zip", tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.glob("trials/*/record.json")}
    [unfinished] = tmp_path.glob("trials/*/checkpoint")
    header, _, state = unfinished.read_bytes().partition(b"\n")
    marked = json.loads(header) | {"seconds": 1000.0}  # Only a resumed trial inherits this.
    unfinished.write_bytes(json.dumps(marked).encode() + b"\n" + state)

    result = studies.run("architectures", config=fs.load(tmp_path).changes, out=tmp_path, workers=0)
    assert result.failed == []
    assert [warning.partition(".")[0] for warning in result.warnings] == [
        "This study is superseded"
    ]
    assert len(before) == 4
    assert {path.parent.name for path in before} < {trial.key for trial in result.trials}
    assert before == {path: path.read_bytes() for path in before}
    assert [t.key for t in result.trials if t.seconds >= 1000] == [unfinished.parent.name]
