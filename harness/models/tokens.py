"""From texts to tokens, laid end to end with no padding."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain
from weakref import WeakKeyDictionary

import numpy as np
import tokenizers
import torch

from harness.digest import digest
from harness.tasks.task import Inputs

CHUNK_ROWS = 1000


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges `start, ..., start + length - 1`, joined."""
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
        """`description` is the text of a `tokenizer.json`, of whose padding and truncation only the side is kept.

        Without `types`, the second text's tokens have the type of the first's.
        """
        self._backend = tokenizers.Tokenizer.from_str(description)
        self.side: str = (self._backend.truncation or {}).get("direction", "right")
        self._backend.no_padding()
        self._backend.enable_truncation(max_length, direction=self.side)
        self.description: str = self._backend.to_str()
        # The library also returns all that it cuts off, for a pair in every combination: gigabytes, for long pairs.
        self._backend.no_truncation()
        self.max_length, self.types = max_length, types
        self.fingerprint = digest([self.description, types])

    @cached_property
    def size(self) -> int:
        """Of the vocabulary."""
        return int(self._backend.get_vocab_size())

    def encode(self, inputs: Inputs) -> Tokens:
        known = _encoded.setdefault(inputs, {})
        if self.fingerprint not in known:
            chunks = [self._encode(inputs.texts[at : at + CHUNK_ROWS]) for at in range(0, len(inputs), CHUNK_ROWS)]
            known[self.fingerprint] = Tokens(*map(np.concatenate, zip(*chunks, strict=True)))
        return known[self.fingerprint]

    def _encode(self, texts: list[tuple[str, ...]]) -> tuple[np.ndarray, ...]:
        encodings = self._backend.encode_batch_fast([row if len(row) == 2 else row[0] for row in texts])
        ids = np.fromiter(chain.from_iterable(encoding.ids for encoding in encodings), np.int32)
        types = np.fromiter(chain.from_iterable(encoding.type_ids for encoding in encodings), np.int8) * self.types
        lengths = np.array([len(encoding) for encoding in encodings], np.int64)
        kept, starts, cut = np.ones(len(ids), bool), lengths.cumsum() - lengths, lengths > self.max_length
        for row in np.flatnonzero(cut):
            kept[starts[row] + self._surplus(encodings[row])] = False
        return ids[kept], types[kept], lengths.clip(max=self.max_length), cut

    def _surplus(self, encoding: tokenizers.Encoding) -> np.ndarray:
        """The places of the tokens to cut. As in transformers, the longer text loses them first."""
        owners = np.array(encoding.sequence_ids)
        shorter, longer = sorted((np.flatnonzero(owners == text) for text in (0, 1)), key=len)
        room = self.max_length - (len(owners) - len(shorter) - len(longer))
        few, step = min(len(shorter), room // 2), 1 if self.side == "right" else -1
        return np.concatenate([shorter[::step][few:], longer[::step][room - few :]])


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
    """The rows of one update."""

    labels: torch.Tensor
    """[batch], on the device."""
    step: int
    """The update's number, from 0."""
    steps: int
    """The number of updates in the whole training."""
