"""A transformer encoder as methods train it: transformers' own modules, run on packed tokens.

Shapes: L layers, T tokens in all, B examples, width D.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from harness.models.attention import Layout, attend
from harness.models.cutting import keep_entries, keep_inputs, keep_outputs
from harness.models.dropout import dropout
from harness.models.families import FAMILIES
from harness.models.flops import Shape
from harness.models.layer import Activate, AddBack, Attention, Layer, LayerParts, Norm, Operations, Sight
from harness.models.low_rank import reducer_of
from harness.models.pooling import Pooling, Readout
from harness.models.rotary import rotated
from harness.models.tokens import Batch, Tokenizer, Tokens, shared_tokenizer


@dataclass(frozen=True)
class Walk:
    """All that a batch's tokens went through."""

    layout: Layout
    states: list[Tensor]
    """Each [T, D]: the embeddings, then each layer's output, under the final norm where the family has one."""
    projections: list[tuple[Tensor, ...]]
    """Each layer's queries, keys and values, each [T, A, E], if it has heads. Some families rotate them."""
    windows: tuple[int | None, ...] = ()
    """Where layers see only nearby tokens: by layer, how many on each side."""
    pooling: Pooling = "first"

    @property
    def pooled(self) -> Tensor:
        """[B, D] what a head on the last layer reads."""
        last = self.states[-1]
        return last[self.layout.first] if self.pooling == "first" else self.layout.mean(last)

    def sees(self, layer: int) -> Tensor:
        """[B, S, S] for each token of a padded batch, the tokens that it attends to in that layer."""
        real = self.layout.mask
        pairs = real[:, :, None] & real[:, None]
        window = self.windows[layer] if self.windows else None
        return pairs if window is None else pairs.triu(-window).tril(window)

    def by_head(self, layer: int) -> list[Tensor]:
        """A layer's queries, keys and values, each padded to [B, A, S, E]. `layout.mask` [B, S] tells the tokens."""
        return [self.layout.pad(part).transpose(1, 2).float() for part in self.projections[layer]]


class Encoder(nn.Module):
    """Embeddings and layers, with their tokenizer."""

    def __init__(self, model: Any, tokenizer: Tokenizer, pooling: Pooling = "first") -> None:
        """`model` is a transformers base model, such as `BertModel`. Its pooler is dropped, as heads have their own."""
        from transformers.activations import get_activation

        super().__init__()
        model.pooler = None
        self.model: Any = model
        self.tokenizer = tokenizer
        self.pooling = pooling
        self.family = FAMILIES[model.config.model_type]
        self.family.adopt(model)
        self.activation_name: str = getattr(model.config, self.family.activation)
        self.activation = get_activation(self.activation_name)
        self.head_size = self.shape.width // self.shape.heads

    @property
    def layers(self) -> nn.ModuleList:
        return self.family.layers_of(self.model)

    @property
    def shape(self) -> Shape:
        return self.family.shape(self.model.config)

    @property
    def word_table(self) -> nn.Embedding:
        return self.model.get_submodule(self.family.word_table)

    @property
    def readout(self) -> Readout:
        """It shares the encoder's weights."""
        norm = self.model.get_submodule(self.family.final_norm) if self.family.final_norm else nn.Identity()
        return Readout(norm, self.pooling)

    def sight(self, layer: nn.Module) -> Sight:
        return self.family.sight(self.model.config, layer)

    @property
    def parts(self) -> list[LayerParts]:
        """Each layer's linear layers and norms, by the same names in every family."""
        return [self.family.parts_of(layer) for layer in self.layers]

    @property
    def layer_shapes(self) -> list[Shape]:
        """Each layer's own sizes, which pruning sets apart from `shape`."""
        shape = replace(self.shape, head_size=self.head_size)
        return [
            replace(
                shape,
                heads=parts.query.out_features // self.head_size,
                feed_forward=parts.expand.out_features,
                ranks=_ranks(parts),
            )
            for parts in self.parts
        ]

    @property
    def narrowed(self) -> bool:
        return any(layer.ranks or layer.token_flops() != self.shape.token_flops() for layer in self.layer_shapes)

    @property
    def linears(self) -> list[nn.Linear]:
        """Every linear layer of the layers that has weights left, once."""
        return [part for part in self.layers.modules() if isinstance(part, nn.Linear) and part.weight.numel()]

    def read_up_to_limit(self) -> None:
        """From now on, cut only the tokens that have no position."""
        longest = self.family.longest(self.model.config)
        self.tokenizer = shared_tokenizer(self.tokenizer.description, longest, types=self.tokenizer.types)

    def truncate(self, depth: int) -> None:
        """Keep layers 1 to `depth`."""
        if not 1 <= depth <= len(self.layers):
            raise ValueError(f"Can't keep {depth} layers of {len(self.layers)}.")
        self.keep_layers(range(1, depth + 1))

    def keep_layers(self, numbers: Sequence[int]) -> None:
        """Keep those layers, counted from 1."""
        layers = self.layers
        kept = [layers[number - 1] for number in numbers]
        del layers[:]
        layers.extend(kept)
        self.model.config.num_hidden_layers = len(kept)
        self.family.record_layers(self.model)

    def narrow(self, index: int, heads: Sequence[int], units: Sequence[int]) -> None:
        """Cut the matrices of the layer at that index down to those heads and feed-forward units.

        A block that keeps none is dropped, with its bias.
        """
        parts, size = self.parts[index], self.head_size
        columns = [head * size + offset for head in heads for offset in range(size)]
        for linear in (parts.query, parts.key, parts.value):
            keep_outputs(linear, columns)
        keep_inputs(parts.attention_output, columns)
        keep_outputs(parts.expand, list(units))
        if parts.gate:
            keep_outputs(parts.gate, list(units))
        keep_inputs(parts.contract, list(units))

    def keep_dimensions(self, kept: list[int]) -> None:
        """Cut its width down to those dimensions: a whole number of heads' worth, and no fewer than a layer's heads."""
        if self.shape.projected_from or len(kept) % self.head_size:
            raise ValueError(f"The width must stay the embeddings' own, and a multiple of {self.head_size}.")
        for module in self.model.modules():
            if isinstance(module, nn.Embedding | nn.LayerNorm):
                keep_entries(module, kept)
        for into_attention, [out_of_attention], into_units, [out_of_units] in (one.matrices for one in self.parts):
            for linear in (*into_attention, *into_units):
                keep_inputs(linear, kept)
            for linear in (out_of_attention, out_of_units):
                keep_outputs(linear, kept)
        self.model.config.update({"hidden_size": len(kept), "num_attention_heads": len(kept) // self.head_size})
        if self.family.projection:
            self.model.config.embedding_size = len(kept)

    def forward(self, batch: Batch, layers: Sequence[nn.Module] | None = None, *, last_only: bool = False) -> Tensor:
        """[L, B, D] the pooled state after each layer, or [1, B, D] the last. `layers` stand in for its own."""
        *lower, top = map(self._bound, self.layers if layers is None else layers)
        hidden, layout = self.embed(batch)
        readout, states = self.readout, []
        for layer in lower:
            hidden = layer(hidden, layout)
            if not last_only:
                states.append(readout.pooled(hidden, layout))
        if readout.reads_first_alone:  # the top layer then needs only the other tokens' keys and values
            states.append(readout.norm(top.for_first_tokens(hidden, hidden[layout.first], layout)))
        else:
            states.append(readout.pooled(top(hidden, layout), layout))
        return torch.stack(states)

    def walk(self, batch: Batch, layers: Sequence[nn.Module] | None = None) -> Walk:
        """Like a call, for a loss that reads more than the pooled state."""
        modules = list(self.layers if layers is None else layers)
        hidden, layout = self.embed(batch)
        windows = tuple(self.sight(module).window for module in modules)
        walk, norm = Walk(layout, [hidden], [], windows, self.pooling), self.readout.norm
        for layer in map(self._bound, modules):
            projected = layer.project(hidden, layout)
            hidden = layer.finish(hidden, projected, layout)
            by_head = (part.unflatten(1, (-1, self.head_size)) for part in (projected if layer.attends else ()))
            walk.states.append(norm(hidden))
            walk.projections.append(tuple(by_head))
        return walk

    def embed(self, batch: Batch) -> tuple[Tensor, Layout]:
        """The first layer's input [T, D]. With the next two, a method can go through the layers block by block."""
        tokens = batch.tokens(self.tokenizer)
        layout = Layout(tokens.lengths, self.model.device)
        return Embedder(self).packed(tokens, layout), layout

    def attention_block(self, index: int, hidden: Tensor, layout: Layout) -> Tensor:
        """[T, D] to [T, D], through the first half of the layer at that index."""
        layer = self._bound(self.layers[index])
        return layer.finish_attention(hidden, layer.project(hidden, layout), layout)

    def feed_forward_block(self, index: int, hidden: Tensor) -> Tensor:
        """Through its second half."""
        return self._bound(self.layers[index]).feed_forward(hidden)

    def _bound(self, layer: nn.Module) -> Layer[Tensor]:
        """Made anew for each pass, as a method may swap layers and modules at any time."""
        return Layer(self.family.steps, ModuleOperations(self, layer))


def _ranks(parts: LayerParts) -> tuple[int, ...]:
    ranks = tuple(linear.in_features if reducer_of(linear) else 0 for linear, *_ in parts.matrices)
    return ranks if any(ranks) else ()


class ModuleOperations(Operations[Tensor]):
    """A layer's own modules, with their hooks and gradients, and with dropout where the encoder is in training."""

    def __init__(self, encoder: Encoder, layer: nn.Module) -> None:
        self.encoder, self.parts = encoder, encoder.family.parts_of(layer)
        self.sight = encoder.sight(layer)

    def project(self, step: Attention) -> Callable[[Tensor, Tensor | None, Layout], tuple[Tensor, ...]]:
        def operation(hidden: Tensor, firsts: Tensor | None, layout: Layout) -> tuple[Tensor, ...]:
            asking = hidden if firsts is None else firsts
            query, key, value = self.parts.query(asking), self.parts.key(hidden), self.parts.value(hidden)
            if self.sight.rotary_base:
                rotation = layout.rotation(self.sight.rotary_base, self.encoder.head_size)
                key = rotated(key, rotation)
                if firsts is None:  # a first token's angles are 0
                    query = rotated(query, rotation)
            return query, key, value

        return operation

    def attend(self, step: Attention) -> Callable[[tuple[Tensor, ...], Layout, bool], Tensor]:
        def operation(projected: tuple[Tensor, ...], layout: Layout, first_only: bool) -> Tensor:
            query, key, value = projected
            heads = query.shape[1] // self.encoder.head_size
            return attend(query, key, value, layout, heads, self._rate(step.dropout), self.sight.window)

        return operation

    def activate(self, step: Activate) -> Callable[[Tensor], Tensor]:
        def operation(value: Tensor) -> Tensor:
            units = self.encoder.activation(getattr(self.parts, step.part)(value))
            if step.gate:
                units = units * getattr(self.parts, step.gate)(value)
            return dropout(units, self._rate(step.dropout))

        return operation

    def norm(self, step: Norm) -> Callable[[Tensor], Tensor]:
        return getattr(self.parts, step.part)

    def add_back(self, step: AddBack) -> Callable[[Tensor, Tensor], Tensor]:
        linear, rate = getattr(self.parts, step.part), self._rate(step.dropout)
        return lambda residual, value: residual + dropout(linear(value), rate)

    def _rate(self, setting: str | None) -> float:
        return getattr(self.encoder.model.config, setting) if setting and self.encoder.training else 0.0


class Embedder(nn.Module):
    """All of an encoder that comes before its first layer. It shares the encoder's weights."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.family, self.config = encoder.family, encoder.model.config
        self.tables = encoder.model.embeddings
        self.projection = encoder.family.projection_of(encoder.model) or nn.Identity()

    def forward(self, ids: Tensor, types: Tensor, positions: Tensor | None = None) -> Tensor:
        """[B, S, D] from padded ids [B, S]."""
        more: dict[str, Tensor | None] = {"token_type_ids": types} if self.family.token_types else {}
        if self.family.position_table:
            more["position_ids"] = positions
        return self.projection(self.tables(input_ids=ids, **more))

    def packed(self, tokens: Tokens, layout: Layout) -> Tensor:
        """[T, D]. transformers is given all tokens as one row, each with its own position."""
        positions = self.family.positions(self.config, tokens.ids, layout)
        return self(layout.send(tokens.ids)[None], layout.send(tokens.types)[None], layout.send(positions)[None])[0]
