"""The student: its shape at each target, the rows that it learns from, and its teacher's answers."""

import csv
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import harness
from harness import Batch, Inputs, Shape, Split, Task
from methods.augmentation import Augmenter, words_of
from methods.spreading import neighbour_weights, spread
from methods.student import Student, best_spread, training_words_of

MINILM = Shape(depth=6, width=384, feed_forward=1536, heads=12)


@pytest.fixture(scope="module")
def setup(configure):
    [experiment] = harness.plan(configure(methods=["baseline"], match="flops", max_train=16)).entries
    model = replace(experiment.setup.backbone, shape=MINILM, pooling="mean")
    return replace(experiment.setup, backbone=model, baseline=model)


@pytest.mark.parametrize(
    ("options", "target", "depth", "share"),
    [
        ({}, 2, 3, None),
        ({}, 6, 1, None),
        ({}, 5, 2, 0.2),
        ({}, 100, 1, 0.01),
        ({"depth": 6}, 100, 6, None),
        ({"share": 0.25}, 100, 2, 0.25),
    ],
)
def test_it_has_the_fewest_layers_that_fill_the_target(setup, options, target, depth, share):
    student = Student(**options).for_target(setup, target)
    assert (student.depth, student.share) == (depth, share)


def test_by_layers_and_on_the_clock_it_loses_layers_before_width(setup):
    by_layers = Student().for_target(replace(setup, match="layers"), 100)
    assert (by_layers.depth, by_layers.share) == (1, None)
    timed = replace(setup, match="latency", clock=lambda shape: 12 / shape.depth / (1 + shape.feed_forward / 1536))
    assert [Student().for_target(timed, target).share for target in (3.3, 5)] == [None, None]
    assert Student().for_target(timed, 8).share == pytest.approx(1 / 12, rel=0.02)


def test_answers_are_spread_only_where_labels_are_few_and_the_holdout_can_judge(setup):
    few = replace(setup, unlabelled_rows=16)
    assert Student().transfer_set(few).spreading
    for other in (replace(few, unlabelled_rows=15), replace(few, given_outputs=(0, 1))):
        assert not Student().transfer_set(other).spreading


def test_a_large_pool_is_cut_to_the_students_limit(setup):
    transfer = Student(unlabelled=2, augmented=0).transfer_set(replace(setup, unlabelled_rows=3))
    context = SimpleNamespace(train=SimpleNamespace(inputs=Inputs([("a",)])), unlabelled=Inputs([*zip("bcd")]), seed=0)
    assert transfer.inputs(context).texts == [*zip("abc")]
    assert not Student(unlabelled=0).uses_unlabelled(setup)


@pytest.mark.parametrize(
    ("text", "words"), [(" to be\nor", ["to ", "be\n", "or "]), ("我的ATM卡", ["我", "的", "ATM", "卡"]), (" ", [])]
)
def test_words_are_found_with_spaces_or_without(text, words):
    assert words_of(text) == words


def test_augmented_pairs_are_seeded_and_change_one_text_with_words_of_its_column():
    rows = [("a b c d e f", "u v w"), ("g h i j", "x")]
    made = Augmenter(0).rows(rows, 200)
    assert made == Augmenter(0).rows(rows, 200) != Augmenter(1).rows(rows, 200)
    assert len(set(made)) > 50
    for first, second in made:
        assert set() < set(first.split()) <= set("abcdefghij")
        assert set() < set(second.split()) <= set("uvwx")
        assert any(first == row[0] or second == row[1] for row in rows)


@pytest.fixture
def clusters():
    """Rows of two classes in turn, of which the first 2 are labelled, 60 are nodes, and the last 20 are the holdout."""
    torch.manual_seed(0)
    classes = torch.arange(80) % 2
    weights = neighbour_weights(10 * torch.eye(2, 8)[classes] + torch.randn(80, 8), nodes=60)

    def context(labels):
        task = Task(name="two", title="Two", metric="accuracy", labels=("a", "b"))
        train, holdout = (Split(Inputs([]), part.numpy(), np.arange(len(part))) for part in (labels[:2], labels[60:]))
        return SimpleNamespace(setup=SimpleNamespace(task=task), train=train, holdout=holdout)

    return classes, weights, context


def test_spreading_mends_a_teachers_scattered_mistakes(clusters):
    classes, weights, context = clusters
    said = torch.where(torch.arange(80) % 9 == 4, 1 - classes, classes)
    assert best_spread(torch.eye(2)[said], weights, context(classes)).argmax(1).tolist() == classes.tolist()
    assert spread(torch.eye(2)[said], torch.eye(2), weights, 0.8).sum(1) == pytest.approx(torch.ones(80), abs=1e-5)


def test_nothing_is_spread_where_neighbours_say_nothing_of_the_label(clusters):
    _, weights, context = clusters
    labels = torch.arange(80) // 2 % 2
    logits = torch.eye(2)[labels]
    assert best_spread(logits, weights, context(labels)) == pytest.approx(2.8 * logits.log_softmax(1), abs=1e-5)


def test_only_the_words_that_occur_are_trained_and_their_changes_stay(configure):
    [experiment] = harness.plan(configure(methods=["baseline"], max_train=16)).entries
    model, inputs = experiment.setup.backbone.load(2, 1).eval(), Inputs(experiment.data.train.inputs.texts[:1])
    table, batch = model.encoder.word_table.weight, Batch(inputs, np.arange(1))
    before = table.detach().clone()
    with training_words_of(inputs, model) as trained:
        model(batch)[0, 0].backward()
        torch.optim.SGD(trained.parameters(), lr=0.1).step()
        logits = model(batch)
    assert torch.allclose(model(batch), logits, atol=1e-5)
    assert (table != before).any(1).nonzero()[:, 0].tolist() == sorted(set(model.tokenizer.encode(inputs).ids))


@pytest.mark.parametrize("metric", ["accuracy", "spearman", "micro-f1"])
def test_a_narrow_student_of_pairs_learns_from_the_pool_and_meets_its_target(configure, models, tmp_path, metric):
    texts = [text for (text,) in harness.load_task("demo").train.inputs.texts[:100]]
    rows = [
        (text, texts[at - 1], ("1", "2;3" if metric == "micro-f1" else "2")[at % 2]) for at, text in enumerate(texts)
    ]
    files = {"train": tmp_path / "train.csv", "unlabelled": tmp_path / "pool.csv"}
    for file, part in zip(files.values(), (rows[:40], rows[40:]), strict=True):
        with file.open("w", newline="") as stream:
            csv.writer(stream).writerows([("a", "b", "label"), *part])
    sizes = {"backbone": models.modern, "match": "flops", "speedups": [5]}
    config = configure(methods=["student"], text=["a", "b"], metric=metric, **files, **sizes)
    _, row = harness.run(config).rows
    assert (row.used_unlabelled, row.mean_layers) == (True, 2), row.reason
    assert row.speedup_flops == pytest.approx(5, rel=0.02)
    assert harness.plan(config).nodes()[1].job.spreading
