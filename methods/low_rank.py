"""Low-rank factorisation: each of the baseline's matrices becomes two thin ones, which then learn from the baseline.

The factors come from an SVD that is weighted by the matrix's inputs, so they give the least error in its outputs, as in
DRONE (Chen et al. 2021). The rest is accelbench's: every matrix keeps about the same share of its weights, and those
that read one input, such as the queries', keys' and values', share their first factor.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from harness import BaselineOutputs, CompleteModel, Context, Fraction, Needs, Predictor, Setup, factorise
from methods.kd import Kd
from methods.narrowing import Narrowing, block_of

RIDGE = 1e-4
"""As a share of the inputs' mean square. It keeps the directions that the sample lacks from counting for nothing."""


def factors(weight: Tensor, moments: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """A [rank, inputs] and B [outputs, rank] with the least |X (W - B A)'|, where X'X is `moments`."""
    ridge = RIDGE * moments.diagonal().mean().clamp(min=1e-12) * torch.eye(len(moments))
    root = torch.linalg.cholesky(moments.double() + ridge).float()
    directions = torch.linalg.svd(weight @ root, full_matrices=False).U[:, :rank]
    return directions.T @ weight, directions


def ranks_for(sizes: Sequence[tuple[int, int]], share: float, block: int) -> list[int]:
    """For matrices of those sizes to keep that share of their weights, or 0 for one that is cheaper whole.

    All but the last and the very thin are whole blocks, and each makes up for the rounding of those before it.
    """
    ranks, owed = [], 0.0
    for number, (inputs, outputs) in enumerate(sizes, 1):
        owed += share * inputs * outputs
        too_thin = share * inputs * outputs < block * (inputs + outputs)
        step = 1 if too_thin or number == len(sizes) else block
        rank = max(round(owed / (inputs + outputs) / step), 1) * step
        ranks.append(rank if rank * (inputs + outputs) < inputs * outputs else 0)
        owed -= ranks[-1] * (inputs + outputs) or inputs * outputs
    return ranks


def input_moments(model: CompleteModel, linears: list[nn.Linear], context: Context, rows: int) -> list[Tensor]:
    """Each one's X'X, over the tokens of some training rows."""
    moments = {linear: linear.weight.new_zeros(linear.in_features, linear.in_features) for linear in linears}

    def add(linear: nn.Linear, given: tuple[Tensor]) -> None:
        moments[linear].addmm_(given[0].float().T, given[0].float())

    hooks = [linear.register_forward_pre_hook(add) for linear in linears]
    sample = np.random.RandomState(context.seed).permutation(len(context.train))[:rows]
    context.predict(model, context.train.inputs, sample)
    for hook in hooks:
        hook.remove()
    return [one.cpu() for one in moments.values()]


class LowRank(Narrowing):
    """The baseline with each matrix as the product of two thin ones, trained again."""

    name = "low-rank"
    title = "Low-rank factorisation"
    version = 1
    family = "factorisation"
    several_labels = True
    shortfall = "it keeps every layer, and all of attention's own products"

    sample_rows: PositiveInt = 1024
    """The training rows whose inputs weigh the SVD."""
    temperature: PositiveFloat = 5.0
    """Softens both sets of logits."""
    alpha: Fraction = 0.7
    """The weight of the teacher against the labels."""

    def for_target(self, setup: Setup, target: float) -> Self:
        return super().for_target(replace(setup, clock=None), target)  # which times narrowed layers, not these

    def needs(self, setup: Setup) -> Needs:
        return {"baseline": setup.method("baseline"), "teacher": BaselineOutputs()}

    def work(self, setup: Setup) -> float:
        sampling = 2 * min(self.sample_rows / setup.train_rows, 1)
        return (sampling + 3 * self.epochs * (self.share or 1)) * setup.baseline.shape.token_flops()

    def ranks(self, model: CompleteModel, context: Context) -> list[int]:
        """Of each layer's matrices in turn."""
        shape, lengths = model.encoder.shape, model.tokenizer.encode(context.train.inputs).lengths
        sizes = shape.matrices * shape.depth
        in_matrices = 2 * lengths.mean() * sum(inputs * outputs for inputs, outputs in sizes)
        to_save = (1 - (self.share or 1)) * model.flops(context.train.inputs).mean()
        return ranks_for(sizes, 1 - to_save / in_matrices, block_of(shape.width))

    def train(self, context: Context) -> Predictor:
        model = context.classifier("baseline").to(context.device.where)
        matrices = [linears for parts in model.encoder.parts for linears in parts.matrices]
        # Of the top layer's queries there may be only the first tokens'. The last of a group reads every token.
        moments = input_moments(model, [linears[-1] for linears in matrices], context, self.sample_rows)
        model.cpu()
        for linears, of_inputs, rank in zip(matrices, moments, self.ranks(model, context), strict=True):
            if rank:
                factorise(linears, *factors(torch.cat([linear.weight.data for linear in linears]), of_inputs, rank))
        Kd(temperature=self.temperature, alpha=self.alpha).teach(model, context, self)
        return Predictor([model])
