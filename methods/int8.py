"""Dynamic int8: any method's trained model with 8-bit weights, and inputs scaled to 8 bits at each call. No training.

Departures from PyTorch's dynamic quantisation: weights have a scale for each row, not for each matrix, and inputs one
for each token, so that an example's answer doesn't depend on its batch. The word embeddings are stored in 8 bits too.
Attention, norms and heads stay in floating point.

A few of a layer's inputs are far larger than the rest, and would leave those few steps. As in SmoothQuant (Xiao et al.
2023), half of each input's size is moved into the weights; here it is the root mean square on some training texts.
"""

import math
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from harness import Batch, Context, Declined, Encoder, ExitRule, Method, Needs, Predictor, SearchSpace, Setup, quantise

SAMPLE_TOKENS, BATCH_SIZE = 4096, 32
SMALLEST_SIZE = 0.25
SHORTFALL = "int8 saves bytes, and what time the processor allows, but no layers or FLOPs"


def require_cpu(setup: Setup) -> None:
    if setup.device != "cpu":
        raise Declined("the int8 kernels run on a CPU")


@torch.no_grad()
def input_sizes(encoder: Encoder, context: Context) -> dict[nn.Linear, Tensor]:
    """For each linear layer, [inputs] the root of their sums of squares."""
    squares = {linear: torch.zeros(linear.in_features) for linear in encoder.linears}

    def add(linear: nn.Linear, given: tuple[Tensor]) -> None:
        squares[linear] += given[0].square().sum(0)

    inputs = context.train.inputs
    rows = np.random.RandomState(context.seed).permutation(len(inputs))
    lengths = encoder.tokenizer.encode(inputs).lengths[rows]
    sample = rows[lengths.cumsum() - lengths < SAMPLE_TOKENS]
    hooks = [linear.register_forward_pre_hook(add) for linear in squares]
    for part in context.passes(inputs, np.array_split(sample, math.ceil(len(sample) / BATCH_SIZE)), BATCH_SIZE):
        encoder.walk(Batch(inputs, part))  # in which all that read one input read the same tokens
    for hook in hooks:
        hook.remove()
    return {linear: total.sqrt() for linear, total in squares.items()}


def balancing_factors(sizes: Tensor) -> Tensor:
    """For inputs of those sizes. One that the sample seldom used may be large in other texts, so it grows little."""
    relative = sizes / sizes.mean().clamp(min=1e-12)
    return relative.clamp(min=SMALLEST_SIZE).rsqrt().half()  # which is all the precision that they need


def to_int8(module: nn.Linear | nn.Embedding, input_factors: Tensor | None = None) -> None:
    if input_factors is not None:
        module.weight.data = module.weight.data / input_factors.float()
    quantise(module, module.weight.abs().amax(1, keepdim=True), input_factors=input_factors)


class Int8(Method):
    """Another method's model, by default the baseline, in int8."""

    name = "int8"
    title = "Dynamic int8"
    version = 2
    family = "quantisation"
    several_labels = True
    shortfall = SHORTFALL
    rule_options = frozenset({"at"})

    of: str = "baseline"
    """The method to quantise."""
    at: PositiveFloat | None = None
    """The target that a static one is made for. By default the row's, with int8's gain counted in on the clock."""

    @property
    def runs_in_int8(self) -> bool:
        return True

    def quantise(self, encoder: Encoder, context: Context) -> None:
        for linear, sizes in input_sizes(encoder, context).items():
            to_int8(linear, balancing_factors(sizes))
        to_int8(encoder.word_table)

    def inner(self, setup: Setup, target: float | None = None) -> Method:
        """The method to quantise, as it is trained for the target."""
        method, clock = setup.method(self.of), setup.clock
        if setup.task.regression and not method.regression:
            raise Declined(f"{self.of} has no form for regression")
        if method.evaluates_itself:
            raise Declined(f"{self.of} evaluates itself, so its stages alone don't give its answers")
        if clock:
            setup = replace(setup, clock=lambda shape: clock(replace(shape, int8=self.runs_in_int8)))
        return method.for_target(setup, self.at or target or 2)

    def for_target(self, setup: Setup, target: float) -> Self:
        if self.runs_in_int8:
            require_cpu(setup)
        if self.of == "baseline":
            setup.baseline.require_layers()
        if self.at or self.inner(setup, target).dynamic(setup):
            return self  # one model serves every target
        return self.model_copy(update={"at": target})

    def search_space(self) -> SearchSpace:
        return {}

    def needs(self, setup: Setup) -> Needs:
        return {"model": self.inner(setup)}

    def work(self, setup: Setup) -> float:
        return 0

    def train(self, context: Context) -> Predictor:
        predictor = context.predictor("model")
        if predictor.int8:
            raise Declined(f"{self.of} is in int8 already")
        if any(stage.layer_count for stage in predictor.custom_stages):
            raise Declined(f"{self.of} is run whole, or has layers that are, where the int8 kernels can't reach")
        if not predictor.encoders:
            raise Declined(f"{self.of} has no encoder to quantise")
        for encoder in predictor.encoders:
            self.quantise(encoder, context)
        return predictor

    def dynamic(self, setup: Setup) -> bool:
        return setup.method(self.of).dynamic(setup)

    def exit_rule(self, setup: Setup) -> ExitRule | None:
        return self.inner(setup).exit_rule(setup)
