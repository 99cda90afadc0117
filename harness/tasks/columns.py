"""Which columns hold the texts and the labels."""

import logging
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

from harness.tasks.formats.cells import column_key, texts_of
from harness.tasks.formats.profile import TELLING_ROWS, Profile, profiles
from harness.tasks.labels import class_key
from harness.tasks.spec import LABEL_NAME, TEXT_NAMES, DataSpec
from reports.errors import InputError

log = logging.getLogger("harness")
PARTNER_NAMES = ("question", "hypothesis", "text2", "text_2", "text_b", "text_pair", "sentence2", "sentence_2")
"""Beside one of these, a column called `text` may be half of a pair."""
INDEX_NAMES = ("", "id", "idx", "index", "unnamed: 0", "__index_level_0__")
NOTE_NAMES = ("remark", "remarks", "notes", "comment", "comments")
SHOWN_COLUMNS = 30
MARKS: dict[object, bool] = {
    1: True,
    "true": True,
    "yes": True,
    "x": True,
    0: False,
    "false": False,
    "no": False,
    "": False,
}
MARKED_SHARE = 0.9
"""Of a label's column. The rest may be totals, or slips that are to be named."""


@lru_cache(maxsize=256)
def mark(cell: str) -> bool | None:
    """Whether a row has the label that the cell's column stands for. None if the cell says neither."""
    return MARKS.get(class_key(cell.strip()))


class Header:
    """A source's column names, with its opening rows."""

    def __init__(self, source: str, names: Sequence[str], opening: Sequence[Sequence[Any]]) -> None:
        self.source, self.names, self.opening = source, [name.strip() for name in names], opening
        self.keys = [column_key(name) for name in names]

    def find(self, name: str) -> int:
        """By its name, or else by its number from 0."""
        count = self.keys.count(column_key(name))
        if count > 1:
            raise InputError(f"{self.source} has {count} columns called {name!r}. Rename all but one.")
        if count:
            return self.keys.index(column_key(name))
        if name.isdecimal() and int(name) < len(self.keys):
            return int(name)
        raise self._error(f"has no column {name!r}.")

    def texts(self, spec: DataSpec) -> list[int]:
        """The one or two columns of texts."""
        if spec.text:
            found = [self.find(name) for name in spec.text]
            if len(set(found)) < len(found):
                raise InputError(f"--text names the column {spec.text[0]!r} twice. Name it once, or two that differ.")
            return found
        label = self.keys[self.find(spec.label)] if spec.label else LABEL_NAME
        others = self._others([label, *(self.keys[self.find(name)] for name in spec.label_columns)])
        unmarked = [key for key in others if not self._holds_marks(key)]
        if len(unmarked) == 1 and len(others) > 2 and label not in self.keys and not set(others) & set(TEXT_NAMES):
            others = unmarked
        candidates = [key for key in others if key in TEXT_NAMES] or others
        # Of two columns of which neither is known to be the label, the texts are the one that holds sentences.
        if label not in self.keys and len(others) == 2 and len(set(candidates)) == 2:
            prose = self._prose([self.keys.index(key) for key in candidates])
            candidates = [self.keys[index] for index in prose]
        maybe_pairs = len(others) > 1 and any(key in PARTNER_NAMES for key in others)
        if len(set(candidates)) != 1 or maybe_pairs:
            raise self._error("has no plain column of texts. Name it with --text, twice for pairs.")
        return [self.find(candidates[0])]

    def label(self, spec: DataSpec, texts: Sequence[int]) -> int:
        if spec.label:
            found = self.find(spec.label)
            if found in texts:
                raise InputError(f"--text and --label both name the column {spec.label!r}. They must differ.")
            return found
        others = self._others([self.keys[index] for index in texts])
        if LABEL_NAME in others:
            return self.find(LABEL_NAME)
        candidates = [key for key in others if key not in NOTE_NAMES] or others
        if len(set(candidates)) != 1:
            several = sum(map(self._holds_marks, candidates)) > 1
            hint = " If each label has a column, name those with --label-columns." if several else ""
            raise self._error(f"has no plain column of labels. Name it with --label.{hint}")
        return self.find(candidates[0])

    def label_columns(self, spec: DataSpec, texts: Sequence[int]) -> list[int]:
        """Those that stand for one label each: as they are named, or else if all beside the texts look so."""
        if spec.label_columns:
            found = [self.find(name) for name in spec.label_columns]
            if spec.label or len({*found, *texts}) < len(found) + len(texts):
                raise InputError("--label-columns must name each column once, none of --text, and go without --label.")
            return found
        others = [key for key in self._others([self.keys[index] for index in texts]) if key not in NOTE_NAMES]
        if spec.label or LABEL_NAME in others or len(others) < 2 or not all(map(self._holds_marks, others)):
            return []
        return [self.find(key) for key in others]

    def _holds_marks(self, key: str) -> bool:
        cells = texts_of([row[self.keys.index(key)] for row in self.opening])
        return sum(mark(cell) is not None for cell in cells) >= MARKED_SHARE * len(cells)

    @cached_property
    def _profiles(self) -> list[Profile]:
        return profiles([texts_of(row) for row in self.opening], len(self.names))

    def _prose(self, among: Sequence[int]) -> list[int]:
        """Those that hold sentences. Short phrases that recur beside them are the names of classes."""
        found = {index: self._profiles[index] for index in among if self._profiles[index].prose}
        if all(column.repetitive for column in found.values()):
            return list(found)
        longest = max(column.mean_length for column in found.values())
        return [index for index, column in found.items() if not column.repetitive or column.mean_length == longest]

    def _others(self, taken: Sequence[str]) -> list[str]:
        return [key for key in self.keys if key not in (*taken, *INDEX_NAMES)]

    def _error(self, problem: str) -> InputError:
        return InputError(f"{self.source} {problem} Its columns are {_few([repr(name[:60]) for name in self.names])}.")


class NoHeader(Header):
    """Columns that go by their numbers. A name, such as an export's, stands for the column that holds the like."""

    def __init__(self, source: str, columns: int, opening: Sequence[Sequence[Any]]) -> None:
        super().__init__(source, [str(number) for number in range(columns)], opening)

    def texts(self, spec: DataSpec) -> list[int]:
        columns = range(len(self.names))
        prose = self._prose(columns)
        if any(map(str.isdecimal, spec.text)):
            found = super().texts(spec)
            if len(prose) == 1 and prose[0] not in found and not self._profiles[prose[0]].repetitive:
                raise self._error(f"has its texts in column {prose[0]}, but --text gives {' and '.join(spec.text)}.")
            return found
        words = [index for index in columns if self._profiles[index].size and not self._profiles[index].numeric]
        found = prose or words or list(columns)
        if len(found) > 1:
            found = [index for index in found if index != self._asked_label(spec, ())]
        if len(found) != 1 or len(spec.text) > 1:
            raise self._error("has no plain column of texts. Give its number with --text, twice for pairs.")
        log.info("%s has no header. The texts are in column %d, counting from 0.", self.source, found[0])
        return found

    def label(self, spec: DataSpec, texts: Sequence[int]) -> int:
        asked = self._asked_label(spec, texts)
        if asked in texts:
            raise self._error(f"has its texts in column {asked}, which --label gives too.")
        if asked is not None:
            return asked
        found = [index for index, column in enumerate(self._profiles) if index not in texts and column.size]
        if len(found) > 1 or len(self.opening) >= TELLING_ROWS:
            found = [index for index in found if not _identifies_rows(self._profiles[index], spec)]
        if len(found) != 1:
            raise self._error("has no plain column of labels. Give its number with --label.")
        return found[0]

    def label_columns(self, spec: DataSpec, texts: Sequence[int]) -> list[int]:
        return super().label_columns(spec, texts) if spec.label_columns else []

    def _asked_label(self, spec: DataSpec, texts: Sequence[int]) -> int | None:
        """By its number or, as someone who took the first row for names would give it, by its first cell."""
        first = [column_key(cell) for cell in texts_of(self.opening[0])]
        places = [index for index, key in enumerate(first) if key and key == column_key(spec.label)]
        if not spec.label.isdecimal():
            return places[0] if len(places) == 1 else None
        no_such_column = int(spec.label) in texts or int(spec.label) >= len(first)
        if len(places) == 1 and no_such_column:
            return places[0]
        found = self.find(spec.label)
        if texts and found not in texts and len(self.opening) >= TELLING_ROWS:
            classes = [index for index, column in enumerate(self._profiles) if column.repetitive and index not in texts]
            if classes and _identifies_rows(self._profiles[found], spec):
                raise self._error(f"has another value in every row of column {found}, which --label gives.")
        return found

    def _error(self, problem: str) -> InputError:
        shown = _few([f"{index} ({cell[:40]!r})" for index, cell in enumerate(texts_of(self.opening[0]))])
        return InputError(f"{self.source} {problem} It has no header, so its columns go by number: {shown}.")


def _identifies_rows(column: Profile, spec: DataSpec) -> bool:
    """Whether it can't be the labels. Scores may all differ, but they are numbers, and don't count the rows."""
    if not spec.regression:
        return column.distinct
    if not column.numeric:
        return True
    first = next(iter(column.counts))
    return first.isdecimal() and list(column.counts) == [str(int(first) + step) for step in range(column.size)]


def _few(names: Sequence[str]) -> str:
    shown = ", ".join(names[:SHOWN_COLUMNS])
    return f"{shown}, ..." if len(names) > SHOWN_COLUMNS else shown
