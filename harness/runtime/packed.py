"""The tuned runtime: tokens packed without padding, fused QKV, and on a CPU oneDNN's pre-packed, fused products.

Shapes: T tokens in all, B examples, width D. States may have a few more rows than tokens: see `kernel_rows`.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from harness.device import Device
from harness.models.attention import Layout, attend
from harness.models.encoder import Embedder, Encoder
from harness.models.heads import CustomHead, Head, answer
from harness.models.layer import Activate, AddBack, Attention, Layer, Norm, Operations
from harness.models.predictor import Predictor
from harness.models.rotary import rotate
from harness.models.tokens import Tokens
from harness.runtime.buckets import power_of_two, rounded_up
from harness.runtime.linear import Linear, product

PASS_TOKENS = {"cpu": 24, "cuda": 4096}
"""What one more pass through a layer costs however few its tokens, in tokens' worth of time. A CPU has to stream the
weights from memory (measured in fp32), and a GPU to launch the kernels (an estimate)."""


def kernel_rows(tokens: int) -> int:
    """The rows that a CPU multiplies for that many tokens: a multiple of 4 at first, and of 32 from 512.

    oneDNN builds a kernel for each new shape and keeps it, at 0.5 ms and 0.6 MB apiece, so shapes have to be few.
    """
    doubling = 2 ** tokens.bit_length()
    return rounded_up(tokens, step=min(max(doubling // 32, 4), 32))


def filled(values: Tensor, rows: int) -> Tensor:
    """With rows of zeros after the values, on a CPU."""
    missing = rows - values.shape[0]
    return nn.functional.pad(values, (0, 0, 0, missing)) if missing > 0 and values.is_cpu else values


class PackedOperations(Operations[Tensor]):
    """On copies of a layer's weights. The three projections are one product, and each other product is fused."""

    def __init__(self, encoder: Encoder, layer: nn.Module, device: Device) -> None:
        self.encoder, self.parts, self.device = encoder, encoder.family.parts_of(layer), device
        self.sight = encoder.sight(layer)

    def project(self, step: Attention) -> Callable[[Tensor, Tensor | None, Layout], Tensor]:
        """[T, 3D]. Every token gets its query, so that the layer can be finished for the first tokens or for all."""
        fused = product(self.device, self.parts.query, self.parts.key, self.parts.value)
        base, queries_and_keys = self.sight.rotary_base, 2 * self.parts.query.out_features
        size = self.encoder.head_size

        def operation(hidden: Tensor, firsts: Tensor | None, layout: Layout) -> Tensor:
            projected = fused(filled(hidden, kernel_rows(hidden.shape[0])))
            if base:
                rotate(projected[: layout.tokens, :queries_and_keys], layout.rotation(base, size, projected.dtype))
            return projected

        return operation

    def attend(self, step: Attention) -> Callable[[Tensor, Layout, bool], Tensor]:
        heads, window = self.parts.query.out_features // self.encoder.head_size, self.sight.window

        def operation(projected: Tensor, layout: Layout, first_only: bool) -> Tensor:
            query, key, value = projected[: layout.tokens].chunk(3, dim=1)
            if first_only:
                query, rows = query.index_select(0, layout.first), power_of_two(layout.examples)
            else:
                rows = kernel_rows(layout.tokens)
            return filled(attend(query, key, value, layout, heads, window=window), rows)

        return operation

    def activate(self, step: Activate) -> Callable[[Tensor], Tensor]:
        linear = product(self.device, getattr(self.parts, step.part))
        activated = partial(linear.activated, name=self.encoder.activation_name, activation=self.encoder.activation)
        if not step.gate:
            return activated
        gate = product(self.device, getattr(self.parts, step.gate))
        return lambda value: gate.multiplied_by(activated(value), value)

    def norm(self, step: Norm) -> Callable[[Tensor], Tensor]:
        norm = deepcopy(getattr(self.parts, step.part)).to(self.device.where, self.device.dtype)
        if isinstance(norm, nn.Identity):
            return lambda value: value
        shape, weight, bias, epsilon = norm.normalized_shape, norm.weight, norm.bias, norm.eps
        return lambda value: torch.layer_norm(value, shape, weight, bias, epsilon)

    def add_back(self, step: AddBack) -> Callable[[Tensor, Tensor], Tensor]:
        linear = product(self.device, getattr(self.parts, step.part))
        return lambda residual, value: linear.added_to(filled(residual, value.shape[0]), value)


class PackedHead:
    """A head in float32. At batch 1 an early exit pays for one at every layer, so its pooler is pre-packed too."""

    def __init__(self, head: Head, pooler: Linear) -> None:
        self.pooler, self.activation_name, self.activation = pooler, head.activation_name, head.activation
        self.norm = head.norm
        self.weight, self.bias = head.linear.weight.detach(), head.linear.bias.detach()

    def __call__(self, state: Tensor) -> Tensor:
        """[B, D] to [B, outputs]."""
        examples = state.shape[0]
        padded = filled(state.float(), power_of_two(examples))
        pooled = self.pooler.activated(padded, self.activation_name, self.activation)
        if self.norm:
            pooled = self.norm(pooled)
        return nn.functional.linear(pooled[:examples], self.weight, self.bias)


@dataclass(frozen=True)
class PackedState:
    """The examples of a batch, part of the way through an encoder."""

    hidden: Tensor
    """[T, D]"""
    layout: Layout
    projected: Tensor | None = None
    """[T, 3D] where the last layer is unfinished. `hidden` is then that layer's input."""
    pooled: tuple[Tensor, ...] = ()
    """Each [B, D]: the pooled state after each layer so far, where a head may read them."""

    def keep(self, examples: np.ndarray) -> "PackedState":
        layout, tokens = self.layout.keep(examples)
        projected = None if self.projected is None else self.projected.index_select(0, tokens)
        pooled = tuple(state.index_select(0, layout.send(examples)) for state in self.pooled)
        return PackedState(self.hidden.index_select(0, tokens), layout, projected, pooled)


class PackedEncoder:
    """A copy of an encoder's weights, laid out for inference."""

    def __init__(self, encoder: Encoder, device: Device) -> None:
        self.device = device
        self.shape, self.head_size = encoder.shape, encoder.head_size
        self.embedder = deepcopy(Embedder(encoder)).to(device.where, device.dtype).eval()
        self.readout = deepcopy(encoder.readout).to(device.where, device.dtype)
        distinct = {
            layer: Layer(encoder.family.steps, PackedOperations(encoder, layer, device))
            for layer in dict.fromkeys(encoder.layers)
        }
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
    """Whether some head of the predictor reads every layer's pooled state."""

    def begin(self, tokens: Tokens) -> PackedState:
        return self.encoder.embed(tokens)

    def run(self, state: PackedState, leaving: float) -> tuple[Tensor, PackedState]:
        hidden, layout, pooled, readout = state.hidden, state.layout, state.pooled, self.encoder.readout
        *lower, top = self.encoder.layers[self.start : self.stop]
        if state.projected is not None:
            hidden = self.encoder.layers[self.start - 1].finish(hidden, state.projected, layout)
        for layer in lower:
            hidden = layer(hidden, layout)
            if self.collects:
                pooled += (readout.pooled(hidden, layout),)

        projected = top.project(hidden, layout)
        if self._puts_off(leaving, layout):
            first = top.finish(hidden.index_select(0, layout.first), projected, layout, first_only=True)
            pooled += (readout.norm(first[: layout.examples]),)
        else:
            hidden, projected = top.finish(hidden, projected, layout), None
            pooled += (readout.pooled(hidden, layout),)

        state = PackedState(hidden, layout, projected, pooled if self.collects else ())
        if isinstance(self.head, CustomHead):
            return answer(self.head, pooled, lambda: readout.norm(hidden[: layout.tokens]), layout), state
        return self.head(pooled[-1]), state

    def _puts_off(self, leaving: float, layout: Layout) -> bool:
        """Whether to finish the top layer for the first tokens alone, and leave the others to the next stage."""
        reads_tokens = isinstance(self.head, CustomHead) and self.head.reads == "tokens"
        if reads_tokens or not self.encoder.readout.reads_first_alone:
            return False
        if leaving == 1:
            return True
        return first_tokens_pay(leaving, layout.tokens, layout.examples, PASS_TOKENS[layout.device.type])


def first_tokens_pay(leaving: float, tokens: int, examples: int, pass_tokens: int) -> bool:
    """Whether to finish a layer for the first tokens alone, which is all that its head reads, and put off the rest.

    That saves the tokens of the examples that leave, and costs a second pass unless they all do.
    """
    tokens_saved = leaving * tokens
    chance_that_any_stays = 1 - leaving**examples
    return tokens_saved > examples + chance_that_any_stays * pass_tokens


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
