"""The packed runtime's matrix products: on a CPU oneDNN's, with pre-packed weights, in float or in int8."""

import torch
from torch import Tensor, nn

from harness.device import Device, has_bf16, has_int8, has_onednn
from harness.models.int8 import LEVELS, TINY, is_int8, rounded_inputs, weight_integers
from harness.models.low_rank import reducer_of

FUSED_ACTIVATIONS = {"gelu": ("gelu", "none"), "gelu_new": ("gelu", "tanh"), "relu": ("relu", ""), "tanh": ("tanh", "")}
"""oneDNN's operation and algorithm, by transformers' name."""


class Linear:
    """One or more linear layers on the same input, as a single product."""

    def __init__(self, device: Device, *layers: nn.Linear) -> None:
        self.weight = torch.cat([layer.weight.detach() for layer in layers]).to(device.where, device.dtype)
        self.bias = None if layers[0].bias is None else _biases(layers).to(device.where, device.dtype)
        on_cpu = device.where.type == "cpu" and has_onednn()
        if on_cpu and (device.precision == "fp32" or has_bf16(device.where)):
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight)

    def __call__(self, hidden: Tensor) -> Tensor:
        if self.weight.is_mkldnn:
            return torch.ops.mkldnn._linear_pointwise(hidden, self.weight, self.bias, "none", [], "")
        return nn.functional.linear(hidden, self.weight, self.bias)

    def activated(self, hidden: Tensor, name: str, activation: nn.Module) -> Tensor:
        if self.weight.is_mkldnn and name in FUSED_ACTIVATIONS:
            operation, algorithm = FUSED_ACTIVATIONS[name]
            return torch.ops.mkldnn._linear_pointwise(hidden, self.weight, self.bias, operation, [], algorithm)
        return activation(self(hidden))

    def added_to(self, residual: Tensor, hidden: Tensor) -> Tensor:
        if self.weight.is_mkldnn:
            return torch.ops.mkldnn._linear_pointwise.binary(hidden, residual, self.weight, self.bias, "add")
        return self(hidden).add_(residual)

    def multiplied_by(self, factor: Tensor, hidden: Tensor) -> Tensor:
        if self.weight.is_mkldnn:
            return torch.ops.mkldnn._linear_pointwise.binary(hidden, factor, self.weight, self.bias, "mul")
        return self(hidden).mul_(factor)


class Int8Linear:
    """As `Linear`, on integers: unsigned inputs, signed weights, and sums in 32 bits.

    A processor without int8 dot products adds pairs of products in 16 bits, which these could overflow. There the
    inputs lose their last bit.
    """

    def __init__(self, device: Device, *layers: nn.Linear) -> None:
        if device.where.type != "cpu":
            raise NotImplementedError("int8 runs on a CPU. Give --device cpu.")
        self.weight = torch.ops.onednn.qlinear_prepack(torch.cat([weight_integers(layer) for layer in layers]), None)
        self.steps = torch.cat([layer.get_buffer("weight_limit")[:, 0] for layer in layers]) / LEVELS
        self.zeros = torch.zeros(len(self.steps), dtype=torch.long)
        self.bias = torch.zeros(len(self.steps)) if layers[0].bias is None else _biases(layers)
        self.limit, self.levels = layers[0].get_buffer("input_limit"), LEVELS if has_int8() else LEVELS // 2
        self.factors = layers[0].get_buffer("input_factors")
        self.middle = torch.tensor(self.levels + 1.5)  # a cast cuts the fraction off, so a half more rounds

    def __call__(self, hidden: Tensor) -> Tensor:
        values = hidden.float() if self.factors is None else hidden.float() * self.factors
        if self.limit is None:
            step = torch.maximum(values.amax(1, True), values.amin(1, True).neg_()).clamp_(min=TINY).div_(self.levels)
        else:
            values, step = values.clamp(-self.limit, self.limit), self.limit.clamp(min=TINY) / self.levels
        whole = (values * step.reciprocal()).add_(self.middle).short().byte()  # faster than one cast
        sums = torch.ops.onednn.qlinear_pointwise(
            whole,
            1.0,
            self.levels + 1,
            self.weight,
            self.steps,
            self.zeros,
            None,
            1.0,
            0,
            torch.float32,
            "none",
            [],
            "",
        )
        return torch.addcmul(self.bias, sums, step, out=sums).to(hidden.dtype)

    def activated(self, hidden: Tensor, name: str, activation: nn.Module) -> Tensor:
        return torch.ops.aten.gelu_(self(hidden)) if name == "gelu" else activation(self(hidden))

    def added_to(self, residual: Tensor, hidden: Tensor) -> Tensor:
        return self(hidden).add_(residual)

    def multiplied_by(self, factor: Tensor, hidden: Tensor) -> Tensor:
        return self(hidden).mul_(factor)


class RoundedLinear(Linear):
    """As `Int8Linear` where torch has no oneDNN, as on macOS: the same rounding, and a product in floating point."""

    def __init__(self, device: Device, *layers: nn.Linear) -> None:
        super().__init__(device, *layers)
        self.limit, self.factors = layers[0].get_buffer("input_limit"), layers[0].get_buffer("input_factors")

    def __call__(self, hidden: Tensor) -> Tensor:
        return super().__call__(rounded_inputs(hidden, self.limit, self.factors))


def _biases(layers: tuple[nn.Linear, ...]) -> Tensor:
    return torch.cat([layer.bias.detach() for layer in layers])


class Factorised:
    """As `Linear`, for layers of low rank."""

    def __init__(self, first: Linear | Int8Linear, second: Linear | Int8Linear) -> None:
        self.first, self.second = first, second

    def __call__(self, hidden: Tensor) -> Tensor:
        return self.second(self.first(hidden))

    def activated(self, hidden: Tensor, name: str, activation: nn.Module) -> Tensor:
        return self.second.activated(self.first(hidden), name, activation)

    def added_to(self, residual: Tensor, hidden: Tensor) -> Tensor:
        return self.second.added_to(residual, self.first(hidden))

    def multiplied_by(self, factor: Tensor, hidden: Tensor) -> Tensor:
        return self.second.multiplied_by(factor, self.first(hidden))


def product(device: Device, *layers: nn.Linear) -> Linear | Int8Linear | Factorised:
    own, reducer = _own_product(device, *layers), reducer_of(layers[0])
    return Factorised(_own_product(device, reducer), own) if reducer else own


def _own_product(device: Device, *layers: nn.Linear) -> Linear | Int8Linear:
    if not is_int8(layers[0]):
        return Linear(device, *layers)
    return Int8Linear(device, *layers) if has_onednn() else RoundedLinear(device, *layers)
