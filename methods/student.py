"""A complete small encoder, distilled from the baseline on the training rows, unlabelled rows and augmented ones.

It has the fewest layers that the target leaves room for, narrowed as in `width-pruning` to meet it. They are the
fine-tuned baseline's first where that is the backbone. Only the vectors of words that occur are trained.

With at least as many unlabelled rows as labelled ones, and a sentence encoder as the backbone, the baseline's answers
are first spread among similar texts, as far as that lowers the holdout's loss. So the student can beat its teacher.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from typing import Self

import numpy as np
import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from harness import (
    Classifier,
    CompleteModel,
    Context,
    Declined,
    Fraction,
    Inputs,
    Job,
    Needs,
    Predictor,
    Recipe,
    Setup,
    Split,
    StaticMethod,
    TaskKind,
    Tensors,
    TrainingBatch,
    nearest,
    task_loss,
)
from methods.answers import answer_loss, answers_of, answers_of_labels, logits_of
from methods.augmentation import Augmenter
from methods.head_pruning import Share, importance, survivors
from methods.narrowing import SHARES
from methods.spreading import neighbour_weights, spread

AUGMENTED_PER_ROW, SHORT_TEXT = 8, 128
MOST_NODES = 20_000
"""The texts that can be another's neighbours. The search takes time in proportion."""
NEIGHBOURS_SHARES, SHARPNESSES = (0, 0.5, 0.8), (1, 1.4, 2, 2.8)
SMALL_ENCODER = 3 * 384
"""Layers times width."""
TELLING_HOLDOUT = 300
"""On fewer rows, the epoch that scores best is the luckiest."""
SETTLING_UPDATES, IMPORTANCE_ROWS = 100, 512
NEAR = 0.01
"""Whole layers that are this near the target stay whole."""
NARROW_OVERHEAD = 0.75
"""In whole layers, for estimates: the time of narrowing, and of all that stays as wide as the backbone."""


def true_answers(context: Context) -> Tensor:
    """[training rows, outputs]"""
    task = context.setup.task
    return answers_of_labels(torch.tensor(context.train.labels), task.outputs, task.kind)


class TransferSet(Job):
    """The teacher's `logits` for the training rows, the unlabelled rows and augmented ones, for all students."""

    version = 1

    unlabelled: NonNegativeInt
    augmented: NonNegativeInt
    spreading: bool

    @property
    def label(self) -> str:
        return "teacher's answers"

    def needs(self, setup: Setup) -> Needs:
        return {"baseline": setup.method("baseline")}

    def uses_unlabelled(self, setup: Setup) -> bool:
        return self.unlabelled > 0

    def rows_per_training_row(self, setup: Setup) -> float:
        return 1 + (self.unlabelled + self.augmented) / setup.train_rows

    def work(self, setup: Setup) -> float:
        return (1 + self.spreading) * self.rows_per_training_row(setup) * setup.baseline.shape.token_flops()

    def inputs(self, context: Context) -> Inputs:
        real = context.train.inputs.texts + (context.unlabelled.texts[: self.unlabelled] if context.unlabelled else [])
        return Inputs(real + Augmenter(context.seed).rows(real, self.augmented))

    def train(self, context: Context) -> Tensors:
        inputs, teacher = self.inputs(context), context.predictor("baseline")
        if not self.spreading:
            return {"logits": context.logits(teacher, inputs)}
        with_holdout = Inputs(inputs.texts + context.holdout.inputs.texts)
        nodes = min(len(inputs) - self.augmented, MOST_NODES)
        weights = neighbour_weights(sentence_vectors(with_holdout, context), nodes)
        return {"logits": best_spread(context.logits(teacher, with_holdout), weights, context)[: len(inputs)]}


def sentence_vectors(inputs: Inputs, context: Context) -> Tensor:
    """[rows, width] the backbone's. The baseline's own would only repeat its mistakes."""
    encoder = context.pretrained().encoder.to(context.device.where).eval()
    order = encoder.tokenizer.encode(inputs).lengths.argsort(kind="stable")
    return context.predict(lambda batch: encoder(batch, last_only=True)[-1].float(), inputs, order)[order.argsort()]


def best_spread(logits: Tensor, weights: Tensor, context: Context) -> Tensor:
    """[rows, outputs] spread and sharpened for the least loss on the holdout, whose rows are the last."""
    kind, held = context.setup.task.kind, torch.tensor(context.holdout.labels)
    answers, labels = answers_of(logits, kind), true_answers(context)
    spreads = [logits_of(spread(answers, labels, weights, share), kind) for share in NEIGHBOURS_SHARES]
    choices = product(spreads, (1,) if kind is TaskKind.SCORE else SHARPNESSES)
    best, sharpness = min(choices, key=lambda choice: task_loss(choice[1] * choice[0][-len(held) :], held).item())
    return sharpness * best


@contextmanager
def training_words_of(inputs: Inputs, model: CompleteModel) -> Iterator[nn.Module]:
    """What to train: the model, with a small table of changes to the words that occur in place of its whole table."""
    if not isinstance(model, Classifier):
        yield model
        return
    table = model.encoder.word_table.requires_grad_(False)
    words = torch.from_numpy(np.unique(model.tokenizer.encode(inputs).ids)).long()
    changes = nn.Embedding.from_pretrained(torch.zeros(1 + len(words), table.embedding_dim), freeze=False)
    places = torch.zeros(table.num_embeddings, dtype=torch.long)  # row 0 is for all other words, and stays 0
    places[words] = 1 + torch.arange(len(words))
    changes.register_buffer("places", places)
    with table.register_forward_hook(lambda _, given, vectors: vectors + changes(changes.get_buffer("places")[given])):
        yield nn.ModuleList([model, changes])
    table.weight.data[words] += changes.weight.data[1:]
    table.requires_grad_(True)


def narrow(model: CompleteModel, context: Context, share: float) -> None:
    """Down to that share of the baseline's FLOPs, in rounds that at most halve its own."""
    encoder, baseline, inputs = model.encoder, context.setup.baseline, context.holdout.inputs
    whole = model.flops(inputs).sum()
    allowed = share * baseline.shape.classifier_flops(baseline.tokenizer.encode(inputs).lengths, model.outputs).sum()
    shape = encoder.shape
    for_each_unit = 2 * shape.unit_vectors * shape.width * encoder.tokenizer.encode(inputs).lengths.sum()
    rounds = max(math.ceil(math.log2(whole / allowed)), 0)
    for budget in np.geomspace(whole, allowed, rounds + 1)[1:]:
        of_heads, of_units = importance(model, context, IMPORTANCE_ROWS)
        for index, heads in enumerate(survivors(of_heads, round(budget / whole * shape.depth * shape.heads))):
            encoder.narrow(index, heads, range(len(of_units[index])))
        fewer = max(round((model.flops(inputs).sum() - budget) / for_each_unit), 0)
        for index, units in enumerate(survivors(of_units, sum(map(len, of_units)) - fewer)):
            encoder.narrow(index, range(encoder.layer_shapes[index].heads), units)


class Student(StaticMethod):
    """A shallow and narrow encoder, distilled from the baseline on labelled, unlabelled and augmented rows."""

    name = "student"
    title = "Student"
    version = 1
    family = "distillation"
    several_labels = True
    own_recipe = True
    shortfall = "it keeps the backbone's width and one layer with one head, or more of a backbone that can't be cut so"

    depth: PositiveInt | None = None
    """The number of layers, up to all of the backbone's. They stay whole, unless `share` is given too."""
    share: Share | None = None
    """Of the baseline's FLOPs, to narrow the layers to. By default, what the target allows."""
    unlabelled: NonNegativeInt = 20_000
    """The most unlabelled rows. Its time grows with them."""
    augmented: NonNegativeInt = 10_000
    """The most augmented rows: up to 8 for each real one, and fewer in proportion where models read over 128 tokens."""
    spreading: bool = True
    """Whether the teacher's answers may be spread among similar texts."""
    alpha: Fraction = 0.5
    """The weight of the teacher against the label, in a row that has one."""
    learning_rate: PositiveFloat = 5e-4
    """For up to 3 layers of width 384. A larger student's is less in proportion."""
    head_learning_rate: PositiveFloat | None = 2e-3
    full_rate_updates: NonNegativeInt = 2000
    epochs: PositiveInt = 3
    patience: PositiveInt | None = 3
    """It applies only with a holdout of 300 rows or more."""
    warmup: Fraction = 0.06
    weight_decay: NonNegativeFloat = 0.01

    @property
    def label(self) -> str:
        return f"{self.name} ({self.depth} layers, {self.share:.1%} of the FLOPs)" if self.share else super().label

    @property
    def note(self) -> str:
        rows = f"up to {self.augmented:,} augmented rows and {self.unlabelled:,} of any unlabelled ones"
        return f"The student has a recipe of its own, and also learns from {rows}."

    def feasible_depths(self, setup: Setup) -> Sequence[int]:
        if setup.baseline_is_backbone:
            setup.backbone.require_layers()
        depth = setup.backbone.shape.depth
        return [depth] if setup.backbone.opaque else range(1, depth + 1)

    def for_target(self, setup: Setup, target: float) -> Self:
        target = 1 / self.share if self.share else target
        whole, shape = super().for_target(setup, target), setup.backbone.shape
        if setup.backbone.opaque or shape.shared:
            if self.share:
                raise Declined("the backbone's layers can't be narrowed")
            return whole
        if self.depth or (setup.match == "layers" and not self.share):
            return whole
        if setup.clock and not self.share:
            return whole._narrowed_on_the_clock(setup, target)
        for depth in self.feasible_depths(setup):
            speedup = replace(setup, clock=None).speedup(replace(shape, depth=depth))
            if speedup <= (1 + NEAR) * target:
                break
        return self.model_copy(update={"depth": depth, "share": 1 / target if speedup < (1 - NEAR) * target else None})

    def _narrowed_on_the_clock(self, setup: Setup, target: float) -> Self:
        """There a layer less saves more time than narrowing does, so only the last one left is narrowed."""
        shape = replace(setup.backbone.shape, depth=1)
        if self.layers > 1 or setup.speedup(shape) >= target:
            return self
        kept = nearest(SHARES, lambda share: setup.speedup(shape.narrowed(share)), target)
        in_flops = replace(setup, clock=None).speedup(shape.narrowed(kept))
        return self.model_copy(update={"share": min(1 / in_flops, 1)}) if kept < 1 else self

    def transfer_set(self, setup: Setup) -> TransferSet:
        most = self.augmented * SHORT_TEXT // max(setup.backbone.tokenizer.max_length, SHORT_TEXT)
        unlabelled = min(self.unlabelled, setup.unlabelled_rows)
        few_labels = setup.train_rows <= min(unlabelled, MOST_NODES // 2)
        sentence_encoder = setup.backbone.pooling == "mean" and not setup.backbone.opaque
        # A given baseline may have seen the holdout, by which the spreading is judged.
        spreading = self.spreading and few_labels and sentence_encoder and not setup.given_outputs
        augmented = min(most, AUGMENTED_PER_ROW * (setup.train_rows + unlabelled))
        return TransferSet(unlabelled=unlabelled, augmented=augmented, spreading=spreading)

    def needs(self, setup: Setup) -> Needs:
        return {"baseline": setup.method("baseline"), "teacher": self.transfer_set(setup)}

    def uses_unlabelled(self, setup: Setup) -> bool:
        return self.unlabelled > 0

    def work(self, setup: Setup) -> float:
        work = super().work(setup)
        if self.share:
            narrowed = self.share * setup.baseline.shape.token_flops()
            work = min(work, 3 * self.epochs * (narrowed + NARROW_OVERHEAD * setup.backbone.shape.token_flops(1)))
        return self.transfer_set(setup).rows_per_training_row(setup) * work

    def first_layers(self, context: Context) -> CompleteModel:
        if not context.setup.baseline_is_backbone:
            return context.pretrained(depth=self.layers)
        baseline = context.classifier("baseline")
        baseline.encoder.truncate(self.layers)
        return Classifier(baseline.encoder, baseline.head)

    def lessons(self, context: Context) -> Split:
        """The transfer set, with an answer [outputs] as each row's label."""
        answers = answers_of(context.tensors("teacher")["logits"].clone(), context.setup.task.kind)
        answers[: len(context.train)].lerp_(true_answers(context), 1 - self.alpha)
        return Split(self.transfer_set(context.setup).inputs(context), answers.numpy(), np.arange(len(answers)))

    def recipe_for(self, context: Context) -> Recipe:
        size = self.layers * context.setup.backbone.shape.width
        rate = self.learning_rate * min(SMALL_ENCODER / size, 1)
        patience = self.patience if len(context.holdout) >= TELLING_HOLDOUT else None
        return self.model_copy(update={"learning_rate": rate, "patience": patience})

    def train(self, context: Context) -> Predictor:
        model, lessons, recipe = self.first_layers(context), self.lessons(context), self.recipe_for(context)

        def loss(batch: TrainingBatch) -> Tensor:
            return answer_loss(model(batch), batch.labels, context.setup.task.kind)

        with training_words_of(lessons.inputs, model) as trained:
            if self.share:
                # Importance says little until the head has learnt to read the layers that are left.
                rows = torch.randperm(len(lessons))[: SETTLING_UPDATES * self.batch_size].numpy()
                briefly = recipe.model_copy(update={"epochs": 1, "min_updates": 0, "patience": None})
                context.fit(trained, briefly, loss, split=lessons, rows=rows, predict=model)
                narrow(model, context, self.share)
            context.fit(trained, recipe, loss, split=lessons, predict=model)
        return Predictor([model])
