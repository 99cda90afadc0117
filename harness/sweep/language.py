"""Whether a task's texts need a multilingual backbone, going by how two vocabularies split their words."""

import re
from collections.abc import Callable

import numpy as np

from harness.models.tokens import Tokenizer
from harness.tasks.catalog import sample
from harness.tasks.task import Inputs, Split

ROWS, WORDS_PER_ROW = 1000, 50
WORD = re.compile(r"[^\W\d_]{1,24}|[\u2600-\u27bf\U0001f300-\U0001faff]")
"""Letters alone, or an emoji. A longer run, as in a script without spaces, counts as several."""
MOST_SURPLUS = 1.2
"""The English vocabulary may take so many times the other's pieces. Jargon is split as badly by both."""


def fits_english(rows: Split, english: Tokenizer, multilingual: Callable[[], Tokenizer]) -> tuple[bool, str]:
    """With the reason. The multilingual tokenizer is fetched only if it could change the answer."""
    texts = (" ".join(row).lower() for row in sample(rows, ROWS).inputs.texts)
    words = [word for text in texts for word in WORD.findall(text)[:WORDS_PER_ROW]]
    if not words:
        return True, "the texts have no words"
    # An English vocabulary drops accents, and gives a whole word in a script that it lacks one piece.
    in_bytes = [len(word.encode()) for word in words]
    ours = np.where([word.isascii() for word in words], _pieces(english, words), in_bytes).mean()
    reason = f"the English vocabulary takes {ours:.2f} pieces a word"
    if ours <= MOST_SURPLUS:
        return True, reason
    theirs = _pieces(multilingual(), words).mean()
    return bool(ours <= MOST_SURPLUS * theirs), f"{reason}, and the multilingual one {theirs:.2f}"


def _pieces(tokenizer: Tokenizer, words: list[str]) -> np.ndarray:
    """[words] without the special tokens, which one letter shows."""
    lengths = tokenizer.encode(Inputs([(word,) for word in ("a", *words)])).lengths
    return lengths[1:] - (lengths[0] - 1)
