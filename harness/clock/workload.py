"""What is timed: stored predictors at their operating points, the examples for them, and which run together."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from harness.runtime.choice import Peer, Runtime
from harness.runtime.exits import Policy
from harness.runtime.trace import Trace
from harness.tasks.task import Inputs
from reports.metrics import predictions

SAMPLES_TRIED, ROWS_TRIED = 5000, 2**23
"""Large samples are all near the mean, so fewer of them are tried."""
HEAT_BYTES = 4 * 2**30
"""The most weights held at once, the baseline's apart. Beyond it, models are timed in several heats."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Subject:
    """A stored predictor at one operating point, and the trace that its answers must match."""

    method: str
    title: str
    target: float
    folder: Path
    parameters: int
    policy: Policy | None
    trace: Trace
    traced_precision: str
    runtime: Runtime | Peer | None = None
    precision: str | None = None
    """Like `runtime`, where it is not that of the race."""

    @cached_property
    def exits(self) -> np.ndarray:
        return self.trace.exits(self.policy.rule, self.policy.knob) if self.policy else self.trace.exits(None, 0)

    @cached_property
    def predictions(self) -> np.ndarray:
        return predictions(self.trace.logits[self.exits, np.arange(len(self.exits))])

    @property
    def costs(self) -> np.ndarray:
        """[2, examples] layers and FLOPs."""
        return self.trace.costs(self.exits, np.arange(len(self.exits)))


@dataclass(frozen=True, kw_only=True)
class Workload:
    """The examples of one split, and the subjects of one seed. The baseline is the first."""

    task: str
    split: str
    seed: int
    inputs: Inputs
    ids: np.ndarray
    subjects: list[Subject]

    @property
    def title(self) -> str:
        return f"{self.task} {self.split}, seed {self.seed}"


def representative_rows(subjects: list[Subject], count: int) -> np.ndarray:
    """`count` examples that cost each subject about what all do, in layers and in FLOPs.

    In a plain sample of 128, the number that a 3x cascade passes on is often off by a tenth or more, and its
    clock with it. So this is the best of many seeded samples, judged by counted cost alone.
    """
    costs = np.concatenate([subject.costs for subject in subjects])
    if count >= costs.shape[1]:
        return np.arange(costs.shape[1])
    samples = _samples(costs.shape[1], count)
    errors = np.abs([cost[samples].mean(axis=1) / cost.mean() - 1 for cost in costs])
    return np.sort(samples[errors.max(axis=0).argmin()])


@lru_cache(maxsize=2)
def _samples(total: int, count: int) -> np.ndarray:
    """[samples, count]"""
    draw, tried = np.random.default_rng(0), min(SAMPLES_TRIED, ROWS_TRIED // count + 1)
    return np.array([draw.choice(total, count, replace=False) for _ in range(tried)])


def heats(subjects: list[Subject], bytes_per_weight: int) -> list[list[Subject]]:
    """Groups whose weights fit in memory together, each led by the baseline."""
    baseline, *others = subjects
    groups: list[list[Subject]] = [[]]
    for subject in others:
        sizes = {
            (member.folder, member.runtime, member.precision): member.parameters for member in (*groups[-1], subject)
        }
        if len(sizes) > 1 and sum(sizes.values()) * bytes_per_weight > HEAT_BYTES:
            groups.append([])
        groups[-1].append(subject)
    return [[baseline, *group] for group in groups]
