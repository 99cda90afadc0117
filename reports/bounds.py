"""Bounds on what a candidate loses against the baseline, and a choice among candidates that leaves them valid."""

import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from reports.agreement import FALSE_ALARM, Agreement, accuracy_drops, tally
from reports.bootstrap import BLOCK_ENTRIES, weighted_scores
from reports.metrics import Metric
from reports.records import Record

RISK = 0.05
"""The most that the chance of a wrong certificate may be, over all the tests."""
APPROXIMATE_RISK = 0.045
"""Less, as the bound is approximate for the metrics that are no mean over rows."""
SECOND_CHANCE = 0.2
"""The share of the risk that is kept for the tests after a failure."""
CAUTION = 3
"""In standard deviations. Fewer let a lucky candidate take a sure one's place in the order of the tests."""
POWER = 0.8
CHOOSING_SHARE = 0.25
DRAWS, ROUGH_DRAWS = 4000, 400
THIN = 5
"""A class with fewer rows has hardly been seen."""
MAX_ROWS = 10**7
K = TypeVar("K")


class Drop(Record):
    """The baseline's score less a candidate's, in points."""

    value: float
    bound: float
    """For this test by itself."""
    risk: float = RISK
    """The part of the 5% that the test was given."""
    unlabelled: int = 0
    """The rows without labels that the bound rests on too."""
    from_labels: float | None = None
    """Where there are any, the bound without them."""


def is_accuracy(metric: Metric, labels: np.ndarray) -> bool:
    """With one label a text, micro-F1 is too."""
    return metric in ("accuracy", "micro-f1") and labels.ndim == 1


@dataclass(frozen=True, eq=False)
class Comparison:
    """The gold labels and two models' answers on the same rows."""

    metric: Metric
    labels: np.ndarray
    baseline: np.ndarray
    candidate: np.ndarray
    classes: int = 2
    distinct: np.ndarray | None = None
    """[rows] whether each is the first with its text. By default all are."""
    unlabelled: Agreement = field(default_factory=Agreement)
    """It counts for accuracy alone."""

    def on(self, rows: np.ndarray) -> "Comparison":
        distinct = None if self.distinct is None else self.distinct[rows]
        labels, baseline, candidate = self.labels[rows], self.baseline[rows], self.candidate[rows]
        return replace(self, labels=labels, baseline=baseline, candidate=candidate, distinct=distinct)

    @property
    def is_accuracy(self) -> bool:
        return is_accuracy(self.metric, self.labels)

    @cached_property
    def _tallies(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the distinct rows, and of the repeats."""
        whole = tally(self.labels, self.baseline, self.candidate)
        repeats = np.array([], int) if self.distinct is None else ~self.distinct
        repeated = tally(self.labels[repeats], self.baseline[repeats], self.candidate[repeats])
        return whole - repeated, repeated

    @cached_property
    def sizes(self) -> np.ndarray:
        """[classes] the rows of each."""
        if self.labels.ndim == 2:
            return self.labels.sum(0)
        return np.bincount(self.labels.astype(int), minlength=self.classes)

    @property
    def thin_classes(self) -> np.ndarray:
        """Those that widen the bound: hardly seen, though the metric counts them like any other."""
        return np.flatnonzero(self.sizes < THIN) if self.metric == "macro-f1" else np.array([], int)

    @cached_property
    def _kinds(self) -> tuple[np.ndarray, np.ndarray]:
        """[3, kinds] the different rows, then the worst that could come next; and how often each was seen."""
        if self.labels.ndim == 2:
            return self._kinds_of_several()
        rows = np.array([self.labels, self.baseline, self.candidate])
        rows = rows[:, np.lexsort(rows)]
        starts = np.flatnonzero(np.diff(rows, prepend=np.nan).any(0))
        if self.metric == "spearman":
            worst = [[self.labels.max(), self.baseline.max(), self.candidate.min()]]
        else:
            rarest, other = (1, 0) if self.metric == "f1" else np.lexsort([self.sizes, self.sizes == 0])[:2]
            worst = [[rarest, rarest, other]]
        worst += [[thin, thin, self.sizes.argmax()] for thin in self.thin_classes]
        return np.column_stack([rows[:, starts], *worst]), np.diff(starts, append=len(self.labels))

    def _kinds_of_several(self) -> tuple[np.ndarray, np.ndarray]:
        """[3, kinds, labels]. In the worst row the candidate loses as many labels as any row has, and those are the
        rarest, and it gives as many wrong ones.
        """
        rows, counts = np.unique(np.stack([self.labels, self.baseline, self.candidate]), axis=1, return_counts=True)
        most = max(rows.sum(2).max(), 1)
        place = np.lexsort([self.sizes, self.sizes == 0]).argsort()  # among the labels, from the rarest that was seen
        lost, wrong = place < most, (most <= place) & (place < 2 * most)
        worst = [[lost, lost, wrong]]
        for thin in self.thin_classes:
            alone = np.arange(len(place)) == thin
            worst.append([alone, alone, np.zeros_like(alone)])
        return np.concatenate([rows, np.array(worst).swapaxes(0, 1)], axis=1), counts

    def _drops(self, weights: np.ndarray) -> np.ndarray:
        kinds, _ = self._kinds
        ahead, behind = weighted_scores(self.metric, kinds[0], kinds[1:], weights)
        return ahead - behind

    @cached_property
    def value(self) -> float:
        if self.is_accuracy:
            lost, won, *_ = np.add(*self._tallies)
            return float(100 * (lost - won) / len(self.labels))
        kinds, counts = self._kinds
        return float(self._drops(np.pad(counts.astype(float), (0, kinds.shape[1] - len(counts)))[None])[0])

    def plausible(self, scale: float = 1, draws: int = DRAWS) -> np.ndarray:
        """Draws of the true drop, had `scale` times as many rows like these been seen.

        This is the Bayesian bootstrap with one more row, on which the candidate alone is wrong (Gaffke 2005). That row
        stands for the losses that no row has shown; without it, ten rows on which the models agree would prove them
        equal. Where the candidate never wins a row, accuracy's bound is Clopper and Pearson's. In macro-F1 every class
        counts alike, so each that has hardly been seen gets such a row too.
        """
        if self.is_accuracy:
            distinct, repeats = self._tallies
            return accuracy_drops(distinct * scale, repeats * scale, self.unlabelled, draws)
        _, counts = self._kinds
        still_thin = [self.sizes[label] * scale < THIN for label in self.thin_classes]
        shapes = np.concatenate([counts * scale, [1], still_thin])
        draw = np.random.RandomState(zlib.crc32(counts.astype("<i8").tobytes()))
        block = max(BLOCK_ENTRIES // 4 // len(shapes), 1)
        sizes = ((min(block, draws - start), len(shapes)) for start in range(0, draws, block))
        return np.concatenate([self._drops(draw.standard_gamma(shapes, size)) for size in sizes])

    @property
    def _level(self) -> float:
        """Whether unlabelled rows count is itself decided by a test, whose false alarms are part of the risk."""
        if not self.is_accuracy:
            return APPROXIMATE_RISK
        return RISK - FALSE_ALARM if self.unlabelled.rows else RISK

    @cached_property
    def _readings(self) -> list[np.ndarray]:
        """Repeats of a text may be real traffic, or mere copies that tell nothing new. These are the draws each way."""
        if self.distinct is None or self.distinct.all():
            return [self.plausible()]
        return [self.plausible(), self.on(self.distinct).plausible()]

    def tested(self, share: float) -> Drop:
        """With the bound that a share of the risk gives. It holds with and without the repeats."""
        bounds = np.quantile(self._readings, 1 - share * self._level, axis=1, method="higher")
        drop = Drop(value=self.value, bound=bounds.max(), risk=round(share * RISK, 9))
        if not (self.is_accuracy and self.unlabelled.rows):
            return drop
        alone = replace(self, unlabelled=Agreement()).tested(share)
        return drop.model_copy(update={"unlabelled": self.unlabelled.rows, "from_labels": alone.bound})

    @cached_property
    def drop(self) -> Drop:
        return self.tested(1)

    @property
    def interval(self) -> tuple[float, float]:
        """At 95%, with two sides."""
        mirrored = replace(self, baseline=self.candidate, candidate=self.baseline)
        return -mirrored.tested(1 / 2).bound, self.tested(1 / 2).bound

    @cached_property
    def _rough_draws(self) -> np.ndarray:
        return self.plausible(draws=ROUGH_DRAWS)

    def cautious(self, deviations: float) -> float:
        """A drop that many standard deviations on the bad side. It guides choices, and certifies nothing."""
        return float(self._rough_draws.mean() + deviations * self._rough_draws.std())

    def shown_worse_than(self, points: float) -> bool:
        """Whether the drop is above that, as surely as it is below its bound."""
        return self.value - (self.drop.bound - self.value) > points

    def rows_needed(self, room: float) -> int | None:
        """About how many rows certify, four times in five, a candidate like this whose true drop is `room` inside the
        limit. None if no number within reason does.
        """

        def enough(rows: float) -> bool:
            draws = self.plausible(rows / len(self.labels))
            bound, lucky, middle = np.quantile(draws, [1 - self._level, 1 - POWER, 0.5])
            return (bound - self.value) + (middle - lucky) <= room

        if not enough(MAX_ROWS):
            return None
        few, many = 1.0, float(MAX_ROWS)
        while many > 1.05 * few:
            middle = math.sqrt(few * many)
            few, many = (few, middle) if enough(middle) else (middle, many)
        return math.ceil(many)


def parts(rows: np.ndarray, distinct: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows to choose on, and those to certify on. A quarter of the distinct texts is in the first."""
    draw = np.random.RandomState(0)
    firsts, repeats = (draw.permutation(rows[kind]) for kind in (distinct[rows], ~distinct[rows]))
    cut, as_many = math.ceil(CHOOSING_SHARE * len(firsts)), int(CHOOSING_SHARE * len(repeats))
    return np.sort(firsts[:cut]), np.sort(np.concatenate([firsts[cut:], repeats[as_many:]]))


def safest_first(on_choosing: Mapping[K, Comparison], speeds: Mapping[K, float]) -> list[K]:
    """The order of the tests. A candidate is in it only if it is faster than all that look safer."""
    order: list[K] = []
    for key in sorted(on_choosing, key=lambda key: (on_choosing[key].cautious(CAUTION), -speeds[key])):
        if not order or speeds[key] > speeds[order[-1]]:
            order.append(key)
    return order


def in_turn(on_certifying: Mapping[K, Comparison], order: list[K], max_drop: float) -> dict[K, Drop]:
    """The drops of those that are tested: each in turn, up to the second whose bound is over the limit.

    A wrong certificate needs the first candidate that is truly over the limit to pass; or, as that is otherwise a
    failure, the second to pass on what is kept for then. So the two shares cover the sequence, however long it is.
    The last has none after it, and needs to keep nothing.
    """
    tested, failures = {}, 0
    for key in order:
        first_chance = 1 if key == order[-1] else 1 - SECOND_CHANCE
        tested[key] = on_certifying[key].tested(SECOND_CHANCE if failures else first_chance)
        failures += tested[key].bound > max_drop
        if failures == 2:
            break
    return tested
