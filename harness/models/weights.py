"""The format of `weights.safetensors`: each weight once, in its smallest form.

A weight's tensor has its name. Further tensors, named `name:part`, belong to these forms:

- in int8, it holds the integers. `limit` is each row's, and `input_limit` that of a linear layer's inputs, if fixed.
  Those are multiplied by any `input_factors` first.
- sparse, it holds the entries that are not 0. `places` has a bit for each entry, and `shape` is the matrix's.
- with a codebook, it holds the bits of each entry's index into `centroids`. `outliers` replace the entries at
  `outlier_places`, and `shape` is the matrix's. The result is then rounded to int8, if there is a `limit`.

A custom stage's buffers are stored too, as they are.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from harness.models import codebooks
from harness.models.int8 import LEVELS, is_int8, quantise, weight_integers
from harness.models.predictor import CustomStage, Predictor
from harness.models.structure import STRUCTURE_FILE, Structure, damaged

WEIGHTS_FILE = "weights.safetensors"
INPUT_PARTS = ("input_limit", "input_factors")
SPARSE_BELOW = 0.8
"""A matrix with a smaller share of entries that are not 0 is stored as sparse."""


def is_sparse(weight: Tensor) -> bool:
    return weight.ndim == 2 and bool(weight.count_nonzero() < SPARSE_BELOW * weight.numel())


def shared_names(model: nn.Module) -> dict[str, str]:
    """For each further name of a weight that has several, its first."""
    first_names = {weight: name for name, weight in model.named_parameters()}
    every_name = model.named_parameters(remove_duplicate=False)
    return {name: first_names[weight] for name, weight in every_name if name != first_names[weight]}


def save_weights(model: Predictor, folder: Path) -> int:
    """Gives the number of tensors that were written."""
    tensors = {name: buffer.clone() for name, buffer in _stored_buffers(model).items()}  # no two may share memory
    for name, _ in model.named_parameters():
        tensors |= _smallest_form(model, name)
    save_file({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, folder / WEIGHTS_FILE)
    return len(tensors)


def _stored_buffers(model: Predictor) -> dict[str, Tensor]:
    """Those in the custom stages' `state_dict`, but for the limits of int8, which are parts of their weights."""
    buffers = {}
    for index, stage in enumerate(model.stages):
        if isinstance(stage, CustomStage):
            persistent = stage.state_dict()
            for name, buffer in stage.named_buffers(remove_duplicate=False):
                if name in persistent and not is_int8(stage.get_submodule(name.rpartition(".")[0])):
                    buffers[f"parts.{index}.{name}"] = buffer
    return buffers


def _smallest_form(model: nn.Module, name: str) -> dict[str, Tensor]:
    owner, _, attribute = name.rpartition(".")
    module, weight = model.get_submodule(owner), model.get_parameter(name).detach().cpu()
    tensors = {name: weight}
    if attribute == "weight" and is_int8(module):
        tensors[name] = weight_integers(module).cpu()
        tensors[f"{name}:limit"] = module.get_buffer("weight_limit")
        tensors |= {f"{name}:{part}": buffer for part, buffer in module.named_buffers() if part in INPUT_PARTS}
    if attribute == "weight" and codebooks.has_codebook(module):
        tensors[name], parts = codebooks.encoded(module)
        tensors |= {f"{name}:{part}": tensor for part, tensor in parts.items()}
    elif is_sparse(weight):
        kept = weight != 0
        tensors[name] = tensors[name][kept]
        tensors[f"{name}:places"] = torch.from_numpy(np.packbits(kept.numpy(), axis=1))
        tensors[f"{name}:shape"] = torch.tensor(weight.shape)
    return tensors


def load_weights(model: Predictor, folder: Path, structure: Structure) -> None:
    """Give a model that was built from the structure its weights.

    Raises:
        InputError: Unless the file has every tensor that the model needs, and no other.
    """
    names = {name for name, _ in model.named_parameters(remove_duplicate=False)}
    if unknown := sorted(structure.shared.keys() - names):
        raise damaged(folder, f"{STRUCTURE_FILE} shares {unknown[0]}, which the model has no place for")
    file = WeightsFile(folder)
    for name, buffer in _stored_buffers(model).items():
        stored = file.take(name)
        file.check_shape(name, stored, buffer)
        buffer.copy_(stored)
    _fill_parameters(model, file, structure.shared)
    file.check_all_taken(structure.tensors)


def _fill_parameters(model: nn.Module, file: "WeightsFile", shared: Mapping[str, str]) -> None:
    weights: dict[str, nn.Parameter] = {}
    # Each module once: `load_state_dict` would walk an encoder once for each of its stages.
    for owner, module in list(model.named_modules()):
        for attribute, empty in list(module.named_parameters(recurse=False, remove_duplicate=False)):
            name = f"{owner}.{attribute}"
            stored_as = shared.get(name, name)
            if stored_as not in weights:
                weights[stored_as] = nn.Parameter(file.take_weight(stored_as))
            file.check_shape(name, weights[stored_as], empty)
            setattr(module, attribute, weights[stored_as])
    for name, centroids in file.centroids.items():
        model.get_submodule(name.removesuffix(".weight")).register_buffer("centroids", centroids)
    for name, limit in file.limits.items():
        module = model.get_submodule(name.removesuffix(".weight"))
        of_inputs = [file.take_if_there(f"{name}:{part}") for part in INPUT_PARTS if isinstance(module, nn.Linear)]
        quantise(module, limit, *of_inputs)  # type: ignore[arg-type]


class WeightsFile:
    """Hands out each tensor once, so that those which are left over are known."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            self._left = load_file(folder / WEIGHTS_FILE)
        except SafetensorError as error:
            raise damaged(folder, f"{WEIGHTS_FILE} can't be read: {error}") from error
        self._count = len(self._left)
        self.limits: dict[str, Tensor] = {}
        """Of the weights in int8 that have been taken."""
        self.centroids: dict[str, Tensor] = {}
        """Likewise, of those with a codebook."""

    def take(self, name: str) -> Tensor:
        if name not in self._left:
            raise damaged(self.folder, f"{WEIGHTS_FILE} lacks {name}")
        return self._left.pop(name)

    def take_if_there(self, name: str) -> Tensor | None:
        return self._left.pop(name, None)

    def take_weight(self, name: str) -> Tensor:
        """Dense, and in floating point."""
        weight = self.take(name)
        if weight.dtype == torch.uint8:
            return self._take_codebook(name, weight)
        if f"{name}:places" in self._left or f"{name}:shape" in self._left:
            places, (_, columns) = self.take(f"{name}:places"), self.take(f"{name}:shape").tolist()
            kept = torch.from_numpy(np.unpackbits(places.numpy(), axis=1, count=columns)).bool()
            if kept.sum() != weight.numel():
                raise damaged(self.folder, f"{name} has {weight.numel()} entries for {int(kept.sum())} places")
            weight = weight.new_zeros(kept.shape).masked_scatter(kept, weight)
        if weight.dtype == torch.int8:
            self.limits[name] = self.take(f"{name}:limit")
            weight = weight * (self.limits[name] / LEVELS)
        return weight

    def _take_codebook(self, name: str, indices: Tensor) -> Tensor:
        parts = {part: self.take(f"{name}:{part}") for part in codebooks.PARTS}
        self.centroids[name] = parts["centroids"]
        if f"{name}:limit" in self._left:
            self.limits[name] = self.take(f"{name}:limit")
        return codebooks.decoded(indices, **parts)

    def check_shape(self, name: str, stored: Tensor, expected: Tensor) -> None:
        if stored.shape != expected.shape:
            raise damaged(self.folder, f"{name} has the shape {list(stored.shape)}, not {list(expected.shape)}")

    def check_all_taken(self, written: int | None) -> None:
        """`written` is how many tensors the file was written with, where that is known."""
        if self._left:
            raise damaged(self.folder, f"{WEIGHTS_FILE} has {min(self._left)}, which the model has no place for")
        if written not in (None, self._count):
            raise damaged(self.folder, f"{WEIGHTS_FILE} has {self._count} tensors, and was written with {written}")
