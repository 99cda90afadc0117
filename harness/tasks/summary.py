"""What was read from a user's data, so that it can be checked before training."""

import logging
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np

from harness.tasks import labels, user_data
from harness.tasks.labelled import Labelled, read_labelled
from harness.tasks.scores import scores as read_scores
from harness.tasks.spec import DataSpec
from harness.tasks.splits import text_key

log = logging.getLogger("harness")
SHOWN_CLASSES = 50


@dataclass(frozen=True, kw_only=True)
class Spread:
    min: float
    median: float
    p95: float
    max: float

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        low, median, p95, high = np.percentile(values, [0, 50, 95, 100]).tolist()
        return cls(min=low, median=median, p95=p95, max=high)

    def __str__(self) -> str:
        return f"min {self.min:.12g}, median {self.median:.12g}, 95th percentile {self.p95:.12g}, max {self.max:.12g}"


@dataclass(frozen=True, kw_only=True)
class DataSummary:
    """One source. `str` gives the text that `bench data` prints."""

    source: str
    text_columns: tuple[str, ...]
    label_column: str
    rows: int
    labels: dict[str, int]
    """The rows of each class. Empty for regression."""
    scores: Spread | None
    """The labels of a regression task."""
    length_characters: dict[str, Spread]
    """For each column of texts."""
    empty_texts: int
    """Rows in which a text is empty."""
    duplicates: int
    """Rows that are copies of an earlier one, but for letter case and white space."""
    conflicts: int
    """Texts whose copies have different labels."""
    labels_per_row: Spread | None = None
    """Where a row has several."""
    unlabelled: int = 0
    """Of such rows, those that have none."""
    eval: "DataSummary | None" = None
    overlap: int | None = None
    """Rows of `eval` that are copies of one here."""
    eval_only_labels: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        facts = [
            ("rows", f"{self.rows:,}"),
            ("text", ", ".join(map(repr, self.text_columns))),
            ("label", repr(self.label_column) if self.label_column else "a column for each"),
            *self._label_facts(),
            *(("length", f"{name!r}, in characters: {spread}") for name, spread in self.length_characters.items()),
            ("empty texts", f"{self.empty_texts:,}"),
            ("duplicates", f"{self.duplicates:,} (texts with conflicting labels: {self.conflicts:,})"),
        ]
        lines = [self.source, *(f"  {name:<13}{value}" for name, value in facts)]
        if self.eval:
            lines += ["", str(self.eval), ""]
            lines.append(f"Overlap: {self.overlap:,} of {self.eval.rows:,} eval rows are copies of a training text.")
        if self.eval_only_labels:
            lines.append(f"Labels only in eval: {labels.listing(self.eval_only_labels)}.")
        return "\n".join(lines)

    def _label_facts(self) -> list[tuple[str, str]]:
        if self.scores:
            return [("scores", str(self.scores))]
        shown = list(self.labels.items())[:SHOWN_CLASSES]
        width = len(f"{max(self.labels.values(), default=0):,}")
        facts = [("classes", f"{len(self.labels):,}")]
        if self.labels_per_row:
            facts.insert(0, ("labels a row", f"{self.labels_per_row}; none in {self.unlabelled:,} rows"))
        facts += [("", f"{count:>{width},}  {count / self.rows:6.1%}  {name[:60]!r}") for name, count in shown]
        if len(self.labels) > SHOWN_CLASSES:
            facts.append(("", "(--json lists the rest)"))
        return facts


def describe_data(train: Path | str, eval: Path | str | None = None, **spec_fields: Any) -> DataSummary:
    """Read data as a run would. A single class, or a label seen only in eval, is a warning here and an error there.

    `spec_fields` are those of `DataSpec`, such as `text` and `label`.
    """
    spec = DataSpec.parse({**spec_fields, "train": str(train), "eval": str(eval or "")}, "data option")
    rows = read_labelled(spec.train, spec)
    single = user_data.single_label(rows, spec)
    if single:
        log.warning("%s", single)
    classes = tuple(rows.labels[:1]) if single and spec.metric == "f1" else user_data.class_names(rows, spec)
    if not spec.eval:
        return _summary(rows, spec)
    scored = user_data.read_eval(rows, spec)
    if classes and (problem := user_data.unknown_labels(scored, classes)):
        log.warning("%s", problem)
    return replace(
        _summary(rows, spec),
        eval=_summary(scored, spec),
        overlap=user_data.overlap(rows, scored),
        eval_only_labels=tuple(labels.ordered(user_data.unknown(scored, classes))) if classes else (),
    )


def _summary(rows: Labelled, spec: DataSpec) -> DataSummary:
    scores = read_scores(rows.name, rows.labels, rows.numbers) if spec.regression else []
    answers = rows.answers()
    sets = [answer for answer in answers if isinstance(answer, frozenset)]
    counts = Counter(dict.fromkeys(rows.label_columns, 0))
    if not scores:
        counts.update(chain.from_iterable(sets) if sets else rows.labels)
    first: dict[Hashable, object] = {}
    conflicts = set()
    for key, label in zip(map(text_key, rows.texts), scores or answers, strict=True):
        if first.setdefault(key, label) != label:
            conflicts.add(key)
    return DataSummary(
        source=rows.name,
        text_columns=rows.text_columns,
        label_column=rows.label_column,
        rows=len(rows),
        labels={name: counts[name] for name in labels.ordered(counts)},
        scores=Spread.of(scores) if scores else None,
        length_characters={
            name: Spread.of([len(row[index]) for row in rows.texts]) for index, name in enumerate(rows.text_columns)
        },
        empty_texts=len(rows.empty_texts()),
        duplicates=len(rows) - len(first),
        conflicts=len(conflicts),
        labels_per_row=Spread.of([len(names) for names in sets]) if sets else None,
        unlabelled=sets.count(frozenset()),
    )
