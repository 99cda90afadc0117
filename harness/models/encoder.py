"""A transformer encoder as methods train it: transformers' own modules, run on packed tokens.

Shapes: L layers, T tokens in all, B examples, width D.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import get_activation

from harness.cost import Shape
from harness.models.dropout import dropout
from harness.models.families import FAMILIES
from harness.models.packing import Layout, attend
from harness.models.tokens import Batch, Tokenizer, Tokens


class Encoder(nn.Module):
    """Embeddings and layers, with their tokenizer."""

    def __init__(self, model: Any, tokenizer: Tokenizer) -> None:
        """`model` is a transformers base model, such as `BertModel`. Its pooler is dropped, as heads have their own."""
        super().__init__()
        model.pooler = None
        self.model: Any = model
        self.tokenizer = tokenizer
        self.family = FAMILIES[model.config.model_type]
        self.activation_name: str = getattr(model.config, self.family.activation)
        self.activation = get_activation(self.activation_name)

    @property
    def layers(self) -> nn.ModuleList:
        return self.model.get_submodule(self.family.layers)

    @property
    def shape(self) -> Shape:
        return self.family.shape(self.model.config)

    def truncate(self, depth: int) -> None:
        """Keep layers 1 to `depth`."""
        if not 1 <= depth <= len(self.layers):
            raise ValueError(f"Can't keep {depth} layers of {len(self.layers)}.")
        del self.layers[depth:]
        self.model.config.num_hidden_layers = depth

    def forward(self, batch: Batch, layers: Sequence[nn.Module] | None = None) -> Tensor:
        """[L, B, D] the first token's state after each layer. `layers` stand in for the encoder's own."""
        *lower, top = self.layers if layers is None else layers
        tokens = batch.tokens(self.tokenizer)
        layout = Layout(tokens.lengths, self.model.device)
        hidden = embed(self.model.embeddings, tokens, layout, self.family.token_types)
        states = []
        for layer in lower:
            hidden = self._layer(layer, hidden, hidden, layout)
            states.append(hidden[layout.first])
        # Nothing reads the other tokens after the top layer, which needs only their keys and values.
        return torch.stack([*states, self._layer(top, hidden[layout.first], hidden, layout)])

    def _layer(self, layer: nn.Module, wanted: Tensor, hidden: Tensor, layout: Layout) -> Tensor:
        """The layer's output for the `wanted` tokens, which attend to `hidden` [T, D]."""
        family, config, parts = self.family, self.model.config, self.family.parts_of(layer)
        rate = getattr(config, family.hidden_dropout) * self.training
        attention_rate = getattr(config, family.attention_dropout) * self.training
        query, key, value = parts.query(wanted), parts.key(hidden), parts.value(hidden)
        attended = parts.attention_output(attend(query, key, value, layout, config.num_attention_heads, attention_rate))
        mixed = parts.attention_norm(wanted + dropout(attended, rate * family.drops_attention_output))
        return parts.output_norm(mixed + dropout(parts.contract(self.activation(parts.expand(mixed))), rate))


def embed(embeddings: nn.Module, tokens: Tokens, layout: Layout, token_types: bool) -> Tensor:
    """[T, D] from transformers' embedding module, given all tokens as one row with their own positions."""
    arrays = {"input_ids": tokens.ids} | ({"token_type_ids": tokens.types} if token_types else {})
    inputs = {name: layout.send(array)[None] for name, array in arrays.items()}
    return embeddings(**inputs, position_ids=layout.positions[None])[0]
