"""A source's examples, with their labels as text."""

import json
import logging
import sys
from collections import Counter, deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from harness.tasks import labels, totals
from harness.tasks.columns import NoHeader, mark
from harness.tasks.formats.cells import column_key, texts_of
from harness.tasks.several import HOW_TO_ASK, SEPARATORS, lists_labels, split_cells, warn_of_lists
from harness.tasks.sources import open_table, quick_count, source_name
from harness.tasks.spec import MAX_CLASSES, MAX_ROWS, DataSpec
from reports.errors import InputError

log = logging.getLogger("harness")


@dataclass(frozen=True, kw_only=True)
class Labelled:
    """A source's examples."""

    texts: list[tuple[str, ...]]
    labels: list[str]
    """With one spelling for each class."""
    written: list[str]
    """The labels as the source spells them."""
    numbers: list[int]
    """Each row's number, as a spreadsheet or an editor shows it."""
    text_columns: tuple[str, ...]
    label_column: str
    name: str
    """The source, without its folder."""
    headed: bool
    """If not, its columns' names are their numbers."""
    owners: list[int] | None = None
    """Where a row has any number of labels: `labels` has those of all rows, and this has the row of each."""
    label_columns: tuple[str, ...] = ()
    """Where each label has a column. `label_column` is then empty."""

    def __len__(self) -> int:
        return len(self.texts)

    @property
    def several_labels(self) -> bool:
        return self.owners is not None

    def answers(self) -> Sequence[Hashable]:
        """Each row's label, or the set of them."""
        if self.owners is None:
            return self.labels
        by_row: list[list[str]] = [[] for _ in self.texts]
        for row, label in zip(self.owners, self.labels, strict=True):
            by_row[row].append(label)
        return [frozenset(names) for names in by_row]

    def empty_texts(self) -> list[int]:
        """The numbers of the rows in which a text is empty or only white space."""
        return [number for number, row in zip(self.numbers, self.texts, strict=True) if not all(map(str.strip, row))]


@dataclass
class Sightings:
    """What reading finds besides the examples. Rows go by their numbers."""

    last: deque[Sequence[Any]] = field(default_factory=lambda: deque(maxlen=totals.TOTAL_ROWS))
    """All the cells of the last few rows."""
    lists: set[int] = field(default_factory=set)
    """The rows whose labels are a list in the source's own format, or columns. They are held as JSON."""
    unclear: dict[int, str] = field(default_factory=dict)
    """The rows in which a label's column has neither a yes nor a no, with that column. Its cell is their label."""


def read_labelled(source: str, spec: DataSpec, several: bool | None = None) -> Labelled:
    """Every example of a source. `several` says whether a row has any number of labels, where that is settled."""
    objection = _objection_to_several(spec, several)
    if objection and (several or spec.several_labels):
        raise InputError(f"{source} is to have several labels a row. {objection}")
    rows, seen = _read(source, spec, may_list=not objection)
    if not spec.verbatim:
        _drop_totals_and_units(source, rows, seen.last, spec)
    if not rows:
        raise InputError(f"{source} has no rows below its header.")
    if seen.lists and objection:
        raise InputError(f"{source}, row {min(seen.lists)}: {rows.label_column!r} is a list of labels. {objection}")
    verbatim = spec.regression or spec.verbatim
    settled = several or spec.several_labels or seen.lists or rows.label_columns
    if settled or (not verbatim and lists_labels(source, rows.labels, rows.numbers, objection)):
        rows = _with_several_labels(source, rows, seen, spec.label_separator)
    elif "" in rows.labels:
        number = rows.numbers[rows.labels.index("")]
        hint = "" if objection else f" If a row may have any number of labels, {HOW_TO_ASK}."
        raise InputError(
            f"{source}, row {number}: the label ({rows.label_column!r}) is empty. Fill it in or remove the row.{hint}"
        )
    if empty := rows.empty_texts():
        log.warning("%s: rows with an empty text are kept: %d, the first in row %d.", rows.name, len(empty), empty[0])
    if verbatim:
        return rows
    if len(set(rows.labels)) > MAX_CLASSES:
        raise _too_many_classes(source, rows)
    names = labels.one_spelling(Counter(rows.labels))
    if others := [label for label, name in names.items() if label != name]:
        log.info("%s: other spellings of a class are read as that class: %s.", rows.name, labels.listing(others))
        rows = replace(rows, labels=[names[label] for label in rows.labels])
    counts = Counter(rows.labels)
    labels.warn_of_lookalikes(rows.name, counts)
    if not rows.several_labels:
        labels.warn_of_many(rows.name, rows.label_column, counts)
    if not rows.several_labels and not objection:
        warn_of_lists(rows.name, counts)
    return rows


def _objection_to_several(spec: DataSpec, several: bool | None) -> str:
    if spec.metric not in (None, "micro-f1", "macro-f1"):
        return f"Several labels are scored by --metric micro-f1 or macro-f1, not {spec.metric}."
    if several is False or spec.verbatim:
        return "The model, or the training rows, have one label a text."
    return ""


def _read(source: str, spec: DataSpec, may_list: bool) -> tuple[Labelled, Sightings]:
    """Every row, with its labels as one text."""
    too_long = InputError(f"{source} is past the limit of {MAX_ROWS:,} rows. Use a sample of it.")
    if quick_count(source, spec) > MAX_ROWS:
        raise too_long
    classes: set[str] = set()
    seen = Sightings()
    with open_table(source, spec) as table:
        texts = table.header.texts(spec)
        marked = table.header.label_columns(spec, texts) if may_list else []
        columns = marked or [table.header.label(spec, texts)]
        names = tuple(table.header.names[index] for index in columns)
        rows = Labelled(
            texts=[],
            labels=[],
            written=[],
            numbers=[],
            text_columns=tuple(table.header.names[index] for index in texts),
            label_column="" if marked else names[0],
            label_columns=names if marked else (),
            name=source_name(source),
            headed=not isinstance(table.header, NoHeader),
        )
        for (number, row, written), cells in table.select(texts, columns):
            label = written[0].strip()
            if rows.headed and label == names[0] and row == rows.text_columns:
                raise InputError(f"{source}, row {number} repeats the header. Remove it.")
            if not rows.headed and {column_key(label), column_key(row[0])} <= spec.expected_names:
                raise InputError(f"{source}, row {number} looks like the header. Remove the rows above it.")
            if marked:
                label = _marked_labels(dict(zip(names, written, strict=True)), number, seen)
            elif isinstance(cells[columns[0]], list):
                seen.lists.add(number)
            label = sys.intern(label)
            rows.texts.append(row)
            rows.labels.append(label)
            rows.written.append(label)
            rows.numbers.append(number)
            seen.last.append(cells)
            if not spec.regression and not any(sign in label for sign in spec.label_separator + SEPARATORS):
                classes.add(label)  # combinations of labels may be many more
            if len(classes) > MAX_CLASSES:
                raise _too_many_classes(f"{source}, row {number}", rows)
            if len(rows.labels) > MAX_ROWS:
                raise too_long
    return rows, seen


def _too_many_classes(where: str, rows: Labelled) -> InputError:
    return InputError(
        f"{where}: the labels in {rows.label_column!r} pass the limit of {MAX_CLASSES:,} classes. Check --label. "
        f"{labels.REGRESSION_HINT}"
    )


def _marked_labels(cells: dict[str, str], number: int, seen: Sightings) -> str:
    """From a row's cell for each label."""
    for name, cell in cells.items():
        if mark(cell) is None:
            seen.unclear[number] = name
            return cell.strip()
    seen.lists.add(number)
    return json.dumps([name for name, cell in cells.items() if mark(cell)])


def _with_several_labels(source: str, rows: Labelled, seen: Sightings, separator: str) -> Labelled:
    cells = dict(zip(rows.numbers, rows.labels, strict=True))
    for number, column in seen.unclear.items():
        if number in cells:  # unless it held totals
            raise InputError(f"{source}, row {number}: {column!r} is {cells[number][:60]!r}. Write 1 or 0.")
    listed = {number: json.loads(cell) for number, cell in cells.items() if number in seen.lists}
    plain = [number for number in cells if number not in seen.lists]
    listed.update(zip(plain, split_cells(source, [cells[number] for number in plain], plain, separator), strict=True))
    owners, names = [], []
    for row, number in enumerate(rows.numbers):
        for name in filter(None, map(str.strip, listed[number])):
            owners.append(row)
            names.append(sys.intern(name))
    counts = (f"{len(names) / len(rows):.2g}", f"{len(rows) - len(set(owners)):,}")
    log.info("%s: a row has several labels, %s on average. Rows with none: %s.", rows.name, *counts)
    return replace(rows, labels=names, written=names, owners=owners)


def _drop_totals_and_units(source: str, rows: Labelled, last: deque[Sequence[Any]], spec: DataSpec) -> None:
    def drop(part: slice, kind: str) -> None:
        for number in rows.numbers[part]:
            log.info("%s: row %d holds %s, and is not read as an example.", rows.name, number, kind)
        del rows.texts[part], rows.labels[part], rows.written[part], rows.numbers[part]

    if rows and totals.is_units(rows.texts[0], rows.labels):
        drop(slice(1), "units")
    kept = min(len(last), len(rows))
    ending = [totals.LastRow(rows.numbers[at], rows.texts[at], texts_of(last[at])) for at in range(-kept, 0)]
    if count := totals.count_totals(source, ending, rows.labels, spec.regression):
        drop(slice(-count, None), "totals")
