"""FastBERT (Liu et al. 2020): a small attention head after every layer, taught by the last, and an exit on low entropy.

Departure from the authors' code: a head attends from the first token alone, which is all that it goes on to read.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from harness import (
    Batch,
    Context,
    CustomHead,
    EarlyExitMethod,
    Evidence,
    ExitRule,
    Fraction,
    Knob,
    Layout,
    Predictor,
    Setup,
    TaskKind,
    attend,
    log_probabilities,
    new_linear,
    task_loss,
)

WIDTH, HEADS = 128, 2


class AttentionHead(CustomHead):
    """Narrow all tokens, attend, and classify the first."""

    kind = "fastbert"
    reads = "tokens"

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__(width=width, outputs=outputs)
        self.narrow = new_linear(width, WIDTH)
        self.query, self.key, self.value, self.attended, self.hidden = (new_linear(WIDTH, WIDTH) for _ in range(5))
        self.linear = new_linear(WIDTH, outputs)

    def forward(self, states: Tensor, layout: Layout) -> Tensor:
        tokens = self.narrow(states).tanh()
        first = attend(self.query(tokens[layout.first]), self.key(tokens), self.value(tokens), layout, HEADS)
        return self.linear(self.hidden(self.attended(first)).tanh())

    def flops(self, lengths: np.ndarray) -> np.ndarray:
        projections = lengths * (self.narrow.weight.numel() + 2 * WIDTH**2)  # every token's key and value
        attention = lengths * (2 * WIDTH + 2 * HEADS)
        first_token = 3 * WIDTH**2 + self.linear.weight.numel()
        return 2 * (projections + attention + first_token)


def self_distillation_loss(logits: Sequence[Tensor], kind: TaskKind) -> Tensor:
    """Stage 2: the sum of KL(last head || head i), with no labels and no temperature."""
    *students, teacher = (log_probabilities(one, kind) for one in logits)
    return (teacher.exp() * (teacher - torch.stack(students))).sum((0, 2)).mean()


class LowUncertainty(ExitRule):
    """Exit when the entropy, over its largest possible value, is at most `speed`."""

    knob = Knob(name="speed", exit_when="<=", low=0, high=1.01)

    def measure(self, seen: Evidence) -> np.ndarray:
        log_p = seen.log_probabilities
        return -(np.exp(log_p) * log_p).sum(-1) / math.log(log_p.shape[-1])


class FastBert(EarlyExitMethod):
    """Early exit from self-distilled attention heads. The recipe is that of stage 1."""

    name = "fastbert"
    title = "FastBERT"
    version = 1
    regression = False
    several_labels = True

    warmup: Fraction = 0.1
    exit_epochs: PositiveInt = 5
    """Of stage 2."""
    exit_rate_factor: PositiveFloat = 10
    """Stage 2's learning rate, over stage 1's."""

    def work(self, setup: Setup) -> float:
        return (3 * self.epochs + self.exit_epochs) * setup.backbone.shape.token_flops()

    def train(self, context: Context) -> Predictor:
        encoder = context.pretrained().encoder
        heads = [AttentionHead(encoder.shape.width, context.setup.task.outputs) for _ in encoder.layers]
        *exits, last = heads

        def answer(batch: Batch) -> Tensor:
            walk = encoder.walk(batch)
            return last(walk.states[-1], walk.layout)

        def every_answer(batch: Batch) -> list[Tensor]:
            walk = encoder.walk(batch)
            return [head(states, walk.layout) for head, states in zip(heads, walk.states[1:], strict=True)]

        backbone = nn.ModuleList([encoder, last])
        context.fit(backbone, self, lambda batch: task_loss(answer(batch), batch.labels), predict=answer)
        backbone.requires_grad_(False)
        stage2 = {
            "epochs": self.exit_epochs,
            "learning_rate": self.exit_rate_factor * self.learning_rate,
            "keep": "last",
            "patience": None,
        }
        context.fit(
            nn.ModuleList(exits),
            self.model_copy(update=stage2),
            lambda batch: self_distillation_loss(every_answer(batch), context.setup.task.kind),
        )
        return Predictor.with_exits(encoder, heads)

    def exit_rule(self, setup: Setup) -> ExitRule:
        return LowUncertainty()
