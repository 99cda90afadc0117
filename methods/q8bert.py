"""Q8BERT (Zafrir et al. 2019): fine-tuning on weights and inputs that are rounded to 8 bits, so that int8 costs little.

Departures from the authors' code: the head stays in floating point, and so do the biases, which are added after the
integer sums have been scaled.
"""

from typing import Self

from torch import Tensor, nn
from torch.nn.utils import parametrize

from harness import (
    Batch,
    Context,
    Declined,
    Fraction,
    Method,
    Predictor,
    Setup,
    TrainingBatch,
    quantise,
    rounded,
    task_loss,
)
from methods.int8 import SHORTFALL, require_cpu


class RoundedWeight(nn.Module):
    """M is the matrix's largest absolute value."""

    def forward(self, weight: Tensor) -> Tensor:
        return rounded(weight, weight.detach().abs().max())


class RoundedInput(nn.Module):
    """A hook. M is a running average of each update's largest absolute value, from the first update's."""

    limit: Tensor | None

    def __init__(self, decay: float) -> None:
        super().__init__()
        self.decay = decay
        self.register_buffer("limit", None)
        self.begins_update = True
        """False in an update's later parts, as it counts only once."""

    def forward(self, linear: nn.Module, given: tuple[Tensor]) -> tuple[Tensor]:
        if linear.training or self.limit is None:
            largest = given[0].detach().abs().max().float()
            if self.begins_update:
                self.before, self.largest = self.limit, largest
            self.largest = self.largest.maximum(largest)
            self.limit = self.largest if self.before is None else self.before.lerp(self.largest, 1 - self.decay)
        return (rounded(given[0], self.limit),)


def rounded_rows(table: nn.Module, ids: object, rows: Tensor) -> Tensor:
    """A hook that rounds only the rows that were looked up."""
    return rounded(rows, table.get_parameter("weight").detach().abs().max())


class Q8Bert(Method):
    """The backbone, fine-tuned with quantisation in mind, in int8."""

    name = "q8bert"
    title = "Q8BERT"
    version = 1
    family = "quantisation"
    several_labels = True
    shortfall = SHORTFALL

    limit_decay: Fraction = 0.9999
    """Of the running average of the inputs' limits."""

    def for_target(self, setup: Setup, target: float) -> Self:
        require_cpu(setup)
        setup.backbone.require_layers()
        if setup.backbone.shape.shared:
            raise Declined("the backbone's layers share their weights, and would share one limit for their inputs")
        return self

    def train(self, context: Context) -> Predictor:
        model = context.pretrained()
        inputs = {linear: RoundedInput(self.limit_decay) for linear in model.encoder.linears}
        tables = [module for module in model.encoder.modules() if isinstance(module, nn.Embedding)]
        hooks = [table.register_forward_hook(rounded_rows) for table in tables]
        for linear, hook in inputs.items():
            parametrize.register_parametrization(linear, "weight", RoundedWeight())
            hooks.append(linear.register_forward_pre_hook(hook))

        def logits(batch: Batch) -> Tensor:
            # With every token in the top layer too, a layer's three projections find one limit, and can be one product.
            walk = model.encoder.walk(batch)
            return model.head(walk.pooled)

        def loss(batch: TrainingBatch) -> Tensor:
            for hook in inputs.values():
                hook.begins_update = batch.part == 0
            return task_loss(logits(batch), batch.labels)

        context.fit(nn.ModuleList([model, *inputs.values()]), self, loss, predict=logits)
        for handle in hooks:
            handle.remove()
        for linear, hook in inputs.items():
            parametrize.remove_parametrizations(linear, "weight")
            quantise(linear, linear.weight.abs().max(), hook.limit)
        for table in tables:
            quantise(table, table.weight.abs().max())
        return Predictor([model])
