"""Packed batches in a few fixed sizes. A CUDA graph serves every batch of its size, and reads the rest from a buffer.

Shapes: T places for tokens and B for examples, of which the last may be spare; at most S tokens in an example.
A spare token holds anything, even NaN, and no real token ever reads it.
"""

from functools import cached_property
from typing import NamedTuple, NoReturn

import numpy as np
import torch
from torch import Tensor

from harness.errors import NotCapturable
from harness.models.attention import Layout, attend_padded

FEWEST_TOKENS, TILE_TOKENS = 32, 128
"""A GPU multiplies tiles of about 128 rows. Below one, a product takes as long as it does to read its weights."""


def power_of_two(count: int) -> int:
    """The least that is no smaller."""
    return 2 ** (count - 1).bit_length()


def rounded_up(count: int, step: int) -> int:
    """To a multiple of `step`."""
    return count + -count % step


class Bucket(NamedTuple):
    """T, B and S."""

    tokens: int
    examples: int
    longest: int

    @classmethod
    def of(cls, lengths: np.ndarray) -> "Bucket":
        """Tokens are rounded up to 32, 64, whole tiles, and from 2,048 to eight sizes in each doubling."""
        examples = power_of_two(len(lengths))
        # Attention tells first tokens from all tokens by their number, so T may not be B.
        tokens = max(int(lengths.sum()), examples + 1, FEWEST_TOKENS)
        doubling = power_of_two(tokens)
        step = max(min(doubling, TILE_TOKENS), doubling // 16)
        longest = max(power_of_two(int(lengths.max())), FEWEST_TOKENS)
        return cls(rounded_up(tokens, step), examples, longest)


class Indices:
    """The whole numbers that tell a bucket's graphs about a batch: one buffer on the device, written in one copy."""

    def __init__(self, bucket: Bucket, where: torch.device) -> None:
        self.bucket = bucket
        sizes = [bucket.examples + 1, bucket.examples, 3 * bucket.tokens]
        self._pinned = torch.zeros(sum(sizes), dtype=torch.int64, pin_memory=True)
        self._buffer = torch.zeros(sum(sizes), dtype=torch.int64, device=where)

        def parts(buffer: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            offsets, first, inputs = buffer.split(sizes)
            return offsets.view(torch.int32).view(2, -1), first, inputs.view(3, 1, -1)

        self._on_host = [part.numpy() for part in parts(self._pinned)]
        self.offsets, self.first, self.inputs = parts(self._buffer)
        """[2, B + 1] in int32: where each example starts among the tokens, and among the first tokens. [B] each
        example's first token. [3, 1, T] each token's id, type and position."""

    def fill(self, lengths: np.ndarray, *inputs: np.ndarray) -> None:
        """Without waiting for the device. A spare example starts where the last real one ends, and so is empty."""
        offsets, first, columns = self._on_host
        count, ends = len(lengths), lengths.cumsum()
        offsets[0, 1 : count + 1] = ends
        offsets[0, count + 1 :] = ends[-1]
        offsets[1] = np.minimum(np.arange(self.bucket.examples + 1), count)
        first[:count] = offsets[0, :count]
        first[count:] = 0
        for column, values in zip(columns, inputs, strict=False):
            column[0, : len(values)] = values
        self._buffer.copy_(self._pinned, non_blocking=True)


class BucketLayout(Layout):
    """A layout that only the device knows, so that nothing of one batch is captured for all.

    What it derives is part of the graph: make a new one for each capture.
    """

    def __init__(self, indices: Indices) -> None:
        self.tokens, self.examples, self.longest = indices.bucket
        self.offsets, self.first, self.device = indices.offsets, indices.first, indices.first.device

    @property
    def lengths(self) -> NoReturn:
        raise NotCapturable("Its head reads the lengths on the host, which a graph would keep for every batch.")

    def send(self, array: np.ndarray) -> NoReturn:
        raise NotCapturable("Its head sends values from the host, which a graph would keep for every batch.")

    @cached_property
    def _last(self) -> Tensor:
        """[B, 1] each example's last position. A spare example has a copy of the batch's first token."""
        return (self.offsets[0].diff() - 1).clamp(min=0)[:, None]

    @cached_property
    def mask(self) -> Tensor:
        return torch.arange(self.longest, device=self.device) <= self._last

    @cached_property
    def grid(self) -> Tensor:
        return self.first[:, None] + torch.arange(self.longest, device=self.device).minimum(self._last)

    @cached_property
    def _owners(self) -> Tensor:
        """[T] each token's example."""
        tokens = torch.arange(self.tokens, dtype=torch.int32, device=self.device)
        return torch.searchsorted(self.offsets[0, 1:], tokens, right=True).clamp(max=self.examples - 1)

    @cached_property
    def places(self) -> Tensor:
        tokens = torch.arange(self.tokens, device=self.device)
        return (tokens - self.first[self._owners]).clamp(max=self.longest - 1)

    @cached_property
    def slots(self) -> Tensor:
        return self._owners * self.longest + self.places

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, heads: int, dropout: float, window: int | None
    ) -> Tensor:
        every_token = len(query) == len(key)
        misplaces_window = window is not None and not every_token  # FlashAttention takes a lone query for the last
        if dropout or misplaces_window or not has_varlen(self.device, query.dtype, query.shape[1] // heads):
            return attend_padded(query, key, value, self, heads, dropout, window)
        from torch.nn.attention.varlen import varlen_attn

        of_tokens, of_firsts = self.offsets
        of_queries, most_queries = (of_tokens, self.longest) if every_token else (of_firsts, 1)
        query, key, value = (part.unflatten(1, (heads, -1)) for part in (query, key, value))
        sides = (-1, -1) if window is None else (window, window)
        output = varlen_attn(query, key, value, of_queries, of_tokens, most_queries, self.longest, window_size=sides)
        return output.flatten(1)  # type: ignore[union-attr]


def has_varlen(where: torch.device, dtype: torch.dtype, head_size: int) -> bool:
    """Whether FlashAttention's kernel for packed tokens applies."""
    built = torch.backends.cuda.is_flash_attention_available()
    ampere = torch.cuda.get_device_capability(where) >= (8, 0)
    return built and ampere and dtype != torch.float32 and head_size % 8 == 0 and head_size <= 256
