"""The architectures whose layers accelbench runs itself. Any other model is one opaque stage."""

from typing import Any

from harness.models.family import Family
from harness.models.layer import LayerParts, post_norm
from harness.models.modernbert import MODERNBERT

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
    "modernbert": MODERNBERT,
}


def family_of(config: Any) -> Family | None:
    """None where no adapter describes the model."""
    family = FAMILIES.get(config.model_type)
    return family if family and family.follows(config) else None
