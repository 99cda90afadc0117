import csv
import json

import numpy as np
import pytest

import harness
from harness import Predictor, Stage
from harness.runtime.trace import Trace
from methods.bert_nl import BertNL
from methods.deebert import DeeBert


def figures(results):
    return {(row.method, row.target): (row.score, row.knob, row.train_seconds) for row in results.rows}


def test_a_repeated_or_reordered_run_trains_and_traces_nothing(sweep, configure, trained, monkeypatch):
    monkeypatch.delattr(Trace, "record")
    again = harness.run(configure(methods=list(sweep.config.methods)[::-1], speedups=[3, 2]))
    assert (trained, figures(again)) == ([], figures(sweep.results))


def test_a_new_target_trains_nothing_for_a_dynamic_method(sweep, configure, trained):
    rows = harness.run(
        configure(
            methods=["deebert", "pabee", "cascadebert", "bert-nl"],
            speedups=[2.5],
            options={"bert-nl": {"warmup": 0.11}},
        )
    ).rows
    assert trained == ["bert-nl (5 layers)"]
    by_method = {row.method: row for row in rows}
    assert [by_method[name].speedup_layers for name in ("deebert", "cascadebert")] == pytest.approx([2.5] * 2, rel=0.01)
    assert (by_method["bert-nl"].status, by_method["bert-nl"].reason) == ("missed", "reached 2.400x in layers")


def test_a_target_out_of_reach_is_missed_at_the_nearest_setting(sweep, configure):
    _, row = harness.run(configure(methods=["cascadebert"], speedups=[50])).rows
    assert (row.status, row.speedup_layers, row.exit_counts) == ("missed", 6, [300])


def test_a_knob_set_on_the_holdout_does_not_depend_on_the_scored_rows(sweep, configure):
    def row(**settings):
        return harness.run(configure(methods=["deebert"], speedups=[2], **settings)).rows[1]

    assert row(calibrate="holdout").knob == row(calibrate="holdout", max_eval=20).knob != row().knob


def test_training_time_includes_each_prerequisite_once(sweep):
    store, entry = sweep.plan.store, sweep.entry("deebert")
    nodes = [entry.node, entry.node.inputs["baseline"], entry.node.inputs["outputs"]]
    row = next(row for row in sweep.results.rows if row.method == "deebert")
    assert row.train_seconds == pytest.approx(sum(store.entry(node.key)["seconds"] for node in nodes))


def test_the_run_folder_can_be_scored_again_and_holds_no_text_or_path(sweep):
    folder = sweep.config.out
    files = {"results.json", "results.csv", "table.md", "table.tex", "timings.json", "local.json", "traces"}
    files |= {"settings.toml", "report.html"}
    assert {path.name for path in folder.iterdir()} == files
    assert harness.read_results(folder) == sweep.results
    assert json.loads((folder / "local.json").read_text())["store"] == str(sweep.config.cache_dir)
    for name in files - {"local.json", "traces"}:
        text = (folder / name).read_text("utf-8")
        assert "pytest-of" not in text
    assert sweep.results.config["backbone"] == ".../base"
    scored = sweep.entry("baseline").experiment.data.scored["dev"]
    for row in (row for row in sweep.results.rows if row.score is not None):
        with np.load(folder / row.trace_file) as arrays:
            assert all(values.dtype.kind in "fiub" for name, values in arrays.items() if name != "setup")
            assert "pytest-of" not in arrays["setup"].item()
            assert (arrays["ids"] == scored.ids).all()
            assert 100 * np.mean(arrays["logits"].argmax(-1) == arrays["labels"]) == pytest.approx(row.score)
            assert len(arrays["trace_logits"]) > arrays["exits"].max()


def test_the_csv_has_the_promised_columns(sweep):
    with (sweep.config.out / "results.csv").open() as file:
        rows = list(csv.DictReader(file))
    promised = "task split method target match seed status reason metric score n_eval collapsed train_seconds"
    speedups = [f"speedup_{name}" for name in ("layers", "flops", "latency", "throughput")]
    assert list(rows[0])[:17] == [*promised.split(), *speedups]
    assert len(rows) == 15
    assert [float(rows[0][name]) for name in ("target", *speedups)] == [1] * 5
    assert {row["collapsed"] for row in rows} <= {"true", "false"}


@pytest.mark.parametrize("step", ["for_target", "needs", "train", "exit_rule", "evaluate"])
def test_a_method_that_fails_costs_only_its_own_rows(sweep, configure, register, step):
    def fail(*arguments):
        raise OSError("no '/home/me/file' at https://host/a/b in google/bert")

    register(type(DeeBert)(f"Broken in {step}", (DeeBert,), {"__module__": __name__, "name": "broken", step: fail}))
    results = harness.run(configure(methods=["broken", "bert-nl"], speedups=[2], timing=True))
    assert [(row.method, row.status) for row in results.rows] == [
        ("baseline", "ok"),
        ("broken", "failed"),
        ("bert-nl", "ok"),
    ]
    assert results.rows[1].reason == "OSError: no '.../file' at https://host/a/b in google/bert"
    assert results.rows[2].speedup_latency


def test_a_failed_baseline_takes_only_its_dependants(sweep, configure):
    options = {"baseline": {"learning_rate": 1e30}}
    baseline, theseus, bert_nl = harness.run(
        configure(methods=["theseus", "bert-nl"], speedups=[2], timing=True, options=options)
    ).rows
    assert "diverged" in baseline.reason
    assert "needs baseline, which failed" in theseus.reason
    assert (bert_nl.status, bert_nl.speedup_layers, bert_nl.speedup_latency) == ("ok", 2, None)


def test_an_interruption_loses_only_the_job_under_way(configure, trained, monkeypatch, tmp_path):
    config = configure(methods=["bert-nl"], max_train=16, max_eval=8, cache_dir=tmp_path)
    train = BertNL.train

    def interrupted(method, context):
        if method.depth == 4:
            raise KeyboardInterrupt
        return train(method, context)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(BertNL, "train", interrupted)
        harness.run(config)
    trained.clear()
    assert not harness.run(config).failed
    assert trained == ["bert-nl (4 layers)"]


def test_a_method_may_report_its_own_costs(sweep, configure, register):
    @register
    class Skimming(harness.Method):
        name, title = "skimming", "Skimming"

        def needs(self, setup):
            return {"baseline": setup.method("baseline")}

        def train(self, context):
            model = context.classifier("baseline")
            return Predictor([Stage(model.encoder, model.head, 0, 12)])

        def evaluate(self, evaluation):
            trace = evaluation.trace()
            return harness.Outcome(logits=trace.logits[0], layers=trace.layers[0] / 2, flops=trace.flops[0] / 4)

    baseline, row = harness.run(configure(methods=["skimming"], speedups=[2], timing=True)).rows
    assert (row.score, row.speedup_layers, row.speedup_flops, row.speedup_latency) == (baseline.score, 2, 4, None)


@pytest.fixture
def folder_of(tmp_path):
    def write(title, files, header, labels):
        (tmp_path / title).mkdir()
        texts = [text for (text,) in harness.load_task("demo").train.inputs.texts[:40]]
        for name in files:
            rows = (f"{text}\t{texts[i - 1]}\t{labels[i % len(labels)]}\n" for i, text in enumerate(texts))
            (tmp_path / title / f"{name}.tsv").write_text(f"sentence1\tsentence2\t{header}\n" + "".join(rows))
        return tmp_path

    return write


def test_regression_runs_where_a_method_has_a_form_for_it(configure, folder_of):
    data = folder_of("STS-B", ["train", "dev"], "score", [0.5, 2.25, 5])
    rows = harness.run(configure(tasks=["stsb"], data_dir=data, speedups=[2], timing=True, training={"epochs": 2})).rows
    assert {row.method for row in rows if row.status == "declined"} == {"deebert", "cascadebert"}
    assert {row.metric for row in rows} == {"spearman"}
    assert all(-100 <= row.score <= 100 for row in rows if row.status != "declined")


def test_mnli_has_a_row_for_each_split_and_seed(configure, models, folder_of):
    data = folder_of("MNLI", ["train", "dev_matched", "dev_mismatched"], "gold_label", harness.TASKS["mnli"].labels)
    small = {"backbone": models.four, "methods": ["deebert"], "speedups": [2]}
    config = configure(tasks=["mnli"], data_dir=data, seeds=[0, 1], timing=True, **small)
    rows = harness.run(config).rows
    assert sorted((row.method, row.split, row.seed) for row in rows if row.latency_ms) == [
        (method, split, seed)
        for method in ("baseline", "deebert")
        for split in ("matched", "mismatched")
        for seed in (0, 1)
    ]
    assert len({row.model_key for row in rows}) == 4
    table = (config.out / "table.md").read_text("utf-8")
    assert "MNLI-mm" in table
    assert "The published training set has 392,702 rows, not 40" in table
