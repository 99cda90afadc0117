"""Cutting a module's weights down, in place."""

import torch
from torch import nn


def keep_outputs(linear: nn.Linear, kept: list[int]) -> None:
    linear.weight = nn.Parameter(linear.weight.data[kept])
    if linear.bias is not None:
        linear.bias = nn.Parameter(linear.bias.data[kept])
    linear.out_features = len(kept)


def keep_inputs(linear: nn.Linear, kept: list[int]) -> None:
    """With none it gives zeros."""
    linear.weight = nn.Parameter(linear.weight.data[:, kept])
    linear.in_features = len(kept)
    if linear.bias is not None and not kept:
        linear.bias = nn.Parameter(torch.zeros_like(linear.bias))


def keep_entries(module: nn.Embedding | nn.LayerNorm, kept: list[int]) -> None:
    """Of each vector that it gives."""
    for name, weight in list(module.named_parameters()):
        setattr(module, name, nn.Parameter(weight.data[..., kept]))
    if isinstance(module, nn.Embedding):
        module.embedding_dim = len(kept)
    else:
        module.normalized_shape = (len(kept),)
