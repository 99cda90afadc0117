"""What turns an encoder's states into logits: the standard head, and the base of any other.

Shapes: L layers so far, B examples, T tokens in all, width D.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn

from harness.models.attention import Layout

ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "gelu": nn.GELU, "silu": nn.SiLU}


def new_linear(inputs: int, outputs: int) -> nn.Linear:
    """A linear layer that starts as BERT's do."""
    linear = nn.Linear(inputs, outputs)
    nn.init.normal_(linear.weight, std=0.02)
    nn.init.zeros_(linear.bias)
    return linear


class Head(nn.Module):
    """The standard head on a text's pooled state: pooler, dropout, and a new linear layer."""

    signals, new_parts = 0, ("linear",)

    def __init__(
        self, pooler: nn.Linear, outputs: int, activation: str = "tanh", norm: nn.LayerNorm | None = None
    ) -> None:
        """`activation` is the pooler's: tanh, relu, gelu or silu, or several in a row, as in "tanh+relu".

        A `norm` comes after it.
        """
        super().__init__()
        self.pooler = pooler
        self.activation_name = activation
        self.activation = nn.Sequential(*(ACTIVATIONS[name]() for name in activation.split("+")))
        self.norm = norm
        self.dropout = nn.Dropout(0.1)
        self.linear = new_linear(pooler.out_features, outputs)

    def sibling(self) -> "Head":
        """A head with a new linear layer on this head's pooler. Deep-copy it for a pooler of its own."""
        return Head(self.pooler, self.linear.out_features, self.activation_name, self.norm)

    def rescale(self, offset: float, factor: float) -> None:
        """Make it give `offset + factor * z` where it gave z."""
        self.linear.weight.data = (factor * self.linear.weight.data.double()).float()
        self.linear.bias.data = (offset + factor * self.linear.bias.data.double()).float()

    def forward(self, state: Tensor) -> Tensor:
        """[batch, width] to float32 logits [batch, outputs]."""
        # In half precision, logits would round into ties.
        with torch.autocast(state.device.type, enabled=False):
            pooled = self.activation(self.pooler(state.float()))
            if self.norm:
                pooled = self.norm(pooled)
            return self.linear(self.dropout(pooled))

    def flops(self, lengths: np.ndarray) -> int:
        return 2 * (self.pooler.weight.numel() + self.linear.weight.numel())


class CustomHead(nn.Module, ABC):
    """A head of a method's own design. Every runtime calls it in torch, in float32.

    It is stored as its `kind`, the whole numbers that it hands to this constructor, and its weights. It is made
    again by calling its own constructor with those numbers.
    """

    KINDS: ClassVar[dict[str, type["CustomHead"]]] = {}
    kind: ClassVar[str]
    reads: ClassVar[Literal["first", "layers", "tokens"]] = "first"
    """What `forward` is given: the pooled state [B, D], that after each layer [L, B, D], or all tokens [T, D].

    The pooled state is the first token's, or the tokens' mean where the encoder pools by that.
    """
    signals: ClassVar[int] = 0
    """How many numbers follow the logits in its output, for the exit rule to read."""
    linear: nn.Linear
    """The layer that gives the logits."""
    new_parts: ClassVar[tuple[str, ...]] = ("linear",)
    """The attributes whose weights train at `head_learning_rate`."""

    def __init_subclass__(cls, **more: Any) -> None:
        super().__init_subclass__(**more)
        if "kind" in vars(cls):
            cls.KINDS[cls.kind] = cls

    def __init__(self, **sizes: int) -> None:
        super().__init__()
        self.sizes = sizes

    def __call__(self, states: Tensor, *layout: Layout) -> Tensor:
        """[B, outputs + signals] from `forward(states)`, or for a head that reads tokens `forward(states, layout)`."""
        with torch.autocast(states.device.type, enabled=False):
            return super().__call__(states.float(), *layout)

    @abstractmethod
    def flops(self, lengths: np.ndarray) -> np.ndarray | int:
        """What it costs for examples of those lengths."""


def answer(head: Head | CustomHead, pooled: Sequence[Tensor], tokens: Callable[[], Tensor], layout: Layout) -> Tensor:
    """Any head's output, from the pooled state after each layer so far and from the last layer's tokens."""
    if isinstance(head, Head) or head.reads == "first":
        return head(pooled[-1])
    return head(tokens(), layout) if head.reads == "tokens" else head(torch.stack(list(pooled)))
