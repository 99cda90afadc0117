"""What the clock says of a GPU: no capture in a time, one path in a figure and its name, energy, and the check."""

import os
import runpy
import subprocess
import sys
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import harness
from harness import Device
from harness.clock import energy, measure
from harness.clock.interleave import Arm
from harness.errors import NotCapturable
from harness.runtime import probes
from harness.runtime.capture import Recorder
from harness.runtime.graphs import GraphedStage

ROOT = Path(__file__).parents[2]
QUICK = {"methods": ["deebert"], "device": "cuda", "batch_sizes": [], "memory": False, "control": False}


@pytest.mark.gpu
def test_a_gpus_time_includes_the_work_that_it_has_only_queued(real_gpu):
    device, finished = Device.choose("cuda"), torch.cuda.Event()
    _, seconds = device.timed(lambda cycles: (torch.cuda._sleep(cycles), finished.record()), 10**8)
    assert finished.query()
    assert seconds > 0.01  # 10^8 cycles, at under 10 GHz


@pytest.mark.gpu
def test_a_gpus_peak_memory_is_measured(cpu_run):
    [baseline] = harness.time_run(cpu_run, **QUICK | {"methods": ["baseline"], "memory": True}).models
    assert baseline.peak_memory_bytes > 2 * baseline.parameters


@pytest.mark.gpu
def test_no_time_holds_a_capture_even_where_a_server_meets_a_new_size(cpu_run, monkeypatch):
    timed, serve, in_the_server = Device.timed, measure.Measurement._serve, []

    def a_day_for_a_capture(device, work, batch):
        before = Recorder.captures
        answers, _ = timed(device, work, batch)
        return answers, 86_400 if Recorder.captures > before else 0.001

    def counting(one):
        before = Recorder.captures
        serve(one)
        in_the_server.append(Recorder.captures - before)

    monkeypatch.setattr(Device, "timed", a_day_for_a_capture)
    monkeypatch.setattr(measure.Measurement, "_serve", counting)
    for model in harness.time_run(cpu_run, **QUICK | {"batch_sizes": [8]}, rows=16, rate=5000, requests=100).models:
        assert {seconds for done in model.passes for one in done.seconds for seconds in one} == {0.001}
        assert max(model.server.seconds) < 1
    assert in_the_server[0] > 0


def without_graphs(monkeypatch, stages):
    """The models of so many stages fail their probes."""
    prove = probes.proven_graphs

    def proven_graphs(predictor, eager):
        if len(eager) == stages:
            raise NotCapturable("It read /home/someone/head.py.")
        return prove(predictor, eager)

    monkeypatch.setattr(probes, "proven_graphs", proven_graphs)


@pytest.mark.gpu
def test_results_and_tables_name_a_model_that_was_timed_on_the_eager_path(tiny, monkeypatch):
    without_graphs(monkeypatch, stages=4)
    results = harness.run(config := tiny(methods=["deebert"], device="cuda", timing=True))
    assert [(row.gpu_path, row.eager_reason) for row in results.rows] == [
        ("graphs", ""),
        ("eager", "It read .../head.py."),
    ]
    assert "someone" not in (config.out / "timings.json").read_text("utf-8")
    for text in (
        (config.out / "table.md").read_text("utf-8"),
        harness.render_timings(harness.read_timings(config.out)),
    ):
        assert "Timed on the eager path, without CUDA graphs: DeeBERT at 2x" in text
        assert "The others were timed as CUDA graphs" in text


@pytest.mark.gpu
def test_no_method_is_timed_as_graphs_over_an_eager_baseline(cpu_run, monkeypatch):
    without_graphs(monkeypatch, stages=1)
    _, deebert = harness.time_run(cpu_run, **QUICK).models
    assert (deebert.gpu_path, deebert.eager_reason) == ("eager", "The baseline has no graphs.")


@pytest.mark.gpu
def test_a_timing_starts_again_if_the_baseline_loses_its_graphs_on_the_way(cpu_run, monkeypatch):
    run, time_batches, paths = GraphedStage.run, measure.Measurement._time_batches, []

    def failing_in_batches(stage, state, leaving):
        if stage.stage.stop - stage.stage.start == 4 and len(state.lengths) > 4:
            raise NotCapturable("Out of memory.")
        return run(stage, state, leaving)

    def noting_paths(measurement):
        paths.append([runner.gpu_path for runner in measurement.runners.values()])
        time_batches(measurement)

    monkeypatch.setattr(GraphedStage, "run", failing_in_batches)
    monkeypatch.setattr(measure.Measurement, "_time_batches", noting_paths)
    models = harness.time_run(cpu_run, **QUICK | {"batch_sizes": [8], "rows": 8}).models
    assert paths == [["graphs", "graphs"], [model.gpu_path for model in models]] == [["graphs"] * 2, ["eager"] * 2]


@pytest.fixture
def nvml(pretend_gpu, monkeypatch):
    """A driver whose second card has a counter that rises by 600 millijoules between readings."""

    class Unsupported(Exception):
        pass

    def millijoules(card):
        if card != "GPU-card-1":
            raise Unsupported("Not Supported")
        return next(readings)

    readings = count(10**9, 600)
    library = SimpleNamespace(NVMLError=Unsupported, nvmlInit=lambda: None, nvmlDeviceGetHandleByUUID=str)
    library.nvmlDeviceGetTotalEnergyConsumption = millijoules
    monkeypatch.setitem(sys.modules, "pynvml", library)
    energy._counter.cache_clear()
    yield
    energy._counter.cache_clear()


def test_energy_is_in_joules_for_1000_texts_where_the_driver_counts_it(cpu_run, nvml):
    counted, uncounted = (harness.time_run(cpu_run, **QUICK | {"device": card}) for card in ("cuda:1", "cuda:0"))
    assert {done.joules_per_1000 for model in counted.models for done in model.passes} == {0.6 / 4 * 1000}
    assert {done.joules_per_1000 for model in uncounted.models for done in model.passes} == {None}
    assert ["Energy: joules" in harness.render_timings(timings) for timings in (counted, uncounted)] == [True, False]


@pytest.mark.gpu
def test_a_busy_gpu_draws_between_1_and_2000_watts(real_gpu, monkeypatch):
    monkeypatch.setattr(energy, "SECONDS", 1)
    device, calls = Device.choose("cuda"), []
    arm = Arm(lambda _: calls.append(device.matmul_rate()), [np.arange(1)])
    if (joules := energy.joules_per_1000(device, arm)) is None:
        pytest.skip("this driver gives no energy")
    assert 1 < joules / 1000 * len(calls) < 2000


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_synthetic_is_checked_and_timed(bench, small_synthetic, precision):
    words = f"--synthetic --device cuda --precision {precision} --rows 8 --batch-sizes 4 --seconds 0 --no-memory"
    result = bench("time", *words.split())
    assert result.exit_code == 0, result.output
    assert ("Timed as CUDA graphs" in result.stdout, "eager" in result.output) == (True, False)


def test_the_checks_table_has_our_models_beside_transformers(nvml, small_synthetic, monkeypatch, tmp_path):
    monkeypatch.setattr(torch, "compile", lambda model, **_: model)  # which would make code for a real GPU
    check = runpy.run_path(ROOT / "tests/gpu/beside_transformers.py")
    check["CLOCK"].update(device="cuda:1", rows=12, batch_sizes=(6,), seconds=0)
    text = check["markdown"](check["timings"](tmp_path), tests_passed=True)
    lines = [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines() if line.startswith("| ")]
    ours = ["Baseline", "Baseline, again", "Truncated", "Early exit", "Cascade"]
    assert [line[0] for line in lines] == ["Model", *ours, "transformers, eager", "transformers, torch.compile"]
    assert [float(line[1][:-1]) for line in lines[1:]] == pytest.approx([1, 1, 3, 3, 3, 1, 1], rel=0.15)
    assert {line[-1] for line in lines[1:]} == {"50.0 / 50.0"}
    assert (text.count("The baseline's speed over that of"), "failed" in text) == (2, False)


def test_the_check_says_that_there_is_no_gpu_and_exits_with_2():
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([sys.executable, ROOT / "tests/gpu/check.py"], capture_output=True, text=True, env=hidden)
    assert (done.returncode, done.stdout, done.stderr[:7]) == (2, "", "No GPU:")
