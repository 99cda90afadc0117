"""Weights of which nearly all are one of a few values. Each is stored as an index of a few bits."""

import numpy as np
import torch
from torch import Tensor, nn

from harness.models.int8 import is_int8, on_grid

PARTS = ("outliers", "centroids", "outlier_places", "shape")
"""The tensors that are stored beside the indices."""


def share_values(module: nn.Linear | nn.Embedding, centroids: Tensor, outliers: Tensor) -> None:
    """Move each weight to the nearest of the rising `centroids`, but for those that the mask `outliers` marks."""
    weight = module.weight.data
    module.weight.data = torch.where(outliers, weight, centroids[nearest_centroids(weight, centroids)])
    module.register_buffer("centroids", centroids)


def has_codebook(module: nn.Module) -> bool:
    return hasattr(module, "centroids")


def nearest_centroids(values: Tensor, centroids: Tensor) -> Tensor:
    return torch.bucketize(values, (centroids[1:] + centroids[:-1]) / 2)


def encoded(module: nn.Module) -> tuple[Tensor, dict[str, Tensor]]:
    """Its weight's indices, as a plane for each bit, and the `PARTS`. Whatever no index gives exactly is an outlier."""
    weight, centroids = module.get_parameter("weight").detach().cpu(), module.get_buffer("centroids").cpu()
    indices = nearest_centroids(weight, centroids)
    shared = centroids[indices]
    if is_int8(module):
        shared = on_grid(shared, module.get_buffer("weight_limit").cpu())
    places = (shared != weight).flatten().nonzero()[:, 0]
    planes = [np.packbits((indices >> bit & 1).bool().numpy()) for bit in range(_bits(centroids))]
    return torch.from_numpy(np.stack(planes)), {
        "outliers": weight.flatten()[places],
        "outlier_places": places.int(),
        "centroids": centroids,
        "shape": torch.tensor(weight.shape),
    }


def decoded(indices: Tensor, outliers: Tensor, centroids: Tensor, outlier_places: Tensor, shape: Tensor) -> Tensor:
    """A weight that is in int8 too has yet to be rounded."""
    planes = np.unpackbits(indices.numpy(), axis=1, count=int(shape.prod()))
    numbers = sum(torch.from_numpy(plane).long() << bit for bit, plane in enumerate(planes))
    return centroids[numbers].index_put((outlier_places,), outliers).view(shape.tolist())


def _bits(centroids: Tensor) -> int:
    return (len(centroids) - 1).bit_length()
