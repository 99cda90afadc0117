"""A row whose trace file has no `SetupRecord`, as in runs of format version 1: what its record would have said.

It is pieced together from the row, the run's settings, the store's entries and the stored models. The rule that comes
of it is held to the scored exits, like any other.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from harness.models.flops import Shape
from harness.store import Store
from harness.sweep.config import Config
from harness.sweep.setups import plugins_of
from harness.tasks.task import Task
from harness.training.method import Method
from reports.privacy import publishable
from reports.records import Row, TaskRecord
from reports.setups import SetupRecord

PATIENCE = {"tolerance": 0.1, "mix": False}
RULE_DEFAULTS: dict[str, dict[str, Any]] = {"pabee": PATIENCE, "albert-pabee": PATIENCE, "int8": {"at": None}}
"""What such runs took for the options that only a rule reads, which are in no entry. Never change a value."""


def inferred_setup(
    row: Row,
    task: Task,
    record: TaskRecord,
    *,
    config: Config,
    store: Store,
    known: Mapping[str, type[Method]],
    own_shapes: Sequence[Shape],
    baseline_shape: Shape,
) -> SetupRecord:
    """`own_shapes` are those of the encoders of the row's model. In such a run the baseline is the backbone."""
    composed = {name: entry.method for name, entry in config.compose.items()}
    bases = {name: name for name in known} | composed
    identities = _lineage(store, row.model_key or "")
    options = {}
    for name, base in bases.items():
        if base not in known:
            continue
        trained = [identity["options"] for identity in identities if identity["job"] == known[base].__name__]
        if trained or name in row.options.values():
            options[name] = RULE_DEFAULTS.get(base, {}) | _configured(config, row.task, base, name)
            options[name] |= trained[0] if trained else {}
    options[row.method] = row.options
    # A model's encoders are made from its checkpoints in their order. One that ends a cascade is the baseline's.
    shapes = dict(zip(row.checkpoints, own_shapes, strict=False)) | {record.backbone: baseline_shape}
    setup = SetupRecord(
        plugin=plugins_of(known[bases[name]] for name in options if bases.get(name) in known),
        text_columns=task.text_columns,
        label_column=task.label_column,
        train_rows=record.conditions.rows["train"],
        given_outputs=identities[0]["given"],
        backbone=record.backbone,
        baseline=record.backbone,
        shapes={name: shape.stored() for name, shape in shapes.items()},
        options=options,
        composed=composed,
    )
    return publishable(setup)


def _lineage(store: Store, key: str) -> list[dict[str, Any]]:
    """The `identity` of an entry, and then of all that it was made from and that is still stored."""
    identity = store.entry(key).get("identity")
    if identity is None:
        return []
    return [identity, *(earlier for need in identity["inputs"].values() for earlier in _lineage(store, need))]


def _configured(config: Config, task: str, base: str, name: str) -> dict[str, Any]:
    """As `Config.method` takes them, but unchecked: today's class may have other options."""
    values = dict(config.training)
    for owner in (base, name):
        values |= config.options.get(owner, {}) | config.task_options.get(task, {}).get(owner, {})
    return values
