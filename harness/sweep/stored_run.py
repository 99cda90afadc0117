"""A finished run, with its way back to the models and data that it used."""

from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path

import numpy as np

from harness.clock.workload import Subject
from harness.errors import describe
from harness.runtime.trace import Trace
from harness.store import Store
from harness.sweep.config import Config
from harness.sweep.plan import Entry, Plan, Planner
from harness.tasks.catalog import task_names
from reports.errors import InputError
from reports.folder import read_local, read_results, run_folder
from reports.records import Row


class StoredRun:
    """`cache_dir` and `data_dir` say where the store and the data are now, if they have moved."""

    def __init__(self, run: Path | str, cache_dir: Path | str | None, data_dir: Path | str | None) -> None:
        self.folder = run_folder(run)
        self.results, self.local = read_results(run), read_local(self.folder)
        paths = {"cache_dir": cache_dir or self.local.store, "data_dir": data_dir or self.local.data_dir}
        paths = {name: path and Path(path).expanduser().resolve() for name, path in paths.items()}
        self.config = Config.parse(self.local.config | paths, f"{self.folder / 'local.json'} setting")

    def plan(self, rows: Sequence[Row]) -> Plan:
        """Of those rows' methods, tasks and seeds."""
        wanted: dict[str, object] = {
            f"{key}s": tuple(dict.fromkeys(getattr(row, key) for row in rows)) for key in ("method", "task", "seed")
        }
        if self.config.on_the_clock:  # the rows name their models, so no depth has to be timed again
            wanted["match"] = "flops"
        revisions = {task.backbone: task.conditions.backbone_revision for task in self.results.tasks.values()}
        revisions |= {name: revision for row in self.results.rows for name, revision in row.checkpoints.items()}
        recorded = {name: task.conditions.data for name, task in self.results.tasks.items()}
        working = self.local.working_folder
        try:
            with chdir(working if working.is_dir() else Path.cwd()):
                work = Planner(self.config, revisions, recorded).plan(self.config.model_copy(update=wanted))
        except InputError as error:
            raise InputError(
                f"This needs the run's data and checkpoints: put them back, or mend their paths in "
                f"{self.folder / 'local.json'}. {error}"
            ) from error
        for experiment in work.entries:
            record = self.results.tasks[experiment.data.task.name]
            if experiment.setup.backbone.revision != record.conditions.backbone_revision:
                raise InputError(f"The model {self.config.backbone} has changed since this run. Repeat `bench run`.")
            for name, split in experiment.data.scored.items():
                if (split.fingerprint, experiment.data.task.labels) != (record.conditions.data[name], record.labels):
                    raise InputError(
                        f"The {name} rows of {experiment.data.task.name} are not those that were scored. Put back the "
                        "data that the run used, or repeat `bench run`."
                    )
        return work

    def entries(self, rows: Sequence[Row]) -> dict[tuple[str, float], Entry]:
        """By method and target, for rows of one task and seed."""
        [entries] = self.plan(rows).entries.values()
        return {(entry.method.name, entry.target): entry for entry in entries}

    def column(self, task: str | None, split: str | None, seed: int | None) -> list[Row]:
        """The scored rows of one task, split and seed. The last two are by default the first that the run has."""
        name = task and task_names([task], self.results.tasks)[0]
        rows = narrowed([row for row in self.results.rows if row.score is not None], task=name)
        return narrowed(
            rows, split=split.lower() if split else rows[0].split, seed=rows[0].seed if seed is None else seed
        )

    def model_folder(self, row: Row) -> Path:
        store = Store.open(self.config.cache_dir)
        if not row.model_key or row.model_key not in store:
            raise InputError(
                f"The store {store.root} lacks the model of {row.title} at {row.target:g}x. Give the store that the "
                "run used as --cache-dir, or repeat `bench run` to train it."
            )
        folder = store.sound_folder(row.model_key)
        if row.model_checksum not in (None, store.content(row.model_key)):
            raise InputError(
                f"{row.title} has been trained again since this run, to other weights. Repeat `bench run`."
            )
        return folder

    def subject(self, row: Row, entry: Entry | None) -> Subject:
        """A row's model at its knob, with its trace."""
        model, file = self.model_folder(row), self.folder / row.trace_file
        try:
            with np.load(file) as arrays:
                trace, scored_exits = Trace.of(arrays, prefix="trace_"), arrays["exits"]
        except Exception as error:  # NumPy passes on the errors of the file, of zipfile and of zlib
            raise InputError(f"Can't read {file} ({describe(error)}). Repeat `bench run`.") from error
        subject = Subject(
            method=row.method,
            title=row.title,
            target=row.target,
            folder=model,
            parameters=row.parameters or 0,
            policy=trace.policy(entry.rule if entry else None, row.knob),
            trace=trace,
            traced_precision=self.config.precision,
        )
        if (subject.exits != scored_exits).any():
            raise InputError(f"The exit rule of {row.method} is no longer the one that was scored. Repeat `bench run`.")
        return subject


def narrowed(rows: Sequence[Row], **wanted: object) -> list[Row]:
    """Those with one value of each field, which is also a flag. None stands for the only value that there is."""
    for field, value in wanted.items():
        present = sorted({getattr(row, field) for row in rows})
        if value not in present and (value is not None or len(present) != 1):
            problem = f"Give --{field}" if value is None and present else f"No score at --{field} {value}"
            raise InputError(f"{problem}. Choose from: {', '.join(map(str, present)) or 'nothing, as all failed'}.")
        rows = [row for row in rows if value in (None, getattr(row, field))]
    return list(rows)
