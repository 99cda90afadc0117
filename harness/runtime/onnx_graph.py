"""Building ONNX graphs of standard operators: what the onnx runtime's and the exported ones have in common."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import torch
from onnx import ModelProto, TensorProto, helper, numpy_helper
from torch import Tensor, nn

from harness.device import has_int8
from harness.models.encoder import Encoder
from harness.models.heads import Head
from harness.models.int8 import LEVELS, TINY, is_int8, weight_integers
from harness.models.layer import Activate, AddBack, Norm, Operations, Sight
from harness.models.pooling import Readout
from harness.models.predictor import Predictor
from harness.models.rotary import frequencies

Axes = Sequence[int | str]
Signature = tuple[int, Axes]
"""An input's type and axes."""
Output = tuple[str, Axes]
"""An output's value and axes."""
Projections = tuple[str, str, str]
"""Queries, keys and values."""

OPSET, IR_VERSION = 20, 9
MAX_BYTES = 2 * 10**9
UNSIGNED_ZERO = 128
ACTIVATIONS: dict[str, tuple[str, dict[str, str]]] = {
    "gelu": ("Gelu", {}),
    "gelu_new": ("Gelu", {"approximate": "tanh"}),
    "relu": ("Relu", {}),
    "tanh": ("Tanh", {}),
    "silu": ("Sigmoid", {}),  # times its input
}


def obstacle_to_export(predictor: Predictor) -> str:
    """Why it can't be written as ONNX files, if it can't."""
    if predictor.custom_stages:
        return f"its stage {predictor.custom_stages[0].kind!r} is run whole, in torch, and has no ONNX form"
    for stage in predictor.encoder_stages:
        encoder = stage.encoder
        if not isinstance(stage.head, Head):
            return f"its head {stage.head.kind!r} has no ONNX form"
        if encoder.activation_name not in ACTIVATIONS:
            return f"its activation {encoder.activation_name!r} has no ONNX form"
        parts = nn.ModuleList(encoder.layers[stage.start : stage.stop])
        if not stage.continues:
            parts.append(encoder.model.embeddings)
        if sum(_graph_bytes(module) for module in parts.modules()) >= MAX_BYTES:
            return "a stage's weights are over the 2 GB that an ONNX file holds"
    return ""


def _graph_bytes(module: nn.Module) -> int:
    weights = sum(weight.numel() for weight in module.parameters(recurse=False))
    return weights if isinstance(module, nn.Linear) and is_int8(module) else 4 * weights


class Graph:
    """Collects nodes and weights. Each method gives the name of the value that it computes."""

    portable = False
    """Whether it may run on another CPU. int8 weights are then unsigned, which ONNX Runtime never lets overflow."""

    def __init__(self) -> None:
        self.model = helper.make_model(
            helper.make_graph([], "stage", [], []),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
        )
        self._rotation, self._mask = cache(self._new_rotation), cache(self._new_mask)

    def constant(self, values: Tensor | np.ndarray) -> str:
        name = f"constant{len(self.model.graph.initializer)}"
        array = values.detach().cpu().numpy() if isinstance(values, Tensor) else values
        self.model.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def node(self, operator: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or f"value{len(self.model.graph.node)}"
        self.model.graph.node.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def reshape(self, value: str, *shape: int) -> str:
        return self.node("Reshape", value, self.constant(np.array(shape, np.int64)))

    def transpose(self, value: str, *axes: int) -> str:
        return self.node("Transpose", value, perm=axes)

    def product(self, value: str, weight: Tensor) -> str:
        return self.node("MatMul", value, self.constant(weight))

    def products(self, value: str, *layers: nn.Linear) -> str:
        """The layers' outputs side by side, without their biases."""
        if is_int8(layers[0]):
            return self._int8_products(value, layers)
        return self.product(value, torch.cat([layer.weight for layer in layers]).T)

    def _int8_products(self, value: str, layers: Sequence[nn.Linear]) -> str:
        inputs, input_zero, input_step = self._quantised(value, layers[0].get_buffer("input_limit"))
        signed = torch.cat([weight_integers(layer) for layer in layers]).T
        if self.portable:
            matrix = self.constant((signed.int() + UNSIGNED_ZERO).to(torch.uint8))
            matrix_zero = self.constant(np.array(UNSIGNED_ZERO, np.uint8))
            sums = self.node("MatMulInteger", inputs, matrix, input_zero, matrix_zero)
        else:
            sums = self.node("MatMulInteger", inputs, self.constant(signed), input_zero)
        sums = self.node("Cast", sums, to=TensorProto.FLOAT)
        weight_steps = torch.cat([layer.get_buffer("weight_limit")[:, 0] for layer in layers]) / LEVELS
        return self.node("Mul", self.node("Mul", sums, self.constant(weight_steps)), input_step)

    def _quantised(self, value: str, limit: Tensor | None) -> tuple[str, str, str]:
        """Unsigned integers, the one that stands for 0, and their step. Without a limit, each token has its own."""
        levels = LEVELS if has_int8() or self.portable else LEVELS // 2  # as in the packed runtime
        if limit is None:
            reach = self.node("ReduceMax", self.node("Abs", value), self.constant(np.array([-1])))
        else:
            value = self.node("Clip", value, self.constant(-limit), self.constant(limit))
            reach = self.constant(limit)
        step = self.node("Div", self.node("Max", reach, self.number(TINY)), self.number(levels))
        zero = self.constant(np.array(levels + 1, np.uint8))
        return self.node("QuantizeLinear", self.node("Div", value, step), self.number(1), zero), zero, step

    def number(self, value: float) -> str:
        return self.constant(np.array(value, np.float32))

    def integer(self, number: int) -> str:
        return self.constant(np.array(number, np.int64))

    def plus(self, value: str, bias: Tensor | None) -> str:
        return value if bias is None else self.node("Add", value, self.constant(bias))

    def linear(self, layer: nn.Linear, value: str) -> str:
        return self.plus(self.products(value, layer), layer.bias)

    def norm(self, norm: nn.Module | None, value: str) -> str:
        """Where a layer or a head does without one, the value as it is."""
        if not isinstance(norm, nn.LayerNorm):
            return value
        weights = map(self.constant, norm.parameters())
        return self.node("LayerNormalization", value, *weights, epsilon=norm.eps)

    def activation(self, name: str, value: str) -> str:
        if name not in ACTIVATIONS:
            raise NotImplementedError(f"The onnx runtime has no activation {name!r}. Use --runtime packed.")
        operator, attributes = ACTIVATIONS[name]
        result = self.node(operator, value, **attributes)
        return self.node("Mul", result, value) if name == "silu" else result

    def embeddings(self, encoder: Encoder, ids: str, types: str, positions: str) -> str:
        tables, projection = encoder.model.embeddings, encoder.family.projection_of(encoder.model)

        def look_up(table: nn.Embedding, index: str) -> str:
            return self.node("Gather", self.constant(table.weight), index)

        total = look_up(encoder.word_table, ids)
        if encoder.family.token_types:
            total = self.node("Add", total, look_up(tables.token_type_embeddings, types))
        if encoder.family.position_table:
            total = self.node("Add", total, look_up(tables.position_embeddings, positions))
        total = self.norm(encoder.model.get_submodule(encoder.family.embedding_norm), total)
        return self.linear(projection, total) if projection else total

    def weigh(self, query: str, key: str, value: str, size: int, sight: Sight) -> str:
        """Attention with heads of that size, on [examples, heads, tokens, ...]. The graph must have a `mask` to add."""
        if sight.rotary_base:
            query, key = (self._rotated(part, sight.rotary_base, size) for part in (query, key))
        scores = self.node("MatMul", query, self.transpose(key, 0, 1, 3, 2))
        scaled = self.node("Mul", scores, self.number(size**-0.5))
        return self.node("MatMul", self.node("Softmax", self.node("Add", scaled, self._mask(sight.window))), value)

    @cached_property
    def _places(self) -> str:
        """[tokens, 1] each one's position in a padded batch, as a float."""
        longest = self.node("Gather", self.node("Shape", "mask"), self.integer(3))
        counted = self.node("Range", self.integer(0), longest, self.integer(1))
        return self.reshape(self.node("Cast", counted, to=TensorProto.FLOAT), -1, 1)

    def _new_mask(self, window: int | None) -> str:
        if window is None:
            return "mask"
        distances = self.node("Abs", self.node("Sub", self._places, self.transpose(self._places, 1, 0)))
        near = self.node("LessOrEqual", distances, self.number(window))
        return self.node("Where", near, "mask", self.number(float(np.finfo(np.float32).min)))

    def _new_rotation(self, base: float, size: int) -> tuple[str, str]:
        """Cosines and sines [tokens, size]. The first half turns the other way, which gives its sines their sign."""
        steps = frequencies(base, size)
        angles = self.node("Mul", self._places, self.constant(torch.cat([-steps, steps])))
        return self.node("Cos", angles), self.node("Sin", angles)

    def _rotated(self, heads: str, base: float, size: int) -> str:
        cosines, sines = self._rotation(base, size)
        first, second = (self._columns(heads, start, start + size // 2) for start in (0, size // 2))
        swapped = self.node("Concat", second, first, axis=-1)
        return self.node("Add", self.node("Mul", heads, cosines), self.node("Mul", swapped, sines))

    def _columns(self, value: str, start: int, stop: int) -> str:
        return self.node("Slice", value, *(self.constant(np.array([number])) for number in (start, stop, -1)))

    def mean(self, readout: Readout, padded: str) -> str:
        """[examples, tokens, width] to [examples, width]. The mask's softmax weighs an example's tokens alike."""
        weights = self.node("Squeeze", self.node("Softmax", "mask"), self.constant(np.array([1])))
        means = self.node("MatMul", weights, self.norm(readout.norm, padded))
        return self.node("Squeeze", means, self.constant(np.array([1])))

    def logits(self, head: Head, state: str) -> str:
        pooled = self.linear(head.pooler, state)
        for name in head.activation_name.split("+"):
            pooled = self.activation(name, pooled)
        return self.linear(head.linear, self.norm(head.norm, pooled))

    def finish(self, inputs: Mapping[str, Signature], outputs: Mapping[str, Output]) -> ModelProto:
        """Declare those of the inputs that are used, and the outputs: for each name, its value and its axes."""
        built = self.model.graph
        for name, (value, axes) in outputs.items():
            output = self.node("Identity", value, output=name)
            built.output.append(helper.make_tensor_value_info(output, TensorProto.FLOAT, axes))
        used = {name for node in built.node for name in node.input}
        built.input.extend(helper.make_tensor_value_info(name, *inputs[name]) for name in inputs if name in used)
        return self.model


class GraphOperations(Operations[str]):
    """The steps that treat all tokens alike, and so are the same in any layout. The layout is in the graph's inputs."""

    def __init__(self, graph: Graph, encoder: Encoder, layer: nn.Module) -> None:
        self.graph, self.parts = graph, encoder.family.parts_of(layer)
        self.activation_name, self.sight = encoder.activation_name, encoder.sight(layer)
        self.width, self.head_size = encoder.shape.width, encoder.head_size
        self.heads = self.parts.query.out_features // self.head_size

    def activate(self, step: Activate) -> Callable[[str], str]:
        def operation(value: str) -> str:
            graph = self.graph
            units = graph.activation(self.activation_name, graph.linear(getattr(self.parts, step.part), value))
            return graph.node("Mul", units, graph.linear(getattr(self.parts, step.gate), value)) if step.gate else units

        return operation

    def norm(self, step: Norm) -> Callable[[str], str]:
        return partial(self.graph.norm, getattr(self.parts, step.part))

    def add_back(self, step: AddBack) -> Callable[[str, str], str]:
        graph, linear = self.graph, getattr(self.parts, step.part)
        return lambda residual, value: graph.node("Add", graph.linear(linear, value), residual)
