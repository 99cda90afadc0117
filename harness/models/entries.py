"""An encoder and a standard head as entries of `predictor.json`, and back, with weights for stored ones to replace."""

from copy import deepcopy
from typing import Any

import torch
from torch import nn

from harness.models.encoder import Encoder
from harness.models.heads import Head
from harness.models.low_rank import factorise
from harness.models.structure import EncoderEntry
from harness.models.tokens import Tokenizer


def encoder_entry(encoder: Encoder) -> EncoderEntry:
    return EncoderEntry(
        config=encoder.model.config.to_dict() | {"_name_or_path": ""},
        max_length=encoder.tokenizer.max_length,
        types=encoder.tokenizer.types,
        layers=[(layer.heads, layer.feed_forward) for layer in encoder.layer_shapes],
        pooling=encoder.pooling,
        ranks={index: layer.ranks for index, layer in enumerate(encoder.layer_shapes) if layer.ranks},
    )


def empty_encoder(entry: EncoderEntry, tokenizer: Tokenizer) -> Encoder:
    from harness.models import configurations

    encoder = Encoder(configurations.new_model(entry.config), tokenizer, entry.pooling)
    for index, (heads, units) in enumerate(entry.layers):
        if (heads, units) != (encoder.shape.heads, encoder.shape.feed_forward):
            encoder.narrow(index, range(heads), range(units))
    for index, ranks in entry.ranks.items():
        sizes = encoder.layer_shapes[index].matrices
        for linears, (inputs, outputs), rank in zip(encoder.parts[index].matrices, sizes, ranks, strict=True):
            if rank:
                factorise(linears, torch.empty(rank, inputs), torch.empty(outputs, rank))
    return encoder


def empty_head(encoder: Encoder, outputs: int, activation: str, norm: bool) -> Head:
    width = encoder.shape.width
    final_norm: Any = deepcopy(encoder.readout.norm) if norm else None
    return Head(nn.Linear(width, width), outputs, activation, final_norm)
