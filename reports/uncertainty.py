"""Intervals and tests for scores and their differences, over examples and seeds.

Shapes: S seeds, R resamples.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean

import numpy as np

from reports.analysis_records import Probe
from reports.bootstrap import resampled_scores
from reports.records import Row, TaskRecord
from reports.vectors import unpack

LEVEL = 0.05
LEAST_ERROR = 100 * 3 / 1.96
"""Over the number of examples, the smallest standard error. What no example of n shows may still be true of 3 in n."""
SEED_CAUTION = 2
"""A few seeds understate their variance more often than not, just when the t interval would need to be widest. So
their share of the degrees of freedom is worked out as if it were this many times as large."""


@dataclass(frozen=True)
class Estimate:
    """A value whose error follows Student's t."""

    value: float
    error: float
    freedom: float = math.inf

    @property
    def interval(self) -> tuple[float, float]:
        """At 95%."""
        from scipy.special import stdtrit

        reach = float(stdtrit(self.freedom, 1 - LEVEL / 2)) * self.error
        return self.value - reach, self.value + reach

    @property
    def p_positive(self) -> float:
        """The one-sided p-value against a true value of 0 or less."""
        from scipy.special import stdtr

        return float(stdtr(self.freedom, -self.value / self.error)) if self.error else float(self.value <= 0)


@dataclass(frozen=True, eq=False)
class Scores:
    """A score, or a difference of scores, at each seed."""

    values: np.ndarray
    """[S]"""
    resampled: np.ndarray
    """[S, R]"""
    examples: int

    def __sub__(self, other: "Scores") -> "Scores":
        """Paired by seed and by example."""
        return Scores(self.values - other.values, self.resampled - other.resampled, self.examples)

    @classmethod
    def join(cls, seeds: Sequence["Scores"]) -> "Scores":
        return cls(np.hstack([s.values for s in seeds]), np.vstack([s.resampled for s in seeds]), seeds[0].examples)

    @classmethod
    def average(cls, columns: Sequence["Scores"]) -> "Scores":
        """Over columns with the same seeds."""
        values, resampled = np.mean([c.values for c in columns], 0), np.mean([c.resampled for c in columns], 0)
        return cls(values, resampled, sum(column.examples for column in columns))

    def over_examples(self) -> Estimate:
        """The mean of these very seeds, on other examples like these."""
        error = max(float(self.resampled.mean(0).std(ddof=1)), LEAST_ERROR / self.examples)
        return Estimate(fmean(self.values), error, max(self.examples - 1, 1))

    def estimate(self) -> Estimate:
        """The mean over all seeds and all examples like these. One seed can speak for the examples only."""
        fixed, seeds = self.over_examples(), len(self.values)
        if seeds == 1:
            return fixed
        # Seeds differ partly by luck on these examples, which the bootstrap has counted already.
        luck = (self.resampled - self.resampled.mean(0)).var(axis=1, ddof=1).sum() / (seeds - 1) / seeds
        between = self.values.var(ddof=1) / seeds
        if between <= luck:
            return fixed
        examples = max(fixed.error**2 - luck, 0)
        share = SEED_CAUTION * between / (SEED_CAUTION * between + examples)
        freedom = 1 / (share**2 / (seeds - 1) + (1 - share) ** 2 / fixed.freedom)  # Satterthwaite
        return Estimate(fixed.value, math.sqrt(fixed.error**2 + between - luck), freedom)


def scores_of(task: TaskRecord, rows: Sequence[Row | Probe]) -> list[Scores]:
    """One for each row. All must be scored, and on one split."""
    if not rows:
        return []
    examples = task.conditions.rows[rows[0].split]
    predicted = np.array([unpack(row.predictions, examples) for row in rows])
    resampled = resampled_scores(task.metric, unpack(task.gold.get(rows[0].split, ""), examples), predicted)
    return [Scores(np.array([row.score]), line[None], examples) for row, line in zip(rows, resampled, strict=True)]


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted p-values (Holm 1979): rejecting those under a level errs at all with no more than that chance."""
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1).tolist()


def level_with_best(rivals: Sequence[Scores]) -> list[bool]:
    """For each, whether it is the best or a paired, two-sided test can't tell it from the best.

    Holm's correction is over all pairs, as it is the data that says which is the best.
    """
    ranked = sorted(rivals, key=lambda rival: -fmean(rival.values))
    pairs = list(combinations(ranked, 2))
    p_values = holm([2 * (ahead - behind).estimate().p_positive for ahead, behind in pairs])
    beaten = {behind for (ahead, behind), p in zip(pairs, p_values, strict=True) if ahead is ranked[0] and p < LEVEL}
    return [rival not in beaten for rival in rivals]
