"""CoFi's gates: hard-concrete variables (Louizos et al. 2018) on the parts of an encoder.

Shapes: L layers, A heads and F feed-forward units in each, width D.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from harness import Classifier, Shape

BETA, LOW, HIGH = 2 / 3, -0.1, 1.1
LIMIT = math.log(100)
"""Of a gate's parameter a, either way."""
SETTLED = 0.8
T = TypeVar("T", covariant=True)


def drawn(a: Tensor, uniform: Tensor) -> Tensor:
    """z, which is exactly 0 or 1 with some chance."""
    stretched = (HIGH - LOW) * ((uniform.logit(1e-6) + a) / BETA).sigmoid() + LOW
    return stretched.clamp(0, 1)


def chance_open(a: Tensor) -> Tensor:
    return (a + BETA * math.log(HIGH / -LOW)).sigmoid()


def settled(a: Tensor) -> Tensor:
    """The value that an open gate keeps for good."""
    return (SETTLED * a / BETA).sigmoid()


def left_open(a: Tensor, count: int | None = None) -> list[int]:
    """Of a group of gates, those with the highest a: by default as many as are expected to be open."""
    count = round(chance_open(a).sum().item()) if count is None else count
    return sorted(a.argsort(descending=True, stable=True)[:count].tolist())


class Parts(NamedTuple, Generic[T]):
    """Something of each gate."""

    heads: T
    """[L, A]"""
    units: T
    """[L, F]"""
    attention: T
    """[L] of the whole blocks, like the next."""
    feed_forward: T
    hidden: T
    """[D] shared by all layers."""

    def each(self, function: Callable[[T], Tensor]) -> "Parts[Tensor]":
        return Parts(*map(function, self))


def first_parameters(shape: Shape) -> Parts[nn.Parameter]:
    """Open, but for the units, which are undecided."""
    depth = shape.depth
    sizes = Parts((depth, shape.heads), (depth, shape.feed_forward), (depth,), (depth,), (shape.width,))
    a = Parts(*(nn.Parameter(torch.full(size, LIMIT)) for size in sizes))
    a.units.data.zero_()
    # Embeddings that are projected to the layers' width can't be cut with it.
    a.hidden.requires_grad_(not shape.projected_from)
    return a


def expected_share(a: Parts[Tensor], shape: Shape) -> Tensor:
    """Of the layers' weights. Each counts as the product of its gates' chances, so this is 1 - s."""
    chances, head_size = a.each(chance_open), shape.width // shape.heads
    heads = (chances.attention[:, None] * chances.heads).sum()
    units = (chances.feed_forward[:, None] * chances.units).sum()
    vectors = 4 * head_size * heads + shape.unit_vectors * units
    all_vectors = shape.depth * (4 * shape.width + shape.unit_vectors * shape.feed_forward)
    return chances.hidden.mean() * vectors / all_vectors


def norms_of(model: Classifier) -> list[nn.LayerNorm]:
    """Those as wide as its layers."""
    norms = (module for module in model.modules() if isinstance(module, nn.LayerNorm))
    return [norm for norm in norms if norm.normalized_shape == (model.encoder.shape.width,)]


def readers_of(model: Classifier, z: Parts[Tensor]) -> Iterator[tuple[nn.Linear, Tensor, Tensor]]:
    """The last linear layer of each block and of the head, with the gates on its inputs and those on its outputs."""
    encoder = model.encoder
    yield model.head.linear, z.hidden, z.hidden.new_ones(1)  # as the pooler is cut to the same width
    for index, parts in enumerate(encoder.parts):
        heads = z.heads[index].repeat_interleave(encoder.head_size)
        yield parts.attention_output, heads, z.attention[index] * z.hidden
        yield parts.contract, z.units[index], z.feed_forward[index] * z.hidden


@contextmanager
def gated(model: Classifier, z: Parts[Tensor]) -> Iterator[None]:
    with ExitStack() as hooks:
        for reader, on_inputs, on_outputs in readers_of(model, z):
            hooks.enter_context(reader.register_forward_pre_hook(partial(_gate_inputs, on_inputs)))
            hooks.enter_context(reader.register_forward_hook(partial(_gate_outputs, on_outputs)))
        for norm in norms_of(model):
            hooks.enter_context(norm.register_forward_hook(partial(_norm_of_open_dimensions, z.hidden)))
        yield


def _gate_inputs(z: Tensor, module: nn.Module, given: tuple[Tensor]) -> Tensor:
    return given[0] * z


def _gate_outputs(z: Tensor, module: nn.Module, given: tuple[Tensor], output: Tensor) -> Tensor:
    return output * z


def _norm_of_open_dimensions(z: Tensor, norm: nn.LayerNorm, given: tuple[Tensor], output: Tensor) -> Tensor:
    share = (z > 0) / (z > 0).sum().clamp(min=1)
    centred = given[0] - (given[0] * share).sum(-1, keepdim=True)
    variance = (centred.square() * share).sum(-1, keepdim=True)
    normed = centred * (variance + norm.eps).rsqrt() * norm.weight
    return z * (normed if norm.bias is None else normed + norm.bias)


@torch.no_grad()
def fold(model: Classifier, z: Parts[Tensor]) -> None:
    """Multiply the gates' values into the weights."""
    for reader, on_inputs, on_outputs in readers_of(model, z):
        reader.weight.mul_(on_outputs[:, None] * on_inputs)
        if reader.bias is not None:
            reader.bias.mul_(on_outputs)
    for norm in norms_of(model):
        for weight in norm.parameters():
            weight.mul_(z.hidden)
