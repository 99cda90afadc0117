"""The plain runtime: transformers' own layers on padded batches. It is the oracle for the tuned ones.

Shapes: B examples, padded to S tokens, width D.
"""

from copy import deepcopy
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers.masking_utils import create_bidirectional_mask, create_bidirectional_sliding_window_mask

from harness.device import Device
from harness.models.attention import Layout
from harness.models.encoder import Embedder, Encoder
from harness.models.heads import CustomHead, Head, answer
from harness.models.layer import LayerParts
from harness.models.modernbert import LOCAL
from harness.models.predictor import Predictor
from harness.models.tokens import Tokens


@dataclass(frozen=True)
class PaddedState:
    """The examples of a batch, part of the way through an encoder."""

    hidden: Tensor
    """[B, S, D]"""
    lengths: np.ndarray
    pooled: tuple[Tensor, ...] = ()
    """Each [B, D]: the pooled state after each layer so far."""

    def keep(self, examples: np.ndarray) -> "PaddedState":
        lengths, kept = self.lengths[examples], torch.from_numpy(examples)
        return PaddedState(self.hidden[kept, : lengths.max()], lengths, tuple(state[kept] for state in self.pooled))


class ReferenceEncoder:
    """A copy of an encoder, run as transformers runs it."""

    def __init__(self, encoder: Encoder, device: Device) -> None:
        self.device = device
        self.config = encoder.model.config
        self.embedder = deepcopy(Embedder(encoder)).to(device.where, device.dtype).eval()
        self.layers = list(deepcopy(encoder.layers).to(device.where, device.dtype).eval())
        for parts in map(encoder.family.parts_of, self.layers):
            if not parts.query.out_features:
                _give_silent_head(parts, encoder.head_size)
        self.readout = deepcopy(encoder.readout).to(device.where, device.dtype)
        self.rotary = deepcopy(getattr(encoder.model, "rotary_emb", None))

    def embed(self, tokens: Tokens) -> PaddedState:
        ids, types, _ = (torch.from_numpy(array).to(self.device.where) for array in tokens.padded())
        return PaddedState(self.embedder(ids, types), tokens.lengths)

    def advance(self, state: PaddedState, start: int, stop: int) -> PaddedState:
        """Run layers `start + 1` to `stop`."""
        hidden, pooled = state.hidden, state.pooled
        real = torch.from_numpy(np.arange(hidden.shape[1]) < state.lengths[:, None]).to(self.device.where)
        arguments = cache(partial(self._arguments, hidden, real))
        for layer in self.layers[start:stop]:
            hidden = layer(hidden, **arguments(getattr(layer, "attention_type", None)))
            if self.readout.reads_first_alone:
                pooled += (self.readout.norm(hidden[:, 0].clone()),)
            else:
                total = (self.readout.norm(hidden) * real[..., None]).sum(1, dtype=torch.float32)
                pooled += (total / real.sum(1, keepdim=True),)
        return PaddedState(hidden, state.lengths, pooled)

    def _arguments(self, hidden: Tensor, real: Tensor, attention_type: str | None) -> dict[str, Any]:
        """What transformers' model hands to a layer, besides the states."""
        masking = create_bidirectional_sliding_window_mask if attention_type == LOCAL else create_bidirectional_mask
        arguments = {"attention_mask": masking(self.config, hidden, real)}
        if self.rotary:
            positions = torch.arange(hidden.shape[1], device=hidden.device)[None]
            arguments["position_embeddings"] = self.rotary(hidden, positions, attention_type)
        return arguments


def _give_silent_head(parts: LayerParts, size: int) -> None:
    """transformers' attention can't do without a head."""
    for linear in (parts.query, parts.key, parts.value):
        linear.weight, linear.bias = nn.Parameter(linear.weight.new_zeros(size, linear.in_features)), None
    reader = parts.attention_output
    reader.weight = nn.Parameter(reader.weight.new_zeros(reader.out_features, size))


@dataclass(frozen=True)
class ReferenceStage:
    """Layers `start + 1` to `stop`, each for every token, and a head."""

    encoder: ReferenceEncoder
    head: Head | CustomHead
    start: int
    stop: int

    def begin(self, tokens: Tokens) -> PaddedState:
        return self.encoder.embed(tokens)

    def run(self, state: PaddedState, leaving: float) -> tuple[Tensor, PaddedState]:
        state = self.encoder.advance(state, self.start, self.stop)
        layout = Layout(state.lengths, state.hidden.device)
        return answer(
            self.head, state.pooled, lambda: self.encoder.readout.norm(state.hidden[layout.mask]), layout
        ), state


def load(predictor: Predictor, device: Device) -> list[ReferenceStage]:
    encoders = {encoder: ReferenceEncoder(encoder, device) for encoder in predictor.encoders}
    return [
        ReferenceStage(encoders[stage.encoder], head, stage.start, stage.stop)
        for stage, head in zip(predictor.encoder_stages, predictor.copy_heads(device.where), strict=True)
    ]
