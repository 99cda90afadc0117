"""PoWER-BERT (Goyal et al. 2020): each layer keeps a fixed number of tokens, those that receive the most attention.

The authors pad every text, and count dropped padding as a saving. Here there is none to drop. Departures from their
code: the first token always has the first rank, the rate of r follows from the length of the run, and the target is met
as `token_pruning.py` says.
"""

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from harness import (
    Batch,
    Context,
    Predictor,
    SearchSpace,
    SievedClassifier,
    Span,
    TrainingBatch,
    task_loss,
    token_ranks,
)
from methods.token_pruning import TokenPruning, Yardstick, scale_for


def mass_loss(retention: Tensor) -> Tensor:
    """The sum over layers l of l * mass(l), from r [layers, ranks]."""
    numbers = torch.arange(1, len(retention) + 1, device=retention.device)
    return (numbers * retention.sum(1)).sum()


def counts_of(masses: Tensor) -> Tensor:
    """[layers] the tokens that each keeps: its mass, but at least one, and no more than the layer before."""
    return masses.floor().long().clamp(min=1).cummin(0).values


def scaled_counts(retention: Tensor, scale: float) -> Tensor:
    """Lower layers round up sooner, so that those of equal mass don't all gain a token at once."""
    masses = retention.detach().sum(1)
    return counts_of(scale * masses + torch.linspace(1, 0, len(masses) + 1)[1:].to(masses))


def soft_logits(model: SievedClassifier, retention: Tensor, batch: Batch) -> Tensor:
    """Soft-extract: no token leaves, and the k-th best is multiplied by r[k]."""
    hidden, layout = model.encoder.embed(batch)
    presence = torch.ones(layout.tokens, device=layout.device)
    for index, of_layer in enumerate(retention):
        hidden, scores = model.scored_attention(index, hidden, layout)
        factors = of_layer[token_ranks(scores, layout)]
        hidden = model.encoder.feed_forward_block(index, hidden * factors[:, None])
        presence = presence * factors
    return model.read(hidden, layout, presence)


class PowerBert(TokenPruning):
    """The baseline, in which each layer keeps a learnt number of the most attended tokens."""

    name = "power-bert"
    title = "PoWER-BERT"
    version = 1
    several_labels = True

    learning_rate: PositiveFloat = 3e-5
    batch_size: PositiveInt = 64
    penalty: PositiveFloat = 2e-4
    travel: PositiveFloat = 4.0
    """The rate of r times the number of updates. The authors' are 1.6 on SST-2 and 3.7 on MNLI."""

    def search_space(self) -> SearchSpace:
        return super().search_space() | {"travel": Span(1.5, 10, log=True)}

    def train(self, context: Context) -> Predictor:
        model = SievedClassifier.of(context.classifier("baseline"), own_query=False)
        yardstick = Yardstick.of(context, self.lengths)
        longest = model.tokenizer.encode(context.train.inputs).lengths.max()
        retention = nn.Parameter(torch.ones(model.layer_count, longest))

        def share_at(scale: float) -> float:
            kept = np.minimum(yardstick.lengths[:, None], scaled_counts(retention, scale).cpu().numpy())
            return model.flops_of(yardstick.lengths, kept).sum() / yardstick.baseline_flops

        def soft_loss(batch: TrainingBatch) -> Tensor:
            retention.data.clamp_(0, 1)
            logits = soft_logits(model, retention, batch)
            return task_loss(logits, batch.labels) + self.penalty_at(share_at(1), batch) * mass_loss(retention)

        trained = nn.ModuleList([model, nn.ParameterList([retention])])
        context.fit(trained, self.soft_recipe, soft_loss, rates={retention: self.rate_for(self.travel, context)})

        retention.data.clamp_(0, 1)
        model.counts = scaled_counts(retention, scale_for(share_at, self.share or 1))
        context.fit(model, self, lambda batch: task_loss(model.logits(batch), batch.labels), predict=model.logits)
        return Predictor([model])
