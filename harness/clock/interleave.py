"""Interleaved timing: short turns in random order, round after round, until the ratios are sure or time is up."""

import logging
import math
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import torch

from harness.device import Device, undisturbed
from harness.progress import track
from harness.runtime.capture import Recorder
from harness.runtime.runner import BatchRunner, level
from reports.records import Ratio
from reports.samples import speedup_interval
from reports.timings import TOLERANCE

log = logging.getLogger(__name__)
MIN_ROUNDS = 2
SHORTEST_TURN, LONGEST_TURN, FEWEST_TURNS = 4, 64, 8
TURN_SECONDS = 0.04
"""A turn's first examples find the model's weights evicted from the caches by the last, as they would not in service.

So it has as many examples as the fastest model answers in this time, within the limits above.
"""
MATMUL_SHAPES = (256, 768), (768, 768)
"""Stored runs are compared through this product, so it must never change."""
T = TypeVar("T")


@dataclass(eq=False)
class Arm:
    """One side of a comparison: a way to answer batches, the batches, and the times that they took."""

    run: Callable[[np.ndarray], Any]
    batches: list[np.ndarray]
    seconds: list[list[float]] = field(default_factory=list)
    """[rounds][batches]"""
    answers: list[Any] = field(default_factory=list)
    """What `run` gave for each batch in the latest round."""
    error: Exception | None = None
    """What it raised. It then takes no more turns."""
    must_be_sure: bool = True
    """Whether rounds go on until its ratio is sure."""

    @property
    def examples(self) -> int:
        return sum(len(batch) for batch in self.batches)

    @property
    def rounds(self) -> int:
        return len(self.seconds)

    @property
    def seconds_per_example(self) -> float:
        """From the totals. A median would hide the examples that a cascade passes on."""
        return float(np.sum(self.seconds) / (self.rounds * self.examples))


def timed(device: Device, run: Callable[[np.ndarray], Any], batch: np.ndarray) -> tuple[Any, float]:
    """A batch's answers and seconds. If a CUDA graph was captured for it, they are those of running it again."""
    captures = Recorder.captures
    answers, seconds = device.timed(run, batch)
    if Recorder.captures == captures:
        return answers, seconds
    run(batch)  # a graph's first launch also sends it to the card
    return timed(device, run, batch)


def on_steady_paths(measure: Callable[[], T], baselines: Sequence[BatchRunner], runners: Sequence[BatchRunner]) -> T:
    """What `measure` gives once no runner loses its CUDA graphs while it runs: no figure may mix two paths.

    `runners` are all that it times, the `baselines` among them. Where a baseline has no graphs, none may have.
    """
    while True:
        for baseline in baselines:
            level(baseline, runners)
        paths = [runner.gpu_path for runner in runners]
        result = measure()
        if paths == [runner.gpu_path for runner in runners]:
            return result


def matmul_arm(device: Device, batches: list[np.ndarray]) -> Arm:
    """A yardstick that no change to a model or runtime moves: one plain product of a fixed size for each example."""
    left, right = (torch.ones(size, device=device.where, dtype=device.dtype) for size in MATMUL_SHAPES)
    out = left @ right

    def run(rows: np.ndarray) -> None:
        for _ in rows:
            torch.mm(left, right, out=out)

    return Arm(run, batches, must_be_sure=False)


class Interleaving:
    """Arms that take turns over the same examples. The first is the baseline."""

    def __init__(self, arms: Sequence[Arm], device: Device, title: str) -> None:
        self.arms, self.device, self.title = arms, device, title
        self.baseline = arms[0]
        self.turns = self._turns_of(SHORTEST_TURN)
        self.shuffler = random.Random(0)
        self.round_seconds = 0.0

    @property
    def running(self) -> list[Arm]:
        """Without the baseline there is no ratio, so none runs."""
        if self.baseline.error:
            return []
        return [arm for arm in self.arms if not arm.error]

    def _turns_of(self, examples: float) -> int:
        """How many a round has, with about that many examples in each."""
        return min(math.ceil(self.baseline.examples / examples), *(len(arm.batches) for arm in self.arms))

    def _lengthen_turns(self, seconds: dict[Arm, list[float]]) -> None:
        times = [sum(seconds[arm]) / arm.examples for arm in self.running if arm.must_be_sure]
        wanted = TURN_SECONDS / max(min(times, default=0), TURN_SECONDS / LONGEST_TURN)
        self.turns = self._turns_of(max(min(wanted, self.baseline.examples / FEWEST_TURNS), SHORTEST_TURN))

    def _turns(self, arm: Arm) -> list[np.ndarray]:
        """The indices of the arm's batches in each turn."""
        return np.array_split(np.arange(len(arm.batches)), self.turns)

    def turn_seconds(self, arm: Arm) -> np.ndarray:
        """[rounds, turns]"""
        first_batches = [turn[0] for turn in self._turns(arm)]
        return np.add.reduceat(arm.seconds, first_batches, axis=1)

    def speedup(self, arm: Arm, over: Arm | None = None) -> Ratio:
        """Over the baseline, or over another arm."""
        return speedup_interval(self.turn_seconds(over or self.baseline), self.turn_seconds(arm))

    @property
    def margin(self) -> float:
        """The widest interval, as a share of its ratio."""
        return max((self.speedup(arm).margin for arm in self.running if arm.must_be_sure), default=0)

    def take_turn(self, arm: Arm, indices: np.ndarray) -> list[float]:
        """The seconds of those batches."""
        seconds = []
        for index in indices:
            answers, taken = timed(self.device, arm.run, arm.batches[index])
            arm.answers.append(answers)
            seconds.append(taken)
        return seconds

    def run_round(self, *, warm_up: bool = False) -> None:
        """A random order spreads over all arms both the machine's slow spells and the effect of following another."""
        started = time.monotonic()
        turns = {arm: self._turns(arm) for arm in self.running}
        seconds: dict[Arm, list[float]] = {arm: [] for arm in turns}
        for arm in turns:
            arm.answers.clear()
        with undisturbed():
            for number in track(range(self.turns), f"{self.title}, warm-up" if warm_up else self.title):
                for arm in self.shuffler.sample(self.running, len(self.running)):
                    try:
                        seconds[arm] += self.take_turn(arm, turns[arm][number])
                    except Exception as error:  # one method's fault must not cost the others' results
                        arm.error = error.with_traceback(None)
        if warm_up:
            self._lengthen_turns(seconds)
        else:
            for arm in self.running:
                arm.seconds.append(seconds[arm])
        self.round_seconds = time.monotonic() - started


def run_rounds(interleavings: Sequence[Interleaving], budget_seconds: float, *, whole_budget: bool = False) -> None:
    """A round untimed, as kernels are built for each shape on first use; two timed; then more while they are needed.

    An interleaving ends when all its intervals are within the tolerance, or its next round would not fit in the budget.
    With `whole_budget` only the latter ends it, and all take equal numbers of rounds.
    """
    deadline = time.monotonic() + budget_seconds
    for interleaving in interleavings:
        interleaving.run_round(warm_up=True)
        for _ in range(MIN_ROUNDS):
            interleaving.run_round()
    while neediest := _neediest(interleavings, deadline, whole_budget):
        neediest.run_round()
    for interleaving in interleavings:
        within = f", ratios within {interleaving.margin:.1%}" if interleaving.margin > 0 else ""
        log.info("  %s: %d rounds%s", interleaving.title, interleaving.baseline.rounds, within)


def _neediest(interleavings: Sequence[Interleaving], deadline: float, whole_budget: bool) -> Interleaving | None:
    """The one that gets the next round, if any does."""
    fitting = [one for one in interleavings if time.monotonic() + one.round_seconds < deadline and one.running]
    if not fitting:
        return None
    if whole_budget:
        return min(fitting, key=lambda one: one.baseline.rounds)
    widest = max(fitting, key=lambda one: one.margin)
    return widest if widest.margin > TOLERANCE else None
