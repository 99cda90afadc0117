"""What a run records about how it was made. It names no host, user or path."""

from collections.abc import Mapping

from harness.clock.machine import provenance
from harness.sweep.config import Config
from harness.sweep.graph import Experiment
from harness.sweep.lengths import main_reading, other_readings
from harness.tasks.catalog import TaskData
from reports.privacy import publishable
from reports.records import Conditions, Curve, Results, Row, TaskRecord
from reports.vectors import pack


def results_of(
    config: Config,
    experiments: list[Experiment],
    rows: list[Row],
    curves: list[Curve],
    hardware: Mapping[str, list[str]],
) -> Results:
    """`hardware` has, by task, the processor that scored each seed."""
    by_task = {experiment.data.task.name: experiment for experiment in experiments}
    tasks = {name: _task_record(experiment, config, hardware[name]) for name, experiment in by_task.items()}
    results = Results(
        config=config.public(), provenance=provenance(config.runtime), tasks=tasks, rows=rows, curves=curves
    )
    return publishable(results)


def _task_record(experiment: Experiment, config: Config, hardware: list[str]) -> TaskRecord:
    data, setup, reading = experiment.data, experiment.setup, main_reading(experiment)
    tuned = bool(config.tuning.get(data.task.name))
    recipe = config.recipe_source
    if data.task.several_labels and config.several_labels_recipe:
        added = (f"{name}={value}" for name, value in config.several_labels_recipe.items())
        recipe += f"; for several labels, {' and '.join(added)}"
    if config.budget_cuts:
        recipe += f"; cut {config.budget_cuts}"
    return TaskRecord(
        title=data.task.title,
        metric=data.task.metric,
        labels=data.task.labels,
        several_labels=data.task.several_labels,
        note=_note(data),
        source=data.source,
        rows_available=data.available,
        recipe_source=f"tuned, starting from {recipe}" if tuned else recipe,
        changed_options=config.changed_options(data.task.name),
        backbone=setup.backbone.name,
        baseline="" if setup.baseline_is_backbone else setup.baseline.name,
        gold={name: pack(split.labels) for name, split in data.scored.items()},
        rows_cut=reading.rows_cut,
        other_readings=other_readings(experiment),
        scale=experiment.scale,
        unlabelled=data.pool.record if data.pool else None,
        own_data=data.task.name in config.data,
        given_baseline=bool(config.baseline),
        conditions=Conditions(
            preset=config.preset or "",
            backbone_revision=setup.backbone.revision,
            baseline_revision="" if setup.baseline_is_backbone else setup.baseline.revision,
            rows={name: len(split) for name, split in data.splits.items()},
            data={name: split.fingerprint for name, split in data.splits.items()},
            max_length=reading.max_length,
            match=config.match,
            calibrate=config.calibrate,
            precision=config.precision,
            runtime=config.runtime,
            batch_size=config.eval_batch_size,
            hardware=" and ".join(dict.fromkeys(hardware)) or "unknown",
            pooling=setup.backbone.pooling,
            opaque_baseline=setup.baseline.opaque,
        ),
    )


def _note(data: TaskData) -> str:
    task, available = data.task, data.available["train"]
    if task.published_train_rows in (None, available):
        return task.note
    return f"The published training set has {task.published_train_rows:,} rows, not {available:,}. {task.note}".strip()
