"""A stage as an ONNX graph of standard operators, on packed tokens that are padded for attention alone.

Shapes: T tokens in all, B examples, the longest of S tokens, A heads of size E, width D = A * E.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from onnx import ModelProto, TensorProto, helper, numpy_helper
from torch import Tensor, nn

from harness.cost import Shape
from harness.models.encoder import Encoder
from harness.models.families import LayerParts
from harness.models.packing import Layout
from harness.models.predictor import Stage

OPSET, IR_VERSION = 20, 9
PROJECTIONS = ("queries", "keys", "values")
Signature = tuple[int, Sequence[int | str]]
INPUTS: dict[str, Signature] = {
    **dict.fromkeys(["ids", "types", "positions"], (TensorProto.INT64, ["T"])),
    **dict.fromkeys(PROJECTIONS, (TensorProto.INT64, ["B", "A", "S"])),
    "unpad": (TensorProto.INT64, ["T", "A"]),
    "first": (TensorProto.INT64, ["B"]),
    "grid": (TensorProto.INT64, ["B", "S"]),
    "mask": (TensorProto.FLOAT, ["B", 1, 1, "S"]),
}
"""The tokens, and what `layout_inputs` gives. A graph takes only those that it uses."""
ACTIVATIONS: dict[str, tuple[str, dict[str, str]]] = {
    "gelu": ("Gelu", {}),
    "gelu_new": ("Gelu", {"approximate": "tanh"}),
    "relu": ("Relu", {}),
    "tanh": ("Tanh", {}),
}


def layout_inputs(layout: Layout, heads: int) -> dict[str, np.ndarray]:
    """Indices into rows of size E, with which one Gather both pads and transposes, and a mask to add to the scores."""
    grid, head = layout.grid.numpy(), np.arange(heads)
    example, position = np.divmod(layout.slots.numpy()[:, None], grid.shape[1])
    return {
        "first": layout.starts,
        "grid": grid,
        **{name: (3 * grid[:, None] + part) * heads + head[:, None] for part, name in enumerate(PROJECTIONS)},
        "unpad": (example * heads + head) * grid.shape[1] + position,
        "mask": np.where(layout.mask.numpy(), np.float32(0), -np.inf)[:, None, None],
    }


class Graph:
    """Collects nodes and weights. Each method gives the name of the value that it computes."""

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

    def linear(self, layer: nn.Linear, value: str, bias: Tensor | None = None) -> str:
        return self.node(
            "Add", self.product(value, layer.weight.T), self.constant(layer.bias if bias is None else bias)
        )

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

    def layer(self, encoder: Encoder, layer: nn.Module, hidden: str, *, first_only: bool) -> str:
        """[T, D], or [B, D] for the first tokens alone."""
        parts, shape = encoder.family.parts_of(layer), encoder.shape
        wanted = self.node("Gather", hidden, "first") if first_only else hidden
        attended = (
            self._attend_first(parts, shape, wanted, hidden) if first_only else self._attend(parts, shape, hidden)
        )
        # Softmax is blind to the keys' bias. The values' passes through it whole, and so joins the next bias.
        bias = parts.attention_output(parts.value.bias)
        output = self.linear(parts.attention_output, self.reshape(attended, -1, shape.width), bias)
        return self.rest_of_layer(encoder, parts, output, wanted)

    def rest_of_layer(self, encoder: Encoder, parts: LayerParts, attended: str, hidden: str) -> str:
        mixed = self.norm(parts.attention_norm, self.node("Add", attended, hidden))
        expanded = self.activation(encoder.activation_name, self.linear(parts.expand, mixed))
        return self.norm(parts.output_norm, self.node("Add", self.linear(parts.contract, expanded), mixed))

    def _attend(self, parts: LayerParts, shape: Shape, hidden: str) -> str:
        """[T, A, E]"""
        size = shape.width // shape.heads
        fused = torch.cat([parts.query.weight, parts.key.weight, parts.value.weight])
        projected = self.reshape(self.product(hidden, fused.T), -1, size)
        query, key, value = (self.node("Gather", projected, index) for index in PROJECTIONS)  # [B, A, S, E]
        query = self.node("Add", query, self.constant(parts.query.bias.view(-1, 1, size)))
        return self.node("Gather", self.reshape(self.weigh(query, key, value, size), -1, size), "unpad")

    def _attend_first(self, parts: LayerParts, shape: Shape, first: str, hidden: str) -> str:
        """[B, A, E]. A lone query can take on the keys' weights, and its result the values', sparing the rest."""
        heads, width, size = shape.heads, shape.width, shape.width // shape.heads

        def by_head(value: str, weights: Tensor) -> str:
            return self.transpose(self.product(self.transpose(value, 1, 0, 2), weights), 1, 0, 2)

        query = self.reshape(self.linear(parts.query, first), -1, heads, size)
        query = self.reshape(by_head(query, parts.key.weight.view(heads, size, width)), -1, 1, heads, width)
        states = self.node("Unsqueeze", self.node("Gather", hidden, "grid"), self.constant(np.array([1])))
        mean = self.reshape(self.weigh(query, states, states, size), -1, heads, width)
        return by_head(mean, parts.value.weight.view(heads, size, width).mT)

    def weigh(self, query: str, key: str, value: str, size: int) -> str:
        scores = self.node("MatMul", query, self.transpose(key, 0, 1, 3, 2))
        scaled = self.node("Mul", scores, self.constant(np.array(size**-0.5, np.float32)))
        return self.node("MatMul", self.node("Softmax", self.node("Add", scaled, "mask")), value)

    def finish(
        self, stage: Stage, first: str, hidden: str | None, inputs: Mapping[str, Signature], tokens: list[str]
    ) -> ModelProto:
        """Add the head, and declare the outputs and those of the inputs that are used. `tokens` are a state's axes."""
        head, built = stage.head, self.model.graph
        pooled = self.activation(head.activation_name, self.linear(head.pooler, first))
        self.node("Identity", self.linear(head.linear, pooled), output="logits")
        state: Signature = TensorProto.FLOAT, [*tokens, stage.encoder.shape.width]
        built.output.append(helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["B", head.linear.out_features]))
        if hidden:
            built.output.append(helper.make_tensor_value_info(self.node("Identity", hidden, output="state"), *state))
        used, inputs = {name for node in built.node for name in node.input}, {**inputs, "hidden": state}
        built.input.extend(helper.make_tensor_value_info(name, *inputs[name]) for name in inputs if name in used)
        return self.model


def stage_model(stage: Stage, continued: bool) -> ModelProto:
    """Gives `logits` [B, outputs], and if another stage continues from it `state`, which that takes as `hidden`."""
    graph, encoder = Graph(), stage.encoder
    hidden = "hidden" if stage.start else graph.embeddings(encoder, "ids", "types", "positions")
    for index in range(stage.start, stage.stop):
        hidden = graph.layer(
            encoder, encoder.layers[index], hidden, first_only=index == stage.stop - 1 and not continued
        )
    first = graph.node("Gather", hidden, "first") if continued else hidden
    return graph.finish(stage, first, hidden if continued else None, INPUTS, ["T"])
