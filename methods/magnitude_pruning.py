"""Magnitude pruning, the baseline of Sanh et al. (2020): in fine-tuning, each matrix keeps its largest entries.

The zeros are stored as a bit each, but dense kernels multiply them all the same. The last epoch is always kept, as an
earlier one would be denser.
"""

import math
from typing import Annotated, Self

import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn
from torch.nn.utils import parametrize

from harness import Context, Fraction, Method, Predictor, Setup, TrainingBatch, task_loss


def largest(weight: Tensor, share: float) -> Tensor:
    """Whether each entry is among the floor(share * size) of largest absolute value."""
    sizes = weight.detach().abs().flatten()
    kept = sizes.topk(math.floor(share * len(sizes)), sorted=False).indices
    return torch.zeros_like(sizes, dtype=torch.bool).index_fill_(0, kept, True).view_as(weight)


class Masked(nn.Module):
    """The entries under the mask keep their values, and may come back."""

    mask: Tensor | None

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mask", None)

    def forward(self, weight: Tensor) -> Tensor:
        return weight if self.mask is None else weight * self.mask


class MagnitudePruning(Method):
    """The backbone, fine-tuned down to sparse matrices."""

    name = "magnitude-pruning"
    title = "Magnitude pruning"
    version = 1
    family = "pruning"
    several_labels = True
    shortfall = "sparse matrices save bytes, and no time on dense kernels"

    density: Annotated[float, Field(gt=0, le=1)] = 0.3
    """The share of each matrix that is left in the end."""
    prune_from: Fraction = 0.1
    """The share of the run at which the density starts to fall."""
    prune_until: Fraction = 0.7
    """The share of the run at which it has fallen."""
    mask_every: PositiveInt = 1
    """The updates after which the entries are chosen anew."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.prune_from >= self.prune_until:
            raise ValueError("prune_from must be below prune_until")
        return self

    def for_target(self, setup: Setup, target: float) -> Self:
        setup.backbone.require_layers()
        return self

    def kept(self, progress: float) -> float:
        """The density at that share of the run."""
        done = min(max((progress - self.prune_from) / (self.prune_until - self.prune_from), 0), 1)
        return self.density + (1 - self.density) * (1 - done) ** 3

    def train(self, context: Context) -> Predictor:
        model = context.pretrained()
        weights = {Masked(): linear.weight for linear in model.encoder.linears}
        for masked, linear in zip(weights, model.encoder.linears, strict=True):
            parametrize.register_parametrization(linear, "weight", masked)

        def choose(share: float) -> None:
            for masked, weight in weights.items():
                masked.mask = largest(weight, share)

        def loss(batch: TrainingBatch) -> Tensor:
            share = self.kept(batch.step / batch.steps)
            if batch.step % self.mask_every == 0 and batch.part == 0 and share < 1:
                choose(share)
            return task_loss(model(batch), batch.labels)

        context.fit(model, self.model_copy(update={"keep": "last", "patience": None}), loss)
        choose(self.density)
        for linear in model.encoder.linears:
            parametrize.remove_parametrizations(linear, "weight")
        return Predictor([model])
