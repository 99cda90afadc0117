"""Scores, intervals and bounds where an example has any number of labels."""

import numpy as np
import pytest
from pytest import approx
from sklearn.metrics import f1_score

from reports import metrics
from reports.bootstrap import weighted_scores
from reports.bounds import Comparison
from reports.errors import InputError
from reports.kinds import TaskKind
from reports.vectors import pack, unpack

SEVERAL = TaskKind.SEVERAL_LABELS


def answers(rows, draw, slips=(0.02, 0.03), labels=11):
    """The true labels, a baseline's, and those of a candidate that has the baseline's slips and more."""
    gold = draw.random((rows, labels)) < np.geomspace(0.4, 0.05, labels)
    chance = draw.random(gold.shape)
    return gold, *(gold ^ (chance < share) for share in slips)


def test_the_least_sure_label_gives_the_confidence():
    logits = np.log([[9, 1 / 3, 19], [1 / 9, 1 / 99, 1 / 4]])
    assert SEVERAL.predictions(logits).tolist() == [[True, False, True], [False, False, False]]
    assert SEVERAL.confidence(logits) == approx([0.75, 0.8])
    assert SEVERAL.probability(logits) == approx([0.9 * 0.75 * 0.95, 0.9 * 0.99 * 0.8])


@pytest.mark.parametrize("average", ["micro", "macro"])
def test_scores_and_their_resamples_are_scikit_learns(average):
    draw = np.random.default_rng(0)
    gold, said, _ = answers(200, draw)
    weights = draw.integers(0, 3, (1, 200)).astype("f")
    assert metrics.score(f"{average}-f1", gold, said) == approx(100 * f1_score(gold, said, average=average))
    expected = 100 * f1_score(gold, said, average=average, sample_weight=weights[0])
    assert weighted_scores(f"{average}-f1", gold, said[None], weights).item() == approx(expected)


def test_a_label_that_is_neither_true_nor_given_has_no_part_in_macro_f1():
    gold = np.array([[True, False], [False, False]])
    assert (
        metrics.score("macro-f1", gold, gold) == weighted_scores("macro-f1", gold, gold[None], np.ones((1, 2))) == 100
    )


def test_a_model_that_gives_no_label_has_collapsed():
    gold, said, _ = answers(100, np.random.default_rng(0))
    assert metrics.collapsed(gold, np.zeros_like(gold))
    assert not metrics.collapsed(gold, said)


def test_labels_are_packed_whole():
    gold, *_ = answers(7, np.random.default_rng(0))
    assert np.array_equal(unpack(pack(gold), 7), gold)
    with pytest.raises(InputError, match="damaged"):
        unpack(pack(gold), 8)


@pytest.mark.parametrize("metric", ["micro-f1", "macro-f1"])
def test_agreement_on_few_rows_certifies_little(metric):
    gold, said, _ = answers(2000, np.random.default_rng(0))
    whole = Comparison(metric, gold, said, said, 11)
    assert whole.drop.value == 0
    assert whole.drop.bound < 1.5 < 5 < whole.on(np.arange(30)).drop.bound


@pytest.mark.simulation
@pytest.mark.parametrize("metric", ["micro-f1", "macro-f1"])
def test_the_bound_covers_the_true_drop(metric):
    draw = np.random.default_rng(0)
    whole = Comparison(metric, *answers(100_000, draw), 11)
    true = metrics.score(metric, whole.labels, whole.baseline) - metrics.score(metric, whole.labels, whole.candidate)
    bounds = np.array([whole.on(draw.integers(100_000, size=100)).drop.bound for _ in range(60)])
    assert np.mean(bounds < true) <= 0.05
