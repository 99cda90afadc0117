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
        if max_drop is not None and seen.shown_worse_than(max_drop):
            return "loses too much"
        return ""

    def decide(
        self,
        predictions: Mapping[K, np.ndarray | None],
        speeds: Mapping[K, Ratio],
        max_drop: float | None,
        min_speedup: float | None,
    ) -> Decision[K]:
        """`predictions` is None for a candidate that computes just what the baseline does."""
        speed = {key: ratio.value for key, ratio in speeds.items()}
        fast = [key for key in speeds if speeds[key].low >= (min_speedup or 1)]
        exact = [key for key in fast if predictions[key] is None]
        decision = Decision[K](chosen=max(exact, key=lambda key: speed[key], default=None))
        decision.verdicts = dict.fromkeys(speeds, TOO_SLOW)
        speed_to_beat = 0 if decision.chosen is None else speed[decision.chosen]
        choosing, certifying = {}, {}
        for key in fast:
            answers = predictions[key]
            if answers is not None and speed[key] > speed_to_beat:
                choosing[key] = self.compare(answers, self.choosing)
                certifying[key] = self.compare(answers, self.certifying)
        if max_drop is None:
            decision.verdicts |= dict.fromkeys(fast, "another looks better")
            if choosing and not exact:
                best = min(choosing, key=lambda key: (round(choosing[key].value, 9), -speed[key]))
                decision.chosen, decision.drops = best, {best: certifying[best].drop}
        else:
            order = safest_first(choosing, speed)
            decision.verdicts |= dict.fromkeys(fast, "a safer one is faster")
            decision.verdicts |= dict.fromkeys(exact, "exact")
            decision.verdicts |= dict.fromkeys(order, "not tested: a safer one failed")
            decision.drops = in_turn(certifying, order, max_drop)
            for key, drop in decision.drops.items():
                if drop.bound <= max_drop:
                    decision.chosen, decision.verdicts[key] = key, "certified"
                else:
                    decision.verdicts[key] = "not certified"
        if decision.chosen is not None:
            decision.verdicts[decision.chosen] = "recommended"
        return decision

    def rows_needed(self, predictions: np.ndarray, max_drop: float) -> tuple[int | None, float]:
        """About how many scored rows would certify a candidate, and the true drop that this supposes.

        That is the drop on all rows, but no gain; and none at all where that drop is over the limit.
        """
        seen = self.compare(predictions, self.rows[self.distinct[self.rows]])
        supposed = seen.value if 0 < seen.value < max_drop else 0.0
        certifying = seen.rows_needed(max_drop - supposed)
        if certifying is None:
            return None, supposed
        usable_now, scored_now = len(seen.labels), len(self.distinct)
        usable = max(certifying / (1 - CHOOSING_SHARE), usable_now + 1)
        return _up_to_two_digits(usable * scored_now / usable_now), supposed


def _up_to_two_digits(number: float) -> int:
    step = 10 ** (int(math.log10(number)) - 1)
    return int(math.ceil(number / step) * step)
