"""Pruning of heads and feed-forward units, which unlike that of heads alone can reach any speed-up.

Both are ranked by the importance of Michel et al. (2019), and cut from the baseline in rounds. What is left is then
trained on the labels and the baseline's logits. That combination is accelbench's, and follows no one paper.
"""

import numpy as np
from pydantic import PositiveFloat, PositiveInt
from torch.nn.functional import normalize

from harness import BaselineOutputs, CompleteModel, Context, Fraction, Needs, Predictor, Setup
from methods.head_pruning import Share, importance
from methods.kd import Kd
from methods.narrowing import Budget, Narrowing, best, block_of


class WidthPruning(Narrowing):
    """The baseline with fewer heads and feed-forward units in each layer, trained again."""

    name = "width-pruning"
    title = "Head and unit pruning"
    version = 2
    several_labels = True
    shortfall = "it keeps every layer, and the baseline's width"

    step: Share = 0.1
    """The share that a round removes, before importance is measured again."""
    importance_rows: PositiveInt = 2000
    """Of the holdout."""
    temperature: PositiveFloat = 5.0
    """Softens both sets of logits."""
    alpha: Fraction = 0.7
    """The weight of the teacher against the labels."""

    def needs(self, setup: Setup) -> Needs:
        return {"baseline": setup.method("baseline"), "teacher": BaselineOutputs()}

    def work(self, setup: Setup) -> float:
        ranking = min(self.importance_rows / setup.train_rows, 0.25) / self.step
        return (ranking + 3 * self.epochs * (self.share or 1)) * setup.baseline.shape.token_flops()

    def cut(self, model: CompleteModel, context: Context, share: float) -> None:
        """Down to that share of the heads, and to as many units as then make that share of the FLOPs."""
        shape = context.setup.baseline.shape
        of_heads, of_units = importance(model, context, self.importance_rows)
        head_count = max(round(share * shape.depth * shape.heads), 1)
        unit_count = Budget.of(context, share).units_beside(head_count)
        heads = best([normalize(layer, dim=0) for layer in of_heads], head_count)
        units = best([normalize(layer, dim=0) for layer in of_units], unit_count, block_of(shape.feed_forward))
        for index in range(shape.depth):
            model.encoder.narrow(index, heads[index], units[index])

    def train(self, context: Context) -> Predictor:
        model = context.classifier("baseline").to(context.device.where)
        end = self.share or 1
        for share in (*np.arange(1 - self.step, end + 1e-9, -self.step), end):
            self.cut(model, context, float(share))
        Kd(temperature=self.temperature, alpha=self.alpha).teach(model, context, self)
        return Predictor([model])
