"""Where a model of several labels says yes. Its thresholds go into its biases, so that it is at logit 0 everywhere."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import nn

from harness.device import Device
from harness.models.heads import CustomHead, Head
from harness.models.opaque import CompleteModel, OpaqueClassifier, last_linear
from harness.models.predictor import CustomStage, Predictor, Stage
from harness.runtime.runner import Runner
from harness.tasks.task import Split
from reports.metrics import Metric

OFFSETS = np.arange(-80, 81) / 10
"""Those that are tried."""
BLUR = 0.25
"""In logits. A decision this near the threshold counts in part, so that no single row can draw the threshold to it."""
OWN_THRESHOLD_ROWS = 30
"""With fewer rows in the holdout, a label's own best threshold is mostly noise."""
BATCH_SIZE = 32


def start_at_priors(model: nn.Module, labels: np.ndarray) -> None:
    """Give each new head the log-odds of the labels [rows, labels], which it would spend its first updates on."""
    rows_with = labels.sum(0) + 0.5
    rows_without = len(labels) + 1 - rows_with
    for bias in (layer.bias for layer in _output_layers(model)):
        if bias is not None and bias.requires_grad and not bias.any():
            bias.data.copy_(torch.from_numpy(np.log(rows_with / rows_without)))


def _output_layers(model: nn.Module) -> Iterator[nn.Linear]:
    for module in model.modules():
        if isinstance(module, Head | CustomHead):
            yield module.linear
        elif isinstance(module, OpaqueClassifier):
            yield module.linear or last_linear(module.model)[1]


def set_thresholds(
    predictor: Predictor, holdout: Split, metric: Metric, device: Device, given: CompleteModel | None = None
) -> None:
    """Shift each stage's logits by its best offsets. A stage that has them already stays as it is.

    So does one with the output layer of a `given` baseline, which must answer as it does in transformers.
    """
    predictor.cpu().eval()
    if predictor.blend:
        blended = Runner(predictor, device).run(holdout.inputs, BATCH_SIZE, title="thresholds").stage_logits
        predictor.blend.offsets[:] += [best_offsets(logits, holdout.labels, metric) for logits in blended]
        return
    unsettled = [index for index, stage in enumerate(predictor.stages) if not _ends_like(stage, given)]
    # Exits that share their output layer can have but one threshold: that of the last of them.
    layers = [stage.head.linear if isinstance(stage, Stage) else stage for stage in predictor.stages]
    for index in unsettled:
        stage = predictor.stages[index]
        if index == unsettled[0] or (isinstance(stage, CustomStage) and stage.reads_logits):
            logits = Runner(predictor, device).run(holdout.inputs, BATCH_SIZE, title="thresholds").stage_logits
        if layers[index] not in layers[index + 1 :]:
            stage.shift(torch.from_numpy(best_offsets(logits[index], holdout.labels, metric)).float())


def _ends_like(stage: nn.Module, given: CompleteModel | None) -> bool:
    if given is None:
        return False
    [theirs] = _output_layers(given)
    return any(torch.equal(ours.weight, theirs.weight) for ours in _output_layers(stage))


def best_offsets(logits: np.ndarray, labels: np.ndarray, metric: Metric) -> np.ndarray:
    """[labels] what to add to the logits [rows, labels] for the best F1.

    Micro-F1 is best at one threshold for all labels. Macro-F1 is best at one for each, which the common ones get.
    """
    common = labels.sum(0) >= OWN_THRESHOLD_ROWS
    own = common if metric == "macro-f1" else np.zeros_like(common)
    groups = [*np.flatnonzero(own)[:, None], np.flatnonzero(~own)]
    offsets = np.zeros(labels.shape[1])
    for group in groups:
        if labels[:, group].any():
            offsets[group] = _shared_offset(logits[:, group], labels[:, group], metric)
    return offsets


def _shared_offset(logits: np.ndarray, labels: np.ndarray, metric: Metric) -> float:
    """The least that comes within half a true label's worth of the best F1.

    Logits may spread beyond the offsets that are tried, so the search goes on from each find until it stays.
    """
    total = 0.0
    while True:
        scores = np.array([_blurred_f1(logits + total + offset, labels, metric) for offset in OFFSETS])
        good = OFFSETS[scores >= scores.max() - 0.5 / labels.sum()]
        step = float(min(good, key=abs, default=0))
        if not step:
            return total
        total += step


def _blurred_f1(logits: np.ndarray, labels: np.ndarray, metric: Metric) -> float:
    given = (1 + np.tanh(logits / BLUR / 2)) / 2
    right, met = (given * labels).sum(0), given.sum(0) + labels.sum(0)
    if metric == "macro-f1":
        present = labels.any(0)
        return float(np.mean(2 * right[present] / met[present]))
    return float(2 * right.sum() / met.sum())
