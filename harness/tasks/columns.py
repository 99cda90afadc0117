"""Which columns hold the texts and the labels."""

import logging
import re
from collections.abc import Sequence
from typing import Any

from harness.tasks.formats.cells import column_key, spell
from harness.tasks.spec import LABEL_NAME, TEXT_NAMES, DataSpec
from reports.errors import InputError

log = logging.getLogger("harness")
PARTNER_NAMES = ("question", "hypothesis", "text2", "text_2", "text_b", "text_pair", "sentence2", "sentence_2")
"""Beside one of these, a column called `text` may be half of a pair."""
INDEX_NAMES = ("", "id", "idx", "index", "unnamed: 0", "__index_level_0__")
SHOWN_COLUMNS, TITLE_ROWS = 30, 10


class Header:
    """A source's column names."""

    def __init__(self, source: str, names: Sequence[str]) -> None:
        self.source, self.names = source, [name.strip() for name in names]
        self.keys = [column_key(name) for name in names]

    def find(self, name: str) -> int:
        count = self.keys.count(column_key(name))
        if count > 1:
            raise InputError(f"{self.source} has {count} columns called {name!r}. Rename all but one.")
        if not count:
            raise self._error(f"has no column {name!r}.")
        return self.keys.index(column_key(name))

    def texts(self, spec: DataSpec) -> list[int]:
        """The one or two columns of texts."""
        if spec.text:
            found = [self.find(name) for name in spec.text]
            if len(set(found)) < len(found):
                raise InputError(f"--text names the column {spec.text[0]!r} twice. Name it once, or two that differ.")
            return found
        others = self._others([column_key(spec.label or LABEL_NAME)])
        plain = [key for key in others if key in TEXT_NAMES] or others
        if len(set(plain)) != 1 or (len(others) > 1 and set(others) & set(PARTNER_NAMES)):
            raise self._error("has no plain column of texts. Name it with --text, twice for pairs.")
        if len(self.keys) == 1 and plain[0] not in TEXT_NAMES:
            log.warning("%s: the first row, %r, was read as the header.", self.source, self.names[0][:60])
        return [self.find(plain[0])]

    def label(self, spec: DataSpec, texts: Sequence[int]) -> int:
        if spec.label:
            if (found := self.find(spec.label)) in texts:
                raise InputError(f"--text and --label both name the column {spec.label!r}. They must differ.")
            return found
        others = self._others([self.keys[index] for index in texts])
        plain = [key for key in others if key == LABEL_NAME] or others
        if len(set(plain)) != 1:
            raise self._error("has no plain column of labels. Name it with --label.")
        return self.find(plain[0])

    def _others(self, taken: Sequence[str]) -> list[str]:
        return [key for key in self.keys if key not in (*taken, *INDEX_NAMES)]

    def _error(self, problem: str) -> InputError:
        shown = ", ".join(repr(name[:60]) for name in self.names[:SHOWN_COLUMNS])
        return InputError(
            f"{self.source} {problem} Its columns are {shown}{', ...' * (len(self.names) > SHOWN_COLUMNS)}. "
            "If those are not its columns, start it with a header row, with no title above."
        )


def find_header(source: str, start: Sequence[tuple[int, Sequence[Any]]], spec: DataSpec) -> Header:
    """The first of a source's opening rows, unless a later one is plainly the header."""
    rows = [
        (number, [text if isinstance(text := spell(cell), str) else "" for cell in cells]) for number, cells in start
    ]
    header = Header(source, rows[0][1])
    expected = set(map(column_key, spec.expected_columns))
    for number, cells in rows[1:] if expected.isdisjoint(header.keys) else ():
        # A title hides the separator, so the header may still be one cell.
        names = re.split(r"[\t;|]", cells[0]) if len(cells) == 1 else cells
        if len(expected.intersection(map(column_key, names))) > 1:
            raise InputError(f"{source}: row {number} looks like the header. Remove the title or notes above it.")
    return header
