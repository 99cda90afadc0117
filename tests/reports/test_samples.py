import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reports.samples import latency, noise, speedup_interval


def test_one_turn_gives_students_interval():
    ratio = speedup_interval(np.array([[20.0], [21], [19]]), np.full((3, 1), 10.0))
    factor = np.exp(4.302653 * (1 / 20) / np.sqrt(3))
    assert (ratio.low, ratio.value, ratio.high) == pytest.approx((2 / factor, 2, 2 * factor))


@given(st.integers(0, 999))
def test_slow_spells_that_fall_on_both_and_unlike_examples_are_no_noise(seed):
    draw = np.random.default_rng(seed)
    method = draw.uniform(1, 9, 5) * draw.uniform(1, 2, (3, 5))
    assert speedup_interval(3 * method, method).margin == pytest.approx(0, abs=1e-9)
    assert speedup_interval(*np.tile(draw.uniform(1, 9, (2, 1, 5)), (3, 1))).margin == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    ("rounds", "turns", "drift"), [(2, 1, 0), (2, 4, 0), (2, 32, 0), (10, 4, 0), (10, 32, 0.03), (3, 32, 0.01)]
)
def test_the_interval_covers_what_it_claims(rounds, turns, drift):
    draw, held = np.random.default_rng(0), 0
    work = draw.uniform(1, 5, turns)
    for _ in range(1000):
        spells = draw.lognormal(0, 0.2, (rounds, turns))
        own = draw.lognormal(0, 0.08, (2, rounds, turns)) * draw.lognormal(0, drift, (2, rounds, 1))
        ratio = speedup_interval(3 * work * spells * own[0], work * spells * own[1])
        held += ratio.low <= 3 <= ratio.high
    assert 915 <= held <= 995


def test_noise_is_the_spread_of_the_same_work():
    assert noise(np.array([[0.9, 90], [1, 100], [1.1, 110]])) == pytest.approx(0.1)


def test_percentiles_are_observed_values():
    figures = latency(np.arange(200, 0, -1) / 1000)
    assert [value for _, value in figures] == pytest.approx([100.5, 100, 180, 198])


def test_a_drift_between_two_rounds_leaves_one_degree_of_freedom():
    drifting = np.array([[1.01] * 32, [0.99] * 32])
    assert speedup_interval(drifting, np.ones((2, 32))).high == pytest.approx(np.exp(12.7062 * 0.01))
