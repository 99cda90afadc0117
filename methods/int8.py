"""Dynamic int8: any method's trained model with 8-bit weights, and inputs scaled to 8 bits at each call. No training.

Departures from PyTorch's dynamic quantisation: weights have a scale for each row, not for each matrix, and inputs one
for each token, so that an example's answer doesn't depend on its batch. The word embeddings are stored in 8 bits too.
Attention, norms and heads stay in floating point.
"""

from dataclasses import replace
from typing import Self

from pydantic import PositiveFloat
from torch import nn

from harness import Context, Declined, Encoder, ExitRule, Method, Needs, Predictor, SearchSpace, Setup, quantise

SHORTFALL = "int8 saves bytes, and what time the processor allows, but no layers or FLOPs"


def require_cpu(setup: Setup) -> None:
    if setup.device != "cpu":
        raise Declined("the int8 kernels run on a CPU")


def to_int8(module: nn.Linear | nn.Embedding) -> None:
    quantise(module, module.weight.abs().amax(1, keepdim=True))


class Int8(Method):
    """Another method's model, by default the baseline, in int8."""

    name = "int8"
    title = "Dynamic int8"
    version = 1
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

    def quantise(self, encoder: Encoder) -> None:
        for linear in encoder.linears:
            to_int8(linear)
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
        if not predictor.encoders or any(stage.layer_count for stage in predictor.custom_stages):
            raise Declined(f"{self.of} is run whole, or has layers that are, where the int8 kernels can't reach")
        for encoder in predictor.encoders:
            self.quantise(encoder)
        return predictor

    def dynamic(self, setup: Setup) -> bool:
        return setup.method(self.of).dynamic(setup)

    def exit_rule(self, setup: Setup) -> ExitRule | None:
        return self.inner(setup).exit_rule(setup)
