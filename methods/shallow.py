"""What the methods without transformer layers share."""

import math
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor

from harness import Context, Method, Recipe, TaskKind

FEWEST_UPDATES = 16
"""In an epoch."""
Dropout = Annotated[float, Field(ge=0, lt=1)]


class ShallowMethod(Method):
    """A method whose one model has no layers."""

    version = 1
    family = "no-layers"
    fixed_speed = True
    own_recipe = True

    patience: PositiveInt | None = 3
    min_updates: NonNegativeInt = 160

    def recipe_for(self, context: Context) -> Recipe:
        """Batches are large, as each update goes over all the weights; but few rows still need many updates."""
        batch_size = min(self.batch_size, math.ceil(len(context.train) / FEWEST_UPDATES))
        return self.model_copy(update={"batch_size": batch_size})


def prior_logits(context: Context) -> Tensor:
    """[outputs] the best answer that reads no text."""
    labels, task = context.train.labels, context.setup.task
    match task.kind:
        case TaskKind.SCORE:
            logits = labels.mean(keepdims=True)
        case TaskKind.SEVERAL_LABELS:
            logits = np.log((labels.sum(0) + 0.5) / ((~labels).sum(0) + 0.5))
        case TaskKind.ONE_LABEL:
            logits = np.log((np.bincount(labels, minlength=task.outputs) + 0.5) * task.outputs / len(labels))
    return torch.from_numpy(logits).float()
