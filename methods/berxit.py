"""BERxiT (Xin et al. 2021): DeeBERT's exits, trained with the backbone in alternation, and an exit that is learned.

The learned exit predicts each exit's error, so it needs no probabilities and serves regression too.
"""

from collections.abc import Sequence
from copy import deepcopy
from typing import Self

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from harness import (
    Batch,
    Context,
    CustomHead,
    Declined,
    EarlyExitMethod,
    Evidence,
    ExitRule,
    Knob,
    Predictor,
    Setup,
    TaskKind,
    TrainingBatch,
    kind_of,
    new_linear,
)
from methods.deebert import LowEntropy, exits_loss


class DoubtingHead(CustomHead):
    """The standard head, and from its pooled vector the uncertainty u, by a layer that all exits share."""

    kind = "berxit"
    signals = 1
    new_parts = ("linear", "doubt")

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__(width=width, outputs=outputs)
        self.pooler = nn.Linear(width, width)
        self.dropout = nn.Dropout(0.1)
        self.linear = new_linear(width, outputs)
        self.doubt = new_linear(width, 1)

    def forward(self, first: Tensor) -> Tensor:
        pooled = self.dropout(self.pooler(first).tanh())
        return torch.cat([self.linear(pooled), self.doubt(pooled).sigmoid()], dim=1)

    def flops(self, lengths: np.ndarray) -> int:
        return 2 * sum(layer.weight.numel() for layer in (self.pooler, self.linear, self.doubt))


def alternating_loss(logits: Sequence[Tensor], labels: Tensor, step: int, learned: bool) -> Tensor:
    """Even updates train the last exit, and odd ones all of them; with the learned exit, all but the last."""
    if step % 2 == 0:
        return exits_loss(logits[-1:], labels)
    return exits_loss(logits[:-1] if learned else logits, labels)


def errors(logits: Tensor, labels: Tensor) -> Tensor:
    """[exits, batch] what u should be: 1 for a wrong answer and 0 for a right one, or tanh of a number's error."""
    logits = logits.detach()
    match kind_of(logits, labels):
        case TaskKind.ONE_LABEL:
            return (logits.argmax(-1) != labels).float()
        case TaskKind.SEVERAL_LABELS:
            return ((logits > 0) != labels).any(-1).float()
        case TaskKind.SCORE:
            return (logits[..., 0] - labels).abs().tanh().float()


class LowDoubt(ExitRule):
    """Exit when u is below the threshold."""

    knob = Knob(name="uncertainty", exit_when="<", low=0, high=1.01)

    def measure(self, seen: Evidence) -> np.ndarray:
        return np.asarray(seen.signals)[-1, :, 0]


class Berxit(EarlyExitMethod):
    """Early exit by a learned estimate of each exit's error."""

    name = "berxit"
    title = "BERxiT"
    version = 1
    several_labels = True

    batch_size: PositiveInt = 8
    learned: bool = True
    """Whether exits go by the learned uncertainty, or by entropy as DeeBERT's do."""

    def for_target(self, setup: Setup, target: float) -> Self:
        if setup.task.regression and not self.learned:
            raise Declined("one logit has no entropy: set berxit.learned")
        return super().for_target(setup, target)

    def train(self, context: Context) -> Predictor:
        model, outputs = context.pretrained(), context.setup.task.outputs
        doubting = [DoubtingHead(model.encoder.shape.width, outputs) for _ in model.encoder.layers]
        for head in doubting:
            head.pooler = deepcopy(model.head.pooler)
            head.doubt = doubting[0].doubt
        heads = doubting if self.learned else [deepcopy(model.head.sibling()) for _ in doubting]
        predictor = Predictor.with_exits(model.encoder, heads)

        def said(batch: Batch) -> Tensor:
            """[exits, batch, outputs + signals]"""
            return torch.stack([head(state) for head, state in zip(heads, model.encoder(batch), strict=True)])

        def loss(batch: TrainingBatch) -> Tensor:
            logits, doubts = said(batch).tensor_split([outputs], dim=-1)
            value = alternating_loss(logits.unbind(), batch.labels, batch.step, self.learned)
            if not self.learned:
                return value
            return value + nn.functional.mse_loss(doubts[..., 0], errors(logits, batch.labels))

        context.fit(predictor, self, loss, predict=lambda batch: said(batch)[-1, :, :outputs])
        return predictor

    def exit_rule(self, setup: Setup) -> ExitRule:
        return LowDoubt() if self.learned else LowEntropy(setup.task.choices)
