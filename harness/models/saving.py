"""A predictor on disk: its structure and tokenizers as JSON, its weights as safetensors."""

import json
from pathlib import Path

from safetensors.torch import load_file, save_file
from torch import nn
from transformers import AutoConfig, AutoModel
from transformers.initialization import no_init_weights

from harness.models.encoder import Encoder
from harness.models.predictor import Head, Predictor, Stage
from harness.models.tokens import Tokenizer


def save_predictor(predictor: Predictor, folder: Path) -> None:
    """Write into an existing folder. A weight that stages share is written once."""
    encoders = predictor.encoders
    for stage in predictor.stages:
        if type(stage.head) is not Head:
            raise TypeError(f"Only the standard Head can be stored, not {type(stage.head).__name__}.")
    weights = dict(predictor.named_parameters())
    stored_as = {weight: name for name, weight in weights.items()}
    structure = {
        "encoders": [
            {
                "config": encoder.model.config.to_dict() | {"_name_or_path": ""},
                "max_length": encoder.tokenizer.max_length,
                "types": encoder.tokenizer.types,
            }
            for encoder in encoders
        ],
        "stages": [
            {
                "encoder": encoders.index(stage.encoder),
                "start": stage.start,
                "stop": stage.stop,
                "outputs": stage.head.linear.out_features,
                "activation": stage.head.activation_name,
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
    save_file(
        {name: weight.detach().cpu().contiguous() for name, weight in weights.items()}, folder / "weights.safetensors"
    )


def stored_bytes(folder: Path) -> int:
    """The size of a saved predictor's files."""
    patterns = ("predictor.json", "tokenizer-*.json", "weights.safetensors")
    return sum(file.stat().st_size for pattern in patterns for file in folder.glob(pattern))


def load_predictor(folder: Path) -> Predictor:
    """A fresh copy on the CPU, in float32, with nothing frozen and dropout off."""
    structure = json.loads((folder / "predictor.json").read_text("utf-8"))
    encoders, stages = [], []
    with no_init_weights():
        for index, entry in enumerate(structure["encoders"]):
            description = (folder / f"tokenizer-{index}.json").read_text("utf-8")
            tokenizer = Tokenizer(description, entry["max_length"], types=entry["types"])
            model = AutoModel.from_config(AutoConfig.for_model(**entry["config"]), trust_remote_code=False)
            encoders.append(Encoder(model, tokenizer))
    for entry in structure["stages"]:
        encoder = encoders[entry["encoder"]]
        head = Head(nn.Linear(encoder.shape.width, encoder.shape.width), entry["outputs"], entry["activation"])
        stages.append(Stage(encoder, head, entry["start"], entry["stop"]))
    predictor = Predictor(stages)
    weights = {name: nn.Parameter(weight) for name, weight in load_file(folder / "weights.safetensors").items()}
    predictor.load_state_dict(
        weights | {name: weights[first] for name, first in structure["shared"].items()}, assign=True
    )
    return predictor.eval()
