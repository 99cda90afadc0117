"""The bound on a drop in accuracy, with and without unlabelled rows. `-s` shows the simulations' figures."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.stats import beta

from reports.agreement import Agreement, Profile, difference
from reports.bounds import Comparison

TRIALS, THINNING = 1000, 200


def comparison(lost, won, both_wrong, same, unlabelled=(0, 0), metric="accuracy"):
    labels, baseline, candidate = np.repeat(
        [[0, 0, 0, 0], [0, 1, 1, 0], [1, 0, 2, 0]], [lost, won, both_wrong, same], 1
    )
    return Comparison(metric, labels, baseline, candidate, 3, unlabelled=Agreement(*unlabelled))


@cache
def passes(*counts):
    return comparison(*counts[:4], unlabelled=counts[4:]).drop.bound <= 1


def certified(rows, unlabelled, drop, disagreement, both_wrong=0, trials=TRIALS, easier=0):
    """The share of trials in which one candidate passes a limit of 1. All but the counts are in percent.

    The trials are evenly spaced among many more, in the order of their drops, which takes out most of the luck.
    """
    draw, decided = np.random.default_rng(0), disagreement - both_wrong
    shares = np.array([(decided + drop) / 2, (decided - drop) / 2, both_wrong, 100 - disagreement]) / 100
    tallies = draw.multinomial(rows, shares, trials * THINNING)
    lost, won = tallies[:, :2].T
    tallies = tallies[np.lexsort([lost, lost - won])][THINNING // 2 :: THINNING]
    differing = draw.binomial(unlabelled, (disagreement - easier) / 100, trials)
    return np.mean([passes(*counts) for counts in np.column_stack([tallies, unlabelled - differing, differing])])


@pytest.mark.simulation
@pytest.mark.parametrize(("disagreement", "least"), [(2, {0: 0.97, 0.3: 0.8}), (5, {0: 0.73, 0.3: 0.47})])
def test_3000_rows_keep_the_guarantee_and_have_power(disagreement, least):
    for drop in (1.001, 0, 0.3):
        shares = [certified(*rows, drop, disagreement) for rows in ((2250, 0), (3000, 0), (3000, 10_000))]
        print(f"drop {drop}, disagreement {disagreement}%:", *(f"{share:.1%}" for share in shares))
        if drop > 1:
            assert max(shares) <= 0.05
        else:
            assert min(shares[1:]) >= max(least[drop], shares[0])


@pytest.mark.simulation
@pytest.mark.parametrize(("disagreement", "both_wrong"), [(1.001, 0), (1.3, 0), (2, 0.9)])
def test_agreement_keeps_the_guarantee_where_it_counts_most(disagreement, both_wrong):
    share = certified(400, 10_000, 1.001, disagreement, both_wrong)
    print(f"400 rows, drop 1.001, disagreement {disagreement}%: {share:.1%}")
    assert share <= 0.05


@pytest.mark.simulation
def test_the_guarantee_needs_rows_of_the_same_source():
    share = certified(3000, 10_000, 1.001, 2, easier=0.4)
    print(f"disagreement 2%, but 1.6% on the unlabelled rows: {share:.1%}")
    assert 0.05 < share < 0.2


def test_agreement_certifies_what_few_labels_cannot():
    alone, helped = (certified(400, unlabelled, 0.3, 0.7, trials=500) for unlabelled in (0, 10_000))
    print(f"400 rows, drop 0.3, disagreement 0.7%: {alone:.1%} {helped:.1%}")
    assert alone < 0.3 < 0.9 < helped


def test_with_no_row_won_the_bound_is_that_on_the_disagreement():
    drop = comparison(2, 0, 0, 98, unlabelled=(9850, 50)).drop
    assert (drop.value, drop.unlabelled, drop.from_labels) == (2, 9900, comparison(2, 0, 0, 98).drop.bound)
    assert drop.bound == pytest.approx(100 * beta.ppf(1 - 0.048, 53, 9948), rel=0.02)


def test_other_metrics_take_nothing_from_agreement():
    assert comparison(2, 1, 0, 97, (9000, 0), "macro-f1").drop == comparison(2, 1, 0, 97, metric="macro-f1").drop


def test_agreement_does_not_outweigh_a_loss_on_a_text_that_recurs():
    lost_repeats = replace(comparison(20, 0, 0, 980, unlabelled=(10_000, 0)), distinct=np.arange(1000) >= 19)
    assert lost_repeats.drop.bound > lost_repeats.value == 2


def test_the_interval_has_two_sides():
    low, high = comparison(90, 60, 30, 2820).interval
    assert (low, high) == pytest.approx((1 - 1.96 * 150**0.5 / 30, 1 + 1.96 * 150**0.5 / 30), abs=0.07)


def profile(draw, rows, length=12, confidence=5, classes=(0.5, 0.3, 0.2), disagreement=0.05):
    return Profile(
        lengths=draw.poisson(length, rows),
        confidences=draw.beta(confidence, 1, rows),
        answers=draw.choice(len(classes), rows, p=classes),
        differing=draw.random((3, rows)) < disagreement,
    )


@pytest.mark.parametrize(
    ("change", "sign"),
    [
        ({"length": 13}, "their lengths differ"),
        ({"confidence": 7}, "the baseline's confidence differs"),
        ({"classes": (0.5, 0.28, 0.2, 0.02)}, "the shares of the classes differ"),
        ({"disagreement": 0.025}, "the models agree more often on them"),
        ({"disagreement": 0.1}, ""),
        ({}, ""),
    ],
)
def test_rows_from_another_source_are_noticed(change, sign):
    draw = np.random.default_rng(0)
    assert difference(profile(draw, 3000), profile(draw, 5000, **change)) == sign
