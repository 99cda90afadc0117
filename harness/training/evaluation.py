"""What `Method.evaluate` is handed, and what it gives back."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from harness.models.predictor import Predictor
from harness.runtime.exits import ExitRule
from harness.runtime.runner import Runner
from harness.runtime.trace import Trace
from harness.tasks.task import Inputs


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What a method answered for each example, and what that cost."""

    logits: np.ndarray
    """[examples, outputs]"""
    layers: np.ndarray
    """[examples]"""
    flops: np.ndarray
    """[examples]"""
    knob: float | None = None
    exits: np.ndarray | None = None
    """[examples] the stage that answered, from 0. Without them the harness can't run the method again to time it."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Evaluation(ABC):
    """One trained model, one target and the inputs of one split. It holds no scored label."""

    rule: ExitRule | None
    target: float
    inputs: Inputs

    @abstractmethod
    def predictor(self) -> Predictor:
        """A fresh copy of the trained model."""

    @abstractmethod
    def runner(self) -> Runner:
        """The model, loaded on the run's device and runtime."""

    @abstractmethod
    def trace(self, inputs: Inputs | None = None) -> Trace:
        """Every stage's logits and cost on the split's inputs, or on others."""

    @abstractmethod
    def at_target(self) -> Outcome:
        """Solve the knob for the target, and read the answers off the trace."""
