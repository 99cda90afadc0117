"""LayerDrop (Fan et al. 2020): layers are skipped at random in training, so that one model serves any depth.

The authors use it in pre-training, and report poor results where it is used in fine-tuning alone, as it is here.
"""

from typing import Annotated, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from harness import Classifier, Context, Job, Needs, Predictor, Recipe, Setup, StaticMethod, TrainingBatch, task_loss

Rate = Annotated[float, Field(ge=0, lt=1)]


def evenly_spaced(depth: int, whole_depth: int) -> list[int]:
    """The layers to keep, counted from 1. The last is always one."""
    return [i * whole_depth // depth for i in range(1, depth + 1)]


class Skipping(Job, Recipe):
    """The whole backbone, fine-tuned with each layer skipped by one draw for each update, and no rescaling."""

    version = 1

    rate: Rate

    @property
    def label(self) -> str:
        return "layerdrop, whole"

    def work(self, setup: Setup) -> float:
        return 3 * self.epochs * (1 - self.rate) * setup.backbone.shape.token_flops()

    def train(self, context: Context) -> Predictor:
        model = context.pretrained()
        layers: list[nn.Module] = []

        def loss(batch: TrainingBatch) -> Tensor:
            if batch.part == 0:
                layers[:] = [layer for layer in model.encoder.layers if torch.rand(()) >= self.rate]
            if not layers:
                return torch.zeros(())
            return task_loss(model.head(model.encoder(batch, layers)[-1]), batch.labels)

        context.fit(model, self, loss)
        return Predictor([model])


class LayerDrop(StaticMethod):
    """Evenly spaced layers of a backbone that was fine-tuned to do without any."""

    name = "layerdrop"
    title = "LayerDrop"
    version = 1
    family = "pruning"
    several_labels = True

    rate: Rate = 0.5
    """The chance that a layer is skipped."""

    def for_target(self, setup: Setup, target: float) -> Self:
        setup.backbone.require_layers()
        return super().for_target(setup, target)

    def needs(self, setup: Setup) -> Needs:
        return {"whole": Skipping(rate=self.rate, **self.recipe())}

    def work(self, setup: Setup) -> float:
        return 0

    def train(self, context: Context) -> Predictor:
        whole = context.classifier("whole")
        whole.encoder.keep_layers(evenly_spaced(self.layers, whole.encoder.shape.depth))
        return Predictor([Classifier(whole.encoder, whole.head)])
