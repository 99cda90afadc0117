"""The pool of unlabelled rows: what is read, who gets it, and what the records say."""

import csv

import pytest

import harness
from harness.sweep.stored_run import StoredRun
from harness.tasks import unlabelled
from harness.tasks.catalog import load_task
from harness.tasks.spec import DataSpec
from methods.bert_nl import BertNL

NEW = [f"a new text, number {number}" for number in range(200)]


def write(file, rows):
    with file.open("w", newline="") as stream:
        csv.writer(stream).writerows(rows)
    return str(file)


@pytest.fixture
def load(tickets):
    def load(pool="", max_eval=None, **spec):
        files = {"train": str(tickets.train), "eval": str(tickets.eval), "unlabelled": str(pool)}
        return load_task("tickets", max_eval=max_eval, own=DataSpec(**files | {"label": "queue"} | spec))

    return load


def kept(data):
    return sorted(data.unlabelled.texts + data.unlabelled_held_out.texts)


def test_copies_of_judged_texts_are_dropped_and_counted(load, tmp_path):
    plain = load()
    scored, holdout = (split.inputs.texts[-1][0] for split in (plain.scored["dev"], plain.holdout))
    judged = {text for split in (plain.scored["dev"], plain.holdout) for (text,) in split.inputs.texts}
    trained = next(text for (text,) in plain.train.inputs.texts if text not in judged)
    texts = [*NEW, scored.upper(), f" {holdout}  ", trained, NEW[0].title(), " "]
    file = write(tmp_path / "pool.csv", [("queue", "body"), *(("no such class", text) for text in texts)])
    data = load(file, max_eval=1)
    assert kept(data) == sorted((text,) for text in NEW)
    assert (data.pool.record.rows, data.pool.record.copies) == (205, 2)
    assert 25 < len(data.unlabelled_held_out) < 55
    assert data.train.fingerprint == plain.train.fingerprint


@pytest.mark.parametrize("text", [(), "body", "1"])
@pytest.mark.parametrize("header", ["", "body\n", "text\n"])
def test_a_file_of_one_text_a_line_is_read(load, tmp_path, header, text):
    texts = [*NEW[:20], *(one.replace(",", "") for one in NEW[20:])]
    file = tmp_path / "pool.txt"
    file.write_text(header + "\n".join(texts))
    assert kept(load(file, text=text)) == sorted((one,) for one in texts)


def test_the_sample_beyond_the_limit_goes_by_the_texts_alone(load, tmp_path, monkeypatch):
    monkeypatch.setattr(unlabelled, "MAX_UNLABELLED", 30)
    monkeypatch.setattr(unlabelled, "MAX_HELD_OUT", 2)
    one, other = (load(write(tmp_path / "pool.csv", zip(["body", *texts]))).pool for texts in (NEW, NEW[::-1]))
    assert one.record == other.record
    assert (one.record.train, one.record.held_out) == (28, 2)


def test_a_pool_that_adds_nothing_is_refused(load, tickets):
    with pytest.raises(harness.InputError, match=r"eval\.csv adds no text"):
        load(tickets.eval)


@pytest.mark.parametrize("column", ["id", "queue"])
def test_a_lone_column_of_other_things_is_not_taken_for_texts(load, tmp_path, column):
    with pytest.raises(harness.InputError, match="has no plain column of texts"):
        load(write(tmp_path / "pool.csv", zip([column, *map(str, range(50))])))


def test_pairs_need_both_columns(load, tmp_path):
    with pytest.raises(harness.InputError, match="has no column 'id'"):
        load(write(tmp_path / "pool.csv", zip(["body", *NEW])), text=("id", "body"))
    data = load(write(tmp_path / "pool.csv", [("body", "id"), *((text, "T") for text in NEW)]), text=("id", "body"))
    assert kept(data) == sorted(("T", text) for text in NEW)


def test_only_jobs_that_ask_get_the_pool_and_the_run_says_so(configure, tickets, register, tmp_path):
    handed = {}

    @register
    class Reader(BertNL):
        name, title, version = "reader", "Reader", 1

        def uses_unlabelled(self, setup):
            return True

        def train(self, context):
            handed["rows"] = context.unlabelled.texts
            return super().train(context)

    file = write(tmp_path / "pool.csv", zip(["body", *NEW]))
    settings = tickets.settings | {"methods": ["bert-nl", "reader"], "speedups": [2]}
    config = configure(**settings, unlabelled=file)
    without = {node.key for node in harness.plan(configure(**settings)).nodes()}
    assert [node.job.name for node in harness.plan(config).nodes() if node.key not in without] == ["reader"]

    results = harness.run(config)
    assert [row.method for row in results.rows if row.used_unlabelled] == ["reader"]
    table = " ".join(harness.report([config.out], format="terminal").split())
    assert "Of the 200 unlabelled rows of pool.csv" in table
    assert "Trained on them: Reader." in table
    data = StoredRun(config.out, None, None).data("tickets")
    assert handed["rows"] == data.unlabelled.texts
    assert not set(handed["rows"]) & set(data.unlabelled_held_out.texts)

    write(tmp_path / "pool.csv", zip(["body", *NEW[1:]]))
    with pytest.raises(harness.InputError, match="unlabelled rows of tickets are not those of the run"):
        StoredRun(config.out, None, None).data("tickets")
    with pytest.raises(harness.InputError, match="holds a run on other unlabelled rows"):
        harness.run(config)
