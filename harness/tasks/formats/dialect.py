"""Which character separates a file's cells, and whether its quotation marks enclose cells or are text."""

import csv
import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from harness.tasks.formats.cells import blank, column_key
from harness.tasks.formats.text import open_text
from harness.tasks.spec import MAX_CHARACTERS, DataSpec
from reports.errors import InputError

log = logging.getLogger("harness")
SEPARATORS = "\t,;|"
ENCLOSED = re.compile(r'"(?:[^"]++|"")*+"')
ENCLOSED_TAB = re.compile(r'(?<![^\t])"(?:[^"\t]++|"")*+\t(?:[^"]++|"")*+"(?![^\t])')
DECLARATION = re.compile(r'"?sep=(.)"?[\t,;]*\n?', re.IGNORECASE)
CHOICE = "--quoting csv if quotation marks enclose cells, or --quoting none if they are part of the text"


@dataclass(frozen=True)
class Dialect:
    separator: str
    quoted: bool
    header_row: int
    """From 1. Above it are only blank rows and Excel's `sep=` line."""
    spaced: bool
    """Whether a space follows each separator, as in `text, label`."""

    @property
    def quoting(self) -> Literal[0, 3]:
        return csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE

    def records(self, lines: Iterable[str]) -> Iterator[list[str]]:
        """The parser that pandas uses, for looking at rows that pandas would pad or refuse without their number."""
        return csv.reader(
            lines, delimiter=self.separator, quoting=self.quoting, skipinitialspace=self.spaced, strict=True
        )


def find_dialect(path: Path, spec: DataSpec) -> Dialect:
    separator = spec.separator
    with open_text(path, spec.encoding) as file:
        for number, line in enumerate(file, 1):
            if number == 1 and (declared := DECLARATION.fullmatch(line)):
                separator = separator or declared[1]
            elif re.search(rf'[^\s"{re.escape(SEPARATORS + separator)}]', line):
                break
        else:
            raise InputError(f"{path} has no rows.")
    separator = separator or _separator(path, line, spec)
    spaced = not separator.isspace() and 0 < line.count(separator) == line.count(f"{separator} ")
    dialect = Dialect(separator, spec.quoting != "none", number, spaced)
    if spec.quoting == "auto" and dialect.separator == "\t":
        return replace(dialect, quoted=_is_quoted(path, spec.encoding, dialect))
    return dialect


def width(header: list[str]) -> int:
    """The number of cells up to the last that is not empty."""
    return max((index for index, cell in enumerate(header, 1) if cell.strip()), default=0)


def first_fault(path: Path, encoding: str, dialect: Dialect, most: int | None = None) -> tuple[int, str] | None:
    """The first row that can't be split like the header, or has over `most` cells, and what is wrong with it."""
    number, columns = dialect.header_row - 1, 0
    with open_text(path, encoding, dialect.header_row) as file:
        try:
            for number, cells in enumerate(dialect.records(file), dialect.header_row):
                columns = columns or width(cells)
                fits = len(cells) == columns or len(cells) > columns >= width(cells) or blank(cells)
                if not fits or (most and len(cells) > most):
                    return number, misfit(len(cells), columns, dialect)
        except csv.Error as error:
            if "field limit" in str(error):
                return number + 1, (
                    f"has a cell past the limit of {MAX_CHARACTERS:,} characters. "
                    "Shorten it, or close its quotation mark"
                )
            return number + 1, (
                "has a quotation mark that opens a cell and does not close it. Mend the row, "
                "or give --quoting none if quotation marks are part of the text"
            )
    return None


def misfit(cells: int, columns: int, dialect: Dialect) -> str:
    start = f"has {cells} cell{'s' * (cells != 1)}, but the header (row {dialect.header_row}) names {columns}."
    if columns == 1:
        return f"{start} If that is a title above the header, remove it; if not, put quotation marks around the text"
    return f"{start} Mend the row: a text with {dialect.separator!r} or a line break needs quotation marks around it"


def _separator(path: Path, header: str, spec: DataSpec) -> str:
    found = [mark for mark in SEPARATORS if mark in ENCLOSED.sub("", header)]
    if not found:
        return "," if ".csv" in map(str.lower, path.suffixes) else "\t"
    if len(found) == 1 or found[0] == "\t":
        return found[0]
    names = {column_key(name) for name in spec.expected_columns}
    fitting = [mark for mark in found if names & {column_key(cell).strip('"') for cell in header.split(mark)}]
    if len(fitting) != 1:
        raise InputError(
            f"{path}: the header {header.strip()[:200]!r} could be split at {' or '.join(map(repr, found))}. "
            "Choose with --separator, or remove any title above the header."
        )
    return fitting[0]


def _is_quoted(path: Path, encoding: str, dialect: Dialect) -> bool:
    """Spreadsheets and pandas quote a TSV's cells as in CSV. Scripts and corpora such as GLUE don't."""
    marks = _quotation_marks(path, encoding, dialect.header_row)
    if not marks.keys() - {"inside", "bare comma"}:
        return False
    as_text = first_fault(path, encoding, replace(dialect, quoted=False))
    as_csv = first_fault(path, encoding, replace(dialect, quoted=True))
    if as_text:
        # Where both fail, the reading that gets further has the better message.
        return not as_csv or as_csv[0] >= as_text[0]
    if "tab" in marks and not as_csv:
        return True
    stray = marks.get("unmatched") or marks.get("inside")
    written = marks.get("escaped") or marks.get("header")
    if stray and written:
        raise InputError(f"{path}: row {written} is quoted as in CSV, but row {stray} is not. Give {CHOICE}.")
    if written or as_csv or (stray and "unmatched" not in marks):
        return bool(written)
    # Excel also encloses every cell that has a comma (a semicolon, in some countries), and no others.
    quoted = not stray and not marks.keys() & {"needless", "bare comma"}
    log.warning(
        "%s, row %d: its quotation marks were read as %s. To be sure, give %s.",
        path,
        min(row for kind, row in marks.items() if kind not in ("inside", "bare comma")),
        "enclosing a cell" if quoted else "part of the text",
        CHOICE,
    )
    return quoted


def _quotation_marks(path: Path, encoding: str, header_row: int) -> dict[str, int]:
    """The first line with each use of quotation marks."""
    found: dict[str, int] = {}
    with open_text(path, encoding) as file:
        for number, line in enumerate(file, 1):
            if '"' in line or "bare comma" not in found:
                for kind in _uses(line.rstrip("\n"), header=number == header_row):
                    found.setdefault(kind, number)
    return found


def _uses(line: str, header: bool) -> Iterator[str]:
    if ENCLOSED_TAB.search(line):
        yield "tab"
    for cell in line.split("\t"):
        if not ENCLOSED.fullmatch(cell):
            if '"' in cell:
                yield "unmatched" if cell[0] == '"' else "inside"
            elif "," in cell:
                yield "bare comma"
        elif header:
            yield "header"
        elif '""' in cell[1:-1]:
            yield "escaped"
        else:
            yield "comma" if "," in cell or ";" in cell else "needless"
