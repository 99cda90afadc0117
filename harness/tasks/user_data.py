"""A task from the user's own rows."""

import logging
import sys
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from harness.tasks import labels, totals
from harness.tasks.columns import NoHeader
from harness.tasks.formats.cells import column_key, texts_of
from harness.tasks.scores import scores
from harness.tasks.several import refuse_several
from harness.tasks.sources import open_table, quick_count, source_name
from harness.tasks.spec import LABEL_NAME, MAX_CLASSES, MAX_ROWS, DataSpec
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

    def __len__(self) -> int:
        return len(self.labels)

    def empty_texts(self) -> list[int]:
        """The numbers of the rows in which a text is empty or only white space."""
        return [number for number, row in zip(self.numbers, self.texts, strict=True) if not all(map(str.strip, row))]


def read_labelled(source: str, spec: DataSpec) -> Labelled:
    """Every example of a source. One without a label is an error."""
    rows, last = _read(source, spec)
    if not spec.verbatim:
        _drop_totals_and_units(source, rows, last, spec)
    if not rows:
        raise InputError(f"{source} has no rows below its header.")
    if "" in rows.labels:
        number = rows.numbers[rows.labels.index("")]
        raise InputError(
            f"{source}, row {number}: the label ({rows.label_column!r}) is empty. Fill it in or remove the row."
        )
    if empty := rows.empty_texts():
        log.warning("%s: rows with an empty text are kept: %d, the first in row %d.", rows.name, len(empty), empty[0])
    if spec.regression or spec.verbatim:
        return rows
    refuse_several(source, rows.labels, rows.numbers)
    names = labels.one_spelling(Counter(rows.labels))
    if others := [label for label, name in names.items() if label != name]:
        log.info("%s: other spellings of a class are read as that class: %s.", rows.name, labels.listing(others))
        rows = replace(rows, labels=[names[label] for label in rows.labels])
    counts = Counter(rows.labels)
    labels.warn_of_lookalikes(rows.name, counts)
    labels.warn_of_many(rows.name, rows.label_column, counts)
    return rows


def _read(source: str, spec: DataSpec) -> tuple[Labelled, deque[Sequence[Any]]]:
    """Every row, and all the cells of the last few."""
    too_long = InputError(f"{source} is past the limit of {MAX_ROWS:,} rows. Use a sample of it.")
    if quick_count(source, spec) > MAX_ROWS:
        raise too_long
    classes: set[str] = set()
    last: deque[Sequence[Any]] = deque(maxlen=totals.TOTAL_ROWS)
    with open_table(source, spec) as table:
        texts = table.header.texts(spec)
        column = table.header.label(spec, texts)
        rows = Labelled(
            texts=[],
            labels=[],
            written=[],
            numbers=[],
            text_columns=tuple(table.header.names[index] for index in texts),
            label_column=table.header.names[column],
            name=source_name(source),
            headed=not isinstance(table.header, NoHeader),
        )
        for (number, row, (written,)), cells in table.select(texts, [column]):
            label = sys.intern(written.strip())
            if rows.headed and label == rows.label_column and row == rows.text_columns:
                raise InputError(f"{source}, row {number} repeats the header. Remove it.")
            if not rows.headed and {column_key(label), column_key(row[0])} <= spec.expected_names:
                raise InputError(f"{source}, row {number} looks like the header. Remove the rows above it.")
            rows.texts.append(row)
            rows.labels.append(label)
            rows.written.append(label)
            rows.numbers.append(number)
            last.append(cells)
            if not spec.regression:
                classes.add(label)
            if len(classes) > MAX_CLASSES:
                raise InputError(
                    f"{source}, row {number}: the labels in {rows.label_column!r} pass the limit of "
                    f"{MAX_CLASSES:,} classes. Check --label. {labels.REGRESSION_HINT}"
                )
            if len(rows.labels) > MAX_ROWS:
                raise too_long
    return rows, last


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
    known = labels.matched(rows.written, more)
    spellings = set(zip(rows.written, rows.labels, strict=True))
    present = {known.get(written, label) for written, label in spellings}
    classes = tuple(dict.fromkeys([*labels.ordered(present), *more]))
    if spec.metric == "f1":
        return labels.positive_last(rows.name, classes, spec.positive.strip())
    return classes


def split_of(rows: Labelled, classes: tuple[str, ...]) -> Split:
    """The rows with their labels as indices into `classes`, or as scores if there are none."""
    if not classes:
        values = np.array(scores(rows.name, rows.labels, rows.numbers), np.float64)
    elif problem := unknown_labels(rows, classes):
        raise InputError(problem)
    else:
        index = {name: position for position, name in enumerate(classes)}
        known = labels.matched(rows.written, classes)
        values = np.array([index[known[label]] for label in rows.written])
    return Split(Inputs(rows.texts), values, np.arange(len(rows)))


def unknown(rows: Labelled, classes: Sequence[str]) -> set[str]:
    """The labels that are not among `classes` in any spelling."""
    return set(rows.written) - labels.matched(rows.written, classes).keys()


def unknown_labels(rows: Labelled, classes: Sequence[str]) -> str:
    """What to say of labels that are not among `classes`, if there are any."""
    strangers = unknown(rows, classes)
    if not strangers:
        return ""
    first = next(index for index, label in enumerate(rows.written) if label in strangers)
    number, label = rows.numbers[first], rows.written[first]
    others = f" Nor are {labels.listing(labels.ordered(strangers - {label}))}." if len(strangers) > 1 else ""
    return (
        f"{rows.name}, row {number}: the label {label[:60]!r} is not among the classes trained on "
        f"({labels.listing(classes)}).{others} Mend or remove such rows, or add training rows with their labels."
    )


def single_label(rows: Labelled, spec: DataSpec) -> str:
    """What to say if every row has the same label."""
    values = scores(rows.name, rows.labels, rows.numbers) if spec.regression else rows.labels
    if len(set(values)) > 1:
        return ""
    kind = "score" if spec.regression else "class"
    return (
        f"{rows.name} has a single {kind}: {rows.label_column!r} is {rows.labels[0][:60]!r} in every row. "
        "Training needs at least two. Check --label."
    )


def read_eval(train: Labelled, spec: DataSpec) -> Labelled:
    """The rows to score, with a warning if other columns were inferred for them than for `train`."""
    rows = read_labelled(spec.eval, spec)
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
    if len(np.unique(dev.labels)) == 1:
        log.warning("%s: every scored row has the same label, so its scores say little.", name)
    task = Task(
        name=name,
        title=name,
        metric=spec.metric or "accuracy",
        labels=classes,
        note=note,
        # An export looks for these in other files, where a column's number may be another.
        text_columns=rows.text_columns if rows.headed else ("text", "text2")[: len(rows.text_columns)],
        label_column=rows.label_column if rows.headed else LABEL_NAME,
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
