"""`bench report` as a call."""

from collections.abc import Sequence
from pathlib import Path

from reports.folder import read_results
from reports.merge import chosen_methods, merge
from reports.render import render


def report(runs: Sequence[Path | str], methods: Sequence[str] = (), format: str = "markdown") -> str:
    """The tables of one or more run folders, as `terminal`, `markdown` or `latex` text, or their rows as `csv`.

    `methods` keeps only those named and the baseline; `table1` and `all` work as in `bench run`.

    Raises:
        InputError: For a run that can't be read, or runs of one task on unequal footing.
    """
    results = {str(run): read_results(run) for run in runs}
    present = [row.method for run in results.values() for row in run.rows]
    return render(merge(results, chosen_methods(methods, present)), format)
