"""`bench report` as a call."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from reports.errors import InputError
from reports.files import check_writable
from reports.folder import read_results, read_submissions, write_report
from reports.grid import grid_of
from reports.merge import chosen_methods, merge
from reports.published import kept_table, published_table
from reports.render import render
from reports.server_scores import read_server_scores
from reports.server_table import server_table
from reports.tables import run_tables


def report(
    runs: Sequence[Path | str],
    methods: Sequence[str] = (),
    format: str = "markdown",
    *,
    published: bool = False,
    test_scores: Path | str | None = None,
    out: Path | str | None = None,
) -> str:
    """The tables of one or more runs, as `terminal`, `markdown` or `latex` text or an `html` page; or `csv` rows.

    Args:
        runs: Run folders. With `published` there may be none.
        methods: Keep only these and the baseline; `table1` and `all` work as in `bench run`.
        published: Add the paper's Table 1, and the shares of the baseline's score that can be compared with it.
        test_scores: A CSV file of the GLUE server's scores. Their table then stands in for the development sets'.
        out: A folder in which to write every format and figure as well.

    Raises:
        InputError: For a run that can't be read, or runs of one task on unequal footing.
    """
    if not runs and (not published or test_scores):
        raise InputError("Give one or more run folders.")
    if format == "csv" and (published or test_scores):
        raise InputError("CSV holds only the rows that were measured here. Choose another --format.")
    results = {str(run): read_results(run) for run in runs}
    merged = merge(results, chosen_methods(methods, [row for run in results.values() for row in run.rows]))
    if test_scores:
        tables = [server_table(merged, read_submissions(runs), read_server_scores(Path(test_scores)))]
        merged = replace(merged, figures=False)
    else:
        tables = run_tables(merged) if runs else []
    if published:
        tables += [published_table(), *[kept_table(grid_of(merged))] * bool(runs and not test_scores)]
    text = render(merged, format, tables)
    if out:
        if (Path(out) / "results.json").exists() and (
            len(runs) != 1 or methods or published or test_scores or read_results(out) != merged.runs[0]
        ):
            raise InputError(f"{out} holds a run, whose own tables would be replaced by others. Give another --out.")
        check_writable(Path(out), "--out")
        write_report(Path(out), merged, tables, inputs=[test_scores or ""])
    return text
