"""The Right Tool for the Job (Schwartz et al. 2020): a few exits, each on a mix of the layers below it, calibrated.

Departures from the authors' code: the mixing weights are trained, where the code cuts them off from the optimiser, and
the temperatures are fitted on the holdout.
"""

from typing import Self

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from harness import (
    Batch,
    Context,
    CustomHead,
    Declined,
    EarlyExitMethod,
    ExitRule,
    Knob,
    Predictor,
    Setup,
    Stage,
    new_linear,
    task_loss,
)
from methods.cascadebert import Confident
from methods.deebert import exits_loss


class MixingHead(CustomHead):
    """A linear layer on sum_j w_j dropout(pool(h_j)), with w at unit length."""

    kind = "right-tool"
    reads = "layers"
    new_parts = ("linear", "mix")

    def __init__(self, width: int, outputs: int, layers: int) -> None:
        super().__init__(width=width, outputs=outputs, layers=layers)
        self.pooler = nn.Linear(width, width)
        self.dropout = nn.Dropout(0.1)
        self.mix = nn.Parameter(torch.randn(layers))
        self.linear = new_linear(width, outputs)

    def forward(self, states: Tensor) -> Tensor:
        pooled = self.dropout(self.pooler(states).tanh())
        return self.linear(torch.einsum("l,lbd->bd", self.mix / self.mix.norm(), pooled))

    def flops(self, lengths: np.ndarray) -> int:
        pooling_and_mixing = len(self.mix) * (self.pooler.weight.numel() + self.pooler.out_features)
        return 2 * (pooling_and_mixing + self.linear.weight.numel())


def temperature(logits: Tensor, labels: Tensor) -> float:
    """The T, between 1/20 and 20, at which softmax(z / T) has the least cross-entropy."""
    from scipy.optimize import minimize_scalar  # every command loads every method

    best = minimize_scalar(lambda log_t: task_loss(logits.double() / np.exp(log_t), labels).item(), bounds=(-3, 3))
    return float(np.exp(best.x))


class Calibrated(Confident):
    """Exit when the top probability is at least the threshold. Each exit's temperature is in its weights."""

    knob = Knob(name="confidence", exit_when=">=", low=0, high=1.01)


class RightTool(EarlyExitMethod):
    """Early exit on calibrated confidence, at a few layers."""

    name = "right-tool"
    title = "Right-Tool"
    version = 1
    regression = False
    several_labels = True

    epochs: PositiveInt = 2
    exits: tuple[PositiveInt, ...] = ()
    """The layers that have an exit besides the last. By default the first, and those a third and half of the way up."""

    def for_target(self, setup: Setup, target: float) -> Self:
        depth = setup.backbone.shape.depth
        if setup.given_outputs and setup.baseline_is_backbone:
            raise Declined("its temperatures are fitted on the holdout, which the given baseline may have seen")
        if max(self.exits, default=0) > depth:
            raise Declined(f"the backbone has no layer {max(self.exits)}")
        exits = {*(self.exits or (1, depth // 3, depth // 2)), depth} - {0}
        return super().for_target(setup, target).model_copy(update={"exits": tuple(sorted(exits))})

    def train(self, context: Context) -> Predictor:
        model, outputs = context.pretrained(), context.setup.task.outputs
        heads = [MixingHead(model.encoder.shape.width, outputs, layer) for layer in self.exits]
        for head in heads:
            head.pooler = model.head.pooler
        starts = (0, *self.exits[:-1])
        spans = zip(heads, starts, self.exits, strict=True)
        predictor = Predictor(Stage(model.encoder, head, start, stop) for head, start, stop in spans)

        def logits(batch: Batch) -> list[Tensor]:
            states = model.encoder(batch)
            return [head(states[:layer]) for head, layer in zip(heads, self.exits, strict=True)]

        context.fit(
            predictor,
            self,
            lambda batch: exits_loss(logits(batch), batch.labels),
            predict=lambda batch: logits(batch)[-1],
        )
        held_out = context.predict(lambda batch: torch.stack(logits(batch), 1), context.holdout.inputs)
        for head, said in zip(heads, held_out.unbind(1), strict=True):
            fitted = temperature(said, torch.tensor(context.holdout.labels))
            for weight in head.linear.parameters():
                weight.data /= fitted
        return predictor

    def exit_rule(self, setup: Setup) -> ExitRule:
        return Calibrated()
