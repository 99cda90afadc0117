"""Where a method fails when a run is repeated, the run folder keeps its earlier rows, with a note that says so."""

from reports.records import Results, Row, without_result

KEPT = "Its rows are kept from an earlier run, as it failed when that was repeated:"


def newly_failed(earlier: Results, results: Results) -> dict[tuple[str, str], str]:
    """By task and method, why it failed where the earlier run has a score."""
    scored = {row.trace_file for row in earlier.rows if row.score is not None}
    return {(row.task, row.method): row.reason for row in results.failed if row.trace_file in scored}


def with_earlier_rows(earlier: Results, results: Results) -> Results:
    """A method keeps all of its rows on a task or none, so that no mean over seeds mixes two versions of its code."""
    failed = newly_failed(earlier, results)
    before = {row.trace_file: row for row in earlier.rows}
    rows = []
    for row in results.rows:
        if (row.task, row.method) in failed:
            row = _noted(before.get(row.trace_file, row), failed[row.task, row.method])
        rows.append(row)
    curves = [curve for curve in results.curves if (curve.task, curve.method) not in failed]
    curves += [curve for curve in earlier.curves if (curve.task, curve.method) in failed]
    return results.model_copy(update={"rows": rows, "curves": curves})


def is_kept(row: Row) -> bool:
    return KEPT in row.note


def with_failures(results: Results) -> Results:
    """As the last run ended: rows that were only kept are failed ones, without figures."""
    kept = {(row.task, row.method) for row in results.rows if is_kept(row)}
    rows = [_failed(row) if is_kept(row) else row for row in results.rows]
    curves = [curve for curve in results.curves if (curve.task, curve.method) not in kept]
    return results.model_copy(update={"rows": rows, "curves": curves})


def _noted(row: Row, reason: str) -> Row:
    own_note = row.note.partition(KEPT)[0].strip()
    return row.model_copy(update={"note": f"{own_note} {KEPT} {reason}".strip()})


def _failed(row: Row) -> Row:
    return without_result(row, "failed", row.note.partition(KEPT)[2].strip())
