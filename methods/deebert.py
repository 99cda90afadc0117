"""DeeBERT (Xin et al. 2020): an exit after every layer, taken when its entropy is low.

Stage 1 fine-tunes the backbone and the last exit, which is the shared baseline. Stage 2 freezes them and trains the
other exits. Departures from the authors' code: stage 2 reads states computed once with dropout off, frozen weights
have no part in the clipping norm, and there is no untrained side exit after the last layer.
"""

import math
from collections.abc import Sequence
from copy import deepcopy

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from harness import (
    BaselineOutputs,
    Context,
    EarlyExitMethod,
    Evidence,
    ExitRule,
    Knob,
    Measure,
    Needs,
    Predictor,
    Setup,
    TrainingBatch,
    task_loss,
)


def exits_loss(logits: Sequence[Tensor], labels: Tensor) -> Tensor:
    """Stage 2: the unweighted sum of the side exits' cross-entropies."""
    return torch.stack([task_loss(exit_logits, labels) for exit_logits in logits]).sum()


class LowEntropy(ExitRule):
    """Exit when the entropy, in nats, is below S."""

    def __init__(self, classes: int) -> None:
        # Any S above ln C exits at once.
        self.knob = Knob(name="entropy", exit_when="<", low=0, high=math.log(classes) + 0.01)

    def measure(self, seen: Evidence) -> np.ndarray:
        log_p = seen.log_probabilities
        return -(np.exp(log_p) * log_p).sum(-1)

    def native_form(self, knob: float, chance: float) -> tuple[Measure, float]:
        return "entropy", knob


class DeeBert(EarlyExitMethod):
    """Early exit on low entropy. The recipe is that of stage 2."""

    name = "deebert"
    title = "DeeBERT"
    version = 1
    starts_from = "baseline"
    regression = False
    several_labels = True

    batch_size: PositiveInt = 8

    def needs(self, setup: Setup) -> Needs:
        return {"baseline": setup.method("baseline"), "outputs": BaselineOutputs()}

    def work(self, setup: Setup) -> float:
        # Heads on one token of each row: next to nothing beside a pass through the layers.
        return 0.01 * super().work(setup)

    def train(self, context: Context) -> Predictor:
        baseline = context.classifier("baseline")
        states = context.tensors("outputs")["states"]  # [rows, layers, width]
        # Each side exit has its own copy of the pre-trained pooler, as it was before stage 1.
        pretrained = context.setup.baseline.load(context.setup.task.outputs).head
        heads = [deepcopy(pretrained.sibling()) for _ in baseline.encoder.layers[:-1]]

        def loss(batch: TrainingBatch) -> Tensor:
            frozen = states[batch.rows].to(batch.labels.device)
            return exits_loss([head(frozen[:, layer]) for layer, head in enumerate(heads)], batch.labels)

        # The last epoch is kept: the model's own answer, by which a best would be judged, is frozen.
        context.fit(
            nn.ModuleList(heads), self.model_copy(update={"keep": "last", "patience": None}), loss, whole_updates=True
        )
        return Predictor.with_exits(baseline.encoder, [*heads, baseline.head])

    def exit_rule(self, setup: Setup) -> ExitRule:
        return LowEntropy(setup.task.choices)
