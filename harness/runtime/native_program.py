"""Writing programs for the native kernels, step by step: see kernels/steps.cpp."""

import ctypes
import weakref
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from harness.models.encoder import Encoder
from harness.models.heads import Head
from harness.models.layer import Activate, AddBack, Attention, Norm, Operations
from harness.models.low_rank import reducer_of
from harness.models.pooling import Readout
from harness.models.rotary import rotation
from harness.runtime.native_weights import Matrix, padded

ACTIVATIONS = ("", "gelu", "gelu_new", "relu", "tanh", "silu")
"""By transformers' names, in the kernels' order."""
IDS, TYPES, POSITIONS, HIDDEN, SAID = range(5)
"""The arrays that a program is run on. More of what it says may follow."""
NOT_IN_TABLES = "A token, its type or its position is not in the model's embeddings."


class Value(ctypes.Structure):
    """Rows of floats, one for each token or for each example. Its slot is where it lies in memory."""

    _fields_ = (("slot", ctypes.c_int), ("width", ctypes.c_int), ("by_token", ctypes.c_int))

    def __init__(self, width: int, by_token: bool) -> None:
        super().__init__(-1, width, by_token)

    def like(self) -> "Value":
        return Value(self.width, self.by_token)


NOTHING = Value(0, by_token=False)


class Program:
    """Steps in native code, and the weights that they point at."""

    def __init__(self, library: ctypes.CDLL, steps: list[tuple[Any, ...]]) -> None:
        self.library = library
        self.steps, self.address = steps, ctypes.c_void_p(library.new_program())
        weakref.finalize(self, library.delete_program, self.address)
        _give_slots(steps)
        for kind, *arguments in steps:
            getattr(library, f"add_{kind}")(self.address, *map(_for_c, arguments))

    def run(self, lengths: np.ndarray, *arrays: np.ndarray | None) -> None:
        """With up to as many threads as torch has. The arrays are those from `IDS` on."""
        if not self.library.run(self.address, len(lengths), torch.get_num_threads(), addresses(lengths, *arrays)):
            raise IndexError(NOT_IN_TABLES)


def addresses(*arrays: np.ndarray | None) -> ctypes.Array:
    return (ctypes.c_void_p * len(arrays))(*(None if array is None else array.ctypes.data for array in arrays))


def _give_slots(steps: list[tuple[Any, ...]]) -> None:
    """A slot is used again once its value has been read for the last time, so that few need the cache."""
    values = [[value for value in step if isinstance(value, Value) and value is not NOTHING] for step in steps]
    last_use = {id(value): number for number, used in enumerate(values) for value in used}
    busy_until: dict[int, int] = {}
    for number, used in enumerate(values):
        for value in used:
            if value.slot < 0:
                value.slot = next((slot for slot, until in busy_until.items() if until < number), len(busy_until))
                busy_until[value.slot] = last_use[id(value)]


def _for_c(argument: Any) -> Any:
    if isinstance(argument, Tensor):
        return ctypes.c_void_p(argument.data_ptr())
    return ctypes.c_float(argument) if isinstance(argument, float) else argument


class Writer:
    """Collects steps. Each method gives the value that it computes. Its programs share their copies of the weights."""

    def __init__(self, library: ctypes.CDLL, dtype: torch.dtype) -> None:
        self.library, self.dtype = library, dtype
        self.steps: list[tuple[Any, ...]] = []
        self._matrix = cache(partial(Matrix, lanes=library.lanes()))
        self._rotation = cache(_rotation_tables)

    def step(self, kind: str, value: Value, *arguments: Any) -> Value:
        self.steps.append((kind, value, *arguments))
        return value

    def finish(self) -> Program:
        """The steps so far, after which it starts anew."""
        steps, self.steps = self.steps, []
        return Program(self.library, steps)

    def product(
        self,
        value: Value,
        *layers: nn.Linear,
        activation: str = "",
        factor: Value = NOTHING,
        residual: Value = NOTHING,
        dtype: torch.dtype | None = None,
    ) -> Value:
        """activation(the layers' outputs side by side) * factor + residual"""
        if activation not in ACTIVATIONS:
            raise NotImplementedError(f"The native runtime has no activation {activation!r}. Use --runtime packed.")
        if reducer := reducer_of(layers[0]):
            value = self.product(value, reducer)
        matrix = self._matrix(layers, dtype or self.dtype)
        output = Value(matrix.outputs, value.by_token)
        return self.step("product", output, value, factor, residual, matrix, ACTIVATIONS.index(activation))

    def norm(self, norm: nn.Module | None, value: Value) -> Value:
        """Where a layer or a head does without one, the value as it is."""
        if not isinstance(norm, nn.LayerNorm):
            return value
        bias = torch.zeros(value.width) if norm.bias is None else norm.bias
        return self.step("norm", value.like(), value, padded(norm.weight), padded(bias), float(norm.eps))

    def rotate(self, heads: Value, count: int, size: int, base: float, longest: int) -> None:
        self.step("rotation", heads, count, size, *self._rotation(base, size, longest))

    def embeddings(self, encoder: Encoder) -> Value:
        total = NOTHING
        for array, table in tables_of(encoder).items():
            weight = table.weight.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
            total = self.step("look_up", Value(weight.shape[1], by_token=True), total, weight, len(weight), array)
        total = self.norm(encoder.model.get_submodule(encoder.family.embedding_norm), total)
        projection = encoder.family.projection_of(encoder.model)
        return self.product(total, projection) if projection else total

    def firsts(self, hidden: Value) -> Value:
        return self.step("pooling", Value(hidden.width, by_token=False), hidden, False)

    def pooled(self, readout: Readout, hidden: Value) -> Value:
        if readout.reads_first_alone:
            return self.norm(readout.norm, self.firsts(hidden))
        return self.step("pooling", Value(hidden.width, by_token=False), self.norm(readout.norm, hidden), True)

    def logits(self, head: Head, state: Value) -> Value:
        first, *others = head.activation_name.split("+")
        pooled = self.product(state, head.pooler, activation=first)
        for name in others:
            pooled = self.step("activation", pooled.like(), pooled, ACTIVATIONS.index(name))
        return self.product(self.norm(head.norm, pooled), head.linear, dtype=torch.float32)


def tables_of(encoder: Encoder) -> dict[int, nn.Embedding]:
    """By the array of their indices."""
    tables = {IDS: encoder.word_table}
    if encoder.family.token_types:
        tables[TYPES] = encoder.model.embeddings.token_type_embeddings
    if encoder.family.position_table:
        tables[POSITIONS] = encoder.model.embeddings.position_embeddings
    return tables


def _rotation_tables(base: float, size: int, longest: int) -> tuple[Tensor, Tensor]:
    return rotation(torch.arange(longest), base, size, torch.float32)


class NativeOperations(Operations[Value]):
    """The three projections are one product, and each other product is fused with what follows it."""

    received = NOTHING
    """Where to note the attention that each token receives from each head, if anywhere."""
    own_query = False
    """Whether that includes its own."""

    def __init__(self, writer: Writer, encoder: Encoder, layer: nn.Module) -> None:
        self.writer, self.encoder = writer, encoder
        self.parts, self.sight = encoder.family.parts_of(layer), encoder.sight(layer)

    def project(self, step: Attention) -> Callable[[Value, Value | None, None], Value]:
        def operation(hidden: Value, firsts: Value | None, layout: None) -> Value:
            projected = self.writer.product(hidden, self.parts.query, self.parts.key, self.parts.value)
            if base := self.sight.rotary_base:
                size, longest = self.encoder.head_size, self.encoder.tokenizer.max_length
                self.writer.rotate(projected, 2 * self.parts.query.out_features // size, size, base, longest)
            return projected

        return operation

    def attend(self, step: Attention) -> Callable[[Value, None, bool], Value]:
        window = -1 if self.sight.window is None else self.sight.window

        def operation(projected: Value, layout: None, first_only: bool) -> Value:
            output = Value(projected.width // 3, by_token=not first_only)
            size = self.encoder.head_size
            return self.writer.step("attention", output, projected, size, window, self.received, self.own_query)

        return operation

    def activate(self, step: Activate) -> Callable[[Value], Value]:
        def operation(value: Value) -> Value:
            gate = self.writer.product(value, getattr(self.parts, step.gate)) if step.gate else NOTHING
            linear = getattr(self.parts, step.part)
            return self.writer.product(value, linear, activation=self.encoder.activation_name, factor=gate)

        return operation

    def norm(self, step: Norm) -> Callable[[Value], Value]:
        return partial(self.writer.norm, getattr(self.parts, step.part))

    def add_back(self, step: AddBack) -> Callable[[Value, Value], Value]:
        return lambda residual, value: self.writer.product(value, getattr(self.parts, step.part), residual=residual)
