"""CascadeBERT (Li et al. 2020): complete models of rising depth; an example stops at the first that is confident.

The first model also learns to be less confident on hard examples (section 3.2). The last is the shared baseline.
Departures from the authors' code: the models are trained apart, the later ones with the baseline's recipe, and each is
built from its own configuration. The margin loss has the code's sign, as eq. 5-6 print the opposite of their prose.
The paper tunes that loss's weight on the development set, and here the holdout chooses it.
"""

from typing import Annotated, Self

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from harness import (
    CompleteModel,
    Context,
    Declined,
    Evidence,
    ExitRule,
    FineTune,
    Formerly,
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


def mean_error(confidences: np.ndarray, small_is_wrong: np.ndarray, large_is_wrong: np.ndarray) -> float:
    """Of a cascade of two, over every number of examples that it could pass on."""
    gains = (small_is_wrong.astype(int) - large_is_wrong)[confidences.argsort(kind="stable")]
    errors = small_is_wrong.sum() - np.cumsum([0, *gains])
    return float(errors.mean() / len(confidences))


def best_before(large: CompleteModel, candidates: list[CompleteModel], context: Context) -> CompleteModel:
    """The small model that makes the best cascade with it, on the holdout."""
    if len(candidates) == 1:
        return candidates[0]
    kind, holdout = context.setup.task.kind, context.holdout
    *smalls, last = (context.logits(Predictor([model]), holdout.inputs).numpy() for model in (*candidates, large))

    def wrong(logits: np.ndarray) -> np.ndarray:
        return kind.differ(kind.predictions(logits), holdout.labels)

    errors = [mean_error(kind.confidence(small), wrong(small), wrong(last)) for small in smalls]
    return candidates[int(np.argmin(errors))]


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
    margin_trials: Annotated[tuple[NonNegativeFloat, ...], Formerly((1.0,)), Field(min_length=1)] = (1.0, 0.2, 0.0)
    """The first model is trained with each of these multiples of `margin_weight`, and the holdout chooses one."""
    folds: Annotated[int, Field(ge=2)] = 8
    """K, the folds of the training rows."""
    repeats: PositiveInt = 5
    """S, the trainings on each fold."""

    @property
    def weights_to_try(self) -> list[float]:
        return list(dict.fromkeys(multiple * self.margin_weight for multiple in self.margin_trials))

    @property
    def note(self) -> str:
        weights = ", ".join(f"{weight:g}" for weight in self.weights_to_try)
        return f"The holdout chose the margin loss's weight among {weights}." * (len(self.weights_to_try) > 1)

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
        return 3 * self.epochs * len(self.weights_to_try) * setup.checkpoint(self.small_model).shape.token_flops()

    def loss(self, logits: Tensor, labels: Tensor, hard: Tensor) -> Tensor:
        """The first model's share of the paper's loss. The other models have their cross-entropy alone."""
        margin = margin_loss(logits, hard, self.margin, kind_of(logits, labels))
        return task_loss(logits, labels) + self.margin_weight * margin

    def first_model(self, context: Context, hard: Tensor) -> CompleteModel:
        torch.manual_seed(context.seed)  # so that trials differ in their weight alone
        small = context.pretrained("small")

        def loss(batch: TrainingBatch) -> Tensor:
            return self.loss(batch.in_parts(small), batch.labels, hard[batch.rows].to(batch.labels.device))

        context.fit(small, self, loss, whole_updates=True)  # the margin pairs examples
        return small

    def train(self, context: Context) -> Predictor:
        mistakes = [context.tensors(fold)["wrong"] for fold in self.fold_jobs()]
        hard = hard_rows(mistakes) if mistakes else torch.zeros(len(context.train), dtype=torch.bool)
        trials = [self.model_copy(update={"margin_weight": weight}) for weight in self.weights_to_try]
        firsts, baseline = [trial.first_model(context, hard) for trial in trials], context.classifier("baseline")
        middle = [context.classifier(f"middle {name}") for name in self.middle_models]
        return Predictor([best_before(baseline, firsts, context), *middle, baseline])

    def exit_rule(self, setup: Setup) -> ExitRule:
        return Confident()
