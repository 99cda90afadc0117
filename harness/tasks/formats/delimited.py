"""CSV and TSV."""

import csv
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from harness.errors import describe
from harness.tasks.formats.cells import Rows, Spilled, width
from harness.tasks.formats.dialect import Dialect, find_dialect, first_fault, misfit
from harness.tasks.formats.quoting import is_quoted
from harness.tasks.formats.text import open_text
from harness.tasks.spec import MAX_CHARACTERS, DataSpec
from reports.errors import InputError

log = logging.getLogger("harness")
CHUNK_ROWS = 2000
SPARE_CELLS = 8
"""Room for empty cells past the header's end."""


def read(path: Path, spec: DataSpec) -> Rows:
    csv.field_size_limit(2 * MAX_CHARACTERS)  # so that a text past its own limit gets that limit's message
    dialect = find_dialect(path, spec)
    if spec.quoting == "auto" and dialect.separator == "\t":
        dialect = replace(dialect, quoted=is_quoted(path, spec.encoding, dialect))
    columns = dialect.start.columns
    room = 0  # the cells of the first row, empty ones too
    first_of_several_lines = 0
    texts_have_breaks = False
    if not dialect.start.headed:
        yield 0, [None] * columns
    for number, padded in enumerate(_padded_rows(path, spec.encoding, dialect), dialect.start.row):
        cells = [cell for cell in padded if isinstance(cell, str)]
        content = "".join(cells)
        if not content.strip():
            continue
        room = room or len(cells)
        if len(cells) != columns and not dialect.fits(cells, room):
            raise InputError(f"{path}, row {number} {misfit(len(cells), dialect)}.")
        if "\n" in content and not texts_have_breaks:
            first_of_several_lines = first_of_several_lines or number
            texts_have_breaks = columns == 1 or not _lines_look_like_rows(cells, dialect.separator)
        if len(cells) > columns and width(cells) > columns:
            cells[columns - 1] = Spilled(dialect.separator.join(cells[columns - 1 : width(cells)]))
        yield number, cells[:columns]
    if first_of_several_lines and not texts_have_breaks and spec.quoting == "auto":
        log.warning(
            "%s, row %d: a quoted cell holds lines that look like whole rows. If they are, give --quoting none; "
            "if not, --quoting csv.",
            path,
            first_of_several_lines,
        )


def _lines_look_like_rows(cells: Sequence[str], separator: str) -> bool:
    """Whether a row has several lines, each with a whole row's separators, as when stray marks swallow rows."""
    lines = [line for line in separator.join(cells).split("\n") if line.strip()]
    return len(lines) > 1 and all(line.count(separator) == len(cells) - 1 for line in lines)


def _padded_rows(path: Path, encoding: str, dialect: Dialect) -> Iterator[list[str | None]]:
    """Every row of the table. Only pandas' Python engine keeps NULs and tells padding from empty cells."""
    import pandas as pd

    most = None
    try:
        with open_text(path, encoding, dialect.start.row) as file:
            most = max(len(next(dialect.records(file))), dialect.start.columns) + SPARE_CELLS
        with open_text(path, encoding, dialect.start.row) as file:
            for frame in pd.read_csv(
                file,
                sep=dialect.separator,
                quoting=dialect.quoting,
                skipinitialspace=dialect.spaced,
                engine="python",
                header=None,
                names=range(most),
                dtype=object,
                na_filter=False,
                skip_blank_lines=False,
                chunksize=CHUNK_ROWS,
            ):
                yield from frame.to_numpy().tolist()
    except (csv.Error, pd.errors.ParserError) as error:
        fault = first_fault(path, encoding, dialect, most)
        if fault:
            raise InputError(f"{path}, row {fault.row} {fault.problem}.") from error
        raise InputError(f"Can't read {path} ({describe(error)}).") from error
