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
"""Rows, each with its number in the file."""


@dataclass(frozen=True)
class Opening:
    """Where a table starts."""

    row: int
    """The number of the header, or of the first example where there is none."""
    headed: bool
    columns: int


class Signs:
    """What speaks for and against a row being the header of those below it."""

    def __init__(self, row: Sequence[str], below: Sequence[Sequence[str]], spec: DataSpec) -> None:
        columns = profiles([other for other in below if other != row], len(row))
        filled = [(cell.strip(), column) for cell, column in zip(row, columns, strict=True) if cell.strip()]
        # Only a cell that is unlike the values below it can speak for a header.
        unlike = [(cell, column) for cell, column in filled if column.prose or not column.could_hold(cell)]
        under_a_word = [column for cell, column in unlike if column.prose and _is_word(cell)]

        # For a header.
        self.asked_name = any(column_key(cell) in spec.expected_names for cell, _ in unlike)
        self.usual_name = any(_is_usual_name(cell) for cell, _ in unlike)
        self.word_over_numbers = any(column.numeric and not NUMBERS.fullmatch(cell) for cell, column in unlike)
        self.word_over_prose = bool(under_a_word)
        self.sole_word_over_prose = any(not any(map(_is_word, column.counts)) for column in under_a_word)
        self.new_class = any(column.closed and not column.prose for _, column in unlike)

        # For an example.
        self.has_value = any(column.could_hold(cell) and not _is_usual_name(cell) for cell, column in filled)
        self.has_prose = any(column.prose and is_prose(cell) for cell, column in filled)

    @property
    def has_names(self) -> bool:
        """Whether it reads as a header even to one who was told no column's name."""
        return self.usual_name or self.word_over_numbers or (self.word_over_prose and self.new_class)


def find_opening(path: Path, rows: Numbered, spec: DataSpec) -> Opening:
    """From a file's first rows that are not blank."""
    if not rows:
        raise InputError(f"{path} has no rows.")
    cells = [row for _, row in rows]
    number, first = rows[0]
    if spec.verbatim:
        return Opening(number, headed=True, columns=width(first))
    if titles := _count_titles(rows, spec):
        number, header = rows[titles]
        log.info("%s: row %d is the header. What is above it is not read.", path.name, number)
        return Opening(number, headed=True, columns=width(header))
    columns = median_high(map(width, cells))
    lone_cell = width(first) == 1 and columns > 1
    if lone_cell and not _name_score(first, spec) and not Signs(first, cells[1:], spec).has_value:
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


def _count_titles(numbered: Numbered, spec: DataSpec) -> int:
    """How many rows are above the header. A later row displaces an earlier one only if it has better names."""
    rows = [row for _, row in numbered]
    table_cells = median_high(map(_filled, rows[len(rows) // 2 :]))
    header, best_score = 0, _name_score(rows[0], spec)
    for index, row in enumerate(rows[1:TITLE_ROWS], 1):
        score, cells = _name_score(row, spec), _filled(row)
        wider_than_above = all(_filled(above) < min(cells, table_cells) for above in rows[:index])
        if table_cells == 1 and cells == 1:
            # Any line of a lone column may be a text, so only an expected name near the top will do.
            candidate = not best_score and index < 3 and column_key("".join(row)) in spec.expected_names
        elif cells > 1 and score > max(best_score, 1):
            candidate = True
        elif best_score:
            candidate = wider_than_above and score > best_score
        else:
            candidate = wider_than_above or (cells > 1 and _starts_a_block(numbered, index))
        if candidate and _heads_the_table(rows, index, spec):
            header, best_score = index, score
            if not score:
                break
    return header


def _starts_a_block(numbered: Numbered, index: int) -> bool:
    """Whether an empty row is above it, and none below. In a file with doubled line ends, every row has both."""

    def follows_a_gap(at: int) -> bool:
        return at < len(numbered) and numbered[at][0] > numbered[at - 1][0] + 1

    return follows_a_gap(index) and not follows_a_gap(index + 1)


def _heads_the_table(rows: Sequence[Sequence[str]], index: int, spec: DataSpec) -> bool:
    """Whether that row reads as a header, and no row above it as an example."""
    below = rows[index + 1 :]
    signs = Signs(rows[index], below, spec)
    if signs.has_value or not (signs.asked_name or signs.has_names or signs.word_over_prose):
        return False
    return not any(_filled(above) > 1 and Signs(above, below, spec).has_value for above in rows[:index])


def _is_header(row: Sequence[str], below: Sequence[Sequence[str]], spec: DataSpec) -> bool | None:
    """None where it can't be told. The strongest evidence is weighed first."""
    filled = [cell.strip() for cell in row if cell.strip()]
    if filled == [str(number) for number in range(len(filled))]:  # as pandas names columns
        return True
    signs = Signs(row, below, spec)
    # One who gives a column by its number may do so for want of a header.
    text_by_number = any(name.isdecimal() for name in spec.text)
    any_by_number = text_by_number or spec.label.isdecimal()

    if signs.asked_name and (signs.has_names or signs.word_over_prose or not signs.has_value):
        return True
    may_be_a_title = len(filled) > 1 and not signs.has_value and not _name_score(row, spec)
    if may_be_a_title and _may_start_with_a_header(below, spec):
        return None
    if signs.has_names and not (signs.has_value and any_by_number):
        return True
    if sum(column_key(cell) in spec.expected_names for cell in filled) > 1:
        return True
    if len(filled) == 1 and all(_filled(other) == 1 for other in below):
        return False if text_by_number else _names_a_lone_column(filled[0])

    if signs.has_value:
        in_doubt = not text_by_number and (signs.asked_name or signs.has_names or signs.sole_word_over_prose)
        return None if in_doubt else False
    if any_by_number:
        in_doubt = signs.new_class or (signs.word_over_prose and not text_by_number)
        return None if in_doubt else False
    return None if signs.has_prose else True


def _may_start_with_a_header(rows: Sequence[Sequence[str]], spec: DataSpec) -> bool:
    if not rows:
        return False
    signs = Signs(rows[0], rows[1:], spec)
    return (signs.word_over_numbers or signs.sole_word_over_prose) and not signs.has_value


def _names_a_lone_column(cell: str) -> bool | None:
    """`ticket_body` does and a sentence doesn't. One plain word may be either."""
    if not _is_word(cell):
        return False
    return True if "_" in cell else None


def _name_score(row: Sequence[str], spec: DataSpec) -> int:
    """Two for each name that is looked for, and one for each other that columns often have."""
    score = 0
    for cell in row:
        if column_key(cell) in spec.expected_names:
            score += 2
        elif _is_usual_name(cell):
            score += 1
    return score


def _is_usual_name(cell: str) -> bool:
    words = re.split(r"[ _-]", column_key(cell))
    return len(words) <= 3 and USUAL_WORDS.issuperset(words)


def _is_word(cell: str) -> bool:
    return cell.isidentifier() and not is_prose(cell)


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)
