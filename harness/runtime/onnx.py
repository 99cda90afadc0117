"""The ONNX runtime: one graph per stage, run by ONNX Runtime on a CPU in float32."""

import tempfile
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor

from harness.device import Device
from harness.models.packing import Layout
from harness.models.predictor import Predictor, Stage
from harness.models.tokens import Tokens
from harness.runtime.onnx_graph import layout_inputs, stage_model


@dataclass(frozen=True)
class OnnxState:
    """The examples of a batch, part of the way through an encoder."""

    arrays: dict[str, np.ndarray]
    """The next graph's inputs that are by token, each [tokens, ...]."""
    layout: Layout

    def keep(self, examples: np.ndarray) -> "OnnxState":
        layout, tokens = self.layout.keep(examples)
        return OnnxState({name: array[tokens.numpy()] for name, array in self.arrays.items()}, layout)


class OnnxStage:
    """A stage's session, with as many threads as torch has."""

    def __init__(self, stage: Stage, continued: bool) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        # Each session has its own threads, which would otherwise spin on the cores that the next stage needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # A session that is made from bytes keeps them, beside its own copy of the weights.
        with tempfile.TemporaryDirectory() as folder:
            onnx.save_model(stage_model(stage, continued), file := Path(folder, "stage.onnx"))
            self.session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
        self.inputs = [value.name for value in self.session.get_inputs()]
        self.heads = stage.encoder.shape.heads
        self.positions = partial(stage.encoder.family.positions, stage.encoder.model.config)

    def begin(self, tokens: Tokens) -> OnnxState:
        layout = Layout(tokens.lengths, torch.device("cpu"))
        positions = self.positions(tokens.ids, layout)
        return OnnxState({"ids": tokens.ids, "types": tokens.types, "positions": positions}, layout)

    def run(self, state: OnnxState, leaving: float) -> tuple[Tensor, OnnxState]:
        layout, heads = state.layout, self.heads
        arrays = state.arrays | (
            _alone(layout.tokens, heads) if len(layout.lengths) == 1 else layout_inputs(layout, heads)
        )
        logits, *carried = self.session.run(None, {name: arrays[name] for name in self.inputs})
        return torch.from_numpy(logits), OnnxState({"hidden": carried[0]} if carried else {}, layout)


@cache
def _alone(length: int, heads: int) -> dict[str, np.ndarray]:
    return layout_inputs(Layout(np.array([length]), torch.device("cpu")), heads)


def load(predictor: Predictor, device: Device) -> list[OnnxStage]:
    return [OnnxStage(*stage) for stage in zip(predictor.stages, predictor.continued, strict=True)]
