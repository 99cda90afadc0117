"""CascadeBERT (Li et al. 2020): complete models of rising depth; an example stops at the first that is confident.

The first model also learns to be less confident on hard examples (section 3.2). The last is the shared baseline.
Departures from the authors' code: the models are trained apart, the later ones with the baseline's recipe, and each is
built from its own configuration. The margin loss has the code's sign, as eq. 5-6 print the opposite of their prose.
"""

from typing import Annotated, Self

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from harness import (
    Context,
    Declined,
    Evidence,
    ExitRule,
    FineTune,
    Job,
    Knob,
    Measure,
    Method,
    Needs,
    Predictor,
    Recipe,
    SearchSpace,
    Setup,
    Span,
    TaskKind,
    Tensors,
    TrainingBatch,
    kind_of,
    task_loss,
)


class Fold(Job, Recipe):
    """One of the K * S trainings behind the difficulty labels. Gives `wrong` [rows]: its held-out mistakes."""

    version = 1

    model: str
    folds: int
    fold: int
    repeat: int

    @property
    def label(self) -> str:
        return f"difficulty fold {self.fold + 1}/{self.folds}, repeat {self.repeat + 1}"

    def needs(self, setup: Setup) -> Needs:
        return {"model": setup.checkpoint(self.model)}

    def work(self, setup: Setup) -> float:
        return 3 * self.epochs * (1 - 1 / self.folds) * setup.checkpoint(self.model).shape.token_flops()

    def train(self, context: Context) -> Tensors:
        train, kind = context.train, context.setup.task.kind
        # The folds are the same in every repeat; the new weights, dropout and order of rows are not.
        held_out = np.random.RandomState(context.seed).permutation(len(train)) % self.folds == self.fold
        [own_seed] = np.random.SeedSequence([context.seed, self.repeat, self.fold]).generate_state(1)
        torch.manual_seed(int(own_seed))
        model = context.pretrained("model")
        context.fit(model, self, rows=np.flatnonzero(~held_out))
        logits = context.predict(model, train.inputs, np.flatnonzero(held_out)).numpy()
        wrong = np.zeros(len(train), bool)
        wrong[held_out] = kind.differ(kind.predictions(logits), train.labels[held_out])
        return {"wrong": torch.from_numpy(wrong)}


def hard_rows(mistakes: list[Tensor]) -> Tensor:
    """[rows] the difficulty labels: a row is easy only if every model that held it out got it right."""
    return torch.stack(mistakes).any(0)


def confidence(logits: Tensor, kind: TaskKind) -> Tensor:
    """[batch] the top probability, or that of the least sure label's answer."""
    if kind is TaskKind.SEVERAL_LABELS:
        return logits.abs().amin(-1).sigmoid()
    return logits.softmax(-1).amax(-1)


def margin_loss(logits: Tensor, hard: Tensor, margin: float, kind: TaskKind) -> Tensor:
    """Difficulty-aware regularisation: each easy example should beat a random hard one's confidence by the margin."""
    confidences = confidence(logits, kind)
    of_easy, of_hard = confidences[~hard], confidences[hard]
    if not len(of_easy) or not len(of_hard):
        return logits.new_zeros(())
    partners = of_hard[torch.randint(len(of_hard), (len(of_easy),))]
    return (margin - (of_easy - partners)).clamp(min=0).mean()


class Confident(ExitRule):
    """Exit when the top probability is above tau."""

    knob = Knob(name="confidence", exit_when=">", low=0, high=1)

    def measure(self, seen: Evidence) -> np.ndarray:
        return np.exp(seen.log_probabilities.max(-1))

    def native_form(self, knob: float, chance: float) -> tuple[Measure, float]:
        return "confidence", knob


class CascadeBert(Method):
    """A cascade of complete models. The recipe is that of the first model and of its difficulty folds."""

    name = "cascadebert"
    title = "CascadeBERT"
    version = 1
    family = "cascades"
    regression = False
    several_labels = True

    batch_size: PositiveInt = 16
    epochs: PositiveInt = 5
    small_model: str = "google/bert_uncased_L-2_H-768_A-12"
    """The first model."""
    middle_models: tuple[str, ...] = ()
    """Models between the first and the baseline, in order. They are fine-tuned with the baseline's recipe."""
    margin: NonNegativeFloat = 0.5
    """The paper's epsilon."""
    margin_weight: NonNegativeFloat = 0.5
    """The paper's lambda. At 0 no difficulty labels are made."""
    folds: Annotated[int, Field(ge=2)] = 8
    """K, the folds of the training rows."""
    repeats: PositiveInt = 5
    """S, the trainings on each fold."""

    def for_target(self, setup: Setup, target: float) -> Self:
        if self.margin_weight and setup.train_rows < self.folds:
            raise Declined(f"{setup.train_rows} training rows can't fill {self.folds} folds")
        return self

    def search_space(self) -> SearchSpace:
        return super().search_space() | {"margin": Span(0.1, 0.7), "margin_weight": Span(0.1, 1.0)}

    def fold_jobs(self) -> dict[str, Fold]:
        if not self.margin_weight:
            return {}
        return {
            f"fold {repeat}.{fold}": Fold(
                model=self.small_model, folds=self.folds, fold=fold, repeat=repeat, **self.recipe()
            )
            for repeat in range(self.repeats)
            for fold in range(self.folds)
        }

    def needs(self, setup: Setup) -> Needs:
        baseline = setup.method("baseline")
        middle = {f"middle {name}": FineTune(model=name, **baseline.recipe()) for name in self.middle_models}
        return {"small": setup.checkpoint(self.small_model), **self.fold_jobs(), **middle, "baseline": baseline}

    def work(self, setup: Setup) -> float:
        return 3 * self.epochs * setup.checkpoint(self.small_model).shape.token_flops()

    def loss(self, logits: Tensor, labels: Tensor, hard: Tensor) -> Tensor:
        """The first model's share of the paper's loss. The other models have their cross-entropy alone."""
        margin = margin_loss(logits, hard, self.margin, kind_of(logits, labels))
        return task_loss(logits, labels) + self.margin_weight * margin

    def train(self, context: Context) -> Predictor:
        small = context.pretrained("small")
        mistakes = [context.tensors(fold)["wrong"] for fold in self.fold_jobs()]
        hard = hard_rows(mistakes) if mistakes else torch.zeros(len(context.train), dtype=torch.bool)

        def loss(batch: TrainingBatch) -> Tensor:
            return self.loss(batch.in_parts(small), batch.labels, hard[batch.rows].to(batch.labels.device))

        context.fit(small, self, loss, whole_updates=True)  # the margin pairs examples
        middle = [context.classifier(f"middle {name}") for name in self.middle_models]
        return Predictor([small, *middle, context.classifier("baseline")])

    def exit_rule(self, setup: Setup) -> ExitRule:
        return Confident()
