"""Hashed n-grams of words, pieces and characters, from token ids alone, alike in NumPy and in ONNX.

Each feature lies at a junction of two tokens, and its hash is the sum of a number that the left token gives and one
that the right token gives. So one look-up in a table gives all of them. Words, which are any number of pieces, first
sum their pieces' numbers, and then meet at junctions in the same way. A text has a null token at each end, whose
numbers are 0, as are those of padding.

A feature's slot is its hash's last bits. Slot 0 is that of no feature. Each token also has a slot to itself, after the
hashed ones, which stands for the piece and for the character n-grams within it.

A stored model holds the table, but not the salts or the words' factors: with other ones it would give other answers.

Shapes: B examples padded to S tokens, V pieces in the vocabulary, F features at a junction.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from harness.models.sides import Sides
from harness.models.spelling import LONGEST, characters, hashed, inner_ngrams, scrambled, spellings
from harness.models.tokens import Tokenizer, Tokens, spans

SIZES = (2, 3, 4, 5)
"""Of the character n-grams within a piece."""
CROSSINGS = ((2, 1), (3, 1), (2, 2), (3, 2), (2, 3))
"""The character n-grams that cross a junction: how many characters lie to its left, and how many to its right."""
PIECE, PIECE_PAIR, WORD, WORD_PAIR = range(4)
CHARACTERS = slice(4, 4 + len(CROSSINGS))
PIECE_STATE, LENGTH_STATE, STATE_PAIR = range(CHARACTERS.stop, CHARACTERS.stop + 3)
"""Pairs of texts have these too. A token's state is its side, and whether the other side has it as well."""
LONG_PIECE = 8
"""In characters. Up to it, a piece's length stands for how much it says."""
CHARACTER_WEIGHT, OVERLAP_WEIGHT = 0.7, 10
"""Against a word's. A text has many more n-grams of characters, and the few of overlap are in nearly every text."""
LEFT, RIGHT = 0, 1
WORD_FACTORS = {(RIGHT, WORD): 1, (LEFT, WORD_PAIR): 509, (RIGHT, WORD_PAIR): 251}


@dataclass(frozen=True, eq=False)
class Ngrams:
    """Finds the slots of a text's features."""

    table: np.ndarray
    """[1 + V, 2F + 2] in int32, the null token first. What a token adds as the left one and as the right one of a
    junction, its number within a word, and whether it starts one."""
    buckets: int
    """The number of hashed slots, a power of 2."""
    separator: int | None
    """That of a pair's texts. None for single texts."""

    @classmethod
    def of(cls, tokenizer: Tokenizer, buckets: int, *, pairs: bool) -> Self:
        spelled = spellings(tokenizer)
        numbers = hashed(characters(spelled, LONGEST))
        parts = np.zeros((len(spelled), 2, cls.count(pairs=pairs)), np.int64)
        parts[:, LEFT, PIECE_PAIR], parts[:, RIGHT, PIECE_PAIR] = scrambled(numbers, 1), scrambled(numbers, 2)
        for column, (before, after) in enumerate(CROSSINGS, CHARACTERS.start):
            parts[:, LEFT, column] = hashed(characters([text[-before:] for text in spelled], before))
            parts[:, RIGHT, column] = hashed(characters(spelled, after), before)
        if pairs:
            parts[:, RIGHT, PIECE_STATE] = scrambled(numbers, 3)
            parts[:, RIGHT, LENGTH_STATE] = scrambled(np.minimum([len(text) for text in spelled], LONG_PIECE), 10)
        parts %= buckets
        parts[:, RIGHT, PIECE] = buckets + np.arange(len(spelled))
        starts_word = [text.startswith(" ") for text in spelled]
        table = np.column_stack([parts.reshape(len(spelled), -1), scrambled(numbers, 4) % buckets, starts_word])
        with_null = np.pad(table, [(1, 0), (0, 0)]).astype(np.int32)
        return cls(with_null, buckets, Sides.of(tokenizer).separator if pairs else None)

    @staticmethod
    def count(*, pairs: bool) -> int:
        """F."""
        return STATE_PAIR + 1 if pairs else CHARACTERS.stop

    @cached_property
    def features(self) -> int:
        return self.count(pairs=self.separator is not None)

    @property
    def slots(self) -> int:
        return self.buckets + len(self.table) - 1

    @cached_property
    def weights(self) -> np.ndarray:
        """[F] what each feature counts for, besides its idf."""
        weights = np.ones(self.features, np.float32)
        weights[CHARACTERS], weights[LENGTH_STATE:] = CHARACTER_WEIGHT, OVERLAP_WEIGHT
        return weights

    @property
    def inner_weight(self) -> float:
        """That of an n-gram within a piece."""
        return CHARACTER_WEIGHT

    def within_pieces(self, tokenizer: Tokenizer) -> tuple[np.ndarray, np.ndarray]:
        """The slots of the character n-grams within each piece, one piece after another, and [V] their counts."""
        hashes, counts = inner_ngrams(spellings(tokenizer), SIZES)
        return hashes % self.buckets, counts

    def __call__(self, tokens: Tokens) -> tuple[np.ndarray, np.ndarray]:
        """[junctions, F] the slots, one example after another, and [examples] where each example's begin."""
        spread = tokens.lengths + 1
        firsts = spread.cumsum() - spread
        places = spans(firsts + 1, tokens.lengths)
        entries = np.zeros((len(places) + len(firsts) + 1, self.table.shape[1]), np.int32)
        entries[places] = self.table[tokens.ids + 1]
        if self.separator is not None:
            entries[places] += self._salts[_states(tokens, self.separator, len(self.table))]
        # An example's words take the places of its first tokens.
        begun = entries[:, -1].cumsum()
        word_places = begun[places] + (firsts - begun[firsts]).repeat(tokens.lengths)
        word_places = np.maximum(word_places, (firsts + 1).repeat(tokens.lengths))
        words = np.zeros(len(entries), np.int32)
        np.add.at(words, word_places, entries[places, -2])
        parts = entries[:, :-2] + words[:, None] * self._word_factors
        return (parts[:-1, : self.features] + parts[1:, self.features :]) & self._kept_bits, firsts

    def to_onnx(self, graph: Any, ids: str, types: str, mask: str) -> str:
        """[B, S + 1, F] the slots."""

        def integers(*numbers: int) -> str:
            return graph.constant(np.array(numbers, np.int64))

        def between_nulls(value: str) -> str:
            return graph.node("Pad", graph.node("Mul", value, mask), integers(0, 1, 0, 1))

        pieces = graph.node("Add", ids, graph.integer(1))
        entries = graph.node("Gather", graph.constant(self.table), between_nulls(pieces))
        if self.separator is not None:
            states = between_nulls(_onnx_states(graph, pieces, Sides(self.separator).to_onnx(graph, ids, types), mask))
            entries = graph.node("Add", entries, graph.node("Gather", graph.constant(self._salts), states))
        parts, numbers, starts = graph.split(entries, 2 * self.features, 1, 1)
        begun = graph.node("CumSum", starts, graph.integer(1))
        word_places = graph.node("Max", begun, graph.constant(np.array(1, np.int32)))
        zeros = graph.node("Sub", numbers, numbers)
        words = graph.node("ScatterElements", zeros, word_places, numbers, axis=1, reduction="add")
        parts = graph.node("Add", parts, graph.node("Mul", words, graph.constant(self._word_factors)))
        left = graph.node("Slice", parts, integers(0, 0), integers(-1, self.features), integers(1, 2))
        right = graph.node("Slice", parts, integers(1, self.features), integers(2**62, 2**62), integers(1, 2))
        return graph.node("BitwiseAnd", graph.node("Add", left, right), graph.constant(self._kept_bits))

    @cached_property
    def _word_factors(self) -> np.ndarray:
        """[2F] by which a word's number adds to each feature."""
        factors = np.zeros((2, self.features), np.int32)
        for place, factor in WORD_FACTORS.items():
            factors[place] = factor
        return factors.ravel()

    @cached_property
    def _kept_bits(self) -> np.ndarray:
        """[F] a piece's own slot keeps all."""
        return np.where(np.arange(self.features) == PIECE, -1, self.buckets - 1).astype(np.int32)

    @cached_property
    def _salts(self) -> np.ndarray:
        """[1 + states, 2F + 2] what a state adds to a token's entries. Words and pairs of pieces differ by side."""
        states = np.arange(4)
        side = states // 2
        parts = np.zeros((4, 2, self.features), np.int64)
        parts[:, RIGHT, PIECE_PAIR] = side * scrambled(side, 5)
        parts[:, RIGHT, PIECE_STATE] = parts[:, RIGHT, LENGTH_STATE] = scrambled(states, 6)
        parts[:, LEFT, STATE_PAIR], parts[:, RIGHT, STATE_PAIR] = scrambled(states, 7), scrambled(states, 8)
        salts = np.column_stack([parts.reshape(4, -1), side * scrambled(side, 9), 0 * side]) % self.buckets
        return np.pad(salts, [(1, 0), (0, 0)]).astype(np.int32)


def _states(tokens: Tokens, separator: int, pieces: int) -> np.ndarray:
    """[tokens] 1, plus 2 on the second side, plus 1 where the other side has the same piece."""
    side = Sides(separator)(tokens)
    examples = np.arange(len(tokens.lengths)).repeat(tokens.lengths)
    keys = 2 * (examples * pieces + tokens.ids) + side
    present, wanted = np.sort(keys), keys ^ 1
    shared = present.take(present.searchsorted(wanted), mode="clip") == wanted
    return 1 + 2 * side + shared


def _onnx_states(graph: Any, pieces: str, side: str, mask: str) -> str:
    """[B, S] the same. The second side's pieces are negated, so a piece is shared where its negative is there too."""
    twice = graph.node("Add", side, side)
    keys = graph.node("Mul", graph.node("Mul", pieces, mask), graph.node("Sub", graph.integer(1), twice))
    present = graph.node("Unsqueeze", keys, graph.constant(np.array([1])))
    wanted = graph.node("Unsqueeze", graph.node("Neg", keys), graph.constant(np.array([2])))
    matches = graph.node("CastLike", graph.node("Equal", wanted, present), graph.number(0))
    shared = graph.node("ReduceMax", matches, graph.constant(np.array([2])), keepdims=0)
    return graph.node("Add", graph.node("Add", twice, graph.integer(1)), graph.node("CastLike", shared, side))
