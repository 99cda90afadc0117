"""Stages as ONNX files for other programs: on padded batches, with the inputs that transformers' tokenizers give.

Shapes: B examples, padded to S tokens, A heads of size E, width D = A * E.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, TensorProto
from torch import nn

from harness.models.encoder import Encoder
from harness.models.heads import Head
from harness.models.predictor import Predictor, Stage
from harness.runtime.onnx_graph import Graph, obstacle_to_export
from reports.errors import InputError

TOKENS = ("input_ids", "attention_mask", "token_type_ids")


class PaddedGraph(Graph):
    """Its states are [B, S, D]."""

    portable = True

    def __init__(self) -> None:
        super().__init__()
        padding = self.node("Cast", self.node("Sub", self.whole(1), "attention_mask"), to=TensorProto.FLOAT)
        penalty = self.node("Mul", padding, self.constant(np.array(np.finfo(np.float32).min)))
        self.node("Unsqueeze", penalty, self.constant(np.array([1, 2])), output="mask")

    def whole(self, number: int) -> str:
        return self.constant(np.array(number, np.int64))

    def embedded(self, encoder: Encoder) -> str:
        counted, before = "attention_mask", -1
        if encoder.family.positions_follow_padding:
            before = encoder.model.config.pad_token_id
            real = self.node("Not", self.node("Equal", "input_ids", self.whole(before)))
            counted = self.node("Mul", counted, self.node("Cast", real, to=TensorProto.INT64))
        so_far = self.node("Mul", self.node("CumSum", counted, self.whole(1)), counted)
        types = "token_type_ids" if encoder.tokenizer.types else self.node("Mul", "input_ids", self.whole(0))
        return self.embeddings(encoder, "input_ids", types, self.node("Add", so_far, self.whole(before)))

    def padded_layer(self, encoder: Encoder, layer: nn.Module, hidden: str) -> str:
        parts, size = encoder.family.parts_of(layer), encoder.head_size
        query, key, value = (
            self.transpose(self.reshape(self.linear(part, hidden), 0, 0, -1, size), 0, 2, 1, 3)
            for part in (parts.query, parts.key, parts.value)
        )
        attended = self.reshape(self.transpose(self.weigh(query, key, value, size), 0, 2, 1, 3), 0, 0, -1)
        return self.rest_of_layer(encoder, parts, self.linear(parts.attention_output, attended), hidden)


def padded_model(stage: Stage, continued: bool) -> ModelProto:
    """Gives `logits`, and if another stage continues from it `state`, which that takes as `hidden`."""
    graph, encoder = PaddedGraph(), stage.encoder
    hidden = "hidden" if stage.start else graph.embedded(encoder)
    for layer in encoder.layers[stage.start : stage.stop]:
        hidden = graph.padded_layer(encoder, layer, hidden)
    if not isinstance(head := stage.head, Head):
        raise InputError(f"The head {head.kind!r} has no ONNX form. Export this model without --onnx.")
    logits = graph.logits(head, graph.node("Gather", hidden, graph.whole(0), axis=1)), ["B", head.linear.out_features]
    state: list[int | str] = ["B", "S", encoder.shape.width]
    inputs: dict[str, Any] = dict.fromkeys(TOKENS, (TensorProto.INT64, ["B", "S"]))
    outputs: dict[str, Any] = {"logits": logits} | ({"state": (hidden, state)} if continued else {})
    return graph.finish(inputs | {"hidden": (TensorProto.FLOAT, state)}, outputs)


def save_onnx(predictor: Predictor, folder: Path) -> None:
    """`model.onnx`, or one file for each of several stages."""
    if obstacle := obstacle_to_export(predictor):
        raise InputError(f"This model can't be written as ONNX: {obstacle}. Export it without --onnx.")
    for number, (stage, continued) in enumerate(zip(predictor.encoder_stages, predictor.continued, strict=True), 1):
        name = "model.onnx" if len(predictor.stages) == 1 else f"stage-{number}.onnx"
        onnx.save_model(padded_model(stage, continued), folder / name)
