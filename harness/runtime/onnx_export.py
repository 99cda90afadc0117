"""Stages as ONNX files for other programs: on padded batches, with the inputs that transformers' tokenizers give.

Shapes: B examples, padded to S tokens, A heads of size E, width D = A * E.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import ModelProto, TensorProto
from torch import nn

from harness.models.encoder import Encoder
from harness.models.heads import Head
from harness.models.layer import Attention, Layer
from harness.models.predictor import Predictor, Stage
from harness.runtime.onnx_graph import Axes, Graph, GraphOperations, Output, Projections, Signature, obstacle_to_export
from reports.errors import InputError

TOKENS = ("input_ids", "attention_mask", "token_type_ids")


class PaddedGraph(Graph):
    """Its states are [B, S, D]."""

    portable = True

    def __init__(self) -> None:
        super().__init__()
        padding = self.node("Cast", self.node("Sub", self.integer(1), "attention_mask"), to=TensorProto.FLOAT)
        penalty = self.node("Mul", padding, self.constant(np.array(np.finfo(np.float32).min)))
        self.node("Unsqueeze", penalty, self.constant(np.array([1, 2])), output="mask")

    def embedded(self, encoder: Encoder) -> str:
        counted, offset = "attention_mask", -1  # a position is the count of tokens so far, plus the offset
        if encoder.family.positions_follow_padding:
            offset = encoder.model.config.pad_token_id
            real = self.node("Not", self.node("Equal", "input_ids", self.integer(offset)))
            counted = self.node("Mul", counted, self.node("Cast", real, to=TensorProto.INT64))
        so_far = self.node("Mul", self.node("CumSum", counted, self.integer(1)), counted)
        types = "token_type_ids" if encoder.tokenizer.types else self.node("Mul", "input_ids", self.integer(0))
        positions = self.node("Add", so_far, self.integer(offset))
        return self.embeddings(encoder, "input_ids", types, positions)


class PaddedOperations(GraphOperations):
    """On states [B, S, D]. Every layer runs for all tokens."""

    def project(self, step: Attention) -> Callable[[str, str | None, None], Projections]:
        graph, parts = self.graph, self.parts

        def by_head(linear: nn.Linear, hidden: str) -> str:
            """[B, A, S, E]"""
            return graph.transpose(graph.reshape(graph.linear(linear, hidden), 0, 0, -1, self.head_size), 0, 2, 1, 3)

        def operation(hidden: str, firsts: str | None, layout: None) -> Projections:
            return by_head(parts.query, hidden), by_head(parts.key, hidden), by_head(parts.value, hidden)

        return operation

    def attend(self, step: Attention) -> Callable[[Projections, None, bool], str]:
        def operation(projected: Projections, layout: None, first_only: bool) -> str:
            weighed = self.graph.weigh(*projected, self.head_size, self.sight)
            return self.graph.reshape(self.graph.transpose(weighed, 0, 2, 1, 3), 0, 0, -1)

        return operation


def padded_model(stage: Stage, continued: bool) -> ModelProto:
    """Gives `logits`, and if another stage continues from it `state`, which that takes as `hidden`."""
    graph, encoder, head = PaddedGraph(), stage.encoder, stage.head
    if not isinstance(head, Head):
        raise InputError(f"The head {head.kind!r} has no ONNX form. Export this model without --onnx.")
    hidden = "hidden" if stage.continues else graph.embedded(encoder)
    for module in encoder.layers[stage.start : stage.stop]:
        layer = Layer(encoder.family.steps, PaddedOperations(graph, encoder, module))
        hidden = layer(hidden, layout=None)
    if encoder.readout.reads_first_alone:
        pooled = graph.norm(encoder.readout.norm, graph.node("Gather", hidden, graph.integer(0), axis=1))
    else:
        pooled = graph.mean(encoder.readout, hidden)

    state_axes: Axes = ["B", "S", encoder.shape.width]
    inputs: dict[str, Signature] = dict.fromkeys(TOKENS, (TensorProto.INT64, ["B", "S"]))
    inputs["hidden"] = TensorProto.FLOAT, state_axes
    outputs: dict[str, Output] = {"logits": (graph.logits(head, pooled), ["B", stage.outputs])}
    if continued:
        outputs["state"] = hidden, state_axes
    return graph.finish(inputs, outputs)


def save_onnx(predictor: Predictor, folder: Path) -> None:
    """`model.onnx`, or one file for each of several stages."""
    if obstacle := obstacle_to_export(predictor):
        raise InputError(f"This model can't be written as ONNX: {obstacle}. Export it without --onnx.")
    for number, (stage, continued) in enumerate(zip(predictor.encoder_stages, predictor.continued, strict=True), 1):
        name = "model.onnx" if len(predictor.stages) == 1 else f"stage-{number}.onnx"
        onnx.save_model(padded_model(stage, continued), folder / name)
