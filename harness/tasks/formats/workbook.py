"""Excel workbooks, through pandas' engine alone: `read_excel` can't stream, and reads `#N/A` and formulas as gaps."""

import logging
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import chain, islice
from pathlib import Path
from typing import Any

from harness.errors import describe, unknown
from harness.tasks.formats.cells import Rows, Unreadable, blank, column_key, texts_of, width
from harness.tasks.formats.opening import OPENING_ROWS, TITLE_ROWS, find_opening
from harness.tasks.spec import DataSpec
from reports.errors import InputError

log = logging.getLogger("harness")
UNCOMPUTED = Unreadable("is a formula without a stored value. Open the file in a spreadsheet and save it")


def read(path: Path, spec: DataSpec) -> Rows:
    try:
        with closing(_rows(path, spec)) as rows:
            yield from _table(path, ((number, cells) for number, cells in rows if not blank(cells)), spec)
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever the zip and XML libraries raise
        raise InputError(f"Can't read {path} ({describe(error)}). Save it as .xlsx, without a password.") from error


def _table(path: Path, rows: Iterator[tuple[int, Sequence[Any]]], spec: DataSpec) -> Rows:
    opening = list(islice(rows, OPENING_ROWS))
    start = find_opening(path, [(number, texts_of(cells)) for number, cells in opening], spec)
    columns, first_beside = start.columns, 0
    if not start.headed:
        yield 0, [None] * columns
    for number, cells in chain(opening, rows):
        if number < start.row:
            continue
        if len(cells) > columns and width(texts_of(cells)) > columns:
            if columns == 1:
                raise InputError(
                    f"{path}, row {number} has more cells than row {start.row}. "
                    "Name every column there, or remove it if it is a title."
                )
            first_beside = first_beside or number
        padding = [None] * (columns - len(cells))
        yield number, [*cells[:columns], *padding]
    if first_beside:
        log.warning("%s: cells to the right of the table are not read. The first is in row %d.", path, first_beside)


def _rows(path: Path, spec: DataSpec) -> Rows:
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
                    uncomputed = result.value is None and result.data_type == "n"
                    values[index] = UNCOMPUTED if uncomputed else _value(result)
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
    visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    filled = [sheet for sheet in visible if not all(map(blank, sheet.values))]
    if not filled:
        return book.worksheets[0]
    if len(filled) == 1:
        return filled[0]
    problem = f"{path} has several sheets: {', '.join(repr(sheet.title) for sheet in filled)}."
    fitting = [sheet for sheet in filled if _has_header(sheet, spec)]
    if len(fitting) != 1:
        raise InputError(f"{problem} Choose one with --sheet.")
    log.warning("%s Only %r was read, as its header fits. --sheet chooses another.", problem, fitting[0].title)
    return fitting[0]


def _has_header(sheet: Any, spec: DataSpec) -> bool:
    """Whether its first row, or the first below any titles, has a name that is looked for."""
    for row in islice((texts_of(row) for row in sheet.values if not blank(row)), TITLE_ROWS):
        if spec.expected_names.intersection(map(column_key, row)):
            return True
        if sum(map(bool, row)) > 1:
            break
    return False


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
