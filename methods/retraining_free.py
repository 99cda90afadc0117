"""Pruning without retraining (Kwon et al. 2022): search for a mask of heads and units, rearrange it, and tune it.

Departures from the authors' code: the matrices are really cut, costs are accelbench's count of FLOPs, each layer keeps
a head and a unit, units are kept in the kernels' multiples, and the least squares are solved exactly.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from harness import Batch, CompleteModel, Context, Encoder, Layout, Predictor, SearchSpace, Setup, task_loss
from methods.narrowing import Budget, Narrowing, best, block_of

BATCH_SIZE = 32
MOST_TOKENS = 2**17
"""In the sample, as two models' states of them all are held at once."""
DAMPING, LARGEST_SCALE = 1.0, 10.0
Kept = list[list[int]]
"""By layer."""


def mask_gradients(model: CompleteModel, context: Context, batches: list[np.ndarray]) -> tuple[Tensor, Tensor]:
    """Of each batch's loss, at a mask of ones: [layers, batches, heads] and [layers, batches, units]."""
    encoder, train, where = model.encoder, context.train, context.device.where
    heads = torch.ones(encoder.shape.depth, encoder.shape.heads, device=where, requires_grad=True)
    units = torch.ones(encoder.shape.depth, encoder.shape.feed_forward, device=where, requires_grad=True)

    def masked(mask: Tensor, index: int, reader: nn.Linear, given: tuple[Tensor]) -> Tensor:
        return given[0] * mask[index].repeat_interleave(reader.in_features // mask.shape[1])

    def gradients(rows: np.ndarray) -> tuple[Tensor, Tensor]:
        heads.grad, units.grad = torch.zeros_like(heads), torch.zeros_like(units)
        for part in context.passes(train.inputs, [rows], BATCH_SIZE):
            loss = task_loss(model(Batch(train.inputs, part)), torch.tensor(train.labels[part]).to(where))
            (loss * len(part) / BATCH_SIZE).backward()
        return heads.grad.cpu(), units.grad.cpu()

    with ExitStack() as hooks:
        for index, parts in enumerate(encoder.parts):
            hooks.enter_context(parts.attention_output.register_forward_pre_hook(partial(masked, heads, index)))
            hooks.enter_context(parts.contract.register_forward_pre_hook(partial(masked, units, index)))
        of_heads, of_units = zip(*map(gradients, batches), strict=True)
    return torch.stack(of_heads, dim=1), torch.stack(of_units, dim=1)


def search(of_heads: Tensor, of_units: Tensor, budget: Budget) -> tuple[Kept, Kept]:
    """The heads and units with the most importance in all that the budget allows, from [layers, members]."""
    depth = len(of_heads)
    head_totals, unit_totals = (one.flatten().sort(descending=True).values.cumsum(0) for one in (of_heads, of_units))

    def importance(heads: int) -> float:
        units = min(budget.units_beside(heads), len(unit_totals))
        return float(head_totals[heads - 1] + unit_totals[units - 1]) if units >= depth else -math.inf

    heads = max(range(depth, len(head_totals) + 1), key=importance)
    units = max(budget.units_beside(heads), depth)
    return _with_each_layers_best(of_heads, heads, 1), _with_each_layers_best(
        of_units, units, block_of(of_units.shape[1])
    )


def _with_each_layers_best(scores: Tensor, count: int, block: int) -> Kept:
    block = min(block, count // len(scores))
    leading = scores.scatter(1, scores.argmax(1, keepdim=True), math.inf)
    return best(list(leading), count, block)


def rearranged(gradients: Tensor, kept: list[int]) -> list[int]:
    """As many of a layer's members, such that the others' gradients [batches, members] cancel as far as they can."""
    importance = gradients.square().sum(0)
    pruned = torch.ones(len(importance), dtype=torch.bool)
    pruned[kept] = False
    total = gradients[:, pruned].sum(1)
    for member in sorted(kept, key=importance.tolist().__getitem__):
        pruned[member] = True
        total += gradients[:, member]
        left_without = importance - 2 * total @ gradients  # the squared norm of total - g, less that of total
        released = int(left_without.masked_fill(~pruned, math.inf).argmin())
        pruned[released] = False
        total -= gradients[:, released]
    return (~pruned).nonzero()[:, 0].tolist()


class LeastSquares:
    """For one scale on each group of `size` inputs of a linear layer, so that its outputs gain what is missing."""

    def __init__(self, weight: Tensor, size: int) -> None:
        self.weight, self.size = weight, size
        self.moments = weight.new_zeros(weight.shape[1], weight.shape[1])
        self.gains = weight.new_zeros(weight.shape[1])

    def add(self, inputs: Tensor, missing: Tensor) -> None:
        """[tokens, inputs] and [tokens, outputs]"""
        self.moments += inputs.T @ inputs
        self.gains += (inputs * (missing @ self.weight)).sum(0)

    def scales(self) -> Tensor:
        """[inputs] 1 + r, where (A'A + damping) r = A'b and A has a column for each group's part of the outputs."""
        groups = len(self.gains) // self.size
        by_input = (self.moments * (self.weight.T @ self.weight)).cpu().double()
        normal = by_input.view(groups, self.size, groups, self.size).sum((1, 3)) + DAMPING * torch.eye(groups)
        offsets = torch.linalg.solve(normal, self.gains.cpu().double().view(groups, self.size).sum(1))
        return (1 + offsets).repeat_interleave(self.size).to(self.weight)


@dataclass(frozen=True)
class Block:
    """Half of a layer."""

    run: Callable[[Tensor, Layout], Tensor]
    reader: nn.Linear
    """Its last linear layer, whose inputs are the heads' or the units' outputs."""
    size: int
    """Of those inputs, for each head or unit."""

    def seen(self, hidden: Tensor, layout: Layout) -> tuple[Tensor, Tensor, Tensor]:
        """The block's output; its reader's inputs; and the residual plus the reader's outputs."""
        with _recorded(self.reader) as calls:
            output = self.run(hidden, layout)
        [(inputs, added)] = calls
        return output, inputs, hidden + added


@contextmanager
def _recorded(linear: nn.Linear) -> Iterator[list[tuple[Tensor, Tensor]]]:
    calls: list[tuple[Tensor, Tensor]] = []
    with linear.register_forward_hook(lambda _, given, output: calls.append((given[0], output))):
        yield calls


def blocks_of(encoder: Encoder) -> Iterator[Block]:
    def feed_forward(index: int, hidden: Tensor, layout: Layout) -> Tensor:
        return encoder.feed_forward_block(index, hidden)

    for index, parts in enumerate(encoder.parts):
        yield Block(partial(encoder.attention_block, index), parts.attention_output, encoder.head_size)
        yield Block(partial(feed_forward, index), parts.contract, 1)


@torch.no_grad()
def tune(student: Encoder, teacher: Encoder, batches: list[Batch]) -> None:
    """From the bottom up, scale each block's survivors so that it gives what the teacher's does."""
    embedded = [student.embed(batch) for batch in batches]
    layouts = [layout for _, layout in embedded]
    ours = [hidden for hidden, _ in embedded]
    theirs = list(ours)
    del embedded
    pairs = list(zip(blocks_of(student), blocks_of(teacher), strict=True))
    for number, (block, model) in enumerate(pairs):
        first_tokens_alone = number == len(pairs) - 1 and student.pooling == "first"
        problem = LeastSquares(block.reader.weight, block.size)
        for index, layout in enumerate(layouts):
            theirs[index], _, wanted = model.seen(theirs[index], layout)
            _, inputs, reached = block.seen(ours[index], layout)
            tokens = layout.first if first_tokens_alone else slice(None)
            problem.add(inputs[tokens], (wanted - reached)[tokens])
        if number > 0:
            scales = problem.scales()
            if scales.abs().max() > LARGEST_SCALE:
                return
            block.reader.weight *= scales
        for index, layout in enumerate(layouts):
            ours[index] = block.run(ours[index], layout)


class RetrainingFree(Narrowing):
    """The baseline with fewer heads and feed-forward units, in minutes and with no training."""

    name = "retraining-free"
    title = "Pruning without retraining"
    version = 1
    several_labels = True
    own_recipe = True
    shortfall = "it keeps every layer, and a head in each"

    sample_rows: PositiveInt = 2048
    """The training rows that it looks at, or as many as have 131,072 tokens."""

    def search_space(self) -> SearchSpace:
        return {}

    def work(self, setup: Setup) -> float:
        return 5 * min(self.sample_rows / setup.train_rows, 1) * setup.baseline.shape.token_flops()

    def sample(self, context: Context) -> list[np.ndarray]:
        """In batches."""
        rows = np.random.RandomState(context.seed).permutation(len(context.train))[: self.sample_rows]
        lengths = context.setup.baseline.tokenizer.encode(context.train.inputs).lengths
        rows = rows[lengths[rows].cumsum() <= MOST_TOKENS]
        return np.split(rows, range(BATCH_SIZE, len(rows), BATCH_SIZE))

    def train(self, context: Context) -> Predictor:
        model = context.classifier("baseline").requires_grad_(False).to(context.device.where)
        batches, share = self.sample(context), self.share or 1
        of_heads, of_units = mask_gradients(model, context, batches)

        def prune(encoder: Encoder, share: float) -> None:
            heads, units = search(of_heads.square().sum(1), of_units.square().sum(1), Budget.of(context, share))
            for index in range(len(heads)):
                encoder.narrow(
                    index, rearranged(of_heads[index], heads[index]), rearranged(of_units[index], units[index])
                )

        teacher = deepcopy(model.encoder)
        prune(teacher, math.sqrt(share))
        prune(model.encoder, share)
        parts = context.passes(context.train.inputs, batches, BATCH_SIZE)
        tune(model.encoder, teacher, [Batch(context.train.inputs, rows) for rows in parts])
        return Predictor([model])
