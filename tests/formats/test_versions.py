"""Each kind of record has its own version, and reads every one up to that."""

import json
from pathlib import Path

import pytest

import harness
from harness.store import Store, StoreFormat
from harness.sweep.ledger import Leader, Note, SweepRecord
from reports.analysis_records import Analysis
from reports.exported import Manifest
from reports.files import read_record, record_from
from reports.recommendation import Recommendation
from reports.records import Local, Results
from reports.submissions import Submission
from reports.timings import Timings

SAMPLES = Path(__file__).parent
FILES = {
    Results: "*/*/results.json",
    Timings: "*/*/timings.json",
    Local: "*/*/local.json",
    Recommendation: "*/*/recommendation.json",
    Analysis: "*/*/analysis/analysis.json",
    Submission: "*/*/submissions/*.json",
    Manifest: "*/exports/*/accelbench.json",
    StoreFormat: "*/store/store.json",
    SweepRecord: "*/store/sweeps/*/sweep.json",
    Leader: "*/store/sweeps/*/leader.json",
    Note: "*/store/sweeps/*/jobs/*/note.json",
}


def stored_values(kind):
    return [json.loads(file.read_text()) for file in sorted(SAMPLES.glob(FILES[kind]))]


@pytest.mark.parametrize("kind", FILES)
def test_every_earlier_version_has_a_sample_that_is_read_as_todays(kind):
    versions = {values["format_version"] for values in stored_values(kind)}
    assert versions >= {1, *range(1, kind.latest_version())}
    read = {read_record(kind, file).format_version for file in SAMPLES.glob(FILES[kind])}
    assert read == {kind.latest_version()}


@pytest.mark.parametrize("kind", FILES)
def test_the_next_version_is_refused(kind):
    values = stored_values(kind)[0] | {"format_version": kind.latest_version() + 1}
    with pytest.raises(harness.InputError, match=f"reads up to {kind.latest_version()}. A newer one wrote it"):
        record_from(kind, values, Path("record.json"))


@pytest.mark.parametrize("version", [0, True, "1", 1.0, None])
def test_what_is_no_version_is_refused(version):
    with pytest.raises(harness.InputError, match="Give a folder that accelbench wrote"):
        record_from(StoreFormat, {"format_version": version}, Path("store.json"))


def test_a_record_within_another_goes_by_its_own_version():
    values = stored_values(Analysis)[0]
    assert record_from(Analysis, values, Path("analysis.json")).results.format_version == Results.latest_version()
    values["results"]["format_version"] = 99
    with pytest.raises(harness.InputError, match="format version 99"):
        record_from(Analysis, values, Path("analysis.json"))


def test_an_older_store_keeps_its_version_until_it_is_written_to(tmp_path):
    file = tmp_path / "store.json"
    file.write_text('{"format_version": 1}')
    store = Store.open(tmp_path)
    assert json.loads(file.read_text()) == {"format_version": 1}
    store.create()
    assert json.loads(file.read_text()) == {"format_version": StoreFormat.latest_version()}
