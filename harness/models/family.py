"""The adapter of an architecture: where transformers keeps each part of its encoder. As it stands, it is BERT's."""

from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
from torch import Tensor, nn

from harness.models.attention import Layout
from harness.models.flops import Shape
from harness.models.layer import LayerParts, LayerSteps, Sight, post_norm
from harness.models.pooling import Pooling

BERT_PARTS = LayerParts(
    query="attention.self.query",
    key="attention.self.key",
    value="attention.self.value",
    attention_output="attention.output.dense",
    attention_norm="attention.output.LayerNorm",
    expand="intermediate.dense",
    contract="output.dense",
    output_norm="output.LayerNorm",
)
BERT_STEPS = post_norm()
USUAL_SETTINGS = {"is_decoder": False, "is_causal": False, "num_hidden_groups": 1, "inner_group_num": 1}
"""What every adapter takes for granted, of a configuration that has the setting at all."""


@dataclass(frozen=True, kw_only=True)
class Family:
    """Paths of modules, and names in the configuration."""

    layers: str = "encoder.layer"
    shared: bool = False
    """Whether `layers` holds one layer, which runs at every depth."""
    parts: LayerParts = BERT_PARTS
    steps: LayerSteps = BERT_STEPS
    word_table: str = "embeddings.word_embeddings"
    embedding_norm: str = "embeddings.LayerNorm"
    projection: str | None = None
    """The linear layer that brings narrow embeddings to the layers' width."""
    final_norm: str | None = None
    """The norm after the last layer, which every exit then needs too."""
    pooler: str | None = "pooler.dense"
    """The pre-trained pooler's linear layer, where the family has one."""
    head: tuple[str, str] = ("bert.pooler.dense", "classifier")
    """The two linear layers of the head of transformers' sequence classifier."""
    head_norm: str | None = None
    """The norm between those two. A family that has one pre-trains it, with the first of them."""
    pooler_activation: str = "tanh"
    poolings: tuple[Pooling, ...] = ("first",)
    """Those that transformers' sequence classifier offers."""
    token_types: bool = True
    position_table: bool = True
    """Whether the embeddings hold the positions. Otherwise the layers rotate their queries and keys."""
    positions_follow_padding: bool = False
    """Whether positions are counted on from the padding token's id."""
    feed_forward: str = "intermediate_size"
    activation: str = "hidden_act"

    def follows(self, config: Any) -> bool:
        """Whether the adapter describes a model with these settings."""
        return all(getattr(config, setting, usual) == usual for setting, usual in USUAL_SETTINGS.items())

    def shape(self, config: Any) -> Shape:
        projected = self.projection and (self.shared or config.embedding_size != config.hidden_size)
        return Shape(
            depth=config.num_hidden_layers,
            width=config.hidden_size,
            feed_forward=getattr(config, self.feed_forward),
            heads=config.num_attention_heads,
            projected_from=config.embedding_size if projected else 0,
            shared=self.shared,
        )

    def longest(self, config: Any) -> int:
        """The most tokens that have a position."""
        unused = config.pad_token_id + 1 if self.positions_follow_padding else 0
        return config.max_position_embeddings - unused

    def positions(self, config: Any, ids: np.ndarray, layout: Layout) -> np.ndarray:
        """[tokens] each token's row in the table of positions."""
        if not self.positions_follow_padding:
            return layout.positions
        # As in transformers, a text's own "<pad>" is not counted.
        counted = ids != config.pad_token_id
        so_far = counted.cumsum()
        in_earlier_examples = np.repeat((so_far - counted)[layout.starts], layout.lengths)
        return config.pad_token_id + np.where(counted, so_far - in_earlier_examples, 0)

    def classifier_pooling(self, config: Any) -> Pooling:
        """That of transformers' sequence classifier."""
        return "first"

    def head_activation(self, config: Any) -> str:
        return self.pooler_activation

    def sight(self, config: Any, layer: nn.Module) -> Sight:
        return Sight()

    def layers_of(self, model: Any) -> nn.ModuleList:
        layers = model.get_submodule(self.layers)
        return nn.ModuleList([layers[0]] * model.config.num_hidden_layers) if self.shared else layers

    def projection_of(self, model: Any) -> nn.Linear | None:
        return model.get_submodule(self.projection) if self.shape(model.config).projected_from else None

    def parts_of(self, layer: nn.Module) -> LayerParts:
        return LayerParts(*(attrgetter(path)(layer) if path else None for path in self.parts))

    def adopt(self, model: Any) -> None:
        """Give one of transformers' base models the modules that `parts` names."""

    def record_layers(self, model: Any) -> None:
        """Make the configuration say which layers the model has now."""

    def fits_transformers(self, model: Any) -> bool:
        """Whether transformers would build the same layers from the model's configuration."""
        return True

    def plain_settings(self, pooling: Pooling) -> dict[str, Any]:
        """What the configuration must say for transformers' classifier to hold the standard head."""
        return {}

    def plain_weights(self, model: Any) -> dict[str, Tensor]:
        """As transformers names them."""
        return model.state_dict()
