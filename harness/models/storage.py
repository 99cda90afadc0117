"""A predictor on disk: its structure and tokenizers as JSON, its weights as safetensors."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from harness.models.encoder import Encoder
from harness.models.heads import CustomHead, Head
from harness.models.int8 import LEVELS, is_int8, quantise, weight_integers
from harness.models.predictor import Predictor, Stage
from harness.models.tokens import shared_tokenizer

WEIGHTS_FILE = "weights.safetensors"
SPARSE_BELOW = 0.8
"""A matrix with a smaller share of entries that are not 0 is stored as those, and a bit for each place."""


class UnknownHead(LookupError):
    """A stored head is of a plugin that is not loaded."""


def save_predictor(predictor: Predictor, folder: Path) -> None:
    """Write into an existing folder. A weight that stages share is written once."""
    encoders, weights = predictor.encoders, dict(predictor.named_parameters())
    stored_as = {weight: name for name, weight in weights.items()}
    structure = {
        "encoders": [
            {
                "config": encoder.model.config.to_dict() | {"_name_or_path": ""},
                "max_length": encoder.tokenizer.max_length,
                "types": encoder.tokenizer.types,
                "layers": [[layer.heads, layer.feed_forward] for layer in encoder.layer_shapes],
            }
            for encoder in encoders
        ],
        "stages": [
            {
                "encoder": encoders.index(stage.encoder),
                "start": stage.start,
                "stop": stage.stop,
                **_described(stage.head),
            }
            for stage in predictor.stages
        ],
        "shared": {
            name: stored_as[weight]
            for name, weight in predictor.named_parameters(remove_duplicate=False)
            if name not in weights
        },
    }
    (folder / "predictor.json").write_text(json.dumps(structure), "utf-8")
    for index, encoder in enumerate(encoders):
        (folder / f"tokenizer-{index}.json").write_text(encoder.tokenizer.description, "utf-8")
    tensors = {name + suffix: part for name in weights for suffix, part in _parts(predictor, name).items()}
    save_file({name: part.detach().cpu().contiguous() for name, part in tensors.items()}, folder / WEIGHTS_FILE)


def is_sparse(weight: Tensor) -> bool:
    return weight.ndim == 2 and bool(weight.count_nonzero() < SPARSE_BELOW * weight.numel())


def stored_bytes(folder: Path) -> int:
    """The size of a saved predictor's files."""
    patterns = ("predictor.json", "tokenizer-*.json", WEIGHTS_FILE)
    return sum(file.stat().st_size for pattern in patterns for file in folder.glob(pattern))


def load_predictor(folder: Path) -> Predictor:
    """A fresh copy on the CPU, in float32, with nothing frozen and dropout off."""
    from transformers.initialization import no_init_weights

    structure = json.loads((folder / "predictor.json").read_text("utf-8"))
    with no_init_weights():
        encoders = [_encoder(folder, index, entry) for index, entry in enumerate(structure["encoders"])]
    predictor = Predictor(
        Stage(encoder := encoders[entry["encoder"]], _head(entry, encoder.shape.width), entry["start"], entry["stop"])
        for entry in structure["stages"]
    )
    tensors = load_file(folder / WEIGHTS_FILE)
    names = [name for name in tensors if ":" not in name]
    weights = {name: nn.Parameter(_whole(tensors, name)) for name in names}
    # `load_state_dict` would walk an encoder once for each of its stages.
    for name, empty in list(predictor.named_parameters()):
        owner, _, attribute = name.rpartition(".")
        if (weight := weights[structure["shared"].get(name, name)]).shape != empty.shape:
            raise ValueError(f"{name} has the shape {list(weight.shape)}, not {list(empty.shape)}.")
        setattr(predictor.get_submodule(owner), attribute, weight)
    for name in (name for name in names if f"{name}:limit" in tensors):
        module: Any = predictor.get_submodule(name.rpartition(".")[0])
        quantise(module, tensors[f"{name}:limit"], tensors.get(f"{name}:input_limit"))
    return predictor.eval()


def _described(head: nn.Module) -> dict[str, Any]:
    if isinstance(head, CustomHead):
        return {"kind": head.kind, "sizes": head.sizes}
    if type(head) is not Head:
        raise TypeError(f"{type(head).__name__} can't be stored: a head of your own must extend CustomHead.")
    return {"outputs": head.linear.out_features, "activation": head.activation_name}


def _head(entry: dict[str, Any], width: int) -> Head | CustomHead:
    if "kind" not in entry:
        return Head(nn.Linear(width, width), entry["outputs"], entry["activation"])
    if entry["kind"] not in CustomHead.KINDS:
        raise UnknownHead(f"No method that is loaded defines the head {entry['kind']!r}.")
    return CustomHead.KINDS[entry["kind"]](**entry["sizes"])


def _encoder(folder: Path, index: int, entry: dict[str, Any]) -> Encoder:
    from harness.models import from_transformers

    description = (folder / f"tokenizer-{index}.json").read_text("utf-8")
    model = from_transformers.new_model(entry["config"])
    encoder = Encoder(model, shared_tokenizer(description, entry["max_length"], types=entry["types"]))
    for place, (heads, units) in enumerate(entry["layers"]):
        if (heads, units) != (encoder.shape.heads, encoder.shape.feed_forward):
            encoder.narrow(place, range(heads), range(units))
    return encoder


def _parts(predictor: Predictor, name: str) -> dict[str, Tensor]:
    """A weight in its smallest form, by the suffix of each tensor's name."""
    owner, _, attribute = name.rpartition(".")
    module, weight = predictor.get_submodule(owner), predictor.get_parameter(name).detach().cpu()
    parts = {"": weight}
    if attribute == "weight" and is_int8(module):
        limits = {":limit": module.weight_limit, ":input_limit": getattr(module, "input_limit", None)}
        parts = {"": weight_integers(module).cpu(), **{k: v for k, v in limits.items() if isinstance(v, Tensor)}}
    if is_sparse(weight):
        kept = weight != 0
        parts |= {"": parts[""][kept], ":places": torch.from_numpy(np.packbits(kept.numpy(), axis=1))}
        parts[":shape"] = torch.tensor(weight.shape)
    return parts


def _whole(tensors: dict[str, Tensor], name: str) -> Tensor:
    weight = tensors[name]
    if (places := tensors.get(f"{name}:places")) is not None:
        kept = torch.from_numpy(np.unpackbits(places.numpy(), axis=1, count=int(tensors[f"{name}:shape"][1]))).bool()
        weight = weight.new_zeros(kept.shape).masked_scatter(kept, weight)
    return weight * (tensors[f"{name}:limit"] / LEVELS) if weight.dtype == torch.int8 else weight
