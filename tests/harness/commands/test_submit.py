import shutil
import zipfile

import datasets
import pytest

import harness
from harness.tasks import glue
from reports.submissions import TEST_ROWS
from reports.vectors import unpack

FILES = {
    "RTE": ("sentence1\tsentence2", "label", ["entailment", "not_entailment"], {"dev": "test"}),
    "MNLI": (
        "sentence1\tsentence2",
        "gold_label",
        ["neutral", "contradiction", "entailment"],
        {"dev_matched": "test_matched", "dev_mismatched": None},
    ),
    "QQP": ("question1\tquestion2", "is_duplicate", ["0", "1"], {"dev": "test"}),
    "STS-B": ("sentence1\tsentence2", "score", ["-9", "-8"], {"dev": "test"}),
}


@pytest.fixture(scope="module")
def run(configure, models, tmp_path_factory):
    """Four tasks whose test rows are their dev rows, in reverse order. MNLI lacks two test files."""
    root, demo = tmp_path_factory.mktemp("glue"), harness.load_task("demo", max_train=100).train
    texts = [f'"{text}\tthe film' for (text,) in demo.inputs.texts]
    for title, (columns, label, labels, splits) in FILES.items():
        (root / title).mkdir()
        for split, test in ({"train": None} | splits).items():
            lines = [
                f"{columns}\t{label}",
                *(f"{text}\t{labels[y]}" for text, y in zip(texts, demo.labels, strict=True)),
            ]
            (root / title / f"{split}.tsv").write_text("\n".join(lines))
            if test:
                lines = [f"{index}\t{text}" for index, text in enumerate(texts)][::-1]
                (root / title / f"{test}.tsv").write_text(
                    "\n".join([f"{'id' if title == 'QQP' else 'index'}\t{columns}", *lines])
                )
    config = configure(
        tasks=list(FILES), methods=["deebert"], backbone=models.four, data_dir=root, training={"epochs": 4}
    )
    harness.run(config)
    return config.out


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run, tmp_path / "run")


def contents(file):
    with zipfile.ZipFile(file) as archive:
        return {
            name: [line.split("\t") for line in archive.read(name).decode().splitlines()] for name in archive.namelist()
        }


def test_the_zip_holds_the_models_answers_under_glues_names(copy, trained):
    file, submission = harness.submit([copy], "deebert", 2)
    files, rows = contents(file), [r for r in harness.read_results(copy).rows if (r.method, r.target) == ("deebert", 2)]
    assert (set(files), trained) == ({"RTE.tsv", "MNLI-m.tsv", "QQP.tsv"}, [])
    for name, task, names in (
        ("RTE", "rte", ["entailment", "not_entailment"]),
        ("QQP", "qqp", "01"),
        ("MNLI-m", "mnli", ["entailment", "neutral", "contradiction"]),
    ):
        row = next(row for row in rows if row.task == task)
        scored = [[str(index), names[int(answer)]] for index, answer in enumerate(unpack(row.predictions, 100))]
        assert files[f"{name}.tsv"] == [["index", "prediction"], *scored]
        assert submission.files[name].speedup_flops == row.speedup_flops
    assert set(submission.missing) == set(TEST_ROWS) - {"RTE", "MNLI-m", "QQP"}
    assert "test_mismatched.tsv" in submission.missing["MNLI-mm"]


def test_a_run_from_before_an_upgrade_gives_the_same_zip_unless_its_rule_has_changed(copy, monkeypatch, trained):
    before = contents(harness.submit([copy], "deebert", 2)[0])
    monkeypatch.setattr("harness.sweep.graph.TRAINING_VERSION", -1)
    assert (contents(harness.submit([copy], "deebert", 2)[0]), trained) == (before, [])
    monkeypatch.setattr("methods.deebert.LowEntropy.measure", lambda _, seen: 0.0 * seen.lengths)
    with pytest.raises(harness.InputError, match="no longer the one that was scored"):
        harness.submit([copy], "deebert", 2)


def test_placeholders_are_declared_and_similarities_stay_on_the_scale(copy, bench):
    done = bench("submit", copy, "--method", "baseline", "--placeholders")
    files = contents(copy / "submissions" / "baseline_1x_seed0.zip")
    assert set(files) == {f"{name}.tsv" for name in TEST_ROWS}
    assert (len(files["WNLI.tsv"]), files["AX.tsv"][-1]) == (147, ["1103", "entailment"])
    assert {answer for _, answer in files["STS-B.tsv"][1:]} == {"0.000"}
    assert done.stdout.count("PLACEHOLDER") == 7
    assert "The server expects 3000" in done.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--method", "deebert"], "Give --target. Choose from: 2.0, 3.0"),
        (["--method", "pkd"], "Choose from: baseline, deebert"),
        (["--method", "baseline", "--cache-dir", "empty"], "lacks the model"),
    ],
)
def test_an_unclear_choice_is_refused(copy, bench, flags, message):
    done = bench("submit", copy, *flags)
    assert (done.exit_code, message in done.stderr) == (2, True)


def test_the_servers_scores_make_a_table_without_the_placeholders(copy, bench, tmp_path):
    harness.submit([copy], "baseline")
    _, submission = harness.submit([copy], "deebert", 2, placeholders=True)
    (tmp_path / "scores.csv").write_text(
        "method,target,RTE,QQP,MRPC\nbaseline,1,66.4,71.2/89.2\nDeeBERT,2x,64.3,70.4/88,81.2"
    )
    text = bench("report", copy, "--test-scores", "scores.csv").stdout
    assert "71.2 (1.00x)" in text
    assert f"**64.3 ({submission.files['RTE'].speedup_layers:.2f}x)**" in text
    assert ("81.2" in text, "development set" in text, "scores for MRPC" in text) == (False, False, True)
    for lines, message in (("deebert,3,60", "fits 0 submissions"), ("deebert,2,60\ndeebert,2,61", "a second RTE")):
        (tmp_path / "scores.csv").write_text(f"method,target,RTE\n{lines}")
        assert message in bench("report", copy, "--test-scores", "scores.csv").stderr


def test_the_hubs_test_splits_go_by_their_indices(monkeypatch):
    part = datasets.Dataset.from_dict(
        {"premise": ["b", "a"], "hypothesis": ["d", "c"], "idx": [1, 0], "label": [-1, -1]}
    )
    parts = {"mnli": {"test_mismatched": part}, "ax": {"test": part}}
    monkeypatch.setattr(datasets, "load_dataset", lambda _, name: parts[name])
    for name in ("MNLI-mm", "AX"):
        assert glue.read_test(harness.TASKS["mnli"], name, None).texts == [("a", "c"), ("b", "d")]


@pytest.mark.glue
@pytest.mark.parametrize("name", ["mrpc", "qnli", "rte", "sst2", "cola", "stsb"])
def test_glues_test_files_have_the_rows_that_the_server_wants(glue_dir, name):
    task = harness.TASKS[name]
    assert len(glue.read_test(task, task.title, glue_dir)) == TEST_ROWS[task.title]
