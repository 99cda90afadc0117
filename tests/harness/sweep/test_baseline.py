"""A run on own data, and with a classifier that is already fine-tuned."""

import csv
import json
import re
from pathlib import Path

import pytest
import torch
import transformers

import harness
from harness import InputError
from harness.models.labels import output_labels
from reports.vectors import unpack


@pytest.fixture
def given(configure, tickets, tmp_path):
    """The tiny settings name a backbone, which a baseline from a higher layer replaces."""
    return lambda folder, **more: configure(baseline=folder, **tickets.settings | {"methods": ["baseline"]} | more)


def plain_answers(folder, texts):
    with torch.no_grad():
        return [answer["label"] for answer in transformers.pipeline("text-classification", folder)(texts)]


def test_the_baseline_is_the_given_model_as_it_stands(given, fine_tuned, tickets):
    folder = fine_tuned(["Refunds", "PRAISE"], max_length=40)
    config = given(folder, methods=["table1"], max_eval=400, speedups=[2])
    results = harness.run(config)
    record, rows = results.tasks["tickets"], list(csv.DictReader(tickets.eval.open()))
    assert (record.labels, record.conditions.max_length, config.backbone) == (("praise", "refunds"), 40, folder)
    expected = [label.lower() for label in plain_answers(folder, [row["body"] for row in rows])]
    assert [record.labels[int(index)] for index in unpack(results.rows[0].predictions, 400)] == expected
    assert 60 < results.rows[0].score == sum(map(str.__eq__, expected, (row["queue"] for row in rows))) / 4
    assert not results.failed
    assert "is the baseline as it stands" in (config.out / "table.md").read_text("utf-8")


def test_another_label_map_is_another_baseline(given, fine_tuned):
    folder = fine_tuned(["LABEL_0", "LABEL_1"])
    maps = ({"LABEL_0": "refunds", "1": "Praise"}, {"label_0": "praise", "LABEL_1": "refunds"})
    right, wrong = (harness.run(given(folder, label_map=mapping)).rows[0].score for mapping in maps)
    assert 60 < right == pytest.approx(100 - wrong)


@pytest.mark.parametrize(
    ("labels", "settings", "message"),
    [
        (["LABEL_0", "LABEL_1"], {}, "is named 'praise', 'refunds'. Say which is which with --label-map"),
        (["refunds", "praise", "spam"], {}, "has 3 outputs"),
        (["refunds", "praise"], {"label_map": {"refund": "praise"}}, "Did you mean 'refunds'?"),
        (["refunds", "praise"], {"eval": None}, "Give rows that it has not seen as --eval"),
        (["refunds", "praise"], {"calibrate": "holdout"}, "may have seen the training rows"),
    ],
)
def test_what_does_not_fit_is_refused(given, fine_tuned, labels, settings, message):
    with pytest.raises(InputError, match=re.escape(message)):
        harness.plan(given(fine_tuned(labels), **settings))


def test_a_model_that_is_not_fine_tuned_is_no_baseline(given, models):
    with pytest.raises(InputError, match="is a BertModel, not a fine-tuned sequence classifier"):
        harness.plan(given(models.four))


def test_rows_that_it_may_have_seen_are_not_scored(given, fine_tuned, tickets, tmp_path):
    train, unseen = (file.read_text().splitlines() for file in (tickets.train, tickets.eval))
    (tmp_path / "mixed.csv").write_text("\n".join(unseen[:21] + [line.replace("the", "The") for line in train[1:8]]))
    record = harness.run(given(fine_tuned(["refunds", "praise"]), eval=tmp_path / "mixed.csv")).tasks["tickets"]
    assert record.conditions.rows["dev"] == 20
    assert re.search(r"7 of the 27 rows .* They are left out", record.note)


def test_no_knob_is_tuned_on_its_training_rows(given, fine_tuned, tmp_path):
    config = given(fine_tuned(["refunds", "praise"]), methods=["bert-nl", "deebert"], speedups=[2], max_train=16)
    assert [search.method for search in harness.tune(config, 1, tmp_path / "tuned.toml").searches] == ["bert-nl"]
    assert harness.load_config(tmp_path / "tuned.toml").data == config.data


@pytest.mark.parametrize(
    ("outputs", "labels", "mapping", "expected"),
    [
        ("NEG POS", "pos neg", {}, "neg pos"),
        ("a A", "A a", {}, "a A"),
        ("LABEL_0 LABEL_1", "1 0", {}, "0 1"),
        ("LABEL_0 LABEL_1", "0 1", {"LABEL_0": "1", "LABEL_1": "0"}, "1 0"),
        ("1 0", "0 1", {}, "1 0"),
        ("x y z", "y", {}, "x y z"),
        ("LABEL_0 LABEL_1 LABEL_2", "1 2", {}, None),
        ("NEG POS", "0 1", {}, None),
        ("Spam ham", "SPAM spam", {}, None),
        ("a a", "a", {}, None),
        ("a b", "a b", {"a": "b"}, None),
    ],
)
def test_outputs_are_matched_by_name_or_not_at_all(outputs, labels, mapping, expected):
    if expected:
        assert output_labels(outputs.split(), labels.split(), mapping) == tuple(expected.split())
    else:
        with pytest.raises(InputError, match="--label-map"):
            output_labels(outputs.split(), labels.split(), mapping)


def test_a_run_on_own_data_counts_the_rows_that_are_cut_and_names_no_folder(bench, configure, tickets):
    flags = ["--train", tickets.train, "--text", "body", "--label", "queue", "--max-length", 10, "--max-eval", 400]
    flags += ["--task", "labels"]
    result = bench("run", "--config", configure.file, "--methods", "baseline", *flags, "--out", "o")
    record = harness.read_results("o").tasks["labels"]
    scored = harness.load_task("train", own=harness.DataSpec(train=str(tickets.train), text="body", label="queue"))
    cut = sum(len(text.split()) > 8 for (text,) in scored.scored["dev"].inputs.texts)
    assert 0 < cut == record.rows_cut["dev"]
    assert f"{cut} of 400 dev rows are cut at 10 tokens" in result.stderr
    assert f"{cut} dev rows were cut at 10 tokens" in Path("o/table.md").read_text("utf-8")
    assert json.loads(Path("o/results.json").read_text())["config"]["data"]["labels"]["train"] == ".../train.csv"
    assert not any("my data" in file.read_text("utf-8") for file in Path("o").glob("*.*") if file.name != "local.json")


def test_labels_that_look_like_paths_or_markup_stay_as_written(configure, tmp_path):
    labels = ["/billing/refund", "=1+1", "a_b & <c>"]
    rows = [{"q": f"the film {n}", "a": f"was good {n}", "label": labels[n % 3]} for n in range(60)]
    (tmp_path / "pairs.jsonl").write_text("\n".join(map(json.dumps, rows)))
    config = configure(
        tasks=None, train=tmp_path / "pairs.jsonl", text=["q", "a"], methods=["baseline"], metric="macro-f1"
    )
    assert harness.run(config).tasks["pairs"].labels == tuple(labels)
    manifest = harness.export(config.out, tmp_path / "model", "baseline")
    assert (manifest.labels, manifest.text_columns) == (tuple(labels), ("q", "a"))
    assert harness.load_model(tmp_path / "model").labels == tuple(labels)
