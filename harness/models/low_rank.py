"""Linear layers of low rank: a thin `reducer` comes before the layer's own, thin, weight.

The tuned runtimes run a shared reducer once. In training, and on the reference runtime, each layer runs it itself.
"""

from collections.abc import Sequence

from torch import Tensor, nn


def factorise(linears: Sequence[nn.Linear], first: Tensor, second: Tensor) -> None:
    """Give linear layers on one input, side by side, the weights `second @ first`. They share the first factor.

    Args:
        first: [rank, inputs]
        second: [all their outputs, rank]
    """
    rank, inputs = first.shape
    reducer = nn.Linear(inputs, rank, bias=False, device="meta")
    reducer.weight = nn.Parameter(first.contiguous())
    for linear, rows in zip(linears, second.split([linear.out_features for linear in linears]), strict=True):
        linear.weight, linear.in_features = nn.Parameter(rows.contiguous().clone()), rank
        linear.add_module("reducer", reducer)
        linear.register_forward_pre_hook(_reduce)


def reducer_of(linear: nn.Module) -> nn.Linear | None:
    return getattr(linear, "reducer", None)


def _reduce(linear: nn.Module, arguments: tuple[Tensor]) -> Tensor:
    return linear.get_submodule("reducer")(*arguments)
