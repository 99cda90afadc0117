"""Methods that meet a target by their depth, and the choice of a setting for a target."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self, TypeVar

from pydantic import PositiveInt

from harness.errors import Declined
from harness.training.method import USUAL_LENGTH, Method, Setup

T = TypeVar("T")


def nearest(settings: Sequence[T], speedup: Callable[[T], float], target: float) -> T:
    """Of settings that get ever faster, the one nearest the target. Few are asked for their speed-up."""
    above = bisect_left(settings, target, key=speedup)
    neighbours = settings[max(above - 1, 0) : above + 1]
    return min(reversed(neighbours), key=lambda setting: abs(speedup(setting) - target))  # a tie goes to the faster


class StaticMethod(Method):
    """A method that trains one shallower model per target."""

    depth: PositiveInt | None = None
    """The number of layers. By default, the feasible one whose speed-up is nearest the target."""

    @property
    def label(self) -> str:
        return f"{self.name} ({self.depth} layers)"

    @property
    def layers(self) -> int:
        """The depth, once `for_target` has settled it."""
        if self.depth is None:
            raise ValueError(f"{self.name} has no depth yet: call for_target first.")
        return self.depth

    def depths(self, backbone_depth: int) -> Sequence[int]:
        """The depths that it can cut a model of so many layers to."""
        return range(1, backbone_depth)

    def feasible_depths(self, setup: Setup) -> Sequence[int]:
        """In rising order. A backbone that is not the baseline may be fast enough as a whole."""
        start = self.start_model(setup)
        if start == setup.baseline:
            start.require_layers()
        depths = [] if start.opaque else list(self.depths(start.shape.depth))
        if start != setup.baseline:
            depths.append(start.shape.depth)
        return depths

    def for_target(self, setup: Setup, target: float) -> Self:
        shape, baseline = self.start_model(setup).shape, setup.baseline.shape
        feasible = [depth for depth in self.feasible_depths(setup) if self.depth in (None, depth)]
        if not feasible:
            raise Declined(f"can't make {self.depth or 'fewer'} layers from a {self.starts_from} of {shape.depth}")

        def speedup(depth: int) -> float:
            if setup.clock:
                return setup.clock(replace(shape, depth=depth))
            if setup.match == "layers":
                return baseline.depth / depth
            for_each_layer = float(baseline.layer_flops(USUAL_LENGTH) / shape.layer_flops(USUAL_LENGTH))
            return baseline.depth / depth * for_each_layer

        return self.model_copy(update={"depth": self.depth or nearest(feasible[::-1], speedup, target)})

    def work(self, setup: Setup) -> float:
        return 3 * self.epochs * self.start_model(setup).shape.token_flops(self.depth)

    def disk_bytes(self, setup: Setup) -> int:
        return self.start_model(setup).weight_bytes(self.depth)
