"""Making what `Served` reads: a predictor's one graph, and its tokenizers."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

import onnx
import torch

from harness.deploy.served import SUFFIXES, Served
from harness.errors import NoOnnxForm
from harness.models.fast_tokenizer import FastTokenizer
from harness.models.predictor import Predictor
from harness.runtime.exits import Policy
from harness.runtime.onnx_whole import suffixes, whole_model
from reports.exported import GRAPH_FILE, GRAPH_TOKENIZER_FILE
from reports.kinds import TaskKind
from reports.records import Scale


def serve(predictor: Predictor, policy: Policy | None, *, several_labels: bool = False) -> Served:
    """As an export would be served, on as many threads as torch has.

    Raises:
        NoOnnxForm: With the reason.
    """
    kind = TaskKind.of(predictor.outputs, policy.several_labels if policy else several_labels)
    with tempfile.TemporaryDirectory() as folder:
        save_tokenizers(predictor, Path(folder))
        save_graph(predictor, policy, Path(folder), kind, [1.0] * len(predictor.stages))
        return Served(Path(folder), torch.get_num_threads())


def save_graph(
    predictor: Predictor,
    policy: Policy | None,
    folder: Path,
    kind: TaskKind,
    temperatures: Sequence[float] = (),
    scale: Scale | None = None,
) -> None:
    model = whole_model(predictor, policy, kind, temperatures, scale)
    onnx.helper.set_model_props(model, {SUFFIXES: json.dumps(suffixes(predictor))})
    onnx.save_model(model, folder / GRAPH_FILE)


def save_tokenizers(predictor: Predictor, folder: Path) -> None:
    """A `tokenizer.json` that transformers has written there stays."""
    for suffix, tokenizer in file_tokenizers(predictor).items():
        file = folder / GRAPH_TOKENIZER_FILE.format(suffix)
        if not file.exists():
            tokenizer.write(file)


def file_tokenizers(predictor: Predictor) -> dict[str, FastTokenizer]:
    """By suffix. Raises NoOnnxForm unless the tokenizers library can run each from its file alone."""
    found = {}
    for suffix, stage in zip(suffixes(predictor), predictor.stages, strict=True):
        backend = stage.tokenizer.backend
        if not isinstance(backend, FastTokenizer) or not backend.fits_a_file:
            raise NoOnnxForm("its tokenizer needs more than a tokenizer.json")
        found[suffix] = backend
    return found
