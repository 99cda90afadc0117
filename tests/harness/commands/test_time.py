"""`bench time`, on a stored run and on random weights."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import harness
from harness.clock import memory
from harness.commands import time_synthetic
from harness.runtime import packed
from harness.runtime.runner import Runner
from harness.tasks import demo
from methods.deebert import LowEntropy

QUICK = ["--seconds", "0", "--no-memory"]
SMALL = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "initializer_range": 0.1}
SMALL |= {"num_hidden_layers": 8, "vocab_size": 500}


@pytest.fixture
def run(sweep, tmp_path):
    return Path(shutil.copytree(sweep.config.out, tmp_path / "run"))


def test_a_run_is_timed_again_without_training_and_stays_as_it_was(sweep, bench, run, trained):
    before = {file: file.read_bytes() for file in run.rglob("*.*")}
    words = "--methods DeeBERT,cascadebert --batch-sizes 4,8 --rows 24 --rate 1e6 --p99-ms 1e6 --requests 100"
    result = bench("time", run, *QUICK, *words.split())
    assert (result.exit_code, trained) == (0, [])
    assert {file: file.read_bytes() for file in before} == before
    [out] = run.glob("timed/cpu-native-fp32-*")
    timings = harness.read_timings(out)
    assert harness.render_timings(timings) == (out / "timings.md").read_text("utf-8")
    assert "pytest-of" not in (out / "timings.json").read_text("utf-8")
    assert (timings.threads, timings.provenance.versions["torch"]) == (1, sweep.results.provenance.versions["torch"])
    assert [model.method for model in timings.models] == ["baseline", "baseline-again"] + 2 * ["deebert"] + 2 * [
        "cascadebert"
    ]
    for model in timings.models:
        assert [(done.batch_size, len(done.ids)) for done in model.passes] == [(1, 24), (4, 6), (8, 3)]
        assert all(done.tokenising_ms > 0 for done in model.passes)
        assert model.speedup_layers == pytest.approx(model.target, rel=0.1)
        assert (model.disagreements, len(model.server.seconds)) == (0, 100)
        assert model.server.mean_batch > 7
        assert 0 < model.highest_rate_per_s < model.capacity_per_s
        key = sweep.evaluation(model.method.removesuffix("-again")).node.key
        sizes = [file.stat().st_size for file in sweep.plan.store.folder(key).iterdir() if file.name != "entry.json"]
        assert 4 * model.parameters < model.disk_bytes == sum(sizes)
    for text in (r"DeeBERT +3x .* \[\d", "Tokenising", r"\d overloaded", "raise --requests", r"\d of its 3 intervals"):
        assert re.search(text, result.stdout), text


@pytest.mark.parametrize(
    "settings",
    [
        {"runtime": "onnx", "device": "cpu", "threads": 2},
        {"precision": "bf16", "device": "cpu"},
    ],
)
def test_a_run_is_timed_on_another_runtime_precision_or_device(run, settings):
    timings = harness.time_run(run, methods=["pabee"], batch_sizes=[8], memory=False, control=False, **settings)
    assert (timings.failed, len(timings.models)) == ([], 3)
    assert all(str(timings.settings[name]).startswith(str(value)) for name, value in settings.items())
    assert (timings.threads, torch.get_num_threads()) == (settings.get("threads", 1), 1)


def test_a_local_model_is_found_from_another_working_folder(bench, configure, models, monkeypatch, sweep):
    shutil.copytree(models.base, "mine")
    harness.run(config := configure(backbone="mine", methods=["baseline"]))
    monkeypatch.chdir(config.out)
    result = bench("time", ".", "--batch-sizes", "64", *QUICK)
    assert result.exit_code == 0
    assert "batch 64 averages 16" in result.stdout


def test_a_fault_in_measuring_memory_costs_no_time(bench, run, monkeypatch):
    monkeypatch.setattr(sys, "executable", "false")
    result = bench("time", run, "--methods", "bert-small", "--batch-sizes", "8")
    assert result.exit_code == 0
    assert "Not timed: BERT-small at 3x, demo dev, seed 0 (declined)" in result.stderr
    assert "BERT-small has no figure for memory" in result.stderr
    assert re.search(r"BERT-small +2x( +[\d,.]+){3} +-\n", result.stdout)


def test_a_store_that_has_moved_is_found_by_its_flag(sweep, bench, run):
    local = json.loads((run / "local.json").read_text())
    (run / "local.json").write_text(json.dumps(local | {"store": "elsewhere"}))
    words = ["time", run, "--methods", "baseline", *QUICK]
    assert "lacks the model of Baseline" in bench(*words).stderr
    assert bench(*words, "--cache-dir", sweep.config.cache_dir).exit_code == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "either a run folder or --synthetic"),
        ("run --synthetic", "either a run folder or --synthetic"),
        ("--synthetic --methods pkd", "need a run folder"),
        ("--synthetic --rows 1000000", "at most 100,000 rows"),
        ("nowhere", "Can't read nowhere"),
        ("run --methods debert", "Did you mean 'deebert'?"),
        ("run --task rte", "Choose from: demo"),
        ("run --split test", "Choose from: dev"),
        ("run --seeds 3", "Choose from: 0"),
        ("run --batch-sizes 0", "batch_sizes"),
        ("run --rate nan", "rate"),
        ("run --requests 5", "requests"),
        ("run --runtime trt", "'onnx'"),
        ("run --runtime onnx --precision bf16", "runs in fp32"),
        ("run --device cuda:99", "No device"),
        ("run --out run", "holds a run"),
        ("run --out run/table.md/x", "Give another --out"),
    ],
)
def test_bad_input_is_one_message_before_any_timing(bench, run, words, message):
    result = bench("time", *words.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("local.json", None, "has no local.json"),
        ("local.json", '{"format_version": 1}', "damaged at store"),
        ("traces/demo_dev_pkd_2x_seed0.npz", "PK\x03\x04", "Can't read"),
    ],
)
def test_a_run_that_lacks_a_file_is_refused(run, name, content, message):
    (run / name).unlink() if content is None else (run / name).write_text(content)
    with pytest.raises(harness.InputError, match=message):
        harness.time_run(run)


def test_other_rows_or_another_rule_than_were_scored_are_refused(run, monkeypatch):
    monkeypatch.setattr(LowEntropy, "measure", lambda rule, seen: seen.lengths)
    with pytest.raises(harness.InputError, match="exit rule of deebert"):
        harness.time_run(run)
    generated = demo.generate()
    monkeypatch.setattr(demo, "generate", lambda: generated | {"dev": generated["dev"].take(np.arange(399))})
    with pytest.raises(harness.InputError, match="not those that were scored"):
        harness.time_run(run)


def test_a_model_that_fails_under_load_is_named_and_the_others_are_shown(bench, run, monkeypatch):
    run_batch = Runner.run_batch

    def short_of_memory(runner, inputs, rows, policy):
        if policy and len(rows) > 16:
            raise MemoryError
        return run_batch(runner, inputs, rows, policy)

    monkeypatch.setattr(Runner, "run_batch", short_of_memory)
    result = bench(
        "time", run, "--methods", "pabee,pkd", "--rate", "1e6", "--p99-ms", "1e-6", "--requests", "100", *QUICK
    )
    assert result.exit_code == 3
    assert "PABEE at 2x (demo dev, seed 0) failed: Out of memory" in result.stdout
    assert re.search(r"BERT-PKD +3x .* overloaded +none", result.stdout)


def test_peak_memory_sees_what_is_freed_again_before_the_end():
    idle = memory.peak_resident(lambda: None)
    peak = memory.peak_resident(lambda: np.ones(25_000_000).cumsum())
    assert peak - idle == pytest.approx(400e6, rel=0.25)


def test_peak_memory_is_measured_for_each_model(run):
    baseline, again = harness.time_run(run, methods=["baseline"], device="cpu").models
    assert 4 * baseline.parameters < baseline.peak_memory_bytes == again.peak_memory_bytes < 200e6


@pytest.mark.parametrize(
    "words",
    [
        "--device cpu --precision fp32",
        "--device cpu --precision bf16",
        "--device cpu --runtime onnx",
    ],
)
def test_synthetic_gives_four_speedups_of_three_kinds_of_model(bench, monkeypatch, words):
    monkeypatch.setattr(time_synthetic, "SHAPE", SMALL)
    result = bench("time", "--synthetic", "--rows", "40", "--batch-sizes", "32", *QUICK, *words.split())
    assert result.exit_code == 0, result.output
    assert result.stdout.count("Synthetic: random weights") == 3
    for title in ("Truncated", "Early exit", "Cascade"):
        line = re.search(rf"{title} +2x +(\S+)x +(\S+)x +\S+x \[.*\].* +\S+x \[", result.stdout)
        assert [float(line[1]), float(line[2])] == pytest.approx([2, 2], rel=0.12)
    assert harness.read_timings(*Path().glob("runs/synthetic/*")).synthetic


def test_synthetic_catches_a_runtime_that_mixes_up_examples(bench, monkeypatch):
    keep = packed.PackedState.keep
    monkeypatch.setattr(time_synthetic, "SHAPE", SMALL)
    monkeypatch.setattr(packed.PackedState, "keep", lambda state, examples: keep(state, examples[::-1]))
    result = bench("time", "--synthetic", "--runtime", "packed", "--rows", "32", *QUICK)
    assert (result.exit_code, result.stdout) == (3, "")
    assert "from those of reference" in result.stderr


def test_synthetic_on_a_gpus_runtime_needs_none_of_the_other_commands_libraries(tmp_path):
    script = f"""
import sys
sys.modules.update(datasets=None, onnx=None, onnxruntime=None, matplotlib=None, optuna=None, tomli_w=None)
from harness.commands import time_synthetic
time_synthetic.SHAPE = {SMALL}
print(len(time_synthetic.time_synthetic(runtime="packed", rows=8, seconds=0, memory=False, threads=1).models))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=tmp_path)
    assert done.stdout == "5\n", done.stderr
