"""The ONNX runtime: one graph per stage, run by ONNX Runtime on a CPU in float32."""

import tempfile
from copy import deepcopy
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor

from harness.device import Device
from harness.models.attention import Layout
from harness.models.heads import CustomHead, Head, answer
from harness.models.predictor import Predictor, Stage
from harness.models.tokens import Tokens
from harness.runtime.onnx_packed import layout_inputs, stage_model


@dataclass(frozen=True)
class OnnxState:
    """The examples of a batch, part of the way through an encoder."""

    arrays: dict[str, np.ndarray]
    """The next graph's inputs that are by token, each [tokens, ...]."""
    layout: Layout
    pooled: tuple[Tensor, ...] = ()
    """Each [examples, width]: the pooled state after each layer so far, where heads run in torch."""

    def keep(self, examples: np.ndarray) -> "OnnxState":
        layout, tokens = self.layout.keep(examples)
        arrays = {name: array[tokens.numpy()] for name, array in self.arrays.items()}
        return OnnxState(arrays, layout, tuple(state[examples] for state in self.pooled))


class OnnxStage:
    """A stage's session, with as many threads as torch has."""

    def __init__(self, stage: Stage, continued: bool, head: Head | CustomHead, in_torch: bool) -> None:
        """With `in_torch` even a standard head stays out of the graph, as a later one may read every layer."""
        in_graph = head if isinstance(head, Head) and not in_torch else None
        self.head, self.in_torch, self.continued = head, in_graph is None, continued
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        # Each session has its own threads, which would otherwise spin on the cores that the next stage needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # A session that is made from bytes keeps them, beside its own copy of the weights.
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "stage.onnx")
            onnx.save_model(stage_model(stage, continued, in_graph), file)
            self.session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
        self.norm = deepcopy(stage.encoder.readout.norm).cpu()
        self.inputs = [value.name for value in self.session.get_inputs()]
        self.head_counts = frozenset(layer.heads for layer in stage.encoder.layer_shapes[stage.start : stage.stop])
        self.positions = partial(stage.encoder.family.positions, stage.encoder.model.config)

    def begin(self, tokens: Tokens) -> OnnxState:
        layout = Layout(tokens.lengths, torch.device("cpu"))
        positions = self.positions(tokens.ids, layout)
        return OnnxState({"ids": tokens.ids, "types": tokens.types, "positions": positions}, layout)

    def run(self, state: OnnxState, leaving: float) -> tuple[Tensor, OnnxState]:
        layout = state.layout
        if len(layout.lengths) == 1:
            arrays = state.arrays | _lone_example_inputs(layout.tokens, self.head_counts)
        else:
            arrays = state.arrays | layout_inputs(layout, self.head_counts)
        outputs = self.session.run(None, {name: arrays[name] for name in self.inputs})
        if not self.in_torch:
            carried = {"hidden": outputs[1]} if self.continued else {}
            return torch.from_numpy(outputs[0]), OnnxState(carried, layout)
        *pooled, hidden = map(torch.from_numpy, outputs)
        state = OnnxState({"hidden": outputs[-1]}, layout, (*state.pooled, *pooled))
        return answer(self.head, state.pooled, lambda: self.norm(hidden), layout), state


@cache
def _lone_example_inputs(length: int, head_counts: frozenset[int]) -> dict[str, np.ndarray]:
    return layout_inputs(Layout(np.array([length]), torch.device("cpu")), head_counts)


def load(predictor: Predictor, device: Device) -> list[OnnxStage]:
    stages = zip(predictor.encoder_stages, predictor.continued, predictor.copy_heads(device.where), strict=True)
    return [OnnxStage(stage, continued, head, in_torch=predictor.custom) for stage, continued, head in stages]
