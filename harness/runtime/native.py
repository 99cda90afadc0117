"""The native runtime: each stage is one call into kernels that are compiled for this CPU.

Shapes: T tokens in all, B examples, width D.
"""

from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import Tensor

from harness.device import Device
from harness.models.attention import Layout
from harness.models.heads import CustomHead, Head, answer
from harness.models.layer import Layer
from harness.models.predictor import Predictor, Stage
from harness.models.tokens import Tokens
from harness.runtime.native_library import library
from harness.runtime.native_program import HIDDEN, SAID, NativeOperations, Program, Value, Writer

CPU = torch.device("cpu")


@dataclass(frozen=True)
class NativeState:
    """The examples of a batch, part of the way through an encoder."""

    layout: Layout
    indices: tuple[np.ndarray | None, ...] = (None, None, None)
    """Before the first layer, each [T]: ids, types and positions."""
    hidden: np.ndarray | None = None
    """[T, D] after it."""
    pooled: tuple[Tensor, ...] = ()
    """Each [B, D]: the pooled state after each layer so far, where heads run in torch."""

    def keep(self, examples: np.ndarray) -> "NativeState":
        layout, tokens = self.layout.keep(examples)
        pooled = tuple(state[examples] for state in self.pooled)
        return NativeState(layout, hidden=np.asarray(self.hidden)[tokens.numpy()], pooled=pooled)


def stage_program(writer: Writer, stage: Stage, gives_hidden: bool, in_torch: bool) -> Program:
    """It says the logits, or for a head in torch the pooled state after each layer."""
    encoder, readout = stage.encoder, stage.encoder.readout
    if stage.continues:
        hidden = writer.step("read", Value(encoder.shape.width, by_token=True), HIDDEN)
    else:
        hidden = writer.embeddings(encoder)
    modules = encoder.layers[stage.start : stage.stop]
    *lower, top = (Layer(encoder.family.steps, NativeOperations(writer, encoder, module)) for module in modules)
    for number, layer in enumerate(lower):
        hidden = layer(hidden, layout=None)
        if in_torch:
            writer.step("write", writer.pooled(readout, hidden), SAID + number)
    if readout.reads_first_alone and not gives_hidden:
        pooled = writer.norm(readout.norm, top.for_first_tokens(hidden, writer.firsts(hidden), layout=None))
    else:
        hidden = top(hidden, layout=None)
        pooled = writer.pooled(readout, hidden)
    if gives_hidden:
        writer.step("write", hidden, HIDDEN)
    if in_torch:
        writer.step("write", pooled, SAID + len(lower))
    else:
        writer.step("write", writer.logits(cast(Head, stage.head), pooled), SAID)
    return writer.finish()


class NativeStage:
    """A stage's program."""

    def __init__(self, writer: Writer, stage: Stage, continued: bool, head: Head | CustomHead | None) -> None:
        """A `head` runs in torch. Without one, the stage's own is part of the program."""
        encoder = stage.encoder
        self.head, self.norm = head, deepcopy(encoder.readout.norm).cpu()
        self.gives_hidden = continued or (isinstance(head, CustomHead) and head.reads == "tokens")
        self.program = stage_program(writer, stage, self.gives_hidden, in_torch=head is not None)
        self.width = encoder.shape.width
        self.said_widths = [self.width] * stage.layer_count if head else [stage.outputs]
        self.positions = partial(encoder.family.positions, encoder.model.config)

    def begin(self, tokens: Tokens) -> NativeState:
        layout = Layout(tokens.lengths, CPU)
        return NativeState(layout, (tokens.ids, tokens.types, self.positions(tokens.ids, layout)))

    def run(self, state: NativeState, leaving: float) -> tuple[Tensor, NativeState]:
        """The state's `hidden` is written over."""
        layout, hidden = state.layout, state.hidden
        if hidden is None and self.gives_hidden:
            hidden = np.empty((layout.tokens, self.width), np.float32)
        said = [np.empty((layout.examples, width), np.float32) for width in self.said_widths]
        self.program.run(layout.lengths, *state.indices, hidden, *said)
        if not self.head:
            return torch.from_numpy(said[0]), NativeState(layout, hidden=hidden)
        state = NativeState(layout, hidden=hidden, pooled=(*state.pooled, *map(torch.from_numpy, said)))
        return answer(self.head, state.pooled, lambda: self.norm(torch.tensor(hidden)), layout), state


def load(predictor: Predictor, device: Device) -> list[NativeStage]:
    writer = Writer(library(), device.dtype)
    # Where one head is custom all run in torch, as it may read the layers of the stages before it.
    heads = predictor.copy_heads(CPU) if predictor.custom else [None] * len(predictor.stages)
    stages = zip(predictor.encoder_stages, predictor.continued, heads, strict=True)
    return [NativeStage(writer, stage, continued, head) for stage, continued, head in stages]
