"""Ladder, accelbench's own method: ever dearer models in a row, chosen and priced by what they cost on this machine.

Each rung answers with a weighted sum of its logits and all earlier ones', which are paid for and whose mistakes differ.
A text climbs on while its doubt is worth the price of the next rung: that rung's cost, over how much doubt it settles.
Weights, prices and the choice of rungs all come from the holdout. A small one can't tell the better of two models, so
it has to overcome two beliefs: that a dearer rung deserves more weight, and that the sum of all rungs is right.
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
from methods.answers import answers_of, answers_of_labels
from methods.cascade import static_method

SHARE_ROWS, SCALE_ROWS = 10, 1
"""How many rows' worth of loss it takes to move by 1: a rung's share from its prior, and the weights' sum from 1."""
CONSENSUS_ROWS = 100
"""On a holdout of so many rows, its labels count as much as the answers of all rungs together."""
TELLING_HOLDOUT = 300
"""On fewer rows, cheap rungs can match the dearest by luck. It then stays, which costs nothing but its size."""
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
    """[rungs] those with the least loss, from logits [rungs, rows, outputs]. They calibrate the sum too.

    By the prior, each rung has twice the share of the one before it.
    """
    from scipy.optimize import minimize  # every command loads every method

    shares = 2 ** torch.arange(len(logits)).double()
    shares /= shares.sum()

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights = torch.tensor(values, requires_grad=True)
        scale = weights.sum()
        prior = SHARE_ROWS * (weights / scale - shares).square().sum() + SCALE_ROWS * (scale - 1).square()
        loss = len(labels) * task_loss(torch.tensordot(weights, logits, 1), labels) + prior
        return loss.item(), torch.autograd.grad(loss, weights)[0].numpy()

    return minimize(loss_and_gradient, shares.numpy(), jac=True, bounds=[(0.01, None)] * len(logits)).x


def likely_answers(labels: Tensor, consensus: Tensor, kind: TaskKind) -> Tensor:
    """[rows, outputs] the labels as probabilities, drawn toward those of the consensus's logits if they are few."""
    known = answers_of_labels(labels, consensus.shape[-1], kind).double()
    return known.lerp(answers_of(consensus, kind), CONSENSUS_ROWS / (CONSENSUS_ROWS + len(labels)))


def brier_errors(logits: Tensor, truth: Tensor, kind: TaskKind) -> np.ndarray:
    """[rows] the squared error of the probabilities, as expected where labels are drawn from `truth`.

    It follows the mistakes, with less noise than their count.
    """
    chance = truth * (1 - truth)
    return ((answers_of(logits, kind) - truth).square() + chance).sum(-1).numpy()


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


def trials(logits: Tensor, labels: Tensor, kind: TaskKind, costs: np.ndarray, trusted: list[bool]) -> Iterator[Trial]:
    """Every choice of two rungs or more, which are in the order of their cost. A trusted one answers alone."""
    choices = [rungs for size in range(1, len(logits) + 1) for rungs in combinations(range(len(logits)), size)]
    fitted = {
        rungs: np.eye(len(rungs))[-1] if trusted[rungs[-1]] else blend_weights(logits[list(rungs)], labels)
        for rungs in choices
    }

    def blended(rungs: tuple[int, ...]) -> Tensor:
        return torch.tensordot(torch.tensor(fitted[rungs]), logits[list(rungs)], 1)

    truth = likely_answers(labels, blended(choices[-1]), kind)
    doubts = {rungs: 1 - kind.confidence(blended(rungs).numpy()) for rungs in choices}
    errors = {rungs: brier_errors(blended(rungs), truth, kind) for rungs in choices}
    for rungs in choices[len(logits) :]:
        if len(labels) < TELLING_HOLDOUT and rungs[-1] != len(logits) - 1:
            continue
        steps = [rungs[:count] for count in range(1, len(rungs) + 1)]
        yield Trial(
            rungs=rungs,
            weights=np.array([np.pad(fitted[step], (0, len(rungs) - len(step))) for step in steps]),
            costs=costs[list(rungs)],
            doubts=np.array([doubts[step] for step in steps]),
            errors=np.array([errors[step] for step in steps]),
        )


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
    version = 2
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

    def disk_bytes(self, setup: Setup) -> int:
        return sum(rung.disk_bytes(setup) for rung in self.needs(setup).values() if isinstance(rung, Method))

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
        tried = list(trials(logits, torch.tensor(context.holdout.labels), context.setup.task.kind, own_costs, trusted))
        best = best_trial(tried, np.geomspace(own_costs[0], own_costs.sum(), BUDGETS + 1)[1:])
        blend = Blend(best.weights, np.zeros((len(best.rungs), context.setup.task.outputs)), best.prices)
        return Predictor((models[names[rung]].stages[-1] for rung in best.rungs), blend)

    def cost_of(self, model: Predictor, context: Context) -> float:
        if self.cost == "clock":
            return context.seconds_per_text(model)
        return float(model.stages[-1].flops(context.holdout.inputs).mean())

    def exit_rule(self, setup: Setup) -> ExitRule:
        return NotWorthThePrice()
