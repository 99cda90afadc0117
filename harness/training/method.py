"""The plugin interface: jobs, which the store keeps, and methods, which are jobs that get a row in the tables."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from torch import Tensor, nn

from harness.device import Device
from harness.errors import Declined
from harness.models.checkpoint import Checkpoint
from harness.models.flops import Shape
from harness.models.heads import Head
from harness.models.opaque import CompleteModel, OpaqueClassifier
from harness.models.predictor import Classifier, Predictor, Stage
from harness.models.storage import load_predictor
from harness.models.tokens import Batch
from harness.options import Options, Recipe, SearchSpace, Span, option_schemas
from harness.runtime.batches import passes
from harness.runtime.exits import ExitRule
from harness.runtime.runner import Runner
from harness.tasks.task import Inputs, Split, Task
from harness.training.costs import seconds_per_text
from harness.training.evaluation import Evaluation, Outcome
from harness.training.loop import Loop, Loss
from harness.training.losses import task_loss
from harness.training.snapshots import Snapshots
from harness.training.tensors import load_tensors
from harness.training.thresholds import start_at_priors
from reports import metrics
from reports.records import Match, Scale

PREDICT_BATCH_SIZE = 64
TIE_BREAK, LOSS_DECIMALS = 1e-6, 2
"""A small holdout's scores often tie, and its loss then decides. Rounded, the loss of an easy task stops falling."""
USUAL_LENGTH = np.array(32)
"""In tokens, for what is planned before any text is read."""
Tensors = dict[str, Tensor]


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What a method may know before any weights are loaded."""

    task: Task
    train_rows: int
    backbone: Checkpoint
    """The pre-trained model that students and exits start from."""
    baseline: Checkpoint
    """What speed-ups refer to, and teachers are made of: the backbone, unless `--baseline` names another model."""
    checkpoint: Callable[[str], Checkpoint]
    """Finds another pre-trained model by name or folder."""
    method: Callable[[str], Method]
    """Gives a registered method, with this run's options for it."""
    given_outputs: tuple[int, ...] = ()
    """Where the baseline is a classifier that is taken as it stands: its output for each of the task's."""
    unlabelled_rows: int = 0
    """How many a job gets if it asks for them."""
    target_lengths: Callable[[], list[int]] = lambda: [int(USUAL_LENGTH)]
    """Evenly spaced quantiles of the lengths of the texts on which targets are met: the scored or the held-out ones."""
    device: str = "cpu"
    """`cpu` or `cuda`."""
    match: Match = "layers"
    """The speed-up that targets refer to."""
    clock: Callable[[Shape], float] | None = None
    """Where targets are on the clock: the measured speed-up of the backbone or the baseline, cut to a shape."""

    @property
    def baseline_is_backbone(self) -> bool:
        return self.baseline == self.backbone

    def require_same_tokens(self) -> None:
        """For a method that compares a student with its teacher token by token. Raises `Declined` if it can't."""
        self.baseline.require_layers()
        self.backbone.require_layers()
        if self.baseline.tokenizer.description != self.backbone.tokenizer.description:
            raise Declined("the baseline and the backbone have different tokenizers, so their tokens don't pair up")

    def speedup(self, shape: Shape) -> float:
        """Over the baseline, of a model of that shape: on the clock where targets are, and otherwise in FLOPs."""
        if self.clock:
            return self.clock(shape)
        whole = self.baseline.shape.classifier_flops(USUAL_LENGTH, self.task.outputs)
        return float(whole / shape.classifier_flops(USUAL_LENGTH, self.task.outputs))


@dataclass(frozen=True, kw_only=True)
class Context:
    """The training rows, the training loop, and what the job said it needs. It holds no scored row."""

    setup: Setup
    train: Split
    holdout: Split
    unlabelled: Inputs | None = None
    """Texts without labels, where the task has some and the job `uses_unlabelled`. Their order is random."""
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

    def pretrained(self, need: str | None = None, *, depth: int | None = None) -> CompleteModel:
        """The backbone, or a needed checkpoint, cut to `depth` layers, with a new head for the task."""
        checkpoint = self.setup.backbone if need is None else self.checkpoints[need]
        return checkpoint.load(self.setup.task.outputs, depth)

    def given(self) -> CompleteModel:
        """The classifier that `--baseline` names, with its outputs in the task's order and units."""
        model = self.setup.baseline.load_fine_tuned()
        model.reorder(self.setup.given_outputs)
        if self.scale:
            model.rescale(-self.scale.offset / self.scale.spread, 1 / self.scale.spread)
        return model

    def predictor(self, need: str) -> Predictor:
        """A needed job's predictor. Each call gives a new copy, which the caller may change."""
        return load_predictor(self.folders[need])

    def classifier(self, need: str) -> CompleteModel:
        """The complete model that ends a needed job's predictor. Each call gives a new copy."""
        last = self.predictor(need).stages[-1]
        if isinstance(last, OpaqueClassifier):
            return last
        if not isinstance(last, Stage) or not isinstance(last.head, Head):
            raise TypeError(f"{need} ends in a head or stage of its own design, so it gives no plain classifier.")
        return Classifier(last.encoder, last.head)

    def teacher(self, need: str) -> CompleteModel:
        """That model, frozen and on the device, for a loss that runs it."""
        return self.classifier(need).requires_grad_(False).to(self.device.where)

    def tensors(self, need: str) -> Tensors:
        """A needed job's tensors, on the CPU. Of a large one, `tensor[batch.rows]` reads only those rows."""
        return load_tensors(self.folders[need])

    def fit(
        self,
        model: nn.Module,
        recipe: Recipe,
        loss: Loss | None = None,
        *,
        split: Split | None = None,
        rows: np.ndarray | None = None,
        predict: Callable[[Batch], Tensor] | None = None,
        whole_updates: bool = False,
        rates: Mapping[nn.Parameter, float] | None = None,
    ) -> None:
        """Train the weights of `model` that require a gradient.

        Args:
            model: Holds every module that the loss uses; it is moved to the device. Whatever else the loss carries
                from one update to the next must be a buffer of one of them, for a checkpoint to have it.
            recipe: Usually the method itself.
            loss: By default the task's loss on `model(batch)`.
            split: What to train on in place of `train`. Its labels may be any array that the loss can read.
            rows: Those of its rows to use, by default all.
            predict: Gives the logits by which the best epoch is judged, by default `model(batch)`.
            whole_updates: An update of long texts reaches the loss in parts. With this it comes whole, for a loss
                that compares examples or runs no encoder. `batch.in_parts(model)` then keeps the memory level.
            rates: For gates, thresholds and the like: each one's steady rate. They don't decay or count in clipping.
        """

        task = self.setup.task
        split = self.train if split is None else split
        rows = np.arange(len(split)) if rows is None else rows

        def judge() -> float:
            logits = self.predict(predict or model, self.holdout.inputs)
            score = metrics.score(task.metric, self.holdout.labels, task.kind.predictions(logits.numpy()))
            if not recipe.patience:
                return score
            holdout_loss = task_loss(logits, torch.tensor(self.holdout.labels)).item()
            return score - TIE_BREAK * round(holdout_loss, LOSS_DECIMALS)

        if task.several_labels:
            start_at_priors(model, self.train.labels)
        loop = Loop(
            model,
            loss or (lambda batch: task_loss(model(batch), batch.labels)),
            recipe.model_copy(update={"epochs": recipe.epochs_on(len(rows))}),
            split=split,
            rows=rows,
            lengths=self._lengths(split.inputs),
            whole_updates=whole_updates,
            rates=rates,
            device=self.device,
        )
        loop.fit(judge, self.title, self.snapshots)

    def predict(self, model: Callable[[Batch], Tensor], inputs: Inputs, rows: np.ndarray | None = None) -> Tensor:
        """[rows, outputs] the logits of a model that is on the device, brought to the CPU."""
        rows = np.arange(len(inputs)) if rows is None else rows
        batches = np.split(rows, range(PREDICT_BATCH_SIZE, len(rows), PREDICT_BATCH_SIZE))
        parts = list(self.passes(inputs, batches, PREDICT_BATCH_SIZE))
        with torch.no_grad(), self.device.autocast():
            said = torch.cat([model(Batch(inputs, part)) for part in parts]).cpu()
        in_order = torch.empty_like(said)
        in_order[rows.argsort(kind="stable")] = said[np.concatenate(parts).argsort(kind="stable")]
        return in_order

    def passes(self, inputs: Inputs, batches: Iterable[np.ndarray], batch_size: int) -> Iterator[np.ndarray]:
        """Batches of up to `batch_size` rows, those of long texts in parts that take no more memory."""
        lengths = self._lengths(inputs)
        for rows in batches:
            yield from passes(lengths, rows, batch_size, self.device)

    def _lengths(self, inputs: Inputs) -> np.ndarray:
        """[rows] the most tokens that any of the job's models reads of each."""
        models = self.setup.backbone, self.setup.baseline, *self.checkpoints.values()
        return np.maximum.reduce([model.tokenizer.encode(inputs).lengths for model in models])

    def logits(self, predictor: Predictor, inputs: Inputs) -> Tensor:
        """[rows, outputs] those of a finished predictor's last stage, from the tuned runtime."""
        answers = Runner(predictor, self.device).run(inputs, PREDICT_BATCH_SIZE, title=self.title)
        return torch.from_numpy(answers.logits).float()

    def seconds_per_text(self, predictor: Predictor) -> float:
        """Measured here, at batch 1, on texts of the holdout. What a job chooses by it may differ by machine."""
        return seconds_per_text(predictor, self.holdout.inputs, self.device)


class Job(Options, ABC):
    """Work whose result is stored. Its fields, its version or source, and all that it needs make its key."""

    version: ClassVar[int]
    """Raise it whenever the class would train to another result. Without one, any edit of its source retrains it."""
    rule_options: ClassVar[frozenset[str]] = frozenset()
    """Fields that only the exit rule reads. They stay out of the key, so changing one trains nothing."""

    @property
    def label(self) -> str:
        """What plans and progress call it."""
        return type(self).__name__

    def needs(self, setup: Setup) -> Needs:
        """The jobs, and any checkpoints besides the backbone, that `train` will ask its context for, by name."""
        return {}

    def uses_unlabelled(self, setup: Setup) -> bool:
        """Whether `train` is handed the task's unlabelled rows, if it has any. They are then part of the key."""
        return False

    def work(self, setup: Setup) -> float:
        """About how many FLOPs `train` spends per token of the training set. Only the dry run's estimate uses it."""
        return setup.baseline.shape.token_flops()

    def disk_bytes(self, setup: Setup) -> int:
        """About how large its result is. Only the warning of a disk that is too small uses it."""
        return 0

    @abstractmethod
    def train(self, context: Context) -> Predictor | Tensors:
        """Do the work. torch's global generator has been seeded."""


Needs = Mapping[str, Job | Checkpoint]


class Method(Job, Recipe):
    """A way of speeding up a classifier. Its fields are its options; it never times, stores or scores itself."""

    name: ClassVar[str]
    """As in `--methods`."""
    title: ClassVar[str]
    """As in tables."""
    family: ClassVar[str] = ""
    """A name that `--methods` takes for all methods that have it."""
    shortfall: ClassVar[str] = ""
    """Why it can miss a target by far, for the row and the tables to say."""
    regression: ClassVar[bool] = True
    """Whether it can predict a number. If not, it declines such tasks."""
    several_labels: ClassVar[bool] = False
    """Whether it can give a text several labels. It is not inherited, as what a subclass adds may need just one."""
    fixed_speed: ClassVar[bool] = False
    """Whether its one model has the speed that it has. It then gets one row, at no target, and never misses."""
    own_recipe: ClassVar[bool] = False
    """Whether `[training]`, which is for encoders, passes it by. Its own table of options still holds."""
    starts_from: ClassVar[Literal["backbone", "baseline"]] = "backbone"
    """Whose layers it keeps, cuts or puts exits on. Depths and estimates go by that model's shape."""

    def __init_subclass__(cls, **more: Any) -> None:
        super().__init_subclass__(**more)
        cls.several_labels = vars(cls).get("several_labels", False)

    @classmethod
    def describe(cls) -> dict[str, Any]:
        """As `bench methods --json` lists it."""
        return {
            "name": cls.name,
            "title": cls.title,
            "family": cls.family,
            "summary": (cls.__doc__ or cls.title).strip().splitlines()[0],
            "regression": cls.regression,
            "several_labels": cls.several_labels,
            "options": option_schemas(cls),
        }

    @property
    def label(self) -> str:
        return self.name

    @property
    def note(self) -> str:
        """What a reader of any table of the method, with these options, must know."""
        return ""

    def start_model(self, setup: Setup) -> Checkpoint:
        """The one that `starts_from` names."""
        return setup.baseline if self.starts_from == "baseline" else setup.backbone

    def search_space(self) -> SearchSpace:
        """The options that `bench tune` searches. By default, the learning rates, within a factor of 4 of these.

        A method that has none is not tuned.
        """
        rates = {"learning_rate": self.learning_rate, "head_learning_rate": self.head_learning_rate}
        return {name: Span(rate / 4, rate * 4, log=True) for name, rate in rates.items() if rate}

    def for_target(self, setup: Setup, target: float) -> Self:
        """The variant to train for a target speed-up. A method with an exit rule serves all with one.

        Raises:
            Declined: If there is none.
        """
        return self

    def work(self, setup: Setup) -> float:
        return 3 * self.epochs * self.start_model(setup).shape.token_flops()

    def disk_bytes(self, setup: Setup) -> int:
        return self.start_model(setup).weight_bytes()

    @abstractmethod
    def train(self, context: Context) -> Predictor:
        """Train, through `context.fit`, and give the stages."""

    def exit_rule(self, setup: Setup) -> ExitRule | None:
        """The rule of a dynamic method."""
        return None

    def dynamic(self, setup: Setup) -> bool:
        """Whether tables list it among the methods with an exit rule, even where it declines."""
        return type(self).exit_rule is not Method.exit_rule

    @property
    def evaluates_itself(self) -> bool:
        """Whether its stages and rule alone don't give its answers, so that no other method can build on them."""
        return type(self).evaluate is not Method.evaluate

    def evaluate(self, evaluation: Evaluation) -> Outcome:
        """Each example's logits and cost. Override it only where stages and a rule can't express the method."""
        return evaluation.at_target()


class EarlyExitMethod(Method):
    """A method with exits between the backbone's layers."""

    family = "early-exit"

    def for_target(self, setup: Setup, target: float) -> Self:
        self.start_model(setup).require_layers()
        if self.start_model(setup).shape.depth == 1:
            raise Declined(f"a {self.starts_from} of one layer has no place for an early exit")
        return self
