"""What a task is, and its rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from harness.digest import digest
from reports.kinds import TaskKind
from reports.metrics import Metric


@dataclass(frozen=True, kw_only=True)
class Task:
    """A problem, without its data."""

    name: str
    title: str
    metric: Metric
    labels: tuple[str, ...]
    """The classes' names, in the order of the logits. Empty for regression."""
    several_labels: bool = False
    """Whether a text has any number of them, and not just one."""
    splits: tuple[str, ...] = ("dev",)
    """The scored splits."""
    published_train_rows: int | None = None
    """The size of the whole training set, so that a table can say when it was given another."""
    note: str = ""
    """What a reader of any table of this task must know."""
    text_columns: tuple[str, ...] = ("text",)
    label_column: str = "label"
    """The columns in which an exported model looks for its texts and labels."""

    @property
    def kind(self) -> TaskKind:
        return TaskKind.of(self.outputs, self.several_labels)

    @property
    def regression(self) -> bool:
        return self.kind is TaskKind.SCORE

    @property
    def choices(self) -> int:
        """How many probabilities an exit rule sees: one for each class, or a label's no and yes."""
        return 2 if self.several_labels else self.outputs

    @property
    def outputs(self) -> int:
        """The number of logits."""
        return len(self.labels) or 1


@dataclass(frozen=True, eq=False)
class Inputs:
    """Texts without labels: all that a knob may be matched on."""

    texts: list[tuple[str, ...]]
    """One text or a pair per row."""

    def __len__(self) -> int:
        return len(self.texts)

    @cached_property
    def fingerprint(self) -> str:
        return digest(self.texts)

    @cached_property
    def hashes(self) -> np.ndarray:
        """[rows] spread evenly over [0, 1), and the same for a text wherever it occurs."""
        return np.array([int(digest(row)[:10], 16) for row in self.texts]) / 16**10


@dataclass(frozen=True, eq=False)
class Split:
    """Labelled rows."""

    inputs: Inputs
    labels: np.ndarray
    """[rows] class indices, or values for regression. For several labels, booleans [rows, labels]."""
    ids: np.ndarray
    """[rows] each row's position in its source, from 0."""

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: np.ndarray) -> "Split":
        return Split(Inputs([self.inputs.texts[row] for row in rows]), self.labels[rows], self.ids[rows])

    @cached_property
    def fingerprint(self) -> str:
        labels = self.labels.tolist() if self.labels.ndim == 1 else np.packbits(self.labels).tobytes().hex()
        return digest([self.inputs.fingerprint, labels])
