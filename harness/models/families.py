"""One small adapter per architecture: where transformers keeps each part of its encoder."""

from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
from torch import nn

from harness.models.attention import Layout
from harness.models.flops import Shape
from harness.models.layer import LayerParts, LayerSteps, post_norm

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


@dataclass(frozen=True, kw_only=True)
class Family:
    """Paths of modules, and names in the configuration. The defaults are BERT's."""

    layers: str = "encoder.layer"
    shared: bool = False
    """Whether `layers` holds one layer, which runs at every depth."""
    parts: LayerParts = BERT_PARTS
    steps: LayerSteps = BERT_STEPS
    projection: str | None = None
    """The linear layer that brings narrow embeddings to the layers' width."""
    pooler: str | None = "pooler.dense"
    """The pre-trained pooler's linear layer, where the family has one."""
    head: tuple[str, str] = ("bert.pooler.dense", "classifier")
    """The two linear layers of the head of transformers' sequence classifier."""
    pooler_activation: str = "tanh"
    token_types: bool = True
    positions_follow_padding: bool = False
    """Whether positions are counted on from the padding token's id."""
    feed_forward: str = "intermediate_size"
    activation: str = "hidden_act"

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

    def layers_of(self, model: Any) -> nn.ModuleList:
        layers = model.get_submodule(self.layers)
        return nn.ModuleList([layers[0]] * model.config.num_hidden_layers) if self.shared else layers

    def projection_of(self, model: Any) -> nn.Linear | None:
        return model.get_submodule(self.projection) if self.shape(model.config).projected_from else None

    def parts_of(self, layer: nn.Module) -> LayerParts:
        return LayerParts(*attrgetter(*self.parts)(layer))


ROBERTA = Family(pooler=None, head=("classifier.dense", "classifier.out_proj"), positions_follow_padding=True)
FAMILIES = {
    "bert": Family(),
    "roberta": ROBERTA,
    "xlm-roberta": ROBERTA,
    "distilbert": Family(
        layers="transformer.layer",
        parts=LayerParts(
            query="attention.q_lin",
            key="attention.k_lin",
            value="attention.v_lin",
            attention_output="attention.out_lin",
            attention_norm="sa_layer_norm",
            expand="ffn.lin1",
            contract="ffn.lin2",
            output_norm="output_layer_norm",
        ),
        steps=post_norm(attention_dropout="attention_dropout", attention_output_dropout=None, output_dropout="dropout"),
        pooler=None,
        head=("pre_classifier", "classifier"),
        pooler_activation="relu",
        token_types=False,
        feed_forward="hidden_dim",
        activation="activation",
    ),
    "electra": Family(projection="embeddings_project", pooler=None, head=ROBERTA.head, pooler_activation="gelu"),
    "albert": Family(
        layers="encoder.albert_layer_groups.0.albert_layers",
        shared=True,
        parts=LayerParts(
            query="attention.query",
            key="attention.key",
            value="attention.value",
            attention_output="attention.dense",
            attention_norm="attention.LayerNorm",
            expand="ffn",
            contract="ffn_output",
            output_norm="full_layer_layer_norm",
        ),
        steps=post_norm(output_dropout=None),
        projection="encoder.embedding_hidden_mapping_in",
        pooler="pooler",
        head=("albert.pooler", "classifier"),
    ),
}
USUAL_SETTINGS = {
    "is_decoder": False,
    "is_causal": False,
    "num_hidden_groups": 1,
    "inner_group_num": 1,
    "position_embedding_type": "absolute",
}
"""What every adapter takes for granted, of a configuration that has the setting at all."""
