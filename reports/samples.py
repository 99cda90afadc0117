"""From a clock's raw samples to figures. Arrays of times are [rounds, turns]: a turn is the same work in each round."""

import numpy as np

from reports.records import Ratio
from reports.timings import Latency

DRIFT_LEVEL = 0.9


def speedup_interval(baseline: np.ndarray, method: np.ndarray) -> Ratio:
    """The ratio of the totals, with a 95% t interval for the clock's noise on this work. It takes two rounds or more.

    Times are paired by turn, so a slow spell that falls on both cancels, and compared across rounds, so the
    differences between examples are not taken for noise.
    """
    from scipy.special import fdtri, stdtrit

    rounds, value = len(baseline), baseline.sum() / method.sum()
    residuals = (baseline - value * method) / baseline.sum()
    by_turn = residuals.var(axis=0, ddof=1)
    if not by_turn.any():
        return Ratio(value=value, low=value, high=value)
    # Turns give many degrees of freedom (Satterthwaite), but miss a drift that lasts a whole round. Where an F test
    # shows one, only the rounds count.
    within, between = by_turn.sum(), residuals.sum(axis=1).var(ddof=1)
    freedom = (rounds - 1) * within**2 / np.square(by_turn).sum()
    if between > within * fdtri(rounds - 1, freedom, DRIFT_LEVEL):
        freedom = rounds - 1
    factor = np.exp(stdtrit(freedom, 0.975) * np.sqrt(rounds * max(within, between)))
    return Ratio(value=value, low=value / factor, high=value * factor)


def noise(times: np.ndarray) -> float:
    """The standard deviation of a turn's time over the rounds, as a share of its mean."""
    return float(np.sqrt((times / times.mean(axis=0)).var(axis=0, ddof=1).mean()))


def latency(seconds: np.ndarray) -> Latency:
    """The mean and the nearest-rank percentiles."""
    p50, p90, p99 = 1000 * np.percentile(seconds, [50, 90, 99], method="inverted_cdf")
    return Latency(mean_ms=1000 * seconds.mean(), p50_ms=p50, p90_ms=p90, p99_ms=p99)
