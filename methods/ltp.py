"""LTP (Kim et al. 2022): each layer drops the tokens that receive less attention than its learnt threshold.

Departures from the authors' code: scores are divided by a text's true length, so that no answer depends on its batch;
tokens really leave, and the first never does; the thresholds' rate follows from the length of the run and of the texts;
and the target is met as `token_pruning.py` says, once more after the hard phase, as that moves the attention.
"""

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from harness import Batch, Context, Layout, Predictor, SearchSpace, SievedClassifier, Span, TrainingBatch, task_loss
from methods.token_pruning import TokenPruning, Yardstick, scale_for

TOP_THRESHOLD = 0.01


def first_thresholds(depth: int) -> Tensor:
    return TOP_THRESHOLD * torch.arange(depth) / depth


def soft_mask(scores: Tensor, threshold: Tensor, temperature: float, layout: Layout) -> Tensor:
    """[tokens] m = sigmoid((s - threshold) / T), and 1 for a first token."""
    return ((scores - threshold) / temperature).sigmoid().index_fill(0, layout.first, 1)


def kept_by(masks: Tensor, layout: Layout) -> np.ndarray:
    """[examples, layers] how many tokens would be left, if the masks [layers, tokens] were hard."""
    left = (masks > 0.5).cumprod(0).cpu().numpy()
    return np.add.reduceat(left, layout.starts, axis=1).T


class Ltp(TokenPruning):
    """The baseline, in which each layer drops the tokens below a learnt threshold of attention."""

    name = "ltp"
    title = "LTP"
    version = 1
    several_labels = True

    batch_size: PositiveInt = 64
    epochs: PositiveInt = 5
    soft_epochs: PositiveInt = 1
    penalty: PositiveFloat = 0.05
    temperature: PositiveFloat = 2e-3
    """The paper's T."""
    travel: PositiveFloat = 2.0
    """The thresholds' rate times the number of updates, in units of a token's mean score."""

    def search_space(self) -> SearchSpace:
        return super().search_space() | {"temperature": Span(1e-4, 2e-3, log=True)}

    def soft_pass(self, model: SievedClassifier, thresholds: Tensor, batch: Batch) -> tuple[Tensor, Tensor, Layout]:
        """The logits, and the masks [layers, tokens] by which each layer's output was multiplied."""
        (hidden, layout), masks = model.encoder.embed(batch), []
        for index, threshold in enumerate(thresholds):
            hidden, scores = model.scored_attention(index, hidden, layout)
            masks.append(soft_mask(scores, threshold, self.temperature, layout))
            hidden = model.encoder.feed_forward_block(index, hidden) * masks[-1][:, None]
        return model.read(hidden, layout), torch.stack(masks), layout

    def train(self, context: Context) -> Predictor:
        model = SievedClassifier.of(context.classifier("baseline"), own_query=True)
        yardstick, shape = Yardstick.of(context, self.length), context.setup.baseline.shape
        thresholds = nn.Parameter(first_thresholds(shape.depth))

        def soft_loss(batch: TrainingBatch) -> Tensor:
            logits, masks, layout = self.soft_pass(model, thresholds, batch)
            flops = model.flops_of(layout.lengths, kept_by(masks, layout)).sum()
            share = flops / shape.classifier_flops(layout.lengths, model.outputs).sum()
            regulariser = masks.mean(1).sum() * batch.token_weight(model.tokenizer)
            return task_loss(logits, batch.labels) + self.penalty_at(share, batch) * regulariser

        def meet_target() -> None:
            learnt = model.thresholds

            def share_at(scale: float) -> float:
                model.thresholds = learnt / scale
                return model.flops(yardstick.inputs).sum() / yardstick.baseline_flops

            model.thresholds = learnt / scale_for(share_at, self.share or 1)

        mean_score = 1 / model.tokenizer.encode(context.train.inputs).lengths.mean()
        rate = self.travel * mean_score / self.soft_recipe.updates_on(len(context.train))
        trained = nn.ModuleList([model, nn.ParameterList([thresholds])])
        context.fit(trained, self.soft_recipe, soft_loss, rates={thresholds: rate})

        model.thresholds = thresholds.detach().clamp(min=0)
        meet_target()
        context.fit(model, self, lambda batch: task_loss(model.logits(batch), batch.labels), predict=model.logits)
        meet_target()
        return Predictor([model])
