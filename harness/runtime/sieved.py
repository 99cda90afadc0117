"""A classifier that drops tokens, on the tuned runtimes' own kernels, as its baseline is."""

import numpy as np
import torch
from torch import Tensor

from harness.device import Device
from harness.models.attention import Layout
from harness.models.layer import Layer
from harness.models.sieved import SievedClassifier
from harness.models.tokens import Batch
from harness.runtime.native import CPU
from harness.runtime.native_library import library
from harness.runtime.native_program import SAID, NativeOperations, Value, Writer
from harness.runtime.packed import PackedEncoder


class PackedSieved:
    """It works the attention out a second time for the scores, as fused attention gives no weights."""

    def __init__(self, stage: SievedClassifier, device: Device) -> None:
        self.stage, self.encoder = stage.for_inference(device), PackedEncoder(stage.encoder, device)

    def answer(self, batch: Batch, earlier_logits: np.ndarray) -> Tensor:
        state = self.encoder.embed(batch.tokens(self.stage.tokenizer))
        hidden, layout, kept = self.stage.through_layers(state.hidden, state.layout, self.encoder.layers, _unfused)
        return torch.cat([self.stage.read(hidden.float(), layout), kept], dim=1)


def _unfused(projected: Tensor, layout: Layout) -> tuple[Tensor, ...]:
    return projected[: layout.tokens].chunk(3, dim=1)


class NativeSieved:
    """One program, which says the logits and then the tokens that each layer kept."""

    def __init__(self, stage: SievedClassifier, device: Device) -> None:
        writer, encoder = Writer(library(), device.dtype), stage.encoder
        hidden = writer.embeddings(encoder)
        for index, module in enumerate(encoder.layers):
            operations = NativeOperations(writer, encoder, module)
            operations.received = Value(encoder.layer_shapes[index].heads, by_token=True)
            operations.own_query = stage.own_query
            layer = Layer(encoder.family.steps, operations)
            hidden = layer.finish_attention(hidden, layer.project(hidden, None), None)
            sieve = int(stage.counts[index]), float(stage.thresholds[index])
            hidden = writer.step("sieve", hidden.like(), hidden, operations.received, *sieve, SAID + 1 + index)
            hidden = layer.feed_forward(hidden)
        writer.step("write", writer.logits(stage.head, writer.pooled(encoder.readout, hidden)), SAID)
        self.program = writer.finish()
        self.tokenizer, self.outputs, self.depth = stage.tokenizer, stage.outputs, stage.layer_count
        self.family, self.config = encoder.family, encoder.model.config

    def answer(self, batch: Batch, earlier_logits: np.ndarray) -> Tensor:
        tokens = batch.tokens(self.tokenizer)
        layout = Layout(tokens.lengths, CPU)
        logits = np.empty((layout.examples, self.outputs), np.float32)
        kept = np.empty((self.depth, layout.examples), np.float32)
        positions = self.family.positions(self.config, tokens.ids, layout)
        self.program.run(tokens.lengths, tokens.ids, tokens.types, positions, None, logits, *kept)
        return torch.from_numpy(np.hstack([logits, kept.T]))
