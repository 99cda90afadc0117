"""Stages as ONNX files for other programs: on padded batches, with the inputs that transformers' tokenizers give.

Shapes: B examples, padded to S tokens, A heads of size E, width D = A * E.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import cast

import numpy as np
import onnx
from onnx import ModelProto, TensorProto
from torch import nn

from harness.models.encoder import Encoder
from harness.models.heads import Head
from harness.models.layer import Attention, Layer
from harness.models.pooling import Readout
from harness.models.predictor import Predictor, Stage
from harness.models.tokens import Tokenizer
from harness.runtime.onnx_graph import Axes, Graph, GraphOperations, Output, Projections, Signature, obstacle_to_stage
from reports.errors import InputError

TOKENS = ("input_ids", "attention_mask", "token_type_ids")
TOKEN_SIGNATURE: Signature = TensorProto.INT64, ["B", "S"]


class PaddedGraph(Graph):
    """Its states are [B, S, D]."""

    portable = True

    def stage(self, stage: Stage, tokens: Sequence[str], hidden: str, continued: bool) -> tuple[str, str]:
        """Its logits, and if another stage continues from it, its states.

        Args:
            tokens: Values as in `TOKENS`.
            hidden: The states that it goes on from, if it does.
        """
        encoder, readout = stage.encoder, stage.encoder.readout
        self._hide_padding(tokens[1])
        if not stage.continues:
            hidden = self._embedded(encoder, *tokens)
        modules = encoder.layers[stage.start : stage.stop]
        *lower, top = (Layer(encoder.family.steps, PaddedOperations(self, encoder, module)) for module in modules)
        for layer in lower:
            hidden = layer(hidden, layout=None)
        if readout.reads_first_alone and not continued:
            pooled = self.norm(readout.norm, top.for_first_tokens(hidden, self.firsts(hidden), layout=None))
        else:
            hidden = top(hidden, layout=None)
            pooled = self._pooled(readout, hidden)
        return self.logits(cast(Head, stage.head), pooled), hidden

    def firsts(self, hidden: str) -> str:
        """[B, D]"""
        return self.node("Gather", hidden, self.integer(0), axis=1)

    def types(self, tokenizer: Tokenizer, ids: str, types: str) -> str:
        """As the model reads them."""
        return types if tokenizer.types else self.node("Mul", ids, self.integer(0))

    def _pooled(self, readout: Readout, hidden: str) -> str:
        return self.norm(readout.norm, self.firsts(hidden)) if readout.reads_first_alone else self.mean(readout, hidden)

    def _hide_padding(self, mask: str) -> None:
        penalties = self.constant(np.array([np.finfo(np.float32).min, 0], np.float32))
        self.use_mask(self.node("Unsqueeze", self.node("Gather", penalties, mask), self.constant(np.array([1, 2]))))

    def _embedded(self, encoder: Encoder, ids: str, mask: str, types: str) -> str:
        counted, offset = mask, -1  # a position is the count of tokens so far, plus the offset
        if encoder.family.positions_follow_padding:
            offset = encoder.model.config.pad_token_id
            real = self.node("Not", self.node("Equal", ids, self.integer(offset)))
            counted = self.node("Mul", counted, self.node("Cast", real, to=TensorProto.INT64))
        so_far = self.node("Mul", self.node("CumSum", counted, self.integer(1)), counted)
        positions = self.node("Add", so_far, self.integer(offset))
        return self.embeddings(encoder, ids, self.types(encoder.tokenizer, ids, types), positions)


class PaddedOperations(GraphOperations):
    """On states [B, S, D], or [B, D] for the first tokens alone."""

    graph: PaddedGraph

    def project(self, step: Attention) -> Callable[[str, str | None, None], Projections]:
        graph, parts = self.graph, self.parts

        def by_head(linear: nn.Linear, hidden: str) -> str:
            """[B, A, S, E]"""
            return graph.transpose(graph.reshape(graph.linear(linear, hidden), 0, 0, -1, self.head_size), 0, 2, 1, 3)

        def operation(hidden: str, firsts: str | None, layout: None) -> Projections:
            if firsts is not None and self.can_fold:
                states = graph.node("Unsqueeze", hidden, graph.constant(np.array([1])))
                return self.folded_queries(firsts), states, states
            return by_head(parts.query, hidden), by_head(parts.key, hidden), by_head(parts.value, hidden)

        return operation

    def attend(self, step: Attention) -> Callable[[Projections, None, bool], str]:
        graph = self.graph

        def operation(projected: Projections, layout: None, first_only: bool) -> str:
            weighed = graph.weigh(*projected, self.head_size, self.sight)
            if first_only and self.can_fold:
                return graph.plus(self.unfolded(weighed), self.parts.value.bias)
            attended = graph.reshape(graph.transpose(weighed, 0, 2, 1, 3), 0, 0, -1)
            return graph.firsts(attended) if first_only else attended

        return operation


def padded_model(stage: Stage, continued: bool) -> ModelProto:
    """Gives `logits`, and if another stage continues from it `state`, which that takes as `hidden`."""
    graph = PaddedGraph()
    logits, state = graph.stage(stage, TOKENS, "hidden", continued)
    state_axes: Axes = ["B", "S", stage.encoder.shape.width]
    inputs = dict.fromkeys(TOKENS, TOKEN_SIGNATURE) | {"hidden": (TensorProto.FLOAT, state_axes)}
    outputs: dict[str, Output] = {"logits": Output(logits, ["B", stage.outputs])}
    if continued:
        outputs["state"] = Output(state, state_axes)
    return graph.finish(inputs, outputs)


def obstacle_to_export(predictor: Predictor) -> str:
    """Why its stages can't be written as a file each, if they can't."""
    if predictor.custom_stages:
        return f"its stage {predictor.custom_stages[0].kind!r} is run whole, in torch, and has no ONNX form"
    if predictor.blend:
        return "its stages' logits are blended, which only one graph of them all can do"
    return next(filter(None, map(obstacle_to_stage, predictor.stages)), "")


def save_onnx(predictor: Predictor, folder: Path) -> None:
    """`model.onnx`, or one file for each of several stages."""
    if obstacle := obstacle_to_export(predictor):
        raise InputError(f"This model can't be written as ONNX: {obstacle}. Export it without --onnx.")
    for number, (stage, continued) in enumerate(zip(predictor.encoder_stages, predictor.continued, strict=True), 1):
        name = "model.onnx" if len(predictor.stages) == 1 else f"stage-{number}.onnx"
        onnx.save_model(padded_model(stage, continued), folder / name)
