"""CoFi (Xia et al. 2022): gates on heads, units, whole blocks and the width are learnt while the baseline teaches.

`gates.py` has the gates. Departures from the authors' code: the student starts as the baseline, so it needs no ungated
epoch; a run too short for their ramp and rate gets a shorter ramp and a higher rate; and the cut suits the kernels and
meets the target in FLOPs, with a width of whole heads, the pooler's too, and as many units as fill the budget.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from harness import (
    Classifier,
    Context,
    Fraction,
    Predictor,
    SearchSpace,
    Setup,
    Span,
    TrainingBatch,
)
from methods import gates
from methods.gates import Parts
from methods.kd import soft_loss
from methods.narrowing import Budget, Narrowing, best, block_of

FOLLOWED_LAYERS = 4
GATE_TRAVEL = 20
"""How far a gate's parameter must be able to move during the ramp. From one limit to the other is 9.2."""
HIGHEST_GATE_RATE = 0.5
SHIFTS = np.linspace(-4 * gates.LIMIT, 4 * gates.LIMIT, 1001)
Lesson = Callable[[TrainingBatch, Sequence[bool]], Tensor]
"""The loss from the teacher, given which of the student's layers survive."""


def teacher_layers(depth: int) -> list[int]:
    """3, 6, 9 and 12 of 12."""
    return sorted({math.ceil(depth * number / FOLLOWED_LAYERS) for number in range(1, FOLLOWED_LAYERS + 1)})


def layer_loss(teacher: Sequence[Tensor], student: Sequence[Tensor]) -> Tensor:
    """From the top down, each of the teacher's states takes the student's closest that is below the last match."""
    loss, below = teacher[0].new_zeros(()), len(student)
    for wanted in reversed(teacher):
        if below == 0:
            break
        with torch.no_grad():
            below = int(torch.stack([mse_loss(states, wanted) for states in student[:below]]).argmin())
        loss = loss + mse_loss(student[below], wanted)
    return loss


def lagrangian(gap: Tensor, multipliers: Tensor) -> Tensor:
    """l1 (s - t) + l2 (s - t)^2. The multipliers' gradient is reversed, so that they ascend."""
    first, second = 2 * multipliers.detach() - multipliers
    return first * gap + second * gap**2


def open_heads(a: Parts[Tensor], most: int) -> list[list[int]]:
    """By layer, up to so many. A closed block has none."""
    blocks = gates.left_open(a.attention)
    counts = gates.chance_open(a.heads).sum(1).round().clamp(max=most).long().tolist()
    return [gates.left_open(heads, counts[index] * (index in blocks)) for index, heads in enumerate(a.heads)]


def open_units(a: Parts[Tensor]) -> list[Tensor]:
    """By layer, the parameters of the units that may stay. A closed block has none."""
    blocks = gates.left_open(a.feed_forward)
    return [units if index in blocks else units[:0] for index, units in enumerate(a.units)]


def open_dimensions(a: Tensor, head_size: int) -> list[int]:
    heads = max(round(gates.chance_open(a).sum().item() / head_size), 1)
    return gates.left_open(a, heads * head_size)


def within(a: Parts[Tensor], budget: Budget, most_heads: int) -> Parts[Tensor]:
    """With all parameters moved alike, to where the expected heads and units just reach the budget."""

    def shifted(shift: float) -> Parts[Tensor]:
        return a.each(lambda parameters: parameters + shift)

    def of_heads(shift: float) -> float:
        return budget.head * sum(map(len, open_heads(shifted(shift), most_heads)))

    def of_both(shift: float) -> float:
        units = sum(gates.chance_open(layer).sum().item() for layer in open_units(shifted(shift)))
        return of_heads(shift) + budget.unit * units

    reaching = bisect_left(SHIFTS, budget.total, key=of_both)
    last_with_room = bisect_right(SHIFTS, budget.total, key=of_heads) - 1  # heads open in lumps
    return shifted(SHIFTS[max(min(reaching, last_with_room), 0)])


class Cofi(Narrowing):
    """The baseline, pruned by learnt gates on its heads, units, blocks and width. The recipe is the gated phase's."""

    name = "cofi"
    title = "CoFi"
    version = 1
    several_labels = True
    shortfall = "it keeps every layer's norms"

    epochs: PositiveInt = 20
    ramp_epochs: PositiveFloat = 2.0
    """Of the `epochs`, over which the sparsity that is asked for rises from 0; but at most half."""
    gate_learning_rate: PositiveFloat = 0.01
    """The least, for the gates and the multipliers."""
    final_epochs: PositiveInt = 20
    """Of the model that has been cut."""
    final_learning_rate: PositiveFloat = 3e-5
    """Likewise."""
    temperature: PositiveFloat = 2.0
    """Softens both sets of logits."""
    layer_weight: Fraction = 0.9
    """Of the teacher's states, against its logits. The labels have no part."""

    def search_space(self) -> SearchSpace:
        return super().search_space() | {"layer_weight": Span(0.1, 0.9)}

    def work(self, setup: Setup) -> float:
        return (4 * self.epochs + (1 + 3 * (self.share or 1)) * self.final_epochs) * setup.baseline.shape.token_flops()

    def train(self, context: Context) -> Predictor:
        start, teacher = context.classifier("baseline"), context.teacher("baseline")
        student = Classifier(start.encoder, start.head)
        shape, kind = student.encoder.shape, context.setup.task.kind
        student.encoder.model.embeddings.requires_grad_(False)
        bridge = nn.Linear(shape.width, shape.width, bias=False)
        nn.init.eye_(bridge.weight)

        def distillation(batch: TrainingBatch, surviving: Sequence[bool]) -> Tensor:
            ours, theirs = student.encoder.walk(batch), teacher.encoder.walk(batch)
            states = [bridge(one).float() for one, stays in zip(ours.states[1:], surviving, strict=True) if stays]
            of_layers = layer_loss([theirs.states[number].float() for number in teacher_layers(shape.depth)], states)
            of_logits = soft_loss(student.head(ours.pooled), teacher.head(theirs.pooled), self.temperature, kind)
            of_layers = of_layers * batch.token_weight(student.tokenizer)
            return (1 - self.layer_weight) * of_logits + self.layer_weight * of_layers

        a = self.learn_gates(nn.ModuleList([student, bridge]), student, distillation, context)
        dimensions = self.cut(student, a, context)
        bridge.weight = nn.Parameter(bridge.weight.data[:, dimensions])
        student.encoder.model.embeddings.requires_grad_(False)
        surviving = [layer.feed_forward > 0 for layer in student.encoder.layer_shapes]
        final = self.model_copy(update={"epochs": self.final_epochs, "learning_rate": self.final_learning_rate})
        trained = nn.ModuleList([student, bridge])
        context.fit(trained, final, lambda batch: distillation(batch, surviving), predict=student)
        return Predictor([student])

    def learn_gates(
        self, trained: nn.Module, student: Classifier, distillation: Lesson, context: Context
    ) -> Parts[Tensor]:
        shape, recipe, rows = student.encoder.shape, self.to_its_end(), len(context.train)
        a, multipliers = gates.first_parameters(shape), nn.Parameter(torch.zeros(2))
        ramp = recipe.updates_on(rows) * min(self.ramp_epochs / self.epochs, 0.5)
        uniforms: list[Tensor] = []

        def loss(batch: TrainingBatch) -> Tensor:
            if batch.part == 0:  # one draw for each update
                uniforms[:] = [torch.rand_like(parameters) for parameters in a]
                for parameters in a:
                    parameters.data.clamp_(-gates.LIMIT, gates.LIMIT)
            z = Parts(*map(gates.drawn, a, uniforms))
            with gates.gated(student, z):
                taught = distillation(batch, (z.feed_forward > 0).tolist())
            sparsity = 1 - gates.expected_share(a, shape)
            asked = min(batch.step / ramp, 1) * (1 - (self.share or 1))
            return taught + lagrangian(sparsity - asked, multipliers)

        rates = dict.fromkeys(
            [*a, multipliers], max(self.gate_learning_rate, min(GATE_TRAVEL / ramp, HIGHEST_GATE_RATE))
        )
        context.fit(nn.ModuleList([trained, nn.ParameterList(rates)]), recipe, loss, rates=rates)
        return a.each(lambda parameters: parameters.detach().clamp(-gates.LIMIT, gates.LIMIT))

    def cut(self, student: Classifier, a: Parts[Tensor], context: Context) -> list[int]:
        """Gives the dimensions that are left."""
        encoder, shape = student.encoder, student.encoder.shape
        dimensions = open_dimensions(a.hidden, encoder.head_size)
        budget, most_heads = Budget.of(context, self.share or 1, len(dimensions)), len(dimensions) // encoder.head_size
        chosen = within(a, budget, most_heads)
        heads = open_heads(chosen, most_heads)
        units = best(open_units(chosen), budget.units_beside(sum(map(len, heads))), block_of(shape.feed_forward))
        gates.fold(student, a.each(gates.settled))
        for index in range(shape.depth):
            encoder.narrow(index, heads[index], units[index])
        if len(dimensions) < shape.width:
            student.keep_dimensions(dimensions)
        return dimensions
