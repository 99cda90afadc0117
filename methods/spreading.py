"""Label spreading (Zhou et al. 2004): a text's answer moves toward those of the texts that are most like it.

Unlike there, unlabelled texts start from a teacher's answers, labelled ones keep their labels, and a neighbour's weight
goes by its rank.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

NEIGHBOURS, ROUNDS = 10, 15
CHUNK_ROWS = 1024


def neighbour_weights(vectors: Tensor, nodes: int) -> Tensor:
    """Sparse [rows, nodes], each row summing to 1. Only the first `nodes` rows are neighbours, and they both ways."""
    vectors = normalize(vectors - vectors[:nodes].mean(0), dim=1)
    count, nearest = min(NEIGHBOURS, nodes - 1), []
    for start in range(0, len(vectors), CHUNK_ROWS):
        likeness = vectors[start : start + CHUNK_ROWS] @ vectors[:nodes].T
        likeness.diagonal(start).fill_(-torch.inf)
        nearest.append(likeness.topk(count).indices)
    rows = torch.arange(len(vectors)).repeat_interleave(count)
    edges = torch.stack([rows, torch.cat(nearest).flatten()])
    weights = (1 / torch.arange(1, count + 1)).repeat(len(vectors))

    among_nodes = nodes * count
    edges = torch.cat([edges, edges[:, :among_nodes].flip(0)], dim=1)
    weights = torch.cat([weights, weights[:among_nodes]])
    weights = weights / torch.bincount(edges[0], weights)[edges[0]]
    return torch.sparse_coo_tensor(edges, weights, (len(vectors), nodes), check_invariants=True).coalesce()


def spread(answers: Tensor, labels: Tensor, weights: Tensor, share: float) -> Tensor:
    """[rows, outputs] each answer with that share of its neighbours'. The first rows have the `labels`."""
    current = answers.clone()
    for _ in range(ROUNDS if share else 0):
        current[: len(labels)] = labels
        current = (1 - share) * answers + share * torch.sparse.mm(weights, current[: weights.shape[1]])
    return current
