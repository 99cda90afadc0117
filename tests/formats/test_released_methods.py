"""The runs of every built-in method that commit 9675326 made, opened by today's commands."""

import csv
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import harness
from harness.device import Device
from harness.store import Store
from harness.sweep.ledger import Ledger
from harness.training import plugins
from harness.training.loop import Loop
from harness.training.versions import FIRST_DIGESTS
from methods.pabee import Pabee, Patience
from reports.vectors import unpack

SAMPLE = Path(__file__).parent / "v1-methods"
ANSWERS = json.loads((SAMPLE / "answers.json").read_text())
ROWS = {
    (run, row.method): row for run in ("run", "shallow", "given") for row in harness.read_results(SAMPLE / run).rows
}
INT8 = {"int8", "q8bert", "lean-pabee"}
"""Processors have different int8 kernels, so an example near a boundary may go either way."""
UPGRADE_STEPS = {"pabee": {"mix": False}, "cascadebert": {"margin_trials": [1]}}
IMPROVED = {"int8", "lean-pabee", "width-pruning"}
"""As the changelog has them: the options that keep what the release did, and the methods that train again."""


@pytest.fixture(autouse=True)
def sample(tmp_path, monkeypatch):
    """A copy, with the paths that it would have if it had been made there."""
    monkeypatch.chdir(shutil.copytree(SAMPLE, tmp_path, dirs_exist_ok=True))
    for file in (*tmp_path.glob("*/local.json"), *tmp_path.glob("store/sweeps/*/sweep.json")):
        file.write_text(file.read_text().replace('"./', f'"{tmp_path}/').replace('"."', f'"{tmp_path}"'))
    [ledger] = tmp_path.glob("store/sweeps/*")
    ledger.rename(Ledger.of(Store(tmp_path / "store"), Path("stopped")).folder)


@pytest.fixture
def upgraded(monkeypatch):
    """All that a stored run must not depend on has changed or gone."""
    for folder in ("backbone", "students", "exports"):
        shutil.rmtree(folder)
    for file in Path().glob("*/local.json"):
        local = json.loads(file.read_text())
        config = local["config"]
        config |= {"train_rows": config.pop("max_train"), "removed": True, "preset": "gone", "executor": "gone"}
        for table in (*config["data"].values(), *config["compose"].values(), config["training"]):
            table["removed"] = True
        file.write_text(json.dumps(local))

    class LaterPabee(Pabee):
        mix: bool = True
        tolerance: float = 9

    monkeypatch.setitem(plugins.installed().methods, "pabee", LaterPabee)
    monkeypatch.setattr(LaterPabee, "__module__", Pabee.__module__)


def scored_texts(run):
    if run == "given":
        return [row["Sentence"] for row in csv.DictReader((SAMPLE / "eval.csv").read_text().splitlines())]
    return [line.split("\t")[1] for line in (SAMPLE / "glue/SST-2/dev.tsv").read_text().splitlines()[1:]]


def assert_gives_scored_answers(folder, run, method):
    row = ROWS[run, method]
    with np.load(SAMPLE / run / row.trace_file) as arrays:
        logits, exits = arrays["logits"], arrays["exits"]
    model = harness.load_model(folder, plugins=["margin.py"], device="cpu")
    answers = list(model.predict(scored_texts(run)))
    probabilities = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    right = np.array([answer.exit - 1 for answer in answers]) == exits
    right &= np.array([model.labels.index(answer.label) for answer in answers]) == unpack(row.predictions, row.n_eval)
    confidences = [answer.confidence for answer in answers]
    right &= np.isclose(confidences, probabilities.max(axis=1), rtol=0, atol=0.02 if method in INT8 else 1e-5)
    assert right.mean() >= (0.9 if method in INT8 else 1), (run, method)


def repeated(run, overwrite=False, **more):
    config = harness.load_config("bench.toml", **{"out": run} | ANSWERS["commands"][run] | more)
    return harness.run(config, overwrite=overwrite)


def test_it_holds_every_released_job_with_exits_spread_over_the_stages():
    store = Store(Path("store"))
    assert {store.entry(key)["identity"]["source"] for key in store} >= set(FIRST_DIGESTS.values())
    stages_used = {place: np.count_nonzero(row.exit_counts) for place, row in ROWS.items() if row.kind == "dynamic"}
    assert min(stages_used.values()) >= 2
    assert min(stages_used["run", method] for method in ("pabee", "deebert", "margin")) >= 3


def test_its_runs_are_reported_and_checked(bench):
    for run in ("run", "shallow", "given"):
        table = harness.report([run])
        for row in harness.read_results(run).rows:
            assert row.title in table
            assert f"{row.score:.1f}" in table
        assert bench("check", run, run).exit_code == 0


def test_every_row_is_exported_from_the_store_alone(upgraded):
    shutil.rmtree("glue")
    for file in Path().glob("*.csv"):
        file.unlink()
    for run, method in ROWS:
        manifest = harness.export(run, f"again/{run}-{method}", method)
        assert manifest.plugin == ("margin.py" if method == "margin" else "")
        assert_gives_scored_answers(f"again/{run}-{method}", run, method)


def test_an_export_is_made_as_the_release_made_it():
    for method in ("baseline", "pabee", "lean-pabee"):
        released = harness.load_model(f"exports/{method}", device="cpu").manifest
        assert_gives_scored_answers(f"exports/{method}", "run", method)
        manifest = harness.export("run", f"exports/{method}", method)
        free = {"rule": {"options"}} | dict.fromkeys(
            ["provenance", "files", "graph", "no_graph", "not_calibrated"], True
        )
        assert set(manifest.files) == {*released.files, *["model.onnx", "tokenizer.json"] * manifest.graph}
        assert (manifest.graph, bool(manifest.no_graph)) == (method == "pabee", method == "lean-pabee")
        assert "not calibrated" in Path(f"exports/{method}/README.md").read_text("utf-8")
        assert manifest.model_dump(exclude=free) == released.model_dump(exclude=free)


def test_columns_that_the_settings_do_not_name_come_from_the_data_or_are_said_to_be_unknown(bench):
    assert harness.export("given", "model", "deebert").text_columns == ("Sentence",)
    Path("train.csv").unlink()
    assert "They are taken to be text and label" in bench("export", "given", "model", "--method", "deebert").stderr


def test_a_model_is_exported_when_the_store_holds_nothing_else():
    kept = {ROWS["run", method].model_key for method in ("relay", "lean-pabee", "margin")}
    for folder in Path("store/entries").iterdir():
        if folder.name not in kept:
            shutil.rmtree(folder)
    for method in ("relay", "lean-pabee", "margin"):
        harness.export("run", method, method)
        assert_gives_scored_answers(method, "run", method)


def test_a_plugin_that_has_gone_stops_only_its_own_rows():
    Path("margin.py").unlink()
    harness.export("run", "model", "pabee")
    with pytest.raises(harness.InputError, match=r"defines the method 'margin'.*local\.json"):
        harness.export("run", "model", "margin")


def test_it_is_timed_without_its_checkpoints(upgraded):
    quick = {"batch_sizes": [1], "memory": False, "control": False, "device": "cpu"}
    for run in ("run", "given"):
        dynamic = [method for (name, method), row in ROWS.items() if name == run and row.kind == "dynamic"]
        timings = harness.time_run(run, methods=dynamic, **quick)
        assert [model.method for model in timings.models] == ["baseline", *dynamic]
        assert timings.failed == []
        assert all(model.disagreements == 0 for model in timings.models if model.method not in INT8)


def test_a_model_is_recommended_without_its_checkpoints(upgraded):
    found = harness.recommend("run", max_drop=99, methods=["pabee", "relay"], export="model")
    knobs = {candidate.knob for candidate in found.candidates if candidate.method == "pabee"}
    assert ROWS["run", "pabee"].knob in knobs
    assert knobs <= {1, 2, 3, 4}
    model = harness.load_model("model", device="cpu")
    said = [model.labels.index(answer.label) for answer in model.predict(scored_texts("run"))]
    assert said == unpack(found.predictions, 48).tolist()


@pytest.mark.parametrize("method", ["pabee", "margin"])
def test_it_gives_the_released_submission_without_its_checkpoints(upgraded, method):
    name = f"run/submissions/{method}_1.45x_seed0"
    file, submission = harness.submit(["run"], method)
    with zipfile.ZipFile(file) as ours, zipfile.ZipFile(SAMPLE / f"{name}.zip") as theirs:
        assert ours.read("SST-2.tsv") == theirs.read("SST-2.tsv")
    released = json.loads((SAMPLE / f"{name}.json").read_text())["files"]["SST-2"]
    assert submission.files["SST-2"].model_dump() == released | {"knob": pytest.approx(released["knob"], abs=1e-5)}


@pytest.mark.parametrize(
    ("owner", "name", "changed"),
    [
        (Pabee, "exit_rule", lambda method, setup: None),
        (Patience, "exits", lambda rule, seen, knob: rule.measure(seen) > knob),
    ],
)
def test_a_pabee_with_no_rule_or_one_that_is_off_by_one_is_refused(monkeypatch, owner, name, changed):
    monkeypatch.setattr(owner, name, changed)
    with pytest.raises(harness.InputError, match="no longer the one that was scored"):
        harness.export("run", "model", "pabee")
    with pytest.raises(harness.InputError, match="not the one that this model was exported with"):
        harness.load_model("exports/pabee")


@pytest.mark.parametrize("run", ["run", "shallow", "given"])
def test_the_same_command_trains_only_what_was_improved_and_its_run_merges_with_the_old(run, trained, monkeypatch):
    old = harness.read_results(shutil.copytree(run, "old"))
    [task] = old.tasks.values()
    monkeypatch.setattr(Device, "hardware", task.conditions.hardware)  # as on the machine that made it
    new = repeated(run, overwrite=True, options=UPGRADE_STEPS) if run == "run" else repeated(run)
    assert sorted(trained) == sorted(IMPROVED.intersection(row.method for row in old.rows))
    keys = [[(row.method, row.model_key) for row in one.rows if row.method not in IMPROVED] for one in (old, new)]
    assert keys[0] == keys[1]
    exact = [row.method for row in old.rows if row.method not in INT8 | IMPROVED]
    same = {"score", "predictions", "exit_counts", "speedup_layers", "speedup_flops", "options", "status"}
    for was, now in zip(old.rows, new.rows, strict=True):
        if was.method in exact:
            assert now.model_dump(include=same) == was.model_dump(include=same)
    merged = harness.report(["old", run], methods=exact)
    assert all(ROWS[run, method].title in merged for method in exact)


def test_the_stopped_training_goes_on_from_its_checkpoint(bench, monkeypatch):
    assert "sst2, seed 1: baseline" in bench("status", "stopped").stdout
    steps, update = [], Loop.update
    monkeypatch.setattr(Loop, "update", lambda loop, step: steps.append(step) or update(loop, step))
    [row] = repeated("stopped").rows
    assert steps == list(range(ANSWERS["stopped_after"], 48))
    with np.load(Path("stopped", row.trace_file)) as arrays:
        np.testing.assert_allclose(arrays["logits"], ANSWERS["logits"], atol=1e-3)
