"""What `bench recommend` chooses among: a run's models, at several knobs, and its baseline run in other ways."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from harness.clock.workload import Subject
from harness.deploy.graph import file_tokenizers
from harness.deploy.graph_runner import GraphRunner, graph_pays
from harness.device import Device, has_bf16
from harness.errors import NoOnnxForm
from harness.models.storage import load_predictor
from harness.runtime.choice import Runtime
from harness.runtime.onnx_whole import check_form
from harness.runtime.runner import Runner
from harness.runtime.trace import Trace
from harness.sweep.config import Config
from harness.tasks.task import Inputs
from reports import metrics
from reports.bounds import Comparison
from reports.recommendation import Candidate
from reports.records import Row

SLOWEST, KNOBS_TRIED, KNOBS_SPREAD = 1.1, 24, 4
MARGINS = (1, 2, 3)
"""In standard deviations inside the limit. The fastest knob with each is timed: there the tests tend to end."""
AROUND_SPEEDUP = (0.95, 1.05, 1.15, 1.3, 1.5, 2)
"""A dynamic method saves less on the clock than it counts, so its knobs are tried at these multiples of a request."""
AROUND_SPEEDUP_IN_INT8 = (0.3, 0.4, 0.5, 0.65, 0.85, 1.1)


@dataclass(frozen=True, eq=False)
class Option:
    """A candidate, with what it takes to time and export it."""

    row: Row
    """The run's row that has the model."""
    subject: Subject
    exact: bool = False
    """Whether it computes what the baseline does, to within float32's rounding, and so needs no certificate."""

    @property
    def predictions(self) -> np.ndarray:
        return self.subject.predictions

    @property
    def flops(self) -> np.ndarray:
        """[examples]"""
        return self.subject.costs[1]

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
            speedup_flops=metrics.speedup(baseline.flops, self.flops),
        )


def trace_of(subject: Subject, inputs: Inputs, device: Device, runtime: Runtime, batch_size: int) -> Trace:
    """A subject's model on other rows, or in another precision, than its own trace's."""
    predictor = load_predictor(subject.folder)
    runner = Runner(predictor, device, runtime)
    title = f"{subject.title}, on {len(inputs):,} rows in {device.precision}"
    return Trace.record(predictor, runner, inputs, batch_size, title, several_labels=subject.trace.several_labels)


def unchanged(baseline: Option, inputs: Inputs, config: Config, device: Device) -> Iterator[Option]:
    """The baseline as one graph, and in each other precision that is no higher."""
    served = as_served(baseline, inputs, config, device)
    if served.subject.own_runner:
        yield replace(served, exact=config.precision == "fp32")
    for runtime, precision in _ways_to_run(config, device):
        if (runtime, precision) == (config.runtime, config.precision):
            continue
        subject = replace(baseline.subject, runtime=runtime, precision=precision)
        if precision != "fp32":
            try:
                trace = trace_of(subject, inputs, Device(device.where, precision), runtime, config.eval_batch_size)
            except FloatingPointError:
                continue
            subject = replace(subject, trace=trace, traced_precision=precision)
        yield Option(baseline.row, subject, exact=precision == "fp32")


def as_served(option: Option, inputs: Inputs, config: Config, device: Device, *, onnx: bool = False) -> Option:
    """As its export will run: as one graph where a CPU gains by that, and otherwise as in the run.

    With `onnx` the user wants the graph, so int8 gets no credit for a speed that it has only on `native`.
    """
    subject, as_run = option.subject, replace(option, subject=replace(option.subject, runtime=config.runtime))
    if device.where.type != "cpu" or not graph_pays(subject):
        return as_run
    predictor = load_predictor(subject.folder)
    # A graph beats `native` only by sparing custom stages their Python, and loses more than that in int8.
    wanted = onnx if predictor.int8 else bool(predictor.custom_stages)
    if config.runtime == "native" and not wanted:
        return as_run
    try:
        check_form(predictor, subject.policy)
        file_tokenizers(predictor)
    except NoOnnxForm:
        return as_run
    trace = subject.trace
    if subject.traced_precision != "fp32":
        trace = trace_of(subject, inputs, Device(device.where, "fp32"), any_precision(config), config.eval_batch_size)
    in_fp32 = replace(subject, trace=trace, traced_precision="fp32", precision="fp32")
    return replace(option, subject=replace(in_fp32, runtime="onnx", own_runner=GraphRunner))


def any_precision(config: Config) -> Runtime:
    """The runtime for a precision that is not the run's."""
    return "native" if config.runtime == "native" else "packed"


def _ways_to_run(config: Config, device: Device) -> Iterator[tuple[Runtime, str]]:
    if device.precision == "fp32":
        yield any_precision(config), "fp32"
    if has_bf16(device.where):
        yield any_precision(config), "bf16"
    if device.where.type == "cuda":
        yield "packed", "fp16"


def along_knob(
    option: Option,
    trace: Trace,
    baseline_flops: np.ndarray,
    seen: Callable[[Option], Comparison],
    *,
    max_drop: float | None,
    min_speedup: float | None,
) -> list[Option]:
    """A dynamic method at the few knobs that are worth timing.

    They are set on the choosing rows alone: `trace`, `baseline_flops` and what `seen` gives are of those.
    """
    if option.subject.policy is None:
        return [option]
    rule, whole = option.subject.policy.rule, option.subject.trace
    fastest = max(metrics.speedup(baseline_flops, trace.flops[0]), SLOWEST)
    if min_speedup:
        multiples = AROUND_SPEEDUP_IN_INT8 if trace.int8 else AROUND_SPEEDUP
        targets = np.append(min_speedup * np.array(multiples), fastest)
    else:
        targets = np.geomspace(SLOWEST, fastest, KNOBS_TRIED)
    knobs = dict.fromkeys(trace.solve(rule, trace.flops, baseline_flops, target) for target in targets)
    subjects = [replace(option.subject, policy=whole.policy(rule, knob)) for knob in knobs]
    found = [replace(option, subject=subject) for subject in subjects]
    if min_speedup or max_drop is None:
        return found
    compared = [seen(member) for member in found]
    hopeful = [index for index, one in enumerate(compared) if one.value <= max_drop]
    picked = set(np.linspace(0, max(hopeful, default=0), KNOBS_SPREAD).round().astype(int))
    for margin in MARGINS:
        picked.add(next((index for index in reversed(hopeful) if compared[index].cautious(margin) <= max_drop), 0))
    return [found[index] for index in sorted(picked)]
