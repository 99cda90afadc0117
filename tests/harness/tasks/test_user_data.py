"""From a user's rows to a task: classes, scores, the split, and `bench data`."""

import csv
import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.models.labels import output_labels
from harness.tasks.catalog import load_task
from harness.tasks.labelled import read_labelled
from harness.tasks.spec import MAX_CLASSES, DataSpec
from harness.tasks.splits import stratified, text_key
from harness.tasks.summary import describe_data
from harness.tasks.task import Inputs, Split
from harness.tasks.user_data import class_names, read_own, split_of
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
        (["$1", "2 €"], {"metric": "spearman"}, "row 3: .*another unit"),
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


@pytest.mark.parametrize(
    ("written", "values"),
    [
        (["1700000000.25", "1700000001", "1e-6", "1.0000001E-06"], [1700000000.25, 1700000001, 1e-6, 1.0000001e-6]),
        (["$1,234.50", "-$7", "$1,000"], [1234.5, -7, 1000]),
        (["1.234,5 €", "1\xa0200 €", "\u22123 €"], [1234.5, 1200, -3]),
        (["1,200,000", "1,200"], [1200000, 1200]),
    ],
)
def test_scores_keep_every_digit(written, values):
    assert split_of(labelled(written, metric="spearman"), ()).labels.tolist() == values


@pytest.mark.parametrize(
    ("labels", "classes", "indices"),
    [
        (["Pos", "pos", "neg", "pos"], ("neg", "pos"), [1, 1, 0, 1]),
        (["1.0", "01", "1", "1.0", "+1", "1.000e+00"], ("01", "1"), [1, 0, 1, 1, 1, 1]),
        (["caf\xe9", "cafe\u0301", "caf\xe9", "a  b", "a b", "a b"], ("a b", "caf\xe9"), [1, 1, 1, 0, 0, 0]),
        (["0.5", "0.50", "1.1", "1.9", "1.10"], ("0.5", "1.1", "1.10", "1.9"), [0, 0, 1, 3, 2]),
        (["1000", "1E3", "\uff11000"], ("1000", "1E3"), [0, 1, 0]),
    ],
)
def test_spellings_of_a_class_are_one_class_and_codes_are_not(labels, classes, indices):
    rows = labelled(labels)
    assert class_names(rows, DataSpec()) == classes
    assert split_of(rows, classes).labels.tolist() == indices


def test_an_eval_file_and_the_positive_class_may_be_spelt_otherwise():
    spec = DataSpec(train=save(["Pos", "1"]), eval=save(["1.0", "POS"], name="dev.csv"), metric="f1", positive="1.0")
    task, splits = read_own("mine", spec)
    assert (task.labels, splits["dev"].labels.tolist()) == (("Pos", "1"), [1, 0])
    assert describe_data(spec.train, spec.eval).eval_only_labels == ()


@pytest.mark.parametrize(
    ("outputs", "labels", "right"),
    [
        (["POS", "NEG"], ["neg", "Pos", "pos"], [1, 0, 0]),
        (["1", "0"], ["0.0", "1.0", "1"], [1, 0, 0]),
        (["LABEL_0", "LABEL_1"], ["1.0", "0.0"], [1, 0]),
        (["a", "A", "b"], ["A", "a", "a", "B"], [1, 0, 0, 2]),
    ],
)
def test_a_models_outputs_meet_labels_in_any_spelling(outputs, labels, right):
    rows = labelled(labels)
    named = output_labels(outputs, sorted(set(rows.labels)), {})
    classes = class_names(rows, DataSpec(), sorted(named))
    assert len(classes) == len(outputs)
    assert [named.index(classes[index]) for index in split_of(rows, classes).labels] == right


@pytest.mark.parametrize(
    "labels",
    [
        ["27", "2", "3,27", "14", "27"],
        ["1", "2", "0,1", "0,2", "1,2", "0"],
        ["4", "8,20,25", "1,4", "2,9"],
        ["joy", "anger", "joy, anger", "fear"],
        ["joy|love", "love|fear", "fear|joy"],
        ["['joy']", "['joy', 'love']", "[]"],
    ],
)
def test_cells_with_several_labels_are_refused_where_one_is_asked_for(labels):
    with pytest.raises(InputError, match=r"row \d: .* looks like several labels"):
        labelled(labels, metric="accuracy")


@pytest.mark.parametrize(
    "labels",
    [
        ["Food, Drink", "Arts, Crafts", "Toys", "Food"],
        ["Paris, France", "Lyon, France", "Paris, Texas"],
        ["1", "1,5", "2", "2,5", "5"],
        ["3,27", "4,1", "2,85", "3"],
        ["500", "1,000", "2,000", "1", "2"],
    ],
)
def test_a_comma_alone_makes_no_list(labels):
    assert labelled(labels).labels == labels


ROWS = "id,text,label\n1,good film,4\n2,bad film,1\n3,fine film,4\n4,dull film,2\n"


@pytest.mark.parametrize("metric", ["accuracy", "spearman"])
@pytest.mark.parametrize(
    "ending",
    ["Total,,11", ",Total,11", ",Grand total:,11", ",,11", "Total,,", ",Sum,11\n,Average,2.75", "Count,,4"],
)
def test_totals_are_no_examples(metric, ending):
    Path("a.csv").write_text(f"{ROWS}\n{ending}\n")
    assert read_labelled("a.csv", DataSpec(metric=metric)).labels == ["4", "1", "4", "2"]


@pytest.mark.parametrize("metric", ["accuracy", "spearman"])
@pytest.mark.parametrize("ending", ["5,Average,2", "5,Total rubbish,11", "5,,1"])
def test_an_example_that_resembles_a_total_is_kept(metric, ending):
    Path("a.csv").write_text(f"{ROWS}{ending}\n")
    assert len(read_labelled("a.csv", DataSpec(metric=metric))) == 5


def test_a_total_that_does_not_add_up_is_refused():
    Path("a.csv").write_text(f"{ROWS},Total,99\n")
    with pytest.raises(InputError, match="row 6 looks like a total"):
        read_labelled("a.csv", DataSpec(metric="spearman"))


def test_a_count_below_named_classes_and_a_row_of_units_are_no_examples():
    assert labelled(["a", "b", "a"]).labels == read_labelled(save([*"aba", 3], [*"xyz", "TOTAL"]), DataSpec()).labels
    assert read_labelled(save(["$", 5, 7], ["", "x", "y"]), DataSpec(metric="spearman")).numbers == [3, 4]


def test_every_class_is_trained_on_and_samples_stay_nested():
    own = DataSpec(train=save([*range(200)] + [number % 20 for number in range(1000)]))
    samples = [load_task("mine", max_train=limit, own=own).train for limit in (200, 300, None)]
    assert [len(set(rows.labels)) for rows in samples] == [200] * 3 and list(map(len, samples[:2])) == [200, 300]
    assert set(samples[0].ids) < set(samples[1].ids) < set(samples[2].ids)
    with pytest.raises(InputError, match=r"200 classes.*199 rows.*--max-train of 200"):
        load_task("mine", max_train=199, own=own)


@pytest.mark.parametrize(
    ("labels", "limit", "same", "stored"),
    [
        ([*"abc"] * 20, 12, True, "928e02d188ee02119c184172 3201bbf11bd56b487cae1029 ab84ac6a2c840466a4087621"),
        ([*"aaaaaaaabc"] * 6, 3, False, "d88898e50574e29243efe7c6 540df030573889a26b6fd19a 7666d17086b95998acf5d77c"),
        ([*"abcde"] * 12, 2, None, "f44ac425443f6d3e2a0e8938 6742ce573949c245ebeca8e3 7e33049a03e2113e4c7b0dee"),
        (
            ["Pos", "pos", "neg"] * 20,
            12,
            False,
            "b5ceae1dea1be9f2297a3405 a46ac2f126f9d50f22f75198 2e1f6567f5b7e9bf992028b2",
        ),
    ],
)
def test_a_stored_run_finds_the_rows_that_it_used(labels, limit, same, stored):
    """The fingerprints are those that the first release stored."""
    load = partial(load_task, "mine", max_train=limit, own=DataSpec(train=save(labels)))
    recorded = dict(zip(("train", "holdout", "dev"), stored.split(), strict=True))
    assert {name: rows.fingerprint for name, rows in load(recorded=recorded).splits.items()} == recorded
    if same is not None:
        assert (load().train.fingerprint == recorded["train"]) == same


def test_a_task_without_a_header_gives_its_export_the_usual_names():
    Path("a.tsv").write_text("".join(f"{number % 2}\tfilm number {number}\n" for number in range(10)))
    task, _ = read_own("mine", DataSpec(train="a.tsv"))
    assert (task.text_columns, task.label_column) == (("text",), "label")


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
    spec = DataSpec(train=save(["a", "b"]), eval=save(["A", "d", "c"], name="dev.csv"))
    with pytest.raises(InputError, match=r"dev.csv, row 3: the label 'd' .*'c'"):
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
