"""From the tokens' states after any layer to what a head reads.

Shapes: T tokens in all, B examples, width D.
"""

from typing import Literal

from torch import Tensor, nn

from harness.models.attention import Layout

Pooling = Literal["first", "mean"]
"""What stands for a text: its first token, or the mean of all its tokens."""


class Readout(nn.Module):
    """An encoder's final norm, where its family has one, and its pooling."""

    def __init__(self, norm: nn.Module, pooling: Pooling) -> None:
        super().__init__()
        self.norm, self.pooling = norm, pooling

    @property
    def reads_first_alone(self) -> bool:
        """Whether the layer before it may skip the other tokens."""
        return self.pooling == "first"

    def pooled(self, hidden: Tensor, layout: Layout) -> Tensor:
        """[T, D] to [B, D]."""
        if self.reads_first_alone:
            return self.norm(hidden.index_select(0, layout.first))
        return layout.mean(self.norm(hidden))
