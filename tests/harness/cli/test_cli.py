import json
import logging
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from rich.console import Console

import harness
from harness import progress


@pytest.fixture
def run(bench, configure):
    return lambda *words: bench("run", "--config", configure.file, *words)


def test_tables_go_to_standard_output_and_progress_to_standard_error(sweep, run, tmp_path):
    result = run("--methods", "bert-nl,DeeBERT", "--speedups", "2x, 3x")
    assert result.exit_code == 0
    assert re.search(r"\[~3x, static\]\s+BERT-nL +\d+\.\d \(3\.00x\)", result.stdout)
    assert "Latency, ms" in result.stdout
    assert "synthetic" in result.stdout
    assert "scoring" in result.stderr
    assert "scoring" not in result.stdout
    assert "Settings from" in result.stderr
    assert len(list(tmp_path.glob("runs/demo-smoke-*/results.json"))) == 1


def test_set_reaches_the_method(sweep, run):
    assert run("--methods", "pkd", "--speedups", "3", "--set", "pkd.layer_map=last", "--out", "o").exit_code == 0
    assert harness.read_results("o").rows[1].options["layer_map"] == "last"
    assert "pkd.layer\\_map=last" in Path("o/table.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--methods debert", "Did you mean 'deebert'?"),
        ("--task mlni", "Unknown task 'mlni'"),
        ("--task ,", "No task given"),
        ("--speedups 2,1", "'1' for setting 'speedups': Input should be greater than 1"),
        ("--speedups two", "'two'"),
        ("--seeds -1", "'-1'"),
        ("--match time", "'flops', 'latency' or 'throughput'"),
        ("--match latency", "needs the clock"),
        ("--perturb accents", "'typos'"),
        ("--methods int8 --set int8.of=int8", "needs itself"),
        ("--set pkd.alfa=1", "Did you mean 'alpha'?"),
        ("--set pkd.alpha", "METHOD.OPTION=VALUE"),
        ("--set cascadebert.small_model=no/such-model", "'no/such-model'"),
        ("--backbone no/such-model", "'no/such-model'"),
        ("--device cuda:99", "No device 'cuda:99'"),
        ("--device tpu", "No device 'tpu'"),
        ("--precision fp16", "needs a CUDA device"),
        ("--runtime onnx --precision bf16", "runs in fp32 on a CPU"),
        ("--max-length 513", "Lower --max-length"),
        ("--max-train 0", "max_train"),
        ("--task demo,rte --data-dir nowhere", "No folder RTE in nowhere"),
        ("--config absent.toml", "absent.toml"),
        ("--out file/run", "Give another --out"),
        ("--cache-dir file", "Give another --cache-dir"),
    ],
)
def test_bad_input_is_one_message_before_any_training(run, trained, words, message):
    Path("file").touch()
    result = run("--seeds", "7", *words.split())
    assert (result.exit_code, trained, result.stdout) == (2, [], "")
    assert message in result.stderr.splitlines()[-1]


def test_damaged_weights_are_found_before_any_training(run, trained, models):
    shutil.copytree(models.small, "damaged")
    Path("damaged/model.safetensors").write_bytes(b"cut short")
    result = run("--seeds", "7", "--set", "cascadebert.small_model=damaged")
    assert (result.exit_code, trained) == (2, [])
    assert "Can't load the model 'damaged'" in result.stderr


def test_a_failed_method_exits_with_3_after_the_tables(sweep, run):
    result = run("--methods", "bert-nl,deebert", "--speedups", "2", "--set", "bert-nl.learning_rate=1e30")
    assert result.exit_code == 3
    assert re.search(r"BERT-nL +failed", result.stdout)
    assert re.search(r"DeeBERT +\d", result.stdout)
    assert "Traceback" not in result.stderr


def test_a_dry_run_lists_what_is_stored_and_does_nothing(sweep, run, trained, tmp_path):
    result = run("--dry-run", "--methods", "deebert,bert-small,bert-nl", "--speedups", "2,12", "--timing")
    assert (result.exit_code, trained, list(tmp_path.iterdir())) == (0, [], [])
    for line in (
        r"seed 0: deebert +stored",
        r"deebert, trace of dev +stored",
        r"bert-nl \(1 layers?\) +about \d+ s",
        r"bert-small at 12x +declined: no complete 1-layer",
        r"4 jobs to run, 13 stored\. Estimated time",
    ):
        assert re.search(line, result.stdout), line


def test_methods_and_tasks_are_listed(bench):
    names = [method["name"] for method in json.loads(bench("methods", "--json").stdout)]
    assert names[:8] == ["baseline", "bert-nl", "bert-small", "pkd", "theseus", "deebert", "pabee", "cascadebert"]
    assert 'layer_map="skip"' in bench("methods").stdout
    assert re.search(r"sst2 +SST-2 +accuracy +dev +negative, positive", bench("tasks").stdout)


def test_report_prints_the_run_folders_tables(sweep, bench):
    for form, name in (("markdown", "table.md"), ("latex", "table.tex"), ("csv", "results.csv")):
        assert bench("report", sweep.config.out, "--format", form).stdout == (sweep.config.out / name).read_text(
            "utf-8"
        )
    assert bench("report", "nowhere").exit_code == 2
    assert bench("report", sweep.config.out, "--format", "pdf").exit_code == 2


@pytest.mark.parametrize("command", ["--help", "run --help", "time --help", "tasks", "report RUN", "check RUN RUN"])
def test_light_commands_import_no_heavy_library(sweep, tmp_path, command):
    words = [str(sweep.config.out) if word == "RUN" else word for word in command.split()]
    for package in ("methods", "reports"):  # a user's own folders must not stand in for ours
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").write_text("raise SystemExit('the wrong package')")
    script = [sys.executable, "-X", "importtime", Path(sys.executable).with_name("bench"), *words]
    done = subprocess.run(script, capture_output=True, text=True, check=True, cwd=tmp_path)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "transformers", "datasets", "sklearn", "pandas"}


def test_progress_is_plain_lines_in_a_log_and_a_bar_on_a_terminal(monkeypatch, caplog, capsys):
    monkeypatch.setattr(progress, "LINE_EVERY_SECONDS", 0)
    with caplog.at_level(logging.INFO, "harness"):
        assert list(progress.track("ab", "[job]")) == ["a", "b"]
    assert re.search(r"\[job\]: 1/2, \d+ s left", caplog.text)
    monkeypatch.setattr(progress, "console", Console(stderr=True, force_terminal=True, force_interactive=True))
    assert list(progress.track("ab", "[job]")) == ["a", "b"]
    assert re.search(r"\[job\].*-:--:--", capsys.readouterr().err)
