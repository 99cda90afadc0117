"""Rows laid out as tables and figures show them: a line for each method and target, a column for each split."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from statistics import fmean

from reports.merge import Merged
from reports.metrics import pooled_speedup
from reports.records import TABLE1, Record, Row
from reports.uncertainty import Scores, scores_of

Column = tuple[str, str]
"""A task and a split."""
PAPER_COLUMNS = [("mnli", "matched"), ("mnli", "mismatched")] + [
    (task, "dev") for task in ("mrpc", "qnli", "qqp", "rte", "sst2")
]
SPLIT_SUFFIXES = {"dev": "", "matched": "-m", "mismatched": "-mm"}
KINDS = ("baseline", "fixed", "static", "dynamic")


@dataclass(frozen=True)
class Line:
    """A method at a target."""

    target: float
    kind: str
    method: str
    title: str
    family: str = field(default="", compare=False)

    @classmethod
    def of(cls, row: Row) -> "Line":
        return cls(row.target, row.kind, row.method, row.title, row.family)

    @property
    def order(self) -> tuple[float, int, int, str, str]:
        """By target, static before dynamic, and then as in the paper, or by family."""
        return self.target, KINDS.index(self.kind), [*TABLE1, self.method].index(self.method), self.family, self.method

    @property
    def heading(self) -> str:
        if self.kind == "fixed":
            return "One speed"
        return "" if self.kind == "baseline" else f"~{self.target:g}x, {self.kind}"


class Grid:
    """Each place holds one row per seed, in the order of the seeds."""

    def __init__(self, merged: Merged) -> None:
        self.tasks = merged.tasks
        self.places: dict[tuple[Line, Column], list[Row]] = {}
        for row in sorted(merged.rows, key=lambda row: row.seed):
            self.places.setdefault((Line.of(row), (row.task, row.split)), []).append(row)
        self.lines = sorted({line for line, _ in self.places}, key=lambda line: line.order)
        self.baseline = next((line for line in self.lines if line.kind == "baseline"), None)
        columns = {column for _, column in self.places}
        self.columns = sorted(columns, key=(PAPER_COLUMNS + sorted(columns)).index)
        self.names = {(task, split): merged.tasks[task].title + _suffix(split) for task, split in columns}

    def rows(self, line: Line, column: Column) -> list[Row]:
        return self.places.get((line, column), [])

    def scored(self, column: Column) -> dict[Line, list[Row]]:
        """The lines that have a score at every seed."""
        return {line: rows for line in self.lines if mean(rows := self.rows(line, column), "score") is not None}

    @cached_property
    def by_seed(self) -> dict[tuple[Line, Column, int], Scores]:
        found = {}
        for column in self.columns:
            rows = [row for line in self.lines for row in self.rows(line, column) if row.score is not None]
            for row, scores in zip(rows, scores_of(self.tasks[column[0]], rows), strict=True):
                found[Line.of(row), column, row.seed] = scores
        return found

    def scores(self, line: Line | None, column: Column) -> Scores | None:
        """None unless every seed has a score."""
        if line is None or mean(rows := self.rows(line, column), "score") is None:
            return None
        return Scores.join([self.by_seed[line, column, row.seed] for row in rows])

    def kept(self, line: Line, column: Column) -> float | None:
        """The line's score as a share of the baseline's."""
        score = mean(self.rows(line, column), "score")
        whole = self.baseline and mean(self.rows(self.baseline, column), "score")
        return score / whole if score is not None and whole and whole > 0 else None


def _suffix(split: str) -> str:
    clean, _, noise = split.partition("+")
    return SPLIT_SUFFIXES[clean] + f" with {noise}" * bool(noise)


@lru_cache(maxsize=1)
def grid_of(merged: Merged) -> Grid:
    """Shared, so that all formats and figures cost one bootstrap."""
    return Grid(merged)


def mean(rows: Sequence[Record], field: str) -> float | None:
    """Over the seeds, and only if every seed has it."""
    values = [getattr(row, field) for row in rows]
    return fmean(values) if values and None not in values else None


def mean_speedup(rows: Sequence[Row], kind: str) -> float:
    """In `layers`, `flops`, `latency` or `throughput`. Over the seeds."""
    return pooled_speedup([getattr(row, f"speedup_{kind}") for row in rows])
