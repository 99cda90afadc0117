"""Scores on resampled examples. All models of a column get the same resamples, so their differences are paired.

Shapes: M models, N examples, R resamples.
"""

from functools import lru_cache

import numpy as np

from reports.metrics import Metric

RESAMPLES = 1000
BLOCK_ENTRIES = 2**23


def resampled_scores(metric: Metric, labels: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """[M, R] in percent, from `predicted` [M, N], or for several labels [M, N, labels]."""
    size = max(BLOCK_ENTRIES // len(labels), 1)
    blocks = (_draws(len(labels), start, min(size, RESAMPLES - start)) for start in range(0, RESAMPLES, size))
    return np.concatenate([weighted_scores(metric, labels, predicted, draws) for draws in blocks], axis=1)


@lru_cache(maxsize=2)
def _draws(examples: int, start: int, count: int) -> np.ndarray:
    """[count, N] how often each resample holds each example."""
    draw = np.random.RandomState(start)  # its stream is frozen across NumPy's versions, so tables stay as published
    return np.array([np.bincount(draw.randint(examples, size=examples), minlength=examples) for _ in range(count)], "f")


def weighted_scores(metric: Metric, labels: np.ndarray, predicted: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """[M, R] what `metrics.score` gives where each example counts as many times as `draws` [R, N] says."""
    if labels.ndim == 2:
        return np.array([_f1_of_several(metric, labels, answers, draws) for answers in predicted])

    def count(holds: np.ndarray) -> np.ndarray:
        return (np.atleast_2d(holds).astype("f") @ draws.T).astype(float)

    def by_class(classes: np.ndarray, holds: np.ndarray | bool = True) -> np.ndarray:
        """[classes, R]"""
        from scipy.sparse import csr_array

        shape = int(max(labels.max(), predicted.max())) + 1, len(labels)
        members = np.broadcast_to(holds, len(labels)).astype("f"), (classes.astype(int), np.arange(len(labels)))
        return (csr_array(members, shape) @ draws.T).astype(float)

    total = draws.sum(1, dtype=float)
    match metric:
        case "accuracy" | "micro-f1":
            above, below = count(predicted == labels), total
        case "f1":
            above, below = 2 * count((predicted == 1) & (labels == 1)), count(predicted == 1) + count(labels == 1)
        case "macro-f1":
            true = by_class(labels)
            parts = ((by_class(labels, answers == labels), true + by_class(answers)) for answers in predicted)
            sums = [[_ratio(2 * right, met).sum(0), (met > 0).sum(0)] for right, met in parts]
            above, below = np.stack(sums, axis=1)
        case "matthews":
            true = by_class(labels)
            sums = [[(said * true).sum(0), np.square(said).sum(0)] for said in map(by_class, predicted)]
            by_chance, squares = np.stack(sums, axis=1)
            above = total * count(predicted == labels) - by_chance
            below = np.sqrt(((total**2 - squares) * (total**2 - np.square(true).sum(0))).clip(min=0))
        case "spearman":
            true, ranks = _centred_ranks(labels, draws), (_centred_ranks(answers, draws) for answers in predicted)
            above, spread = np.stack([[(draws * r * true).sum(1), (draws * r * r).sum(1)] for r in ranks], axis=1)
            below = np.sqrt(spread * (draws * true * true).sum(1))
    return 100 * _ratio(above, below)


def _f1_of_several(metric: Metric, labels: np.ndarray, predicted: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """[R] from booleans [N, labels]. An example is drawn with all its labels, as their errors go together."""
    from scipy.sparse import csr_array

    def by_label(holds: np.ndarray) -> np.ndarray:
        """[labels, R]"""
        return (csr_array(holds.T).astype("f") @ draws.T).astype(float)

    right, met = by_label(labels & predicted), by_label(labels) + by_label(predicted)
    if metric == "macro-f1":
        return 100 * _ratio(_ratio(2 * right, met).sum(0), (met > 0).sum(0))
    return 100 * _ratio(2 * right.sum(0), met.sum(0))


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.zeros_like(above), where=below > 0)


def _centred_ranks(values: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """[R, N] each example's rank in each resample, less the mean rank. Ties share the middle one."""
    _, group, sizes = np.unique(values, return_inverse=True, return_counts=True)
    tied = np.add.reduceat(draws[:, values.argsort()], sizes.cumsum() - sizes, axis=1, dtype=float)
    return (tied.cumsum(1) - tied / 2 - tied.sum(1, keepdims=True) / 2)[:, group]
