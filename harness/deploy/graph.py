"""Making what `Served` reads: a predictor's one graph, and its tokenizers."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import torch

from harness.deploy.served import SUFFIXES, Served
from harness.device import Device
from harness.errors import NoOnnxForm
from harness.models.fast_tokenizer import FastTokenizer
from harness.models.predictor import Predictor
from harness.runtime.exits import Evidence, Policy
from harness.runtime.onnx_whole import suffixes, whole_model
from harness.runtime.runner import Runner
from harness.tasks.task import Inputs
from reports.exported import GRAPH_FILE, GRAPH_TOKENIZER_FILE, Manifest
from reports.kinds import TaskKind
from reports.records import Scale

PROBES, MOVED_EXITS = 16, 0.25
TOLERANCE, INT8_TOLERANCE = 1e-3, 0.1
"""Of a logit, as a share of the largest."""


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


def write_proven_graph(predictor: Predictor, policy: Policy | None, folder: Path, manifest: Manifest) -> None:
    """Write the graph and its tokenizers, and hold them to the stages in torch.

    Raises:
        NoOnnxForm: With the reason. The folder is then as it was.
    """
    kind = TaskKind.of(predictor.outputs, manifest.several_labels)
    before = set(folder.iterdir())
    try:
        save_tokenizers(predictor, folder)
        save_graph(predictor, policy, folder, kind, manifest.temperatures, manifest.scale)
        served = Served(folder, torch.get_num_threads())
        _prove(served, predictor, policy, _probes(served.tokenizers[""], len(manifest.text_columns)))
    except NoOnnxForm:
        for file in set(folder.iterdir()) - before:
            file.unlink()
        raise


def _prove(served: Served, predictor: Predictor, policy: Policy | None, inputs: Inputs) -> None:
    """The rule has its own, exact proof. Here rounding may move a few exits, and in int8 some logits too."""
    examples = np.arange(len(inputs))
    logits, exits = served.answer(inputs.texts)
    runner = Runner(predictor, Device(torch.device("cpu")), "reference")
    answers = runner.run_batch(inputs, examples, None)
    whole = Evidence(
        answers.stage_logits,
        runner.tokenizers[0].encode(inputs).lengths,
        inputs.hashes,
        answers.stage_signals,
        bool(policy and policy.several_labels),
    )
    expected = answers.stage_logits[exits, examples]
    gaps = np.abs(logits - expected).max(-1) / max(1, np.abs(expected).max())
    near = np.median(gaps) <= INT8_TOLERANCE if predictor.int8 else gaps.max() <= TOLERANCE
    moved = exits != (whole.exits(policy.rule, policy.knob) if policy else len(predictor.stages) - 1)
    if not near or moved.mean() > MOVED_EXITS:
        raise NoOnnxForm("on made-up texts, its graph gives other answers than its stages do in torch")


def _probes(tokenizer: FastTokenizer, columns: int) -> Inputs:
    """Texts or pairs of the vocabulary's tokens, as an export is made without the task's data."""
    draw = np.random.default_rng(0)

    def text(tokens: int) -> str:
        return tokenizer.decode(draw.integers(tokenizer.size(), size=tokens).tolist()) + " a"

    return Inputs([tuple(text(row) for _ in range(columns)) for row in range(PROBES)])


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
