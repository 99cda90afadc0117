"""A job's stored tensors. One with a row for each training row may be larger than memory, so it goes row by row."""

import json
from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor
from torch.utils._pytree import tree_map_only

TENSORS_FILE = "tensors.safetensors"
LARGE_BYTES = 2**24
DTYPES = {"F32": torch.float32, "BF16": torch.bfloat16, "F16": torch.float16}
"""By their names in a safetensors file."""


@dataclass
class RowFile:
    """A tensor of floats [rows, ...] in a safetensors file, from the byte `start` on."""

    file: Path
    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    start: int

    @classmethod
    def create(cls, folder: Path, name: str, dtype: torch.dtype, shape: tuple[int, ...]) -> "RowFile":
        """A file for this tensor alone, of which every row is then to be written."""
        [code] = (code for code, known in DTYPES.items() if known == dtype)
        size = prod(shape) * dtype.itemsize
        header = json.dumps({name: {"dtype": code, "shape": shape, "data_offsets": [0, size]}}).encode()
        header += b" " * (-len(header) % 8)
        file = folder / f"{name}.safetensors"
        file.write_bytes(len(header).to_bytes(8, "little") + header)
        return cls(file, name, dtype, shape, 8 + len(header))

    @property
    def row_bytes(self) -> int:
        return prod(self.shape[1:]) * self.dtype.itemsize

    def write(self, rows: np.ndarray, values: Tensor) -> None:
        with self.file.open("r+b") as stream:
            for row, raw in zip(rows.tolist(), values.contiguous().view(torch.uint8).numpy(), strict=True):
                stream.seek(self.start + row * self.row_bytes)
                stream.write(raw.tobytes())

    def read(self, rows: np.ndarray) -> Tensor:
        """Through a mapping of its own, which leaves nothing resident."""
        mapped = np.memmap(self.file, np.uint8, "r", self.start, (self.shape[0], self.row_bytes))
        return torch.from_numpy(np.asarray(mapped[rows])).view(self.dtype).view(len(rows), *self.shape[1:])


class OnDisk(Tensor):
    """A large stored tensor. `tensor[rows]` reads those rows alone. Any other use makes it an ordinary one."""

    stored: RowFile

    @classmethod
    def of(cls, stored: RowFile) -> "OnDisk":
        tensor = torch.empty((), dtype=stored.dtype).expand(stored.shape).as_subclass(cls)
        tensor.stored = stored
        return tensor

    @cached_property
    def whole(self) -> Tensor:
        return _load(self.stored.file, self.stored.name)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is Tensor.__getitem__ and isinstance(args[0], cls) and args[0]._picks_rows(args[1]):
            return args[0].stored.read(args[1])
        args, kwargs = tree_map_only(cls, lambda tensor: tensor.whole, (args, kwargs or {}))
        return function(*args, **kwargs)

    def _picks_rows(self, key: object) -> bool:
        untouched = "whole" not in vars(self)  # or it may have been changed in memory
        return untouched and isinstance(key, np.ndarray) and key.ndim == 1 and key.dtype.kind == "i" and len(key) > 0


def load_tensors(folder: Path) -> dict[str, Tensor]:
    """All that a job stored."""
    tensors: dict[str, Tensor] = {}
    for file in sorted(folder.glob("*.safetensors")):
        with file.open("rb") as stream:
            length = int.from_bytes(stream.read(8), "little")
            header = json.loads(stream.read(length))
        header.pop("__metadata__", None)
        for name, entry in header.items():
            first, last = entry["data_offsets"]
            if entry["dtype"] in DTYPES and last - first > LARGE_BYTES:
                stored = RowFile(file, name, DTYPES[entry["dtype"]], tuple(entry["shape"]), 8 + length + first)
                tensors[name] = OnDisk.of(stored)
            else:
                tensors[name] = _load(file, name)
    return tensors


def _load(file: Path, name: str) -> Tensor:
    with safe_open(file, "pt") as opened:
        return opened.get_tensor(name)
