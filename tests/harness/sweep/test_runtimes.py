import json
import shutil

import pytest
import torch

import harness
from harness import Device, InputError
from harness.clock import fastest
from harness.runtime import native_library
from reports.folder import read_results

CPU = Device(torch.device("cpu"))
SMALL = {"methods": ["baseline"], "max_eval": 16}


@pytest.fixture
def times(monkeypatch, tmp_path):
    """Seconds to stand for a timing's, with nothing stored yet. `calls` has the runtimes of each timing."""
    seconds, calls = {"native": 1.0, "packed": 2.0, "onnx": 1.5}, []
    monkeypatch.setattr(fastest, "cache_folder", lambda: tmp_path)
    monkeypatch.setattr(fastest, "_stored_seconds", fastest._stored_seconds.__wrapped__)
    monkeypatch.setattr(
        fastest, "_seconds", lambda names, *_: calls.append(names) or {name: seconds[name] for name in names}
    )
    return seconds, calls


@pytest.fixture
def lose_the_compiler(monkeypatch):
    def lose():
        monkeypatch.setenv("CXX", "no-such-compiler")
        native_library.library.cache_clear()
        native_library.obstacle_to_library.cache_clear()

    yield lose
    native_library.obstacle_to_library.cache_clear()


def runtime_of(config):
    return harness.plan(config).config.runtime


@pytest.mark.parametrize(("onnx", "expected"), [(1.5, "native"), (0.95, "native"), (0.8, "onnx")])
def test_the_default_is_the_clearly_fastest_by_a_timing_that_is_made_once(configure, times, onnx, expected):
    seconds, calls = times
    seconds["onnx"] = onnx
    assert [runtime_of(configure(**SMALL)) for _ in range(2)] == [expected] * 2
    assert calls == [("native", "packed", "onnx")]


def test_a_real_timing_has_a_time_for_each_runtime():
    seconds = fastest._seconds(("native", "packed", "onnx"), CPU, 32, 2, 64)
    assert list(seconds) == ["native", "packed", "onnx"]
    assert all(value > 0 for value in seconds.values())


def test_only_runtimes_that_run_every_model_are_candidates(configure, models, times, tmp_path):
    assert fastest.able(Device(CPU.where, "bf16")) == ["native", "packed"]
    assert fastest.able(CPU, weight_bytes=3 * 10**9) == ["native", "packed"]
    assert fastest.able(Device(torch.device("cuda"))) == ["packed"]
    small = shutil.copytree(models.four, tmp_path / "small")
    file = small / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"hidden_act": "mish"}))
    assert runtime_of(configure(methods=["pabee"], options={"pabee": {"model": str(small)}})) == "packed"


def test_a_folder_keeps_the_runtime_of_its_run_and_the_table_names_it(configure, times, tmp_path):
    settings = SMALL | {"out": tmp_path / "run", "timing": True}
    harness.run(configure(runtime="packed", **settings))
    assert harness.run(configure(**settings)).tasks["demo"].conditions.runtime == "packed"
    assert "Timed on the packed runtime" in (tmp_path / "run" / "table.md").read_text()


def test_without_a_compiler_a_run_and_its_export_go_on_with_another_runtime(
    configure, times, lose_the_compiler, tmp_path, caplog
):
    config = configure(**SMALL)
    harness.run(config)
    assert harness.export(config.run_folder, tmp_path / "model", "baseline").runtime == "native"
    texts = ["a good one", "a bad one"]
    expected = [said.confidence for said in harness.load_model(tmp_path / "model").predict(texts)]

    lose_the_compiler()
    model = harness.load_model(tmp_path / "model")
    assert model.runtime == "onnx"
    assert "measured on native in fp32. It runs on onnx" in caplog.text
    assert [said.confidence for said in model.predict(texts)] == pytest.approx(expected, abs=1e-5)
    assert harness.export(config.run_folder, tmp_path / "again", "baseline").runtime == "packed"
    assert read_results(config.run_folder).tasks["demo"].conditions.runtime == "native"
    assert runtime_of(configure(**SMALL)) == "onnx"
    with pytest.raises(InputError, match=r"can't be built here \(.*no-such-compiler.*Install g\+\+"):
        configure(runtime="native")
