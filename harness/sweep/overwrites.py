"""What a plan may replace in its folder, and what has to stay."""

from collections.abc import Collection, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from harness.errors import JobFailed
from harness.sweep.config import Config
from harness.sweep.graph import Experiment
from harness.sweep.lengths import other_readings
from harness.sweep.plan import Plan, checkpoints_of
from harness.sweep.scores import empty_row
from reports.errors import InputError
from reports.folder import HOW_TO_REPLACE, RUN_FILES, check_replaceable, figure_files, read_results
from reports.kept_rows import newly_failed, with_earlier_rows
from reports.ownership import check_own
from reports.privacy import without_folders
from reports.records import Local, Reading, Results, TaskRecord


def local_of(work: Plan) -> Local:
    config = work.config
    data_dir = config.data_dir and config.data_dir.resolve()
    return Local(store=work.store.root.resolve(), data_dir=data_dir, working_folder=Path.cwd(), config=config.public())


def inputs_of(config: Config) -> list[str]:
    """The files that a run reads."""
    data = (source for spec in config.data.values() for source in (spec.train, spec.eval, spec.unlabelled))
    return [*data, *config.plugins]


def check_files(work: Plan, folder: Path, names: Iterable[str]) -> None:
    """Fail if one of these files is the user's own or is read by the plan. `--overwrite` doesn't change that."""
    models = (model.name for model in checkpoints_of(work.nodes()))
    check_own((folder / name for name in names), [*inputs_of(work.config), *models])


def columns_to_draw(work: Plan) -> list[tuple[str, str]]:
    """Tasks and their splits."""
    if not work.config.figures:
        return []
    return [(experiment.data.task.name, split) for experiment in work.entries for split in experiment.data.scored]


def check_run_files(work: Plan) -> None:
    entries = (entry for entries in work.entries.values() for entry in entries)
    rows = (empty_row(entry, split, work.config) for entry in entries for split in entry.experiment.data.scored)
    names = [*RUN_FILES, "local.json", *figure_files(columns_to_draw(work)), *(row.trace_file for row in rows)]
    check_files(work, work.config.run_folder, names)


def check_same_run(work: Plan) -> None:
    """Fail if the folder holds results of other settings, or of data or a backbone that has changed since."""
    folder, local = work.config.run_folder, local_of(work)
    if not (folder / "results.json").exists():
        return
    check_replaceable(folder, without_folders(local.config), local, in_effect=partial(_in_effect, work))
    tasks = read_results(folder).tasks
    for experiment in work.entries:
        data, setup = experiment.data, experiment.setup
        was = tasks[data.task.name].conditions
        if was.data != {name: split.fingerprint for name, split in data.splits.items()}:
            raise InputError(f"{folder} holds a run on other rows of {data.task.name}. {HOW_TO_REPLACE}")
        pool = tasks[data.task.name].unlabelled
        if pool and data.pool and pool.fingerprint != data.pool.record.fingerprint:
            raise InputError(f"{folder} holds a run on other unlabelled rows of {data.task.name}. {HOW_TO_REPLACE}")
        revisions = {
            setup.backbone: was.backbone_revision,
            setup.baseline: was.baseline_revision or was.backbone_revision,
        }
        for model, revision in revisions.items():
            if model.revision != revision:
                raise InputError(f"{folder} holds a run on another revision of {model.name}. {HOW_TO_REPLACE}")
        if was.pooling != setup.backbone.pooling:
            raise InputError(f"{folder} holds a run with {was.pooling} pooling. {HOW_TO_REPLACE}")
        _check_same_lengths(folder, tasks[data.task.name], experiment)


def _check_same_lengths(folder: Path, earlier: TaskRecord, experiment: Experiment) -> None:
    """By what the models read, whether that was given or is the default."""
    was, now = earlier.conditions.max_length, experiment.setup.baseline.tokenizer.max_length
    others_were, others_now = _lengths(earlier.other_readings), _lengths(other_readings(experiment))
    if (was, others_were) == (now, others_now):
        return
    read_then, read_now = (" and ".join(map(str, one)) for one in ([was, *others_were], [now, *others_now]))
    to_go_on = "" if others_were else f" To go on with it, give --max-length {was}."
    raise InputError(
        f"{folder} holds a run of {earlier.title} with max_length = {read_then}, not {read_now}.{to_go_on} "
        f"{HOW_TO_REPLACE}"
    )


def _lengths(readings: Mapping[str, Reading]) -> list[int]:
    """A record names a model without its folder."""
    by_name = {without_folders(name): reading.max_length for name, reading in readings.items()}
    return sorted(set(by_name.values()))


def _in_effect(work: Plan, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Without the entries for methods and tasks that the plan doesn't use, which an edited preset may have changed."""
    config = work.config
    bases = {entry.method for name, entry in config.compose.items() if name in work.methods_used}
    methods = work.methods_used | bases
    kept = _defaults() | dict(settings)
    del kept["max_length"]  # `_check_same_lengths` compares what comes of it
    for key in ("options", "compose"):
        kept[key] = _only(kept[key], methods)
    for key in ("task_options", "tuning"):
        by_task = {task: _only(table, methods) for task, table in kept[key].items()}
        kept[key] = _only(by_task, config.tasks)
    if isinstance(kept["max_train"], dict):
        kept["max_train"] = _only(kept["max_train"], config.tasks)
    return kept


def _defaults() -> dict[str, Any]:
    """What a run from before a setting was made with. Not so for `pooling`, of which its conditions tell."""
    return {key: value for key, value in Config().public().items() if key != "pooling"}


def _only(table: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    """An empty entry is as good as none."""
    return {name: entry for name, entry in table.items() if name in names and entry}


def rows_kept(work: Plan, results: Results, overwrite: bool) -> Results:
    """The results to write: where the run is a repeat, with the folder's earlier rows for any method that has failed.

    Raises:
        JobFailed: If those can't stand beside the new rows, unless the folder is to be overwritten.
    """
    folder = work.config.run_folder
    try:
        check_same_run(work)
        earlier = read_results(folder)
    except InputError:  # there are none, or those of another run are being overwritten
        return results
    for (task, method), reason in newly_failed(earlier, results).items():
        if obstacle := _obstacle(earlier, results, task, method):
            if overwrite:
                return results
            raise JobFailed(
                f"{method} on {task} ({reason}). {obstacle}, so {folder} keeps its earlier results. {HOW_TO_REPLACE}"
            )
    return with_earlier_rows(earlier, results)


def _obstacle(earlier: Results, results: Results, task: str, method: str) -> str:
    """Why a method's earlier rows can't join the new ones, if they can't."""
    if all(row.latency_ms is None for row in earlier.rows if (row.task, row.method) == (task, method)):
        return ""
    if method == "baseline":
        return "No method can be timed without it"
    hardware = earlier.tasks[task].conditions.hardware
    if hardware != results.tasks[task].conditions.hardware:
        return f"Its earlier rows were timed on other hardware ({hardware})"
    return ""
