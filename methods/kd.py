"""Knowledge distillation (Hinton et al. 2015): a student learns the labels and the teacher's softened probabilities.

The paper treats one label alone. For several, the soft term is the sum of each one's; for regression, it is the squared
error to the teacher.
"""

from typing import Self

from pydantic import PositiveFloat
from torch import Tensor
from torch.nn import functional

from harness import (
    BaselineOutputs,
    CompleteModel,
    Context,
    Fraction,
    Needs,
    Predictor,
    Recipe,
    SearchSpace,
    Setup,
    Span,
    StaticMethod,
    TaskKind,
    TrainingBatch,
    kind_of,
    log_probabilities,
    task_loss,
)


def soft_loss(student: Tensor, teacher: Tensor, temperature: float, kind: TaskKind) -> Tensor:
    """T^2 KL(teacher || student), from logits [batch, classes]; the mean over the batch."""
    if kind is TaskKind.SCORE:
        return functional.mse_loss(student, teacher)
    log_student, log_teacher = (log_probabilities(logits / temperature, kind) for logits in (student, teacher))
    return temperature**2 * (log_teacher.exp() * (log_teacher - log_student)).sum(-1).mean()


class Kd(StaticMethod):
    """The baseline's logits, distilled into the backbone's first n layers."""

    name = "kd"
    title = "KD"
    version = 1
    family = "distillation"
    several_labels = True

    model: str | None = None
    """A complete pre-trained model to be the student, whatever the target."""
    temperature: PositiveFloat = 5.0
    """Softens both sets of logits."""
    alpha: Fraction = 0.7
    """The weight of the teacher against the labels."""

    @property
    def label(self) -> str:
        return f"{self.name} ({self.model})" if self.model else super().label

    def for_target(self, setup: Setup, target: float) -> Self:
        return self if self.model else super().for_target(setup, target)

    def search_space(self) -> SearchSpace:
        return super().search_space() | {"temperature": Span(1, 20, log=True), "alpha": Span(0.1, 1)}

    def needs(self, setup: Setup) -> Needs:
        if self.model:
            return {"teacher": BaselineOutputs(), "model": setup.checkpoint(self.model)}
        return {"teacher": BaselineOutputs()}

    def work(self, setup: Setup) -> float:
        student = setup.checkpoint(self.model) if self.model else setup.backbone
        return 3 * self.epochs * student.shape.token_flops(self.depth)

    def loss(self, logits: Tensor, teacher: Tensor, labels: Tensor) -> Tensor:
        hard = task_loss(logits, labels)
        soft = soft_loss(logits, teacher, self.temperature, kind_of(logits, labels))
        return (1 - self.alpha) * hard + self.alpha * soft

    def teach(self, student: CompleteModel, context: Context, recipe: Recipe) -> None:
        """For any job that needs `BaselineOutputs` as its `teacher`."""
        teacher = context.tensors("teacher")["logits"]

        def loss(batch: TrainingBatch) -> Tensor:
            logits = student(batch)
            return self.loss(logits, teacher[batch.rows].to(logits), batch.labels)

        context.fit(student, recipe, loss)

    def train(self, context: Context) -> Predictor:
        student = context.pretrained("model" if self.model else None, depth=self.depth)
        self.teach(student, context, self)
        return Predictor([student])
