"""From a user's rows to a task: classes, scores, the split, and `bench data`."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.tasks.own import class_names, read_labelled, read_own, split_of, stratified, text_key
from harness.tasks.spec import MAX_CLASSES, DataSpec
from harness.tasks.summary import describe_data
from harness.tasks.task import Inputs, Split
from reports.errors import InputError


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(labels, texts=None, name="train.csv", header=("text", "label")):
    texts = texts or [f"{name} {index}" for index in range(len(labels))]
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *zip(texts, labels, strict=True)])
    return name


def labelled(labels, **fields):
    return read_labelled(save(labels), DataSpec(**fields))


def split(labels, texts=None):
    texts = texts or range(len(labels))
    return Split(Inputs([(str(text),) for text in texts]), np.array(labels), np.arange(len(labels)))


def test_the_spec_takes_lenient_spellings():
    spec = DataSpec(text="review", metric="Macro_F1", separator="TAB", positive=1)
    assert (spec.text, spec.metric, spec.separator, spec.positive) == (("review",), "macro-f1", "\t", "1")


@pytest.mark.parametrize(
    ("field", "value"),
    [("text", ["a", "b", "c"]), ("metric", "auc"), ("encoding", "hex"), ("separator", ";;"), ("eval_share", 1)],
)
def test_the_spec_refuses_a_bad_value(field, value):
    with pytest.raises(InputError, match=f"Bad value .* '{field}'"):
        DataSpec.parse({field: value}, "data option")


@pytest.mark.parametrize(
    ("labels", "fields", "more", "classes"),
    [
        (["b", "10", "2", "a", "-1"], {}, (), ("-1", "2", "10", "a", "b")),
        (["c", "b"], {}, ("z", "b", "a"), ("b", "c", "z", "a")),
        (["YES", "no"], {"metric": "f1"}, (), ("no", "YES")),
        (["1"], {"metric": "f1"}, ("0", "1"), ("0", "1")),
        (["ham", "spam"], {"metric": "f1", "positive": "ham"}, (), ("spam", "ham")),
        (["0", "1"], {"metric": "f1", "positive": "0"}, (), ("1", "0")),
        (["1", "2"], {"metric": "spearman"}, (), ()),
    ],
)
def test_classes_have_an_order_of_their_own(labels, fields, more, classes):
    for order in (labels, labels[::-1]):
        assert class_names(labelled(order), DataSpec(**fields), more) == classes


@pytest.mark.parametrize(
    ("labels", "fields", "message"),
    [
        (["ham", "spam"], {"metric": "f1"}, "--positive: 'ham', 'spam'"),
        (["ham", "spam"], {"metric": "f1", "positive": "eggs"}, "'eggs' is not in train.csv"),
        (["a", "b", "c"], {"metric": "f1"}, "has 3: .*macro-f1"),
        (["a", "a"], {}, "single class: 'label' is 'a'"),
        (["1", "1.0"], {"metric": "spearman"}, "single score"),
        (["a", "b"], {}, "too few different texts"),
        (["1", "nan"], {"metric": "spearman"}, "row 3: the score 'nan'"),
        (["1", "1e999"], {"metric": "spearman"}, "row 3: the score '1e999'"),
        (["1", "1_0"], {"metric": "spearman"}, "row 3: the score '1_0'"),
        (["900", "1,200"], {"metric": "spearman"}, "row 3: .*decimals or thousands"),
        (["1.200", "3,5"], {"metric": "spearman"}, "row 3: .*decimals or thousands"),
        (range(MAX_CLASSES + 1), {}, "limit of 10,000 classes.*--metric spearman"),
    ],
)
def test_labels_that_make_no_task_are_refused(labels, fields, message):
    with pytest.raises(InputError, match=message):
        read_own("mine", DataSpec(train=save(labels), **fields))


def test_scores_may_have_decimal_commas():
    assert split_of(labelled(["3,5", "1,250", "-2"], metric="spearman"), ()).labels.tolist() == [3.5, 1.25, -2]


@pytest.mark.parametrize("labels", [["Pos", "pos"], ["01", "1", "1.0"], ["cafe\u0301", "caf\xe9"]])
def test_labels_that_look_alike_stay_apart_with_a_warning(caplog, labels):
    assert class_names(labelled(labels), DataSpec()) == tuple(labels)
    assert f"different classes: {', '.join(map(repr, labels))}" in caplog.text


def test_many_numbers_stay_classes_and_suggest_spearman(caplog):
    labelled([1, 2, 3, 4, 5] * 4)
    assert not caplog.text
    assert len(class_names(labelled([score / 10 for score in range(50)]), DataSpec())) == 50
    assert "--metric spearman" in caplog.text


def test_an_eval_file_is_scored_whole_by_the_training_classes():
    train = save(["b", "a", "c"], ["one", "two", "three"], header=("Review", "Topic"))
    dev = save(["c", "b"], [" ONE", "four"], "dev.csv", header=("review", "topic"))
    task, splits = read_own("mine", DataSpec(train=train, eval=dev, label="topic", metric="matthews"))
    assert (task.title, task.metric, task.labels) == ("mine", "matthews", ("a", "b", "c"))
    assert (task.text_columns, task.label_column) == (("Review",), "Topic")
    assert (splits["train"].labels.tolist(), splits["dev"].labels.tolist()) == ([1, 0, 2], [2, 1])
    assert task.note == "1 of the 2 rows of dev.csv are copies of a text in train.csv."


def test_a_label_only_in_eval_is_refused_with_its_row():
    spec = DataSpec(train=save(["a", "b"]), eval=save(["a", "B", "c"], name="dev.csv"))
    with pytest.raises(InputError, match=r"dev.csv, row 3: the label 'B' .*'c'"):
        read_own("mine", spec)


def test_without_an_eval_file_a_fifth_of_each_class_is_scored():
    task, splits = read_own("mine", DataSpec(train=save(["a"] * 20 + ["b"] * 10 + ["c"])))
    assert np.bincount(splits["train"].labels).tolist() == [16, 8, 1]
    assert splits["dev"].ids.tolist() == [2, 10, 11, 13, 27, 29]
    assert task.note.startswith("Scored on 6 of the 31 rows of train.csv")


def test_scores_are_set_aside_from_every_tenth():
    aside = stratified(split(np.arange(100.0)), 0.2, regression=True)
    assert aside.reshape(10, 10).sum(1).tolist() == [2] * 10


def test_many_small_classes_still_give_the_share():
    assert stratified(split(np.arange(100) // 2), 0.2, regression=False).sum() == 20


def test_copies_differ_only_in_case_and_white_space():
    assert text_key((" A  good\nfilm", "É")) == text_key(("a good film\xa0", "é"))
    assert len({text_key(row) for row in [("a b", "c"), ("a", "b c"), ("c", "a b"), ("a b c",)]}) == 4


@given(
    rows=st.lists(st.tuples(st.text("aAb ", max_size=3), st.integers(0, 3)), min_size=1, max_size=40),
    share=st.floats(0.01, 0.99),
    regression=st.booleans(),
)
def test_the_split_keeps_copies_together_and_every_class_in_training(rows, share, regression):
    texts, labels = zip(*rows, strict=True)
    aside = stratified(split(labels, texts), share, regression)
    keys = np.array([" ".join(text.lower().split()) for text in texts])
    assert set(keys[aside]).isdisjoint(keys[~aside])
    if regression:
        assert not aside.all() and aside.any() == (len(set(keys)) > 1)
    else:
        assert set(np.array(labels)[~aside]) == set(labels)


def test_the_summary_reports_what_a_run_would_refuse(caplog):
    summary = describe_data(save(["a", "a"]), save(["a", "b"], name="dev.csv"), metric="f1")
    assert (summary.labels, summary.eval_only_labels) == ({"a": 2}, ("b",))
    assert "single class" in caplog.text and "row 3: the label 'b'" in caplog.text


def test_the_summary_of_scores_has_no_classes():
    summary = describe_data(save([1, 2.5, 4]), metric="spearman")
    assert (summary.labels, summary.scores.min, summary.scores.median, summary.scores.max) == ({}, 1, 2.5, 4)


def test_bench_data_shows_what_was_read(bench):
    train = save(["NA", "01", "NA", "NA"], ["good", "GOOD ", "", "dull"])
    dev = save(["NA", "new"], ["Dull", "fine"], "dev.csv")
    result = bench("data", train, "--eval", dev, "--json")
    found = json.loads(result.stdout)
    assert (found["rows"], found["labels"], found["eval"]["rows"]) == (4, {"01": 1, "NA": 3}, 2)
    assert [found[key] for key in ("duplicates", "conflicts", "empty_texts", "overlap")] == [1, 1, 1, 1]
    assert found["length_characters"]["text"] == {"min": 0, "median": 4, "p95": pytest.approx(4.85), "max": 5}
    assert "empty text are kept: 1, the first in row 4" in result.stderr
    shown = bench("data", train, "--eval", dev).stdout
    assert "3   75.0%  'NA'" in shown and "Overlap: 1 of 2 eval rows" in shown and "only in eval: 'new'" in shown


def test_bench_data_reads_pairs(bench):
    Path("pairs.tsv").write_text("a\tb\tsame\nx\tyy\t1\nx\tzzz\t0\n")
    found = json.loads(bench("data", "pairs.tsv", "--text", "a", "--text", "B", "--json").stdout)
    assert (found["text_columns"], found["label_column"], found["duplicates"]) == (["a", "b"], "same", 0)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["absent.csv"], "does not exist"),
        (["."], "is a folder"),
        (["hub:a:b:c:d"], "hub:NAME:CONFIG:SPLIT"),
        (["train.csv", "--text", "review"], "no column 'review'. Its columns are 'text', 'label'"),
        (["train.csv", "--text", "label", "--label", "label"], "must differ"),
        (["train.csv", "--encoding", "ansii"], "cp1252"),
    ],
)
def test_bench_data_exits_with_2_on_bad_input(bench, words, message):
    save(["a", "b"])
    result = bench("data", *words)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
