"""The onnx runtime's graph of a stage: on packed tokens, which are padded for attention alone.

Shapes: T tokens in all, B examples, the longest of S tokens, A heads of size E, width D = A * E.
"""

from collections.abc import Callable

import numpy as np
from onnx import ModelProto, TensorProto

from harness.models.attention import Layout
from harness.models.heads import Head
from harness.models.int8 import is_int8
from harness.models.layer import AddBack, Attention, Layer
from harness.models.predictor import Stage
from harness.runtime.onnx_graph import Axes, Graph, GraphOperations, Output, Projections, Signature

PROJECTIONS = ("queries", "keys", "values")
INPUTS: dict[str, Signature] = {
    "ids": (TensorProto.INT64, ["T"]),
    "types": (TensorProto.INT64, ["T"]),
    "positions": (TensorProto.INT64, ["T"]),
    "first": (TensorProto.INT64, ["B"]),
    "grid": (TensorProto.INT64, ["B", "S"]),
    "mask": (TensorProto.FLOAT, ["B", 1, 1, "S"]),
}
"""The tokens, and with `head_inputs` what `layout_inputs` gives. A graph takes only those that it uses."""


def head_inputs(heads: int) -> dict[str, Signature]:
    """Those that depend on a layer's number of heads, and are named for it."""
    padding: dict[str, Signature] = {f"{name}{heads}": (TensorProto.INT64, ["B", heads, "S"]) for name in PROJECTIONS}
    return {**padding, f"unpad{heads}": (TensorProto.INT64, ["T", heads])}


def layout_inputs(layout: Layout, head_counts: frozenset[int]) -> dict[str, np.ndarray]:
    """Indices into rows of size E, with which one Gather both pads and transposes, and a mask to add to the scores."""
    grid = layout.grid.numpy()
    longest = grid.shape[1]
    mask = np.where(layout.mask.numpy(), np.float32(0), -np.inf)
    example, position = np.divmod(layout.slots.numpy()[:, None], longest)
    arrays = {"first": layout.starts, "grid": grid, "mask": mask[:, None, None]}
    for heads in head_counts:
        head = np.arange(heads)
        for part, name in enumerate(PROJECTIONS):
            arrays[f"{name}{heads}"] = (3 * grid[:, None] + part) * heads + head[:, None]
        arrays[f"unpad{heads}"] = (example * heads + head) * longest + position
    return arrays


class PackedOperations(GraphOperations):
    """On states [T, D], or [B, D] for the first tokens alone.

    Two biases are left out of the projections. Softmax is blind to the keys', unless they are rotated. The values'
    passes through it whole, and is added with the next linear layer.
    """

    def project(self, step: Attention) -> Callable[[str, str | None, None], Projections]:
        return self._project

    def attend(self, step: Attention) -> Callable[[Projections, None, bool], str]:
        return self._attend

    def add_back(self, step: AddBack) -> Callable[[str, str], str]:
        return self._add_back_attention if step.part == "attention_output" else super().add_back(step)

    def _project(self, hidden: str, firsts: str | None, layout: None) -> Projections:
        """Each [B, A, S, E]."""
        if firsts is not None and self.can_fold:
            return self._project_folded(hidden, firsts)
        graph, parts = self.graph, self.parts
        rows = graph.reshape(graph.products(hidden, parts.query, parts.key, parts.value), -1, self.head_size)
        query, key, value = (graph.node("Gather", rows, f"{name}{self.heads}") for name in PROJECTIONS)
        if parts.query.bias is not None:
            query = graph.plus(query, parts.query.bias.view(-1, 1, self.head_size))
            if self.sight.rotary_base:
                key = graph.plus(key, parts.key.bias.view(-1, 1, self.head_size))
        return query, key, value

    def _project_folded(self, hidden: str, firsts: str) -> Projections:
        """Queries [B, 1, A, D], and as both keys and values the states themselves [B, 1, S, D]."""
        graph, query = self.graph, self.folded_queries(firsts)
        states = graph.node("Unsqueeze", graph.node("Gather", hidden, "grid"), graph.constant(np.array([1])))
        return query, states, states

    def _attend(self, projected: Projections, layout: None, first_only: bool) -> str:
        graph, value = self.graph, self.parts.value
        weighed = graph.weigh(*projected, self.head_size, self.sight)
        if first_only and self.can_fold:
            return self.unfolded(weighed)
        unpadded = graph.node("Gather", graph.reshape(weighed, -1, self.head_size), f"unpad{self.heads}")
        attended = graph.reshape(unpadded, -1, value.out_features)
        return graph.node("Gather", attended, "first") if first_only else attended

    def _add_back_attention(self, residual: str, attended: str) -> str:
        graph, linear, values_bias = self.graph, self.parts.attention_output, self.parts.value.bias
        if is_int8(linear) or values_bias is None:
            output = graph.linear(linear, graph.plus(attended, values_bias))
        else:
            output = graph.plus(graph.products(attended, linear), linear(values_bias))
        return graph.node("Add", output, residual)


def stage_model(stage: Stage, continued: bool, head: Head | None) -> ModelProto:
    """Gives `logits` [B, outputs], and if another stage continues from it `state`, which that takes as `hidden`.

    Without a head it gives `state`, and as `pooled0`, `pooled1`, ... the pooled state after each of its layers.
    """
    graph, encoder, readout = Graph(), stage.encoder, stage.encoder.readout
    skips_tokens = readout.reads_first_alone and not continued and head is not None
    state_axes: Axes = ["T", encoder.shape.width]
    outputs: dict[str, Output] = {}

    def first_tokens(hidden: str) -> str:
        return graph.node("Gather", hidden, "first")

    def pooled(hidden: str) -> str:
        if readout.reads_first_alone:
            return graph.norm(readout.norm, first_tokens(hidden))
        return graph.mean(readout, graph.node("Gather", hidden, "grid"))

    hidden = "hidden" if stage.continues else graph.embeddings(encoder, "ids", "types", "positions")
    for index in range(stage.start, stage.stop):
        layer = Layer(encoder.family.steps, PackedOperations(graph, encoder, encoder.layers[index]))
        if index == stage.stop - 1 and skips_tokens:
            hidden = layer.for_first_tokens(hidden, first_tokens(hidden), layout=None)
        else:
            hidden = layer(hidden, layout=None)
        if head is None:
            outputs[f"pooled{index}"] = Output(pooled(hidden), ["B", encoder.shape.width])
    if head is not None:
        state = graph.norm(readout.norm, hidden) if skips_tokens else pooled(hidden)
        outputs["logits"] = Output(graph.logits(head, state), ["B", stage.outputs])
    if continued or head is None:
        outputs["state"] = Output(hidden, state_axes)

    inputs = dict(INPUTS)
    for shape in encoder.layer_shapes:
        inputs |= head_inputs(shape.heads)
    inputs["hidden"] = TensorProto.FLOAT, state_axes
    return graph.finish(inputs, outputs)
