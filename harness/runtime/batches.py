"""Batches by tokens. A batch size counts short texts; of longer ones, a pass takes what fits in the same memory."""

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:  # an export is served without torch
    from harness.device import Device

SHORT_TEXT = 128
"""The most tokens of a text that is batched by count. Stored models were trained in such batches, so it must stay."""
CPU_TEXT = 64
"""On a CPU a part gets the memory of a batch of texts of this many tokens. A GPU would idle on so few."""
ATTENTION_PARITY = 256
"""About the length at which the attention weights that a CPU's training keeps take as much memory as all the rest."""


def token_batches(lengths: np.ndarray, rows: np.ndarray, batch_size: int) -> list[np.ndarray]:
    """`rows` sorted by length, in batches of about equal numbers of tokens. Short texts' average `batch_size` examples.

    Time and memory follow tokens. A fixed count would starve the products on short texts and swell on long ones.
    """
    ordered = _by_length(lengths, rows)
    if batch_size == 1:
        return list(ordered[:, None])
    is_short = lengths[ordered] <= SHORT_TEXT
    short, long = ordered[is_short], ordered[~is_short]
    return _even_batches(lengths, short, batch_size) + _within(batch_size * SHORT_TEXT, lengths[long], long)


def passes(lengths: np.ndarray, rows: np.ndarray, batch_size: int, device: "Device") -> list[np.ndarray]:
    """A batch of up to `batch_size` rows: as it is if its texts are short, and otherwise in parts, sorted by length."""
    if lengths[rows].max(initial=0) <= SHORT_TEXT:
        return [rows]
    ordered = _by_length(lengths, rows)
    if device.where.type == "cpu":
        budget = batch_size * _with_attention(CPU_TEXT)
        return _within(budget, _with_attention(lengths[ordered]), ordered)
    return _within(batch_size * SHORT_TEXT, lengths[ordered], ordered)


def _by_length(lengths: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return rows[np.argsort(lengths[rows], kind="stable")]


def _with_attention(lengths: Any) -> Any:
    return lengths + lengths**2 / ATTENTION_PARITY


def _even_batches(lengths: np.ndarray, ordered: np.ndarray, batch_size: int) -> list[np.ndarray]:
    if not len(ordered):
        return []
    ends = lengths[ordered].cumsum()
    numbers = (ends - lengths[ordered] / 2) * np.ceil(len(ordered) / batch_size) // ends[-1]
    return np.split(ordered, np.flatnonzero(np.diff(numbers)) + 1)


def _within(budget: float, sizes: np.ndarray, ordered: np.ndarray) -> list[np.ndarray]:
    """Each row counts as its batch's longest, as a GPU pads to that. A row that passes the budget goes alone."""
    batches, stop = [], len(ordered)
    while stop > 0:
        count = max(int(budget // sizes[stop - 1]), 1)
        batches.append(ordered[max(stop - count, 0) : stop])
        stop -= count
    return batches[::-1]
