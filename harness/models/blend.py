"""A later stage's use of the earlier ones' logits, which are paid for already."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Blend:
    """Stage k says `offsets[k]` + the sum over j <= k of `weights[k, j]` times stage j's own logits."""

    weights: np.ndarray
    """[stages, stages], lower triangular."""
    offsets: np.ndarray
    """[stages, outputs]"""
    prices: np.ndarray
    """[stages] what it costs to go on from each. The exit rule is handed it as the stage's last signal."""

    def logits(self, own: np.ndarray) -> np.ndarray:
        """[examples, outputs] at the last of the stages so far, from their own [stages so far, examples, outputs]."""
        stage = len(own) - 1
        return np.einsum("s,seo->eo", self.weights[stage, : stage + 1], own) + self.offsets[stage]

    def check(self, stages: int, outputs: int) -> None:
        shapes = self.weights.shape, self.offsets.shape, self.prices.shape
        if shapes != ((stages, stages), (stages, outputs), (stages,)):
            raise ValueError(f"A blend of the shapes {shapes} doesn't fit {stages} stages of {outputs} outputs.")

    def stored(self) -> dict[str, Any]:
        return {name: array.tolist() for name, array in vars(self).items()}

    @classmethod
    def restored(cls, fields: dict[str, Any]) -> Self:
        return cls(**{name: np.array(values, float) for name, values in fields.items()})
