"""A vocabulary's pieces as characters, and the hashes of their character n-grams."""

from collections.abc import Sequence
from string import punctuation

import numpy as np

from harness.models.tokens import Tokenizer

CONTINUATION = "##"
"""WordPiece's mark of a piece within a word."""
SPACES = str.maketrans("▁Ġ", "  ")
"""SentencePiece's and byte-level BPE's marks of a word's start. The latter's characters stand for bytes."""
LONGEST = 20
"""Characters of a piece that are read."""


def spellings(tokenizer: Tokenizer) -> list[str]:
    """By id, each piece in lower case, with a space before it where it starts a word."""
    vocabulary = tokenizer.backend.vocabulary()
    marks_spaces = sum(piece.startswith(("▁", "Ġ")) for piece in vocabulary)
    marks_continuations = sum(piece.startswith(CONTINUATION) for piece in vocabulary)
    spelled = [""] * (max(vocabulary.values()) + 1)
    for piece, number in vocabulary.items():
        if marks_spaces > marks_continuations:
            text = " " + piece if piece.startswith(tuple(punctuation)) else piece.translate(SPACES)
        else:
            text = piece.removeprefix(CONTINUATION) if piece.startswith(CONTINUATION) else " " + piece
        spelled[number] = text.lower()[:LONGEST]
    return spelled


def scrambled(numbers: np.ndarray, salt: int = 0) -> np.ndarray:
    """Each number's own random one, below 2**30. It is SplitMix64's, and so the same on every machine."""
    mixed = (numbers.astype(np.uint64) + np.uint64(salt << 32)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> 27)) * np.uint64(0x94D049BB133111EB)
    return (mixed >> 34).astype(np.int64)


def characters(texts: Sequence[str], width: int) -> np.ndarray:
    """[texts, width] the first code points of each, filled up with zeros."""
    return np.array(texts, f"U{width}").view(np.uint32).reshape(len(texts), width)


def hashed(codes: np.ndarray, first_place: int = 0) -> np.ndarray:
    """[...] of characters [..., n] that stand from that place on in an n-gram. The hashes of its parts add up."""
    places = first_place + np.arange(codes.shape[-1])
    return scrambled(codes.astype(np.int64) * LONGEST + places).sum(-1)


def inner_ngrams(spelled: Sequence[str], sizes: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """The hashes of the n-grams that lie within a piece, one piece after another, and [pieces] how many each has."""
    lengths = np.array([len(text) for text in spelled])
    codes = characters(["".join(spelled)], lengths.sum())[0]
    left = lengths.cumsum().repeat(lengths) - np.arange(len(codes))
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(codes, (0, max(sizes) - 1)), max(sizes))
    hashes = np.stack([hashed(windows[:, :size]) for size in sizes], axis=1)
    counts = np.maximum(lengths[:, None] - np.array(sizes) + 1, 0).sum(1)
    return hashes[left[:, None] >= np.array(sizes)], counts
