"""Setting rows aside: by class, seeded, and with the copies of a text on one side."""

import hashlib
from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from harness.tasks.task import Split

SCORE_BANDS = 10


def text_key(row: tuple[str, ...]) -> bytes:
    """Equal for copies: rows that differ only in letter case and white space. A hash, so that no text is held twice."""
    plain = "\n".join(" ".join(text.casefold().split()) for text in row)
    return hashlib.blake2b(plain.encode(), digest_size=16).digest()


def class_of_row(labels: np.ndarray) -> np.ndarray:
    """[rows] to split by. Of several labels it is the rarest, and having none is a class too."""
    if labels.ndim == 1:
        return labels
    rarest_first = labels.sum(0).argsort(kind="stable")
    return np.where(labels.any(1), rarest_first[labels[:, rarest_first].argmax(1)], -1)


def stratified(split: Split, share: float, regression: bool) -> np.ndarray:
    """[rows] whether each is set aside: about `share` of every class, or of every tenth of the scores.

    Every class keeps a row. At least one row is set aside, unless that rule and the copies leave none to take.
    """
    if regression:
        strata = _bands(split.labels)
        classes = np.zeros_like(strata)
    else:
        strata = classes = np.unique(class_of_row(split.labels), return_inverse=True)[1]
    sizes = np.bincount(strata)
    # Rounding the running total keeps the share right even where every class is small.
    wanted = np.diff(np.round(share * np.cumsum(sizes)), prepend=0).tolist()
    # The rows that each class can spare. Scores are one class here.
    spare = (np.bincount(classes) - 1).tolist()

    def can_spare(rows: list[int]) -> bool:
        return all(count <= spare[kind] for kind, count in Counter(class_of[row] for row in rows).items())

    stratum_of, class_of = strata.tolist(), classes.tolist()
    groups = _shuffled_copies(split)
    aside = np.zeros(len(split), dtype=bool)
    for rows in groups:
        # Copies may have different labels. They go if that brings their strata, together, nearer to the share.
        counts = Counter(stratum_of[row] for row in rows) if len(rows) > 1 else {stratum_of[rows[0]]: 1}
        gain = sum(abs(wanted[stratum]) - abs(wanted[stratum] - count) for stratum, count in counts.items())
        if gain > 0 and can_spare(rows):
            aside[rows] = True
            for row in rows:
                wanted[stratum_of[row]] -= 1
                spare[class_of[row]] -= 1
    if not aside.any():
        smallest = min(filter(can_spare, groups), key=len, default=[])
        aside[smallest] = True
    return aside


def _bands(scores: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.quantile(scores, np.arange(1, SCORE_BANDS) / SCORE_BANDS), scores)


def _shuffled_copies(split: Split) -> list[list[int]]:
    copies: dict[Hashable, list[int]] = {}
    for row, texts in enumerate(split.inputs.texts):
        copies.setdefault(text_key(texts), []).append(row)
    groups = list(copies.values())
    # RandomState's stream is frozen across NumPy's versions; Generator's is not.
    return [groups[index] for index in np.random.RandomState(0).permutation(len(groups))]


def copied(texts: Sequence[tuple[str, ...]], others: Sequence[tuple[str, ...]]) -> np.ndarray:
    """[texts] whether each is a copy of one of the others."""
    keys = list(map(text_key, texts))
    shared = set(keys).intersection(map(text_key, others))
    return np.array([key in shared for key in keys], bool)
