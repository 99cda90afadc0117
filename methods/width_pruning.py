"""Pruning of heads and feed-forward units, which unlike that of heads alone can reach any speed-up.

Both are ranked by the importance of Michel et al. (2019), and cut from the baseline in rounds. What is left is then
trained on the labels and the baseline's logits. That combination is accelbench's, and follows no one paper.
"""

from typing import Self

import numpy as np
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from harness import (
    BaselineOutputs,
    CompleteModel,
    Context,
    Declined,
    Fraction,
    Method,
    Needs,
    Predictor,
    Setup,
    TrainingBatch,
    nearest,
)
from methods.head_pruning import Share, importance, survivors
from methods.kd import Kd

SHARES = [count / 128 for count in range(128, 0, -1)]
"""Those among which a target on the clock is sought."""


class WidthPruning(Method):
    """The baseline with fewer heads and feed-forward units in each layer, trained again."""

    name = "width-pruning"
    title = "Head and unit pruning"
    version = 1
    family = "pruning"
    starts_from = "baseline"
    several_labels = True
    shortfall = "it keeps every layer, and a head in each"

    share: Share | None = None
    """Of the baseline's FLOPs, to keep. By default, what the target allows."""
    step: Share = 0.1
    """The share that a round removes, before importance is measured again."""
    importance_rows: PositiveInt = 2000
    """Of the holdout."""
    temperature: PositiveFloat = 5.0
    """Softens both sets of logits."""
    alpha: Fraction = 0.7
    """The weight of the teacher against the labels."""

    def for_target(self, setup: Setup, target: float) -> Self:
        setup.baseline.require_layers()
        shape = setup.baseline.shape
        if shape.shared:
            raise Declined("the baseline's layers share their heads and units")
        share = self.share or 1 / target
        if setup.clock and not self.share:
            share = nearest(SHARES, lambda kept: setup.speedup(shape.narrowed(kept)), target)
        return self.model_copy(update={"share": share})

    def needs(self, setup: Setup) -> Needs:
        return {"baseline": setup.method("baseline"), "teacher": BaselineOutputs()}

    def work(self, setup: Setup) -> float:
        ranking = min(self.importance_rows / setup.train_rows, 0.25) / self.step
        return (ranking + 3 * self.epochs * (self.share or 1)) * setup.baseline.shape.token_flops()

    def cut(self, model: CompleteModel, context: Context, share: float) -> None:
        """Down to that share of the heads, and to as many units as then make that share of the FLOPs."""
        encoder, shape, inputs = model.encoder, context.setup.baseline.shape, context.holdout.inputs
        of_heads, of_units = importance(model, context, self.importance_rows)
        for index, heads in enumerate(survivors(of_heads, round(share * shape.depth * shape.heads))):
            encoder.narrow(index, heads, range(len(of_units[index])))
        lengths = encoder.tokenizer.encode(inputs).lengths
        allowed = share * shape.classifier_flops(lengths, context.setup.task.outputs).sum()
        surplus = model.flops(inputs).sum() - allowed
        for_each_unit = 2 * shape.unit_vectors * shape.width * lengths.sum()
        fewer = max(round(surplus / for_each_unit), 0)
        for index, units in enumerate(survivors(of_units, sum(map(len, of_units)) - fewer)):
            encoder.narrow(index, range(encoder.layer_shapes[index].heads), units)

    def train(self, context: Context) -> Predictor:
        model = context.classifier("baseline").to(context.device.where)
        teacher = context.tensors("teacher")["logits"]
        end = self.share or 1
        for share in (*np.arange(1 - self.step, end + 1e-9, -self.step), end):
            self.cut(model, context, float(share))

        kd = Kd(temperature=self.temperature, alpha=self.alpha)

        def loss(batch: TrainingBatch) -> Tensor:
            logits = model(batch)
            return kd.loss(logits, teacher[batch.rows].to(logits), batch.labels)

        context.fit(model, self, loss)
        return Predictor([model])
