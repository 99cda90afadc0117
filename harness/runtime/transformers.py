"""Plain transformers, on padded batches: what a user had before, and so what `bench recommend` also times against."""

from typing import Any

import torch
from torch import Tensor

from harness.device import Device
from harness.models.attention import masked_mean
from harness.models.predictor import Predictor
from harness.models.to_transformers import plain_model
from harness.models.tokens import Tokens


class WholeModel:
    """A predictor's one stage, which is an encoder's."""

    def __init__(self, predictor: Predictor, device: Device) -> None:
        self.model, self.where = plain_model(predictor).to(device.where, device.dtype), device.where
        self.token_types = predictor.encoders[0].family.token_types
        encoder = predictor.encoders[0]
        self.own_head = None
        if encoder.pooling not in encoder.family.poolings:  # then the mean is taken as sentence-transformers takes it
            self.own_head = predictor.copy_heads(device.where)[0]

    def begin(self, tokens: Tokens) -> dict[str, Tensor]:
        return self.arguments(torch.from_numpy(tokens.padded()))

    def arguments(self, padded: Tensor) -> dict[str, Tensor]:
        """On the device, from [3, examples, longest]."""
        ids, types, mask = padded.to(self.where)
        return {"input_ids": ids, "attention_mask": mask} | ({"token_type_ids": types} if self.token_types else {})

    def run(self, state: dict[str, Tensor], leaving: float) -> tuple[Tensor, Any]:
        if self.own_head is None:
            return self.model(**state).logits.float(), None
        hidden = self.model.base_model(**state).last_hidden_state
        return self.own_head(masked_mean(hidden, state["attention_mask"])), None


def load(predictor: Predictor, device: Device) -> list[WholeModel]:
    return [WholeModel(predictor, device)]
