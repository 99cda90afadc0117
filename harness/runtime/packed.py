"""The tuned runtime: tokens packed without padding, fused QKV, and on a CPU oneDNN's pre-packed, fused products.

Shapes: T tokens in all, B examples, width D. States may have a few more rows than tokens: see `kernel_rows`.
"""

from copy import deepcopy
from dataclasses import dataclass

import numpy as np
from torch import Tensor, nn

from harness.device import Device
from harness.models.attention import Layout, attend
from harness.models.encoder import Embedder, Encoder
from harness.models.heads import CustomHead, Head, answer
from harness.models.predictor import Predictor
from harness.models.tokens import Tokens
from harness.runtime.buckets import power_of_two
from harness.runtime.linear import Linear, product

PASS_TOKENS = {"cpu": 24, "cuda": 4096}
"""What one more pass through a layer costs however few its tokens, in tokens' worth of time. A CPU has to stream the
weights from memory (measured in fp32), and a GPU to launch the kernels (an estimate)."""


def kernel_rows(tokens: int) -> int:
    """The rows that a CPU multiplies for that many tokens: a multiple of 4 at first, and of 32 from 512.

    oneDNN builds a kernel for each new shape and keeps it, at 0.5 ms and 0.6 MB apiece, so shapes have to be few.
    """
    return tokens + -tokens % min(max(2 ** (tokens.bit_length() - 5), 4), 32)


def _filled(values: Tensor, rows: int) -> Tensor:
    """With rows of zeros after the values, on a CPU."""
    return nn.functional.pad(values, (0, 0, 0, rows - len(values))) if values.is_cpu and len(values) < rows else values


class PackedLayer:
    """One transformer layer in two parts: the projections, which every token needs, and the rest."""

    def __init__(self, encoder: Encoder, layer: nn.Module, device: Device) -> None:
        parts = encoder.family.parts_of(layer)
        self.heads = parts.query.out_features // encoder.head_size
        self.query_key_value = product(device, parts.query, parts.key, parts.value)
        self.attention_output = product(device, parts.attention_output)
        self.attention_norm = deepcopy(parts.attention_norm).to(device.where, device.dtype)
        self.expand = product(device, parts.expand)
        self.activation = encoder.activation_name, encoder.activation
        self.contract = product(device, parts.contract)
        self.output_norm = deepcopy(parts.output_norm).to(device.where, device.dtype)

    def __call__(self, hidden: Tensor, layout: Layout) -> Tensor:
        """[T, D] to [T, D]."""
        return self.finish(hidden, self.project(hidden), layout)

    def project(self, hidden: Tensor) -> Tensor:
        return self.query_key_value(_filled(hidden, kernel_rows(len(hidden))))

    def finish(self, hidden: Tensor, projected: Tensor, layout: Layout, *, first_only: bool = False) -> Tensor:
        """The output [T, D], or [B, D] for the first tokens alone, from the input and its projections [T, 3D]."""
        query, key, value = projected[: layout.tokens].chunk(3, dim=1)
        rows = kernel_rows(layout.tokens)
        if first_only:
            query, hidden = query.index_select(0, layout.first), hidden.index_select(0, layout.first)
            rows = power_of_two(len(query))
        attended = _filled(attend(query, key, value, layout, self.heads), rows)
        hidden = self.attention_norm(self.attention_output.added_to(_filled(hidden, rows), attended))
        hidden = self.output_norm(self.contract.added_to(hidden, self.expand.activated(hidden, *self.activation)))
        return hidden[: len(query)] if first_only else hidden


class PackedHead:
    """A head in float32. At batch 1 an early exit pays for one at every layer, so its pooler is pre-packed too."""

    def __init__(self, head: Head, pooler: Linear) -> None:
        self.pooler, self.activation = pooler, (head.activation_name, head.activation)
        self.weight, self.bias = head.linear.weight.detach(), head.linear.bias.detach()

    def __call__(self, first: Tensor) -> Tensor:
        """[B, D] to [B, outputs]."""
        pooled = self.pooler.activated(_filled(first.float(), power_of_two(len(first))), *self.activation)
        return nn.functional.linear(pooled[: len(first)], self.weight, self.bias)


@dataclass(frozen=True)
class PackedState:
    """The examples of a batch, part of the way through an encoder."""

    hidden: Tensor
    """[T, D]"""
    layout: Layout
    projected: Tensor | None = None
    """[T, 3D] where the last layer is unfinished. `hidden` is then that layer's input."""
    firsts: tuple[Tensor, ...] = ()
    """Each [B, D]: the first token after each layer so far, where a head may read them."""

    def keep(self, examples: np.ndarray) -> "PackedState":
        layout, tokens = self.layout.keep(examples)
        projected = None if self.projected is None else self.projected.index_select(0, tokens)
        firsts = tuple(first.index_select(0, layout.send(examples)) for first in self.firsts)
        return PackedState(self.hidden.index_select(0, tokens), layout, projected, firsts)


class PackedEncoder:
    """A copy of an encoder's weights, laid out for inference."""

    def __init__(self, encoder: Encoder, device: Device) -> None:
        self.device = device
        self.shape, self.head_size = encoder.shape, encoder.head_size
        self.embedder = deepcopy(Embedder(encoder)).to(device.where, device.dtype).eval()
        distinct = {layer: PackedLayer(encoder, layer, device) for layer in dict.fromkeys(encoder.layers)}
        self.layers = [distinct[layer] for layer in encoder.layers]

    def embed(self, tokens: Tokens) -> PackedState:
        layout = Layout(tokens.lengths, self.device.where)
        return PackedState(self.embedder.packed(tokens, layout), layout)


@dataclass(frozen=True)
class PackedStage:
    """Layers `start + 1` to `stop`, and a head."""

    encoder: PackedEncoder
    head: PackedHead | CustomHead
    start: int
    stop: int
    collects: bool
    """Whether some head of the predictor reads every layer's first token."""

    def begin(self, tokens: Tokens) -> PackedState:
        return self.encoder.embed(tokens)

    def run(self, state: PackedState, leaving: float) -> tuple[Tensor, PackedState]:
        hidden, layout, firsts, head = state.hidden, state.layout, state.firsts, self.head
        *lower, top = self.encoder.layers[self.start : self.stop]
        if state.projected is not None:
            hidden = self.encoder.layers[self.start - 1].finish(hidden, state.projected, layout)
        for layer in lower:
            hidden = layer(hidden, layout)
            firsts += (hidden.index_select(0, layout.first),) if self.collects else ()
        projected: Tensor = top.project(hidden)
        put_off = not (isinstance(head, CustomHead) and head.reads == "tokens") and (
            leaving == 1 or first_tokens_pay(leaving, layout.tokens, layout.examples, PASS_TOKENS[layout.device.type])
        )
        if put_off:
            firsts += (top.finish(hidden, projected, layout, first_only=True),)
        else:
            hidden = top.finish(hidden, projected, layout)
            firsts += (hidden.index_select(0, layout.first),)
        state = PackedState(hidden, layout, projected if put_off else None, firsts if self.collects else ())
        if isinstance(head, CustomHead):
            return answer(head, firsts, lambda: hidden[: layout.tokens], layout), state
        return head(firsts[-1]), state


def first_tokens_pay(leaving: float, tokens: int, examples: int, pass_tokens: int) -> bool:
    """Whether to finish a layer for the first tokens alone, which is all that its head reads, and put off the rest.

    That saves the tokens of the examples that leave, and costs a second pass unless they all do.
    """
    return leaving * tokens > examples + (1 - leaving**examples) * pass_tokens


def load(predictor: Predictor, device: Device) -> list[PackedStage]:
    encoders = {encoder: PackedEncoder(encoder, device) for encoder in predictor.encoders}
    heads = predictor.copy_heads(device.where)
    standard = {head.pooler for head in heads if isinstance(head, Head)}
    poolers = {pooler: Linear(Device(device.where), pooler) for pooler in standard}
    collects = any(isinstance(head, CustomHead) and head.reads == "layers" for head in heads)
    loaded = (PackedHead(head, poolers[head.pooler]) if isinstance(head, Head) else head for head in heads)
    return [
        PackedStage(encoders[stage.encoder], head, stage.start, stage.stop, collects)
        for stage, head in zip(predictor.encoder_stages, loaded, strict=True)
    ]
