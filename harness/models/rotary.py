"""Rotary positions (Su et al. 2021): entries i and i + E/2 of a head turn together, by an angle that grows with place.

Shapes: T tokens in all, heads of size E.
"""

import torch
from torch import Tensor

Rotation = tuple[Tensor, Tensor]
"""Cosines [T, 1, 1, E/2], and sines [T, 1, 2, E/2] with the sign that each half takes."""


def frequencies(base: float, head_size: int, where: torch.device | None = None) -> Tensor:
    """[E/2] the angle of one step. Worked out as transformers does it, as far places magnify the last bit."""
    return 1.0 / base ** (torch.arange(0, head_size, 2, dtype=torch.float32, device=where) / head_size)


def rotation(positions: Tensor, base: float, head_size: int) -> Rotation:
    angles = positions.float()[:, None, None, None] * frequencies(base, head_size, positions.device)
    sines = angles.sin()
    return angles.cos(), torch.cat([-sines, sines], dim=2)


def rotated(heads: Tensor, by: Rotation) -> Tensor:
    """[T, any number of heads * E], turned in float32."""
    cosines, sines = by
    halves = heads.unflatten(1, (-1, 2, cosines.shape[-1]))
    return torch.addcmul(halves * cosines, halves.flip(2), sines).flatten(1).to(heads.dtype)
