"""Dropping tokens on the way through an encoder: in each layer, between its attention and its feed-forward block.

A token's score is the attention that it receives, averaged over the heads, summed over the queries, and divided by the
length of its text. The tokens that are left close up: where layers rotate by position or see only a window, they go by
the new positions. A top layer of which only the first token is read has nothing to drop.

Shapes: L layers, T tokens in all, B examples of up to S tokens, A heads of size E, width D.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness.models.attention import Layout
from harness.models.layer import Layer
from harness.models.pooling import Readout


@dataclass(frozen=True, kw_only=True)
class Sieve:
    """Each layer keeps an example's first token, and those of its `count` best that reach its `threshold`."""

    counts: list[int]
    thresholds: list[float]
    own_query: bool
    """Whether the attention that a token pays to itself counts towards its score."""
    head_size: int
    windows: list[int | None]

    def run(self, hidden: Tensor, whole: Layout, layers: Sequence[Layer], readout: Readout) -> tuple[Tensor, Tensor]:
        """From the embeddings, the pooled states [B, D] and the numbers of tokens that each layer kept [B, L]."""
        layout, kept = whole, []
        for index, layer in enumerate(layers[:-1] if readout.reads_first_alone else layers):
            projected = layer.project(hidden, layout)
            hidden = layer.finish_attention(hidden, projected, layout)
            with torch.no_grad():
                stays = self._stays(index, self.scores(index, projected, layout, whole), layout)
            layout = Layout(np.add.reduceat(stays, layout.starts, dtype=np.int64), layout.device)
            hidden = layer.feed_forward(self.taken(hidden, layout.send(np.flatnonzero(stays))))
            kept.append(layout.lengths)
        if readout.reads_first_alone:
            firsts = layers[-1].for_first_tokens(hidden, hidden[layout.first], layout)
            pooled = readout.norm(firsts[: layout.examples])
            kept.append(layout.lengths)  # FLOPs charge that whole layer, as they do the baseline's
        else:
            pooled = readout.pooled(hidden, layout)
        return pooled, layout.send(np.stack(kept, axis=1)).float()

    def scores(self, index: int, projected: Any, layout: Layout, whole: Layout) -> Tensor:
        """[T] in the layer at that index. `whole` is the layout before any token was dropped."""
        query, key = (part.float() for part in self.queries_and_keys(projected, layout))
        with torch.autocast(layout.device.type, enabled=False):
            received = attention_received(query, key, layout, self.head_size, self.windows[index], self.own_query)
        return received / layout.send(np.repeat(whole.lengths, layout.lengths))

    def queries_and_keys(self, projected: Any, layout: Layout) -> Sequence[Tensor]:
        """Each [T, A * E]. This and the next are for a back end to replace."""
        return projected[:2]

    def taken(self, hidden: Tensor, tokens: Tensor) -> Tensor:
        return hidden.index_select(0, tokens)

    def _stays(self, index: int, scores: Tensor, layout: Layout) -> np.ndarray:
        """[T]"""
        good_enough = (token_ranks(scores, layout) < self.counts[index]) & (scores >= self.thresholds[index])
        return (good_enough | (layout.places == 0)).cpu().numpy()


def attention_received(
    query: Tensor, key: Tensor, layout: Layout, head_size: int, window: int | None, own_query: bool
) -> Tensor:
    """[T] from [T, A * E]: averaged over the heads, and summed over the queries."""
    query, key = (layout.pad(part).unflatten(2, (-1, head_size)).transpose(1, 2) for part in (query, key))
    places = torch.arange(layout.longest, device=layout.device)
    distances = (places[:, None] - places).abs()  # [queries, keys]
    seen = layout.mask[:, None] & (distances <= (layout.longest if window is None else window))
    logits = (query @ key.mT * head_size**-0.5).masked_fill(~seen[:, None], torch.finfo(query.dtype).min)
    paid = logits.softmax(-1).mean(1) * layout.mask[:, :, None]  # [B, queries, keys]
    if not own_query:
        paid = paid * (distances > 0)
    return paid.sum(1).flatten()[layout.slots]


def token_ranks(scores: Tensor, layout: Layout) -> Tensor:
    """[T] each token's rank in its example, from 0. The first token leads, and of equal scores the earlier."""
    padded = layout.pad(scores.detach().index_fill(0, layout.first, torch.inf)).masked_fill(~layout.mask, -torch.inf)
    return padded.argsort(dim=1, descending=True, stable=True).argsort(dim=1).flatten()[layout.slots]
