"""New texts from old, by changes that need no dictionary. They may change the meaning, so a teacher labels them.

Dropping, replacing and cropping words follow Tang et al. (2019), but without masks or parts of speech.
"""

import random
import re
from collections.abc import Sequence

UNSPACED = "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
"""The scripts from Thai to Chinese that put no spaces between words. Each of their characters counts as one."""
WORD = re.compile(rf"[{UNSPACED}]\s*|[^\s{UNSPACED}]+\s*")
CHANGED_SHARE = 0.15
"""Of a text's words, that are dropped or replaced."""
Row = tuple[str, ...]
Words = list[str]


def words_of(text: str) -> Words:
    """Each with the space after it, so that they can be joined in any order."""
    text = text.strip()
    return WORD.findall(text if re.match(f"[{UNSPACED}]", text[-1:]) else f"{text} ")


class Augmenter:
    """Each of its changes takes a text's words, and those of another text to draw on."""

    def __init__(self, seed: int) -> None:
        self.draw = random.Random(seed).random  # the one draw that is frozen across Python's versions

    def rows(self, rows: Sequence[Row], count: int) -> list[Row]:
        return [self.changed(rows[self._below(len(rows))], rows[self._below(len(rows))]) for _ in range(count)]

    def changed(self, row: Row, other: Row) -> Row:
        """Of a pair, one text changes. None is left empty."""
        side, changes = self._below(len(row)), (self.dropped, self.replaced, self.cropped, self.spliced)
        words, others = words_of(row[side]), words_of(other[side])
        if not words or not others:
            return row
        text = "".join(changes[self._below(len(changes))](words, others)).strip()
        return (*row[:side], text or row[side], *row[side + 1 :])

    def dropped(self, words: Words, others: Words) -> Words:
        places = self._places(words)
        return [word for place, word in enumerate(words) if place not in places]

    def replaced(self, words: Words, others: Words) -> Words:
        places = self._places(words)
        return [others[self._below(len(others))] if place in places else word for place, word in enumerate(words)]

    def cropped(self, words: Words, others: Words) -> Words:
        """A stretch of at least half of them."""
        lost = 1 + self._below(len(words) // 2)
        start = self._below(lost + 1)
        return words[start : start + len(words) - lost]

    def spliced(self, words: Words, others: Words) -> Words:
        """The start of one text and the end of the other."""
        share = self.draw()
        return words[: round(share * len(words))] + others[round(share * len(others)) :]

    def _places(self, words: Words) -> set[int]:
        """At least one."""
        drawn = {place for place in range(len(words)) if self.draw() < CHANGED_SHARE}
        return drawn or {self._below(len(words))}

    def _below(self, limit: int) -> int:
        return int(self.draw() * limit)
