"""CSV and TSV."""

import csv
import logging
from collections.abc import Iterator
from pathlib import Path

from harness.errors import describe
from harness.tasks.formats.cells import Rows
from harness.tasks.formats.dialect import Dialect, find_dialect, first_fault, misfit, width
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
    columns, suspect, broken_texts = 0, 0, False
    for number, padded in enumerate(_padded_rows(path, spec.encoding, dialect), dialect.header_row):
        cells = [cell for cell in padded if isinstance(cell, str)]
        if not (line := "".join(cells)).strip():
            continue
        columns = columns or width(cells)
        if len(cells) != columns and not len(cells) > columns >= width(cells):
            raise InputError(f"{path}, row {number} {misfit(len(cells), columns, dialect)}.")
        if "\n" in line and not broken_texts:
            lines = dialect.separator.join(cells).split("\n")
            broken_texts = columns == 1 or any(
                part.count(dialect.separator) != len(cells) - 1 for part in lines if part
            )
            suspect = suspect or number
        yield number, cells[:columns]
    if suspect and not broken_texts and spec.quoting == "auto":
        log.warning(
            "%s, row %d: a quoted cell holds lines that look like whole rows. If they are, give --quoting none; "
            "if not, --quoting csv.",
            path,
            suspect,
        )


def _padded_rows(path: Path, encoding: str, dialect: Dialect) -> Iterator[list[str | None]]:
    """Every row from the header on. Only pandas' Python engine keeps NULs and tells padding from empty cells."""
    import pandas as pd

    most = None
    try:
        with open_text(path, encoding, dialect.header_row) as file:
            most = len(next(dialect.records(file))) + SPARE_CELLS
        with open_text(path, encoding, dialect.header_row) as file:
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
        message = f"{path}, row {fault[0]} {fault[1]}." if fault else f"Can't read {path} ({describe(error)})."
        raise InputError(message) from error
