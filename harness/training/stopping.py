"""When a training ends: after its last epoch, or a short fall of the rate after the holdout stops improving."""

import math
from dataclasses import dataclass

from harness.options import Recipe

MOST_UPDATES_UNCHECKED = 500
"""A longer epoch is checked in equal parts."""
COOLDOWN_SHARE = 0.25
"""Of the updates before the holdout stalled."""
NOISE_POINTS = 0.5
"""About the standard error of the gap between two checks on 1,000 rows. Within it, the annealed end is the safer."""


@dataclass
class Stopping:
    """A training's course. Without a patience it is that of the recipe's epochs."""

    recipe: Recipe
    per_epoch: int
    best_score: float = -math.inf
    misses: int = 0
    """The checks since the score last rose."""
    stalled_at: int | None = None

    @property
    def limit(self) -> int:
        return self.per_epoch * self.recipe.epochs

    @property
    def steps(self) -> int:
        """The number of updates, as far as it is known."""
        if self.stalled_at is None:
            return self.limit
        return min(self.stalled_at + math.ceil(COOLDOWN_SHARE * self.stalled_at), self.limit)

    def check_is_due(self, done: int) -> bool:
        """Whether the holdout is to be scored after so many updates."""
        if not self.recipe.patience:
            return self.recipe.keep == "best" and self.recipe.epochs > 1 and done % self.per_epoch == 0
        if done == self.steps:
            return True
        # On a small holdout, a model that has hardly begun can come first by luck.
        if done < max(self.recipe.min_updates, self.recipe.warmup * self.limit):
            return False
        parts = math.ceil(self.per_epoch / MOST_UPDATES_UNCHECKED)
        return done * parts % self.per_epoch < parts

    def note(self, score: float, done: int) -> bool:
        """Take a check's score, and say whether it is the best. Of equals, that is the later one.

        With a patience, the last check counts as the best unless an earlier one beats it by more than noise.
        """
        self.misses = 0 if score > self.best_score else self.misses + 1
        if self.misses == self.recipe.patience and self.stalled_at is None:
            self.stalled_at = done
        self.best_score = max(self.best_score, score)
        if self.recipe.patience and done == self.steps:
            return score > self.best_score - NOISE_POINTS
        return score == self.best_score

    def rate_factor(self, step: int) -> float:
        """The share of the peak rate at an update. From a stall it falls in a line to 0, so every end is annealed."""
        if self.stalled_at is None:
            return self._planned_factor(step)
        return self._planned_factor(self.stalled_at) * (self.steps - step) / (self.steps - self.stalled_at)

    def _planned_factor(self, step: int) -> float:
        if self.recipe.rate_falls or step < self.recipe.warmup * self.limit:
            return rate_factor(step, self.limit, self.recipe.warmup)
        return 1


def rate_factor(step: int, steps: int, warmup: float) -> float:
    """The share of the peak rate at an update: up in a line over the warm-up, then down in a line to 0."""
    rising = math.ceil(warmup * steps)
    if step < rising:
        return (step + 1) / (rising + 1)
    return (steps - step) / (steps - rising)
