"""Bounds on what a candidate loses against the baseline, and a choice among candidates that leaves them valid."""

import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from reports.bootstrap import BLOCK_ENTRIES, weighted_scores
from reports.metrics import Metric
from reports.records import Record

LEVEL = 0.045
"""Under the 5% that is promised, as the bound is approximate for the metrics that are no mean over rows."""
POWER = 0.8
CHOOSING_SHARE = 0.25
DRAWS = 4000
MAX_ROWS = 10**7
K = TypeVar("K")


class Drop(Record):
    """The baseline's score less a candidate's, in points."""

    value: float
    bound: float
    """The true drop is at most this, at 95% confidence."""


@dataclass(frozen=True, eq=False)
class Comparison:
    """The gold labels and two models' answers on the same rows."""

    metric: Metric
    labels: np.ndarray
    baseline: np.ndarray
    candidate: np.ndarray

    def on(self, rows: np.ndarray) -> "Comparison":
        return Comparison(self.metric, self.labels[rows], self.baseline[rows], self.candidate[rows])

    @cached_property
    def _kinds(self) -> tuple[np.ndarray, np.ndarray]:
        """[3, kinds] the distinct rows, then the worst that could come next; and how often each was seen."""
        rows = np.array([self.labels, self.baseline, self.candidate])
        rows = rows[:, np.lexsort(rows)]
        starts = np.flatnonzero(np.diff(rows, prepend=np.nan).any(0))
        kinds, counts = rows[:, starts], np.diff(starts, append=len(self.labels))
        if self.metric == "spearman":
            worst = [self.labels.max(), self.baseline.max(), self.candidate.min()]
        else:
            sizes = np.bincount(self.labels.astype(int), minlength=2)
            rarest, next_rarest = (1, 0) if self.metric == "f1" else np.lexsort([sizes, sizes == 0])[:2]
            worst = [rarest, rarest, next_rarest]
        return np.column_stack([kinds, worst]), counts

    def _drops(self, weights: np.ndarray) -> np.ndarray:
        kinds, _ = self._kinds
        ahead, behind = weighted_scores(self.metric, kinds[0], kinds[1:], weights)
        return ahead - behind

    @cached_property
    def value(self) -> float:
        return float(self._drops(np.append(self._kinds[1], 0)[None].astype(float))[0])

    def plausible(self, scale: float = 1) -> np.ndarray:
        """Draws of the true drop, had `scale` times as many rows like these been seen.

        This is the Bayesian bootstrap with one more row, on which the candidate alone is wrong (Gaffke 2005). That row
        stands for the losses that no row has shown; without it, ten rows on which the models agree would prove them
        equal. Where the candidate never wins a row, accuracy's bound is Clopper and Pearson's.
        """
        counts = self._kinds[1]
        draw, shapes = np.random.RandomState(zlib.crc32(counts.astype("<i8").tobytes())), np.append(counts * scale, 1)
        block = max(BLOCK_ENTRIES // 4 // len(shapes), 1)
        sizes = ((min(block, DRAWS - start), len(shapes)) for start in range(0, DRAWS, block))
        return np.concatenate([self._drops(draw.standard_gamma(shapes, size)) for size in sizes])

    @cached_property
    def drop(self) -> Drop:
        return Drop(value=self.value, bound=float(np.quantile(self.plausible(), 1 - LEVEL, method="higher")))

    def shown_worse_than(self, points: float) -> bool:
        """Whether the drop is above that, as surely as it is below its bound."""
        return self.value - (self.drop.bound - self.value) > points

    def rows_needed(self, room: float) -> int | None:
        """About how many rows certify, four times in five, a candidate like this whose true drop is `room` inside the
        limit. None if no number within reason does.
        """

        def enough(rows: float) -> bool:
            draws = self.plausible(rows / len(self.labels))
            bound, lucky, middle = np.quantile(draws, [1 - LEVEL, 1 - POWER, 0.5])
            return (bound - self.value) + (middle - lucky) <= room

        if not enough(MAX_ROWS):
            return None
        few, many = 1.0, float(MAX_ROWS)
        while many > 1.05 * few:
            middle = math.sqrt(few * many)
            few, many = (few, middle) if enough(middle) else (middle, many)
        return math.ceil(many)


def parts(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows to choose on, and those to certify on."""
    order, cut = np.random.RandomState(0).permutation(rows), math.ceil(CHOOSING_SHARE * len(rows))
    return np.sort(order[:cut]), np.sort(order[cut:])


def safest_first(on_choosing: Mapping[K, Comparison], speeds: Mapping[K, float]) -> list[K]:
    """The order of the tests. A candidate is in it only if it is faster than all that look safer."""
    order: list[K] = []
    for key in sorted(on_choosing, key=lambda key: (on_choosing[key].drop.bound, -speeds[key])):
        if not order or speeds[key] > speeds[order[-1]]:
            order.append(key)
    return order


def in_turn(on_certifying: Mapping[K, Comparison], order: list[K], max_drop: float) -> dict[K, Drop]:
    """The drops of those that are tested: each in turn, up to the first whose bound is over the limit.

    A wrong certificate needs the first candidate that is truly over the limit to pass. So one test's chance of
    error is that of the whole sequence, however long it is.
    """
    tested = {}
    for key in order:
        tested[key] = on_certifying[key].drop
        if tested[key].bound > max_drop:
            break
    return tested
