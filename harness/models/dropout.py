"""Dropout. On a CPU torch draws one number per value, on one thread; here one 64-bit draw serves four."""

import numpy as np
import torch
from torch import Tensor, nn


def keep_mask(count: int, rate: float, dtype: torch.dtype) -> Tensor:
    """[count] on the CPU: 0 with that chance, and otherwise 1."""
    draws = torch.empty(count // 4 + 1, dtype=torch.int64).random_(-(2**63), None).numpy().view(np.int16)
    kept = draws[:count] >= round(rate * 2**16) - 2**15  # NumPy compares several times as fast as torch
    return torch.from_numpy(kept.view(np.uint8)).to(dtype)


def dropout(values: Tensor, rate: float) -> Tensor:
    if not rate or not values.is_cpu:
        return nn.functional.dropout(values, rate)
    return (values * keep_mask(values.numel(), rate, values.dtype).view(values.shape)).div_(1 - rate)
