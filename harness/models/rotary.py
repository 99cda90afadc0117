"""Rotary positions (Su et al. 2021): entries i and i + E/2 of a head turn together, by an angle that grows with place.

Shapes: T tokens in all, heads of size E.
"""

import torch
from torch import Tensor

Rotation = tuple[Tensor, Tensor]
"""Cosines and sines, each [T, 1, E/2]."""


def frequencies(base: float, head_size: int, where: torch.device | None = None) -> Tensor:
    """[E/2] the angle of one step. Worked out as transformers does it, as far places magnify the last bit."""
    return 1.0 / base ** (torch.arange(0, head_size, 2, dtype=torch.float32, device=where) / head_size)


def rotation(positions: Tensor, base: float, head_size: int, dtype: torch.dtype) -> Rotation:
    angles = positions.float()[:, None, None] * frequencies(base, head_size, positions.device)
    return angles.cos().to(dtype), angles.sin().to(dtype)


def rotated(heads: Tensor, by: Rotation) -> Tensor:
    """[T, any number of heads * E], turned in the rotation's precision."""
    cosines, sines = by
    first, second = heads.unflatten(1, (-1, 2, cosines.shape[-1])).unbind(2)
    halves = first * cosines - second * sines, second * cosines + first * sines
    return torch.stack(halves, dim=2).flatten(1).to(heads.dtype)


def rotate(heads: Tensor, by: Rotation) -> None:
    """The same in place, for inference, where new tensors would cost a tenth of a layer's time."""
    cosines, sines = by
    first, second = heads.unflatten(1, (-1, 2, cosines.shape[-1])).unbind(2)
    from_first = first * sines
    first.mul_(cosines).addcmul_(second, sines, value=-1)
    torch.addcmul(from_first, second, cosines, out=second)
