"""An export's graph, from texts to answers. It needs ONNX Runtime, tokenizers and NumPy, and never imports torch."""

import json
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime

from harness.errors import no_tokens
from harness.models.fast_tokenizer import FastTokenizer
from harness.runtime.batches import token_batches
from reports.exported import GRAPH_FILE, GRAPH_TOKENIZER_FILE

SUFFIXES = "accelbench.suffixes"
"""The key in a graph's metadata of a JSON list: for each stage, the suffix of its inputs and its tokenizer's file."""
Text = str | tuple[str, ...]
"""One text, by itself or in a tuple, or a pair."""


class Said(NamedTuple):
    """The graph's outputs, each [examples, ...]."""

    logits: np.ndarray
    label: np.ndarray
    exit: np.ndarray
    """From 1."""
    confidence: np.ndarray | None = None


class Served:
    """A folder's `model.onnx` and its tokenizers. The folder may go once this is made."""

    def __init__(self, folder: Path, threads: int | None = None) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or usual_threads()
        # Its threads would otherwise spin between calls, on the cores that the caller's own work needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self.session = onnxruntime.InferenceSession(folder / GRAPH_FILE, options, providers=["CPUExecutionProvider"])
        self.suffixes: list[str] = json.loads(self.session.get_modelmeta().custom_metadata_map[SUFFIXES])
        self.tokenizers = {
            suffix: FastTokenizer((folder / GRAPH_TOKENIZER_FILE.format(suffix)).read_text("utf-8"))
            for suffix in dict.fromkeys(self.suffixes)
        }
        self.inputs = [value.name for value in self.session.get_inputs()]
        self.outputs = [value.name for value in self.session.get_outputs()]

    def answer(self, texts: Sequence[Text]) -> tuple[np.ndarray, np.ndarray]:
        """Logits [examples, outputs], and [examples] the stage that answered, from 0. The texts are one batch."""
        said = self.run_one(texts[0])[0] if len(texts) == 1 else self.run(texts, len(texts))[0]
        return said.logits, said.exit - 1

    def run_one(self, text: Text) -> tuple[Said, bool]:
        """For a batch of that text alone, and whether it was longer than the stage that answered reads."""
        row, feed, cut = _row(text), {}, {}
        for suffix, tokenizer in self.tokenizers.items():
            tokens, cut[suffix] = tokenizer.encode_one(row)
            if not tokens.size:
                raise no_tokens(row)
            feed["input_ids" + suffix] = tokens[:1]
            feed["token_type_ids" + suffix] = tokens[1:]
            feed["attention_mask" + suffix] = _unpadded(tokens.shape[1])
        said = Said(*self._outputs(feed))
        return said, cut[self.suffixes[said.exit.item() - 1]]

    def run(self, texts: Sequence[Text], batch_size: int) -> tuple[Said, np.ndarray]:
        """In batches of like lengths. Also [examples] whether each was longer than the stage that answered reads."""
        rows, examples = list(map(_row, texts)), np.arange(len(texts))
        encoded = {suffix: Encoded(tokenizer, rows) for suffix, tokenizer in self.tokenizers.items()}
        batches = token_batches(np.max([each.lengths for each in encoded.values()], axis=0), examples, batch_size)
        parts = []
        for batch in batches:
            padded = {suffix: each.padded(batch) for suffix, each in encoded.items()}
            parts.append(self._outputs({n + suffix: a for suffix in padded for n, a in padded[suffix].items()}))
        order = np.concatenate(batches).argsort()
        said = Said(*(np.concatenate(output)[order] for output in zip(*parts, strict=True)))
        return said, np.array([encoded[suffix].cut for suffix in self.suffixes])[said.exit - 1, examples]

    def _outputs(self, feed: dict[str, np.ndarray]) -> list[np.ndarray]:
        return self.session.run(self.outputs, {name: feed[name] for name in self.inputs})


class Encoded:
    """Some texts' tokens, end to end."""

    def __init__(self, tokenizer: FastTokenizer, rows: list[Text]) -> None:
        self.ids, self.types, self.lengths, self.cut = tokenizer.encode(rows)
        if not self.lengths.all():
            raise no_tokens(rows[self.lengths.argmin()])
        self.starts = self.lengths.cumsum() - self.lengths

    def padded(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Each [rows, longest], filled up with zeros."""
        places = np.arange(self.lengths[rows].max())
        mask = (places < self.lengths[rows, None]).astype(np.int64)
        index = (self.starts[rows, None] + places) * mask
        return {"input_ids": self.ids[index] * mask, "token_type_ids": self.types[index] * mask, "attention_mask": mask}


def usual_threads() -> int:
    """As OMP_NUM_THREADS says, or one for each core that this process may use. ONNX Runtime would count the host's."""
    import joblib

    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(asked) if asked.isdecimal() else joblib.cpu_count(only_physical_cores=True)


def _row(text: Text) -> Text:
    return text if isinstance(text, str) or len(text) == 2 else text[0]


@cache
def _unpadded(length: int) -> np.ndarray:
    return np.ones((1, length), np.int64)
