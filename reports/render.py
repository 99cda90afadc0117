"""Merged runs and timings in each format."""

import csv
import io
from collections.abc import Sequence

from reports.errors import InputError
from reports.figures import run_figures
from reports.grid import Grid, Line, grid_of
from reports.markup import FORMS, Table, spreadsheet_text, written
from reports.merge import Merged
from reports.page import page
from reports.records import Row
from reports.tables import run_tables, score_interval
from reports.timing_tables import timing_tables
from reports.timings import Timings

NOT_IN_CSV = {"options", "checkpoints", "exit_counts", "temperatures", "predictions", "matmul_ratios"}
INTERVAL_COLUMNS = ["score_low", "score_high", "difference", "difference_low", "difference_high"]


def render(merged: Merged, form: str, tables: Sequence[Table] | None = None) -> str:
    """The runs' tables, or these, as `terminal`, `markdown` or `latex` text or an `html` page; or `csv` rows."""
    if form == "csv":
        return _csv(merged)
    if form not in FORMS:
        raise InputError(f"Unknown format {form!r}. Choose from: {', '.join([*FORMS, 'csv'])}.")
    tables = run_tables(merged) if tables is None else tables
    return page(merged.runs, tables, run_figures(merged)) if form == "html" else written(tables, form)


def render_timings(timings: Timings, format: str = "markdown") -> str:
    """The tables of `bench time`, as `terminal`, `markdown` or `latex` text, or a fragment of `html`."""
    return written(timing_tables(timings), format)


def _csv(merged: Merged) -> str:
    columns, grid = [name for name in Row.model_fields if name not in NOT_IN_CSV], grid_of(merged)
    text = io.StringIO()
    lines = (
        [*(spreadsheet_text(getattr(row, name)) for name in columns), *_intervals(grid, row)] for row in merged.rows
    )
    csv.writer(text, lineterminator="\n").writerows([columns + INTERVAL_COLUMNS, *lines])
    return text.getvalue()


def _intervals(grid: Grid, row: Row) -> list[str]:
    """For that seed alone."""
    found: list[float] = []
    if scores := grid.by_seed.get((Line.of(row), (row.task, row.split), row.seed)):
        found += score_interval(scores, row.metric)
        baseline = grid.baseline and grid.by_seed.get((grid.baseline, (row.task, row.split), row.seed))
        if baseline and baseline is not scores:
            difference = (scores - baseline).estimate()
            found += [difference.value, *difference.interval]
    return [f"{value:z.3f}" for value in found] + [""] * (len(INTERVAL_COLUMNS) - len(found))
