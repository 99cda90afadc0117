"""A finished run, with its way back to the models and data that it used.

It is never planned again: today's defaults, presets and checkpoints have no say in what it was.
"""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from harness.clock.workload import Subject
from harness.device import Device
from harness.errors import Declined, describe
from harness.models.checkpoint import Checkpoint
from harness.models.encoder import Encoder
from harness.models.opaque import OpaqueClassifier
from harness.models.predictor import Predictor
from harness.models.storage import UnknownHead, load_predictor
from harness.models.tokens import Tokenizer
from harness.options import Options
from harness.runtime.calibration import temperatures
from harness.runtime.exits import ExitRule, Policy
from harness.runtime.native_library import obstacle_to_library
from harness.runtime.trace import Trace
from harness.store import Store
from harness.sweep import setups
from harness.sweep.config import Config
from harness.sweep.inferred_setups import inferred_setup
from harness.tasks.catalog import TASKS, TaskData, load_task, task_names
from harness.tasks.glue import GlueTask
from harness.tasks.spec import DataSpec
from harness.tasks.task import Task
from harness.tasks.typos import with_typos
from harness.training.method import Method, Setup
from harness.training.registry import Composed, registered_methods
from reports.errors import InputError
from reports.files import record_from
from reports.folder import read_local, read_results, run_folder
from reports.records import Local, Results, Row
from reports.setups import SetupRecord

log = logging.getLogger(__name__)
LOCAL_SETTINGS = (
    *("backbone", "baseline", "plugins", "device", "timed_rows", "timing_seconds"),
    *("training", "options", "task_options"),
)
"""Besides `data` and `compose`, all that is read of `local.json`'s settings."""


class StoredRun:
    """`cache_dir` and `data_dir` say where the store and the data are now, if they have moved."""

    def __init__(self, run: Path | str, cache_dir: Path | str | None, data_dir: Path | str | None) -> None:
        self.folder = run_folder(run)
        self.local_file = self.folder / "local.json"
        self.results = read_results(run)
        local = read_local(self.folder)
        paths = {
            "cache_dir": _resolved(cache_dir or local.store),
            "data_dir": _resolved(data_dir or local.data_dir),
        }
        self.config = Config.parse(_settings(self.results, local) | paths, f"{self.local_file} setting")
        self.store = Store.open(self.config.cache_dir)
        self.working_folder = local.working_folder if local.working_folder.is_dir() else Path.cwd()
        plugins = [self.working_folder / file for file in self.config.plugins]
        # Loading them defines their heads too. One that is gone matters only to the rows that need it.
        self.methods = registered_methods([file for file in plugins if file.is_file()])
        self._data: dict[str, TaskData] = {}
        self._encoders: dict[str | None, list[Checkpoint]] = {}
        self._tokenizers: dict[str | None, Tokenizer] = {}

    def device(self) -> Device:
        """The run's. One that this machine lacks is refused."""
        return Device.choose(self.config.device, self.config.precision)

    def column(self, task: str | None, split: str | None, seed: int | None) -> list[Row]:
        """The scored rows of one task, split and seed. The last two are by default the first that the run has."""
        name = task_names([task], self.results.tasks)[0] if task else None
        rows = narrowed([row for row in self.results.rows if row.score is not None], task=name)
        split = split.lower() if split else rows[0].split
        return narrowed(rows, split=split, seed=rows[0].seed if seed is None else seed)

    def baseline_of(self, row: Row) -> Row:
        place = row.task, row.split, row.seed
        baselines = (other for other in self.results.rows if other.kind == "baseline")
        return next(other for other in baselines if (other.task, other.split, other.seed) == place)

    def data(self, task: str) -> TaskData:
        """With the very rows that were scored."""
        if task not in self._data:
            self._data[task] = self._read_data(task)
        return self._data[task]

    def model_folder(self, row: Row) -> Path:
        if not row.model_key or row.model_key not in self.store:
            raise InputError(
                f"The store {self.store.root} lacks the model of {row.title} at {row.target:g}x. Give the store that "
                "the run used as --cache-dir, or repeat `bench run` to train it."
            )
        folder = self.store.sound_folder(row.model_key)
        if row.model_checksum not in (None, self.store.content(row.model_key)):
            raise InputError(
                f"{row.title} has been trained again since this run, to other weights. Repeat `bench run`."
            )
        return folder

    def predictor(self, row: Row) -> Predictor:
        """A fresh copy of the row's model."""
        try:
            predictor = load_predictor(self.model_folder(row))
        except UnknownHead as error:
            raise self._plugin_is_gone(str(error)) from error
        opaque = [stage for stage in predictor.stages if isinstance(stage, OpaqueClassifier)]
        models: list[Encoder | OpaqueClassifier] = [*predictor.encoders, *opaque]
        self._encoders[row.model_key] = [
            Checkpoint(name=row.title, revision="", shape=model.shape, tokenizer=model.tokenizer) for model in models
        ]
        self._tokenizers[row.model_key] = predictor.tokenizer
        return predictor

    def encoders(self, row: Row) -> list[Checkpoint]:
        """The shape and tokenizer of each encoder or opaque model in the row's. It is not loaded again for them."""
        if row.model_key not in self._encoders:
            self.predictor(row)
        return self._encoders[row.model_key]

    def setup_record(self, row: Row) -> SetupRecord:
        with self._arrays(row) as arrays:
            values = json.loads(arrays[setups.ARRAY].item()) if setups.ARRAY in arrays else None
        if values is not None:
            return record_from(SetupRecord, values, self.folder / row.trace_file)
        own, baseline = self.encoders(row), self.baseline_of(row)
        # Without the baseline's model: an early exit's encoder has the backbone's shape, as has a cascade's last.
        whole = self.encoders(baseline) if row.knob_name and self._is_stored(baseline) else own
        return inferred_setup(
            row,
            self._task_with_columns(row.task),
            self.results.tasks[row.task],
            config=self.config,
            store=self.store,
            known=self.methods,
            own_shapes=[encoder.shape for encoder in own],
            baseline_shape=whole[-1].shape,
        )

    def setup(self, row: Row) -> Setup:
        """As much of the row's as a rule can ask about."""
        if row.model_key not in self._tokenizers:
            self.predictor(row)
        tokenizer = self._tokenizers[row.model_key]
        return setups.rebuilt_setup(self.setup_record(row), self._task(row.task), tokenizer, self.methods)

    def method(self, row: Row) -> Method:
        """With the options that it ran with."""
        with self._needing_methods():
            return self.setup(row).method(row.method)

    def rule(self, row: Row) -> ExitRule | None:
        """`subject` sees that it is the one that was scored."""
        if not row.knob_name:
            return None
        setup = self.setup(row)
        try:
            with self._needing_methods():
                rule = setup.method(row.method).exit_rule(setup)
        except Declined as error:
            raise _rule_has_changed(row) from error
        if rule is None:
            raise _rule_has_changed(row)
        return rule

    def subject(self, row: Row) -> Subject:
        """A row's model at its knob, with its trace."""
        folder = self.model_folder(row)
        with self._arrays(row) as arrays:
            trace, scored_exits = Trace.of(arrays, prefix="trace_"), arrays["exits"]
        subject = Subject(
            method=row.method,
            title=row.title,
            target=row.target,
            folder=folder,
            parameters=row.parameters or 0,
            policy=trace.policy(self.rule(row), row.knob),
            trace=trace,
            traced_precision=self.config.precision,
        )
        if (subject.exits != scored_exits).any():
            raise _rule_has_changed(row)
        return subject

    def temperatures(self, row: Row, policy: Policy | None) -> tuple[float, ...]:
        """The row's, if it has any. At another knob than its own, other rows of the holdout exit at each stage."""
        if not row.temperatures or not policy or policy.knob == row.knob:
            return tuple(row.temperatures or ())
        with self._arrays(row) as arrays:
            holdout, labels = Trace.of(arrays, prefix="holdout_trace_"), arrays["holdout_labels"]
        return tuple(temperatures(holdout, labels, holdout.exits(policy.rule, policy.knob)))

    def _is_stored(self, row: Row) -> bool:
        return bool(row.model_key) and row.model_checksum == self.store.content(row.model_key or "")

    @contextmanager
    def _arrays(self, row: Row) -> Iterator[Mapping[str, np.ndarray]]:
        file = self.folder / row.trace_file
        try:
            with np.load(file) as arrays:
                yield arrays
        except Exception as error:  # NumPy passes on the errors of the file, of zipfile and of zlib
            raise InputError(f"Can't read {file} ({describe(error)}). Repeat `bench run`.") from error

    @contextmanager
    def _needing_methods(self) -> Iterator[None]:
        try:
            yield
        except setups.UnknownMethod as error:
            raise self._plugin_is_gone(f"No plugin that is loaded defines the method {str(error)!r}.") from error

    def _plugin_is_gone(self, problem: str) -> InputError:
        return InputError(f"{problem} Install its package, put its file back, or mend its path in {self.local_file}.")

    def _read_data(self, name: str) -> TaskData:
        record = self.results.tasks[name]
        rows, recorded = record.conditions.rows, record.conditions.data
        try:
            with chdir(self.working_folder):
                data = load_task(
                    name,
                    self.config.data_dir,
                    max_train=rows["train"],
                    max_eval=max(rows[split] for split in record.gold),
                    own=self.config.data.get(name),
                    unseen_only=record.given_baseline,
                    recorded=recorded,
                )
        except InputError as error:
            raise InputError(
                f"This needs the run's data: put it back, or mend its path in {self.local_file}. {error}"
            ) from error
        if any(split.endswith("+typos") for split in record.gold):
            data = with_typos(data)
        for split in record.gold:
            if data.scored[split].fingerprint != recorded[split] or data.task.labels != record.labels:
                raise InputError(
                    f"The {split} rows of {name} are not those that were scored. Put back the data that the run used, "
                    "or repeat `bench run`."
                )
        if record.unlabelled and data.pool and data.pool.record.fingerprint != record.unlabelled.fingerprint:
            raise InputError(
                f"The unlabelled rows of {name} are not those of the run. Put back the data that it used, or repeat "
                "`bench run`."
            )
        return data

    def _task(self, name: str) -> Task:
        record = self.results.tasks[name]
        return Task(
            name=name,
            title=record.title,
            metric=record.metric,
            labels=record.labels,
            several_labels=record.several_labels,
        )

    def _task_with_columns(self, name: str) -> Task:
        """For a row that doesn't record them. Where the settings name none, only the data can tell."""
        task = self._task(name)
        if name not in self.config.data:
            usual = TASKS[name]
            return replace(task, text_columns=usual.hub_texts) if isinstance(usual, GlueTask) else task
        spec = self.config.data[name]
        task = replace(task, text_columns=spec.text or task.text_columns, label_column=spec.label or task.label_column)
        if spec.text and spec.label:
            return task
        try:
            return self.data(name).task
        except InputError:
            log.warning(
                "This run doesn't record its columns, and its data has gone or changed. They are taken to be %s and "
                "%s: --text and --label name others.",
                " and ".join(task.text_columns),
                task.label_column,
            )
            return task


def narrowed(rows: Sequence[Row], **wanted: object) -> list[Row]:
    """Those with one value of each field, which is also a flag. None stands for the only value that there is."""
    for field, value in wanted.items():
        present = sorted({getattr(row, field) for row in rows})
        if value is None and len(present) == 1:
            continue
        if value not in present:
            problem = f"Give --{field}" if value is None and present else f"No score at --{field} {value}"
            raise InputError(f"{problem}. Choose from: {', '.join(map(str, present)) or 'nothing, as all failed'}.")
        rows = [row for row in rows if getattr(row, field) == value]
    return list(rows)


def _settings(results: Results, local: Local) -> dict[str, Any]:
    """Those that a later command reads. Any other may have been renamed or removed since."""
    stored = Config.former_values() | local.config
    conditions = next(iter(results.tasks.values())).conditions
    runtime = conditions.runtime
    if runtime == "native" and (obstacle := obstacle_to_library()):
        log.warning("The run's native runtime can't be built here (%s), so its models run on packed.", obstacle)
        runtime = "packed"
    return {
        **{name: stored[name] for name in LOCAL_SETTINGS if name in stored},
        **conditions.model_dump(include={"match", "calibrate", "precision"}),
        "runtime": runtime,
        "eval_batch_size": conditions.batch_size,
        "data": {name: _fields_of(DataSpec, spec) for name, spec in stored.get("data", {}).items()},
        "compose": {name: _fields_of(Composed, table) for name, table in stored.get("compose", {}).items()},
    }


def _fields_of(kind: type[Options], values: Mapping[str, Any]) -> dict[str, Any]:
    return kind.former_values() | {name: value for name, value in values.items() if name in kind.model_fields}


def _resolved(path: Path | str | None) -> Path | None:
    return Path(path).expanduser().resolve() if path else None


def _rule_has_changed(row: Row) -> InputError:
    return InputError(f"The exit rule of {row.method} is no longer the one that was scored. Repeat `bench run`.")
