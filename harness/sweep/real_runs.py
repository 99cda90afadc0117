"""The last job of a task and seed: score its methods, and run them for real, timed or only to confirm."""

import logging
from pathlib import Path
from typing import Any

from harness.clock.measure import NO_BASELINE, time_workload
from harness.clock.output import timings_of
from harness.clock.settings import ClockSettings
from harness.clock.workload import Subject, Workload, representative_rows
from harness.errors import describe
from harness.runtime.choice import level_runtime
from harness.sweep.config import Config
from harness.sweep.graph import Experiment
from harness.sweep.plan import Plan
from harness.sweep.scores import Point, curves_of, score_entry
from harness.sweep.setups import save_setup, setup_record
from reports.errors import needing_room
from reports.records import Curve, Row, Versioned, without_result
from reports.timings import TimedModel, Timings

log = logging.getLogger(__name__)


class Part(Versioned):
    """One task and seed's share of a run folder."""

    format_version: int = 2
    rows: list[Row]
    curves: list[Curve]
    timings: Timings


def measure(work: Plan, experiment: Experiment, failures: dict[str, Exception], folder: Path) -> Part:
    """The rows' traces are written into the folder."""
    config = work.config
    scored = [result for entry in work.entries[experiment] for result in score_entry(work, entry, failures)]
    points = [result for result in scored if isinstance(result, Point)]
    clock = clock_settings(config, opaque_baseline=experiment.setup.baseline.opaque)
    timed = time_points(points, clock) if config.timing else []
    for point in points:
        if config.on_the_clock and point.row.score is not None:
            point.judge()
    confirm_points([point for point in points if point.row.disagreements is None], config)
    rows = [result.row if isinstance(result, Point) else result for result in scored]
    part = Part(rows=rows, curves=curves_of(points), timings=timings_of(timed, clock))
    with needing_room(work.store.root):
        folder.mkdir(exist_ok=True)
        for point in points:
            point.save(folder)
            save_setup(folder / point.row.trace_file, setup_record(point.evaluation.node, config))
    return part


def clock_settings(config: Config, *, opaque_baseline: bool = False) -> ClockSettings:
    """What a sweep's tables need of the clock. `bench time` measures the rest."""
    return ClockSettings(
        device=config.devices[0],
        precision=config.precision,
        runtime=level_runtime(config.runtime, opaque_baseline=opaque_baseline),
        batch_sizes=(config.eval_batch_size,),
        rows=config.timed_rows,
        seconds=config.timing_seconds,
        memory=False,
        energy=False,
        control=False,
    )


def time_points(points: list[Point], clock: ClockSettings) -> list[TimedModel]:
    """Time the points of one task and seed, and fill in their rows."""
    runnable = [point for point in points if point.outcome.exits is not None]
    records: list[TimedModel] = []
    baselines = [point for point in runnable if point.row.kind == "baseline"]
    for baseline in baselines:
        row = baseline.row
        members = {(point.row.method, point.row.target): point for point in runnable if point.row.split == row.split}
        workload = Workload(
            task=row.task,
            split=row.split,
            seed=row.seed,
            inputs=baseline.evaluation.inputs,
            ids=baseline.split.ids,
            subjects=[_subject(point) for point in members.values()],
        )
        timed = time_workload(workload, clock)
        for record in timed:
            point = members[record.method, record.target]
            if record.reason and record.reason != NO_BASELINE:
                point.row = without_result(point.row, "failed", record.reason)
            elif not record.reason and point.row.status != "failed":
                point.update(**clock_columns(record, point is baseline), **_from_text(record, timed))
        records += timed
    return records


def confirm_points(points: list[Point], config: Config) -> None:
    """Run each dynamic point with its exits, untimed, and compare with the trace. A static one's trace is its run."""
    for point in points:
        if not point.evaluation.rule or point.outcome.exits is None or point.row.status == "failed":
            continue
        try:
            point.update(disagreements=_disagreements(point, config))
        except Exception as error:  # one method's fault must not cost the others' results
            log.error("%s failed in its real run. %s", point.evaluation.node.title, describe(error))
            log.debug("", exc_info=True)
            point.row = without_result(point.row, "failed", describe(error))


def _disagreements(point: Point, config: Config) -> int:
    evaluation, subject = point.evaluation, _subject(point)
    rows = representative_rows([subject], config.timed_rows)
    title = f"{evaluation.node.title}, real run"
    answers = evaluation.runner().run(evaluation.inputs, config.eval_batch_size, subject.policy, rows=rows, title=title)
    return subject.trace.confirm(answers, subject.policy, exact=config.precision == "fp32")


def _subject(point: Point) -> Subject:
    evaluation, row = point.evaluation, point.row
    return Subject(
        method=row.method,
        title=row.title,
        target=row.target,
        folder=evaluation.store.sound_folder(evaluation.node.key),
        parameters=row.parameters or 0,
        policy=evaluation.trace(evaluation.calibration_inputs).policy(evaluation.rule, point.outcome.knob),
        trace=evaluation.trace(),
        traced_precision=evaluation.config.precision,
    )


def _from_text(record: TimedModel, records: list[TimedModel]) -> dict[str, float]:
    """Its two speed-ups with tokenising, over the baseline that it was timed beside."""
    baseline = next(other for other in records if other.heat == record.heat)
    columns = {}
    for clock, index in (("latency", 0), ("throughput", -1)):
        ours, theirs = record.passes[index], baseline.passes[index]
        milliseconds = 1000 / ours.throughput_per_s
        baseline_ms = milliseconds * ours.speedup.value + theirs.tokenising_ms
        columns[f"speedup_{clock}_from_text"] = baseline_ms / (milliseconds + ours.tokenising_ms)
    return columns


def clock_columns(record: TimedModel, baseline: bool) -> dict[str, Any]:
    """A row's figures from the clock."""
    single, batched = record.passes[0], record.passes[-1]
    columns: dict[str, Any] = {
        "throughput_per_s": batched.throughput_per_s,
        "clock_noise": max(single.noise, batched.noise),
        "n_timed": len(single.ids),
        "mean_batch": len(single.ids) / len(batched.ids),
        "gpu_path": record.gpu_path,
        "eager_reason": record.eager_reason,
        "disagreements": record.disagreements,
    }
    if baseline:
        columns["matmul_ratios"] = {"latency": single.matmul_ratio, "throughput": batched.matmul_ratio}
    for name, ratio in (("speedup_latency", single.speedup), ("speedup_throughput", batched.speedup)):
        columns |= {name: ratio.value, f"{name}_low": ratio.low, f"{name}_high": ratio.high}
    if record.latency:
        columns |= {
            "latency_ms": record.latency.mean_ms,
            "latency_p50_ms": record.latency.p50_ms,
            "latency_p90_ms": record.latency.p90_ms,
            "latency_p99_ms": record.latency.p99_ms,
        }
    return columns
