"""Attention over packed tokens. Every other part of a layer treats tokens alike and needs no layout.

Shapes: T tokens in all, B examples, S tokens in an example, A heads of size E, width D = A * E.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import groupby

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, scaled_dot_product_attention

from harness.models.dropout import keep_mask
from harness.models.rotary import Rotation, rotation
from harness.models.tokens import spans

BLOCK = 128
"""With a window, queries are taken in blocks of this many, each with the keys that it can see."""


class Layout:
    """Where each example lies among packed tokens."""

    def __init__(self, lengths: np.ndarray, device: torch.device) -> None:
        self._lengths, self.device = lengths, device

    @property
    def lengths(self) -> np.ndarray:
        return self._lengths

    @cached_property
    def examples(self) -> int:
        return len(self.lengths)

    def send(self, array: np.ndarray) -> Tensor:
        """To the device, without waiting for it."""
        return torch.from_numpy(array).to(self.device, non_blocking=True)

    @cached_property
    def tokens(self) -> int:
        return int(self.lengths.sum())

    @cached_property
    def starts(self) -> np.ndarray:
        return self.lengths.cumsum() - self.lengths

    @cached_property
    def first(self) -> Tensor:
        """[B] the index of each example's first token."""
        return self.send(self.starts)

    @cached_property
    def positions(self) -> np.ndarray:
        """[T] each token's position in its example."""
        return spans(np.zeros_like(self.lengths), self.lengths)

    @cached_property
    def places(self) -> Tensor:
        """[T] the positions, on the device."""
        return self.send(self.positions)

    @cached_property
    def longest(self) -> int:
        return int(self.lengths.max())

    @cached_property
    def _rotations(self) -> dict[tuple[float, int, torch.dtype], Rotation]:
        return {}

    def rotation(self, base: float, head_size: int, dtype: torch.dtype = torch.float32) -> Rotation:
        """Each token's. Layers share it."""
        form = base, head_size, dtype
        if form not in self._rotations:
            self._rotations[form] = rotation(self.places, *form)
        return self._rotations[form]

    @cached_property
    def runs(self) -> list[tuple[int, int]]:
        """(examples, length) for each stretch of neighbours of one length."""
        return [(len(list(run)), length) for length, run in groupby(self.lengths.tolist())]

    @cached_property
    def mask(self) -> Tensor:
        """[B, S] which places of a padded batch hold a token."""
        return self.send(np.arange(self.lengths.max()) < self.lengths[:, None])

    @cached_property
    def slots(self) -> Tensor:
        """[T] each token's place in a padded batch, flattened."""
        return self.send(spans(np.arange(len(self.lengths)) * self.lengths.max(), self.lengths))

    @cached_property
    def grid(self) -> Tensor:
        """[B, S] the token at each place of a padded batch. An example's last token fills its padding."""
        return self.send(self.starts[:, None] + np.minimum(np.arange(self.lengths.max()), self.lengths[:, None] - 1))

    def pad(self, packed: Tensor) -> Tensor:
        """[T, ...] to [B, S, ...]."""
        return packed.index_select(0, self.grid.flatten()).unflatten(0, self.grid.shape)

    def mean(self, packed: Tensor) -> Tensor:
        """[T, D] to [B, D]."""
        if packed.requires_grad and packed.is_cpu:  # which would pay for every padded place, forward and backward
            return embedding_bag(torch.arange(self.tokens), packed.float(), self.first, mode="mean").to(packed.dtype)
        return masked_mean(self.pad(packed), self.mask).to(packed.dtype)

    def keep(self, examples: np.ndarray) -> tuple["Layout", Tensor]:
        """The layout of these examples alone, and the indices of their tokens."""
        lengths = self.lengths[examples]
        return Layout(lengths, self.device), self.send(spans(self.starts[examples], lengths))

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, heads: int, dropout: float, window: int | None
    ) -> Tensor:
        """By the form of attention that suits the device."""
        if dropout and self.device.type == "cpu" and window is None:
            return attend_unfused(query, key, value, self, heads, dropout)
        # A CPU pays for every padded place, and a GPU for every kernel launched.
        run = attend_by_length if self.device.type == "cpu" or len(self.runs) == 1 else attend_padded
        return run(query, key, value, self, heads, dropout, window)


def masked_mean(padded: Tensor, real: Tensor) -> Tensor:
    """[B, S, D] to [B, D], over the tokens that `real` [B, S] marks. It sums in float32, and in a fixed order."""
    total = (padded * real[..., None]).sum(1, dtype=torch.float32)
    return total / real.sum(1, keepdim=True)


@contextmanager
def fused_attention() -> Iterator[None]:
    """Around any job or batch. It keeps out cuDNN's kernel, which builds a plan for each new shape: few repeat."""
    allowed = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(allowed)


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    layout: Layout,
    heads: int,
    dropout: float = 0.0,
    window: int | None = None,
) -> Tensor:
    """Attention within each example. `query` is [T, D], or [B, D] for the first tokens alone; so is the result.

    With a `window`, a token sees only so many others on each side.
    """
    if window is not None and layout.longest <= window + 1:
        window = None
    return layout.attend(query, key, value, heads, dropout, window)


def attend_by_length(
    query: Tensor, key: Tensor, value: Tensor, layout: Layout, heads: int, dropout: float, window: int | None = None
) -> Tensor:
    """One unpadded call for each stretch of examples of one length."""
    counts = [count for count, _ in layout.runs]
    sizes = [count * length for count, length in layout.runs]
    queries = query.split(sizes if len(query) == len(key) else counts)
    outputs = []
    for count, *parts in zip(counts, queries, key.split(sizes), value.split(sizes), strict=True):
        q, k, v = (part.unflatten(0, (count, -1)) for part in parts)
        outputs.append(_attend(q, k, v, heads, dropout, window).flatten(0, 1))
    return outputs[0] if len(outputs) == 1 else torch.cat(outputs)


@torch.autocast("cpu", enabled=False)
def attend_unfused(query: Tensor, key: Tensor, value: Tensor, layout: Layout, heads: int, dropout: float) -> Tensor:
    """Plain products for each example, in float32, for a CPU's training.

    Its fused kernel has no dropout, and what torch falls back on makes more copies and passes than this.
    """
    lengths = layout.lengths.tolist()

    def by_example(packed: Tensor) -> tuple[Tensor, ...]:
        """Each [A, S or 1, E]."""
        by_head = packed.float().unflatten(1, (heads, -1)).transpose(0, 1)
        return by_head.split(lengths if len(packed) == len(key) else 1, dim=1)

    scaled = query.float() * (query.shape[1] // heads) ** -0.5
    sizes = [heads * length * (length if len(query) == len(key) else 1) for length in lengths]
    masks = keep_mask(sum(sizes), dropout, torch.float32).div_(1 - dropout).split(sizes)
    outputs = [
        (q.bmm(k.mT).softmax(-1) * mask.view(heads, q.shape[1], -1)).bmm(v).transpose(0, 1)
        for q, k, v, mask in zip(*map(by_example, (scaled, key, value)), masks, strict=True)
    ]
    return torch.cat(outputs).flatten(1).to(query.dtype)


def attend_padded(
    query: Tensor, key: Tensor, value: Tensor, layout: Layout, heads: int, dropout: float, window: int | None = None
) -> Tensor:
    """One masked call, padded for attention alone."""
    every_token = len(query) == len(key)
    padded = layout.pad(query) if every_token else query[:, None]
    output = _attend(padded, layout.pad(key), layout.pad(value), heads, dropout, window, layout.mask)
    return output.flatten(0, 1).index_select(0, layout.slots) if every_token else output[:, 0]


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    heads: int,
    dropout: float,
    window: int | None,
    real: Tensor | None = None,
) -> Tensor:
    """On [B, S, D]. `real` [B, S] tells the tokens from any padding."""
    query, key, value = (part.unflatten(2, (heads, -1)).transpose(1, 2) for part in (query, key, value))  # [B, A, S, E]
    if window is None or key.shape[2] <= window + 1:
        mask = None if real is None else real[:, None, None]
        output = scaled_dot_product_attention(query, key, value, mask, dropout)
    else:
        output = _attend_nearby(query, key, value, dropout, window, real)
    return output.transpose(1, 2).flatten(2)


def _attend_nearby(
    query: Tensor, key: Tensor, value: Tensor, dropout: float, window: int, real: Tensor | None
) -> Tensor:
    """On [B, A, S, E], in a time that grows with S and not with its square."""
    places, asking = torch.arange(key.shape[2], device=key.device), query.shape[2]
    outputs = []
    for start in range(0, asking, BLOCK):
        stop = min(start + BLOCK, asking)
        block, seen = slice(start, stop), slice(max(start - window, 0), stop + window)
        mask = (places[block, None] - places[seen]).abs() <= window
        if real is not None:
            # Padding may see padding, as a query that sees nothing has no softmax.
            mask = mask & (real[:, None, None, seen] | ~real[:, None, block, None])
        outputs.append(
            scaled_dot_product_attention(query[:, :, block], key[:, :, seen], value[:, :, seen], mask, dropout)
        )
    return torch.cat(outputs, dim=2)
