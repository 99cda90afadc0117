"""A classifier that drops tokens on the way, as `sieve.py` says.

Shapes: L layers, T tokens in all, B examples, width D.
"""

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
from harness.models.sieve import Sieve
from harness.models.structure import EncoderEntry
from harness.models.tokens import Batch, Tokenizer
from harness.tasks.task import Inputs

LEAST_PRESENCE = 1e-6
COUNTED_TOKENS = 4096
"""About so many run at a time, to count FLOPs."""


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

    @property
    def sieve(self) -> Sieve:
        return Sieve(
            counts=self.counts.tolist(),
            thresholds=self.thresholds.tolist(),
            own_query=self.own_query,
            head_size=self.encoder.head_size,
            windows=[self.encoder.sight(layer).window for layer in self.encoder.layers],
        )

    def forward(self, batch: Batch) -> Tensor:
        """[B, outputs + L]"""
        layers = [self._layer(index) for index in range(self.layer_count)]
        pooled, kept = self.sieve.run(*self.encoder.embed(batch), layers, self.encoder.readout)
        return torch.cat([self.head(pooled), kept], dim=1)

    def logits(self, batch: Batch) -> Tensor:
        """[B, outputs]"""
        return self(batch)[:, : self.outputs]

    def scored_attention(self, index: int, hidden: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
        """The states [T, D] after a layer's attention block, and their scores [T], where no token has been dropped."""
        layer = self._layer(index)
        projected = layer.project(hidden, layout)
        return layer.finish_attention(hidden, projected, layout), self.sieve.scores(index, projected, layout, layout)

    def read(self, hidden: Tensor, layout: Layout, presence: Tensor) -> Tensor:
        """Logits [B, outputs] from the last layer's output. In a mean, each token weighs its `presence` [T]."""
        readout = self.encoder.readout
        if readout.reads_first_alone:
            return self.head(readout.pooled(hidden, layout))
        weights = presence[:, None].clamp(min=LEAST_PRESENCE)
        return self.head(layout.mean(weights * readout.norm(hidden)) / layout.mean(weights))

    def _layer(self, index: int) -> Layer[Tensor]:
        return Layer(self.encoder.family.steps, ModuleOperations(self.encoder, self.encoder.layers[index]))

    def flops_of(self, lengths: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """[B] for texts of those lengths, of which each layer keeps so many tokens [B, L]."""
        flops = self.encoder.shape.embedding_flops(lengths) + self.head.flops(lengths)
        for index, shape in enumerate(self.encoder.layer_shapes):
            arriving = kept[:, index - 1] if index else lengths
            charged_whole = index == self.layer_count - 1 and self.encoder.readout.reads_first_alone
            staying = arriving if charged_whole else kept[:, index]
            flops = flops + shape.attention_flops(arriving, index) + shape.feed_forward_flops(staying)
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
