"""Rows with any number of labels, in each form that they come in."""

import csv
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import DataSpec, InputError, describe_data, load_task
from harness.tasks.user_data import read_own

NAMES = ("billing", "late fee", "refund")
TAGS = [["billing"], ["refund", "billing"], [], ["late fee", "refund"], ["refund"], ["late fee", "billing", "refund"]]
MARKS = [[name in tags for name in NAMES] for tags in TAGS]
TEXTS = [f"this is ticket number {number}" for number in range(len(TAGS))]


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(rows, header=("text", "tags"), name="train.csv"):
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return name


def cells(written, name="train.csv"):
    return table([(f"this is ticket number {number}", cell) for number, cell in enumerate(written)], name=name)


def columns(yes="1", no="0", header=("text", *NAMES), below=(), name="train.csv"):
    rows = [(text, *(yes if mark else no for mark in marks)) for text, marks in zip(TEXTS, MARKS, strict=True)]
    return table([*rows, *below], header, name)


def json_lines(tags=TAGS):
    lines = (json.dumps({"text": text, "tags": one}) for text, one in zip(TEXTS, tags, strict=True))
    Path("train.jsonl").write_text("\n".join(lines))
    return "train.jsonl"


def parquet():
    pq.write_table(pa.table({"text": TEXTS, "tags": TAGS}), "train.parquet")
    return "train.parquet"


def read(train, **fields):
    task, splits = read_own("mine", DataSpec(**{"train": train, "eval": train} | fields))
    return task, splits["dev"].labels.tolist()


FORMS = {
    "json": json_lines,
    "json with a lone name and a null": lambda: json_lines(["billing", TAGS[1], None, *TAGS[3:]]),
    "parquet": parquet,
    "semicolons": lambda: cells(map(";".join, TAGS)),
    "bars": lambda: cells(map(" | ".join, TAGS)),
    "commas": lambda: cells(map(", ".join, TAGS)),
    "repeats and other spellings": lambda: cells(["billing;Billing;", *map(";".join, TAGS[1:])]),
    "python": lambda: cells(map(str, TAGS)),
    "json in a cell": lambda: cells(map(json.dumps, TAGS)),
    "columns": columns,
    "columns of booleans": lambda: columns("TRUE", "FALSE"),
    "columns of crosses": lambda: columns("x", ""),
    "columns beside an unusual name": lambda: columns("1.00E+00", "0.0", ("comment_text", *NAMES)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_task_unasked(form):
    task, marks = read(FORMS[form]())
    assert (task.labels, task.several_labels, task.metric, marks) == (NAMES, True, "micro-f1", MARKS)


@pytest.mark.parametrize(
    ("written", "fields"),
    [
        (lambda tags: str(np.array(tags)), {"metric": "micro-f1"}),
        (lambda tags: "{" + ",".join(tags) + "}", {"metric": "micro-f1"}),
        ("\n".join, {"metric": "micro-f1"}),
        (" / ".join, {"label_separator": "/", "metric": "macro-f1"}),
    ],
)
def test_other_forms_are_read_when_asked(written, fields):
    task, marks = read(cells(map(written, TAGS)), **fields)
    assert (task.labels, marks) == (NAMES, MARKS)


def test_named_columns_may_stand_among_others_and_above_their_totals():
    file = columns(below=[("Total", 3, 2, 4)])
    task, marks = read(file, label_columns="refund, billing", text="text")
    assert (task.labels, marks) == (("billing", "refund"), [row[::2] for row in MARKS])


def test_numbers_go_by_value():
    task, marks = read(cells(["4", "8,20,25", "4,8", "20,25"]))
    assert (task.labels, marks[1]) == (("4", "8", "20", "25"), [False, True, True, True])


def test_the_scored_rows_are_read_as_several_where_each_has_one():
    _, marks = read(json_lines(), eval=cells(["refund", "billing", ""], "eval.csv"))
    assert marks == [[False, False, True], [True, False, False], [False, False, False]]


@pytest.mark.parametrize("classes", [["a;b", "c;d"], ["Food, Drink", "Food", "Toys"], ["['a']", "['b']"], ["x|y", "z"]])
def test_classes_that_hold_a_separator_stay_classes_with_a_warning(classes, caplog):
    task, _ = read(cells(classes))
    assert (set(task.labels), task.several_labels) == (set(classes), False)
    assert "is read as one class. If it lists labels, give --metric micro-f1" in caplog.text
    caplog.clear()
    read(cells(classes), metric="accuracy")
    assert "one class" not in caplog.text


REFUSED = {
    "'a;b' looks like several labels, as do 1 of 5 rows": lambda: read(cells(["a", "b", "a", "b", "a;b"])),
    "--label-separator. Otherwise .* --metric spearman": lambda: read(cells(["1", "2", "0,1", "0,2", "1,2", "0"])),
    "has ';' and ',' in its labels": lambda: read(cells(["a;b, c", "a", "b, c"]), metric="micro-f1"),
    "is a list of labels. .* micro-f1 or macro-f1, not accuracy": lambda: read(json_lines(), metric="accuracy"),
    "is a list of labels. .* training rows, have one": lambda: read(cells(NAMES), eval=json_lines()),
    "row 3: .* is empty. .* any number of labels, give --metric": lambda: read(cells(["a", "", "b"])),
    "row 8: 'late fee' is '2'. Write 1 or 0": lambda: read(columns(below=[("hi", 0, 2, 0)]), label_columns=NAMES),
    "has no column for 'refund'": lambda: read(json_lines(), eval=table([("hi", 1, 0)], ("text", *NAMES[:2]))),
    "row 3: the label 'spam' is not among": lambda: read(json_lines(), eval=cells(["billing;refund", "spam"])),
    "not a list of names": lambda: read(json_lines([[["nested"]], *TAGS[1:]])),
    "is no list such as": lambda: read(cells(["['a', 'b']", "['a]"])),
    "the same labels, or none": lambda: read(json_lines([[]] * len(TAGS))),
    "go without --label": lambda: read(columns(), label="refund", label_columns=NAMES),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_unclear_is_refused_with_its_cause(message):
    with pytest.raises(InputError, match=message):
        REFUSED[message]()


def test_a_rare_label_is_on_both_sides_of_the_split_and_in_a_small_sample():
    written = ["common;rare"] * 5 + ["common"] * 150 + ["common;other"] * 25 + [""] * 20
    data = load_task("mine", max_train=6, own=DataSpec(train=cells(written), metric="micro-f1"))
    assert data.scored["dev"].labels.sum(0).tolist() == [36, 5, 1]
    assert data.train.labels.any(0).all()


def test_bench_data_counts_each_label():
    summary = describe_data(columns())
    assert (summary.rows, summary.labels, summary.unlabelled) == (6, {"billing": 3, "late fee": 2, "refund": 4}, 1)
    assert "labels a row min 0, median 1.5" in str(summary)
