"""The two tables, as cells: scores at equal cost (the paper's Table 1), and what each method costs."""

from dataclasses import dataclass
from statistics import fmean, harmonic_mean

from reports.merge import Merged
from reports.notes import MISSED_MARK, clock_margin, cost_notes, score_notes
from reports.records import TABLE1, Row

Column = tuple[str, str]
"""A task and a split."""
PAPER_COLUMNS = [("mnli", "matched"), ("mnli", "mismatched")] + [
    (task, "dev") for task in ("mrpc", "qnli", "qqp", "rte", "sst2")
]
SPLIT_SUFFIXES = {"dev": "", "matched": "-m", "mismatched": "-mm"}
KINDS = ("baseline", "static", "dynamic")
ABSENT, COLLAPSED_MARK = "-", " collapsed"


@dataclass(frozen=True)
class Cell:
    text: str
    bold: bool = False


@dataclass(frozen=True)
class Group:
    """Rows under one heading, which may be empty."""

    heading: str
    rows: list[list[Cell]]


@dataclass(frozen=True)
class Table:
    caption: str
    header: list[str]
    groups: list[Group]
    notes: list[str]


@dataclass(frozen=True)
class Line:
    """A method at a target: a line of either table."""

    target: float
    kind: str
    method: str
    title: str


@dataclass(frozen=True)
class Standing:
    """A cell of Table 1 before it is ranked."""

    text: str
    score: float | None = None
    ranked: bool = False
    marks: frozenset[str] = frozenset()

    @property
    def marked_text(self) -> str:
        return self.text + "".join(mark for mark in (MISSED_MARK, COLLAPSED_MARK) if mark in self.marks)


class Grid:
    """Rows by line and column. Each place holds one row per seed."""

    def __init__(self, merged: Merged) -> None:
        self.places: dict[tuple[Line, Column], list[Row]] = {}
        for row in merged.rows:
            line = Line(row.target, row.kind, row.method, row.title)
            self.places.setdefault((line, (row.task, row.split)), []).append(row)
        methods = [*TABLE1, *sorted({row.method for row in merged.rows})]
        self.lines = sorted(
            {line for line, _ in self.places},
            key=lambda line: (line.target, KINDS.index(line.kind), methods.index(line.method)),
        )
        columns = {column for _, column in self.places}
        self.columns = sorted(columns, key=(PAPER_COLUMNS + sorted(columns)).index)
        self.names = {(task, split): merged.tasks[task].title + SPLIT_SUFFIXES[split] for task, split in columns}

    def rows(self, line: Line, column: Column) -> list[Row]:
        return self.places.get((line, column), [])


def score_table(merged: Merged) -> Table:
    """Table 1 of Li et al. (2020): the baseline, then each target's static and dynamic methods."""
    grid = Grid(merged)
    header = ["Method", *(grid.names[column] for column in grid.columns)]
    standings = {line: [_standing(grid.rows(line, column)) for column in grid.columns] for line in grid.lines}
    if set(PAPER_COLUMNS) <= set(grid.columns):
        header.append("Average")
        for line_standings in standings.values():
            line_standings.append(_average(line_standings[: len(PAPER_COLUMNS)]))
    groups: dict[str, list[list[Cell]]] = {}
    for line in grid.lines:
        rivals = [standings[other] for other in grid.lines if other.target == line.target and line.kind != "baseline"]
        cells = [
            Cell(standing.marked_text, _is_best(standing, [rival[index] for rival in rivals]))
            for index, standing in enumerate(standings[line])
        ]
        heading = "" if line.kind == "baseline" else f"~{line.target:g}x, {line.kind}"
        groups.setdefault(heading, []).append([Cell(line.title), *cells])
    caption = "Score in percent (speed-up reached) at each target"
    return Table(caption, header, [Group(*group) for group in groups.items()], score_notes(merged))


def cost_table(merged: Merged) -> Table:
    """Counted and measured costs per example, each with its speed-up, and the training time."""
    grid = Grid(merged)
    groups = []
    for column in grid.columns:
        places = ((line, rows) for line in grid.lines if (rows := grid.rows(line, column)))
        lines = [_cost_cells(line, rows) for line, rows in places if all(row.score is not None for row in rows)]
        groups.append(Group(grid.names[column], lines))
    header = ["Method", "Target", "Layers", "GFLOPs", "Latency, ms", "p99, ms", "Examples/s", "Training, s"]
    return Table("Cost per example (speed-up), counted and on the clock", header, groups, cost_notes(merged))


def _standing(rows: list[Row]) -> Standing:
    score = _mean(rows, "score")
    if score is None:
        return Standing(next((row.status for row in rows if row.score is None), ABSENT))
    reached = harmonic_mean([getattr(row, f"speedup_{row.match}") for row in rows])
    missed, collapsed = any(row.status == "missed" for row in rows), any(row.collapsed for row in rows)
    marks = frozenset([MISSED_MARK] * missed + [COLLAPSED_MARK] * collapsed)
    # A method that is slower than its target has bought its score with more work than the others had.
    ranked = not collapsed and not (missed and reached < rows[0].target)
    return Standing(f"{score:.1f} ({reached:.2f}x)", score, ranked, marks)


def _average(standings: list[Standing]) -> Standing:
    scores = [standing.score for standing in standings if standing.score is not None]
    if len(scores) < len(standings):
        return Standing(ABSENT)
    marks = frozenset(mark for standing in standings for mark in standing.marks)
    return Standing(f"{fmean(scores):.1f}", fmean(scores), all(standing.ranked for standing in standings), marks)


def _is_best(standing: Standing, rivals: list[Standing]) -> bool:
    """As printed, so that two equal figures are both bold."""
    shown = [round(rival.score, 1) for rival in rivals if rival.ranked and rival.score is not None]
    return standing.ranked and standing.score is not None and round(standing.score, 1) == max(shown, default=None)


def _cost_cells(line: Line, rows: list[Row]) -> list[Cell]:
    def cost(field: str, speedup: str, scale: float = 1) -> str:
        if (value := _mean(rows, field)) is None:
            return ABSENT
        margin = max(clock_margin(row, speedup) for row in rows)
        reached = f"{harmonic_mean([getattr(row, speedup) for row in rows]):.2f}x" + f" ±{margin:.1%}" * (margin > 0)
        return f"{figure(value * scale)} ({reached})"

    p99 = _mean(rows, "latency_p99_ms")
    texts = [
        line.title,
        f"{line.target:g}x",
        cost("mean_layers", "speedup_layers"),
        cost("mean_flops", "speedup_flops", 1e-9),
        cost("latency_ms", "speedup_latency"),
        ABSENT if p99 is None else figure(p99),
        cost("throughput_per_s", "speedup_throughput"),
        f"{_mean(rows, 'train_seconds') or 0:,.0f}",
    ]
    return [Cell(text) for text in texts]


def _mean(rows: list[Row], field: str) -> float | None:
    """Over the seeds, and only if every seed has it."""
    values = [getattr(row, field) for row in rows]
    return fmean(values) if values and None not in values else None


def figure(value: float) -> str:
    """Three significant digits, or all the whole ones."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"
