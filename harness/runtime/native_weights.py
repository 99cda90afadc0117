"""Weights, laid out as the native kernels read them: see kernels/product.h and kernels/formats.h."""

import ctypes

import torch
from torch import Tensor, nn

from harness.models.int8 import LEVELS, is_int8, weight_integers

PADDING, PANEL_VECTORS, WORD_BYTES = 64, 2, 4
"""As in the kernels."""


def padded(values: Tensor) -> Tensor:
    """A copy, in which zeros fill each axis up to a multiple of `PADDING`."""
    whole = values.new_zeros([size + -size % PADDING for size in values.shape], device="cpu")
    whole[tuple(map(slice, values.shape))] = values.detach()
    return whole


def panels(weight: Tensor, lanes: int) -> Tensor:
    """[outputs, inputs] to [panels, blocks, words in a block, a panel's outputs, inputs in a word]."""
    outputs_cut = padded(weight).unflatten(0, (-1, PANEL_VECTORS * lanes))
    inputs_cut = outputs_cut.unflatten(2, (-1, WORD_BYTES // weight.itemsize, lanes))
    return inputs_cut.permute(0, 2, 4, 1, 3).contiguous()


class Matrix(ctypes.Structure):
    """One or more linear layers on the same input, as a single product."""

    _fields_ = (
        ("panels", ctypes.c_void_p),
        ("bias", ctypes.c_void_p),
        ("steps", ctypes.c_void_p),
        ("sums", ctypes.c_void_p),
        ("input_factors", ctypes.c_void_p),
        ("input_limit", ctypes.c_float),
        ("bytes_per_weight", ctypes.c_int),
    )

    def __init__(self, layers: tuple[nn.Linear, ...], dtype: torch.dtype, lanes: int) -> None:
        """Layers in int8 stay so, whatever `dtype` is."""
        self.tensors: dict[str, Tensor] = {}
        limit = None
        if is_int8(layers[0]):
            weight = torch.cat([weight_integers(layer) for layer in layers])
            limits = torch.cat([layer.get_buffer("weight_limit")[:, 0] for layer in layers])
            self.tensors = {"steps": padded(limits / LEVELS), "sums": padded(weight.sum(1, dtype=torch.int32))}
            limit, factors = layers[0].get_buffer("input_limit"), layers[0].get_buffer("input_factors")
            self.tensors["input_factors"] = padded(torch.ones(weight.shape[1]) if factors is None else factors.float())
        else:
            weight = torch.cat([layer.weight.detach().to(dtype) for layer in layers])
        self.outputs = len(weight)
        bias = torch.zeros(self.outputs) if layers[0].bias is None else torch.cat([layer.bias for layer in layers])
        self.tensors |= {"panels": panels(weight, lanes), "bias": padded(bias)}
        addresses = {name: tensor.data_ptr() for name, tensor in self.tensors.items()}
        input_limit = -1 if limit is None else limit.item()
        super().__init__(**addresses, input_limit=input_limit, bytes_per_weight=weight.itemsize)
