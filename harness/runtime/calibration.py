"""Temperatures (Guo et al. 2017), by which a confidence becomes the chance that the answer is right.

A stage's logits are divided by its temperature after the exit rule has read them, so no label or exit changes.
"""

import numpy as np

from harness.runtime.trace import Trace
from reports.kinds import TaskKind

FEWEST_ROWS = 40
"""That a temperature is fitted on."""
WIDEST = 20
"""A temperature lies between this and its inverse."""


def temperatures(holdout: Trace, labels: np.ndarray, exits: np.ndarray) -> list[float]:
    """For each stage, fitted on the rows that exit there, or on all if those are few."""
    found = []
    for stage, logits in enumerate(holdout.logits):
        rows = exits == stage if np.sum(exits == stage) >= FEWEST_ROWS else slice(None)
        found.append(temperature(logits[rows], labels[rows], holdout.kind))
    return found


def temperature(logits: np.ndarray, labels: np.ndarray, kind: TaskKind) -> float:
    """That with the least log loss of the confidences, against whether each one's answer is right."""
    from scipy.optimize import minimize_scalar

    right = _is_right(logits, labels, kind)
    # As if one more row were right and one more wrong. Where all are right, the confidences would otherwise reach 1.
    targets = (right * len(right) + 1) / (len(right) + 2)

    def loss(log_temperature: float) -> float:
        ranked = np.sort(kind.log_probabilities(logits / np.exp(log_temperature)))
        log_right, log_wrong = ranked[:, -1], np.logaddexp.reduce(ranked[:, :-1], axis=1)
        return -np.mean(targets * log_right + (1 - targets) * log_wrong)

    best = minimize_scalar(loss, bounds=(-np.log(WIDEST), np.log(WIDEST)), options={"xatol": 1e-3})
    return float(f"{np.exp(best.x):.3g}")


def _is_right(logits: np.ndarray, labels: np.ndarray, kind: TaskKind) -> np.ndarray:
    """[examples] of the answer that the confidence is about: the class, or the least sure label's yes or no."""
    right = kind.predictions(logits) == labels
    if kind is TaskKind.SEVERAL_LABELS:
        return right[np.arange(len(right)), np.abs(logits).argmin(-1)]
    return right
