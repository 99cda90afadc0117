"""What `bench recommend` chooses among: a run's models, at several knobs, and its baseline run in other ways."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from harness.clock.workload import Subject
from harness.device import Device, has_bf16
from harness.models.storage import load_predictor
from harness.runtime.choice import Runtime, has_onnx
from harness.runtime.runner import Runner
from harness.runtime.trace import Trace
from harness.sweep.config import Config
from harness.sweep.plan import Entry
from harness.tasks.task import Inputs
from reports import metrics
from reports.recommendation import Candidate

SLOWEST, KNOBS_TRIED, KNOBS_TIMED = 1.1, 24, 6
AROUND_SPEEDUP = (0.95, 1.05, 1.15, 1.3, 1.5, 2)
"""A dynamic method saves less on the clock than it counts, so its knobs are tried at these multiples of a request."""
AROUND_SPEEDUP_IN_INT8 = (0.3, 0.4, 0.5, 0.65, 0.85, 1.1)


@dataclass(frozen=True, eq=False)
class Option:
    """A candidate, with what it takes to time and export it."""

    entry: Entry
    subject: Subject
    exact: bool = False
    """Whether it computes what the baseline does, to within float32's rounding, and so needs no certificate."""

    @property
    def predictions(self) -> np.ndarray:
        return self.subject.predictions

    def record(self, baseline: "Option", config: Config) -> Candidate:
        subject, policy = self.subject, self.subject.policy
        return Candidate(
            method=subject.method,
            title=subject.title,
            target=subject.target,
            knob_name=policy.rule.knob.name if policy else None,
            knob=policy.knob if policy else None,
            runtime=subject.runtime or config.runtime,
            precision=subject.precision or config.precision,
            speedup_flops=metrics.speedup(baseline.subject.costs[1], subject.costs[1]),
        )


def unchanged(baseline: Option, inputs: Inputs, config: Config) -> Iterator[Option]:
    """The baseline on each other tuned runtime and precision that this machine has, but in no higher precision."""
    where = baseline.entry.experiment.device.where
    ways: dict[tuple[Runtime, str], bool] = {
        ("packed", "fp32"): config.precision == "fp32",
        ("onnx", "fp32"): config.precision == "fp32" and where.type == "cpu" and has_onnx(),
        ("packed", "bf16"): has_bf16(where),
        ("packed", "fp16"): where.type == "cuda",
    }
    for runtime, precision in (
        way for way, there in ways.items() if there and way != (config.runtime, config.precision)
    ):
        subject = replace(baseline.subject, runtime=runtime, precision=precision)
        if precision != "fp32":
            predictor, title = load_predictor(subject.folder), f"the baseline in {precision}"
            runner = Runner(predictor, Device(where, precision), runtime)
            try:
                trace = Trace.record(predictor, runner, inputs, config.eval_batch_size, title)
            except FloatingPointError:
                continue
            subject = replace(subject, trace=trace, traced_precision=precision)
        yield Option(baseline.entry, subject, exact=precision == "fp32")


def along_knob(
    option: Option, baseline: Option, rows: np.ndarray, min_speedup: float | None, hopeful: Callable[[Option], bool]
) -> list[Option]:
    """A dynamic method at the few knobs that are worth timing. They are set on `rows` alone."""
    policy, whole = option.subject.policy, option.subject.trace
    if policy is None:
        return [option]
    rule, trace, costs = policy.rule, whole.take(rows), baseline.subject.costs[1, rows]
    most = max(metrics.speedup(costs, trace.flops[0]), SLOWEST)
    targets = np.geomspace(SLOWEST, most, KNOBS_TRIED)
    if min_speedup:
        targets = np.append(min_speedup * np.array(AROUND_SPEEDUP_IN_INT8 if trace.int8 else AROUND_SPEEDUP), most)
    knobs = dict.fromkeys(trace.solve(rule, trace.flops, costs, target) for target in targets)
    found = [replace(option, subject=replace(option.subject, policy=whole.policy(rule, knob))) for knob in knobs]
    if min_speedup:
        return found
    last = max((index for index, member in enumerate(found) if hopeful(member)), default=0)
    return [found[index] for index in np.unique(np.linspace(0, last, KNOBS_TIMED).round().astype(int))]
