"""What each release stored must open in every later one. A sample is never changed once it is committed."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest

import harness
from reports import metrics
from reports.vectors import unpack

SAMPLE = Path(__file__).parent / "v1"


@pytest.fixture
def sample(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLE, tmp_path, dirs_exist_ok=True))
    return json.loads(Path("answers.json").read_text())


def test_the_settings_and_the_run_folder_open(sample):
    results = harness.read_results("run")
    assert list(harness.load_config("bench.toml").methods) == results.config["methods"]
    for row in results.rows:
        gold = unpack(results.tasks[row.task].gold[row.split], row.n_eval)
        assert metrics.score(row.metric, gold, unpack(row.predictions, row.n_eval)) == row.score
        assert f"{row.score:.1f}" in harness.report(["run"])
    assert len(harness.read_timings("run").models) == len(results.rows)
    assert harness.check("run", "run").passed
    assert list(harness.load_config("run/settings.toml").methods) == results.config["methods"]


def test_what_later_commands_wrote_opens(sample):
    assert harness.read_recommendation("run").met
    assert "DeeBERT" in harness.render_analysis(harness.read_analysis("run/analysis"))
    Path("scores.csv").write_text("method,target,SST-2\nbaseline,1,61.5")
    assert "61.5 (1.00x)" in harness.report(["tasks"], test_scores="scores.csv")
    model = harness.load_model("exports/onnx", device="cpu", precision="fp32", runtime="onnx")
    found = [answer.confidence for answer in model.predict(list(map(tuple, sample["texts"])))]
    assert found == pytest.approx([confidence for _, confidence in sample["answers"]["pabee"]], abs=1e-5)


def test_a_run_on_files_finds_its_rows_and_its_models(sample):
    assert harness.export("tasks", "model", "baseline", task="mine").labels == ("0", "1")
    with zipfile.ZipFile("tasks/submissions/baseline_1x_seed0.zip") as archive:
        before = archive.read("SST-2.tsv")
    with zipfile.ZipFile(harness.submit(["tasks"], "baseline")[0]) as archive:
        assert archive.read("SST-2.tsv") == before


def test_the_exports_and_the_stores_models_give_their_answers(sample):
    items = harness.list_cache("store", verify=True).items
    assert {item.kind for item in items} == {"model", "tensors", "trace"} and not any(item.damage for item in items)
    for method, answers in sample["answers"].items():
        harness.export("run", f"again/{method}", method)
        labels, confidences = zip(*answers, strict=True)
        rounding = 5e-3 if method in ("lean", "q8bert") else 1e-5  # processors have different int8 kernels
        for folder in ("exports", "again"):
            model = harness.load_model(f"{folder}/{method}", device="cpu", precision="fp32")
            found = list(model.predict(list(map(tuple, sample["texts"]))))
            assert tuple(answer.label for answer in found) == labels
            assert [answer.confidence for answer in found] == pytest.approx(confidences, abs=rounding)
        assert max(confidences) - min(confidences) > 10 * rounding or len(set(labels)) == 2


@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("run/results.json", "report run"),
        ("run/results.json", "run --out run --cache-dir store"),
        ("run/local.json", "export run model --method baseline"),
        ("exports/berxit/accelbench.json", "predict exports/berxit texts.csv"),
        ("store/store.json", "run --cache-dir store"),
        ("store/store.json", "cache --prune --cache-dir store"),
        ("store/store.json", "export run model --method baseline"),
    ],
)
def test_a_newer_format_is_refused(sample, bench, file, command):
    Path("texts.csv").write_text("text\nfine\n")
    Path(file).write_text(json.dumps({"format_version": 99, "unheard of": True}))
    outcome = bench(*command.split())
    assert outcome.exit_code == 2 and "format version 99" in outcome.stderr and "upgrade" in outcome.stderr
