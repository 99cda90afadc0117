"""A stage as an ONNX graph of standard operators, on packed tokens that are padded for attention alone.

Shapes: T tokens in all, B examples, the longest of S tokens, A heads of size E, width D = A * E.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from onnx import ModelProto, TensorProto, helper, numpy_helper
from torch import Tensor, nn

from harness.device import has_int8
from harness.models.attention import Layout
from harness.models.encoder import Encoder
from harness.models.families import LayerParts
from harness.models.flops import Shape
from harness.models.heads import Head
from harness.models.int8 import LEVELS, TINY, is_int8, weight_integers
from harness.models.predictor import Predictor, Stage

OPSET, IR_VERSION = 20, 9
MAX_BYTES = 2 * 10**9
PROJECTIONS = ("queries", "keys", "values")
Signature = tuple[int, Sequence[int | str]]
INPUTS: dict[str, Signature] = {
    **dict.fromkeys(["ids", "types", "positions"], (TensorProto.INT64, ["T"])),
    "first": (TensorProto.INT64, ["B"]),
    "grid": (TensorProto.INT64, ["B", "S"]),
    "mask": (TensorProto.FLOAT, ["B", 1, 1, "S"]),
}
"""The tokens, and with `head_inputs` what `layout_inputs` gives. A graph takes only those that it uses."""
ACTIVATIONS: dict[str, tuple[str, dict[str, str]]] = {
    "gelu": ("Gelu", {}),
    "gelu_new": ("Gelu", {"approximate": "tanh"}),
    "relu": ("Relu", {}),
    "tanh": ("Tanh", {}),
}


def obstacle_to_export(predictor: Predictor) -> str:
    """Why it can't be written as ONNX files, if it can't."""
    if predictor.custom_stages:
        return f"its stage {predictor.custom_stages[0].kind!r} is a method's own code, which has no ONNX form"
    for stage in predictor.encoder_stages:
        encoder = stage.encoder
        if not isinstance(stage.head, Head):
            return f"its head {stage.head.kind!r} has no ONNX form"
        if encoder.activation_name not in ACTIVATIONS:
            return f"its activation {encoder.activation_name!r} has no ONNX form"
        parts = nn.ModuleList(encoder.layers[stage.start : stage.stop])
        if not stage.start:
            parts.append(encoder.model.embeddings)
        if sum(_graph_bytes(module) for module in parts.modules()) >= MAX_BYTES:
            return "a stage's weights are over the 2 GB that an ONNX file holds"
    return ""


def _graph_bytes(module: nn.Module) -> int:
    weights = sum(weight.numel() for weight in module.parameters(recurse=False))
    return weights if isinstance(module, nn.Linear) and is_int8(module) else 4 * weights


def head_inputs(heads: int) -> dict[str, Signature]:
    """Those that depend on a layer's number of heads, and are named for it."""
    padding: dict[str, Signature] = {f"{name}{heads}": (TensorProto.INT64, ["B", heads, "S"]) for name in PROJECTIONS}
    return {**padding, f"unpad{heads}": (TensorProto.INT64, ["T", heads])}


def layout_inputs(layout: Layout, head_counts: frozenset[int]) -> dict[str, np.ndarray]:
    """Indices into rows of size E, with which one Gather both pads and transposes, and a mask to add to the scores."""
    grid, mask = layout.grid.numpy(), np.where(layout.mask.numpy(), np.float32(0), -np.inf)
    example, position = np.divmod(layout.slots.numpy()[:, None], grid.shape[1])
    arrays = {"first": layout.starts, "grid": grid, "mask": mask[:, None, None]}
    for heads in head_counts:
        head = np.arange(heads)
        for part, name in enumerate(PROJECTIONS):
            arrays[f"{name}{heads}"] = (3 * grid[:, None] + part) * heads + head[:, None]
        arrays[f"unpad{heads}"] = (example * heads + head) * grid.shape[1] + position
    return arrays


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
        if not is_int8(layers[0]):
            return self.product(value, torch.cat([layer.weight for layer in layers]).T)
        levels = LEVELS if has_int8() or self.portable else LEVELS // 2  # as in the packed runtime
        if (limit := layers[0].get_buffer("input_limit")) is None:
            reach = self.node("ReduceMax", self.node("Abs", value), self.constant(np.array([-1])))
        else:
            value, reach = self.node("Clip", value, self.constant(-limit), self.constant(limit)), self.constant(limit)
        step = self.node("Div", self.node("Max", reach, self.number(TINY)), self.number(levels))
        zero = self.constant(np.array(levels + 1, np.uint8))
        whole = self.node("QuantizeLinear", self.node("Div", value, step), self.number(1), zero)
        signed = torch.cat([weight_integers(layer) for layer in layers]).T
        matrix = self.constant((signed.int() + 128).to(torch.uint8) if self.portable else signed)
        matrix_zero = [self.constant(np.array(128, np.uint8))] if self.portable else []
        sums = self.node("Cast", self.node("MatMulInteger", whole, matrix, zero, *matrix_zero), to=TensorProto.FLOAT)
        steps = torch.cat([layer.get_buffer("weight_limit")[:, 0] for layer in layers]) / LEVELS
        return self.node("Mul", self.node("Mul", sums, self.constant(steps)), step)

    def number(self, value: float) -> str:
        return self.constant(np.array(value, np.float32))

    def linear(self, layer: nn.Linear, value: str, bias: Tensor | None = None) -> str:
        return self.node("Add", self.products(value, layer), self.constant(layer.bias if bias is None else bias))

    def norm(self, norm: nn.LayerNorm, value: str) -> str:
        weights = self.constant(norm.weight), self.constant(norm.bias)
        return self.node("LayerNormalization", value, *weights, epsilon=norm.eps)

    def activation(self, name: str, value: str) -> str:
        if name not in ACTIVATIONS:
            raise NotImplementedError(f"The onnx runtime has no activation {name!r}. Use --runtime packed.")
        operator, attributes = ACTIVATIONS[name]
        return self.node(operator, value, **attributes)

    def embeddings(self, encoder: Encoder, ids: str, types: str, positions: str) -> str:
        tables, projection = encoder.model.embeddings, encoder.family.projection_of(encoder.model)

        def look_up(table: nn.Embedding, index: str) -> str:
            return self.node("Gather", self.constant(table.weight), index)

        total = look_up(tables.word_embeddings, ids)
        if encoder.family.token_types:
            total = self.node("Add", total, look_up(tables.token_type_embeddings, types))
        total = self.norm(tables.LayerNorm, self.node("Add", total, look_up(tables.position_embeddings, positions)))
        return self.linear(projection, total) if projection else total

    def layer(self, encoder: Encoder, index: int, hidden: str, *, first_only: bool) -> str:
        """[T, D], or [B, D] for the first tokens alone."""
        parts, shape = encoder.parts[index], encoder.layer_shapes[index]
        wanted = self.node("Gather", hidden, "first") if first_only else hidden
        if first_only and not is_int8(parts.key):
            attended = self.reshape(self._attend_first(parts, shape, wanted, hidden), -1, parts.value.out_features)
        else:
            attended = self.reshape(self._attend(parts, shape, hidden), -1, parts.value.out_features)
            attended = self.node("Gather", attended, "first") if first_only else attended
        # Softmax is blind to the keys' bias. The values' passes through it whole, and in float joins the next bias.
        if is_int8(output := parts.attention_output):
            attended = self.linear(output, self.node("Add", attended, self.constant(parts.value.bias)))
        else:
            attended = self.linear(output, attended, output(parts.value.bias))
        return self.rest_of_layer(encoder, parts, attended, wanted)

    def rest_of_layer(self, encoder: Encoder, parts: LayerParts, attended: str, hidden: str) -> str:
        mixed = self.norm(parts.attention_norm, self.node("Add", attended, hidden))
        expanded = self.activation(encoder.activation_name, self.linear(parts.expand, mixed))
        return self.norm(parts.output_norm, self.node("Add", self.linear(parts.contract, expanded), mixed))

    def _attend(self, parts: LayerParts, shape: Shape, hidden: str) -> str:
        """[T, A, E]"""
        size, heads = shape.head_size, shape.heads
        projected = self.reshape(self.products(hidden, parts.query, parts.key, parts.value), -1, size)
        query, key, value = (self.node("Gather", projected, f"{name}{heads}") for name in PROJECTIONS)  # [B, A, S, E]
        query = self.node("Add", query, self.constant(parts.query.bias.view(-1, 1, size)))
        return self.node("Gather", self.reshape(self.weigh(query, key, value, size), -1, size), f"unpad{heads}")

    def _attend_first(self, parts: LayerParts, shape: Shape, first: str, hidden: str) -> str:
        """[B, A, E]. A lone query can take on the keys' weights, and its result the values', sparing the rest."""
        heads, width, size = shape.heads, shape.width, shape.head_size

        def by_head(value: str, weights: Tensor) -> str:
            return self.transpose(self.product(self.transpose(value, 1, 0, 2), weights), 1, 0, 2)

        query = self.reshape(self.linear(parts.query, first), -1, heads, size)
        query = self.reshape(by_head(query, parts.key.weight.view(heads, size, width)), -1, 1, heads, width)
        states = self.node("Unsqueeze", self.node("Gather", hidden, "grid"), self.constant(np.array([1])))
        mean = self.reshape(self.weigh(query, states, states, size), -1, heads, width)
        return by_head(mean, parts.value.weight.view(heads, size, width).mT)

    def weigh(self, query: str, key: str, value: str, size: int) -> str:
        scores = self.node("MatMul", query, self.transpose(key, 0, 1, 3, 2))
        scaled = self.node("Mul", scores, self.number(size**-0.5))
        return self.node("MatMul", self.node("Softmax", self.node("Add", scaled, "mask")), value)

    def logits(self, head: Head, first: str) -> str:
        pooled = self.linear(head.pooler, first)
        for name in head.activation_name.split("+"):
            pooled = self.activation(name, pooled)
        return self.linear(head.linear, pooled)

    def finish(
        self, inputs: Mapping[str, Signature], outputs: Mapping[str, tuple[str, Sequence[int | str]]]
    ) -> ModelProto:
        """Declare those of the inputs that are used, and the outputs: for each name, its value and its axes."""
        built = self.model.graph
        for name, (value, axes) in outputs.items():
            output = self.node("Identity", value, output=name)
            built.output.append(helper.make_tensor_value_info(output, TensorProto.FLOAT, axes))
        used = {name for node in built.node for name in node.input}
        built.input.extend(helper.make_tensor_value_info(name, *inputs[name]) for name in inputs if name in used)
        return self.model


def stage_model(stage: Stage, continued: bool, head: Head | None) -> ModelProto:
    """Gives `logits` [B, outputs], and if another stage continues from it `state`, which that takes as `hidden`.

    Without a head it gives `state`, and as `first0`, `first1`, ... the first token after each of its layers.
    """
    graph, encoder = Graph(), stage.encoder
    state: list[int | str] = ["T", encoder.shape.width]
    hidden, whole = (
        "hidden" if stage.start else graph.embeddings(encoder, "ids", "types", "positions"),
        continued or not head,
    )
    outputs: dict[str, tuple[str, Any]] = {}
    for index in range(stage.start, stage.stop):
        hidden = graph.layer(encoder, index, hidden, first_only=index == stage.stop - 1 and not whole)
        if not head:
            outputs[f"first{index}"] = graph.node("Gather", hidden, "first"), ["B", state[1]]
    if head:
        first = graph.node("Gather", hidden, "first") if whole else hidden
        outputs["logits"] = graph.logits(head, first), ["B", head.linear.out_features]
    by_heads = {name: kind for layer in encoder.layer_shapes for name, kind in head_inputs(layer.heads).items()}
    inputs: dict[str, Any] = INPUTS | by_heads | {"hidden": (TensorProto.FLOAT, state)}
    return graph.finish(inputs, outputs | ({"state": (hidden, state)} if whole else {}))
