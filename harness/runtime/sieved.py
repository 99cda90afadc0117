"""A classifier that drops tokens, on the tuned runtimes' own kernels, as its baseline is."""

from collections.abc import Sequence
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor

from harness.device import Device
from harness.models.attention import Layout
from harness.models.layer import Layer
from harness.models.sieve import Sieve
from harness.models.sieved import SievedClassifier
from harness.models.tokens import Batch
from harness.runtime.native import CPU
from harness.runtime.native_library import library
from harness.runtime.native_program import SAID, NativeOperations, Value, Writer
from harness.runtime.packed import PackedEncoder, filled, kernel_rows


class PackedSieve(Sieve):
    """It works the attention out a second time for the scores, as fused attention gives no weights."""

    def queries_and_keys(self, projected: Tensor, layout: Layout) -> Sequence[Tensor]:
        return projected[: layout.tokens].chunk(3, dim=1)[:2]

    def taken(self, hidden: Tensor, tokens: Tensor) -> Tensor:
        return filled(hidden.index_select(0, tokens), kernel_rows(len(tokens)))


class PackedSieved:
    """On copies of the weights, as the packed runtime lays them out."""

    def __init__(self, stage: SievedClassifier, device: Device) -> None:
        self.tokenizer, self.sieve = stage.tokenizer, PackedSieve(**vars(stage.sieve))
        self.encoder, self.head = PackedEncoder(stage.encoder, device), deepcopy(stage.head).to(device.where).eval()

    def answer(self, batch: Batch, earlier_logits: np.ndarray) -> Tensor:
        state = self.encoder.embed(batch.tokens(self.tokenizer))
        pooled, kept = self.sieve.run(state.hidden, state.layout, self.encoder.layers, self.encoder.readout)
        return torch.cat([self.head(pooled), kept], dim=1)


class NativeSieved:
    """One program, which says the logits and then the tokens that each layer kept."""

    def __init__(self, stage: SievedClassifier, device: Device) -> None:
        writer, encoder, sieve = Writer(library(), device.dtype), stage.encoder, stage.sieve
        readout, hidden = encoder.readout, writer.embeddings(encoder)
        self.sieves = stage.layer_count - readout.reads_first_alone
        for index, module in enumerate(encoder.layers[: self.sieves]):
            operations = NativeOperations(writer, encoder, module)
            operations.received = Value(encoder.layer_shapes[index].heads, by_token=True)
            operations.own_query = sieve.own_query
            layer = Layer(encoder.family.steps, operations)
            hidden = layer.finish_attention(hidden, layer.project(hidden, None), None)
            limits = sieve.counts[index], sieve.thresholds[index]
            hidden = writer.step("sieve", hidden.like(), hidden, operations.received, *limits, SAID + 1 + index)
            hidden = layer.feed_forward(hidden)
        if readout.reads_first_alone:
            top = Layer(encoder.family.steps, NativeOperations(writer, encoder, encoder.layers[-1]))
            pooled = writer.norm(readout.norm, top.for_first_tokens(hidden, writer.firsts(hidden), None))
        else:
            pooled = writer.pooled(readout, hidden)
        writer.step("write", writer.logits(stage.head, pooled), SAID)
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
        kept[self.sieves :] = kept[self.sieves - 1] if self.sieves else tokens.lengths
        return torch.from_numpy(np.hstack([logits, kept.T]))
