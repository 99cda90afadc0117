"""Whether a TSV's quotation marks enclose cells, as spreadsheets and pandas write, or are text, as in GLUE."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from enum import IntEnum, auto
from pathlib import Path

from harness.tasks.formats.dialect import ENCLOSED, Dialect, first_fault
from harness.tasks.formats.text import open_text
from reports.errors import InputError

log = logging.getLogger("harness")
ENCLOSED_TAB = re.compile(r'(?<![^\t])"(?:[^"\t]++|"")*+\t(?:[^"]++|"")*+"(?![^\t])')
WRITTEN_ROW = re.compile(rf'(?:(?:{ENCLOSED.pattern}|[^"\t\n]*+)(?:\t|\n|\Z))++')
CHOICE = "--quoting csv if quotation marks enclose cells, or --quoting none if they are part of the text"


class Use(IntEnum):
    """What a line shows of how its writer used quotation marks."""

    ENCLOSED = auto()
    """Some cell has a mark at each end. It counts once a line, and the next six say more."""
    HEADER = auto()
    DOUBLED = auto()
    """An enclosed cell has a doubled mark within."""
    DOUBLED_AT_AN_END = auto()
    """It has just one, next to an enclosing mark. Stray marks look like that too."""
    AROUND_COMMA = auto()
    AROUND_SEMICOLON = auto()
    NEEDLESS = auto()
    """Nothing in the cell would make a writer enclose it."""
    AROUND_TAB = auto()
    UNMATCHED = auto()
    """A cell starts with a mark, but is not enclosed."""
    INSIDE = auto()
    """A cell has a mark, but doesn't start with one."""
    BARE_COMMA = auto()
    """A cell has a comma and no mark."""
    BARE_SEMICOLON = auto()


LEADING = (Use.HEADER, Use.DOUBLED, Use.AROUND_COMMA, Use.AROUND_SEMICOLON, Use.NEEDLESS, Use.UNMATCHED)
"""The uses of a mark at a cell's start. A file without them reads the same either way."""


class Marks:
    """The uses of quotation marks in a file, taken line by line."""

    def __init__(self, path: Path, encoding: str, dialect: Dialect) -> None:
        self.first: dict[Use, int] = {}
        self.counts: Counter[Use] = Counter()
        self.lines = 0
        """Those that are neither the header nor blank."""
        with open_text(path, encoding, dialect.start.row) as file:
            for number, line in enumerate(file, dialect.start.row):
                header = dialect.start.headed and number == dialect.start.row
                if not header and not line.isspace():
                    self.lines += 1
                for use in _uses(line.rstrip("\n"), header):
                    self.first.setdefault(use, number)
                    self.counts[use] += 1

    def has(self, *uses: Use) -> bool:
        return any(use in self.first for use in uses)

    def row(self, *uses: Use) -> int:
        """The first with one of those uses, or 0."""
        return min((self.first[use] for use in uses if use in self.first), default=0)


def is_quoted(path: Path, encoding: str, dialect: Dialect) -> bool:
    """Raises `InputError` where the two readings differ and the file gives no good reason for either."""
    marks = Marks(path, encoding, dialect)
    if not marks.has(*LEADING):
        return False
    fault_as_text = first_fault(path, encoding, replace(dialect, quoted=False))
    fault_as_csv = first_fault(path, encoding, replace(dialect, quoted=True))
    if fault_as_text:
        # Where both fail, the reading that gets further has the better message.
        return not fault_as_csv or fault_as_csv.row >= fault_as_text.row
    if not fault_as_csv:
        if marks.has(Use.AROUND_TAB):
            return True
        if _as_a_writer_leaves_it(path, encoding, dialect):
            return _a_writer_added_them(path, marks)
    if written := marks.row(Use.HEADER, Use.DOUBLED):
        stray = marks.row(Use.UNMATCHED, Use.INSIDE)
        raise InputError(f"{path}: row {written} is quoted as in CSV, but row {stray} is not. Give {CHOICE}.")
    return False


def _a_writer_added_them(path: Path, marks: Marks) -> bool:
    """For a file that is sound both as CSV and as plain text."""
    counts, where = marks.counts, f"{path}, row {marks.row(*LEADING)}"
    if marks.has(Use.HEADER):
        return True
    if marks.has(Use.UNMATCHED):
        raise InputError(
            f"{path}, row {marks.row(Use.UNMATCHED)}: its quotation mark may open a cell of several lines, or those "
            f"lines may be rows. Give {CHOICE}."
        )
    if counts[Use.ENCLOSED] == 1 and counts[Use.DOUBLED_AT_AN_END] == 1:
        raise InputError(f"{where}: its quotation marks may be stray ones, or doubled. Give {CHOICE}.")
    in_every_line = marks.lines > 2 and counts[Use.ENCLOSED] == marks.lines
    if marks.has(Use.DOUBLED) or in_every_line:
        return True
    # Excel encloses every cell that has a comma (a semicolon, in some countries), and no others. One may be chance.
    semicolons_differ = marks.has(Use.AROUND_SEMICOLON) and marks.has(Use.BARE_SEMICOLON)
    if marks.has(Use.NEEDLESS, Use.BARE_COMMA) or semicolons_differ:
        log.warning("%s: its quotation marks were read as part of the text. To be sure, give %s.", where, CHOICE)
        return False
    if counts[Use.AROUND_COMMA] + counts[Use.AROUND_SEMICOLON] == 1:
        raise InputError(f"{where}: a spreadsheet may have added its quotation marks. Give {CHOICE}.")
    return True


def _as_a_writer_leaves_it(path: Path, encoding: str, dialect: Dialect) -> bool:
    """Whether every quotation mark is in an enclosed cell."""
    lines, in_a_cell = [], False
    with open_text(path, encoding, dialect.start.row) as file:
        for line in file:
            lines.append(line)
            if line.count('"') % 2:
                in_a_cell = not in_a_cell
            if not in_a_cell:
                if not WRITTEN_ROW.fullmatch("".join(lines)):
                    return False
                lines.clear()
    return not in_a_cell


def _uses(line: str, header: bool) -> Iterator[Use]:
    if '"' not in line:
        yield from _bare_uses(line)
        return
    if ENCLOSED_TAB.search(line):
        yield Use.AROUND_TAB
    cells = line.split("\t")
    if any(map(ENCLOSED.fullmatch, cells)):
        yield Use.ENCLOSED
    for cell in cells:
        if '"' not in cell:
            yield from _bare_uses(cell)
        elif not ENCLOSED.fullmatch(cell):
            yield Use.UNMATCHED if cell.startswith('"') else Use.INSIDE
        elif header:
            yield Use.HEADER
        elif '""' in cell[1:-1]:
            yield Use.DOUBLED
            if cell[1:-1].count('""') == 1 and '"""' in cell:
                yield Use.DOUBLED_AT_AN_END
        elif "," in cell:
            yield Use.AROUND_COMMA
        elif ";" in cell:
            yield Use.AROUND_SEMICOLON
        else:
            yield Use.NEEDLESS


def _bare_uses(text: str) -> Iterator[Use]:
    if "," in text:
        yield Use.BARE_COMMA
    if ";" in text:
        yield Use.BARE_SEMICOLON
