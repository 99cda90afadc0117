"""A tokenizer that the tokenizers library runs, with no need of transformers."""

import json
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers

SPLITS_SPECIAL = "split_special_tokens"
"""transformers' setting by which a text's own "[SEP]" is ordinary text. A `tokenizer.json` has no place for it."""


class FastTokenizer:
    """Its description is the text of a `tokenizer.json`, with one more key where it splits special tokens."""

    def __init__(self, description: str, max_length: int = 0) -> None:
        """Of the description's padding and truncation only the side is kept, and the length unless one is given."""
        fields = json.loads(description)
        max_length = max_length or fields["truncation"]["max_length"]
        splits = fields.pop(SPLITS_SPECIAL, False)
        self._library = tokenizers.Tokenizer.from_str(json.dumps(fields) if splits else description)
        self._library.encode_special_tokens = splits
        self._side: str = (self._library.truncation or {}).get("direction", "right")
        self._max_length = max_length
        self.description = _described(self._library, max_length, self._side)
        # The library also returns all that it cuts off, for a pair in every combination: gigabytes, for long pairs.
        self._library.no_truncation()

    @staticmethod
    def describe(theirs: Any) -> str:
        """Of one of transformers. Models of one vocabulary get one description, which is then parsed once."""
        return _described(theirs.backend_tokenizer, 512, theirs.truncation_side)

    def size(self) -> int:
        return int(self._library.get_vocab_size())

    def vocabulary(self) -> dict[str, int]:
        return self._library.get_vocab()

    def decode(self, ids: list[int]) -> str:
        return str(self._library.decode(ids))

    def encode(self, rows: list[str | tuple[str, ...]]) -> tuple[np.ndarray, ...]:
        """The fields of `Tokens`."""
        encodings = self._library.encode_batch_fast(rows)
        ids = np.fromiter(chain.from_iterable(encoding.ids for encoding in encodings), np.int32)
        types = np.fromiter(chain.from_iterable(encoding.type_ids for encoding in encodings), np.int8)
        lengths = np.array([len(encoding) for encoding in encodings], np.int64)
        kept, starts, cut = np.ones(len(ids), bool), lengths.cumsum() - lengths, lengths > self._max_length
        for row in np.flatnonzero(cut):
            kept[starts[row] + self._surplus(encodings[row])] = False
        return ids[kept], types[kept], lengths.clip(max=self._max_length), cut

    def encode_one(self, row: str | tuple[str, ...]) -> tuple[np.ndarray, bool]:
        """[2, tokens] its ids and types, and whether it was cut. For a lone text it is far quicker than `encode`."""
        [encoding] = self._library.encode_batch_fast([row])
        tokens = np.array([encoding.ids, encoding.type_ids], np.int64)
        if len(encoding) > self._max_length:
            return np.delete(tokens, self._surplus(encoding), axis=1), True
        return tokens, False

    @property
    def fits_a_file(self) -> bool:
        """Whether a `tokenizer.json` alone can say all that it does."""
        return not self._library.encode_special_tokens

    def write(self, file: Path) -> None:
        """For the tokenizers library's `from_file`: set to cut, and to pad a batch on the right."""
        library = tokenizers.Tokenizer.from_str(self._library.to_str())
        library.enable_truncation(self._max_length, direction=self._side)
        library.enable_padding(pad_token=library.id_to_token(0) or "")
        library.save(str(file), pretty=False)

    def _surplus(self, encoding: tokenizers.Encoding) -> np.ndarray:
        """The places of the tokens to cut. As in transformers, the longer text loses them first."""
        owners = np.array(encoding.sequence_ids)
        shorter, longer = sorted((np.flatnonzero(owners == text) for text in (0, 1)), key=len)
        room = self._max_length - (len(owners) - len(shorter) - len(longer))
        few, step = min(len(shorter), room // 2), 1 if self._side == "right" else -1
        return np.concatenate([shorter[::step][few:], longer[::step][room - few :]])

    def save(self, folder: Path, input_names: list[str], pad_id: int) -> None:
        """For transformers' `from_pretrained`."""
        from transformers import PreTrainedTokenizerFast

        library = tokenizers.Tokenizer.from_str(self._library.to_str())
        library.enable_truncation(self._max_length, direction=self._side)
        special = [number for number, token in library.get_added_tokens_decoder().items() if token.special]
        if special and pad_id not in special:
            pad_id = min(special)  # an ordinary token that is made the padding would be split out of every word
        PreTrainedTokenizerFast(
            tokenizer_object=library,
            pad_token=library.id_to_token(pad_id),
            model_max_length=self._max_length,
            truncation_side=self._side,
            model_input_names=input_names,
            **({SPLITS_SPECIAL: True} if self._library.encode_special_tokens else {}),
        ).save_pretrained(folder)


def _described(library: tokenizers.Tokenizer, max_length: int, side: str) -> str:
    """Leaves the tokenizer set to cut there, and to pad nothing."""
    library.no_padding()
    library.enable_truncation(max_length, direction=side)
    text: str = library.to_str()
    return json.dumps(json.loads(text) | {SPLITS_SPECIAL: True}) if library.encode_special_tokens else text
