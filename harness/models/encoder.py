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
        return self.family.layers_of(self.model)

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
        hidden = Embedder(self).packed(tokens, layout)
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
        output = parts.contract(self.activation(parts.expand(mixed)))
        return parts.output_norm(mixed + dropout(output, rate * family.drops_output))


class Embedder(nn.Module):
    """All of an encoder that comes before its first layer. It shares the encoder's weights."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.family, self.config = encoder.family, encoder.model.config
        self.tables = encoder.model.embeddings
        self.projection = encoder.family.projection_of(encoder.model) or nn.Identity()

    def forward(self, ids: Tensor, types: Tensor, positions: Tensor | None = None) -> Tensor:
        """[B, S, D] from padded ids [B, S]."""
        more = {"token_type_ids": types} if self.family.token_types else {}
        return self.projection(self.tables(input_ids=ids, position_ids=positions, **more))

    def packed(self, tokens: Tokens, layout: Layout) -> Tensor:
        """[T, D]. transformers is given all tokens as one row, each with its own position."""
        arrays = tokens.ids, tokens.types, self.family.positions(self.config, tokens.ids, layout)
        return self(*(layout.send(array)[None] for array in arrays))[0]
