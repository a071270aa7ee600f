"""docs/findings says what the committed records say, and those are of today's studies."""

import dataclasses
import runpy
from pathlib import Path

import pytest

from flipscope.studies import QUESTIONS, find
from flipscope.studies.runner._graph import TrialGraph, _source_name

BUILD = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "build_findings.py"))
FOLDER, RECORDS, Published = BUILD["FOLDER"], BUILD["records"](), BUILD["Published"]
SHORT_OF_UNITS = {
    "photographs": ("pretrained", "swaps", "scale", "grid"),  # There were only 1,000.
    "progress": ("grokking", "grokking-better"),  # One run jumped too soon to count.
    "remedies": ("longer-strings",),  # Few seeds learnt in both arms.
}


def test_the_pages_are_up_to_date_and_their_prose_was_written_for_these_verdicts():
    written = {path.name: path.read_text(encoding="utf-8") for path in FOLDER.glob("*.md")}
    assert written == BUILD["pages"](RECORDS), "Run: python docs/build_findings.py"
    assert all(f"({name}.md)" in written["README.md"] for name in RECORDS)
    assert sum(len(page.split()) for page in written.values()) < 12_000


def test_the_current_studies_are_published_and_no_others():
    assert RECORDS.keys() == QUESTIONS.keys()
    figures = {path.stem for path in FOLDER.glob("figures/*")}
    assert figures - {BUILD["LEAD_FIGURE"]} == RECORDS.keys()


def moved_on(record, trials):
    """The keys that only the record has, or only `trials`. Its fingerprints stand for the data."""

    class Graph(TrialGraph):
        def _load(self, source):
            return record.data.get(_source_name(source), "data that the record never read")

    return Graph(trials, None).trials.keys() ^ {trial.key for trial in record.trials}


def shared(settings, other):
    """Those of `settings` that `other` has too, at every depth."""
    if isinstance(settings, list) and len(settings) == len(other):
        return list(map(shared, settings, other))
    if not (isinstance(settings, dict) and isinstance(other, dict)):
        return settings
    return {name: shared(value, other[name]) for name, value in settings.items() if name in other}


@pytest.mark.parametrize("name", RECORDS)
def test_a_record_is_of_todays_full_preset(name):
    record, study = RECORDS[name], find(name)
    cure = f"Run `flipscope study {name} --preset full`, and publish it with docs/build_findings.py"
    today = study.presets["full"].model_dump(mode="json")
    if "arch" not in record.config and today.get("arch", True) is None:
        del today["arch"]  # The record is older than this setting, and ran as if it were unset.
    if name == "photographs":  # Its run took exact shortcuts that have since been deleted.
        today["transformer"]["shortcuts"].insert(0, "first-token")
        for cnn in today["cnns"]:
            cnn["shortcuts"] = ["channels-last"]
    assert shared(record.config, today) == today, cure
    if record.started:  # Records from before format 3 have keys that no trial has now.
        assert not moved_on(record, study.trials(study.presets["full"])), cure
    assert record.summary.findings and not record.failed


@pytest.mark.parametrize("name", RECORDS)
def test_a_records_run_had_the_units_that_its_plan_needed(name):
    published = Published(RECORDS[name])
    for key, claim in published.claims.items():
        if claim.spread is not None and key not in SHORT_OF_UNITS.get(name, ()):
            assert published.estimates[key].units >= claim.needed(), key


@pytest.mark.parametrize("name", BUILD["EARLIER"]["COMMITTED"])
def test_todays_analysis_of_a_records_raw_numbers_gives_the_findings_that_it_stored(name):
    record = RECORDS[name]
    again = BUILD["EARLIER"]["recomputed"](record)
    for key, stored in BUILD["EARLIER"]["stored"](record).items():
        if key in again and again[key].known:
            expected = pytest.approx((stored.value, *stored.interval), abs=0.01)
            assert (again[key].value, *again[key].interval) == expected, key
    planned = {f.key for f in Published(record).findings.values() if not f.after_the_run}
    assert planned >= BUILD["EARLIER"]["stored"](record).keys()


def test_a_new_version_or_setting_of_a_trial_is_noticed_without_its_data(walks):
    record, study = walks.run(), find(str(walks.file))
    *others, last = study.trials(study.presets["quick"])
    assert record.data and not moved_on(record, [*others, last])
    for change in ({"version": 2}, {"settings": {**last.settings, "factor": 7.0}}):
        assert len(moved_on(record, [*others, dataclasses.replace(last, **change)])) == 2
    with pytest.raises(SystemExit, match="full"):
        BUILD["take_in"](walks.folder / "out")


def test_a_new_record_gets_its_page_from_its_own_values(run_study):
    record = run_study("constructions", bits=[3, 9], radius_bits=[2, 12], strings=4)
    page = Published(record).page('{{ claims({"radius": "holds"}) }} {{ n("answers checked") }}')
    assert record.summary.findings[0].measured in page
    assert f"started at {record.started:%Y-%m-%d %H:%M}" in page


def test_a_record_whose_verdict_moves_stops_the_build():
    record = RECORDS["interventions"]
    first, *others = record.summary.findings
    larger = first.model_copy(update={"value": 1.1})
    summary = record.summary.model_copy(update={"findings": [larger, *others]})
    with pytest.raises(SystemExit, match='written for "small", but its record says "holds"'):
        BUILD["pages"](RECORDS | {"interventions": record.model_copy(update={"summary": summary})})


@pytest.mark.parametrize(
    ("prose", "cause"),
    [
        ('{{ claims({"radius": "mixed"}) }}', 'says "holds"'),
        ("{{ claims({}) }}", 'written for "nothing"'),
        ('{{ claims({"radius": "holds", "gone": "holds"}) }}', 'says "nothing"'),
        ("It holds.", "must state its verdicts"),
        ('{{ n("other") }}', 'quotes "other"'),
    ],
)
def test_words_that_the_record_doesnt_bear_out_stop_the_build(prose, cause):
    with pytest.raises(SystemExit, match=cause):
        Published(RECORDS["constructions"]).page(prose)


def test_a_verdict_is_marked_unless_its_plan_gave_it():
    published = Published(RECORDS["interventions"])
    assert published.verdict("cost", "holds") == "**Holds**"
    assert published.verdict("regulariser", "small") == "**Small**†"  # Its run said "holds".
    assert published.verdict("control-flatness", "doesn't hold") == "**Doesn't hold**†"


def test_text_stays_text():
    assert BUILD["escaped"]("a|b *c*\n<b>[d](e)") == r"a\|b \*c\* \<b>[d]\(e)"
