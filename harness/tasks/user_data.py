"""A task from the user's own rows."""

import json
import logging
import sys
from collections import Counter, deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from harness.tasks import labels, totals
from harness.tasks.columns import NoHeader, mark
from harness.tasks.formats.cells import column_key, texts_of
from harness.tasks.scores import scores
from harness.tasks.several import HOW_TO_ASK, SEPARATORS, lists_labels, split_cells, warn_of_lists
from harness.tasks.sources import open_table, quick_count, source_name
from harness.tasks.spec import LABEL_NAME, MAX_CLASSES, MAX_MARKS, MAX_ROWS, DataSpec
from harness.tasks.splits import copied, stratified
from harness.tasks.task import Inputs, Split, Task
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


def class_names(rows: Labelled, spec: DataSpec, more: Sequence[str] = ()) -> tuple[str, ...]:
    """The classes in the order of the logits, or none for regression.

    `more` are classes that a model has and the rows may lack. They come last, except that F1's class has index 1.
    """
    if spec.positive and spec.metric != "f1":
        log.warning("The positive class %r has no effect: only --metric f1 has one.", spec.positive)
    if spec.regression:
        return ()
    known = labels.matched([*rows.written, *rows.label_columns], more)
    spellings = {*zip(rows.written, rows.labels, strict=True), *((name, name) for name in rows.label_columns)}
    present = {known.get(written, label) for written, label in spellings}
    classes = tuple(dict.fromkeys([*labels.ordered(present), *more]))
    if spec.metric == "f1":
        return labels.positive_last(rows.name, classes, spec.positive.strip())
    return classes


def split_of(rows: Labelled, classes: tuple[str, ...]) -> Split:
    """The rows with their labels as indices into `classes` or as a mark for each, or as scores if there are none."""
    if not classes:
        values = np.array(scores(rows.name, rows.labels, rows.numbers), np.float64)
    elif problem := unknown_labels(rows, classes):
        raise InputError(problem)
    else:
        index = {name: position for position, name in enumerate(classes)}
        known = labels.matched(rows.written, classes)
        values = np.array([index[known[label]] for label in rows.written], int)
    if rows.several_labels:
        values = _as_marks(rows, classes, values)
    return Split(Inputs(rows.texts), values, np.arange(len(rows)))


def _as_marks(rows: Labelled, classes: tuple[str, ...], indices: np.ndarray) -> np.ndarray:
    """[rows, labels] whether each row has each."""
    if len(rows) * len(classes) > MAX_MARKS:
        raise InputError(f"{rows.name} is past the limit of {MAX_MARKS:,} rows times labels. Use a sample of it.")
    lacking = set(classes) - set(labels.matched(rows.label_columns, classes).values())
    if rows.label_columns and lacking:
        raise InputError(
            f"{rows.name} has no column for {labels.listing(labels.ordered(lacking))}. Each label needs one."
        )
    marks = np.zeros((len(rows), len(classes)), bool)
    marks[rows.owners, indices] = True
    return marks


def unknown(rows: Labelled, classes: Sequence[str]) -> set[str]:
    """The labels that are not among `classes` in any spelling."""
    return set(rows.written) - labels.matched(rows.written, classes).keys()


def unknown_labels(rows: Labelled, classes: Sequence[str]) -> str:
    """What to say of labels that are not among `classes`, if there are any."""
    strangers = unknown(rows, classes)
    if not strangers:
        return ""
    first = next(index for index, label in enumerate(rows.written) if label in strangers)
    number, label = rows.numbers[rows.owners[first] if rows.owners else first], rows.written[first]
    others = f" Nor are {labels.listing(labels.ordered(strangers - {label}))}." if len(strangers) > 1 else ""
    return (
        f"{rows.name}, row {number}: the label {label[:60]!r} is not among the classes trained on "
        f"({labels.listing(classes)}).{others} Mend or remove such rows, or add training rows with their labels."
    )


def single_label(rows: Labelled, spec: DataSpec) -> str:
    """What to say if every row has the same label."""
    values = scores(rows.name, rows.labels, rows.numbers) if spec.regression else rows.answers()
    if len(set(values)) > 1:
        return ""
    if rows.several_labels:
        return f"Every row of {rows.name} has the same labels, or none. Training needs rows that differ. Check --label."
    kind = "score" if spec.regression else "class"
    return (
        f"{rows.name} has a single {kind}: {rows.label_column!r} is {rows.labels[0][:60]!r} in every row. "
        "Training needs at least two. Check --label."
    )


def read_eval(train: Labelled, spec: DataSpec) -> Labelled:
    """The rows to score, with a warning if other columns were inferred for them than for `train`."""
    rows = read_labelled(spec.eval, spec, train.several_labels)
    ours = (*rows.text_columns, rows.label_column)
    theirs = (*train.text_columns, train.label_column)
    if rows.headed and train.headed and list(map(column_key, ours)) != list(map(column_key, theirs)):
        log.warning("%s has the columns %s in place of %s.", rows.name, labels.listing(ours), labels.listing(theirs))
    return rows


def overlap(train: Labelled, scored: Labelled) -> int:
    """The scored rows that are copies of a training row."""
    return int(copied(scored.texts, train.texts).sum())


def read_own(name: str, spec: DataSpec) -> tuple[Task, dict[str, Split]]:
    """The task, and its `train` and `dev` rows."""
    if not spec.train:
        raise InputError(f"The task {name!r} has no training data. Give --train, or `train` in its settings.")
    rows = read_labelled(spec.train, spec)
    if problem := single_label(rows, spec):
        raise InputError(problem)
    classes = class_names(rows, spec)
    train = split_of(rows, classes)
    if spec.eval:
        scored = read_eval(rows, spec)
        dev = split_of(scored, classes)
        note = _note_of_copies(rows, scored)
    else:
        train, dev = _set_aside(rows.name, train, spec)
        note = (
            f"Scored on {len(dev):,} of the {len(rows):,} rows of {rows.name}, set aside by a seeded stratified split "
            "that keeps copies of a text on one side."
        )
    if len(np.unique(dev.labels, axis=0)) == 1:
        log.warning("%s: every scored row has the same label, so its scores say little.", name)
    task = Task(
        name=name,
        title=name,
        metric=spec.metric or ("micro-f1" if rows.several_labels else "accuracy"),
        labels=classes,
        several_labels=rows.several_labels,
        note=note,
        # An export looks for these in other files, where a column's number may be another.
        text_columns=rows.text_columns if rows.headed else ("text", "text2")[: len(rows.text_columns)],
        label_column=rows.label_column if rows.headed or rows.label_columns else LABEL_NAME,
    )
    return task, {"train": train, "dev": dev}


def _note_of_copies(train: Labelled, scored: Labelled) -> str:
    copies = overlap(train, scored)
    if not copies:
        return ""
    note = f"{copies:,} of the {len(scored):,} rows of {scored.name} are copies of a text in {train.name}."
    log.warning("%s They flatter the scores.", note)
    return note


def _set_aside(name: str, rows: Split, spec: DataSpec) -> tuple[Split, Split]:
    """The rows to train on, and those to score."""
    aside = stratified(rows, spec.eval_share, spec.regression)
    if not aside.any():
        raise InputError(
            f"{name} has too few different texts to set any aside for scoring, as each class keeps one. "
            "Add rows, or give --eval."
        )
    return rows.take(np.flatnonzero(~aside)), rows.take(np.flatnonzero(aside))
