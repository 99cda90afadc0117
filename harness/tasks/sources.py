"""Streaming the chosen columns of a file or a Hub data set, as text."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from harness.tasks.columns import Header, NoHeader
from harness.tasks.formats import arrow, delimited, records, workbook
from harness.tasks.formats.cells import Rows, Spilled, Unreadable, spell, spell_list, texts_of
from harness.tasks.formats.opening import OPENING_ROWS
from harness.tasks.formats.text import count_lines
from harness.tasks.spec import HUB_PREFIX, MAX_CHARACTERS, DataSpec
from reports.errors import InputError

log = logging.getLogger("harness")
Reader = Callable[[Path, DataSpec], Rows]
TEXT_READERS: dict[str, Reader] = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), delimited.read),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), records.read),
}
READERS: dict[str, Reader] = {
    **TEXT_READERS,
    ".parquet": arrow.read_parquet,
    **dict.fromkeys((".xlsx", ".xlsm"), workbook.read),
}
Row = tuple[int, tuple[str, ...], tuple[str, ...]]
"""A row's number as a spreadsheet or an editor shows it, its one or two texts, and other cells."""


@dataclass(frozen=True)
class Table:
    """An open source, after its header."""

    header: Header
    rows: Iterator[tuple[int, Sequence[Any]]]

    def select(self, texts: Sequence[int], others: Sequence[int]) -> Iterator[tuple[Row, Sequence[Any]]]:
        """Each row's chosen cells, and all of them."""
        columns, spilled = (*texts, *others), 0
        for number, cells in self.rows:
            if isinstance(cells[-1], Spilled):
                self._check_spill(number, texts, first=not spilled)
                spilled += 1
            chosen = []
            for column in columns:
                value = cells[column]
                cell = spell_list(value) if isinstance(value, list) and column not in texts else spell(value)
                if isinstance(cell, Unreadable):
                    raise self._error(number, column, cell.problem)
                if len(cell) > MAX_CHARACTERS:
                    problem = f"has {len(cell):,} characters, past the limit of {MAX_CHARACTERS:,}. Shorten it"
                    raise self._error(number, column, problem)
                chosen.append(str(cell))
            yield (number, tuple(chosen[: len(texts)]), tuple(chosen[len(texts) :])), cells
        if spilled:
            log.info("%s: texts that run on into columns without a name were joined: %d.", self.header.source, spilled)

    def _check_spill(self, number: int, texts: Sequence[int], first: bool) -> None:
        """Only a text may run on, and only in a few rows: a column that most rows fill is one of its own."""
        last = len(self.header.names) - 1
        if last not in texts or (first and self._most_rows_spill()):
            problem = "is followed by a cell in a column without a name. Name that column, or quote the text"
            raise self._error(number, last, problem)

    def _most_rows_spill(self) -> bool:
        opening = self.header.opening
        return 2 * sum(isinstance(row[-1], Spilled) for row in opening) > len(opening)

    def _error(self, number: int, column: int, problem: str) -> InputError:
        return InputError(f"{self.header.source}, row {number}: {self.header.names[column]!r} {problem}.")


@contextmanager
def open_table(source: str, spec: DataSpec) -> Iterator[Table]:
    with closing(_rows(source, spec)) as rows:
        start = list(islice(rows, 1 + OPENING_ROWS))
        if not start:
            raise InputError(f"{source} has no rows.")
        names, *opening = (cells for _, cells in start)
        headed = any(name is not None for name in names) or not opening
        header = Header(source, texts_of(names), opening) if headed else NoHeader(source, len(names), opening)
        yield Table(header, chain(start[1:], rows))


def stream_texts(source: str, spec: DataSpec, keep: Sequence[str] = ()) -> Iterator[Row]:
    """Each row's number, texts and cells of the `keep` columns. It needs no labels and has no limit on rows."""
    with open_table(source, spec) as table:
        for row, _ in table.select(table.header.texts(spec), [table.header.find(name) for name in keep]):
            yield row


def source_name(source: str) -> str:
    """The source without its folder, which a published result must not show."""
    if not source.startswith(HUB_PREFIX):
        return Path(source).name
    name, *rest = source.removeprefix(HUB_PREFIX).split(":")
    if Path(name).exists():  # `datasets` loads a folder too
        name = Path(name).name
    return HUB_PREFIX + ":".join([name, *rest])


def quick_count(source: str, spec: DataSpec) -> int:
    """The rows, blank ones too, where they can be counted without parsing them. Otherwise 0."""
    if source.startswith(HUB_PREFIX):
        return 0
    path, suffix = _file(source)
    if suffix == ".parquet":
        return arrow.count_parquet(path)
    if suffix not in TEXT_READERS or suffix == ".json":
        return 0
    if TEXT_READERS[suffix] is delimited.read:
        return count_lines(path, spec.encoding, quoted=True) - 1  # the header
    return count_lines(path, spec.encoding, quoted=False)


def _rows(source: str, spec: DataSpec) -> Rows:
    if source.startswith(HUB_PREFIX):
        return arrow.read_hub(source)
    path, suffix = _file(source)
    return READERS[suffix](path, spec)


def _file(source: str) -> tuple[Path, str]:
    """The file, and the suffix that gives its format."""
    path = Path(source).expanduser()
    if not path.is_file():
        raise InputError(f"{source!r} {_why_no_file(path)}. Give a file, or a Hub data set as {arrow.HUB_FORMS}.")
    name, known = Path(path.name.lower()), READERS
    if name.suffix == ".gz":
        name, known = Path(name.stem), TEXT_READERS
    suffix = name.suffix or ".txt"
    if suffix not in known:
        raise InputError(
            f"Can't tell the format of {source} from its name. Save it as one of {', '.join(READERS)}; "
            "a text file may add .gz."
        )
    return path, suffix


def _why_no_file(path: Path) -> str:
    if path.is_dir():
        return "is a folder"
    return "is not a file" if path.exists() else "does not exist"
