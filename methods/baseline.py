"""The whole backbone, fine-tuned: the reference for every speed-up, and the teacher of the methods that need one."""

from typing import Annotated

from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from harness import Classifier, Context, Formerly, Method, Predictor, Setup, TaskKind, TrainingBatch, task_loss

SMALL_ENCODER = 6 * 384
"""Layers times width."""


class Baseline(Method):
    """The full backbone, fine-tuned; or the classifier that `--baseline` names, as it stands."""

    name = "baseline"
    title = "Baseline"
    version = 1
    starts_from = "baseline"
    several_labels = True

    rate_by_size: Annotated[bool, Formerly(False)] = False
    """Whether `learning_rate` is for 6 layers of width 384, and is less in proportion for a larger backbone."""
    freeze_words: Annotated[bool, Formerly(False)] = False
    """Whether the table of word vectors stays as it is. It is most of a small backbone's weights."""
    identity_pooler: Annotated[bool, Formerly(False)] = False
    """Whether a sentence encoder's tanh pooler, which was never trained on its mean state, starts as the identity."""
    label_smoothing: Annotated[float, Field(ge=0, lt=1), Formerly(0.0)] = 0.0
    """The share of a label's weight that is spread over all classes. It applies where a text has one label."""

    def work(self, setup: Setup) -> float:
        return 0 if setup.given_outputs else super().work(setup)

    def train(self, context: Context) -> Predictor:
        if context.setup.given_outputs:
            return Predictor([context.given()])
        model, backbone = context.pretrained(), context.setup.backbone
        if isinstance(model, Classifier):
            self._prepare(model)

        def loss(batch: TrainingBatch) -> Tensor:
            if self.label_smoothing and context.setup.task.kind is TaskKind.ONE_LABEL:
                return functional.cross_entropy(model(batch), batch.labels, label_smoothing=self.label_smoothing)
            return task_loss(model(batch), batch.labels)

        size = backbone.shape.depth * backbone.shape.width
        share = min(SMALL_ENCODER / size, 1) if self.rate_by_size else 1
        context.fit(model, self.model_copy(update={"learning_rate": share * self.learning_rate}), loss)
        return Predictor([model])

    def _prepare(self, model: Classifier) -> None:
        if self.freeze_words:
            model.encoder.model.get_input_embeddings().requires_grad_(False)
        if self.identity_pooler and model.encoder.pooling == "mean" and model.head.activation_name == "tanh":
            nn.init.eye_(model.head.pooler.weight)
            nn.init.zeros_(model.head.pooler.bias)
