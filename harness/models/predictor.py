"""Heads, complete classifiers, and the predictor: the ordered stages that every method's training ends in."""

from collections.abc import Iterable
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from harness.models.encoder import Encoder
from harness.models.tokens import Batch
from harness.tasks.task import Inputs

ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "gelu": nn.GELU}


def new_linear(inputs: int, outputs: int) -> nn.Linear:
    """A linear layer that starts as BERT's do."""
    linear = nn.Linear(inputs, outputs)
    nn.init.normal_(linear.weight, std=0.02)
    nn.init.zeros_(linear.bias)
    return linear


class Head(nn.Module):
    """The standard head on a first token's state: pooler, dropout, and a new linear layer."""

    def __init__(self, pooler: nn.Linear, outputs: int, activation: str = "tanh") -> None:
        super().__init__()
        self.pooler = pooler
        self.activation_name = activation
        self.activation = ACTIVATIONS[activation]()
        self.dropout = nn.Dropout(0.1)
        self.linear = new_linear(pooler.out_features, outputs)

    def sibling(self) -> "Head":
        """A head with a new linear layer on this head's pooler. Deep-copy it for a pooler of its own."""
        return Head(self.pooler, self.linear.out_features, self.activation_name)

    def forward(self, state: Tensor) -> Tensor:
        """[batch, width] to float32 logits [batch, outputs]."""
        # In half precision, logits would round into ties.
        with torch.autocast(state.device.type, enabled=False):
            return self.linear(self.dropout(self.activation(self.pooler(state.float()))))


class Stage(nn.Module):
    """Layers `start + 1` to `stop` of an encoder, and a head on the last of them.

    With `start` 0 it begins from the text. Otherwise it continues from the stage before it.
    """

    def __init__(self, encoder: Encoder, head: Head, start: int, stop: int) -> None:
        super().__init__()
        self.encoder, self.head, self.start, self.stop = encoder, head, start, stop

    def flops(self, inputs: Inputs) -> np.ndarray:
        """[examples] what this stage alone costs."""
        shape, lengths = self.encoder.shape, self.encoder.tokenizer.encode(inputs).lengths
        layers = (self.stop - self.start) * shape.layer_flops(lengths)
        embeddings = 0 if self.start else shape.embedding_flops(lengths)
        return embeddings + layers + shape.head_flops(self.head.linear.out_features)


class Classifier(Stage):
    """A complete model: the stage that runs a whole encoder."""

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
    def with_exits(cls, encoder: Encoder, heads: Iterable[Head]) -> "Predictor":
        """One stage per layer, each with its head."""
        return cls(Stage(encoder, head, layer, layer + 1) for layer, head in enumerate(heads))

    @property
    def encoders(self) -> list[Encoder]:
        return list(dict.fromkeys(stage.encoder for stage in self.stages))

    @property
    def continued(self) -> list[bool]:
        """For each stage, whether the next one goes on from its hidden states."""
        return [stage.start > 0 for stage in self.stages[1:]] + [False]

    def copy_heads(self, where: torch.device) -> list[Head]:
        """Each stage's head, for inference on a device. What they share stays shared."""
        return [head.to(where).eval() for head in deepcopy([stage.head for stage in self.stages])]
