"""Jobs that several methods need."""

import numpy as np
import torch

from harness.models.predictor import Predictor
from harness.options import Recipe
from harness.progress import track
from harness.runtime.packed import PackedEncoder
from harness.training.method import PREDICT_BATCH_SIZE, Context, Job, Needs, Setup, Tensors
from harness.training.tensors import RowFile


class FineTune(Job, Recipe):
    """A complete pre-trained model, fine-tuned on the task's own loss."""

    version = 1

    model: str

    @property
    def label(self) -> str:
        return f"fine-tune {self.model}"

    def needs(self, setup: Setup) -> Needs:
        return {"model": setup.checkpoint(self.model)}

    def work(self, setup: Setup) -> float:
        return 3 * self.epochs * setup.checkpoint(self.model).shape.token_flops()

    def disk_bytes(self, setup: Setup) -> int:
        return setup.checkpoint(self.model).weight_bytes()

    def train(self, context: Context) -> Predictor:
        model = context.pretrained("model")
        context.fit(model, self)
        return Predictor([model])


class BaselineOutputs(Job):
    """The baseline on the training rows, with dropout off, computed once for all teachers and frozen backbones.

    Gives `states` [rows, layers, width], the pooled state after each layer, and `logits` [rows, outputs]. The states
    go straight to the disk: all of MNLI's are 14 GB. An opaque baseline gives its logits alone.
    """

    version = 1

    @property
    def label(self) -> str:
        return "baseline outputs"

    def needs(self, setup: Setup) -> Needs:
        return {"baseline": setup.method("baseline")}

    def disk_bytes(self, setup: Setup) -> int:
        if setup.baseline.opaque:
            return 0
        return 4 * setup.train_rows * setup.baseline.shape.depth * setup.baseline.shape.width

    @torch.no_grad()
    def train(self, context: Context) -> Tensors:
        model, device = context.classifier("baseline").eval(), context.device
        if context.setup.baseline.opaque:
            return {"logits": context.logits(Predictor([model]), context.train.inputs)}
        encoder, shape = PackedEncoder(model.encoder, device), model.encoder.shape
        tokens = model.encoder.tokenizer.encode(context.train.inputs)
        order = np.argsort(tokens.lengths, kind="stable")
        states = RowFile.create(context.draft, "states", device.dtype, (len(order), shape.depth, shape.width))
        logits = torch.empty(len(order), context.setup.task.outputs)
        batches = np.split(order, range(PREDICT_BATCH_SIZE, len(order), PREDICT_BATCH_SIZE))
        for rows in track(list(context.passes(context.train.inputs, batches, PREDICT_BATCH_SIZE)), context.title):
            state = encoder.embed(tokens.take(rows))
            hidden, layout, pooled = state.hidden, state.layout, []
            for layer in encoder.layers:
                hidden = layer(hidden, layout)
                pooled.append(encoder.readout.pooled(hidden, layout))
            of_batch = torch.stack(pooled, dim=1).cpu()
            states.write(rows, of_batch)
            logits[rows] = model.head(of_batch[:, -1])
        return {"logits": logits}
