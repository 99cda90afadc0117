"""What the methods that drop tokens share: a soft phase that learns how many to drop, and a hard one that drops them.

In the papers a weight lambda sets the speed-up only indirectly. To meet a target, lambda here rises while the model
costs more than a ramp allows, and falls while it costs less. What was learnt is then scaled to close the gap.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from harness import Context, Declined, Inputs, Method, Needs, Recipe, Setup, TrainingBatch
from methods.head_pruning import Share

RAMP = 0.6
"""The share of the soft phase over which the FLOPs are to fall to their target."""
GAIN = 25
"""Lambda grows by a factor of e for each 1 / GAIN of the baseline's FLOPs by which the model is above the ramp."""
MATCHED_ROWS, LONGEST = 384, 2048
WIDEST_SCALE, HALVINGS, NEAR = 64, 12, 0.003


class TokenPruning(Method):
    """A method that drops tokens from the baseline's layers. The recipe is that of both phases."""

    version = 1
    family = "pruning"
    starts_from = "baseline"
    shortfall = "it keeps every layer, and its first attention reads every token"

    share: Share | None = None
    """Of the baseline's FLOPs, to keep. By default, what the target allows."""
    lengths: tuple[PositiveInt, ...] = ()
    """In tokens, of typical texts, on which that share holds. By default, of the texts on which knobs are set."""
    soft_epochs: PositiveInt = 3
    """Of the phase that learns what to drop. `epochs` are those of the phase after it."""
    penalty: PositiveFloat
    """The paper's lambda, while the FLOPs are on their ramp."""

    def for_target(self, setup: Setup, target: float) -> Self:
        setup.baseline.require_layers()
        lengths = self.lengths or tuple(setup.target_lengths())
        return self.model_copy(update={"share": self.share or 1 / target, "lengths": lengths})

    def needs(self, setup: Setup) -> Needs:
        return {"baseline": setup.method("baseline")}

    def work(self, setup: Setup) -> float:
        return 3 * (self.soft_epochs + self.epochs * (self.share or 1)) * setup.baseline.shape.token_flops()

    @property
    def soft_recipe(self) -> Recipe:
        return self.model_copy(update={"epochs": self.soft_epochs}).to_its_end()

    def rate_for(self, travel: float, context: Context) -> float:
        """By which a parameter can move so far in the soft phase, but in no fewer than 16 updates."""
        return travel / max(self.soft_recipe.updates_on(len(context.train)), 16)

    def penalty_at(self, share: float, batch: TrainingBatch) -> float:
        """Lambda, for a model that now has that share of the baseline's FLOPs."""
        progress = min(batch.step / (RAMP * batch.steps), 1)
        allowed = 1 - progress * (1 - (self.share or 1))
        return self.penalty * math.exp(GAIN * (share - allowed))


@dataclass(frozen=True)
class Yardstick:
    """Training texts on which a model's share of the baseline's FLOPs is measured."""

    inputs: Inputs
    lengths: np.ndarray
    baseline_flops: float

    @classmethod
    def of(cls, context: Context, wanted_lengths: Sequence[int]) -> "Yardstick":
        """What dropping saves depends on the length, which may not be the same in training as in service."""
        baseline = context.setup.baseline
        lengths = baseline.tokenizer.encode(context.train.inputs).lengths
        if lengths.max() > LONGEST:
            raise Declined(f"the attention weights of over {LONGEST:,} tokens take too much memory: give --max-length")
        rows = rows_like(lengths, wanted_lengths, min(MATCHED_ROWS, len(lengths)))
        flops = baseline.shape.classifier_flops(lengths[rows], context.setup.task.outputs)
        return cls(context.train.take(rows).inputs, lengths[rows], float(flops.sum()))


def rows_like(lengths: np.ndarray, wanted: Sequence[int], count: int) -> np.ndarray:
    """About so many: for each length that is wanted, equally many of those that are nearest to it."""
    each = max(count // len(wanted), 1)
    return np.concatenate([np.abs(lengths - length).argsort(kind="stable")[:each] for length in wanted])


def scale_for(share_at: Callable[[float], float], share: float) -> float:
    """The scale at which a rising function is nearest to `share`."""
    low, high, gaps = 1 / WIDEST_SCALE, float(WIDEST_SCALE), {}
    for _ in range(HALVINGS):
        scale = math.sqrt(low * high)
        gaps[scale] = share_at(scale) / share - 1
        if abs(gaps[scale]) < NEAR:
            break
        low, high = (scale, high) if gaps[scale] < 0 else (low, scale)
    return min(gaps, key=lambda scale: abs(gaps[scale]))
