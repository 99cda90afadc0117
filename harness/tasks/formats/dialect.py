"""Which character separates a file's cells, and whether a row fits the others."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

from harness.tasks.formats.cells import blank, column_key, width
from harness.tasks.formats.opening import OPENING_ROWS, TITLE_ROWS, Numbered, Opening, find_opening
from harness.tasks.formats.text import open_text
from harness.tasks.spec import MAX_CHARACTERS, DataSpec
from reports.errors import InputError

SEPARATORS = "\t,;|"
ENCLOSED = re.compile(r'"(?:[^"]++|"")*+"')
DECLARATION = re.compile(r'"?sep=(.)"?[\t,;]*\n?', re.IGNORECASE)
LONG_CELL = f"has a cell past the limit of {MAX_CHARACTERS:,} characters. Shorten it, or close its quotation mark"
OPEN_QUOTE = (
    "has a quotation mark that opens a cell and does not close it. Mend the row, "
    "or give --quoting none if quotation marks are part of the text"
)


class Fault(NamedTuple):
    row: int
    problem: str


@dataclass(frozen=True)
class Dialect:
    """How a file's rows are split into cells."""

    separator: str
    quoted: bool
    start: Opening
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

    def fits(self, cells: Sequence[str], room: int) -> bool:
        """Whether a row has every column, and nothing past the `room` cells of the first row."""
        return len(cells) >= self.start.columns and width(cells) <= max(room, self.start.columns)


def find_dialect(path: Path, spec: DataSpec) -> Dialect:
    """`quoted` is what was asked for. For a TSV, `auto` is left to `quoting.is_quoted`."""
    lines = _opening_lines(path, spec.encoding)
    separator = spec.separator
    # What is not part of the table is blanked, so that the lines keep their numbers.
    if lines and (declared := DECLARATION.fullmatch(lines[0])):
        separator = separator or declared[1]
        lines[0] = "\n"
    content = re.compile(rf'[^\s"{re.escape(SEPARATORS + separator)}]')
    for index, line in enumerate(lines):
        if content.search(line):
            break
        lines[index] = "\n"
    separator = separator or _separator(path, lines, spec)
    start = find_opening(path, _opening_rows(lines, separator, spec), spec)
    # A header shows the spacing. Without one, a text may start with a space by chance, but not every text.
    shown = lines[start.row - 1] if start.headed else ENCLOSED.sub("", "".join(lines))
    spaced = not separator.isspace() and separator in shown and _always_spaced(separator, shown)
    return Dialect(separator, spec.quoting != "none", start, spaced)


def _opening_lines(path: Path, encoding: str) -> list[str]:
    """The first lines, and more until one is not blank."""
    with open_text(path, encoding) as file:
        lines = list(islice(file, OPENING_ROWS))
        while lines and lines[-1].isspace() and (line := file.readline()):
            lines.append(line)
    return lines


def _always_spaced(mark: str, text: str) -> bool:
    return text.count(mark) == text.count(f"{mark} ")


def first_fault(path: Path, encoding: str, dialect: Dialect, most: int | None = None) -> Fault | None:
    """The first row that can't be split like the others, or has over `most` cells, and what is wrong with it."""
    number, room = dialect.start.row - 1, 0
    with open_text(path, encoding, dialect.start.row) as file:
        try:
            for number, cells in enumerate(dialect.records(file), dialect.start.row):
                room = room or len(cells)
                too_many = most is not None and len(cells) > most
                if too_many or not (dialect.fits(cells, room) or blank(cells)):
                    return Fault(number, misfit(len(cells), dialect))
        except csv.Error as error:
            return Fault(number + 1, LONG_CELL if "field limit" in str(error) else OPEN_QUOTE)
    return None


def misfit(cells: int, dialect: Dialect) -> str:
    model = f"the header (row {dialect.start.row}) names" if dialect.start.headed else "most rows have"
    noun = "cell" if cells == 1 else "cells"
    start = f"has {cells} {noun}, but {model} {dialect.start.columns}."
    if dialect.start.columns == 1:
        return f"{start} Remove any title above the rows, or put quotation marks around the text"
    return (
        f"{start} Remove the row if it is a title or a note. Otherwise mend it: a text with {dialect.separator!r} or "
        "a line break needs quotation marks around it"
    )


def _opening_rows(lines: Sequence[str], separator: str, spec: DataSpec) -> Numbered:
    """Each with the line on which it starts. Where quoting is still open, by the reading in which more rows agree."""
    readings = []
    if spec.quoting != "none":
        readings.append(_lenient_rows(lines, separator, csv.QUOTE_MINIMAL))
    if spec.quoting == "none" or (spec.quoting == "auto" and separator == "\t"):
        readings.append(_lenient_rows(lines, separator, csv.QUOTE_NONE))
    rows = max(readings, key=_rows_alike)
    return [(number, [_unenclosed(cell) for cell in row]) for number, row in rows]


def _unenclosed(cell: str) -> str:
    return cell[1:-1] if ENCLOSED.fullmatch(cell) else cell


def _lenient_rows(lines: Sequence[str], separator: str, quoting: Literal[0, 3]) -> Numbered:
    reader = csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=not separator.isspace())
    rows, number = [], 1
    with suppress(csv.Error):  # the full reading says what is wrong, and where
        for cells in reader:
            if not blank(cells):
                rows.append((number, cells))
            number = reader.line_num + 1
    return rows


def _commonest_length(rows: Numbered) -> int:
    """The number of cells that most rows have. Of numbers that tie, the largest."""
    counts = Counter(len(cells) for _, cells in rows)
    return max(counts, key=lambda length: (counts[length], length), default=0)


def _rows_alike(rows: Numbered) -> int:
    """How many have the commonest number of cells."""
    length = _commonest_length(rows)
    return sum(len(cells) == length for _, cells in rows)


def _separator(path: Path, lines: Sequence[str], spec: DataSpec) -> str:
    """The one beside a column's name, or else the one that splits most rows alike."""
    usual = "," if ".csv" in map(str.lower, path.suffixes) else "\t"
    filled = [line for line in lines if not line.isspace()]
    shares = {mark: _share_split_alike(lines, mark, usual) for mark in SEPARATORS}
    best_share = max(shares.values())
    best = [mark for mark, share in shares.items() if share > 0 and share == best_share]
    for index, line in enumerate(filled[:TITLE_ROWS]):
        marks = _marks_beside_names(line, spec.expected_names, usual)
        if len(marks) == 1 and (index == 0 or marks[0] in best):
            return marks[0]
    if best_share <= 0.5:
        return usual
    if len(best) > 1 and "\t" not in best:
        raise InputError(
            f"{path}: rows such as {filled[0].strip()[:200]!r} could be split at {' or '.join(map(repr, best))}. "
            "Choose with --separator."
        )
    return best[0]


def _marks_beside_names(line: str, names: frozenset[str], usual: str) -> list[str]:
    """The separators at which the line splits into cells of which one is among the names."""
    outside = ENCLOSED.sub("", line)
    marks = [mark for mark in SEPARATORS if mark in outside] or [usual]
    if "\t" in marks:
        marks = ["\t"]
    return [mark for mark in marks if names & {column_key(cell).strip('"') for cell in line.split(mark)}]


def _share_split_alike(lines: Sequence[str], mark: str, usual: str) -> float:
    """0 for a mark that splits nothing, or is the texts' own punctuation."""
    rows = _lenient_rows(lines, mark, csv.QUOTE_MINIMAL)
    if mark == "\t":
        rows = max(rows, _lenient_rows(lines, mark, csv.QUOTE_NONE), key=_rows_alike)
    punctuation = mark in ",;" and mark != usual and _always_spaced(mark, "".join(lines))
    if punctuation or _commonest_length(rows) < 2:
        return 0
    return _rows_alike(rows) / len(rows)
