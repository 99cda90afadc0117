"""GOBO (Zadeh et al. 2020): nearly every weight becomes one of a matrix's few centroids, and is stored as its index.

There is no training. The few weights that a Gaussian of the matrix makes unlikely are kept apart, as outliers.
Departures: the heads stay whole; and as the paper's gain in time needs its own hardware, a CPU runs the decoded weights
in int8. This follows the paper's description, and was not compared with its authors' code.
"""

import math
from typing import Annotated, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from harness import Context, Encoder, Setup, nearest_centroids, share_values
from methods.int8 import Int8, to_int8

LEAST_LOG_DENSITY = -4
MOST_ROUNDS = 100
Bits = Annotated[int, Field(ge=1, le=7)]


def outliers_of(weight: Tensor) -> Tensor:
    """Which entries have a log-density below the threshold, under the Gaussian of them all."""
    spread = weight.std().clamp(min=1e-12)
    log_density = -0.5 * ((weight - weight.mean()) / spread) ** 2 - (spread * math.sqrt(2 * math.pi)).log()
    return log_density < LEAST_LOG_DENSITY


def centroids_of(values: Tensor, count: int) -> Tensor:
    """From the means of bins of equal numbers, by k-means' steps for as long as the sum of absolute errors falls."""
    values = values.double().sort().values
    centroids = torch.stack([members.mean() for members in values.tensor_split(min(count, len(values)))])
    best, least_error = centroids, math.inf
    for _ in range(MOST_ROUNDS):
        clusters = nearest_centroids(values, centroids)
        error = (values - centroids[clusters]).abs().sum().item()
        if error >= least_error:
            break
        best, least_error = centroids, error
        sizes = clusters.bincount(minlength=len(centroids))
        centroids = torch.where(sizes > 0, clusters.bincount(values, len(centroids)) / sizes, centroids)
    return best.float()


def compress(module: nn.Linear | nn.Embedding, bits: int) -> None:
    weight = module.weight.data
    outliers = outliers_of(weight)
    share_values(module, centroids_of(weight[~outliers], 2**bits), outliers)


class Gobo(Int8):
    """Another method's model, by default the baseline, with three bits a weight on the disk."""

    name = "gobo"
    title = "GOBO"
    version = 1
    several_labels = True
    shortfall = "few bits save bytes, and what time int8 saves, but no layers or FLOPs"

    bits: Bits = 3
    """For a weight of the layers."""
    word_bits: Bits = 4
    """For one of the word embeddings."""
    int8: bool = True
    """Whether the decoded weights run in int8. On a GPU they never do."""

    @property
    def runs_in_int8(self) -> bool:
        return self.int8

    def for_target(self, setup: Setup, target: float) -> Self:
        if self.int8 and setup.device != "cpu":
            return self.model_copy(update={"int8": False}).for_target(setup, target)
        return super().for_target(setup, target)

    def quantise(self, encoder: Encoder, context: Context) -> None:
        compress(encoder.word_table, self.word_bits)
        for linear in encoder.linears:
            compress(linear, self.bits)
            if self.int8:
                to_int8(linear)
