"""DistilBERT's distillation (Sanh et al. 2019), on the task: the teacher's layers learn its logits and last states.

The paper distils during pre-training, with masked words as the hard loss. Here the logits are the task's and the hard
loss is its own, so this is not the released checkpoint, which `bert-small` can fine-tune.
"""

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn import functional

from harness import (
    Classifier,
    CompleteModel,
    Context,
    Needs,
    Predictor,
    Setup,
    StaticMethod,
    TrainingBatch,
    kind_of,
    task_loss,
)
from methods.kd import soft_loss


def copied_layers(depth: int, teacher_depth: int) -> list[int]:
    """Evenly spaced from the teacher's first to its last: for 6 of 12, the authors' 1, 3, 5, 8, 10 and 12."""
    return np.linspace(1, teacher_depth, depth).round().astype(int).tolist()


def cosine_loss(student: Tensor, teacher: Tensor) -> Tensor:
    """From the last layer's states [tokens, width]."""
    return (1 - functional.cosine_similarity(student.float(), teacher.float(), dim=-1)).mean()


class DistilBert(StaticMethod):
    """DistilBERT's three losses, on the task."""

    name = "distilbert"
    title = "DistilBERT-style"
    version = 1
    family = "distillation"
    starts_from = "baseline"
    several_labels = True

    temperature: PositiveFloat = 2.0
    """Softens both sets of logits."""
    soft_weight: NonNegativeFloat = 5.0
    """Of the teacher's logits."""
    hard_weight: NonNegativeFloat = 2.0
    """Of the labels."""
    cosine_weight: NonNegativeFloat = 1.0
    """Of the teacher's last states."""

    def needs(self, setup: Setup) -> Needs:
        return {"teacher": setup.method("baseline")}

    def work(self, setup: Setup) -> float:
        return super().work(setup) + self.epochs * setup.baseline.shape.token_flops()

    def loss(
        self,
        logits: Tensor,
        states: Tensor,
        teacher_logits: Tensor,
        teacher_states: Tensor,
        labels: Tensor,
        token_weight: float = 1,
    ) -> Tensor:
        return (
            self.soft_weight * soft_loss(logits, teacher_logits, self.temperature, kind_of(logits, labels))
            + self.hard_weight * task_loss(logits, labels)
            + self.cosine_weight * token_weight * cosine_loss(states, teacher_states)
        )

    def train(self, context: Context) -> Predictor:
        teacher, copy = context.teacher("teacher"), context.classifier("teacher")
        copy.encoder.keep_layers(copied_layers(self.layers, teacher.encoder.shape.depth))
        student = Classifier(copy.encoder, copy.head)

        def outputs(model: CompleteModel, batch: TrainingBatch) -> tuple[Tensor, Tensor]:
            walk = model.encoder.walk(batch)
            return model.head(walk.pooled), walk.states[-1]

        def loss(batch: TrainingBatch) -> Tensor:
            logits, states = outputs(student, batch)
            teacher_logits, teacher_states = outputs(teacher, batch)
            token_weight = batch.token_weight(student.encoder.tokenizer)
            return self.loss(logits, states, teacher_logits, teacher_states, batch.labels, token_weight)

        context.fit(student, self, loss)
        return Predictor([student])
