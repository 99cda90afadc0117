"""Counting FLOPs as ELUE's counter does (Liu et al. 2022), at each example's unpadded length.

One multiply-accumulate is two FLOPs. Look-ups, biases, residual sums, activations and dropout are free.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np


@dataclass(frozen=True, kw_only=True)
class Shape:
    """The sizes of an encoder."""

    depth: int
    width: int
    feed_forward: int
    heads: int
    projected_from: int = 0
    """The embeddings' own width, where a linear layer brings them to `width`."""
    shared: bool = False
    """Whether all layers have the same weights."""
    head_size: int = 0
    """Where heads have been cut out. Otherwise they divide the width among them."""
    int8: bool = False

    def narrowed(self, share: float) -> "Shape":
        """With that share of each layer's weights: whole heads, and feed-forward units to make up the rest."""
        size, heads = self.width // self.heads, max(round(share * self.heads), 1)
        units = round(share * (2 * self.width + self.feed_forward)) - 2 * heads * size
        return replace(self, heads=heads, head_size=size, feed_forward=min(max(units, 1), self.feed_forward))

    def embedding_flops(self, lengths: np.ndarray) -> np.ndarray:
        return 2 * lengths * (2 * (self.projected_from or self.width) + self.projected_from * self.width)

    def layer_flops(self, lengths: np.ndarray) -> np.ndarray:
        n, d, f, a = lengths, self.width, self.feed_forward, self.heads * self.head_size or self.width
        return 2 * (4 * n * d * a + 2 * n * d * f + 2 * n**2 * a + 2 * self.heads * n**2 + 4 * n * d)

    def head_flops(self, outputs: int) -> int:
        return 2 * (self.width**2 + self.width * outputs)

    def classifier_flops(self, lengths: np.ndarray, outputs: int) -> np.ndarray:
        """Embeddings, every layer and one standard head."""
        return self.embedding_flops(lengths) + self.depth * self.layer_flops(lengths) + self.head_flops(outputs)

    def token_flops(self, depth: int | None = None) -> int:
        """About what one token costs in a forward pass through `depth` layers (by default all), for estimates."""
        return (depth or self.depth) * self._token_layer_flops

    @cached_property
    def _token_layer_flops(self) -> int:
        return int(self.layer_flops(np.array(1)))
