"""Linear layers that train through oneDNN, where its float32 products are twice as fast as torch's own."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from harness.device import Device, mkl_lags

FEWEST_WEIGHTS = 2**17
"""oneDNN writes a kernel for each new number of tokens, which a smaller product doesn't repay."""


@contextmanager
def faster_linears(model: nn.Module, device: Device) -> Iterator[None]:
    """Around both passes, as the backward one may run a part again.

    Their hooks still run. One that has been given another class or another `forward` is left as it is.
    """
    gains = device.where.type == "cpu" and device.precision == "fp32" and mkl_lags()
    linears = list(filter(_is_plain_and_large, model.modules())) if gains else []
    for linear in linears:
        vars(linear)["forward"] = partial(_forward, linear)
    try:
        yield
    finally:
        for linear in linears:
            del linear.forward


def _is_plain_and_large(module: nn.Module) -> bool:
    if type(module) is not nn.Linear or "forward" in vars(module):
        return False
    return module.weight.dtype == torch.float32 and module.weight.numel() >= FEWEST_WEIGHTS


def _forward(linear: Any, values: Tensor) -> Tensor:
    if not values.numel() or torch.is_autocast_enabled("cpu"):
        return nn.Linear.forward(linear, values)
    rows = values.reshape(-1, values.shape[-1])
    return _Linear.apply(rows, linear.weight, linear.bias).view(*values.shape[:-1], -1)


class _Linear(torch.autograd.Function):
    """On [rows, inputs]."""

    @staticmethod
    def forward(context: Any, values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(values, weight)
        return _product(values, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        values, weight = context.saved_tensors
        # oneDNN's product has no gradient of its own, which a loss that holds a gradient would need.
        product = nn.functional.linear if torch.is_grad_enabled() else _product
        of_values, of_weight, of_bias = context.needs_input_grad
        return (
            product(gradient, weight.T) if of_values else None,
            product(gradient.T, values.T) if of_weight else None,
            gradient.sum(0) if of_bias else None,
        )


def _product(values: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(values, weight, bias, "none", [], "")
