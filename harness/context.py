"""What a job is handed to train with."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from harness import training
from harness.device import Device
from harness.method import Setup, Tensors
from harness.models.checkpoint import Checkpoint
from harness.models.heads import Head
from harness.models.predictor import Classifier, Predictor
from harness.models.saving import load_predictor
from harness.models.tokens import Batch
from harness.options import Recipe
from harness.resuming import Snapshots
from harness.tasks.task import Inputs, Split
from harness.tensors import load_tensors
from reports import metrics
from reports.records import Scale

PREDICT_BATCH_SIZE = 64


@dataclass(frozen=True, kw_only=True)
class Context:
    """The training rows, the training loop, and what the job said it needs. It holds no scored row."""

    setup: Setup
    train: Split
    holdout: Split
    scale: Scale | None
    """Where their labels are scores in standard units, what those stand for."""
    device: Device
    seed: int
    title: str
    checkpoints: Mapping[str, Checkpoint]
    folders: Mapping[str, Path]
    draft: Path
    """The folder that becomes the job's entry in the store."""
    snapshots: Snapshots

    def pretrained(self, need: str | None = None, *, depth: int | None = None) -> Classifier:
        """The backbone, or a needed checkpoint, cut to `depth` layers, with a new head for the task."""
        checkpoint = self.setup.backbone if need is None else self.checkpoints[need]
        return checkpoint.load(self.setup.task.outputs, depth)

    def given(self) -> Classifier:
        """The classifier that `--baseline` names, with its outputs in the task's order and units."""
        model, order = self.setup.backbone.load_fine_tuned(), list(self.setup.given_outputs)
        for weight in model.head.linear.parameters():
            weight.data = weight.data[order]
        if self.scale:
            model.head.rescale(-self.scale.offset / self.scale.spread, 1 / self.scale.spread)
        return model

    def predictor(self, need: str) -> Predictor:
        """A needed job's predictor. Each call gives a new copy, which the caller may change."""
        return load_predictor(self.folders[need])

    def classifier(self, need: str) -> Classifier:
        """The complete model that ends a needed job's predictor. Each call gives a new copy."""
        last = self.predictor(need).stages[-1]
        if not isinstance(last.head, Head):
            raise TypeError(f"{need} ends in a head of its own design, so it gives no plain classifier.")
        return Classifier(last.encoder, last.head)

    def teacher(self, need: str) -> Classifier:
        """That model, frozen and on the device, for a loss that runs it."""
        return self.classifier(need).requires_grad_(False).to(self.device.where)

    def tensors(self, need: str) -> Tensors:
        """A needed job's tensors, on the CPU. Of a large one, `tensor[batch.rows]` reads only those rows."""
        return load_tensors(self.folders[need])

    def fit(
        self,
        model: nn.Module,
        recipe: Recipe,
        loss: training.Loss | None = None,
        *,
        rows: np.ndarray | None = None,
        predict: Callable[[Batch], Tensor] | None = None,
    ) -> None:
        """Train the weights of `model` that require a gradient.

        Args:
            model: Holds every module that the loss uses; it is moved to the device. Whatever else the loss carries
                from one update to the next must be a buffer of one of them, for a checkpoint to have it.
            recipe: Usually the method itself.
            loss: By default the task's loss on `model(batch)`.
            rows: The training rows to use, by default all.
            predict: Gives the logits by which the best epoch is judged, by default `model(batch)`.
        """

        def judge() -> float:
            logits = self.predict(predict or model, self.holdout.inputs).numpy()
            return metrics.score(self.setup.task.metric, self.holdout.labels, metrics.predictions(logits))

        training.fit(
            model,
            loss or (lambda batch: training.task_loss(model(batch), batch.labels)),
            recipe,
            split=self.train,
            rows=np.arange(len(self.train)) if rows is None else rows,
            device=self.device,
            judge=judge,
            title=self.title,
            snapshots=self.snapshots,
        )

    def predict(self, model: Callable[[Batch], Tensor], inputs: Inputs, rows: np.ndarray | None = None) -> Tensor:
        """[rows, outputs] the logits of a model that is on the device, brought to the CPU."""
        rows = np.arange(len(inputs)) if rows is None else rows
        starts = range(0, len(rows), PREDICT_BATCH_SIZE)
        with torch.no_grad(), self.device.autocast():
            return torch.cat([model(Batch(inputs, rows[at : at + PREDICT_BATCH_SIZE])) for at in starts]).cpu()
