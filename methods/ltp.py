"""LTP (Kim et al. 2022): each layer drops the tokens that receive less attention than its learnt threshold.

Departures from the authors' code: scores are divided by a text's true length, so that no answer depends on its batch;
tokens really leave, and the first never does; the thresholds' rate follows from the length of the run and of the texts,
and long texts' small scores lower their start and T too; and the target is met as `token_pruning.py` says, once more
after the hard phase, as that moves the attention.
"""

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from harness import Batch, Context, Layout, Predictor, SearchSpace, SievedClassifier, Span, TrainingBatch, task_loss
from methods.token_pruning import TokenPruning, Yardstick, scale_for

TOP_THRESHOLD = 0.01
SHORT_TEXT = 50
"""In tokens. Up to that mean length, the thresholds' start and T are the authors'."""


def first_thresholds(depth: int) -> Tensor:
    return TOP_THRESHOLD * torch.arange(depth) / depth


def soft_mask(scores: Tensor, threshold: Tensor, temperature: float, layout: Layout) -> Tensor:
    """[tokens] m = sigmoid((s - threshold) / T), and 1 for a first token."""
    return ((scores - threshold) / temperature).sigmoid().index_fill(0, layout.first, 1)


def kept_by(masks: Tensor, lengths: np.ndarray) -> np.ndarray:
    """[examples, layers] how many tokens would be left, if the masks [layers, tokens] were hard."""
    left = (masks > 0.5).cumprod(0).cpu().numpy()
    return np.add.reduceat(left, lengths.cumsum() - lengths, axis=1).T


def soft_pass(model: SievedClassifier, thresholds: Tensor, temperature: float, batch: Batch) -> tuple[Tensor, Tensor]:
    """The logits, and the masks [layers, tokens] by which each layer's output was multiplied."""
    hidden, layout = model.encoder.embed(batch)
    masks = []
    for index, threshold in enumerate(thresholds):
        hidden, scores = model.scored_attention(index, hidden, layout)
        masks.append(soft_mask(scores, threshold, temperature, layout))
        hidden = model.encoder.feed_forward_block(index, hidden) * masks[-1][:, None]
    stacked = torch.stack(masks)
    return model.read(hidden, layout, presence=stacked.prod(0)), stacked


class Meter(nn.Module):
    """The last update's share of the baseline's FLOPs. Each part of an update has texts of other lengths."""

    sums: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("sums", torch.ones(2, dtype=torch.float64))
        self.share = 1.0

    def add(self, flops: float, baseline_flops: float, batch: TrainingBatch) -> None:
        if batch.part == 0:
            self.share = (self.sums[0] / self.sums[1]).item()
            self.sums.zero_()
        self.sums += self.sums.new_tensor([flops, baseline_flops])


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

    def train(self, context: Context) -> Predictor:
        model = SievedClassifier.of(context.classifier("baseline"), own_query=True)
        yardstick, shape = Yardstick.of(context, self.lengths), context.setup.baseline.shape
        mean_length = model.tokenizer.encode(context.train.inputs).lengths.mean()
        smaller = min(SHORT_TEXT / mean_length, 1)
        thresholds, meter = nn.Parameter(smaller * first_thresholds(shape.depth)), Meter()

        def soft_loss(batch: TrainingBatch) -> Tensor:
            logits, masks = soft_pass(model, thresholds, smaller * self.temperature, batch)
            lengths = batch.tokens(model.tokenizer).lengths
            flops = model.flops_of(lengths, kept_by(masks, lengths))
            meter.add(flops.sum(), shape.classifier_flops(lengths, model.outputs).sum(), batch)
            regulariser = masks.mean(1).sum() * batch.token_weight(model.tokenizer)
            return task_loss(logits, batch.labels) + self.penalty_at(meter.share, batch) * regulariser

        def meet_target() -> None:
            learnt = model.thresholds

            def share_at(scale: float) -> float:
                model.thresholds = learnt / scale
                return model.flops(yardstick.inputs).sum() / yardstick.baseline_flops

            model.thresholds = learnt / scale_for(share_at, self.share or 1)

        rate = self.rate_for(self.travel / mean_length, context)
        trained = nn.ModuleList([model, meter, nn.ParameterList([thresholds])])
        context.fit(trained, self.soft_recipe, soft_loss, rates={thresholds: rate})

        model.thresholds = thresholds.detach().clamp(min=0)
        meet_target()
        context.fit(model, self, lambda batch: task_loss(model.logits(batch), batch.labels), predict=model.logits)
        meet_target()
        return Predictor([model])
