"""Whether a TSV's quotation marks enclose cells, as spreadsheets and pandas write, or are text, as in GLUE."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from harness.tasks.formats.dialect import ENCLOSED, Dialect, first_fault
from harness.tasks.formats.text import open_text
from reports.errors import InputError

log = logging.getLogger("harness")
ENCLOSED_TAB = re.compile(r'(?<![^\t])"(?:[^"\t]++|"")*+\t(?:[^"]++|"")*+"(?![^\t])')
WRITTEN_ROW = re.compile(rf'(?:(?:{ENCLOSED.pattern}|[^"\t\n]*+)(?:\t|\n|\Z))++')
CHOICE = "--quoting csv if quotation marks enclose cells, or --quoting none if they are part of the text"


class Marks:
    """The uses of quotation marks in a file, taken line by line."""

    def __init__(self, path: Path, encoding: str, dialect: Dialect) -> None:
        self.first: dict[str, int] = {}
        self.counts: Counter[str] = Counter()
        self.lines = 0
        with open_text(path, encoding, dialect.start.row) as file:
            for number, line in enumerate(file, dialect.start.row):
                header = dialect.start.headed and number == dialect.start.row
                self.lines += not header and not line.isspace()
                for kind in _uses(line.rstrip("\n"), header):
                    self.first.setdefault(kind, number)
                    self.counts[kind] += 1

    def row(self, *kinds: str) -> int:
        """The first with one of those uses, or 0."""
        return min((self.first[kind] for kind in kinds if kind in self.first), default=0)


def is_quoted(path: Path, encoding: str, dialect: Dialect) -> bool:
    marks = Marks(path, encoding, dialect)
    first = marks.row("header", "escaped", "comma", "semicolon", "needless", "unmatched")
    if not first:
        return False
    as_text = first_fault(path, encoding, replace(dialect, quoted=False))
    as_csv = first_fault(path, encoding, replace(dialect, quoted=True))
    if as_text:
        # Where both fail, the reading that gets further has the better message.
        return not as_csv or as_csv[0] >= as_text[0]
    if marks.row("tab") and not as_csv:
        return True
    written = marks.row("header", "escaped")
    if as_csv or not _as_a_writer_leaves_it(path, encoding, dialect):
        if written:
            stray = marks.row("unmatched", "inside")
            raise InputError(f"{path}: row {written} is quoted as in CSV, but row {stray} is not. Give {CHOICE}.")
        return False
    if marks.row("header"):
        return True
    if unmatched := marks.row("unmatched"):
        raise InputError(
            f"{path}, row {unmatched}: its quotation mark may open a cell of several lines, or those lines may be "
            f"rows. Give {CHOICE}."
        )
    if marks.counts["lone mark"] == marks.counts["enclosed"] == 1:
        raise InputError(f"{path}, row {first}: its quotation marks may be stray ones, or doubled. Give {CHOICE}.")
    if written or marks.counts["enclosed"] == marks.lines > 2:
        return True
    if marks.row("needless", "bare comma") or (marks.row("semicolon") and marks.row("bare semicolon")):
        log.warning(
            "%s, row %d: its quotation marks were read as part of the text. To be sure, give %s.", path, first, CHOICE
        )
        return False
    # Excel encloses every cell that has a comma (a semicolon, in some countries), and no others. One may be chance.
    if marks.counts["comma"] + marks.counts["semicolon"] == 1:
        raise InputError(f"{path}, row {first}: a spreadsheet may have added its quotation marks. Give {CHOICE}.")
    return True


def _as_a_writer_leaves_it(path: Path, encoding: str, dialect: Dialect) -> bool:
    """Whether every quotation mark is in an enclosed cell."""
    with open_text(path, encoding, dialect.start.row) as file:
        lines, inside = [], 0
        for line in file:
            lines.append(line)
            inside = (inside + line.count('"')) % 2
            if not inside:
                if not WRITTEN_ROW.fullmatch("".join(lines)):
                    return False
                lines.clear()
    return not inside


def _uses(line: str, header: bool) -> Iterator[str]:
    if '"' not in line:
        yield from _bare(line)
        return
    if ENCLOSED_TAB.search(line):
        yield "tab"
    cells = line.split("\t")
    if any(map(ENCLOSED.fullmatch, cells)):
        yield "enclosed"
    for cell in cells:
        if '"' not in cell:
            yield from _bare(cell)
        elif not ENCLOSED.fullmatch(cell):
            yield "unmatched" if cell[0] == '"' else "inside"
        elif header:
            yield "header"
        elif '""' in cell[1:-1]:
            yield "escaped"
            if cell[1:-1].count('""') == 1 and '"""' in cell:
                yield "lone mark"
        else:
            yield "comma" if "," in cell else "semicolon" if ";" in cell else "needless"


def _bare(text: str) -> Iterator[str]:
    if "," in text:
        yield "bare comma"
    if ";" in text:
        yield "bare semicolon"
