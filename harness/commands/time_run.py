"""`bench time RUN`: a run's stored models on the clock again, at the run's knobs, with no training."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from harness.clock.output import time_and_write
from harness.clock.settings import ClockSettings
from harness.clock.workload import Workload
from harness.errors import unknown
from harness.runtime.choice import level_runtime, runs_on
from harness.sweep.config import Config
from harness.sweep.stored_run import StoredRun
from harness.tasks.catalog import task_names
from reports.errors import InputError
from reports.merge import chosen_methods
from reports.records import Results, Row
from reports.timings import Timings

log = logging.getLogger(__name__)
Column = tuple[str, str, int]
"""A task, a split and a seed."""


def time_run(
    run: Path | str,
    *,
    methods: Sequence[str] = (),
    tasks: Sequence[str] = (),
    splits: Sequence[str] = (),
    seeds: Sequence[int] = (),
    cache_dir: Path | str | None = None,
    data_dir: Path | str | None = None,
    out: Path | str | None = None,
    **settings: Any,
) -> Timings:
    """Do what `bench time RUN` does. The run's own files stay as they are.

    Args:
        run: A run folder, with its traces and `local.json`.
        methods, tasks, splits, seeds: Time only these, and the baseline. By default, all.
        cache_dir, data_dir: Where the store and the data are now, if they have moved.
        out: The folder for the timings. By default, a new one in the run's `timed`.
        settings: `ClockSettings`' fields. Runtime, rows and budget are by default the run's, and so is the precision
            on a device of the same kind.

    Raises:
        InputError: Before any timing, for a bad setting, or a run whose models, data or rules can't be had.
    """
    stored = StoredRun(run, cache_dir, data_dir)
    asked = {name: value for name, value in settings.items() if value is not None}
    clock = ClockSettings.parse(_usual(stored) | asked, "setting")
    if "runtime" not in asked and clock.runtime == "native" and not runs_on("native", clock.device):
        clock = clock.model_copy(update={"runtime": "auto"})
    workloads = list(_workloads(stored, _chosen_rows(stored.results, methods, tasks, splits, seeds)))
    int8 = {subject.title for workload in workloads for subject in workload.subjects if subject.trace.int8}
    clock = clock.resolved(sorted(int8))
    if "precision" not in asked:
        clock = _in_the_runs_precision(clock, stored.config)
    return time_and_write(workloads, clock, Path(out) if out else None, stored.folder / "timed")


def _usual(stored: StoredRun) -> dict[str, Any]:
    config = stored.config
    opaque = any(task.conditions.opaque_baseline for task in stored.results.tasks.values())
    sizes = (*ClockSettings().batch_sizes, config.eval_batch_size)
    return {
        "runtime": level_runtime(config.runtime, opaque_baseline=opaque),
        "rows": config.timed_rows,
        "seconds": config.timing_seconds,
        "batch_sizes": sizes,
    }


def _in_the_runs_precision(clock: ClockSettings, config: Config) -> ClockSettings:
    same_kind = clock.device.split(":")[0] == config.device.split(":")[0]
    # A run in bf16 is not repeated in emulation.
    if same_kind and config.precision != "bf16":
        return clock.model_copy(update={"precision": config.precision})
    return clock


def _chosen_rows(
    results: Results, methods: Sequence[str], tasks: Sequence[str], splits: Sequence[str], seeds: Sequence[int]
) -> list[Row]:
    """Those that were asked for and can be timed. Each of the others is named in a warning."""
    rows = results.rows
    names = chosen_methods(methods, rows)
    filters: dict[str, Sequence[object]] = {
        "method": ["baseline", *names] if names else [],
        "task": task_names(tasks, results.tasks),
        "split": [split.lower() for split in splits],
        "seed": seeds,
    }
    for field, wanted in filters.items():
        present = dict.fromkeys(str(getattr(row, field)) for row in rows)
        for value in map(str, wanted):
            if value not in present:
                raise unknown(f"{field} for this run:", value, present)
        if wanted:
            rows = [row for row in rows if str(getattr(row, field)) in map(str, wanted)]
    baselines = {_column(row) for row in rows if row.kind == "baseline" and row.exit_counts}
    chosen = []
    for row in rows:
        obstacle = _obstacle(row, baselines)
        if obstacle:
            log.warning("Not timed: %s at %gx, %s %s, seed %d (%s).", row.title, row.target, *_column(row), obstacle)
        else:
            chosen.append(row)
    if not chosen:
        raise InputError("This run has no baseline to time against: it failed. Repeat `bench run` first.")
    return chosen


def _column(row: Row) -> Column:
    return row.task, row.split, row.seed


def _obstacle(row: Row, baselines: set[Column]) -> str:
    if row.score is None:
        return row.status
    if not row.exit_counts:
        return "it has no stages"
    if _column(row) not in baselines:
        return "its baseline failed"
    return ""


def _workloads(run: StoredRun, rows: list[Row]) -> Iterator[Workload]:
    columns: dict[Column, list[Row]] = {}
    for row in rows:
        columns.setdefault(_column(row), []).append(row)
    for (task, name, seed), members in columns.items():
        split = run.data(task).scored[name]
        subjects = [run.subject(row) for row in members]
        yield Workload(task=task, split=name, seed=seed, inputs=split.inputs, ids=split.ids, subjects=subjects)
