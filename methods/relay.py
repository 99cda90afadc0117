"""Relay, accelbench's own entry: distilled students, then the baseline, each run only where it is worth its cost.

A threshold on confidence passes on a long input as readily as a short one, though it costs several times as much. With
a budget in FLOPs, the inputs to pass on are those with the most to gain for each FLOP.
"""

from collections.abc import Sequence

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from harness import Context, Evidence, ExitRule, Fraction, Knob, Method, Needs, Predictor, Setup, Shape
from methods.kd import Kd


class NotWorthIt(ExitRule):
    """Exit when (1 - top probability) / the next stage's GFLOPs at this length is below the knob."""

    def __init__(self, later: Sequence[Shape], outputs: int) -> None:
        self.later, self.outputs = later, outputs
        cheapest = min(float(self.gflops(shape, np.array(1))) for shape in later)
        self.knob = Knob(name="doubt per GFLOP", exit_when="<", low=0, high=1 / cheapest)

    def gflops(self, shape: Shape, lengths: np.ndarray) -> np.ndarray:
        return shape.classifier_flops(lengths, self.outputs) / 1e9

    def measure(self, seen: Evidence) -> np.ndarray:
        doubt = -np.expm1(seen.log_probabilities.max(-1))
        return doubt / self.gflops(self.later[len(seen.logits) - 1], seen.lengths)


class Relay(Method):
    """Distilled students and then the baseline, passing on by doubt per FLOP. The recipe is the students'."""

    name = "relay"
    title = "Relay"
    version = 1
    family = "cascades"
    regression = False
    several_labels = True

    learning_rate: PositiveFloat = 1e-4
    epochs: PositiveInt = 2
    students: tuple[str, ...] = Field(default=("cross-encoder/ms-marco-MiniLM-L6-v2",), min_length=1)
    """Complete pre-trained models, the cheapest first."""
    temperature: PositiveFloat = 5.0
    """Softens both sets of logits."""
    alpha: Fraction = 0.7
    """The weight of the teacher against the labels."""

    def needs(self, setup: Setup) -> Needs:
        students = (
            Kd(model=name, temperature=self.temperature, alpha=self.alpha, **self.recipe()) for name in self.students
        )
        return {f"stage {number}": job for number, job in enumerate([*students, setup.method("baseline")])}

    def work(self, setup: Setup) -> float:
        return 0

    def train(self, context: Context) -> Predictor:
        return Predictor(context.classifier(f"stage {number}") for number in range(len(self.students) + 1))

    def exit_rule(self, setup: Setup) -> ExitRule:
        later = [*map(setup.checkpoint, self.students[1:]), setup.baseline]
        return NotWorthIt([model.shape for model in later], setup.task.outputs)
