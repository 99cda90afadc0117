"""Scores, speed-ups and the test for a collapsed model."""

import math
from collections.abc import Sequence
from statistics import harmonic_mean
from typing import Literal

import numpy as np

Metric = Literal["accuracy", "f1", "micro-f1", "macro-f1", "matthews", "spearman"]
LOWEST = {"accuracy": 0, "f1": 0, "micro-f1": 0, "macro-f1": 0, "matthews": -100, "spearman": -100}
METRICS = {
    "accuracy": "accuracy",
    "f1": "F1",
    "micro-f1": "micro-F1",
    "macro-f1": "macro-F1",
    "matthews": "Matthews correlation",
    "spearman": "Spearman correlation",
}
"""As they are written in a sentence."""

TARGET_TOLERANCE = 0.01
COLLAPSED_SHARE = 0.98
COLLAPSED_EXCESS = 0.10


def score(metric: Metric, labels: np.ndarray, predicted: np.ndarray) -> float:
    """The metric in percent.

    F1 is that of class 1, macro-F1 is the mean over the classes that are true or predicted of some example, and the
    correlation with a constant is 0. Several labels come as booleans [examples, labels].
    """
    if labels.ndim == 2:
        return _f1_of_several(metric, labels, predicted)
    from scipy.stats import spearmanr
    from sklearn.metrics import accuracy_score, f1_score, matthews_corrcoef

    match metric:
        case "accuracy" | "micro-f1":
            value = accuracy_score(labels, predicted)
        case "f1":
            value = f1_score(labels, predicted, zero_division=0)
        case "macro-f1":
            value = f1_score(labels, predicted, average="macro", zero_division=0)
        case "matthews":
            value = matthews_corrcoef(labels, predicted)
        case "spearman":
            value = spearmanr(labels, predicted).statistic if np.ptp(predicted) and np.ptp(labels) else 0
    return 100 * float(value)


def _f1_of_several(metric: Metric, labels: np.ndarray, predicted: np.ndarray) -> float:
    """scikit-learn's macro-F1 would count a label that is neither true nor predicted of any example."""
    right, met = (labels & predicted).sum(0), labels.sum(0) + predicted.sum(0)
    if not met.any():
        return 0.0
    if metric == "macro-f1":
        return float(np.mean(200 * right[met > 0] / met[met > 0]))
    return float(200 * right.sum() / met.sum())


def speedup(baseline_costs: np.ndarray, costs: np.ndarray) -> float:
    """The ratio of the totals over the same examples (CascadeBERT, eq. 7), which is not the mean of the ratios.

    In layers, that of a model without any is infinite.
    """
    total = np.sum(costs)
    return float(np.sum(baseline_costs) / total) if total else math.inf


def pooled_speedup(speedups: Sequence[float]) -> float:
    """Over several seeds: their harmonic mean is the ratio of the totals."""
    return math.inf if min(speedups) == math.inf else harmonic_mean(speedups)


def collapsed(labels: np.ndarray, predicted: np.ndarray) -> bool:
    """Whether one answer takes 98% of the predictions, and at least 10 points less of the labels."""
    answers, counts = np.unique(predicted, axis=0, return_counts=True)
    share = counts.max() / len(predicted)
    true_share = (labels == answers[counts.argmax()]).reshape(len(labels), -1).all(1).mean()
    return bool(share >= COLLAPSED_SHARE and share - true_share >= COLLAPSED_EXCESS)
