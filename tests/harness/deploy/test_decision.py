"""The recommendation's bound, in seeded simulation."""

import numpy as np
import pytest
from scipy.stats import beta

from harness.deploy.decision import Judge
from reports import metrics
from reports.bounds import RISK, Comparison, in_turn
from reports.records import Ratio


def judge_of(labels, baseline, distinct=None, holdout=0):
    itself = Comparison("accuracy", labels, baseline, baseline, 2, distinct)
    return Judge(itself, np.arange(len(labels) - holdout), holdout)


def speeds(count):
    return {key: Ratio(value=2 + key, low=1.9 + key, high=2.1 + key) for key in range(count)}


def trial(draw, rows, drops, disagreement, holdout=0):
    """The true drop of what is recommended, or None. Later candidates are faster; the baseline is right on 85%."""
    rows += holdout
    labels, right = draw.integers(2, size=rows), draw.random(rows) < 0.85
    baseline = np.where(right, labels, 1 - labels)
    candidates = {}
    for key, drop in enumerate(drops):
        lost, won = (disagreement + drop) / 200, (disagreement - drop) / 200
        candidates[key] = baseline ^ (draw.random(rows) < np.where(right, lost / 0.85, won / 0.15))
    judge = judge_of(labels, baseline, holdout=holdout)
    hopeful = {key: ratio for key, ratio in speeds(len(drops)).items() if not judge.objection(candidates[key], 1)}
    chosen = judge.decide(candidates, hopeful, 1, None).chosen
    return None if chosen is None else drops[chosen]


@pytest.mark.parametrize(
    ("rows", "drops", "disagreement", "trials"),
    [
        (8000, [1.001], 8, 1000),
        pytest.param(8000, [1.001] * 6, 8, 400, marks=pytest.mark.simulation),
        pytest.param(8000, [0, 0.5, 1.001, 1.001, 1.2, 2], 8, 200, marks=pytest.mark.simulation),
        pytest.param(600, [1.001], 1.001, 1000, marks=pytest.mark.simulation),
    ],
)
def test_the_bound_is_broken_in_at_most_one_trial_of_twenty(rows, drops, disagreement, trials):
    draw = np.random.default_rng(0)
    assert sum((trial(draw, rows, drops, disagreement) or 0) > 1 for _ in range(trials)) <= 0.05 * trials


@pytest.mark.simulation
@pytest.mark.parametrize(("drops", "power"), [([1.001] * 3, 0), ([0, 1.2, 1.5], 0.55), ([0.9, 0.8, 0], 0.65)])
def test_with_a_holdout_3000_rows_find_the_good_among_several(drops, power):
    draw = np.random.default_rng(0)
    chosen = np.array([trial(draw, 3000, drops, 5, holdout=1000) for _ in range(500)], float)
    print(f"{drops}: over the limit {np.mean(chosen > 1):.1%}, one with no drop {np.mean(chosen == 0):.0%}")
    assert np.mean(chosen > 1) <= 0.05
    assert np.mean(chosen == 0) >= power


def test_the_tests_outlast_one_failure_and_their_risks_add_up():
    labels = np.arange(3000) % 2
    good, bad = (Comparison("accuracy", labels, labels, labels ^ (np.arange(3000) < lost)) for lost in (0, 60))

    def risks(*sequence):
        return [drop.risk for drop in in_turn(dict(enumerate(sequence)), list(range(len(sequence))), 1).values()]

    assert risks(good) == [0.05]
    assert risks(good, good, bad) == [0.04, 0.04, 0.05]
    assert risks(good, bad, good, good) == [0.04, 0.04, 0.01, 0.01]
    assert risks(bad, good, bad, good) == [0.04, 0.01, 0.01]
    assert good.tested(0.2).bound == pytest.approx(100 * beta.ppf(0.99, 1, 3000), rel=0.1)


def test_with_a_holdout_every_scored_row_certifies_and_none_chooses():
    labels, scored = np.arange(1500) % 2, np.arange(1500) < 1000
    judge = judge_of(labels, labels, holdout=500)
    decision = judge.decide({0: labels ^ ~scored, 1: labels ^ scored}, speeds(2), None, 1.5)
    assert (decision.chosen, decision.drops[1].value, len(judge.certifying)) == (1, 100, 1000)


@pytest.mark.parametrize(
    ("lost", "chosen", "guess"),
    [([0, 9, 30], 0, 1), ([0, 30], 0, None), ([8, 9, 30], None, 1), ([12, 11, 30], None, 1), ([9, 0], 1, None)],
)
def test_the_best_guess_is_the_fastest_that_seems_within_the_limit(lost, chosen, guess):
    labels = np.arange(1300) % 2
    judge, fast = judge_of(labels, labels, holdout=300), speeds(len(lost))
    rows = np.arange(1300)
    candidates = {key: labels ^ ((rows < count) | (rows >= 1300 - count // 3)) for key, count in enumerate(lost)}
    decision = judge.decide(candidates, fast, 1, None)
    assert (decision.chosen, judge.best_guess(candidates, fast, decision, 1)) == (chosen, guess)


@pytest.mark.parametrize(
    ("drops", "trials"), [([0], 800), pytest.param([0, 0, 3, 5], 400, marks=pytest.mark.simulation)]
)
def test_no_true_drop_is_certified_four_times_in_five_on_6000_rows(drops, trials):
    draw = np.random.default_rng(0)
    assert len(judge_of(*np.zeros((2, 8000))).certifying) == 6000
    assert sum(trial(draw, 8000, drops, 8) == 0 for _ in range(trials)) >= 0.8 * trials


def population(metric, draw, size=200_000):
    if metric == "spearman":
        labels = draw.normal(size=size)
        baseline = labels + 0.5 * draw.normal(size=size)
        return labels, baseline, baseline + 0.15 * draw.normal(size=size)
    shares = [0.9, 0.1] if metric == "f1" else [0.6, 0.25, 0.1, 0.03, 0.02]
    labels = draw.choice(len(shares), size, p=shares)
    baseline = np.where(draw.random(size) < 0.85, labels, draw.choice(len(shares), size, p=shares))
    return labels, baseline, np.where(draw.random(size) < 0.05, 0, baseline)


@pytest.mark.parametrize(
    ("metric", "rows"),
    [("f1", 300), ("macro-f1", 300), ("matthews", 300), pytest.param("spearman", 60, marks=pytest.mark.simulation)],
)
def test_other_metrics_bounds_hold(metric, rows):
    draw = np.random.default_rng(0)
    whole = Comparison(metric, *population(metric, draw))
    true = metrics.score(metric, whole.labels, whole.baseline) - metrics.score(metric, whole.labels, whole.candidate)
    assert whole.value == pytest.approx(true)
    assert sum(whole.on(draw.integers(200_000, size=rows)).drop.bound < true for _ in range(200)) <= 10


@pytest.mark.parametrize("lost", [0, 3, 40])
def test_with_losses_alone_the_bound_is_clopper_and_pearsons(lost):
    labels = np.arange(500) % 2
    drop = Comparison("accuracy", labels, labels, labels ^ (np.arange(500) < lost)).drop
    assert (drop.value, drop.bound) == pytest.approx(
        (lost / 5, 100 * beta.ppf(1 - RISK, lost + 1, 500 - lost)), rel=0.04
    )


def test_the_rows_said_to_be_needed_do():
    labels = np.arange(500) % 2
    judge = judge_of(labels, labels ^ (np.arange(500) < 20))
    needed, supposed = judge.rows_needed(labels ^ (np.arange(500) >= 480), 1)
    draw = np.random.default_rng(0)
    assert supposed == 0
    assert 0.72 < np.mean([trial(draw, needed, [0], 8) == 0 for _ in range(300)]) < 0.88


def test_the_certifying_labels_have_no_part_in_the_choice():
    draw = np.random.default_rng(0)
    labels = draw.integers(2, size=2000)
    candidates = {key: labels ^ (draw.random(2000) < 0.1) for key in range(5)}
    judge = judge_of(labels, labels)
    best = judge.decide(candidates, speeds(5), None, 3).chosen
    assert best == min(range(2, 5), key=lambda key: (candidates[key] != labels)[judge.choosing].sum())
    rigged = np.where(np.isin(np.arange(2000), judge.certifying), candidates[2 + (best == 2)], labels)
    assert judge_of(rigged, labels).decide(candidates, speeds(5), None, 3).chosen == best


def test_the_same_model_needs_no_certificate_but_must_be_faster():
    labels = np.arange(20) % 2
    judge = judge_of(labels, labels)
    decision = judge.decide({0: None, 1: labels}, speeds(2), 1, None)
    assert (decision.chosen, decision.verdicts[1]) == (0, "not certified")
    assert judge.decide({0: None}, {0: Ratio(value=1.02, low=0.99, high=1.05)}, 1, None).chosen is None


def test_repeats_neither_hide_a_loss_nor_stand_for_new_rows():
    labels, distinct = np.arange(6000) % 2, np.arange(6000) < 4000
    loses_the_repeats = labels ^ ~distinct
    assert judge_of(labels, labels, distinct).decide({0: loses_the_repeats}, speeds(1), 1, None).chosen is None
    assert judge_of(labels, labels, distinct).decide({0: labels}, speeds(1), 1, None).chosen == 0
    assert judge_of(labels, labels, np.arange(6000) < 40).decide({0: labels}, speeds(1), 1, None).chosen is None


def test_macro_f1s_bound_holds_where_rare_classes_are_lost_unseen():
    draw, shares = np.random.default_rng(0), np.array([1.0] * 10 + [0.004] * 20)
    labels = draw.choice(30, 200_000, p=shares / shares.sum())
    whole = Comparison(
        "macro-f1", labels, labels, np.where((labels >= 10) & (draw.random(200_000) < 0.7), 0, labels), 30
    )
    assert sum(whole.on(draw.integers(200_000, size=750)).drop.bound < whole.value for _ in range(60)) <= 3
