"""A task of several labels a text, from its file to a deployed model."""

import csv
import json
from itertools import compress
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers

import harness
from harness.tasks import demo
from harness.training.thresholds import best_offsets
from methods.deebert import DeeBert
from reports.vectors import unpack

NAMES = ("bad", "good", "long")


@pytest.fixture(scope="module")
def tagged(tmp_path_factory):
    """The demo's texts. A long one is `bad` or `good`, and a short one `good` or nothing."""
    folder, found = tmp_path_factory.mktemp("tagged"), {}
    for name, split in zip(("train", "eval"), demo.generate().values(), strict=True):
        texts, good = [text for (text,) in split.inputs.texts[:300]], split.labels[:300] == 1
        long = np.array([len(text) > 40 for text in texts])
        marks = np.column_stack([long & ~good, good, long])
        lines = (
            json.dumps({"text": text, "tags": list(compress(NAMES, row))})
            for text, row in zip(texts, marks, strict=True)
        )
        found[name] = folder / f"{name}.jsonl"
        found[name].write_text("\n".join(lines))
    return SimpleNamespace(**found, texts=texts, marks=marks, settings=found | {"tasks": ["tags"], "speedups": [2]})


@pytest.fixture(scope="module")
def run(configure, tagged, models):
    options = {"cascade": {"stages": [{"method": "bert-nl", "at": 4}, "baseline"]}}
    training = {"min_updates": 30}
    config = configure(methods=["cascade"], backbone=models.four, options=options, training=training, **tagged.settings)
    rows = {row.method: row for row in harness.run(config).rows}
    said = {name: unpack(row.predictions, row.n_eval) for name, row in rows.items()}
    return SimpleNamespace(config=config, folder=config.run_folder, rows=rows, said=said)


def as_marks(answers):
    return [[name in labels for name in NAMES] for labels in answers]


def pipeline_labels(folder, texts):
    scored = transformers.pipeline("text-classification", str(folder), top_k=None)(texts, batch_size=100)
    return [[one["label"] for one in row if one["score"] > 0.5] for row in scored]


def test_it_learns_and_the_table_says_how_it_is_scored(run, tagged):
    said, gold = run.said["baseline"], tagged.marks
    assert run.rows["baseline"].score == pytest.approx(200 * (said & gold).sum() / (said.sum() + gold.sum()))
    assert run.rows["baseline"].score > 200 * gold.mean() / (1 + gold.mean()) + 10  # over giving every label
    assert (run.rows["cascade"].status, run.rows["cascade"].disagreements) == ("ok", 0)
    table = (run.folder / "table.md").read_text()
    assert "micro-F1" in table
    assert "thresholds that were set on the holdout" in table
    assert harness.check(run.folder, run.folder).passed


def test_a_cascade_ends_in_the_very_baseline(run, same_weights):
    plan = harness.plan(run.config)
    [entries] = plan.entries.values()
    baseline, cascade = (plan.evaluation(entry, "dev").predictor() for entry in entries)
    assert same_weights(baseline.stages[0], cascade.stages[-1])


def test_transformers_gives_the_exported_baselines_answers(run, tagged, tmp_path):
    harness.export(run.folder, tmp_path, "baseline")
    assert as_marks(pipeline_labels(tmp_path, tagged.texts)) == run.said["baseline"].tolist()


def test_an_exported_cascade_predicts_and_evaluates_as_it_was_scored(run, tagged, bench, tmp_path):
    harness.export(run.folder, "model", "cascade")
    assert bench("predict", "model", tagged.eval, "--keep", "tags", "--out", "answers.csv").exit_code == 0
    with (tmp_path / "answers.csv").open() as file:
        answers = list(csv.DictReader(file))
    assert as_marks(row["label"].split(";") for row in answers) == run.said["cascade"].tolist()
    assert as_marks(json.loads(row["tags"]) for row in answers) == tagged.marks.tolist()
    early = [float(row["confidence"]) for row in answers if row["exit"] == "1"]
    assert min(early) > run.rows["cascade"].knob >= 0.5
    [row] = harness.evaluate_model(harness.load_model("model"), tagged.eval, timing=False).rows
    assert (row.score, row.predictions) == (run.rows["cascade"].score, run.rows["cascade"].predictions)


def test_recommend_bounds_the_drop_and_shows_each_label(run):
    found = harness.recommend(run.folder, max_drop=50)
    assert found.metric == "micro-f1"
    assert [one.label for one in found.classes] == list(NAMES)
    assert found.score >= found.baseline_score - 50


@pytest.fixture(scope="module")
def given(models, tmp_path_factory):
    """A checkpoint that transformers alone has saved, with its labels in another order than the data's."""
    folder = tmp_path_factory.mktemp("given")
    torch.manual_seed(0)
    transformers.AutoModelForSequenceClassification.from_pretrained(
        models.small, id2label={0: "long", 1: "bad", 2: "good"}, problem_type="multi_label_classification"
    ).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(models.small).save_pretrained(folder)
    return folder


def test_a_given_checkpoint_keeps_transformers_answers(configure, tagged, given, tmp_path):
    expected = as_marks(pipeline_labels(given, tagged.texts))
    [scored] = harness.evaluate_model(harness.load_model(given), tagged.eval, out=tmp_path, timing=False).rows
    assert unpack(scored.predictions, scored.n_eval).tolist() == expected
    config = configure(methods=["bert-nl"], baseline=str(given), max_train=8, **tagged.settings)
    row, student = harness.run(config).rows
    ids = np.load(config.run_folder / row.trace_file)["ids"]
    assert unpack(row.predictions, row.n_eval).tolist() == np.array(expected)[ids].tolist()
    plan = harness.plan(config)
    [(_, entry)] = plan.entries.values()
    holdout = entry.experiment.data.holdout
    [logits] = plan.evaluation(entry, "dev").trace(holdout.inputs).logits
    assert student.score and not best_offsets(logits, holdout.labels, "micro-f1").any()  # a student has its own


def test_a_model_of_columns_is_evaluated_on_them_and_may_have_just_one(configure, tagged, models, tmp_path):
    file = tmp_path / "marks.csv"
    with file.open("w", newline="") as stream:
        rows = zip(tagged.texts[:60], tagged.marks[:60].astype(int), strict=True)
        csv.writer(stream).writerows([("text", *NAMES), *((text, *marks) for text, marks in rows)])
    config = configure(methods=["baseline"], backbone=models.small, train=file, eval=file, label_columns="good")
    [row] = harness.run(config).rows
    harness.export(config.run_folder, tmp_path / "model", "baseline")
    model = harness.load_model(tmp_path / "model")
    [again] = harness.evaluate_model(model, file, out=tmp_path / "eval", timing=False).rows
    assert (again.metric, again.score, again.predictions) == ("micro-f1", row.score, row.predictions)
    assert {answer.label for answer in model.predict(tagged.texts)} <= {(), ("good",)}


def test_a_baseline_of_another_kind_is_refused(configure, tagged, tickets, given, fine_tuned):
    with pytest.raises(harness.InputError, match="gives a text several labels, and tickets has one label"):
        harness.plan(configure(baseline=str(given), **tickets.settings))
    with pytest.raises(harness.InputError, match="gives a text one label, and tags has several labels"):
        harness.plan(configure(baseline=fine_tuned(NAMES), **tagged.settings))


def test_a_method_that_does_not_declare_the_kind_declines_it_wherever_it_is_needed(configure, tagged, register):
    @register
    class Heir(DeeBert):
        name = "heir"

    compose = {"lean": {"method": "int8", "of": "heir"}, "mine": {"method": "deebert"}}
    [entries] = harness.plan(
        configure(methods=["heir", "lean", "mine"], compose=compose, **tagged.settings)
    ).entries.values()
    reason = "heir doesn't declare that it can give a text several labels"
    assert [str(entry.problem) for entry in entries[1:]] == [reason, reason, "None"]


def test_the_presets_recipe_for_several_labels_is_for_them_alone_and_gives_way(configure):
    config = configure(preset="laptop", options={"kd": {"min_updates": 5}})
    assert config.method("baseline", "demo").min_updates == 0
    assert config.method("baseline", "demo", several_labels=True).min_updates == 1000
    assert config.method("kd", "demo", several_labels=True).min_updates == 5
