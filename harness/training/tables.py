"""AdamW for a CPU's embedding tables, which hold most of a small model's weights while a batch reads few rows.

The numbers are those of dense gradients, but only a batch's own rows are summed, clipped and cleared.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

GATHERED_SHARE = 1 / 8
"""Up to this share of the rows, it is faster to copy them out and back than to step the whole table."""
MOMENTS = ("exp_avg", "exp_avg_sq")


@contextmanager
def sparse_gradients(model: nn.Module) -> Iterator[None]:
    """For the embeddings that are on a CPU."""
    tables = [module for module in model.modules() if isinstance(module, nn.Embedding) and module.weight.is_cpu]
    for table in tables:
        table.sparse = True
    try:
        yield
    finally:
        for table in tables:
            table.sparse = False


def is_by_rows(gradient: Tensor) -> bool:
    """Whether it is sparse as an embedding's is."""
    return gradient.is_sparse and gradient.sparse_dim() == gradient.dense_dim() == 1


class Tables:
    """Steps the weights whose gradients are by rows, with the optimiser's settings and in its state."""

    def __init__(self, optimizer: Any) -> None:
        self.optimizer = optimizer
        self.known: dict[nn.Parameter, Table] = {}

    def step(self) -> None:
        """It takes their gradients away, so that the optimiser's own step passes them by."""
        for group in self.optimizer.param_groups:
            for weight in group["params"]:
                gradient = weight.grad
                if gradient is not None and is_by_rows(gradient):
                    if weight not in self.known:
                        self.known[weight] = Table(weight, group, self.optimizer.state[weight])
                    self.known[weight].step(gradient.indices()[0], gradient.values() / self.optimizer.grad_scale)
                    weight.grad = None
                elif gradient is not None:
                    self.known.pop(weight, None)  # a dense gradient may set any row moving


class Table:
    """One of those weights."""

    def __init__(self, weight: nn.Parameter, group: dict[str, Any], state: dict[str, Tensor]) -> None:
        self.weight, self.group, self.state = weight, group, state
        if not state:
            state |= {"step": torch.zeros(())} | {name: torch.zeros_like(self.weight) for name in MOMENTS}
        self.moving = state["exp_avg"].any(1) | state["exp_avg_sq"].any(1)
        """The rows that have had a gradient. Any other has no moments, and only decays."""
        self.zeros = torch.zeros_like(self.weight)

    def step(self, rows: Tensor, gradients: Tensor) -> None:
        """`gradients` [rows, width] are those of these distinct rows. All others' are 0."""
        self.moving[rows] |= gradients.any(1)
        whole = [self.weight.data, *(self.state[name] for name in MOMENTS)]
        if self.moving.count_nonzero() > GATHERED_SHARE * len(self.weight):
            self._adamw(whole, rows, gradients)
            return
        chosen = self.moving.index_fill(0, rows, True).nonzero()[:, 0]
        parts = [tensor.index_select(0, chosen) for tensor in whole]
        self._adamw(parts, torch.searchsorted(chosen, rows), gradients)
        if decay := self.group["lr"] * self.group["weight_decay"]:
            self.weight.data.mul_(1 - decay)
        for tensor, part in zip(whole, parts, strict=True):
            tensor.index_copy_(0, chosen, part)

    def _adamw(self, tensors: list[Tensor], rows: Tensor, gradients: Tensor) -> None:
        weight, mean, square = tensors
        dense = self.zeros[: len(weight)].index_copy_(0, rows, gradients)
        settings = {name: self.group[name] for name in ("lr", "eps", "weight_decay", "amsgrad", "maximize", "fused")}
        settings["beta1"], settings["beta2"] = self.group["betas"]
        adamw([weight], [dense], [mean], [square], [], [self.state["step"]], **settings)
        dense.index_fill_(0, rows, 0)
