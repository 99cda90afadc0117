"""`bench eval`: a model as it stands, scored and timed into a run folder that `bench check` gates."""

import logging
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt

from harness.clock.machine import provenance
from harness.clock.measure import time_workload
from harness.clock.output import timings_of
from harness.clock.settings import ClockSettings
from harness.clock.workload import Subject, Workload
from harness.deploy.model import Model
from harness.digest import digest
from harness.errors import RuntimeMismatch
from harness.models.labels import output_labels
from harness.models.opaque import OpaqueClassifier
from harness.models.storage import save_predictor
from harness.options import Options
from harness.runtime.trace import Trace
from harness.sweep.real_runs import clock_columns
from harness.tasks.catalog import own_name, sample
from harness.tasks.labelled import read_labelled
from harness.tasks.spec import DataSpec
from harness.tasks.task import Split
from harness.tasks.user_data import class_names, split_of
from reports import metrics
from reports.errors import InputError
from reports.files import check_writable
from reports.folder import HOW_TO_REPLACE, RUN_FILES, check_replaceable, read_results, write_run
from reports.kinds import TaskKind
from reports.ownership import check_own
from reports.privacy import publishable, without_folders
from reports.records import EVALUATED, Conditions, Match, Results, Row, TaskRecord, in_own_units
from reports.timings import TimedModel
from reports.vectors import pack

log = logging.getLogger(__name__)
TASK, SPLIT = "eval", "dev"
"""The same for every model, so that the gate holds a new one to the one that it replaces."""
MATCH: Match = "flops"
USUAL_METRICS = {TaskKind.ONE_LABEL: "accuracy", TaskKind.SEVERAL_LABELS: "micro-f1", TaskKind.SCORE: "spearman"}


class EvalSettings(Options):
    """The options of `bench eval`, besides the model's and the file's."""

    label_map: dict[str, str] = Field(default_factory=dict)
    max_eval: PositiveInt | None = None
    timing: bool = True
    timed_rows: PositiveInt = 128
    timing_seconds: NonNegativeFloat = 60


def evaluate_model(
    model: Model, eval: Path | str, *, out: Path | str | None = None, overwrite: bool = False, **settings: Any
) -> Results:
    """Do what `bench eval` does. The knob stays as it was exported, and nothing is trained or stored.

    The results have one row, named `model`, whose speed-ups are over itself.

    Args:
        model: From `load_model`.
        eval: The labelled rows.
        out: The run folder. By default, one in `runs` that is named for the model and the rows.
        overwrite: Whether `out` may hold the results of another model or other settings.
        settings: `EvalSettings`' and `DataSpec`'s fields. An export knows its columns and its metric.
    """
    given = {key: value for key, value in settings.items() if value not in (None, [], {})}
    of_the_file = {key: value for key, value in given.items() if key in DataSpec.model_fields}
    asked = EvalSettings.parse({key: value for key, value in given.items() if key not in of_the_file}, "setting")
    spec = _spec(model, of_the_file)
    rows = read_labelled(str(eval), spec, model.kind is TaskKind.SEVERAL_LABELS)
    model.checked(rows.texts[0])
    present = sorted({*rows.labels, *rows.label_columns})
    outputs = () if spec.regression else output_labels(model.labels, present, asked.label_map)
    classes = class_names(rows, spec, sorted(outputs))
    split = sample(split_of(rows, classes), asked.max_eval)
    clock = _clock_settings(model, asked)
    tokenizer = model.predictor.tokenizer
    measured = clock.model_dump(exclude={"energy"})
    identity = [model.revision, tokenizer.fingerprint, split.fingerprint, outputs, spec.metric, measured]
    folder = _folder(out, f"eval-{own_name(str(eval))}-{digest(identity)[:6]}", [eval, model.name])
    config = {"model": model.name, **asked.model_dump(), **spec.model_dump(mode="json", exclude_defaults=True)}
    config |= {"eval": str(eval), "device": clock.device, "precision": clock.precision, "runtime": clock.runtime}
    if out and not overwrite:
        check_replaceable(folder, without_folders(config))
        _check_same_evaluation(folder, model, split)
    class_of_output = np.array([classes.index(label) for label in outputs])
    row, timed = _measure(model, split, spec, class_of_output, clock if asked.timing else None)
    record = TaskRecord(
        title=own_name(str(eval)),
        metric=row.metric,
        labels=classes,
        several_labels=rows.several_labels,
        note=f"The model is {model.manifest.title}, from accelbench." if model.manifest else "",
        source=rows.name,
        rows_available={SPLIT: len(rows)},
        recipe_source="",
        changed_options=[],
        backbone=model.name,
        gold={SPLIT: pack(split.labels)},
        rows_cut={SPLIT: int(tokenizer.encode(split.inputs).cut.sum())},
        own_data=True,
        conditions=_conditions(model, split),
    )
    results = Results(
        command="eval",
        config=config | {"figures": False},
        provenance=provenance(model.runtime),
        tasks={TASK: record},
        rows=[row],
    )
    results = publishable(results)
    write_run(folder, results, timings_of(timed, clock), None)
    log.info("Written to %s.", folder)
    return results


def _clock_settings(model: Model, asked: EvalSettings) -> ClockSettings:
    return ClockSettings(
        device=str(model.device.where),
        precision=model.device.precision,
        runtime=model.runtime,
        batch_sizes=(model.batch_size,),
        rows=asked.timed_rows,
        seconds=asked.timing_seconds,
        memory=False,
        energy=False,
        control=False,
    )


def _conditions(model: Model, split: Split) -> Conditions:
    return Conditions(
        preset="",
        backbone_revision=model.revision,
        rows={SPLIT: len(split)},
        data={SPLIT: split.fingerprint},
        opaque_baseline=isinstance(model.predictor.stages[0], OpaqueClassifier),
        max_length=model.predictor.tokenizer.max_length,
        match=MATCH,
        calibrate="frozen",
        precision=model.device.precision,
        runtime=model.runtime,
        batch_size=model.batch_size,
        hardware=model.device.hardware,
    )


def _spec(model: Model, given: dict[str, Any]) -> DataSpec:
    usual: dict[str, Any] = {"metric": USUAL_METRICS[model.kind]}
    manifest = model.manifest
    if manifest:
        usual = {"text": manifest.text_columns, "label": manifest.label_column, "metric": manifest.metric}
        if "label_columns" in given:
            del usual["label"]
        elif not manifest.label_column and "label" not in given:
            usual["label_columns"] = manifest.labels
    spec = DataSpec.parse(usual | given, "setting")
    if model.kind is not TaskKind.SCORE and spec.regression:
        raise InputError(f"The model gives a class, which {spec.metric} can't score.")
    if model.kind is TaskKind.SCORE and not spec.regression:
        raise InputError(f"The model gives a number, which {spec.metric} can't score.")
    if manifest and manifest.metric == spec.metric == "f1" and not spec.positive:
        return spec.model_copy(update={"positive": manifest.labels[1]})
    return spec


def _folder(out: Path | str | None, name: str, inputs: list[Path | str]) -> Path:
    folder = Path(out) if out else Path("runs", name)
    check_own((folder / file for file in RUN_FILES), inputs)
    if (folder / "results.json").exists() and read_results(folder).command != "eval":
        raise InputError(f"{folder} holds a run of `bench run`. Give another --out.")
    check_writable(folder, "--out")
    return folder


def _check_same_evaluation(folder: Path, model: Model, split: Split) -> None:
    """The settings name the model and the rows by their paths, at which others may lie by now."""
    if not (folder / "results.json").exists():
        return
    was = read_results(folder).tasks[TASK].conditions
    changed = {
        "of another model": was.backbone_revision != model.revision,
        "on other rows": was.data[SPLIT] != split.fingerprint,
        "at another --max-length": was.max_length != model.predictor.tokenizer.max_length,
        "at another --batch-size": was.batch_size != model.batch_size,
    }
    for what, differs in changed.items():
        if differs:
            raise InputError(f"{folder} holds the results {what}. {HOW_TO_REPLACE}")


def _as_the_data_has_them(predictions: np.ndarray, model: Model, class_of_output: np.ndarray) -> np.ndarray:
    match model.kind:
        case TaskKind.ONE_LABEL:
            return class_of_output[predictions]
        case TaskKind.SEVERAL_LABELS:
            return predictions[:, class_of_output.argsort()]
        case TaskKind.SCORE:
            return in_own_units(predictions, model.scale)


def _measure(
    model: Model, split: Split, spec: DataSpec, class_of_output: np.ndarray, clock: ClockSettings | None
) -> tuple[Row, list[TimedModel]]:
    several = model.kind is TaskKind.SEVERAL_LABELS
    trace = Trace.record(
        model.predictor, model.runner, split.inputs, model.batch_size, "scoring", several_labels=several
    )
    policy, metric = model.policy, spec.metric or "accuracy"
    with tempfile.TemporaryDirectory() as scratch:
        subject = Subject(
            method=EVALUATED,
            title="Model",
            target=1,
            folder=Path(scratch),
            parameters=sum(weight.numel() for weight in model.predictor.parameters()),
            policy=policy,
            trace=trace,
            traced_precision=model.device.precision,
        )
        timed = []
        if clock:
            save_predictor(model.predictor, subject.folder)
            workload = Workload(task=TASK, split=SPLIT, seed=0, inputs=split.inputs, ids=split.ids, subjects=[subject])
            timed = time_workload(workload, clock)
            if timed[0].reason:
                raise RuntimeMismatch(timed[0].reason)
    predicted = _as_the_data_has_them(subject.predictions, model, class_of_output)
    layers, flops = subject.costs
    row = Row(
        task=TASK,
        split=SPLIT,
        method=EVALUATED,
        target=1,
        match=MATCH,
        seed=0,
        status="ok",
        metric=metric,
        score=metrics.score(metric, split.labels, predicted),
        n_eval=len(split),
        collapsed=metrics.collapsed(split.labels, predicted),
        speedup_layers=1,
        speedup_flops=1,
        mean_layers=layers.mean(),
        mean_flops=flops.mean(),
        knob_name=policy.rule.knob.name if policy else None,
        knob=policy.knob if policy else None,
        exit_counts=np.bincount(subject.exits).tolist(),
        parameters=subject.parameters,
        size_bytes=timed[0].disk_bytes if timed else None,
        predictions=pack(predicted),
        title=subject.title,
        kind="baseline",
        options={},
        checkpoints={},
        **(clock_columns(timed[0], baseline=True) if timed else {}),
    )
    return row, timed
