"""Interleaved timing: short turns in random order, round after round, until the ratios are sure or time is up."""

import logging
import math
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from harness.device import Device, undisturbed
from harness.progress import track
from harness.runtime.capture import Recorder
from reports.records import Ratio
from reports.samples import speedup_interval
from reports.timings import TOLERANCE

log = logging.getLogger(__name__)
MIN_ROUNDS = 2
EXAMPLES_PER_TURN = 4
"""At least. A turn of one example would find each model's weights evicted from the caches by the last."""
MATMUL_SHAPES = (256, 768), (768, 768)
"""Stored runs are compared through this product, so it must never change."""


@dataclass(eq=False)
class Lane:
    """One contender's batches, and its times."""

    run: Callable[[np.ndarray], Any]
    batches: list[np.ndarray]
    seconds: list[list[float]] = field(default_factory=list)
    """[rounds][batches]"""
    answers: list[Any] = field(default_factory=list)
    """What `run` gave for each batch in the latest round."""
    error: Exception | None = None
    """What put it out of the race."""
    contends: bool = True
    """Whether rounds go on until its ratio is sure."""

    @property
    def seconds_per_example(self) -> float:
        """From the totals. A median would hide the examples that a cascade passes on."""
        return float(np.sum(self.seconds) / (len(self.seconds) * sum(map(len, self.batches))))


def timed(device: Device, run: Callable[[np.ndarray], Any], batch: np.ndarray) -> tuple[Any, float]:
    """A batch's answers and seconds. If a CUDA graph was captured for it, they are those of running it again."""
    captures = Recorder.captures
    answers, seconds = device.timed(run, batch)
    if Recorder.captures == captures:
        return answers, seconds
    run(batch)  # a graph's first launch also sends it to the card
    return timed(device, run, batch)


def matmul_lane(device: Device, batches: list[np.ndarray]) -> Lane:
    """A yardstick that no change to a model or runtime moves: one plain product of a fixed size for each example."""
    left, right = (torch.ones(size, device=device.where, dtype=device.dtype) for size in MATMUL_SHAPES)
    out = left @ right

    def run(rows: np.ndarray) -> None:
        for _ in rows:
            torch.mm(left, right, out=out)

    return Lane(run, batches, contends=False)


class Race:
    """Lanes over the same examples. The first is the baseline."""

    def __init__(self, lanes: Sequence[Lane], device: Device, title: str) -> None:
        self.lanes, self.device, self.title = lanes, device, title
        examples = sum(map(len, lanes[0].batches))
        self.turns = min(math.ceil(examples / EXAMPLES_PER_TURN), *(len(lane.batches) for lane in lanes))
        self.shuffler = random.Random(0)
        self.round_seconds = 0.0

    @property
    def running(self) -> list[Lane]:
        """Without the baseline there is no race."""
        return [] if self.lanes[0].error else [lane for lane in self.lanes if not lane.error]

    def _turns(self, lane: Lane) -> list[np.ndarray]:
        return np.array_split(np.arange(len(lane.batches)), self.turns)

    def turn_seconds(self, lane: Lane) -> np.ndarray:
        """[rounds, turns]"""
        return np.add.reduceat(lane.seconds, [turn[0] for turn in self._turns(lane)], axis=1)

    def speedup(self, lane: Lane, over: Lane | None = None) -> Ratio:
        """Over the baseline, or over another lane."""
        return speedup_interval(self.turn_seconds(over or self.lanes[0]), self.turn_seconds(lane))

    @property
    def margin(self) -> float:
        """The widest interval, as a share of its ratio."""
        return max((self.speedup(lane).margin for lane in self.running if lane.contends), default=0)

    def run_round(self, *, warm_up: bool = False) -> None:
        """A random order spreads over all lanes both the machine's slow spells and the effect of following another."""
        started, turns = time.monotonic(), {lane: self._turns(lane) for lane in self.running}
        seconds: dict[Lane, list[float]] = {lane: [] for lane in turns}
        for lane in turns:
            lane.answers.clear()
        with undisturbed():
            for number in track(range(self.turns), f"{self.title}, warm-up" if warm_up else self.title):
                for lane in self.shuffler.sample(self.running, len(self.running)):
                    try:
                        for index in turns[lane][number]:
                            answers, taken = timed(self.device, lane.run, lane.batches[index])
                            lane.answers.append(answers)
                            seconds[lane].append(taken)
                    except Exception as error:  # one method's fault must not cost the others' results
                        lane.error = error.with_traceback(None)
        for lane in () if warm_up else self.running:
            lane.seconds.append(seconds[lane])
        self.round_seconds = time.monotonic() - started


def settle(races: Sequence[Race], budget_seconds: float, *, whole_budget: bool = False) -> None:
    """A round untimed, as kernels are built for each shape on first use; two timed; then more while they are needed.

    A race is over when all its intervals are within the tolerance, or its next round would not fit in the budget.
    With `whole_budget` only the latter ends it, and the races take equal numbers of rounds.
    """
    deadline = time.monotonic() + budget_seconds
    for race in races:
        race.run_round(warm_up=True)
        for _ in range(MIN_ROUNDS):
            race.run_round()
    while fitting := [race for race in races if time.monotonic() + race.round_seconds < deadline and race.running]:
        if whole_budget:
            min(fitting, key=lambda race: len(race.lanes[0].seconds)).run_round()
        elif (widest := max(fitting, key=lambda race: race.margin)).margin > TOLERANCE:
            widest.run_round()
        else:
            break
    for race in races:
        within = f", ratios within {race.margin:.1%}" * (race.margin > 0)
        log.info("  %s: %d rounds%s", race.title, len(race.lanes[0].seconds), within)
