"""Scores on resampled examples. All models of a column get the same resamples, so their differences are paired.

Shapes: M models, N examples, R resamples.
"""

from functools import lru_cache

import numpy as np

from reports.metrics import Metric

RESAMPLES = 1000
BLOCK_ENTRIES = 2**23


def resampled_scores(metric: Metric, labels: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """[M, R] in percent, from `predicted` [M, N]."""
    size = max(BLOCK_ENTRIES // len(labels), 1)
    blocks = (_draws(len(labels), start, min(size, RESAMPLES - start)) for start in range(0, RESAMPLES, size))
    return np.concatenate([weighted_scores(metric, labels, predicted, draws) for draws in blocks], axis=1)


@lru_cache(maxsize=2)
def _draws(examples: int, start: int, count: int) -> np.ndarray:
    """[count, N] how often each resample holds each example."""
    draw = np.random.RandomState(start)  # its stream is frozen across NumPy's versions, so tables stay as published
    return np.array([np.bincount(draw.randint(examples, size=examples), minlength=examples) for _ in range(count)], "f")


def weighted_scores(metric: Metric, labels: np.ndarray, predicted: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """[M, R] what `metrics.score` gives where each example is repeated as often as `draws` [R, N] says."""

    def count(holds: np.ndarray) -> np.ndarray:
        return (np.atleast_2d(holds).astype("f") @ draws.T).astype(float)

    total = len(labels)
    match metric:
        case "accuracy":
            above, below = count(predicted == labels), np.array(total)
        case "f1":
            above, below = 2 * count((predicted == 1) & (labels == 1)), count(predicted == 1) + count(labels == 1)
        case "matthews":
            classes = np.union1d(labels, predicted)[:, None]
            true, said = count(labels == classes), np.array([count(answers == classes) for answers in predicted])
            above = total * count(predicted == labels) - (said * true).sum(1)
            below = np.sqrt((total**2 - np.square(said).sum(1)) * (total**2 - np.square(true).sum(0)))
        case "spearman":
            true, ranks = _centred_ranks(labels, draws), (_centred_ranks(answers, draws) for answers in predicted)
            above, spread = np.stack([[(draws * r * true).sum(1), (draws * r * r).sum(1)] for r in ranks], axis=1)
            below = np.sqrt(spread * (draws * true * true).sum(1))
    return 100 * np.divide(above, below, out=np.zeros_like(above), where=below > 0)


def _centred_ranks(values: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """[R, N] each example's rank in each resample, less the mean rank. Ties share the middle one."""
    _, group, sizes = np.unique(values, return_inverse=True, return_counts=True)
    tied = np.add.reduceat(draws[:, values.argsort()], sizes.cumsum() - sizes, axis=1, dtype=float)
    return (tied.cumsum(1) - tied / 2 - len(values) / 2)[:, group]
