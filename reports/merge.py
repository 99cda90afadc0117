"""Joining runs. Rows share a column only if they stand on the same footing."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from reports.errors import InputError
from reports.records import TABLE1, Curve, Results, Row, TaskRecord

WAY_OUT = "Report them apart, or run them again with the same settings."


@dataclass(frozen=True, eq=False)
class Merged:
    """The tasks, rows and curves of one or more runs."""

    tasks: dict[str, TaskRecord]
    rows: list[Row]
    curves: list[Curve]
    runs: list[Results]
    figures: bool
    """Whether to draw any."""


def chosen_methods(asked: Sequence[str], rows: Sequence[Row]) -> list[str]:
    """Names in lower case, with a family, `all` and `table1` standing for those of their members that have rows."""
    present = list(dict.fromkeys(row.method for row in rows))
    groups = {"all": present, "table1": [name for name in TABLE1 if name in present]}
    for method, family in {row.method: row.family for row in rows if row.family not in present}.items():
        groups.setdefault(family, []).append(method)
    return [name for written in asked for name in groups.get(written.lower(), [written.lower()])]


def merge(runs: Mapping[str, Results], methods: Sequence[str] = ()) -> Merged:
    """Join runs, given by name. With `methods`, keep only those and the baseline.

    Raises:
        InputError: If two runs of one task differ in anything but their methods, targets and seeds.
    """
    present = list(dict.fromkeys(row.method for results in runs.values() for row in results.rows))
    for name in methods:
        if name not in present:
            raise InputError(f"No method {name!r} in these runs. Choose from: {', '.join(present)}.")
    tasks: dict[str, tuple[str, TaskRecord]] = {}
    rows: dict[tuple[object, ...], Row] = {}
    for name, results in runs.items():
        for task, record in results.tasks.items():
            record = _without_unused_compositions(record, results, methods or present)
            tasks[task] = _same_task(*tasks.get(task, (name, record)), name, record)
        for row in results.rows:
            if not methods or row.method in ("baseline", *methods):
                key = row.task, row.split, row.method, row.target, row.seed
                rows[key] = _same_row(rows.get(key, row), row)
    _check_columns(list(rows.values()))
    curves = {(c.task, c.split, c.method, c.seed): c for results in runs.values() for c in results.curves}
    for place in curves.copy():  # a curve is of one model and rule
        options = {repr(row.options) for row in rows.values() if (row.task, row.split, row.method, row.seed) == place}
        if len(options) != 1:
            del curves[place]
    records = {task: record for task, (_, record) in tasks.items()}
    figures = any(results.config.get("figures", True) for results in runs.values())
    return Merged(records, list(rows.values()), list(curves.values()), list(runs.values()), figures)


def _without_unused_compositions(record: TaskRecord, results: Results, kept: Sequence[str]) -> TaskRecord:
    """A method can only build on a composed one by naming it in an option."""
    named = {word for option in record.changed_options for word in re.findall(r"[\w-]+", option.partition("=")[2])}
    unused = {name for name in results.config.get("compose", ()) if name not in kept and name not in named}
    changed = [option for option in record.changed_options if option.partition(".")[0] not in unused]
    return record.model_copy(update={"changed_options": changed})


def _same_task(first_name: str, first: TaskRecord, name: str, record: TaskRecord) -> tuple[str, TaskRecord]:
    ours, theirs = (dict(task.conditions, metric=task.metric, labels=task.labels) for task in (first, record))
    for condition, one in ours.items():
        other = theirs[condition]
        if one != other:
            raise InputError(
                f"{first_name} and {name} can't share {record.title}'s column: they differ in {condition} "
                f"({one} against {other}). {WAY_OUT}"
            )
    if first.unlabelled and record.unlabelled and first.unlabelled.fingerprint != record.unlabelled.fingerprint:
        raise InputError(f"{first_name} and {name} have different unlabelled rows for {record.title}. {WAY_OUT}")
    changed = list(dict.fromkeys([*first.changed_options, *record.changed_options]))
    readings = first.other_readings | record.other_readings
    pool = first.unlabelled or record.unlabelled
    joined = {"changed_options": changed, "other_readings": readings, "unlabelled": pool}
    return first_name, first.model_copy(update=joined)


def _same_row(first: Row, second: Row) -> Row:
    """Of two runs' rows for one cell, the one that says more; the later if both say as much."""
    if first.score is not None and second.score is not None:
        _check_options(first, second)
        if (first.model_key, first.score) != (second.model_key, second.score):
            raise InputError(f"These runs have different models for {first.method} on {first.task}. {WAY_OUT}")
    return max(second, first, key=lambda row: (row.score is not None, row.latency_ms is not None))


def _check_columns(rows: list[Row]) -> None:
    cells: dict[tuple[str, str, str, float], list[Row]] = {}
    for row in rows:
        cells.setdefault((row.task, row.split, row.method, row.target), []).append(row)
    seeds_of_task: dict[str, tuple[str, list[int]]] = {}
    for (task, _, method, _), members in cells.items():
        for member in members:
            _check_options(members[0], member)
        if len({member.used_unlabelled for member in members if member.score is not None}) > 1:
            raise InputError(f"On {task}, only some seeds of {method} had unlabelled rows. {WAY_OUT}")
        seeds = sorted(member.seed for member in members)
        first_method, first_seeds = seeds_of_task.setdefault(task, (method, seeds))
        if seeds != first_seeds:
            raise InputError(
                f"On {task}, {first_method} has the seeds {first_seeds} and {method} has {seeds}. {WAY_OUT}"
            )


def _check_options(first: Row, second: Row) -> None:
    for option in first.options | second.options:
        value, other = first.options.get(option), second.options.get(option)
        if value != other:
            raise InputError(
                f"These runs of {first.task} differ in {first.method}.{option} ({value} against {other}). {WAY_OUT}"
            )
