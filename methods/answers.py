"""A text's answer: a row of probabilities, or a score. Logits and labels can be mixed in that form."""

from torch import Tensor
from torch.nn import functional

from harness import TaskKind

LEAST_PROBABILITY = 1e-6


def answers_of(logits: Tensor, kind: TaskKind) -> Tensor:
    """[rows, outputs] probabilities, or scores."""
    if kind is TaskKind.SCORE:
        return logits
    return logits.softmax(-1) if kind is TaskKind.ONE_LABEL else logits.sigmoid()


def logits_of(answers: Tensor, kind: TaskKind) -> Tensor:
    if kind is TaskKind.SCORE:
        return answers
    return (
        answers.clamp(min=LEAST_PROBABILITY).log() if kind is TaskKind.ONE_LABEL else answers.logit(LEAST_PROBABILITY)
    )


def answers_of_labels(labels: Tensor, outputs: int, kind: TaskKind) -> Tensor:
    """[rows, outputs]"""
    if kind is TaskKind.ONE_LABEL:
        labels = functional.one_hot(labels, outputs)
    return labels.reshape(len(labels), -1).float()


def answer_loss(logits: Tensor, answers: Tensor, kind: TaskKind) -> Tensor:
    """The task's own loss, with answers for labels."""
    match kind:
        case TaskKind.ONE_LABEL:
            return functional.cross_entropy(logits, answers)
        case TaskKind.SEVERAL_LABELS:
            return functional.binary_cross_entropy_with_logits(logits, answers, reduction="sum") / len(logits)
        case TaskKind.SCORE:
            return functional.mse_loss(logits, answers)
