"""Weights and activations in 8 bits: q = clamp(round(s x), -127, 127) with s = 127 / M, for a limit M.

A quantised module keeps float weights that lie on its grid, with their limit. They are stored, and multiplied by the
tuned runtimes, as integers.
"""

import torch
from torch import Tensor, nn

LEVELS = 127
TINY = 1e-12


def integers(values: Tensor, limit: Tensor) -> Tensor:
    """q, as floats."""
    return (values * (LEVELS / limit.clamp(min=TINY))).round().clamp(-LEVELS, LEVELS)


def on_grid(values: Tensor, limit: Tensor) -> Tensor:
    """q / s"""
    return integers(values, limit) * (limit / LEVELS)


def rounded(values: Tensor, limit: Tensor) -> Tensor:
    """q / s. Gradients pass straight through."""
    with torch.no_grad():
        error = on_grid(values.float(), limit).to(values.dtype) - values
    return values + error


def quantise(
    module: nn.Linear | nn.Embedding,
    weight_limit: Tensor,
    input_limit: Tensor | None = None,
    input_factors: Tensor | None = None,
) -> None:
    """Put a linear layer or a table in int8, for inference.

    Args:
        weight_limit: One number, or [rows, 1].
        input_limit: Of a linear layer's inputs. By default, each token's own largest value at each call.
        input_factors: [inputs] by which those are multiplied first. The weights must have been divided by them.
    """
    limit = weight_limit.detach().float().expand(len(module.weight), 1).contiguous()
    module.weight.data = on_grid(module.weight.data, limit)
    module.register_buffer("weight_limit", limit)
    if isinstance(module, nn.Linear):
        module.register_buffer("input_limit", None if input_limit is None else input_limit.detach().float().clone())
        module.register_buffer("input_factors", None if input_factors is None else input_factors.clone())
        module.register_forward_pre_hook(_round_inputs)


def is_int8(module: nn.Module) -> bool:
    return hasattr(module, "weight_limit")


def weight_integers(module: nn.Module) -> Tensor:
    return integers(module.get_parameter("weight").detach(), module.get_buffer("weight_limit")).to(torch.int8)


def rounded_inputs(values: Tensor, limit: Tensor | None, factors: Tensor | None) -> Tensor:
    """Without a limit, each token has its own."""
    if factors is not None:
        values = values * factors.to(values.dtype)
    return rounded(values, values.abs().amax(-1, keepdim=True).float() if limit is None else limit)


def _round_inputs(linear: nn.Module, arguments: tuple[Tensor]) -> tuple[Tensor]:
    return (rounded_inputs(arguments[0], linear.get_buffer("input_limit"), linear.get_buffer("input_factors")),)
