"""Complete classifiers, and the predictor: the ordered stages that every method's training ends in."""

from collections.abc import Iterable
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from harness.models.encoder import Encoder
from harness.models.heads import CustomHead, Head
from harness.models.int8 import is_int8
from harness.models.tokens import Batch
from harness.tasks.task import Inputs


class Stage(nn.Module):
    """Layers `start + 1` to `stop` of an encoder, and a head on the last of them.

    With `start` 0 it begins from the text. Otherwise it continues from the stage before it.
    """

    def __init__(self, encoder: Encoder, head: Head | CustomHead, start: int, stop: int) -> None:
        super().__init__()
        self.encoder, self.head, self.start, self.stop = encoder, head, start, stop

    def flops(self, inputs: Inputs) -> np.ndarray:
        """[examples] what this stage alone costs."""
        shape, lengths = self.encoder.shape, self.encoder.tokenizer.encode(inputs).lengths
        layers = sum(layer.layer_flops(lengths) for layer in self.encoder.layer_shapes[self.start : self.stop])
        embeddings = 0 if self.start else shape.embedding_flops(lengths)
        return np.asarray(embeddings + layers + self.head.flops(lengths))


class Classifier(Stage):
    """A complete model: the stage that runs a whole encoder."""

    head: Head

    def __init__(self, encoder: Encoder, head: Head) -> None:
        super().__init__(encoder, head, 0, len(encoder.layers))

    def forward(self, batch: Batch) -> Tensor:
        """Logits [batch, outputs]."""
        return self.head(self.encoder(batch)[-1])


class Predictor(nn.Module):
    """Stages in the order that an example meets them. The method's exit rule says where it stops."""

    def __init__(self, stages: Iterable[Stage]) -> None:
        super().__init__()
        self.stages = list(stages)
        self.parts = nn.ModuleList(self.stages)
        if not self.stages:
            raise ValueError("A predictor needs at least one stage.")
        for number, (before, stage) in enumerate(zip([None, *self.stages], self.stages, strict=False), 1):
            if not 0 <= stage.start < stage.stop <= len(stage.encoder.layers):
                raise ValueError(f"Stage {number} runs layers {stage.start + 1} to {stage.stop}, which don't exist.")
            if stage.start and not (before and before.encoder is stage.encoder and before.stop == stage.start):
                raise ValueError(f"Stage {number} continues from layer {stage.start}, where no stage before it ends.")

    @classmethod
    def with_exits(cls, encoder: Encoder, heads: Iterable[Head | CustomHead]) -> "Predictor":
        """One stage per layer, each with its head."""
        return cls(Stage(encoder, head, layer, layer + 1) for layer, head in enumerate(heads))

    @property
    def encoders(self) -> list[Encoder]:
        return list(dict.fromkeys(stage.encoder for stage in self.stages))

    @property
    def continued(self) -> list[bool]:
        """For each stage, whether the next one goes on from its hidden states."""
        return [stage.start > 0 for stage in self.stages[1:]] + [False]

    @property
    def int8(self) -> bool:
        return any(map(is_int8, self.modules()))

    @property
    def custom(self) -> bool:
        """Whether any head is not the standard one."""
        return any(isinstance(stage.head, CustomHead) for stage in self.stages)

    def copy_heads(self, where: torch.device) -> list[Head | CustomHead]:
        """Each stage's head, for inference on a device. What they share stays shared."""
        return [head.to(where).eval() for head in deepcopy([stage.head for stage in self.stages])]
