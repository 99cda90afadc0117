"""From texts to tokens, laid end to end with no padding."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch.utils.checkpoint import checkpoint

from harness.digest import digest
from harness.errors import no_tokens
from harness.models.fast_tokenizer import FastTokenizer
from harness.models.python_tokenizer import PythonTokenizer
from harness.tasks.task import Inputs

CHUNK_ROWS, CHUNK_CHARACTERS = 1000, 250_000
"""Tokenised at once. The library holds some hundred bytes for each token, even for those that are then cut off."""


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges `start, ..., start + length - 1`, joined."""
    if len(lengths) == 1:  # at batch 1 a small model would feel the difference
        return np.arange(starts[0], starts[0] + lengths[0])
    return np.repeat(starts - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum())


@dataclass(frozen=True, eq=False)
class Tokens:
    """The tokens of some examples, one example after another. A split's are kept narrow; `take` gives int64."""

    ids: np.ndarray
    """[tokens]"""
    types: np.ndarray
    """[tokens] 0 in the first text, 1 in the second."""
    lengths: np.ndarray
    """[examples]"""
    cut: np.ndarray
    """[examples] whether each lost tokens to the maximum length."""

    @cached_property
    def starts(self) -> np.ndarray:
        """[examples] the place of each one's first token."""
        return self.lengths.cumsum() - self.lengths

    def take(self, rows: np.ndarray) -> "Tokens":
        index = spans(self.starts[rows], self.lengths[rows])
        return Tokens(
            self.ids[index].astype(np.int64), self.types[index].astype(np.int64), self.lengths[rows], self.cut[rows]
        )

    def padded(self) -> np.ndarray:
        """[3, examples, longest] the ids, the types and the attention mask, filled up with zeros."""
        real = np.arange(self.lengths.max()) < self.lengths[:, None]
        arrays = np.zeros((3, *real.shape), np.int64)
        arrays[:, real] = self.ids, self.types, np.ones_like(self.ids)
        return arrays


# Every model with the same vocabulary shares one encoding of a split, for as long as the split lives.
_encoded: WeakKeyDictionary[Inputs, dict[str, Tokens]] = WeakKeyDictionary()


class Tokenizer:
    """A checkpoint's tokenizer, cutting at a fixed length."""

    def __init__(self, description: str, max_length: int, *, types: bool = True) -> None:
        """`description` is the JSON of either backend.

        Without `types`, the second text's tokens have the type of the first's.
        """
        kind = PythonTokenizer if "tokenizer_config" in json.loads(description) else FastTokenizer
        self.backend: FastTokenizer | PythonTokenizer = kind(description, max_length)
        self.description = self.backend.description
        self.max_length, self.types = max_length, types
        self.fingerprint = digest([self.description, types])

    def __deepcopy__(self, memo: dict[int, object]) -> "Tokenizer":
        """It never changes, and a copy of the library's tokenizer would lose what `tokenizer.json` can't say."""
        return self

    @cached_property
    def size(self) -> int:
        """Of the vocabulary."""
        return self.backend.size()

    def encode(self, inputs: Inputs) -> Tokens:
        """Of all the rows, worked out once. A batch's own are `batch.tokens(tokenizer)`."""
        known = _encoded.setdefault(inputs, {})
        if self.fingerprint not in known:
            chunks = map(self._encode, _chunks(inputs.texts))
            known[self.fingerprint] = Tokens(*map(np.concatenate, zip(*chunks, strict=True)))
        return known[self.fingerprint]

    def _encode(self, texts: list[tuple[str, ...]]) -> tuple[np.ndarray, ...]:
        rows: list[str | tuple[str, ...]] = [row if len(row) == 2 else row[0] for row in texts]
        ids, types, lengths, cut = self.backend.encode(rows)
        if not lengths.all():
            raise no_tokens(rows[lengths.argmin()])
        return ids, types * self.types, lengths, cut


def _chunks(texts: list[tuple[str, ...]]) -> Iterator[list[tuple[str, ...]]]:
    start = characters = 0
    for stop, row in enumerate(texts, 1):
        characters += sum(map(len, row))
        if characters >= CHUNK_CHARACTERS or stop - start == CHUNK_ROWS or stop == len(texts):
            yield texts[start:stop]
            start, characters = stop, 0


shared_tokenizer = lru_cache(maxsize=4)(Tokenizer)
"""A tokenizer never changes, and to parse one takes longer than to load a small model."""


@dataclass(frozen=True, eq=False)
class Batch:
    """Some rows of a split. Each encoder reads them through its own tokenizer."""

    inputs: Inputs
    rows: np.ndarray
    """[batch] positions in the split, which index anything computed for its rows beforehand."""

    def tokens(self, tokenizer: Tokenizer) -> Tokens:
        return tokenizer.encode(self.inputs).take(self.rows)


@dataclass(frozen=True, eq=False)
class TrainingBatch(Batch):
    """The rows of one update, or of one part of an update of long texts.

    The loop weighs each part's loss by its share of the examples, so a mean over examples needs no care.
    """

    labels: torch.Tensor
    """[batch], on the device."""
    step: int
    """The update's number, from 0."""
    steps: int
    """The number of updates in the whole training. With a patience, it falls once the holdout stalls."""
    parts: tuple[np.ndarray, ...] = ()
    """The rows of each of the update's parts, where it has several."""
    part: int = 0
    """This one's number, from 0."""

    def token_weight(self, tokenizer: Tokenizer, power: int = 1) -> float:
        """The factor for a mean over tokens, by which the parts add up to the update's. For pairs, `power` is 2."""
        if not self.parts:
            return 1.0
        lengths = tokenizer.encode(self.inputs).lengths
        return float(np.mean(lengths[self.rows] ** power) / np.mean(lengths[np.concatenate(self.parts)] ** power))

    def in_parts(self, model: Callable[[Batch], torch.Tensor]) -> torch.Tensor:
        """[batch, ...] the model's outputs for a whole update, in the memory of one part: each is run twice."""
        if not self.parts:
            return model(self)
        return torch.cat([checkpoint(model, Batch(self.inputs, rows), use_reentrant=False) for rows in self.parts])
