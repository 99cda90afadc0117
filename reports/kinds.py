"""What a task asks of a text, and so what a model's logits [..., outputs] mean."""

from enum import Enum

import numpy as np


class TaskKind(Enum):
    """One label of several, any number of labels, or a score."""

    ONE_LABEL = "one label"
    SEVERAL_LABELS = "several labels"
    SCORE = "a score"

    @classmethod
    def of(cls, outputs: int, several_labels: bool) -> "TaskKind":
        """One label is a choice among two classes or more, so a lone output is free to mean a score."""
        if several_labels:
            return cls.SEVERAL_LABELS
        return cls.SCORE if outputs == 1 else cls.ONE_LABEL

    def predictions(self, logits: np.ndarray) -> np.ndarray:
        """[...] classes or scores; or for several labels [..., labels], whether each is given."""
        match self:
            case TaskKind.ONE_LABEL:
                return logits.argmax(-1)
            case TaskKind.SEVERAL_LABELS:
                return logits > 0  # the thresholds are in the model's biases
            case TaskKind.SCORE:
                return logits[..., 0]

    def differ(self, answers: np.ndarray, others: np.ndarray) -> np.ndarray:
        """[...] whether two sets of predictions or true labels differ, if only in one label."""
        unequal = answers != others
        return unequal.any(-1) if self is TaskKind.SEVERAL_LABELS else unequal

    def log_probabilities(self, logits: np.ndarray) -> np.ndarray:
        """[..., classes]; or for several labels [..., 2], the no and the yes of the one that is least sure."""
        if self is TaskKind.SEVERAL_LABELS:
            least_sure = np.take_along_axis(logits, np.abs(logits).argmin(-1, keepdims=True), -1)
            logits = np.concatenate([np.zeros_like(least_sure), least_sure], -1)
        return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)

    def confidence(self, logits: np.ndarray) -> np.ndarray:
        """[...] the probability of the predicted class, or of the least sure label's answer."""
        return np.exp(self.log_probabilities(logits).max(-1))

    def probability(self, logits: np.ndarray) -> np.ndarray:
        """[...] of the whole prediction. Several labels are taken to be independent."""
        if self is TaskKind.SEVERAL_LABELS:
            return np.exp(-np.logaddexp(0, -np.abs(logits)).sum(-1))
        return self.confidence(logits)
