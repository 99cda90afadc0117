"""Counting FLOPs as ELUE's counter does (Liu et al. 2022), at each example's unpadded length.

One multiply-accumulate is two FLOPs. Look-ups, biases, residual sums, activations and dropout are free.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import TypeAdapter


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
    gated: bool = False
    """Whether each feed-forward unit has a gate, and so three vectors of weights."""
    windows: tuple[int | None, ...] = ()
    """By layer, how many tokens on each side a token sees, where that is not all."""
    ranks: tuple[int, ...] = ()
    """Where a layer is factorised, the rank of each of its `matrices`, or 0 for one that is whole."""

    @property
    def unit_vectors(self) -> int:
        """The vectors of weights that each feed-forward unit has."""
        return 3 if self.gated else 2

    @property
    def inner_width(self) -> int:
        """Of the heads side by side."""
        return self.heads * self.head_size if self.head_size else self.width

    @property
    def matrices(self) -> list[tuple[int, int]]:
        """The inputs and outputs of a layer's four products: into attention and out, into the units and out."""
        width, inner, units = self.width, self.inner_width, self.feed_forward
        return [(width, 3 * inner), (inner, width), (width, (self.unit_vectors - 1) * units), (units, width)]

    @cached_property
    def _weights(self) -> list[int]:
        """Of each of those."""
        sizes = zip(self.matrices, self.ranks or (0, 0, 0, 0), strict=True)
        return [rank * (inputs + outputs) or inputs * outputs for (inputs, outputs), rank in sizes]

    def stored(self) -> dict[str, Any]:
        """As keys and records have it. What only some models have is left out for the others."""
        optional = ("gated", "windows", "ranks")
        return {name: value for name, value in asdict(self).items() if value or name not in optional}

    @staticmethod
    def restored(fields: Mapping[str, Any]) -> "Shape":
        kind: type[Shape] = CountedShape if "polynomial" in fields else Shape
        return TypeAdapter(kind).validate_python(fields)

    def narrowed(self, share: float) -> "Shape":
        """With that share of each layer's weights: whole heads, and feed-forward units to make up the rest."""
        size, heads = self.width // self.heads, max(round(share * self.heads), 1)
        column = 4 / self.unit_vectors  # attention's four vectors for each column, in units
        units = round(share * (column * self.width + self.feed_forward)) - round(column * heads * size)
        return replace(self, heads=heads, head_size=size, feed_forward=min(max(units, 1), self.feed_forward))

    def embedding_flops(self, lengths: np.ndarray) -> np.ndarray:
        return 2 * lengths * (2 * (self.projected_from or self.width) + self.projected_from * self.width)

    def layer_flops(self, lengths: np.ndarray, index: int = 0) -> np.ndarray:
        """Of the layer at that index."""
        return self.attention_flops(lengths, index) + self.feed_forward_flops(lengths)

    def attention_flops(self, lengths: np.ndarray, index: int = 0) -> np.ndarray:
        """Of that layer's first block."""
        pairs = attending_pairs(lengths, self.windows[index] if self.windows else None)
        projections = lengths * sum(self._weights[:2])
        attention = 2 * pairs * self.inner_width + 2 * pairs * self.heads
        norm = 2 * lengths * self.width
        return 2 * (projections + attention + norm)

    def feed_forward_flops(self, lengths: np.ndarray) -> np.ndarray:
        """Of a layer's second block."""
        products = lengths * sum(self._weights[2:])
        norm = 2 * lengths * self.width
        return 2 * (products + norm)

    def head_flops(self, outputs: int) -> int:
        return 2 * (self.width**2 + self.width * outputs)

    def classifier_flops(self, lengths: np.ndarray, outputs: int) -> np.ndarray:
        """Embeddings, every layer and one standard head."""
        layers = sum(self.layer_flops(lengths, index) for index in range(self.depth))
        return self.embedding_flops(lengths) + layers + self.head_flops(outputs)

    def token_flops(self, depth: int | None = None) -> int:
        """About what one token costs in a forward pass through `depth` layers (by default all), for estimates."""
        return (depth or self.depth) * self._token_layer_flops

    @cached_property
    def _token_layer_flops(self) -> int:
        return int(self.layer_flops(np.array(1)))


@dataclass(frozen=True, kw_only=True)
class CountedShape(Shape):
    """Of an opaque model, whose FLOPs torch's counter has found. That counts the matrix products alone."""

    polynomial: tuple[float, float, float]
    """The whole classifier's FLOPs for n tokens: the factors of 1, n and n squared."""

    def classifier_flops(self, lengths: np.ndarray, outputs: int) -> np.ndarray:
        return np.polynomial.polynomial.polyval(lengths, self.polynomial).round().astype(np.int64)

    def layer_flops(self, lengths: np.ndarray, index: int = 0) -> np.ndarray:
        """An even share of the whole."""
        return self.classifier_flops(lengths, 0) // self.depth

    @cached_property
    def _token_layer_flops(self) -> int:
        return round(self.polynomial[1] / self.depth)


def attending_pairs(lengths: np.ndarray, window: int | None) -> np.ndarray:
    """The pairs of a token and one that it sees, itself included."""
    if window is None:
        return lengths**2
    too_far = np.maximum(lengths - window - 1, 0)  # from the first token
    return lengths**2 - too_far * (too_far + 1)
