"""The decision of `bench recommend`, from candidates' answers and speeds."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

import numpy as np

from reports import metrics
from reports.bounds import CHOOSING_SHARE, Comparison, Drop, in_turn, parts, safest_first
from reports.records import Ratio

K = TypeVar("K")
TOO_SLOW = "not surely fast enough"


@dataclass
class Decision(Generic[K]):
    """The candidate to deploy, if any, and what became of each."""

    chosen: K | None = None
    drops: dict[K, Drop] = field(default_factory=dict)
    """On the certifying rows, of those that were tested there."""
    verdicts: dict[K, str] = field(default_factory=dict)


class Judge:
    """Holds the scored labels, in two parts: one to choose on, and one that only ever certifies."""

    def __init__(self, baseline: Comparison, rows: np.ndarray) -> None:
        """`baseline` is the baseline against itself on all scored rows, of which only `rows` are used."""
        self.baseline, self.rows = baseline, rows
        self.distinct = np.ones(len(baseline.labels), bool) if baseline.distinct is None else baseline.distinct
        self.choosing, self.certifying = parts(rows, self.distinct)
        self._compared: dict[tuple[bytes, bytes], Comparison] = {}

    def compare(self, predictions: np.ndarray, rows: np.ndarray) -> Comparison:
        """Remembered, with its bound."""
        fresh = replace(self.baseline, candidate=predictions).on(rows)
        return self._compared.setdefault((predictions.tobytes(), rows.tobytes()), fresh)

    def objection(self, predictions: np.ndarray, max_drop: float | None) -> str:
        """Why a candidate is not worth timing, if it isn't."""
        seen = self.compare(predictions, self.choosing)
        if metrics.collapsed(seen.labels, seen.candidate):
            return "collapsed"
        return "loses too much" if max_drop is not None and seen.shown_worse_than(max_drop) else ""

    def decide(
        self,
        predictions: Mapping[K, np.ndarray | None],
        speeds: Mapping[K, Ratio],
        max_drop: float | None,
        min_speedup: float | None,
    ) -> Decision[K]:
        """`predictions` is None for a candidate that computes just what the baseline does."""
        decision, speed = Decision[K](), {key: ratio.value for key, ratio in speeds.items()}
        fast = [key for key in speeds if speeds[key].low >= (min_speedup or 1)]
        decision.verdicts = {key: "a safer one is faster" if key in fast else TOO_SLOW for key in speeds}
        decision.chosen = max((key for key in fast if predictions[key] is None), key=speed.__getitem__, default=None)
        floor = 0 if decision.chosen is None else speed[decision.chosen]
        said = {key: answers for key in fast if (answers := predictions[key]) is not None and speed[key] > floor}
        first, second = ({k: self.compare(said[k], rows) for k in said} for rows in (self.choosing, self.certifying))
        if max_drop is None:
            decision.verdicts |= dict.fromkeys(fast, "another looks better")
            if said and decision.chosen is None:
                decision.chosen = best = min(said, key=lambda key: (round(first[key].value, 9), -speed[key]))
                decision.drops = {best: second[best].drop}
        else:
            order = safest_first(first, speed)
            decision.verdicts |= dict.fromkeys(order, "not tested: a safer one failed")
            decision.drops = in_turn(second, order, max_drop)
            for key, drop in decision.drops.items():
                decision.verdicts[key] = "certified" if drop.bound <= max_drop else "not certified"
                decision.chosen = key if drop.bound <= max_drop else decision.chosen
            decision.verdicts |= {key: "exact" for key in fast if predictions[key] is None}
        if decision.chosen is not None:
            decision.verdicts[decision.chosen] = "recommended"
        return decision

    def rows_needed(self, predictions: np.ndarray, max_drop: float) -> tuple[int | None, float]:
        """About how many scored rows would certify a candidate, and the true drop that this supposes.

        That is the drop on all rows, but no gain; and none at all where that drop is over the limit.
        """
        seen = self.compare(predictions, self.rows[self.distinct[self.rows]])
        supposed = seen.value if 0 < seen.value < max_drop else 0.0
        if (certifying := seen.rows_needed(max_drop - supposed)) is None:
            return None, supposed
        total = max(certifying / (1 - CHOOSING_SHARE), len(seen.labels) + 1) * len(self.distinct) / len(seen.labels)
        step = 10 ** (int(math.log10(total)) - 1)
        return int(math.ceil(total / step) * step), supposed
