"""BERT-PKD (Sun et al. 2019): a truncated student learns the teacher's logits and its pooled states.

The loss is scaled as in the authors' code, not their paper, as the published alpha and beta fit only that scaling.
Departures from the code: the rows are shuffled, the best epoch is judged on the holdout, and regression is supported.
"""

from typing import Literal, Self

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional

from harness import (
    BaselineOutputs,
    Context,
    Declined,
    Fraction,
    Needs,
    Predictor,
    SearchSpace,
    Setup,
    StaticMethod,
    TaskKind,
    TrainingBatch,
    kind_of,
    log_probabilities,
    task_loss,
)

# Of the authors' best recorded runs with six layers. Other tasks take SST-2's.
AUTHORS = {
    "mnli": {"temperature": 10.0, "alpha": 0.5, "beta": 100.0, "normalise": False},
    "mrpc": {"temperature": 20.0, "alpha": 0.7, "beta": 8.0, "normalise": True},
    "qnli": {"temperature": 20.0, "alpha": 0.5, "beta": 100.0, "normalise": False},
    "qqp": {"temperature": 20.0, "alpha": 0.7, "beta": 100.0, "normalise": False},
    "rte": {"temperature": 10.0, "alpha": 0.7, "beta": 500.0, "normalise": True},
    "sst2": {"temperature": 10.0, "alpha": 0.5, "beta": 100.0, "normalise": True},
}


def teacher_layers(layer_map: str, depth: int, teacher_depth: int) -> list[int]:
    """The teacher's layer for each of the student's layers 1 to n - 1. Skip rounds down where n doesn't divide L."""
    if layer_map == "skip":
        return [i * teacher_depth // depth for i in range(1, depth)]
    return [teacher_depth - depth + i for i in range(1, depth)]


def distillation_loss(student: Tensor, teacher: Tensor, temperature: float, kind: TaskKind) -> Tensor:
    """DS, from logits [batch, classes]: T^2 KL(teacher || student), averaged over the batch and the classes."""
    if kind is TaskKind.SCORE:
        return functional.mse_loss(student, teacher)
    log_student, log_teacher = (log_probabilities(logits / temperature, kind) for logits in (student, teacher))
    return temperature**2 * (log_teacher.exp() * (log_teacher - log_student)).mean()


def patient_loss(student: Tensor, teacher: Tensor, normalise: bool) -> Tensor:
    """PT, from states [layers, batch, width]: the squared difference, averaged over all three."""
    if normalise:
        student, teacher = functional.normalize(student, dim=-1), functional.normalize(teacher, dim=-1)
    return functional.mse_loss(student, teacher) if student.numel() else student.new_zeros(())


class Pkd(StaticMethod):
    """Patient knowledge distillation into the backbone's first n layers."""

    name = "pkd"
    title = "BERT-PKD"
    version = 1
    family = "distillation"
    several_labels = True

    learning_rate: PositiveFloat = 5e-5
    epochs: PositiveInt = 4
    warmup: Fraction = 0.1
    weight_decay: NonNegativeFloat = 0.01
    bias_correction: bool = False
    keep: Literal["last", "best"] = "best"
    layer_map: Literal["skip", "last"] = "skip"
    """Follow every k-th layer of the teacher, or its last layers."""
    temperature: PositiveFloat = 10.0
    """Softens both sets of logits. Unless set, the authors' value for the task, like the next three."""
    alpha: Fraction = 0.5
    """The weight of the teacher's logits against the labels."""
    beta: NonNegativeFloat = 100.0
    """The weight of the teacher's states."""
    normalise: bool = True
    """Scale the states to unit length before comparing them."""

    def for_target(self, setup: Setup, target: float) -> Self:
        setup.baseline.require_layers()
        setup.backbone.require_layers()
        variant, teacher = super().for_target(setup, target), setup.baseline.shape
        if setup.backbone.shape.width != teacher.width or variant.layers > teacher.depth:
            raise Declined("a student follows the baseline's states, so it must be as wide, and no deeper")
        authors = AUTHORS.get(setup.task.name, {})
        unset = {option: value for option, value in authors.items() if option not in self.model_fields_set}
        return variant.model_copy(update=unset)

    def search_space(self) -> SearchSpace:
        """With the authors' grids."""
        grids: SearchSpace = {"temperature": [5.0, 10.0, 20.0], "alpha": [0.2, 0.5, 0.7]}
        return super().search_space() | grids | {"beta": [10.0, 100.0, 500.0, 1000.0], "normalise": [True, False]}

    def needs(self, setup: Setup) -> Needs:
        return {"teacher": BaselineOutputs()}

    def loss(
        self, logits: Tensor, states: Tensor, teacher_logits: Tensor, teacher_states: Tensor, labels: Tensor
    ) -> Tensor:
        """(1 - alpha) CE + alpha DS + beta PT."""
        return (
            (1 - self.alpha) * task_loss(logits, labels)
            + self.alpha * distillation_loss(logits, teacher_logits, self.temperature, kind_of(logits, labels))
            + self.beta * patient_loss(states, teacher_states, self.normalise)
        )

    def train(self, context: Context) -> Predictor:
        student = context.pretrained(depth=self.depth)  # from the pre-trained backbone, not from the teacher
        teacher = context.tensors("teacher")
        followed = [m - 1 for m in teacher_layers(self.layer_map, self.layers, context.setup.baseline.shape.depth)]

        def loss(batch: TrainingBatch) -> Tensor:
            states = student.encoder(batch).float()
            teacher_logits = teacher["logits"][batch.rows].to(states)
            teacher_states = teacher["states"][batch.rows][:, followed].transpose(0, 1).to(states)
            return self.loss(student.head(states[-1]), states[:-1], teacher_logits, teacher_states, batch.labels)

        context.fit(student, self, loss)
        return Predictor([student])
