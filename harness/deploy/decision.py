"""The decision of `bench recommend`, from candidates' answers and speeds."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

import numpy as np

from reports import metrics
from reports.agreement import Agreement
from reports.bounds import CHOOSING_SHARE, Comparison, Drop, in_turn, parts, safest_first
from reports.records import Ratio

K = TypeVar("K")
TOO_SLOW = "not surely fast enough"
MUCH_FASTER = 1.25


@dataclass
class Decision(Generic[K]):
    """The candidate to deploy, if any, and what became of each."""

    chosen: K | None = None
    drops: dict[K, Drop] = field(default_factory=dict)
    """On the certifying rows, of those that were tested there."""
    verdicts: dict[K, str] = field(default_factory=dict)


class Judge:
    """Holds the labels, in two parts: one to choose on, and one that only ever certifies."""

    def __init__(self, baseline: Comparison, rows: np.ndarray, holdout: int = 0) -> None:
        """`baseline` is the baseline against itself on all scored rows, of which only `rows` are used.

        Its last `holdout` rows are not scored ones. They are for choosing, so that all of `rows` can certify.
        """
        self.baseline, self.rows, self.holdout = baseline, rows, holdout
        self.distinct = np.ones(len(baseline.labels), bool) if baseline.distinct is None else baseline.distinct
        self.scored = len(baseline.labels) - holdout
        if holdout:
            self.choosing, self.certifying = self.scored + np.arange(holdout), rows
        else:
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
        agreement: Callable[[list[K]], Mapping[K, Agreement]] = lambda keys: {},
    ) -> Decision[K]:
        """`predictions` is None for a candidate that computes just what the baseline does.

        `agreement` gives what unlabelled rows show of the candidates that are to be tested.
        """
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

        def evidence(keys: list[K]) -> dict[K, Comparison]:
            found = agreement(keys)
            return {key: replace(certifying[key], unlabelled=found.get(key, Agreement())) for key in keys}

        if max_drop is None:
            decision.verdicts |= dict.fromkeys(fast, "another looks better")
            if choosing and not exact:
                best = min(choosing, key=lambda key: (round(choosing[key].value, 9), -speed[key]))
                decision.chosen, decision.drops = best, {best: evidence([best])[best].drop}
        else:
            order = safest_first(choosing, speed)
            decision.verdicts |= dict.fromkeys(fast, "a safer one is faster")
            decision.verdicts |= dict.fromkeys(exact, "exact")
            decision.verdicts |= dict.fromkeys(order, "not tested: two safer ones failed")
            decision.drops = in_turn(evidence(order), order, max_drop)
            for key, drop in decision.drops.items():
                if drop.bound <= max_drop:
                    decision.chosen, decision.verdicts[key] = key, "certified"
                else:
                    decision.verdicts[key] = "not certified"
        if decision.chosen is not None:
            decision.verdicts[decision.chosen] = "recommended"
        return decision

    def best_guess(
        self, predictions: Mapping[K, np.ndarray], speeds: Mapping[K, Ratio], decision: Decision[K], max_drop: float
    ) -> K | None:
        """The fastest candidate whose drop on the scored rows is within the limit, if it is worth a user's thought.

        Beside a certified one it has to be much faster. Where none is certified or within the limit, it is the nearest.
        """
        certified = decision.chosen in decision.drops
        to_beat = 1 if decision.chosen is None else speeds[decision.chosen].value * (MUCH_FASTER if certified else 1)
        fast = [key for key in predictions if decision.verdicts.get(key) != TOO_SLOW and speeds[key].value > to_beat]
        drops = {key: round(self.compare(predictions[key], self.rows).value, 9) for key in fast}
        within = [key for key in fast if drops[key] <= max_drop]
        if within or certified:
            return max(within, key=lambda key: speeds[key].value, default=None)
        return min(fast, key=lambda key: (drops[key], -speeds[key].value), default=None)

    def rows_needed(self, predictions: np.ndarray, max_drop: float) -> tuple[int | None, float]:
        """About how many scored rows would certify a candidate, and the true drop that this supposes.

        That is the drop on all rows, but no gain; and none at all where that drop is over the limit.
        """
        seen = self.compare(predictions, self.rows[self.distinct[self.rows]])
        supposed = seen.value if 0 < seen.value < max_drop else 0.0
        certifying = seen.rows_needed(max_drop - supposed)
        if certifying is None:
            return None, supposed
        usable_now, certifying_share = len(seen.labels), 1 if self.holdout else 1 - CHOOSING_SHARE
        usable = max(certifying / certifying_share, usable_now + 1)
        return _up_to_two_digits(usable * self.scored / usable_now), supposed


def _up_to_two_digits(number: float) -> int:
    step = 10 ** (int(math.log10(number)) - 1)
    return int(math.ceil(number / step) * step)
