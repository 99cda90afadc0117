"""BERT-small (Turc et al. 2019): a complete model that was pre-trained at its own depth, then fine-tuned.

These are the 768-wide models. The checkpoint that Google calls "BERT-Small" is 4 x 512, a different one.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Self

from pydantic import Field, PositiveInt

from harness import Context, Declined, Formerly, InputError, Needs, Predictor, Setup, StaticMethod


class BertSmall(StaticMethod):
    """A complete model pre-trained at n layers, fine-tuned."""

    name = "bert-small"
    title = "BERT-small"
    version = 1
    starts_from = "baseline"  # only in that its depths are shares of the baseline's
    several_labels = True

    checkpoints: dict[PositiveInt, str] = Field(
        default={depth: f"google/bert_uncased_L-{depth}_H-768_A-12" for depth in (2, 4, 6, 8, 10)}
    )
    """The pre-trained model of each depth."""
    cuts: Annotated[bool, Formerly(False)] = True
    """Whether, for a depth that has none, the next deeper model loses its top layers. Otherwise it declines."""

    @property
    def note(self) -> str:
        deeper = min(self.checkpoints, default=0)  # the only one, once a target has settled it
        if not self.cuts or self.depth is None or deeper <= self.depth:
            return ""
        return f"No {self.depth}-layer model was set, so that one is the first layers of the {deeper}-layer model."

    def feasible_depths(self, setup: Setup) -> Sequence[int]:
        return self.depths(setup.baseline.shape.depth)  # of any baseline, as nothing is cut from it

    def for_target(self, setup: Setup, target: float) -> Self:
        if setup.baseline.opaque:
            setup = replace(setup, clock=None)  # it can't be timed at another depth
        depth = super().for_target(setup, target).layers
        usable = [listed for listed in self.checkpoints if listed == depth or (self.cuts and listed > depth)]
        if not usable:
            raise Declined(f"no complete {depth}-layer model is set in bert-small.checkpoints")
        listed = min(usable)
        name = self.checkpoints[listed]
        actual = setup.checkpoint(name).shape.depth
        if actual != listed:
            raise InputError(f"bert-small.checkpoints lists {name!r} under {listed} layers. List it under {actual}.")
        if listed > depth:
            setup.checkpoint(name).require_layers()
        # The other depths' checkpoints are dropped, as they have no part in this model's key.
        return self.model_copy(update={"depth": depth, "checkpoints": {listed: name}, "cuts": listed > depth})

    def needs(self, setup: Setup) -> Needs:
        [name] = self.checkpoints.values()
        return {"model": setup.checkpoint(name)}

    def train(self, context: Context) -> Predictor:
        model = context.pretrained("model", depth=self.depth if self.cuts else None)
        context.fit(model, self)
        return Predictor([model])
