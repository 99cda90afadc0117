"""A tokenizer that transformers has only in Python, such as BERTweet's and that of Japanese BERT."""

import json
import tempfile
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, StringConstraints

from reports.errors import InputError

CONFIG_FILE = "tokenizer_config.json"
ADDED_TOKEN_FILES = ("added_tokens.json", "special_tokens_map.json", "tokenizer.json")
PLACE_SETTINGS = ("name_or_path", "is_local", "local_files_only")
"""With those that end in `_file`, they say only where a tokenizer was once loaded from."""


class TokenizerFiles(BaseModel):
    """All that transformers reads to make a tokenizer. It is data: the class that it names is transformers' own."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    tokenizer_config: dict[str, Any]
    files: dict[Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*$")], bytes]
    """The vocabulary and the added tokens, by a name that leads out of no folder."""

    def write(self, folder: Path, **settings: Any) -> None:
        for name, content in self.files.items():
            (folder / name).write_bytes(content)
        (folder / CONFIG_FILE).write_text(json.dumps(self.tokenizer_config | settings, indent=2) + "\n", "utf-8")


class PythonTokenizer:
    """Its description is the JSON of `TokenizerFiles`."""

    def __init__(self, description: str, max_length: int) -> None:
        from transformers import PreTrainedConfig

        self._files, self._max_length = TokenizerFiles.model_validate_json(description), max_length
        self._files.tokenizer_config["model_max_length"] = max_length
        self.description = self._files.model_dump_json()
        with tempfile.TemporaryDirectory() as folder:
            self._files.write(Path(folder))
            self._theirs = load_tokenizer(folder, config=PreTrainedConfig())

    @staticmethod
    def describe(theirs: Any, fetch: Callable[[str], Path | None]) -> str:
        """Of one of transformers, from its checkpoint's own files: BERTweet's `save_pretrained` spoils the merges."""
        config = fetch(CONFIG_FILE)
        saved = json.loads(config.read_bytes()) if config else {}
        settings = {key: saved[key] for key in sorted(saved) if key not in PLACE_SETTINGS and not key.endswith("_file")}
        paths = {name: fetch(name) for name in (*theirs.vocab_files_names.values(), *ADDED_TOKEN_FILES)}
        return TokenizerFiles(
            tokenizer_config=settings | {"tokenizer_class": type(theirs).__name__},
            files={name: path.read_bytes() for name, path in paths.items() if path},
        ).model_dump_json()

    def size(self) -> int:
        return len(self._theirs)

    def vocabulary(self) -> dict[str, int]:
        return self._theirs.get_vocab()

    def encode(self, rows: list[str | tuple[str, ...]]) -> tuple[np.ndarray, ...]:
        """The fields of `Tokens`."""
        encoded = self._theirs(rows, truncation=True, max_length=self._max_length, return_token_type_ids=True)
        ids = np.fromiter(chain.from_iterable(encoded["input_ids"]), np.int32)
        types = np.fromiter(chain.from_iterable(encoded["token_type_ids"]), np.int8)
        lengths = np.array([len(row) for row in encoded["input_ids"]], np.int64)
        cut = np.zeros(len(rows), bool)
        # An empty second text gets no special tokens, but transformers keeps room for them.
        for row in np.flatnonzero(lengths >= self._max_length - self._theirs.num_special_tokens_to_add(pair=True)):
            [whole] = self._theirs([rows[row]], verbose=False)["input_ids"]
            cut[row] = len(whole) > lengths[row]
        return ids, types, lengths, cut

    def save(self, folder: Path, input_names: list[str], pad_id: int) -> None:
        """For transformers' `from_pretrained`. It has a padding token of its own."""
        self._files.write(folder, model_input_names=input_names, padding_side="right")


def load_tokenizer(name: str, **arguments: Any) -> Any:
    """transformers' tokenizer of any kind, or an InputError that names the library which it lacks."""
    from transformers import AutoTokenizer

    lacking = "The model's tokenizer needs a library that is not installed."
    try:
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False, **arguments)
    except ImportError as error:
        raise InputError(f"{lacking} {' '.join(str(error).split())}") from error
    except AttributeError as error:
        if error.name == "SentencePieceProcessor":  # transformers has None in the module's place
            raise InputError(f"{lacking} Run: pip install sentencepiece") from error
        raise
    # BERTweet's would go on without it, and give other tokens than the model was trained on.
    if getattr(tokenizer, "normalization", False) and getattr(tokenizer, "demojizer", True) is None:
        raise InputError(f"{lacking} Run: pip install emoji")
    return tokenizer
