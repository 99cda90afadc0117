"""Which columns hold the texts and the labels."""

import logging
from collections.abc import Sequence

from harness.tasks.formats.cells import column_key
from harness.tasks.spec import DataSpec
from reports.errors import InputError

log = logging.getLogger("harness")
TEXT_NAMES, LABEL_NAMES = ("text", "sentence"), ("label",)
PARTNER_NAMES = ("question", "hypothesis", "text2", "text_2", "text_b", "text_pair", "sentence2", "sentence_2")
"""Beside one of these, a column called `text` may be half of a pair."""
INDEX_NAMES = ("", "id", "idx", "index", "unnamed: 0", "__index_level_0__")
SHOWN_COLUMNS = 30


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
        others = self._others([column_key(spec.label)] if spec.label else LABEL_NAMES)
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
        plain = [key for key in others if key in LABEL_NAMES] or others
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
