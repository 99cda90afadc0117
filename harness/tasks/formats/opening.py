"""Where the table starts in a text file or a sheet, and whether its first row names the columns."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median_high

from harness.tasks.formats.cells import column_key, width
from harness.tasks.formats.profile import NUMBERS, is_prose, profiles
from harness.tasks.spec import DataSpec
from reports.errors import InputError

log = logging.getLogger("harness")
OPENING_ROWS, TITLE_ROWS = 1000, 20
USUAL_WORDS = frozenset(
    re.findall(
        r"\w+",
        """answer body category class comment comments content customer description document email feedback headline
        hypothesis id idx index input intent label labels message messages premise prompt query question rating
        response review reviews score sentence sentences sentiment sms stars subject tag target text texts ticket title
        topic tweet tweets user utterance""",
    )
)
"""What columns are often called."""
Numbered = Sequence[tuple[int, Sequence[str]]]


@dataclass(frozen=True)
class Opening:
    row: int
    """The number of the header, or of the first example where there is none."""
    headed: bool
    columns: int


class Signs:
    """What speaks for and against a row being the header of those below it."""

    def __init__(self, row: Sequence[str], below: Sequence[Sequence[str]], spec: DataSpec) -> None:
        others = [other for other in below if other != row]
        pairs = zip(map(str.strip, row), profiles(others, len(row)), strict=True)
        filled = [(cell, column) for cell, column in pairs if cell]
        new = [(cell, column) for cell, column in filled if column.prose or not column.could_hold(cell)]
        self.asked = sum(column_key(cell) in spec.expected_names for cell, _ in new)
        self.usual = sum(_usual(cell) for cell, _ in new)
        self.word_over_numbers = any(column.numeric and not NUMBERS.fullmatch(cell) for cell, column in new)
        self.word_over_prose = any(column.prose and _is_word(cell) for cell, column in new)
        self.only_word = any(
            column.prose and _is_word(cell) and not any(map(_is_word, column.counts)) for cell, column in new
        )
        self.new_class = any(column.closed and not column.prose for _, column in new)
        self.value = any(column.could_hold(cell) and not _usual(cell) for cell, column in filled)
        self.prose = any(column.prose and is_prose(cell) for cell, column in filled)

    @property
    def names(self) -> bool:
        return bool(self.usual or self.word_over_numbers or (self.word_over_prose and self.new_class))


def find_opening(path: Path, rows: Numbered, spec: DataSpec) -> Opening:
    """From a file's first rows that are not blank."""
    if not rows:
        raise InputError(f"{path} has no rows.")
    cells = [row for _, row in rows]
    if spec.verbatim:
        return Opening(rows[0][0], True, width(cells[0]))
    if titles := _title_rows(rows, spec):
        log.info("%s: row %d is the header. What is above it is not read.", path.name, rows[titles][0])
        return Opening(rows[titles][0], True, width(cells[titles]))
    number, first = rows[0]
    columns = median_high(map(width, cells))
    lone = width(first) == 1 < columns and not _known_names(first, spec)
    if lone and not Signs(first, cells[1:], spec).value:
        raise InputError(f"{path}: row {number} looks like a title, but no header follows. Remove it, or add one.")
    headed = _is_header(first, cells[1:], spec)
    if headed is None:
        shown = ", ".join(f"{index} is {cell[:40]!r}" for index, cell in enumerate(first[:6]) if cell)
        raise InputError(
            f"{path}: row {number} could be a header, a title or an example. Remove a title. If it is a header, give "
            f"its names to --text and --label. If it is an example, give the columns' numbers ({shown}). "
            "Or name the columns `text` and `label` in a first row."
        )
    return Opening(number, headed, width(first) if headed else columns)


def _title_rows(numbered: Numbered, spec: DataSpec) -> int:
    """How many rows are above the header. A row that may be an example is never a title."""
    numbers, rows = zip(*numbered, strict=True)
    best, most = 0, _known_names(rows[0], spec)
    table = median_high(map(_filled, rows[len(rows) // 2 :]))
    # The rows that follow an empty one. In a file with doubled line ends, all do.
    apart = {index for index in range(1, len(rows)) if numbers[index] > numbers[index - 1] + 1}
    for index, row in enumerate(rows[1:TITLE_ROWS], 1):
        known = _known_names(row, spec)
        narrower = all(_filled(above) < min(_filled(row), table) for above in rows[:index])
        below_titles = narrower or (not most and index in apart and index + 1 not in apart and _filled(row) > 1)
        if table == 1 and _filled(row) == 1:
            candidate = not most and column_key("".join(row)) in spec.expected_names and index < 3
        else:
            candidate = (known > max(most, 1) and _filled(row) > 1) or (below_titles and (known > most or not most))
        if not candidate:
            continue
        below = rows[index + 1 :]
        signs = Signs(row, below, spec)
        examples = any(_filled(above) > 1 and Signs(above, below, spec).value for above in rows[:index])
        if (signs.asked or signs.names or signs.word_over_prose) and not signs.value and not examples:
            best, most = index, known
            if not known:
                break
    return best


def _is_header(row: Sequence[str], below: Sequence[Sequence[str]], spec: DataSpec) -> bool | None:
    """None where it can't be told."""
    filled = [cell.strip() for cell in row if cell.strip()]
    if filled == [str(number) for number in range(len(filled))]:  # as pandas names columns
        return True
    signs = Signs(row, below, spec)
    texts_numbered = any(map(str.isdecimal, spec.text))
    numbered = texts_numbered or spec.label.isdecimal()
    if signs.asked and (signs.names or signs.word_over_prose or not signs.value):
        return True
    if not signs.value and not _known_names(row, spec) and len(filled) > 1 and below:
        second = Signs(below[0], below[1:], spec)
        if (second.word_over_numbers or second.only_word) and not second.value:  # then this one may be a title
            return None
    if signs.names and not (signs.value and numbered):
        return True
    if sum(column_key(cell) in spec.expected_names for cell in filled) > 1:
        return True
    if len(filled) == 1 and all(_filled(other) == 1 for other in below):
        if texts_numbered or not _is_word(filled[0]):
            return False
        return True if "_" in filled[0] else None
    if signs.value:
        doubt = signs.asked or signs.names or signs.only_word
        return None if doubt and not texts_numbered else False
    if numbered:
        return None if signs.new_class or (signs.word_over_prose and not texts_numbered) else False
    return None if signs.prose else True


def _known_names(row: Sequence[str], spec: DataSpec) -> int:
    """A name that was asked for counts twice."""
    return sum(2 if column_key(cell) in spec.expected_names else _usual(cell) for cell in row)


def _usual(cell: str) -> bool:
    words = re.split(r"[ _-]", column_key(cell))
    return len(words) <= 3 and USUAL_WORDS.issuperset(words)


def _is_word(cell: str) -> bool:
    return cell.isidentifier() and not is_prose(cell)


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)
