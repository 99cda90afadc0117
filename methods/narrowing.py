"""What the methods that cut heads and feed-forward units out of the baseline share."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from harness import Context, Declined, Method, Needs, Setup, Shape, nearest
from methods.head_pruning import Share

SHARES = [count / 128 for count in range(128, 0, -1)]
"""Those among which a target on the clock is sought."""
KERNEL_COLUMNS = 64
"""Kernels take as long over fewer of a matrix's columns as over the next multiple of this."""


class Narrowing(Method):
    """A method that leaves a share of the baseline's FLOPs."""

    version = 1
    family = "pruning"
    starts_from = "baseline"

    share: Share | None = None
    """Of the baseline's FLOPs, to keep. By default, what the target allows."""

    def for_target(self, setup: Setup, target: float) -> Self:
        setup.baseline.require_layers()
        shape = setup.baseline.shape
        if shape.shared:
            raise Declined("the baseline's layers share their weights")
        share = self.share or 1 / target
        if setup.clock and not self.share:
            share = nearest(SHARES, lambda kept: setup.speedup(shape.narrowed(kept)), target)
        return self.model_copy(update={"share": share})

    def needs(self, setup: Setup) -> Needs:
        return {"baseline": setup.method("baseline")}


@dataclass(frozen=True)
class Budget:
    """In FLOPs on the training rows: what may be spent on heads and units, and what one of each costs."""

    total: float
    head: float
    unit: float

    @classmethod
    def of(cls, context: Context, share: float, width: int | None = None) -> "Budget":
        """For that share of the baseline's FLOPs, in a model of its depth and, by default, its width."""
        baseline, outputs = context.setup.baseline, context.setup.task.outputs
        shape, lengths = baseline.shape, baseline.tokenizer.encode(context.train.inputs).lengths
        bare = replace(shape, width=width or shape.width, head_size=shape.width // shape.heads, heads=0, feed_forward=0)

        def flops(sizes: Shape) -> float:
            return float(sizes.classifier_flops(lengths, outputs).sum(dtype=np.float64))

        head = (flops(replace(bare, heads=1)) - flops(bare)) / shape.depth
        unit = (flops(replace(bare, feed_forward=1)) - flops(bare)) / shape.depth
        return cls(share * flops(shape) - flops(bare), head, unit)

    def units_beside(self, heads: int) -> int:
        """How many fill it. The number is negative where those heads alone cost too much."""
        return round((self.total - heads * self.head) / self.unit)


def best(scores: list[Tensor], count: int, block: int = 1) -> list[list[int]]:
    """By layer, the `count` best of all layers. They are taken in blocks, so all layers but one keep whole blocks."""
    blocks = [
        (layer, members)
        for layer, of_layer in enumerate(scores)
        for members in of_layer.argsort(descending=True, stable=True).split(block)
        if len(members)
    ]
    means = torch.tensor([scores[layer][members].mean() for layer, members in blocks])
    kept: list[list[int]] = [[] for _ in scores]
    left = max(count, 0)
    for index in means.argsort(descending=True, stable=True).tolist():
        layer, members = blocks[index]
        kept[layer] += members[:left].tolist()
        left = max(left - len(members), 0)
    return [sorted(members) for members in kept]


def block_of(size: int) -> int:
    """In which to keep some of that many columns: what suits the kernels, unless that leaves too few choices."""
    return min(KERNEL_COLUMNS, max(size // 8, 1))
