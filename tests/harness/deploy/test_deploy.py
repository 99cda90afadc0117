"""`bench recommend`, `export`, `predict` and `eval`. A made-up clock stands in where a time would decide."""

import csv
import io
import itertools
import json
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pandas
import pytest
import transformers
from safetensors.torch import load_file, save_file

import harness
from harness import InputError
from harness.deploy import candidates, decision, selection
from harness.runtime import onnx_graph
from harness.sweep.stored_run import StoredRun
from reports.records import Ratio
from reports.vectors import unpack

MARGIN = re.search(r"```python\n(.*?)```", (Path(__file__).parents[3] / "docs/plugins.md").read_text(), re.DOTALL)[1]


@pytest.fixture(scope="module")
def run(configure, tickets):
    methods = ["bert-nl", "deebert", "cascadebert"]
    more = {"runtime": "packed", "options": {"cascadebert": {"margin_trials": [1]}}}
    config = configure(**tickets.settings, methods=methods, max_eval=400, timed_rows=8, **more)
    return config.out, harness.run(config)


@pytest.fixture(scope="module")
def texts(tickets):
    return [row["body"] for row in csv.DictReader(tickets.eval.open())]


@pytest.fixture(scope="module")
def exported(run, tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp(name) for name in ("bert-nl", "deebert", "cascadebert")}
    for method, folder in folders.items():
        harness.export(run[0], folder, method, 2, onnx=True)
    return folders


@pytest.fixture
def counted_clock(monkeypatch):
    """Every race is run, and then each ratio is replaced by that of the FLOPs."""
    real = selection.time_workload

    def counted(record):
        ratio = Ratio(value=record.speedup_flops, low=record.speedup_flops * 0.99, high=record.speedup_flops * 1.01)
        return record.model_copy(update={"passes": [p.model_copy(update={"speedup": ratio}) for p in record.passes]})

    monkeypatch.setattr(selection, "time_workload", lambda *arguments: list(map(counted, real(*arguments))))


def row_of(run, method):
    return next(row for row in run[1].rows if (row.method, row.target) == (method, 2))


def labels_of(packed):
    return [("praise", "refunds")[int(index)] for index in unpack(packed, 400)]


def test_the_fastest_certified_model_is_recommended_and_exported(run, texts, counted_clock, tmp_path):
    found = harness.recommend(run[0], max_drop=8, export=tmp_path / "model")
    certified = [c for c in found.candidates if c.drop and c.drop.bound <= 8]
    assert found.met
    assert found.chosen == max(certified, key=lambda c: c.speedup.value)
    assert found.chosen.drop.value == pytest.approx(found.baseline_score - found.score)
    assert found.chosen.drop.value == pytest.approx(sum(c.rows * (c.baseline - c.chosen) for c in found.classes) / 400)
    assert found.speeds["latency"].over_baseline.value == pytest.approx(found.chosen.speedup_flops, rel=0.1)
    assert found.rows == {"choosing": 200, "holdout": 200, "certifying": 400, "seen": 0, "repeats": 0, "available": 400}
    assert "Baseline (onnx, fp32)" in [c.name for c in found.candidates]
    assert harness.read_recommendation(run[0]) == found
    assert [a.label for a in harness.load_model(tmp_path / "model").predict(texts)] == labels_of(found.predictions)
    assert "at most 8.00 at 95% confidence" in (tmp_path / "model/README.md").read_text()


def test_too_few_rows_keep_the_baseline_and_say_how_many_would_do(bench, run, tickets, counted_clock):
    result = bench("recommend", run[0], "--max-drop", 0.2, "--methods", "cascadebert", "--export", "model")
    found = harness.read_recommendation(run[0])
    assert (result.exit_code, found.met, found.chosen.method) == (0, False, "baseline")
    assert {c.method for c in found.candidates} == {"baseline", "cascadebert"}
    assert 1500 <= found.rows_needed <= 2000  # with no row lost, the bound is 3 in that many
    assert f"about {found.rows_needed:,} scored rows would do" in " ".join(result.stdout.split())
    assert "plain transformers" in result.stdout
    assert harness.load_model("model").manifest.method == "baseline"
    assert "Not certified" not in Path("model/README.md").read_text()

    estimate, [command] = found.estimate, re.findall(r"bench (export .*)", result.stdout)
    assert estimate.low < estimate.drop < estimate.high
    assert f"Not certified, only the best estimate: {estimate.candidate.name}" in result.stdout
    assert bench(*shlex.split(command)).exit_code == 0
    model = harness.load_model("uncertified")
    [row] = harness.evaluate_model(model, tickets.eval, timing=False).rows
    assert (row.knob, row.score) == (estimate.candidate.knob, pytest.approx(found.baseline_score - estimate.drop))
    card = Path("uncertified/README.md").read_text()
    for figure in (f"{row.score:.2f}", f"{estimate.candidate.speedup_flops:.2f}x", "No limit on the drop is certified"):
        assert figure in card


@pytest.mark.parametrize(
    ("method", "knob", "message"),
    [("bert-nl", 1, "has no knob"), ("cascadebert", 1.5, "from 0 to 1, not 1.5"), ("deebert", np.nan, "not nan")],
)
def test_a_knob_that_the_rule_lacks_is_refused(run, tmp_path, method, knob, message):
    with pytest.raises(InputError, match=message):
        harness.export(run[0], tmp_path, method, 2, knob=knob)


def test_unlabelled_rows_count_if_they_are_new_and_like_the_scored_ones(configure, tickets, counted_clock, tmp_path):
    header, *rows = tickets.eval.read_text().splitlines()
    longer = [re.sub(r',("?)', r",\1" + "the " * 9, row, count=1) for row in rows]
    files = {"few": rows[:100], "pool": rows[100:], "long": longer}
    for name, lines in files.items():
        (tmp_path / f"{name}.csv").write_text("\n".join([header, *lines]))
    data = tickets.settings | {"eval": tmp_path / "few.csv", "unlabelled": str(tmp_path / "pool.csv")}
    config = configure(**data, methods=["bert-nl"], speedups=[2], timed_rows=4)
    held_out = harness.run(config).tasks["tickets"].unlabelled.held_out
    assert harness.recommend(config.out, max_drop=50).chosen.drop.unlabelled == 0
    for source in (tmp_path / "pool.csv", tickets.eval):  # the second has scored rows too
        found = harness.recommend(config.out, max_drop=50, unlabelled=source)
        assert found.chosen.drop.unlabelled == held_out > 0
        assert f"agreement with the baseline on {held_out} unlabelled" in found.describe()
        assert "assume that the unlabelled rows are from the same source" in found.describe()
    found = harness.recommend(config.out, max_drop=50, unlabelled=tmp_path / "long.csv")
    assert found.chosen.drop.unlabelled == 0
    assert (
        "The 400 unlabelled rows are left out, as they are unlike the scored ones: their lengths differ." in found.notes
    )


def test_a_given_baseline_may_have_seen_the_holdout(configure, tickets, fine_tuned):
    given = {"baseline": fine_tuned(["refunds", "praise"]), "metric": "macro-f1", "max_eval": 40, "timed_rows": 4}
    harness.run(config := configure(**tickets.settings | given, methods=["baseline"]))
    rows = harness.recommend(config.out).rows
    assert (rows["choosing"], rows["holdout"], rows["certifying"]) == (10, 0, 30)
    with pytest.raises(InputError, match="this run's metric is macro-f1"):
        harness.recommend(config.out, unlabelled=tickets.eval)


def test_a_least_speedup_takes_the_best_that_is_that_fast(run, counted_clock):
    found = harness.recommend(run[0], min_speedup=2.5, clock="throughput", methods=["bert-nl", "cascadebert"])
    fast = [c for c in found.candidates if c.speedup and c.speedup.low >= 2.5]
    assert found.chosen in fast
    assert found.chosen.choosing_drop == min(c.choosing_drop for c in fast)
    assert found.chosen.drop.bound > found.chosen.drop.value
    assert not harness.recommend(run[0], min_speedup=50, methods=["bert-nl"]).met


def test_a_model_that_is_recommended_on_native_is_served_there(configure, tickets, texts, counted_clock, tmp_path):
    config = configure(**tickets.settings, methods=["deebert"], runtime="native", max_eval=400, timed_rows=8)
    harness.run(config)
    found = harness.recommend(config.out, max_drop=20, export=tmp_path / "model")
    model = harness.load_model(tmp_path / "model")
    assert (found.chosen.method, found.chosen.runtime, model.runtime) == ("deebert", "native", "native")
    assert [answer.label for answer in model.predict(texts)] == labels_of(found.predictions)


def test_a_lower_precision_is_a_candidate_that_must_be_certified(run, counted_clock, monkeypatch):
    monkeypatch.setattr(candidates, "has_bf16", lambda where: True)
    seen = {}
    monkeypatch.setattr(decision.Judge, "decide", lambda self, said, *_: seen.update(said) or selection.Decision())
    harness.recommend(run[0], max_drop=20, methods=["baseline"])
    assert {option.subject.precision: said is None for option, said in seen.items()} == {"fp32": True, "bf16": False}


def test_copies_certify_nothing(configure, tickets, tmp_path, counted_clock):
    train, unseen = (file.read_text().splitlines() for file in (tickets.train, tickets.eval))
    (tmp_path / "copies.csv").write_text("\n".join(unseen[:1] + unseen[1:21] * 10 + train[1:101]))
    config = configure(**tickets.settings | {"eval": tmp_path / "copies.csv"}, methods=["baseline"], timed_rows=8)
    harness.run(config)
    assert harness.recommend(config.out).rows == {
        "choosing": 200,
        "holdout": 200,
        "certifying": 200,
        "seen": 100,
        "repeats": 180,
        "available": 300,
    }
    harness.run(config)
    assert not list(config.out.glob("recommendation.*"))
    (tmp_path / "copies.csv").write_text("\n".join(unseen))
    with pytest.raises(InputError, match="not those that were scored"):
        harness.recommend(config.out)


@pytest.mark.parametrize("method", ["bert-nl", "deebert", "cascadebert"])
def test_an_export_holds_no_code_or_path_and_gives_the_rows_answers(bench, run, exported, tickets, method):
    folder, row = exported[method], row_of(run, method)
    assert {file.suffix for file in folder.iterdir()} == {".json", ".safetensors", ".md", ".onnx"}
    assert not any(b"pytest-of" in file.read_bytes() for file in folder.iterdir())
    answers = list(csv.DictReader(io.StringIO(bench("predict", folder, tickets.eval, "--keep", "ID").stdout)))
    assert [answer["label"] for answer in answers] == labels_of(row.predictions)
    assert np.bincount([int(answer["exit"]) - 1 for answer in answers]).tolist() == row.exit_counts
    assert (answers[0]["row"], answers[0]["ID"]) == ("2", "T2000")


def test_a_static_export_loads_with_plain_transformers(exported, texts):
    theirs = transformers.pipeline("text-classification", str(exported["bert-nl"]))(texts[:20])
    ours = list(harness.load_model(exported["bert-nl"]).predict(texts[:20]))
    assert [(a["label"], pytest.approx(a["score"], abs=1e-5)) for a in theirs] == [
        (a.label, a.confidence) for a in ours
    ]


def test_an_early_exits_onnx_files_chain(run, exported, models, texts):
    inputs = dict(transformers.AutoTokenizer.from_pretrained(models.base)(texts[:5], padding=True, return_tensors="np"))
    traced = np.load(run[0] / row_of(run, "deebert").trace_file)["trace_logits"]
    for stage in range(3):
        session = onnxruntime.InferenceSession(exported["deebert"] / f"stage-{stage + 1}.onnx")
        logits, inputs["hidden"] = session.run(None, {value.name: inputs[value.name] for value in session.get_inputs()})
        np.testing.assert_allclose(logits, traced[stage, :5], atol=1e-5)


WITHOUT_TORCH = """
import json, sys
texts, card = json.load(sys.stdin)
exec(card)
label, confidence, exit = (output.tolist() for output in answer(texts))
assert not {"harness", "torch", "transformers", "onnx"} & set(sys.modules)

import harness
from harness.cli import app
ours = [answer.label for answer in harness.load_model(sys.argv[1], batch_size=1).predict(texts)]
app(["predict", *sys.argv[1:], "--out", "answers.jsonl"], standalone_mode=False)
assert not {"torch", "transformers"} & set(sys.modules)
print(json.dumps([label, confidence, exit, ours]))
"""


def test_the_cards_program_and_accelbench_serve_the_graph_without_torch(run, exported, tickets, texts, tmp_path):
    folder = exported["cascadebert"]
    program = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[-1]
    assert program.replace('["", "_2"]', '[""]') in (Path(__file__).parents[3] / "docs/settings.md").read_text()
    given = json.dumps([texts, program.replace("FOLDER", folder.as_posix())])
    command = sys.executable, "-c", WITHOUT_TORCH, folder, tickets.eval
    done = subprocess.run(command, input=given, text=True, capture_output=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    label, confidence, exits, ours = json.loads(done.stdout.splitlines()[-1])
    written = [json.loads(line) for line in (tmp_path / "answers.jsonl").read_text().splitlines()]
    assert [("praise", "refunds")[index] for index in label] == ours == [answer["label"] for answer in written]
    assert ours == labels_of(row_of(run, "cascadebert").predictions)
    in_torch = list(harness.load_model(folder, runtime="packed").predict(texts))
    assert exits == [answer.exit for answer in in_torch]
    assert confidence == pytest.approx([answer.confidence for answer in in_torch], abs=1e-4)


@pytest.mark.parametrize("method", ["bert-nl", "deebert"])
def test_confidences_are_those_at_the_runs_temperatures(run, exported, texts, method):
    row, traced = row_of(run, method), np.load(run[0] / row_of(run, method).trace_file)
    assert len(row.temperatures) == len(traced["trace_logits"]) and set(row.temperatures) != {1}
    expected = harness.TaskKind.ONE_LABEL.confidence(
        traced["logits"] / np.take(row.temperatures, traced["exits"])[:, None]
    )
    for runtime in (None, "packed"):
        model = harness.load_model(exported[method], runtime=runtime)
        assert bool(model.served) == (runtime is None)
        assert [answer.confidence for answer in model.predict(texts)] == pytest.approx(expected, abs=1e-4)
    assert "calibrated on the holdout" in (exported[method] / "README.md").read_text()


def test_another_knob_gets_the_temperatures_of_its_own_exits(run):
    stored, row = StoredRun(run[0], None, None), row_of(run, "deebert")
    policy = stored.subject(row).policy
    assert stored.temperatures(row, replace(policy, knob=row.knob + 1e-14)) == tuple(row.temperatures)
    assert stored.temperatures(row, replace(policy, knob=0)) != tuple(row.temperatures)


def test_predicting_streams(exported):
    read = itertools.count()
    answers = harness.load_model(exported["deebert"], batch_size=2).predict("the " * (384 + n) for n in read)
    assert [answer.cut for answer in itertools.islice(answers, 128)] == [False] * 127 + [True]
    assert next(read) == 128


@pytest.mark.parametrize("bad", ["one text", [None], [("a", "pair")], [3]])
def test_what_is_no_text_is_refused(exported, bad):
    with pytest.raises(InputError, match="text"):
        list(harness.load_model(exported["bert-nl"]).predict(bad))


def test_predictions_keep_every_row_and_start_no_formula(bench, exported):
    Path("new.csv").write_text('label;body\r\n=1+1;"the film\r\nwas great"\r\n\r\n-1;\r\n', newline="")
    for name in ("out.csv", "out.jsonl"):
        assert bench("predict", exported["deebert"], "new.csv", "--keep", "label", "--out", name).exit_code == 0
    assert [row["input_label"] for row in csv.DictReader(Path("out.csv").read_text().splitlines())] == ["'=1+1", "-1"]
    assert [json.loads(line)["input_label"] for line in Path("out.jsonl").read_text().splitlines()] == ["=1+1", "-1"]
    before = Path("out.csv").read_text()
    for words in (["new.csv", "--text", "absent"], ["out.csv"]):
        assert bench("predict", exported["deebert"], *words, "--out", "out.csv").exit_code == 2
    assert (Path("out.csv").read_text(), len(list(Path().iterdir()))) == (before, 3)


def test_an_export_replaces_an_earlier_ones_files_and_no_others(run, exported, tmp_path):
    folder = shutil.copytree(exported["deebert"], tmp_path / "model")
    (folder / "notes.txt").touch()
    manifest = harness.export(run[0], folder, "bert-nl", 3)
    assert {file.name for file in folder.iterdir()} == {*manifest.files, "accelbench.json", "notes.txt"}
    with pytest.raises(InputError, match="is no export"):
        harness.export(run[0], tmp_path, "bert-nl", 3)
    with pytest.raises(InputError, match=re.escape("Give --target. Choose from: 2.0, 3.0")):
        harness.export(run[0], folder, "bert-nl")


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("weights.safetensors", "cut", "is damaged"),
        ("model.onnx", "cut", "is damaged"),
        ("accelbench.json", '{"format_version": 99}', "upgrade accelbench"),
    ],
)
def test_a_damaged_or_newer_export_is_refused(exported, tmp_path, file, content, message):
    (shutil.copytree(exported["deebert"], tmp_path / "model") / file).write_text(content)
    with pytest.raises(InputError, match=message):
        harness.load_model(tmp_path / "model", runtime="packed" if file == "weights.safetensors" else None)


def test_only_in_torch_an_export_needs_its_plugin_with_the_same_rule(run, configure, tickets, tmp_path):
    (plugin := tmp_path / "margin.py").write_text(MARGIN)
    config = configure(**tickets.settings, plugins=[plugin], methods=["margin"], speedups=[2])
    harness.run(config)
    harness.export(config.out, tmp_path / "model", "margin")
    assert len(list(harness.load_model(tmp_path / "model").predict(["the film was great"]))) == 1
    with pytest.raises(InputError, match=r"of margin\.py\. Give that file as --plugin"):
        harness.load_model(tmp_path / "model", runtime="packed")
    plugin.write_text(MARGIN + "# a comment changes no answer")
    assert (
        harness.load_model(tmp_path / "model", plugins=[plugin]).policy.knob
        == harness.read_results(config.out).rows[1].knob
    )
    plugin.write_text(MARGIN.replace("- ranked[:, -2]", ""))
    with pytest.raises(InputError, match="not the one that this model was exported with"):
        harness.load_model(tmp_path / "model", plugins=[plugin], runtime="packed")


def test_eval_repeats_the_rows_figures_with_the_knob_frozen_and_stores_nothing(
    bench, run, exported, tickets, monkeypatch
):
    monkeypatch.setenv("BENCH_CACHE_DIR", "store")
    assert bench("eval", exported["deebert"], "--eval", tickets.eval, "--no-timing", "--out", "whole").exit_code == 0
    [row], scored = harness.read_results("whole").rows, row_of(run, "deebert")
    assert (row.score, row.knob, row.exit_counts, row.predictions) == (
        scored.score,
        scored.knob,
        scored.exit_counts,
        scored.predictions,
    )
    model = harness.load_model(exported["deebert"])
    [few] = harness.evaluate_model(model, tickets.eval, out="few", max_eval=9, timing_seconds=0).rows
    assert (few.knob, few.n_timed, set(few.matmul_ratios)) == (scored.knob, 9, {"latency", "throughput"})
    assert {path.name for path in Path().iterdir()} == {"whole", "few"}
    assert "nothing was trained" in bench("report", "few").stdout
    assert "has no local.json" in bench("recommend", "few").stderr
    assert "holds a run" in bench("eval", exported["deebert"], "--eval", tickets.eval, "--out", run[0]).stderr


def test_the_gate_holds_one_model_to_another_whatever_their_order_of_labels(bench, exported, fine_tuned, tickets):
    def evaluated(name, model, *more):
        flags = "--eval", tickets.eval, "--text", "body", "--label", "queue", "--no-timing", "--out", name
        assert bench("eval", model, *flags, *more).exit_code == 0
        return name

    plain = evaluated("plain", fine_tuned(["REFUNDS", "PRAISE"]))
    mapped = evaluated("mapped", fine_tuned(["LABEL_0", "LABEL_1"]), "--label-map", "LABEL_0=refunds,LABEL_1=praise")
    swapped, deeper = evaluated("swapped", fine_tuned(["praise", "refunds"])), evaluated("deeper", exported["bert-nl"])
    assert [bench("check", plain, other).exit_code for other in (mapped, swapped, deeper)] == [0, 1, 1]


def test_a_regression_is_recommended_served_and_evaluated(configure, tickets, counted_clock, tmp_path):
    for name in ("train", "eval"):
        text = getattr(tickets, name).read_text().replace("refunds", "1.5").replace("praise", "4")
        (tmp_path / f"{name}.csv").write_text(text)
    files = {name: tmp_path / f"{name}.csv" for name in ("train", "eval")}
    config = configure(**tickets.settings | files, metric="spearman", methods=["pabee"], max_eval=40, timed_rows=4)
    harness.run(config)
    found = harness.recommend(config.out, min_speedup=1.5, export=tmp_path / "model")
    model = harness.load_model(tmp_path / "model")
    [row] = harness.evaluate_model(model, files["eval"], out=tmp_path / "eval", max_eval=40, timing=False).rows
    np.testing.assert_allclose(unpack(row.predictions, 40), unpack(found.predictions, 40), atol=1e-4)
    [answer] = model.predict(["the film was great"])
    assert (found.classes, row.metric, type(answer.label), answer.confidence) == ([], "spearman", float, None)


def test_an_export_serves_as_a_baseline_and_is_not_then_replaced(configure, tickets, exported):
    config = configure(**tickets.settings, baseline=str(exported["bert-nl"]), methods=["baseline"], max_eval=9)
    assert harness.run(config).rows[0].temperatures is None
    assert "may have seen the holdout" in harness.export(config.out, config.out / "model", "baseline").not_calibrated
    with pytest.raises(InputError, match="the model that this run started from"):
        harness.export(config.out, exported["bert-nl"], "baseline")


def test_a_table_is_read_by_the_exports_columns_or_refused(run, tmp_path, fine_tuned):
    harness.export(run[0], tmp_path, "baseline")
    model, texts = harness.load_model(tmp_path), ["the film was great", "the meal was awful", "it was great"]
    for table in (pandas.DataFrame({"id": list("abc"), "body": texts}), {"body": texts}):
        assert list(model.predict(table)) == list(model.predict(texts))
    for table in (pandas.DataFrame({"other": texts}), {"T1": texts[0]}, {"body": texts[0]}):
        with pytest.raises(InputError, match="no column of texts named body"):
            model.predict(table)
    with pytest.raises(InputError, match="given a whole dict"):
        harness.load_model(fine_tuned(["a", "b"])).predict({"text": texts})


def test_onnx_and_the_folder_are_checked_before_anything_is_timed(configure, models, monkeypatch, tmp_path):
    harness.run(config := configure(methods=["berxit"], backbone=models.four, max_train=32, max_eval=64, speedups=[2]))
    with pytest.raises(InputError, match="its head 'berxit' has no ONNX form"):
        harness.export(config.out, tmp_path, "berxit", onnx=True)
    found = harness.recommend(config.out, max_drop=99, export=tmp_path, onnx=True)
    assert (found.chosen.method, (tmp_path / "model.onnx").exists()) == ("baseline", True)
    assert "BERxiT is left out: its head 'berxit' has no ONNX form." in found.notes

    monkeypatch.setattr(selection, "time_workload", None)
    monkeypatch.setattr(onnx_graph, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="The baseline can't be written as ONNX: a stage's weights are over"):
        harness.recommend(config.out, export=tmp_path, onnx=True)
    (tmp_path / "predictor.json").write_text("mine")
    with pytest.raises(InputError, match=r"predictor\.json is not the earlier export's"):
        harness.recommend(config.out, export=tmp_path)
    (config.out / "recommendation.md").write_text("mine")
    with pytest.raises(InputError, match=r"recommendation\.md would be replaced"):
        harness.recommend(config.out)


def test_an_export_whose_weights_hold_nan_is_refused(run, tmp_path):
    harness.export(run[0], tmp_path, "deebert", 2)
    weights = {name: tensor.clone() for name, tensor in load_file(tmp_path / "weights.safetensors").items()}
    weights["parts.3.head.linear.bias"][0] = float("nan")
    save_file(weights, tmp_path / "weights.safetensors")
    with pytest.raises(InputError, match=r"these weights hold NaN: parts\.3\.head"):
        harness.load_model(tmp_path, runtime="packed")


def test_a_ladder_of_a_run_in_bf16_is_certified_timed_and_served_as_its_graph(configure, counted_clock, tmp_path):
    options = {"ladder": {"rungs": ["ngram", "baseline"], "cost": "flops"}}
    sizes = {"max_train": 64, "max_eval": 64, "timed_rows": 4, "speedups": [2]}
    config = configure(methods=["ladder"], options=options, precision="bf16", match="flops", **sizes)
    harness.run(config)
    found = harness.recommend(config.out, max_drop=99, export=tmp_path)
    assert (found.chosen.method, found.chosen.runtime, found.chosen.precision) == ("ladder", "onnx", "fp32")
    model = harness.load_model(tmp_path)
    said = [
        model.labels.index(one.label)
        for one in model.predict(harness.load_task("demo", max_eval=64).scored["dev"].inputs.texts)
    ]
    assert model.served
    assert said == unpack(found.predictions, 64).tolist()


@pytest.mark.parametrize("onnx", [False, True])
def test_an_int8_ladder_is_timed_and_served_on_native_unless_onnx_is_asked_for(
    configure, counted_clock, tmp_path, onnx
):
    config = configure(methods=["int8-ladder"], speedups=[2], runtime="native", timed_rows=8)
    harness.run(config)
    exported = harness.export(config.out, tmp_path / "row", "int8-ladder", onnx=onnx)
    found = harness.recommend(config.out, max_drop=30, export=tmp_path / "best", onnx=onnx)
    assert (found.chosen.method, found.chosen.runtime) == ("int8-ladder", "onnx" if onnx else "native")
    assert exported.graph == bool(harness.load_model(tmp_path / "best").served) == onnx
