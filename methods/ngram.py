"""A linear model on hashed n-grams of words, word pieces and characters: the floor that any encoder must beat.

Features are weighted as in TF-IDF, and a text's are scaled to unit length, with each occurrence as a feature of its
own. That makes the length a sum over the text, like the logits, so one sum of rows gives both. It also lets all that
lies within a piece be folded into that piece's row, after training.

FLOPs: at each junction of tokens, each feature's row is added up, whether or not it was ever seen, and its hash counts
as four operations. A pair also compares each token with every other.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from harness import (
    Batch,
    Context,
    CustomStage,
    Inputs,
    Ngrams,
    Predictor,
    Setup,
    TaskKind,
    Tokenizer,
    TrainingBatch,
    spans,
    task_loss,
)
from methods.shallow import Dropout, ShallowMethod, prior_logits

FEWEST_ROWS = 20_000
"""That `max_weights` leaves, however many classes there are."""
MOST_BUCKETS, BUCKETS_PER_TOKEN = 2**22, 8
COUNTED_TOKENS = 200_000
"""At once, which bounds the memory."""
HASH_OPERATIONS = 4
WORK_PER_OUTPUT, OUTPUTS_WORTH_OF_HASHING = 1500, 50
"""The FLOPs of an encoder that take about as long as training on one token does."""
BIAS_PACE = 0.1
"""Against a weight's. It is about the value of one feature in a text."""
ADAM_EPSILON = 1e-8


class Pace(NamedTuple):
    """Adam moves a weight as far for a faint gradient as for a strong one, which overfits rare features."""

    gain: float
    """A factor on the learning rate."""
    faint: float
    """A gradient, summed over the batch, that is less than this moves its weight in proportion."""


PACES = {TaskKind.ONE_LABEL: Pace(1, 0.03), TaskKind.SEVERAL_LABELS: Pace(20, 1), TaskKind.SCORE: Pace(0.4, 1.4)}
"""A score's are in units of its standard deviation."""


class NgramStage(CustomStage):
    """Sums a row for each feature. A row holds the feature's weights, and last its square in the text's length."""

    kind = "ngram"
    table: Tensor
    index: Tensor
    """[slots] each one's row. Row 0 is all zeros."""

    def __init__(
        self, tokenizer: Tokenizer, outputs: int, *, pieces: int, buckets: int, rows: int, separator: int | None
    ) -> None:
        super().__init__(tokenizer, outputs, pieces=pieces, buckets=buckets, rows=rows, separator=separator)
        features = Ngrams.count(pairs=separator is not None)
        self.register_buffer("table", torch.zeros(1 + pieces, 2 * features + 2, dtype=torch.int32))
        self.register_buffer("index", torch.zeros(buckets + pieces, dtype=torch.int32))
        self.weight = nn.Parameter(torch.zeros(rows, outputs + 1))
        self.bias = nn.Parameter(torch.zeros(outputs))

    @cached_property
    def ngrams(self) -> Ngrams:
        return Ngrams(self.table.cpu().numpy(), self.settings["buckets"], self.settings["separator"])

    def forward(self, batch: Batch) -> Tensor:
        slots, firsts = self.ngrams(batch.tokens(self.tokenizer))
        where = self.weight.device
        rows = self.index.index_select(0, torch.from_numpy(slots.ravel()).to(where))
        offsets = torch.from_numpy(firsts * slots.shape[1]).to(where, torch.int32)
        sums = functional.embedding_bag(rows, self.weight.detach(), offsets, mode="sum")
        return torch.addcdiv(self.bias, sums[:, :-1], (sums[:, -1:] + 1).sqrt())

    def to_onnx(self, graph: Any, ids: str, types: str, mask: str) -> str:
        rows = graph.node("Gather", graph.constant(self.index), self.ngrams.to_onnx(graph, ids, types, mask))
        weights = graph.node("Gather", graph.constant(self.weight), rows)
        sums = graph.node("ReduceSum", weights, graph.constant(np.array([1, 2])), keepdims=0)
        logits, squares = graph.split(sums, self.outputs, 1)
        length = graph.node("Sqrt", graph.node("Add", squares, graph.number(1)))
        return graph.plus(graph.node("Div", logits, length), self.bias)

    def flops(self, inputs: Inputs) -> np.ndarray:
        lengths = self.tokenizer.encode(inputs).lengths
        features = (lengths + 1) * self.ngrams.features
        comparisons = 0 if self.ngrams.separator is None else lengths**2
        return features * (self.outputs + 1 + HASH_OPERATIONS) + comparisons + 2 * self.outputs

    def shift(self, offsets: Tensor) -> None:
        self.bias.data += offsets


class Features:
    """The n-grams of a training set that get weights, and the value of each in a text that has it."""

    def __init__(self, tokenizer: Tokenizer, inputs: Inputs, most: int) -> None:
        self.tokenizer = tokenizer
        lengths = tokenizer.encode(inputs).lengths
        buckets = min(2 ** math.ceil(math.log2(BUCKETS_PER_TOKEN * lengths.sum() + 2**16)), MOST_BUCKETS)
        self.ngrams = Ngrams.of(tokenizer, buckets, pairs=len(inputs.texts[0]) == 2)
        self.inner, self.inner_counts = self.ngrams.within_pieces(tokenizer)
        self.inner_starts = self.inner_counts.cumsum() - self.inner_counts

        texts_with, weights = self._counted(_chunks(inputs, lengths))
        seen = np.flatnonzero(texts_with[1:]) + 1
        kept = seen[np.argsort(-texts_with[seen], kind="stable")[:most]]
        self.index = np.zeros(self.ngrams.slots, np.int32)
        self.index[kept] = 1 + np.arange(len(kept))
        idf = 1 + np.log((1 + len(inputs)) / (1 + texts_with[kept]))
        self.values = np.pad(idf * weights[kept], (1, 0)).astype(np.float32)

    def occurrences(self, batch: Batch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each occurrence of a feature: its example, its slot, and its kind's weight."""
        tokens, examples = batch.tokens(self.tokenizer), np.arange(len(batch.rows))
        outer, _ = self.ngrams(tokens)
        counts = self.inner_counts[tokens.ids]
        inner = self.inner[spans(self.inner_starts[tokens.ids], counts)]
        owners = examples.repeat((tokens.lengths + 1) * outer.shape[1]), examples.repeat(tokens.lengths).repeat(counts)
        weights = np.tile(self.ngrams.weights, len(outer)), np.full(len(inner), self.ngrams.inner_weight)
        return np.concatenate(owners), np.concatenate([outer.ravel(), inner]), np.concatenate(weights)

    def _counted(self, batches: Iterator[Batch]) -> tuple[np.ndarray, np.ndarray]:
        """[slots] the number of texts that have each, and its kind's weight."""
        size = self.ngrams.slots
        texts_with, weights = np.zeros(size, np.int64), np.zeros(size)
        for batch in batches:
            examples, slots, own_weights = self.occurrences(batch)
            keys = np.sort(examples * size + slots)
            texts_with += np.bincount(keys[np.diff(keys, prepend=-1) > 0] % size, minlength=size)
            np.maximum.at(weights, slots, own_weights)
        return texts_with, weights


def _chunks(inputs: Inputs, lengths: np.ndarray) -> Iterator[Batch]:
    stops = np.flatnonzero(np.diff(lengths.cumsum() // COUNTED_TOKENS)) + 1
    return (Batch(inputs, rows) for rows in np.split(np.arange(len(inputs)), stops))


class Regression(nn.Module):
    """The model as it is trained, with every n-gram apart."""

    def __init__(self, features: Features, priors: Tensor, gain: float, dropout: float) -> None:
        super().__init__()
        self.features, self.gain, self.dropout = features, gain, dropout
        self.weight = nn.Parameter(torch.zeros(len(features.values), len(priors)))
        self.bias = nn.Parameter(torch.zeros(len(priors)))
        self.priors = nn.Buffer(priors)

    def forward(self, batch: Batch) -> Tensor:
        examples, slots, _ = self.features.occurrences(batch)
        rows = self.features.index[slots]
        values = self.features.values[rows]
        lengths = np.sqrt(1 + np.bincount(examples, values**2))
        dropout = self.dropout if self.training else 0
        kept = np.flatnonzero((rows > 0) & (torch.rand(len(rows)).numpy() >= dropout if dropout else True))
        kept = kept[examples[kept].argsort(kind="stable")]
        scaled = values[kept] / lengths[examples[kept]] / (1 - dropout)
        offsets = examples[kept].searchsorted(np.arange(len(batch.rows)))
        sums = _weighted_sums(self.weight, rows[kept], offsets, scaled)
        return self.priors + self.gain * (sums + BIAS_PACE * self.bias)

    @torch.no_grad()
    def folded(self, most_pieces: int) -> NgramStage:
        """A piece that training never saw gets a row too, by its characters, if it is among the first so many."""
        features, ngrams = self.features, self.features.ngrams
        values = torch.from_numpy(features.values)[:, None]
        rows = torch.cat([self.gain * self.weight.cpu() * values, values**2], dim=1)

        own = features.index[ngrams.buckets :]
        pieces = np.flatnonzero((own > 0) | (np.arange(len(own)) < most_pieces))
        counts = features.inner_counts[pieces]
        inner = features.index[features.inner[spans(features.inner_starts[pieces], counts)]]
        piece_rows = rows[own[pieces]] + _weighted_sums(rows, inner, counts.cumsum() - counts, np.ones(len(inner)))

        index = np.concatenate([features.index[: ngrams.buckets], np.zeros_like(own)])
        index[ngrams.buckets + pieces] = len(rows) + np.arange(len(pieces))
        sizes = {"pieces": len(own), "buckets": ngrams.buckets, "rows": len(rows) + len(pieces)}
        stage = NgramStage(features.tokenizer, len(self.bias), separator=ngrams.separator, **sizes)
        stage.table, stage.index = torch.from_numpy(ngrams.table), torch.from_numpy(index)
        stage.weight.copy_(torch.cat([rows, piece_rows]))
        stage.bias.copy_(self.priors + self.gain * BIAS_PACE * self.bias)
        return stage


def _weighted_sums(table: Tensor, rows: np.ndarray, offsets: np.ndarray, weights: np.ndarray) -> Tensor:
    """[offsets, columns] of the rows from each offset to the next."""
    return functional.embedding_bag(
        torch.from_numpy(rows).to(table.device, torch.int64),
        table,
        torch.from_numpy(offsets).to(table.device),
        mode="sum",
        per_sample_weights=torch.from_numpy(weights).to(table),
    )


class Ngram(ShallowMethod):
    """A linear model on hashed n-grams of words, word pieces and characters."""

    name = "ngram"
    title = "N-grams"
    version = 2
    several_labels = True

    learning_rate: PositiveFloat = 0.2
    batch_size: PositiveInt = 512
    epochs: PositiveInt = 12
    dropout: Dropout = 0.7
    """The share of a text's features that each update leaves out."""
    max_weights: PositiveInt = 4_000_000
    """The rarest features are left out until there are no more weights, or 20,000 features."""

    def work(self, setup: Setup) -> float:
        return self.epochs * WORK_PER_OUTPUT * (setup.task.outputs + OUTPUTS_WORTH_OF_HASHING)

    def disk_bytes(self, setup: Setup) -> int:
        return 4 * (2 * self._most_rows(setup) * setup.task.outputs + MOST_BUCKETS)

    def train(self, context: Context) -> Predictor:
        task, recipe, most = context.setup.task, self.recipe_for(context), self._most_rows(context.setup)
        features = Features(context.setup.backbone.tokenizer, context.train.inputs, most)
        unit = float(context.train.labels.std() or 1) if task.regression else 1
        gain, faint = (unit * value for value in PACES[task.kind])
        model = Regression(features, prior_logits(context), gain, self.dropout)
        # Adam ignores a loss's scale, but for its epsilon. This scale puts that at `faint`.
        scale = ADAM_EPSILON * recipe.batch_size / (faint * gain)

        def loss(batch: TrainingBatch) -> Tensor:
            return scale * task_loss(model(batch), batch.labels)

        context.fit(model, recipe, loss, whole_updates=True)
        return Predictor([model.folded(most)])

    def _most_rows(self, setup: Setup) -> int:
        return max(self.max_weights // setup.task.outputs, FEWEST_ROWS)
