"""Static embeddings, as in model2vec (Tulkens and van Dongen, 2024): a text's token vectors, pooled, under one layer.

Departures: the vectors start as the principal components of the backbone's embedding table, where model2vec runs the
encoder on every token, which takes minutes on a CPU. They are weighted by their idf in the training texts, not by their
rank in the vocabulary. A pair's sides u and v are pooled apart, and read as (u, v, |u - v|, u * v).

FLOPs: a multiply-add for each number of each token's vector, once for each side; the norms; and both linear layers.
"""

from typing import Any

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from harness import Batch, Classifier, Context, CustomStage, Inputs, Predictor, Setup, Sides, Tokenizer
from methods.shallow import Dropout, ShallowMethod, prior_logits

INPUT_LENGTH = 8
"""Of a pooled vector, as the network sees it in training."""
WORK_PER_NUMBER = 600
"""The FLOPs of an encoder that take about as long as training on one number of a token's vector does."""


class StaticStage(CustomStage):
    """Each side's sum of vectors, at unit length, through one hidden layer."""

    kind = "static"

    def __init__(
        self, tokenizer: Tokenizer, outputs: int, *, pieces: int, size: int, units: int, separator: int | None
    ) -> None:
        """Single texts have no `separator`."""
        super().__init__(tokenizer, outputs, pieces=pieces, size=size, units=units, separator=separator)
        self.sides = None if separator is None else Sides(separator)
        self.vectors = nn.Parameter(torch.zeros(pieces, size))
        self.hidden = nn.Linear(4 * size if self.sides else size, units)
        self.linear = nn.Linear(units, outputs)

    def forward(self, batch: Batch) -> Tensor:
        ids, starts, shares = self.read(batch)
        sums = [_sums(self.vectors, ids, starts, share) for share in shares]
        return self.linear(self.hidden(_features(sums)).relu())

    def read(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """The ids, where each example's start, and [sides, tokens] 1 for the tokens of each side."""
        tokens, where = batch.tokens(self.tokenizer), self.vectors.device
        shares = self.sides(tokens) == [[0], [1]] if self.sides else np.ones((1, len(tokens.ids)))
        ids, starts = torch.from_numpy(tokens.ids), torch.from_numpy(tokens.starts)
        return ids.to(where), starts.to(where), torch.from_numpy(shares).to(self.vectors)

    def to_onnx(self, graph: Any, ids: str, types: str, mask: str) -> str:
        vectors = graph.node("Gather", graph.constant(self.vectors), ids)

        def pooled(share: str) -> str:
            row = graph.reshape(graph.node("CastLike", share, vectors), 0, 1, -1)
            return graph.node("LpNormalization", graph.reshape(graph.node("MatMul", row, vectors), 0, -1))

        if self.sides:
            second = graph.node("Mul", self.sides.to_onnx(graph, ids, types), mask)
            u, v = pooled(graph.node("Sub", mask, second)), pooled(second)
            distance = graph.node("Abs", graph.node("Sub", u, v))
            features = graph.node("Concat", u, v, distance, graph.node("Mul", u, v), axis=1)
        else:
            features = pooled(mask)
        return graph.linear(self.linear, graph.node("Relu", graph.linear(self.hidden, features)))

    def flops(self, inputs: Inputs) -> np.ndarray:
        lengths, size = self.tokenizer.encode(inputs).lengths, self.vectors.shape[1]
        pooling = (2 if self.sides else 1) * (lengths + 2) * size
        return 2 * (pooling + self.hidden.weight.numel() + self.linear.weight.numel())

    def shift(self, offsets: Tensor) -> None:
        self.linear.bias.data += offsets


def _sums(table: Tensor, rows: Tensor, starts: Tensor, shares: Tensor) -> Tensor:
    return functional.embedding_bag(rows, table, starts, mode="sum", per_sample_weights=shares)


def _features(sums: list[Tensor]) -> Tensor:
    """From each side's sum [batch, size]."""
    if len(sums) == 1:
        return functional.normalize(sums[0])
    u, v = map(functional.normalize, sums)
    return torch.cat([u, v, (u - v).abs(), u * v], dim=1)


class Tuning(nn.Module):
    """A stage in training. Only the tokens that occur get a change to their vector, so an update is cheap."""

    def __init__(self, stage: StaticStage, seen: Tensor, dropout: float) -> None:
        """`seen` are their ids. Every other token has the change in row 0, which no gradient reaches."""
        super().__init__()
        self.stage, self.dropout = stage, nn.Dropout(dropout)
        stage.vectors.requires_grad_(False)
        self.changes = nn.Parameter(torch.zeros(1 + len(seen), stage.vectors.shape[1]))
        self.rows = nn.Buffer(torch.zeros(len(stage.vectors), dtype=torch.int64))
        self.rows[seen] = 1 + torch.arange(len(seen))
        powers = torch.tensor([1, 1, 1, 2] if stage.sides else [1])  # u * v has the length twice
        self.gains = nn.Buffer(float(INPUT_LENGTH) ** powers.repeat_interleave(stage.vectors.shape[1]))

    def forward(self, batch: Batch) -> Tensor:
        stage = self.stage
        ids, starts, shares = stage.read(batch)
        sums = [
            _sums(stage.vectors, ids, starts, share) + _sums(self.changes, self.rows[ids], starts, share)
            for share in shares
        ]
        features = self.dropout(self.gains * _features(sums))
        return stage.linear(self.dropout(stage.hidden(features).relu())).float()

    @torch.no_grad()
    def folded(self) -> StaticStage:
        self.stage.vectors.data += self.changes[self.rows]
        self.stage.hidden.weight.data *= self.gains
        return self.stage


def starting_vectors(table: Tensor, size: int, idf: Tensor) -> Tensor:
    """[pieces, at most size] each as long as its idf, over the mean one."""
    centred = table - table.mean(0)
    if size < table.shape[1]:
        centred = centred @ torch.linalg.eigh(centred.T @ centred).eigenvectors[:, -size:]
    return functional.normalize(centred) * (idf / idf.mean())[:, None]


class Static(ShallowMethod):
    """Pooled token vectors, started from the backbone's, under a small network."""

    name = "static"
    title = "Static embeddings"
    version = 1
    several_labels = True

    learning_rate: PositiveFloat = 2e-3
    batch_size: PositiveInt = 128
    epochs: PositiveInt = 20
    size: PositiveInt = 128
    """Of a token's vector, or the backbone's width if that is less."""
    units: PositiveInt = 256
    """In the hidden layer."""
    dropout: Dropout = 0.4
    """Before and after the hidden layer."""

    def work(self, setup: Setup) -> float:
        return self.epochs * WORK_PER_NUMBER * self.size

    def disk_bytes(self, setup: Setup) -> int:
        return 4 * setup.backbone.tokenizer.size * self.size

    def train(self, context: Context) -> Predictor:
        setup, inputs = context.setup, context.train.inputs
        tokenizer, table = setup.backbone.tokenizer, _embedding_table(context)
        counts = torch.from_numpy(np.bincount(tokenizer.encode(inputs).ids, minlength=len(table)))
        vectors = starting_vectors(table, self.size, idf=(1 + len(inputs) / (1 + counts)).log())
        separator = Sides.of(tokenizer).separator if len(inputs.texts[0]) == 2 else None
        sizes = {"pieces": len(vectors), "size": vectors.shape[1], "units": self.units}
        stage = StaticStage(tokenizer, setup.task.outputs, separator=separator, **sizes)
        stage.vectors.data, stage.linear.bias.data = vectors, prior_logits(context)
        model = Tuning(stage, counts.nonzero()[:, 0], self.dropout)
        context.fit(model, self.recipe_for(context), whole_updates=True)
        return Predictor([model.folded()])


def _embedding_table(context: Context) -> Tensor:
    model = context.pretrained(depth=None if context.setup.backbone.opaque else 1)
    table = model.encoder.word_table if isinstance(model, Classifier) else model.model.get_input_embeddings()
    return table.weight.detach()
