"""A method's `Setup` as a record, and back. That is how a stored run and an export make an exit rule again."""

import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from harness.models.checkpoint import Checkpoint
from harness.models.flops import Shape
from harness.models.tokens import Tokenizer
from harness.sweep.config import Config
from harness.sweep.graph import Node
from harness.tasks.task import Task
from harness.training.method import Method, Setup
from harness.training.plugins import origin
from reports.errors import InputError
from reports.privacy import publishable, without_folders
from reports.setups import SetupRecord

ARRAY = "setup"
"""The array of a row's trace file that holds the record, as JSON."""


class UnknownMethod(LookupError):
    """A record names a method whose plugin is not loaded. The message is the method's name."""


def setup_record(node: Node, config: Config) -> SetupRecord:
    """Of a method's node: all that it was made from, and all that its exit rule asks about."""
    setup, lineage = node.experiment.setup, node.lineage()
    made_from = [earlier.job for earlier in lineage if isinstance(earlier.job, Method)]
    needed = [model for earlier in lineage for model in earlier.checkpoints.values()]
    asked_methods, asked_models = _asked_by_rule(made_from[-1], setup)
    # Of two variants of one method the later counts, so the node's own comes last.
    methods = [*made_from, *asked_methods, made_from[-1]]
    models = [setup.backbone, setup.baseline, *needed, *asked_models]
    names = _public_names(model.name for model in models)
    record = SetupRecord(
        plugin=plugins_of(type(method) for method in methods),
        text_columns=setup.task.text_columns,
        label_column=setup.task.label_column,
        train_rows=setup.train_rows,
        unlabelled_rows=setup.unlabelled_rows,
        given_outputs=setup.given_outputs,
        backbone=names[setup.backbone.name],
        baseline=names[setup.baseline.name],
        shapes={names[model.name]: model.shape.stored() for model in models},
        options={method.name: _renamed(method.stored_options(), names) for method in methods},
        composed={name: entry.method for name, entry in config.compose.items()},
    )
    return publishable(record)


def rebuilt_setup(record: SetupRecord, task: Task, tokenizer: Tokenizer, known: Mapping[str, type[Method]]) -> Setup:
    """Nothing is fetched: a checkpoint is only its shape, with the tokenizer that is given.

    Its `method` raises UnknownMethod for one that is not among those `known`.
    """

    def method(name: str) -> Method:
        base = record.composed.get(name, name)
        if base not in known:
            raise UnknownMethod(base)
        kind = known[base]
        stored = kind.former_values() | record.options.get(name, {})
        # An option may have been removed since. If that changes the rule, the caller's check of it fails.
        return kind.parse({key: value for key, value in stored.items() if key in kind.model_fields}, f"{name} option")

    def checkpoint(name: str) -> Checkpoint:
        if name not in record.shapes:
            name = without_folders(name)
        if name not in record.shapes:
            raise InputError(f"An exit rule asks about {name!r}, which was not among its method's `needs`.")
        return Checkpoint(name=name, revision="", shape=Shape.restored(record.shapes[name]), tokenizer=tokenizer)

    return Setup(
        task=replace(task, text_columns=record.text_columns, label_column=record.label_column),
        train_rows=record.train_rows,
        unlabelled_rows=record.unlabelled_rows,
        backbone=checkpoint(record.backbone),
        baseline=checkpoint(record.baseline),
        checkpoint=checkpoint,
        method=method,
        given_outputs=record.given_outputs,
    )


def save_setup(trace_file: Path, record: SetupRecord) -> None:
    """Add it to the file's arrays."""
    with zipfile.ZipFile(trace_file, "a", zipfile.ZIP_DEFLATED) as archive, archive.open(f"{ARRAY}.npy", "w") as member:
        np.save(member, np.array(record.model_dump_json()))


def plugins_of(kinds: Iterable[type[Method]]) -> str:
    """The files and packages that define them. Empty if all are built in."""
    origins = dict.fromkeys(origin(kind) for kind in kinds)
    return " and ".join(name for name in origins if name)


def _asked_by_rule(method: Method, setup: Setup) -> tuple[list[Method], list[Checkpoint]]:
    methods: list[Method] = []
    models: list[Checkpoint] = []

    def noted_method(name: str) -> Method:
        methods.append(setup.method(name))
        return methods[-1]

    def noted_checkpoint(name: str) -> Checkpoint:
        models.append(setup.checkpoint(name))
        return models[-1]

    method.exit_rule(replace(setup, method=noted_method, checkpoint=noted_checkpoint))
    return methods, models


def _public_names(names: Iterable[str]) -> dict[str, str]:
    """Without their folders, and still distinct: `a/model` and `b/model` may be of different shapes."""
    public: dict[str, str] = {}
    for number, name in enumerate(dict.fromkeys(names), 1):
        short = without_folders(name)
        public[name] = f"{short} ({number})" if short in public.values() else short
    return public


def _renamed(value: Any, names: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _renamed(item, names) for key, item in value.items()}
    if isinstance(value, list):
        return [_renamed(item, names) for item in value]
    return names.get(value, value) if isinstance(value, str) else value
