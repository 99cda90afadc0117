"""The adapter of ModernBERT (Warner et al. 2024), and so of Ettin's encoders and mmBERT.

Its layers norm their inputs, gate the feed-forward units and rotate queries and keys, and two in three look only at
nearby tokens. The first layer has no norm before attention, as the embeddings end in one.
"""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from harness.models.family import Family
from harness.models.flops import Shape
from harness.models.heads import ACTIVATIONS
from harness.models.layer import Activate, AddBack, Attention, LayerParts, LayerSteps, Norm, Sight
from harness.models.pooling import Pooling

LOCAL = "sliding_attention"
UNNORMED = "layers_without_attention_norm"
"""Our own key of the configuration. transformers takes it for granted that this is the first layer alone."""
FUSED = {"attn.Wqkv": ("query", "key", "value"), "mlp.Wi": ("expand", "gate")}
"""transformers' linear layers that hold several, side by side."""


class SideBySide(nn.ModuleDict):
    """A fused linear layer, taken apart so that each part can be pruned and quantised as in any other family."""

    def __init__(self, fused: nn.Linear, names: tuple[str, ...]) -> None:
        super().__init__()
        size = fused.out_features // len(names)
        for index, name in enumerate(names):
            part = nn.Linear(fused.in_features, size, bias=fused.bias is not None, device="meta")
            for attribute, weight in fused.named_parameters():
                setattr(part, attribute, nn.Parameter(weight.data.split(size)[index].clone()))
            self[name] = part

    def forward(self, hidden: Tensor) -> Tensor:
        return torch.cat([part(hidden) for part in self.values()], dim=-1)


@dataclass(frozen=True, kw_only=True)
class ModernBert(Family):
    """What paths and names can't say."""

    def follows(self, config: Any) -> bool:
        plain_rotation = all(config.rope_parameters[kind]["rope_type"] == "default" for kind in config.layer_types)
        return super().follows(config) and plain_rotation and config.classifier_activation in ACTIVATIONS

    def shape(self, config: Any) -> Shape:
        windows = tuple(_window(config, kind) for kind in config.layer_types)
        return replace(super().shape(config), gated=True, windows=windows)

    def classifier_pooling(self, config: Any) -> Pooling:
        return "mean" if config.classifier_pooling == "mean" else "first"

    def head_activation(self, config: Any) -> str:
        return config.classifier_activation

    def sight(self, config: Any, layer: Any) -> Sight:
        kind = layer.attention_type
        return Sight(rotary_base=config.rope_parameters[kind]["rope_theta"], window=_window(config, kind))

    def adopt(self, model: Any) -> None:
        unnormed = getattr(model.config, UNNORMED, [0])
        for index, layer in enumerate(model.layers):
            for path, names in FUSED.items():
                if isinstance(layer.get_submodule(path), nn.Linear):
                    layer.set_submodule(path, SideBySide(layer.get_submodule(path), names))
            if index in unnormed:
                layer.attn_norm = nn.Identity()
            elif isinstance(layer.attn_norm, nn.Identity):
                layer.attn_norm = deepcopy(layer.mlp_norm)  # only its form: a stored model's weights follow

    def record_layers(self, model: Any) -> None:
        model.config.layer_types = [layer.attention_type for layer in model.layers]
        unnormed = [index for index, layer in enumerate(model.layers) if isinstance(layer.attn_norm, nn.Identity)]
        vars(model.config).pop(UNNORMED, None)
        if unnormed != [0]:
            setattr(model.config, UNNORMED, unnormed)

    def fits_transformers(self, model: Any) -> bool:
        return not hasattr(model.config, UNNORMED)

    def plain_settings(self, pooling: Pooling) -> dict[str, Any]:
        return {"classifier_bias": True, "classifier_pooling": "mean" if pooling == "mean" else "cls"}

    def plain_weights(self, model: Any) -> dict[str, Tensor]:
        weights = model.state_dict()
        for path, module in model.named_modules():
            if isinstance(module, SideBySide):
                for attribute, _ in next(iter(module.values())).named_parameters():
                    parts = [weights.pop(f"{path}.{name}.{attribute}") for name in module]
                    weights[f"{path}.{attribute}"] = torch.cat(parts)
        return weights


def _window(config: Any, kind: str) -> int | None:
    return config.sliding_window if kind == LOCAL else None


MODERNBERT = ModernBert(
    layers="layers",
    parts=LayerParts(
        query="attn.Wqkv.query",
        key="attn.Wqkv.key",
        value="attn.Wqkv.value",
        attention_output="attn.Wo",
        attention_norm="attn_norm",
        expand="mlp.Wi.expand",
        gate="mlp.Wi.gate",
        contract="mlp.Wo",
        output_norm="mlp_norm",
    ),
    steps=LayerSteps(
        before=(Norm("attention_norm"),),
        attention=Attention("attention_dropout"),
        after=(AddBack("attention_output", "attention_dropout"),),
        feed_forward=(
            Norm("output_norm"),
            Activate("expand", gate="gate", dropout="mlp_dropout"),
            AddBack("contract", None),
        ),
    ),
    word_table="embeddings.tok_embeddings",
    embedding_norm="embeddings.norm",
    final_norm="final_norm",
    pooler=None,
    head=("head.dense", "classifier"),
    head_norm="head.norm",
    poolings=("first", "mean"),
    token_types=False,
    position_table=False,
    activation="hidden_activation",
)
