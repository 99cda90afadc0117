"""Ladder, accelbench's own method: ever dearer models in a row, chosen and priced by what they cost on this machine.

Each rung answers with a weighted sum of its logits and all earlier ones', which are paid for and whose mistakes differ.
A text climbs on while its doubt is worth the price of the next rung: that rung's cost, over how much doubt it settles.
Weights, prices and the choice of rungs all come from the holdout.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from harness import (
    Blend,
    Context,
    Declined,
    Evidence,
    ExitRule,
    Knob,
    Method,
    Needs,
    Predictor,
    SearchSpace,
    Setup,
    TaskKind,
    task_loss,
)
from methods.cascade import static_method

PRIOR_ROWS = 4
"""How many rows' worth of loss it takes to move a weight by 1 from a plain mean. It rules on a tiny holdout."""
LEAST_SETTLED = 0.02
BUDGETS, KNOBS = 16, np.geomspace(1e-7, 1, 100)
RUNG_MARGIN = 0.005
"""The share of the error that each further rung must save, to be worth its size."""


class NotWorthThePrice(ExitRule):
    """Exit when (1 - top probability) / the price of going on is below the knob."""

    knob = Knob(name="doubt per price", exit_when="<", low=0, high=1)

    def measure(self, seen: Evidence) -> np.ndarray:
        doubt = 1 - np.exp(seen.log_probabilities.max(-1))
        return doubt / seen.signals[-1, :, -1]  # type: ignore[index]


def blend_weights(logits: Tensor, labels: Tensor) -> np.ndarray:
    """[rungs] those with the least loss, from logits [rungs, rows, outputs]. They calibrate the sum too."""
    from scipy.optimize import minimize  # every command loads every method

    plain_mean = np.full(len(logits), 1 / len(logits))

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights = torch.tensor(values, requires_grad=True)
        prior = PRIOR_ROWS * (weights - torch.tensor(plain_mean)).square().sum()
        loss = len(labels) * task_loss(torch.tensordot(weights, logits, 1), labels) + prior
        return loss.item(), torch.autograd.grad(loss, weights)[0].numpy()

    return minimize(loss_and_gradient, plain_mean, jac=True, bounds=[(0.01, None)] * len(logits)).x


def brier_errors(logits: Tensor, labels: Tensor, kind: TaskKind) -> np.ndarray:
    """[..., rows] the squared error of the probabilities. It follows the mistakes, with less noise than their count."""
    if kind is TaskKind.SEVERAL_LABELS:
        return (logits.sigmoid() - labels.double()).square().sum(-1).numpy()
    return (logits.softmax(-1) - torch.eye(logits.shape[-1])[labels]).square().sum(-1).numpy()


@dataclass(frozen=True)
class Trial:
    """Some of the rungs as a ladder, on the holdout."""

    rungs: tuple[int, ...]
    weights: np.ndarray
    costs: np.ndarray
    """[rungs] each one's own."""
    doubts: np.ndarray
    errors: np.ndarray
    """Both [rungs, rows], of the blended logits."""

    @property
    def prices(self) -> np.ndarray:
        """[rungs] the least is 1. The last rung's is never read."""
        settled = -np.diff(self.errors.sum(1)) / (self.doubts[:-1].sum(1) + 1e-9)
        prices = self.costs[1:] / settled.clip(min=LEAST_SETTLED)
        return np.append(prices / prices.min(), 1)

    def least_errors(self, budgets: np.ndarray) -> np.ndarray:
        """For each mean cost, the least mean error of a knob that stays within it. Infinite where none does."""
        leaves = self.doubts / self.prices[:, None] < KNOBS[:, None, None]  # [knobs, rungs, rows]
        leaves[:, -1] = True
        exits = leaves.argmax(1)
        costs = self.costs.cumsum()[exits].mean(1)
        errors = np.take_along_axis(self.errors, exits, 0).mean(1)
        return np.where(costs <= budgets[:, None], errors, np.inf).min(1)


def best_trial(trials: list[Trial], budgets: np.ndarray) -> Trial:
    """That with the least error over all budgets, which are evenly spaced in their logarithm."""
    errors = np.array([trial.least_errors(budgets) for trial in trials])
    # A ladder that can't be as cheap as a budget is charged twice the worst error there is.
    errors = np.where(np.isinf(errors), 2 * errors[np.isfinite(errors)].max(), errors)
    sizes = np.array([len(trial.rungs) for trial in trials])
    return trials[int((errors.mean(1) * (1 + RUNG_MARGIN * sizes)).argmin())]


class Ladder(Method):
    """A cascade that picks its rungs and their thresholds by measured cost, and adds up their logits."""

    name = "ladder"
    title = "Ladder"
    version = 1
    family = "cascades"
    regression = False
    several_labels = True
    shortfall = "no knob makes it cheaper than its first rung"

    rungs: tuple[str | dict[str, Any], ...] = Field(
        default=("ngram", {"method": "student", "at": 6}, "baseline"), min_length=2, max_length=6
    )
    """The models to choose among, each as a stage of `cascade` is given. One that declines the task is left out."""
    cost: Literal["clock", "flops"] = "clock"
    """What a rung costs: its time at batch 1 where it is trained, or its FLOPs, which are the same everywhere."""

    def search_space(self) -> SearchSpace:
        return {}

    def needs(self, setup: Setup) -> Needs:
        found = {}
        for number, rung in enumerate(self.rungs, 1):
            try:
                found[f"rung {number}"] = static_method(setup, rung, f"Rung {number} of {self.name}")
            except Declined:
                continue
        if len(found) < 2:
            raise Declined("fewer than two of its rungs take this task")
        return found

    def work(self, setup: Setup) -> float:
        return 0

    def train(self, context: Context) -> Predictor:
        needs = self.needs(context.setup)
        models = {name: context.predictor(name) for name in needs}
        costs = {name: self.cost_of(model, context) for name, model in models.items()}
        names = sorted(models, key=costs.__getitem__)
        logits = torch.stack([context.logits(models[name], context.holdout.inputs).double() for name in names])
        # A given baseline may have seen the holdout, so no weight that is fitted there would hold for it.
        given = context.setup.method("baseline") if context.setup.given_outputs else None
        trusted = [needs[name] == given for name in names]
        own_costs = np.array([costs[name] for name in names])
        trials = list(self.trials(logits, own_costs, trusted, context))
        best = best_trial(trials, np.geomspace(own_costs[0], own_costs.sum(), BUDGETS + 1)[1:])
        blend = Blend(best.weights, np.zeros((len(best.rungs), context.setup.task.outputs)), best.prices)
        return Predictor((models[names[rung]].stages[-1] for rung in best.rungs), blend)

    def cost_of(self, model: Predictor, context: Context) -> float:
        if self.cost == "clock":
            return context.seconds_per_text(model)
        return float(model.stages[-1].flops(context.holdout.inputs).mean())

    def trials(self, logits: Tensor, costs: np.ndarray, trusted: list[bool], context: Context) -> Iterator[Trial]:
        """Every choice of two rungs or more, in the order of their cost."""
        labels, kind = torch.tensor(context.holdout.labels), context.setup.task.kind
        choices = [rungs for size in range(1, len(logits) + 1) for rungs in combinations(range(len(logits)), size)]
        fitted = {
            rungs: np.eye(len(rungs))[-1] if trusted[rungs[-1]] else blend_weights(logits[list(rungs)], labels)
            for rungs in choices
        }
        for rungs in choices[len(logits) :]:
            weights = np.zeros((len(rungs), len(rungs)))
            for count in range(1, len(rungs) + 1):
                weights[count - 1, :count] = fitted[rungs[:count]]
            blended = torch.tensordot(torch.tensor(weights), logits[list(rungs)], 1)
            doubts = 1 - kind.confidence(blended.numpy())
            yield Trial(rungs, weights, costs[list(rungs)], doubts, brier_errors(blended, labels, kind))

    def exit_rule(self, setup: Setup) -> ExitRule:
        return NotWorthThePrice()
