"""Exit rules: when an example stops at a stage. A rule is a pure function, in float64, of what the stages have said."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from reports.kinds import TaskKind

COMPARISONS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
Measure = Literal["entropy", "confidence", "patience"]


@dataclass(frozen=True)
class Evidence:
    """What is known about some examples when a stage has run."""

    logits: np.ndarray
    """[stages so far, examples, outputs], in float64. The stage that has just run is the last."""
    lengths: np.ndarray
    """[examples] in tokens, as the first stage reads them."""
    hashes: np.ndarray
    """[examples] a number in [0, 1) that depends on the text alone: chance for a rule that must stay pure."""
    signals: np.ndarray | None = None
    """[stages so far, examples, signals] what a `CustomHead` or a `CustomStage` gives besides its logits."""
    several_labels: bool = False
    """Whether each logit is a label's own yes or no."""

    @property
    def kind(self) -> TaskKind:
        return TaskKind.of(self.logits.shape[-1], self.several_labels)

    @property
    def log_probabilities(self) -> np.ndarray:
        """[examples, classes] of the stage that has just run. Of several labels, the least sure one's no and yes."""
        return self.kind.log_probabilities(self.logits[-1])

    def so_far(self) -> list["Evidence"]:
        """What a rule has seen after each stage but the last."""
        return [
            replace(self, logits=self.logits[:count], signals=None if self.signals is None else self.signals[:count])
            for count in range(1, len(self.logits))
        ]

    def exits(self, rule: "ExitRule | None", knob: float) -> np.ndarray:
        """[examples] the stage that answers each, from 0, where these are all the stages."""
        if rule is None:
            return np.full(len(self.lengths), len(self.logits) - 1)
        return np.argmax([*(rule.exits(seen, knob) for seen in self.so_far()), np.ones(len(self.lengths))], axis=0)


@dataclass(frozen=True, kw_only=True)
class Knob:
    """The one number that trades quality for speed."""

    name: str
    exit_when: Literal["<", "<=", ">", ">="]
    """An example exits when `measure <exit_when> knob`."""
    low: float
    high: float
    discrete: bool = False
    """Whether only whole numbers make sense."""
    mixes: bool = False
    """Whether a fraction mixes the whole settings on either side. Curves are of those, and tables show them too."""

    @property
    def higher_is_faster(self) -> bool:
        return self.exit_when.startswith("<")

    @property
    def whole_settings(self) -> list[float]:
        """Slowest first."""
        return np.arange(self.low, self.high + 1, dtype=float).tolist()[:: 1 if self.higher_is_faster else -1]


class ExitRule(ABC):
    """Compares a measure of each example with the knob. The last stage answers whatever the rule says."""

    knob: Knob

    @abstractmethod
    def measure(self, seen: Evidence) -> np.ndarray:
        """[examples] the value that is compared with the knob."""

    def exits(self, seen: Evidence, knob: float) -> np.ndarray:
        """[examples] whether each stops here."""
        return COMPARISONS[self.knob.exit_when](self.measure(seen), knob)

    def native_form(self, knob: float, chance: float) -> tuple[Measure, float] | None:
        """For one label: the native runtime's measure and threshold that give the same exits, if it has them.

        It then leaves Python out at batch 1. `chance` is the example's value in `Evidence.hashes`.
        """
        return None


@dataclass(frozen=True)
class Policy:
    """A rule at one knob."""

    rule: ExitRule
    knob: float
    leaving: tuple[float, ...]
    """For each stage, the share of the examples that reach it which are expected to stop there.

    A runtime may order its work by it. No answer depends on it.
    """
    several_labels: bool = False
    """Of the task, for the rule's `Evidence`."""
