"""BERT-of-Theseus (Xu et al. 2020): single layers learn to stand in for modules of the fine-tuned predecessor.

As in the authors' code, the successor starts from the fine-tuned predecessor's first layers, and embeddings and head
stay frozen unless there are `successor_epochs`. Departures: frozen weights have no part in the clipping norm, the best
epoch is judged on the holdout, and by default replacing ends half-way, so that the rate reaches 1 on small tasks too.
"""

from collections.abc import Sequence
from copy import deepcopy
from typing import Annotated, Literal, Self, TypeVar

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from harness import (
    Classifier,
    Context,
    Declined,
    Formerly,
    Needs,
    Predictor,
    SearchSpace,
    Setup,
    Span,
    StaticMethod,
    TrainingBatch,
    task_loss,
)

Layer = TypeVar("Layer")


def mix(successors: Sequence[Layer], predecessors: Sequence[Layer], replaced: Sequence[bool]) -> list[Layer]:
    """The layers that one batch runs: for each module, its successor if that was drawn, else its own layers."""
    size = len(predecessors) // len(successors)
    layers: list[Layer] = []
    for i, drawn in enumerate(replaced):
        layers += [successors[i]] if drawn else predecessors[i * size : (i + 1) * size]
    return layers


class Theseus(StaticMethod):
    """Compression by replacing modules of the baseline with single layers, at random."""

    name = "theseus"
    title = "BERT-of-Theseus"
    version = 1
    family = "distillation"
    starts_from = "baseline"
    several_labels = True

    epochs: PositiveInt = 15
    keep: Literal["last", "best"] = "best"
    schedule: Literal["linear", "constant"] = "linear"
    """Whether the replacing rate rises in a line to 1, or stays put and then jumps to 1."""
    replacing_rate: Annotated[float, Field(gt=0, le=1)] = 0.3
    """The rate at the first update: the paper's b, or its constant p."""
    replacing_steps: Annotated[float, Field(ge=0)] | None = None
    """The update at which the rate reaches 1. By default, half of the run's."""
    successor_epochs: Annotated[NonNegativeInt, Formerly(0)] = 0
    """Of the paper's second phase, in which all of the successor is trained. The authors' code has none."""

    def depths(self, backbone_depth: int) -> Sequence[int]:
        return [depth for depth in range(1, backbone_depth) if backbone_depth % depth == 0]

    def for_target(self, setup: Setup, target: float) -> Self:
        if setup.baseline.shape.shared:
            raise Declined("the baseline's layers share their weights, so no module can be replaced by itself")
        return super().for_target(setup, target)

    def search_space(self) -> SearchSpace:
        return super().search_space() | {"replacing_rate": Span(0.1, 0.9)}

    def needs(self, setup: Setup) -> Needs:
        return {"predecessor": setup.method("baseline")}

    def work(self, setup: Setup) -> float:
        return super().work(setup) * (1 + self.successor_epochs / self.epochs)

    def rate(self, step: int, steps: int) -> float:
        """The chance that a module is replaced. Once it is 1, the rest of the run is successor fine-tuning."""
        end = steps // 2 if self.replacing_steps is None else self.replacing_steps
        if step >= end:
            return 1.0
        slope = (1 - self.replacing_rate) / end if self.schedule == "linear" else 0
        return self.replacing_rate + slope * step

    def train(self, context: Context) -> Predictor:
        model = context.classifier("predecessor").requires_grad_(False)
        predecessors = deepcopy(model.encoder.layers)
        model.encoder.truncate(self.layers)
        successors = model.encoder.layers.requires_grad_(True)
        successor = Classifier(model.encoder, model.head)
        layers: list[nn.Module] = []

        def loss(batch: TrainingBatch) -> Tensor:
            if batch.part == 0:  # one draw for each update
                replaced = torch.rand(self.layers) < self.rate(batch.step, batch.steps)
                layers[:] = mix(list(successors), list(predecessors), replaced.tolist())
            return task_loss(successor.head(successor.encoder(batch, layers)[-1]), batch.labels)

        context.fit(nn.ModuleList([successor, predecessors]), self, loss, predict=successor)
        if self.successor_epochs:
            context.fit(successor.requires_grad_(True), self.model_copy(update={"epochs": self.successor_epochs}))
        return Predictor([successor])
