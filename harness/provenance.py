"""What a run records about how it was made. It names no host, user or path."""

import platform
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import torch

from harness.config import Config
from harness.graph import Footing
from harness.planning import rows_cut
from harness.runtime.choice import Runtime, libraries
from harness.tasks.catalog import TaskData
from reports.records import Conditions, Curve, Provenance, Record, Results, Row, TaskRecord
from reports.vectors import pack

R = TypeVar("R", bound=Record)
ABSOLUTE_FOLDERS = re.compile(r"""(?<![\w.:/\\])(?:[A-Za-z]:)?[/\\](?:[^/\\'"\s]+[/\\])+(?=[^/\\'"\s])""")
USERS_WORDS = {"labels", "label", "label_column", "positive", "text", "text_columns"}
"""Keys whose values are no paths, whatever they look like."""


def results_of(
    config: Config, footings: list[Footing], rows: list[Row], curves: list[Curve], hardware: Mapping[str, list[str]]
) -> Results:
    """`hardware` has, by task, the processor that scored each seed."""
    by_task = {footing.data.task.name: footing for footing in footings}
    tasks = {name: _task_record(footing, config, hardware[name]) for name, footing in by_task.items()}
    results = Results(
        config=config.public(), provenance=provenance(config.runtime), tasks=tasks, rows=rows, curves=curves
    )
    return publishable(results)


def publishable(record: R) -> R:
    """A copy that names no folder of this machine."""
    return record.model_validate(without_folders(record.model_dump(mode="json")))


def without_folders(value: Any) -> Any:
    """Of an absolute path, such as a model's folder or a file in an error, only the name is kept."""
    if isinstance(value, dict):
        return {without_folders(k): item if _is_words(k, item) else without_folders(item) for k, item in value.items()}
    if isinstance(value, list):
        return [without_folders(item) for item in value]
    if not isinstance(value, str):
        return value
    # Only where a path is the whole value is it clear that a space doesn't end it.
    return f".../{Path(value).name}" if Path(value).is_absolute() else ABSOLUTE_FOLDERS.sub(".../", value)


def _is_words(key: str, value: Any) -> bool:
    """A task may have one of these keys for its name, and its tables do hold paths."""
    if key == "label_map" and isinstance(value, dict):
        return True
    return key in USERS_WORDS and not isinstance(value, dict)


def provenance(runtime: Runtime) -> Provenance:
    """The time, the system and the libraries' versions."""
    versions = {"accelbench": version("accelbench"), **libraries(runtime)}
    versions |= {"cuda": torch.version.cuda} if torch.version.cuda else {}
    return Provenance(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        system=f"{platform.system()} {platform.machine()}",
        versions={"python": platform.python_version(), **versions},
    )


def _task_record(footing: Footing, config: Config, hardware: list[str]) -> TaskRecord:
    data, backbone = footing.data, footing.setup.backbone
    return TaskRecord(
        title=data.task.title,
        metric=data.task.metric,
        labels=data.task.labels,
        note=_note(data),
        source=data.source,
        rows_available=data.available,
        recipe_source="tuned, starting from " * bool(config.tuning.get(data.task.name)) + config.recipe_source,
        changed_options=config.changed_options(data.task.name),
        backbone=backbone.name,
        gold={name: pack(split.labels) for name, split in data.scored.items()},
        rows_cut=rows_cut(data, backbone),
        scale=footing.scale,
        own_data=data.task.name in config.data,
        given_baseline=bool(config.baseline),
        conditions=Conditions(
            preset=config.preset or "",
            backbone_revision=backbone.revision,
            rows={name: len(split) for name, split in data.splits.items()},
            data={name: split.fingerprint for name, split in data.splits.items()},
            max_length=config.max_length,
            match=config.match,
            calibrate=config.calibrate,
            precision=config.precision,
            runtime=config.runtime,
            batch_size=config.eval_batch_size,
            hardware=" and ".join(dict.fromkeys(hardware)) or "unknown",
        ),
    )


def _note(data: TaskData) -> str:
    task, available = data.task, data.available["train"]
    if task.published_train_rows in (None, available):
        return task.note
    return f"The published training set has {task.published_train_rows:,} rows, not {available:,}. {task.note}".strip()
