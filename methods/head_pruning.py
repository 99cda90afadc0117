"""Head pruning (Michel et al. 2019): the baseline loses its least important attention heads, with no retraining.

Departures from the authors' code: the matrices are really cut, each layer keeps a head, and importance is measured on
the holdout.
"""

import math
from dataclasses import replace
from typing import Annotated, Self

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import normalize

from harness import (
    Batch,
    CompleteModel,
    Context,
    Declined,
    Method,
    Needs,
    Predictor,
    SearchSpace,
    Setup,
    nearest,
    task_loss,
)

Share = Annotated[float, Field(gt=0, le=1)]
BATCH_SIZE = 16


def importance(model: CompleteModel, context: Context, rows: int) -> tuple[list[Tensor], list[Tensor]]:
    """By layer, each head's and each feed-forward unit's sum over tokens of |o . dLoss/do|, o being its output."""
    # The linear layers whose inputs are the heads' outputs and the units', in turn.
    readers = [reader for parts in model.encoder.parts for reader in (parts.attention_output, parts.contract)]
    sizes = [model.encoder.head_size, 1] * len(model.encoder.layers)
    totals = [torch.zeros(reader.in_features // size) for reader, size in zip(readers, sizes, strict=True)]
    outputs: dict[nn.Module, Tensor] = {}  # an emptied block has none
    hooks = [one.register_forward_pre_hook(lambda reader, given: outputs.update({reader: given[0]})) for one in readers]
    # Without training's loss scale, a confident model's gradients would round to 0 in fp16.
    device = replace(context.device, precision="fp32") if context.device.precision == "fp16" else context.device
    sample = np.random.RandomState(context.seed).permutation(len(context.holdout))[:rows]
    batches = np.array_split(sample, math.ceil(len(sample) / BATCH_SIZE))
    for chosen in context.passes(context.holdout.inputs, batches, BATCH_SIZE):
        outputs.clear()
        with device.autocast():
            logits = model(Batch(context.holdout.inputs, chosen))
        labels = torch.tensor(context.holdout.labels[chosen]).to(logits.device)
        gradients = torch.autograd.grad(len(chosen) * task_loss(logits, labels), list(outputs.values()))
        for (reader, output), gradient in zip(outputs.items(), gradients, strict=True):
            total = totals[readers.index(reader)]
            products = (output.detach() * gradient).float().unflatten(1, (len(total), -1))  # [tokens, members, size]
            total += products.sum(2).abs().sum(0).cpu()
    for hook in hooks:
        hook.remove()
    return totals[::2], totals[1::2]


def survivors(scores: list[Tensor], count: int) -> list[list[int]]:
    """By layer, the `count` best of all layers, once each layer's scores are at unit length. Each keeps its best."""
    scaled = torch.cat([normalize(layer, dim=0).index_fill(0, layer.argmax(), math.inf) for layer in scores])
    kept = torch.zeros(len(scaled), dtype=torch.bool)
    kept[scaled.topk(max(count, len(scores))).indices] = True
    by_layer = kept.split([len(layer) for layer in scores])
    return [layer.nonzero()[:, 0].tolist() for layer in by_layer]


def counts_by_round(start: int, end: int, step: float) -> list[int]:
    """What is left after each round, which removes that share of the first number."""
    removed = max(round(step * start), 1)
    return [*range(start - removed, end, -removed), end]


class HeadPruning(Method):
    """The baseline without its least important heads."""

    name = "head-pruning"
    title = "Head pruning"
    version = 1
    family = "pruning"
    starts_from = "baseline"
    several_labels = True
    shortfall = "attention is only about a third of a layer's cost, and without retraining it can't lose all its heads"

    heads: PositiveInt | None = None
    """How many to keep, as a mean over the layers. By default, the number nearest the target."""
    least_share: Share = 0.5
    """The default keeps at least this share of the heads."""
    step: Share = 0.1
    """The share that a round removes, before importance is measured again."""
    importance_rows: PositiveInt = 2000
    """Of the holdout."""

    def for_target(self, setup: Setup, target: float) -> Self:
        setup.baseline.require_layers()
        shape = setup.baseline.shape
        if shape.shared:
            raise Declined("the baseline's layers share their heads")

        def speedup(heads: int) -> float:
            return setup.speedup(replace(shape, heads=heads, head_size=shape.width // shape.heads))

        fewest = math.ceil(self.least_share * shape.heads)
        heads = self.heads or nearest(range(shape.heads, fewest - 1, -1), speedup, target)
        return self.model_copy(update={"heads": min(heads, shape.heads)})

    def search_space(self) -> SearchSpace:
        return {}

    def needs(self, setup: Setup) -> Needs:
        return {"baseline": setup.method("baseline")}

    def work(self, setup: Setup) -> float:
        return min(self.importance_rows / setup.train_rows, 0.25) / self.step * setup.baseline.shape.token_flops()

    def train(self, context: Context) -> Predictor:
        model, shape = context.classifier("baseline").to(context.device.where), context.setup.baseline.shape
        for count in counts_by_round(shape.depth * shape.heads, shape.depth * (self.heads or 0), self.step):
            of_heads, _ = importance(model, context, self.importance_rows)
            for index, heads in enumerate(survivors(of_heads, count)):
                model.encoder.narrow(index, heads, range(shape.feed_forward))
        return Predictor([model])
