"""Interleavings and servers on a made-up clock."""

import gc
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.clock import interleave
from harness.clock.interleave import Arm, Interleaving, run_rounds
from harness.clock.server import Server, Traffic, capacities, highest_rates, trial

SINGLES = list(np.arange(16)[:, None])


@pytest.fixture
def device(monkeypatch):
    """Takes what an arm's work returns for the seconds that it took."""
    clock = SimpleNamespace(now=0.0)

    def timed(work, rows):
        clock.now += (seconds := work(rows))
        return None, seconds

    clock.timed = timed
    monkeypatch.setattr(interleave, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def noisy(seconds, spread, seed):
    draw = np.random.default_rng(seed)
    return Arm(lambda rows: seconds * draw.lognormal(0, spread), SINGLES)


def test_arms_take_short_turns_and_times_are_totals_without_the_warm_up(device):
    order = []

    def arm(name, seconds):
        def run(rows):
            order.append((name, rows[0]))
            return seconds(rows[0]) + 1000 * (order.count(order[-1]) == 1)

        return Arm(run, SINGLES)

    base, cascade = arm("base", lambda row: 12), arm("cascade", lambda row: 2 if row % 8 else 14)
    interleaving = Interleaving([base, cascade], device, "test")
    run_rounds([interleaving], 1e9)
    assert (base.seconds_per_example, cascade.seconds_per_example) == (12, 3.5)
    assert interleaving.speedup(cascade).value == pytest.approx(12 / 3.5)
    assert np.shape(cascade.seconds) == (2, 16)  # unlike examples are no noise, so two rounds settle it
    assert [row // 4 for _, row in order] == np.tile(np.repeat(range(4), 8), 3).tolist()
    assert {name for name, _ in order[::8]} == {"base", "cascade"}
    assert gc.isenabled()


def test_rounds_go_on_where_the_interval_is_wide(device):
    quiet, loud = (Interleaving([noisy(2, spread, 0), noisy(1, spread, 1)], device, "") for spread in (0.001, 0.2))
    run_rounds([quiet, loud], 1e9)
    assert len(quiet.arms[0].seconds) == 2
    assert len(loud.arms[0].seconds) > 10
    assert 0.025 < loud.margin <= 0.03


def test_rounds_end_with_the_budget(device):
    interleaving = Interleaving([noisy(2, 0.2, 0), noisy(1, 0.2, 1)], device, "")
    run_rounds([interleaving], 300)
    assert 240 < device.now < 310
    assert interleaving.margin > 0.03


def test_an_arm_against_its_like_holds_one_though_the_rounds_stop_on_its_own_interval(device):
    held = 0
    for seed in range(200):
        interleaving = Interleaving([noisy(1, 0.07, 2 * seed), noisy(1, 0.07, 2 * seed + 1)], device, "")
        run_rounds([interleaving], 1e9)
        ratio = interleaving.speedup(interleaving.arms[1])
        held += ratio.low <= 1 <= ratio.high
    assert 185 <= held < 200


def test_a_request_waits_for_the_batch_before_it_and_joins_the_next():
    traffic = Traffic(rows=np.arange(5), arrivals=np.array([0, 2, 4, 6, 40.0]), max_batch=2)
    server = Server(lambda rows: 3 + len(rows), traffic, rate=2)
    trial([server], traffic, "")
    # Batches: [0] from 0 to 4, [1, 2] to 9, [3] to 13, and [4] from its arrival at 20.
    assert server.seconds == [4, 8, 7, 10, 4]
    assert server.record().mean_batch == 1.25


def test_the_mean_wait_is_that_of_queueing_theory():
    """For Poisson arrivals and a fixed service time s at load r, the time in the system is s + s r / (2 (1 - r))."""
    traffic = Traffic.draw(np.arange(7), 20_000, max_batch=1)
    server = Server(lambda rows: 0.01, traffic, rate=50)
    server.serve(20_000)
    assert server.record().latency.mean_ms == pytest.approx(15, rel=0.03)
    assert np.ptp(np.bincount(traffic.rows)) <= 1


@given(st.floats(0.0101, 0.3))
def test_the_highest_rate_holds_the_limit_and_the_next_step_does_not(limit):
    traffic = Traffic.draw(np.arange(7), 300, max_batch=1)

    def p99(rate):
        (server := Server(lambda rows: 0.01, traffic, rate)).serve(300)
        return server.record().latency.p99_ms / 1000

    rate = highest_rates({"a": lambda rows: 0.01}, {"a": 100}, traffic, limit, "")["a"]
    assert p99(rate) <= limit
    assert 1.05 * rate > 100 or p99(1.05 * rate) > limit


def test_a_model_can_win_on_the_mean_and_hold_no_rate():
    traffic = Traffic.draw(np.arange(10), 200, max_batch=4)
    workers = {"even": lambda rows: 0.01 * len(rows), "tailed": lambda rows: np.where(rows, 0.001, 0.05).sum()}
    capacity = capacities(workers, traffic, "")
    assert capacity == pytest.approx({"even": 100, "tailed": 1 / 0.0059})
    rates = highest_rates(workers, capacity, traffic, 0.04, "")
    assert rates["tailed"] == 0 < rates["even"]


def test_a_lone_model_is_timed_for_the_whole_budget(monkeypatch):
    ticks = iter(range(10**6))
    monkeypatch.setattr(interleave, "time", SimpleNamespace(monotonic=lambda: next(ticks)))

    def rounds(**settings):
        arm = Arm(len, [np.arange(4)])
        run_rounds(
            [Interleaving([arm], SimpleNamespace(timed=lambda run, rows: (run(rows), 1.0)), "")], 100, **settings
        )
        return len(arm.seconds)

    assert rounds() == 2 < 10 < rounds(whole_budget=True)
