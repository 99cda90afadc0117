"""A run's tables, as cells: scores at equal cost (the paper's Table 1), their intervals, and what each method costs."""

from dataclasses import dataclass
from statistics import fmean

from reports.footing import footing_notes
from reports.grid import PAPER_COLUMNS, Column, Grid, Line, grid_of, mean, mean_speedup
from reports.markup import ABSENT, Cell, Group, Table, figure, shown, times
from reports.merge import Merged
from reports.metrics import LOWEST, Metric
from reports.mixtures import mixture_tables
from reports.notes import (
    AVERAGE_NOTE,
    MISSED_MARK,
    clock_margin,
    cost_notes,
    interval_notes,
    mark_notes,
    noise_note,
    score_notes,
)
from reports.records import CLOCKS, NO_TARGET, Row, target_label
from reports.uncertainty import Scores, level_with_best

COLLAPSED_MARK = " collapsed"
CLOCKS_DIFFER = 0.05
FROM_TEXT_NOTE = "The speed-ups from text add the time of tokenising, which is measured by itself, to both sides."


@dataclass(frozen=True)
class Standing:
    """A cell of Table 1 before it is ranked."""

    text: str
    scores: Scores | None = None
    ranked: bool = False
    marks: frozenset[str] = frozenset()

    @property
    def marked_text(self) -> str:
        return self.text + _marked(self.marks)


def run_tables(merged: Merged) -> list[Table]:
    if all(run.command == "eval" for run in merged.runs):
        return [eval_table(merged)]
    usual = [score_table(merged), interval_table(merged), cost_table(merged)]
    return [*usual, *mixture_tables(merged), *noise_tables(merged)]


def eval_table(merged: Merged) -> Table:
    """What `bench eval` measured of its one model."""
    grid, [row] = grid_of(merged), merged.rows
    [scores] = grid.by_seed.values()
    costs = {"Layers": row.mean_layers, "GFLOPs": (row.mean_flops or 0) / 1e9, "Latency, ms": row.latency_ms}
    costs |= {"p99, ms": row.latency_p99_ms, "Examples/s": row.throughput_per_s}
    cells = [interval_text(scores, row.metric), *(figure(value) if value else ABSENT for value in costs.values())]
    notes = [*mark_notes([row]), *footing_notes(merged)]
    if row.n_timed:
        conditions = merged.tasks[row.task].conditions
        notes.append(
            f"Timed on the {conditions.runtime} runtime, on {row.n_timed} examples, without tokenising. Latency is at "
            f"batch 1, and examples per second at batch {row.mean_batch or conditions.batch_size:.0f}. "
            f"{noise_note(row.clock_noise or 0)}"
        )
    return Table("Score [95% interval] and cost per example", ["Score", *costs], [Group.plain("", [cells])], notes)


def score_table(merged: Merged) -> Table:
    """Table 1 of Li et al. (2020): the baseline, then each target's static and dynamic methods."""
    grid = grid_of(merged)
    columns = {grid.names[c]: {line: _standing(grid, line, c) for line in grid.lines} for c in grid.columns}
    if set(PAPER_COLUMNS) <= set(grid.columns):
        seven = list(columns.values())[: len(PAPER_COLUMNS)]
        columns["Average"] = {line: _average([column[line] for column in seven]) for line in grid.lines}
    leaders = {name: _leaders(standings) for name, standings in columns.items()}
    groups: dict[str, list[list[Cell]]] = {}
    for line in grid.lines:
        cells = [Cell(standings[line].marked_text, line in leaders[name]) for name, standings in columns.items()]
        groups.setdefault(line.heading, []).append([Cell(line.title), *cells])
    caption = "Score in percent (speed-up reached) at each target"
    notes = [AVERAGE_NOTE] * ("Average" in columns) + score_notes(merged)
    return Table(caption, ["Method", *columns], [Group(*group) for group in groups.items()], notes)


def interval_table(merged: Merged) -> Table:
    """Each score, and its paired difference from the baseline's."""
    grid = grid_of(merged)
    groups = [
        Group.plain(grid.names[column], (_interval_cells(grid, line, column) for line in grid.scored(column)))
        for column in grid.columns
    ]
    header = ["Method", "Target", "Score", "Difference", "Kept"]
    return Table("Score and difference from the baseline [95% interval]", header, groups, interval_notes(merged))


def cost_table(merged: Merged) -> Table:
    """Counted and measured costs per example, each with its speed-up, and the training time."""
    grid = grid_of(merged)
    from_text = any(map(_tokenising_matters, merged.rows))

    def cells(line: Line, rows: list[Row]) -> list[str]:
        return _cost_cells(line, rows) + ([_from_text_cell(rows)] if from_text else [])

    groups = [Group.plain(grid.names[c], (cells(*at) for at in grid.scored(c).items())) for c in grid.columns]
    header = ["Method", "Target", "Layers", "GFLOPs", "Latency, ms", "p99, ms", "Examples/s", "MB", "Training, s"]
    notes = cost_notes(merged)
    if from_text:
        header.append("From text: batch 1; batched")
        notes.insert(1, FROM_TEXT_NOTE)
    return Table("Cost per example (speed-up), counted and on the clock", header, groups, notes)


def _tokenising_matters(row: Row) -> bool:
    ratios = ((getattr(row, f"speedup_{clock}_from_text"), getattr(row, f"speedup_{clock}")) for clock in CLOCKS)
    return any(from_text and abs(from_text / alone - 1) > CLOCKS_DIFFER for from_text, alone in ratios)


def _from_text_cell(rows: list[Row]) -> str:
    if mean(rows, "speedup_latency_from_text") is None:
        return ABSENT
    return "; ".join(f"{mean_speedup(rows, f'{clock}_from_text'):.2f}x" for clock in CLOCKS)


def noise_tables(merged: Merged) -> list[Table]:
    """What noisy inputs cost each method in score and in speed, if any were scored."""
    grid, groups = grid_of(merged), []
    for noisy in (column for column in grid.columns if "+" in column[1]):
        clean = noisy[0], noisy[1].partition("+")[0]
        lines = (line for line in grid.scored(noisy) if line in grid.scored(clean))
        groups.append(Group.plain(grid.names[noisy], (_noise_cells(grid, line, clean, noisy) for line in lines)))
    header = ["Method", "Target", "Score", "Change in score", "In FLOPs", "At batch 1", "In batches"]
    note = "Knobs stay as they were set on the clean inputs. Each speed-up is over the baseline on the same inputs."
    return [Table("From clean to noisy inputs [95% interval]", header, groups, [note])] * bool(groups)


def score_interval(scores: Scores, metric: Metric) -> tuple[float, float]:
    """Cut to the range of the metric."""
    low, high = scores.estimate().interval
    return max(low, LOWEST[metric]), min(high, 100)


def interval_text(scores: Scores, metric: Metric) -> str:
    return "{} [{:.1f}, {:.1f}]".format(_with_spread(scores), *score_interval(scores, metric))


def difference_text(difference: Scores) -> str:
    estimate = difference.estimate()
    low, high = estimate.interval
    return f"{estimate.value:+z.1f} [{low:+z.1f}, {high:+z.1f}]"


def reached_text(rows: list[Row]) -> str:
    """The speed-up that was reached, with the cell's marks."""
    return f"({times(_reached(rows))})" + _marked(_marks(rows))


def target_text(rows: list[Row]) -> str:
    return target_label(rows[0].method, rows[0].target) + f" {reached_text(rows)}" * bool(_marks(rows))


def _reached(rows: list[Row]) -> float:
    return mean_speedup(rows, rows[0].match)


def _marks(rows: list[Row]) -> frozenset[str]:
    missed, collapsed = any(row.status == "missed" for row in rows), any(row.collapsed for row in rows)
    return frozenset([MISSED_MARK] * missed + [COLLAPSED_MARK] * collapsed)


def _marked(marks: frozenset[str]) -> str:
    return "".join(mark for mark in (MISSED_MARK, COLLAPSED_MARK) if mark in marks)


def _with_spread(scores: Scores) -> str:
    return f"{fmean(scores.values):.1f}" + (f" ±{scores.values.std(ddof=1):.1f}" if len(scores.values) > 1 else "")


def _standing(grid: Grid, line: Line, column: Column) -> Standing:
    rows, scores = grid.rows(line, column), grid.scores(line, column)
    if scores is None:
        return Standing(next((row.status for row in rows if row.score is None), ABSENT))
    reached, marks = _reached(rows), _marks(rows)
    # A method that is slower than its target has bought its score with more work than the others had.
    too_slow = MISSED_MARK in marks and reached < line.target
    ranked = line.target != NO_TARGET and COLLAPSED_MARK not in marks and not too_slow
    return Standing(f"{_with_spread(scores)} ({times(reached)})", scores, ranked, marks)


def _average(standings: list[Standing]) -> Standing:
    columns = [standing.scores for standing in standings if standing.scores]
    if len(columns) < len(standings):
        return Standing(ABSENT)
    marks = frozenset(mark for standing in standings for mark in standing.marks)
    if len({len(scores.values) for scores in columns}) > 1:
        return Standing(f"{fmean(fmean(scores.values) for scores in columns):.1f}", marks=marks)
    scores = Scores.average(columns)
    return Standing(_with_spread(scores), scores, all(standing.ranked for standing in standings), marks)


def _leaders(standings: dict[Line, Standing]) -> set[Line]:
    leaders: set[Line] = set()
    for target in {line.target for line in standings}:
        rivals = {line: s.scores for line, s in standings.items() if line.target == target and s.ranked and s.scores}
        leaders |= {line for line, level in zip(rivals, level_with_best(list(rivals.values())), strict=True) if level}
    return leaders


def _interval_cells(grid: Grid, line: Line, column: Column) -> list[str]:
    scores, baseline = grid.scores(line, column), grid.scores(grid.baseline, column)
    if scores is None:
        raise ValueError(f"{line.title} has no score.")
    score = interval_text(scores, grid.tasks[column[0]].metric)
    difference = difference_text(scores - baseline) if baseline and line != grid.baseline else ABSENT
    return [line.title, target_text(grid.rows(line, column)), score, difference, shown(grid.kept(line, column), ".1%")]


def _noise_cells(grid: Grid, line: Line, clean: Column, noisy: Column) -> list[str]:
    both, (before, after) = (
        (grid.rows(line, clean), grid.rows(line, noisy)),
        (grid.scores(line, c) for c in (clean, noisy)),
    )

    def speed(kind: str) -> str:
        known = all(mean(rows, f"speedup_{kind}") for rows in both)
        return " to ".join(times(mean_speedup(rows, kind)) for rows in both) if known else ABSENT

    scores = " to ".join(shown(mean(rows, "score"), ".1f") for rows in both)
    change = difference_text(after - before) if before and after else ABSENT
    return [
        line.title,
        target_label(line.method, line.target),
        scores,
        change,
        *map(speed, ("flops", "latency", "throughput")),
    ]


def _cost_cells(line: Line, rows: list[Row]) -> list[str]:
    def cost(field: str, kind: str, scale: float = 1) -> str:
        if (value := mean(rows, field)) is None:
            return ABSENT
        margin = max(clock_margin(row, f"speedup_{kind}") for row in rows)
        reached = times(mean_speedup(rows, kind)) + f" ±{margin:.1%}" * (margin > 0)
        return f"{figure(value * scale)} ({reached})"

    p99, size = mean(rows, "latency_p99_ms"), mean(rows, "size_bytes")
    return [
        line.title,
        target_label(line.method, line.target),
        cost("mean_layers", "layers"),
        cost("mean_flops", "flops", 1e-9),
        cost("latency_ms", "latency"),
        ABSENT if p99 is None else figure(p99),
        cost("throughput_per_s", "throughput"),
        ABSENT if size is None else figure(size / 1e6),
        f"{mean(rows, 'train_seconds') or 0:,.0f}",
    ]
