"""A classifier that drops tokens on the way: in each layer, between its attention and its feed-forward block.

A token's score is the attention that it receives, averaged over the heads, summed over the queries, and divided by the
length of its text. The tokens that are left close up: where layers rotate by position or see only a window, they go by
the new positions.

Shapes: L layers, T tokens in all, B examples of up to S tokens, A heads of size E, width D.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness.models.attention import Layout
from harness.models.encoder import ModuleOperations
from harness.models.entries import empty_encoder, empty_head, encoder_entry
from harness.models.layer import Layer
from harness.models.opaque import CompleteModel
from harness.models.predictor import CustomStage
from harness.models.structure import EncoderEntry
from harness.models.tokens import Batch, Tokenizer
from harness.tasks.task import Inputs

COUNTED_TOKENS = 4096
"""About so many run at a time, to count FLOPs."""
QueriesAndKeys = Callable[[Any, Layout], Sequence[Tensor]]
"""From a back end's projections, to at least those two, each [T, A * E]."""


class SievedClassifier(CustomStage):
    """Each layer keeps an example's first token, and those of the best `counts` that reach its one of the `thresholds`.

    Its signals are the numbers of tokens that each layer kept.
    """

    kind = "sieved"
    counts: Tensor
    thresholds: Tensor

    def __init__(
        self,
        tokenizer: Tokenizer,
        outputs: int,
        *,
        encoder: dict[str, Any],
        head: dict[str, Any],
        own_query: bool,
        model: CompleteModel | None = None,
    ) -> None:
        """Without a `model`, the weights are left for stored ones to replace."""
        super().__init__(tokenizer, outputs, encoder=encoder, head=head, own_query=own_query)
        self.encoder = model.encoder if model else empty_encoder(EncoderEntry(**encoder), tokenizer)
        self.head = model.head if model else empty_head(self.encoder, outputs, **head)
        self.own_query, self.width = own_query, self.encoder.shape.width
        self.layer_count = self.signals = self.encoder.shape.depth
        self.register_buffer("counts", torch.full((self.layer_count,), tokenizer.max_length))
        self.register_buffer("thresholds", torch.zeros(self.layer_count))

    @classmethod
    def of(cls, model: CompleteModel, *, own_query: bool) -> "SievedClassifier":
        """With that model's weights, and dropping nothing so far.

        Args:
            own_query: Whether the attention that a token pays to itself counts towards its score.
        """
        encoder = encoder_entry(model.encoder).model_dump(mode="json")
        head = {"activation": model.head.activation_name, "norm": bool(model.head.norm)}
        return cls(model.tokenizer, model.outputs, encoder=encoder, head=head, own_query=own_query, model=model)

    def forward(self, batch: Batch) -> Tensor:
        """[B, outputs + L]"""
        hidden, layout, kept = self.through_layers(*self.encoder.embed(batch), self._layers(), _as_they_are)
        return torch.cat([self.read(hidden, layout), kept], dim=1)

    def logits(self, batch: Batch) -> Tensor:
        """[B, outputs]"""
        return self(batch)[:, : self.outputs]

    def scored_attention(self, index: int, hidden: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
        """The states [T, D] after a layer's attention block, and their scores [T], where no token has been dropped."""
        layer = self._layers()[index]
        projected = layer.project(hidden, layout)
        scores = self._scores(index, projected, layout, layout)
        return layer.finish_attention(hidden, projected, layout), scores

    def read(self, hidden: Tensor, layout: Layout) -> Tensor:
        """Logits [B, outputs], from the last layer's output."""
        return self.head(self.encoder.readout.pooled(hidden, layout))

    def through_layers(
        self, hidden: Tensor, whole: Layout, layers: Sequence[Layer[Tensor]], queries_and_keys: QueriesAndKeys
    ) -> tuple[Tensor, Layout, Tensor]:
        """On any back end's layers. It gives the last states, their layout, and the signals [B, L]."""
        layout, kept = whole, []
        for index, layer in enumerate(layers):
            projected = layer.project(hidden, layout)
            hidden = layer.finish_attention(hidden, projected, layout)
            with torch.no_grad():
                scores = self._scores(index, queries_and_keys(projected, layout), layout, whole)
                stays = self._stays(index, scores, layout)
            layout = Layout(np.add.reduceat(stays, layout.starts, dtype=np.int64), layout.device)
            hidden = layer.feed_forward(hidden.index_select(0, layout.send(np.flatnonzero(stays))))
            kept.append(layout.lengths)
        return hidden, layout, layout.send(np.stack(kept, axis=1)).float()

    def _layers(self) -> list[Layer[Tensor]]:
        encoder = self.encoder
        return [Layer(encoder.family.steps, ModuleOperations(encoder, layer)) for layer in encoder.layers]

    def _scores(self, index: int, projections: Sequence[Tensor], layout: Layout, whole: Layout) -> Tensor:
        query, key, *_ = projections
        size, window = self.encoder.head_size, self.encoder.sight(self.encoder.layers[index]).window
        with torch.autocast(layout.device.type, enabled=False):
            received = attention_received(query.float(), key.float(), layout, size, window, self.own_query)
        return received / layout.send(np.repeat(whole.lengths, layout.lengths))

    def _stays(self, index: int, scores: Tensor, layout: Layout) -> np.ndarray:
        """[T]"""
        good_enough = (token_ranks(scores, layout) < self.counts[index]) & (scores >= self.thresholds[index])
        return (good_enough | (layout.places == 0)).cpu().numpy()

    def flops_of(self, lengths: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """[B] for texts of those lengths, of which each layer keeps so many tokens [B, L]."""
        flops = self.encoder.shape.embedding_flops(lengths) + self.head.flops(lengths)
        for index, shape in enumerate(self.encoder.layer_shapes):
            arriving = kept[:, index - 1] if index else lengths
            flops = flops + shape.attention_flops(arriving, index) + shape.feed_forward_flops(kept[:, index])
        return flops

    def flops_spent(self, inputs: Inputs, signals: np.ndarray | None) -> np.ndarray:
        if signals is None:
            return self.flops(inputs)
        return self.flops_of(self.tokenizer.encode(inputs).lengths, signals[:, : self.signals].astype(np.int64))

    @torch.no_grad()
    def flops(self, inputs: Inputs) -> np.ndarray:
        """It has to run, as the tokens that stay depend on the text."""
        ends = self.tokenizer.encode(inputs).lengths.cumsum() // COUNTED_TOKENS
        batches = np.split(np.arange(len(inputs)), np.flatnonzero(np.diff(ends)) + 1)
        signals = torch.cat([self(Batch(inputs, rows))[:, self.outputs :] for rows in batches])
        return self.flops_spent(inputs, signals.cpu().numpy())

    def shift(self, offsets: Tensor) -> None:
        self.head.linear.bias.data += offsets


def _as_they_are(projected: Sequence[Tensor], layout: Layout) -> Sequence[Tensor]:
    return projected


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
