"""TinyBERT's task distillation (Jiao et al. 2020): first the teacher's states and attention scores, then its logits.

Departures: there is no general distillation and no data augmentation, on both of which the published scores rely, so
the student starts as the backbone's first layers, and the map to the teacher's width as the identity. Padding has no
part in either mean, and nor has a pair of tokens that is outside either layer's window.
"""

from collections.abc import Sequence
from typing import Self

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from harness import (
    BaselineOutputs,
    Classifier,
    Context,
    Declined,
    Head,
    Needs,
    Predictor,
    Setup,
    StaticMethod,
    TaskKind,
    TrainingBatch,
    Walk,
    kind_of,
    task_loss,
)


def attention_scores(walk: Walk, layer: int, pairs: Tensor) -> Tensor:
    """[pairs of tokens, heads] before the softmax, at the layer with that index. `pairs` [B, S, S] marks them."""
    query, key, _ = walk.by_head(layer)
    scores = query @ key.mT / query.shape[-1] ** 0.5
    return scores.permute(0, 2, 3, 1)[pairs].float()


def layers_loss(
    student: Walk, teacher: Walk, project: nn.Module, token_weight: float = 1, pair_weight: float = 1
) -> Tensor:
    """Stage 1. Student layer i follows teacher layer iL/n, and the embeddings are layer 0."""
    depth = len(student.projections)
    step = len(teacher.projections) // depth
    states = [(project(student.states[i]), teacher.states[i * step]) for i in range(depth + 1)]
    errors = [token_weight * functional.mse_loss(ours.float(), theirs.float()) for ours, theirs in states]
    for i in range(1, depth + 1):
        both_see = student.sees(i - 1) & teacher.sees(i * step - 1)
        ours, theirs = attention_scores(student, i - 1, both_see), attention_scores(teacher, i * step - 1, both_see)
        errors.append(pair_weight * functional.mse_loss(ours, theirs))
    return torch.stack(errors).sum()


def prediction_loss(student: Tensor, teacher: Tensor, labels: Tensor) -> Tensor:
    """Stage 2: the soft cross-entropy, averaged over the batch and the classes. Regression takes the gold labels."""
    match kind_of(student, labels):
        case TaskKind.ONE_LABEL:
            return -(teacher.softmax(-1) * student.log_softmax(-1)).mean()
        case TaskKind.SEVERAL_LABELS:
            return functional.binary_cross_entropy_with_logits(student, teacher.sigmoid())
        case TaskKind.SCORE:
            return task_loss(student, labels)


class TinyBert(StaticMethod):
    """TinyBERT's two stages of task distillation. The recipe is that of the first."""

    name = "tinybert"
    title = "TinyBERT-style"
    version = 1
    family = "distillation"
    several_labels = True

    learning_rate: PositiveFloat = 5e-5
    epochs: PositiveInt = 10
    rate_falls: bool = False
    prediction_learning_rate: PositiveFloat = 3e-5
    """Of the second stage."""
    prediction_epochs: PositiveInt = 3
    """Of the second stage."""

    def feasible_depths(self, setup: Setup) -> Sequence[int]:
        return [depth for depth in super().feasible_depths(setup) if setup.baseline.shape.depth % depth == 0]

    def for_target(self, setup: Setup, target: float) -> Self:
        setup.require_same_tokens()
        if setup.backbone.shape.heads != setup.baseline.shape.heads:
            raise Declined("each attention head follows one of the baseline's, which has another number")
        return super().for_target(setup, target)

    def needs(self, setup: Setup) -> Needs:
        return {"teacher": setup.method("baseline"), "outputs": BaselineOutputs()}

    def work(self, setup: Setup) -> float:
        student = 3 * (self.epochs + self.prediction_epochs) * setup.backbone.shape.token_flops(self.depth)
        teacher = self.epochs * setup.baseline.shape.token_flops()
        return student + teacher

    def train(self, context: Context) -> Predictor:
        teacher, start = context.teacher("teacher").encoder, context.pretrained(depth=self.depth)
        student = Classifier(start.encoder, Head(start.head.pooler, context.setup.task.outputs, "tanh+relu"))
        project = nn.Linear(student.encoder.shape.width, teacher.shape.width)
        nn.init.eye_(project.weight)
        nn.init.zeros_(project.bias)

        def first_loss(batch: TrainingBatch) -> Tensor:
            token_weight, pair_weight = (batch.token_weight(student.encoder.tokenizer, power) for power in (1, 2))
            return layers_loss(student.encoder.walk(batch), teacher.walk(batch), project, token_weight, pair_weight)

        context.fit(
            nn.ModuleList([student.encoder, project]),
            self.model_copy(update={"keep": "last", "patience": None}),
            first_loss,
        )
        teacher_logits = context.tensors("outputs")["logits"]

        def loss(batch: TrainingBatch) -> Tensor:
            logits = student(batch)
            return prediction_loss(logits, teacher_logits[batch.rows].to(logits), batch.labels)

        stage2 = {"learning_rate": self.prediction_learning_rate, "epochs": self.prediction_epochs, "rate_falls": True}
        context.fit(student, self.model_copy(update=stage2), loss)
        return Predictor([student])
