"""A method that fails when a run is repeated."""

import pytest

import harness
from harness.device import Device
from methods.baseline import Baseline
from methods.deebert import DeeBert
from reports.kept_rows import KEPT
from reports.page import settings_text


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture
def config(small, store):
    return small(methods=["deebert"], cache_dir=store)


def break_deebert(patch):
    patch.setattr(DeeBert, "evaluate", lambda *_: 1 / 0)


def test_its_earlier_rows_stay_and_the_command_and_the_gate_still_fail(config, bench, monkeypatch, tmp_path):
    first, folder = harness.run(config), config.run_folder
    (tmp_path / "first.json").write_text(first.model_dump_json())
    (tmp_path / "bench.toml").write_text(settings_text(config.public() | {"cache_dir": str(config.cache_dir)}))
    with monkeypatch.context() as patch:
        break_deebert(patch)
        assert [row.status for row in harness.run(config).rows] == ["ok", "failed"]
        done = bench("run", "--out", folder, "--timing", "--overwrite")
    assert done.exit_code == 3 and "ZeroDivisionError" in done.stdout
    baseline, kept = (written := harness.read_results(folder)).rows
    assert baseline.latency_ms and written.curves == first.curves != []
    assert kept == first.rows[1].model_copy(update={"note": f"{KEPT} ZeroDivisionError: division by zero"})
    assert harness.export(folder, "model", "deebert").rule
    assert bench("check", "first.json", folder).exit_code == 1
    assert bench("run", "--out", folder, "--timing").exit_code == 0
    assert not harness.read_results(folder).rows[1].note


def test_rows_of_other_settings_are_not_kept(config, monkeypatch):
    harness.run(config)
    break_deebert(monkeypatch)
    harness.run(config.model_copy(update={"max_eval": 20}), overwrite=True)
    assert [row.status for row in harness.read_results(config.run_folder).rows] == ["ok", "failed"]


@pytest.mark.parametrize(
    ("method", "hardware"), [(DeeBert, "Another CPU"), (Baseline, Device.hardware)], ids=["moved", "baseline"]
)
def test_the_whole_run_stays_where_the_clocks_of_both_cannot_be_joined(config, monkeypatch, method, hardware):
    first = harness.run(config := config.model_copy(update={"timing": True}))
    monkeypatch.setattr(Device, "hardware", hardware)
    with monkeypatch.context() as patch, pytest.raises(harness.JobFailed, match="keeps its earlier results"):
        patch.setattr(method, "evaluate", lambda *_: 1 / 0)
        harness.run(config)
    assert harness.read_results(config.run_folder) == first
    assert not harness.run(config).failed


def test_an_analysis_stays(config, monkeypatch):
    first = harness.analyze(config, [2])
    break_deebert(monkeypatch)
    with pytest.raises(harness.JobFailed, match=r"keeps its earlier analysis.*ZeroDivisionError"):
        harness.analyze(config, [2])
    assert harness.read_analysis(harness.analysis_folder(config)) == first
