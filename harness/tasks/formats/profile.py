"""What a column's opening cells look like, for files whose names don't say what it holds."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

NUMBERS = re.compile(r"[-+]?[.,]?\d+([.,;|] ?\d+)*([eE][-+]?\d+)?", re.ASCII)
"""A number, or several in one cell."""
WORDS = re.compile(r"[^\W\d_]\S*\s+\S*[^\W\d_]|[\u0e00-\u0eff\u3040-\u9fff]{5}")
"""Two words, or a run of a script that puts no space between them."""
SEARCHED_CHARACTERS = 200
TELLING_ROWS = 20
"""Fewer cells than this say little by being alike."""


class Profile:
    """The filled cells of one column."""

    def __init__(self, cells: Iterable[str]) -> None:
        self.counts = Counter(filter(None, map(str.strip, cells)))
        self.size = self.counts.total()
        self.numeric = self._share(NUMBERS.fullmatch) > 0.9
        self.prose = self._share(is_prose) > 0.5
        self.distinct = len(self.counts) == self.size
        self.repetitive = 2 * len(self.counts) <= self.size
        self.mean_length = sum(len(cell) * count for cell, count in self.counts.items()) / max(self.size, 1)

    def could_hold(self, cell: str) -> bool:
        """Whether the cell is one of its values, a number of their size, or a code of their form."""
        if cell in self.counts:
            return True
        if self.numeric:
            return bool(NUMBERS.fullmatch(cell)) and self._in_reach(cell)
        if self.prose or not self.distinct or self.size < 2:
            return False
        same_form = {_form(other) for other in self.counts} == {_form(cell)}
        same_length = {len(other) for other in self.counts} == {len(cell)}
        return same_form or (same_length and self.size >= TELLING_ROWS and len(cell) > 5)

    @property
    def closed(self) -> bool:
        """Whether its values recur so often that a new one would be a surprise."""
        return self.size >= TELLING_ROWS and min(self.counts.values()) > 2 and len(self.counts) > 1

    def _share(self, test: Callable[[str], object]) -> float:
        return sum(count for cell, count in self.counts.items() if test(cell)) / max(self.size, 1)

    def _in_reach(self, cell: str) -> bool:
        """A year above ratings is a name."""
        far_longer = cell.isdigit() and len(cell) > max(map(len, self.counts)) + 1
        return not (self.closed and far_longer)


def is_prose(cell: str) -> bool:
    return bool(WORDS.search(cell[:SEARCHED_CHARACTERS]))


def profiles(rows: Sequence[Sequence[str]], columns: int) -> list[Profile]:
    return [Profile(row[column] for row in rows if column < len(row)) for column in range(columns)]


def _form(cell: str) -> str:
    """The same for `A-17` and `A-203`."""
    return re.sub(r"\d+", "0", cell)
