"""Each kind of task's own loss, and what other losses need to serve every kind."""

import torch
from torch import Tensor
from torch.nn import functional

from reports.kinds import TaskKind


def kind_of(logits: Tensor, labels: Tensor) -> TaskKind:
    """The kind of task that a batch is of. Several labels come as booleans [batch, labels]."""
    return TaskKind.of(logits.shape[-1], several_labels=labels.dtype == torch.bool and labels.ndim == 2)


def task_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """The batch's mean cross-entropy, which several labels sum; or for a score, its mean squared error."""
    match kind_of(logits, labels):
        case TaskKind.ONE_LABEL:
            return functional.cross_entropy(logits, labels)
        case TaskKind.SEVERAL_LABELS:
            by_label = functional.binary_cross_entropy_with_logits(logits, labels.to(logits.dtype), reduction="none")
            return by_label.sum(-1).mean()
        case TaskKind.SCORE:
            return functional.mse_loss(logits[:, 0], labels.to(logits.dtype))


def log_probabilities(logits: Tensor, kind: TaskKind) -> Tensor:
    """[..., classes]; or for several labels [..., 2 * labels], each one's no and then each one's yes.

    So a cross-entropy or a divergence that is summed over the last axis is the sum of the labels' own.
    """
    if kind is TaskKind.SEVERAL_LABELS:
        return functional.logsigmoid(torch.cat([-logits, logits], -1))
    return logits.log_softmax(-1)
