"""PABEE (Zhou et al. 2020): a classifier after every layer, and an exit once enough of them in a row agree.

Departure from the authors' code: each example has its own counter, so batches give the same answers as single examples.
Mixing two patiences is our extension, and not the paper's. With several labels, two layers must agree on every one.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from harness import (
    Batch,
    Checkpoint,
    Context,
    EarlyExitMethod,
    Evidence,
    ExitRule,
    Knob,
    Measure,
    Needs,
    Predictor,
    Setup,
    TaskKind,
    task_loss,
)


def weighted_loss(logits: Sequence[Tensor], labels: Tensor) -> Tensor:
    """The mean of the exits' losses, exit i weighing i."""
    weighted = [i * task_loss(exit_logits, labels) for i, exit_logits in enumerate(logits, 1)]
    return torch.stack(weighted).sum() / sum(range(1, len(logits) + 1))


class Patience(ExitRule):
    """Exit when t layers in a row have agreed with the layer before them. t = 0 never exits early."""

    def __init__(self, depth: int, tolerance: float) -> None:
        self.knob = Knob(name="patience", exit_when=">=", low=1, high=max(1, depth - 1), discrete=True)
        self.tolerance = tolerance

    def measure(self, seen: Evidence) -> np.ndarray:
        said = seen.kind.predictions(seen.logits)
        if seen.kind is TaskKind.SCORE:
            agrees = np.abs(said[1:] - said[:-1]) < self.tolerance
        else:
            agrees = ~seen.kind.differ(said[1:], said[:-1])
        counter = np.zeros(agrees.shape[1], int)  # the paper's cnt
        for agreed in agrees:
            counter = np.where(agreed, counter + 1, 0)
        return counter

    def exits(self, seen: Evidence, knob: float) -> np.ndarray:
        return super().exits(seen, knob) & (knob > 0)

    def native_form(self, knob: float, chance: float) -> tuple[Measure, float]:
        return "patience", knob if knob > 0 else np.inf


class MixedPatience(Patience):
    """At t = 2.3, three inputs in ten get a patience of 3 and the others 2. The input's hash says which."""

    def __init__(self, depth: int, tolerance: float) -> None:
        super().__init__(depth, tolerance)
        self.knob = replace(self.knob, discrete=False, mixes=True)

    def measure(self, seen: Evidence) -> np.ndarray:
        return super().measure(seen) + seen.hashes

    def native_form(self, knob: float, chance: float) -> tuple[Measure, float]:
        return "patience", knob - chance if knob > 0 else np.inf


class Pabee(EarlyExitMethod):
    """Early exit when consecutive layers agree."""

    name = "pabee"
    title = "PABEE"
    version = 1
    several_labels = True
    rule_options = frozenset({"tolerance", "mix"})

    epochs: PositiveInt = 5
    model: str | None = None
    """A pre-trained model to use in place of the backbone."""
    tolerance: NonNegativeFloat = 0.1
    """In regression, two layers agree when their outputs differ by less than this."""
    mix: bool = True
    """Mix two neighbouring patiences, so as to meet a target exactly."""

    @property
    def note(self) -> str:
        return "Two neighbouring patiences are mixed, which is accelbench's extension of the paper." if self.mix else ""

    def needs(self, setup: Setup) -> Needs:
        return {"model": setup.checkpoint(self.model)} if self.model else {}

    def start_model(self, setup: Setup) -> Checkpoint:
        return setup.checkpoint(self.model) if self.model else setup.backbone

    def train(self, context: Context) -> Predictor:
        model = context.pretrained("model" if self.model else None)
        heads = [model.head.sibling() for _ in model.encoder.layers]  # one pooler, shared by all
        predictor = Predictor.with_exits(model.encoder, heads)

        def logits(batch: Batch) -> list[Tensor]:
            return [head(state) for head, state in zip(heads, model.encoder(batch), strict=True)]

        context.fit(
            predictor,
            self,
            lambda batch: weighted_loss(logits(batch), batch.labels),
            predict=lambda batch: logits(batch)[-1],
        )
        return predictor

    def exit_rule(self, setup: Setup) -> ExitRule:
        rule = MixedPatience if self.mix else Patience
        return rule(self.start_model(setup).shape.depth, self.tolerance)
