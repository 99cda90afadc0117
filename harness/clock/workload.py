"""What is timed: stored predictors at their operating points, the examples for them, and which run together."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from harness.runtime.choice import Peer, Runtime
from harness.runtime.exits import Policy
from harness.runtime.runner import BatchRunner
from harness.runtime.trace import Trace
from harness.tasks.task import Inputs

SAMPLES_TRIED, ROWS_TRIED = 5000, 2**23
"""Large samples are all near the mean, so fewer of them are tried."""
GROUP_BYTES = 4 * 2**30
"""The most weights held at once, the baseline's apart. Beyond it, models are timed in several groups."""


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
    """Like `runtime`, where it is not the one in the clock's settings."""
    own_runner: Callable[["Subject"], BatchRunner] | None = None
    """Makes what runs it, where that holds the operating point too, and so serves no other subject."""

    @property
    def loaded_as(self) -> object:
        """Subjects that differ only in their operating point share one loaded model."""
        return self if self.own_runner else (self.folder, self.runtime, self.precision)

    @cached_property
    def exits(self) -> np.ndarray:
        if self.policy is None:
            return self.trace.exits(None, 0)
        return self.trace.exits(self.policy.rule, self.policy.knob)

    @cached_property
    def predictions(self) -> np.ndarray:
        return self.trace.kind.predictions(self.trace.logits[self.exits, np.arange(len(self.exits))])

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
    from_text: bool = False
    """Whether each batch is tokenised on the clock."""

    @property
    def title(self) -> str:
        return f"{self.task} {self.split}, seed {self.seed}"


def representative_rows(subjects: list[Subject], count: int) -> np.ndarray:
    """`count` examples that cost each subject about what all do, in layers and in FLOPs.

    In a plain sample of 128, the number that a 3x cascade passes on is often off by a tenth or more, and its
    clock with it. So this is the best of many seeded samples, judged by counted cost alone.
    """
    costs = np.concatenate([subject.costs for subject in subjects])
    total = costs.shape[1]
    if count >= total:
        return np.arange(total)
    samples = _samples(total, count)
    errors = np.abs([cost[samples].mean(axis=1) / cost.mean() - 1 for cost in costs if cost.any()])
    worst_errors = errors.max(axis=0)
    return np.sort(samples[worst_errors.argmin()])


@lru_cache(maxsize=2)
def _samples(total: int, count: int) -> np.ndarray:
    """[samples, count]"""
    draw = np.random.default_rng(0)
    tried = min(SAMPLES_TRIED, ROWS_TRIED // count + 1)
    return np.array([draw.choice(total, count, replace=False) for _ in range(tried)])


def memory_groups(subjects: list[Subject], bytes_per_weight: int) -> list[list[Subject]]:
    """Groups whose weights fit in memory together, each led by the baseline."""
    baseline, *others = subjects
    groups: list[list[Subject]] = [[]]
    for subject in others:
        together = [*groups[-1], subject]
        sizes = {member.loaded_as: member.parameters for member in together}
        if len(sizes) > 1 and sum(sizes.values()) * bytes_per_weight > GROUP_BYTES:
            groups.append([])
        groups[-1].append(subject)
    return [[baseline, *group] for group in groups]
