"""The pool of unlabelled rows: texts for students to learn from, and some that no model is trained on."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from harness.digest import digest
from harness.tasks.columns import Header, NoHeader
from harness.tasks.formats.cells import column_key
from harness.tasks.sources import open_table, source_name
from harness.tasks.spec import MAX_UNLABELLED, TEXT_NAMES, DataSpec
from harness.tasks.splits import text_key
from harness.tasks.task import Inputs, Task
from reports.errors import InputError
from reports.records import PoolRecord

log = logging.getLogger("harness")
HELD_OUT_SHARE, MAX_HELD_OUT = 0.2, 5000
Texts = tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Pool:
    """Distinct texts, in the order of their hashes: so the first few are a random sample, whatever the file's order."""

    train: Inputs
    held_out: Inputs
    record: PoolRecord


def read_pool(spec: DataSpec, task: Task, *, judged: Iterable[Inputs], train: Inputs, whole_train: Inputs) -> Pool:
    """The rows of `spec.unlabelled` that add something, or a sample of them.

    Args:
        judged: The scored and holdout texts, whose copies are dropped.
        train: The texts that are trained on in any case.
        whole_train: Those that a given baseline may have seen, so that none is held out.
    """
    forbidden = {text_key(row) for inputs in judged for row in inputs.texts}
    known = set(map(text_key, train.texts))
    kept: dict[bytes, Texts] = {}
    rows = copies = 0
    for row in _texts(spec, task):
        key = text_key(row)
        rows += 1
        if key in forbidden:
            copies += 1
        elif key not in known and any(map(str.strip, row)):
            kept.setdefault(key, row)
        if len(kept) > 2 * MAX_UNLABELLED:
            kept = _sample(kept)
    name = source_name(spec.unlabelled)
    if not kept:
        raise InputError(
            f"{name} adds no text: each of its {rows:,} rows is empty, or a copy of a training or scored text. "
            "Give other rows as --unlabelled, or leave it out."
        )
    if len(kept) > MAX_UNLABELLED:
        log.warning("%s: a sample of %s unlabelled texts is taken, which is the limit.", name, f"{MAX_UNLABELLED:,}")
    to_train, held_out = _parts(_sample(kept), seen=set(map(text_key, whole_train.texts)))
    record = PoolRecord(
        source=name,
        rows=rows,
        copies=copies,
        train=len(to_train),
        held_out=len(held_out),
        fingerprint=digest([to_train.fingerprint, held_out.fingerprint]),
    )
    return Pool(train=to_train, held_out=held_out, record=record)


def _sample(texts: dict[bytes, Texts]) -> dict[bytes, Texts]:
    return {key: texts[key] for key in sorted(texts)[:MAX_UNLABELLED]}


def _parts(texts: dict[bytes, Texts], seen: set[bytes]) -> tuple[Inputs, Inputs]:
    """To train on, and held out. A hash's last byte decides, as its first ones chose the sample."""
    drawn = [key for key in texts if key[-1] < 256 * HELD_OUT_SHARE and key not in seen]
    held_out = set(drawn[:MAX_HELD_OUT])
    return (
        Inputs([row for key, row in texts.items() if key not in held_out]),
        Inputs([row for key, row in texts.items() if key in held_out]),
    )


def _texts(spec: DataSpec, task: Task) -> Iterator[Texts]:
    named = spec.model_copy(update={"text": spec.text or task.text_columns})
    with open_table(spec.unlabelled, named) as table:
        for (_, row, _), _ in table.select(_text_columns(table.header, spec, task), ()):
            yield row


def _text_columns(header: Header, spec: DataSpec, task: Task) -> list[int]:
    """Those that the training rows have, that are asked for, or that look like texts."""
    headless = isinstance(header, NoHeader)
    if len(header.keys) == len(task.text_columns) == 1 and (headless or header.keys[0] in TEXT_NAMES):
        return [0]
    has_ours = all(column_key(name) in header.keys for name in task.text_columns)
    names = task.text_columns if has_ours else spec.text
    label = task.label_column if column_key(task.label_column) in header.keys else ""
    found = header.texts(spec.model_copy(update={"text": names, "label": label, "label_columns": ()}))
    if len(found) != len(task.text_columns):
        raise InputError(f"{header.source} has one text a row, but the training rows are pairs. Give it both columns.")
    return found
