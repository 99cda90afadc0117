"""transformers under `torch.compile` with CUDA graphs: the best that a user gets by one line, and so a peer to time."""

from typing import Any

import torch
from torch import Tensor, nn

from harness.device import Device
from harness.models.predictor import Predictor
from harness.models.tokens import Tokens
from harness.runtime.transformers import WholeModel

LENGTH_STEP = 8
"""Each shape gets a graph of its own, so lengths are padded to a multiple of this."""


class CompiledModel(WholeModel):
    """A predictor's one stage."""

    def __init__(self, predictor: Predictor, device: Device) -> None:
        super().__init__(predictor, device)
        self.model = torch.compile(self.model, mode="reduce-overhead", dynamic=True, fullgraph=True)
        self.shapes: set[torch.Size] = set()

    def begin(self, tokens: Tokens) -> dict[str, Tensor]:
        spare = -int(tokens.lengths.max()) % LENGTH_STEP
        return self.arguments(nn.functional.pad(torch.from_numpy(tokens.padded()), (0, spare)))

    def run(self, state: dict[str, Tensor], leaving: float) -> tuple[Tensor, Any]:
        """A new shape runs three times, as torch first warms it up and then records it."""
        shape = state["input_ids"].shape
        for _ in range(1 if shape in self.shapes else 3):
            torch.compiler.cudagraph_mark_step_begin()
            answer = super().run(state, leaving)
        self.shapes.add(shape)
        return answer


def load(predictor: Predictor, device: Device) -> list[CompiledModel]:
    return [CompiledModel(predictor, device)]
