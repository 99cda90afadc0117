"""Excel workbooks, through pandas' engine alone: `read_excel` can't stream, and reads `#N/A` and formulas as gaps."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from harness.errors import describe, unknown
from harness.tasks.formats.cells import Rows, Unreadable, blank, column_key
from harness.tasks.spec import DataSpec
from reports.errors import InputError

log = logging.getLogger("harness")
UNCOMPUTED = Unreadable("is a formula without a stored value. Open the file in a spreadsheet and save it")


def read(path: Path, spec: DataSpec) -> Rows:
    columns = 0
    try:
        for number, cells in _rows(path, spec):
            if blank(cells):
                continue
            if columns == 1 and not blank(cells[1:]):
                raise InputError(
                    f"{path}, row {number} has more cells than the first row, which must name the columns. "
                    "Remove any title above the header."
                )
            columns = columns or max(index for index, cell in enumerate(cells, 1) if not blank([cell]))
            yield number, (cells + [None] * columns)[:columns]
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever the zip and XML libraries raise
        raise InputError(f"Can't read {path} ({describe(error)}). Save it as .xlsx, without a password.") from error


def _rows(path: Path, spec: DataSpec) -> Iterator[tuple[int, list[Any]]]:
    with ExitStack() as stack:
        sheet = _sheet(path, _open(path, stack, values=False), spec)
        stored = None
        for number, cells in enumerate(sheet.iter_rows(), 1):
            values = [_value(cell) for cell in cells]
            if formulas := [index for index, cell in enumerate(cells) if cell.data_type == "f"]:
                # A workbook opens with either its formulas or their values. Most have no formula and open once.
                stored = stored or enumerate(_open(path, stack, values=True)[sheet.title].iter_rows(), 1)
                results = next(row for at, row in stored if at == number)
                for index in formulas:
                    result = results[index]
                    values[index] = UNCOMPUTED if result.value is None and result.data_type == "n" else _value(result)
            yield number, values


def _open(path: Path, stack: ExitStack, values: bool) -> Any:
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which hold no cells
        book = stack.enter_context(closing(openpyxl.load_workbook(path, read_only=True, data_only=values)))
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some programs store a wrong size, which would hide rows
    return book


def _sheet(path: Path, book: Any, spec: DataSpec) -> Any:
    if spec.sheet:
        for sheet in book.worksheets:
            if column_key(sheet.title) == column_key(spec.sheet):
                return sheet
        raise unknown(f"sheet of {path}", spec.sheet, book.sheetnames)
    filled = [
        sheet for sheet in book.worksheets if sheet.sheet_state == "visible" and not all(map(blank, sheet.values))
    ]
    if len(filled) < 2:
        return (filled or book.worksheets)[0]
    problem = f"{path} has several sheets: {', '.join(repr(sheet.title) for sheet in filled)}."
    expected = set(map(column_key, spec.expected_columns))
    fitting = [sheet for sheet in filled if expected & {column_key(str(name)) for name in _header(sheet)}]
    if len(fitting) != 1:
        raise InputError(f"{problem} Choose one with --sheet.")
    log.warning("%s Only %r was read, as its header fits. --sheet chooses another.", problem, fitting[0].title)
    return fitting[0]


def _header(sheet: Any) -> tuple[Any, ...]:
    return next(row for row in sheet.values if not blank(row))


def _value(cell: Any) -> Any:
    """As the spreadsheet shows it, but for the rounding of numbers."""
    match cell.value:
        case bool(value):
            return str(value).upper()
        case str(value):
            return re.sub(r"(\r|_x000D_)\n?", "\n", value)
        case int(value) if re.fullmatch("00+", cell.number_format):
            return str(value).zfill(len(cell.number_format))
    return cell.value
