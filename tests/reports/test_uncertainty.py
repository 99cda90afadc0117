import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from reports import metrics
from reports.bootstrap import resampled_scores, weighted_scores
from reports.errors import InputError
from reports.uncertainty import Scores, holm, level_with_best
from reports.vectors import pack, unpack

CLASSES = {"accuracy": 3, "f1": 2, "macro-f1": 6, "matthews": 3, "spearman": 5}


@pytest.mark.filterwarnings("ignore:A single label")
@pytest.mark.parametrize("metric", CLASSES)
@given(seed=st.integers(0, 10**6), size=st.integers(2, 30))
def test_a_weighted_score_is_the_librarys_on_the_repeated_rows(metric, seed, size):
    draw = np.random.default_rng(seed)
    (labels, predicted), rows = draw.integers(CLASSES[metric], size=(2, size)), draw.integers(size, size=size)
    [[score]] = weighted_scores(metric, labels, predicted[None], np.bincount(rows, minlength=size)[None].astype("f"))
    assert score == approx(metrics.score(metric, labels[rows], predicted[rows]), abs=1e-6)


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.005]) == approx([0.03, 0.06, 0.06, 0.02])
    assert (holm([]), holm([0.6, 0.9])) == ([], [1, 1])


def test_a_perfect_score_still_has_an_interval():
    perfect = Scores(np.array([100.0]), resampled_scores("accuracy", np.ones(300), np.ones((1, 300))), 300)
    assert perfect.estimate().interval[0] == approx(99, abs=0.01)


def test_seeds_alone_give_students_interval():
    scores = Scores(np.array([70.0, 72, 74]), np.zeros((3, 1000)), 10**9)
    assert scores.estimate().interval == approx((72 - 4.303 * 2 / 3**0.5, 72 + 4.303 * 2 / 3**0.5), abs=0.01)


@given(st.lists(st.floats(width=32, allow_nan=False), min_size=1))
def test_packed_vectors_come_back_and_a_wrong_length_is_refused(values):
    assert unpack(pack(values), len(values)).tolist() == values
    for text, count in ((pack(values), len(values) + 1), (pack(values * 2), len(values)), ("é", 1), ("AAAA", 1)):
        with pytest.raises(InputError, match="damaged"):
            unpack(text, count)


def simulated(metric, draw, examples, seeds, seed_spread):
    """Labels, and two methods' predictions [2, seeds, examples]. An example is hard for all, and each has luck too."""
    skill = np.array([1.2, 0.9])[:, None, None] + seed_spread * draw.normal(size=(2, seeds, 1))
    noise = 0.9 * draw.normal(size=examples) + 0.44 * draw.normal(size=(2, seeds, examples))
    if metric == "spearman":
        labels = draw.normal(size=examples)
        return labels.round(1), skill * labels + noise
    labels = draw.random(examples) < 0.6
    return labels.astype(int), (labels == (skill + noise > 0)).astype(int)


def scores(metric, labels, predicted):
    return weighted_scores(metric, labels, predicted.reshape(-1, len(labels)), np.ones((1, len(labels)), "f"))[:, 0]


def coverage(metric, examples, seeds, seed_spread, trials):
    """How often the intervals of a score and of a difference hold the mean over all seeds and examples."""
    draw = np.random.default_rng(0)
    world = [scores(metric, *simulated(metric, draw, 20_000, 1, seed_spread)) for _ in range(600)]
    truth, held = np.mean(world, axis=0), []
    for _ in range(trials):
        labels, predicted = simulated(metric, draw, examples, seeds, seed_spread)
        resampled = resampled_scores(metric, labels, predicted.reshape(-1, examples)).reshape(2, seeds, -1)
        values = scores(metric, labels, predicted).reshape(2, seeds)
        one, other = (Scores(*method, examples) for method in zip(values, resampled, strict=True))
        intervals = one.estimate().interval, (one - other).estimate().interval
        held.append(
            [low <= true <= high for (low, high), true in zip(intervals, (truth[0], truth[0] - truth[1]), strict=True)]
        )
    return np.mean(held, axis=0)


@pytest.mark.parametrize(
    ("metric", "examples", "seeds", "seed_spread", "trials"),
    [
        ("accuracy", 277, 1, 0, 2000),
        pytest.param("f1", 408, 1, 0, 2000, marks=pytest.mark.simulation),
        pytest.param("matthews", 408, 1, 0, 2000, marks=pytest.mark.simulation),
        pytest.param("spearman", 200, 1, 0, 1000, marks=pytest.mark.simulation),
        pytest.param("accuracy", 277, 3, 0, 10_000, marks=pytest.mark.simulation),
        ("accuracy", 277, 3, 0.07, 2000),
        pytest.param("accuracy", 277, 3, 0.2, 10_000, marks=pytest.mark.simulation),
        pytest.param("accuracy", 1000, 3, 0.1, 2000, marks=pytest.mark.simulation),
        pytest.param("f1", 408, 5, 0.1, 2000, marks=pytest.mark.simulation),
    ],
)
def test_intervals_cover_93_to_97_percent(metric, examples, seeds, seed_spread, trials):
    shares = coverage(metric, examples, seeds, seed_spread, trials)
    print(f"coverage of the score and of the difference: {shares}")
    assert ((shares >= 0.93) & (shares <= 0.97)).all()


def test_equal_methods_rarely_lose_their_bold():
    draw = np.random.default_rng(0)
    groups = ([Scores(draw.normal(size=1), draw.normal(size=(1, 1000)), 10**4) for _ in range(7)] for _ in range(1000))
    assert np.mean([not all(level_with_best(rivals)) for rivals in groups]) <= 0.05
