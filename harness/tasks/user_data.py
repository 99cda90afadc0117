"""A task from the user's own rows."""

import logging
from collections.abc import Sequence

import numpy as np

from harness.tasks import labels
from harness.tasks.formats.cells import column_key
from harness.tasks.labelled import Labelled, read_labelled
from harness.tasks.scores import scores
from harness.tasks.spec import LABEL_NAME, MAX_MARKS, DataSpec
from harness.tasks.splits import copied, stratified
from harness.tasks.task import Inputs, Split, Task
from reports.errors import InputError

log = logging.getLogger("harness")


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
